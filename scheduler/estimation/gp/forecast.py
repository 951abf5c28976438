"""The statistical estimate of a batch of settings, as the networks are given it."""

from collections.abc import Sequence
from dataclasses import dataclass, fields

import torch
from torch import Tensor

QUERY_WIDTH = 16


@dataclass(frozen=True, slots=True)
class Forecast:
    """Log speeds with their standard deviations, and what the networks read beside them."""

    mean: Tensor
    spread: Tensor
    mode_offset: Tensor  # how far below the mean the estimate of least relative error lies
    ceiling: Tensor  # a pair's measured speed alone, or for traffic the bandwidth; else infinity
    query: Tensor
    hardware: Tensor
    tokens: Tensor

    def __getitem__(self, chosen: Tensor) -> "Forecast":
        return Forecast(*(column[chosen] for column in self._columns()))

    def __len__(self) -> int:
        return len(self.mean)

    @property
    def has_relatives(self) -> Tensor:
        """Whether the job's family is known from another batch size."""
        return self.query[:, -1] > 0

    @property
    def is_pair(self) -> Tensor:
        return self.query[:, 0] > 0

    def _columns(self) -> tuple[Tensor, ...]:
        return tuple(getattr(self, each.name) for each in fields(self))

    @staticmethod
    def join(parts: Sequence["Forecast"]) -> "Forecast":
        columns = zip(*(part._columns() for part in parts), strict=True)
        return Forecast(*(torch.cat(column) for column in columns))
