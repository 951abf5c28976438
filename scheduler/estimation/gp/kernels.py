"""The covariance functions between cells, and their parameters.

A kernel is a weighted sum of products: each way in which two jobs can be alike, times each way in
which two places can be. Training learns the weights; the defaults serve an untrained system.
"""

import math
from enum import StrEnum

import torch
from torch import Tensor, nn

from scheduler.estimation.data.names import NAME_BUCKETS
from scheduler.estimation.data.points import JobColumn as Job
from scheduler.estimation.data.points import PlaceColumn as Where
from scheduler.estimation.data.points import Points
from scheduler.estimation.gp import similarity
from scheduler.estimation.gp.similarity import Array

# So large that a scale's level is learnt from its own rows and from nothing else.
SCALE_VARIANCE = 9.0
_LEAST_NOISE = 0.01
_WORDS = slice(len(Job), len(Job) + NAME_BUCKETS), slice(len(Job) + NAME_BUCKETS, None)


class Quantity(StrEnum):
    SPEED = "speed"
    POWER = "power"
    SLOWDOWN = "slowdown"


# Default standard deviations, in log units. Rows are the terms of `job_terms`. A zero stays zero:
# the features come from a workload's level, so they must not be used to explain that level.
# fmt: off
_SPEED = (
    # any  gpu:speed,name  limit,by gpu  count,by gpu  spread
    (0.00, 0.25, 0.15,     0.25, 0.20,   0.15, 0.08,   0.30),  # any two jobs
    (0.25, 0.06, 0.03,     0.06, 0.03,   0.04, 0.02,   0.05),  # relative batch size
    (0.00, 0.10, 0.05,     0.08, 0.04,   0.06, 0.03,   0.10),  # speed
    (0.00, 0.10, 0.05,     0.12, 0.06,   0.04, 0.02,   0.04),  # power
    (0.00, 0.10, 0.05,     0.05, 0.03,   0.05, 0.03,   0.05),  # name
    (0.00, 0.20, 0.10,     0.10, 0.05,   0.10, 0.05,   0.20),  # family, and its siblings
    (0.20, 0.05, 0.03,     0.04, 0.02,   0.03, 0.02,   0.04),  # family, batch size as a line
    (0.25, 0.10, 0.06,     0.08, 0.04,   0.06, 0.04,   0.08),  # family, near batch size
    (0.05, 0.04, 0.04,     0.04, 0.03,   0.03, 0.03,   0.04),  # workload
)
_POWER = (
    (0.20, 0.10, 0.10,     0.10, 0.06,   0.05, 0.03,   0.10),
    (0.06, 0.03, 0.02,     0.04, 0.02,   0.02, 0.02,   0.02),
    (0.06, 0.04, 0.03,     0.04, 0.02,   0.02, 0.02,   0.03),
    (0.00, 0.06, 0.04,     0.15, 0.04,   0.02, 0.02,   0.03),
    (0.08, 0.04, 0.03,     0.04, 0.02,   0.02, 0.02,   0.03),
    (0.35, 0.08, 0.06,     0.08, 0.03,   0.05, 0.03,   0.08),
    (0.06, 0.03, 0.02,     0.03, 0.02,   0.02, 0.02,   0.02),
    (0.20, 0.05, 0.04,     0.06, 0.03,   0.03, 0.02,   0.03),
    (0.04, 0.02, 0.03,     0.03, 0.02,   0.02, 0.02,   0.02),
)
_SLOWDOWN = (
    # Partners: any, similar speed, one family, near batch size, the same, of the job's family,
    # similar sharing features. First on any GPUs, then on the same GPUs.
    (0.15, 0.08, 0.06, 0.06, 0.02, 0.04, 0.08,   0.10, 0.05, 0.05, 0.05, 0.02, 0.04, 0.05),
    (0.03, 0.01, 0.01, 0.01, 0.01, 0.01, 0.01,   0.02, 0.01, 0.01, 0.01, 0.01, 0.01, 0.01),
    (0.05, 0.03, 0.02, 0.02, 0.01, 0.02, 0.03,   0.04, 0.02, 0.02, 0.02, 0.01, 0.02, 0.02),
    (0.08, 0.03, 0.02, 0.02, 0.01, 0.02, 0.03,   0.03, 0.02, 0.02, 0.02, 0.01, 0.02, 0.02),
    (0.03, 0.01, 0.01, 0.01, 0.01, 0.01, 0.01,   0.02, 0.01, 0.01, 0.01, 0.01, 0.01, 0.01),
    (0.08, 0.03, 0.04, 0.03, 0.01, 0.04, 0.03,   0.06, 0.03, 0.05, 0.03, 0.01, 0.04, 0.03),
    (0.02, 0.01, 0.01, 0.01, 0.01, 0.01, 0.01,   0.02, 0.01, 0.01, 0.01, 0.01, 0.01, 0.01),
    (0.06, 0.02, 0.03, 0.03, 0.01, 0.02, 0.02,   0.05, 0.02, 0.04, 0.04, 0.01, 0.02, 0.02),
    (0.03, 0.01, 0.01, 0.01, 0.01, 0.01, 0.01,   0.04, 0.02, 0.02, 0.02, 0.01, 0.02, 0.02),
)
# Never learnt: how a project's runs depart from the site's, for the same workload.
_PROJECT_COPY = {
    Quantity.SPEED: (0.6, 0.06, 0.03, 0.03, 0.02, 0.04, 0.02, 0.05),
    Quantity.POWER: (0.2, 0.03, 0.02, 0.05, 0.02, 0.02, 0.02, 0.02),
    Quantity.SLOWDOWN: (0.06, *[0.01] * 6, 0.03, *[0.01] * 6),
}
# fmt: on
_DEFAULTS = {Quantity.SPEED: _SPEED, Quantity.POWER: _POWER, Quantity.SLOWDOWN: _SLOWDOWN}
_LENGTHS = {
    "any_batch": 3.0,
    "speed": 1.2,
    "power": 0.5,
    "batch": 2.0,
    "throttle": 0.8,
    "count": 1.5,
    "partner_speed": 1.2,
    "partner_batch": 2.0,
    "caused": 0.3,
    "suffered": 0.3,
}
_DEFAULT_NOISE = 0.03
_PRIOR_SPREADS = {
    "terms": 0.6,
    "job_terms": 0.6,
    "place_terms": 0.6,
    "lengths": 0.5,
    "noise": 0.7,
    "gpu_amplitudes": 0.5,
    "gpu_speeds": 0.4,
    "gpu_noise": 0.4,
    "gpu_job_terms": 0.4,
    "gpu_partner_terms": 0.4,
}


