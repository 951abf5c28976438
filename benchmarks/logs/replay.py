"""Plays a job's output to the supervisor's reader and the agent's sampler, on a made-up clock."""

from __future__ import annotations

import contextlib
import tempfile
from collections.abc import Iterator
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

from gogh_agent.devices.energy import Load
from gogh_agent.measure.speed import output_parser
from gogh_agent.measure.speed.progress_events import ProgressEvent, from_line
from gogh_agent.measure.speed.speed_samples import Setting, SpeedSampleBuilder
from gogh_agent.system import bounded_log
from gogh_common.protocol import SpeedSample


class Replay:
    """After `end`, `events` has all that the reader wrote, and `work` the last progress."""

    def __init__(self, folder: Path) -> None:
        self.now_s = 100.0
        self.events: list[ProgressEvent] = []
        self.work: tuple[float | None, float | None] | None = None
        self._folder = folder

    def listen(self, pattern: str = "") -> None:
        self.listener = output_parser.OutputParser(self._folder, pattern, _refuse)

    def print(self, text: str, after_s: float = 0.01) -> None:
        self.now_s += after_s
        self.listener.feed_output(text.encode())

    def end(self) -> list[SpeedSample]:
        """The speed samples that would be left in the Catalog."""
        self.listener.finish()
        _, lines = bounded_log.read(self._folder, 0, 10**7)
        self.events = list(filter(None, map(from_line, lines.splitlines())))
        withdrawn = {event.series for event in self.events if event.withdraws}
        builder = SpeedSampleBuilder([], 0.0, lambda *times_s: Load())
        for event in self.events:
            if event.series not in withdrawn:
                builder.add(event, Setting())
                self.work = event.work_done, event.work_total
        builder.close()
        return builder.speed_samples


@contextlib.contextmanager
def replaying(kind: type[Replay] = Replay) -> Iterator[Replay]:
    with tempfile.TemporaryDirectory() as folder:
        replay = kind(Path(folder))
        clock = SimpleNamespace(monotonic=lambda: replay.now_s, process_time=lambda: 0.0)
        with mock.patch.object(output_parser, "time", clock):
            replay.listen()
            yield replay


def _refuse(complaint: str) -> None:
    raise ValueError(complaint)
