from dataclasses import replace

import pulp
import pytest

from scheduler.allocation import decide as decide_module
from scheduler.allocation import ilp
from scheduler.allocation.plan import Policy, SolverStatus
from scheduler.allocation.validate import validate
from tests.allocation.scenes import LIGHT, SHARES, TABLE, job, node, places, scene
from tests.support.table_estimates import TableEstimates

SNAPSHOT = scene(node("f", "fast", 2), job(1), *(job(n, LIGHT, **SHARES) for n in (2, 3, 4)))


def crash(monkeypatch):
    def run(solver, model):
        raise MemoryError

    monkeypatch.setattr(pulp.HiGHS, "callSolver", run)


def find_nothing(monkeypatch):
    monkeypatch.setattr(pulp.HiGHS, "callSolver", lambda solver, model: None)


def overfill_the_cluster(monkeypatch):
    monkeypatch.setattr(pulp.LpVariable, "value", lambda variable: 2.0)


def put_everything_on_one_gpu(monkeypatch):
    assign_devices = decide_module.assign_devices

    def assign_badly(problem, solution):
        return [replace(each, gpu_ids=("f0",)) for each in assign_devices(problem, solution)]

    monkeypatch.setattr(decide_module, "assign_devices", assign_badly)


@pytest.mark.parametrize(
    "fault", [crash, find_nothing, overfill_the_cluster, put_everything_on_one_gpu]
)
def test_the_queue_moves_by_a_greedy_plan_when_the_solver_lets_us_down(monkeypatch, caplog, fault):
    fault(monkeypatch)
    plan = decide_module.decide(SNAPSHOT, TableEstimates(TABLE), Policy())
    assert plan.status is SolverStatus.GREEDY
    assert places(plan) == {1: "f0", 2: "f1", 3: "f1"}
    assert validate(plan, SNAPSHOT) == []
    assert "the solver gave no valid plan" in caplog.text


def test_a_solve_that_was_cut_off_is_not_called_optimal(monkeypatch):
    find_values = pulp.HiGHS.findSolutionValues

    def cut_off(solver, model):
        status, _ = find_values(solver, model)
        return status, pulp.LpSolutionIntegerFeasible

    monkeypatch.setattr(pulp.HiGHS, "findSolutionValues", cut_off)
    plan = decide_module.decide(SNAPSHOT, TableEstimates(TABLE), Policy())
    assert plan.status is SolverStatus.FEASIBLE


def test_gpus_that_a_poor_solution_leaves_free_still_go_to_waiting_jobs(monkeypatch):
    monkeypatch.setattr(ilp, "solve", lambda problem, time_limit_s: ilp.Solution({}, False))
    plan = decide_module.decide(SNAPSHOT, TableEstimates(TABLE), Policy())
    assert (plan.status, places(plan)) == (SolverStatus.FEASIBLE, {1: "f0", 2: "f1"})


def test_a_round_with_no_time_still_gives_a_valid_plan():
    plan = decide_module.decide(SNAPSHOT, TableEstimates(TABLE), Policy(solver_time_limit_s=0))
    assert set(places(plan)) == {1, 2, 3}
    assert validate(plan, SNAPSHOT) == []
