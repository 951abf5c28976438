"""Shares and profiling with real processes, held by affinity and by watching."""

import os
import signal
import sys

import pytest

from gogh_common.protocol import EnforcementMethod, Outcome
from tests.support.fake_nvml import FakeNvml
from tests.support.needs import missing
from tests.support.waiting import wait_for

CORES = sorted(os.sched_getaffinity(0))[:2]
SLEEPER = "echo $$; exec sleep 100"
# A process with two threads, and its orphan in another session. USR1 makes it widen itself.
FAMILY = """
import os, signal, threading, time
def widen(*_):
    os.sched_setaffinity(0, range(4096))
    print("widened")
signal.signal(signal.SIGUSR1, widen)
if os.fork() == 0:
    os.setsid()
    if os.fork() == 0:
        os.write(1, b"%d\\n" % os.getpid())
        time.sleep(100)
    os._exit(0)
thread = threading.Thread(target=time.sleep, args=[100])
thread.start()
os.write(1, b"%d\\n%d\\n" % (thread.native_id, os.getpid()))
time.sleep(100)
"""
# 60 MB that four workers share, which each then writes to once the file "go" is there.
FORKER = """
import os, time
shared = bytearray(b"x") * 60_000_000
for _ in range(4):
    if os.fork() == 0:
        while not os.path.exists("go"):
            time.sleep(0.05)
        shared[::4096] = bytes(len(shared[::4096]))
        break
time.sleep(100)
"""
# Short-lived workers read 1 MB each, while twice as much goes through a pipe.
READER = """
import os, time
reader, writer = os.pipe()
for step in range(10**6):
    if os.fork() == 0:
        open("data", "rb").read()
        os._exit(0)
    os.wait()
    for _ in range(40):
        os.write(writer, bytes(50_000))
        os.read(reader, 50_000)
    time.sleep(0.05)
    print("step", step)
"""
TRUTH = {"model": "demo", "batch_size": 0, "gpu_type": "v100", "gpus": 1, "throughput": 50}
DEMO = [sys.executable, "-m", "gogh_agent.demo_workload", "--model", "demo", "--steps", "100000"]


@pytest.fixture
def two_cores(new_node):
    if len(CORES) < 2:
        missing("the machine has one core")

    def make(**options):
        node = new_node(truth=[{**TRUTH, "power_w": 200}], **options)
        pinned = ["taskset", "-c", ",".join(map(str, CORES))]
        node.command = [*pinned, *node.command, "--cgroup", "off"]
        return node.start_agent()

    return make


def held_to(count, *thread_ids):
    def is_so():
        return all(len(os.sched_getaffinity(thread)) == count for thread in thread_ids)

    wait_for(is_so, f"{count} cores", interval_s=0.01)


def test_every_thread_follows_the_share_across_a_restart_and_cannot_widen_it(two_cores):
    node = two_cores()
    held = node.server.reports[-1].enforcement
    assert (held.cpus, held.memory, held.storage) == (
        EnforcementMethod.AFFINITY,
        EnforcementMethod.WATCHED,
        "none",
    )
    key = node.submit([sys.executable, "-c", FAMILY])
    node.wait(lambda: node.log(key).count("\n") == 3, "the job's threads")
    threads = list(map(int, node.log(key).split()))
    first = os.sched_getaffinity(threads[0])
    node.signal_command(key, signal.SIGUSR1)
    node.wait(lambda: "widened" in node.log(key), "the job to widen itself")
    held_to(1, *threads)
    node.change(key, cpus=2)
    held_to(2, *threads)
    node.kill_agent()
    node.change(key, cpus=1)
    other = node.submit("echo $GOGH_CPUS $GOGH_MAX_CPUS $OMP_NUM_THREADS $$; sleep 100", [1])
    *counts, pid = node.start_agent().first_line(other).split()
    assert counts == ["1", "2", "1"]
    held_to(1, *threads)
    assert os.sched_getaffinity(threads[0]) == first != os.sched_getaffinity(int(pid))


