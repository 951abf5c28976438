"""The units under a real systemd. They change the machine: only systemd_in_qemu.py runs this."""

import os
import pwd
import shutil
import signal
import subprocess
import sys
import tempfile
import urllib.request
from pathlib import Path

import pytest

from gogh_agent.system import confinement, jobs_scope, processes
from gogh_common.protocol import Outcome
from tests.agent.device_files import DeviceFiles, confined_to, parse
from tests.agent.stand_in import Cluster
from tests.support.waiting import wait_for

OLD_RELEASE = os.environ["GOGH_TEST_OLD_RELEASE"]
UNIT = "gogh-agent.service"
DROP_IN = Path(f"/etc/systemd/system/{UNIT}.d/trial.conf")
IS_V2 = Path("/sys/fs/cgroup/cgroup.controllers").exists()
ACCOUNT = "daemon"
SLEEPER = "echo $$; exec sleep 10000"


def run(*command, **options):
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True, **options).stdout


def show(unit, name):
    return run("systemctl", "show", "--value", f"--property={name}", unit).strip()


def cgroups_of(pid):
    return Path(f"/proc/{pid}/cgroup").read_text()


class Service(Cluster):
    """Its agent is systemd's."""

    def install(self, *options, code=""):
        variables = {
            "PYTHONPATH": code or os.environ["PYTHONPATH"],
            **self.devices.nvml.environment,
        }
        DROP_IN.parent.mkdir(exist_ok=True)
        settings = [f"Environment={name}={value}" for name, value in variables.items()]
        DROP_IN.write_text("\n".join(["[Service]", *settings, ""]))
        if f"--account={ACCOUNT}" in options:
            shutil.chown(self.folder / "token", ACCOUNT)
        command = [sys.executable, "-m", "gogh_agent", "unit", "--install", *options]
        command += [f"--server={self.server.url}", f"--token-file={self.folder / 'token'}"]
        run(*command, env={**os.environ, **variables}, cwd="/")
        self.next_report()

    def wait(self, condition, what):
        return wait_for(condition, what, timeout_s=600, interval_s=0.2)

    def replace_agent(self, *command):
        before = show(UNIT, "MainPID")
        run("systemctl", *command, UNIT)
        self.wait(lambda: show(UNIT, "MainPID") not in ("0", before), "a new agent")
        return self.next_report()


@pytest.fixture(scope="module")
def devices():
    folder = Path(tempfile.mkdtemp(dir="/srv"))
    devices = DeviceFiles(folder)
    run("chmod", "-R", "a+rX", folder)
    return devices


@pytest.fixture
def node(devices):
    folder = Path(tempfile.mkdtemp(dir="/srv"))
    folder.chmod(0o755)
    node = Service(folder, environment=devices.nvml.environment)
    node.devices, node.state, node.server.interval_s = devices, Path("/var/lib/gogh-agent"), 1.0
    yield node
    subprocess.run(["systemctl", "stop", "gogh-agent*", "gogh-jobs*"], check=True)
    print(run("journalctl", "--output=cat", "--cursor-file=/run/seen", "--unit=gogh-*"))
    node.close()
    shutil.rmtree(node.state, ignore_errors=True)


def start_sleeper(node, **options):
    key = node.submit(SLEEPER, **{"user": "nobody", "directory": "/", **options})
    return key, int(node.first_line(key))


def survive_everything(node, key, pid):
    job = processes.identify(pid)
    supervisor = node.attempt_folder(key).claim.supervisor
    places = cgroups_of(pid), cgroups_of(supervisor.pid)
    run("systemctl", "stop", UNIT)
    for command in (["start"], ["kill", "--signal=KILL"]):
        report = node.replace_agent(*command)
        assert [(one.key, one.ending) for one in report.attempts] == [(key, None)]
    run("systemctl", "daemon-reload")
    run("systemctl", "daemon-reexec")
    node.replace_agent("restart")
    assert processes.is_alive(job) and processes.is_alive(supervisor)
    assert (cgroups_of(pid), cgroups_of(supervisor.pid)) == places
    assert UNIT not in "".join(places)


def check_shares(node, key, pid):
    held = node.server.reports[-1].enforcement
    assert (held.cpus, held.memory) == (("cgroup", "cgroup") if IS_V2 else ("affinity", "watched"))
    node.change(key, cpus=2, memory_gb=1)
    node.wait(lambda: len(os.sched_getaffinity(pid)) == 2, "the second core")
    if IS_V2:
        bound = Path(node.attempt_folder(key).read_launch().cgroup.path, "memory.high")
        node.wait(lambda: bound.read_text().strip() == str(2**30), "the bound")


def test_root_jobs_stay_confined_whatever_happens_to_the_agent_or_systemd(node, devices):
    foreseen = confinement.check_isolation("auto", {"a": (195, 0)})
    assert [bool(one.problem) for one in foreseen] == [not IS_V2, False]
    assert not jobs_scope.cgroups()
    node.install()
    script = f"trap {devices.list_open} USR2; echo $$; while :; do sleep 10000 & wait; done"
    key = node.submit(script, gpus=(2, 3), user="nobody", directory="/")
    pid = int(node.first_line(key))
    survive_everything(node, key, pid)
    check_shares(node, key, pid)
    node.signal_command(key, signal.SIGUSR2)
    node.wait(lambda: node.log(key).count("\n") == 2, "the list")
    assert parse(node.log(key).splitlines()[1]) == confined_to(2, 3)


