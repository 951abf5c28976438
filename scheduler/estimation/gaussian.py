"""Gaussian process regression that grows a block of cells at a time."""

from dataclasses import dataclass

import torch
from torch import Tensor

from scheduler.estimation.kernels import Kernel
from scheduler.estimation.points import Points

# A cell that the others miss by more standard deviations than this has its say cut back.
_OUTLIER = 3.0


@dataclass(frozen=True, slots=True)
class Evidence:
    """Cells with their values, and any noise variance beyond that of one measurement."""

    points: Points
    values: Tensor
    extra_noise: Tensor


@dataclass(frozen=True, slots=True)
class Block:
    """A block row of the Cholesky factor: evidence, conditioned on the blocks before it."""

    points: Points
    # Per cell: prior variance, value, value less what the others predict, then `points.summary()`.
    summary: Tensor
    coupling: Tensor
    factor: Tensor
    whitened: Tensor

    def project(self, covariance: Tensor, earlier: Tensor) -> Tensor:
        """Whiten covariances with this block's cells, given those with all the earlier ones."""
        remainder = covariance - earlier @ self.coupling.T if earlier.shape[1] else covariance
        return torch.linalg.solve_triangular(self.factor.T, remainder, upper=True, left=False)


def condition(kernel: Kernel, earlier: list[Block], evidence: Evidence) -> Block:
    points = evidence.points
    coupling = torch.zeros(len(points), 0, dtype=torch.float64)
    residuals = evidence.values
    for block in earlier:
        projected = block.project(kernel(points, block.points), coupling)
        residuals = residuals - projected @ block.whitened
        coupling = torch.cat([coupling, projected], dim=1)
    covariance = kernel(points, points)
    prior_variance = covariance.diagonal().clone()
    covariance -= coupling @ coupling.T
    covariance.diagonal().add_(kernel.noise_variance(points) + evidence.extra_noise)
    factor = cholesky(covariance)

    precision = torch.cholesky_inverse(factor)
    left_out_variance = 1 / precision.diagonal()
    surprise = (precision @ residuals) * left_out_variance
    excess = (surprise.square() / _OUTLIER**2 - left_out_variance).clamp(min=0)
    if excess.any():
        covariance.diagonal().add_(excess * _OUTLIER)
        factor = cholesky(covariance)
    whitened = torch.linalg.solve_triangular(factor, residuals[:, None], upper=False)[:, 0]
    summary = torch.column_stack([prior_variance, evidence.values, surprise, points.summary()])
    return Block(points, summary, coupling, factor, whitened)


def cholesky(covariance: Tensor) -> Tensor:
    """The lower factor, with just enough added to the diagonal to make up for rounding."""
    factor, failure = torch.linalg.cholesky_ex(covariance)
    jitter = 1e-8
    while failure and jitter < 1e6:
        padding = jitter * torch.eye(len(covariance), dtype=covariance.dtype)
        factor, failure = torch.linalg.cholesky_ex(covariance + padding)
        jitter *= 100
    return factor


def likelihood_loss(kernel: Kernel, evidence: Evidence) -> Tensor:
    """A number with the gradient of minus the log marginal likelihood, though not its value."""
    noise = kernel.noise_variance(evidence.points) + evidence.extra_noise
    covariance = kernel(evidence.points, evidence.points) + torch.diag(noise)
    with torch.no_grad():
        precision = torch.cholesky_inverse(cholesky(covariance))
        weights = precision @ evidence.values
        slope = 0.5 * (precision - torch.outer(weights, weights))
    return (slope * covariance).sum()
