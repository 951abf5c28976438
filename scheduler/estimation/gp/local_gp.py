"""A Gaussian process for one quantity, at a cost that does not grow with the Catalog.

A query is conditioned on four blocks of bounded size: a base that represents the whole site, the
rest of the query's family at the site, the site's new cells with a sample of the project's, and the
rest of the query's family and of its siblings in the project.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass
from itertools import islice

import torch
from torch import Tensor

from scheduler.catalog import Workload
from scheduler.estimation.data.catalog_index import SITE, Family, batch_distance, family_of
from scheduler.estimation.data.history import Change
from scheduler.estimation.data.points import Points
from scheduler.estimation.data.priors import Key
from scheduler.estimation.gp import neighbours
from scheduler.estimation.gp.kernels import Kernel, Quantity
from scheduler.estimation.gp.regression import Block, condition
from scheduler.estimation.gp.targets import Cells, representative

BASE_CELLS = 512
FAMILY_CELLS = 352
LIVE_CELLS = 128
PROJECT_CELLS = 192
RELATIVE_CELLS = 96
_BATCH = 2048
_WARM_WORKLOADS = 64


@dataclass(frozen=True, slots=True)
class Prediction:
    """Log values. The variance is that of a new measurement."""

    mean: Tensor
    variance: Tensor
    neighbours: Tensor


class LocalGP:
    def __init__(self, kernel: Kernel, cells: Cells, parent: "LocalGP | None" = None) -> None:
        """`parent` is a process on a wider view of the Catalog, whose blocks may be reused."""
        self._kernel = kernel
        self._cells = cells
        self._catalog = cells.catalog
        self._families: dict[Family, dict[Hashable, list[Block]]] = defaultdict(dict)
        self._chains: dict[str, dict[Hashable, list[Block]]] = defaultdict(dict)
        self._samples: dict[str, tuple[int, list[Key]]] = dict(parent._samples) if parent else {}
        self._noise: dict[Key, float] = {}
        if parent is None:
            keys = self._keys_of(workload for workload, _ in self._catalog.workloads(SITE))
            self._new: dict[Key, None] = {}
            self._base_keys = dict.fromkeys(representative(list(keys), BASE_CELLS))
        else:
            self._new = dict.fromkeys(filter(self._is_visible, parent._new))
            self._base_keys = dict.fromkeys(filter(self._is_visible, parent._base_keys))
        if parent and len(parent._base_keys) == len(self._base_keys):
            self._base: list[Block] = parent._base
        else:
            self._base = self._extend([], self._current(self._base_keys))

    def note(self, key: Key, change: Change) -> None:
        """Take in a cell that has changed."""
        workload, _ = key
        if workload.scope:
            self._chains.pop(workload.scope, None)
            if len(self._samples.get(workload.scope, (0, ()))[1]) < PROJECT_CELLS:
                self._samples.pop(workload.scope, None)
            return
        self._chains.clear()
        if change is Change.NEW_PLACE and key not in self._base_keys:
            self._new[key] = None
        elif key not in self._new:
            self._families.pop(family_of(workload), None)

    def warm_up(self) -> None:
        """Condition on the site's families now, so that no query of theirs has to."""
        layout = (1, False) if self._cells.quantity is Quantity.SLOWDOWN else None
        for workload, _ in islice(self._catalog.workloads(SITE), _WARM_WORKLOADS):
            self._family_chain(workload, layout)

    def predict(self, keys: Sequence[Key]) -> Prediction:
        parts = [self._predict(keys[at : at + _BATCH]) for at in range(0, len(keys) or 1, _BATCH)]
        return Prediction(*(torch.cat(columns) for columns in zip(*parts, strict=True)))

    def standardised_residuals(self, keys: Sequence[Key]) -> Tensor:
        """How far each of these cells is from what the others predict, in standard deviations."""
        predicted = self.predict(keys)
        training_set = self._cells.training_set(keys)
        priors = torch.tensor([self._cells.prior(key) for key in keys], dtype=torch.float64)
        residuals = training_set.values + priors - predicted.mean
        usual_noise = self._kernel.noise_variance(training_set.points)
        noise = torch.tensor([self._noise.get(key, math.inf) for key in keys], dtype=torch.float64)
        # A cell pulls the process towards itself by this share, which is undone here.
        latent_variance = (predicted.variance - usual_noise).clamp(min=0)
        pull = (latent_variance / noise).clamp(max=0.95)
        return residuals / (1 - pull) / (latent_variance / (1 - pull) + usual_noise).sqrt()

    def _predict(self, keys: Sequence[Key]) -> tuple[Tensor, Tensor, Tensor]:
        mean = torch.tensor([self._cells.prior(key) for key in keys], dtype=torch.float64)
        if not keys:
            return mean, mean, neighbours.none(0)
        points = self._cells.encoder.points(keys)
        prior_variance = self._kernel.variance(points)
        variance = prior_variance + self._kernel.noise_variance(points)
        nothing = torch.zeros(len(keys), 0, dtype=torch.float64)
        covariance, projected = self._project(points, self._base, nothing, nothing)
        residual_mean = torch.zeros_like(mean)
        found = neighbours.none(len(keys))
        has_neighbours = self._cells.quantity is not Quantity.POWER
        for chain, numbers in self._groups(keys):
            chosen = torch.tensor(numbers)
            covariances, whitened = self._project(
                points.select(chosen),
                chain[len(self._base) :],
                covariance[chosen],
                projected[chosen],
            )
            residual_mean[chosen] = whitened @ torch.cat([block.whitened for block in chain])
            variance[chosen] -= whitened.square().sum(1)
            if has_neighbours:
                found[chosen] = neighbours.find(chain, points, chosen, covariances)
        if has_neighbours:
            found = neighbours.describe(found, points, residual_mean, prior_variance)
        return mean + residual_mean, variance.clamp(min=1e-4), found

    def _project(
        self, points: Points, blocks: list[Block], covariance: Tensor, projected: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Extend the points' covariances, plain and whitened, with further blocks."""
        for block in blocks:
            more = self._kernel(points, block.points)
            projected = torch.cat([projected, block.project(more, projected)], dim=1)
            covariance = torch.cat([covariance, more], dim=1)
        return covariance, projected

    def _groups(self, keys: Sequence[Key]) -> list[tuple[list[Block], list[int]]]:
        by_job: dict[tuple[Workload, Hashable], list[int]] = defaultdict(list)
        is_shared = self._cells.quantity is Quantity.SLOWDOWN
        for number, (workload, place) in enumerate(keys):
            by_job[workload, (place.gpus, place.spread) if is_shared else None].append(number)
        groups: dict[int, tuple[list[Block], list[int]]] = {}
        for (workload, layout), numbers in by_job.items():
            if chain := self._chain(workload, layout):
                groups.setdefault(id(chain), (chain, []))[1].extend(numbers)
        return list(groups.values())

    def _chain(self, workload: Workload, layout: Hashable) -> list[Block]:
        chains = self._chains[workload.scope]
        if (workload, layout) not in chains:
            chain = self._family_chain(workload, layout)
            shared = self._new_keys(workload) + self._sample(workload.scope)
            # Workloads that end up with the same cells share one chain, and one query.
            for keys in (tuple(shared), self._relative_keys(workload, set(shared))):
                if (id(chain), keys) not in chains:
                    chains[id(chain), keys] = self._extend(chain, self._current(keys))
                chain = chains[id(chain), keys]
            chains[workload, layout] = chain
        return chains[workload, layout]

    def _family_chain(self, workload: Workload, layout: Hashable) -> list[Block]:
        family = family_of(workload)
        if not self._catalog.is_timed(SITE, family):
            family = next((each.family for each in self._catalog.siblings(SITE, family)), family)
        known = self._families[family]
        own = (layout, workload.batch_size)
        if layout not in known and own not in known:
            keys = (
                key
                for key in self._keys_of(self._nearest_first(SITE, family, workload))
                if key not in self._base_keys and key not in self._new
                if layout in (None, (key[1].gpus, key[1].spread))
            )
            nearest = list(islice(keys, FAMILY_CELLS + 1))
            is_cut_off = len(nearest) > FAMILY_CELLS
            known[own if is_cut_off else layout] = self._extend(self._base, nearest)
        return known[own] if own in known else known[layout]

    def _new_keys(self, workload: Workload) -> list[Key]:
        """The site's new cells: all if they are few, else the nearest."""
        new = list(reversed(self._new))
        if len(new) > LIVE_CELLS:
            family = family_of(workload)
            new.sort(key=lambda key: (family_of(key[0]) != family, key[0] != workload))
        return new[:LIVE_CELLS]

    def _sample(self, scope: str) -> list[Key]:
        """A project's cells: all if they are few, else a sample kept for one generation."""
        if scope == SITE:
            return []
        generation = self._catalog.generation(scope)
        if scope not in self._samples or self._samples[scope][0] != generation:
            keys = list(self._keys_of(job for job, _ in self._catalog.workloads(scope)))
            # A workload's only cell tells its own level, and nothing about any other family.
            counts = Counter(family_of(job) for job, _ in keys)
            if len(keys) > PROJECT_CELLS and self._cells.quantity is Quantity.SPEED:
                keys = [key for key in keys if counts[family_of(key[0])] > 1]
            self._samples[scope] = generation, representative(keys, PROJECT_CELLS)
        return self._samples[scope][1]

    def _relative_keys(self, workload: Workload, taken: set[Key]) -> tuple[Key, ...]:
        """The project's other cells of this family, and then of the variants most like it."""
        if workload.scope == SITE:
            return ()
        own = family_of(workload)
        families = [own, *(each.family for each in self._catalog.siblings(workload.scope, own))]
        jobs = (
            job for each in families for job in self._nearest_first(workload.scope, each, workload)
        )
        return tuple(
            islice((key for key in self._keys_of(jobs) if key not in taken), RELATIVE_CELLS)
        )

    def _nearest_first(self, scope: str, family: Family, workload: Workload) -> list[Workload]:
        members = (job for job, _ in self._catalog.members(scope, family))
        return sorted(members, key=lambda job: batch_distance(job, workload))

    def _keys_of(self, workloads: Iterable[Workload]) -> Iterable[Key]:
        for workload in workloads:
            if history := self._catalog.history(workload):
                yield from reversed(self._cells.keys(workload, history))

    def _current(self, keys: Iterable[Key]) -> list[Key]:
        """Those keys that are still cells of this quantity."""
        listed = list(keys)
        cells = set(self._keys_of({workload for workload, _ in listed}))
        return [key for key in listed if key in cells]

    def _is_visible(self, key: Key) -> bool:
        return not self._catalog.hidden.intersection((key[0], key[1].partner))

    def _extend(self, chain: list[Block], keys: Sequence[Key]) -> list[Block]:
        if not keys:
            return chain
        block = condition(self._kernel, chain, self._cells.training_set(keys))
        # A project's cells come last. What they imply about the site's must stay with the project.
        noises = zip(keys, block.noise_variance.tolist(), strict=True)
        self._noise.update(pair for pair in noises if pair[0][0].scope == keys[-1][0].scope)
        return [*chain, block]
