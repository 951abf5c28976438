"""The statistical estimate: speed alone, times a sharing slowdown, and power, each from a process.

The networks take it as input and learn its correction.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

from scheduler.catalog import Workload
from scheduler.estimation import neighbours
from scheduler.estimation.evidence import PowerCells, SlowdownCells, SpeedCells
from scheduler.estimation.history import Change
from scheduler.estimation.kernels import SCALE_VARIANCE, Kernel, Quantity
from scheduler.estimation.knowledge import Knowledge, seen_from, site_wide
from scheduler.estimation.points import Encoder
from scheduler.estimation.priors import Key
from scheduler.estimation.surface import Surface
from scheduler.estimation.traits import TraitBook

QUERY_WIDTH = 16


@dataclass(frozen=True, slots=True)
class Forecast:
    """Log speeds with their standard deviations, and what the networks read beside them."""

    mean: Tensor
    spread: Tensor
    ceiling: Tensor  # the speed alone, for a pair whose job was measured alone; else infinity
    query: Tensor
    tokens: Tensor

    def __getitem__(self, chosen: Tensor) -> "Forecast":
        return Forecast(*(column[chosen] for column in self._columns()))

    def __len__(self) -> int:
        return len(self.mean)

    def _columns(self) -> tuple[Tensor, ...]:
        return self.mean, self.spread, self.ceiling, self.query, self.tokens

    @staticmethod
    def join(parts: Sequence["Forecast"]) -> "Forecast":
        columns = zip(*(part._columns() for part in parts), strict=True)
        return Forecast(*(torch.cat(column) for column in columns))


class Statistics:
    """The three processes, conditioned on one view of the Catalog. Each is built on first use."""

    def __init__(
        self, kernels: Mapping[Quantity, Kernel], encoder: Encoder, like: "Statistics | None" = None
    ) -> None:
        self.encoder = encoder
        self.knowledge = encoder.knowledge
        self._kernels = kernels
        self.speed_cells = SpeedCells(encoder)
        self.power_cells = PowerCells(encoder)
        self.slowdown_cells = SlowdownCells(encoder, self.speeds_alone)
        self._like = like

    @classmethod
    def of(
        cls, knowledge: Knowledge, kernels: Mapping[Quantity, Kernel], learnt_gpus: Sequence[str]
    ) -> "Statistics":
        return cls(kernels, Encoder(knowledge, TraitBook(knowledge), learnt_gpus))

    def without(self, workload: Workload) -> "Statistics":
        """As if the workload had never been seen, as a job or as a partner."""
        encoder = self.encoder.without(self.knowledge.without(workload))
        return Statistics(self._kernels, encoder, like=self)

    @cached_property
    def _speed(self) -> Surface:
        like = self._like._speed if self._like else None
        return Surface(self._kernels[Quantity.SPEED], self.speed_cells, like)

    @cached_property
    def _power(self) -> Surface:
        like = self._like._power if self._like else None
        return Surface(self._kernels[Quantity.POWER], self.power_cells, like)

    @cached_property
    def _slowdown(self) -> Surface:
        like = self._like._slowdown if self._like else None
        return Surface(self._kernels[Quantity.SLOWDOWN], self.slowdown_cells, like)

    def prepare(self) -> tuple[Surface, Surface, Surface]:
        """Build the processes now. New rows may only be noted after this."""
        return self._speed, self._power, self._slowdown

    def note(self, key: Key, change: Change) -> None:
        workload, place = key
        self.encoder.traits.forget(workload)
        alone = (workload, place.with_partner(None))
        if place.partner is None:
            self._speed.note(key, change)
            self._power.note(key, change)
        elif self._measured_alone(alone) is None:
            self._speed.note(alone, change)
        # A speed alone is the denominator of every slowdown beside it.
        is_new_pair = place.partner is not None and change is Change.NEW_PLACE
        if is_new_pair or change is not Change.NEW_PLACE or workload.scope:
            self._slowdown.note(key, change)

    def _measured_alone(self, key: Key) -> float | None:
        workload, place = key
        history = self.knowledge.timed(workload) or self.knowledge.timed(site_wide(workload))
        return history.log_speed(place) if history else None

    def speeds_alone(self, keys: Sequence[Key]) -> list[float]:
        """Log speeds: measured where there is a measurement, else estimated."""
        speeds = {key: self._measured_alone(key) for key in keys}
        missing = [key for key, speed in speeds.items() if speed is None]
        if missing:
            speeds.update(zip(missing, self._speed.predict(missing).mean.tolist(), strict=True))
        return [speeds[key] or 0.0 for key in keys]

    def forecast(self, keys: Sequence[Key]) -> Forecast:
        numbers: dict[Key, int] = {}
        alone_keys = ((job, place.with_partner(None)) for job, place in keys)
        index = torch.tensor([numbers.setdefault(key, len(numbers)) for key in alone_keys])
        alone, alone_variance, is_measured, tokens = (
            column[index] for column in self._alone(list(numbers))
        )
        is_pair = torch.tensor([place.partner is not None for _, place in keys])
        slowdown, slowdown_variance = torch.zeros(2, len(keys), dtype=torch.float64)
        if is_pair.any():
            shared = self._slowdown.predict([key for key in keys if key[1].partner])
            slowdown[is_pair], slowdown_variance[is_pair] = shared.mean, shared.variance
            tokens[is_pair] = shared.neighbours
        spread = (alone_variance + slowdown_variance).sqrt().clamp(min=0.01)
        tokens[:, :, :2] = (tokens[:, :, :2] / spread[:, None, None]).asinh()
        figures = [is_pair, is_measured, spread.log() + 2, slowdown_variance / spread**2, slowdown]
        facts = torch.tensor([self._facts(key) for key in keys])
        mirror = facts[:, -1:] * (facts[:, -2:-1] + slowdown[:, None].float() + 1)
        query = torch.column_stack([*(figure.float() for figure in figures), facts, mirror])
        ceiling = torch.where(is_pair & is_measured, alone, math.inf)
        return Forecast(alone + slowdown.clamp(max=0), spread, ceiling, query, tokens)

    def _alone(self, keys: list[Key]) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        measured = [self._measured_alone(key) for key in keys]
        is_measured = torch.tensor([speed is not None for speed in measured])
        mean = torch.tensor([speed or 0.0 for speed in measured], dtype=torch.float64)
        variance = torch.zeros_like(mean)
        tokens = torch.zeros(len(keys), neighbours.OTHERS + neighbours.OWN, neighbours.TOKEN_WIDTH)
        missing = [key for key, speed in zip(keys, measured, strict=True) if speed is None]
        if missing:
            predicted = self._speed.predict(missing)
            guesses = [self.encoder.traits[job].scale.guess_spread for job, _ in missing]
            # With no row of the family, the doubt about its level is that among other families.
            swap = [0.0 if guess is None else guess**2 - SCALE_VARIANCE for guess in guesses]
            mean[~is_measured], tokens[~is_measured] = predicted.mean, predicted.neighbours
            variance[~is_measured] = (predicted.variance + torch.tensor(swap)).clamp(min=1e-4)
        return mean, variance, is_measured, tokens

    def _facts(self, key: Key) -> list[float]:
        workload, place = key
        traits = self.encoder.traits[workload]
        history = self.knowledge.timed(workload)
        partner = place.partner and seen_from(workload.scope, place.partner)
        mirror = self._partners_slowdown(key, partner) if partner else None
        return [
            traits.scale.guess_spread is not None,
            math.log1p(min(len(history.cells), 100)) / 2 if history else 0.0,
            min(max(traits.batch, -3), 3) / 2,
            self.knowledge.priors.throttle(place),
            math.log(min(place.gpus, 16)),
            place.spread,
            partner is not None and partner.model == workload.model,
            partner == workload,
            mirror or 0.0,
            mirror is not None,
        ]

    def _partners_slowdown(self, key: Key, partner: Workload) -> float | None:
        workload, place = key
        history = self.knowledge.timed(partner)
        shared = history.log_speed(place.with_partner(workload)) if history else None
        if history is None or shared is None or workload in self.knowledge.hidden:
            return None
        alone = history.log_speed(place.with_partner(None))
        return None if alone is None else min(max(shared - alone, -3.0), 0.1)

    def powers_alone(self, keys: Sequence[Key]) -> list[tuple[float, float]]:
        """Log watts, and their standard deviation."""
        if not keys:
            return []
        predicted = self._power.predict(keys)
        return list(zip(predicted.mean.tolist(), predicted.variance.sqrt().tolist(), strict=True))
