"""Turns a job's raw output and its hooks' messages into a file of events, at a bounded cost."""

from __future__ import annotations

import json
import re
import time
from collections.abc import Callable
from pathlib import Path

from gogh_agent.measure.speed import formats, shapes
from gogh_agent.measure.speed.formats import Reading, Source
from gogh_agent.measure.speed.pattern import ProgressPattern
from gogh_agent.measure.speed.tables import Tables
from gogh_agent.measure.speed.tracker import Tracker
from gogh_agent.system.bounded_log import LogWriter

_KEPT_BYTES = 512 * 1024
_LONGEST_LINE_BYTES = 1000
_LONGEST_OPEN_LINE_BYTES = 16384
# Of more, the last are read, since they are the ones that were printed just now.
_MOST_LINES_AT_ONCE = 500
_LINE_END = re.compile(rb"[\r\n]")
# Parsing may take this share of a core, and save up this much for a burst.
_CPU_SHARE = 0.05
_BURST_S = 0.1


class OutputParser:
    def __init__(self, path: Path, pattern: str, warn: Callable[[str], None]) -> None:
        log = LogWriter(path, head_bytes=0, tail_bytes=_KEPT_BYTES, gap_note=b"\n")
        self._tracker = Tracker(lambda event: log.write(event.to_line()), time.monotonic())
        self._tables = Tables()
        self._pattern = ProgressPattern(pattern, warn) if pattern else None
        self._open_line = b""
        self._open_line_was_read = False
        self._redrawn = False
        self._skipped = False
        self._open_message = b""
        self._allowance_s = _BURST_S
        self._heard_s = time.monotonic()

    def feed_output(self, data: bytes) -> None:
        now_s = time.monotonic()
        earned_s = (now_s - self._heard_s) * _CPU_SHARE
        self._allowance_s = min(_BURST_S, self._allowance_s + earned_s)
        self._heard_s = now_s
        if self._allowance_s <= 0:
            self._open_line, self._skipped = b"", True
            return
        if self._skipped:
            self._skipped = False
            data = _LINE_END.split(data, maxsplit=1)[-1]
        began_s = time.process_time()
        self._read_lines(data, now_s, give_up_s=began_s + self._allowance_s)
        self._allowance_s -= time.process_time() - began_s

    def feed_hooks(self, data: bytes) -> None:
        *messages, rest = (self._open_message + data).split(b"\n")
        self._open_message = rest[:_LONGEST_LINE_BYTES]
        for message in messages:
            try:
                fields = json.loads(message)
                time_s = formats.number(str(fields["time_s"]))
                done = formats.number(str(fields["steps"]))
                total = formats.number(str(fields.get("total"))) or None
                sender, description = str(fields["pid"]), fields.get("bar")
            except (ValueError, TypeError, KeyError, RecursionError):
                continue
            if time_s is None or done is None:
                continue
            time_s = min(time_s, time.monotonic())
            self._tracker.update(time_s)
            if isinstance(description, str):
                self._add_bar(
                    description, formats.bar_reading(description, done, total, ""), time_s
                )
            else:
                after_break = bool(fields.get("after_break"))
                self._tracker.add(
                    Reading(Source.HOOK, sender, done, total, after_break=after_break), time_s
                )

    def update(self) -> None:
        """A count is timed once it is clear that no more lines came with it."""
        self._tracker.update(time.monotonic())

    def finish(self) -> None:
        if not self._open_line_was_read:
            self._read_line(self._open_line, self._heard_s, may_continue=False)
        self._tracker.finish(time.monotonic())

    def _read_lines(self, data: bytes, now_s: float, give_up_s: float) -> None:
        if self._open_line_was_read and (self._redrawn or data[:1] in b"\r\n"):
            self._open_line = b""
        *lines, rest = _LINE_END.split(self._open_line + data)
        if lines:
            self._redrawn = data.rfind(b"\r") > data.rfind(b"\n")
        self._open_line = rest[:_LONGEST_OPEN_LINE_BYTES]
        self._tracker.update(now_s)
        for line in filter(None, lines[-_MOST_LINES_AT_ONCE:]):
            if time.process_time() > give_up_s:
                break
            self._read_line(line, now_s, may_continue=False)
        # A bar is drawn with no line end, and waiting for the next one would misdate it.
        self._open_line_was_read = self._read_line(rest, now_s, may_continue=not self._redrawn)

    def _read_line(self, raw: bytes, now_s: float, may_continue: bool) -> bool:
        if not raw:
            return False
        line = _text(raw[:_LONGEST_LINE_BYTES])
        reading = self._pattern.read_line(line, may_continue) if self._pattern else None
        if reading is None and not may_continue and (summary := formats.read_summary(line)):
            self._tracker.add_summary(summary, now_s)
            return True
        if reading := reading or formats.read_line(line):
            self._add_bar(line, reading, now_s)
            return True
        if may_continue:
            return False
        if len(raw) > _LONGEST_LINE_BYTES:
            # A long record has its step at one end. What the cuts go through is dropped.
            half = _LONGEST_LINE_BYTES // 2
            line = _text(raw[:half].rpartition(b" ")[0] + b" ; " + raw[-half:].partition(b" ")[2])
        readings, epoch, shows_loss = shapes.read_line(self._tables.with_names(line))
        if epoch is not None:
            self._tracker.note_epoch(epoch, now_s)
        for reading in readings:
            self._tracker.add(reading, now_s)
        if shows_loss:
            self._tracker.note_loss(now_s)
        return bool(readings)

    def _add_bar(self, line: str, reading: Reading, time_s: float) -> None:
        if epoch := formats.read_epoch(line):
            self._tracker.note_epoch(epoch, time_s)
        self._tracker.add(reading, time_s)


def _text(raw: bytes) -> str:
    return formats.without_escapes(raw.decode(errors="replace"))
