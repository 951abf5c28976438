"""How much memory a job holds, and how far its cache may be cut."""

from __future__ import annotations

import math
import time
from collections import deque

from gogh_agent.system.cgroup import Memory
from gogh_agent.system.host_usage import GB
from gogh_agent.system.process_tree import Tree

# Headroom for growth between two samples, and for the cached code that a job cannot run without.
_LEAST_MARGIN_BYTES = GB // 2
_MARGIN = 0.1
_GROWTH_LOOKS = 4
_RECENT_S = 120.0
_FLOOR_STEP_BYTES = GB // 4
# The kernel frees cache in the call that lowers the bound, while the job's output waits.
_LARGEST_CUT_BYTES = GB // 2
_EXACT_CPU_SHARE = 0.001
_DOUBT_CPU_SHARE = 0.02
_CHANGE = 1.1


def with_margin(size_bytes: float) -> int:
    return int(size_bytes + max(_LEAST_MARGIN_BYTES, _MARGIN * size_bytes))


class CacheBound:
    """Keeps a job's memory bound at its share, but always above what it holds beside cache."""

    def __init__(self) -> None:
        self._held_bytes = 0
        self._peaks: deque[tuple[float, int]] = deque()

    def follow(self, share_bytes: int, memory: Memory, now_s: float) -> tuple[int, int]:
        """Returns the lasting bound, and the one to set now, which is higher during fast growth.

        The lasting bound seldom changes, since each change ends a speed sample.
        """
        held_bytes, cache_bytes = memory
        growth_bytes, self._held_bytes = max(0, held_bytes - self._held_bytes), held_bytes
        floor_bytes = math.ceil(with_margin(held_bytes) / _FLOOR_STEP_BYTES) * _FLOOR_STEP_BYTES
        while self._peaks and self._peaks[-1][1] <= floor_bytes:
            self._peaks.pop()
        self._peaks.append((now_s, floor_bytes))
        while self._peaks[0][0] < now_s - _RECENT_S:
            self._peaks.popleft()
        next_cut_bytes = held_bytes + cache_bytes - _LARGEST_CUT_BYTES
        lasting_bytes = max(share_bytes, self._peaks[0][1], next_cut_bytes)
        spurt_bytes = with_margin(held_bytes + _GROWTH_LOOKS * growth_bytes)
        is_spurt = growth_bytes > _LEAST_MARGIN_BYTES // 16
        return lasting_bytes, max(lasting_bytes, spurt_bytes if is_spurt else 0)


class MemoryWatch:
    """Measures memory without a cgroup. A cheap bound decides when to take the exact figure."""

    def __init__(self) -> None:
        self._held_bytes = self._resident_bytes = 0
        self._due_s = self._doubt_s = 0.0

    def held_bytes(self, tree: Tree, limit_bytes: float, now_s: float) -> int:
        resident_bytes = tree.resident_bytes()
        if len(tree.threads) <= 1:
            self._due_s = 0.0
            return resident_bytes
        likely_bytes = self._held_bytes + max(0, resident_bytes - self._resident_bytes)
        has_moved = not 1 / _CHANGE < (resident_bytes + 1) / (self._resident_bytes + 1) < _CHANGE
        # Workers that write to pages which they shared hold more, though no more is resident.
        is_in_doubt = resident_bytes > limit_bytes and now_s >= self._doubt_s
        if now_s >= self._due_s or has_moved or is_in_doubt or likely_bytes > limit_bytes:
            began_s = time.process_time()
            self._held_bytes, self._resident_bytes = tree.held_bytes(), resident_bytes
            cost_s = time.process_time() - began_s
            self._due_s = now_s + cost_s / _EXACT_CPU_SHARE
            self._doubt_s = now_s + cost_s / _DOUBT_CPU_SHARE
        return min(self._held_bytes, resident_bytes)
