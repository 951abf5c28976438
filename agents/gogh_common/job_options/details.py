"""Words what a job asked for, for `gogh show` and the job's page. A job has the API's fields."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from typing import Any

from gogh_common import quantities
from gogh_common.job_options import kinds
from gogh_common.job_options.table import OPTIONS

Job = Mapping[str, Any]


def rows(job: Job) -> Iterator[tuple[kinds.Option, str]]:
    """The options that are in effect, each with its text. A time is shown as it is given."""
    for option in OPTIONS.values():
        if option.row and any(_is_in_effect(option, job, job[field]) for field in option.fields):
            own = _OWN_WORDS.get(option.name)
            yield option, own(job) if own else option.row.format(option.kind.show(job[option.name]))


def time_limit(asked_s: float | None, added_s: float) -> str:
    asked, extended = map(quantities.duration, (asked_s, asked_s and asked_s + added_s))
    if extended == asked:
        return asked
    return f"{asked}, extended to {extended} because GOGH may have slowed it"


def spread(fewest: int, most: int) -> str:
    """On how many nodes its GPUs are, as words to put after them."""
    if most == 1:
        return ""
    if fewest == most:
        return f", on {most} nodes"
    return f", on up to {most} nodes" if fewest == 1 else f", on {fewest} to {most} nodes"


def _is_in_effect(option: kinds.Option, job: Job, value: object) -> bool:
    if option.needs:
        return bool(job[option.needs]) and value not in (None, "", [])
    if option.kind is kinds.OFF_SWITCH:
        return not value
    return value is not None if option.kind is kinds.YES_OR_NO else bool(value)


def _minimum_speed(job: Job) -> str:
    speed, share = job["min_throughput"], job["min_speed_share"]
    floors = (
        speed and quantities.speed(speed, job.get("work_unit")),
        share and f"{quantities.number(100 * share)}% of its best",
    )
    return " and ".join(filter(None, floors))


def _requeue(job: Job) -> str:
    if job["requeue"]:
        return "yes: it may run again while its node is silent"
    return "no: it does not run again after its node is lost"


_OWN_WORDS: dict[str, Callable[[Job], str]] = {
    "time_limit_s": lambda job: time_limit(job["time_limit_s"], job["time_given_back_s"]),
    "retries": lambda job: f"{job['retries_used']} of {job['retries']} used",
    "requeue": _requeue,
    "min_speed": _minimum_speed,
}
