"""Where GOGH keeps its files. The demo has a directory of its own inside GOGH_HOME."""

import os
import secrets
from pathlib import Path

DEMO_VARIABLE = "GOGH_DEMO"
SECRET_KEY_FILE = "secret-key"


def root() -> Path:
    return Path(os.environ.get("GOGH_HOME") or "~/.gogh").expanduser().absolute()


def is_demo() -> bool:
    """Commands address the site that `up` last started, unless GOGH_DEMO says otherwise."""
    if chosen := os.environ.get(DEMO_VARIABLE):
        return chosen != "0"
    return _demo_marker().exists()


def remember_demo(demo: bool) -> None:
    if demo:
        _demo_marker().touch()
    else:
        _demo_marker().unlink(missing_ok=True)


def site_directory(demo: bool) -> Path:
    return root() / "demo" if demo else root()


def database_file(demo: bool) -> Path:
    return site_directory(demo) / "gogh.sqlite3"


def prepare() -> None:
    """Create the directories, for their owner alone."""
    for directory in (root(), site_directory(is_demo())):
        directory.mkdir(mode=0o700, parents=True, exist_ok=True)
    if not os.environ.get("DATABASE_URL"):
        # GOGH_HOME may have been made by someone else, and SQLite would follow the umask.
        os.close(os.open(database_file(is_demo()), os.O_CREAT | os.O_RDONLY, 0o600))


def secret_key() -> str:
    """The key that signs sessions: GOGH_SECRET_KEY, or the one that `ensure_secret_key` made."""
    if key := os.environ.get("GOGH_SECRET_KEY"):
        return key
    return _secret_key_file().read_text().strip() if _secret_key_file().exists() else ""


def ensure_secret_key() -> None:
    if not secret_key():
        write_private(_secret_key_file(), secrets.token_urlsafe(50))


def write_private(path: Path, text: str) -> None:
    """Replace a file in one step, readable by its owner alone."""
    draft = path.with_name(f"{path.name}.{os.getpid()}.tmp")
    try:
        with os.fdopen(os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600), "w") as file:
            file.write(text)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
    except OSError as error:
        draft.unlink(missing_ok=True)
        raise OSError(error.errno, error.strerror, str(path)) from None


def _demo_marker() -> Path:
    return root() / "last-up-was-demo"


def _secret_key_file() -> Path:
    return root() / SECRET_KEY_FILE
