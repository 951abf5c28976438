"""Which owned GPUs cost more in electricity than new ones that do the same work."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from scheduler.planning import wording
from scheduler.planning.answer import Item, Replacement
from scheduler.planning.efforts import Level, Use
from scheduler.planning.market import Basket
from scheduler.planning.problem import Problem
from scheduler.planning.replays import Replay, electricity_cost, outlay
from scheduler.simulation.servers import gpu_counts


class _Substitute(NamedTuple):
    cost: float
    item: Item


def replacements(basket: Basket, replay: Replay, problem: Problem) -> Iterator[Replacement]:
    """A type's work is what the plan's replay gave it. Buying for this is beyond the budget."""
    question, all_gpus = problem.question, gpu_counts(problem.market.servers(basket))
    for name, gpus in gpu_counts(problem.owned).items():
        active_w = replay.active_power_w[name] * gpus / all_gpus[name]
        kept = electricity_cost(active_w + gpus * problem.idle_powers_w[name], problem)
        if kept is None:
            return
        money = question.prices.currency
        advice = (
            f"Over {wording.years(question.horizon_years)}, electricity for {gpus:,} × {name} "
            f"will cost {wording.money(round(kept), money)}"
        )
        if not replay.gpu_s.get(name):
            advice += ", and the replay gives them no job: switch off."
            yield Replacement(name, gpus, kept, None, None, kept > 0, advice)
            continue
        substitutes = _substitutes(name, gpus, active_w, replay, problem)
        if (best := min(substitutes, key=lambda each: each.cost, default=None)) is None:
            advice += ", and nothing else on offer can do that work: keep."
            yield Replacement(name, gpus, kept, None, None, False, advice)
            continue
        terms = "in rent" if question.is_hourly else "with electricity"
        verdict = "replace" if best.cost < kept else "keep"
        advice += (
            f". The same work on {wording.item(best.item)} would cost "
            f"{wording.money(round(best.cost), money)} {terms}: {verdict}."
        )
        yield Replacement(name, gpus, kept, best.item, best.cost, best.cost < kept, advice)


def _substitutes(
    name: str, gpus: int, active_w: float, replay: Replay, problem: Problem
) -> Iterator[_Substitute]:
    """So many of each offer as would be as busy with that work as the owned ones are."""
    lots = problem.market.lots
    old = next(number for number, lot in enumerate(lots) if lot.gpu_type == name and not lot.offer)
    classes = {each: problem.classes[each].uses[:, Level.LEAN] for each in replay.gpu_s[name]}
    totals = np.sum(
        [own * replay.gpu_s[name][each] / own[old, Use.GPU_S] for each, own in classes.items()],
        axis=0,
    )
    for lot, ratios in zip(lots, totals / totals[old], strict=True):
        if not lot.offer or lot.gpu_type == name or np.isnan(ratios).any():
            continue
        units = math.ceil(gpus * ratios[Use.GPU_S] / lot.gpus)
        units = max(units, *(lot.units_for(each.gpus) for each in classes))
        if lot.offer.available is not None and units * lot.gpus > lot.offer.available:
            continue
        idle_w = units * lot.gpus * problem.idle_powers_w[lot.gpu_type]
        power_w = float(active_w * ratios[Use.ACTIVE_J]) + idle_w
        electricity = 0.0 if problem.question.is_hourly else electricity_cost(power_w, problem)
        yield _Substitute(
            outlay(units * lot.price, problem) + (electricity or 0.0), lot.item(units)
        )
