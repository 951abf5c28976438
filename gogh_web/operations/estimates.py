"""A quote: where a job would run, and its time and energy from start to end on each GPU type."""

from collections.abc import Sequence
from dataclasses import astuple, dataclass, replace
from typing import Any

from gogh_common.quantities import KWH_J
from gogh_web.accounts.models import User
from gogh_web.allocation import prospects
from gogh_web.allocation.prospects import NoWorkerError, Prospect, Prospects
from gogh_web.catalog import earlier_runs, labelling
from gogh_web.catalog.earlier_runs import EarlierRun
from gogh_web.cluster import gpu_groups
from gogh_web.cluster.models import Site
from gogh_web.cluster.placement_rules import PlacementRules
from gogh_web.jobs.models import Job
from gogh_web.jobs.requests import WorkRequest
from gogh_web.operations import placement
from gogh_web.operations.quoted_runs import set_against
from gogh_web.operations.submission import fewest_gpus, project_of
from scheduler.catalog import TRAFFIC_UNIT, Source
from scheduler.estimates import Range
from scheduler.estimation import whole_runs

__all__ = ["JobEstimate", "NoWorkerError", "Outlook", "Range", "estimate_job"]

# These name the workload, and the rest of a request is stored as it is.
_NAMING = {"command", "directory", "config_files", "project", "model"}


@dataclass(frozen=True)
class Outlook:
    """A job alone on one GPU type, at the `power_limit_w` that GOGH would set, if any.

    With a `trial_limit_w`, it would start under that untried limit, and keep it only if that pays.

    Duration and energy are from its start to its end, and always estimates. Speed and power are
    those of its steady steps, and `source` is where they come from. Power is one GPU's, and energy
    all of the job's. `unlimited_throughput` is its speed at the default limit.

    One that is `held_back` would wait for its input pipeline, and the figures allow for that. If
    it `shares_gpu`, the intervals allow for the partner. GOGH would not use a type that is
    `ruled_out`, as by the job's speed floor.
    """

    gpu_type: str
    source: str
    unit: str
    fit_probability: float
    throughput: Range
    power_w: Range
    duration_s: Range | None
    energy_kwh: Range | None
    held_back: bool
    gpus: int = 1
    power_limit_w: float | None = None
    trial_limit_w: float | None = None
    unlimited_throughput: float = 0.0
    shares_gpu: bool = False
    ruled_out: bool = False

    @property
    def is_guess(self) -> bool:
        return self.source in (Source.P1, Source.PRIOR)

    @property
    def energy_j(self) -> Range | None:
        return self.energy_kwh and _times(self.energy_kwh, KWH_J)


@dataclass(frozen=True)
class JobEstimate:
    """`gpu_type` is the one that GOGH would choose, which comes first. Then the least energy does.

    The job `starts_now`, or else would wait. The time outside its steps comes from so many
    `earlier_runs`, and with none it is left out of the expected values.
    """

    model: str
    variant: str
    batch_size: int
    gpus: int
    total_work: float | None
    simulated: bool
    gpu_types: list[Outlook]
    gpu_type: str | None
    starts_now: bool
    earlier_runs: int

    @property
    def has_totals(self) -> bool:
        return any(outlook.duration_s for outlook in self.gpu_types)

    @property
    def is_silent(self) -> bool:
        return any(outlook.unit == TRAFFIC_UNIT for outlook in self.gpu_types)

    @property
    def typical_energy_j(self) -> float | None:
        """What its energies take their unit from."""
        return next((each.energy_j.expected for each in self.gpu_types if each.energy_j), None)


def estimate_job(user: User, data: Any) -> JobEstimate:
    fields = WorkRequest.read(data)
    job = _supposed_job(user, fields, gave_gpus="gpus" in data)
    runs = earlier_runs.find(job.workload, job.gpus, fields) if job.gpus else []
    # By this, the allocator knows the memory that the command needs and the work that it does.
    job.command_digest = next((run.job.command_digest for run in runs if run.is_repeat), "")
    has_gpus = job.gpus and gpu_groups.usable_by(job, user)
    found = prospects.of(job) if has_gpus else Prospects([], [], {})
    outlooks = [_tuned(prospect, found, runs, job.total_work) for prospect in found.on_types]
    outlooks.sort(key=lambda each: (each.gpu_type != found.chosen_type, _energy_rank(each)))
    return JobEstimate(
        model=job.workload.model,
        variant=job.workload.variant,
        batch_size=job.workload.batch_size,
        gpus=job.gpus,
        total_work=_total_work(job.total_work, runs, outlooks),
        simulated=Site.is_simulated(),
        gpu_types=outlooks,
        gpu_type=found.chosen_type,
        starts_now=found.starts_now,
        earlier_runs=len(runs),
    )


