"""A simulated node's agent is really stopped and started by the server's commands."""

from tests.support.power_switch import PowerSwitch
from tests.support.stack import EmbeddedStack
from tests.support.waiting import wait_for


def test_an_idle_node_is_switched_off_and_is_switched_on_for_a_job(tmp_path):
    with PowerSwitch(tmp_path / "switch") as switch:
        environment = {**switch.environment, "GOGH_REPORT_INTERVAL_S": "1"}
        with EmbeddedStack(tmp_path / "home", environment=environment) as stack:
            stack.add_simulated_node("far", "a100=2", start=switch.add)
            stack.server("policy", "--sleep-after-s", "2")
            wait_for(lambda: not switch.is_on("far"), "the node to be switched off")
            assert "idle~" in stack.run(f"{stack.gogh('slurm-path').stdout.strip()}/sinfo").stdout

            job = stack.submit(["true"], gpu_types=["a100"])
            waking = "Its node, far, is waking from sleep."
            wait_for(lambda: stack.get(f"jobs/{job}/")["reason"] == waking, "the job's reason")
            assert stack.wait_for_state(job)["state"] == "succeeded"
            wait_for(lambda: len(switch.calls()) == 3, "the node to sleep again")
            assert switch.calls() == ["sleep far", "wake far", "sleep far"]

            report = stack.get("energy/")
            assert report["sleep"]["saved_j"] > 0 and report["totals"]["unmetered_gpu_s"] < 1
            (far,) = [row for row in report["nodes"] if row["name"] == "far"]
            assert far["idle_j"] < 55 * (far["metered_gpu_s"] - 2 * 10)  # off for over 10 s
            assert not stack.get("audit/?action=node.lost")["results"]
