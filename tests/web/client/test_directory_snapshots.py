"""Snapshots of directories, from the command through the server to a node's download."""

import hashlib
import json
import os
import zlib
from datetime import timedelta
from pathlib import Path

import pytest
from django.test import Client as Browser
from django.utils import timezone

from gogh_client import Client
from gogh_client.api import connection
from gogh_common import directory_snapshots as snapshots
from gogh_common.protocol import SNAPSHOT_PATH, Program
from gogh_web.cluster.models import Site
from gogh_web.jobs.directory_snapshots import expiry, storing
from gogh_web.jobs.models import Attempt, DirectorySnapshot, Job, SnapshotChunk, SnapshotListing
from gogh_web.tasks import dispatch, registry
from tests.support.scripted_node import ScriptedNode, allocate

MIB = 2**20
LONG_AGO = timezone.now() - timedelta(days=8)


@pytest.fixture
def send(sh, node, tmp_path):
    """Writes the files, and submits their directory."""

    def job_with(flags="-- true", **files):
        for name, content in files.items():
            (tmp_path / name).write_bytes(content)
        return int(sh(f"gogh submit --snapshot {flags}"))

    return job_with


def fetch(token, start=0):
    return Browser().get(
        SNAPSHOT_PATH, {"start": start}, headers={"Authorization": f"Bearer {token}"}
    )


def files_for(assignment):
    first = fetch(assignment.credential).json()
    entries, texts = snapshots.read_listing(first["entries"]), first["chunks"]
    digests = list(snapshots.chunk_sizes(entries))
    while len(texts) < len(digests):
        texts += fetch(assignment.credential, len(texts)).json()["chunks"]
    contents = (snapshots.unpack(snapshots.from_text(text)) for text in texts)
    chunks = dict(zip(digests, contents, strict=True))
    return {entry.path: b"".join(chunks[name] for name in entry.chunks) for entry in entries}


def entry(content, path="a", **fields):
    return {
        "path": path,
        "size": len(content),
        "chunks": [hashlib.sha256(content).hexdigest()],
        **fields,
    }


def test_a_node_gets_the_files_as_they_were_and_equal_ones_are_stored_once(send, node, monkeypatch):
    monkeypatch.setattr(storing, "DOWNLOAD_BYTES", MIB)
    files = {"a": b"same", "b": b"same", "big": os.urandom(2 * MIB + 1), os.fsdecode(b"\xff"): b""}
    first = send(**files)
    assert SnapshotChunk.objects.count() == 4
    second, third = send(a=b"edited"), send()
    assert (SnapshotChunk.objects.count(), DirectorySnapshot.objects.count()) == (5, 2)
    for job, expected in ((first, files), (second, files | {"a": b"edited"})):
        assert node.start_jobs() == [job]
        assert node.assignments[job].directory == ""
        assert files_for(node.assignments[job]) == expected
        node.end(job)
    assert Job.objects.get(pk=third).snapshot == Job.objects.get(pk=second).snapshot


def test_only_a_jobs_node_gets_its_snapshot_and_only_while_it_is_there(send, node, submit, api):
    job = send(a=b"private")
    node.start_jobs()
    other_node, plain = ScriptedNode("node-b", ["v100"]), submit()
    other_node.start_jobs()
    credential = node.assignments[job].credential
    assert fetch(credential).status_code == 200
    assert fetch(other_node.assignments[plain].credential).status_code == 410
    assert fetch(other_node.token).status_code == 401
    assert DirectorySnapshot.objects.get().digest not in api.get("/api/v1/jobs/").text
    node.end(job)
    assert fetch(credential).status_code == 401


def test_a_hash_neither_gives_nor_betrays_another_users_file(send, people, api_as):
    send(a=b"private")
    digest, theirs = DirectorySnapshot.objects.get().digest, api_as(people.teammate)
    job = {"command": ["cat", "a"], "snapshot": digest}
    assert "no such snapshot" in theirs.post("/api/v1/jobs/", job).json()["detail"]
    assert theirs.post(f"/api/v1/snapshots/{digest}/chunks/", {"chunks": []}).status_code == 404
    begun = theirs.post("/api/v1/snapshots/", {"entries": [entry(b"private")]}).json()
    assert begun == {"digest": digest, "missing": entry(b"private")["chunks"]}
    assert "never sent" in theirs.post("/api/v1/jobs/", job).json()["detail"]


