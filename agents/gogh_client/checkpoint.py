"""Lets training code save its state when GOGH wants to move it, and find that state again.

    state = checkpoint.directory("checkpoints") / "state.pt"
    if state.exists():
        ...  # load it
    for batch in loader:
        ...
        if checkpoint.should_stop():
            with checkpoint.saving(state) as draft:
                torch.save(..., draft)
            sys.exit(1)

In a checkpointable job, the first call of `directory` or `should_stop` from the main thread takes
over the warning signal. Anywhere else no signal is touched, and `should_stop` is never true.
"""

from __future__ import annotations

import contextlib
import json
import os
import signal
from collections.abc import Iterator
from pathlib import Path
from types import FrameType

from gogh_client import hooks

__all__ = ["directory", "saving", "should_stop"]


class _Listener:
    def __init__(self) -> None:
        self.warned = False
        self.has_told = False
        self._listening = False

    def listen(self) -> None:
        name = os.environ.get("GOGH_CHECKPOINT_SIGNAL")
        if self._listening or not name:
            return
        number = signal.Signals["SIG" + name.upper().removeprefix("SIG")]
        try:
            self._earlier = signal.signal(number, self._hear) or signal.SIG_DFL
        except ValueError:  # not the main thread
            return
        self._listening = True
        # A pool ends its workers with TERM, and would wait for ever on one that only took note.
        os.register_at_fork(after_in_child=lambda: self._let_go(number))

    def _let_go(self, number: int) -> None:
        if signal.getsignal(number) == self._hear:
            signal.signal(number, self._earlier)
        self._listening = False

    def _hear(self, number: int, frame: FrameType | None) -> None:
        self.warned = True
        if callable(self._earlier) and self._earlier is not signal.default_int_handler:
            self._earlier(number, frame)
        elif signal.getsignal(number) == self._hear:
            _report("noted")


def _report(event: str, draft: Path | str = "") -> None:
    """By these the node tells finished work from a save, and finds what a killed save has left."""
    hooks.send(json.dumps({"pid": os.getpid(), "checkpoint": event, "draft": str(draft)}) + "\n")


_listener = _Listener()


def directory(default: str | os.PathLike[str]) -> Path:
    """Where all attempts of this job keep their state; `default` outside a checkpointable job."""
    _listener.listen()
    return Path(os.environ.get("GOGH_CHECKPOINT_DIR") or default)


def should_stop() -> bool:
    """Whether to save and end now. It is cheap enough to ask after every step."""
    _listener.listen()
    folder = os.environ.get("GOGH_ATTEMPT_FOLDER")
    # The file tells those processes of the job that the signal is not sent to.
    warned = _listener.warned or (folder is not None and os.access(f"{folder}/warned", os.F_OK))
    if warned and not _listener.has_told:
        _listener.has_told = True
        _report("told")
    return warned


@contextlib.contextmanager
def saving(path: str | os.PathLike[str]) -> Iterator[Path]:
    """Yield the name of a file to write, which replaces `path` once it is whole and on disk."""
    target = Path(path)
    target.parent.mkdir(parents=True, exist_ok=True)
    # The name keeps its ending, by which some libraries choose a format.
    draft = target.with_name(f".draft-{os.urandom(4).hex()}-{target.name}")
    _report("saving", draft.absolute())
    try:
        yield draft
        _flush(draft, os.O_RDWR)
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)
    with contextlib.suppress(OSError):  # Not every file system can flush a folder.
        _flush(target.parent, os.O_RDONLY)
    _report("saved", draft.absolute())


def _flush(path: Path, flags: int) -> None:
    descriptor = os.open(path, flags)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
