"""Who may share a GPU, and what happens when that goes wrong."""

import pytest
from django.db import IntegrityError

from gogh_common.protocol import Outcome
from gogh_web.catalog import store
from gogh_web.catalog.models import CatalogEntry
from gogh_web.jobs.models import GpuClaim
from scheduler.catalog import Observation, Setting, Workload
from tests.support.scripted_node import ScriptedNode

LIGHT = Workload("light")


@pytest.fixture
def pair_cell():
    alone, together = Setting(LIGHT, "v100"), Setting(LIGHT, "v100", partner=LIGHT)
    store.add([Observation(alone, 10, power_w=90), Observation(together, 9.5, power_w=120)])


@pytest.fixture
def pair(node, pair_cell, submit):
    """Two jobs on the node's one GPU. The second came later."""
    first = submit(model="light", may_share=True)
    node.start_jobs()
    second = submit(model="light", may_share=True)
    assert node.start_jobs() == [first, second]
    return first, second


@pytest.mark.parametrize(
    ("sharing", "fields", "shares"),
    [
        ("cautious", {}, False),
        ("cautious", {"time_limit_s": 3600}, True),
        ("cautious", {"time_limit_s": 3601}, False),
        ("cautious", {"may_share": True}, True),
        ("project", {}, True),
        ("project", {"may_share": False}, False),
        ("site", {"interactive": True}, False),
        ("off", {"may_share": True}, False),
    ],
)
def test_by_default_only_jobs_with_little_to_lose_share(
    node, pair_cell, submit, settings, sharing, fields, shares
):
    settings.SHARING = sharing
    for _ in range(3):
        submit(model="light", **fields)
    assert len(node.start_jobs()) == (2 if shares else 1)


@pytest.mark.parametrize(("sharing", "running"), [("cautious", 1), ("site", 2)])
def test_projects_share_a_gpu_only_if_the_site_says_so(
    node, pair_cell, api_as, people, settings, sharing, running
):
    settings.SHARING = sharing
    for user in (people.owner, people.outsider):
        api_as(user).post("/api/v1/jobs/", {"command": ["x"], "model": "light", "may_share": True})
    assert len(node.start_jobs()) == running


def test_a_peak_memory_counts_only_for_the_same_arguments(node, submit):
    first = submit(["train", "--small"])
    node.start_jobs()
    node.measure(first, 10, power_w=60)
    node.update(first, peak_gpu_memory_gb=2.0)
    node.end(first)
    same = Workload("train", scope="vision")
    store.add([Observation(Setting(same, "v100", partner=same), 9.5, power_w=80)])

    known = submit(["train", "--small"], may_share=True)
    node.start_jobs()
    submit(["train", "--large"], may_share=True)
    assert node.start_jobs() == [known]


def test_the_database_refuses_a_third_job_on_a_gpu(pair):
    claim = GpuClaim.objects.first()
    for seats in ({"first_seat": True}, {"second_seat": True}):
        with pytest.raises(IntegrityError):
            fields = {"first_seat": False, "second_seat": False, **seats}
            GpuClaim.objects.create(part=claim.part, gpu=claim.gpu, **fields)


def test_both_partners_have_a_forecast_for_the_pair(node, pair, show):
    first, second = pair
    node.measure(first, 9, partner=second)
    node.report()
    for job, partner, measured in [(first, second, 9), (second, first, None)]:
        forecasts = {row["partner_job"]: row for row in show(job)["attempts"][0]["forecasts"]}
        assert forecasts[None]["throughput"] == pytest.approx(10)
        assert forecasts[partner]["throughput"] == pytest.approx(9.5)
        assert forecasts[partner]["measured_throughput"] == measured


def test_a_job_that_dies_of_sharing_runs_again_alone_and_the_catalog_learns(
    node, pair, submit, show
):
    first, second = pair
    node.end(second, Outcome.GPU_OUT_OF_MEMORY, 1)
    assert "alone" in show(second)["reason"]
    zero = CatalogEntry.objects.get(throughput=0)
    assert (zero.workload.model, zero.partner.model, zero.gpu_type) == ("light", "light", "v100")

    assert node.start_jobs() == [first]
    node.end(first)
    assert node.start_jobs() == [second]
    node.end(second)
    submit(model="light", may_share=True), submit(model="light", may_share=True)
    assert len(node.start_jobs()) == 1


def test_when_memory_runs_short_the_newcomer_goes(node, pair, show):
    first, second = pair
    node.update_gpu(0, memory_used_gb=15.9)
    assert [assignment.job_id for assignment in node.report().assignments] == [first]
    node.end(second, Outcome.STOPPED, 143)
    assert (show(first)["state"], show(second)["state"]) == ("running", "queued")
    assert show(second)["attempts"][0]["end_reason"] == "evicted"


def test_a_job_that_outgrows_a_card_runs_again_on_a_larger_one(submit, show):
    small = ScriptedNode("small", ["k80"])
    job = submit()
    small.start_jobs()
    large = ScriptedNode("large", ["a40"])
    small.end(job, Outcome.GPU_OUT_OF_MEMORY, 1)
    assert (small.start_jobs(), large.start_jobs()) == ([], [job])

    large.end(job, Outcome.GPU_OUT_OF_MEMORY, 1)
    assert (show(job)["state"], show(job)["end_reason"]) == ("failed", "gpu_out_of_memory")


@pytest.mark.parametrize("needs", [{"gpus": 2}, {"gpu_types": ["k80"]}])
def test_a_job_does_not_wait_for_a_larger_card_that_it_could_never_get(submit, show, needs):
    small = ScriptedNode("small", ["k80", "k80"])
    job = submit(**needs)
    assert small.start_jobs() == [job]
    ScriptedNode("large", ["a40"])
    small.end(job, Outcome.GPU_OUT_OF_MEMORY, 1)
    assert (show(job)["state"], show(job)["end_reason"]) == ("failed", "gpu_out_of_memory")
