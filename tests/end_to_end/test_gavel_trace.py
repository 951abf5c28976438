"""Thirty jobs of a Gavel trace, on simulated GPUs that behave as Gavel measured."""

import statistics
import sys

import pytest

from scheduler.formats.catalog_files import read_catalog, write_catalog
from scheduler.formats.traces import read_trace
from tests.support.needs import dataset
from tests.support.stack import FORMS, ClusterStack, EmbeddedStack
from tests.support.waiting import wait_for

JOBS = 30
RUN_S = 3.0  # on its fastest GPU
FEWEST_STEPS = 6
WITHHELD_FAMILIES = ("Transformer", "Recommendation")


@pytest.fixture(params=FORMS)
def stack(request, tmp_path):
    """Either form. The embedded one's own node has a type that the jobs do not ask for."""
    if request.param == "embedded":
        chosen = EmbeddedStack(tmp_path, "--idle", "--gpus", "t4=1")
    else:
        chosen = ClusterStack(tmp_path)
    with chosen:
        yield chosen


def is_withheld(workload):
    return workload is not None and workload.model in WITHHELD_FAMILIES


def estimates(stack, workloads):
    """The speed alone that the live system expects, by workload and GPU type."""
    expected = {}
    for workload in workloads:
        body = {"model": workload.model, "batch_size": workload.batch_size}
        for row in stack.request("POST", "estimate/", body)[1]["gpu_types"]:
            expected[workload, row["gpu_type"]] = row
    return expected


def test_a_trace_runs_shares_gpus_and_teaches_the_estimators(stack, tmp_path):
    truth_file = dataset("gavel/simulation_throughputs.json")
    truth = [row for row in read_catalog(truth_file) if row.setting.gpus == 1]
    alone = {
        (row.setting.workload, row.setting.gpu_type): row.throughput
        for row in truth
        if row.setting.partner is None and row.throughput
    }
    with (tmp_path / "known.csv").open("w") as known:
        shown = [
            row
            for row in truth
            if not is_withheld(row.setting.workload) and not is_withheld(row.setting.partner)
        ]
        write_catalog(shown, known, "csv")
    stack.server("catalog", "import", tmp_path / "known.csv")
    stack.add_simulated_node("node-a", "v100=2,k80=1", truth_file)
    stack.add_simulated_node("node-b", "v100=1,p100=2", truth_file)
    wait_for(lambda: stack.get("models/")["count"], "P1 and P2 to be trained", 200, 0.5)

    trace = read_trace(dataset("gavel/traces/ed69ec.trace"))[:JOBS]
    withheld = {job.workload for job in trace if is_withheld(job.workload)}
    before = estimates(stack, withheld)
    assert {row["source"] for row in before.values()} == {"p1"}

    job_ids = []
    for job in trace:
        speeds = {name: speed for (load, name), speed in alone.items() if load == job.workload}
        steps = max(FEWEST_STEPS, round(RUN_S * max(speeds.values())))
        model, batch_size = job.workload.model, job.workload.batch_size
        command = [sys.executable, "-m", "gogh_agent.demo_workload", "--model", model]
        command += ["--batch-size", str(batch_size), "--steps", str(steps)]
        fields = {"model": model, "batch_size": batch_size, "gpu_types": list(speeds)}
        job_ids.append(stack.submit(command, total_work=steps, may_share=True, **fields))
    jobs = [stack.wait_for_state(job_id, timeout_s=200) for job_id in job_ids]

    assert [job["state"] for job in jobs] == ["succeeded"] * JOBS
    attempts = [attempt for job in jobs for attempt in job["attempts"]]
    assert {attempt["gpus"][0]["node"] for attempt in attempts} == {"node-a", "node-b"}
    forecasts = [forecast for attempt in attempts for forecast in attempt["forecasts"]]
    assert any(
        forecast["partner_job"] and forecast["measured_throughput"] for forecast in forecasts
    )
    assert stack.get("energy/")["jobs_energy_j"] == pytest.approx(sum(j["energy_j"] for j in jobs))

    ran_in = {
        (traced.workload, attempt["gpu_type"])
        for traced, job in zip(trace, jobs, strict=True)
        for attempt in job["attempts"]
    }
    never_ran_in = [cell for cell in before if cell in alone and cell not in ran_in]
    assert len(never_ran_in) >= 3
    after = estimates(stack, withheld)
    assert {after[cell]["source"] for cell in never_ran_in} == {"p2"}

    def error(expected):
        return statistics.mean(
            abs(expected[cell]["throughput"]["expected"] / alone[cell] - 1) for cell in never_ran_in
        )

    print(f"error where they never ran: {error(before):.0%} by P1, {error(after):.0%} after P2")
    assert error(after) < error(before)
