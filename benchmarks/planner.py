"""The planner's plans against the obvious ones and against exhaustive search, and its speed.

    GOGH_DATASETS=FOLDER python -m benchmarks.planner [gains] [exhaustive] [speed] --results FILE

Every plan and rival is built and replayed here, apart from the planner. All figures but the times
are simulated. Exits with 1 if a target is missed.
"""

import argparse
import json
import math
import subprocess
import sys
import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cache
from itertools import product
from pathlib import Path
from typing import NamedTuple

from benchmarks import planner_cases as cases
from benchmarks.simulations import (
    Figures,
    add_run_options,
    datasets,
    resumed,
    rows_of_half,
    verdict,
)
from scheduler.allocation.model.plan import Policy
from scheduler.allocation.model.snapshot import Hint
from scheduler.catalog import Workload
from scheduler.formats.prices import Offer, PriceList
from scheduler.formats.traces import TraceJob
from scheduler.planning.answer import Answer
from scheduler.planning.planner import answer
from scheduler.planning.problem import Problem
from scheduler.planning.question import Question
from scheduler.planning.speeds import trained
from scheduler.simulation import comparison
from scheduler.simulation.engine import Scenario
from scheduler.simulation.fleet import Fleet
from scheduler.simulation.servers import HostResources, Server, filled
from scheduler.simulation.truth import Truth
from scheduler.text_tables import table

JOBS, GPUS_OF_EACH = 400, 10
BUDGETS = {
    "gavel": (20_000, 40_000, 80_000),
    "zeus": (50_000, 100_000, 200_000),
    "synergy": (75_000, 150_000, 300_000),
}
SMALL_JOBS, SMALL_GPUS_OF_EACH = 80, 2
SMALL_BUDGETS = {"gavel": 8_000, "zeus": 14_000, "synergy": 36_000}
MOST_BEHIND_EXHAUSTIVE = 0.03
LARGE_TYPES, LARGE_JOBS, LARGE_GPUS_OF_EACH, LARGE_BUDGET = 10, 10_000, 40, 400_000
LONGEST_MILP_S, LONGEST_ANSWER_S, LONGEST_EXAMPLE_S = 10.0, 30.0, 11.0

Purchase = Mapping[Offer, int]


class Case(NamedTuple):
    section: str
    data: str
    mix: str
    budget: int


def offers_for(case: Case) -> tuple[Offer, ...]:
    """A small case with servers has two types and two shapes, to keep the search within reach."""
    prices, shapes = cases.prices_of(case.data), cases.SHAPES[:3] * (case.data == "synergy")
    if shapes and case.section == "exhaustive":
        prices, shapes = {name: prices[name] for name in ("p100", "v100")}, shapes[:2]
    return cases.offers_of(prices, shapes)


def unit_price(offer: Offer) -> float:
    return offer.server_price + offer.price * (offer.gpus_per_server or 1)


def fleet_of(purchase: Purchase, truth: Truth) -> Fleet:
    servers: list[Server] = []
    for offer, count in purchase.items():
        if offer.gpus_per_server:
            host = HostResources(offer.cpus, offer.memory_gb)
            servers += count * [Server(offer.gpu_type, offer.gpus_per_server, host)]
        else:
            servers += filled({offer.gpu_type: count})
    return Fleet(servers, truth)


def mean_jct_s(scenario: Scenario, catalog: comparison.StartingCatalog | None = None) -> float:
    outcome = comparison.run(scenario, Policy(), catalog)
    return math.inf if outcome.unfinished else outcome.summary().mean_jct_s


def replayed_s(purchase: Purchase, data: str, trace: Sequence[TraceJob]) -> float:
    return mean_jct_s(Scenario(fleet_of(purchase, cases.truth_of(data)), trace))


def planned(case: Case, trace: Sequence[TraceJob]) -> tuple[Answer, Purchase]:
    offers = offers_for(case)
    found = answer(Question(case.budget, PriceList(offers), cases.rows_of(case.data), trace))
    purchase = {offers[item.row]: item.count for item in found.plan.servers}
    assert sum(unit_price(offer) * count for offer, count in purchase.items()) <= case.budget
    return found, purchase


