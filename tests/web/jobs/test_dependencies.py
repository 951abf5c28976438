from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import pytest
from django.db import connection
from django.utils import timezone
from rest_framework.exceptions import ValidationError

from gogh_web.allocation import snapshots
from gogh_web.jobs.dependencies import storing
from gogh_web.jobs.models import Dependency, Job
from gogh_web.operations import job_changes
from gogh_web.tasks import dispatch, registry
from gogh_web.tasks.models import TaskState
from tests.support.scripted_node import ScriptedNode

JOBS = "/api/v1/jobs/"


def strand():
    dispatch.perform(registry.STRAND)


def put(job_id, state):
    now = timezone.now()
    ended_at = None if state == "running" else now
    Job.objects.filter(pk=job_id).update(state=state, started_at=now, ended_at=ended_at)


def outcome(job_id):
    job = Job.objects.get(pk=job_id)
    if job.end_reason == "dependency":
        return "never"
    return "waits" if job_id in snapshots.take(timezone.now()).kept_back else "ready"


@pytest.fixture
def depend(api):
    def patched(job_id, text, **more):
        return api.patch(f"{JOBS}{job_id}/", {"dependency": text, **more})

    return patched


def test_each_kind_has_slurms_meaning(submit):
    ids = {state: submit() for state in ("queued", "running", "succeeded", "failed", "cancelled")}
    for state, job_id in list(ids.items())[1:]:
        put(job_id, state)
    expected = {
        "after:{queued}": "waits",
        "after:{running}:{cancelled}": "ready",
        "after:{running}+5": "waits",
        "{running}": "waits",
        "afterany:{succeeded}:{failed}:{cancelled}": "ready",
        "afterok:{succeeded}": "ready",
        "afterok:{succeeded}:{running}": "waits",
        "afterok:{running}:{failed}": "never",
        "afterok:{cancelled}": "never",
        "afternotok:{failed},afternotok:{cancelled}": "ready",
        "afternotok:{running}": "waits",
        "afternotok:{succeeded}": "never",
        "afterok:{failed}?afterok:{succeeded}": "ready",
        "afterok:{failed}?afterok:{running}": "waits",
        "afterok:{failed}?afternotok:{succeeded}": "never",
    }
    jobs = {text: submit(dependency=text.format(**ids)) for text in expected}
    strand()
    assert {text: outcome(job_id) for text, job_id in jobs.items()} == expected
    Job.objects.filter(pk=ids["running"]).update(started_at=timezone.now() - timedelta(minutes=6))
    assert outcome(jobs["after:{running}+5"]) == "ready"


def test_an_arrays_id_stands_for_all_of_its_tasks(submit):
    array = submit(array="0-2")
    kinds = ("afterok", "afternotok", "afterany")
    waiting = [submit(dependency=f"{kind}:{array}") for kind in kinds]
    waiting.append(submit(dependency=f"afterok:{array}_0"))
    pairs = submit(array="0-3", dependency=f"aftercorr:{array}")
    put(array, "succeeded")
    assert [outcome(job) for job in waiting] == ["waits", "waits", "waits", "ready"]
    assert [outcome(pairs + index) for index in range(4)] == ["ready", "waits", "waits", "waits"]
    put(array + 1, "failed")
    strand()
    assert [outcome(job) for job in waiting] == ["never", "waits", "waits", "ready"]
    assert [outcome(pairs + index) for index in range(4)] == ["ready", "never", "waits", "never"]
    put(array + 2, "succeeded")
    assert [outcome(job) for job in waiting] == ["never", "ready", "ready", "ready"]


def test_a_singleton_waits_for_its_owners_jobs_of_the_same_name(api_as, people, submit):
    node = ScriptedNode("node-a", ["v100"] * 4)
    theirs = api_as(people.teammate).post(JOBS, {"command": ["true"], "name": "n"}).json()["id"]
    first, second, third = (submit(name="n", dependency="singleton") for _ in range(3))
    assert node.start_jobs() == [theirs, first]
    node.end(first, exit_code=1)
    assert node.start_jobs() == [theirs, second]
    assert outcome(third) == "waits"


def test_a_start_and_an_ending_ask_at_once_for_the_round_that_starts_a_dependant(submit, show):
    node = ScriptedNode("node-a", ["v100"] * 2)
    first = submit()
    beside, after = submit(dependency=f"after:{first}"), submit(dependency=f"afterok:{first}")
    assert node.start_jobs() == [first]
    assert TaskState.objects.get(name="allocate").wanted
    assert node.start_jobs() == [first, beside]
    assert show(after)["reason"] == f"Waiting on its dependency: afterok:{first}."
    strand()
    node.end(first)
    assert TaskState.objects.filter(name__in=["allocate", "strand"], wanted=True).count() == 2
    assert node.start_jobs() == [beside, after]


