"""Keeps estimates, and what rounds work out from them, for as long as they hold."""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Sequence
from itertools import chain
from typing import Any, NamedTuple, cast

from scheduler.allocation.common.hardware import Hardware
from scheduler.allocation.model.snapshot import Job, Snapshot
from scheduler.catalog import Setting, Workload
from scheduler.estimates import Estimate, Estimates

_MOST_ENTRIES = 300_000


class Sweep(NamedTuple):
    """One setting at each of several power limits."""

    workload: Workload
    gpu_type: str
    gpus: int
    spread: bool
    partner: Workload | None
    limits_w: tuple[float | None, ...]

    def settings(self) -> list[Setting]:
        workload, gpu_type, gpus, spread, partner, limits_w = self
        return [Setting(workload, gpu_type, gpus, spread, partner, limit_w) for limit_w in limits_w]


class EstimateCache:
    """Estimates that remember. Give the same one to every round, and `forget` what has changed."""

    def __init__(self, source: Estimates) -> None:
        self._source = source
        self._entries: dict[Workload, dict[Hashable, Any]] = defaultdict(dict)
        self._hardware: tuple[Snapshot, Hardware] | None = None
        self._tokens: dict[Hashable, object] = {}
        self._recent: dict[object, dict[Any, Any]] = {}

    def estimate(self, settings: Sequence[Setting]) -> list[Estimate]:
        sweeps = [
            Sweep(s.workload, s.gpu_type, s.gpus, s.spread, s.partner, (s.power_limit_w,))
            for s in settings
        ]
        return [estimate for (estimate,) in self.sweep(sweeps)]

    def forget(self, workloads: Iterable[Workload] | None = None) -> None:
        """Drop what is known of these workloads' own speeds and watts, or of all."""
        if workloads is None:
            self._entries.clear()
            self._recent.clear()
        elif changed := set(workloads):
            for workload in changed:
                self._entries.pop(workload, None)
            for results in self._recent.values():
                for key in [key for key in results if _rests_on(key, changed)]:
                    del results[key]

    def sweep(self, sweeps: Sequence[Sweep]) -> list[Sequence[Estimate]]:
        """The estimates of each sweep. The source is asked once at most."""
        places = [(self._entries[sweep.workload], sweep[1:]) for sweep in sweeps]
        found = [entries.get(key) for entries, key in places]
        missing = [number for number, estimates in enumerate(found) if estimates is None]
        if missing:
            settings = [setting for number in missing for setting in sweeps[number].settings()]
            estimates, end = self._source.estimate(settings) if settings else [], 0
            for number in missing:
                (entries, key), start = places[number], end
                end += len(sweeps[number].limits_w)
                found[number] = entries[key] = estimates[start:end]
        return cast(list[Sequence[Estimate]], found)

    def entries(self, workload: Workload) -> dict[Hashable, Any]:
        """A place for results that rest on this workload's estimates."""
        return self._entries[workload]

    def recent(self, token: object) -> dict[Any, Any]:
        """A place for results, for callers whose snapshots reuse their `Job` objects.

        A key is a job or a tuple of jobs. A result under any other key outlasts `forget`.
        """
        return self._recent.setdefault(token, {})

    def token(self, circumstances: Hashable) -> object:
        """A token that is the same for equal circumstances, and quick to hash."""
        return self._tokens.setdefault(circumstances, object())

    def begin_round(self, snapshot: Snapshot) -> Hardware:
        if sum(map(len, self._entries.values())) + len(self._tokens) > _MOST_ENTRIES:
            self._entries.clear()
            self._tokens.clear()
            self._recent.clear()
        if sum(map(len, self._recent.values())) > 12 * len(snapshot.waiting + snapshot.running):
            self._recent.clear()
        if self._hardware:
            last, hardware = self._hardware
            is_same = last.gpus is snapshot.gpus and last.nodes is snapshot.nodes
            # The mixed classes depend on the jobs too.
            if last is snapshot or (is_same and not hardware.has_variants):
                return hardware
        jobs = chain(snapshot.waiting, snapshot.running)
        self._hardware = snapshot, Hardware(snapshot.gpus, snapshot.nodes, jobs)
        return self._hardware[1]


def _rests_on(key: object, workloads: set[Workload]) -> bool:
    if isinstance(key, Job):
        return key.workload in workloads
    return isinstance(key, tuple) and any(job.workload in workloads for job in key)
