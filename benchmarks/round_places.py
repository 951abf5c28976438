"""Gives the jobs of a timed round partitions and constraints, and a third of them no GPU."""

from dataclasses import replace
from functools import cache

import numpy as np

from scheduler.allocation.model.snapshot import CpuJob, Snapshot

FEATURES, PARTITIONS = 20, 5


def with_places(snapshot: Snapshot, batches: int, rng: np.random.Generator) -> Snapshot:
    """The nodes were bought in `batches`, each with a random half of the features.

    Each batch is in one or two partitions. Half of the jobs name a partition, and half have a
    constraint: one feature, both of two, or either of two. Pools are made as the server makes them.
    """
    names = np.array([node.name for node in snapshot.nodes])
    batch_of = np.arange(len(names)) * batches // len(names)
    has = (rng.random((FEATURES, batches)) < 0.5)[:, batch_of]
    homes = rng.integers(PARTITIONS, size=(2, batches))
    is_in = np.array([(homes == each).any(axis=0) for each in range(PARTITIONS)])[:, batch_of]

    @cache
    def named(where: bytes) -> frozenset[str]:
        return frozenset(names[np.frombuffer(where, dtype=bool)].tolist())

    def allowed() -> frozenset[str]:
        first, second = has[rng.choice(FEATURES, 2, replace=False)]
        where = np.ones(len(names), dtype=bool)
        if rng.random() < 0.5:
            where &= is_in[rng.integers(PARTITIONS)]
        if rng.random() < 0.5:
            where &= (first, first & second, first | second)[rng.integers(3)]
        return named(where.tobytes()) or allowed()

    nodes_of = {job: allowed() for job in snapshot.waiting}
    with_gpus = [job for job in snapshot.waiting if job.id % 3]
    sets = list({nodes_of[job] for job in with_gpus})
    first_alike: dict[tuple[bool, ...], str] = {}
    pool_of = {
        n: first_alike.setdefault(tuple(n in each for each in sets), n) for n in names.tolist()
    }
    pools = {
        each: frozenset(map(pool_of.__getitem__, each)) for each in sets if len(each) < len(names)
    }
    spans = {each: (each,) for each in nodes_of.values()}
    return replace(
        snapshot,
        gpus=tuple(replace(gpu, pool=pool_of[gpu.node]) for gpu in snapshot.gpus),
        waiting=tuple(replace(job, pools=pools.get(nodes_of[job])) for job in with_gpus),
        cpu_jobs=tuple(
            CpuJob(job.id, int(rng.choice([1, 2, 4, 8])), 4.0, spans=spans[nodes_of[job]])
            for job in snapshot.waiting
            if not job.id % 3
        ),
    )
