"""The planner's amounts and purchases in words."""

from collections.abc import Iterable, Mapping
from typing import Any

from scheduler.catalog import Workload
from scheduler.planning.answer import Item

_MOST_LISTED = 8


def money(amount: float, currency: str = "", is_hourly: bool = False) -> str:
    digits = f"{amount:,.0f}" if amount >= 10_000 or amount == round(amount) else f"{amount:,.2f}"
    text = f"{digits} {currency}" if currency.isalpha() else f"{currency}{digits}"
    return f"{text} an hour" if is_hourly else text


def power(power_w: float) -> str:
    return f"{power_w:,.0f} W"


def years(count: float) -> str:
    return "1 year" if count == 1 else f"{count:g} years"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def listed(names: Iterable[str]) -> str:
    ordered = sorted(names)
    return ", ".join(ordered[:_MOST_LISTED] + ["…"] * (len(ordered) > _MOST_LISTED)) or "none"


def job_class(workload: str, gpus: int) -> str:
    return workload if gpus == 1 else f"{workload} on {gpus} GPUs"


def hinted_workload(hint: Mapping[str, Any]) -> Workload:
    """A plan that was saved with 0.2.0 has no variants."""
    return Workload(hint["model"], hint["batch_size"], hint["project"], hint.get("variant", ""))


def hinted_class(hint: Mapping[str, Any]) -> str:
    name = job_class(str(hinted_workload(hint)), hint["gpus"])
    return f"{name} in {hint['project']}" if hint["project"] else name


def gpus(counts: Mapping[str, int]) -> str:
    return ", ".join(f"{count:,} × {name}" for name, count in counts.items()) or "nothing"


def item(bought: Item) -> str:
    if bought.gpus_per_server is None:
        return f"{bought.count:,} × {bought.gpu_type}"
    parts = [f"{bought.gpus_per_server} × {bought.gpu_type}"]
    if bought.cpus:
        parts.append(counted(bought.cpus, "core"))
    if bought.memory_gb:
        parts.append(f"{bought.memory_gb:,g} GB")
    return f"{counted(bought.count, 'server')} ({', '.join(parts)})"


def amount(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def duration(duration_s: float) -> str:
    for unit, length_s in (("h", 3600), ("min", 60)):
        if duration_s >= length_s:
            return f"{amount(duration_s / length_s)} {unit}"
    return f"{amount(duration_s)} s"


def leaning(document: Mapping[str, Any]) -> list[str]:
    """How much an answer rests on estimates."""
    own, jct_s = document["leaning"], document["expected"]["mean_jct_s"]
    if not own["time_share"]:
        sentences = ["The plan rests on no estimated speed."]
    else:
        sentences = [f"Estimated speeds cover {own['time_share']:.0%} of the plan's GPU time."]
    if own["gpu_types"]:
        sentences.append(
            f"Never measured, so estimated from specifications: {listed(own['gpu_types'])}. "
            f"They take {own['cost_share']:.0%} of the cost."
        )
    if low := own["at_low_end"]:
        sentences.append(
            f"With every estimate at the low end of its 80% interval, mean JCT is "
            f"{duration(low['mean_jct_s'])}, not {duration(jct_s)}."
        )
    if safe := own["measured_only"]:
        sentences.append(
            f"Of measured types alone, the best is {gpus(safe['gpus'])}, with a mean JCT of "
            f"{duration(safe['expected']['mean_jct_s'])}."
        )
    return sentences
