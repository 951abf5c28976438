"""Says in plain words why a job starts where it does, and why a power limit changes."""

import math

from scheduler.allocation.common.wording import limit, place, speed
from scheduler.allocation.costs.candidates import Candidates, Obstacle
from scheduler.allocation.costs.power_curves import PowerCurve, PowerPoint, with_input_rates
from scheduler.allocation.costs.pricing import Pricing
from scheduler.allocation.model.plan import PolicyName
from scheduler.allocation.model.snapshot import Job
from scheduler.allocation.state.gpu_assignments import GpuAssignment
from scheduler.allocation.state.power_limits import Cause, Choice
from scheduler.catalog import TRAFFIC_UNIT, Source

TRIAL = "None of the running workloads has run on this type, so this job measures it."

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


def headline(assignment: GpuAssignment, index: int, limit_w: float | None) -> str:
    where = place(assignment.shape)
    under = "" if limit_w is None else f", under {limit(limit_w)}"
    if len(assignment.jobs) == 1:
        return f"Runs alone on {where}{under}."
    return f"Shares one {where} with job {assignment.jobs[1 - index].id}{under}."


def justification(
    curve: PowerCurve, choice: Choice, index: int, members: tuple[Candidates, ...], pricing: Pricing
) -> str:
    """What follows the headline. It depends on the curve and the job's index, not on the job."""
    candidates, point = members[index], choice.point
    if candidates.waived is Obstacle.DOES_NOT_RUN:
        return (
            "The Catalog says that this workload did not run on any type that it may use, so it "
            "is tried on the GPU with the most memory. No speed can be predicted."
        )
    sentences = [_expectation(curve, point, index)]
    if pricing.is_baseline:
        sentences.append(_BASELINES[pricing.name])
    elif candidates.waived is Obstacle.FLOOR:
        sentences.append(_unsure_floor(candidates, point.estimates[index].unit))
    elif candidates.waived is Obstacle.TIME_LIMIT:
        sentences.append("Its time limit is tight, so it gets the fastest type at full power.")
    elif candidates.needs.has_rate:
        owed = speed(candidates.priced.floor, point.estimates[index].unit)
        sentences.append(f"It must serve {owed}, in the mix of replicas with the lowest draw.")
    else:
        sentences += _comparisons(curve, choice, index, members, pricing)
    if candidates.priced.at_risk:
        sentences.append("No GPU is sure to meet its deadline, so speed counts before energy.")
    if choice.cause is Cause.CAP:
        sentences.append("The limit is this low to keep the cluster under its power cap.")
    return " ".join(sentences)


def limit_reason(assignment: GpuAssignment, choice: Choice, index: int, pricing: Pricing) -> str:
    point, present = choice.point, assignment.point
    if assignment.is_new:
        why = f"It now shares its GPU with job {assignment.jobs[1 - index].id}."
    elif choice.cause is Cause.CAP:
        why = "That keeps the cluster under its power cap."
    elif choice.cause is Cause.FLOOR and assignment.curve.jobs[index].is_timed:
        why = "Under the previous limit it might not have finished within its time limit."
    elif choice.cause is Cause.FLOOR:
        why = "Under the previous limit, a job on this GPU might run below its speed floor."
    elif assignment.jobs[index].is_unreadable and point.limit_w:
        why = "Its speed cannot be read, so it gets a limit that slows most jobs very little."
    elif present and present.price > point.price:
        saving = max(1 - point.price / present.price, 0.01)
        backlog = ", counting the jobs that wait" if pricing.backlog_price_w else ""
        why = f"That costs {saving:.0%} less in energy and time than the previous limit{backlog}."
    elif present and present.score > point.score:
        why = "It has not run under this limit yet, and trying it costs little."
    elif present is None:
        why = "The policy or the GPU no longer offers the previous limit."
    elif present is point:
        why = "The job that shares its GPU has this limit."
    else:
        why = "The job is not known to be fast enough, so speed counts before energy."
    expected = _expectation(assignment.curve, point, index)
    return f"Runs under {limit(point.limit_w)}. {why} {expected}"


