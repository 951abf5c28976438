"""The agent against a kernel's own cpuset, memory and io controllers.

GOGH_TEST_CGROUP names an empty cgroup v2 that the tests may use, with all three. TMPDIR must be on
a local disk. cgroups_in_qemu.py provides both. CI has no such cgroup, so they skip there too.
"""

import os
import signal
import subprocess
import sys
import uuid
from pathlib import Path

import pytest

from gogh_agent.system import processes, procfs
from gogh_agent.system.host_usage import GB, MB
from gogh_common.protocol import EnforcementMethod, Outcome
from tests.agent.stand_in import Cluster, remove_when_empty
from tests.support.waiting import wait_for

GIVEN = os.environ.get("GOGH_TEST_CGROUP")
pytestmark = pytest.mark.skipif(not GIVEN, reason="GOGH_TEST_CGROUP names no cgroup v2")

SLEEPER = "echo $$; exec sleep 1000"
# Arguments: a file, and the seconds to sleep after each of its MB. It reads them in random order.
READER = """
import os, random, sys, time
file, steps = os.open(sys.argv[1], os.O_RDONLY), 0
os.posix_fadvise(file, 0, 0, os.POSIX_FADV_RANDOM)
places = list(range(0, os.fstat(file).st_size, 2**20))
print(os.getpid())
while True:
    random.shuffle(places)
    for place in places:
        os.pread(file, 2**20, place)
        time.sleep(float(sys.argv[2]))
        steps += 1
        if steps % 4 == 0:
            print("step", steps)
"""
# Once the file "go" is there, it takes as many MB as its argument says, as fast as it can.
GROWER = """
import os, sys, time
print(os.getpid())
while not os.path.exists("go"):
    time.sleep(0.05)
began_s = time.monotonic()
held = [b"x" * 2**20 for _ in range(int(sys.argv[1]))]
with open("took", "w") as file:
    file.write(str(time.monotonic() - began_s))
time.sleep(1000)
"""


@pytest.fixture
def base():
    (Path(GIVEN) / "cgroup.subtree_control").write_text("+cpuset +memory +io")
    path = Path(GIVEN) / uuid.uuid4().hex
    path.mkdir()
    yield path
    remove_when_empty(path)


@pytest.fixture
def make_node(base, tmp_path):
    """Makes a cluster whose agent has these options, and starts inside `within` if it is given."""
    clusters = []

    def make(*options, within=None, wrapper=()):
        cluster = Cluster(tmp_path)
        cluster.command = [*wrapper, *cluster.command, *options]
        if within:
            within.mkdir(exist_ok=True)
            enter = 'echo $$ >"$0/cgroup.procs" && exec "$@"'
            cluster.command = ["sh", "-c", enter, within, *cluster.command]
        clusters.append(cluster)
        return cluster.start_agent()

    yield make
    for cluster in clusters:
        cluster.close()


@pytest.fixture
def node(make_node, base, tmp_path):
    return make_node("--cgroup", base, "--storage-mb-s", "500", "--data-dir", tmp_path)


@pytest.fixture
def uncached(tmp_path):
    path = tmp_path / "data"

    def make(size_mib):
        command = ["dd", "if=/dev/zero", f"of={path}", "bs=20M", f"count={size_mib // 20}"]
        subprocess.run([*command, "oflag=direct", "status=none"], check=True)
        return path

    yield make
    path.unlink(missing_ok=True)


def group_of(node, key):
    return Path(node.attempt_folder(key).read_launch().cgroup.path)


def read_with(node, path, pause_s, **options):
    command = [sys.executable, "-S", "-c", READER, path, pause_s]
    return node.submit(command, progress_pattern=r"step (?P<step>\d+)", **options)


def speed_sample_with(node, key, **fields):
    def found():
        speed_samples = node.server.speed_samples.get(key, [])
        measured = [one for one in speed_samples if one.disk_mb_s is not None]
        return [one for one in measured if fields.items() <= vars(one).items()]

    return wait_for(found, f"a speed sample with {fields}", timeout_s=120)[-1]


def grow(node, tmp_path, size_mib, **options):
    command = [sys.executable, "-S", "-c", GROWER, size_mib]
    key = node.submit(command, directory=str(tmp_path), **options)
    node.first_line(key)
    return key


