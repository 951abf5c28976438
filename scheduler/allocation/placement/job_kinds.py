"""Guesses the price of any pair from a few estimates, by sorting jobs into kinds of partner."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from scheduler.allocation.common.estimate_cache import Sweep
from scheduler.allocation.common.hardware import Shape
from scheduler.allocation.costs.candidates import Candidates, Pricer
from scheduler.allocation.costs.pairs import Pair, safe_curves

Array = NDArray[np.float64]
Indices = NDArray[np.intp]

_ITERATIONS = 10
# Every job is tried beside the jobs at these ranks, from the least to the most easily slowed.
_PROBES = (1 / 6, 1 / 2, 5 / 6)
# The log slowdown that stands for a pair that does not run.
_DOES_NOT_RUN = 1.5
# How much a job is slowed is corrected for each job. How much it slows others, only its kind tells.
_WEIGHT_OF_SUFFERING = 0.1
# The ratio of two log slowdowns that are as small as this is mostly noise.
_BARELY_SLOWED = 0.05


@dataclass(frozen=True, slots=True)
class Kinds:
    """`alone[i, s]` is the price of job i in shape s. `shared[i, k, s]` is a guess at its own part
    of the price there beside a job of kind k. Both are infinite where it may not run.
    """

    kind_of: Indices
    alone: Array
    shared: Array


def sort_into_kinds(
    own: Sequence[Candidates], shapes: Sequence[Shape], most: int, pricer: Pricer
) -> Kinds:
    """Jobs are of a kind if they are slowed alike, and slow others alike."""
    alone = np.full((len(own), len(shapes)), np.inf)
    may_share = np.zeros(alone.shape, dtype=bool)
    for row, candidates in enumerate(own):
        usable = candidates.sharing_shapes
        for curve in candidates.choices:
            if curve.shape in shapes:
                column = shapes.index(curve.shape)
                alone[row, column], may_share[row, column] = curve.best.score, curve.shape in usable
    suffered = _slowdowns([(candidates, candidates) for candidates in own], shapes, pricer)
    by_suffering = np.argsort(suffered.sum(axis=1), kind="stable")
    probes = [own[by_suffering[int(share * len(own))]] for share in _PROBES]
    caused = [_slowdowns([(probe, each) for each in own], shapes, pricer) for probe in probes]
    peaks_gb = np.array([[candidates.needs.gpu_memory_gb or 0.0] for candidates in own])
    features = np.hstack(
        [
            suffered * _WEIGHT_OF_SUFFERING,
            *caused,
            ~may_share,
            peaks_gb / max(1.0, 2 * peaks_gb.max()),
        ]
    )
    kind_of, typical = _k_means(features, most)

    # A job's part is its kind's typical member's, scaled by their prices alone. If it is slowed
    # twice as much as that one by its like, in the logarithm, it is so by any partner.
    level, sensitivity = np.where(may_share, alone, np.nan), suffered + _BARELY_SLOWED
    scale, sensitivity = (each / each[typical][kind_of] for each in (level, sensitivity))
    parts, slowdowns = _own_parts([own[row] for row in typical], shapes, pricer)
    further = (slowdowns[kind_of] * (sensitivity[:, None] - 1)).clip(max=_DOES_NOT_RUN)
    shared = parts[kind_of] * scale[:, None] * np.exp(further)
    return Kinds(kind_of, alone, np.nan_to_num(shared, nan=np.inf, posinf=np.inf))


def _slowdowns(
    pairs: Sequence[tuple[Candidates, Candidates]], shapes: Sequence[Shape], pricer: Pricer
) -> Array:
    """The log of how much the first of each pair is slowed by the second, in each shape."""
    slowdowns = np.full((len(pairs), len(shapes)), _DOES_NOT_RUN)
    places, sweeps = [], []
    for row, (candidates, partner) in enumerate(pairs):
        own, other = candidates.needs.workload, partner.needs.workload
        for column, shape in enumerate(shapes):
            if curve := candidates.curves.get(shape):
                places.append((row, column, curve.top.estimates[0].throughput))
                sweeps.append(Sweep(own, shape.gpu_type, 1, False, other, (None,)))
    for (row, column, alone), (shared,) in zip(
        places, pricer.estimate_cache.sweep(sweeps), strict=True
    ):
        if shared.throughput > 0 and alone > 0:
            slowdowns[row, column] = math.log(alone) - math.log(shared.throughput)
    return slowdowns.clip(0, _DOES_NOT_RUN)


def _own_parts(
    typical: Sequence[Candidates], shapes: Sequence[Shape], pricer: Pricer
) -> tuple[Array, Array]:
    """The parts of the price, and the log slowdowns, each by kind, partner's kind and shape.

    A pair that gains too little to share has them too, since others of those kinds may gain enough.
    """
    usable = [candidates.sharing_shapes for candidates in typical]
    places = [
        (first, second, column)
        for second in range(len(typical))
        for first in range(second + 1)
        for column, shape in enumerate(shapes)
        if shape in usable[first] and shape in usable[second]
    ]
    pairs = [Pair(typical[first], typical[second], shapes[s]) for first, second, s in places]
    parts = np.full((len(typical), len(typical), len(shapes)), np.inf)
    slowdowns = np.zeros(parts.shape)
    for (first, second, column), curve in zip(places, safe_curves(pairs, pricer), strict=True):
        if curve:
            gpu_class = curve.shape.gpu_class
            shares = [
                pricer.pricing.work(estimate, gpu_class, 0.5, job.best_throughput, False)
                for job, estimate in zip(curve.jobs, curve.best.estimates, strict=True)
            ]
            parts[first, second, column], parts[second, first, column] = shares
            for rows, shared in zip(
                [(first, second), (second, first)], curve.top.estimates, strict=True
            ):
                alone = typical[rows[0]].alone(curve.shape)
                slowdowns[*rows, column] = math.log(alone.throughput) - math.log(shared.throughput)
    return parts, slowdowns.clip(0, _DOES_NOT_RUN)


def _k_means(features: Array, most: int) -> tuple[Indices, Indices]:
    """Each row's kind, and each kind's most typical row."""
    rng = np.random.default_rng(0)
    chosen, distances = [0], np.full(len(features), np.inf)
    while len(chosen) < most:
        distances = np.minimum(distances, ((features - features[chosen[-1]]) ** 2).sum(axis=1))
        if not distances.any():
            break
        chosen.append(int(rng.choice(len(features), p=distances / distances.sum())))
    centres = features[chosen]
    for _ in range(_ITERATIONS):
        nearest = ((centres**2).sum(axis=1) - 2 * features @ centres.T).argmin(axis=1)
        kinds, kind_of = np.unique(nearest, return_inverse=True)
        centres = np.array([features[nearest == kind].mean(axis=0) for kind in kinds])
    by_distance = np.argsort(((features - centres[kind_of]) ** 2).sum(axis=1), kind="stable")
    return kind_of, by_distance[np.unique(kind_of[by_distance], return_index=True)[1]]
