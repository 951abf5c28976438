"""What a site brings to a plan: its jobs, its Catalog, its nodes and its policy."""

from datetime import timedelta

import pytest
from django.db.models import F
from django.utils import timezone

from gogh_web.allocation import policy
from gogh_web.catalog import store
from gogh_web.cluster.models import Node
from gogh_web.jobs.models import Attempt, Job
from gogh_web.planning import answering, history, site
from gogh_web.planning.inputs import Inputs, Options, TextFile
from scheduler.catalog import Observation, Setting, Source, Workload
from scheduler.estimates import Estimate
from scheduler.simulation.servers import HostResources, Server
from tests.support.scripted_node import ScriptedNode
from tests.support.small_plan import PRICES, TRACE

NET = Workload("net", 32)


def speed(throughput, gpu_type="v100", unit="steps", workload=NET):
    return Observation(Setting(workload, gpu_type), throughput, unit, 150, source=Source.MEASURED)


def from_the_site(trace=None):
    return Inputs(Options(2000, owned="site"), TextFile("prices", PRICES), trace=trace)


@pytest.fixture
def ran(submit):
    """A job that ran for 100 seconds and ended."""

    def ended(node, work_done=None, unit="steps", **fields):
        job = submit(**{"model": "net", "batch_size": 32} | fields)
        node.start_jobs()
        node.end(job)
        began = F("ended_at") - timedelta(seconds=100)
        Attempt.objects.filter(job=job).update(started_at=began, work_done=work_done, unit=unit)
        return job

    return ended


def test_work_is_the_count_in_the_catalogs_unit_or_else_time_at_the_estimated_speed(ran, submit):
    node = ScriptedNode("node-a", ["v100"] * 2)
    long_ago = ran(node, 1)
    counted = ran(node, 777)
    ran(node, 5, unit="epochs", gpus=2)
    ran(node, 5, model="unmeasured")
    service = ran(node, 5)
    submit()
    Job.objects.filter(pk=service).update(service=True)
    for job, days in ((long_ago, 91), (counted, 1)):
        Job.objects.filter(pk=job).update(submitted_at=timezone.now() - timedelta(days=days))

    def estimate(settings):
        return [Estimate(3 * setting.gpus, 1, 9, 1, 1, 1, Source.P1) for setting in settings]

    past = history.read(90, timezone.now(), [speed(10)], estimate)
    assert [(job.gpus, job.work) for job in past.jobs] == [(1, 777), (2, 600), (1, 300)]
    assert past.timed == 2
    assert past.jobs[0].workload == Workload("net", 32, "vision")
    assert [job.arrival_s for job in past.jobs] == pytest.approx([0, 86_400, 86_400], abs=60)


def test_only_a_workloads_latest_unit_is_kept_with_where_it_does_not_run():
    other = speed(1, workload=Workload("other"))
    kept = [speed(0, "k80"), other, speed(640, unit="samples"), speed(0, "t4")]
    store.add([speed(20, "a100"), *kept])
    assert site.rows() == kept


def test_a_mixed_node_is_split_and_an_observer_counts_only_with_a_trace():
    ScriptedNode("node-a", ["v100", "v100", "v100", "k80"])
    ScriptedNode("slurm", ["t4"])
    Node.objects.filter(name="slurm").update(observes=True)
    own = [Server("v100", 3, HostResources(6, 48)), Server("k80", 1, HostResources(2, 16))]
    assert site.servers(from_the_site()) == own
    with_trace = from_the_site(TextFile("trace", TRACE))
    assert site.servers(with_trace) == [*own, Server("t4", 1, HostResources(8, 64))]


def test_a_plan_from_a_simulated_site_says_so_and_hints_at_its_projects(ran, monkeypatch):
    node = ScriptedNode("node-a", ["k80"], simulated=True)
    store.add([speed(10), speed(1, "k80")])
    for work_done in (3000, 3000, None):
        ran(node, work_done)
    ran(node, model="silent")
    policy.change({"speed_price_w": 900})
    questions, answer = [], answering.answer

    def noted(question, *others, **options):
        questions.append(question)
        return answer(question, *others, **options)

    monkeypatch.setattr(answering, "answer", noted)
    monkeypatch.setattr(answering, "trained", lambda rows: None)
    document = answering.document(from_the_site(), lambda *_: None, timezone.now())
    assert (document["owned"], document["jobs"], document["gpus"]) == ({"k80": 1}, 4, {"v100": 2})
    hinted = [(hint["project"], hint["model"]) for hint in document["hints"]]
    assert hinted == [("vision", "net"), ("vision", "silent")]
    assert "GPUs are simulated" in document["notes"][0]
    assert questions[0].policy.speed_price_w == 900
    assert questions[0].jobs[2].work == pytest.approx(100, rel=0.05)
