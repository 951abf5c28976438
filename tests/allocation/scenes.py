"""Small clusters, jobs and estimates for the allocator's tests."""

from scheduler.allocation.decide import decide
from scheduler.allocation.plan import Policy, SolverStatus
from scheduler.allocation.snapshot import Gpu, Job, Node, Snapshot
from scheduler.allocation.validate import validate
from scheduler.catalog import Setting, Workload
from tests.support.table_estimates import TableEstimates, estimate_of

HEAVY, LIGHT, UNSEEN = Workload("heavy"), Workload("light"), Workload("unseen")
MEMORY_GB = {"fast": 16.0, "slow": 12.0, "big": 48.0}
SHARES = {"sharing_group": "lab", "gpu_memory_gb": 4.0}

TABLE = {
    Setting(HEAVY, "fast"): estimate_of(30, 230),
    Setting(HEAVY, "slow"): estimate_of(10, 130),
    Setting(HEAVY, "big"): estimate_of(20, 280),
    Setting(LIGHT, "fast"): estimate_of(100, 130),
    Setting(LIGHT, "slow"): estimate_of(95, 80),
    Setting(LIGHT, "fast", partner=LIGHT): estimate_of(90, 150),
    Setting(LIGHT, "fast", partner=HEAVY): estimate_of(60, 240),
    Setting(HEAVY, "fast", partner=LIGHT): estimate_of(24, 240),
    Setting(HEAVY, "fast", partner=HEAVY): estimate_of(13, 250),
}


def node(name, gpu_type, count=1, unavailable=""):
    """The GPUs of one node, named a0, a1 and so on for the node a."""
    return [
        Gpu(f"{name}{index}", name, gpu_type, MEMORY_GB[gpu_type], 30.0, unavailable)
        for index in range(count)
    ]


def job(job_id, workload=HEAVY, on=None, **fields):
    return Job(job_id, workload, submitted_s=0.0, gpu_ids=(on,) if on else (), **fields)


def scene(gpus, *jobs, cpus=16):
    return Snapshot(
        now_s=100.0,
        nodes=tuple(Node(name, cpus, 64.0) for name in dict.fromkeys(gpu.node for gpu in gpus)),
        gpus=tuple(gpus),
        waiting=tuple(each for each in jobs if not each.gpu_ids),
        running=tuple(each for each in jobs if each.gpu_ids),
    )


def plan_for(snapshot, changes=None, **policy):
    """The solver's own plan, by TABLE with `changes`."""
    plan = decide(snapshot, TableEstimates(TABLE | (changes or {})), Policy(**policy))
    assert validate(plan, snapshot) == []
    assert plan.status is not SolverStatus.GREEDY
    return plan


def places(plan):
    """Each started job's GPUs, as in {1: "a0 a1"}."""
    return {start.job_id: " ".join(start.placements[0].gpu_ids) for start in plan.starts}


def reason(plan, job_id):
    return next(each.reason for each in plan.starts + plan.waits if each.job_id == job_id)
