"""Reads GOGH_SMTP_URL."""

from typing import Any
from urllib.parse import unquote, urlsplit

from django.core.exceptions import ImproperlyConfigured


def options(url: str) -> dict[str, Any]:
    """The arguments of Django's SMTP backend, or none for no URL. No password goes unencrypted."""
    if not url:
        return {}
    try:
        parts = urlsplit(url)
        port = parts.port
        is_valid = parts.scheme in ("smtp", "smtps") and parts.hostname
    except ValueError:
        is_valid = False
    if not is_valid or parts.path.strip("/") or parts.query or parts.fragment:
        raise ImproperlyConfigured(
            "GOGH_SMTP_URL must look like smtp://HOST:PORT or smtps://USER:PASSWORD@HOST, "
            "with the password percent-encoded"
        )
    use_ssl = parts.scheme == "smtps"
    use_tls = bool(parts.username) and not use_ssl
    return {
        "host": parts.hostname,
        "port": port or (465 if use_ssl else 587 if use_tls else 25),
        "username": unquote(parts.username or ""),
        "password": unquote(parts.password or ""),
        "use_tls": use_tls,
        "use_ssl": use_ssl,
    }
