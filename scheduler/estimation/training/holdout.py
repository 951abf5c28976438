"""The held-out protocol: what is hidden from an estimator, what it is shown, and what it is asked.

`evaluate` and the benchmark score with it, and training uses it to make the networks' examples.
"""

import random
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass, replace
from enum import StrEnum
from typing import TypeVar

from scheduler.catalog import Observation, Setting, Workload
from scheduler.estimation.data.catalog_index import Family, family_of
from scheduler.estimation.data.priors import positive
from scheduler.estimation.row_filter import on_any_host

MOST_FOLDS = 7

Item = TypeVar("Item", bound=Hashable)


class HeldOut(StrEnum):
    BATCH_SIZE = "batch size"
    FAMILY = "family"
    PAIR_CELLS = "random pair cells"
    GPU_TYPE = "GPU type"


class Shown(StrEnum):
    NOTHING = "nothing"
    ALONE_ON_ONE = "alone on one type"
    ALL_ON_ONE = "every setting on one type"
    ONE_PARTNER = "alone, and one partner, on each type"
    THREE_PARTNERS = "alone, and three partners, on each type"


@dataclass(frozen=True, slots=True)
class Fold:
    """What was taken out of `catalog`: each workload's own rows, and those of others beside it."""

    held_out: HeldOut
    catalog: list[Observation]
    hidden: dict[Workload, list[Observation]]
    as_partner: dict[Workload, list[Observation]]


@dataclass(frozen=True, slots=True)
class Trial:
    shown: list[Observation]
    asked: list[Observation]


def distinct_cells(observations: Sequence[Observation]) -> list[Observation]:
    """One row per setting, the median of its latest ones, so that no repeat leaks an answer."""
    units = {row.setting.workload: row.unit for row in observations if positive(row.throughput)}
    repeats: dict[Setting, list[Observation]] = defaultdict(list)
    for row in observations:
        is_usable = positive(row.throughput) and row.unit == units[row.setting.workload]
        if is_usable or row.throughput == 0:
            repeats[on_any_host(row.setting)].append(row)
    return [_typical(rows) for rows in repeats.values()]


