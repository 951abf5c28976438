"""Gives one job to a GPU type that the site has stopped using on estimates alone.

One wrong reading can make a type look bad for every workload. Nothing then runs on it, so nothing
would ever correct that.
"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from scheduler.allocation.costs.candidates import Menu
from scheduler.allocation.costs.power_curves import Ladder, has_speed
from scheduler.allocation.model.snapshot import Job
from scheduler.allocation.state.free_capacity import Room

REASON = "None of the running workloads has run on this type, so this job finds out how good it is."
_FEWEST_WORKLOADS = 8


class Trial(NamedTuple):
    job: Job
    ladder: Ladder


def choose_trial(
    queue: Sequence[Job], running: Sequence[Job], menu_of: Mapping[Job, Menu], room: Room
) -> Trial | None:
    """The type is idle, and none of many running workloads with a speed was ever seen on it."""
    hardware = room.hardware
    busy = {hardware.gpus[gpu_id].gpu_type for gpu_id in room.jobs_on if gpu_id in hardware.gpus}
    idle = hardware.available_types - busy
    if not idle or not (job := next((job for job in queue if _is_free_to_try(job)), None)):
        return None
    known = {menu for menu in {menu_of[each] for each in running} if _has_speed(menu)}
    if len({menu.needs.workload for menu in known}) < _FEWEST_WORKLOADS:
        return None
    menu = menu_of[job]
    tried = {
        slot.card.gpu_type
        for each in (*known, menu)
        for slot, ladder in each.ladders.items()
        if slot.card.gpu_type in idle and any(e.source.is_observed for e in ladder.sweeps[0])
    }
    for ladder in menu.choices if _has_speed(menu) else ():
        if ladder.slot.card.gpu_type in idle - tried and ladder.slot.gpus == 1:
            return Trial(job, ladder)
    return None


def _is_free_to_try(job: Job) -> bool:
    return job.gpus == 1 and job.priority <= 0 and not job.service and job.deadline_s is None


def _has_speed(menu: Menu) -> bool:
    return any(has_speed(ladder.top.estimates[0]) for ladder in menu.choices)
