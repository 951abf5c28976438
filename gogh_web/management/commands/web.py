"""`gogh-server web`"""

import ssl
from pathlib import Path
from typing import Any

from django.conf import settings
from django.core.management import CommandParser

from gogh_web.agent_api import silence
from gogh_web.infra import home
from gogh_web.management.base import SiteCommand, become, positive_integer
from scheduler.errors import InputError


class Command(SiteCommand):
    help = "Serve the pages, the API and the agents' routes with gunicorn."

    def add_arguments(self, parser: CommandParser) -> None:
        parser.add_argument("--bind", default="127.0.0.1:8000", metavar="HOST:PORT")
        parser.add_argument("--workers", type=positive_integer, default=2, help="processes")
        parser.add_argument(
            "--certificate", metavar="FILE", help="serve TLS with this certificate and its chain"
        )
        parser.add_argument("--key", metavar="FILE", help="its key, if that is in another file")

    def handle(self, *args: Any, bind: str, workers: int, **options: Any) -> None:
        tls = _tls_arguments(options["certificate"], options["key"])
        home.ensure_secret_key()
        if silence.is_listening_with_another_key():
            raise InputError(
                "another web server of this site has a different secret key, so each would refuse "
                "the other's logins and jobs: give them all the same GOGH_SECRET_KEY"
            )
        config = "python:gogh_web.gunicorn_settings"
        become("gunicorn", "--config", config, "--bind", bind, "--workers", str(workers), *tls)


def _tls_arguments(certificate: str | None, key: str | None) -> list[str]:
    """gunicorn would start with unusable files, and then fail at every connection."""
    if not certificate:
        if key:
            raise InputError("--key needs --certificate")
        return []
    key = key or certificate
    for name in (certificate, key):
        Path(name).open("rb").close()
    try:
        ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER).load_cert_chain(certificate, key, password="")
    except ssl.SSLError as error:
        if error.reason == "KEY_VALUES_MISMATCH":
            raise InputError(f"{key} is not the key of {certificate}") from None
        raise InputError(
            f"{certificate} must hold a certificate, and {key} its key with no passphrase, as PEM"
        ) from None
    if not settings.PUBLIC_URL.startswith("https:"):
        raise InputError("with --certificate, set GOGH_PUBLIC_URL to the site's https address")
    return ["--certfile", certificate, "--keyfile", key]
