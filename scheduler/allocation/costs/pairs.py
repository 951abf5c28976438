"""The ladder of two jobs on one GPU, and the rules for when they may share it."""

from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

from scheduler.allocation.common.estimate_cache import Sweep
from scheduler.allocation.common.hardware import Slot
from scheduler.allocation.costs.candidates import Menu, Menus
from scheduler.allocation.costs.input_throughput import sure_feed
from scheduler.allocation.costs.power_curves import Ladder, has_work_speed, make_ladder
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
    """Both menus must have a ladder for the slot."""

    first: Menu
    second: Menu
    slot: Slot


def sharing_slots(menu: Menu) -> list[Slot]:
    """Where the job could have a partner.

    A shared card has one counter for two jobs, so a job that is read by counters runs alone.
    """
    needs = menu.needs
    if needs.sharing_group is None or needs.gpus > 1 or menu.waived or menu.customer.hurried:
        return []
    if needs.gpu_memory_gb is None and not needs.workload_named:
        return []
    alone = (ladder for ladder in menu.choices if ladder.slot.gpus == 1)
    slots = [ladder.slot for ladder in alone if has_work_speed(ladder.top.estimates[0])]
    return [slot for slot in slots if slot not in menu.cramped] if menu.cramped else slots


def _ladders(pairs: Sequence[Pair], menus: Menus, also_w: float | None = None) -> list[Ladder]:
    """Whether or not they may share; one batch of estimates at most."""
    limits = [_limits_w(pair, menus, also_w) for pair in pairs]
    sweeps = []
    for (first, second, slot), limits_w in zip(pairs, limits, strict=True):
        own, other, gpu_type = first.needs.workload, second.needs.workload, slot.card.gpu_type
        sweeps.append(Sweep(own, gpu_type, 1, False, other, limits_w))
        sweeps.append(Sweep(other, gpu_type, 1, False, own, limits_w))
    found = menus.estimate_cache.sweep(sweeps)
    return [
        make_ladder(
            pair.slot,
            (pair.first.customer, pair.second.customer),
            limits_w,
            both,
            menus.pricing,
            _feeds(pair, menus),
        )
        for pair, limits_w, *both in zip(pairs, limits, found[::2], found[1::2], strict=True)
    ]


def _feeds(pair: Pair, menus: Menus) -> tuple[float, ...]:
    """Each is sure of half of the GPU's share of the host."""
    first, second, slot = pair
    if first.needs.profile is None and second.needs.profile is None:
        return ()
    for menu in (first, second):
        if slot not in menu.shared_feeds:
            top = menu.ladders[slot].sweeps[0][-1]
            menu.shared_feeds[slot] = sure_feed(menu.needs, slot, top, menus.hardware, True)
    return first.shared_feeds[slot], second.shared_feeds[slot]


def running_ladder(pair: Pair, limit_w: float | None, menus: Menus) -> Ladder:
    """The ladder of a pair that already shares. Its present limit stays on offer."""
    page = menus.estimate_cache.page(pair.first.needs.workload)
    if (ladder := page.get((pair, limit_w))) is None:
        ladder = page[pair, limit_w] = _ladders([pair], menus, limit_w)[0]
    return ladder


def allowed_ladders(pairs: Sequence[Pair], menus: Menus) -> list[Ladder | None]:
    """Each pair's ladder, or None if it may not share or gains nothing by it."""
    firsts = {pair.first for pair in pairs}
    pages = {menu: menus.estimate_cache.page(menu.needs.workload) for menu in firsts}
    with suppress(KeyError):
        return [pages[pair.first][pair] for pair in pairs]
    missing = {pair: pages[pair.first] for pair in pairs if pair not in pages[pair.first]}
    possible = [pair for pair in missing if _may_fit(pair)]
    ladders = dict(zip(possible, _ladders(possible, menus), strict=True))
    for pair, page in missing.items():
        ladder = ladders.get(pair)
        is_allowed = ladder and _is_safe(pair, ladder) and _gains(pair, ladder, menus.pricing)
        page[pair] = ladder if is_allowed else None
    return [pages[pair.first][pair] for pair in pairs]


def _limits_w(pair: Pair, menus: Menus, also_w: float | None) -> tuple[float | None, ...]:
    """Each job's best limit alone, and the default. Under a cap, the lowest too."""
    first, second = pair.first.ladders[pair.slot], pair.second.ladders[pair.slot]
    limits_w = {first.best.limit_w, second.best.limit_w}
    if first.at(also_w):
        limits_w.add(also_w)
    if menus.pricing.is_capped:
        limits_w.add(first.rungs[0].limit_w)
    return (*sorted(filter(None, limits_w)), None)


def _may_fit(pair: Pair) -> bool:
    """What can be told without the pair's estimates."""
    first, second, memory_gb = pair.first.needs, pair.second.needs, pair.slot.card.memory_gb
    # A pair cell may come from a card of the same type with more memory.
    if (
        memory_gb is not None
        and (first.gpu_memory_gb or 0) + (second.gpu_memory_gb or 0) > memory_gb
    ):
        return False
    return (first.workload_named and second.workload_named) or _fits_by_peaks(pair)


def _fits_by_peaks(pair: Pair) -> bool:
    own_gb, other_gb = pair.first.needs.gpu_memory_gb, pair.second.needs.gpu_memory_gb
    if own_gb is None or other_gb is None or pair.slot.card.memory_gb is None:
        return False
    return (own_gb + other_gb) * SHARING_MEMORY_MARGIN <= pair.slot.card.memory_gb


def was_seen_to_run(ladder: Ladder) -> bool:
    """Whether the Catalog has a speed for the pair, at any of its limits."""
    estimates = (estimate for rung in ladder.rungs for estimate in rung.estimates)
    return any(estimate.source.is_observed and estimate.throughput > 0 for estimate in estimates)


def _is_safe(pair: Pair, ladder: Ladder) -> bool:
    if not ladder.best.holds:
        return False
    if any(estimate.throughput <= 0 for rung in ladder.rungs for estimate in rung.estimates):
        return False
    return _fits_by_peaks(pair) or was_seen_to_run(ladder)


def _gains(pair: Pair, ladder: Ladder, pricing: Pricing) -> bool:
    """A pair that was never seen is tried if it should do no harm, and could do well."""
    expected = _combined_speed(pair, ladder)
    if pricing.name is PolicyName.MIN_POWER or expected >= MIN_COMBINED_SPEED:
        return True
    if not pricing.exploration or expected < _MIN_COMBINED_SPEED_TO_TRY or was_seen_to_run(ladder):
        return False
    return _combined(pair, [each.high for each in ladder.top.estimates]) >= MIN_COMBINED_SPEED


def is_worth_keeping(pair: Pair, ladder: Ladder, pricing: Pricing) -> bool:
    """Of a pair that shares already. One that is not would not be put together again."""
    combined = _combined_speed(pair, ladder)
    if combined >= _MIN_COMBINED_SPEED_TO_KEEP:
        return True
    return combined >= 1 and not (pricing.backlog_price_w and was_seen_to_run(ladder))


def _combined_speed(pair: Pair, ladder: Ladder) -> float:
    """The sum of their speeds, as shares of their speeds alone. Taking turns gives 1."""
    return _combined(pair, [each.throughput for each in ladder.top.estimates])


def _combined(pair: Pair, speeds: Sequence[float]) -> float:
    alone = (menu.ladders[pair.slot].top.estimates[0] for menu in (pair.first, pair.second))
    shares = zip(speeds, (estimate.throughput for estimate in alone), strict=True)
    return sum(shared / own if own > 0 else 1.0 for shared, own in shares)
