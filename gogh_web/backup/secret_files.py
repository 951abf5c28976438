"""What a backup takes from GOGH_HOME: the secret key, and the tokens of `up`'s admin and node."""

import os
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path

from gogh_web.infra import home

_KEY = home.SECRET_KEY_FILE
_TOKENS = ("admin-token", "node-token")


def read() -> dict[str, str]:
    paths = (home.site_directory(home.is_demo()) / name for name in _TOKENS)
    secrets = {path.name: path.read_text() for path in paths if path.exists()}
    return secrets | ({_KEY: key} if (key := home.secret_key()) else {})


@contextmanager
def installed(secrets: Mapping[str, str]) -> Iterator[None]:
    """Write the files, and put them back as they were if the block fails."""
    directory = home.site_directory(home.is_demo())
    files = {directory / name: secrets[name] for name in _TOKENS if name in secrets}
    # The demo and the real site have one key between them, and the other may be using it.
    is_key_taken = home.secret_key() and home.database_file(not home.is_demo()).exists()
    if _KEY in secrets and not is_key_taken and not os.environ.get("GOGH_SECRET_KEY"):
        files[home.root() / _KEY] = secrets[_KEY]
    with ExitStack() as undoing:
        for path, text in files.items():
            undoing.callback(_put_back, path, path.read_text() if path.exists() else None)
            home.write_private(path, text)
        yield
        undoing.pop_all()


def is_key_in_use(secrets: Mapping[str, str]) -> bool:
    return secrets.get(_KEY) in (None, home.secret_key())


def _put_back(path: Path, text: str | None) -> None:
    if text is None:
        path.unlink(missing_ok=True)
    else:
        home.write_private(path, text)
