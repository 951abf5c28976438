"""Transfers a workload's speeds alone to other settings, by analogy with reference workloads.

For each setting asked about, a small Gaussian process runs across the site's workloads and the
project's. Two are alike if they agree on the very settings in which the new one was seen: in how
speed varies between those, in power, in name, and in speed itself where the unit is the same.
"""

import math
import random
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn

from scheduler.catalog import Workload
from scheduler.estimation.data.catalog_index import SITE, CatalogIndex, family_of, log_batch_size
from scheduler.estimation.data.history import History
from scheduler.estimation.data.names import name_vector
from scheduler.estimation.data.priors import Place
from scheduler.estimation.gp.similarity import matern

_MOST_REFERENCES = 96
_FEWEST_REFERENCES = 8
_MOST_SEEN = 12
_MOST_AT_ONCE = 64
# A speed this far, in log, outside the references' is taken for another unit of work.
_FOREIGN_LEVEL = 2.5
# Saved models store these by position, so keep their order.
_DEFAULTS = {
    "per_level": 0.2,
    "per_shape": 20.0,
    "per_power": 4.0,
    "per_name": 0.4,
    "per_batch": 0.4,
    "similarity": 2.0,
    "shape": 15.0,
    "power": 1.0,
    "name": 0.4,
    "family": 0.4,
    "near_batch": 0.7,
    "family_similarity": 0.2,
    "noise": 0.03,
}


@dataclass(frozen=True, slots=True)
class Signatures:
    """Workloads, one a row, as they ran in the same few settings. Gaps are filled with zeros."""

    level: Tensor
    shape: Tensor
    power: Tensor
    identity: Tensor  # the family's number, the log batch size, and the name's vector
    level_matters: bool


