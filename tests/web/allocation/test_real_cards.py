"""Real cards on a live site: their names, their memory and their idle power."""

import io
from dataclasses import replace

import pytest

from gogh_common.protocol import Outcome
from gogh_web.accounts.audit.models import AuditEntry
from gogh_web.catalog import store, transfer
from gogh_web.catalog.models import CatalogEntry
from gogh_web.cluster.models import Gpu
from gogh_web.planning import site as planned_site
from gogh_web.tasks import dispatch, registry
from gogh_web.ui.new_job.form import JobForm
from scheduler.catalog import Observation, Setting, Workload
from tests.support.quotes import answer_while_waiting
from tests.support.scripted_node import ScriptedNode
from tests.web.planning import snapshot

JOBS = "/api/v1/jobs/"
A100S = ["a100-pcie-40gb", "a100-sxm4-80gb"]


def node_of(name, gpu_type, *differences):
    node = ScriptedNode(name, [gpu_type] * len(differences))
    for index, fields in enumerate(differences):
        node.update_gpu(index, **fields)
    node.report()
    return node


def row(gpu_type):
    return Observation(Setting(Workload("net", 32), gpu_type), 10.0)


def stored_types():
    return sorted(CatalogEntry.objects.values_list("gpu_type", flat=True))


def test_a_job_that_names_a_family_uses_a_variant_that_joins_later(submit, show, client, people):
    first = ScriptedNode("first", ["a100-sxm4-40gb", "a10"])
    running, waiting = submit(gpu_types=["A100"]), submit(gpu_types=["A100"])
    assert first.start_jobs() == [running]
    assert ScriptedNode("later", ["a100-pcie-80gb"]).start_jobs() == [waiting]
    assert show(waiting)["gpu_types"] == ["a100"]

    client.force_login(people.owner)
    for name, expected in (("a100", {running, waiting}), ("a100_80gb", {waiting}), ("a10", set())):
        exported = client.get("/jobs/export.csv", {"gpu_type": name})
        lines = io.StringIO(exported.getvalue().decode()).readlines()[1:]
        assert {int(line.partition(",")[0]) for line in lines} == expected


def test_a_name_with_a_memory_size_gets_that_v100(api, submit):
    small = node_of("small", "v100", {})
    refused = api.post(JOBS, {"command": ["true"], "gpu_types": ["v100-32gb"]}).json()
    assert "the largest has 16 GB" in refused["errors"]["gpu_types"][0]
    large = node_of("large", "v100", {"memory_total_gb": 31.75})
    first, _ = submit(gpu_types=["v100-32gb"]), submit(gpu_types=["v100-32gb"])
    assert (small.start_jobs(), large.start_jobs()) == ([], [first])


def test_estimates_and_the_form_take_a_family(api, people, monkeypatch):
    answer_while_waiting(monkeypatch)
    ScriptedNode("node", [*A100S, "a10"])
    answer = api.post("/api/v1/estimate/", {"command": ["true"], "gpu_types": ["nvidia_a100"]})
    assert sorted(each["gpu_type"] for each in answer.json()["gpu_types"]) == A100S
    assert ("a100", "a100") in JobForm(people.owner).fields["gpu_types"].choices
    for name, is_valid in (("a100_80gb", True), ("h100", False)):
        form = JobForm(people.owner, {"command": "true", "gpu_types": [name]})
        assert form.is_valid() == is_valid


def test_a_files_names_are_filed_under_the_sites_types():
    ScriptedNode("node", ["v100", *A100S])
    rows = [row("tesla v100"), row("a100"), row("a100_80gb"), row("nvidia geforce rtx 4090")]
    note = transfer.add(None, [], rows).note
    assert stored_types() == ["a100", "a100-sxm4-80gb", "rtx4090", "v100"]
    assert "Rows of tesla v100 are filed under v100." in note
    assert "a100 may be a100-pcie-40gb or a100-sxm4-80gb" in note
    assert transfer.add(None, [], rows).unchanged == 4


def test_stored_rows_follow_their_card():
    store.add([row("tesla v100"), row("h100"), row("a10")])
    before = list(store.load().values())
    ScriptedNode("node", ["v100", "h100-pcie", "a10g"])
    for _ in range(2):
        dispatch.perform(registry.REFINE)
    assert stored_types() == ["a10", "h100-pcie", "v100"]
    assert replace(before[0], setting=row("v100").setting) in store.load().values()
    assert AuditEntry.objects.filter(action="catalog.refile").count() == 1


@pytest.mark.parametrize("smaller", [{"foreign_memory_gb": 0.75}, {"memory_total_gb": 22.5}])
def test_a_job_that_outgrows_a_card_gets_its_larger_twin(submit, smaller):
    small, job = node_of("small", "rtx3090", smaller), submit()
    small.start_jobs()
    large = node_of("large", "rtx3090", {})
    small.end(job, Outcome.GPU_OUT_OF_MEMORY, 1)
    assert not CatalogEntry.objects.filter(throughput=0).exists()
    assert (small.start_jobs(), large.start_jobs()) == ([], [job])


def test_it_does_not_wait_for_a_desktop_to_go_or_for_a_few_megabytes(submit, show):
    node, job = node_of("node", "rtx3090", {"foreign_memory_gb": 0.75}), submit()
    node.start_jobs()
    node_of("twin", "rtx3090", {"foreign_memory_gb": 0.75, "memory_total_gb": 24.01})
    node.end(job, Outcome.GPU_OUT_OF_MEMORY, 1)
    assert show(job)["state"] == "failed"


def idle_power_after(node, *readings_w, index=0, **fields):
    for power_w in readings_w:
        Gpu.objects.update(booked_at=None)
        node.update_gpu(index, power_w=power_w, **fields)
        node.report()
    return snapshot().gpus[index].idle_power_w


def test_idle_power_is_the_first_reading_and_forgets_a_high_state_at_once(node):
    assert idle_power_after(node, 60) == 60
    assert idle_power_after(node, *[24] * 6) == pytest.approx(24, abs=1)
    assert idle_power_after(node, 70, 70, 24, 24) == pytest.approx(24, abs=1)
    assert idle_power_after(node, 150, 150, utilization_percent=40) == pytest.approx(24, abs=1)
    assert idle_power_after(node, *[50] * 5, utilization_percent=2, foreign_memory_gb=0.5) > 26


def test_a_card_that_is_never_free_takes_its_twins_idle_power_and_so_does_the_planner(submit):
    node, _ = ScriptedNode("node", ["v100", "v100"]), submit()
    node.start_jobs()
    busy = Gpu.objects.get(claims__isnull=False).index
    assert idle_power_after(node, 55, index=busy, utilization_percent=0) == 30
    idle_power_after(node, 41, index=1 - busy)
    assert idle_power_after(node, 200, index=busy) == 41
    assert planned_site.idle_powers_w() == {"v100": 41}
