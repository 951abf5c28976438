"""The supervisor's samples of a job's share and its use of the host, which the agent reads."""

from __future__ import annotations

import json
import math
import os
from collections import deque
from typing import NamedTuple

GB = 1024**3
MB = 10**6

_KEPT_SAMPLES = 300
_KEPT_PERIODS = 200


def machine_memory_bytes() -> int:
    return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")


class Share(NamedTuple):
    """The limits enforced on a job. None means no limit, or cores that another job shares."""

    cpus: int | None = None
    memory_gb: float | None = None
    storage_mb_s: float | None = None
    probe: bool = False


class Usage(NamedTuple):
    """`share` is in force from `time_s`. The I/O counts are from the start, if the kernel has them.

    `read_bytes` and `written_bytes` passed through read and write calls, those on pipes included.
    `cache_bytes` is known only in a cgroup. A job with no GPU `wants_cpu` or not.
    """

    time_s: float
    share: Share
    processes: int = 0
    held_bytes: int | None = None
    peak_bytes: int | None = None
    cache_bytes: int | None = None
    mapped_bytes: int = 0
    read_bytes: int | None = None
    written_bytes: int | None = None
    disk_bytes: int | None = None
    wants_cpu: bool = False

    def to_line(self) -> bytes:
        return json.dumps(self, separators=(",", ":")).encode() + b"\n"


def from_line(line: bytes) -> Usage | None:
    """None for a line that was cut short by a full disk or by dropping old records."""
    try:
        time_s, share, *rest = json.loads(line)
        return Usage(time_s, Share(*share), *rest)
    except (ValueError, TypeError):
        return None


class Traffic(NamedTuple):
    """Between two samples. `file_bytes` leaves out what the job's processes sent each other."""

    start_s: float
    end_s: float
    read_bytes: int
    file_bytes: int
    disk_bytes: int


def traffic_between(before: Usage, after: Usage) -> Traffic | None:
    if before.read_bytes is None or after.read_bytes is None or after.time_s <= before.time_s:
        return None
    read_bytes = after.read_bytes - before.read_bytes
    written_bytes = (after.written_bytes or 0) - (before.written_bytes or 0)
    disk_bytes = (after.disk_bytes or 0) - (before.disk_bytes or 0)
    file_bytes = max(0, read_bytes - written_bytes)
    return Traffic(before.time_s, after.time_s, read_bytes, file_bytes, disk_bytes)


class History:
    """An attempt's recent shares and reading."""

    def __init__(self) -> None:
        self.latest: Usage | None = None
        self._shares: deque[tuple[float, Share]] = deque([(-math.inf, Share())], _KEPT_PERIODS)
        self._traffic: deque[Traffic] = deque(maxlen=_KEPT_SAMPLES)

    def add(self, usage: Usage) -> Traffic | None:
        if usage.share != self._shares[-1][1]:
            self._shares.append((usage.time_s, usage.share))
        traffic = traffic_between(self.latest, usage) if self.latest else None
        if traffic is not None:
            self._traffic.append(traffic)
        self.latest = usage
        return traffic

    def share_during(self, start_s: float, end_s: float) -> Share | None:
        """None if it changed between the two times, or may have."""
        for since_s, share in reversed(self._shares):
            if since_s < end_s:
                return share if since_s <= start_s else None
        return None

    def rates_mb_s(
        self, start_s: float, end_s: float, not_before_s: float
    ) -> tuple[float, float] | None:
        """MB/s read from files and from storage, in samples that began after `not_before_s`."""
        file_bytes = disk_bytes = covered_s = 0.0
        for traffic in reversed(self._traffic):
            if traffic.end_s <= start_s or traffic.start_s < not_before_s:
                break
            overlap_s = max(0.0, min(end_s, traffic.end_s) - max(start_s, traffic.start_s))
            part = overlap_s / (traffic.end_s - traffic.start_s)
            file_bytes += part * traffic.file_bytes
            disk_bytes += part * traffic.disk_bytes
            covered_s += overlap_s
        return (file_bytes / covered_s / MB, disk_bytes / covered_s / MB) if covered_s else None
