"""A real agent fetches and unpacks snapshots, and fits a laptop's variables to its node."""

import hashlib
import json
import os
import signal
import threading
from pathlib import Path

import pytest

from gogh_agent.system import processes
from gogh_common import directory_snapshots as snapshots
from gogh_common.directory_snapshots import Entry
from gogh_common.protocol import SNAPSHOT_PATH, Gang, Origin, Outcome, Script
from tests.agent.stand_in import Cluster, Handler
from tests.agent.unix_accounts import unix_site


class Serving(Handler):
    """It gives one chunk at a time. `troubles` are called, each once, before a later chunk."""

    def do_GET(self):
        if not self.path.startswith(SNAPSHOT_PATH):
            return super().do_GET()
        entries, chunks, troubles = self.server.snapshots[self.headers["Authorization"].split()[1]]
        start = int(self.path.partition("=")[2])
        if start and troubles and troubles.pop(0)(self):
            return None
        texts = [snapshots.as_text(snapshots.pack(chunk)) for chunk in chunks[start : start + 1]]
        return self.answer(200, json.dumps({"entries": entries, "chunks": texts}).encode())


def offer(node, files, others=(), troubles=()):
    """The fields of an assignment with these files, of which the first is executable."""
    node.server.RequestHandlerClass = Serving
    entries = [
        Entry(
            path, "file" if index else "executable", len(data), [hashlib.sha256(data).hexdigest()]
        )
        for index, (path, data) in enumerate(files.items())
    ]
    credential, listed = os.urandom(8).hex(), [entry.as_json() for entry in (*entries, *others)]
    offered = vars(node.server).setdefault("snapshots", {})
    offered[credential] = listed, list(dict.fromkeys(files.values())), list(troubles)
    return {"credential": credential, "snapshot": credential}


def said(node, command, **options):
    attempt = node.run(command, **options)
    assert attempt.ending.exit_code == 0, (attempt.ending, node.log(attempt.key))
    return node.log(attempt.key)


def stall(reached, released):
    def trouble(_):
        reached.set()
        released.wait(60)

    return trouble


def test_a_job_runs_in_its_files_and_a_second_attempt_finds_its_results(node):
    files = {"run": b"#!/bin/sh\ncat l d/*; echo r >>result", "d/\udcff\n": b"1", "d/same": b"1"}
    fields = offer(node, files, [Entry("d", "folder"), Entry("l", "link", target="d/same")])
    assert said(node, ["./run"], job_id=900, output="d/../out", **fields) == "111"
    del node.server.snapshots[fields["credential"]]
    assert said(node, "./run; cat result", job_id=900, attempt=2, **fields) == "111r\nr\n"
    assert (node.state / "jobs/900/out").read_text() == "111"

    # As after a new database has begun its ids again.
    assert said(node, "ls", job_id=900, **offer(node, {"other": b"x"})) == "other\n"
    (aside,) = (node.state / "jobs").glob("900.before-*")
    assert (aside / "result").read_text() == "r\nr\n"


def test_a_download_outlasts_the_server_and_the_agent_and_holds_up_no_other_job(node):
    reached, released = threading.Event(), threading.Event()

    def cut_short(handler):
        handler.wfile.write(b"HTTP/1.0 200 OK\r\nContent-Length: 99\r\n\r\n{")
        return True

    troubles = [stall(reached, released), cut_short, lambda handler: not handler.answer(503, b"")]
    fields = offer(node, {"a": b"1", "b": b"2", "c": b"3"}, troubles=troubles)
    key = node.submit("cat a b c", job_id=901, **fields)
    node.wait(reached.is_set, "the download")
    assert said(node, "echo other", gpus=[1]) == "other\n"
    assert not any((node.state / "jobs/901").iterdir())
    node.kill_agent()
    node.start_agent()
    released.set()
    assert (node.finished(key).ending.exit_code, node.log(key)) == (0, "123")


@pytest.mark.parametrize("outcome", [Outcome.STOPPED, Outcome.LAUNCH_FAILED])
def test_a_download_that_is_cancelled_or_killed_runs_nothing(node, outcome):
    reached, released = threading.Event(), threading.Event()
    key = node.submit(
        "echo ran", **offer(node, {"a": b"1", "b": b"2"}, (), [stall(reached, released)])
    )
    node.wait(reached.is_set, "the download")
    if outcome is Outcome.STOPPED:
        node.cancel(key)
        node.wait(lambda: not any((node.state / "jobs/.unpacking").iterdir()), "its draft to go")
    else:
        supervisor = node.attempt_folder(key).claim.supervisor
        (child,) = processes.descendants([supervisor.pid], processes.everyone())
        processes.send(child, signal.SIGKILL)
    attempt = node.finished(key)
    released.set()
    assert (attempt.ending.outcome, attempt.started_ago_s) == (outcome, None)