def _expectation(curve: PowerCurve, point: PowerPoint, index: int) -> str:
    estimate = point.estimates[index].within(point.limit_w or curve.shape.gpu_class.default_limit_w)
    origin = _ORIGINS[estimate.source]
    if estimate.source is Source.P2 and estimate.unit == TRAFFIC_UNIT:
        origin = "estimated from speeds that were read from counters"
    if estimate.throughput in curve.input_rates and curve.is_starved:
        origin = "what its input allows, by its profile"
    draw = f"{estimate.power_w:.0f} W" + (" per GPU" if curve.shape.gpus > 1 else "")
    return (
        f"Expected speed: {speed(estimate.throughput, estimate.unit)} "
        f"({origin}). "
        f"Expected draw: {draw}{' for the two together' if len(curve.jobs) > 1 else ''}."
    )


def _unsure_floor(candidates: Candidates, unit: str) -> str:
    if candidates.priced.has_unknown_floor:
        return (
            "Its speed floor is in its own unit of work, which has no measurement yet, "
            "so it gets the type expected to be fastest."
        )
    if not candidates.needs.min_throughput and candidates.needs.min_speed_share:
        return (
            "This is the type expected to be fastest, and no other is sure to reach "
            f"{candidates.needs.min_speed_share:.0%} of its speed."
        )
    return (
        f"No GPU here is sure to meet its floor of {speed(candidates.priced.floor, unit)}, "
        "so it gets the type expected to be fastest."
    )


def _comparisons(
    curve: PowerCurve, choice: Choice, index: int, members: tuple[Candidates, ...], pricing: Pricing
) -> list[str]:
    """The best places that this one beat, and a better one that the job could not have."""
    candidates, point, is_shared = members[index], choice.point, len(members) > 1
    partner_alone = members[1 - index].curves[curve.shape].best.price if is_shared else 0.0
    price, score = point.price - partner_alone, point.score - partner_alone
    others: dict[str, PowerPoint] = {}
    for other in (candidates.template or candidates).choices:
        if curve.origin and not curve.is_starved:
            other = with_input_rates(other, (math.inf,), pricing)
        name = place(other.shape)
        if is_shared or name != place(curve.shape):
            others.setdefault(f"{name} alone" if is_shared else name, other.best)
    ranked = sorted(others.items(), key=lambda other: other[1].price)
    beaten = [other for other in ranked if other[1].price >= price][:_MAX_ALTERNATIVES]
    if not is_shared and curve.top.price > point.price:
        beaten.insert(0, (limit(None), curve.top))

    sentences = []
    if beaten:
        measure = "watts" if pricing.name is PolicyName.MIN_POWER else "energy and time"
        listed = "; ".join(
            f"{_named(*other)} costs {_excess(other[1].price, price)}" for other in beaten
        )
        sentences.append(f"Compared in {measure}: {listed}.")
    if ranked and ranked[0][1].price < price and ranked[0][1].score >= score:
        cheaper = _named(*ranked[0])
        is_hinted = curve.shape.gpu_type in candidates.priced.hinted
        why = "the adopted plan prefers this type" if is_hinted else "trying it costs little"
        sentences.append(f"It is tried here, not on {cheaper}, since {why}.")
    elif ranked and ranked[0][1].price < price:
        lack = "none was free within the power cap" if pricing.is_capped else "none was free"
        sentences.append(f"It would cost less with {_named(*ranked[0])}, but {lack}.")
    elif not others and Obstacle.FLOOR in candidates.obstacles.values():
        sentences.append("No other type is sure to meet its speed floor.")
    elif not others and Obstacle.TIME_LIMIT in candidates.obstacles.values():
        sentences.append("No other type is sure to finish it within its time limit.")
    elif not others:
        sentences.append("It can use no other type here.")
    return sentences


def _named(name: str, point: PowerPoint) -> str:
    estimate = point.estimates[0].within(point.limit_w)
    origin = _ORIGINS[estimate.source] if estimate.source.is_observed else "estimated"
    if point.is_starved:
        origin = "limited by its input"
    figures = f"{speed(estimate.throughput, estimate.unit)}, {origin}, at {estimate.power_w:.0f} W"
    return f"{name} ({figures})"


def _excess(other_price: float, price: float) -> str:
    if price <= 0:
        return "more"
    excess = other_price / price - 1
    return "about the same" if excess < 0.005 else f"{excess:.0%} more"


def backfilling(later: Job) -> str:
    return f"Its time limit ends it before job {later.id} can use these reserved GPUs."
