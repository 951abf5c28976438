"""Turns workloads and places into the tables that the kernels read."""

import copy
import math
from collections.abc import Sequence
from dataclasses import dataclass
from enum import IntEnum

import numpy as np
import torch
from torch import Tensor

from scheduler.catalog import Workload
from scheduler.estimation.data.catalog_index import SITE, CatalogIndex, family_of, seen_from
from scheduler.estimation.data.names import NAME_BUCKETS, name_vector
from scheduler.estimation.data.priors import Key, Place
from scheduler.estimation.data.sharing_features import SharingFeatures
from scheduler.estimation.data.workload_features import FeatureStore


class JobColumn(IntEnum):
    """The first six are categorical: compare them only for equality.

    After the last column come the word vectors of the model's name and of the variant.
    """

    SCALE = 0
    UNIT = 1
    FAMILY = 2
    WORKLOAD = 3
    PROJECT_COPY = 4
    MODEL = 5
    BATCH = 6
    SPEED = 7
    POWER = 8
    HAS_SPEED = 9
    HAS_POWER = 10


class PlaceColumn(IntEnum):
    """After the last column come the partner's job columns."""

    GPU = 0
    LEARNT_GPU = 1
    GPU_SPEED = 2
    CATALOG_SHARE = 3
    IS_UNKNOWN_GPU = 4
    THROTTLE = 5
    LOG_GPUS = 6
    SPREAD = 7
    TENSOR_GAIN = 8
    SAME_FAMILY = 9
    SLOWDOWN_CAUSED = 10
    SLOWDOWN_SUFFERED = 11
    HAS_SHARING_FEATURES = 12


@dataclass(frozen=True, slots=True)
class Points:
    """Cells as indices into a table of distinct jobs and one of distinct places."""

    jobs: Tensor
    places: Tensor
    job_index: Tensor
    place_index: Tensor

    def __len__(self) -> int:
        return len(self.job_index)

    def select(self, chosen: Tensor) -> "Points":
        jobs, job_index = self.job_index[chosen].unique(return_inverse=True)
        places, place_index = self.place_index[chosen].unique(return_inverse=True)
        return Points(self.jobs[jobs], self.places[places], job_index, place_index)

    def job_column(self, column: JobColumn) -> Tensor:
        return self.jobs[self.job_index, column]

    def place_column(self, column: PlaceColumn) -> Tensor:
        return self.places[self.place_index, column]

    def summary(self) -> Tensor:
        """Per cell: the workload, its family, the GPU, the partner, its family, and the batch."""
        jobs = self.jobs[:, [JobColumn.WORKLOAD, JobColumn.FAMILY, JobColumn.BATCH]][self.job_index]
        partner = [len(PlaceColumn) + column for column in (JobColumn.WORKLOAD, JobColumn.FAMILY)]
        places = self.places[:, [PlaceColumn.GPU, *partner]][self.place_index]
        return torch.cat([jobs[:, :2], places, jobs[:, 2:]], dim=1)


