"""Keeps GPUs or watts for the first job that cannot start, so that later ones cannot starve it."""

from collections.abc import Collection
from dataclasses import dataclass

from scheduler.allocation.hardware import Slot
from scheduler.allocation.menus import Menu
from scheduler.allocation.room import Room
from scheduler.allocation.snapshot import Job


@dataclass(frozen=True, slots=True)
class Hold:
    """While `job` waits, no later job starts on `gpu_ids`, alone or beside another.

    If it waits `for_watts` under the cap, no later job starts at all.
    """

    job: Job
    nodes: tuple[str, ...] = ()
    gpu_ids: frozenset[str] = frozenset()
    for_watts: bool = False


def choose_hold(job: Job, menu: Menu, room: Room, just_assigned: Collection[str]) -> Hold | None:
    """The GPUs with the fewest jobs to wait for, or None if no nodes could take the job.

    Nothing is remembered between rounds: held GPUs only ever lose jobs, so the next round picks
    them again, or others that are nearer to being free. A service's GPUs are not waited for.
    """
    candidates = [
        parts
        for ladder in menu.choices
        if ladder.least_watts <= room.most_w
        and (parts := _emptiest_parts(menu, ladder.slot, room, just_assigned))
    ]
    if not candidates:
        return None
    chosen = min(candidates, key=lambda parts: sum(jobs for jobs, _, _ in parts))
    held = frozenset(g for _, _, gpu_ids in chosen for g in gpu_ids if g not in just_assigned)
    return Hold(job, tuple(node for _, node, _ in chosen), held)


def _emptiest_parts(
    menu: Menu, slot: Slot, room: Room, just_assigned: Collection[str]
) -> list[tuple[int, str, list[str]]]:
    """For each node of the slot: the jobs to wait for, its name and the GPUs.

    Where GPUs might come free without the cores or memory for the job, the whole node is held.
    """
    claims = room.claims
    parts, jobs_on, wanted = [], room.jobs_on.get, slot.gpus_per_node
    for node, gpus in room.hardware.gpus_by_card[slot.card].items():
        available = [
            (jobs_on(gpu.id, 0) + (gpu.id in just_assigned), gpu.id)
            for gpu in gpus
            if not gpu.unavailable and gpu.id not in room.serving
        ]
        if len(available) < wanted or (claims and not claims.could_have(menu, slot, node)):
            continue
        emptiest = sorted(available)[:wanted]
        if claims and claims.needs_more_than_gpus(menu, slot, node):
            gpu_ids = room.hardware.gpu_ids_on[node]
            emptiest = [(jobs_on(g, 0) + (g in just_assigned), g) for g in gpu_ids]
        parts.append((sum([jobs for jobs, _ in emptiest]), node, [g for _, g in emptiest]))
    return sorted(parts)[: slot.nodes] if len(parts) >= slot.nodes else []
