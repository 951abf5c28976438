"""Fits the kernels' parameters on small batches of related cells."""

import copy
import random
from collections import Counter

import torch
from torch import Tensor

from scheduler.estimation.data.catalog_index import SITE, CatalogIndex
from scheduler.estimation.data.points import JobColumn, PlaceColumn
from scheduler.estimation.gp.analogy import Analogies, AnalogyKernel
from scheduler.estimation.gp.kernels import Kernel, Quantity
from scheduler.estimation.gp.regression import TrainingSet, fitting_loss
from scheduler.estimation.gp.statistical import StatisticalModel
from scheduler.estimation.gp.targets import Cells
from scheduler.estimation.model import Model

STEPS = 60
BATCH_CELLS = 320
_LEARNING_RATE = 0.12
_MOST_LEARNT_GPUS = 64
_MOST_PAIR_SIDES = 2_000
# Sharing has the outliers; speed and power are mostly asked far from any cell.
_LEFT_OUT_SHARE = {Quantity.SPEED: 0.0, Quantity.POWER: 0.0, Quantity.SLOWDOWN: 0.6}


def fit_kernels(catalog: CatalogIndex, start: Model, seed: int) -> Model:
    """A model with kernels fitted from those of `start`, and no networks yet."""
    counts = Counter(
        place.gpu_type for _, history in catalog.workloads(SITE) for place in history.cells
    )
    gpus = tuple(sorted(name for name, _ in counts.most_common(_MOST_LEARNT_GPUS)))
    kernels = {name: kernel.copy_for(len(gpus)) for name, kernel in start.kernels.items()}
    model = Model(kernels, AnalogyKernel(), gpus, laws=start.laws)
    statistics = model.statistics(catalog)
    generator = torch.Generator().manual_seed(seed)
    for quantity, cells in statistics.cells.items():
        _fit(kernels[quantity], cells, generator)
    _fit_partner_correlation(kernels[Quantity.SLOWDOWN], statistics, gpus)
    _fit_analogies(model.analogy_kernel, catalog, random.Random(seed))
    return model


def _rate(step: int) -> float:
    return _LEARNING_RATE * min(1.0, 2 * (1 - step / STEPS))


def _fit_analogies(kernel: AnalogyKernel, catalog: CatalogIndex, rng: random.Random) -> None:
    analogies = Analogies(kernel, catalog)
    kernel.requires_grad_(True)
    optimiser = torch.optim.Adam(kernel.parameters(), betas=(0.8, 0.98), fused=True)
    for step in range(STEPS):
        loss = analogies.transfer_loss(rng)
        if loss is not None and loss.isfinite():
            optimiser.param_groups[0]["lr"] = _rate(step)
            optimiser.zero_grad()
            (loss + kernel.departures.square().sum() / 2).backward()
            optimiser.step()
    kernel.requires_grad_(False)


def _fit_partner_correlation(
    kernel: Kernel, statistics: StatisticalModel, gpus: tuple[str, ...]
) -> None:
    """Regress a job's residual in a pairing on its partner's, for each GPU type."""
    cells = statistics.cells[Quantity.SLOWDOWN]
    pairs = [
        (key, partner_side)
        for entry in statistics.catalog.workloads(SITE)
        for key in cells.keys(*entry)
        if key[1].gpus == 1
        and (partner_side := statistics.partner_side(key))
        and key[0] < partner_side[0]
    ]
    pairs = pairs[: _MOST_PAIR_SIDES // 2]
    if not pairs:
        return
    own, partners = (
        statistics.slowdown_residuals([key for pair in pairs for key in pair]).view(-1, 2).T
    )
    for number, gpu_type in enumerate(gpus, start=1):
        here = torch.tensor([key[1].gpu_type == gpu_type for key, _ in pairs])
        sum_of_squares = (own[here].square() + partners[here].square()).sum() / 2
        kernel.gpu_sympathy[number] = (own[here] * partners[here]).sum() / (sum_of_squares + 20)


def _fit(kernel: Kernel, cells: Cells, generator: torch.Generator) -> None:
    keys = [key for entry in cells.catalog.workloads(SITE) for key in cells.keys(*entry)]
    if len(keys) < 3:
        return
    training_set = cells.training_set(keys)
    centre = copy.deepcopy(kernel)
    kernel.requires_grad_(True)
    optimiser = torch.optim.Adam(kernel.parameters(), betas=(0.8, 0.98), fused=True)
    for step in range(STEPS):
        optimiser.param_groups[0]["lr"] = _rate(step)
        chosen = _related_cells(training_set, generator)
        values, noise = training_set.values[chosen], training_set.extra_noise[chosen]
        batch = TrainingSet(training_set.points.select(chosen), values, noise)
        # Cells of one Catalog are far from independent, so a batch counts for less than its share.
        weight = (len(keys) / len(chosen)) ** 0.5
        optimiser.zero_grad()
        loss = weight * fitting_loss(kernel, batch, _LEFT_OUT_SHARE[kernel.quantity])
        (loss + kernel.penalty(centre)).backward()
        optimiser.step()
    kernel.requires_grad_(False)


def _related_cells(training_set: TrainingSet, generator: torch.Generator) -> Tensor:
    """Some workloads at some places, so that a batch is a dense part of the matrix."""
    points = training_set.points

    def draw(labels: Tensor) -> Tensor:
        return torch.rand(int(labels.max()) + 1, generator=generator)[labels.long()]

    partner_family = points.places[points.place_index, len(PlaceColumn) + JobColumn.FAMILY]
    partner = points.places[points.place_index, len(PlaceColumn) + JobColumn.WORKLOAD]
    family = points.job_column(JobColumn.FAMILY)
    rank = torch.maximum(draw(family), draw(points.job_index) ** 2)
    if partner.any():
        rank = torch.maximum(rank, torch.maximum(draw(partner_family), draw(partner) ** 2))
        rank = rank * (1 + 2 * (points.place_column(PlaceColumn.LOG_GPUS) > 0))
    else:
        is_plain = points.places[:, [PlaceColumn.THROTTLE, PlaceColumn.LOG_GPUS]].sum(1) == 0
        rank = torch.maximum(rank, draw(points.place_index) * ~is_plain[points.place_index])
    return rank.argsort(stable=True)[:BATCH_CELLS]