class AnalogyKernel(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self._defaults = torch.tensor(list(_DEFAULTS.values()), dtype=torch.float64)
        self.departures = nn.Parameter(torch.zeros_like(self._defaults), requires_grad=False)

    def forward(self, signatures: Signatures) -> Tensor:
        weight = dict(zip(_DEFAULTS, self._defaults * self.departures.exp(), strict=True))
        family, batch, names = signatures.identity.tensor_split([1, 2], dim=1)
        shapes, powers = (
            part @ part.T / part.shape[1] for part in (signatures.shape, signatures.power)
        )
        name_similarity, same_family = names @ names.T, family == family.T
        level_gap = (signatures.level[:, None] - signatures.level) * signatures.level_matters
        squared = weight["per_level"] * level_gap**2 + weight["per_name"] * (1 - name_similarity)
        squared = (
            squared + weight["per_shape"] * _gaps(shapes) + weight["per_power"] * _gaps(powers)
        )
        similarity = matern(squared.clamp(min=1e-9).sqrt(), torch.ones(()))
        near_batch = matern(batch - batch.T, 1 / weight["per_batch"])
        within_family = (
            weight["family"]
            + weight["near_batch"] * near_batch
            + weight["family_similarity"] * similarity
        )
        linear = (
            weight["shape"] * shapes + weight["power"] * powers + weight["name"] * name_similarity
        )
        noise = weight["noise"] * torch.eye(len(family))
        return 10 + weight["similarity"] * similarity + linear + same_family * within_family + noise


class _Regression:
    """One process per row of `targets`, each over the references that have a value in it."""

    def __init__(self, covariance: Tensor, targets: Tensor) -> None:
        self.known = targets.isfinite().double()
        masked = covariance * self.known[:, :, None] * self.known[:, None, :]
        self.factor, _ = torch.linalg.cholesky_ex(masked + torch.diag_embed(1 - self.known))
        self.centre = targets.nanmean(1)
        self.whitened = self.whiten((targets - self.centre[:, None]).nan_to_num(0))
        # Each setting has its own amplitude, which is integrated out.
        self.sum_of_squares = self.whitened.square().sum(1) + 0.02

    def whiten(self, rows: Tensor) -> Tensor:
        return torch.linalg.solve_triangular(self.factor, rows[:, :, None], upper=False)[:, :, 0]

    def loss(self) -> Tensor:
        log_volume = self.factor.diagonal(dim1=1, dim2=2).log().sum()
        return log_volume + ((self.known.sum(1) + 1) / 2 * self.sum_of_squares.log()).sum()


class Analogies:
    """The references are the candidates (by default the site's) seen on the most GPU types."""

    def __init__(
        self,
        kernel: AnalogyKernel,
        catalog: CatalogIndex,
        candidates: Iterable[tuple[Workload, History]] | None = None,
    ) -> None:
        self._kernel = kernel
        self._catalog = catalog
        self._projects: dict[str, tuple[int, Analogies]] = {}
        entries = catalog.workloads(SITE) if candidates is None else candidates
        references = [entry for entry in entries if entry[1].unit is not None]
        random.Random(0).shuffle(references)
        references.sort(key=lambda entry: -len({place.gpu_type for place in entry[1].cells}))
        self._references = dict(references[:_MOST_REFERENCES])
        self._families = {family_of(job): number for number, job in enumerate(self._references)}
        self._identities = np.array([self._identity(job) for job in self._references])
        self._units = np.array([history.unit for history in self._references.values()])
        self._columns: dict[Place, np.ndarray] = {}
        self._answers: dict[Workload, dict[Place, tuple[float, float] | None]] = {}

    def forget(self, workload: Workload) -> None:
        self._answers.pop(workload, None)
        if workload.scope in self._projects:
            self._projects[workload.scope][1].forget(workload)

    def _with_references_of(self, scope: str) -> "Analogies":
        generation = self._catalog.generation(scope)
        if scope not in self._projects or self._projects[scope][0] != generation:
            # A copy of a site's workload would count that one twice.
            own = [each for each in self._catalog.workloads(scope) if not each[1].inherited]
            candidates = [*self._references.items(), *own]
            self._projects[scope] = generation, Analogies(self._kernel, self._catalog, candidates)
        return self._projects[scope][1]

    def predict(self, job: Workload, places: Sequence[Place]) -> list[tuple[float, float] | None]:
        """Log speeds with their variances, or None where too few workloads offer an analogy."""
        history, inherited = self._catalog.timed(job), self._catalog.timed(job.site_wide)
        if history is None:
            job, history = job.site_wide, inherited
        # For a project's own runs of a site's workload, nothing is a better analogy than that one.
        if history is None or (job.scope and inherited):
            return [None] * len(places)
        analogies = self._with_references_of(job.scope) if job.scope else self
        return analogies._answer(job, history, places)

    def _answer(
        self, job: Workload, history: History, places: Sequence[Place]
    ) -> list[tuple[float, float] | None]:
        if len(self._references) < _FEWEST_REFERENCES:
            return [None] * len(places)
        answers = self._answers.setdefault(job, {})
        missing = [place for place in places if place not in answers]
        answers.update(dict.fromkeys(missing))
        missing = [place for place in missing if self._is_common(place)]
        for start in range(0, len(missing), _MOST_AT_ONCE):
            answers.update(self._transfer(job, history, missing[start : start + _MOST_AT_ONCE]))
        return [answers[place] for place in places]

    def _transfer(
        self, job: Workload, history: History, places: list[Place]
    ) -> dict[Place, tuple[float, float]]:
        seen = self._seen_alone(history)
        if not seen:
            return {}
        own = np.array([self._reading(job, history, place) for place in seen])
        table = np.stack([self._column(place) for place in seen], axis=1)
        usable = _has_most(table) & np.array([reference != job for reference in self._references])
        same_unit = usable & (self._units == history.unit)
        level_matters = bool(same_unit.sum() > usable.sum() / 2)
        usable = same_unit if level_matters else usable
        targets = np.stack([self._column(place)[usable, 0] for place in places])
        enough = np.isfinite(targets).sum(1) >= _FEWEST_REFERENCES
        if not enough.any():
            return {}
        identities = np.vstack([self._identities[usable], self._identity(job)])
        signatures = _signatures(np.vstack([table[usable], own[None]]), identities, level_matters)
        covariance = self._kernel(signatures)
        fit = _Regression(
            covariance[:-1, :-1], torch.from_numpy(targets[enough]) - signatures.level[:-1]
        )
        projected = fit.whiten(covariance[-1, :-1] * fit.known)
        means = signatures.level[-1] + fit.centre + (projected * fit.whitened).sum(1)
        variances = (
            (covariance[-1, -1] - projected.square().sum(1)) * fit.sum_of_squares / fit.known.sum(1)
        )
        answered = [place for place, is_enough in zip(places, enough, strict=True) if is_enough]
        return {
            place: (mean + self._catalog.expected_log_speed((job, place)), max(variance, 1e-4))
            for place, mean, variance in zip(
                answered, means.tolist(), variances.tolist(), strict=True
            )
            if math.isfinite(mean + variance)
        }

    def transfer_loss(self, rng: random.Random) -> Tensor | None:
        """The loss in predicting other GPU types' speeds from one type's, drawn at random."""
        if len(self._references) < _FEWEST_REFERENCES:
            return None
        history = rng.choice(list(self._references.values()))
        places = self._seen_alone(history, most=1000)
        gpu_type = rng.choice(places).gpu_type if places else None
        seen = [place for place in places if place.gpu_type == gpu_type][:_MOST_SEEN]
        others = [place for place in places if place.gpu_type != gpu_type]
        if not others:
            return None
        if rng.random() < 0.4:
            seen = [min(seen, key=lambda place: (place.gpus, place.power_limit_w is not None))]
        table = np.stack([self._column(place) for place in seen], axis=1)
        usable = _has_most(table) & (self._units == history.unit)
        asked = rng.sample(others, min(len(others), 4))
        targets = torch.from_numpy(np.stack([self._column(place)[usable, 0] for place in asked]))
        targets = targets[targets.isfinite().sum(1) >= _FEWEST_REFERENCES]
        if not len(targets):
            return None
        signatures = _signatures(table[usable], self._identities[usable], level_matters=True)
        return _Regression(self._kernel(signatures), targets - signatures.level).loss()

    def _seen_alone(self, history: History, most: int = _MOST_SEEN) -> list[Place]:
        places = [
            place
            for place in history.cells
            if place.partner is None and history.log_speed(place) is not None
            if self._is_common(place)
        ]
        return places[:: math.ceil(len(places) / most) or 1]

    def _is_common(self, place: Place) -> bool:
        return bool(np.isfinite(self._column(place)[:, 0]).sum() >= _FEWEST_REFERENCES)

    def _column(self, place: Place) -> np.ndarray:
        if place not in self._columns:
            readings = [self._reading(*reference, place) for reference in self._references.items()]
            self._columns[place] = np.array(readings)
        return self._columns[place]

    def _reading(self, job: Workload, history: History, place: Place) -> tuple[float, float]:
        """Log speed less the prior's, and log power. Either is NaN if unknown."""
        speed = history.log_speed(place)
        if speed is None:
            return math.nan, math.nan
        power_w = history.cells[place].power_w or math.nan
        return speed - self._catalog.expected_log_speed((job, place)), math.log(power_w)

    def _identity(self, job: Workload) -> np.ndarray:
        family = self._families.get(family_of(job), -1)
        return np.array([family, log_batch_size(job), *name_vector(job.name)])


def _has_most(table: np.ndarray) -> np.ndarray:
    return np.isfinite(table[:, :, 0]).mean(1) > 0.7


def _signatures(table: np.ndarray, identities: np.ndarray, level_matters: bool) -> Signatures:
    speeds, powers = torch.from_numpy(table).unbind(2)
    # Taking out each setting's usual effect first keeps a gap from moving a workload's level.
    speeds = speeds - (speeds - speeds.nanmean(1, keepdim=True)).nanmean(0)
    level = speeds.nanmean(1)
    is_foreign = bool((level[-1] - level[:-1]).abs().min() > _FOREIGN_LEVEL)
    shape = (speeds - level[:, None]).nan_to_num(0).clamp(-2, 2)
    power = (powers - powers.nanmean(0)).nan_to_num(0).clamp(-2, 2)
    identity = torch.from_numpy(identities)
    return Signatures(level, shape, power, identity, level_matters and not is_foreign)


def _gaps(products: Tensor) -> Tensor:
    """Squared distances, from inner products."""
    return products.diagonal()[:, None] + products.diagonal() - 2 * products
