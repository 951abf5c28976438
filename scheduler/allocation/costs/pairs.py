"""The power curve of two jobs on one GPU, and the rules for when they may share it."""

from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

from scheduler.allocation.common.estimate_cache import Sweep
from scheduler.allocation.common.hardware import Hardware, Shape
from scheduler.allocation.common.needs import Needs
from scheduler.allocation.costs.candidates import Candidates, Pricer
from scheduler.allocation.costs.input_rates import base_input_rate
from scheduler.allocation.costs.power_curves import PowerCurve, make_curve
from scheduler.allocation.costs.pricing import Pricing
from scheduler.allocation.model.plan import PolicyName
from scheduler.allocation.model.snapshot import SHARING_MEMORY_MARGIN

# Two jobs must get this much more done together than by taking turns. A smaller gain is within
# the estimates' error, and keeps a better partner out.
MIN_COMBINED_SPEED = 1.2
_MIN_COMBINED_SPEED_TO_TRY = 1.05
# Under a backlog. It is a little lower, so that noise does not part a pair.
_MIN_COMBINED_SPEED_TO_KEEP = 1.15


class Pair(NamedTuple):
    """Two jobs on one GPU. Each must have a curve for the shape."""

    first: Candidates
    second: Candidates
    shape: Shape


def _curves(pairs: Sequence[Pair], pricer: Pricer, also_w: float | None = None) -> list[PowerCurve]:
    """Whether or not they may share; one batch of estimates at most."""
    limits = [_limits_w(pair, pricer, also_w) for pair in pairs]
    sweeps = []
    for (first, second, shape), limits_w in zip(pairs, limits, strict=True):
        own, other, gpu_type = first.needs.workload, second.needs.workload, shape.gpu_type
        sweeps.append(Sweep(own, gpu_type, 1, False, other, limits_w))
        sweeps.append(Sweep(other, gpu_type, 1, False, own, limits_w))
    found = pricer.estimate_cache.sweep(sweeps)
    curves = []
    for pair, limits_w, *both in zip(pairs, limits, found[::2], found[1::2], strict=True):
        jobs, rates = (pair.first.priced, pair.second.priced), _input_rates(pair, pricer.hardware)
        curves.append(make_curve(pair.shape, jobs, limits_w, both, pricer.pricing, rates))
    return curves


def _input_rates(pair: Pair, hardware: Hardware) -> tuple[float, ...]:
    """Each job is guaranteed half of the GPU's share of the host."""
    first, second, shape = pair
    if first.needs.profile is None and second.needs.profile is None:
        return ()
    for each in (first, second):
        if shape not in each.shared_input_rates:
            top = each.curves[shape].sweeps[0][-1]
            each.shared_input_rates[shape] = base_input_rate(each.needs, shape, top, hardware, True)
    return first.shared_input_rates[shape], second.shared_input_rates[shape]


def running_curve(pair: Pair, limit_w: float | None, pricer: Pricer) -> PowerCurve:
    """The curve of a pair that already shares. Its present limit stays on offer."""
    entries = pricer.estimate_cache.entries(pair.first.needs.workload)
    if (curve := entries.get((pair, limit_w))) is None:
        curve = entries[pair, limit_w] = _curves([pair], pricer, limit_w)[0]
    return curve


def refused_by(first: Candidates, shape: Shape, pricer: Pricer) -> set[Candidates]:
    """The partners that `allowed_curves` has ruled out, so that a round need not ask again."""
    return pricer.estimate_cache.entries(first.needs.workload).setdefault((first, shape), set())


def allowed_curves(pairs: Sequence[Pair], pricer: Pricer) -> list[PowerCurve | None]:
    """Each pair's curve, or None if it may not share or gains nothing by it."""
    return [curve if gains else None for curve, gains in _judged(pairs, pricer)]


def safe_curves(pairs: Sequence[Pair], pricer: Pricer) -> list[PowerCurve | None]:
    """Each pair's curve, whatever it gains, or None if it may not share."""
    return [curve for curve, _ in _judged(pairs, pricer)]


