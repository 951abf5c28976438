"""Trains the six networks on the examples, and chooses an architecture for each stage."""

import copy
import math

import torch
from torch import Tensor

from scheduler.estimation.gp.hardware_inputs import INPUTS, RATINGS
from scheduler.estimation.model import Model
from scheduler.estimation.networks import Architecture, Network, Stage, corrected
from scheduler.estimation.training.examples import Examples

STEPS = {Stage.P1: 60, Stage.P2: 120}
_BATCH = 128
_LEARNING_RATE = 0.01
_CHECK_EVERY = 20
_FEWEST_EXAMPLES = 40
_VALIDATION_SHARE = 4
_COVERAGE = 0.8
_FAMILIES_FOR_HALF_TRUST = 30


def train_networks(
    examples: Examples | None, start: Model, seed: int
) -> tuple[dict[tuple[Stage, Architecture], Network], dict[Stage, Architecture]]:
    """Fine-tune the networks of `start`. A stage with too few examples keeps them as they are."""
    networks = dict(start.networks)
    chosen = {Stage.P1: start.p1, Stage.P2: start.p2}
    if examples is None:
        return networks, chosen
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(seed)
        # Split by family, since the examples of one are near copies of each other.
        order = torch.randperm(int(examples.family.max()) + 1)
        for stage in Stage:
            own = examples[examples.is_refined == (stage is Stage.P2)]
            is_validation = order[own.family] % _VALIDATION_SHARE == 0
            if min(int(is_validation.sum()), int((~is_validation).sum())) < _FEWEST_EXAMPLES:
                continue
            earlier = _first_shifts(networks if stage is Stage.P2 else {}, own)
            losses = {}
            for architecture in Architecture:
                network = _trainable(start, (stage, architecture), own)
                networks[stage, architecture] = network
                losses[architecture] = _train(network, own, earlier, is_validation, STEPS[stage])
                _calibrate(network, own, earlier, is_validation)
            chosen[stage] = min(losses, key=losses.__getitem__)
    return networks, chosen


def _trainable(start: Model, name: tuple[Stage, Architecture], own: Examples) -> Network:
    network = start.networks.get(name)
    # On examples that are mostly pairs, a network that never saw one does worse than a new one.
    if network is None or (
        own.forecast.is_pair.float().mean() > 0.5 and not network.trust_in_pairs
    ):
        network = Network(*name)
    is_new = network is not start.networks.get(name)
    network = copy.deepcopy(network).requires_grad_(True).train()
    if not is_new:
        # The ratings' weights are frozen, since they would overfit a site's few cards.
        is_learnt = torch.tensor([[each not in RATINGS] for each in INPUTS])
        network.read_hardware.register_hook(lambda gradient: gradient * is_learnt)
    network.widening.fill_(1)
    network.trust_in_new_families.fill_(1)
    network.trust_in_pairs.fill_(bool(own.forecast.is_pair.any()))
    return network


def _first_shifts(networks: dict[tuple[Stage, Architecture], Network], own: Examples) -> Tensor:
    """P1's answers, each from one of its three networks, so that P2 can follow any of them."""
    nothing = torch.zeros(len(own))
    firsts = [network for (stage, _), network in networks.items() if stage is Stage.P1]
    if not firsts:
        return nothing
    shifts = torch.stack([network(own.forecast, nothing)[:, 0] for network in firsts])
    return shifts[torch.randint(len(shifts), (len(own),)), torch.arange(len(own))]


def _train(
    network: Network, own: Examples, earlier: Tensor, is_validation: Tensor, steps: int
) -> float:
    """Leave the network at its best validation loss, which may be the untrained one."""
    training = (~is_validation).nonzero()[:, 0]
    validation, validation_earlier = own[is_validation], earlier[is_validation]
    optimiser = torch.optim.AdamW(network.parameters(), weight_decay=0.1, fused=True)
    best_loss, best_state = math.inf, network.state_dict()
    for step in range(steps + 1):
        if step % _CHECK_EVERY == 0:
            with torch.no_grad():
                loss = float(_loss(network, validation, validation_earlier))
            if loss < best_loss:
                best_loss, best_state = loss, copy.deepcopy(network.state_dict())
        optimiser.param_groups[0]["lr"] = _LEARNING_RATE * (1 - step / steps)
        batch = training[torch.randint(len(training), (_BATCH,))]
        optimiser.zero_grad()
        _loss(network, own[batch], earlier[batch]).backward()
        optimiser.step()
    network.load_state_dict(best_state)
    network.requires_grad_(False).eval()
    return best_loss


def _loss(network: Network, batch: Examples, earlier: Tensor) -> Tensor:
    """Relative error plus the interval's pinball loss, both in standard deviations."""
    estimate, low, high = corrected(batch.forecast, network(batch.forecast, earlier))
    miss = estimate - batch.truth
    # Past a factor of two the error grows no faster than the miss, so one bad row cannot steer.
    relative = miss.clamp(max=0.7).expm1().abs() + 2 * (miss - 0.7).clamp(min=0)
    tail = (1 - _COVERAGE) / 2
    pinball = tail * (high - low) + (low - batch.truth).relu() + (batch.truth - high).relu()
    return ((relative + pinball) / batch.forecast.spread).mean()


def _calibrate(network: Network, own: Examples, earlier: Tensor, is_validation: Tensor) -> None:
    """Scale the interval to cover 80% of the examples, the validation ones counting for half."""
    shift, below, above = network(own.forecast, earlier).unbind(1)
    miss = (own.truth - own.forecast.mean) / own.forecast.spread - shift
    needed = torch.maximum(-miss / below, miss / above)
    both = needed[is_validation].quantile(_COVERAGE) * needed[~is_validation].quantile(_COVERAGE)
    # A few families cannot show that an interval is too wide for the next one.
    families = len(own.family.unique())
    network.widening.fill_(float(both.sqrt().clamp(0.3, 3)) ** (families / (families + 2)))
    # What holds for a new family was learnt from one case per family, however many rows each had.
    network.trust_in_new_families.fill_(families / (families + _FAMILIES_FOR_HALF_TRUST))
