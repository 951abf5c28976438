"""Keeps estimates, and what rounds work out from them, for as long as they hold."""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Sequence
from typing import Any

from scheduler.catalog import Setting, Workload
from scheduler.estimates import Estimate, Estimates


class Memo:
    """Estimates that remember. Give the same one to every round, and `forget` what has changed."""

    def __init__(self, source: Estimates) -> None:
        self._source = source
        self._pages: dict[Workload, dict[Hashable, Any]] = defaultdict(dict)

    def estimate(self, settings: Sequence[Setting]) -> list[Estimate]:
        pages = self._pages
        missing = list(dict.fromkeys(s for s in settings if s not in pages[s.workload]))
        if missing:
            for setting, estimate in zip(missing, self._source.estimate(missing), strict=True):
                pages[setting.workload][setting] = estimate
        return [pages[setting.workload][setting] for setting in settings]

    def forget(self, workloads: Iterable[Workload] | None = None) -> None:
        """Drop what is known of these workloads' own speeds and watts, or of all."""
        for workload in list(self._pages) if workloads is None else workloads:
            self._pages.pop(workload, None)
