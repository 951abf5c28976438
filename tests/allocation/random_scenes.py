"""Arbitrary clusters, queues and estimates, each decided by a seed."""

import random
from dataclasses import replace

from scheduler.allocation.model.snapshot import (
    AccountKey,
    FairShareState,
    PowerState,
    Service,
    Sleeper,
)
from scheduler.catalog import TRAFFIC_UNIT, Source, Workload
from tests.allocation.scenes import LATER_S, MEMORY_GB, SETTABLE, job, node, scene
from tests.support.table_estimates import estimate_of

WORKLOADS = [Workload(name) for name in "abc"]
SOURCES = [Source.MEASURED] * 4 + [Source.P2] * 3 + [Source.P1]


class RandomEstimates:
    """Arbitrary figures, zeros among them, but always the same for a setting."""

    def __init__(self, seed):
        self.seed = seed

    def estimate(self, asked):
        return [self.of(setting) for setting in asked]

    def of(self, setting):
        rng = random.Random(f"{self.seed} {replace(setting, power_limit_w=None)}")
        if rng.random() < 0.08:
            return estimate_of(0)
        speed = rng.uniform(5, 20) * (0.8 if setting.partner else 1) * setting.gpus**0.8
        power_w, source = rng.uniform(20, 225), rng.choice(SOURCES)
        if setting.power_limit_w:
            speed *= (setting.power_limit_w / 225) ** rng.uniform(0, 1)
            power_w = min(power_w, setting.power_limit_w)
        return estimate_of(speed, power_w, source, 0 if source.is_observed else 0.2)


class PartlyCounted(RandomEstimates):
    """The first workload's speeds are read from counters."""

    def of(self, setting):
        estimate = super().of(setting)
        if setting.workload != WORKLOADS[0]:
            return estimate
        source = Source.COUNTERS if estimate.source.is_observed else estimate.source
        return replace(estimate, source=source, unit=TRAFFIC_UNIT)


def random_job(rng, job_id, sizes):
    return job(
        job_id,
        rng.choice(WORKLOADS),
        gpus=rng.choice(sizes),
        gpu_types=frozenset(rng.choice([[], [], [], [], ["fast"], ["slow", "big"]])),
        min_throughput=rng.choice([None] * 5 + [9.0]),
        min_speed_share=rng.choice([None] * 5 + [0.6]),
        gpu_memory_gb=rng.choice([None, 2.0, 2.0, 2.0, 7.0, 14.0]),
        outgrew_gpu_memory_gb=rng.choice([None] * 9 + [12.0]),
        sharing_group=rng.choice(["lab"] * 6 + ["other", None]),
        workload_named=rng.random() < 0.7,
        not_before_s=rng.choice([0.0] * 9 + [2 * LATER_S]),
    )


def random_scene(seed, node_sizes, job_sizes, most_jobs):
    rng = random.Random(seed)
    settable = {name: rng.choice([{}, SETTABLE]) for name in MEMORY_GB}
    gpus = [
        replace(gpu, unavailable=rng.choice([""] * 9 + ["drained"]))
        for name, gpu_type in zip("xyz", rng.choices(list(MEMORY_GB), k=3), strict=True)
        for gpu in node(name, gpu_type, rng.choice(node_sizes), **settable[gpu_type])
    ]
    occupied = [gpu.id for gpu in gpus for _ in range(rng.choice([0, 0, 0, 0, 1, 1, 2]))]
    running = [
        replace(random_job(rng, 100 + index, [1]), gpu_ids=(gpu_id,))
        for index, gpu_id in enumerate(occupied)
    ]
    templates = [random_job(rng, 0, job_sizes) for _ in range(most_jobs)]
    waiting = [replace(rng.choice(templates), id=n) for n in range(rng.randint(1, most_jobs))]
    return scene(gpus, *running, *waiting, now_s=LATER_S)


def with_everything(snapshot, seed):
    """Ranges, gangs, deadlines, services, jobs that may move, and at times a power cap."""
    rng = random.Random(seed)

    def waiting(each):
        extras = [
            {},
            {"max_gpus": 4},
            {"max_nodes": 2, "gpus": 4},
            {"deadline_s": LATER_S + 1000, "remaining_work": rng.choice([None, 5e3, 1e4, 1e5])},
            {"service": Service(rng.choice([None, 5.0, 30.0]), rng.choice([1, 3]))},
        ]
        return replace(each, checkpointable=rng.random() < 0.5, **rng.choice(extras))

    def running(each):
        return replace(
            each,
            checkpointable=rng.random() < 0.7,
            started_s=rng.choice([None, 0.0, 0.0]),
            throughput=rng.choice([None, 6.0, 12.0]),
        )

    return replace(
        snapshot,
        waiting=tuple(map(waiting, snapshot.waiting)),
        running=tuple(map(running, snapshot.running)),
        power_cap_w=rng.choice([None, None, len(snapshot.gpus) * rng.uniform(50, 200)]),
    )


def with_many_users(snapshot, seed):
    """Quotas, shares, priorities, time limits and closed nodes."""
    rng = random.Random(seed)
    people = [AccountKey.of(user, project) for user, project in ("ap", "bp", "cq")]

    def owned(each):
        return replace(
            each,
            accounts=rng.choice(people),
            priority=rng.choice([0, 0, 0, 1, -1]),
            time_limit_s=rng.choice([None, 60.0, 600.0, 2 * LATER_S]),
            pools=rng.choice([None, None, None, frozenset({""}), frozenset({"z"})]),
        )

    def standing():
        max_gpus = rng.choice([None, None, 0, 1, 1.5, 2, 4, 6])
        return FairShareState(rng.choice([1, 3]), max_gpus, rng.uniform(0, LATER_S))

    return replace(
        snapshot,
        gpus=tuple(replace(gpu, pool="z") if gpu.node == "z" else gpu for gpu in snapshot.gpus),
        waiting=tuple(map(owned, snapshot.waiting)),
        running=tuple(map(owned, snapshot.running)),
        fair_shares={account: standing() for accounts in people for account in accounts},
    )


def with_unlike_cards(snapshot, seed):
    """The cards of a type differ in memory, power limits, idle power and compute mode."""
    rng = random.Random(seed)

    def card(gpu):
        return replace(
            gpu,
            memory_gb=gpu.memory_gb - rng.choice([0, 0, 0.01, 3]),
            idle_power_w=rng.choice([20.0, 30.0]),
            min_limit_w=rng.choice([None, 100.0, 150.0, 150.0, 150.0]),
            default_limit_w=rng.choice([190.0, 225.0, 225.0, 250.0]),
            is_exclusive=rng.random() < 0.2,
        )

    return replace(snapshot, gpus=tuple(map(card, snapshot.gpus)))


def with_sleepers(snapshot, seed):
    """Some nodes have no job, and are asleep, waking or idle."""
    rng = random.Random(seed)
    states = {each.name: rng.choice([None, *PowerState]) for each in snapshot.nodes}
    return replace(
        snapshot,
        gpus=tuple(replace(gpu, host_w=90.0) for gpu in snapshot.gpus),
        running=tuple(each for each in snapshot.running if states[each.gpu_ids[0][0]] is None),
        waiting=tuple(replace(j, submitted_s=rng.choice([0, LATER_S])) for j in snapshot.waiting),
        sleepers={
            name: Sleeper(state, 360.0, 90.0 * state, None if state else 0.0)
            for name, state in states.items()
            if state is not None
        },
    )
