"""What the agent knows of one attempt's use of the host."""

from __future__ import annotations

from gogh_agent.measure.dataset import DatasetGauge
from gogh_agent.store.attempt_folder import AttemptFolder
from gogh_agent.store.state import AttemptLedger
from gogh_agent.system import host_usage
from gogh_agent.system.bounded_log import LineReader
from gogh_agent.system.host_usage import GB, History


class HostReadings:
    def __init__(self, folder: AttemptFolder, ledger: AttemptLedger) -> None:
        self.history = History()
        self._ledger = ledger
        self._lines = LineReader(folder.usage_path)
        self._gauge = DatasetGauge(ledger.dataset_gb)

    @property
    def held_memory_gb(self) -> float | None:
        latest = self.history.latest
        if latest is None or not latest.held_bytes or latest.peak_bytes is None:
            return None
        return min(latest.held_bytes, latest.peak_bytes) / GB

    @property
    def wants_cpu(self) -> bool:
        return self.history.latest is not None and self.history.latest.wants_cpu

    @property
    def workers(self) -> int:
        return max(0, self.history.latest.processes - 1) if self.history.latest else 0

    def catch_up(self, training_since_s: float, trained_until_s: float) -> None:
        for sample in filter(None, map(host_usage.from_line, self._lines.new_lines())):
            traffic = self.history.add(sample)
            if self._ledger.final:
                continue
            if sample.peak_bytes:
                peak_gb = self._ledger.peak_memory_gb or 0.0
                self._ledger.peak_memory_gb = max(peak_gb, sample.peak_bytes / GB)
            if traffic is not None and traffic.start_s >= training_since_s:
                self._gauge.add(traffic, sample, trained_until_s)
                self._ledger.dataset_gb = self._gauge.size_gb
