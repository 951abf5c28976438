"""Finds, at the end of a failed job's output, an out-of-memory error that ended it.

Programs catch such errors, print them and go on, so a mention is not enough. An error counts only
if it is followed by nothing but what a dying job prints.
"""

from __future__ import annotations

import re
from collections.abc import Iterator
from enum import Enum

from gogh_agent.supervisor import error_patterns

_LONGEST_LINE = 2000
# How many lines of no known kind may follow it, as from a batch script that goes on.
_MOST_LINES_AFTER = 15
# For how long silence may follow an exception, and any other mention. A dying program can take a
# while to free its memory.
_QUIET_AFTER_EXCEPTION_S, _QUIET_AFTER_MENTION_S = 60.0, 10.0


class MemoryShortage(Enum):
    """The values are the details of the ending."""

    GPU_MEMORY = "the GPU ran out of memory"
    FREE_GPU_MEMORY = "too little of the GPU's memory was free at its start"
    SHARED_MEMORY = (
        "a kernel needs more shared memory than this GPU type has: name another type, "
        "or use smaller blocks"
    )
    HOST_MEMORY = "it could not allocate memory"
    KILLED_PROCESS = "the kernel killed it for lack of memory"


def lack_in(output: bytes, kernel_killed: bool, quiet_s: float) -> MemoryShortage | None:
    """`quiet_s` is for how long the job had printed nothing when it ended."""
    reader = _Reader(kernel_killed)
    for speaker, line in _lines(output):
        reader.read(speaker, line)
    found = reader.shortage
    if found is None or found.is_doubted:
        return None
    longest_s = _QUIET_AFTER_EXCEPTION_S if found.was_raised else _QUIET_AFTER_MENTION_S
    return found.lack if quiet_s <= longest_s else None


def _lines(output: bytes) -> Iterator[tuple[str, str]]:
    """Each line with the process that printed it, if it is marked, and with its own indent."""
    text = re.sub(error_patterns.COLOUR, "", output.decode(errors="replace"))
    # A traceback starts wherever a progress bar left the cursor.
    text = re.sub(r"(?<=[st\d]\])(?=\[rank\d|Traceback \()", "\n", text)
    prefix = re.compile(rf"(?:({error_patterns.SPEAKER}) ?|(?:{error_patterns.STAMP}) ?| +\| )*")
    for line in text.splitlines():
        found = prefix.match(line)
        assert found is not None
        if rest := line[found.end() : found.end() + _LONGEST_LINE].rstrip():
            yield found[1] or "", rest


class _Shortage:
    """One that `was_raised` came with a traceback. Any other is only a line that names it."""

    def __init__(self, lack: MemoryShortage, speaker: str, was_raised: bool) -> None:
        self.lack, self.speaker, self.was_raised = lack, speaker, was_raised
        # A step has followed it, which only a launcher's word can put down to another rank.
        self.is_doubted = False
        self._lines_after = 0
        self._counts: set[str] = set()

    def is_outlived_by(self, line: str) -> bool:
        if re.search(error_patterns.GIVING_UP, line):
            return False
        self._lines_after += 1
        if self._lines_after > _MOST_LINES_AFTER:
            return True
        count = _count_in(line)
        if not self.was_raised:
            return (
                bool(count) or _has_recovered(line) or not re.search(error_patterns.CLOSING, line)
            )
        # A bar is drawn once more as it closes.
        self._counts.update(filter(None, [count]))
        if count and "%|" not in line and re.search(r"\d\.\d", line):
            self.is_doubted = True
        return len(self._counts) > 1 or _announces_recovery(line)

    def explains(self, speaker: str, name: str, line: str, link: str) -> bool:
        """Whether a later exception comes of it."""
        if self.was_raised and link == error_patterns.CAUSED:
            return True
        if re.fullmatch(error_patterns.MISTAKE, name):
            return False
        if self.was_raised and speaker and self.speaker not in ("", speaker):
            return True  # Another rank may fail in many ways once this one has gone.
        if self.was_raised and link == error_patterns.INTERRUPTED:
            return not re.fullmatch(error_patterns.OWN_CHECK, name)
        return bool(
            re.search(error_patterns.SUMMARY, line) or re.search(error_patterns.CONSEQUENCE, line)
        )


