"""The process settings that only Linux's prctl call can change."""

import ctypes

_PR_SET_DUMPABLE = 4
_PR_SET_CHILD_SUBREAPER = 36
_LIBC = ctypes.CDLL(None, use_errno=True)


def become_subreaper() -> None:
    """Orphans among this process's descendants become its children, so none can escape it."""
    _prctl(_PR_SET_CHILD_SUBREAPER, 1, "cannot become a subreaper")


def hide_memory() -> None:
    """Stops the process's own user from reading its memory."""
    _prctl(_PR_SET_DUMPABLE, 0, "cannot close its memory")


def _prctl(option: int, value: int, failure: str) -> None:
    if _LIBC.prctl(option, *map(ctypes.c_ulong, (value, 0, 0, 0))) != 0:
        raise OSError(ctypes.get_errno(), failure)