class Kernel(nn.Module):
    """Every parameter is a departure from the default, so all zeros is the untrained kernel."""

    gpu_sympathy: Tensor

    def __init__(self, quantity: Quantity, learnt_gpus: int) -> None:
        super().__init__()
        self.quantity = quantity
        defaults = torch.tensor(_DEFAULTS[quantity], dtype=torch.float64)
        level = [math.sqrt(SCALE_VARIANCE) * (quantity is Quantity.SPEED)]
        level += [0.0] * (defaults.shape[1] - 1)
        fixed = torch.tensor([_PROJECT_COPY[quantity], level], dtype=torch.float64)
        lengths = torch.tensor(list(_LENGTHS.values()), dtype=torch.float64)
        rows, columns = defaults.shape
        self.terms = _zeros(rows, columns)
        self.job_terms = _zeros(rows, 1)
        self.place_terms = _zeros(1, columns)
        self.lengths = _zeros(len(_LENGTHS))
        self.noise = _zeros(1)
        # The first of each stands for every type without parameters of its own.
        self.gpu_amplitudes = _zeros(learnt_gpus + 1)
        self.gpu_speeds = _zeros(learnt_gpus + 1)
        self.gpu_noise = _zeros(learnt_gpus + 1)
        self.gpu_job_terms = _zeros(rows + len(fixed), learnt_gpus + 1)
        self.gpu_partner_terms = _zeros(columns // 2, learnt_gpus + 1)
        # The correlation of two partners' residuals, fitted in closed form. Saved models store
        # this and the parameters above under these names.
        self.register_buffer("gpu_sympathy", torch.zeros(learnt_gpus + 1, dtype=torch.float64))
        self._tensors: dict[str, Tensor] = dict(self.named_parameters())
        self._tensors |= {"defaults": defaults, "fixed": fixed, "default_lengths": lengths}
        # These share their memory with the parameters, so they follow training and loading.
        self._views = {name: each.detach().numpy() for name, each in self._tensors.items()}

    def copy_for(self, learnt_gpus: int) -> "Kernel":
        """A copy in which this many types start as a type without parameters of its own does."""
        copy = Kernel(self.quantity, learnt_gpus).requires_grad_(False)
        for name, values in self.named_parameters():
            copy.get_parameter(name).copy_(values[..., :1] if name.startswith("gpu_") else values)
        return copy

    def penalty(self, centre: "Kernel") -> Tensor:
        """Minus the log prior: what keeps a small Catalog's parameters near those it began with."""
        squares = (
            ((self._tensors[name] - centre._tensors[name]) / spread).square().sum()
            for name, spread in _PRIOR_SPREADS.items()
        )
        return sum(squares) / torch.tensor(2)

    def forward(self, left: Points, right: Points) -> Tensor:
        """The covariance of every left cell with every right one."""
        a_jobs, b_jobs, a_places, b_places = self._arrays(
            left.jobs, right.jobs, left.places, right.places
        )
        names, variants = (a_jobs[:, words] @ b_jobs[:, words].T for words in _WORDS)
        jobs, places = self._factors(
            (a_jobs.T[:, :, None], b_jobs.T[:, None, :], names, variants),
            (a_places.T[:, :, None], b_places.T[:, None, :]),
        )
        if jobs[0].numel() * places[0].numel() < 8 * len(left) * len(right):
            return _combine_on_grid(jobs, places, left, right)
        total = torch.zeros(len(left), len(right), dtype=torch.float64)
        for job_term, place_term in zip(jobs, places, strict=True):
            job_part = job_term.index_select(1, right.job_index).index_select(0, left.job_index)
            place_part = place_term.index_select(1, right.place_index)
            total.addcmul_(job_part, place_part.index_select(0, left.place_index))
        return total

    def variance(self, points: Points) -> Tensor:
        job_table, place_table = self._arrays(points.jobs.T, points.places.T)
        ones = job_table[0] * 0 + 1
        jobs, places = self._factors((job_table, job_table, ones, ones), (place_table, place_table))
        return (jobs[:, points.job_index] * places[:, points.place_index]).sum(0)

    def noise_variance(self, points: Points) -> Tensor:
        departure = self.noise + self.gpu_amplitudes + self.gpu_noise
        by_gpu = _LEAST_NOISE**2 + (_DEFAULT_NOISE * departure.exp()).square()
        return by_gpu[points.place_column(Where.LEARNT_GPU).long()]

    def _arrays(self, *tensors: Tensor) -> list[Array]:
        return [each if self.noise.requires_grad else each.numpy() for each in tensors]

    def _factors(
        self, jobs: tuple[Array, Array, Array, Array], places: tuple[Array, Array]
    ) -> tuple[Tensor, Tensor]:
        """Two stacks of small matrices, over jobs and over places, with the weights folded in."""
        learnt = self._tensors if self.noise.requires_grad else self._views
        xp = similarity.library(learnt["terms"])
        lengths = dict(
            zip(_LENGTHS, learnt["default_lengths"] * xp.exp(learnt["lengths"]), strict=True)
        )
        departures = learnt["terms"] + learnt["job_terms"] + learnt["place_terms"]
        weights = xp.concatenate([learnt["defaults"] * xp.exp(departures), learnt["fixed"]]) ** 2
        job_terms = similarity.job_terms(*jobs, lengths)
        if self.quantity is Quantity.SLOWDOWN:
            place_terms = similarity.weighted_sharing_terms(*places, lengths, learnt, weights)
        else:
            job_terms = similarity.mix(weights.T, job_terms)
            place_terms = similarity.alone_terms(*places, lengths, learnt)
        return torch.as_tensor(job_terms), torch.as_tensor(place_terms)


def _combine_on_grid(jobs: Tensor, places: Tensor, left: Points, right: Points) -> Tensor:
    """One matrix product for every pairing of jobs and places: quicker where most are wanted."""
    grid = jobs.flatten(1).T @ places.flatten(1)
    place_pairs = places[0].numel()
    rows = left.job_index * (len(right.jobs) * place_pairs) + left.place_index * len(right.places)
    columns = right.job_index * place_pairs + right.place_index
    return grid.take(rows[:, None] + columns)


def _zeros(*shape: int) -> nn.Parameter:
    return nn.Parameter(torch.zeros(shape, dtype=torch.float64))
