"""Guesses the price of any pair from a few estimates, by sorting jobs into kinds of partner."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from scheduler.allocation.common.estimate_cache import Sweep
from scheduler.allocation.common.hardware import Slot
from scheduler.allocation.costs.candidates import Menu, Menus
from scheduler.allocation.costs.pairs import Pair, allowed_ladders, sharing_slots

Array = NDArray[np.float64]
Indices = NDArray[np.intp]

_ITERATIONS = 10
# The log slowdown that stands for a pair that does not run.
_DOES_NOT_RUN = 1.5
# How much a job is slowed is corrected for each job. How much it slows others, only its kind tells.
_WEIGHT_OF_SUFFERING = 0.25


@dataclass(frozen=True, slots=True)
class Kinds:
    """`alone[i, s]` is the price of menu i in slot s. `shared[i, k, s]` is a guess at its own part
    of the price there beside a job of kind k. Both are infinite where it may not run.
    """

    kind_of: Indices
    alone: Array
    shared: Array


def sort_into_kinds(own: Sequence[Menu], slots: Sequence[Slot], most: int, menus: Menus) -> Kinds:
    """Jobs are of a kind if they are slowed alike, and slow others alike."""
    alone = np.full((len(own), len(slots)), np.inf)
    may_share = np.zeros(alone.shape, dtype=bool)
    for row, menu in enumerate(own):
        usable = sharing_slots(menu)
        for ladder in menu.choices:
            if ladder.slot in slots:
                column = slots.index(ladder.slot)
                alone[row, column], may_share[row, column] = ladder.best.bid, ladder.slot in usable
    suffered = _slowdowns([(menu, menu) for menu in own], slots, menus)
    probe = own[int(np.argsort(suffered.sum(axis=1), kind="stable")[len(own) // 3])]
    caused = _slowdowns([(probe, menu) for menu in own], slots, menus)
    peaks_gb = np.array([[menu.needs.gpu_memory_gb or 0.0] for menu in own])
    features = np.hstack(
        [
            suffered * _WEIGHT_OF_SUFFERING,
            caused,
            ~may_share,
            peaks_gb / max(1.0, 2 * peaks_gb.max()),
        ]
    )
    kind_of, typical = _k_means(features, most)

    # A job's part is its kind's typical member's, scaled by how the two differ alone and in pairs.
    level = np.where(may_share, alone, np.nan) * np.exp(suffered / 2)
    scale = level / level[typical][kind_of]
    parts = _own_parts([own[row] for row in typical], slots, menus)
    return Kinds(
        kind_of, alone, np.nan_to_num(parts[kind_of] * scale[:, None, :], nan=np.inf, posinf=np.inf)
    )


def _slowdowns(pairs: Sequence[tuple[Menu, Menu]], slots: Sequence[Slot], menus: Menus) -> Array:
    """The log of how much the first of each pair is slowed by the second, in each slot."""
    slowdowns = np.full((len(pairs), len(slots)), _DOES_NOT_RUN)
    places, sweeps = [], []
    for row, (menu, partner) in enumerate(pairs):
        own, other = menu.needs.workload, partner.needs.workload
        for column, slot in enumerate(slots):
            if ladder := menu.ladders.get(slot):
                places.append((row, column, ladder.top.estimates[0].throughput))
                sweeps.append(Sweep(own, slot.card.gpu_type, 1, False, other, (None,)))
    for (row, column, alone), (shared,) in zip(
        places, menus.estimate_cache.sweep(sweeps), strict=True
    ):
        if shared.throughput > 0 and alone > 0:
            slowdowns[row, column] = math.log(alone) - math.log(shared.throughput)
    return slowdowns.clip(0, _DOES_NOT_RUN)


def _own_parts(typical: Sequence[Menu], slots: Sequence[Slot], menus: Menus) -> Array:
    """By kind, partner's kind and slot."""
    usable = [sharing_slots(menu) for menu in typical]
    places = [
        (first, second, column)
        for second in range(len(typical))
        for first in range(second + 1)
        for column, slot in enumerate(slots)
        if slot in usable[first] and slot in usable[second]
    ]
    pairs = [Pair(typical[first], typical[second], slots[s]) for first, second, s in places]
    parts = np.full((len(typical), len(typical), len(slots)), np.inf)
    for (first, second, column), ladder in zip(places, allowed_ladders(pairs, menus), strict=True):
        if ladder:
            shares = [
                menus.pricing.work(estimate, ladder.slot.card, 0.5, job.best_throughput, False)
                for job, estimate in zip(ladder.customers, ladder.best.estimates, strict=True)
            ]
            parts[first, second, column], parts[second, first, column] = shares
    return parts


def _k_means(features: Array, most: int) -> tuple[Indices, Indices]:
    """Each row's kind, and each kind's most typical row."""
    dice = np.random.default_rng(0)
    chosen, distances = [0], np.full(len(features), np.inf)
    while len(chosen) < most:
        distances = np.minimum(distances, ((features - features[chosen[-1]]) ** 2).sum(axis=1))
        if not distances.any():
            break
        chosen.append(int(dice.choice(len(features), p=distances / distances.sum())))
    centres = features[chosen]
    for _ in range(_ITERATIONS):
        nearest = ((centres**2).sum(axis=1) - 2 * features @ centres.T).argmin(axis=1)
        kinds, kind_of = np.unique(nearest, return_inverse=True)
        centres = np.array([features[nearest == kind].mean(axis=0) for kind in kinds])
    by_distance = np.argsort(((features - centres[kind_of]) ** 2).sum(axis=1), kind="stable")
    return kind_of, by_distance[np.unique(kind_of[by_distance], return_index=True)[1]]
