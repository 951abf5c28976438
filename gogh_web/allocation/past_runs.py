"""What earlier runs of the live jobs' commands have shown: their peak memory, and their work.

A site's history may be long, so each round reads only the jobs that are not yet settled. What the
others have shown is kept until more are settled.
"""

import functools
import math
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass
from datetime import datetime
from typing import Any, Generic, TypeVar

from django.db.models import Case, F, Max, Min, Q, QuerySet, When

from gogh_web.allocation.live_jobs import Command
from gogh_web.infra.id_lists import among
from gogh_web.infra.rows import Fixed
from gogh_web.jobs import totals
from gogh_web.jobs.models import Attempt, Job
from gogh_web.jobs.transitions.steps import batches
from scheduler.allocation.model.snapshot import PastRun
from scheduler.catalog import TRAFFIC_UNIT
from scheduler.gpu_memory import Peak, highest, need_gb
from scheduler.lifecycle import EndReason

_COMMAND_COLUMNS = ("job__workload", "job__command_digest", "task")
_CARD_GB = "parts__claims__gpu__memory_total_gb"

Key = TypeVar("Key")
Shown = TypeVar("Shown")


@dataclass(frozen=True, eq=False)
class PastMemory:
    """A command's peak on each size of card, and the largest card on which it first ran out."""

    by_card_gb: Mapping[float, float]
    outgrew_gb: float

    @functools.cached_property
    def peaks(self) -> list[Peak]:
        """On unified memory, a job can take more than its card has."""
        return [Peak(gb, max(card_gb, gb)) for card_gb, gb in self.by_card_gb.items()]

    @functools.cached_property
    def smallest_card_gb(self) -> float:
        return min(peak.card_gb for peak in self.peaks)

    @functools.cached_property
    def need_gb(self) -> float | None:
        return need_gb(self.peaks, self.smallest_card_gb)

    @functools.cached_property
    def highest(self) -> Peak | None:
        return highest(self.peaks)

    def joined(self, other: "PastMemory") -> "PastMemory":
        highest_last = sorted([*self.by_card_gb.items(), *other.by_card_gb.items()])
        return PastMemory(dict(highest_last), max(self.outgrew_gb, other.outgrew_gb))


class History:
    """For these rows of live jobs, by command. `latest` is of those that have a time limit.

    The live jobs in `rerun_ids` have had earlier attempts. An array's tasks may each run another
    model, unless the user has named their workload.
    """

    def __init__(self, rows: Collection[Any], rerun_ids: Collection[int]) -> None:
        self._recent_ids = [*rerun_ids, *(pk for (pk,) in _ended_lately())] if rows else []
        self._settled_at = totals.last_settling()  # later, so that no job is in neither lot
        self._running = [row for row in rows if not row.is_queued]
        digests = {row.command_digest for row in rows if not row.gpu_memory_gb}
        self.memory = _memory.of(digests, self._recent_ids, self._settled_at)
        timed = {row.command_digest for row in rows if row.time_limit_s}
        runs = _latest.of(timed, self._recent_ids, self._settled_at)
        self.latest = {command: run for command, (_, run) in runs.items()}
        self.smallest_cards_gb = functools.cache(self._smallest_cards_gb)

    def _smallest_cards_gb(self, workload_ids: frozenset[int]) -> dict[tuple[int, int], float]:
        """By workload and GPU count, where any job has finished or has worked at a steady speed."""
        running_ids = [row.id for row in self._running if row.workload_id in workload_ids]
        return _cards.of(workload_ids, [*self._recent_ids, *running_ids], self._settled_at)


@Fixed
def _ended_lately() -> QuerySet[Any, Any]:
    ran = Job.objects.filter(started_at__isnull=False, ended_at__isnull=False)
    return ran.filter(settled=False).values_list("id")


