"""The planner's program: whole units of each lot, and the rate at which each serves each group.

    maximise    r
    subject to  Σ x[group, ·, ·] = r                          for each group
                Σ use[·, lot, ·] × x ≤ capacity[lot] × n[lot]   for GPUs, cores and memory
                Σ price × n ≤ budget,  Σ rated power × n ≤ the room's limit
                a lot serves a job of several GPUs only if it has enough units to hold one

A rate is scaled so that one GPU of each group's best type, with no partner, serves 1.
"""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

import numpy as np
import pulp

from scheduler.allocation.common.solver import Solver, SolverError
from scheduler.planning.efforts import Group, Level, Use
from scheduler.planning.market import Basket, Market

_GAP = 0.01
_NO_RATE = 1e-7


class Column(NamedTuple):
    group: int
    lot: int
    level: int


class Programs:
    """`best_gpu_s` is the whole workload's GPU time at a rate of 1."""

    def __init__(self, market: Market, groups: Sequence[Group]) -> None:
        self.market = market
        self.groups = groups
        self.best_gpu_s = float(sum(np.nanmin(group.alone_gpu_s) for group in groups))
        self._columns: dict[int, dict[Column, list[float]]] = defaultdict(dict)
        for number, group in enumerate(groups):
            for lot in filter(group.runs_on, range(len(market.lots))):
                uses = (group.uses[lot] / self.best_gpu_s).tolist()
                for level in Level:
                    if uses[level] not in uses[:level]:
                        self._columns[lot][Column(number, lot, level)] = uses[level]

    def most_served(self, budget: float, lots: Collection[int]) -> tuple[Basket, float] | None:
        """The basket of these lots that serves the mix at the highest rate, and that rate."""
        program = self._program(self.market.owned, lots, budget)
        program.maximise_rate()
        basket = program.solve()
        return (basket, program.rate.value()) if basket and program.serves() else None

    def quickest(self, budget: float, lots: Collection[int], rate: float) -> Basket | None:
        """The basket that serves it at this rate with the least running time."""
        program = self._program(self.market.owned, lots, budget)
        program.minimise({Use.RUNNING_S: 1.0}, rate)
        return program.solve()

    def capacity(self, basket: Basket) -> float:
        """The highest rate of a given basket, and 0 if some job cannot run on it."""
        program = self._program(basket)
        program.maximise_rate()
        return program.rate.value() if program.solve() and program.serves() else 0.0

    def assignment(
        self, basket: Basket, rate: float, weights: Mapping[Use, float]
    ) -> dict[Column, float]:
        """The share of each group's work in each column, for the least weighted use at a rate."""
        program = self._program(basket)
        program.minimise(weights, rate)
        if program.solve() is None:
            return {}
        return {column: x.value() / rate for column, x in program.served.items() if x.value()}

    def _program(
        self, least: Basket, lots: Collection[int] = (), budget: float | None = None
    ) -> "_Program":
        most = {lot: self.market.topped_up(least, [lot], budget or 0.0)[lot] for lot in lots}
        upper = tuple(most.get(lot, units) for lot, units in enumerate(least))
        columns = {
            column: uses
            for lot, units in enumerate(upper)
            if units
            for column, uses in self._columns[lot].items()
            if self.market.lots[lot].units_for(self.groups[column.group].gpus) <= units
        }
        return _Program(self.market, self.groups, columns, least, upper, budget)