def test_a_failure_cancels_a_long_chain_with_the_cause_and_frees_what_waited_for_that(
    node, submit, show
):
    first = submit()
    assert node.start_jobs() == [first]
    links = range(submit(array="1-1500"), first + 1501)
    made = Dependency.objects.bulk_create(Dependency(text=f"afterok:{job - 1}") for job in links)
    pairs = list(zip(links, made, strict=True))
    Job.objects.bulk_update([Job(pk=job, dependency=each) for job, each in pairs], ["dependency"])
    named = Dependency.targets.through
    named.objects.bulk_create(named(dependency=each, job_id=job - 1) for job, each in pairs)
    clean_up = submit(dependency=f"afternotok:{links[-1]}")

    node.end(first, exit_code=1)
    strand()
    assert Job.objects.filter(state="cancelled", end_reason="dependency").count() == 1500
    assert show(links[0])["reason"].endswith(f"can never be met: job {first} failed.")
    assert show(links[-1])["reason"].endswith(f"job {links[-2]} was cancelled.")
    assert node.start_jobs() == [clean_up]


def test_a_job_saved_while_the_duty_looked_is_not_cancelled(submit, depend, monkeypatch):
    failed = submit()
    saved = submit(dependency=f"afterok:{failed}")
    following = submit(dependency=f"afterok:{saved}")
    put(failed, "failed")
    take_turn = storing.take_turn

    def too_late():
        monkeypatch.setattr(storing, "take_turn", take_turn)
        depend(saved, "")

    monkeypatch.setattr(storing, "take_turn", too_late)
    strand()
    assert (outcome(saved), outcome(following)) == ("ready", "waits")


def test_a_bad_dependency_is_refused_and_an_unseen_job_is_as_no_job(api, api_as, people, submit):
    def refusal(text, client=api):
        return client.post(JOBS, {"command": ["true"], "dependency": text}).json()["detail"]

    job = submit(array="1-2")
    causes = {
        f"afterok:{job + 2}": f"There is no job {job + 2}.",
        f"afterok:{job}_3": f"There is no task {job}_3.",
        f"afterok:{job},after:{job}?singleton": "not both",
        f"expand:{job}": "is not one of",
        f"afterok:{job}+5": "Only after takes",
        f"singleton:{job}": "names no job",
        "afterok": "needs a job's id",
        "afterok:": "not a job's id",
        "afterok:$JOB": "not a job's id",
        f"afterok:{'9' * 30}": "not a job's id",
    }
    for text, cause in causes.items():
        assert cause in refusal(text)
    outsider = api_as(people.outsider)
    for text in (f"afterok:{job}", f"afterok:{job}_3"):
        assert refusal(text, outsider) == f"dependency: There is no job {job}."
    assert Job.objects.count() == 2


def test_a_cycle_is_refused_and_changes_nothing(submit, depend, show):
    first = submit(name="n")
    second = submit(dependency=f"afterok:{first}")
    namesake = submit(name="n", dependency="singleton")
    array = submit(array="0-2", dependency=f"afterany:{second}")
    for target in (first, second, namesake, array, f"{array}_2"):
        assert "cycle" in depend(first, f"afterok:{target}", priority=-1).json()["detail"]
    assert f"by way of job {second}" in depend(first, f"after:{second}").json()["detail"]
    assert "cycle" in depend(array + 1, f"afterok:{array}").json()["detail"]
    assert "cycle" in depend(array, f"afterok:{array}_1", whole_array=True).json()["detail"]
    assert (show(first)["dependency"], show(first)["priority"]) == ("", 0)

    assert depend(array + 1, f"afterok:{array}_0").status_code == 200
    assert depend(second, "").json()["dependency"] == ""
    assert depend(first, f"afterok:{second}").status_code == 200
    put(second, "running")
    assert depend(second, "singleton").status_code == 409


def test_of_two_racing_halves_of_a_cycle_one_is_refused(people, submit):
    def link(pair):
        try:
            job = Job.objects.get(pk=pair[0])
            job_changes.change(people.owner, job, {"dependency": f"afterok:{pair[1]}"})
        except ValidationError:
            return "refused"
        finally:
            connection.close()
        return "taken"

    with ThreadPoolExecutor(2) as pool:
        for _ in range(5):
            pair = (submit(), submit())
            assert sorted(pool.map(link, [pair, pair[::-1]])) == ["refused", "taken"]


def test_a_dependant_tells_its_teammates_nothing_of_another_projects_job(
    client, people, submit, api_as
):
    people.owner.projects.add(people.outsider.default_project)
    secret = submit(project="speech", name="hush")
    job = submit(dependency=f"afterok:{secret}")
    put(secret, "failed")
    strand()
    client.force_login(people.teammate)
    page = client.get(f"/jobs/{job}/").text
    assert "can never be met." in page
    assert not any(word in page for word in ("hush", "failed", f"/jobs/{secret}/"))

    theirs = api_as(people.teammate).post(JOBS, {"command": ["true"]}).json()["id"]
    by_admin = api_as(people.admin).patch(f"{JOBS}{theirs}/", {"dependency": str(secret)})
    assert "There is no job" in by_admin.json()["detail"]
