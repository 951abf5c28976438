"""What rounds keep for later ones saves work, and changes no plan."""

import random
from dataclasses import replace

import pytest

from scheduler.allocation.common.estimate_cache import EstimateCache
from scheduler.allocation.decide import decide
from scheduler.allocation.model.plan import Policy
from scheduler.allocation.state import gpu_assignments
from scheduler.catalog import Observation, Setting, Workload
from scheduler.formats.traces import TraceJob
from scheduler.simulation.engine import Scenario, simulate
from scheduler.simulation.fleet import Fleet
from scheduler.simulation.truth import Truth

A, B = Workload("a", 8), Workload("b", 8)
SPEEDS = {"v100": {A: 10.0, B: 1.3}, "k80": {A: 2.0, B: 1.0}}
TRUTH = Truth(
    Observation(
        Setting(job, name, partner=partner, power_limit_w=limit_w),
        speed * (0.85 if partner else 1) * (limit_w / 250) ** 0.2,
        power_w=limit_w,
    )
    for name, speeds in SPEEDS.items()
    for job, speed in speeds.items()
    for partner in (None, A if job == B else B)
    for limit_w in (150, 250)
)
POLICY = Policy(solver_time_limit_s=None)


def simulate_watched(watch, **fields):
    rng = random.Random(0)
    trace = [
        TraceJob(300 * number, job, 1, rng.expovariate(1 / 2000) * SPEEDS["v100"][job])
        for number, job in enumerate(rng.choices([A, B], k=24))
    ]
    fleet = Fleet({"v100": 2, "k80": 4}, TRUTH, gpus_per_node=2)
    return simulate(Scenario(fleet, trace, **fields), POLICY, watch=watch)


@pytest.mark.parametrize("fields", [{}, {"floor_share": 0.15, "power_cap_w": 1100}])
def test_every_plan_is_that_of_a_round_that_remembers_nothing(fields):
    def compare(snapshot, plan):
        assert plan == decide(snapshot, TRUTH, POLICY)

    outcome = simulate_watched(compare, **fields)
    assert outcome.moves
    assert any(segment.partner is not None for segment in outcome.segments)


def test_new_estimates_renew_only_the_assignments_that_rest_on_them(monkeypatch):
    snapshots = []
    simulate_watched(lambda snapshot, plan: snapshots.append(replace(snapshot, waiting=())))

    def workloads_by_gpu(snapshot):
        held = {job.gpu_ids for job in snapshot.running}
        return [{job.workload for job in snapshot.running if job.gpu_ids == own} for own in held]

    snapshot = next(s for s in snapshots if {A, B} in (on := workloads_by_gpu(s)) and {B} in on)
    cache, made, curve_of = EstimateCache(TRUTH), [], gpu_assignments._curve
    plan = decide(snapshot, cache, POLICY)
    monkeypatch.setattr(gpu_assignments, "_curve", lambda *each: made.append(1) or curve_of(*each))
    assert (decide(snapshot, cache, POLICY), made) == (plan, [])
    cache.forget([A])
    assert decide(snapshot, cache, POLICY) == plan
    assert len(made) == sum(A in workloads for workloads in workloads_by_gpu(snapshot))
