"""Tells the size of a job's data set from what it reads while it trains.

A figure that is too small costs the job its cache, so there is none while the counters leave doubt.
"""

from __future__ import annotations

from gogh_agent.system.host_usage import GB, MB, Traffic, Usage, machine_memory_bytes

WINDOW_S = 30.0
# Less than this is logging and monitoring. Pipes between a job's processes may carry more.
_QUIET_FILE_BYTES_S = 20_000
_QUIET_READ_BYTES_S = MB
_LEAST_BYTES = 16 * MB
# Reading is cold if this part of it came from storage, and has left storage at the second.
_COLD = 0.8
_CACHED = 0.01
_COLD_SAMPLES = 3
_FEWEST_HITS = 0.1
_CACHE_GROWTH = 1.05


class DatasetGauge:
    def __init__(self, size_gb: float | None = None) -> None:
        self.size_gb = size_gb
        self._window: list[Traffic] = []
        self._window_cache_bytes = 0
        self._cold_samples = 0
        self._began_warm = self._was_wrong = False
        self._cold_bytes = 0
        self._served_bytes = 0

    def add(self, traffic: Traffic, usage: Usage, trained_until_s: float) -> None:
        """Takes each sample from the first training step on."""
        self._note_first_pass(traffic)
        if not self._window:
            self._window_cache_bytes = usage.cache_bytes or 0
        self._window.append(traffic)
        start_s = self._window[0].start_s
        if traffic.end_s - start_s < WINDOW_S:
            return
        if trained_until_s >= start_s + WINDOW_S / 2:
            size_bytes = self._size_bytes(usage, traffic.end_s - start_s)
            if size_bytes is not None:
                self.size_gb = size_bytes / GB
        self._window = []

    def _note_first_pass(self, traffic: Traffic) -> None:
        """A set that someone else had cached is never seen to come from storage."""
        least_bytes = _QUIET_FILE_BYTES_S * (traffic.end_s - traffic.start_s)
        if max(traffic.file_bytes, traffic.disk_bytes) <= least_bytes:
            return
        if traffic.disk_bytes >= _COLD * traffic.file_bytes:
            self._cold_samples += 1
            self._cold_bytes += max(traffic.file_bytes, traffic.disk_bytes)
        else:
            self._began_warm = self._began_warm or self._cold_samples < _COLD_SAMPLES
            self._served_bytes += traffic.file_bytes - traffic.disk_bytes

    def _size_bytes(self, usage: Usage, window_s: float) -> float | None:
        file_bytes = sum(one.file_bytes for one in self._window)
        disk_bytes = sum(one.disk_bytes for one in self._window)
        quiet_bytes = _QUIET_FILE_BYTES_S * window_s
        is_mapped = usage.mapped_bytes >= _LEAST_BYTES
        fetched_bytes = max(usage.disk_bytes or 0, usage.cache_bytes or 0, self._cold_bytes)
        has_left_storage = disk_bytes <= max(quiet_bytes, _CACHED * file_bytes)
        if not has_left_storage:
            if by_hits := self._by_hit_rate(usage, file_bytes, disk_bytes):
                return max(by_hits, usage.mapped_bytes)
            # A figure that was given cannot be taken back, only outgrown.
            was_outgrown = self.size_gb is not None and not self._is_cache_full(usage)
            return max(fetched_bytes, (self.size_gb or 0.0) * GB) if was_outgrown else None
        if is_mapped:
            is_known = self._cold_bytes >= _COLD * usage.mapped_bytes or self.size_gb is not None
            return max(fetched_bytes, usage.mapped_bytes) if is_known else None
        read_bytes = sum(one.read_bytes for one in self._window)
        is_quiet = file_bytes <= quiet_bytes and read_bytes <= _QUIET_READ_BYTES_S * window_s
        if is_quiet and not self.size_gb and self._cold_bytes + self._served_bytes < _LEAST_BYTES:
            return 0
        began_cold = not self._began_warm and self._cold_samples >= _COLD_SAMPLES
        if began_cold and (is_quiet or self._served_bytes >= self._cold_bytes):
            return max(fetched_bytes, (self.size_gb or 0.0) * GB)
        self._was_wrong = self._was_wrong or self.size_gb == 0
        if self._was_wrong:
            # It does read, from a cache that it did not fill. The set is no larger than this.
            return max(fetched_bytes, min(self._served_bytes, machine_memory_bytes()))
        return None

    def _is_cache_full(self, usage: Usage) -> bool:
        """It has stopped growing, though the job goes on reading from storage."""
        if usage.cache_bytes is None:
            return False
        has_turned_over = (usage.disk_bytes or 0) > _CACHE_GROWTH * usage.cache_bytes
        return has_turned_over and usage.cache_bytes <= _CACHE_GROWTH * self._window_cache_bytes

    def _by_hit_rate(self, usage: Usage, file_bytes: int, disk_bytes: int) -> float | None:
        if self._began_warm or not self._is_cache_full(usage):
            return None
        hit_rate = 1 - disk_bytes / max(1, file_bytes)
        return (usage.cache_bytes or 0) / hit_rate if hit_rate >= _FEWEST_HITS else None
