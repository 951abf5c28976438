from dataclasses import replace

import pytest

from scheduler.allocation.decide import decide
from scheduler.allocation.model.plan import Policy
from scheduler.allocation.placement.partners import MAX_PAIRS
from scheduler.catalog import Setting, Source, Workload
from tests.allocation.scenes import HEAVY, LIGHT, SHARES, job, node, places, plan_for, reason, scene
from tests.support.table_estimates import estimate_of

ONE_GPU = node("f", "fast")
NEWCOMER_CELL = Setting(LIGHT, "fast", partner=HEAVY)
HOST_CELL = Setting(HEAVY, "fast", partner=LIGHT)
NAMED = {"gpu_memory_gb": None, "workload_named": True}
ESTIMATED_CELLS = {
    NEWCOMER_CELL: estimate_of(60, 240, Source.P2, spread=0.1),
    HOST_CELL: estimate_of(24, 240, Source.P2, spread=0.1),
}


def joins(newcomer=None, host=None, changes=None):
    running = job(9, HEAVY, on="f0", **SHARES | (host or {}))
    waiting = job(1, LIGHT, **SHARES | (newcomer or {}))
    return bool(plan_for(scene(ONE_GPU, running, waiting), changes).starts)


def test_two_waiting_jobs_start_together_and_a_third_waits():
    plan = plan_for(scene(ONE_GPU, *(job(number, LIGHT, **SHARES) for number in (1, 2, 3))))
    assert {start.job_id: start.partner_job_id for start in plan.starts} == {1: 2, 2: 1}
    assert reason(plan, 1).startswith("Shares one fast with job 2. Expected speed: 90 steps/s")


def test_a_job_joins_a_running_one():
    plan = plan_for(scene(ONE_GPU, job(9, HEAVY, on="f0", **SHARES), job(1, LIGHT, **SHARES)))
    (start,) = plan.starts
    assert (start.partner_job_id, start.setting) == (9, NEWCOMER_CELL)


def test_light_jobs_share_beside_a_free_gpu_when_that_is_cheaper():
    jobs = [job(number, LIGHT, **SHARES) for number in (1, 2)]
    assert places(plan_for(scene(node("f", "fast", 2), *jobs))) == {1: "f0", 2: "f0"}


@pytest.mark.parametrize(("host_speed", "gpu_id"), [(29, "f0"), (10, "f1")])
def test_the_running_partners_slowdown_is_part_of_the_price(host_speed, gpu_id):
    changes = {NEWCOMER_CELL: estimate_of(98, 240), HOST_CELL: estimate_of(host_speed, 240)}
    jobs = job(9, HEAVY, on="f0", **SHARES), job(1, LIGHT, **SHARES)
    assert places(plan_for(scene(node("f", "fast", 2), *jobs), changes)) == {1: gpu_id}


def test_jobs_that_get_less_done_together_take_turns():
    assert places(plan_for(scene(ONE_GPU, job(1, **SHARES), job(2, **SHARES)))) == {1: "f0"}


def test_only_jobs_of_one_group_share():
    assert not joins(newcomer={"sharing_group": "other"})
    assert not joins(newcomer={"sharing_group": None}, host={"sharing_group": None})


def test_a_job_on_several_gpus_is_not_joined():
    host = replace(job(9, HEAVY, gpus=2, **SHARES), gpu_ids=("f0", "f1"))
    assert places(plan_for(scene(node("f", "fast", 2), host, job(1, LIGHT, **SHARES)))) == {}


@pytest.mark.parametrize("source", [Source.P1, Source.PRIOR])
@pytest.mark.parametrize(("workload", "speed"), [(LIGHT, 100), (HEAVY, 30)])
def test_a_workload_that_never_reported_a_speed_runs_alone(workload, speed, source):
    assert not joins(changes={Setting(workload, "fast"): estimate_of(speed, source=source)})


def test_peak_memories_have_to_fit_with_a_margin():
    assert joins(newcomer={"gpu_memory_gb": 10}, changes=ESTIMATED_CELLS)
    assert not joins(newcomer={"gpu_memory_gb": 11.5}, changes=ESTIMATED_CELLS)
    assert not joins(newcomer={"gpu_memory_gb": None}, changes=ESTIMATED_CELLS)


def test_without_peaks_it_takes_an_observed_pair_of_named_workloads():
    assert joins(NAMED, NAMED)
    assert not joins(NAMED, NAMED, ESTIMATED_CELLS)
    assert not joins(NAMED, {"workload_named": False})


def test_an_observed_pair_does_not_outweigh_peaks_that_exceed_the_card():
    large = NAMED | {"gpu_memory_gb": 9}
    assert not joins(large, large)


@pytest.mark.parametrize("cell", [NEWCOMER_CELL, HOST_CELL])
def test_a_pair_that_was_seen_not_to_run_is_never_tried(cell):
    assert not joins(changes={cell: estimate_of(0)})


def test_the_low_end_must_hold_the_floor_of_both_jobs():
    assert joins({"min_throughput": 53}, {"min_speed_share": 0.7}, ESTIMATED_CELLS)
    assert not joins(newcomer={"min_throughput": 55}, changes=ESTIMATED_CELLS)
    assert not joins(host={"min_speed_share": 0.75}, changes=ESTIMATED_CELLS)


class EvenAndOdd:
    """Even batch sizes draw little. A pair is worth it only if one is even and the other odd."""

    pairs_asked = 0

    def estimate(self, settings):
        self.pairs_asked += sum(setting.partner is not None for setting in settings)
        return [self._one(setting.workload, setting.partner) for setting in settings]

    def _one(self, own, partner):
        if partner is None:
            return estimate_of(10, 200 if own.batch_size % 2 else 80)
        return estimate_of(9 if (own.batch_size + partner.batch_size) % 2 else 4, 220)


def test_thousands_of_different_jobs_find_partners_from_a_bounded_number_of_estimates():
    jobs = [job(number, Workload("net", number), **SHARES) for number in range(3000)]
    estimates = EvenAndOdd()
    gpus = [gpu for name in range(50) for gpu in node(f"f{name}-", "fast", 4)]
    plan = decide(scene(gpus, *jobs), estimates, Policy())
    assert estimates.pairs_asked <= 4 * MAX_PAIRS
    assert len(plan.starts) >= 396
    assert max(start.job_id for start in plan.starts) < 420
    shared = [start for start in plan.starts if start.partner_job_id is not None]
    assert all((start.job_id + start.partner_job_id) % 2 for start in shared)


def test_new_jobs_find_the_right_ones_to_join_among_hundreds_that_differ():
    gpus = [gpu for name in range(100) for gpu in node(f"f{name}-", "fast", 4)]
    hosts = [job(n, Workload("net", n), on=gpu.id, **SHARES) for n, gpu in enumerate(gpus)]
    newcomers = [job(n, Workload("net", n), **SHARES) for n in range(1000, 1100)]
    estimates = EvenAndOdd()
    plan = decide(scene(gpus, *hosts, *newcomers), estimates, Policy())
    assert estimates.pairs_asked <= 4 * MAX_PAIRS
    assert len(plan.starts) == 100
    assert all((start.job_id + start.partner_job_id) % 2 for start in plan.starts)


def test_a_pair_of_doubtful_gain_is_tried_only_until_it_is_measured():
    def cells(source):
        spread = 0.15 if source is Source.P2 else 0
        return {
            NEWCOMER_CELL: estimate_of(55, 240, source, spread),
            HOST_CELL: estimate_of(16.5, 240, source, spread),
        }

    assert joins(changes=cells(Source.P2))
    assert not joins(changes=cells(Source.MEASURED))
