"""A question made ready to search: names matched, speeds completed, impossible jobs left out."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from scheduler.allocation.decide import no_garbage_collection
from scheduler.catalog import Workload
from scheduler.errors import InputError
from scheduler.formats.prices import Offer
from scheduler.formats.sacct import Accounting
from scheduler.formats.traces import TraceJob
from scheduler.hardware import find_spec, sole_variant, type_named, usual_idle_power_w, wanted_gpus
from scheduler.planning import wording
from scheduler.planning.efforts import Group, JobClass, efforts, merged, work_by_class
from scheduler.planning.market import Lot, Market, lots_of, plus
from scheduler.planning.milp import Programs
from scheduler.planning.question import Question
from scheduler.planning.queueing import Stream
from scheduler.planning.speeds import ModelOf, Speeds, estimate_missing
from scheduler.simulation import from_slurm
from scheduler.simulation.fleet import Fleet
from scheduler.simulation.servers import Server, gpu_counts
from scheduler.simulation.truth import unscoped

MOST_GROUPS = 24
# Under a power limit or beside a partner, a job runs for up to this much longer.
_SLACK = 1.5
# Slurm's jobs are taken to have run on the owned types, or else the measured ones, scaled to this.
_ROOM_FOR_ANY_JOB = 1024


class Problem:
    """`first` is the basket that serves the mix at the highest rate, and `rate` that rate.

    The simulator does not tell projects apart, so a project's workload goes by another name in it.
    `originals` has them by that name.
    """

    @no_garbage_collection()
    def __init__(self, question: Question, model_of: ModelOf) -> None:
        self.question = question
        self.notes: list[str] = []
        self.originals: dict[Workload, Workload] = {}
        offers, self.owned = self._hardware()
        gpu_types = [*(offer.gpu_type for offer in offers), *gpu_counts(self.owned)]
        read_w = question.idle_powers_w
        self.idle_powers_w = {
            name: read_w.get(type_named(name, read_w)) or usual_idle_power_w(name)
            for name in gpu_types
        }
        self.speeds = self._speeds(gpu_types, model_of)
        jobs = self._jobs()
        lots = lots_of(offers, self.owned, self.speeds.truth, question.is_hourly)
        self.market = Market(lots, question.power_limit_w)
        self._check_that_something_can_be_had()

        work = work_by_class(jobs)
        self.classes = efforts(work, lots, self.speeds.truth, self.idle_powers_w)
        entry_costs = {each: self._entry_cost(group) for each, group in self.classes.items()}
        limit = question.budget
        while True:
            kept = {each for each, cost in entry_costs.items() if cost <= limit}
            if not kept:
                raise InputError(f"no job can run: {self._why_not(jobs, entry_costs)[0]}")
            self._settle([job for job in jobs if JobClass.of(job) in kept], work, lots)
            if found := self.programs.most_served(question.budget, self.market.offered):
                break
            # Each class can be afforded, but not all of them together.
            limit = math.nextafter(max(entry_costs[each] for each in kept), -math.inf)
        self.first, self.rate = found
        left_out = [job for job in jobs if JobClass.of(job) not in kept]
        self.notes += [f"Left out: {why}." for why in self._why_not(left_out, entry_costs)]
        self.classes = {each: group for each, group in self.classes.items() if each in kept}

    def money(self, amount: float) -> str:
        return wording.money(amount, self.question.prices.currency, self.question.is_hourly)

    def _hardware(self) -> tuple[list[Offer], list[Server]]:
        """Under the measurements' names, and without the offers that nothing is known of."""
        question = self.question
        if question.prices.is_hourly and not question.is_hourly:
            raise InputError("the price list is by the hour, so the budget must be hourly too")
        measured = {row.setting.gpu_type for row in question.rows}
        known = set(measured)

        given = [*gpu_counts(question.owned), *(each.gpu_type for each in question.prices.offers)]
        exact = {type_named(name, measured) for name in given}

        def named(name: str) -> str:
            # "H100" is the one measured H100, unless another row has named that more exactly.
            family, name = sole_variant(name, measured), type_named(name, known)
            is_bare = not wanted_gpus([name], measured, None).too_small_gb
            if family and is_bare and name not in measured and family not in exact:
                name = family
            known.add(name)
            return name

        owned = [replace(server, gpu_type=named(server.gpu_type)) for server in question.owned]
        offers = [replace(each, gpu_type=named(each.gpu_type)) for each in question.prices.offers]
        strange = {name for name in known - measured if not find_spec(name)}
        lack = (
            f"has no specifications, and no measurements (those are of {wording.listed(measured)})"
        )
        for server in owned:
            if server.gpu_type in strange:
                raise InputError(f"the owned GPU type {server.gpu_type!r} {lack}")
        skipped = [
            f"{each.gpu_type!r}, in row {each.row} of the price list, {lack}"
            for each in offers
            if each.gpu_type in strange
        ]
        if len(skipped) == len(offers):
            raise InputError(f"nothing on offer can be judged: {skipped[0]}")
        self.notes += [f"Left out: {why}." for why in skipped]
        return [each for each in offers if each.gpu_type not in strange], owned

    def _speeds(self, gpu_types: Sequence[str], model_of: ModelOf) -> Speeds:
        question, jobs, rows = self.question, self.question.jobs, self.question.rows
        if isinstance(jobs, Accounting) or not any(job.workload.scope for job in jobs):
            rows = list(map(unscoped, rows))
        if isinstance(jobs, Accounting):
            demand = Counter((row.setting.workload, 1) for row in rows)
        else:
            demand = Counter((job.workload, job.gpus) for job in jobs)
        names = list(dict.fromkeys(gpu_types))
        estimates = estimate_missing(rows, demand, names, question.estimates_gaps, model_of)
        measured = {row.setting.gpu_type for row in rows}
        return Speeds(rows, estimates, [name for name in names if name not in measured], self._name)

    def _name(self, workload: Workload) -> Workload:
        if not workload.scope:
            return workload
        renamed = Workload(f"{workload.name} of project {workload.scope}", workload.batch_size)
        self.originals[renamed] = workload
        return renamed

    def _jobs(self) -> list[TraceJob]:
        question, truth = self.question, self.speeds.truth
        jobs = question.jobs
        if isinstance(jobs, Accounting):
            measured = Counter(sorted({row.setting.gpu_type for row in self.speeds.rows}))
            counts = gpu_counts(self.owned) or measured
            scale = _ROOM_FOR_ANY_JOB / max(counts.values(), default=1)
            fleet = Fleet({name: math.ceil(scale * count) for name, count in counts.items()}, truth)
            jobs, assumptions = from_slurm.replay(jobs, fleet, question.seed)
            self.notes += assumptions[1:]
        if not jobs:
            raise InputError("there are no jobs to plan for")
        return [
            sooner(replace(job, workload=self._name(job.workload)), 1 / question.demand)
            for job in jobs
        ]

    def _check_that_something_can_be_had(self) -> None:
        market, budget = self.market, self.question.budget
        owned_w, limit = market.rated_power_w(market.owned), wording.power(market.power_limit_w)
        if owned_w > market.power_limit_w:
            raise InputError(
                f"the owned GPUs are rated at {wording.power(owned_w)}, over the limit of {limit}"
            )
        lots = [market.lots[number] for number in market.offered]
        if not lots:
            raise InputError("nothing on the price list is available: not one whole server or card")
        fitting = [lot for lot in lots if owned_w + lot.rated_power_w <= market.power_limit_w]
        if not fitting:
            lot = min(lots, key=lambda lot: lot.rated_power_w)
            raise InputError(
                f"the power limit of {limit} leaves room for nothing: the most frugal option, "
                f"{wording.item(lot.item(1))}, needs a limit of "
                f"{wording.power(owned_w + lot.rated_power_w)}"
            )
        if (lot := min(fitting, key=lambda lot: lot.price)).price > budget:
            raise InputError(
                f"a budget of {self.money(budget)} buys nothing: the cheapest option, "
                f"{wording.item(lot.item(1))}, costs {self.money(lot.price)}"
            )

    def _entry_cost(self, group: Group) -> float:
        """The least that lets one of its jobs run, whatever the budget."""
        market, costs = self.market, [math.inf]
        for number, lot in enumerate(market.lots):
            basket = plus(market.owned, number, max(0, lot.units_for(group.gpus) - lot.least))
            if group.runs_on(number) and market.admits(basket, math.inf):
                costs.append(market.cost(basket))
        return min(costs)

    def _settle(
        self, jobs: Sequence[TraceJob], work: dict[JobClass, float], lots: Sequence[Lot]
    ) -> None:
        """Plan for these jobs. No lot is to have more GPUs than they could use at once."""
        groups = {each: self.classes[each] for each in map(JobClass.of, jobs)}
        s_per_work = {
            each: own.alone_gpu_s / each.gpus / work[each] for each, own in groups.items()
        }
        self.best_s_per_work = {each: float(np.nanmin(own)) for each, own in s_per_work.items()}
        self.stream = Stream(jobs, self.best_s_per_work)
        running_s = np.array([job.work * s_per_work[JobClass.of(job)] for job in self.stream.jobs])
        sizes, useful = {each.gpus for each in groups}, []
        for lot, own_s in zip(lots, np.nan_to_num(running_s).T, strict=True):
            units = math.ceil(self.stream.most_gpus_at_once(_SLACK * own_s) / lot.gpus)
            units = max(units, lot.least, *map(lot.units_for, sizes))
            useful.append(replace(lot, most=min(lot.most, units)))
        self.market = Market(useful, self.question.power_limit_w)
        self.programs = Programs(self.market, merged(list(groups.values()), MOST_GROUPS))

    def _why_not(self, jobs: Sequence[TraceJob], entry_costs: dict[JobClass, float]) -> list[str]:
        """For each cause, the number of these jobs, and the class with the least entry cost."""
        workloads = set(self.speeds.truth.workloads)
        counts: Counter[str] = Counter()
        examples: dict[str, str] = {}
        for each in sorted(map(JobClass.of, jobs), key=entry_costs.__getitem__):
            name, cost = wording.job_class(str(each.workload), each.gpus), entry_costs[each]
            if each.workload not in workloads:
                cause = "whose workload has no measurements"
            elif np.isnan(self.classes[each].alone_gpu_s).all():
                cause = "that no GPU on offer can run"
            elif math.isinf(cost):
                cause = "of more GPUs than are available or fit the power limit"
            else:
                cause = "that the budget does not reach"
                name += f", for which the cheapest option costs {self.money(cost)}"
            counts[cause] += 1
            examples.setdefault(cause, name)
        return [
            f"{wording.counted(count, 'job')} {cause}, such as {examples[cause]}"
            for cause, count in counts.items()
        ]


def sooner(job: TraceJob, factor: float) -> TraceJob:
    """With its arrival time multiplied, and as long to its deadline as before."""
    arrival_s = job.arrival_s * factor
    deadline_s = None if job.deadline_s is None else job.deadline_s - job.arrival_s + arrival_s
    return replace(job, arrival_s=arrival_s, deadline_s=deadline_s)
