"""The statistical estimate: speed alone, times a sharing slowdown, and power, each from a process.

The networks take it as input and learn its correction.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from functools import cache, partial
from statistics import median
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import softshrink

from scheduler.catalog import TRAFFIC_UNIT, Workload
from scheduler.estimation.data.catalog_index import family_of, seen_from, site_place
from scheduler.estimation.data.history import Change
from scheduler.estimation.data.points import Encoder
from scheduler.estimation.data.priors import Key, Place
from scheduler.estimation.gp import neighbours
from scheduler.estimation.gp.analogy import Analogies
from scheduler.estimation.gp.forecast import Forecast
from scheduler.estimation.gp.hardware_inputs import INPUTS, hardware_inputs
from scheduler.estimation.gp.kernels import SCALE_VARIANCE, Kernel, Quantity
from scheduler.estimation.gp.local_gp import LocalGP, Prediction
from scheduler.estimation.gp.targets import Cells, PowerCells, SlowdownCells, SpeedCells

_LARGEST_MODE_OFFSET = 0.4
# In standard deviations: a project's speed this near to the site's estimate agrees with it.
_AGREEMENT = 3.0
# A process that misses a measured log value by no more than this has only smoothed its noise.
_NOISE = 0.06
# After this many families have run on several types, a site's intervals are all its own.
_COMPARISONS = 4


class _Factor(NamedTuple):
    """One factor of the speed. `adjustment` is how far a second source has moved it."""

    mean: Tensor
    variance: Tensor
    adjustment: Tensor
    tokens: Tensor

    @staticmethod
    def empty(count: int) -> "_Factor":
        tokens = torch.zeros(count, neighbours.OTHERS + neighbours.OWN, neighbours.TOKEN_WIDTH)
        mean, variance, adjustment = torch.zeros(3, count, dtype=torch.float64)
        return _Factor(mean, variance, adjustment, tokens)

    def fill(self, chosen: Tensor, values: "_Factor") -> None:
        for column, value in zip(self, values, strict=True):
            column[chosen] = value


class StatisticalModel:
    """The three processes, conditioned on one view of the Catalog. Each is built on first use."""

    def __init__(
        self,
        kernels: Mapping[Quantity, Kernel],
        analogies: Analogies,
        encoder: Encoder,
        parent: "StatisticalModel | None" = None,
    ) -> None:
        self.encoder = encoder
        self.catalog = encoder.catalog
        self._kernels = kernels
        self._analogies = analogies
        cells = SpeedCells(encoder), PowerCells(encoder), SlowdownCells(encoder, self.speeds_alone)
        self.cells: dict[Quantity, Cells] = {each.quantity: each for each in cells}
        self._processes: dict[Quantity, LocalGP] = {}
        self._parent = parent
        self._project_offsets: dict[Workload, float | None] = {}
        self._powers: dict[Key, tuple[float, float]] = {}  # every new job asks for its partners'

    def without(self, workload: Workload) -> "StatisticalModel":
        """As if the workload had never been seen, as a job or as a partner."""
        encoder = self.encoder.without(self.catalog.without(workload))
        return StatisticalModel(self._kernels, self._analogies, encoder, parent=self)

    def _process(self, quantity: Quantity) -> LocalGP:
        if quantity not in self._processes:
            parent = self._parent._process(quantity) if self._parent else None
            kernel, cells = self._kernels[quantity], self.cells[quantity]
            self._processes[quantity] = LocalGP(kernel, cells, parent)
        return self._processes[quantity]

    def prepare(self) -> list[LocalGP]:
        """Build the processes now. New rows may only be noted after this."""
        return [self._process(quantity) for quantity in Quantity]

    def note(self, key: Key, change: Change) -> None:
        workload, place = key
        self.encoder.features.forget(workload)
        self._analogies.forget(workload)
        if workload.scope:
            self._project_offsets.pop(workload, None)
        else:
            self._project_offsets.clear()
        alone = (workload, place.with_partner(None))
        history = self.catalog.timed(workload)
        # Beside a speed alone, a pair's row changes nothing that the power alone rests on.
        has_speed_alone = history is not None and history.log_speed(alone[1]) is not None
        if place.partner is None or not has_speed_alone or change is Change.SCALE:
            self._powers.clear()
        if place.partner is None:
            self._process(Quantity.SPEED).note(key, change)
            self._process(Quantity.POWER).note(key, change)
        elif self._measured_alone(alone) is None:
            self._process(Quantity.SPEED).note(alone, change)
        # A speed alone is the denominator of every slowdown beside it.
        self._process(Quantity.SLOWDOWN).note(key, change if place.partner else Change.VALUE)

    def _measured_alone(self, key: Key) -> float | None:
        workload, place = key
        history = self.catalog.timed(workload) or self.catalog.timed(workload.site_wide)
        speed = history.log_speed(place) if history else None
        if speed is None and history and history.inherited:
            site_speed = history.inherited.log_speed(place)
            if site_speed is not None and (offset := self.project_offset(workload)) is not None:
                return site_speed + offset
        return speed

    def _metered_alone(self, key: Key) -> float | None:
        workload, place = key
        history = self.catalog.timed(workload) or self.catalog.timed(workload.site_wide)
        return history.log_power_w(place) if history else None

    def project_offset(self, workload: Workload) -> float | None:
        """What to add to the site's log speeds to get a project's. None if nothing tells."""
        if workload not in self._project_offsets:
            self._project_offsets[workload] = self._compare_with_site(workload)
        return self._project_offsets[workload]

    def _compare_with_site(self, workload: Workload) -> float | None:
        own, site = self.catalog.timed(workload), self.catalog.timed(workload.site_wide)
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
            predicted = self._anchored(Quantity.SPEED, missing)
            speeds.update(zip(missing, predicted.mean.tolist(), strict=True))
        return [speeds[key] or 0.0 for key in keys]

    def partner_side(self, key: Key) -> Key | None:
        """The partner's side of a pairing, if it was measured and this project may see it."""
        workload, place = key
        partner = place.partner
        if partner is None or partner == workload or partner.scope != workload.scope:
            return None
        history, theirs = self.catalog.timed(partner), place.with_partner(workload)
        if history is None or history.log_speed(theirs) is None or workload in self.catalog.hidden:
            return None
        return partner, theirs

    def slowdown_residuals(self, keys: Sequence[Key]) -> Tensor:
        """Each measured slowdown's residual, in standard deviations, with its tails compressed."""
        return 2 * (self._process(Quantity.SLOWDOWN).standardised_residuals(keys) / 2).asinh()

    def forecast(self, keys: Sequence[Key]) -> Forecast:
        numbers: dict[Key, int] = {}
        alone_keys = ((job, place.with_partner(None)) for job, place in keys)
        index = torch.tensor([numbers.setdefault(key, len(numbers)) for key in alone_keys])
        alone = _Factor(*(column[index] for column in self._alone(list(numbers))))
        is_pair = torch.tensor([place.partner is not None for _, place in keys])
        shared = _Factor.empty(len(keys))
        if is_pair.any():
            shared.fill(is_pair, self._shared([key for key in keys if key[1].partner]))
        spread = (alone.variance + shared.variance).sqrt().clamp(min=0.01)
        tokens = torch.where(is_pair[:, None, None], shared.tokens, alone.tokens)
        tokens[:, :, :2] = (tokens[:, :, :2] / spread[:, None, None]).asinh()
        is_measured = alone.variance == 0
        figures = [is_pair, is_measured, spread.log() + 2, shared.variance / spread**2, shared.mean]
        has_relatives = cache(self.catalog.has_relatives)
        query_features = torch.tensor([self._query_features(key, has_relatives) for key in keys])
        query = torch.column_stack(
            [*figures, alone.adjustment, shared.adjustment, query_features]
        ).float()
        hardware, bandwidths = (column[index] for column in self._hardware(list(numbers)))
        ceiling = torch.where(is_pair & is_measured, alone.mean, bandwidths)
        # Guessing high can cost any multiple of the truth, and guessing low at most all of it. For
        # a log-normal speed that makes one variance; a slowdown's is mostly in its tails.
        mode_offset = (alone.variance + shared.variance / 2).clamp(max=_LARGEST_MODE_OFFSET)
        mean = alone.mean + shared.mean.clamp(max=0)
        return Forecast(mean, spread, mode_offset, ceiling, query, hardware, tokens)

    def _hardware(self, keys: list[Key]) -> tuple[Tensor, Tensor]:
        """The networks' hardware inputs, and the log of the most traffic that a card can carry."""
        priors, features = self.catalog.priors, self.encoder.features
        rows: dict[Workload, list[int]] = defaultdict(list)
        for number, (job, _) in enumerate(keys):
            rows[job].append(number)
        inputs, ceilings = np.zeros((len(keys), len(INPUTS))), np.full(len(keys), math.inf)
        for job, numbers in rows.items():
            usage, places = features.usage(job), [keys[number][1] for number in numbers]
            inputs[numbers] = hardware_inputs(priors, usage, places)
            if features[job].scale.unit == TRAFFIC_UNIT and (usage.memory_activity or 0) <= 1:
                for number, place in zip(numbers, places, strict=True):
                    if spec := priors.gpu(place.gpu_type).spec:
                        ceilings[number] = math.log(spec.mem_bandwidth_gb_s * place.gpus)
        return torch.from_numpy(inputs).float(), torch.from_numpy(ceilings)

    def _alone(self, keys: list[Key]) -> _Factor:
        measured = [self._measured_alone(key) for key in keys]
        part = _Factor.empty(len(keys))
        part.mean[:] = torch.tensor([speed or 0.0 for speed in measured], dtype=torch.float64)
        missing = [key for key, speed in zip(keys, measured, strict=True) if speed is None]
        if missing:
            part.fill(torch.tensor([speed is None for speed in measured]), self._unseen(missing))
        return part

    def _anchored(self, quantity: Quantity, keys: list[Key]) -> Prediction:
        """The process's values, shifted by its error on the workload's own row on that type.

        The process discounts a row that is far from all others. That protects other workloads, but
        the same workload on the same type, under another limit, must still agree with its row.
        """
        process = self._process(quantity)
        read = self._measured_alone if quantity is Quantity.SPEED else self._metered_alone
        anchors: dict[Key, float] = {}
        found: dict[int, Key] = {}
        for number, (job, place) in enumerate(keys):
            values = {
                other: value
                for relative in (job, job.site_wide)
                for other in self.encoder.features.usage(relative).places
                if other.gpu_type == place.gpu_type and (value := read((job, other))) is not None
            }
            if values:
                nearest = min(values, key=partial(self.catalog.priors.distance, place))
                found[number], anchors[job, nearest] = (job, nearest), values[nearest]
        if not anchors:
            return process.predict(keys)
        both = process.predict([*keys, *anchors])
        mean, expected = both.mean.tensor_split([len(keys)])
        misses = softshrink(torch.tensor(list(anchors.values())) - expected, _NOISE)
        miss_at = dict(zip(anchors, misses.tolist(), strict=True))
        mean[list(found)] += torch.tensor([miss_at[key] for key in found.values()])
        return Prediction(mean, both.variance[: len(keys)], both.neighbours[: len(keys)])

    def _unseen(self, keys: list[Key]) -> _Factor:
        """Combine the process and the analogy, each weighted by its squared precision."""
        predicted = self._anchored(Quantity.SPEED, keys)
        guesses = [self.encoder.features[job].scale.guess_spread for job, _ in keys]
        # With no row of the family, its level's variance is that among other families.
        swap = [0.0 if guess is None else guess**2 - SCALE_VARIANCE for guess in guesses]
        variance = (predicted.variance + torch.tensor(swap)).clamp(min=1e-4)
        variance *= torch.tensor([self._cold_start_width(key) for key in keys]).square()
        places: dict[Workload, list[Place]] = defaultdict(list)
        for job, place in keys:
            places[job].append(place)
        found = {
            (job, place): answer
            for job in places.keys() - self.catalog.hidden
            for place, answer in zip(
                places[job], self._analogies.predict(job, places[job]), strict=True
            )
        }
        other = torch.tensor([found.get(key) or (0.0, 1e9) for key in keys], dtype=torch.float64)
        weight = variance**2 / (variance**2 + other[:, 1] ** 2)
        shift = weight * (other[:, 0] - predicted.mean)
        variance = torch.lerp(variance, other[:, 1], weight)
        adjustment = (shift / variance.sqrt()).asinh()
        return _Factor(predicted.mean + shift, variance, adjustment, predicted.neighbours)

    def _cold_start_width(self, key: Key) -> float:
        """Narrows the interval on another rated type, until the site has compared types itself.

        The kernel itself stays wide, so that it follows the first rows that contradict the ratings.
        """
        workload, place = key
        priors, seen = self.catalog.priors, self.encoder.features.usage(workload).places
        is_rated = all(priors.gpu(each.gpu_type).is_rated for each in (place, *seen))
        if not (seen and is_rated) or any(each.gpu_type == place.gpu_type for each in seen):
            return 1.0
        share_left = max(1 - self.catalog.compared(workload.scope) / _COMPARISONS, 0)
        return priors.laws.width**share_left

    def _shared(self, keys: list[Key]) -> _Factor:
        """The predicted slowdown, adjusted by the partner's residual in the same pairing."""
        predicted = self._process(Quantity.SLOWDOWN).predict(keys)
        partner_sides = [self.partner_side(key) for key in keys]
        adjustment = torch.zeros_like(predicted.mean)
        if any(partner_sides):
            slowdown_residuals = self.slowdown_residuals(
                [partner_side for partner_side in partner_sides if partner_side]
            )
            adjustment[
                torch.tensor([partner_side is not None for partner_side in partner_sides])
            ] = slowdown_residuals
            gpus = [self.encoder.learnt_gpu(place.gpu_type) for _, place in keys]
            adjustment *= self._kernels[Quantity.SLOWDOWN].gpu_sympathy[gpus]
        mean = predicted.mean + adjustment * predicted.variance.sqrt()
        return _Factor(mean, predicted.variance, adjustment, predicted.neighbours)

    def _query_features(self, key: Key, has_relatives: Callable[[Workload], bool]) -> list[float]:
        workload, place = key
        features = self.encoder.features[workload]
        history = self.catalog.timed(workload)
        partner = place.partner and seen_from(workload.scope, place.partner)
        return [
            features.scale.guess_spread is not None,
            math.log1p(min(len(history.cells), 100)) / 2 if history else 0.0,
            min(max(features.batch, -3), 3) / 2,
            self.catalog.priors.throttle(place),
            math.log(min(place.gpus, 16)),
            place.spread,
            partner is not None and family_of(partner) == family_of(workload),
            partner is not None and has_relatives(partner),
            has_relatives(workload),
        ]

    def powers_alone(self, keys: Sequence[Key]) -> list[tuple[float, float]]:
        """Log watts, and their standard deviation."""
        if missing := [key for key in keys if key not in self._powers]:
            predicted = self._anchored(Quantity.POWER, missing)
            figures = zip(predicted.mean.tolist(), predicted.variance.sqrt().tolist(), strict=True)
            self._powers.update(zip(missing, figures, strict=True))
        return [self._powers[key] for key in keys]
