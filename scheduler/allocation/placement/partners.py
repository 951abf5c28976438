"""Lists the options in which two jobs share a GPU.

Where there are too many pairs to weigh, prices are guessed from a few kinds of job, and only the
pairs that are likely at those prices are weighed.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from scheduler.allocation.common.hardware import Slot
from scheduler.allocation.costs.candidates import Menu, Menus
from scheduler.allocation.costs.pairs import Pair, allowed_ladders, sharing_slots
from scheduler.allocation.costs.quotas import Quotas
from scheduler.allocation.model.snapshot import MAX_JOBS_PER_GPU, AccountKey, Job
from scheduler.allocation.placement.job_kinds import sort_into_kinds
from scheduler.allocation.placement.matching import likely_pairs
from scheduler.allocation.placement.options import JobClass, Option
from scheduler.allocation.state.free_capacity import FreeGpus, Room

MAX_PAIRS = 5000
_MIN_PAIRS_PER_CLASS = 2
_MAX_KINDS = 56
# So many more jobs of a sharing group are looked at than could start.
_LOOK_AHEAD = 32


class _Match(NamedTuple):
    """`partner` is a class of waiting jobs, or of running ones."""

    partner: JobClass
    newcomer: JobClass
    slot: Slot


@dataclass(slots=True)
class _Group:
    """The classes of one sharing group, each waiting one with the slots where it could share."""

    hosts: list[JobClass] = field(default_factory=list)
    newcomers: dict[JobClass, list[Slot]] = field(default_factory=dict)

    def most_matches(self, free_slots: int) -> int:
        newcomers = len(self.newcomers)
        return newcomers * len(self.hosts) + newcomers * (newcomers + 1) // 2 * free_slots

    def matches(self, free_slots: set[Slot]) -> Iterator[_Match]:
        earlier: dict[Slot, list[JobClass]] = defaultdict(list)
        for host in self.hosts:
            if host.slot:
                earlier[host.slot].append(host)
        for newcomer, slots in self.newcomers.items():
            for slot in slots:
                yield from (_Match(partner, newcomer, slot) for partner in earlier[slot])
                if slot in free_slots:
                    earlier[slot].append(newcomer)
                    if len(newcomer.jobs) > 1:
                        yield _Match(newcomer, newcomer, slot)


def sharing_options(
    class_of: Mapping[Job, JobClass],
    hosts: Iterable[tuple[Job, Menu, Slot]],
    room: Room,
    menus: Menus,
) -> list[Option]:
    """Two waiting jobs on a free GPU, or one that joins one of the `hosts`."""
    free = room.free_gpus()
    groups = _groups(class_of, hosts, free, room.quotas)
    free_slots = set(filter(free.fits, map(Slot, room.hardware.gpus_by_card)))
    sizes = [group.most_matches(len(free_slots)) for group in groups]
    are_few, gpus_asked = sum(sizes) <= MAX_PAIRS, sum(job.gpus for job in class_of)
    pairs_per_class = MAX_PAIRS / max(1, sum(len(group.newcomers) for group in groups))
    matches: list[_Match] = []
    for group, size in zip(groups, sizes, strict=True):
        wanted = math.ceil(max(pairs_per_class, _MIN_PAIRS_PER_CLASS) * len(group.newcomers))
        if are_few or size <= wanted:
            matches += group.matches(free_slots)
            continue
        share = sum(len(each.jobs) for each in group.newcomers) / gpus_asked
        gpus = {Slot(card): free.parts(card) * share for card in room.hardware.gpus_by_card}
        matches += _likely_matches(group, gpus, wanted, menus)
    return _options(matches, menus)


def _groups(
    class_of: Mapping[Job, JobClass],
    hosts: Iterable[tuple[Job, Menu, Slot]],
    free: FreeGpus,
    quotas: Quotas,
) -> list[_Group]:
    slots = {job_class: sharing_slots(job_class.menu) for job_class in set(class_of.values())}
    groups = {each.menu.needs.sharing_group: _Group() for each in slots if slots[each]}
    if not groups:
        return []
    alike: dict[tuple[Menu, Slot, tuple[AccountKey, ...]], list[Job]] = defaultdict(list)
    for job, menu, slot in hosts:
        if menu.needs.sharing_group in groups:
            alike[menu, slot, quotas.over(job)].append(job)
    places = Counter(dict.fromkeys(groups, MAX_JOBS_PER_GPU * len(free) + _LOOK_AHEAD))
    for (menu, slot, accounts), jobs in alike.items():
        if slot in sharing_slots(menu):
            groups[menu.needs.sharing_group].hosts.append(JobClass(menu, jobs, slot, accounts))
            places[menu.needs.sharing_group] += len(jobs)
    in_queue_order: dict[str | None, _Group] = {}
    for job, job_class in class_of.items():
        name = job.sharing_group
        if slots[job_class] and places[name] > 0:
            places[name] -= 1
            in_queue_order.setdefault(name, groups[name]).newcomers[job_class] = slots[job_class]
    return list(in_queue_order.values())


def _options(matches: Sequence[_Match], menus: Menus) -> list[Option]:
    pairs = [Pair(partner.menu, newcomer.menu, slot) for partner, newcomer, slot in matches]
    return [
        Option.joining(ladder, partner, newcomer)
        if partner.slot
        else Option.on_free_gpus(ladder, partner, newcomer)
        for (partner, newcomer, _), ladder in zip(
            matches, allowed_ladders(pairs, menus), strict=True
        )
        if ladder
    ]


def _likely_matches(
    group: _Group, gpus: Mapping[Slot, float], wanted: int, menus: Menus
) -> list[_Match]:
    """`gpus` are the free ones that the group can hope for."""
    classes, slots = [*group.newcomers, *group.hosts], list(gpus)
    most_kinds = min(_MAX_KINDS, math.ceil(2 * math.sqrt(wanted / len(slots))))
    kinds = sort_into_kinds([each.menu for each in classes], slots, most_kinds, menus)
    counts = np.array([len(each.jobs) for each in classes], dtype=float)
    running_in = np.array([slots.index(each.slot) if each.slot else -1 for each in classes])
    slots_of = group.newcomers | {host: [host.slot] for host in group.hosts if host.slot}
    matches: dict[_Match, None] = {}
    for *rows, column in likely_pairs(
        kinds, counts, running_in, np.array([*gpus.values()]), wanted
    ):
        newcomer, partner, slot = classes[min(rows)], classes[max(rows)], slots[column]
        are_two = partner is not newcomer or len(partner.jobs) > 1
        has_gpu = newcomer.slot is None and (partner.slot or gpus[slot])
        if are_two and has_gpu and slot in slots_of[newcomer] and slot in slots_of[partner]:
            matches[_Match(partner, newcomer, slot)] = None
    return list(matches)
