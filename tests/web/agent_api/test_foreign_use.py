"""GPUs that others use too: a desktop, a program outside GOGH, or a job that has other GPUs."""

from django.db.models import Sum
from django.test import Client

from gogh_common.protocol import Outcome
from gogh_web.accounts.audit.models import AuditEntry
from gogh_web.energy.models import EnergyCharge, EnergyInterval
from gogh_web.jobs.models import Attempt, Job
from tests.support.scripted_node import ScriptedNode

NOTEBOOK = {
    "foreign_processes": 1,
    "foreign_names": "<b>python</b> (pid 7)",
    "foreign_memory_gb": 3,
}


def test_a_desktop_keeps_no_job_off(node, submit, api):
    node.update_gpu(0, foreign_names="gnome-shell (pid 7)", foreign_memory_gb=0.5)
    node.report()
    job = submit()
    assert node.start_jobs() == [job]
    (gpu,) = api.get("/api/v1/nodes/node-a/").json()["gpus"]
    assert (gpu["foreign_names"], gpu["foreign_memory_gb"]) == ("gnome-shell (pid 7)", 0.5)


def test_a_waiting_job_is_told_the_process_and_an_admin_can_overrule(
    node, submit, show, people, api_as, run
):
    node.update_gpu(0, **NOTEBOOK)
    node.report()
    job = submit()
    assert node.start_jobs() == []
    assert "in use outside GOGH by <b>python</b> (pid 7)" in show(job)["reason"]
    browser = Client()
    browser.force_login(people.admin)
    page = browser.get("/nodes/").text
    assert "Use it anyway" in page and "<b>python" not in page

    browser.post("/nodes/", {"action": "ignore", "node": "node-a", "gpu": 0})
    assert node.start_jobs() == [job]
    node.end(job)
    api_as(people.admin).post("/api/v1/nodes/node-a/ignore-foreign/", {"ignore": False})
    job = submit()
    assert node.start_jobs() == []
    run("node", "ignore-foreign", "node-a")
    assert node.start_jobs() == [job]
    assert AuditEntry.objects.filter(action="node.foreign").count() == 3


def test_a_job_whose_memory_a_stranger_took_runs_again(node, submit, show):
    job = submit()
    node.start_jobs()
    node.update_gpu(0, **NOTEBOOK)
    node.end(job, Outcome.GPU_OUT_OF_MEMORY, 1)
    assert show(job)["state"] == "queued"
    assert Job.objects.get().outgrew_gpu_memory_gb is None


def test_a_trespasser_pays_and_both_owners_are_told_once(submit, show, story):
    node = ScriptedNode("node-a", ["v100", "v100"])
    jobs = [submit(), submit()]
    node.start_jobs()
    holder, trespasser = sorted(jobs, key=lambda job: node.assignments[job].gpu_uuids)
    for _ in range(2):
        node.draw(0, jobs_mj={holder: 1000, trespasser: 3000})
        node.draw(1, jobs_mj={trespasser: 500})
        node.report()
    node.end(holder)
    node.draw(0, jobs_mj={trespasser: 1000})
    node.end(trespasser, Outcome.GPU_OUT_OF_MEMORY, 1)

    assert (show(holder)["energy_j"], show(trespasser)["energy_j"]) == (2, 8)
    charged = EnergyCharge.objects.values_list("attempt__job").annotate(Sum("energy_mj"))
    assert dict(charged) == {holder: 2000, trespasser: 8000}
    assert not EnergyInterval.objects.exclude(foreign_mj=0).exists()
    assert sum(f"Job {trespasser} is using node-a:0" in each for each in story(holder)) == 1
    assert sum(f"which was given to job {holder}" in each for each in story(trespasser)) == 1
    Attempt.objects.filter(job=trespasser).update(used_gpu=False)
    (warning,) = show(trespasser)["warnings"]
    assert "not given" in warning
    assert show(trespasser)["end_reason"] == "exit_code"
    assert len(show(trespasser)["attempts"][0]["gpus"]) == 1
