"""Plans through the API and the command, and the hints that reach the allocator."""

import json
from datetime import timedelta

import pytest
from django.core.files.uploadedfile import SimpleUploadedFile
from django.db.models import F

from gogh_web.accounts.audit.models import AuditEntry
from gogh_web.planning import answering, requests, runs, saving
from gogh_web.planning.inputs import TextFile
from gogh_web.planning.models import InputFile, Plan, Role
from gogh_web.tasks import dispatch, registry
from gogh_web.tasks.models import TaskState
from scheduler.allocation.model.snapshot import Hint
from tests.support import small_plan
from tests.support.scripted_node import ScriptedNode
from tests.support.small_plan import BODY, PRICES, TRACE, TRUTH
from tests.web.planning import snapshot


@pytest.fixture
def admin(people, api_as):
    return api_as(people.admin)


@pytest.fixture
def ask(admin):
    def asked(**changes):
        response = admin.post("/api/v1/plans/", BODY | changes)
        assert response.status_code == 201, response.json()
        return f"/api/v1/plans/{response.json()['id']}/"

    return asked


def work():
    dispatch.perform(registry.PLAN)


def hint(gpu_type, project="", gpus=1, model="net"):
    known = {"model": model, "batch_size": 32, "project": project, "gpus": gpus}
    return known | {"gpu_types": [gpu_type], "cpus_per_gpu": 3, "memory_gb_per_gpu": None}


def test_plans_are_made_one_a_turn_in_their_order(admin, ask):
    first, second = ask(name="Spring"), ask(budget="€5")
    assert admin.get(first).json()["state"] == "queued"
    work()
    done = admin.get(first).json()
    assert (done["state"], done["progress"], done["name"]) == ("done", 1, "Spring")
    assert (done["result"]["gpus"], done["result"]["cost"]) == ({"v100": 2}, 2000)
    assert admin.get(second).json()["state"] == "queued"
    assert TaskState.objects.get(name="plan").wanted
    work()
    failed, listed = admin.get("/api/v1/plans/").json()["results"]
    assert failed["state"] == "failed" and "900" in failed["error"]
    assert [file["role"] for file in listed["files"]] == ["prices", "truth", "trace"]


def test_each_mistake_is_told_at_once_by_its_field(admin):
    body = {
        "budget": "plenty",
        "prices": {"name": "quote.csv", "text": PRICES + "a100,soon\n"},
        "truth": [TRUTH, 7],
        "trace": "\0",
        "owned": "v100",
        "demand": 0,
    }
    errors = admin.post("/api/v1/plans/", body).json()["errors"]
    assert errors.keys() == body.keys()
    assert "quote.csv, row 4" in errors["prices"][0]
    large = BODY | {"prices": PRICES + "\n" * requests.MOST_PRICES_BYTES}
    assert "larger than 1 MiB" in admin.post("/api/v1/plans/", large).json()["detail"]
    assert not Plan.objects.exists()


def test_an_empty_site_says_what_to_give_instead(admin):
    body = {"budget": 2000, "prices": PRICES, "owned": "Site"}
    errors = admin.post("/api/v1/plans/", body).json()["errors"]
    assert "catalog import" in errors["truth"][0]
    assert "sacct -P" in errors["trace"][0]
    assert "no GPUs yet" in errors["owned"][0]


def test_uploads_are_stored_as_text_in_any_encoding(admin):
    body = {
        "budget": "2,000",
        "hourly": "true",
        "prices": SimpleUploadedFile("quote.csv", PRICES.encode("utf-16")),
        "truth": [SimpleUploadedFile(name, TRUTH.encode()) for name in ("a.csv", "b.csv")],
        "trace": SimpleUploadedFile("jobs.csv", TRACE.replace("\n", "\r\n").encode()),
    }
    assert admin.post("/api/v1/plans/", body, format="multipart").status_code == 201
    inputs = Plan.objects.get().inputs()
    assert (inputs.options.budget, inputs.options.hourly) == (2000, True)
    assert (inputs.prices.text, inputs.trace.text) == (PRICES, TRACE)
    assert [file.name for file in inputs.truth] == ["a.csv", "b.csv"]


