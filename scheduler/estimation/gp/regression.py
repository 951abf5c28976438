"""Gaussian process regression that grows a block of cells at a time."""

from dataclasses import dataclass

import torch
from torch import Tensor

from scheduler.estimation.data.points import Points
from scheduler.estimation.gp.kernels import Kernel

# A cell whose leave-one-out residual is over this many standard deviations is given more noise.
_OUTLIER = 3.0


@dataclass(frozen=True, slots=True)
class TrainingSet:
    """Cells with their values, and any noise variance beyond that of one measurement."""

    points: Points
    values: Tensor
    extra_noise: Tensor


@dataclass(frozen=True, slots=True)
class Block:
    """A block row of the Cholesky factor: some cells, conditioned on the blocks before it."""

    points: Points
    # Per cell: prior variance, value, leave-one-out residual, then `points.summary()`.
    summary: Tensor
    noise_variance: Tensor
    coupling: Tensor
    factor: Tensor
    whitened: Tensor

    def project(self, covariance: Tensor, earlier: Tensor) -> Tensor:
        """Whiten covariances with this block's cells, given those with all the earlier ones."""
        remainder = covariance - earlier @ self.coupling.T if earlier.shape[1] else covariance
        return torch.linalg.solve_triangular(self.factor.T, remainder, upper=True, left=False)


def condition(kernel: Kernel, earlier: list[Block], training_set: TrainingSet) -> Block:
    points = training_set.points
    coupling = torch.zeros(len(points), 0, dtype=torch.float64)
    residuals = training_set.values
    for block in earlier:
        projected = block.project(kernel(points, block.points), coupling)
        residuals = residuals - projected @ block.whitened
        coupling = torch.cat([coupling, projected], dim=1)
    covariance = kernel(points, points)
    prior_variance = covariance.diagonal().clone()
    covariance -= coupling @ coupling.T
    noise = kernel.noise_variance(points) + training_set.extra_noise
    covariance.diagonal().add_(noise)
    factor = cholesky(covariance)

    precision = torch.cholesky_inverse(factor)
    left_out_variance = 1 / precision.diagonal()
    left_out_residual = (precision @ residuals) * left_out_variance
    excess = (left_out_residual.square() / _OUTLIER**2 - left_out_variance).clamp(min=0)
    if excess.any():
        covariance.diagonal().add_(excess * _OUTLIER)
        factor = cholesky(covariance)
    whitened = torch.linalg.solve_triangular(factor, residuals[:, None], upper=False)[:, 0]
    summary = torch.column_stack(
        [prior_variance, training_set.values, left_out_residual, points.summary()]
    )
    return Block(points, summary, noise + excess * _OUTLIER, coupling, factor, whitened)


def cholesky(covariance: Tensor) -> Tensor:
    """The lower factor, with just enough added to the diagonal to make up for rounding."""
    factor, failure = torch.linalg.cholesky_ex(covariance)
    jitter = 1e-8
    while failure and jitter < 1e6:
        padding = jitter * torch.eye(len(covariance), dtype=covariance.dtype)
        factor, failure = torch.linalg.cholesky_ex(covariance + padding)
        jitter *= 100
    return factor


def fitting_loss(kernel: Kernel, training_set: TrainingSet, left_out_share: float) -> Tensor:
    """A surrogate that has the gradient of the loss, but not its value.

    The loss mixes the marginal likelihood with a heavy-tailed score of each cell predicted from
    the others. On the first alone, a few outliers pass for noise everywhere, and blur the rest.
    """
    noise = kernel.noise_variance(training_set.points) + training_set.extra_noise
    covariance = kernel(training_set.points, training_set.points) + torch.diag(noise)
    precision = torch.cholesky_inverse(cholesky(covariance.detach()))
    weights, diagonal = precision @ training_set.values, precision.diagonal()
    slope = (1 - left_out_share) * 0.5 * (precision - torch.outer(weights, weights))
    if left_out_share:
        # The score is 2.5 log(1 + z² / 3) - log(diagonal) / 2, with z² = weights² / diagonal.
        z_squared = weights.square() / diagonal
        by_z_squared = 2.5 / (3 + z_squared)
        by_weights = by_z_squared * 2 * weights / diagonal
        by_diagonal = -(by_z_squared * z_squared + 0.5) / diagonal
        left_out = (
            torch.outer(precision @ by_weights, weights) + (precision * by_diagonal) @ precision
        )
        slope -= left_out_share * left_out
    return (slope * covariance).sum()