def test_a_listing_that_could_leave_its_folder_or_lies_is_refused(api, settings):
    settings.SNAPSHOT_BYTES = MIB
    link = {"path": "l", "kind": "link", "target": "/tmp"}
    paths = ["../a", "/a", "a/", "./a", "", "a\0", "d/a", ".gogh-snapshot", "x" * 256, "\ud800", 1]
    for entries in (
        *([entry(b"x", path)] for path in paths),
        [link, entry(b"x", "l/a")],
        [link, entry(b"x", "l")],
        [entry(b"x", "é"), entry(b"x", "\udcc3\udca9")],
        [entry(b"x"), entry(b"x", "b", size=2)],
        [entry(b"x", size=MIB + 1)],
        [entry(b"x", size=-1)],
        [entry(b"x", kind="device")],
        [entry(b"x", chunks=["x"])],
        [entry(b"x", mode=0o4755)],
        [entry(bytes(MIB)), entry(b"x", "b")],
        ["a"],
    ):
        body = json.dumps({"entries": entries})
        answer = api.generic("POST", "/api/v1/snapshots/", body, "application/json")
        assert (answer.status_code, list(answer.json()["errors"])) == (400, ["entries"]), entries
    assert not DirectorySnapshot.objects.exists()


def test_a_chunk_that_was_not_listed_or_is_not_one_is_refused(api):
    digest = api.post("/api/v1/snapshots/", {"entries": [entry(b"x")]}).json()["digest"]
    packed = zlib.compress(b"x")
    wrong = [zlib.compress(b"y"), zlib.compress(bytes(50 * MIB)), packed[:-1], packed + bytes(2000)]
    for chunk in [*map(snapshots.as_text, [*wrong, b"x"]), "é", 1]:
        answer = api.post(f"/api/v1/snapshots/{digest}/chunks/", {"chunks": [chunk]})
        assert (answer.status_code, list(answer.json()["errors"])) == (400, ["chunks"])
    assert not SnapshotChunk.objects.exists()


def test_a_script_runs_from_the_copy_and_the_options_are_honoured_or_refused(
    send, sh, show, tmp_path, client, people
):
    job = show(send("train.py --fast", **{"train.py": b"print()"}))
    assert (job["command"][1:], job["script_path"]) == (["./train.py", "--fast"], "./train.py")
    assert f"a snapshot of {tmp_path}: 1 file, 7 B" in sh(f"gogh show {job['id']}")
    client.force_login(people.owner)
    assert (
        f"a snapshot of <code>{tmp_path}</code>: 1 file" in client.get(f"/jobs/{job['id']}/").text
    )
    send(f"-- python {tmp_path}/train.py")
    assert "train.py, and not its copy" in sh.errors
    assert "SLURM_SUBMIT_DIR" not in show(send("--slurm train.py"))["environment"]
    saving = "gogh submit --snapshot --checkpointable"
    assert "Needs --checkpoint-dir, which every" in sh.complaint(f"{saving} -- true")
    assert "as an absolute path" in sh.complaint(f"{saving} --checkpoint-dir c -- true")
    assert show(int(sh(f"{saving} --checkpoint-dir /c -- true")))["checkpoint_directory"] == "/c"
    assert "no directory /nowhere" in sh.complaint(
        "gogh submit --snapshot --directory /nowhere -- x"
    )


def test_templates_arrays_copies_and_the_python_client_have_it(send, sh, tmp_path):
    (tmp_path / "job.yaml").write_text("snapshot: true\narray: 0-2\ncommand: [ls]\n")
    array = int(sh("gogh submit job.yaml"))
    sh(f"gogh resubmit {array}_1")
    assert send("--idempotency-key k -- ls") == send("--idempotency-key k -- ls")
    assert Client().submit(["ls"], snapshot=True).raw["snapshot"]["files"] == 1
    assert DirectorySnapshot.objects.get().jobs.count() == Job.objects.count() == 6
    assert {job.source_directory for job in Job.objects.all()} == {str(tmp_path)}
    (tmp_path / "new").touch()
    assert "different request" in sh.complaint("gogh submit --snapshot --idempotency-key k -- ls")


def test_an_upload_waits_out_a_restart_and_refuses_a_file_that_changed(
    send, sh, tmp_path, monkeypatch
):
    def be_away():
        raise connection.NoReplyError("Connection refused", maybe_delivered=False)

    exchange, troubles = connection.exchange, [lambda: None, be_away]

    def troubled(method, url, *rest):
        if method == "POST" and "snapshots" in url and troubles:
            troubles.pop(0)()
        return exchange(method, url, *rest)

    monkeypatch.setattr(connection, "exchange", troubled)
    send(a=b"first")
    assert "Trying again" in sh.errors
    (tmp_path / "a").write_bytes(b"second")
    troubles.append(lambda: (tmp_path / "a").write_bytes(b"third!"))
    assert "a changed while" in sh.complaint("gogh submit --snapshot -- true")