@pytest.mark.parametrize("is_deleted", [False, True])
def test_a_running_plan_shows_progress_and_stops_when_withdrawn(
    admin, ask, monkeypatch, is_deleted
):
    plan, seen = ask(), []

    def document(inputs, progress, until):
        progress(0.4, "Replaying")
        seen.append(admin.get(plan).json())
        admin.delete(plan) if is_deleted else admin.post(f"{plan}cancel/")
        progress(0.5, "Replaying")
        seen.append("it went on")

    monkeypatch.setattr(answering, "document", document)
    monkeypatch.setattr(runs, "PROGRESS_INTERVAL_S", 0)
    work()
    (running,) = seen
    assert (running["state"], running["progress"], running["step"]) == ("running", 0.4, "Replaying")
    assert [each.state for each in Plan.objects.all()] == ([] if is_deleted else ["cancelled"])


@pytest.mark.parametrize(("deaths", "state"), [(2, "done"), (3, "failed")])
def test_a_plan_outlives_its_worker_but_not_for_ever(admin, ask, monkeypatch, deaths, state):
    def die(*_, **__):
        raise SystemExit

    plan = ask()
    with monkeypatch.context() as dying:
        dying.setattr(answering, "document", die)
        for _ in range(deaths):
            with pytest.raises(SystemExit):
                work()
    work()
    ended = admin.get(plan).json()
    assert ended["state"] == state
    assert ("stopped 3 times" in ended["error"]) == (state == "failed")


def test_a_fault_of_the_planner_fails_its_plan_alone(admin, ask, monkeypatch):
    plan = ask()
    monkeypatch.setattr(answering, "document", lambda *_, **__: 1 / 0)
    work()
    assert "ZeroDivisionError" in admin.get(plan).json()["error"]


def test_a_refused_forms_files_go_after_a_day_and_a_plans_stay(ask):
    ask()
    Plan.objects.update(state="cancelled")
    saving.keep_loose(Role.TRACE, TextFile("old", TRACE))
    InputFile.objects.update(created_at=F("created_at") - timedelta(hours=25))
    saving.keep_loose(Role.TRACE, TextFile("new", TRACE))
    work()
    assert [file.name for file in InputFile.objects.all()] == ["prices", "truth", "trace", "new"]


def test_a_job_gets_its_projects_hint_for_the_nearest_count(admin, ask, submit, api_as, people):
    ScriptedNode("node-a", ["rtx4090"] * 4)
    earlier, plan = ask(), ask()
    Plan.objects.update(state="done", result={"hints": [hint("k80", model="other")]})
    admin.post(f"{earlier}adopt/")
    hints = [hint("k80"), hint("NVIDIA GeForce RTX 4090", "vision"), hint("v100", "vision", 4)]
    Plan.objects.update(result={"hints": hints})
    for fields in ({}, {"gpus": 3}, {"model": "other"}):
        submit(**{"model": "net", "batch_size": 32} | fields)
    theirs = {"command": ["x"], "model": "net", "batch_size": 32}
    api_as(people.outsider).post("/api/v1/jobs/", theirs)
    TaskState.objects.update(wanted=False)

    assert admin.post(f"{plan}adopt/").json()["hints"] == hints
    assert TaskState.objects.get(name="allocate").wanted
    admin.delete(plan)
    ours, wide, anyones = (Hint(frozenset([name]), 3) for name in ("rtx4090", "v100", "k80"))
    assert [job.hint for job in snapshot().waiting] == [ours, wide, None, anyones]

    admin.delete("/api/v1/hints/")
    assert not any(job.hint for job in snapshot().waiting)
    nothing = {"plan": None, "adopted_by": None, "adopted_at": None, "hints": []}
    assert admin.get("/api/v1/hints/").json() == nothing
    trail = AuditEntry.objects.filter(actor="admin").order_by("pk")
    actions = ["hints.adopt", "hints.adopt", "plan.delete", "hints.drop"]
    assert [entry.action for entry in trail] == actions


def test_the_command_saves_what_it_prints_only_when_asked(run, tmp_path):
    assert "2 × v100" in run("plan", *small_plan.flags(tmp_path))
    assert not Plan.objects.exists()
    printed = json.loads(run("plan", *small_plan.flags(tmp_path), "--json", "--save", "Spring"))
    plan = Plan.objects.get()
    assert (plan.name, plan.state, plan.result) == ("Spring", "done", printed)
    assert plan.inputs().trace == TextFile("trace.csv", TRACE)
