"""Chooses the nodes that wake and those that go to sleep, once every job has its place."""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import replace

from scheduler.allocation.model.plan import Plan
from scheduler.allocation.model.snapshot import PowerState, Snapshot
from scheduler.allocation.placement.draft import Draft
from scheduler.allocation.queue.reservations import reserved_gpu_ids


def choose_sleep(plan: Plan, draft: Draft) -> Plan:
    """A node sleeps once its idle time is up, unless a job or the site's spare GPUs need it."""
    context, sleepers = draft.context, draft.context.snapshot.sleepers
    if not sleepers:
        return plan
    gpus = context.hardware.gpus
    awaited = {*draft.awaited, *(gpu_id for each in draft.waking for gpu_id in each.gpu_ids)}
    taken = awaited.union(
        draft.taken, context.capacity.jobs_on, *(stop.destination for stop in plan.stops)
    )
    wanted = plan.wakes | {gpus[gpu_id].node for gpu_id in awaited}
    kept = taken.union(reserved_gpu_ids(draft.reservations), *(a.gpu_ids for a in draft.patient))
    in_use = wanted.union(
        (gpus[gpu_id].node for gpu_id in kept if gpu_id in gpus),
        *(job.nodes for job in context.snapshot.cpu_jobs),
        (place.node for start in plan.cpu_starts for place in start.placements),
    )
    cutoff_s = context.now_s - context.policy.sleep_after_s
    sleeps = {
        name
        for name, each in sleepers.items()
        if not each.state and each.idle_since_s is not None and each.idle_since_s <= cutoff_s
    }
    sleeps.difference_update(in_use)
    asleep = {name for name, each in sleepers.items() if each.state is PowerState.ASLEEP}
    down = [*sorted(sleeps), *sorted(asleep - wanted)]
    spare = set(_for_spare_gpus(context.policy.spare_gpus, down, taken, context.snapshot))
    return replace(
        plan, wakes=frozenset((wanted | spare) & asleep), sleeps=frozenset(sleeps - spare)
    )


def _for_spare_gpus(
    wanted: Iterable[tuple[str, int]], down: list[str], taken: set[str], snapshot: Snapshot
) -> Iterator[str]:
    """The first of the nodes that would be `down` that bring the free GPUs up to those `wanted`."""
    if not (short := Counter(dict(wanted))):
        return
    free: dict[str, Counter[str]] = {node.name: Counter() for node in snapshot.nodes}
    for gpu in snapshot.gpus:
        if not gpu.unavailable and gpu.id not in taken:
            free[gpu.node].update([gpu.gpu_type, ""])
    for name in free.keys() - set(down):
        short -= free.pop(name)
    # The named types go first, since their GPUs also count as GPUs of any type.
    for gpu_type in sorted(short, reverse=True):
        for name in down:
            if short[gpu_type] and free[name][gpu_type]:
                short, free[name] = short - free[name], Counter()
                yield name
