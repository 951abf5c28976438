"""Jobs on a card behind NVML, from the `gogh` command: one that is silent, and one that idles."""

import pytest

from tests.support.fake_nvml import FakeNvml
from tests.support.stack import EmbeddedStack
from tests.support.waiting import wait_for

BAR = r'for i in $(seq 40); do printf "\r$i/40 [00:01<00:01, 9.00it/s]"; sleep 0.1; done'


def test_an_unused_gpu_teaches_nothing_and_a_silent_job_gets_a_power_limit(tmp_path):
    nvml = FakeNvml(tmp_path)
    card = nvml.add_card(power_w=290)
    with EmbeddedStack(tmp_path / "home", "--idle", environment=nvml.environment) as stack:
        idler = stack.gogh("run", "sh", "-c", BAR)
        assert "Warning: It never used its GPU" in idler.stderr
        assert "It never used its GPU" in stack.gogh("show", 1).stdout
        assert stack.get("jobs/1/")["speed_source"] == "output"
        assert stack.server("catalog", "export").stdout.splitlines()[1:] == []

        card.set(utilization=97, memory_utilization=50)
        job_id = stack.submit(["sleep", "300"], profile=False)
        wait_for(lambda: card.limit_w < 300, "a lower power limit", 120)
        job = stack.get(f"jobs/{job_id}/")
        assert (job["speed_source"], job["work_done"], job["warnings"]) == ("counters", None, [])
        assert job["measured_throughput"] == pytest.approx(449, abs=1)
        assert "449 GB moved/s (read from counters)" in stack.gogh("ls").stdout
        stack.cancel(job_id)
        shown = stack.gogh("show", job_id).stdout
        assert "█  mean 97%" in shown
        assert "mean 449 GB moved/s, highest 449, read from counters" in shown
