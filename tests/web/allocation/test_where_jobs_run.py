import itertools
from datetime import timedelta

import pytest
from django.utils import timezone

from gogh_web.cluster.features import Features
from gogh_web.cluster.node_sets import Feature, Partition
from gogh_web.jobs.models import Job
from tests.support.scripted_node import ScriptedNode, allocate


@pytest.fixture
def lab():
    nodes = {
        "old1": ScriptedNode("old1", ["v100"] * 2),
        "old2": ScriptedNode("old2", ["v100"] * 2, hostname="lab-17.example.org"),
        "new1": ScriptedNode("new1", ["a100-sxm4-80gb"] * 4),
        "both": ScriptedNode("both", ["p100", "a100-sxm4-40gb"]),
    }
    for index in range(4):
        nodes["new1"].update_gpu(index, nvlink_peers=[index ^ 1], memory_total_gb=79.2)
    for index in range(2):
        nodes["old2"].update_gpu(index, memory_total_gb=31.7)
    for node in nodes.values():
        node.report()
    Feature.objects.create(name="Rack1", nodes=["old1", "new1"])
    Feature.objects.create(name="rack2", nodes=["lab-17", "both", "not-joined"])
    Feature.objects.create(name="a100", nodes=["new1", "both"])
    return nodes


@pytest.fixture
def refusal(api):
    def refused(**fields):
        response = api.post("/api/v1/jobs/", {"command": ["true"], **fields})
        assert response.status_code == 400, response.json()
        ((field, (message,)),) = response.json()["errors"].items()
        return f"{field}: {message}"

    return refused


def gpus_taken():
    """After a round, as node:index."""
    allocate()
    jobs = Job.objects.with_details()
    return {str(claim.gpu) for job in jobs for one in job.attempts.all() for claim in one.claims}


def all_of(*nodes):
    sizes = {"old1": 2, "old2": 2, "new1": 4, "both": 2}
    return {f"{node}:{index}" for node in nodes for index in range(sizes[node])}


WHERE = [
    ({"constraint": "v100"}, all_of("old1", "old2")),
    ({"constraint": "A100"}, all_of("new1") | {"both:1"}),
    ({"constraint": "gpu80"}, all_of("new1")),
    ({"constraint": "v100-32g|p100"}, all_of("old2") | {"both:0"}),
    ({"constraint": "nvlink|h100"}, all_of("new1")),
    ({"constraint": "v100|p100&rack2"}, all_of("old2") | {"both:0"}),
    ({"constraint": "v100|(p100&rack2)"}, all_of("old1", "old2") | {"both:0"}),
    ({"constraint": "rack1,16gb"}, all_of("old1")),
    ({"nodelist": "old[1-2]", "exclude": "lab-17,node07"}, all_of("old1")),
    ({"partition": "a100-open"}, all_of("new1") | {"both:1"}),
    ({"partition": "gpuV100x2,gpu_a100_80g"}, all_of("old1", "old2", "new1")),
    ({"partition": "general"}, all_of("old1", "old2", "new1", "both")),
]


@pytest.mark.parametrize(("asked", "allowed"), WHERE, ids=lambda value: str(value)[:40])
def test_a_crowd_of_jobs_takes_all_that_it_asked_for_and_nothing_else(lab, submit, asked, allowed):
    submit(array="1-10", **asked)
    assert gpus_taken() == allowed


def test_nodes_have_features_of_their_own_and_the_admins(lab):
    features = Features.read()
    assert features.of_node(lab["new1"].row.pk) == [
        *("a100", "a100-sxm4-80gb", "gpu", "gpu80", "nvlink", "rack1")
    ]
    assert features.of_node(lab["old2"].row.pk) == ["gpu", "gpu32", "rack2", "v100"]


def test_the_solver_leaves_the_only_matching_node_to_the_job_that_needs_it(submit, show):
    for name in ("a", "b"):
        ScriptedNode(name, ["v100"])
    free, bound = submit(), submit(nodelist="a")
    allocate()
    assert [show(job)["attempts"][0]["gpus"][0]["node"] for job in (free, bound)] == ["b", "a"]


def test_brackets_keep_all_of_a_jobs_nodes_in_one_alternative(submit, show, refusal):
    for name in ("a1", "b1", "b2"):
        ScriptedNode(name, ["v100"] * 2)
    Feature.objects.create(name="a", nodes=["a1"])
    Feature.objects.create(name="b", nodes=["b1", "b2"])
    assert "do not have the GPUs" in refusal(constraint="[a|b]", min_nodes=3)
    submit(nodelist="b1", gpus=2)
    allocate()
    matching = submit(constraint="[a|b]", min_nodes=2)
    allocate()
    assert show(matching)["state"] == "queued"
    mixing = submit(constraint="a|b", min_nodes=2)
    Job.objects.filter(pk=matching).update(held_by="owner")
    allocate()
    assert {gpu["node"] for gpu in show(mixing)["attempts"][0]["gpus"]} == {"a1", "b2"}


