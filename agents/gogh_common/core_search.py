"""Which core count to try next: a short search for the fewest cores that hold the best speed."""

from __future__ import annotations

from collections.abc import Mapping

# The search stops refining where the change is under this.
CHANGE = 0.1
MOST_PROBES = 8


def next_count(speeds: Mapping[int, float], base: int, most: int) -> int | None:
    """`speeds` are by core count, that of `base` among them. None ends the search."""
    counts = sorted(speeds)
    if len(counts) > MOST_PROBES:
        return None
    if base > 1 and counts[0] == base:
        return base // 2
    peak = max(speeds.values())
    knee = next(count for count in counts if speeds[count] >= (1 - CHANGE) * peak)
    if knee == counts[-1] and knee < most:
        return min(2 * knee, most)
    below = max((count for count in counts if count < knee), default=0)
    if knee - below <= max(1, CHANGE * knee):
        return None
    return (below + knee) // 2
