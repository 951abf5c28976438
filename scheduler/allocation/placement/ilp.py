"""The integer program: how often to use each option.

x[o]  how many times option o is used        s[c, u]  how many jobs of class c and urgency u start

minimise    Σ price[o] · x[o] − M · Σ u · s[c, u]                  (waiting outweighs any price)

subject to  Σ jobs[o, c]  · x[o] = Σ s[c, u]                       for each waiting class c
            Σ nodes[o] · ⌊part[o] / g⌋ · x[o] ≤ Σ ⌊free[node] / g⌋  for each GPU class and size g,
                                                                   also over the awake nodes alone
            Σ x[o] over the options that join h ≤ jobs[h]          for each running class h
            Σ watts[o] · x[o] ≤ headroom                           under a power cap
            Σ takes[o] · x[o] ≤ spare                              for each GPU class
            Σ charges[o, q] · x[o] ≤ left[q]                       for each quota q

The relaxation is solved first, and is mostly whole already. Where it is not, a small program is
solved exactly. Of a large one the whole parts are kept, and only the rest is solved exactly.
While that rest is large too, some of its fractions are rounded up, and it is relaxed again.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import product

import pulp

from scheduler.allocation.common.hardware import GpuClass
from scheduler.allocation.common.solver import Solver
from scheduler.allocation.model.snapshot import AccountKey
from scheduler.allocation.placement.options import JobClass, Option
from scheduler.allocation.placement.problem import Problem
from scheduler.hosts.shares import total

# Estimates are far less exact than this, so a closer optimum is not worth the solver's time.
RELATIVE_GAP = 0.002
_MOST_OPTIONS_SOLVED_EXACTLY = 150
_MOST_OPTIONS_LEFT = 500
# Of a relaxation's fractions. The next one can still make up for so many.
_SHARE_ROUNDED_UP = 0.15
# One more start may push a chain of jobs onto costlier places. Longer chains are not worth it.
_LONGEST_CHAIN = 8
_WHOLE = 1e-5
_MOST_OPTIONS_ON_ALL_TWINS = 3000
_JOBS_PER_TWIN = 4


@dataclass(frozen=True, slots=True)
class Solution:
    """`is_lifted` says that the first reservation is lifted, because its job starts.

    A solution that is not `is_exact` was rounded from the relaxation, and may leave out a due job.
    """

    uses: Mapping[Option, int]
    is_lifted: bool
    is_optimal: bool
    is_exact: bool = True


def solve(problem: Problem, solver: Solver) -> Solution:
    contending = {problem.class_of[job] for job in (*problem.walk.due, *problem.urgency)}
    options = [option for option in problem.options if contending.issuperset(option.classes)]
    if problem.context.hardware.has_twins and len(options) > _MOST_OPTIONS_ON_ALL_TWINS:
        options = _on_few_twins(options, problem)
    program = _Program(problem, options)
    solver.relax(program.model)
    if program.is_whole():
        return program.solution(True)
    if len(options) <= _MOST_OPTIONS_SOLVED_EXACTLY:
        return program.solution(solver.solve(program.model, program.gap))
    if not _is_whole(program.is_lifted.value()):
        program.is_lifted.upBound = 0
        solver.relax(program.model)
    rest = program.rest()
    while len(rest.uses) > _MOST_OPTIONS_LEFT:
        solver.relax(rest.model)
        if not (raised := rest.to_round_up()):
            break
        rest = rest.rest(raised)
    if len(rest.uses) > _MOST_OPTIONS_LEFT and rest.is_whole():
        return rest.solution(True)
    return rest.solution(solver.solve(rest.model, program.gap))


def _on_few_twins(options: Sequence[Option], problem: Problem) -> list[Option]:
    """A class of jobs keeps a few of the twin GPU classes that it may use alone, each other ones.

    Twins have one price, so this costs little. The walk's stay, so that the due jobs still fit.
    """
    alike: dict[tuple[JobClass, int], list[Option]] = defaultdict(list)
    kept = []
    for option in options:
        is_alone = not option.is_shared and option.classes[0].candidates.template
        if is_alone and option not in problem.walk.used:
            alike[option.classes[0], id(option.curve.points)].append(option)
        else:
            kept.append(option)
    for turn, ((job_class, _), twins) in enumerate(alike.items()):
        count = min(len(twins), math.ceil(len(job_class.jobs) / _JOBS_PER_TWIN))
        kept += [twins[(turn + number) % len(twins)] for number in range(count)]
    return kept


def _started(uses: Mapping[Option, int]) -> Counter[JobClass]:
    return Counter(each for option, count in uses.items() for each in count * option.classes)


def _is_whole(value: float) -> bool:
    return abs(value - round(value)) < _WHOLE


class _Program:
    """`kept` are uses that are decided already. With those, a due job may have to wait."""

    def __init__(
        self, problem: Problem, options: Sequence[Option], kept: Mapping[Option, int] | None = None
    ) -> None:
        self._problem = problem
        self._kept = kept or {}
        self.model = pulp.LpProblem("allocation", pulp.LpMinimize)
        self.uses = {
            option: self.model.add_variable(f"x{index}", 0, None, pulp.LpInteger)
            for index, option in enumerate(options)
        }
        self.is_lifted = self.model.add_variable("lifts_hold", 0, 1, pulp.LpInteger)
        self._urgency: dict[pulp.LpVariable, float] = {}
        self._every_started_job_has_an_option(due_must_start=kept is None)
        self._jobs_fit_the_free_gpus()
        self._a_running_job_is_joined_once()
        self._the_draw_is_under_the_cap()
        self._larger_shares_fit_what_is_spare()
        self._accounts_keep_to_their_quotas()
        self._least_price_with_the_most_urgent_jobs()

    @property
    def gap(self) -> float:
        prices = (abs(option.price) * x.value() for option, x in self.uses.items())
        return RELATIVE_GAP * sum(prices)

    def is_whole(self) -> bool:
        return all(_is_whole(x.value()) for x in (self.is_lifted, *self.uses.values()))

    def solution(self, is_optimal: bool) -> Solution:
        uses = Counter(self._kept)
        uses.update({option: round(x.value()) for option, x in self.uses.items()})
        return Solution(+uses, round(self.is_lifted.value()) == 1, is_optimal, not self._kept)

    def to_round_up(self) -> list[Option]:
        """Some of the largest fractions, which fit every row beside the whole parts."""
        option_of = {x: option for option, x in self.uses.items()}
        rooms, rows_of = [], defaultdict(list)
        for row, constraint in enumerate(self.model.constraints()):
            rooms.append(_WHOLE - constraint.constant)
            for x, amount in constraint.items():
                rooms[row] -= amount * (int(x.value() + _WHOLE) if x in option_of else x.upBound)
                rows_of[x].append((row, amount))
        split = [x for x in option_of if not _is_whole(x.value())]
        raised: list[Option] = []
        for x in sorted(split, key=lambda x: -(x.value() % 1)):
            fits = all(amount <= rooms[row] for row, amount in rows_of[x])
            if fits and len(raised) < _SHARE_ROUNDED_UP * len(split):
                raised.append(option_of[x])
                for row, amount in rows_of[x]:
                    rooms[row] -= amount
        return raised

    def rest(self, raised: Sequence[Option] = ()) -> "_Program":
        """The program for the jobs that the relaxation has split, all else being as it says."""
        values = {option: x.value() for option, x in self.uses.items()}
        used = {option: int(value + _WHOLE) for option, value in values.items() if value > _WHOLE}
        split = {
            each for option in used if not _is_whole(values[option]) for each in option.classes
        }
        kept = Counter(self._kept)
        kept.update(used)
        kept.update(raised)
        started = _started(kept)
        split = {each for each in split if started[each] < len(each.jobs)}
        options = [option for option in self.uses if split.issuperset(option.classes)]
        rest = _Program(self._problem, options, kept)
        rest.is_lifted.lowBound = rest.is_lifted.upBound = round(self.is_lifted.value())
        return rest

    def _at_most(self, amounts: Mapping[Option, float], bound: float, if_lifted: float = 0) -> None:
        terms = {self.uses[o]: amount for o, amount in amounts.items() if o in self.uses}
        used = sum(
            amounts[option] * self._kept[option] for option in amounts if option in self._kept
        )
        if if_lifted:
            terms[self.is_lifted] = -if_lifted
        if terms:
            self._require(terms, pulp.LpConstraintLE, bound - used)

    def _require(self, terms: Mapping[pulp.LpVariable, float], sense: int, bound: float) -> None:
        expression = pulp.LpAffineExpression(terms)
        self.model.addConstraint(pulp.LpConstraint(expression, sense, rhs=bound))

    def _all_options(self) -> list[Option]:
        return list({**self.uses, **self._kept})

    def _every_started_job_has_an_option(self, due_must_start: bool) -> None:
        problem, reservation = self._problem, self._problem.walk.reservation
        uses_of: dict[JobClass, dict[pulp.LpVariable, float]] = defaultdict(dict)
        for option, x in self.uses.items():
            for job_class in option.classes:
                uses_of[job_class][x] = uses_of[job_class].get(x, 0) + 1
        started = _started(self._kept)
        due_urgency = 2 * max(problem.urgency.values(), default=1)
        self.is_lifted.upBound = 0
        for number, (job_class, terms) in enumerate(uses_of.items()):
            due = 0
            tiers: Counter[int] = Counter()
            for job in job_class.jobs[started[job_class] :]:
                if job in problem.walk.due and due_must_start:
                    due += 1
                elif job in problem.walk.due:
                    tiers[due_urgency * job.gpus] += 1
                elif job not in problem.urgency:
                    break
                elif reservation and job is reservation.job and due_must_start:
                    self.is_lifted.upBound = 1
                    self._urgency[self.is_lifted] = problem.urgency[job]
                    terms[self.is_lifted] = -1
                else:
                    tiers[problem.urgency[job]] += 1
            # A class's count is whole and goes to its most urgent jobs, so these come out whole.
            for urgency, count in tiers.items():
                starts = self.model.add_variable(f"s{number}_{urgency}", 0, count)
                self._urgency[starts] = urgency
                terms[starts] = -1
            self._require(terms, pulp.LpConstraintEQ, due)

    def _jobs_fit_the_free_gpus(self) -> None:
        """Exact for one-node jobs on like GPUs whose sizes divide one another; else optimistic."""
        all_free, unreserved = map(self._problem.free_gpus, (True, False))
        by_class: dict[GpuClass, list[Option]] = defaultdict(list)
        for option in self._all_options():
            if not option.joins:
                by_class[option.curve.shape.gpu_class].append(option)
        for gpu_class in by_class:
            others = by_class if gpu_class.members else [gpu_class]
            within = (by_class[other] for other in others if gpu_class.covers(other))
            shapes = {option: option.curve.shape for own in within for option in own}
            sizes = sorted({1, *(shape.gpus_per_node for shape in set(shapes.values()))})
            for g, state in product(sizes, sorted({option.deepest for option in shapes})):
                parts = {
                    option: shape.nodes * (shape.gpus // shape.nodes // g)
                    for option, shape in shapes.items()
                    if option.deepest <= state
                }
                free = unreserved.parts(gpu_class, g, state)
                self._at_most(parts, free, if_lifted=all_free.parts(gpu_class, g, state) - free)

    def _a_running_job_is_joined_once(self) -> None:
        uses_of: dict[JobClass, dict[pulp.LpVariable, float]] = defaultdict(dict)
        for option, x in self.uses.items():
            if option.joins:
                uses_of[option.joins][x] = 1
        joined: Counter[JobClass | None] = Counter()
        for option, count in self._kept.items():
            joined[option.joins] += count
        reserved = self._problem.reserved_gpu_ids
        for joins, terms in uses_of.items():
            joinable = sum(reserved.isdisjoint(job.gpu_ids) for job in joins.jobs)
            self._require(terms, pulp.LpConstraintLE, joinable - joined[joins])

    def _the_draw_is_under_the_cap(self) -> None:
        headroom_w = self._problem.capacity.headroom_w
        if math.isfinite(headroom_w):
            self._at_most({option: option.watts for option in self._all_options()}, headroom_w)

    def _larger_shares_fit_what_is_spare(self) -> None:
        """Only a GPU class's scarcest resource is counted, since each such row slows the solver."""
        options = [option for option in self._problem.options if option.has_larger_share]
        for gpu_class, spare in self._problem.capacity.spare.items():
            own = [o for o in self._all_options() if o.curve.shape.gpu_class == gpu_class]
            wanted = total(o.takes for o in options if o.curve.shape.gpu_class == gpu_class)
            pressures = [
                want / left if left else 0 for want, left in zip(wanted, spare, strict=True)
            ]
            scarcest = pressures.index(max(pressures))

            self._at_most({o: o.takes[scarcest] for o in own}, spare[scarcest] + _WHOLE)

    def _accounts_keep_to_their_quotas(self) -> None:
        charged: dict[AccountKey, dict[Option, float]] = defaultdict(dict)
        for option in self._all_options() if self._problem.capacity.quotas.left else ():
            for account, gpus in option.charges.items():
                charged[account][option] = gpus
        reserved, lifted = (self._problem.quotas(is_lifted).left for is_lifted in (False, True))
        for account, charges in charged.items():
            self._at_most(charges, reserved[account], if_lifted=lifted[account] - reserved[account])

    def _least_price_with_the_most_urgent_jobs(self) -> None:
        terms = {x: option.price for option, x in self.uses.items()}
        waiting_price = _LONGEST_CHAIN * max(map(abs, terms.values()), default=1.0)
        terms.update({starts: -waiting_price * u for starts, u in self._urgency.items()})
        terms.setdefault(self.is_lifted, 0.0)
        self.model.setObjective(pulp.LpAffineExpression(terms))