REFUSED = [
    ({"constraint": "h100"}, "constraint: No node has the feature h100. The features here are: a"),
    ({"constraint": "v100&nvlink"}, "constraint: The nodes that match it do not have"),
    ({"constraint": "v100", "gpus": 4}, "constraint: The nodes that match it do not have"),
    ({"constraint": "(v100"}, "constraint: The constraint ends where &, | or ) should come"),
    ({"constraint": "v100*2"}, "constraint: It counts 2 nodes"),
    ({"nodelist": "node[02-03]"}, "nodelist: This cluster has no node node[02-03]."),
    ({"nodelist": "old[2-1]"}, "nodelist: '2-1' in 'old[2-1]' is not a range"),
    ({"nodelist": "old1", "exclude": "old1"}, "exclude: The other nodes do not have"),
    ({"partition": "h100"}, "partition: h100 names a kind of GPU"),
    ({"partition": "cpu", "gpus": 1}, "partition: cpu is for jobs with no GPU"),
    ({"nodelist": "both", "whole_nodes": True}, "whole_nodes: Too few of the nodes"),
    ({"project": "my lab"}, "gogh-server project add 'my lab' owner"),
]


def test_what_cannot_be_honoured_is_refused_by_its_field(lab, refusal):
    for asked, expected in REFUSED:
        assert expected in refusal(**asked)


@pytest.fixture
def partitions(lab):
    Partition.objects.create(name="short", nodes=["old1"], max_time_s=3600, is_default=True)
    Partition.objects.create(name="owners", nodes=["new1"], projects=["speech"])
    Partition.objects.create(name="pairs", nodes=["old2"], default_gpus=2)


@pytest.mark.parametrize(
    ("asked", "allowed"),
    [
        ({}, all_of("old2", "both")),
        ({"time_limit_s": 60}, all_of("old1", "old2", "both")),
        ({"slurm": True}, all_of("old1")),
        ({"partition": "owners,short"}, all_of("old1")),
    ],
)
def test_a_job_stays_in_the_partitions_that_are_open_to_it(partitions, submit, asked, allowed):
    submit(array="1-10", may_share=False, **asked)
    assert gpus_taken() == allowed


def test_a_partition_gives_its_defaults_and_keeps_its_limits(partitions, submit, show, refusal):
    assert show(submit(partition="short"))["time_limit_s"] == 3600
    assert show(submit(partition="pairs"))["gpus"] == 2
    assert show(submit(partition="pairs", gpus=1))["gpus"] == 1
    assert "at most 1 h" in refusal(partition="short", time_limit_s=3601)
    assert "owners is not open to project vision" in refusal(partition="owners")
    assert "It has: owners, pairs, short." in refusal(partition="a100")
    assert "closed to its project" in refusal(gpus=4)


@pytest.mark.parametrize("asked", [{"partition": "short"}, {"nodelist": "old1"}])
def test_only_an_admin_raises_a_limit_past_the_partitions(
    partitions, submit, api, api_as, people, asked
):
    route = f"/api/v1/jobs/{submit(time_limit_s=60, **asked)}/"
    assert api.patch(route, {"time_limit_s": 7200}).status_code in (400, 403)
    allocate()
    for limit_s, status in [(7200, 403), (None, 403), (3600, 200)]:
        assert api.patch(route, {"time_limit_s": limit_s}).status_code == status
    assert api_as(people.admin).patch(route, {"time_limit_s": 7200}).status_code == 200


def test_a_job_with_no_limit_gets_the_longest_with_which_it_has_nodes(lab, submit, show, story):
    Partition.objects.create(name="long", nodes=["old1", "old2", "both"], max_time_s=7200)
    Partition.objects.create(name="big", nodes=["new1"], max_time_s=3600)
    small, large = submit(project="VISION"), submit(gpus=4)
    assert [show(job)["time_limit_s"] for job in (small, large)] == [7200, 3600]
    assert "It has its partition's time limit, 1 h" in story(large)[0]


def test_a_queued_job_can_be_sent_elsewhere_but_not_nowhere(partitions, submit, api, show):
    job = submit(partition="pairs")
    route = f"/api/v1/jobs/{job}/"
    assert api.patch(route, {"constraint": "a100"}).status_code == 400
    changed = api.patch(route, {"partition": "short", "name": "moved"}).json()
    assert (changed["name"], changed["constraint"], changed["time_limit_s"]) == ("moved", "", 3600)
    assert gpus_taken() == all_of("old1")
    assert api.patch(route, {"partition": "pairs"}).status_code == 409


def test_a_nickname_means_the_very_cards_that_the_site_calls_so(lab, submit, api):
    Feature.objects.create(name="v100l", nodes=["old2"], is_gpu_nickname=True)
    job = submit(array="1-4", gpu_types=["v100l"])
    assert api.post(f"/api/v1/jobs/{job}/resubmit/", {}).status_code == 201
    assert gpus_taken() == all_of("old2")


@pytest.mark.parametrize("nodes", [1, 2])
def test_whole_nodes_bring_all_their_gpus(lab, submit, show, nodes):
    jobs = [submit(whole_nodes=True, min_nodes=nodes) for _ in range(4)]
    allocate()
    given = [
        {gpu["node"] + f":{gpu['index']}" for gpu in one["gpus"]}
        for job in jobs
        for one in show(job)["attempts"]
    ]
    expected = [["new1"], ["old1"], ["old2"]] if nodes == 1 else [["old1", "old2"]]
    assert sorted(given, key=min) == list(itertools.starmap(all_of, expected))
    assert "It needs whole nodes" in show(jobs[-1])["reason"]


def test_a_job_waits_for_its_begin_time(node, submit, show, api):
    job = submit(begin=(timezone.now() + timedelta(hours=1)).isoformat())
    assert node.start_jobs() == []
    assert show(job)["reason"].startswith("It waits for its begin time, 20")
    api.patch(f"/api/v1/jobs/{job}/", {"begin": timezone.now().isoformat()})
    assert node.start_jobs() == [job]