@cache
def starting_catalog(data: str) -> comparison.StartingCatalog:
    """Half of the workloads are absent, and so is every profile."""
    rows = cases.rows_of("zeus" if data == "synergy" else data)
    return comparison.StartingCatalog(rows_of_half(rows, cases.truth_of(data).workloads, 0))


def measure_gains(case: Case) -> Figures:
    trace, fresh = (cases.trace_of(case.data, case.mix, GPUS_OF_EACH, JOBS, s) for s in (0, 1))
    found, plan = planned(case, trace)
    offers, names = offers_for(case), cases.prices_of(case.data)
    singles = [{offer: int(case.budget // unit_price(offer))} for offer in offers]
    singles_s = [replayed_s(each, case.data, trace) for each in singles]
    single = singles[singles_s.index(min(singles_s))]
    cheapest = (min((o for o in offers if o.gpu_type == name), key=unit_price) for name in names)
    equal = {offer: int(case.budget / len(names) // unit_price(offer)) for offer in cheapest}
    hints = {
        (Workload(hint.model, hint.batch_size), hint.gpus): Hint(
            frozenset(hint.gpu_types), hint.cpus_per_gpu, hint.memory_gb_per_gpu
        )
        for hint in found.hints
    }
    later = Scenario(fleet_of(plan, cases.truth_of(case.data)), fresh)
    catalog = starting_catalog(case.data)
    return {
        "plan_s": replayed_s(plan, case.data, trace),
        "single_s": min(singles_s),
        "equal_s": replayed_s(equal, case.data, trace),
        "fresh_plan_s": mean_jct_s(later),
        "fresh_single_s": replayed_s(single, case.data, fresh),
        "fresh_equal_s": replayed_s(equal, case.data, fresh),
        "unhinted_s": mean_jct_s(later, catalog),
        "hinted_s": mean_jct_s(replace(later, hints=hints), catalog),
    }


def every_purchase(offers: Sequence[Offer], budget: float) -> Iterator[dict[Offer, int]]:
    if not offers:
        yield {}
        return
    for count in range(int(budget // unit_price(offers[0])) + 1):
        for rest in every_purchase(offers[1:], budget - count * unit_price(offers[0])):
            yield {offers[0]: count, **rest}


def measure_exhaustive(case: Case) -> Figures:
    trace = cases.trace_of(case.data, case.mix, SMALL_GPUS_OF_EACH, SMALL_JOBS, 0)
    purchases = [
        each for each in every_purchase(offers_for(case), case.budget) if any(each.values())
    ]
    return {
        "plan_s": replayed_s(planned(case, trace)[1], case.data, trace),
        "best_s": min(replayed_s(each, case.data, trace) for each in purchases),
        "purchases": len(purchases),
    }


def change(own: float, rival: float) -> str:
    return f"{own / rival - 1:+.1%}"


def gains(options: argparse.Namespace) -> bool:
    runs = [
        Case("gains", data, mix, budget)
        for data, mix in product(options.data, cases.MIXES)
        for budget in BUDGETS[data]
    ]
    results = resumed(measure_gains, runs, options)
    rows = [
        [
            case.data,
            case.mix,
            f"{case.budget:,}",
            f"{own['plan_s'] / 60:.0f}",
            *(change(own["plan_s"], own[rival]) for rival in ("single_s", "equal_s")),
            *(change(own["fresh_plan_s"], own[key]) for key in ("fresh_single_s", "fresh_equal_s")),
            change(own["hinted_s"], own["unhinted_s"]),
        ]
        for case, own in results.items()
    ]
    header = ["data", "mix", "budget", "JCT (min)", "on single type", "on equal spend"]
    print(table([*header, "new jobs: on single", "on equal", "hints"], rows, text_columns=2))
    is_met = all(own["plan_s"] <= min(own["single_s"], own["equal_s"]) for own in results.values())
    print(f"\nNever worse than either: {verdict(is_met)}\n")
    return is_met


def exhaustive(options: argparse.Namespace) -> bool:
    runs = [
        Case("exhaustive", data, mix, SMALL_BUDGETS[data])
        for data, mix in product(options.data, cases.MIXES)
    ]
    results = resumed(measure_exhaustive, runs, options)
    rows = [
        [case.data, case.mix, f"{own['purchases']:.0f}", change(own["plan_s"], own["best_s"])]
        for case, own in results.items()
    ]
    print(table(["data", "mix", "purchases", "JCT on the best"], rows, text_columns=2))
    worst = max(own["plan_s"] / own["best_s"] - 1 for own in results.values())
    print(f"\nWithin 3% of exhaustive search: {verdict(worst <= MOST_BEHIND_EXHAUSTIVE)}\n")
    return worst <= MOST_BEHIND_EXHAUSTIVE


def example_speed() -> bool:
    """`gogh-server plan` on Gavel's trace ed69ec, from the command's start to its end."""
    gavel = datasets() / "gavel"
    command: list[str | Path] = [
        *(Path(sys.executable).with_name("gogh-server"), "plan", "--json", "--budget", "100k"),
        *("--prices", Path(__file__).parents[1] / "examples" / "prices.csv"),
        *("--truth", gavel / "simulation_throughputs.json"),
        *("--trace", gavel / "traces" / "ed69ec.trace"),
    ]
    began = time.perf_counter()
    found = json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)
    answer_s = time.perf_counter() - began
    is_met = answer_s <= LONGEST_EXAMPLE_S
    print(f"ed69ec: whole command {answer_s:.1f} s: {verdict(is_met)}\n  {found['gpus']}")
    return is_met


def speed(options: argparse.Namespace) -> bool:
    """The manual's example, then the measured types and enough estimated ones to make ten, each in
    five shapes."""
    is_met = "gavel" not in options.data or example_speed()
    for data in options.data:
        prices = cases.prices_of(data) | cases.UNMEASURED_PRICES
        offers = cases.offers_of(dict(list(prices.items())[:LARGE_TYPES]), cases.SHAPES)
        trace = cases.trace_of(data, "all", LARGE_GPUS_OF_EACH, LARGE_JOBS, 0)
        question = Question(LARGE_BUDGET, PriceList(offers), cases.rows_of(data), trace)
        began = time.perf_counter()
        found = answer(question, uses_two_cores=True)
        answer_s = time.perf_counter() - began
        problem = Problem(question, trained)
        began = time.perf_counter()
        problem.programs.most_served(LARGE_BUDGET, problem.market.offered)
        milp_s = time.perf_counter() - began
        own_is_met = milp_s <= LONGEST_MILP_S and answer_s <= LONGEST_ANSWER_S
        print(f"{data}: MILP {milp_s:.1f} s, whole answer {answer_s:.0f} s: {verdict(own_is_met)}")
        purchase = {offers[item.row]: item.count for item in found.plan.servers}
        whole_s = mean_jct_s(Scenario(fleet_of(purchase, problem.speeds.truth), trace))
        error = change(found.plan.expected.mean_jct_s, whole_s)
        print(f"  {found.plan.gpus}: its JCT from the sample is {error} on a replay of every job")
        is_met &= own_is_met
    return is_met


def main() -> None:
    sections = {each.__name__: each for each in (gains, exhaustive, speed)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sections", nargs="*", metavar="SECTION", help=", ".join(sections))
    parser.add_argument("--data", nargs="+", choices=cases.DATA, default=cases.DATA)
    add_run_options(parser)
    options = parser.parse_args()
    if unknown := set(options.sections) - set(sections):
        parser.error(f"unknown section {min(unknown)}")
    verdicts = [sections[name](options) for name in options.sections or sections]
    sys.exit(not all(verdicts))


if __name__ == "__main__":
    main()
