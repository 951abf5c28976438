"""Says in plain words why a job starts where it does, and why a power limit changes."""

import math

from scheduler.allocation.common.wording import limit, place, speed
from scheduler.allocation.costs.candidates import Menu, Obstacle
from scheduler.allocation.costs.power_curves import Ladder, Rung, fed
from scheduler.allocation.costs.pricing import Pricing
from scheduler.allocation.model.plan import PolicyName
from scheduler.allocation.model.snapshot import Job
from scheduler.allocation.state.gpu_assignments import Tenancy
from scheduler.allocation.state.power_limits import Cause, Choice
from scheduler.catalog import TRAFFIC_UNIT, Source
from scheduler.estimates import Estimate

_MAX_ALTERNATIVES = 3
_ORIGINS = {
    Source.MEASURED: "measured",
    Source.IMPORTED: "imported",
    Source.COUNTERS: "read from counters",
    Source.P2: "estimated from this workload's earlier runs or rows",
    Source.P1: "estimated from other workloads",
    Source.PRIOR: "estimated from GPU specifications",
}
_BASELINES = {
    PolicyName.TYPE_BLIND: "The policy type-blind took a free GPU at random.",
    PolicyName.FASTEST_FIRST: "The policy fastest-first took the fastest free type.",
}


def headline(tenancy: Tenancy, index: int, limit_w: float | None) -> str:
    where = place(tenancy.ladder.slot)
    under = "" if limit_w is None else f", under {limit(limit_w)}"
    if len(tenancy.jobs) == 1:
        return f"Runs alone on {where}{under}."
    return f"Shares one {where} with job {tenancy.jobs[1 - index].id}{under}."


def justification(
    ladder: Ladder, choice: Choice, index: int, menus: tuple[Menu, ...], pricing: Pricing
) -> str:
    """What follows the headline. It is the same for every job in this place of this ladder."""
    menu, rung = menus[index], choice.rung
    if menu.waived is Obstacle.DOES_NOT_RUN:
        return (
            "The Catalog says that this workload did not run on any type that it may use, so it "
            "is tried on the largest card, with no speed to expect."
        )
    sentences = [_expectation(ladder, rung.estimates[index])]
    if pricing.is_baseline:
        sentences.append(_BASELINES[pricing.name])
    elif menu.waived is Obstacle.FLOOR:
        sentences.append(_unsure_floor(menu, rung.estimates[index].unit))
    elif menu.waived is Obstacle.TIME_LIMIT:
        sentences.append("Its time limit is tight, so it gets the fastest type at full power.")
    elif menu.needs.holds_a_rate:
        owed = speed(menu.customer.floor, rung.estimates[index].unit)
        sentences.append(f"It owes the service {owed}, in the mix that holds the rate for least.")
    else:
        sentences += _comparisons(ladder, choice, index, menus, pricing)
    if menu.customer.hurried:
        sentences.append("Nothing is sure to meet its deadline, so speed counts before energy.")
    if choice.cause is Cause.CAP:
        sentences.append("The limit is this low to keep the cluster under its power cap.")
    return " ".join(sentences)


def limit_reason(tenancy: Tenancy, choice: Choice, index: int, pricing: Pricing) -> str:
    rung, present = choice.rung, tenancy.rung
    if tenancy.is_new:
        why = f"It now shares its GPU with job {tenancy.jobs[1 - index].id}."
    elif choice.cause is Cause.CAP:
        why = "That keeps the cluster under its power cap."
    elif choice.cause is Cause.FLOOR and tenancy.ladder.customers[index].is_timed:
        why = "Under the last one it was not sure to finish within its time limit."
    elif choice.cause is Cause.FLOOR:
        why = "A speed floor was not sure to hold under the last one."
    elif tenancy.jobs[index].is_unreadable and rung.limit_w:
        why = "Its speed cannot be read, so it gets a mild limit that suits most jobs."
    elif present and present.price > rung.price:
        saving = max(1 - rung.price / present.price, 0.01)
        backlog = ", counting the jobs that wait" if pricing.backlog_price_w else ""
        why = f"That costs {saving:.0%} less in energy and time than the last one{backlog}."
    elif present and present.bid > rung.bid:
        why = "It has not run there yet, and finding out costs little."
    elif present is None:
        why = "The policy or the GPU no longer offers the last one."
    elif present is rung:
        why = "That is its partner's limit."
    else:
        why = "Speed comes first, since it is not known to be fast enough."
    expected = _expectation(tenancy.ladder, rung.estimates[index])
    return f"Runs under {limit(rung.limit_w)}. {why} {expected}"


