from dataclasses import replace

import highspy
import pulp
import pytest

from scheduler.allocation.decide import decide
from scheduler.allocation.model.plan import Policy, SolverStatus
from scheduler.allocation.model.validate import validate
from scheduler.allocation.placement import ilp, starts
from tests.allocation.scenes import LIGHT, SHARES, TABLE, job, node, places, scene
from tests.support.table_estimates import TableEstimates

SNAPSHOT = scene(node("f", "fast", 2), job(1), *(job(n, LIGHT, **SHARES) for n in (2, 3, 4)))


def crash(monkeypatch):
    def run(solver, model):
        raise MemoryError

    monkeypatch.setattr(pulp.HiGHS, "callSolver", run)


def find_nothing(monkeypatch):
    monkeypatch.setattr(pulp.HiGHS, "callSolver", lambda solver, model: None)


def start_more_jobs_than_wait(monkeypatch):
    def solve(problem, solver):
        return ilp.Solution({problem.options[0]: 2}, lifts_hold=False, is_optimal=True)

    monkeypatch.setattr(ilp, "solve", solve)


def put_everything_on_one_gpu(monkeypatch):
    assign_devices = starts.assign_devices

    def assign_badly(problem, solution):
        return [replace(each, gpu_ids=("f0",)) for each in assign_devices(problem, solution)]

    monkeypatch.setattr(starts, "assign_devices", assign_badly)


@pytest.mark.parametrize(
    "fault", [crash, find_nothing, start_more_jobs_than_wait, put_everything_on_one_gpu]
)
def test_the_queue_moves_by_a_greedy_plan_when_the_solver_lets_us_down(monkeypatch, caplog, fault):
    fault(monkeypatch)
    plan = decide(SNAPSHOT, TableEstimates(TABLE), Policy())
    assert plan.status is SolverStatus.GREEDY
    assert places(plan) == {1: "f0", 2: "f1", 3: "f1"}
    assert validate(plan, SNAPSHOT) == []
    assert "the solver gave no valid plan" in caplog.text


@pytest.mark.parametrize("limit", ["kTimeLimit", "kSolutionLimit"])
def test_a_solve_that_was_cut_off_is_not_called_optimal(monkeypatch, limit):
    true_status = highspy.Highs.getModelStatus

    def status(highs):
        is_exact = len(highs.getLp().integrality_) > 0
        return getattr(highspy.HighsModelStatus, limit) if is_exact else true_status(highs)

    monkeypatch.setattr(highspy.Highs, "getModelStatus", status)
    # The relaxation puts three jobs on one and a half GPUs.
    odd_one_out = scene(node("f", "fast", 2), *(job(n, LIGHT, **SHARES) for n in (1, 2, 3)))
    plan = decide(odd_one_out, TableEstimates(TABLE), Policy())
    assert (plan.status, len(plan.starts)) == (SolverStatus.FEASIBLE, 3)


def test_gpus_that_a_poor_solution_leaves_free_still_go_to_waiting_jobs(monkeypatch):
    monkeypatch.setattr(ilp, "solve", lambda problem, solver: ilp.Solution({}, False, False, False))
    plan = decide(SNAPSHOT, TableEstimates(TABLE), Policy())
    assert (plan.status, places(plan)) == (SolverStatus.FEASIBLE, {1: "f0", 2: "f1"})


def test_a_round_with_no_time_still_gives_a_valid_plan():
    plan = decide(SNAPSHOT, TableEstimates(TABLE), Policy(solver_time_limit_s=0))
    assert set(places(plan)) == {1, 2, 3}
    assert validate(plan, SNAPSHOT) == []
