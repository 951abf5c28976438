"""The values of a job's environment: who is shown them, when they go, and what a copy then gets."""

from datetime import timedelta

import pytest
from django.utils import timezone

from gogh_common import sbatch
from gogh_web.accounts.audit.models import AuditEntry
from gogh_web.jobs.models import Job, JobArray
from gogh_web.tasks import dispatch, registry

JOBS = "/api/v1/jobs/"
SECRET = {"TOKEN": "hush"}


def end(days_ago=0.0, **which):
    ended_at = timezone.now() - timedelta(days=days_ago)
    Job.objects.filter(**which).update(state="succeeded", ended_at=ended_at)


def is_stored(text="hush"):
    return text in str([*Job.objects.values(), *JobArray.objects.values()])


@pytest.fixture
def erased(api, submit):
    def job_with(**fields):
        job = submit(**fields)
        end()
        assert api.post(f"{JOBS}{job}/erase-environment/").status_code == 200
        return job

    return job_with


def test_values_are_given_only_on_request_and_only_to_the_owner(api, api_as, people):
    answer = api.post(f"{JOBS}?environment=true", {"command": ["x"], "environment": SECRET})
    path = f"{JOBS}{answer.json()['id']}/"
    answers = [answer, api.get(path), api.patch(path, {"priority": -1})]
    answers += [api.post(f"{path}{action}/") for action in ("hold", "resubmit", "cancel")]
    assert [one.json()["environment"] for one in answers] == [{"TOKEN": None}] * 6
    assert "hush" not in api.get(JOBS).text + api.get(f"{path}?environment=false").text

    asked = api.get(f"{path}?environment=true")
    assert (asked.json()["environment"], asked["Cache-Control"]) == (SECRET, "no-store")
    assert api.get(f"{JOBS}?environment=true").json()["results"][0]["environment"] == SECRET
    assert api.get(f"{path}?environment=perhaps").status_code == 400
    for other in (people.teammate, people.admin):
        assert api_as(other).get(f"{path}?environment=true").json()["environment"] is None


def test_values_go_a_week_after_the_end_of_a_job_or_of_its_whole_array(submit, settings):
    old, recent, live = (submit(environment=SECRET) for _ in range(3))
    old_array, recent_array, live_array = (submit(environment=SECRET, array="0-2") for _ in "abc")
    end(8)
    end(6, pk__in=[recent, recent_array + 2])
    Job.objects.filter(pk__in=[live, live_array + 2]).update(state="queued", ended_at=None)
    settings.ENVIRONMENT_RETENTION_DAYS = 0
    dispatch.perform(registry.ERASE_ENVIRONMENTS)
    assert not Job.objects.exclude(environment_erased_at=None)

    settings.ENVIRONMENT_RETENTION_DAYS = 7
    dispatch.perform(registry.ERASE_ENVIRONMENTS)
    for job in Job.objects.all():
        is_due = job.pk == old or job.array_id == old_array
        assert job.stored_variables == ({"TOKEN": None} if is_due else SECRET)
        assert bool(job.environment_erased_at) == (not job.request_digest) == is_due


def test_the_owner_or_an_admin_erases_them_once_they_are_not_needed(
    api, api_as, people, submit, story
):
    job, array = submit(environment=SECRET), submit(environment=SECRET, array="0-1")
    end(pk=array)
    for live, cause in ((job, "until it has ended"), (array, "until all have ended")):
        refused = api.post(f"{JOBS}{live}/erase-environment/")
        assert (refused.status_code, cause in refused.text) == (409, True)
    end()
    assert api_as(people.teammate).post(f"{JOBS}{job}/erase-environment/").status_code == 403
    for _ in range(2):
        assert api.post(f"{JOBS}{job}/erase-environment/").json()["environment_erased_at"]
    assert story(job)[1:] == ["owner erased the values of its environment."]
    assert is_stored()

    api_as(people.admin).post(f"{JOBS}{array + 1}/erase-environment/")
    assert not is_stored()
    entry = AuditEntry.objects.get(action="job.erase_environment")
    assert (entry.actor, entry.subject) == ("admin", "2 jobs of owner")


def test_erasing_many_says_which_are_still_needed_and_spares_other_peoples(
    api, api_as, people, submit
):
    ended = submit(environment=SECRET)
    theirs = api_as(people.teammate).post(JOBS, {"command": ["x"], "environment": SECRET}).json()
    end()
    live = submit(environment=SECRET)
    answer = api.post(f"{JOBS}erase-environment/", {"ids": [ended, theirs["id"], live]}).json()
    assert answer == {"jobs": [ended], "still_needed": [live]}
    assert Job.objects.get(pk=theirs["id"]).variables == SECRET


