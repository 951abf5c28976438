"""Real jobs under a real agent: the demo workload, the hooks and the example script."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from gogh_common.protocol import Outcome
from tests.agent.stand_in import Cluster
from tests.support.waiting import wait_for

EXAMPLE = Path(__file__).parents[3] / "examples" / "train.py"
HOOKED_JOB = """
import sys, time, gogh_client
rates = []
for epoch in range(2):
    began = time.monotonic()
    for batch in gogh_client.track(range(40), total=81):
        time.sleep(0.025)
        print(f"\\r{batch * 9}/999 [00:01<00:01, 9.00it/s]", end="", file=sys.stderr)
    rates.append(40 / (time.monotonic() - began))
    time.sleep(0.2)
gogh_client.step()
print("\\nrate", sum(rates) / 2)
"""


def row(model, throughput, power_w, partner=None, gpus=1):
    return {
        "model": model,
        "batch_size": 32,
        "gpu_type": "v100",
        "gpus": gpus,
        "partner_model": partner,
        "partner_batch_size": 32 if partner else None,
        "throughput": throughput,
        "power_w": power_w,
        "gpu_memory_gb": 3.0,
    }


TRUTH = [
    row("quick", 40, 180),
    {**row("quick", 20, 100), "power_limit_w": 100},
    row("quick", 70, 170, gpus=2),
    row("other", 10, 120),
    row("quick", 25, 220, partner="other"),
    row("other", 8, 220, partner="quick"),
    row("slow", 0.9, 100),
    row("huge", 0, 0),
    row("large", 20, 200),
    row("large", 0, 200, partner="large"),
]


def demo(model, steps):
    workload = ["--model", model, "--batch-size", 32, "--steps", steps]
    return [sys.executable, "-m", "gogh_agent.demo_workload", *workload]


def measured(node, key):
    node.finished(key)
    return [(one.partner, one.throughput, one.power_w) for one in node.server.speed_samples[key]]


def near(partner, throughput, power_w):
    return (partner, pytest.approx(throughput, rel=0.08), pytest.approx(power_w, rel=0.08))


def wait_for_steps(node, key, steps):
    def steps_done():
        attempt = node.server.latest.get(key)
        return attempt and (attempt.work_done or 0) >= steps

    node.wait(steps_done, f"{steps} steps of {key}")


@pytest.fixture(scope="module")
def node(tmp_path_factory):
    cluster = Cluster(tmp_path_factory.mktemp("node"), TRUTH, gpus=5)
    try:
        yield cluster.start_agent()
        cluster.assert_energy_adds_up()
    finally:
        cluster.close()


def test_speed_and_watts_follow_the_truth_for_each_partner_gpu_count_and_limit(node):
    host = node.submit(demo("quick", 260))
    slow = node.submit(demo("slow", 5), gpus=[1])
    wide = node.submit(demo("quick", 140), gpus=[2, 3])
    limited = node.submit(demo("quick", 180), gpus=[4], power_limit_w=175)
    wait_for_steps(node, host, 50)
    guest = node.submit(demo("other", 16))
    wait_for_steps(node, limited, 60)
    node.change(limited, power_limit_w=None)
    assert measured(node, guest) == [near(host, 8, 220)]
    alone = near(None, 40, 180)
    assert measured(node, host)[:3] == [alone, near(guest, 25, 220), alone]
    assert measured(node, slow)[0] == near(None, 0.9, 100)
    assert measured(node, wide) == [near(None, 70, 170)]
    assert measured(node, limited) == [near(None, 30, 140), alone]
    speed_samples = node.server.speed_samples[limited]
    assert [one.power_limit_w for one in speed_samples] == [175, None]
    assert [one.utilization_percent for one in speed_samples] == [pytest.approx(100)] * 2
    attempt = node.server.latest[host]
    assert (attempt.work_done, attempt.work_total, attempt.peak_gpu_memory_gb) == (260, 260, 3)


def test_a_partner_that_never_trains_is_time_sliced_with_and_gives_no_speed_sample(node):
    ordinary = node.submit("echo started; exec sleep 100")
    node.first_line(ordinary)
    gpu = node.next_report().gpus[0]
    assert (gpu.power_w, gpu.memory_used_gb) == (150, None)
    key = node.submit(demo("quick", 20))
    assert measured(node, key) == []
    assert "20.00it/s" in node.log(key)
    node.cancel(ordinary)
    node.finished(ordinary)


def test_what_does_not_fit_fails_with_its_reason_and_the_newcomer_goes(node):
    host = node.submit(demo("large", 10**6))
    huge, unknown = node.submit(demo("huge", 9), gpus=[1]), node.submit(demo("new", 9), gpus=[2])
    wait_for_steps(node, host, 1)
    assert node.run(demo("large", 100)).ending.outcome == Outcome.GPU_OUT_OF_MEMORY
    assert node.finished(huge).ending.outcome == Outcome.GPU_OUT_OF_MEMORY
    ending = node.finished(unknown).ending
    assert (ending.outcome, ending.exit_code) == (Outcome.EXITED, 1)
    assert "no row for new" in node.log(unknown)
    node.cancel(host)
    assert node.finished(host).ending.outcome == Outcome.STOPPED


def test_training_while_the_agent_is_down_is_measured_and_metered(node):
    key = node.submit(demo("quick", 60))
    wait_for_steps(node, key, 1)
    node.kill_agent()
    wait_for(lambda: node.attempt_folder(key).end, "the job to end")
    attempt = node.start_agent().finished(key)
    assert [throughput for _, throughput, _ in measured(node, key)] == [pytest.approx(40, rel=0.08)]
    assert sum(attempt.energy_mj.values()) > 0.5 * 180 * 1000 * 1.5


def test_the_hooks_win_over_output(node):
    attempt = node.run([sys.executable, "-c", HOOKED_JOB])
    true_rate = float(node.log(attempt.key).rpartition("rate")[2])
    assert attempt.throughput == pytest.approx(true_rate, rel=0.15)
    assert (attempt.work_done, attempt.work_total) == (81, 81)


def test_the_hooks_do_nothing_outside_gogh_and_load_nothing_heavy():
    code = (
        "import sys; before = set(sys.modules); import gogh_client; gogh_client.step();"
        "print(list(gogh_client.track('ab')), len(set(sys.modules) - before) <= 5)"
    )
    environment = {**os.environ, "GOGH_PROGRESS_PIPE": ""}
    output = subprocess.check_output([sys.executable, "-c", code], env=environment, text=True)
    assert output == "['a', 'b'] True\n"


def test_the_example_scripts_speed_is_what_its_bar_shows(node):
    attempt = node.run([sys.executable, EXAMPLE, "--epochs", 1])
    assert attempt.ending.exit_code == 0, node.log(attempt.key)
    shown = re.findall(r"Epoch 1/1: 100%.*?([\d.]+)it/s", node.log(attempt.key))[-1]
    assert attempt.throughput == pytest.approx(float(shown), rel=0.4)
    assert (attempt.work_done, attempt.work_total, attempt.unit) == (128, 128, "steps")
