"""`client.json`, by which the `gogh` command finds a running `up`."""

import json
import os

from django.conf import settings

from gogh_web.infra import home

FILE_NAME = "client.json"


def write(url: str, token: str) -> None:
    home.write_private(home.root() / FILE_NAME, json.dumps({"url": url, "token": token}) + "\n")


def remove() -> None:
    (home.root() / FILE_NAME).unlink(missing_ok=True)


def site_url() -> str:
    """Where people reach the site: GOGH_PUBLIC_URL, or else where `up` last served."""
    if os.environ.get("GOGH_PUBLIC_URL"):
        return settings.PUBLIC_URL
    try:
        return json.loads((home.root() / FILE_NAME).read_text())["url"]
    except (OSError, ValueError, KeyError):
        return settings.PUBLIC_URL