def test_a_job_cannot_leave_its_cores_and_gets_new_ones_as_it_runs(node, base):
    held = node.server.reports[-1].enforcement
    assert (held.cpus, held.memory, held.storage, held.problem) == (*["cgroup"] * 3, "")
    key = node.submit(f"echo $(nproc) $(taskset ffff nproc) $$; {SLEEPER}")
    at_first, widened, pid = map(int, node.first_line(key).split())
    assert (at_first, widened) == (1, 1)
    for cpus in (2, 1, 2):
        node.change(key, cpus=cpus)
        node.wait(lambda cpus=cpus: len(os.sched_getaffinity(pid)) == cpus, f"{cpus} cores")
    node.cancel(key)
    node.finished(key)
    assert not list(base.glob("gogh-job-*"))


def test_no_cgroup_is_left_by_a_quick_job_a_failed_start_or_a_killed_supervisor(node, base):
    assert node.log(node.run("true").key) == ""
    assert node.run(["echo", "a\0b"]).ending.outcome == Outcome.COULD_NOT_START
    key = node.submit(SLEEPER, stop_grace_s=0.1)
    node.first_line(key)
    (group_of(node, key) / "its-own").mkdir()
    processes.send(node.attempt_folder(key).claim.supervisor, signal.SIGKILL)
    assert node.finished(key).ending.outcome == Outcome.LOST
    node.wait(lambda: not list(base.glob("gogh-job-*")), "the cgroups to go")


def test_reading_is_capped_and_the_cap_can_change(node, uncached):
    key = read_with(node, uncached(600), 0, storage_mb_s=4)
    for cap_mb_s in (4, 10):
        node.change(key, storage_mb_s=cap_mb_s)
        speed_sample = speed_sample_with(node, key, storage_mb_s=cap_mb_s)
        print(f"cap {cap_mb_s}: {speed_sample.disk_mb_s:.1f} MB/s from storage")
        assert speed_sample.disk_mb_s == pytest.approx(cap_mb_s, rel=0.25)
        assert speed_sample.read_mb_s == pytest.approx(
            speed_sample.throughput * 2**20 / MB, rel=0.25
        )
    node.change(key, storage_mb_s=None)
    node.wait(lambda: not (group_of(node, key) / "io.max").read_text(), "the cap to go")


def test_a_cached_data_set_is_measured_and_only_cache_is_cut(node, uncached):
    key = read_with(node, uncached(1300), 0.01, memory_gb=2)
    dataset_gb = wait_for(
        lambda: key in node.server.latest and node.server.latest[key].dataset_gb, "its size", 300
    )
    print(f"a set of {1300 / 1024:.2f} GB that fits: {dataset_gb:.2f} GB")
    assert dataset_gb == pytest.approx(1300 / 1024, rel=0.05)
    node.change(key, memory_gb=0.8)
    assert speed_sample_with(node, key, memory_gb=0.8).disk_mb_s > 1
    assert int((group_of(node, key) / "memory.current").read_text()) < 0.82 * GB
    assert node.server.latest[key].held_memory_gb < 0.1


def test_a_data_set_that_does_not_fit_is_never_underestimated(node, uncached):
    key = read_with(node, uncached(1300), 0.005, memory_gb=0.8)
    dataset_gb = wait_for(
        lambda: key in node.server.latest and node.server.latest[key].dataset_gb, "its size", 300
    )
    print(f"a set of {1300 / 1024:.2f} GB in 0.8 GB: {dataset_gb:.2f} GB")
    assert dataset_gb >= 0.95 * 1300 / 1024


def test_a_job_outgrows_its_share_unharmed_while_the_agent_is_down(node, tmp_path):
    key = grow(node, tmp_path, 1800, memory_gb=0.1)
    group, took = group_of(node, key), tmp_path / "took"
    assert int((group / "memory.high").read_text()) < GB
    supervisor = node.attempt_folder(key).claim.supervisor
    node.kill_agent()
    # Until the job is past its bound, as it would be if it grew faster than the supervisor looks.
    processes.send(supervisor, signal.SIGSTOP)
    (tmp_path / "go").touch()
    wait_for(lambda: procfs.figures(group / "memory.events")["high"], "the job to pass its bound")
    processes.send(supervisor, signal.SIGCONT)
    took_s = wait_for(lambda: took.exists() and took.read_text(), "the job to grow", 120)
    events = procfs.figures(group / "memory.events")
    print(f"1.8 GB in {float(took_s):.1f} s, over its bound {events['high']} times")
    assert events["oom_kill"] == 0
    assert int((group / "memory.high").read_text()) > 1800 * 2**20
    node.start_agent()
    node.wait(lambda: (node.server.latest[key].held_memory_gb or 0) > 1.75, "its size")


