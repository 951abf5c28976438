import subprocess
import sys
from dataclasses import replace

import pytest

from scheduler.allocation.model.plan import LimitChange, Stop, Wait
from scheduler.allocation.model.snapshot import Service
from scheduler.allocation.model.validate import validate
from scheduler.catalog import Setting
from tests.allocation.scenes import HEAVY, LIGHT, SETTABLE, SHARES, job, node, plan_for, scene
from tests.support.table_estimates import estimate_of

# Job 1 takes both GPUs of the node a, and job 2 joins job 9 on b0.
GPUS = node("a", "fast", 2) + node("b", "fast")
LARGE, SMALL, HOST = job(1, gpus=2), job(2, LIGHT, **SHARES), job(9, HEAVY, on="b0", **SHARES)
LIMITED = Setting(HEAVY, "fast", power_limit_w=175)


@pytest.fixture(scope="module")
def plan():
    return plan_for(scene(GPUS, LARGE, SMALL, HOST))


def violations(plan, snapshot):
    return "\n".join(validate(plan, snapshot))


def test_jobs_that_arrived_or_left_the_queue_since_do_not_spoil_a_plan(plan):
    stale = replace(plan, waits=(Wait(3, "busy"),))
    assert validate(stale, scene(GPUS, job(4), LARGE, SMALL, HOST)) == []


@pytest.mark.parametrize(
    ("jobs", "problem"),
    [
        ((SMALL, HOST), "job 1: is not waiting"),
        ((LARGE, SMALL), "job 2: its partner is not on GPU b0"),
        ((LARGE, SMALL, HOST, job(8, on="a1")), "taken by job 8"),
        ((LARGE, SMALL, HOST, job(8, on="b0")), "over its capacity"),
        ((replace(LARGE, gpus=4), SMALL, HOST), "all or none"),
        ((replace(LARGE, not_before_s=101), SMALL, HOST), "backing off"),
        ((replace(LARGE, gpu_types=frozenset({"slow"})), SMALL, HOST), "pinned"),
        ((replace(LARGE, gpu_memory_gb=17), SMALL, HOST), "needs more memory"),
        ((replace(LARGE, outgrew_gpu_memory_gb=16), SMALL, HOST), "has run out of memory"),
        ((LARGE, replace(SMALL, min_throughput=61), HOST), "job 2: may run under its floor"),
        ((LARGE, SMALL, replace(HOST, min_throughput=25)), "push job 9 under its floor"),
        ((LARGE, SMALL, replace(HOST, sharing_group=None)), "sharing group"),
        ((LARGE, SMALL, replace(HOST, gpu_memory_gb=11.5)), "not known to fit"),
        ((LARGE, SMALL, replace(HOST, gpu_memory_gb=None)), "not known to fit"),
        ((LARGE, SMALL, replace(HOST, gpus=2)), "only one-GPU jobs"),
    ],
)
def test_a_plan_is_checked_against_the_jobs_as_they_are_now(plan, jobs, problem):
    assert problem in violations(plan, scene(GPUS, *jobs))


@pytest.mark.parametrize(
    ("change", "problem"),
    [
        ({"unavailable": "in use outside GOGH"}, "GPU a0 is unavailable: in use outside GOGH"),
        ({"id": "replaced"}, "GPU a0 is not in the cluster"),
        ({"gpu_type": "slow"}, "is of type slow"),
        ({"node": "b"}, "not on the nodes that it is placed on"),
    ],
)
def test_a_plan_is_checked_against_the_gpus_as_they_are_now(plan, change, problem):
    gpus = [replace(GPUS[0], **change), *GPUS[1:]]
    assert problem in violations(plan, scene(gpus, LARGE, SMALL, HOST))


def test_a_start_may_not_have_more_cores_than_its_node(plan):
    assert "16 cores" in violations(plan, scene(GPUS, LARGE, SMALL, HOST, cpus=4))


@pytest.mark.parametrize(
    ("change", "problem"),
    [
        ({"estimate": estimate_of(0)}, "was seen not to run in this setting"),
        ({"partner_estimate": estimate_of(0)}, "job 9 was seen not to run beside it"),
        ({"partner_estimate": None}, "no estimate of what sharing does"),
        ({"floor": 61.0}, "under its floor"),
        ({"partner_floor": 25.0}, "push job 9 under its floor"),
        ({"best_effort": True}, "may not share"),
        ({"partner_job_id": None}, "not its partner"),
        ({"job_id": 1}, "is in the plan 2 times"),
    ],
)
def test_a_start_that_contradicts_itself_is_caught(plan, change, problem):
    broken = replace(plan, starts=(plan.starts[0], replace(plan.starts[1], **change)))
    assert problem in violations(broken, scene(GPUS, LARGE, SMALL, HOST))


def test_validation_loads_no_solver():
    program = "import sys, scheduler.allocation.model.validate; print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", program], text=True).split()
    assert "scheduler.allocation.model.validate" in modules
    assert not {"pulp", "highspy"}.intersection(modules)


@pytest.mark.parametrize(
    ("change", "problem"),
    [
        ({"stops": (Stop(9, "why"),)}, "job 9: may not be moved"),
        ({"stops": (Stop(8, "why", destination=("a0",)),)}, "promised to two jobs"),
        ({"limits": (LimitChange(9, LIMITED, estimate_of(1), "why"),)}, "cannot be given that"),
    ],
)
def test_what_a_plan_does_to_running_jobs_is_checked(plan, change, problem):
    assert problem in violations(replace(plan, **change), scene(GPUS, LARGE, SMALL, HOST))


def test_a_plan_is_checked_against_the_cap_and_the_limits_as_they_are_now():
    gpus = node("a", "fast", **SETTABLE)
    plan = plan_for(scene(gpus, job(1), power_cap_w=400))
    assert "over its 160 W cap" in violations(plan, scene(gpus, job(1), power_cap_w=160))
    assert "cannot be given that" in violations(plan, scene(node("a", "fast"), job(1)))
    late = job(1, deadline_s=200.0, remaining_work=3000.0)
    assert "may miss its deadline" in violations(plan, scene(gpus, late))


def test_a_service_may_not_exceed_its_replicas():
    plan = plan_for(scene(GPUS, job(1, service=Service(50, 2))))
    assert "more than its 1 replicas" in violations(plan, scene(GPUS, job(1, service=Service())))