def test_a_repeated_key_still_gives_the_same_job_after_the_erasure(api):
    def post(**fields):
        request = {"script": "echo hi", "environment": SECRET, **fields}
        return api.post(JOBS, request, headers={"Idempotency-Key": "k"})

    job = post().json()["id"]
    assert post(environment={}).status_code == 409
    end()
    api.post(f"{JOBS}{job}/erase-environment/")
    assert (post().status_code, post().json()["id"]) == (200, job)
    assert post(script="echo other").status_code == 409
    assert not is_stored()


def test_the_pages_erase_the_values_and_the_forms_digest_of_them(client, people, submit):
    client.force_login(people.owner)
    client.post("/jobs/new/", {"command": "x", "environment": "PIN=hush", "key": "k"})
    job, other = Job.objects.get(), submit(environment=SECRET)
    assert (job.idempotency_key[:7], job.explicit_variables) == ("form-k-", ["PIN"])
    path = f"/jobs/{job.pk}/"
    assert "until it has ended" in client.post(f"{path}erase-environment/", follow=True).text
    end()
    page = client.post(f"{path}erase-environment/", follow=True).text
    assert f"gogh resubmit {job.pk}" in page
    assert Job.objects.get(pk=job.pk).idempotency_key == ""
    assert "would run without them" in client.post(f"{path}resubmit/", follow=True).text
    assert Job.objects.count() == 2

    assert Job.objects.get(pk=other).variables == SECRET
    assert "of 1 job." in client.post("/jobs/erase-environment/", follow=True).text
    assert not is_stored()


def test_a_copy_takes_the_callers_variables_only_in_place_of_erased_ones(
    api, submit, erased, story
):
    def copy_of(job, **request):
        answer = api.post(f"{JOBS}{job}/resubmit/", request).json()
        return Job.objects.get(pk=answer["id"]), " ".join(answer["warnings"])

    shell = {"TOKEN": "new", "OTHER": "1"}
    kept = submit(environment={**SECRET, "A": "1"})
    copy, told = copy_of(kept, caller_environment=shell, environment={"A": None, "B": "2"})
    assert (copy.variables, copy.explicit_variables, told) == ({**SECRET, "B": "2"}, ["B"], "")

    job = erased(environment={**SECRET, "CONDA_PREFIX": "/c"})
    assert api.post(f"{JOBS}{job}/resubmit/").status_code == 409
    copy, told = copy_of(job, caller_environment=shell)
    assert (copy.variables, copy.environment_erased_at) == (shell, None)
    assert "The copy lacks CONDA_PREFIX" in told
    assert told in story(copy.pk)[0]
    assert copy_of(erased(), caller_environment=shell)[0].variables == {}
    assert copy_of(erased())[1] == ""


def test_a_copy_is_refused_without_a_variable_that_was_set_on_purpose(api, erased):
    job = erased(environment={"SEED": "3"}, explicit_variables=["SEED"])

    def resubmit(**request):
        return api.post(f"{JOBS}{job}/resubmit/", {"caller_environment": SECRET, **request}).json()

    assert "submitted with SEED set" in resubmit()["errors"]["environment"][0]
    given, unset = (resubmit(environment={"SEED": seed}) for seed in ("4", None))
    from_shell = resubmit(caller_environment={"SEED": "5", **SECRET})
    assert "Yours also gives SEED" in " ".join(from_shell["warnings"])
    copies = Job.objects.filter(pk__in=[given["id"], unset["id"], from_shell["id"]]).order_by("pk")
    assert [copy.variables for copy in copies] == [{"SEED": "4"}, {}, {"SEED": "5"}]


@pytest.mark.parametrize(
    "options",
    [
        "-N 2 -n 4 --ntasks-per-node=2 -c 2 --gpus-per-task=1 --mem=1G --open-mode=append",
        "-G 2 --ntasks-per-gpu=1 --cpus-per-gpu=2 --mem-per-cpu=1G --gpu-bind=none -a 0-4:2",
        "--gpus-per-node=1 --mem-per-gpu=1G -d singleton",
    ],
)
def test_what_a_batch_scripts_own_lines_say_outlasts_the_erasure(erased, options):
    script = f"#!/bin/sh\n#SBATCH {options}\n#SBATCH --export=ALL,SEED=7\nsrun work\n"
    request = sbatch.read(script).request
    stated = request["environment"]
    request["environment"] = {**stated, "SLURM_JWT": "hush"}
    job = erased(**request, command=["sh", "a.sh"], script=script, script_path="a.sh")
    assert Job.objects.get(pk=job).stored_variables == {**stated, "SLURM_JWT": None}
    assert stated["SEED"] == "7"
