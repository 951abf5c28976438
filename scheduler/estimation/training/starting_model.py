"""Trains a starting model on several data sets, each of which stands for one site.

Three things are learnt: the priors' coefficients, how far the priors miss at a new site,
and the networks.
"""

import math
import random
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import astuple, replace
from itertools import chain
from statistics import fmean

import numpy as np
import torch

from scheduler.catalog import Observation
from scheduler.estimates import NORMAL_80
from scheduler.estimation.data.catalog_index import SITE, CatalogIndex
from scheduler.estimation.data.names import tensor_share
from scheduler.estimation.data.priors import LOSS_PER_LOG_WATT, Place, ScalingLaws
from scheduler.estimation.data.usage import usage_of
from scheduler.estimation.gp.hardware_inputs import INPUTS
from scheduler.estimation.model import Model
from scheduler.estimation.networks import Network, Stage
from scheduler.estimation.training.examples import (
    Episode,
    Examples,
    make_examples,
    training_episodes,
)
from scheduler.estimation.training.holdout import first_runs
from scheduler.estimation.training.network_training import train_networks

Site = Sequence[Observation]

_NEW_SITES = 16
_WORKLOADS_AT_A_NEW_SITE = 10
_EXAMPLES_PER_SITE = 1_200
_SITES_FOR_HALF_TRUST = 12


def train_starting_model(sites: Sequence[Site], seed: int = 0) -> Model:
    """The model has no parameters for single GPU types, and no hash of any setting."""
    model = Model(laws=fit_laws(sites))
    log_widths, cards = [0.0], [1]
    for site in sites:
        if (count := len({row.setting.gpu_type for row in site})) > 1:
            others = fit_laws([other for other in sites if other is not site])
            # With so few sites, priors fitted without one are much worse than those that will
            # serve, and those fitted with it look better than they are. The .632 rule mixes them.
            widths = [_width_needed(Model(laws=laws), site) for laws in (others, model.laws)]
            log_widths.append(fmean(map(math.log, widths), (0.632, 0.368)))
            cards.append(count)
    model = Model(laws=replace(model.laws, width=math.exp(fmean(log_widths, cards))))

    generator = torch.Generator().manual_seed(seed)
    parts: list[Examples] = []
    for site in sites:
        if own := make_examples(model, chain(training_episodes(site, seed), _cold_starts(site))):
            own = own[torch.randperm(len(own), generator=generator)[:_EXAMPLES_PER_SITE]]
            earlier_families = int(parts[-1].family.max()) + 1 if parts else 0
            parts.append(replace(own, family=own.family + earlier_families))
    examples = Examples.join(parts)
    # Every job of these sites that was metered drew all that its card allowed.
    examples.forecast.hardware[:, INPUTS.index("power draw")] = 0
    networks, chosen = train_networks(examples, model, seed)
    for network in networks.values():
        _shrink(network, examples, len(sites))
    return replace(model, networks=networks, p1=chosen[Stage.P1], p2=chosen[Stage.P2])


def _width_needed(model: Model, site: Site) -> float:
    """The factor on the intervals across GPU types that makes them cover 80% on a first day.

    Only the width is taken from these sites. The workloads of each are too much alike to show how
    a miss divides among a site, its families and their batch sizes.
    """
    examples = make_examples(model, _cold_starts(site))
    assert examples is not None
    misses = (examples.truth - examples.forecast.mean).abs() / examples.forecast.spread
    return float(misses.quantile(0.8)) / NORMAL_80


def _cold_starts(site: Site) -> Iterator[Episode]:
    rng = random.Random(0)
    for _ in range(_NEW_SITES):
        split = first_runs(site, _WORKLOADS_AT_A_NEW_SITE, rng)
        yield [], [(split.shown, [(row.setting.workload, row) for row in split.asked])]


def _shrink(network: Network, examples: Examples, sites: int) -> None:
    """Shrink the network towards no correction, since a few sites are only a few samples.

    An input that none of them had gets no weight, and the intervals are not narrowed to fit them.
    """
    trust = sites / (sites + _SITES_FOR_HALF_TRUST)
    kept = torch.tensor([trust, 0.0, 0.0])
    network.head.weight.mul_(kept[:, None])
    network.head.bias.mul_(kept)
    network.widening.fill_(1)
    network.read_query.weight[:, :-1].mul_(examples.forecast.query.any(0))


def fit_laws(sites: Sequence[Site]) -> ScalingLaws:
    """Ridge regression towards the defaults. Each card of each site has the weight of one."""
    catalogs = [CatalogIndex(site) for site in sites]
    *exponents, throttling, _ = astuple(ScalingLaws())
    normal, target = np.eye(len(exponents)), np.array(exponents)
    for catalog in catalogs:
        ratings, speeds, weights = _card_comparisons(catalog)
        normal += ratings.T * weights @ ratings
        target += ratings.T * weights @ speeds
    curves = [throttling, *(each for catalog in catalogs for each in _throttling(catalog))]
    compute, bandwidth, tdp = np.linalg.solve(normal, target).tolist()
    return ScalingLaws(compute, bandwidth, tdp, math.exp(np.log(curves).mean()))


def _card_comparisons(catalog: CatalogIndex) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Ratings and log speeds on one GPU, less each workload's mean, with their weights."""
    rows = [np.zeros((0, 4))]
    gpu_types: list[str] = []
    for workload, history in catalog.workloads(SITE):
        cells = {
            place.gpu_type: (*gpu.ratings(tensor_share(workload.name)), speed)
            for place in history.cells
            if place == Place(place.gpu_type) and (speed := history.log_speed(place)) is not None
            if (gpu := catalog.priors.gpu(place.gpu_type)).is_rated
        }
        if len(cells) > 1:
            own = np.array(list(cells.values()))
            rows.append(own - own.mean(0))
            gpu_types += cells
    table = np.vstack(rows)
    return table[:, :3], table[:, 3], np.array([1 / gpu_types.count(each) for each in gpu_types])


def _throttling(catalog: CatalogIndex) -> list[float]:
    """For each card with a sweep of power limits, the coefficient that fits it best."""
    priors = catalog.priors
    cases: dict[str, list[tuple[float, float]]] = defaultdict(list)
    for _, history in catalog.workloads(SITE):
        usage = usage_of(history, priors)
        for place in usage.places:
            limited = history.log_speed(place)
            free = history.log_speed(place._replace(power_limit_w=None))
            if place.power_limit_w and usage.demand and limited is not None and free is not None:
                cut = priors.log_cut(place, usage.demand)
                cases[place.gpu_type].append((cut**2, free - limited - LOSS_PER_LOG_WATT * cut))
    tables = (np.array(own).T for own in cases.values())
    return [max(squares @ losses / (squares @ squares + 1e-9), 0.1) for squares, losses in tables]
