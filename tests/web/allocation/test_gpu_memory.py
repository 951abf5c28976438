"""A peak that a job took because the card had it is not what the job needs."""

import pytest

from gogh_common.protocol import Outcome
from gogh_web.catalog import store
from scheduler.catalog import Observation, Setting, Workload
from tests.support.scripted_node import ScriptedNode

JAX_ON_H100_GB, JAX_ON_3090_GB = 59.74, 18.1
TRAIN = Workload("train", scope="vision")


@pytest.fixture
def large():
    node = ScriptedNode("large", ["h100-sxm"])
    node.update_gpu(0, memory_total_gb=79.65)
    node.report()
    return node


@pytest.fixture
def small():
    return ScriptedNode("small", ["rtx3090"])


@pytest.fixture
def finish(submit):
    def run_on(node, peak_gb, *command, **fields):
        job = submit(*command, gpu_types=[node.gpus[0].name], **fields)
        assert node.start_jobs() == [job]
        node.update(job, peak_gpu_memory_gb=peak_gb)
        node.measure(job, 10)
        node.end(job)
        return job

    return run_on


@pytest.fixture
def occupy(submit):
    def start_on(node):
        job = submit(["sleep", "1000"], gpu_types=[node.gpus[0].name])
        assert node.start_jobs() == [job]
        return job

    return start_on


@pytest.mark.parametrize(
    ("on_small_gb", "on_large_gb", "fits"),
    [
        (JAX_ON_3090_GB, JAX_ON_H100_GB, True),
        (None, JAX_ON_H100_GB, True),
        (15.0, 35.0, True),
        (None, 40.0, False),
    ],
)
def test_only_a_true_need_keeps_a_job_off_a_smaller_card(
    small, large, finish, occupy, submit, on_small_gb, on_large_gb, fits
):
    if on_small_gb:
        finish(small, on_small_gb)
    finish(large, on_large_gb)
    occupy(large)
    job = submit()
    assert small.start_jobs() == [job] * fits


def test_a_card_that_ran_the_workload_with_other_arguments_stays_open(
    small, large, finish, occupy, submit
):
    finish(small, 15.0, ["train", "--seed", "1"])
    finish(large, 35.0, ["train", "--seed", "2"])
    occupy(large)
    job = submit(["train", "--seed", "2"])
    assert small.start_jobs() == [job]


def test_a_wrong_guess_costs_the_job_nothing_and_its_size_is_avoided_afterwards(
    small, large, finish, occupy, submit, show
):
    finish(large, JAX_ON_H100_GB)
    blocker = occupy(large)
    job = submit()
    assert small.start_jobs() == [job]
    small.end(job, Outcome.GPU_OUT_OF_MEMORY, 1)
    large.end(blocker)
    assert large.start_jobs() == [job]
    large.update(job, peak_gpu_memory_gb=JAX_ON_H100_GB)
    large.end(job)
    assert show(job)["state"] == "succeeded"

    occupy(large)
    same_size, between = ScriptedNode("same", ["rtx4090"]), ScriptedNode("between", ["a40"])
    first, _second = submit(), submit()
    assert (between.start_jobs(), same_size.start_jobs(), small.start_jobs()) == ([first], [], [])


def test_a_job_goes_back_to_its_card_even_if_that_is_hardly_larger(finish, occupy, submit):
    twelve, eleven = ScriptedNode("twelve", ["titan-v"]), ScriptedNode("eleven", ["rtx2080ti"])
    finish(twelve, 11.7)
    blocker = occupy(twelve)
    job = submit()
    assert eleven.start_jobs() == [job]
    eleven.end(job, Outcome.GPU_OUT_OF_MEMORY, 1)
    twelve.end(blocker)
    assert twelve.start_jobs() == [job]


def test_a_job_that_may_not_run_twice_gets_only_a_size_that_is_known_to_do(
    small, large, finish, occupy, submit
):
    finish(large, JAX_ON_H100_GB)
    occupy(large)
    job = submit(requeue=False)
    assert small.start_jobs() == []
    finish(small, JAX_ON_3090_GB)
    assert small.start_jobs() == [job]


@pytest.mark.parametrize(
    ("peak_gb", "declared_gb", "fits"), [(40.0, 20, True), (JAX_ON_H100_GB, 30, False)]
)
def test_a_declared_need_wins(small, large, finish, occupy, submit, peak_gb, declared_gb, fits):
    finish(large, peak_gb)
    occupy(large)
    job = submit(gpu_memory_gb=declared_gb)
    assert small.start_jobs() == [job] * fits


def test_a_seen_peak_never_makes_a_job_wait_for_ever(small, large, finish, occupy, submit):
    """Half of the card looks like a need, until a job that is pinned to a smaller one has run."""
    finish(large, 40.3)
    finish(small, 12.3)
    occupy(large)
    job = submit()
    assert small.start_jobs() == [job]


@pytest.mark.parametrize(
    ("on_small_gb", "on_large_gb", "named", "running"),
    [(JAX_ON_3090_GB, None, {"model": "train"}, 1), (14.7, None, {}, 1), (14.7, 14.7, {}, 2)],
)
def test_a_job_may_take_the_same_share_of_a_larger_card_so_a_partner_must_leave_it_that(
    small, large, finish, submit, on_small_gb, on_large_gb, running, named
):
    finish(small, on_small_gb, **named)
    if on_large_gb:
        finish(large, on_large_gb, **named)
    alone, together = Setting(TRAIN, "h100-sxm"), Setting(TRAIN, "h100-sxm", partner=TRAIN)
    store.add([Observation(alone, 10, power_w=200), Observation(together, 9.5, power_w=250)])
    for _ in range(2):
        submit(gpu_types=["h100-sxm"], may_share=True, **named)
    assert len(large.start_jobs()) == running


def test_the_owner_is_told_of_a_preallocation(large, finish, show, client, people):
    client.force_login(people.owner)
    for peak_gb, is_told in [(JAX_ON_H100_GB, True), (40.0, False)]:
        job = finish(large, peak_gb)
        assert show(job)["attempts"][0]["peak_may_be_preallocated"] == is_told
        assert ("preallocated share" in client.get(f"/jobs/{job}/").text) == is_told
