"""Where each class of job is best run on a basket, by the allocator's own price."""

from collections import defaultdict

from scheduler.planning.answer import ClassHint
from scheduler.planning.efforts import Group, JobClass, Level, Use, merged
from scheduler.planning.market import Basket
from scheduler.planning.milp import Programs
from scheduler.planning.problem import Problem
from scheduler.planning.queueing import working_rate

_MOST_GROUPS = 300
# A type is preferred if it does this much of a class's work, or the most of any.
_LEAST_SHARE = 0.2


def hints_for(basket: Basket, problem: Problem) -> list[ClassHint]:
    groups = merged(list(problem.classes.values()), _MOST_GROUPS)
    programs = Programs(problem.market, groups)
    rate = working_rate(problem.stream.load, programs.capacity(basket))
    weights = {Use.ACTIVE_J: 1.0, Use.RUNNING_S: problem.question.policy.speed_price_w}
    shares: dict[int, dict[int, float]] = defaultdict(lambda: defaultdict(float))
    for column, share in programs.assignment(basket, rate, weights).items():
        shares[column.group][column.lot] += share
    hints = [
        _hint(member, problem.classes[member], by_lot, problem)
        for group, by_lot in shares.items()
        for member in groups[group].members
    ]
    return sorted(
        hints, key=lambda hint: (hint.project, hint.model, hint.variant, hint.batch_size, hint.gpus)
    )


def _hint(job_class: JobClass, own: Group, by_lot: dict[int, float], problem: Problem) -> ClassHint:
    by_type: dict[str, float] = defaultdict(float)
    for lot, share in by_lot.items():
        by_type[problem.market.lots[lot].gpu_type] += share
    best, *others = sorted(by_type, key=lambda name: -by_type[name])
    cpus = memory_gb = None
    if job_class.workload in problem.speeds.truth.pipelines.profiles:
        uses = own.uses[max(by_lot, key=by_lot.__getitem__), Level.FULL]
        cpus, memory_gb = (
            round(float(uses[use] / uses[Use.GPU_S]), 2) for use in (Use.CORE_S, Use.MEMORY_GB_S)
        )
    workload = problem.originals.get(job_class.workload, job_class.workload)
    return ClassHint(
        workload.model,
        workload.batch_size,
        workload.scope,
        job_class.gpus,
        [best, *(name for name in others if by_type[name] >= _LEAST_SHARE)],
        cpus,
        memory_gb,
        workload.variant,
    )