def _judged(pairs: Sequence[Pair], pricer: Pricer) -> list[tuple[PowerCurve | None, bool]]:
    """Each pair's curve if it is safe, and whether it gains."""
    firsts = {pair.first for pair in pairs}
    entries = {first: pricer.estimate_cache.entries(first.needs.workload) for first in firsts}
    with suppress(KeyError):
        return [entries[pair.first][pair] for pair in pairs]
    missing = {pair: entries[pair.first] for pair in pairs if pair not in entries[pair.first]}
    possible = [pair for pair in missing if _may_fit(pair)]
    curves = dict(zip(possible, _curves(possible, pricer), strict=True))
    for pair, own in missing.items():
        curve = curves[pair] if pair in curves and _is_safe(pair, curves[pair]) else None
        gains = curve is not None and _gains(pair, curve, pricer.pricing)
        own[pair] = curve, gains
        if not gains:
            refused_by(pair.first, pair.shape, pricer).add(pair.second)
    return [entries[pair.first][pair] for pair in pairs]


def _limits_w(pair: Pair, pricer: Pricer, also_w: float | None) -> tuple[float | None, ...]:
    """Each job's best limit alone, and the default. Under a cap, the lowest too."""
    first, second = pair.first.curves[pair.shape], pair.second.curves[pair.shape]
    limits_w = {first.best.limit_w, second.best.limit_w}
    if first.at(also_w):
        limits_w.add(also_w)
    if pricer.pricing.is_capped:
        limits_w.add(first.points[0].limit_w)
    return (*sorted(filter(None, limits_w)), None)


def _may_fit(pair: Pair) -> bool:
    """What can be told without the pair's estimates."""
    first, second, memory_gb = pair.first.needs, pair.second.needs, pair.shape.gpu_class.memory_gb
    # A pair cell may come from a GPU of the same type with more memory.
    if memory_gb and _taken_gb(first, memory_gb) + _taken_gb(second, memory_gb) > memory_gb:
        return False
    return (first.workload_named and second.workload_named) or _fits_by_peaks(pair)


def _fits_by_peaks(pair: Pair) -> bool:
    first, second, memory_gb = pair.first.needs, pair.second.needs, pair.shape.gpu_class.memory_gb
    if first.gpu_memory_gb is None or second.gpu_memory_gb is None or memory_gb is None:
        return False
    together_gb = _taken_gb(first, memory_gb) + _taken_gb(second, memory_gb)
    return together_gb * SHARING_MEMORY_MARGIN <= memory_gb


def _taken_gb(needs: Needs, card_gb: float) -> float:
    return needs.seen_peak.taken_of(card_gb) if needs.seen_peak else needs.gpu_memory_gb or 0.0


def was_seen_to_run(curve: PowerCurve) -> bool:
    """Whether the Catalog has a speed for the pair, at any of its limits."""
    estimates = (estimate for point in curve.points for estimate in point.estimates)
    return any(estimate.source.is_observed and estimate.throughput > 0 for estimate in estimates)


def _is_safe(pair: Pair, curve: PowerCurve) -> bool:
    if not curve.best.meets_floor:
        return False
    if any(estimate.throughput <= 0 for point in curve.points for estimate in point.estimates):
        return False
    return _fits_by_peaks(pair) or was_seen_to_run(curve)


def _gains(pair: Pair, curve: PowerCurve, pricing: Pricing) -> bool:
    """A pair that was never seen is tried if it should do no harm, and could do well."""
    expected = _combined_speed(pair, curve)
    if pricing.name is PolicyName.MIN_POWER or expected >= MIN_COMBINED_SPEED:
        return True
    if not pricing.exploration or expected < _MIN_COMBINED_SPEED_TO_TRY or was_seen_to_run(curve):
        return False
    return _combined(pair, [each.high for each in curve.top.estimates]) >= MIN_COMBINED_SPEED


def is_worth_keeping(pair: Pair, curve: PowerCurve, pricing: Pricing) -> bool:
    """Of a pair that shares already. One that is not would not be put together again."""
    combined = _combined_speed(pair, curve)
    if combined >= _MIN_COMBINED_SPEED_TO_KEEP:
        return True
    return combined >= 1 and not (pricing.backlog_price_w and was_seen_to_run(curve))


def _combined_speed(pair: Pair, curve: PowerCurve) -> float:
    """The sum of their speeds, as shares of their speeds alone. Taking turns gives 1."""
    return _combined(pair, [each.throughput for each in curve.top.estimates])


def _combined(pair: Pair, speeds: Sequence[float]) -> float:
    alone = pair.first.alone(pair.shape).throughput, pair.second.alone(pair.shape).throughput
    shares = zip(speeds, alone, strict=True)
    return sum(shared / own if own > 0 else 1.0 for shared, own in shares)
