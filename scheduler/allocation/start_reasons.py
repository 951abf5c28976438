"""Says in plain words why a job starts where it does."""

from scheduler.allocation.cluster import Card
from scheduler.allocation.job_classes import JobClass, Obstacle
from scheduler.allocation.options import Pricing, Seat
from scheduler.catalog import Source
from scheduler.estimates import Estimate

_ORIGINS = {
    Source.MEASURED: "measured",
    Source.IMPORTED: "imported",
    Source.P2: "estimated from this workload's earlier runs or rows",
    Source.P1: "estimated from other workloads",
    Source.PRIOR: "estimated from GPU specifications",
}


def start_reason(
    seat: Seat, card: Card, partner: Seat | None, partner_job_id: int | None, pricing: Pricing
) -> str:
    job_class, estimate = seat.job_class, seat.estimate
    gpus = job_class.sample.gpus
    place = card.gpu_type if gpus == 1 else f"{gpus} × {card.gpu_type}"
    if job_class.waived is Obstacle.DOES_NOT_RUN:
        return (
            f"Runs alone on {place}. The Catalog says that this workload did not run on any type "
            "that it may use, so it is tried on the largest card, with no speed to expect."
        )
    draw = f"{estimate.power_w:.0f} W" + (" per GPU" if gpus > 1 else "")
    sentences = [
        f"Shares one {place} with job {partner_job_id}." if partner else f"Runs alone on {place}.",
        f"Expected speed: {speed(estimate.throughput, estimate.unit)} "
        f"({_ORIGINS[estimate.source]}).",
        f"Expected draw: {draw}{' for the two together' if partner else ''}.",
    ]
    if job_class.waived is Obstacle.FLOOR and not job_class.sample.min_throughput:
        sentences.append(
            "This is the type expected to be fastest, and no other is sure to reach "
            f"{job_class.sample.min_speed_share:.0%} of its speed."
        )
    elif job_class.waived is Obstacle.FLOOR:
        sentences.append(
            f"No GPU here is sure to hold its floor of {speed(job_class.floor, estimate.unit)}, "
            "so it gets the type expected to be fastest."
        )
    else:
        sentences += _comparisons(seat, card, partner, pricing)
    return " ".join(sentences)


def speed(throughput: float, unit: str) -> str:
    return f"{throughput:,.0f} {unit}/s" if throughput >= 100 else f"{throughput:.3g} {unit}/s"


def _comparisons(seat: Seat, card: Card, partner: Seat | None, pricing: Pricing) -> list[str]:
    """The best place that this one beat, and a better one that the job could not have."""
    job_class = seat.job_class
    price = pricing.added_by(seat, partner, card) if partner else pricing.alone(job_class, card)
    prices = {
        other: pricing.alone(job_class, other)
        for other in job_class.alone
        if partner or other.gpu_type != card.gpu_type
    }
    if not prices:
        return [_only_choice(job_class)]
    sentences = []
    ranked = sorted(prices, key=prices.__getitem__)
    if beaten := next((other for other in ranked if prices[other] >= price), None):
        excess = prices[beaten] / price - 1 if price > 0 else None
        margin = "more" if excess is None else f"{excess:.0%} more"
        sentences.append(
            f"It beat {_alternative(beaten, job_class.alone[beaten], partner)}, which would cost "
            f"{'about the same' if margin == '0% more' else margin} in energy and time."
        )
    if prices[best := ranked[0]] < price:
        sentences.append(
            f"It would cost less with {_alternative(best, job_class.alone[best], partner)}, "
            "but none was left for it."
        )
    return sentences


def _alternative(card: Card, estimate: Estimate, partner: Seat | None) -> str:
    origin = estimate.source.value if estimate.source.is_observed else "estimated"
    figures = f"{speed(estimate.throughput, estimate.unit)}, {origin}, at {estimate.power_w:.0f} W"
    name = f"a whole {card.gpu_type}" if partner else card.gpu_type
    return f"{name} ({figures})"


def _only_choice(job_class: JobClass) -> str:
    if Obstacle.FLOOR in job_class.obstacles.values():
        return "No other type is sure to hold its floor."
    return "It can use no other type here."
