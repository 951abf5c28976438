import pytest

from gogh_web.cluster.node_sets import Partition
from gogh_web.fairness.models import Account
from gogh_web.jobs.models import Attempt, Job
from tests.support.scripted_node import ScriptedNode, allocate


def running():
    allocate()
    return list(Job.objects.filter(state="running").order_by("pk").values_list("pk", flat=True))


def test_a_pipeline_runs_its_first_and_last_steps_with_no_gpu(node, submit, show):
    prepare = submit(gpus=0)
    train = submit(dependency=f"afterok:{prepare}")
    report = submit(partition="cpu-short", dependency=f"afterok:{train}")
    for job, gpus in [(prepare, 0), (train, 1), (report, 0)]:
        assert node.start_jobs() == [job]
        assert len(node.assignments[job].gpu_uuids) == gpus
        node.end(job)
    assert (show(report)["state"], show(report)["energy_j"]) == ("succeeded", None)


def test_a_node_without_gpus_fills_first_and_takes_no_more_than_it_has(node, submit, show):
    plain = ScriptedNode("plain", [])
    jobs = [submit(gpus=0, cpus=4, memory_gb=12) for _ in range(4)]
    assert plain.start_jobs() == jobs[:2]
    assert node.obey() == jobs[2:3]
    assert "4 cores and 12 GB of memory" in show(jobs[3])["reason"]


def test_they_change_nothing_for_a_gpu_job(submit, show):
    ScriptedNode("node-a", ["v100"] * 2)
    before = submit()
    allocate()
    submit(gpus=0, array="1-20", memory_gb=4)
    assert len(running()) == 1 + 4
    after = submit()
    assert after in running()
    assert show(after)["attempts"][0]["shares"] == show(before)["attempts"][0]["shares"]


def test_busy_gpus_do_not_starve_them_and_the_lost_time_is_given_back(node, submit):
    gpu_job = submit()
    first, second = (submit(gpus=0, cpus=4, time_limit_s=600) for _ in range(2))
    assert running() == [gpu_job, first]
    assert Attempt.objects.get(job=first).setting_slowdown == 10
    node.obey()
    node.end(gpu_job)
    assert running() == [first, second]
    assert Attempt.objects.get(job=first).setting_slowdown == 1


def test_whole_nodes_wait_for_them_and_then_keep_them_out(node, submit, show):
    early = submit(gpus=0)
    node.start_jobs()
    whole, late = submit(whole_nodes=True), submit(gpus=0)
    assert running() == [early]
    assert "node-a takes no other job" in show(whole)["reason"]
    node.end(early)
    assert node.start_jobs() == [whole]
    assert running() == [whole]
    node.end(whole)
    assert running() == [late]


def test_a_partition_without_gpus_asks_for_none(node, submit, show):
    ScriptedNode("c1", []), ScriptedNode("c2", [])
    Partition.objects.create(name="batch", nodes=["c1", "c2"], is_default=True)
    script = submit(slurm=True, min_nodes=2, whole_nodes=True)
    with_gpu = submit(slurm=True, gpus=1)
    assert running() == [script, with_gpu]
    shares = show(script)["attempts"][0]["shares"]
    assert {share["node"]: share["cpus"] for share in shares} == {"c1": 8, "c2": 8}


def test_they_count_in_fair_share_and_not_against_a_quota(node, people, submit, api):
    Account.objects.create(user=people.owner, max_gpus=0)
    job = submit(gpus=0, cpus=4)
    assert running() == [job]
    assert Account.objects.get(user=people.owner).gpus == 0.5
    assert {user["gpus_in_use"] for user in api.get("/api/v1/shares/").json()["users"]} == {0}


@pytest.mark.parametrize(
    ("asked", "expected"),
    [
        ({"cpus": 9}, "the most is 8"),
        ({"memory_gb": 17}, "the most is 16 GB. A node with GPUs gives 25% of its memory"),
        ({"min_nodes": 2}, "It needs 2 nodes, and may use 1"),
        ({"whole_nodes": True}, "have no GPU to be its alone"),
        ({"gpu_types": ["v100"]}, "Only for a job with a GPU"),
        ({"service": True}, "Only for a job with a GPU"),
    ],
)
def test_one_that_could_never_run_is_refused(node, api, asked, expected):
    response = api.post("/api/v1/jobs/", {"command": ["true"], "gpus": 0, **asked})
    assert expected in str(response.json()["errors"])


def test_its_estimate_has_no_gpu_type(node, api):
    estimate = api.post("/api/v1/estimate/", {"command": ["true"], "gpus": 0}).json()
    assert (estimate["gpus"], estimate["gpu_types"]) == (0, [])
