"""What the `gogh` command shows of logs' ends, and of jobs and nodes with no GPU."""

from gogh_client import Client
from gogh_common.protocol import Outcome
from gogh_web.cluster.node_sets import Feature, Partition
from gogh_web.jobs.models import Job
from tests.support.scripted_node import ScriptedNode


def write(node, job_id, *pieces):
    for piece in pieces:
        node.write(job_id, piece)
        node.report()


def test_tail_counts_lines_across_chunks_and_attempts(sh, node, submit):
    job_id = submit()
    long = "é" * 1000
    runs = [[b"one\n\n", long.encode(), b"\n", b"four"], [], [f"{long}\n".encode(), b"six\n"]]
    for pieces in runs:
        sh(f"gogh requeue {job_id}")
        node.start_jobs()
        write(node, job_id, *pieces)
        node.end(job_id)
    lines = ["one\n", "\n", f"{long}\n", "four", f"{long}\n", "six\n"]
    for count in range(8):
        expected = "".join(lines[max(0, len(lines) - count) :])
        assert sh(f"gogh logs --tail {count} {job_id}") == expected
    assert sh(f"gogh logs --attempt 2 -n 5 {job_id}") == "".join(lines[-2:])
    assert "".join(Client().logs(job_id, tail=1)) == "six\n"


def test_tail_downloads_only_the_end_and_then_follows(sh, node, submit, monkeypatch):
    job_id = submit()
    node.start_jobs()
    write(node, job_id, *[b"early\n" * 10_000] * 3, b"last\n")

    def go_on(*_):
        write(node, job_id, b"new\n")
        node.end(job_id)
        return 0

    monkeypatch.setattr("gogh_client.api.jobs.pause_s", go_on)
    assert sh(f"gogh logs -f --tail 2 {job_id}") == "early\nlast\nnew\n"
    assert sh.received_bytes < 10_000


def test_tail_of_a_job_that_has_not_started_is_empty(sh, node, submit, api):
    job_id = submit()
    assert sh(f"gogh logs --tail 5 {job_id}") == ""
    assert "No output yet" in sh.errors
    assert api.get(f"/api/v1/jobs/{job_id}/log/?tail=1&offset=5").status_code == 400


def test_a_job_with_no_gpu_is_shown_without_the_figures_of_gpus(sh, monkeypatch):
    node = ScriptedNode("cpu1", [])
    monkeypatch.setattr("signal.signal", lambda *_: None)
    monkeypatch.setattr(
        "gogh_client.cli.interruption.Interruption.pause",
        lambda *_: node.end(*node.start_jobs()),
    )
    sh("gogh run --gpus 0 -- true")
    assert sh.errors.endswith(" on cpu1 (no GPU).\n")
    shown = [" ".join(row.split()) for row in sh(f"gogh show {Job.objects.get().pk}").split("\n")]
    assert {"GPUs none", "Attempt 1 cpu1 (no GPU)"} <= set(shown)
    assert not [row for row in shown if row.startswith(("Power", "Energy", "Speed", "Profile"))]
    assert sh("gogh ls").splitlines()[1].split()[4:6] == ["succeeded", "0"]


def test_nodes_shows_features_partitions_and_a_node_with_no_gpu(sh, submit):
    for name in ("gpu1", "gpu2"):
        ScriptedNode(name, ["v100"])
    node = ScriptedNode("cpu1", [])
    Partition.objects.create(name="big", nodes=["gpu1", "gpu2"])
    Feature.objects.create(name="ssd", nodes=["cpu1"])
    job_id = submit(gpus=0, constraint="ssd")
    node.start_jobs()
    rows = [" ".join(row.split()) for row in sh("gogh nodes").splitlines()]
    assert f"cpu1 online - - {job_id} - - - - no GPU" in rows
    assert any(row.startswith("cpu1 1/8 (cgroup)") for row in rows)
    assert rows[-2:] == ["cpu1 - cpu,ssd", "gpu[1-2] big gpu,gpu16,v100"]


def test_update_changes_where_and_when_a_queued_job_runs(sh, node, submit):
    job_id = submit(exclude="other")
    said = sh(f"gogh update {job_id} --name new --constraint v100 --exclude '' --begin 2h")
    assert said.endswith(", name new, constraint v100 and no excluded nodes.\n")
    job = Job.objects.get()
    assert (job.name, job.constraint, job.exclude) == ("new", "v100", "")
    assert f"{job.begin.astimezone():%Y-%m-%d %H:%M:%S}\n" in sh(f"gogh show {job_id}")
    assert "--constraint: No node has" in sh.complaint(f"gogh update {job_id} --constraint k80")


def test_requeue_keeps_the_id_from_the_command_and_from_python(sh, node, submit):
    job_id = submit()
    node.start_jobs()
    assert sh(f"gogh requeue {job_id}") == f"Job {job_id} is stopping, and will be queued again.\n"
    node.end(job_id, Outcome.STOPPED, 143)
    node.start_jobs()
    node.end(job_id, exit_code=1)
    again = Client().requeue(job_id)
    assert (again.id, again.state) == (job_id, "queued")
