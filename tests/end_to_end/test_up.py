"""`gogh-server up`: its demo, its stopping and starting, and its errors."""

import json
import signal
import socket
import stat
from pathlib import Path

import pytest

from tests.support.fake_nvml import FakeNvml
from tests.support.stack import EmbeddedStack, Stack
from tests.support.waiting import wait_for


def is_alive(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    except OSError:
        return False


def test_the_demo_lives_and_stopping_it_ends_the_examples_but_not_a_users_job(tmp_path):
    runs, gate = tmp_path / "runs", tmp_path / "gate"
    script = f"echo $$ | tee -a {runs}; until [ -e {gate} ]; do sleep 0.1; done; echo bye; exit 7"
    with EmbeddedStack(tmp_path / "home", "--gpus", "v100=2,t4=2") as stack:
        assert "Simulated GPUs: 2 x t4, 2 x v100" in stack.output("up")
        assert stat.S_IMODE((stack.home / "client.json").stat().st_mode) == 0o600
        assert not (stack.home / "gogh.sqlite3").exists(), "the demo keeps its own data"

        def measured_examples():
            jobs = stack.get("jobs/?project=demo-examples")["results"]
            return [job for job in jobs if job["measured_throughput"] and job["simulated"]]

        wait_for(measured_examples, "an example job to be measured", interval_s=0.3)
        job_id = stack.submit(["sh", "-c", script], time_limit_s=300)
        pid = int(wait_for(lambda: stack.log(job_id), "the user's job to start"))
        token, processes = stack.token, stack.descendants()
        assert stack.stop("up") == 0
        assert is_alive(pid)
        assert "Traceback" not in stack.output("up")

        gate.touch()
        wait_for(lambda: not any(map(is_alive, processes)), "every process to end")
        stack.options = ("--idle", "--gpus", "v100=2,t4=2")
        stack.start()
        assert stack.token == token
        assert stack.wait_for_state(job_id)["exit_code"] == 7
        wait_for(lambda: stack.log(job_id) == f"{pid}\nbye\n", "the whole log")
        assert runs.read_text() == f"{pid}\n"
        assert stack.get("jobs/?state=queued&state=running")["count"] == 0


def test_real_gpus_are_used_and_a_killed_up_takes_its_running_job_back(tmp_path):
    nvml = FakeNvml(tmp_path)
    nvml.add_card(name="NVIDIA A40", power_w=200)
    gate = tmp_path / "gate"
    with EmbeddedStack(tmp_path / "home", "--idle", environment=nvml.environment) as stack:
        assert "GPUs: 1 x a40" in stack.output("up")
        script = f"echo on; until [ -e {gate} ]; do sleep 0.1; done"
        job_id = stack.submit(["sh", "-c", script], time_limit_s=300)
        wait_for(lambda: stack.log(job_id), "the job to start")

        second = stack.server("up", "--port", "0", check=False)
        assert second.returncode == 1
        assert f"already running from {stack.home}, at {stack.url}" in second.stderr

        servers = stack.descendants_running(b"gogh_web")
        stack.stop("up", signal.SIGKILL)
        wait_for(lambda: not any(map(is_alive, servers)), "the servers to follow `up`")
        stack.start()
        assert stack.get(f"jobs/{job_id}/")["state"] == "running"
        gate.touch()
        job = stack.wait_for_state(job_id)
        assert (job["state"], job["simulated"], len(job["attempts"])) == ("succeeded", False, 1)
        assert job["energy_j"] > 0


def test_a_broken_driver_stops_up_and_starts_no_demo(tmp_path):
    mismatch = FakeNvml(tmp_path).environment | {"FAKE_NVML_INIT_ERROR": "18"}
    result = Stack(tmp_path, mismatch).server("up", "--port", "0", check=False)
    (line,) = result.stderr.splitlines()
    assert result.returncode == 1
    assert "differ in version" in line and "--demo" in line


def test_imported_measurements_become_the_demos_truth(tmp_path):
    stack = EmbeddedStack(tmp_path, "--demo", "--idle")
    (tmp_path / "lab.csv").write_text("model,batch_size,gpu_type,throughput\nnet,8,l4,20\n")
    stack.server("catalog", "import", tmp_path / "lab.csv")
    with stack:
        assert "4 x l4" in stack.output("up")
        node = json.loads((stack.home / "demo/simulated-node.json").read_text())
        assert [(row["model"], row["throughput"]) for row in node["truth"]] == [("net", 20)]
        assert "demo's data" in stack.server("node", "list").stderr


@pytest.mark.parametrize(
    ("arguments", "environment", "cause"),
    [
        (["up", "--demo", "--port", "{taken}"], {}, "cannot listen on port"),
        (["up", "--gpus", "v100"], {}, "v100=4"),
        (["catalog", "import", "nowhere.csv"], {}, "nowhere.csv"),
        (["user", "link", "nobody"], {}, "no user named"),
        (["user", "list"], {"GOGH_SHARING": "often"}, "GOGH_SHARING must be one of"),
        (["user", "list"], {"DATABASE_URL": "nonsense"}, "DATABASE_URL must look like"),
        (["user", "list"], {"DATABASE_URL": "postgres://%2Fnowhere/gogh"}, "not available"),
        (["node", "add"], {}, "required: name"),
        (["beat"], {}, "needs REDIS_URL"),
    ],
)
def test_an_error_is_one_clear_line(tmp_path, arguments, environment, cause):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        words = [word.format(taken=taken.getsockname()[1]) for word in arguments]
        result = Stack(tmp_path, environment).server(*words, check=False)
    assert result.returncode != 0
    (line,) = result.stderr.splitlines()
    assert cause in line