class _Program:
    """With no budget the basket is fixed, and the program is linear."""

    def __init__(
        self,
        market: Market,
        groups: Sequence[Group],
        columns: Mapping[Column, list[float]],
        least: Basket,
        most: Basket,
        budget: float | None,
    ) -> None:
        self._market = market
        self._groups = groups
        self._uses = columns
        self._least = least
        self._most = most
        self._budget = budget
        self._model = model = pulp.LpProblem("plan")
        self.rate = model.add_variable("rate", 0)
        self.served = {
            column: model.add_variable(f"x{number}", 0) for number, column in enumerate(columns)
        }
        self._on_lot: dict[int, list[Column]] = defaultdict(list)
        for column in columns:
            self._on_lot[column.lot].append(column)
        self._units = {
            lot: model.add_variable(f"n{lot}", least[lot], most[lot], pulp.LpInteger)
            for lot in self._on_lot
            if least[lot] < most[lot]
        }
        self._serve_every_group_at_the_rate()
        self._keep_within_each_lot()
        if budget is not None:
            self._keep_within_budget_and_power(budget)
            self._hold_whole_jobs()

    def maximise_rate(self) -> None:
        self._model.setObjective(-self.rate)

    def minimise(self, weights: Mapping[Use, float], rate: float) -> None:
        self.rate.bounds(rate, rate)
        costs = {
            x: sum(weight * self._uses[column][use] for use, weight in weights.items())
            for column, x in self.served.items()
        }
        self._model.setObjective(pulp.LpAffineExpression(costs))

    def serves(self) -> bool:
        return bool(self.rate.value() > _NO_RATE)

    def solve(self) -> Basket | None:
        solver = Solver(None)
        try:
            solver.relax(self._model)
            if self._units:
                solver.solve(self._model, _GAP * abs(self._model.objective.value()))
        except SolverError:
            return None
        chosen = {lot: round(units.value()) for lot, units in self._units.items()}
        basket = tuple(chosen.get(lot, units) for lot, units in enumerate(self._least))
        # The solver's tolerance must not become a cent over the budget.
        is_allowed = self._budget is None or self._market.admits(basket, self._budget)
        return basket if is_allowed else None

    def _serve_every_group_at_the_rate(self) -> None:
        terms = [{self.rate: -1.0} for _ in self._groups]
        for column, x in self.served.items():
            terms[column.group][x] = 1.0
        for own in terms:
            self._model += pulp.LpAffineExpression(own) == 0

    def _keep_within_each_lot(self) -> None:
        """Cores and memory are counted in GPUs' shares. Jobs overlap on too few cores."""
        for number, columns in self._on_lot.items():
            lot, units = self._market.lots[number], self._units.get(number, self._least[number])
            gpus, (cpus, memory_gb, _) = lot.server.gpus, lot.node
            shares = {
                Use.GPU_S: 1,
                Use.CORE_S: max(cpus / gpus, 1),
                Use.MEMORY_GB_S: memory_gb / gpus,
            }
            for use, share in shares.items():
                taken = {column: self._uses[column][use] / share for column in columns}
                is_implied = use != Use.GPU_S and all(
                    amount <= self._uses[column][Use.GPU_S] * (1 + 1e-9)
                    for column, amount in taken.items()
                )
                if not is_implied:
                    terms = {self.served[column]: amount for column, amount in taken.items()}
                    self._model += pulp.LpAffineExpression(terms) <= lot.gpus * units

    def _keep_within_budget_and_power(self, budget: float) -> None:
        market = self._market
        costs = {units: market.lots[lot].price / budget for lot, units in self._units.items()}
        self._model += pulp.LpAffineExpression(costs) <= 1
        if (room_w := market.power_limit_w - market.rated_power_w(self._least)) < np.inf:
            powers = {units: market.lots[lot].rated_power_w for lot, units in self._units.items()}
            self._model += pulp.LpAffineExpression(powers) <= room_w

    def _hold_whole_jobs(self) -> None:
        for number, units in self._units.items():
            lot = self._market.lots[number]
            by_need: dict[int, dict[pulp.LpVariable, float]] = defaultdict(dict)
            for column in self._on_lot[number]:
                if (need := lot.units_for(self._groups[column.group].gpus)) > 1:
                    by_need[need][self.served[column]] = self._uses[column][Use.GPU_S]
            for need, terms in by_need.items():
                has_enough = self._model.add_variable(f"u{number}_{need}", 0, 1, pulp.LpInteger)
                self._model += units >= need * has_enough
                most_gpus = lot.gpus * self._most[number]
                self._model += pulp.LpAffineExpression(terms) <= most_gpus * has_enough