def test_nothing_is_written_outside_its_folder_whatever_the_server_sends(node, tmp_path):
    link = Entry("l", "link", target=str(tmp_path))
    for path, others in (
        ("l/x", [link]),
        ("l/x", [link, Entry("l", "folder")]),
        (f"{tmp_path}/x", []),
    ):
        ending = node.run("true", **offer(node, {path: b"x"}, others)).ending
        assert (ending.outcome, list(tmp_path.iterdir())) == (Outcome.LAUNCH_FAILED, [])
    fields = offer(node, {"a": b"right"})
    node.server.snapshots[fields["credential"]][1][0] = b"wrong"
    assert "does not match its hash" in node.run("true", **fields).ending.detail
    gone = [lambda handler: not handler.answer(410, b"")]
    ending = node.run("true", **offer(node, {"a": b"1", "b": b"2"}, troubles=gone)).ending
    assert (ending.outcome, ending.detail) == (Outcome.COULD_NOT_START, "its snapshot has expired")


def test_two_nodes_with_one_home_unpack_at_once_and_share_one_copy(node):
    both = threading.Barrier(2)
    fields = offer(node, {"a": b"1", "b": b"2"}, troubles=[lambda _: both.wait(60) > 2] * 2)
    gangs = [Gang(rank, 2, "127.0.0.1", 20000, go=True) for rank in (0, 1)]
    keys = [
        node.submit("cat a b; stat -c %i .", [one.rank], job_id=902, gang=one, **fields)
        for one in gangs
    ]
    assert [node.finished(key).ending.exit_code for key in keys] == [0, 0]
    assert {node.log(key) for key in keys} == {f"12{(node.state / 'jobs/902').stat().st_ino}\n"}


def test_later_edits_reach_neither_a_script_outside_it_nor_the_modules_on_its_path(node, tmp_path):
    script = tmp_path / "job.sh"
    script.write_text("echo edited")
    printed = said(
        node,
        ["sh", script],
        job_id=903,
        script=Script(str(script), "echo $PYTHONPATH"),
        environment={"PYTHONPATH": f"{tmp_path}/src:{tmp_path}/ignored"},
        origin=Origin(str(tmp_path), variables=["PYTHONPATH"]),
        **offer(node, {}, [Entry("src", "folder")]),
    )
    assert printed.split(":")[:2] == [f"{node.state}/jobs/903/src", f"{tmp_path}/ignored"]


def test_a_laptops_variables_are_left_out_and_a_login_nodes_are_kept(node, tmp_path):
    local = {"PATH": f"/laptop/bin:{tmp_path}:/usr/bin:/bin", "CACHE": "/laptop/cache"}
    local |= {"SHARED": str(tmp_path), "XPC_FLAGS": "0x0"}

    def seen(directory, system="linux", **more):
        origin = Origin(directory, system, [*local, *more])
        attempt = node.run(["env"], environment={**local, **more, "OUT": "/new"}, origin=origin)
        found = dict(line.split("=", 1) for line in node.log(attempt.key).splitlines())
        return {name: found.get(name) for name in (*local, "OUT")}, attempt.start_note

    kept = {**local, "OUT": "/new", "PATH": f"{tmp_path}:/usr/bin:/bin"}
    assert seen(str(tmp_path), VIRTUAL_ENV=str(tmp_path)) == (kept, "")
    own_path = ":".join(dict.fromkeys(node.environment["PATH"].split(":")))
    fitted = {**kept, "PATH": f"{tmp_path}:{own_path}", "CACHE": None, "XPC_FLAGS": None}
    for variables, note in (seen("/laptop"), seen("/", "darwin"), seen("/", VIRTUAL_ENV="/laptop")):
        assert variables == fitted
        assert "CACHE, XPC_FLAGS. Set any that it needs with --env." in note


def test_a_python_script_from_a_laptop_runs_where_there_is_only_python3(node, tmp_path):
    (tmp_path / "python3").symlink_to("/bin/echo")
    fields = {"script": Script("./a.py", "pass"), "origin": Origin("/laptop")}
    fields |= offer(node, {"a.py": b"pass"})
    assert (
        said(node, ["python", "./a.py"], environment={"PATH": str(tmp_path)}, **fields)
        == "./a.py\n"
    )


def test_a_missing_directory_suggests_a_snapshot(node):
    assert node.run("true", directory="/laptop").ending.detail.endswith("with --snapshot")


def test_a_root_agent_unpacks_as_the_user_and_only_where_they_may_write():
    with unix_site() as site:
        ada, cluster = site.add_account(), Cluster(site.folder)
        closed = site.folder / "closed"
        closed.mkdir(mode=0o755)
        with cluster.running():
            fields = offer(cluster, {"run": b"#!/bin/sh\npwd; stat -c '%U %a' . run; echo $PATH"})
            fields |= {"user": ada.pw_name, "origin": Origin("/laptop", variables=["PATH"])}
            printed = said(cluster, ["./run"], job_id=7, environment={"PATH": "/mac/bin"}, **fields)
            place, folder, file, path = printed.splitlines()
            assert (folder, file) == (f"{ada.pw_name} 700", f"{ada.pw_name} 755")
            assert (place, path.split(":")[0]) == (f"{ada.pw_dir}/gogh-jobs/7", "/usr/local/sbin")
            Path(place).parent.rename(f"{ada.pw_dir}/earlier")
            Path(place).parent.symlink_to(closed)
            assert "Permission denied" in cluster.run(["./run"], **fields).ending.detail
            assert not any(closed.iterdir())
