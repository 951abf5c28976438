"""Runs benchmarks/real_gpu.py on the fake driver library, and plays the card for its jobs.

    python -m tests.agent.real_gpu_on_fake FOLDER [OPTIONS OF THE BENCHMARK]

The jobs train on the CPU. The card's draw and memory traffic follow the share of the time that
their loaders keep them busy.
"""

import contextlib
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from tests.support.fake_nvml import FakeNvml

BENCHMARK = Path(__file__).parents[2] / "benchmarks" / "real_gpu.py"
IDLE_W, BUSY_W, SHARED_W, JOB_GB = 50, 170, 230, 3.0
# As in a container, the driver's pids are nobody's here.
PID_OFFSET = 5_000_000


def busy_shares(scratch):
    """By pid. A job's is its loader's speed over that of the first job."""
    shares = {}
    for process in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError):
            words = (process / "cmdline").read_text().split("\0")
            if len(words) > 3 and words[1].endswith("training.py") and str(scratch) in words[3]:
                share = 1.0
                if words[-2].startswith("--batch-s="):
                    first = json.loads(Path(words[3]).with_name("job-1.json").read_text())
                    share = 1 / float(words[-2].partition("=")[2]) / first["steps_per_s"]
                shares[int(process.name)] = share
    return shares


def play(nvml, card, folder, *options):
    """Returns the benchmark's exit code, its output and its JSON."""
    scratch = Path(tempfile.mkdtemp(dir=folder))
    environment = os.environ | nvml.environment | {"TMPDIR": str(scratch)}
    command = [sys.executable, BENCHMARK, "--cpu", "--out", folder, *options]
    energy_mj, power_w, since_s, shown = 0.0, IDLE_W, time.monotonic(), None
    with subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, text=True) as benchmark:
        while card and benchmark.poll() is None:
            if (shares := busy_shares(scratch)) != shown:
                shown, busy, now_s = shares, min(1, sum(shares.values())), time.monotonic()
                energy_mj, since_s = energy_mj + 1000 * power_w * (now_s - since_s), now_s
                power_w = IDLE_W + busy * ((SHARED_W if len(shares) > 1 else BUSY_W) - IDLE_W)
                card.restart_counter(energy_mj, power_w)
                card.set(power_mw=round(1000 * power_w), utilization=round(100 * busy))
                card.set(memory_utilization=round(60 * busy))
                card.show_processes(*((pid + PID_OFFSET, JOB_GB, 50) for pid in shares))
            time.sleep(0.05)
        output = benchmark.communicate()[0]
    return benchmark.returncode, output, json.loads((folder / "real_gpu.json").read_text())


if __name__ == "__main__":
    out = Path(tempfile.mkdtemp(dir=sys.argv[1]))
    driver = FakeNvml(out)
    code, text, _ = play(driver, driver.add_card(power_w=IDLE_W), out, *sys.argv[2:])
    print(text)
    sys.exit(code)
