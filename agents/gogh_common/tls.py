"""Which server to believe, and when a token would travel unprotected. For agent and client alike.

It imports `ssl` late, since that would slow every `gogh` command.
"""

from __future__ import annotations

import functools
import re
from urllib.parse import urlsplit

TYPE_CHECKING = False
if TYPE_CHECKING:
    import ssl

# OpenSSL's codes for a certificate whose chain leads to no trusted authority.
_UNKNOWN_AUTHORITY = (2, 7, 18, 19, 20, 21)


class AuthorityError(Exception):
    """The file of a certificate authority cannot be used."""


@functools.cache
def context(ca_file: str | None) -> ssl.SSLContext:
    """Trusts the authorities in `ca_file` alone, or else the system's, which are slow to load."""
    import ssl

    try:
        return ssl.create_default_context(cafile=ca_file)
    except ssl.SSLError:
        raise AuthorityError(f"the CA file {ca_file} holds no certificate in PEM form") from None
    except OSError as error:
        raise AuthorityError(f"cannot read the CA file {ca_file}: {error.strerror}") from None


def distrust(error: object, ca_file: str | None, option: str) -> str:
    """Why the server's certificate was refused, or "" for any other error."""
    code = getattr(error, "verify_code", None)
    if code is None:
        return ""
    if code not in _UNKNOWN_AUTHORITY:
        cause = str(getattr(error, "verify_message", error)).rstrip(".")
    elif ca_file:
        cause = f"it is not signed by the authority in {ca_file}"
    else:
        cause = f"its authority is unknown here; name a private one with {option}"
    return f"its certificate is refused, so no token was sent: {cause}"


def is_loopback(url: str) -> bool:
    host = urlsplit(url).hostname or ""
    return bool(re.fullmatch(r"(.*\.)?localhost\.?|127(\.\d+){1,3}|0\.0\.0\.0|::1", host))


def exposure(url: str) -> str:
    """A warning if anyone on the network could read what is sent there, or else ""."""
    if url.lower().startswith("https:") or is_loopback(url):
        return ""
    return "over http://, anyone on the network can read the token"
