"""What the server makes of jobs and nodes that have no GPU."""

import pytest

from gogh_common.protocol import HostEnergy, Outcome, Program
from gogh_web.catalog.models import CatalogEntry, Forecast
from gogh_web.cluster.models import Gpu, Node, Site
from gogh_web.cluster.node_sets import Partition
from gogh_web.jobs.models import Job, ProgramRun
from tests.support.scripted_node import ScriptedNode

KILLED = (Outcome.OUT_OF_MEMORY, 137)


def test_its_progress_is_shown_and_nothing_is_learnt_from_it(node, submit, show):
    job = submit(gpus=0)
    assert node.start_jobs() == [job]
    assert node.assignments[job].gpu_uuids == []
    node.measure(job, 12.0, power_w=None)
    node.update(job, work_done=40.0, work_total=100.0, programs=[Program(0, ["prepare"], "/")])
    assert node.report().receipts[0].programs == 1
    assert show(job)["work_done"] == 40
    node.end(job)
    assert (show(job)["state"], show(job)["warnings"]) == ("succeeded", [])
    assert show(job)["attempts"][0]["measured_throughput"] == 12
    assert not (CatalogEntry.objects.exists() or Forecast.objects.exists())
    assert not ProgramRun.objects.exists()


def test_one_that_takes_a_gpu_all_the_same_is_told(node, submit, show):
    job = submit(gpus=0)
    node.start_jobs()
    node.draw(0, jobs_mj={job: 5000})
    node.end(job)
    assert "a GPU that it was not given" in show(job)["warnings"][0]


@pytest.mark.parametrize(
    ("detail", "state"),
    [
        ("the kernel killed it", "queued"),
        ("it held 3 GB of memory, over its limit of 2 GB", "failed"),
    ],
)
def test_the_kernels_victim_runs_again_unless_it_passed_its_own_limit(
    node, submit, show, detail, state
):
    submit(memory_gb=16, cpus=2)
    job = submit(gpus=0, memory_gb=2)
    assert job in node.start_jobs()
    node.end(job, *KILLED, detail)
    assert show(job)["state"] == state
    assert Job.objects.get(pk=job).held_memory_gb == 0


def test_their_failed_launches_rest_the_node_for_them_and_leave_its_gpus(node, submit):
    for _ in range(3):
        job = submit(gpus=0)
        assert job in node.start_jobs()
        node.end(job, Outcome.LAUNCH_FAILED, None)
    assert Node.objects.get().resting_until
    assert not Gpu.objects.get().resting_until
    _, with_gpu = submit(gpus=0), submit()
    assert node.start_jobs() == [with_gpu]


@pytest.mark.parametrize("simulated", [False, True])
def test_a_node_with_no_gpu_joins_either_kind_of_site(submit, simulated):
    plain = ScriptedNode("plain", [], problem="its disk is full", host_energy=HostEnergy())
    assert Site.get().simulated is None
    ScriptedNode("node-a", ["v100"], simulated=simulated)
    job = submit(gpus=0, nodelist="plain")
    assert plain.start_jobs() == []
    plain.host["problem"] = ""
    plain.report()
    assert plain.start_jobs() == [job]


def test_a_job_is_told_the_one_of_its_partitions_that_it_runs_in(node, submit):
    by_type = submit(slurm=True, partition="a100,v100")
    node.start_jobs()
    assert node.assignments[by_type].partition == "v100"
    node.end(by_type)
    Partition.objects.create(name="far", nodes=["node-b"])
    Partition.objects.create(name="near", nodes=["node-a"])
    by_node = submit(slurm=True, partition="far,near", gpus=0)
    node.start_jobs()
    assert node.assignments[by_node].partition == "near"
