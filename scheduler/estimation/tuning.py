"""Fits the kernels' parameters by marginal likelihood, on small batches of related cells."""

from collections import Counter

import torch
from torch import Tensor

from scheduler.estimation.evidence import Cells
from scheduler.estimation.gaussian import Evidence, likelihood_loss
from scheduler.estimation.kernels import Kernel, Quantity
from scheduler.estimation.knowledge import SITE, Knowledge
from scheduler.estimation.model import untrained_kernels
from scheduler.estimation.points import JobColumn, PlaceColumn
from scheduler.estimation.statistical import Statistics

STEPS = 80
BATCH_CELLS = 320
_LEARNING_RATE = 0.12
_MOST_LEARNT_GPUS = 64


def fit_kernels(knowledge: Knowledge, seed: int) -> tuple[dict[Quantity, Kernel], tuple[str, ...]]:
    """Return the kernels, and the GPU types that have parameters of their own in them."""
    counts = Counter(
        place.gpu_type for _, history in knowledge.workloads(SITE) for place in history.cells
    )
    gpus = tuple(sorted(name for name, _ in counts.most_common(_MOST_LEARNT_GPUS)))
    kernels = untrained_kernels(len(gpus))
    statistics = Statistics.of(knowledge, kernels, gpus)
    generator = torch.Generator().manual_seed(seed)
    for cells in (statistics.speed_cells, statistics.power_cells, statistics.slowdown_cells):
        _fit(kernels[cells.quantity], cells, generator)
    return kernels, gpus


def _fit(kernel: Kernel, cells: Cells, generator: torch.Generator) -> None:
    keys = [key for entry in cells.knowledge.workloads(SITE) for key in cells.keys(*entry)]
    if len(keys) < 3:
        return
    evidence = cells.evidence(keys)
    kernel.requires_grad_(True)
    optimiser = torch.optim.Adam(kernel.parameters(), betas=(0.8, 0.98))
    for step in range(STEPS):
        optimiser.param_groups[0]["lr"] = _LEARNING_RATE * min(1.0, 2 * (1 - step / STEPS))
        chosen = _related_cells(evidence, generator)
        batch = Evidence(
            evidence.points.select(chosen), evidence.values[chosen], evidence.extra_noise[chosen]
        )
        # Cells of one Catalog are far from independent, so a batch counts for less than its share.
        weight = (len(keys) / len(chosen)) ** 0.5
        optimiser.zero_grad()
        (weight * likelihood_loss(kernel, batch) + kernel.penalty()).backward()
        optimiser.step()
    kernel.requires_grad_(False)


def _related_cells(evidence: Evidence, generator: torch.Generator) -> Tensor:
    """Some workloads at some places, so that a batch holds rows and columns and not scatter."""
    points = evidence.points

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
