"""No job is promised GPUs that a job ahead of it is gathering."""

import pytest

from tests.allocation.scenes import job, node, plan_for, scene

NOW_S = 100.0


def ending_in(job_id, gpu, left_s):
    return job(job_id, on=gpu, started_s=0.0, remaining_work=left_s and 30 * left_s)


@pytest.mark.parametrize(
    ("left_s", "expected"), [(None, {}), (900, {1: NOW_S + 900, 2: NOW_S + 950})]
)
def test_a_job_does_not_start_before_the_two_gpu_job_that_it_waits_behind(left_s, expected):
    running = ending_in(8, "a0", 400), ending_in(9, "a1", left_s)
    queue = job(1, gpus=2, time_limit_s=50), job(2)
    plan = plan_for(scene(node("a", "fast", 2), *running, *queue), foresight=10)
    assert plan.expected_starts_s == pytest.approx(expected, abs=20)


def test_it_may_be_promised_a_gpu_that_the_two_gpu_job_does_not_gather():
    gpus = node("a", "fast", 2) + node("b", "fast")
    running = ending_in(7, "a0", 400), ending_in(8, "a1", None), ending_in(9, "b0", 700)
    plan = plan_for(scene(gpus, *running, job(1, gpus=2), job(2)), foresight=10)
    assert plan.expected_starts_s == {2: NOW_S + 700}
