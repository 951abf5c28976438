"""Draws likely pairs from a soft version of the round, at the prices that the kinds suggest.

Each job takes a place with a chance of exp((its value − the price − the GPU's rent) / temperature).
Values and rents are adjusted in turn until every job has one place and no GPU class is overfull,
while the temperature falls. This is Sinkhorn's method; a step costs jobs × kinds × shapes.
"""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from scheduler.allocation.placement.job_kinds import Array, Indices, Kinds

_STEPS = 50
# Temperatures, and the price of a job that gets no place, as shares of a typical price.
_HOTTEST, _COLDEST, _WAITING = 0.5, 0.03, 10.0
_NEVER = -1e4
# Most of a rent's rise is passed on to the values, so rents take larger steps.
_RENT_STEP = 2
# Jobs that are a little better off alone get partners too, since the prices are guesses.
_DOUBT = 3

Floats = NDArray[np.float32]


def likely_pairs(
    kinds: Kinds, counts: Array, running_in: Indices, gpus: Array, wanted: int
) -> Iterator[tuple[int, int, int]]:
    """Two rows and a shape, about `wanted` times.

    `counts` has each row's jobs, and `running_in` their shape, or -1 if they wait. `gpus` has each
    shape's free GPUs. A running job is taken to rent its GPU and sublet it.
    """
    matching = _Matching(kinds, counts, running_in, gpus)
    for temperature in np.geomspace(_HOTTEST, _COLDEST, _STEPS):
        matching.step(float(temperature))
    return matching.draw(_COLDEST, wanted)


class _Matching:
    """Arrays go by shape, partner's kind and row, with the rows sorted by kind.

    Running and waiting jobs of one kind count as two kinds.
    """

    def __init__(self, kinds: Kinds, counts: Array, running_in: Indices, gpus: Array) -> None:
        labels = 2 * kinds.kind_of + (running_in >= 0)
        self._rows = np.argsort(labels, kind="stable")
        labels, self._starts, self._sizes = np.unique(
            labels[self._rows], return_index=True, return_counts=True
        )
        typical = np.median(kinds.alone.min(axis=1).clip(max=1e9))
        alone = kinds.alone[self._rows].T / typical
        shared = kinds.shared[self._rows][:, labels // 2].T / typical

        running_in, has_gpus = running_in[self._rows], gpus[:, None] > 0
        waits, partner_waits = running_in < 0, labels[:, None] % 2 == 0
        is_there = running_in == np.arange(len(gpus))[:, None]
        self._rents_alone = waits.astype(np.float32)
        self._rents_shared = (waits & partner_waits).astype(np.float32)
        may_pair = np.where(
            waits, has_gpus[:, None] | ~partner_waits, is_there[:, None] & partner_waits
        )
        self._alone = _utility(alone, np.where(waits, has_gpus, is_there))
        self._shared = _utility(shared, may_pair)
        self._counts = counts[self._rows].astype(np.float32)
        self._gpus = gpus.astype(np.float32)
        self._values = -np.maximum(self._alone.max(axis=0), -_WAITING)
        self._rents = np.zeros_like(self._gpus)

    def _offers(self, temperature: float) -> Floats:
        """The log weight of one of a row's jobs as the partner of each kind."""
        return (self._shared + self._values) / temperature

    def _by_row(self, by_kind: Floats) -> Floats:
        return np.repeat(by_kind, self._sizes, axis=2)

    def _places(self, temperature: float) -> tuple[Floats, Floats]:
        """The log chance of one of a row's jobs being alone in a shape, and beside a kind there."""
        offers = self._offers(temperature)
        peak = np.maximum.reduceat(offers, self._starts, axis=2)
        # By shares, so that a job does not prefer to pair merely because there are many partners.
        weights = _exp(offers - self._by_row(peak)) * (self._counts / self._counts.sum())
        supply = peak + np.log(np.add.reduceat(weights, self._starts, axis=2))
        rents = self._rents[:, None] / temperature
        offers += self._by_row(supply.transpose(0, 2, 1)) - rents[:, None] * self._rents_shared
        return (self._alone + self._values) / temperature - rents * self._rents_alone, offers

    def step(self, temperature: float) -> None:
        alone, shared = self._places(temperature)
        waiting = (self._values - _WAITING) / temperature
        peak = np.maximum(np.maximum(alone.max(axis=0), shared.max(axis=(0, 1))), waiting)
        alone, shared = _exp(alone - peak), _exp(shared - peak)
        sharing = shared.sum(axis=(0, 1))
        total = alone.sum(axis=0) + sharing + _exp(waiting - peak)
        # A pair's chance rises with both values, so each takes half of the correction.
        self._values -= temperature * (peak + np.log(total)) / (1 + sharing / total)

        taken = (alone * self._rents_alone + (shared * self._rents_shared).sum(axis=1) / 2) / total
        excess = np.log(((taken * self._counts).sum(axis=1) + 1e-3) / (self._gpus + 1e-3))
        rents = np.maximum(self._rents + _RENT_STEP * temperature * excess, 0)
        self._values += ((rents - self._rents)[:, None] * taken).sum(axis=0)
        self._rents = rents

    def draw(self, temperature: float, wanted: int) -> Iterator[tuple[int, int, int]]:
        alone, shared = self._places(temperature)
        peak = shared.max(axis=(0, 1))
        weights = _exp(shared - peak).reshape(-1, len(peak)).cumsum(axis=0)
        odds = alone.max(axis=0) - peak - np.log(weights[-1])
        keenness = (peak > _NEVER / 2) / (1 + np.exp((odds / _DOUBT).clip(-30, 30)))
        keenness = keenness * np.sqrt(self._counts, dtype=np.float64)
        if not keenness.any():
            return
        rng = np.random.default_rng(0)
        turns = np.linspace(0, keenness.sum(), wanted, endpoint=False)
        rows = np.searchsorted(keenness.cumsum(), turns, side="right").clip(max=len(peak) - 1)
        places = (weights[:, rows] < rng.random(wanted) * weights[-1, rows]).sum(axis=0)
        shapes, kinds = np.divmod(places, len(self._starts))
        offers = self._offers(temperature) + np.log(self._counts)
        kind_of = np.repeat(np.arange(len(self._starts)), self._sizes)
        for row, kind, shape in zip(rows.tolist(), kinds.tolist(), shapes.tolist(), strict=True):
            start, size = self._starts[kind], self._sizes[kind]
            members = offers[shape, kind_of[row], start : start + size]
            partner = start + (members + rng.gumbel(size=size)).argmax()
            yield int(self._rows[row]), int(self._rows[partner]), shape


def _utility(prices: Array, is_possible: NDArray[np.bool_]) -> Floats:
    return np.where(is_possible, -prices, _NEVER).clip(min=_NEVER).astype(np.float32, order="C")


def _exp(values: Floats) -> Floats:
    """Results that would underflow are slow to compute."""
    return np.exp(np.maximum(values, -60))