class _Summary(Generic[Key, Shown]):
    """`query` narrows attempts to rows, which it keeps apart by any further columns that it gets.

    `read` gives a row's key and what it shows, and `join` makes one of two such. Jobs are wanted by
    their `column`.
    """

    def __init__(
        self,
        column: str,
        query: Callable[..., QuerySet[Any, Any]],
        read: Callable[..., tuple[Key, Shown]],
        join: Callable[[Shown, Shown], Shown],
    ) -> None:
        self._column, self._query, self._read, self._join = column, query, read, join
        self._by_job = Fixed(lambda: query(Attempt.objects.order_by(), "job_id"))
        self._settled: tuple[datetime | None, set[Any], dict[Key, Shown]] = None, set(), {}

    def of(
        self, wanted: Collection[Any], job_ids: Collection[int], settled_at: datetime | None
    ) -> dict[Key, Shown]:
        """Of the `wanted` jobs that are settled, and of these others. It may have more keys."""
        if not wanted:
            return {}
        if settled_at is None or settled_at != self._settled[0]:
            self._settled = settled_at, set(), {}
        _, known, settled = self._settled
        for batch in batches(list(set(wanted) - known)):
            own = {"job__settled": True, f"job__{self._column}__in": batch}
            self._add(settled, self._query(Attempt.objects.filter(**own).order_by()))
            known.update(batch)
        found = settled.copy()
        if job_ids:
            self._add(found, (row[1:] for row in self._by_job(among("job_id", job_ids))))
        return found

    def _add(self, found: dict[Key, Shown], rows: Iterable[Any]) -> None:
        for key, shown in (self._read(*row) for row in rows):
            found[key] = self._join(found[key], shown) if key in found else shown


def _finished(attempts: Any) -> Any:
    task = Case(When(job__workload_named=False, then="job__array_index"))
    return attempts.filter(end_reason=EndReason.COMPLETED).annotate(task=task)


def _peaks(attempts: Any, *apart: str) -> QuerySet[Any, Any]:
    """Only a run that finished has shown its whole peak."""
    finished = _finished(attempts).filter(peak_gpu_memory_gb__gt=0)
    return finished.values_list(*apart, *_COMMAND_COLUMNS, _CARD_GB).annotate(
        peak_gb=Max("peak_gpu_memory_gb"), outgrew_gb=Max("job__outgrew_gpu_memory_gb")
    )


def _peak(*row: Any) -> tuple[Command, PastMemory]:
    workload, digest, task, card_gb, peak_gb, outgrew_gb = row
    return (workload, digest, task), PastMemory({card_gb or math.inf: peak_gb}, outgrew_gb or 0.0)


def _last_runs(attempts: Any, *apart: str) -> QuerySet[Any, Any]:
    finished = _finished(attempts).filter(work_done__gt=0, started_at__isnull=False)
    if not apart:
        last = finished.values(*_COMMAND_COLUMNS).annotate(last=Max("pk")).values("last")
        finished = _finished(Attempt.objects.filter(pk__in=last).order_by())
    figures = ("id", "work_done", "unit", "measured_throughput", "started_at", "ended_at")
    return finished.values_list(*apart, *_COMMAND_COLUMNS, *figures)


def _run(*row: Any) -> tuple[Command, tuple[int, PastRun]]:
    workload, digest, task, attempt_id, work, unit, speed, started_at, ended_at = row
    ran_s = (ended_at - started_at).total_seconds()
    overhead_s = max(0.0, ran_s - work / speed) if speed else 0.0
    return (workload, digest, task), (attempt_id, PastRun(work, unit == TRAFFIC_UNIT, overhead_s))


def _smallest_cards(attempts: Any, *apart: str) -> QuerySet[Any, Any]:
    has_worked = Q(end_reason=EndReason.COMPLETED) | Q(measured_throughput__gt=0)
    fitting = attempts.filter(has_worked, peak_gpu_memory_gb__gt=0)
    fitting = fitting.exclude(end_reason=EndReason.GPU_OUT_OF_MEMORY).annotate(card_gb=F(_CARD_GB))
    return fitting.values_list(*apart, "job__workload", "job__gpus").annotate(least=Min("card_gb"))


def _card(workload_id: int, gpus: int, card_gb: float | None) -> tuple[tuple[int, int], float]:
    return (workload_id, gpus), card_gb or math.inf


_memory = _Summary("command_digest", _peaks, _peak, PastMemory.joined)
_latest = _Summary[Command, tuple[int, PastRun]]("command_digest", _last_runs, _run, max)
_cards = _Summary[tuple[int, int], float]("workload", _smallest_cards, _card, min)
