"""The statistical estimate: speed alone, times a sharing slowdown, and power, each from a process.

The networks take it as input and learn its correction.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from functools import cache, cached_property, partial
from statistics import median
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import softshrink

from scheduler.catalog import TRAFFIC_UNIT, Workload
from scheduler.estimation.data.history import Change
from scheduler.estimation.data.knowledge import family_of, seen_from, site_place
from scheduler.estimation.data.points import Encoder
from scheduler.estimation.data.priors import Key, Place
from scheduler.estimation.gp import neighbours
from scheduler.estimation.gp.analogy import Analogies
from scheduler.estimation.gp.evidence import PowerCells, SlowdownCells, SpeedCells
from scheduler.estimation.gp.forecast import Forecast
from scheduler.estimation.gp.hardware_inputs import INPUTS, hardware_inputs
from scheduler.estimation.gp.kernels import SCALE_VARIANCE, Kernel, Quantity
from scheduler.estimation.gp.surface import Prediction, Surface

_LARGEST_CAUTION = 0.4
# In standard deviations: a project's speed this near to the site's estimate agrees with it.
_AGREEMENT = 3.0
# A process that misses a measured log value by no more than this has only smoothed its noise.
_NOISE = 0.06
# After this many families have run on several types, a site's intervals are all its own.
_COMPARISONS = 4


class _Part(NamedTuple):
    """One factor of the speed. `hint` is how far a second source has moved it."""

    mean: Tensor
    variance: Tensor
    hint: Tensor
    tokens: Tensor

    @staticmethod
    def empty(count: int) -> "_Part":
        tokens = torch.zeros(count, neighbours.OTHERS + neighbours.OWN, neighbours.TOKEN_WIDTH)
        mean, variance, hint = torch.zeros(3, count, dtype=torch.float64)
        return _Part(mean, variance, hint, tokens)

    def fill(self, chosen: Tensor, values: "_Part") -> None:
        for column, value in zip(self, values, strict=True):
            column[chosen] = value


class Statistics:
    """The three processes, conditioned on one view of the Catalog. Each is built on first use."""

    def __init__(
        self,
        kernels: Mapping[Quantity, Kernel],
        analogies: Analogies,
        encoder: Encoder,
        like: "Statistics | None" = None,
    ) -> None:
        self.encoder = encoder
        self.knowledge = encoder.knowledge
        self._kernels = kernels
        self._analogies = analogies
        self.speed_cells = SpeedCells(encoder)
        self.power_cells = PowerCells(encoder)
        self.slowdown_cells = SlowdownCells(encoder, self.speeds_alone)
        self._like = like
        self._departures: dict[Workload, float | None] = {}
        self._powers: dict[Key, tuple[float, float]] = {}  # every new job asks for its partners'

    def without(self, workload: Workload) -> "Statistics":
        """As if the workload had never been seen, as a job or as a partner."""
        encoder = self.encoder.without(self.knowledge.without(workload))
        return Statistics(self._kernels, self._analogies, encoder, like=self)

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
        self._analogies.forget(workload)
        if workload.scope:
            self._departures.pop(workload, None)
        else:
            self._departures.clear()
        alone = (workload, place.with_partner(None))
        history = self.knowledge.timed(workload)
        # Beside a speed alone, a pair's row changes nothing that the power alone rests on.
        has_speed_alone = history is not None and history.log_speed(alone[1]) is not None
        if place.partner is None or not has_speed_alone or change is Change.SCALE:
            self._powers.clear()
        if place.partner is None:
            self._speed.note(key, change)
            self._power.note(key, change)
        elif self._measured_alone(alone) is None:
            self._speed.note(alone, change)
        # A speed alone is the denominator of every slowdown beside it.
        self._slowdown.note(key, change if place.partner else Change.VALUE)

    def _measured_alone(self, key: Key) -> float | None:
        workload, place = key
        history = self.knowledge.timed(workload) or self.knowledge.timed(workload.site_wide)
        speed = history.log_speed(place) if history else None
        if speed is None and history and history.inherited:
            site_speed = history.inherited.log_speed(place)
            if site_speed is not None and (departure := self.departure(workload)) is not None:
                return site_speed + departure
        return speed

    def _metered_alone(self, key: Key) -> float | None:
        workload, place = key
        history = self.knowledge.timed(workload) or self.knowledge.timed(workload.site_wide)
        return history.log_power_w(place) if history else None

    def departure(self, workload: Workload) -> float | None:
        """What to add to the site's log speeds to get a project's. None if nothing tells."""
        if workload not in self._departures:
            self._departures[workload] = self._compare_with_site(workload)
        return self._departures[workload]

    def _compare_with_site(self, workload: Workload) -> float | None:
        own, site = self.knowledge.timed(workload), self.knowledge.timed(workload.site_wide)
        if own is None or site is None:
            return 0.0
        ours = {place: speed for place in own.cells if (speed := own.log_speed(place)) is not None}
        gaps = [
            speed - theirs
            for place, speed in ours.items()
            if (theirs := site.log_speed(site_place(place))) is not None
        ]
        if gaps or own.unit != site.unit:
            return median(gaps) if gaps else None
        # Where the site has only an estimate, a gap that it allows is no sign of a difference.
        alone = [place for place in ours if place.partner is None]
        if not alone:
            return 0.0
        expected = self._unseen([(workload.site_wide, place) for place in alone])
        misses = torch.tensor([ours[place] for place in alone]) - expected.mean
        is_beyond = misses.abs() > _AGREEMENT * expected.variance.sqrt()
        return median((misses * is_beyond).tolist())

    def speeds_alone(self, keys: Sequence[Key]) -> list[float]:
        """Log speeds: measured where there is a measurement, else estimated."""
        speeds = {key: self._measured_alone(key) for key in keys}
        missing = [key for key, speed in speeds.items() if speed is None]
        if missing:
            speeds.update(
                zip(
                    missing,
                    self._anchored(self._speed, missing, self._measured_alone).mean.tolist(),
                    strict=True,
                )
            )
        return [speeds[key] or 0.0 for key in keys]

    def mirror(self, key: Key) -> Key | None:
        """The partner's side of a pairing, if it was measured and this project may see it."""
        workload, place = key
        partner = place.partner
        if partner is None or partner == workload or partner.scope != workload.scope:
            return None
        history, theirs = self.knowledge.timed(partner), place.with_partner(workload)
        if (
            history is None
            or history.log_speed(theirs) is None
            or workload in self.knowledge.hidden
        ):
            return None
        return partner, theirs

    def surprises(self, keys: Sequence[Key]) -> Tensor:
        """How unexpected each measured slowdown is, in standard deviations with tails drawn in."""
        return 2 * (self._slowdown.surprises(keys) / 2).asinh()

    def forecast(self, keys: Sequence[Key]) -> Forecast:
        numbers: dict[Key, int] = {}
        alone_keys = ((job, place.with_partner(None)) for job, place in keys)
        index = torch.tensor([numbers.setdefault(key, len(numbers)) for key in alone_keys])
        alone = _Part(*(column[index] for column in self._alone(list(numbers))))
        is_pair = torch.tensor([place.partner is not None for _, place in keys])
        shared = _Part.empty(len(keys))
        if is_pair.any():
            shared.fill(is_pair, self._shared([key for key in keys if key[1].partner]))
        spread = (alone.variance + shared.variance).sqrt().clamp(min=0.01)
        tokens = torch.where(is_pair[:, None, None], shared.tokens, alone.tokens)
        tokens[:, :, :2] = (tokens[:, :, :2] / spread[:, None, None]).asinh()
        is_measured = alone.variance == 0
        figures = [is_pair, is_measured, spread.log() + 2, shared.variance / spread**2, shared.mean]
        has_relatives = cache(self.knowledge.has_relatives)
        facts = torch.tensor([self._facts(key, has_relatives) for key in keys])
        query = torch.column_stack([*figures, alone.hint, shared.hint, facts]).float()
        hardware, bandwidths = (column[index] for column in self._hardware(list(numbers)))
        ceiling = torch.where(is_pair & is_measured, alone.mean, bandwidths)
        # Guessing high can cost any multiple of the truth, and guessing low at most all of it. For
        # a log-normal speed that makes one variance; a slowdown's is mostly in its tails.
        caution = (alone.variance + shared.variance / 2).clamp(max=_LARGEST_CAUTION)
        mean = alone.mean + shared.mean.clamp(max=0)
        return Forecast(mean, spread, caution, ceiling, query, hardware, tokens)

    def _hardware(self, keys: list[Key]) -> tuple[Tensor, Tensor]:
        """The networks' hardware inputs, and the log of the most traffic that a card can carry."""
        priors, traits = self.knowledge.priors, self.encoder.traits
        rows: dict[Workload, list[int]] = defaultdict(list)
        for number, (job, _) in enumerate(keys):
            rows[job].append(number)
        inputs, ceilings = np.zeros((len(keys), len(INPUTS))), np.full(len(keys), math.inf)
        for job, numbers in rows.items():
            usage, places = traits.usage(job), [keys[number][1] for number in numbers]
            inputs[numbers] = hardware_inputs(priors, usage, places)
            if traits[job].scale.unit == TRAFFIC_UNIT and (usage.memory_activity or 0) <= 1:
                for number, place in zip(numbers, places, strict=True):
                    if spec := priors.gpu(place.gpu_type).spec:
                        ceilings[number] = math.log(spec.mem_bandwidth_gb_s * place.gpus)
        return torch.from_numpy(inputs).float(), torch.from_numpy(ceilings)

    def _alone(self, keys: list[Key]) -> "_Part":
        measured = [self._measured_alone(key) for key in keys]
        part = _Part.empty(len(keys))
        part.mean[:] = torch.tensor([speed or 0.0 for speed in measured], dtype=torch.float64)
        missing = [key for key, speed in zip(keys, measured, strict=True) if speed is None]
        if missing:
            part.fill(torch.tensor([speed is None for speed in measured]), self._unseen(missing))
        return part

    def _anchored(
        self, surface: Surface, keys: list[Key], read: Callable[[Key], float | None]
    ) -> Prediction:
        """The process's values, moved by what it misses in the workload's own row on that type.

        The process discounts a row that is far from all others. That protects other workloads, but
        the same workload on the same type, under another limit, must still agree with its row.
        """
        anchors: dict[Key, float] = {}
        found: dict[int, Key] = {}
        for number, (job, place) in enumerate(keys):
            values = {
                other: value
                for relative in (job, job.site_wide)
                for other in self.encoder.traits.usage(relative).places
                if other.gpu_type == place.gpu_type and (value := read((job, other))) is not None
            }
            if values:
                nearest = min(values, key=partial(self.knowledge.priors.distance, place))
                found[number], anchors[job, nearest] = (job, nearest), values[nearest]
        if not anchors:
            return surface.predict(keys)
        both = surface.predict([*keys, *anchors])
        mean, expected = both.mean.tensor_split([len(keys)])
        misses = softshrink(torch.tensor(list(anchors.values())) - expected, _NOISE)
        miss_at = dict(zip(anchors, misses.tolist(), strict=True))
        mean[list(found)] += torch.tensor([miss_at[key] for key in found.values()])
        return Prediction(mean, both.variance[: len(keys)], both.neighbours[: len(keys)])

    def _unseen(self, keys: list[Key]) -> "_Part":
        """The process and the analogy, weighted heavily towards the surer of the two."""
        predicted = self._anchored(self._speed, keys, self._measured_alone)
        guesses = [self.encoder.traits[job].scale.guess_spread for job, _ in keys]
        # With no row of the family, the doubt about its level is that among other families.
        swap = [0.0 if guess is None else guess**2 - SCALE_VARIANCE for guess in guesses]
        variance = (predicted.variance + torch.tensor(swap)).clamp(min=1e-4)
        variance *= torch.tensor([self._first_day_width(key) for key in keys]).square()
        places: dict[Workload, list[Place]] = defaultdict(list)
        for job, place in keys:
            places[job].append(place)
        found = {
            (job, place): answer
            for job in places.keys() - self.knowledge.hidden
            for place, answer in zip(
                places[job], self._analogies.predict(job, places[job]), strict=True
            )
        }
        other = torch.tensor([found.get(key) or (0.0, 1e9) for key in keys], dtype=torch.float64)
        weight = variance**2 / (variance**2 + other[:, 1] ** 2)
        shift = weight * (other[:, 0] - predicted.mean)
        variance = torch.lerp(variance, other[:, 1], weight)
        hint = (shift / variance.sqrt()).asinh()
        return _Part(predicted.mean + shift, variance, hint, predicted.neighbours)

    def _first_day_width(self, key: Key) -> float:
        """How much surer the ratings make another type, until the site has comparisons of its own.

        The kernel itself stays wide, so that it believes the first rows that contradict them.
        """
        workload, place = key
        priors, seen = self.knowledge.priors, self.encoder.traits.usage(workload).places
        is_rated = all(priors.gpu(each.gpu_type).is_rated for each in (place, *seen))
        if not (seen and is_rated) or any(each.gpu_type == place.gpu_type for each in seen):
            return 1.0
        return priors.laws.width ** max(
            1 - self.knowledge.compared(workload.scope) / _COMPARISONS, 0
        )

    def _shared(self, keys: list[Key]) -> "_Part":
        """The process, moved by whatever was surprising in the partner's speed in the pairing."""
        predicted = self._slowdown.predict(keys)
        mirrors = [self.mirror(key) for key in keys]
        hint = torch.zeros_like(predicted.mean)
        if any(mirrors):
            surprises = self.surprises([mirror for mirror in mirrors if mirror])
            hint[torch.tensor([mirror is not None for mirror in mirrors])] = surprises
            gpus = [self.encoder.learnt_gpu(place.gpu_type) for _, place in keys]
            hint *= self._kernels[Quantity.SLOWDOWN].gpu_sympathy[gpus]
        mean = predicted.mean + hint * predicted.variance.sqrt()
        return _Part(mean, predicted.variance, hint, predicted.neighbours)

    def _facts(self, key: Key, has_relatives: Callable[[Workload], bool]) -> list[float]:
        workload, place = key
        traits = self.encoder.traits[workload]
        history = self.knowledge.timed(workload)
        partner = place.partner and seen_from(workload.scope, place.partner)
        return [
            traits.scale.guess_spread is not None,
            math.log1p(min(len(history.cells), 100)) / 2 if history else 0.0,
            min(max(traits.batch, -3), 3) / 2,
            self.knowledge.priors.throttle(place),
            math.log(min(place.gpus, 16)),
            place.spread,
            partner is not None and family_of(partner) == family_of(workload),
            partner is not None and has_relatives(partner),
            has_relatives(workload),
        ]

    def powers_alone(self, keys: Sequence[Key]) -> list[tuple[float, float]]:
        """Log watts, and their standard deviation."""
        if missing := [key for key in keys if key not in self._powers]:
            predicted = self._anchored(self._power, missing, self._metered_alone)
            figures = zip(predicted.mean.tolist(), predicted.variance.sqrt().tolist(), strict=True)
            self._powers.update(zip(missing, figures, strict=True))
        return [self._powers[key] for key in keys]
