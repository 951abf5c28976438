"""Lists the options in which two jobs share a GPU.

Where there are too many pairs to weigh, classes are sorted into a few kinds, a plan is made for the
kinds, and only pairs of the kinds that it puts together are weighed.
"""

import math
import random
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from scheduler.allocation import ilp
from scheduler.allocation.greedy import walk_queue
from scheduler.allocation.hardware import Slot
from scheduler.allocation.kinds import sort_into_kinds
from scheduler.allocation.menus import Menu, Menus
from scheduler.allocation.options import JobClass, Option, alone_options
from scheduler.allocation.pairs import Pair, allowed_ladders, sharing_slots
from scheduler.allocation.problem import pose
from scheduler.allocation.room import FreeGpus, Room
from scheduler.allocation.snapshot import MAX_JOBS_PER_GPU, Job
from scheduler.allocation.solver import Solver, SolverError

MAX_PAIRS = 5000
_MAX_PAIRS_OF_KINDS = 1500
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
    solver: Solver,
) -> list[Option]:
    """Two waiting jobs on a free GPU, or one that joins one of the `hosts`."""
    free = room.free_gpus()
    groups = _groups(class_of, hosts, free)
    free_slots = set(filter(free.fits, map(Slot, room.hardware.gpus_by_card)))
    if sum(group.most_matches(len(free_slots)) for group in groups) <= MAX_PAIRS:
        return _options([match for group in groups for match in group.matches(free_slots)], menus)
    kinds = _Kinds(groups, len(free_slots), menus)
    try:
        uses = kinds.plan(class_of, free_slots, room, solver)
    except SolverError:
        return []
    return _options(kinds.matches(uses), menus)


def _groups(
    class_of: Mapping[Job, JobClass], hosts: Iterable[tuple[Job, Menu, Slot]], free: FreeGpus
) -> list[_Group]:
    slots = {job_class: sharing_slots(job_class.menu) for job_class in set(class_of.values())}
    groups = {each.menu.needs.sharing_group: _Group() for each in slots if slots[each]}
    if not groups:
        return []
    alike: dict[tuple[Menu, Slot], list[Job]] = defaultdict(list)
    for job, menu, slot in hosts:
        if menu.needs.sharing_group in groups:
            alike[menu, slot].append(job)
    places = Counter(dict.fromkeys(groups, MAX_JOBS_PER_GPU * len(free) + _LOOK_AHEAD))
    for (menu, slot), jobs in alike.items():
        if slot in sharing_slots(menu):
            groups[menu.needs.sharing_group].hosts.append(JobClass(menu, jobs, slot))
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


class _Kinds:
    """Classes merged into kinds. A kind is a class too, with its most typical member's menu."""

    def __init__(self, groups: Sequence[_Group], free_slots: int, menus: Menus) -> None:
        self._menus = menus
        self._members: dict[JobClass, Sequence[JobClass]] = {}
        self._groups = []
        all_classes = sum(len(group.newcomers) + len(group.hosts) for group in groups)
        for group in groups:
            share = (len(group.newcomers) + len(group.hosts)) / all_classes
            most = math.ceil(math.sqrt(share * _MAX_PAIRS_OF_KINDS / (1 + free_slots / 2)))
            merged = _Group()
            for kind in self._merge(list(group.newcomers), most):
                merged.newcomers[kind] = sharing_slots(kind.menu)
            host_slots = dict.fromkeys(host.slot for host in group.hosts)
            for slot in host_slots:
                on_slot = [host for host in group.hosts if host.slot == slot]
                merged.hosts += self._merge(on_slot, math.ceil(most / len(host_slots)))
            self._groups.append(merged)

    def _merge(self, classes: Sequence[JobClass], most: int) -> list[JobClass]:
        kinds = []
        for members in sort_into_kinds(classes, most, self._menus):
            jobs = [job for member in members for job in member.jobs] if members[0].slot else []
            kinds.append(JobClass(members[0].menu, jobs, members[0].slot))
            self._members[kinds[-1]] = members
        return kinds

    def plan(
        self, class_of: Mapping[Job, JobClass], free_slots: set[Slot], room: Room, solver: Solver
    ) -> dict[Option, float]:
        kind_of = {member: kind for kind, members in self._members.items() for member in members}
        merged = {job: kind_of.get(job_class, job_class) for job, job_class in class_of.items()}
        for job, kind in merged.items():
            if kind in self._members:
                kind.jobs.append(job)
        options = alone_options(list(dict.fromkeys(merged.values())), room.free_gpus())
        matches = [match for group in self._groups for match in group.matches(free_slots)]
        options += _options(matches, self._menus)
        problem = pose(merged, options, room, walk_queue(merged, options, room))
        return ilp.relax(problem, solver) if problem.walk.tenancies else {}

    def matches(self, uses: Mapping[Option, float]) -> list[_Match]:
        """Pairs of members, for each pairing of kinds in proportion to its use."""
        shared = {option: count for option, count in uses.items() if option.is_shared}
        matches_per_use = MAX_PAIRS / max(1.0, sum(shared.values()))
        dice = random.Random(0)
        matches: dict[_Match, None] = {}
        for option, count in shared.items():
            slot, wanted = option.ladder.slot, math.ceil(count * matches_per_use)
            partners, newcomers = (
                self._keenest(kind, slot, count)
                for kind in (option.host or option.classes[0], option.classes[-1])
            )
            for partner, newcomer in _some_pairs(partners, newcomers, wanted, dice):
                if partner is not newcomer or len(partner.jobs) > 1:
                    matches[_Match(partner, newcomer, slot)] = None
        return list(matches)

    def _keenest(self, kind: JobClass, slot: Slot, count: float) -> list[JobClass]:
        return [member for member in self._members[kind] if slot in sharing_slots(member.menu)]


def _some_pairs(
    first: list[JobClass], second: list[JobClass], wanted: int, dice: random.Random
) -> Iterator[tuple[JobClass, JobClass]]:
    """All pairs if they are few, and else some in which every class comes up about as often."""
    if len(first) * len(second) <= wanted:
        yield from ((one, other) for one in first for other in second)
        return
    longer = max(len(first), len(second))
    for number in range(wanted):
        if number % longer == 0:
            dice.shuffle(first)
            dice.shuffle(second)
        yield first[number % longer % len(first)], second[number % longer % len(second)]
