"""Draws likely pairs from a soft version of the round, at the prices that the kinds suggest.

Each job takes a place with a chance of exp((its value − the price − the GPU's rent) / temperature).
Values and rents are adjusted in turn until every job has one place and no card is overfull, while
the temperature falls. This is Sinkhorn's method; a step costs jobs × kinds × slots.
"""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from scheduler.allocation.kinds import Array, Indices, Kinds

_STEPS = 50
# Temperatures, and the price of a job that gets no place, as shares of a typical price.
_HOTTEST, _COLDEST, _WAITING = 0.5, 0.03, 10.0
_NEVER = -1e4


def likely_pairs(
    kinds: Kinds, counts: Array, running_in: Indices, gpus: Array, wanted: int
) -> Iterator[tuple[int, int, int]]:
    """Two rows and a slot, about `wanted` times.

    `counts` has each row's jobs, and `running_in` their slot, or -1 if they wait. `gpus` has each
    slot's free GPUs. A running job is taken to rent its GPU and sublet it.
    """
    matching = _Matching(kinds, counts, running_in, gpus)
    for temperature in np.geomspace(_HOTTEST, _COLDEST, _STEPS):
        matching.step(float(temperature))
    return matching.draw(_COLDEST, wanted)


class _Matching:
    """Rows are sorted by kind. Running and waiting jobs of one kind count as two kinds."""

    def __init__(self, kinds: Kinds, counts: Array, running_in: Indices, gpus: Array) -> None:
        labels = 2 * kinds.kind_of + (running_in >= 0)
        self._rows = np.argsort(labels, kind="stable")
        labels, self._starts, self._kind_of = np.unique(
            labels[self._rows], return_index=True, return_inverse=True
        )
        typical = np.median(kinds.alone.min(axis=1).clip(max=1e9))
        running_in = running_in[self._rows, None]
        runs, kind_runs = running_in >= 0, labels % 2 == 1
        is_open = np.where(runs, running_in == np.arange(len(gpus)), gpus > 0)
        alone = kinds.alone[self._rows] / typical
        shared = kinds.shared[self._rows][:, labels // 2] / typical
        self._rents_alone = ~runs
        self._rents_shared = (~runs & ~kind_runs)[:, :, None]
        may_pair = np.where(self._rents_shared, gpus > 0, ~(runs & kind_runs)[:, :, None])
        may_pair &= (is_open | ~runs)[:, None, :]
        self._alone = np.where(is_open, -alone, _NEVER).clip(min=_NEVER).astype(np.float32)
        self._shared = np.where(may_pair, -shared, _NEVER).clip(min=_NEVER).astype(np.float32)
        self._log_counts = np.log(counts[self._rows]).astype(np.float32)
        self._gpus = gpus
        self._values = -np.maximum(self._alone.max(axis=1), -_WAITING)
        self._rents = np.zeros(len(gpus), dtype=np.float32)

    def _offers(self, temperature: float) -> NDArray[np.float32]:
        """The log weight of each row as the partner of each kind, in each slot."""
        own = self._values / temperature + self._log_counts
        return self._shared / temperature + own[:, None, None]

    def _places(self, temperature: float) -> tuple[NDArray[np.float32], NDArray[np.float32]]:
        """The log chance of one of a row's jobs being alone in a slot, and beside a kind there."""
        offers = self._offers(temperature)
        peak = np.maximum.reduceat(offers, self._starts)
        supply = peak + np.log(np.add.reduceat(_exp(offers - peak[self._kind_of]), self._starts))
        # So that a job does not prefer to share merely because there are many partners.
        supply -= np.log(np.exp(self._log_counts).sum())
        rents = self._rents / temperature
        shared = offers - self._log_counts[:, None, None] - rents * self._rents_shared
        shared += supply.transpose(1, 0, 2)[self._kind_of]
        alone = (self._alone + self._values[:, None]) / temperature - rents * self._rents_alone
        return alone, shared

    def step(self, temperature: float) -> None:
        alone, shared = self._places(temperature)
        waiting = (self._values - _WAITING) / temperature
        peak = np.maximum(np.maximum(alone.max(axis=1), shared.max(axis=(1, 2))), waiting)
        alone, shared = _exp(alone - peak[:, None]), _exp(shared - peak[:, None, None])
        sharing = shared.sum(axis=(1, 2))
        total = alone.sum(axis=1) + sharing + _exp(waiting - peak)
        # A pair's chance rises with both values, so each takes half of the correction.
        self._values -= temperature * (peak + np.log(total)) / (1 + sharing / total)
        taken = alone * self._rents_alone + (shared * self._rents_shared).sum(axis=1) / 2
        used = (np.exp(self._log_counts) / total) @ taken
        excess = np.log((used + 1e-3) / (self._gpus + 1e-3)).astype(np.float32)
        rents = np.maximum(self._rents + 2 * temperature * excess, 0)
        self._values += (taken / total[:, None]) @ (rents - self._rents)
        self._rents = rents

    def draw(self, temperature: float, wanted: int) -> Iterator[tuple[int, int, int]]:
        alone, shared = self._places(temperature)
        dice = np.random.default_rng(0)
        peak = shared.max(axis=(1, 2))
        weights = _exp(shared - peak[:, None, None]).reshape(len(peak), -1).cumsum(axis=1)
        odds = alone.max(axis=1) - peak - np.log(weights[:, -1])
        # Jobs that are a little better off alone get partners too, since the prices are guesses.
        keenness = (peak > _NEVER / 2) / (1 + np.exp((odds / 3).clip(-30, 30)))
        keenness = keenness * np.sqrt(np.exp(self._log_counts))
        if not keenness.any():
            return
        turns = np.linspace(0, keenness.sum(), wanted, endpoint=False)
        rows = np.searchsorted(keenness.cumsum(), turns, side="right").clip(max=len(peak) - 1)
        lots = dice.random(wanted) * weights[rows, -1]
        kinds, slots = np.divmod((weights[rows] < lots[:, None]).sum(axis=1), len(self._gpus))
        offers, ends = self._offers(temperature), [*self._starts[1:], len(peak)]
        for row, kind, slot in zip(rows.tolist(), kinds.tolist(), slots.tolist(), strict=True):
            members = offers[self._starts[kind] : ends[kind], self._kind_of[row], slot]
            partner = self._starts[kind] + (members + dice.gumbel(size=len(members))).argmax()
            yield int(self._rows[row]), int(self._rows[partner]), slot


def _exp(values: NDArray[np.float32]) -> NDArray[np.float32]:
    """Results that would underflow are slow to compute."""
    return np.exp(np.maximum(values, -60))