def test_a_job_gets_the_core_near_its_gpu(two_cores, tmp_path):
    if CORES[-1] >= 32:
        pytest.skip("the fake driver knows of 32 cores")
    nvml = FakeNvml(tmp_path)
    nvml.add_card(cores=1 << CORES[-1])
    node = two_cores(environment=nvml.environment)
    assert os.sched_getaffinity(int(node.first_line(node.submit(SLEEPER)))) == {CORES[-1]}


def test_shared_pages_count_once_and_a_job_over_its_limit_ends_without_the_agent(
    two_cores, tmp_path
):
    node = two_cores()
    key = node.submit([sys.executable, "-c", FORKER], directory=str(tmp_path), memory_limit_gb=0.2)

    def held_gb():
        return key in node.server.latest and (node.server.latest[key].held_memory_gb or 0)

    node.wait(lambda: held_gb() > 0.055, "its memory to be read")
    assert held_gb() < 0.1
    folder = node.attempt_folder(key)
    node.kill_agent()
    (tmp_path / "go").touch()
    wait_for(folder.end_path.exists, "the job to be ended")
    attempt = node.start_agent().finished(key)
    assert (attempt.ending.outcome, attempt.ending.exit_code) == (Outcome.OUT_OF_MEMORY, 137)
    assert attempt.ending.detail.endswith("GB of memory, over its limit of 0.2 GB")
    assert attempt.peak_memory_gb > 0.2


def test_a_speed_sample_has_the_share_in_force_and_what_was_read(two_cores, tmp_path):
    (tmp_path / "data").write_bytes(bytes(10**6))
    node = two_cores()
    options = {"directory": str(tmp_path), "progress_pattern": r"step (?P<step>\d+)"}
    key = node.submit([sys.executable, "-c", READER], memory_gb=1, storage_mb_s=50, **options)
    speed_samples = node.server.speed_samples.setdefault(key, [])
    first = node.wait(lambda: [one for one in speed_samples if one.read_mb_s], "a speed sample")[0]
    assert (first.cpus, first.memory_gb, first.storage_mb_s, first.probe) == (1, None, None, False)
    assert first.read_mb_s == pytest.approx(first.throughput, rel=0.4)
    node.submit(SLEEPER, gpus=[1], cpus=2)
    done = node.next_report().attempts[0].work_done
    node.wait(lambda: node.server.latest[key].work_done > done + 25, "more steps")
    node.cancel(key)
    node.finished(key)
    assert node.server.speed_samples[key][-1].cpus is None


def test_a_job_is_profiled_in_place_and_always_gets_its_share_back(two_cores):
    """Three nodes at once, since each takes its time. The demo leaves its cores idle."""
    nodes = whole, killed, needed = [two_cores() for _ in range(3)]
    for node, cpus in zip(nodes, (2, 2, 1), strict=True):
        key = node.submit([*DEMO, "--loading-ms", "50"], cpus=cpus, profile=True)
    starts = [node.wait(lambda node=node: node.attempt_folder(key).start, "it") for node in nodes]
    _, killed_pid, needed_pid = (start.command.pid for start in starts)

    held_to(1, killed_pid)
    killed.kill_agent()
    held_to(2, needed_pid)
    newcomer = int(needed.first_line(needed.submit(SLEEPER, gpus=[1])))
    held_to(1, needed_pid)
    assert os.sched_getaffinity(newcomer) != os.sched_getaffinity(needed_pid)
    needed.wait(lambda: not needed.server.latest[key].profiling, "the search to be given up")
    assert not any(speed_sample.probe for speed_sample in needed.server.speed_samples[key])
    held_to(2, killed_pid)

    whole.wait(lambda: not whole.server.latest[key].profiling, "the search to end")
    speeds = {one.cpus: one.throughput for one in whole.server.speed_samples[key] if one.probe}
    assert speeds == pytest.approx({1: 20, 2: 40}, rel=0.1)
    whole.cancel(key)
    assert whole.finished(key).throughput == pytest.approx(40, rel=0.1)
