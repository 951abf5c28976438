"""A round commits only what still holds, and background tasks survive repeats and dead workers."""

from datetime import timedelta

import pytest
from django.utils import timezone

from gogh_common.protocol import Outcome
from gogh_web.allocation import rounds
from gogh_web.catalog import serving, store
from gogh_web.jobs import transitions
from gogh_web.jobs.models import Attempt
from gogh_web.tasks import dispatch, registry
from gogh_web.tasks.leases import lease_on
from gogh_web.tasks.models import TaskState
from scheduler.catalog import Observation, Setting, Workload
from tests.support.scripted_node import ScriptedNode, allocate
from tests.web.planning import snapshot


@pytest.fixture
def while_solving(monkeypatch):
    """Have something happen between the next round's snapshot and its commit."""

    def arrange(change):
        def decide_then_change(*arguments):
            monkeypatch.undo()
            plan = rounds.decide(*arguments)
            change()
            return plan

        monkeypatch.setattr(rounds, "decide", decide_then_change)

    return arrange


def is_wanted(kind):
    return TaskState.objects.filter(name=kind.name, wanted=True).exists()


def test_a_job_cancelled_during_the_solve_does_not_start(node, submit, people, while_solving):
    cancelled, following = submit(), submit()
    while_solving(lambda: transitions.cancel(cancelled, people.owner))
    allocate()
    assert not Attempt.objects.exists()
    assert is_wanted(registry.ALLOCATE)
    assert node.start_jobs() == [following]


def test_a_gpu_taken_by_foreign_use_during_the_solve_is_not_given_out(node, submit, while_solving):
    submit()
    node.update_gpu(0, foreign_processes=1)
    while_solving(node.report)
    allocate()
    assert not Attempt.objects.exists()


def test_a_round_that_lost_its_lease_commits_nothing(node, submit, while_solving):
    submit()
    while_solving(lambda: TaskState.objects.update(lease_token="successor"))
    allocate()
    assert not Attempt.objects.exists()
    assert TaskState.objects.get(name="allocate").lease_token == "successor"


def test_one_process_holds_a_duty_until_its_lease_runs_out(node, submit):
    submit()
    with lease_on("allocate"):
        allocate()
        assert not Attempt.objects.exists()
        TaskState.objects.update(lease_expires_at=timezone.now() - timedelta(seconds=1))
        allocate()
        assert Attempt.objects.exists()


def test_a_job_gets_all_of_its_gpus_or_none(submit):
    node = ScriptedNode("node-a", ["v100", "v100"])
    small = submit()
    node.start_jobs()
    large = submit(gpus=2)
    assert node.start_jobs() == [small]
    node.end(small)
    assert node.start_jobs() == [large]
    assert (len(node.assignments[large].gpu_uuids), node.assignments[large].cpus) == (2, 8)


def test_gpus_held_for_a_large_job_stay_held_while_another_job_stops(submit, people):
    node = ScriptedNode("node-a", ["v100"] * 3)
    small = submit()
    node.start_jobs()
    large = submit(gpus=3)
    submit()
    transitions.cancel(small, people.owner)
    assert node.start_jobs() == []
    node.end(small, Outcome.STOPPED, 143)
    assert node.start_jobs() == [large]


def test_a_request_outlives_a_redis_that_is_away(settings, monkeypatch):
    from gogh_web.tasks.celery import app

    settings.REDIS_URL = "redis+socket:///nonexistent/redis.sock"
    monkeypatch.setitem(app.conf, "broker_write_url", settings.REDIS_URL)
    dispatch.request(registry.ALLOCATE)
    assert is_wanted(registry.ALLOCATE)


def test_a_rounds_queries_do_not_grow_with_its_jobs(submit, django_assert_max_num_queries):
    node = ScriptedNode("node-a", ["v100"] * 40)
    submit()
    allocate()  # the first start also makes its user's and its project's accounts
    for _ in range(60):
        submit()
    with django_assert_max_num_queries(73):
        allocate()
    assert len(node.obey()) == 40
    with django_assert_max_num_queries(22):  # Postgres also rereads rows that came out equal
        assert len(snapshot().running) == 40


def test_estimates_are_kept_between_rounds_until_their_workload_is_measured(node, submit):
    store.add([Observation(Setting(Workload("other", size), "v100"), 5) for size in range(1, 30)])
    job = submit(model="measured")
    node.start_jobs()
    settings = [Setting(Workload(model, 0, "vision"), "v100") for model in ("measured", "unseen")]
    estimate_cache = serving.current().estimate_cache
    before = estimate_cache.estimate(settings)

    node.measure(job, 123.0)
    node.report()
    assert serving.current().estimate_cache is estimate_cache
    measured, unseen = estimate_cache.estimate(settings)
    assert measured.throughput == pytest.approx(123) and unseen is before[1]
    store.add([Observation(Setting(Workload("unseen"), "v100"), 77)])
    assert serving.current().estimate_cache.estimate(settings)[1].throughput == pytest.approx(77)