def _expectation(ladder: Ladder, estimate: Estimate) -> str:
    origin = _ORIGINS[estimate.source]
    if estimate.source is Source.P2 and estimate.unit == TRAFFIC_UNIT:
        origin = "estimated from speeds that were read from counters"
    if estimate.throughput in ladder.feeds and ladder.is_starved:
        origin = "what its input allows, by its profile"
    draw = f"{estimate.power_w:.0f} W" + (" per GPU" if ladder.slot.gpus > 1 else "")
    return (
        f"Expected speed: {speed(estimate.throughput, estimate.unit)} "
        f"({origin}). "
        f"Expected draw: {draw}{' for the two together' if len(ladder.customers) > 1 else ''}."
    )


def _unsure_floor(menu: Menu, unit: str) -> str:
    if menu.customer.has_unknown_floor:
        return (
            "Its floor is in its own unit of work, in which no speed is known, "
            "so it gets the type expected to be fastest."
        )
    if not menu.needs.min_throughput and menu.needs.min_speed_share:
        return (
            "This is the type expected to be fastest, and no other is sure to reach "
            f"{menu.needs.min_speed_share:.0%} of its speed."
        )
    return (
        f"No GPU here is sure to hold its floor of {speed(menu.customer.floor, unit)}, "
        "so it gets the type expected to be fastest."
    )


def _comparisons(
    ladder: Ladder, choice: Choice, index: int, menus: tuple[Menu, ...], pricing: Pricing
) -> list[str]:
    """The best places that this one beat, and a better one that the job could not have."""
    menu, rung, is_shared = menus[index], choice.rung, len(menus) > 1
    partner_alone = menus[1 - index].ladders[ladder.slot].best.price if is_shared else 0.0
    price, bid = rung.price - partner_alone, rung.bid - partner_alone
    others: dict[str, Rung] = {}
    for other in menu.choices:
        if ladder.origin and not ladder.is_starved:
            other = fed(other, (math.inf,), pricing)
        name = place(other.slot)
        if is_shared or name != place(ladder.slot):
            others.setdefault(f"{name} alone" if is_shared else name, other.best)
    ranked = sorted(others.items(), key=lambda other: other[1].price)
    beaten = [other for other in ranked if other[1].price >= price][:_MAX_ALTERNATIVES]
    if not is_shared and ladder.top.price > rung.price:
        beaten.insert(0, (limit(None), ladder.top))

    sentences = []
    if beaten:
        measure = "watts" if pricing.name is PolicyName.MIN_POWER else "energy and time"
        listed = "; ".join(
            f"{_named(*other)}, {_excess(other[1].price, price)}" for other in beaten
        )
        sentences.append(f"In {measure} it beat {listed}.")
    if ranked and ranked[0][1].price < price and ranked[0][1].bid >= bid:
        cheaper = _named(*ranked[0])
        is_hinted = ladder.slot.card.gpu_type in menu.customer.hinted
        why = "the adopted plan prefers this type" if is_hinted else "finding out costs little"
        sentences.append(f"It is tried here, not on {cheaper}, since {why}.")
    elif ranked and ranked[0][1].price < price:
        lack = "no such GPU or too few watts were" if pricing.is_capped else "none was"
        sentences.append(f"It would cost less with {_named(*ranked[0])}, but {lack} left for it.")
    elif not others and Obstacle.FLOOR in menu.obstacles.values():
        sentences.append("No other type is sure to hold its floor.")
    elif not others and Obstacle.TIME_LIMIT in menu.obstacles.values():
        sentences.append("No other type is sure to finish it within its time limit.")
    elif not others:
        sentences.append("It can use no other type here.")
    return sentences


def _named(name: str, rung: Rung) -> str:
    (estimate,) = rung.estimates
    origin = _ORIGINS[estimate.source] if estimate.source.is_observed else "estimated"
    if rung.is_starved:
        origin = "modelled for its input"
    figures = f"{speed(estimate.throughput, estimate.unit)}, {origin}, at {estimate.power_w:.0f} W"
    return f"{name} ({figures})"


def _excess(other_price: float, price: float) -> str:
    if price <= 0:
        return "dearer"
    excess = other_price / price - 1
    return "about the same" if excess < 0.005 else f"{excess:.0%} dearer"


def backfilling(later: Job) -> str:
    return f"Its time limit ends it before job {later.id} can use the GPUs held here."
