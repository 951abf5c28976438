"""A worker keeps rows and objects between rounds, and still sees every change, whoever made it."""

from datetime import timedelta

import pytest
from django.db import connection
from django.test.utils import CaptureQueriesContext
from django.utils import timezone

from gogh_web.accounts.models import Project, User
from gogh_web.allocation import rounds
from gogh_web.cluster.models import Gpu, Node
from gogh_web.jobs import transitions
from gogh_web.jobs.models import Attempt, Job, Part, Workload
from gogh_web.tasks import dispatch, registry
from scheduler.allocation.model.plan import LimitChange
from scheduler.catalog import Setting
from tests.support.scripted_node import ScriptedNode, allocate
from tests.web.planning import snapshot


def test_only_what_has_changed_is_made_again(node, submit):
    _, changed, _ = (submit() for _ in range(3))
    node.start_jobs()
    before = snapshot()
    Job.objects.filter(pk=changed).update(priority=-1)
    Gpu.objects.update(temperature_c=70, power_w=200)
    after = snapshot()
    assert [job.priority for job in after.waiting] == [-1, 0]
    assert after.waiting[1] is before.waiting[1] and after.running[0] is before.running[0]
    assert after.gpus is before.gpus and after.nodes is before.nodes


def test_a_change_to_any_table_shows_in_the_next_snapshot(node, submit, people):
    submit(total_work=100), submit(checkpointable=True, directory="/shared")
    node.start_jobs()
    later, owner = timezone.now() + timedelta(days=1), User.objects.filter(pk=people.owner.pk)
    vision = Project.objects.filter(name="vision")
    changes = [
        (Job.objects, {"min_throughput": 3}, lambda s: s.waiting[0].min_throughput == 3),
        (Job.objects, {"gpu_types": ["v100"]}, lambda s: s.running[0].gpu_types == {"v100"}),
        (Attempt.objects, {"work_done": 30}, lambda s: s.running[0].remaining_work == 70),
        (Attempt.objects, {"stop_reason": "moved"}, lambda s: s.running[0].stopping),
        (Part.objects, {"cpus": 3}, lambda s: s.running[0].shares[0].cpus == 3),
        (Workload.objects, {"moves_lose_work": True}, lambda s: s.waiting[0].moves_lose_work),
        (owner, {"username": "ada"}, lambda s: s.waiting[0].accounts[0].name == "ada"),
        (vision, {"name": "sight"}, lambda s: s.waiting[0].sharing_group == "sight"),
        (Gpu.objects, {"idle_power_w": 11}, lambda s: s.gpus[0].idle_power_w == 11),
        (Node.objects, {"name": "node-z"}, lambda s: s.gpus[0].node == "node-z"),
        (Node.objects, {"drained": "a fan"}, lambda s: "a fan" in s.gpus[0].unavailable),
        (Node.objects, {"allows_everyone": False}, lambda s: s.waiting[0].pools == frozenset()),
        (Node.objects, {"lost_at": later}, lambda s: s.running[0].is_unreachable),
        (owner, {"is_active": False}, lambda s: not s.waiting),
        (Attempt.objects, {"ended_at": later}, lambda s: not s.running),
    ]
    for rows, fields, shows in changes:
        assert not shows(snapshot()), fields
        rows.update(**fields)
        assert shows(snapshot()), fields


def test_the_end_of_a_gpus_rest_shows_though_no_row_has_changed(node, monkeypatch):
    until = timezone.now() + timedelta(seconds=5)
    Gpu.objects.update(resting_until=until, rest_reason="resting")
    assert snapshot().gpus[0].unavailable == "resting"
    monkeypatch.setattr(timezone, "now", lambda: until)
    assert snapshot().gpus[0].unavailable == ""


def test_a_job_that_comes_back_stands_where_it_came(node, submit):
    jobs = [submit() for _ in range(3)]
    for state, expected in (("cancelled", jobs[1:]), ("queued", jobs)):
        Job.objects.filter(pk=jobs[0]).update(state=state)
        assert [job.id for job in snapshot().waiting] == expected


def test_settled_runs_are_read_once_and_none_is_missed(node, submit):
    def settle_a_run(peak_gb):
        job = submit(time_limit_s=600)
        node.start_jobs()
        node.update(job, peak_gpu_memory_gb=peak_gb, work_done=100 * peak_gb)
        node.end(job)
        Job.objects.filter(pk=job).update(ended_at=timezone.now() - timedelta(hours=1))
        dispatch.perform(registry.SETTLE_JOBS)
        assert Job.objects.get(pk=job).settled

    settle_a_run(3)
    settle_a_run(5)
    submit(time_limit_s=600)
    (repeat,) = snapshot().waiting
    assert (repeat.gpu_memory_gb, repeat.past_run.work) == (5, 500)
    with CaptureQueriesContext(connection) as captured:
        assert snapshot().waiting[0] is repeat
    assert not any("peak_gpu_memory_gb" in query["sql"] for query in captured)


@pytest.fixture
def once_validated(monkeypatch):
    """Have something happen just before the next round locks its jobs."""

    def arrange(change):
        def change_then_lock(job_ids):
            monkeypatch.undo()
            change()
            transitions.lock_jobs(job_ids)

        monkeypatch.setattr(rounds.transitions, "lock_jobs", change_then_lock)

    return arrange


def test_a_job_that_is_held_just_before_its_lock_does_not_start(node, submit, once_validated):
    submit()
    once_validated(lambda: Job.objects.update(held_by="owner"))
    allocate()
    assert not Attempt.objects.exists()


def test_changes_of_power_limits_take_a_fixed_number_of_queries(submit):
    node = ScriptedNode("node-a", ["v100"] * 12, limits=True)
    jobs = [submit() for _ in node.gpus]
    node.start_jobs()
    (running, *_) = snapshot().running

    def queries(count, limit_w):
        setting = Setting(running.workload, "v100", power_limit_w=limit_w)
        changes = [LimitChange(job, setting, None, "To save energy.") for job in jobs[:count]]
        with CaptureQueriesContext(connection) as captured:
            transitions.set_limits(changes)
        return len(captured)

    assert queries(2, 125) == queries(12, 150)
    assert {assignment.power_limit_w for assignment in node.report().assignments} == {150}