def test_root_stopping_the_scope_loses_its_jobs_and_the_next_starts_it_again(node, devices):
    node.install()
    key, _ = start_sleeper(node)
    run("systemctl", "stop", "gogh-jobs.scope")
    assert node.finished(key).ending.outcome == Outcome.LOST
    key, pid = start_sleeper(node, gpus=(1,))
    assert "gogh-jobs.scope" in cgroups_of(node.attempt_folder(key).claim.supervisor.pid)
    listed = node.run([devices.list_open], user="nobody", directory="/")
    assert parse(node.log(listed.key)) == confined_to(0)
    if IS_V2:
        victim, _ = start_sleeper(node, gpus=(2,))
        # The kernel kills it at once, which systemd may take as a reason to stop the whole unit.
        Path(node.attempt_folder(victim).read_launch().cgroup.path, "memory.max").write_text("0")
        assert node.finished(victim).ending.exit_code == 128 + signal.SIGKILL
        node.next_report()
    assert show("gogh-jobs.scope", "ActiveState") == "active"
    assert node.server.latest[key].ending is None and Path(f"/proc/{pid}").exists()


def test_root_agent_started_by_hand_gets_the_scope_too(node, devices):
    node.state = node.folder / "state"
    key = node.start_agent().submit(f"{devices.list_open}; cat /proc/self/cgroup", gpus=(4,))
    first, *cgroups = node.log(node.finished(key).key).splitlines()
    assert parse(first) == confined_to(4)
    assert any("/gogh-jobs.scope/gogh-job-" in line for line in cgroups)


@pytest.mark.skipif(not IS_V2, reason="only cgroup v2 can be delegated to an account")
def test_an_accounts_jobs_get_cgroups_and_outlive_its_agent(node):
    node.install(f"--account={ACCOUNT}")
    key, pid = start_sleeper(node, user="")
    assert Path(f"/proc/{pid}").stat().st_uid == pwd.getpwnam(ACCOUNT).pw_uid
    survive_everything(node, key, pid)
    check_shares(node, key, pid)
    assert node.server.reports[-1].enforcement.devices_problem == "the agent is not root"


def test_an_observer_meters_and_starts_no_scope(node):
    node.install("--observe", f"--account={ACCOUNT}")
    first = node.next_report().gpus[0].energy_mj
    node.wait(lambda: node.server.reports[-1].gpus[0].energy_mj > first, "energy")
    node.replace_agent("restart")
    assert "gogh-jobs" not in run("systemctl", "list-units")


@pytest.mark.parametrize("options", [[], [f"--account={ACCOUNT}"]], ids=["root", "account"])
def test_installing_the_unit_again_upgrades_0_2_0_beside_its_running_job(node, options):
    user = "" if options else "nobody"
    node.install(*options, code=OLD_RELEASE)
    key = node.submit(SLEEPER, user=user, directory="/", memory_gb=1)
    node.wait(lambda: node.attempt_folder(key).start, "the job")
    job = node.attempt_folder(key).start.command
    restart = subprocess.run(["systemctl", "restart", UNIT])
    print(f"0.2.0's unit {'cannot restart' if restart.returncode else 'restarts'} beside a job")
    node.install(*options)
    assert int(node.first_line(key)) == job.pid and processes.is_alive(job)
    node.change(key, cpus=2)
    node.wait(lambda: len(os.sched_getaffinity(job.pid)) == 2, "the second core")
    print("After the upgrade:", node.replace_agent("restart").enforcement)
    node.signal_command(key, signal.SIGINT)
    assert node.finished(key).ending.exit_code == 128 + signal.SIGINT
    node.replace_agent("restart")
    key, pid = start_sleeper(node, user=user)
    check_shares(node, key, pid)


def is_ready():
    try:
        return urllib.request.urlopen("http://127.0.0.1:8000/readyz", timeout=60).status == 200
    except OSError:
        return False


def idle_workers():
    return run("redis-cli", "client", "list").count("cmd=brpop")


def test_the_servers_units_migrate_serve_restart_and_stop():
    run("systemctl", "start", "postgresql", "redis-server")
    run("useradd", "--system", "gogh")
    as_postgres = {"user": "postgres", "cwd": "/"}
    run("psql", "-c", "CREATE USER gogh PASSWORD 'trial'", **as_postgres)
    run("createdb", "-O", "gogh", "-E", "UTF8", "-T", "template0", "gogh", **as_postgres)
    settings = {
        "DATABASE_URL": "postgres://gogh:trial@127.0.0.1/gogh",
        "REDIS_URL": "redis://127.0.0.1:6379/0",
        "GOGH_PUBLIC_URL": "http://127.0.0.1:8000",
    }
    Path("/etc/gogh").mkdir(exist_ok=True)
    Path("/etc/gogh/server.env").write_text("".join(f"{x}={y}\n" for x, y in settings.items()))
    written = run(sys.executable, "-m", "gogh_web", "units", "/etc/systemd/system").split()
    services = [Path(path).name for path in written if path.endswith(".service")]
    try:
        run("systemctl", "daemon-reload")
        run("systemctl", "enable", "--now", "gogh.target")
        wait_for(is_ready, "the server", timeout_s=900, interval_s=5)
        wait_for(lambda: idle_workers() == 2, "the workers", timeout_s=900, interval_s=5)
        assert {(show(x, "ActiveState"), show(x, "NRestarts")) for x in services} == {
            ("active", "0")
        }
        run("systemctl", "kill", "--signal=KILL", "gogh-web")
        wait_for(lambda: show("gogh-web", "NRestarts") == "1", "a new web server", interval_s=2)
        wait_for(is_ready, "the server", timeout_s=900, interval_s=5)
        run("systemctl", "stop", "gogh.target", *services)
        assert {show(x, "ActiveState") for x in services} == {"inactive"}
    finally:
        print(run("journalctl", "--output=short-monotonic", *(f"--unit={x}" for x in services)))
