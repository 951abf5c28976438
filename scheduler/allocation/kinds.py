"""Sorts classes of jobs into a few kinds that would make much the same partners."""

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from scheduler.allocation.hardware import Slot
from scheduler.allocation.memo import Sweep
from scheduler.allocation.menus import Menus
from scheduler.allocation.options import JobClass

_ITERATIONS = 8
# The feature of a class that cannot use a card, or cannot share it. Others are logs of ratios.
_UNABLE = 2.5


def sort_into_kinds(classes: Sequence[JobClass], most: int, menus: Menus) -> list[list[JobClass]]:
    """By k-means. Each kind's most typical member comes first."""
    if len(classes) <= most:
        return [[job_class] for job_class in classes]
    features = _features(classes, menus)
    centres = _far_apart(features, most)
    for _ in range(_ITERATIONS):
        distances = ((features[:, None, :] - centres[None, :, :]) ** 2).sum(axis=2)
        nearest = distances.argmin(axis=1)
        centres = np.array([features[nearest == kind].mean(axis=0) for kind in np.unique(nearest)])
    kinds: dict[int, list[JobClass]] = {}
    for index in np.argsort(distances.min(axis=1), kind="stable"):
        kinds.setdefault(int(nearest[index]), []).append(classes[index])
    return list(kinds.values())


def _features(classes: Sequence[JobClass], menus: Menus) -> NDArray[np.float64]:
    """On each card: the price alone, and how much a job is slowed by another like it."""
    slots = [Slot(card) for card in menus.hardware.gpus_by_card]
    features = np.full((len(classes), len(slots), 2), _UNABLE)
    places, sweeps = [], []
    for row, job_class in enumerate(classes):
        menu, workload = job_class.menu, job_class.menu.needs.workload
        for column, slot in enumerate(slots):
            if (ladder := menu.ladders.get(slot)) and ladder.best.holds:
                features[row, column, 0] = math.log(max(ladder.best.bid, 1.0) / 300)
                places.append((row, column, ladder.top.estimates[0].throughput))
                sweeps.append(Sweep(workload, slot.card.gpu_type, 1, False, workload, (None,)))
    for (row, column, alone), (shared,) in zip(places, menus.memo.sweep(sweeps), strict=True):
        if shared.throughput > 0 and alone > 0:
            features[row, column, 1] = 2 * (math.log(alone) - math.log(shared.throughput))
    return features.reshape(len(classes), -1).clip(-_UNABLE, _UNABLE)


def _far_apart(features: NDArray[np.float64], count: int) -> NDArray[np.float64]:
    """Starting centres: each is the row farthest from those before it."""
    chosen = [0]
    distances = np.full(len(features), np.inf)
    for _ in range(count - 1):
        distances = np.minimum(distances, ((features - features[chosen[-1]]) ** 2).sum(axis=1))
        chosen.append(int(distances.argmax()))
    return features[chosen]
