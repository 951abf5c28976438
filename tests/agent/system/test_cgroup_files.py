"""What is written to cgroupfs, with a plain directory in its place."""

import os
import subprocess

import pytest

from gogh_agent.system import cgroup_delegation, jobs_scope
from gogh_agent.system.atomic_files import AgentError
from gogh_agent.system.cgroup import Memory
from gogh_agent.system.host_usage import GB
from gogh_agent.system.memory import CacheBound
from gogh_agent.system.topology import core_list
from gogh_common.protocol import EnforcementMethod
from tests.support.waiting import wait_for

OWN = {os.getpid()}


@pytest.fixture(autouse=True)
def no_systemd(monkeypatch, tmp_path):
    monkeypatch.setattr(jobs_scope, "BOOTED_PATH", tmp_path / "missing")


def make_cgroup(path, controllers="cpuset cpu io memory", pids=()):
    path.mkdir(exist_ok=True)
    (path / "cgroup.controllers").write_text(controllers)
    (path / "cgroup.type").write_text("domain")
    (path / "cgroup.procs").write_text("\n".join(map(str, pids)))
    return path


def contents(folder):
    return {path: path.is_file() and path.read_text() for path in folder.rglob("*")}


def test_a_login_sessions_cgroup_is_never_touched(tmp_path):
    session = make_cgroup(make_cgroup(tmp_path) / "session-3.scope", pids=OWN)
    before = contents(tmp_path)
    taken = cgroup_delegation.take("auto", OWN, session)
    assert taken.path is None
    assert "not delegated" in taken.problem
    assert contents(tmp_path) == before


def test_a_containers_cgroup_is_taken_only_if_the_agent_is_alone_in_it(tmp_path):
    top = make_cgroup(tmp_path / "top", pids=[*OWN, 2**22 + 1])
    assert "shared" in cgroup_delegation.take("auto", OWN, top).problem
    make_cgroup(top, "memory io", pids=OWN)
    taken = cgroup_delegation.take("auto", OWN, top)
    assert (taken.path, taken.controllers) == (top, ("memory", "io"))
    assert "cpuset" in taken.problem
    assert (top / "gogh-agent" / "cgroup.procs").read_text() == str(os.getpid())


def test_the_agents_subgroup_gives_it_the_cgroup_above_unless_it_is_told_not_to(tmp_path):
    own = make_cgroup(make_cgroup(tmp_path) / "gogh-agent", "", pids=OWN)
    assert cgroup_delegation.take("off", OWN, own).path is None
    assert cgroup_delegation.take("auto", OWN, own).path == tmp_path


def test_a_services_own_cgroup_is_never_taken_since_it_could_not_restart(tmp_path):
    service = make_cgroup(make_cgroup(tmp_path) / "gogh-agent.service")
    own = make_cgroup(service / "gogh-agent", "", pids=OWN)
    before = contents(tmp_path)
    assert "could not restart" in cgroup_delegation.take("auto", OWN, own).problem
    assert contents(tmp_path) == before


def test_a_named_cgroup_that_cannot_be_used_is_an_error(tmp_path):
    with pytest.raises(AgentError, match="not a cgroup v2"):
        cgroup_delegation.take(str(tmp_path), OWN, None)
    with pytest.raises(AgentError, match=r"process 4194305 .* not the agent's"):
        cgroup_delegation.take(str(make_cgroup(tmp_path, pids=[2**22 + 1])), OWN, None)
    (tmp_path / "cgroup.type").unlink()
    with pytest.raises(AgentError, match="whole machine's"):
        cgroup_delegation.take(str(tmp_path), OWN, None)


@pytest.mark.parametrize(
    ("options", "named"),
    [
        (["--storage-mb-s", "2GB"], "'2GB' is not a number of MB/s"),
        (["--storage-mb-s", "9", "--data-dir", "/no/where"], "'/no/where' is not a directory"),
        (["--data-dir", "/"], "needs --storage-mb-s"),
    ],
)
def test_a_bad_storage_option_is_named(new_node, options, named):
    result = subprocess.run([*new_node().command, *options], capture_output=True, text=True)
    assert result.returncode == 2
    assert named in result.stderr


def test_the_bound_stays_clear_of_what_the_job_holds_and_falls_by_steps():
    bound = CacheBound()
    assert bound.follow(4 * GB, Memory(0, 0), 0) == (4 * GB, 4 * GB)
    lasting, now = bound.follow(4 * GB, Memory(10 * GB, 0), 1)
    assert lasting == 11 * GB < now
    assert bound.follow(4 * GB, Memory(GB, 0), 2) == (11 * GB, 11 * GB)
    assert bound.follow(4 * GB, Memory(GB, 7 * GB), 200)[1] == 7.5 * GB
    assert bound.follow(4 * GB, Memory(GB, 3 * GB), 201)[1] == 4 * GB


def test_a_supervisor_follows_its_jobs_growth_with_the_agent_down(new_node, tmp_path):
    base, node = make_cgroup(tmp_path / "base"), new_node()
    node.command += ["--cgroup", base, "--storage-mb-s", "800", "--data-dir", "/proc"]
    report = node.start_agent().server.reports[-1]
    assert report.storage_mb_s == 800
    assert (report.enforcement.memory, report.enforcement.storage) == (
        EnforcementMethod.CGROUP,
        EnforcementMethod.NONE,
    )
    assert "/proc, which is not on a local disk" in report.enforcement.problem
    key = node.submit("echo $$; exec sleep 100", memory_gb=2, storage_mb_s=5)
    pid = node.first_line(key)
    (group,) = base.glob("gogh-job-*")
    assert (group / "cgroup.procs").read_text() == pid
    assert core_list(group / "cpuset.cpus") == os.sched_getaffinity(int(pid))
    assert not (group / "io.max").exists()
    node.kill_agent()

    def holding(size_gb, bound_gb):
        (group / "memory.stat").write_text(f"active_anon {size_gb * GB}\nactive_file 0\n")
        high = group / "memory.high"
        wait_for(lambda: high.exists() and high.read_text() == str(int(bound_gb * GB)), "the bound")

    holding(1, bound_gb=2)
    holding(3, bound_gb=3.5)
    assert (group / "memory.swap.max").read_text() == "0"
