"""Small clusters, jobs and estimates for the allocator's tests."""

from scheduler.allocation.decide import decide
from scheduler.allocation.model.plan import Policy, SolverStatus
from scheduler.allocation.model.snapshot import Gpu, Job, Node, Snapshot
from scheduler.allocation.model.validate import validate
from scheduler.catalog import Setting, Workload
from tests.support.table_estimates import TableEstimates, estimate_of

HEAVY, LIGHT, UNSEEN = Workload("heavy"), Workload("light"), Workload("unseen")
MEMORY_GB = {"fast": 16.0, "slow": 12.0, "big": 48.0}
SHARES = {"sharing_group": "lab", "gpu_memory_gb": 4.0}
SETTABLE = {"min_limit_w": 150.0, "default_limit_w": 225.0}
# A checkpointable job that has run for long enough to be moved, in a scene at LATER_S.
MOVABLE = {"checkpointable": True, "started_s": 0.0}
LATER_S = 10_000.0

TABLE = {
    Setting(HEAVY, "fast"): estimate_of(30, 230),
    Setting(HEAVY, "fast", power_limit_w=200): estimate_of(29, 195),
    Setting(HEAVY, "fast", power_limit_w=175): estimate_of(28, 170),
    Setting(HEAVY, "fast", power_limit_w=150): estimate_of(22, 148),
    Setting(HEAVY, "slow"): estimate_of(10, 130),
    Setting(HEAVY, "big"): estimate_of(20, 280),
    Setting(LIGHT, "fast"): estimate_of(100, 130),
    Setting(LIGHT, "slow"): estimate_of(95, 80),
    Setting(LIGHT, "fast", partner=LIGHT): estimate_of(90, 150),
    Setting(LIGHT, "fast", partner=HEAVY): estimate_of(60, 240),
    Setting(HEAVY, "fast", partner=LIGHT): estimate_of(24, 240),
    Setting(HEAVY, "fast", partner=HEAVY): estimate_of(13, 250),
}


def node(name, gpu_type, count=1, unavailable="", **fields):
    """The GPUs of one node, named a0, a1 and so on for the node a."""
    return [
        Gpu(f"{name}{index}", name, gpu_type, MEMORY_GB[gpu_type], 30.0, unavailable, **fields)
        for index in range(count)
    ]


def job(job_id, workload=HEAVY, on=None, **fields):
    return Job(job_id, workload, submitted_s=0.0, gpu_ids=tuple((on or "").split()), **fields)


def scene(gpus, *jobs, cpus=16, storage_mb_s=0.0, now_s=100.0, power_cap_w=None):
    return Snapshot(
        now_s=now_s,
        power_cap_w=power_cap_w,
        nodes=tuple(
            Node(name, cpus, 64.0, storage_mb_s) for name in dict.fromkeys(gpu.node for gpu in gpus)
        ),
        gpus=tuple(gpus),
        waiting=tuple(each for each in jobs if not each.gpu_ids),
        running=tuple(each for each in jobs if each.gpu_ids),
    )


def plan_for(snapshot, changes=None, **policy):
    """The solver's own plan, by TABLE with `changes`."""
    policy.setdefault("speed_price_w", 150)
    plan = decide(snapshot, TableEstimates(TABLE | (changes or {})), Policy(**policy))
    assert validate(plan, snapshot) == []
    assert plan.status is not SolverStatus.GREEDY
    return plan


def places(plan):
    """Each started job's GPUs, as in {1: "a0 a1"}."""
    return {start.job_id: " ".join(gpus_of(start)) for start in plan.starts}


def gpus_of(start):
    return [gpu_id for placement in start.placements for gpu_id in placement.gpu_ids]


def shares_of(entry):
    """Of a start or a change of shares."""
    return tuple(placement.share for placement in entry.placements)


def shares(plan):
    """The share of its first node of each job that starts or gets a new one."""
    return {each.job_id: each.placements[0].share for each in plan.starts + plan.shares}


def limits(plan):
    """The power limit of each job that starts or gets a new one."""
    return {each.job_id: each.setting.power_limit_w for each in plan.starts + plan.limits}


def moves(plan):
    return {stop.job_id: " ".join(stop.destination) for stop in plan.stops}


def reason(plan, job_id):
    entries = plan.starts + plan.waits + plan.stops + plan.limits + plan.shares
    return next(each.reason for each in entries if each.job_id == job_id)
