"""Power over time, for plots. Time that nothing was metered in has no step."""

from collections import defaultdict
from datetime import datetime, timedelta

from django.db.models import F, Max, Min, Q, Sum
from django.db.models.functions import Coalesce
from django.utils import timezone

from gogh_web.energy import raw, samples
from gogh_web.energy.calendar import EPOCH, QUARTER, Calendar, Day
from gogh_web.energy.database import Microseconds, Total, snapshot
from gogh_web.energy.figures import JobPowerStep, PowerStep
from gogh_web.energy.ledger import LONGEST_BOOKING_INTERVAL_S
from gogh_web.energy.models import EnergyCharge, EnergyInterval, Horizon, JobTally, PowerSample
from gogh_web.energy.samples import COARSE_S, FINE_S, Sample
from gogh_web.jobs.models import Job

MOST_STEPS = 180
SHORTEST_STEP_MS = 8000
STEP_LENGTHS_S = (20, 60, 120, 300, 900, 1800, 3600, 2 * 3600, 6 * 3600, 12 * 3600, 24 * 3600)
# How long it may take until every node has booked a moment.
SETTLING = timedelta(seconds=LONGEST_BOOKING_INTERVAL_S + 20)

_Run = tuple[datetime, datetime]


def power(
    since: datetime, until: datetime, most_steps: int = MOST_STEPS, gpu_type: str | None = None
) -> list[PowerStep]:
    """The draw of the cluster, or of one GPU type, in at most about `most_steps` steps.

    A ledger that is younger than the period gets steps that suit its age.
    """
    with snapshot():
        since = plotted_since(since)
        has_detail = since >= (Horizon.read().detail_since or since)
        step_s = _step_s(until - since, most_steps, FINE_S if has_detail else COARSE_S)
        length_s = FINE_S if step_s < COARSE_S else COARSE_S
        since_s, until_s = int(since.timestamp()) // length_s * length_s, until.timestamp()
        of_type = Q(gpu_type=gpu_type) if gpu_type else Q()
        waiting = Q(rolled=False, ended_at__gt=_moment(since_s * 1000), started_at__lt=until)
        recent = samples.spread(samples.metered(waiting & of_type), length_s, since_s)
        recent = {key: sample for key, sample in recent.items() if key[0] < until_s}
        stored = PowerSample.objects.filter(
            of_type, length_s=length_s, start_s__gte=since_s, start_s__lt=until_s
        )
        # From `split_s` on, stored samples may have yet to take in the recent ones.
        split_s = min((start_s for start_s, _ in recent), default=until_s)
        for row in stored.filter(start_s__gte=split_s):
            sample = Sample(row.first_ms, row.last_ms, [getattr(row, n) for n in samples.SUMS])
            if recent.setdefault((row.start_s, row.gpu_type), sample) is not sample:
                recent[row.start_s, row.gpu_type].add(sample)
        sums = [Total(Sum(name)) for name in samples.SUMS]
        rows = (
            stored.filter(start_s__lt=split_s)
            .annotate(step=F("start_s") / step_s)
            .values_list("step", "gpu_type")
            .annotate(first=Min("first_ms"), last=Max("last_ms"))
            .annotate(**{f"sum_{index}": total for index, total in enumerate(sums)})
            .annotate(covered=Total(Sum(F("last_ms") - F("first_ms"))))
        )
        steps: dict[int, dict[str, Sample]] = defaultdict(dict)
        for step, name, first_ms, last_ms, *totals in rows:
            steps[step][name] = Sample(first_ms, last_ms, totals)
    for (start_s, name), sample in recent.items():
        sample.sums.append(sample.last_ms - sample.first_ms)
        if steps[start_s // step_s].setdefault(name, sample) is not sample:
            steps[start_s // step_s][name].add(sample)
    return _settled([_power_step(list(steps[step].values())) for step in sorted(steps)])


def plotted_since(since: datetime) -> datetime:
    """Where a plot from `since` starts: later, if the ledger is younger than that."""
    coarse = PowerSample.objects.filter(length_s=COARSE_S).order_by("start_s", "first_ms")
    first_ms = coarse.values_list("first_ms", flat=True).first()
    waiting = EnergyInterval.objects.filter(rolled=False).order_by("ended_at")
    starts = [waiting.values_list("started_at", flat=True).first(), first_ms and _moment(first_ms)]
    return max(since, min((start for start in starts if start), default=since))


def _step_s(length: timedelta, most_steps: int, shortest_s: int) -> int:
    wanted_s = max(shortest_s, length.total_seconds() / most_steps)
    whole_days_s = -int(-wanted_s // 86400) * 86400
    return next((step_s for step_s in STEP_LENGTHS_S if step_s >= wanted_s), whole_days_s)


def _power_step(by_type: list[Sample]) -> PowerStep:
    """Each type's sums are divided by the time that it was metered in, which is the last."""
    jobs_w, idle_w, foreign_w, gpus = (
        sum(sample.sums[index] / sample.sums[-1] for sample in by_type)
        for index in range(len(samples.SUMS))
    )
    start = _moment(min(sample.first_ms for sample in by_type))
    end = _moment(max(sample.last_ms for sample in by_type))
    return PowerStep(start, end, gpus, jobs_w, idle_w, foreign_w)


def _settled(steps: list[PowerStep]) -> list[PowerStep]:
    """Without the latest steps while some nodes have yet to book them, which would show a dip."""
    unsettled = timezone.now() - SETTLING
    while len(steps) > 1 and steps[-1].start > unsettled and steps[-1].gpus < 0.95 * steps[-2].gpus:
        steps.pop()
    return steps


def job_power(job: Job) -> list[JobPowerStep]:
    """A job's draw: in fine steps for the last hour, by quarter-hours before, and then by days."""
    with snapshot():
        horizon = Horizon.read()
        raw_since, detail_since = horizon.raw_since or EPOCH, horizon.detail_since or EPOCH
        now = timezone.now()
        attempts = list(
            job.attempts.values_list("pk", Coalesce("started_at", "placed_at"), "ended_at")
        )
        charges = EnergyCharge.objects.filter(attempt__in=[0, *(pk for pk, _, _ in attempts)])
        kept = Q(span__is_day=True, span__start__lt=detail_since)
        kept |= Q(span__is_day=False, span__start__gte=detail_since, span__start__lt=raw_since)
        columns = {name: Sum(name) for name in ("jobs_mj", "modelled_mj")}
        tallies = JobTally.objects.filter(kept, job=job)
        older = dict(raw.grouped(tallies, ["span__start", "span__end"], columns))
        late = charges.filter(interval__rolled=False, interval__ended_at__lte=raw_since)
        calendar = Calendar(job.submitted_at, min(now, max(job.submitted_at, raw_since)), horizon)
        for (quarter, _), counts in raw.job_sums(late).items():
            is_fine = quarter >= detail_since
            bounds = Day(quarter, quarter + QUARTER) if is_fine else calendar.day_of(quarter)
            older.setdefault(bounds, raw.Counts()).add(counts)
        recent = charges.filter(interval__ended_at__gt=raw_since).annotate(
            first=Microseconds("interval__started_at") / 1000,
            last=Microseconds("interval__ended_at") / 1000,
        )
        columns = {
            "all": Sum("energy_mj"),
            "split": Sum("energy_mj", filter=Q(split_modelled=True)),
        }
        fine = [
            Sample(first_ms, last_ms, list(counts.values()))
            for (first_ms, last_ms), counts in raw.grouped(recent, ["first", "last"], columns)
        ]
    runs = _merged([(started_at, ended_at or now) for _, started_at, ended_at in attempts])
    steps = []
    for (start, end), counts in sorted(older.items()):
        # A run that ended just before a bound is booked just after it.
        within = _overlaps(runs, start, end)
        if length_s := sum((b - a).total_seconds() for a, b in within):
            power_w = counts["jobs_mj"] / 1000 / length_s
            steps += [JobPowerStep(a, b, power_w, counts["modelled_mj"] > 0) for a, b in within]
    fine = [_while_running(sample, runs) for sample in fine]
    return steps + _fine_steps(fine, steps[-1].end if steps else EPOCH)


def _overlaps(runs: list[_Run], start: datetime, end: datetime) -> list[_Run]:
    return [(max(start, a), min(end, b)) for a, b in runs if a < end and b > start]


def _while_running(sample: Sample, runs: list[_Run]) -> Sample:
    """A job's first interval began before the job did, and its last ended after it."""
    start, end = _moment(sample.first_ms), _moment(sample.last_ms)
    bounds_ms = [
        (moment - EPOCH) // timedelta(milliseconds=1)
        for run in _overlaps(runs, start, end)
        for moment in run
    ]
    if len(set(bounds_ms)) < 2:
        return sample
    return Sample(min(bounds_ms), max(bounds_ms), sample.sums)


def _without_slivers(steps: list[Sample]) -> list[Sample]:
    """A node's reading is up to a second older than its report, so a short step's draw is noise."""
    kept: list[Sample] = []
    for step in steps:
        lengths_ms = [one.last_ms - one.first_ms for one in (*kept[-1:], step)]
        if kept and step.first_ms <= kept[-1].last_ms and min(lengths_ms) < SHORTEST_STEP_MS:
            kept[-1].add(step)
        else:
            kept.append(step)
    return kept


def _fine_steps(fine: list[Sample], after: datetime) -> list[JobPowerStep]:
    if not fine:
        return []
    length_ms = max(one.last_ms for one in fine) - min(one.first_ms for one in fine)
    step_s = _step_s(timedelta(milliseconds=length_ms), 2 * MOST_STEPS, FINE_S)
    spread = samples.spread([("", sample) for sample in fine], step_s)
    return [
        JobPowerStep(
            max(after, _moment(sample.first_ms)),
            _moment(sample.last_ms),
            sample.sums[0] / (sample.last_ms - sample.first_ms),
            sample.sums[1] > 0,
        )
        for sample in _without_slivers([spread[key] for key in sorted(spread)])
        if _moment(sample.last_ms) > after
    ]


def _merged(runs: list[_Run]) -> list[_Run]:
    """A service's replicas run side by side."""
    merged: list[_Run] = []
    for start, end in sorted(runs):
        if merged and start <= merged[-1][1]:
            merged[-1] = (merged[-1][0], max(end, merged[-1][1]))
        else:
            merged.append((start, end))
    return merged


def _moment(unix_ms: int) -> datetime:
    return EPOCH + timedelta(milliseconds=unix_ms)