class Encoder:
    """Makes `Points`. `learnt_gpus` are the types for which the kernels have parameters."""

    def __init__(
        self, catalog: CatalogIndex, features: FeatureStore, learnt_gpus: Sequence[str]
    ) -> None:
        self.catalog = catalog
        self.features = features
        self._learnt = {name: number for number, name in enumerate(learnt_gpus, start=1)}
        self._sharing_features = SharingFeatures(catalog)
        self._labels: dict[object, int] = {}
        self._models: dict[str, int] = {}
        self._columns: dict[tuple[object, ...], list[float]] = {}
        self._site_gpus = {
            place.gpu_type
            for _, history in catalog.workloads(SITE)
            for place, cell in history.cells.items()
            if cell.runs
        }
        ratings = [self._rating(name) for name in sorted(self._site_gpus)] or [(0.0, 0.0)]
        self._mean_speed, self._mean_gain = np.mean(ratings, axis=0).tolist()

    def without(self, catalog: CatalogIndex) -> "Encoder":
        """The same labels, for a view of the Catalog that hides a workload."""
        view = copy.copy(self)
        view.catalog, view.features = catalog, self.features.without(catalog)
        return view

    def points(self, keys: Sequence[Key]) -> Points:
        jobs: dict[Workload, int] = {}
        places: dict[tuple[Place, str, bool], int] = {}
        job_index, place_index = [], []
        for workload, place in keys:
            same_family = place.partner is not None and family_of(place.partner) == family_of(
                workload
            )
            job_index.append(jobs.setdefault(workload, len(jobs)))
            place_index.append(places.setdefault((place, workload.scope, same_family), len(places)))
        columns: dict[Workload | None, list[float]] = {None: [0.0] * len(JobColumn)}
        place_rows = []
        for place, scope, same_family in places:
            partner = place.partner and seen_from(scope, place.partner)
            if partner and partner not in columns:
                columns[partner] = self._job_columns(partner)
            sharing = [0.0, 0.0, 0.0]
            if partner:
                sharing = self._sharing_features.of(partner, place.gpu_type, self.catalog)
            if (alone := place[:-1]) not in self._columns:
                self._columns[alone] = self._place_columns(place)
            place_rows.append([*self._columns[alone], same_family, *sharing, *columns[partner]])
        job_rows = np.array([self._job_columns(job) for job in jobs]).reshape(-1, len(JobColumn))
        words = [name_vector(name) for job in jobs for name in family_of(job)]
        names = np.array(words).reshape(-1, 2 * NAME_BUCKETS)
        width = len(PlaceColumn) + len(JobColumn)
        return Points(
            torch.from_numpy(np.hstack([job_rows, names])),
            torch.from_numpy(np.array(place_rows, dtype=float).reshape(-1, width)),
            torch.tensor(job_index, dtype=torch.long),
            torch.tensor(place_index, dtype=torch.long),
        )

    def learnt_gpu(self, gpu_type: str) -> int:
        return self._learnt.get(gpu_type, 0)

    def _label(self, name: object) -> int:
        return self._labels.setdefault(name, len(self._labels) + 1)

    def _job_columns(self, workload: Workload) -> list[float]:
        features = self.features[workload]
        # A project's own runs may differ from the site's: other code, other data, other hosts.
        family = family_of(workload)
        is_copy = bool(workload.scope and self.catalog.timed(workload))
        is_copy = is_copy and self.catalog.is_timed(SITE, family)
        return [
            self._label(("scale", features.scale.name)),
            self._label(("unit", features.scale.unit)),
            self._label(("family", family)),
            self._label((family, workload.batch_size)),
            self._label(workload) if is_copy else 0,
            self._models.setdefault(workload.model, len(self._models)),
            features.batch,
            features.speed or 0.0,
            features.power or 0.0,
            features.speed is not None,
            features.power is not None,
        ]

    def _rating(self, gpu_type: str) -> tuple[float, float]:
        """The type's usual log speed, and what tensor cores add to it beyond what a V100's do."""
        priors = self.catalog.priors
        gpu = priors.gpu(gpu_type)
        return priors.log_card_speed(gpu), priors.laws.compute * (gpu.log_tensor - gpu.log_fp32)

    def _place_columns(self, place: Place) -> list[float]:
        priors = self.catalog.priors
        gpu = priors.gpu(place.gpu_type)
        speed, gain = self._rating(place.gpu_type)
        is_in_catalog = place.gpu_type in self._site_gpus
        return [
            self._label(("gpu", place.gpu_type)),
            self.learnt_gpu(place.gpu_type),
            speed - self._mean_speed if gpu.is_rated else 0.0,
            1 / len(self._site_gpus) if is_in_catalog and len(self._site_gpus) > 1 else 0.0,
            not gpu.is_rated and not is_in_catalog,
            priors.throttle(place),
            math.log(place.gpus),
            place.spread,
            gain - self._mean_gain if gpu.is_rated else 0.0,
        ]
