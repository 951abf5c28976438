"""`gogh-agent doctor`, on a fake driver library."""

import json
import os
import subprocess
import sys

import pytest

from tests.agent.stand_in import TOKEN, Handler, Server
from tests.support.fake_nvml import CUDA_NOT_READY, NOT_SUPPORTED, FakeNvml


@pytest.fixture
def nvml(tmp_path):
    return FakeNvml(tmp_path)


def doctor(nvml, *arguments, **variables):
    command = [sys.executable, "-m", "gogh_agent", "doctor", *map(str, arguments)]
    environment = {**os.environ, **nvml.environment, **variables}
    return subprocess.run(command, env=environment, capture_output=True, text=True)


def checks(result):
    return {
        one["check"]: (one["verdict"], one["text"]) for one in json.loads(result.stdout)["checks"]
    }


def test_a_working_machine_passes_with_its_gaps_named_and_nothing_changed(nvml, tmp_path):
    nvml.add_card(minor=0, fabric_v2="3 0")
    nvml.add_card(minor=1, counter=NOT_SUPPORTED, sm_mhz=NOT_SUPPORTED)
    nvml.add_card(minor=2, mig=1)
    nvml.cards[0].show_processes((os.getpid(), 5, 90))

    def files():
        return {path: path.stat().st_mtime_ns for path in tmp_path.rglob("*")}

    before = files()
    result = doctor(nvml, "--json", GOGH_HOME=str(tmp_path / "home"))
    assert (result.returncode, files()) == (0, before)
    found = checks(result)
    assert found["driver"] == ("ok", "NVIDIA 570.1, for CUDA up to 12.8")
    assert [found[name][0] for name in ("CUDA", "fabric", "energy", "GPU 1")] == ["ok"] * 4
    assert "summed from power readings on GPU 1" in found["energy"][1]
    assert found["SM clock"][0] == "warning" and "on GPU 1," in found["SM clock"][1]
    assert f"(pid {os.getpid()})" in found["GPU 0"][1]
    assert found["GPU 2"][0] == "warning" and "MIG" in found["GPU 2"][1]
    assert json.loads(result.stdout)["gpus"][1]["sm_clock_mhz"] is None


def test_jobs_that_would_not_be_isolated_are_a_warning_with_its_remedy(nvml):
    nvml.add_card(minor=0)
    result = doctor(nvml, "--json", "--cgroup", "off")
    assert result.returncode == 0
    verdict, text = checks(result)["cgroups"]
    assert verdict == "warning" and text.endswith("Leave out --cgroup")
    verdict, text = checks(result)["confinement"]
    assert verdict == "warning" and "could use other jobs' GPUs" in text
    assert "cgroups" not in checks(doctor(nvml, "--json", "--observe"))


def test_a_machine_that_cannot_run_jobs_exits_with_1_and_names_the_remedy(nvml):
    nvml.add_card(cuda=CUDA_NOT_READY, fabric="2 0")
    unready = doctor(nvml)
    assert unready.returncode == 1
    assert "nvidia-fabricmanager" in unready.stdout
    assert "cannot run GPU jobs" in unready.stderr
    mismatched = doctor(nvml, "--json", FAKE_NVML_INIT_ERROR="18")
    assert mismatched.returncode == 1
    assert checks(mismatched)["driver"][0] == "failed"
    assert "Reboot" in checks(mismatched)["driver"][1]


def test_the_server_and_the_clock_are_checked_and_the_token_stays_out(nvml, tmp_path, monkeypatch):
    (tmp_path / "token").write_text(TOKEN)
    monkeypatch.setattr(Handler, "date_time_string", lambda _: "Mon, 01 Jan 2001 00:00:00 GMT")
    with Server() as server:
        options = ("--json", "--server", server.url, "--token-file", tmp_path / "token")
        result = doctor(nvml, *options)
        server.shutdown()
    assert checks(result)["server"] == ("ok", "it takes this node's token")
    assert checks(result)["clock"][0] == "warning" and "ahead of" in checks(result)["clock"][1]
    assert TOKEN not in result.stdout
    assert "cannot reach" in checks(doctor(nvml, *options))["server"][1]