def _supposed_job(user: User, fields: dict[str, Any], gave_gpus: bool) -> Job:
    """Refuses what a submission would."""
    project = project_of(user, fields.get("project"))
    label = labelling.label_for(project, fields)
    job = Job(
        user=user,
        project=project,
        label=label,
        workload=labelling.expected(label),
        workload_named=bool(fields.get("model")),
        **{name: fields[name] for name in fields.keys() - _NAMING},
    )
    rules = PlacementRules()
    placement.settle(job, rules, gave_gpus)
    fewest_gpus(job, rules)
    return job


def _total_work(
    declared: float | None, runs: Sequence[EarlierRun], outlooks: Sequence[Outlook]
) -> float | None:
    units = {outlook.unit for outlook in outlooks}
    if declared and TRAFFIC_UNIT not in units:
        return declared
    return next((run.work * run.scale for run in runs if run.work and run.unit in units), None)


def _energy_rank(outlook: Outlook) -> float:
    if outlook.energy_kwh:
        return outlook.energy_kwh.expected
    speed = outlook.throughput.expected
    return outlook.gpus * outlook.power_w.expected / speed if speed else float("inf")


def _tuned(
    start: Prospect, found: Prospects, runs: Sequence[EarlierRun], declared: float | None
) -> Outlook:
    """At the limit that is expected to follow the trials of others, with the time of those."""
    later = [each for each in found.later if each.gpu_type == start.gpu_type]
    # A limit is held while a job is profiled, and a short job ends before that does.
    is_held = runs and not found.is_profiled and all(len(run.limits_w) == 1 for run in runs)
    if is_held or not later:
        return _outlook(start, found, runs, declared)
    turns = [_outlook(each, found, runs, declared) for each in (start, *later)]
    durations_s = [turn.duration_s for turn in turns if turn.duration_s]
    energies_kwh = [turn.energy_kwh for turn in turns if turn.energy_kwh]
    shares = whole_runs.shares_of_work(durations_s)
    return replace(
        turns[-1],
        duration_s=whole_runs.blended(durations_s, shares),
        energy_kwh=whole_runs.blended(energies_kwh, shares),
        trial_limit_w=start.most_power_w if start != later[-1] else None,
    )


def _outlook(
    prospect: Prospect, found: Prospects, runs: Sequence[EarlierRun], declared: float | None
) -> Outlook:
    estimate = prospect.estimate
    place = whole_runs.Place(estimate, prospect.gpus, prospect.idle_power_w, prospect.most_power_w)
    totals = None
    if estimate.low and runs:
        like = [run for run in runs if run.gpu_type == prospect.gpu_type] or runs
        totals = whole_runs.of_runs([set_against(run, prospect, found) for run in like], place)
    elif estimate.low and declared and estimate.unit != TRAFFIC_UNIT:
        totals = whole_runs.of_steps(declared, place)
    return Outlook(
        gpu_type=prospect.gpu_type,
        source=estimate.source,
        unit=estimate.unit,
        fit_probability=estimate.fit_probability,
        throughput=Range(estimate.throughput, estimate.low, estimate.high),
        power_w=Range(estimate.power_w, estimate.power_low_w, estimate.power_high_w),
        duration_s=totals.duration_s if totals else None,
        energy_kwh=_times(totals.energy_j, 1 / KWH_J) if totals else None,
        held_back=prospect.held_back,
        gpus=prospect.gpus,
        power_limit_w=prospect.power_limit_w,
        unlimited_throughput=found.unlimited[prospect.gpu_type].throughput,
        shares_gpu=prospect.shares_gpu,
        ruled_out=not prospect.is_allowed,
    )


def _times(span: Range, factor: float) -> Range:
    return Range(*(value * factor for value in astuple(span)))