def test_a_snapshot_expires_after_its_last_job_and_is_then_refused(send, sh, node, show):
    old, recent, live = (send(a=b"shared", b=name) for name in (b"old", b"recent", b"live"))
    sh(f"gogh cancel {old} {recent}")
    DirectorySnapshot.objects.update(used_at=LONG_AGO)
    Job.objects.filter(pk=old).update(ended_at=LONG_AGO)
    dispatch.perform(registry.EXPIRE_SNAPSHOTS)
    assert [bool(show(job)["snapshot"]["expired_at"]) for job in (old, recent, live)] == [1, 0, 0]
    assert (SnapshotChunk.objects.count(), SnapshotListing.objects.count()) == (3, 2)
    for command in ("resubmit", "requeue"):
        assert "has expired. Submit it again with --snapshot." in sh.complaint(
            f"gogh {command} {old}"
        )
    assert "it expired on" in sh(f"gogh show {old}")
    sh(f"gogh requeue {recent}")
    node.start_jobs()
    assert files_for(node.assignments[recent]) == {"a": b"shared", "b": b"recent"}
    assert not show(send(b=b"old"))["snapshot"]["expired_at"]


def test_at_the_quota_old_snapshots_make_room_and_needed_ones_do_not(
    send, sh, show, people, settings
):
    settings.SNAPSHOT_QUOTA_BYTES = 450_000
    jobs = [send(a=os.urandom(100_000)) for _ in range(4)]
    Path("a").write_bytes(os.urandom(100_000))
    assert "queued and running jobs cannot expire" in sh.complaint("gogh submit --snapshot -- true")
    sh(f"gogh cancel {jobs[1]} {jobs[2]} {jobs[3]}")
    send()
    assert [bool(show(job)["snapshot"]["expired_at"]) for job in jobs] == [0, 1, 1, 0]
    assert expiry.used_bytes(people.owner.pk) < 350_000


def test_listings_that_are_begun_together_cannot_pass_the_quota(api, people, settings):
    settings.SNAPSHOT_QUOTA_BYTES = 300_000
    contents = [os.urandom(100_000) for _ in range(6)]
    begun = [api.post("/api/v1/snapshots/", {"entries": [entry(one)]}).json() for one in contents]
    for one, content in zip(begun, contents, strict=True):
        body = {"chunks": [snapshots.as_text(snapshots.pack(content))]}
        api.post(f"/api/v1/snapshots/{one['digest']}/chunks/", body)
        assert 100_000 < expiry.used_bytes(people.owner.pk) <= 300_000


def test_a_gang_has_longer_to_get_ready_by_the_size_of_its_snapshot(send, node, show):
    ScriptedNode("node-b", ["v100"])
    job = send("--nodes 2 -- true")
    DirectorySnapshot.objects.update(size_bytes=100_000_000)
    allocate()
    for waited_s, end_reason in ((150, ""), (170, "launch_failed")):
        now = timezone.now()
        Attempt.objects.update(placed_at=now - timedelta(seconds=waited_s))
        Site.objects.update(listening_since=LONG_AGO, listening_at=now)
        dispatch.perform(registry.WATCH_NODES)
        assert show(job)["attempts"][0]["end_reason"] == end_reason


def test_a_program_is_one_workload_in_every_copy_and_in_the_original(send, sh, node, tmp_path):
    line = "-- sh -c 'cd src; python train.py'"
    jobs = [send(line), send(line, edited=b"x"), int(sh(f"gogh submit {line}"))]
    places = [f"/home/a/gogh-jobs/{jobs[0]}", f"/state/jobs/{jobs[1]}", tmp_path]
    for job, place in zip(jobs, places, strict=True):
        node.start_jobs()
        node.update(job, programs=[Program(0, ["python", "train.py"], f"{place}/src")])
        node.end(job)
    assert len(set(Job.objects.values_list("label", "workload"))) == 1


def test_a_variable_that_a_copy_sets_is_no_longer_the_machines(send, sh, node, monkeypatch):
    monkeypatch.setenv("VIRTUAL_ENV", "/laptop/env")
    job = send()
    sh(f"gogh cancel {job}")
    copy = int(sh(f"gogh resubmit {job} --env PATH=/mine"))
    node.start_jobs()
    assert {"PATH", "VIRTUAL_ENV"} & set(node.assignments[copy].origin.variables) == {"VIRTUAL_ENV"}
    batch = int(sh("sbatch --parsable --chdir /cluster --wrap true"))
    assert Job.objects.get(pk=batch).origin == {}
