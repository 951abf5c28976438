"""A lack of GPU memory bars a type only on sound evidence, and never for good."""

import pytest

from gogh_agent.supervisor.memory_errors import MemoryShortage
from gogh_common.protocol import Outcome
from gogh_web.catalog.models import CatalogEntry
from gogh_web.cluster.models import Gpu
from gogh_web.jobs.models import JobEvent
from tests.support.scripted_node import ScriptedNode


def barred():
    return list(CatalogEntry.objects.filter(throughput=0).values_list("gpu_type", flat=True))


def told(job):
    return " ".join(JobEvent.objects.filter(job=job).values_list("message", flat=True))


@pytest.fixture
def small(db):
    return ScriptedNode("small", ["k80", "k80"])


@pytest.fixture
def outgrow(small, submit):
    """Ends a job for lack of memory on the small node, and starts it again on a large one."""
    large = []

    def run(job=None, detail="the GPU ran out of memory"):
        job = job or submit()
        assert job in small.start_jobs()
        large[:] = large or [ScriptedNode("large", ["a40"])]
        small.end(job, Outcome.GPU_OUT_OF_MEMORY, 1, detail)
        assert large[0].start_jobs() == [job]
        return job, large[0]

    return run


def test_later_jobs_avoid_the_type_until_one_that_asks_for_it_succeeds(small, outgrow, submit):
    job, large = outgrow()
    assert "will avoid k80" in told(job)
    later = submit()
    assert (barred(), small.start_jobs()) == (["k80"], [])
    large.end(job)
    assert (barred(), large.start_jobs()) == (["k80"], [later])

    pinned = submit(gpu_types=["k80"])
    assert small.start_jobs() == [pinned]
    small.end(pinned)
    assert "no longer avoid k80" in told(pinned)
    assert [submit()] == small.start_jobs()


def test_a_later_success_there_lifts_the_bar(small, outgrow, submit):
    first, second = submit(), submit()
    outgrow(first)
    assert barred() == ["k80"]
    small.end(second)
    assert barred() == []


def test_a_job_that_fits_nowhere_bars_nothing(outgrow, show):
    job, large = outgrow()
    large.end(job, Outcome.GPU_OUT_OF_MEMORY, 1)
    assert (show(job)["state"], barred()) == ("failed", [])


def test_where_the_workload_last_succeeded_it_takes_two_failures(small, outgrow, submit):
    good = submit()
    small.start_jobs()
    small.end(good)
    first, second = submit(), submit()
    _, large = outgrow(first)
    assert barred() == []
    large.end(first)
    outgrow(second)
    assert barred() == ["k80"]


def test_memory_that_a_process_outside_gogh_held_bars_nothing(small, outgrow, submit):
    job = submit()
    small.start_jobs()
    Gpu.objects.update(ignores_foreign_use=True)
    for index in (0, 1):
        small.update_gpu(index, foreign_processes=1)
    outgrow(job)
    assert barred() == []


def test_nor_does_memory_that_was_taken_at_its_start(outgrow):
    outgrow(detail=MemoryShortage.FREE_GPU_MEMORY.value)
    assert barred() == []
