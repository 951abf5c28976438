"""Jobs of a root agent against the kernel's device filter, on made-up device files."""

import dataclasses
import os
import signal
import sys
import uuid
from pathlib import Path

import pytest

from gogh_agent.system import cgroup_delegation, confinement, jobs_scope, network, processes
from gogh_common.protocol import EnforcementMethod, Gang, Outcome
from tests.agent.device_files import DeviceFiles, confined_to, parse
from tests.agent.stand_in import Cluster, remove_when_empty
from tests.agent.unix_accounts import unix_site
from tests.support import needs
from tests.support.waiting import wait_for

GPUS = {"uuid": (195, 0)}
ENTER = 'echo $$ >"$0/cgroup.procs" && exec "$@"'


@pytest.fixture(scope="module")
def site():
    with unix_site() as site:
        yield site


@pytest.fixture(scope="module")
def base(site):
    """The agents start in here, and make their jobs' cgroups here unless systemd gives a scope."""
    own = cgroup_delegation.own_cgroup()
    if own is None or not os.access(own, os.W_OK):
        needs.missing("there is no cgroup v2 to write to")
    path = own / f"gogh-test-{uuid.uuid4().hex}"
    path.mkdir()
    yield path
    remove_when_empty(path)


@pytest.fixture(scope="module")
def devices(site):
    return DeviceFiles(site.folder)


def make_node(folder, devices, base):
    node = Cluster(folder, environment=devices.nvml.environment)
    node.command = ["sh", "-c", ENTER, base, *node.command]
    return node


@pytest.fixture(scope="module")
def node(tmp_path_factory, devices, base):
    with make_node(tmp_path_factory.mktemp("node"), devices, base).running() as node:
        yield node


def seen_by(node, key):
    assert node.finished(key).ending.exit_code == 0, node.log(key)
    return list(map(parse, node.log(key).splitlines()))


def test_each_job_opens_only_its_own_gpus_and_counts_them_from_0(node, devices, site):
    held = node.server.reports[-1].enforcement
    assert (held.devices, held.devices_problem) == (EnforcementMethod.CGROUP, "")
    users = node.submit([devices.list_open], gpus=(3, 2), user=site.add_account().pw_name)
    first_admins = node.submit([devices.list_open], gpus=(5,))
    no_gpu = node.submit([devices.list_open], gpus=())
    assert seen_by(node, users) == [confined_to(2, 3)]
    assert seen_by(node, first_admins) == [confined_to(5)]
    assert seen_by(node, no_gpu) == [confined_to()]


def test_a_script_that_numbers_its_gpus_itself_gets_its_own(node, devices):
    script = f"{devices.list_open}; export CUDA_VISIBLE_DEVICES=0,1,2,3; srun {devices.list_open}"
    key = node.submit(script, gpus=(2, 3, 4, 5), slurm=True)
    assert seen_by(node, key) == [confined_to(2, 3, 4, 5)] * 2


def test_the_tasks_on_each_node_are_confined_and_share_out_its_gpus(node, devices):
    addresses = ["127.0.0.1", "127.0.0.2"]
    gang = Gang(0, 2, addresses[0], network.free_port([]), True, addresses, "secret")
    keys = [
        node.submit(
            f"srun -n 4 --gpus-per-task=1 {devices.list_open}",
            gpus=gpus,
            slurm=True,
            gang=dataclasses.replace(gang, rank=rank),
            environment={"SLURM_NTASKS": "4"},
        )
        for rank, gpus in enumerate([(1, 2), (4, 5)])
    ]
    seen = seen_by(node, keys[0])
    expected = [(slot, confined_to(*gpus)[1]) for gpus in [(1, 2), (4, 5)] for slot in "01"]
    assert len(seen) == 4 and all(one in seen for one in expected)