class _Reader:
    def __init__(self, kernel_killed: bool) -> None:
        self.shortage: _Shortage | None = None
        self._lacks = {
            error_patterns.SHARED_MEMORY: MemoryShortage.SHARED_MEMORY,
            error_patterns.GPU_TAKEN: MemoryShortage.FREE_GPU_MEMORY,
            error_patterns.GPU_MEMORY: MemoryShortage.GPU_MEMORY,
            error_patterns.HOST_MEMORY: MemoryShortage.HOST_MEMORY,
            **({error_patterns.KILLED: MemoryShortage.KILLED_PROCESS} if kernel_killed else {}),
        }
        # How the exception that is being printed hangs together with the one before.
        self._link = ""
        self._in_traceback = self._is_handled = self._follows_exception = False
        self._previous = ""

    def read(self, speaker: str, line: str) -> None:
        links = (error_patterns.CAUSED, error_patterns.INTERRUPTED, error_patterns.AT_SHUTDOWN)
        if link := next((each for each in links if re.search(each, line)), ""):
            self._link = link
        elif re.search(error_patterns.TRACEBACK, line):
            # As from `logging.exception`. After a plain "retrying" comes that try's own failure.
            is_heading = re.search(r"\bERROR\b|:$", self._previous)
            self._is_handled = bool(is_heading) and _announces_recovery(self._previous)
            self._in_traceback = True
        elif re.match(error_patterns.FRAME, line):
            self._in_traceback = True
        elif line.startswith(("+ ", "++")) or (self._in_traceback and _is_source(line)):
            pass  # Code that a shell or a traceback quotes may name the error that it catches.
        elif name := self._exception_in(line):
            self._take_exception(speaker, name, line)
        else:
            self._take_text(speaker, line)
        if self.shortage and re.search(error_patterns.SUMMARY, line):
            self.shortage.is_doubted = False
        self._previous = line

    def _exception_in(self, line: str) -> str:
        found = re.match(error_patterns.EXCEPTION, line.lstrip())
        if not found and self._in_traceback and _is_source(self._previous):
            found = re.match(error_patterns.ANY_CLASS, line)
        return found[1] if found else ""

    def _take_exception(self, speaker: str, name: str, line: str) -> None:
        if self._link != error_patterns.AT_SHUTDOWN:
            if not re.fullmatch(error_patterns.MISTAKE, name) and (lack := self._lack(line)):
                is_over = self._is_handled or (not self._in_traceback and _has_recovered(line))
                self._begin(None if is_over else lack, speaker, self._in_traceback)
            elif self.shortage and not self.shortage.explains(speaker, name, line, self._link):
                self.shortage = None
        self._follows_exception = self._in_traceback
        self._link, self._in_traceback, self._is_handled = "", False, False

    def _take_text(self, speaker: str, line: str) -> None:
        if lack := self._lack(line):
            if self._is_handled or _has_recovered(line):
                self.shortage = None
            elif not _is_warning(line):
                # NCCL's, TensorFlow's and C++'s exceptions give their cause on a later line.
                self._begin(lack, speaker, self._in_traceback or self._follows_exception)
            self._in_traceback = self._is_handled = False
        elif not _is_noise(line):
            if _count_in(line):
                self._follows_exception = False
            if self.shortage and self.shortage.is_outlived_by(line):
                self.shortage = None

    def _begin(self, lack: MemoryShortage | None, speaker: str, was_raised: bool) -> None:
        earlier = self.shortage
        # A launcher repeats the error, and kills the ranks that are left.
        is_echo = lack is MemoryShortage.KILLED_PROCESS or (lack and not was_raised)
        if is_echo and earlier and earlier.was_raised and not earlier.is_doubted:
            return
        was_raised = was_raised or lack is MemoryShortage.KILLED_PROCESS
        self.shortage = _Shortage(lack, speaker, was_raised) if lack else None

    def _lack(self, line: str) -> MemoryShortage | None:
        return next((lack for each, lack in self._lacks.items() if re.search(each, line)), None)


def _count_in(line: str) -> str:
    bar = re.search(r"\| *(\d+)/", line) if "%|" in line else None
    found = bar or re.search(error_patterns.PROGRESS, line)
    return found[1] if found else ""


def _is_source(line: str) -> bool:
    return line.startswith((" ", "\t", "│", "╰")) and not line.lstrip().startswith("what():")


def _is_noise(line: str) -> bool:
    if line[0].isspace() or line[0] in "|│=":
        return not _count_in(line)
    patterns = (error_patterns.CHATTER, error_patterns.SUMMARY, error_patterns.CONSEQUENCE)
    return any(re.search(each, line) for each in patterns)


def _is_warning(line: str) -> bool:
    return bool(re.search(error_patterns.WARNING, line)) and not re.search(
        error_patterns.GIVING_UP, line
    )


def _has_recovered(line: str) -> bool:
    return bool(re.search(error_patterns.RECOVERY, line)) and not re.search(
        error_patterns.GIVING_UP, line
    )


def _announces_recovery(line: str) -> bool:
    """Beside a traceback, a line about skipping some other thing says nothing of the error."""
    is_about_it = re.search(r"(?i)oom|memory|batch|retry|attempt|error|recover|fall|continu", line)
    return bool(is_about_it) and _has_recovered(line)
