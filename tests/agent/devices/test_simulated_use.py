"""A simulated GPU is busy only while an ordinary command prints or computes."""

import time

from gogh_agent.devices.simulation.jobs import SimulatedJobs


def test_a_command_that_only_sleeps_leaves_its_gpu_unused(new_node):
    node = new_node(gpus=3).start_agent()
    commands = ("sleep 100", "echo working; sleep 100", "while :; do :; done")
    keys = [node.submit(command, gpus=[index]) for index, command in enumerate(commands)]

    def verdicts():
        return [key in node.server.latest and node.server.latest[key].used_gpu for key in keys]

    node.wait(lambda: verdicts() == [False, True, True], "a verdict on each command")
    node.cancel(keys[2])
    node.wait(lambda: node.server.latest[keys[0]].used_gpu is False, "the sleeper's verdict")
    assert node.next_report().gpus[0].utilization_percent == 0

    now_s = time.monotonic()
    (printer,) = [
        job for job in SimulatedJobs(node.state).read() if job.folder.path.name == keys[1]
    ]
    printer.look_for_work(now_s)
    assert [printer.is_busy(now_s + later_s) for later_s in (5, 15)] == [True, False]
    assert [printer.draws_power(now_s + later_s) for later_s in (55, 65)] == [True, False]
