"""Finds the server and the token. The two always come from one place, as a pair."""

from __future__ import annotations

import json
import os
import re
from pathlib import Path
from typing import NamedTuple
from urllib.parse import urlsplit

from gogh_client.api.errors import LoginError

FORMAT = 1
_LONGEST_FILE = 2**16


# A dataclass would load `inspect`, which would slow the start of every command.
class Login(NamedTuple):
    url: str
    token: str
    origin: str
    file: Path | None = None
    ca_file: str | None = None

    def __repr__(self) -> str:
        """Without the token, since tracebacks and notebooks are passed around."""
        return f"Login({self.url!r}, from {self.origin})"


def find() -> Login:
    url, token = os.environ.get("GOGH_URL"), os.environ.get("GOGH_TOKEN")
    if url and token:
        return Login(checked_url(url, "GOGH_URL"), checked_token(token, "GOGH_TOKEN"), "GOGH_TOKEN")
    if token:
        raise LoginError("GOGH_TOKEN is set without GOGH_URL. Set both, or neither.")
    return _stored(checked_url(url, "GOGH_URL") if url else None)


def ca_file_of(login: Login) -> str | None:
    """The private certificate authority to trust, if any."""
    return login.ca_file or os.environ.get("GOGH_CA_FILE") or None


def for_server(url: str) -> Login:
    """A token is sent only to the server that it was given for."""
    variable = os.environ.get("GOGH_URL")
    return find() if variable and checked_url(variable, "GOGH_URL") == url else _stored(url)


def _stored(wanted: str | None) -> Login:
    """The first login in a file, or the first for the URL `wanted`."""
    for file in _files():
        login = read(file)
        if login and wanted in (None, login.url):
            return login
    if wanted:
        raise LoginError(f"No token for {wanted}. Set GOGH_TOKEN, or run `gogh login {wanted}`.")
    raise LoginError(
        "Not logged in. Run `gogh login URL`, set GOGH_URL and GOGH_TOKEN, "
        "or start a server with `gogh-server up`."
    )


def reread(login: Login) -> Login:
    """The same login after a restart, which may have changed its port and its token.

    A file that now names another host is ignored: there, a job's id means some other job.
    """
    try:
        fresh = read(login.file) if login.file else None
    except LoginError:
        return login
    if fresh and urlsplit(fresh.url).hostname == urlsplit(login.url).hostname:
        return fresh._replace(ca_file=login.ca_file or fresh.ca_file)
    return login


def read(file: Path) -> Login | None:
    try:
        with file.open("rb") as stream:
            content = json.loads(stream.read(_LONGEST_FILE))
    except (FileNotFoundError, NotADirectoryError):
        return None
    except OSError as error:
        raise LoginError(f"Cannot read {file}: {error.strerror}.") from None
    except (ValueError, RecursionError):
        content = None
    fields = content if isinstance(content, dict) else {}
    if fields.get("format", FORMAT) != FORMAT:
        raise LoginError(f"{file} is in a format that this release does not know. Upgrade gogh.")
    url, token = fields.get("url"), fields.get("token")
    if not isinstance(url, str) or not isinstance(token, str):
        raise LoginError(f'{file} is not JSON with a "url" and a "token". Remove it and log in.')
    url = checked_url(url, f"The URL in {file}")
    ca_file = str(fields["ca_file"]) if fields.get("ca_file") else None
    return Login(url, checked_token(token, f"The token in {file}"), str(file), file, ca_file)


def save(login: Login) -> None:
    file = saved_file()
    draft = file.with_name(f"{file.name}.{os.urandom(4).hex()}.tmp")
    try:
        file.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        with os.fdopen(os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "w") as stream:
            fields = {"format": FORMAT, "url": login.url, "token": login.token}
            json.dump(fields | ({"ca_file": login.ca_file} if login.ca_file else {}), stream)
        draft.replace(file)
    except OSError as error:
        raise LoginError(f"Cannot write {file}: {error.strerror}.") from None


def forget() -> bool:
    """Whether there was a saved login."""
    try:
        saved_file().unlink()
    except FileNotFoundError:
        return False
    except OSError as error:
        raise LoginError(f"Cannot remove {saved_file()}: {error.strerror}.") from None
    return True


def saved_file() -> Path:
    return expanded(os.environ.get("XDG_CONFIG_HOME") or "~/.config") / "gogh" / "login.json"


def expanded(path: str) -> Path:
    # Path.expanduser raises for an account with no home directory.
    return Path(os.path.expanduser(path))  # noqa: PTH111


def checked_url(url: str, what: str) -> str:
    """The site's address, with no slash or API path at its end."""
    url = url.strip()
    try:
        parts = urlsplit(url)
        if parts.scheme in ("http", "https") and parts.hostname and parts.port != 0:
            if "@" in parts.netloc:
                raise LoginError(f"{what} must not hold a user name or password.")
            if re.fullmatch(r"[!-~]+", url):
                path = parts.path.rstrip("/").removesuffix("/api/v1")
                return f"{parts.scheme}://{parts.netloc.lower()}{path}"
    except ValueError:
        pass
    raise LoginError(f"{what} must look like https://HOST or http://HOST:PORT, not {url!r}.")


def checked_token(token: str, what: str) -> str:
    if not re.fullmatch(r"[!-~]{1,1000}", token.strip()):
        raise LoginError(f"{what} is empty, or has spaces or characters that no token has.")
    return token.strip()


def _files() -> list[Path]:
    files = [saved_file(), expanded("~/.gogh/client.json")]
    if home := os.environ.get("GOGH_HOME"):
        files.insert(0, expanded(home) / "client.json")
    if folder := os.environ.get("GOGH_ATTEMPT_FOLDER"):  # a job's own credential
        files.insert(0, Path(folder, "login.json"))
    return files