def test_a_job_whose_filter_cannot_be_set_up_does_not_start(node, base, tmp_path):
    if jobs_scope.has_systemd():
        pytest.skip("the jobs' cgroups are in systemd's scope, which is not this test's to change")
    (base / "cgroup.max.descendants").write_text("0")
    ending = node.run(["touch", tmp_path / "ran"]).ending
    (base / "cgroup.max.descendants").write_text("max")
    assert (ending.outcome, "could not confine" in ending.detail) == (Outcome.LAUNCH_FAILED, True)
    assert not (tmp_path / "ran").exists()


def test_a_job_that_cannot_enter_its_cgroup_does_not_start(node, tmp_path):
    """A part of a gang waits between getting its cgroup and entering it."""
    gang = Gang(1, 2, "127.0.0.1", 20000)
    key = node.submit(["touch", tmp_path / "ran"], gang=gang)
    node.wait(lambda: node.attempt_folder(key).is_ready, "the part to be ready")
    path = Path(node.attempt_folder(key).read_launch().cgroup.path)
    path.rmdir()
    node.change(key, gang=dataclasses.replace(gang, go=True))
    ending = node.finished(key).ending
    assert (ending.outcome, str(path) in ending.detail) == (Outcome.LAUNCH_FAILED, True)
    assert not (tmp_path / "ran").exists()


def test_a_job_stays_confined_with_neither_agent_nor_supervisor(tmp_path, devices, base):
    with make_node(tmp_path, devices, base).running() as node:
        script = f"echo; until [ -e go ]; do sleep 0.02; done; {devices.list_open} >a; mv a seen"
        key = node.submit(script, gpus=(1,), directory=str(tmp_path))
        node.first_line(key)
        node.kill_agent()
        folder = node.attempt_folder(key)
        processes.send(folder.claim.supervisor, signal.SIGKILL)
        (tmp_path / "go").touch()
        wait_for((tmp_path / "seen").exists, "the job's list")
        assert parse((tmp_path / "seen").read_text()) == confined_to(1)
        node.start_agent().finished(key)
        node.wait(lambda: not node.attempt_folder(key).path.exists(), "the attempt to go")
        assert not list(base.glob("gogh-job-*"))


# The kernel lets no filter be added below one that was attached without BPF_F_ALLOW_MULTI.
FORBID_FILTERS = """import os, pathlib, sys
from gogh_agent.system import device_filter, jobs_scope
from gogh_agent.cli.main import main
jobs_scope.BOOTED_PATH = pathlib.Path("/nowhere")
device_filter._ALLOW_MULTI = 0
device_filter.attach(pathlib.Path(sys.argv[1]), 121, [])
device_filter._ALLOW_MULTI = 2
main(sys.argv[2:])
"""


def test_a_node_that_cannot_confine_says_why_and_keeps_its_own_numbers(tmp_path, devices, base):
    (base / "closed").mkdir()
    node = make_node(tmp_path, devices, base / "closed")
    node.command[4:7] = [sys.executable, "-c", FORBID_FILTERS, base / "closed"]
    with node.running():
        held = node.server.reports[-1].enforcement
        assert held.devices == EnforcementMethod.NONE
        assert "would not attach the device filter" in held.devices_problem
        key = node.submit([devices.list_open], gpus=(2, 3))
        assert seen_by(node, key) == [("2,3", devices.names)]


def test_the_check_changes_nothing_and_names_a_remedy_for_each_failure(base, monkeypatch):
    monkeypatch.setattr(cgroup_delegation, "own_cgroup", lambda: base)
    monkeypatch.setattr(jobs_scope, "BOOTED_PATH", base / "missing")
    before = set(base.iterdir()), base.stat().st_mtime_ns
    controllers, devices = confinement.check_isolation("auto", GPUS)
    assert devices == ("", "") and all(controllers)
    assert (set(base.iterdir()), base.stat().st_mtime_ns) == before
    switched_off = ("the agent was started with --cgroup off", "Leave out --cgroup.")
    assert confinement.check_isolation("off", GPUS) == (switched_off, switched_off)
    monkeypatch.setattr(os, "geteuid", lambda: 1000)
    assert confinement.check_isolation("auto", GPUS)[1].remedy == "Run the agent as root."