def _typical(rows: list[Observation]) -> Observation:
    if len(rows) == 1 or rows[-1].throughput == 0:
        return rows[-1]
    latest = sorted((row for row in rows[-5:] if row.throughput), key=lambda row: row.throughput)
    return latest[len(latest) // 2]


def folds(
    cells: Sequence[Observation], held_out: HeldOut, rng: random.Random, most: int = MOST_FOLDS
) -> Iterator[Fold]:
    """Folds that between them hide each candidate once; of pair cells, one fifth."""
    running = [row for row in cells if row.throughput > 0]
    if held_out is HeldOut.PAIR_CELLS:
        pairs = [row.setting for row in running if row.setting.partner]
        chosen = set(rng.sample(pairs, len(pairs) // 5))
        found = [_fold(cells, held_out, lambda row: row.setting in chosen)]
    elif held_out is HeldOut.GPU_TYPE:
        types = _stratified([[row.setting.gpu_type for row in running]], rng, most)
        found = [_without_types(cells, part) for part in types]
    else:
        families: dict[tuple[str, Family], list[Workload]] = defaultdict(list)
        for workload in dict.fromkeys(row.setting.workload for row in running):
            families[workload.scope, family_of(workload)].append(workload)
        if held_out is HeldOut.FAMILY:
            names = _stratified([list(families)], rng, most)
            parts = [{job for name in part for job in families[name]} for part in names]
        else:
            parts = _stratified([jobs for jobs in families.values() if len(jobs) > 1], rng, most)
        found = [_without_workloads(cells, held_out, part) for part in parts]
    yield from (fold for fold in found if fold.hidden and any(r.throughput for r in fold.catalog))


def _stratified(groups: list[list[Item]], rng: random.Random, most: int) -> list[set[Item]]:
    """Split into at most `most` parts, with each group's members spread over them."""
    distinct = [list(dict.fromkeys(group)) for group in groups]
    parts: list[set[Item]] = [set() for _ in range(min(most, max(map(len, distinct), default=0)))]
    count = 0
    for group in distinct:
        for member in rng.sample(group, len(group)):
            parts[count % len(parts)].add(member)
            count += 1
    return parts


def _without_types(cells: Sequence[Observation], types: set[str]) -> Fold:
    """Only workloads that are still known from another type are asked about."""
    fold = _fold(cells, HeldOut.GPU_TYPE, lambda row: row.setting.gpu_type in types)
    known = {row.setting.workload for row in fold.catalog if row.throughput}
    return replace(fold, hidden={job: rows for job, rows in fold.hidden.items() if job in known})


def _without_workloads(
    cells: Sequence[Observation], held_out: HeldOut, jobs: set[Workload]
) -> Fold:
    """A workload leaves as a job and as a partner. Two that left together are not asked about."""
    own: list[Observation] = []
    as_partner: dict[Workload, list[Observation]] = {}
    for row in cells:
        workload, partner = row.setting.workload, row.setting.partner
        if partner is None or partner == workload or partner not in jobs:
            own.append(row)
        elif workload not in jobs and row.throughput > 0:
            as_partner.setdefault(partner, []).append(row)
    fold = _fold(own, held_out, lambda row: row.setting.workload in jobs)
    return replace(fold, as_partner=as_partner)


def _fold(
    cells: Sequence[Observation], held_out: HeldOut, is_hidden: Callable[[Observation], bool]
) -> Fold:
    fold = Fold(held_out, [], {}, {})
    for row in cells:
        if not is_hidden(row):
            fold.catalog.append(row)
        elif row.throughput > 0:
            fold.hidden.setdefault(row.setting.workload, []).append(row)
    return fold


def trial(rows: list[Observation], shown: Shown, rng: random.Random, turn: int = 0) -> Trial:
    """Split one workload's rows. `turn` picks the GPU type, where only one is shown."""
    by_type: dict[str, list[Observation]] = defaultdict(list)
    for row in rows:
        by_type[row.setting.gpu_type].append(row)
    one_type = by_type[sorted(by_type)[turn % len(by_type)]]
    if shown is Shown.NOTHING:
        seen = []
    elif shown is Shown.ALONE_ON_ONE:
        seen = _simplest(one_type)
    elif shown is Shown.ALL_ON_ONE:
        seen = one_type
    else:
        partners = 1 if shown is Shown.ONE_PARTNER else 3
        seen = [row for own in by_type.values() for row in _with_partners(own, partners, rng)]
    settings = {row.setting for row in seen}
    asked = [row for row in rows if row.setting not in settings]
    return Trial(seen, asked if seen or shown is Shown.NOTHING else [])


def first_runs(rows: Sequence[Observation], workloads: int, rng: random.Random) -> Trial:
    """A new site: a few workloads, each shown in one setting alone, and asked in its others."""
    rows_of: dict[Workload, list[Observation]] = defaultdict(list)
    for row in rows:
        if row.throughput > 0 and row.setting.partner is None:
            rows_of[row.setting.workload].append(row)
    # One batch size of a family would give away another's speed on its type.
    families: dict[Family, list[list[Observation]]] = defaultdict(list)
    for workload, own in rows_of.items():
        if len(own) > 1:
            families[family_of(workload)].append(own)
    chosen = rng.sample(list(families.values()), min(workloads, len(families)))
    shuffled = [rng.sample(own, len(own)) for own in map(rng.choice, chosen)]
    return Trial([own[0] for own in shuffled], [row for own in shuffled for row in own[1:]])


def _simplest(rows: list[Observation]) -> list[Observation]:
    """The row alone on the fewest GPUs at the highest power limit, if there is one."""

    def complexity(row: Observation) -> tuple[int, bool, float]:
        return row.setting.gpus, row.setting.spread, -(row.setting.power_limit_w or float("inf"))

    return sorted((row for row in rows if row.setting.partner is None), key=complexity)[:1]


def _with_partners(rows: list[Observation], count: int, rng: random.Random) -> list[Observation]:
    pairs = [row for row in rows if row.setting.partner]
    fewest = min((row.setting.gpus for row in pairs), default=1)
    pairs = [row for row in pairs if row.setting.gpus == fewest]
    return _simplest(rows) + rng.sample(pairs, min(count, len(pairs)))