@pytest.mark.parametrize("is_watched", [True, False])
def test_a_job_over_its_stated_limit_is_out_of_memory(node, tmp_path, is_watched):
    """Unwatched, it stands for a job that grows faster than its supervisor looks."""
    key = grow(node, tmp_path, 300 if is_watched else 1500, memory_limit_gb=0.2)
    folder = node.attempt_folder(key)
    node.kill_agent()
    if not is_watched:
        processes.send(folder.claim.supervisor, signal.SIGSTOP)
    (tmp_path / "go").touch()
    wait_for(lambda: not processes.is_alive(folder.start.command), "the job to be killed")
    processes.send(folder.claim.supervisor, signal.SIGCONT)
    ending = node.start_agent().finished(key).ending
    print(ending.detail)
    assert ending.outcome == Outcome.OUT_OF_MEMORY
    assert ending.detail.endswith("GB of memory, over its limit of 0.2 GB")
    assert ("about 0.70" in ending.detail) != is_watched


def test_cache_does_not_count_against_a_stated_limit(node, uncached):
    command = f"cat {uncached(900)} >/dev/null; sleep 3"
    assert node.run(command, memory_limit_gb=0.1).ending.exit_code == 0


def test_a_controller_that_is_missing_leaves_the_others_in_use(make_node, base):
    (base / "cgroup.subtree_control").write_text("+memory")
    node = make_node("--cgroup", base / "new")
    held = node.server.reports[-1].enforcement
    assert (held.cpus, held.memory, held.storage) == ("affinity", "cgroup", "none")
    key = node.submit(f"taskset -p ffff $$ >/dev/null; {SLEEPER}", memory_gb=1)
    pid = int(node.first_line(key))
    node.wait(lambda: len(os.sched_getaffinity(pid)) == 1, "the job to be pulled back")
    assert int((group_of(node, key) / "memory.high").read_text()) == GB


@pytest.mark.parametrize(
    ("name", "is_marked", "problem"),
    [("session-1.scope", False, "not delegated"), ("gogh.service", True, "could not restart")],
)
def test_a_cgroup_that_was_not_given_is_left_alone(make_node, base, name, is_marked, problem):
    (base / "cgroup.subtree_control").write_text("+cpuset +memory +io")
    (base / name).mkdir()
    if is_marked:
        os.setxattr(base / name, "user.delegate", b"1")
    node = make_node(within=base / name)
    assert problem in node.server.reports[-1].enforcement.problem
    assert node.log(node.run("nproc").key) == "1\n"
    assert not any(path.is_dir() for path in (base / name).iterdir())


def test_a_delegated_scope_is_taken(make_node, base):
    (base / "cgroup.subtree_control").write_text("+cpuset +memory +io")
    (base / "run.scope").mkdir()
    os.setxattr(base / "run.scope", "user.delegate", b"1")
    node = make_node(within=base / "run.scope")
    assert "/run.scope/gogh-job-" in node.log(node.run("cat /proc/self/cgroup").key)


def test_an_agent_in_its_subgroup_restarts_beside_its_running_job(make_node, base):
    node = make_node(within=base / "gogh-agent")
    key = node.submit(SLEEPER)
    pid = int(node.first_line(key))
    node.kill_agent()
    node.start_agent().change(key, cpus=2, memory_gb=1)
    node.wait(lambda: len(os.sched_getaffinity(pid)) == 2, "the second core")
    bound = group_of(node, key) / "memory.high"
    node.wait(lambda: bound.read_text().strip() == str(GB), "the bound")


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can make a container")
def test_a_containers_own_cgroup_is_taken(make_node, base):
    remount = 'umount /sys/fs/cgroup && mount -t cgroup2 none /sys/fs/cgroup && exec "$@"'
    node = make_node(within=base, wrapper=["unshare", "-Cm", "sh", "-c", remount, "sh"])
    assert node.server.reports[-1].enforcement.memory == EnforcementMethod.CGROUP
    assert node.log(node.run("cat /proc/self/cgroup").key).startswith("0::/gogh-job-")


def test_a_job_of_another_account_can_neither_lift_its_limits_nor_leave(node, base):
    attempts = ["echo max > memory.max", "echo 0-1 > cpuset.cpus", "mkdir own"]
    attempts += ["echo $$ > ../cgroup.procs", "echo $$ > ../../cgroup.procs"]
    script = f"cd {base}/gogh-job-* && grep -qx $$ cgroup.procs && echo inside; "
    script += "; ".join(f"({attempt}) 2>&1" for attempt in attempts)
    attempt = node.run(script, user="nobody", directory="/", memory_limit_gb=1.0)
    first, *refusals = node.log(attempt.key).splitlines()
    assert first == "inside"
    assert [line.endswith("Permission denied") for line in refusals] == [True] * len(attempts)
