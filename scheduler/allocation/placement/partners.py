"""Lists the options in which two jobs share a GPU.

Where there are too many pairs to weigh, prices are guessed from a few kinds of job, and only the
pairs that are likely at those prices are weighed.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from scheduler.allocation.common.hardware import Shape
from scheduler.allocation.costs.candidates import Candidates, Pricer
from scheduler.allocation.costs.pairs import Pair, allowed_curves, refused_by
from scheduler.allocation.costs.twins import on_twin
from scheduler.allocation.model.snapshot import MAX_JOBS_PER_GPU, AccountKey, Job
from scheduler.allocation.placement.job_kinds import sort_into_kinds
from scheduler.allocation.placement.matching import likely_pairs
from scheduler.allocation.placement.options import JobClass, Option, Options
from scheduler.allocation.round.context import RoundContext
from scheduler.allocation.state.gpu_assignments import GpuAssignment
from scheduler.allocation.state.power_limits import least_watts, measured, pace

MAX_PAIRS = 5000
_MIN_PAIRS_PER_CLASS = 2
# Where jobs have to share, the price rests on their partners. That is worth up to twice the pairs.
_PAIRS_PER_CLASS_IF_CROWDED = 5
_MAX_KINDS = 56
# So many more jobs of a sharing group are looked at than could start.
_LOOK_AHEAD = 32
# A job with a floor that runs slower than this share of its estimate is given no partner.
_MIN_PACE_TO_BE_JOINED = 0.9


class _Match(NamedTuple):
    """`partner` is a class of waiting jobs, or of running ones."""

    partner: JobClass
    newcomer: JobClass
    shape: Shape


@dataclass(slots=True)
class _Group:
    """The classes of one sharing group, each waiting one with the shapes where it could share."""

    joinable: list[JobClass] = field(default_factory=list)
    newcomers: dict[JobClass, list[Shape]] = field(default_factory=dict)

    def most_matches(self, free_shapes: int) -> int:
        newcomers = len(self.newcomers)
        return newcomers * len(self.joinable) + newcomers * (newcomers + 1) // 2 * free_shapes

    def matches(self, free_shapes: set[Shape], pricer: Pricer) -> Iterator[_Match]:
        earlier: dict[Shape, list[tuple[JobClass, set[Candidates]]]] = defaultdict(list)
        for running in self.joinable:
            if shape := running.shape:
                earlier[shape].append((running, refused_by(running.candidates, shape, pricer)))
        for newcomer, shapes in self.newcomers.items():
            for shape in shapes:
                for partner, refused in earlier[shape]:
                    if newcomer.candidates not in refused:
                        yield _Match(partner, newcomer, shape)
                if shape in free_shapes:
                    earlier[shape].append(
                        (newcomer, refused_by(newcomer.candidates, shape, pricer))
                    )
                    if len(newcomer.jobs) > 1:
                        yield _Match(newcomer, newcomer, shape)


def sharing_options(priced: Options) -> list[Option]:
    """Two waiting jobs on a free GPU, or a waiting job that joins a running one."""
    context, capacity, class_of, _ = priced
    if not (groups := _groups(class_of, context, capacity.free_count)):
        return []
    free, pricer = capacity.free, context.pricer
    shapes = list(map(Shape, context.hardware.classes))
    free_shapes = set(filter(free.fits, shapes))
    sizes = [group.most_matches(len(free_shapes)) for group in groups]
    are_few, gpus_asked = sum(sizes) <= MAX_PAIRS, sum(job.gpus for job in class_of)
    newcomers, pairs = sum(len(group.newcomers) for group in groups), MAX_PAIRS
    if gpus_asked > capacity.free_count:
        pairs = min(max(pairs, _PAIRS_PER_CLASS_IF_CROWDED * newcomers), 2 * pairs)
    pairs_per_class = pairs / max(1, newcomers)
    matches: list[_Match] = []
    for group, size in zip(groups, sizes, strict=True):
        wanted = math.ceil(max(pairs_per_class, _MIN_PAIRS_PER_CLASS) * len(group.newcomers))
        if are_few or size <= wanted:
            matches += group.matches(free_shapes, pricer)
            continue
        share = sum(len(each.jobs) for each in group.newcomers) / gpus_asked
        gpus = {shape: free.parts(shape.gpu_class) * share for shape in shapes}
        matches += _likely_matches(group, gpus, wanted, pricer)
    return _options(matches, pricer)


def _groups(class_of: Mapping[Job, JobClass], context: RoundContext, free: int) -> list[_Group]:
    shapes = {each: each.candidates.sharing_shapes for each in set(class_of.values())}
    groups = {each.candidates.needs.sharing_group: _Group() for each in shapes if shapes[each]}
    if not groups:
        return []
    alike: dict[tuple[Candidates, Shape, tuple[AccountKey, ...]], list[Job]] = defaultdict(list)
    for assignment in context.running:
        job = assignment.jobs[0]
        if job.sharing_group in groups and _may_be_joined(assignment, context):
            key = context.candidates_of[job], assignment.shape, context.capacity.quotas.over(job)
            alike[key].append(job)
    places = Counter(dict.fromkeys(groups, MAX_JOBS_PER_GPU * free + _LOOK_AHEAD))
    for (candidates, shape, accounts), jobs in alike.items():
        if shape in candidates.sharing_shapes:
            name = candidates.needs.sharing_group
            groups[name].joinable.append(JobClass(candidates, jobs, shape, accounts))
            places[name] += len(jobs)
    in_queue_order: dict[str | None, _Group] = {}
    for job, job_class in class_of.items():
        name = job.sharing_group
        if shapes[job_class] and places[name] > 0:
            places[name] -= 1
            in_queue_order.setdefault(name, groups[name]).newcomers[job_class] = shapes[job_class]
    return list(in_queue_order.values())


def _may_be_joined(assignment: GpuAssignment, context: RoundContext) -> bool:
    """Whether this running job has one GPU to itself, on which another job may start."""
    job, gpu_id, curve = assignment.jobs[0], assignment.gpu_ids[0], assignment.curve
    if job.stopping or job.profiling or len(assignment.gpu_ids) > 1:
        return False
    if context.capacity.jobs_on[gpu_id] > 1 or gpu_id in context.hardware.unavailable_ids:
        return False
    # A join is charged for the watts that it adds to those of the running job's curve.
    if curve.least_watts and least_watts(assignment) < curve.least_watts:
        return False
    if not context.candidates_of[job].priced.floor or job.started_s is None:
        return True
    return measured(job) is not None and pace(assignment, 0) >= _MIN_PACE_TO_BE_JOINED


def _options(matches: Sequence[_Match], pricer: Pricer) -> list[Option]:
    pairs = [Pair(first.candidates, second.candidates, shape) for first, second, shape in matches]
    first_twin = pricer.hardware.first_twin
    for number, (first, second, shape) in enumerate(pairs if pricer.hardware.has_twins else ()):
        if first.template and second.template:
            pairs[number] = Pair(
                first.template, second.template, Shape(first_twin[shape.gpu_class])
            )
    return [
        (Option.joining if partner.shape else Option.on_free_gpus)(
            on_twin(curve, shape) if pricer.hardware.has_twins else curve, partner, newcomer
        )
        for (partner, newcomer, shape), curve in zip(
            matches, allowed_curves(pairs, pricer), strict=True
        )
        if curve
    ]


def _likely_matches(
    group: _Group, gpus: Mapping[Shape, float], wanted: int, pricer: Pricer
) -> list[_Match]:
    """`gpus` are the free ones that the group can hope for. Twin classes are drawn as one."""
    classes, shapes = [*group.newcomers, *group.joinable], list(gpus)
    firsts = [Shape(pricer.hardware.first_twin[shape.gpu_class]) for shape in shapes]
    columns = list(dict.fromkeys(firsts))
    number_of, column_of = {s: n for n, s in enumerate(shapes)}, list(map(columns.index, firsts))
    twins = [{n for n, own in enumerate(column_of) if own == c} for c in range(len(columns))]
    with_gpus = {number_of[shape] for shape in shapes if gpus[shape]}
    usable = [
        {number_of[shape] for shape in ([each.shape] if each.shape else group.newcomers[each])}
        for each in classes
    ]

    most_kinds = min(_MAX_KINDS, math.ceil(2 * math.sqrt(wanted / len(columns))))
    own = [each.candidates.template or each.candidates for each in classes]
    kinds = sort_into_kinds(own, columns, most_kinds, pricer)
    counts = np.array([len(each.jobs) for each in classes], dtype=float)
    running_in = np.array([column_of[number_of[c.shape]] if c.shape else -1 for c in classes])
    free = np.bincount(column_of, [*gpus.values()]).astype(float)
    matches: dict[_Match, None] = {}
    for turn, (*rows, column) in enumerate(likely_pairs(kinds, counts, running_in, free, wanted)):
        newcomer, partner = classes[min(rows)], classes[max(rows)]
        common = usable[rows[0]] & usable[rows[1]] & twins[column]
        places = sorted(common if partner.shape else common & with_gpus)
        are_two = partner is not newcomer or len(partner.jobs) > 1
        if are_two and places and newcomer.shape is None:
            matches[_Match(partner, newcomer, shapes[places[turn % len(places)]])] = None
    return list(matches)
