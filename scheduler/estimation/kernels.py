"""How alike two cells are expected to be: the covariance functions and their parameters.

A kernel is a weighted sum of products: each way in which two jobs can be alike, times each way in
which two places can be. Training learns the weights; the defaults serve an untrained system.
"""

import math
from enum import StrEnum

import torch
from torch import Tensor, nn

from scheduler.estimation.points import JobColumn as Job
from scheduler.estimation.points import PlaceColumn as Where
from scheduler.estimation.points import Points

# So large that a scale's level is learnt from its own rows and from nothing else.
SCALE_VARIANCE = 9.0
_LEAST_NOISE = 0.01


class Quantity(StrEnum):
    SPEED = "speed"
    POWER = "power"
    SLOWDOWN = "slowdown"


# Default standard deviations, in log units. Rows are the terms of `_job_terms`. A zero stays zero:
# the traits come from a workload's level, so they must not be used to explain that level.
# fmt: off
_SPEED = (
    # any  gpu:speed,name  limit,by gpu  count,by gpu  spread
    (0.00, 0.25, 0.15,     0.25, 0.20,   0.15, 0.08,   0.30),  # any two jobs
    (0.25, 0.06, 0.03,     0.06, 0.03,   0.04, 0.02,   0.05),  # relative batch size
    (0.00, 0.10, 0.05,     0.08, 0.04,   0.06, 0.03,   0.10),  # speed
    (0.00, 0.10, 0.05,     0.12, 0.06,   0.04, 0.02,   0.04),  # power
    (0.00, 0.10, 0.05,     0.05, 0.03,   0.05, 0.03,   0.05),  # name
    (0.00, 0.20, 0.10,     0.10, 0.05,   0.10, 0.05,   0.20),  # family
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
    (0.20, 0.08, 0.06,     0.08, 0.03,   0.05, 0.03,   0.08),
    (0.06, 0.03, 0.02,     0.03, 0.02,   0.02, 0.02,   0.02),
    (0.12, 0.05, 0.04,     0.06, 0.03,   0.03, 0.02,   0.03),
    (0.04, 0.02, 0.03,     0.03, 0.02,   0.02, 0.02,   0.02),
)
_SLOWDOWN = (
    # Partners: any, like in speed, one family, near batch size, the same, kin to the job, like in
    # manners. First on any GPUs, then on the same GPUs.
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
_VARIANT = {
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


class Kernel(nn.Module):
    """Every parameter is a departure from the default, so all zeros is the untrained kernel."""

    gpu_sympathy: Tensor

    def __init__(self, quantity: Quantity, learnt_gpus: int) -> None:
        super().__init__()
        self.quantity = quantity
        self._defaults = torch.tensor(_DEFAULTS[quantity], dtype=torch.float64)
        level = [math.sqrt(SCALE_VARIANCE) * (quantity is Quantity.SPEED)]
        level += [0.0] * (self._defaults.shape[1] - 1)
        self._fixed = torch.tensor([_VARIANT[quantity], level], dtype=torch.float64)
        self._lengths = torch.tensor(list(_LENGTHS.values()), dtype=torch.float64)
        rows, columns = self._defaults.shape
        self.terms = _zeros(rows, columns)
        self.job_terms = _zeros(rows, 1)
        self.place_terms = _zeros(1, columns)
        self.lengths = _zeros(len(_LENGTHS))
        self.noise = _zeros(1)
        # The first of each stands for every type without parameters of its own.
        self.gpu_amplitudes = _zeros(learnt_gpus + 1)
        self.gpu_speeds = _zeros(learnt_gpus + 1)
        self.gpu_noise = _zeros(learnt_gpus + 1)
        self.gpu_job_terms = _zeros(rows + len(self._fixed), learnt_gpus + 1)
        self.gpu_partner_terms = _zeros(columns // 2, learnt_gpus + 1)
        # How much of the partner's surprise in a pairing the job shares. Not fitted by gradient.
        self.register_buffer("gpu_sympathy", torch.zeros(learnt_gpus + 1, dtype=torch.float64))

    def penalty(self) -> Tensor:
        """Minus the log prior: what keeps a small Catalog's parameters near the defaults."""
        spreads = (
            (self.terms, 0.6),
            (self.job_terms, 0.6),
            (self.place_terms, 0.6),
            (self.lengths, 0.5),
            (self.noise, 0.7),
            (self.gpu_amplitudes, 0.5),
            (self.gpu_speeds, 0.4),
            (self.gpu_noise, 0.4),
            (self.gpu_job_terms, 0.4),
            (self.gpu_partner_terms, 0.4),
        )
        return sum(((values / spread) ** 2).sum() for values, spread in spreads) / torch.tensor(2)

    def forward(self, left: Points, right: Points) -> Tensor:
        """The covariance of every left cell with every right one."""
        jobs, places = self._factors(_Pairs(left, right))
        cells = len(left) * len(right)
        if jobs[0].numel() * places[0].numel() < 8 * cells:
            return _combine_on_grid(jobs, places, left, right)
        total = torch.zeros(len(left), len(right), dtype=torch.float64)
        for job_term, place_term in zip(jobs, places, strict=True):
            job_part = job_term.index_select(1, right.job_index).index_select(0, left.job_index)
            place_part = place_term.index_select(1, right.place_index)
            total.addcmul_(job_part, place_part.index_select(0, left.place_index))
        return total

    def variance(self, points: Points) -> Tensor:
        jobs, places = self._factors(_Pairs(points, None))
        return (jobs[:, points.job_index] * places[:, points.place_index]).sum(0)

    def noise_variance(self, points: Points) -> Tensor:
        gpu = points.place_column(Where.LEARNT_GPU).long()
        departure = self.noise + self.gpu_amplitudes[gpu] + self.gpu_noise[gpu]
        return _LEAST_NOISE**2 + (_DEFAULT_NOISE * departure.exp()) ** 2

    def _factors(self, pairs: "_Pairs") -> tuple[Tensor, Tensor]:
        """Two stacks of small matrices, over jobs and over places, with the weights folded in."""
        lengths = dict(zip(_LENGTHS, self._lengths * self.lengths.exp(), strict=True))
        learnt = self._defaults * (self.terms + self.job_terms + self.place_terms).exp()
        weights = torch.cat([learnt, self._fixed]) ** 2
        jobs = _job_terms(*pairs.jobs, lengths)
        if self.quantity is Quantity.SLOWDOWN:
            return jobs, self._shared_terms(*pairs.places, lengths, weights)
        return torch.tensordot(weights.T, jobs, 1), self._alone_terms(*pairs.places, lengths)

    def _amplitude(self, places: Tensor) -> Tensor:
        learnt = self.gpu_amplitudes[places[Where.LEARNT_GPU].long()].exp()
        return learnt * (1 + 2 * places[Where.IS_STRANGE])

    def _gpu_speed(self, places: Tensor) -> Tensor:
        learnt = places[Where.LEARNT_GPU].long()
        average = self.gpu_speeds[1:].sum() / max(len(self.gpu_speeds) - 1, 1)
        departure = self.gpu_speeds[learnt] - average
        return places[Where.GPU_SPEED] + departure * (learnt > 0)

    def _alone_terms(self, a: Tensor, b: Tensor, lengths: dict[str, Tensor]) -> Tensor:
        same_gpu = (a[Where.GPU] == b[Where.GPU]).double()
        amplitudes = self._amplitude(a) * self._amplitude(b)
        # Centred on the Catalog's types, so that these terms carry differences and not levels.
        share = torch.maximum(a[Where.CATALOG_SHARE], b[Where.CATALOG_SHARE])
        centring = share - a[Where.CATALOG_SHARE] - b[Where.CATALOG_SHARE]
        by_name = (same_gpu + centring) * amplitudes
        throttle = _growing(a[Where.THROTTLE], b[Where.THROTTLE], lengths["throttle"], power=1.5)
        count = _growing(a[Where.LOG_GPUS], b[Where.LOG_GPUS], lengths["count"], power=0.5)
        spread = a[Where.SPREAD] * b[Where.SPREAD] * (0.5 + 0.25 * same_gpu + 0.25 * count)
        return torch.stack(
            [
                torch.ones_like(same_gpu),
                self._gpu_speed(a) * self._gpu_speed(b),
                by_name,
                throttle,
                throttle * same_gpu * amplitudes,
                count,
                count * same_gpu * amplitudes,
                spread,
            ]
        )

    def _shared_terms(
        self, a: Tensor, b: Tensor, lengths: dict[str, Tensor], weights: Tensor
    ) -> Tensor:
        same_count = (a[Where.LOG_GPUS] == b[Where.LOG_GPUS]) & (a[Where.SPREAD] == b[Where.SPREAD])
        same_gpus = (a[Where.GPU] == b[Where.GPU]) * (0.5 + 0.5 * same_count.double())
        same_gpus = same_gpus * self._amplitude(a) * self._amplitude(b)
        p, q = a[len(Where) :], b[len(Where) :]
        same = (p[Job.WORKLOAD] == q[Job.WORKLOAD]).double()
        family = (p[Job.FAMILY] == q[Job.FAMILY]).double()
        partners = torch.stack(
            [
                torch.ones_like(same),
                _like_speed(p, q, lengths["partner_speed"], same),
                family,
                family * matern(p[Job.BATCH] - q[Job.BATCH], lengths["partner_batch"]),
                same,
                a[Where.IS_KIN] * b[Where.IS_KIN],
                _bell(a[Where.SLOWDOWN_CAUSED] - b[Where.SLOWDOWN_CAUSED], lengths["caused"])
                * _bell(
                    a[Where.SLOWDOWN_SUFFERED] - b[Where.SLOWDOWN_SUFFERED], lengths["suffered"]
                ),
            ]
        )
        on_any, on_same = weights.chunk(2, dim=1)
        gpu = a[Where.LEARNT_GPU].long()
        # Cards share in different ways, so each type has its own mix of the terms.
        own_mix = torch.tensordot(on_same, partners * (2 * self.gpu_partner_terms[:, gpu]).exp(), 1)
        own_mix = own_mix * (2 * self.gpu_job_terms[:, gpu]).exp()
        any_mix = torch.tensordot(on_any, partners * (0.7 + 0.3 * same_count.double()), 1)
        return any_mix.addcmul(own_mix, same_gpus)


class _Pairs:
    """Tables laid out by column, to broadcast into all pairs or, with no right, the diagonal."""

    def __init__(self, left: Points, right: Points | None) -> None:
        if right is None:
            jobs, places = left.jobs.T.contiguous(), left.places.T.contiguous()
            self.jobs = jobs, jobs, torch.ones(len(left.jobs), dtype=torch.float64)
            self.places = places, places
            return
        names = left.jobs[:, len(Job) :] @ right.jobs[:, len(Job) :].T
        self.jobs = (*_crossed(left.jobs[:, : len(Job)], right.jobs[:, : len(Job)]), names)
        self.places = _crossed(left.places, right.places)


def _crossed(left: Tensor, right: Tensor) -> tuple[Tensor, Tensor]:
    return left.T.contiguous()[:, :, None], right.T.contiguous()[:, None, :]


def _job_terms(a: Tensor, b: Tensor, names: Tensor, lengths: dict[str, Tensor]) -> Tensor:
    same = (a[Job.WORKLOAD] == b[Job.WORKLOAD]).double()
    family = (a[Job.FAMILY] == b[Job.FAMILY]).double()
    batch_gap = a[Job.BATCH] - b[Job.BATCH]
    batch_product = a[Job.BATCH] * b[Job.BATCH]
    any_batch = batch_product + (batch_product / lengths["any_batch"]) ** 2
    power = _bell(a[Job.POWER] - b[Job.POWER], lengths["power"])
    return torch.stack(
        [
            torch.ones_like(same),
            any_batch * (a[Job.UNIT] == b[Job.UNIT]),
            _like_speed(a, b, lengths["speed"], same),
            _where_known(power, a[Job.HAS_POWER], b[Job.HAS_POWER], same),
            names**2,
            family,
            family * batch_product,
            family * matern(batch_gap, lengths["batch"]),
            same,
            ((a[Job.VARIANT] == b[Job.VARIANT]) & (a[Job.VARIANT] > 0)).double(),
            (a[Job.SCALE] == b[Job.SCALE]).double(),
        ]
    )


def _like_speed(a: Tensor, b: Tensor, length: Tensor, same: Tensor) -> Tensor:
    likeness = _bell(a[Job.SPEED] - b[Job.SPEED], length) * (a[Job.UNIT] == b[Job.UNIT])
    return _where_known(likeness, a[Job.HAS_SPEED], b[Job.HAS_SPEED], same)


def _where_known(likeness: Tensor, a_known: Tensor, b_known: Tensor, same: Tensor) -> Tensor:
    """A workload whose trait is unknown is like itself and nothing else."""
    return a_known * b_known * likeness + (1 - a_known) * (1 - b_known) * same


def _bell(gap: Tensor, length: Tensor) -> Tensor:
    return torch.exp(-0.5 * (gap / length).square().clamp(max=100))


def matern(gap: Tensor, length: Tensor) -> Tensor:
    distance = gap.abs() * (math.sqrt(3) / length)
    return (1 + distance) * torch.exp(-distance)


def _growing(a: Tensor, b: Tensor, length: Tensor, power: float) -> Tensor:
    """Smooth curves that all start from zero."""
    return a**power * b**power * matern(a - b, length)


def _combine_on_grid(jobs: Tensor, places: Tensor, left: Points, right: Points) -> Tensor:
    """One matrix product for every pairing of jobs and places: quicker where most are wanted."""
    grid = jobs.flatten(1).T @ places.flatten(1)
    place_pairs = places[0].numel()
    rows = left.job_index * (len(right.jobs) * place_pairs) + left.place_index * len(right.places)
    columns = right.job_index * place_pairs + right.place_index
    return grid.take(rows[:, None] + columns)


def _zeros(*shape: int) -> nn.Parameter:
    return nn.Parameter(torch.zeros(shape, dtype=torch.float64))
