"""TUNE's guarantee, in every round of arbitrary clusters whose jobs come, move and go."""

import random
from collections import Counter, defaultdict
from dataclasses import replace

from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from scheduler.allocation.common.estimate_cache import EstimateCache
from scheduler.allocation.decide import decide
from scheduler.allocation.model.plan import HostPolicy, Policy, PolicyName, QueueOrder, SolverStatus
from scheduler.allocation.model.snapshot import Node
from scheduler.allocation.model.validate import validate
from scheduler.catalog import Observation, Setting
from scheduler.hosts.profiles import Profiles
from scheduler.hosts.shares import Share
from tests.allocation.closed_loop import run_rounds
from tests.allocation.random_scenes import (
    WORKLOADS,
    RandomEstimates,
    random_scene,
    with_everything,
)
from tests.allocation.scenes import gpus_of

ROUNDS = 8
seeds = st.integers(0, 2**32)
examples = settings(
    max_examples=60, deadline=None, database=None, suppress_health_check=[HealthCheck.too_slow]
)


def random_profile(rng, workload):
    """Fitted to noisy speeds of a pipeline that cores, memory or storage may limit."""
    per_core, best = rng.choice([1.5, 3.0, 6.0, 50.0]), rng.uniform(8, 25)
    needs_gb, dataset_gb = rng.choice([0, 0, 24]), rng.choice([None, 0.0, 20.0, 500.0])
    held_gb, read_mb = rng.choice([None, 0.5, 1.5]), rng.choice([1.0, 20.0])
    rows = []
    for cpus in rng.sample([1, 2, 3, 4, 6, 8, 16], rng.randint(1, 5)):
        for memory_gb in rng.sample([4.0, 16.0, 32.0], rng.randint(1, 3)):
            speed = min(best, per_core * cpus, 5 if memory_gb < needs_gb else best)
            speed *= rng.lognormvariate(0, 0.02)
            setting = Setting(workload, "fast", cpus=cpus, memory_gb=memory_gb)
            host = {"held_memory_gb": held_gb, "dataset_gb": dataset_gb}
            rows.append(Observation(setting, speed, read_mb_s=speed * read_mb, **host))
    return Profiles(rows).of(workload)


def with_hosts(snapshot, seed, is_demanding):
    """If it `is_demanding`, some jobs fix or hold more than their GPUs' share."""
    rng = random.Random(seed)
    profiles = {workload: random_profile(rng, workload) for workload in WORKLOADS}
    gpus_on = Counter(gpu.node for gpu in snapshot.gpus)
    nodes = tuple(
        Node(
            name,
            max(1, int(count * rng.choice([0.5, 2, 3, 3, 6]))),
            count * rng.choice([8.0, 16.0]),
            count * rng.choice([0.0, 40.0, 200.0]),
        )
        for name, count in gpus_on.items()
    )

    def hosted(job):
        extras = [{}] * 4 + [{"held_memory_gb": 3.0}, {"memory_gb": 2.0}, {"cpus": 1}]
        if is_demanding and not job.gpu_ids:
            extras += [{"cpus": 5}, {"memory_gb": 24.0}, {"held_memory_gb": 20.0}]
        profile = None if job.service or rng.random() < 0.2 else profiles[job.workload]
        return replace(job, profile=profile, **rng.choice(extras))

    waiting, running = map(hosted, snapshot.waiting), map(hosted, snapshot.running)
    return replace(snapshot, nodes=nodes, waiting=tuple(waiting), running=tuple(running))


def grown(job, rng):
    grows = job.shares and rng.random() < 0.1
    return replace(job, held_memory_gb=job.held_memory_gb + 6) if grows else job


def life_of(seed, policy, is_demanding=False):
    """Each round's snapshot and plan, and the jobs that run after it."""
    rng, estimate_cache = random.Random(seed), EstimateCache(RandomEstimates(seed))
    snapshot = random_scene(seed, [2, 4, 8], [1, 1, 1, 1, 2, 4], most_jobs=20)
    snapshot = with_hosts(with_everything(snapshot, seed), seed, is_demanding)
    later = list(snapshot.waiting)
    snapshot = replace(snapshot, waiting=())
    for _ in range(ROUNDS):
        arrivals = [later.pop(0) for _ in range(rng.randint(0, min(6, len(later))))]
        running = tuple(job for job in snapshot.running if rng.random() < 0.85)
        if is_demanding:
            running = tuple(grown(job, rng) for job in running)
        before = replace(snapshot, waiting=(*snapshot.waiting, *arrivals), running=running)
        (plan,), snapshot = run_rounds(
            before, 1, planner=lambda now: decide(now, estimate_cache, policy)
        )
        assert validate(plan, before) == []
        assert plan.status is not SolverStatus.GREEDY
        yield before, plan, snapshot.running
        snapshot = replace(snapshot, now_s=snapshot.now_s + 400)


def parts_by_node(snapshot, running):
    """Each job's GPU count, proportional share and real share, worked out from the snapshot."""
    nodes = {node.name: node for node in snapshot.nodes}
    node_of = {gpu.id: gpu.node for gpu in snapshot.gpus}
    gpus_on, jobs_on = Counter(node_of.values()), Counter(job.gpu_ids[0] for job in running)
    parts = defaultdict(list)
    for job in running:
        own = Counter(node_of[gpu_id] for gpu_id in job.gpu_ids)
        for index, (name, gpus) in enumerate(own.items()):
            node, portion = nodes[name], gpus / gpus_on[name] / jobs_on[job.gpu_ids[0]]
            cpus = job.cpus or max(1, int(node.cpus * portion))
            fair = Share(
                cpus, job.memory_gb or node.memory_gb * portion, node.storage_mb_s * portion
            )
            parts[node].append((job, gpus, fair, job.shares[index] if job.shares else fair))
    return parts


