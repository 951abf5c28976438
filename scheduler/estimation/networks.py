"""P1 and P2, each as a feed-forward, a recurrent and a transformer network.

A network reads the statistical estimate, the Catalog cells nearest to it, the card's ratings and
the workload's counters. It returns a shift of the estimate and the two halves of the 80% interval,
all in the estimate's standard deviations. Before training it changes nothing.
"""

from enum import StrEnum

import torch
from torch import Tensor, nn

from scheduler.estimates import NORMAL_80
from scheduler.estimation.gp.forecast import QUERY_WIDTH, Forecast
from scheduler.estimation.gp.hardware_inputs import INPUTS
from scheduler.estimation.gp.neighbours import OTHERS, OWN, TOKEN_WIDTH

_WIDTH = 24
_LARGEST_SHIFT = 2.0


class Architecture(StrEnum):
    FEED_FORWARD = "feed-forward"
    RECURRENT = "recurrent"
    TRANSFORMER = "transformer"


class Stage(StrEnum):
    P1 = "p1"
    P2 = "p2"


class _FeedForward(nn.Module):
    def __init__(self, tokens: int) -> None:
        super().__init__()
        self.layer = nn.Linear((tokens + 1) * _WIDTH, _WIDTH)

    def forward(self, query: Tensor, tokens: Tensor) -> Tensor:
        return self.layer(torch.cat([query, tokens.flatten(1)], dim=1))


class _Recurrent(nn.Module):
    def __init__(self, tokens: int) -> None:
        super().__init__()
        self.layer = nn.GRU(_WIDTH, _WIDTH, batch_first=True)

    def forward(self, query: Tensor, tokens: Tensor) -> Tensor:
        # The nearest cells come last, where the state remembers them best.
        _, state = self.layer(tokens.flip(1), query[None].tanh())
        return state[0]


class _Transformer(nn.Module):
    """One block in which the query attends to the cells, which are told apart by position."""

    def __init__(self, tokens: int) -> None:
        super().__init__()
        self.positions = nn.Parameter(0.1 * torch.randn(tokens, _WIDTH))
        self.attention = nn.MultiheadAttention(_WIDTH, num_heads=2, batch_first=True)
        self.norm = nn.LayerNorm(_WIDTH)
        self.mix = nn.Sequential(nn.Linear(_WIDTH, _WIDTH), nn.SiLU(), nn.Linear(_WIDTH, _WIDTH))

    def forward(self, query: Tensor, tokens: Tensor) -> Tensor:
        cells = tokens + self.positions
        attended, _ = self.attention(query[:, None], cells, cells)
        state = query + attended[:, 0]
        return state + self.mix(self.norm(state))


_BODIES = {
    Architecture.FEED_FORWARD: _FeedForward,
    Architecture.RECURRENT: _Recurrent,
    Architecture.TRANSFORMER: _Transformer,
}


class Network(nn.Module):
    widening: Tensor
    trust_in_new_families: Tensor
    trust_in_pairs: Tensor

    def __init__(self, stage: Stage, architecture: Architecture) -> None:
        super().__init__()
        self._tokens = OTHERS if stage is Stage.P1 else OTHERS + OWN
        self.read_query = nn.Linear(QUERY_WIDTH + 1, _WIDTH)
        self.read_token = nn.Linear(TOKEN_WIDTH, _WIDTH)
        self.body = _BODIES[architecture](self._tokens)
        self.head = nn.Linear(_WIDTH, 3)
        # An input that is never read at a site, such as a counter, keeps its weight of zero.
        self.read_hardware = nn.Parameter(torch.zeros(len(INPUTS), _WIDTH))
        nn.init.zeros_(self.head.weight)
        nn.init.zeros_(self.head.bias)
        # Set from held-out examples, so that the interval covers 80% of them.
        self.register_buffer("widening", torch.ones(()))
        self.register_buffer("trust_in_new_families", torch.ones(()))
        self.register_buffer("trust_in_pairs", torch.ones(()))

    def forward(self, forecast: Forecast, earlier_shift: Tensor) -> Tensor:
        """`earlier_shift` is P1's answer, for P2, and zero for P1 itself."""
        query = self.read_query(torch.column_stack([forecast.query, earlier_shift]))
        query = query + forecast.hardware @ self.read_hardware
        tokens = self.read_token(forecast.tokens[:, : self._tokens]) + 0.5 * query[:, None]
        state = self.body(nn.functional.silu(query), nn.functional.silu(tokens))
        raw = self.head(nn.functional.silu(state))
        shift = _LARGEST_SHIFT * (raw[:, :1] / _LARGEST_SHIFT).tanh()
        log_widths = raw[:, 1:].tanh() + self.widening.log()
        trust = torch.where(forecast.has_relatives, 1.0, self.trust_in_new_families)[:, None]
        trust = trust * torch.where(forecast.is_pair, self.trust_in_pairs, 1.0)[:, None]
        return torch.cat([trust * shift, NORMAL_80 * (trust * log_widths).exp()], dim=1)


def uncorrected(count: int) -> Tensor:
    """What an untrained network returns."""
    return torch.tensor([0.0, NORMAL_80, NORMAL_80]).expand(count, 3)


def corrected(forecast: Forecast, correction: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """The log estimate and its bounds."""
    shift, below, above = (correction * forecast.spread[:, None]).unbind(1)
    centre = forecast.mean + shift
    estimate = torch.minimum(centre - forecast.mode_offset, forecast.ceiling)
    low = torch.minimum(centre - below, estimate - 0.01)
    high = torch.minimum(centre + above, forecast.ceiling + 0.02)
    return estimate, low, high