def assert_nobody_is_slower_than_at_their_share(seed, snapshot, running):
    gpu_types = {gpu.id: gpu.gpu_type for gpu in snapshot.gpus}
    for node, parts in parts_by_node(snapshot, running).items():
        for job, gpus, fair, share in parts:
            assert share.memory_gb >= min(job.held_memory_gb, node.memory_gb) or job.memory_gb
            if job.profile is None:
                assert fair.fits(share)
                continue
            nodes = len(job.gpu_ids) // gpus
            setting = Setting(job.workload, gpu_types[job.gpu_ids[0]], len(job.gpu_ids), nodes > 1)
            estimate = RandomEstimates(seed).of(setting)
            can_do = estimate.throughput / nodes
            if estimate.source == "p1" or not can_do or not fits_its_gpus(job, snapshot):
                can_do = job.profile.best_seen * gpus
            owed = min(can_do, job.profile.input_rate(fair, gpus))
            assert job.profile.input_rate(share, gpus) >= owed * (1 - 1e-6)


def fits_its_gpus(job, snapshot):
    """The scenes put some running jobs where they could not have started."""
    gpu = next(gpu for gpu in snapshot.gpus if gpu.id == job.gpu_ids[0])
    if gpu.gpu_type not in (job.gpu_types or {gpu.gpu_type}) or len(job.gpu_ids) < job.gpus:
        return False
    return (job.gpu_memory_gb or 0) <= gpu.memory_gb > (job.outgrew_gpu_memory_gb or 0)


def still_running(before, plan, running):
    """As the plan saw them: the loop lets a stopped job go a little later."""
    keys = {(job.id, job.replica) for job in running}
    changes = {(each.job_id, each.replica): each for each in plan.shares}
    gone = [job for job in before.running if (job.id, job.replica) not in keys]
    for index, job in enumerate(gone):
        if change := changes.get((job.id, job.replica)):
            gone[index] = replace(job, shares=tuple(each.share for each in change.placements))
    return [*running, *gone]


@settings(examples, max_examples=120)
@given(seeds, st.sampled_from(list(PolicyName)), st.sampled_from(["tune", "tune", "opt"]))
def test_no_job_is_slower_than_at_its_share_and_no_node_is_overdrawn(seed, name, hosts):
    policy = Policy(name, hosts=HostPolicy(hosts), order=list(QueueOrder)[seed % 4])
    for before, plan, running in life_of(seed, policy):
        running = still_running(before, plan, running)
        assert_nobody_is_slower_than_at_their_share(seed, before, running)
        for node, parts in parts_by_node(before, running).items():
            cpus, memory_gb, storage_mb_s = map(sum, zip(*(p[3] for p in parts), strict=True))
            assert cpus <= max(node.cpus, sum(fair.cpus for _, _, fair, _ in parts))
            assert Share(0, memory_gb, storage_mb_s).fits(
                Share(0, node.memory_gb, node.storage_mb_s)
            )


@examples
@given(seeds, st.sampled_from(list(PolicyName)))
def test_no_gpu_idles_for_lack_of_cores(seed, name):
    """A job with no floor that waits alone finds a GPU exactly if it would on boundless hosts."""
    policy = Policy(name, moves=False)
    for before, _, _ in life_of(seed, policy):
        for job in [each for each in before.waiting if not each.service][:2]:
            job = replace(job, min_throughput=None, min_speed_share=None, deadline_s=None)
            job = replace(job, sharing_group=None, max_gpus=None)
            alone = replace(before, waiting=(job,), power_cap_w=None)
            nodes = tuple(Node(node.name, 10_000, 1e6) for node in before.nodes)
            plans = [
                decide(each, RandomEstimates(seed), policy)
                for each in (alone, replace(alone, nodes=nodes))
            ]
            assert len(plans[0].starts) == len(plans[1].starts)


@settings(examples, max_examples=100)
@given(seeds, st.sampled_from(list(HostPolicy)))
def test_jobs_that_need_more_than_their_share_start_only_where_everyone_keeps_theirs(seed, hosts):
    policy = Policy(hosts=hosts, order=list(QueueOrder)[seed % 4])
    for before, plan, running in life_of(seed, policy, is_demanding=True):
        running = still_running(before, plan, running)
        started_on = {gpu_id[0] for start in plan.starts for gpu_id in gpus_of(start)}
        gpus_on = Counter(gpu.node for gpu in before.gpus)
        for node, parts in parts_by_node(before, running).items():
            for job, _, _, share in parts:
                assert (job.cpus or share.cpus, job.memory_gb or share.memory_gb) == share[:2]
            if node.name in started_on:
                assert sum(part[3].memory_gb for part in parts) <= node.memory_gb + 1e-6
                if node.cpus >= 2 * gpus_on[node.name]:
                    assert sum(part[3].cpus for part in parts) <= node.cpus
        assert_nobody_is_slower_than_at_their_share(seed, before, running)


@examples
@given(seeds, st.sampled_from(list(HostPolicy)))
def test_shares_stay_as_they_are_while_nothing_changes(seed, hosts):
    policy = Policy(hosts=hosts, moves=False)
    for before, plan, running in life_of(seed, policy):
        after = replace(before, waiting=(), running=tuple(still_running(before, plan, running)))
        if not any(job.service or job.deadline_s for job in after.running):
            assert decide(after, RandomEstimates(seed), policy).shares == ()
