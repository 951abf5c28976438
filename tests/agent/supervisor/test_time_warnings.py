"""The signals that come ahead of a time limit."""

import math
import shlex
import sys

import pytest

from gogh_agent.supervisor.stopping.deadlines import Deadlines
from gogh_common.protocol import Assignment, Checkpointing, Outcome, SignalTarget, TimeWarning

LISTENER = """
import signal, sys, time
def hear(*_):
    time.sleep(float(sys.argv[1]))
    sys.exit(print("training heard"))
signal.signal(signal.SIGUSR1, hear)
time.sleep(100)
"""
LISTEN = shlex.join([sys.executable, "-I", "-S", "-c", LISTENER])
TRAP = "trap 'echo shell heard' USR1; "
CASES = {
    "training code, and not its shell or pipe": (f"{LISTEN} 0 | cat; echo on", SignalTarget.ALL),
    "a shell's trap, by ending its command": (TRAP + "sleep 100; true", SignalTarget.ALL),
    "the first process alone": (TRAP + f"{LISTEN} 0 & wait; sleep 0.2", SignalTarget.COMMAND),
}


def said(node, key):
    node.finished(key)
    ours = ("[gogh]", "User defined signal")
    return [line for line in node.log(key).splitlines() if not line.startswith(ours)]


def test_the_warning_reaches_its_audience_and_the_job_may_then_end_by_itself(node):
    keys = [
        node.submit(command, time_limit_s=100, time_warning=TimeWarning("USR1", 98.5, audience))
        for command, audience in CASES.values()
    ]
    heard = [said(node, key) for key in keys]
    assert heard == [["training heard", "on"], ["shell heard"], ["shell heard"]]
    for key in keys:
        ending = node.finished(key).ending
        assert (ending.outcome, ending.exit_code) == (Outcome.EXITED, 0)
        assert node.log(key).count("[gogh] Sending USR1") == 1


def test_the_limit_and_its_warning_follow_the_assignment(node):
    warning = TimeWarning("USR1", 1.0, SignalTarget.COMMAND)
    listener = f"{TRAP}echo up; while :; do sleep 0.05; done"
    key = node.submit(listener, time_limit_s=1000, time_warning=warning)
    node.first_line(key)
    for heard in (1, 2):
        ran_s = node.next_report() and node.server.latest[key].started_ago_s
        node.change(key, time_limit_s=ran_s + 2)
        node.wait(lambda heard=heard: node.log(key).count("shell heard") == heard, "a warning")
        if heard == 1:
            node.change(key, time_limit_s=1000)
    ended = node.finished(key)
    assert ended.ending.outcome == Outcome.TIME_LIMIT
    assert ended.started_ago_s - ended.ending.ago_s >= ran_s + 2


def test_a_limit_that_creeps_on_brings_no_second_warning():
    def assignment(limit_s):
        warning = TimeWarning("USR1", 60)
        return Assignment("key", 1, ["true"], [], 1, time_limit_s=limit_s, time_warning=warning)

    warned = Deadlines(0.0, math.inf, math.inf, 100)
    assert warned.revised(assignment(105), now_s=50) == Deadlines(0.0, math.inf, math.inf, 105)
    assert warned.revised(assignment(200), now_s=50).warn_at_s == 140


def test_a_checkpointable_job_has_its_grace_to_save_at_its_time_limit(node, tmp_path):
    checkpointing = Checkpointing(str(tmp_path), "USR1", grace_s=30)
    key = node.submit(f"{LISTEN} 0.4; echo on", time_limit_s=1.5, checkpointing=checkpointing)
    assert said(node, key) == ["training heard"]
    assert node.finished(key).ending.outcome == Outcome.TIME_LIMIT


def test_a_warning_to_steps_spares_the_batch_script(node):
    warning = TimeWarning("USR1", 97.5, SignalTarget.STEPS)
    key = node.submit(
        f"srun {LISTEN} 0; echo on", slurm=True, time_limit_s=100, time_warning=warning
    )
    assert said(node, key) == ["training heard", "on"]


def test_a_warning_to_steps_spares_a_tasks_children_and_needs_none_of_its_variables(node):
    task = "sleep 100 & trap 'sleep 0.1; kill $!; wait $!; echo $?; exit' USR1; wait"
    warning = TimeWarning("USR1", 97.5, SignalTarget.STEPS)
    steps = [shlex.join(["srun", *start, "bash", "-c", task]) for start in ([], ["env", "-i"])]
    keys = [node.submit(step, slurm=True, time_limit_s=100, time_warning=warning) for step in steps]
    assert [said(node, key) for key in keys] == [["143"], ["143"]]


def test_a_warning_to_a_script_that_has_become_srun_reaches_its_task(node):
    warning = TimeWarning("USR1", 97.5, SignalTarget.COMMAND)
    key = node.submit(f"exec srun {LISTEN} 0", slurm=True, time_limit_s=100, time_warning=warning)
    assert said(node, key) == ["training heard"]


def test_a_warning_by_no_known_signal_is_refused(node):
    ending = node.run("true", time_limit_s=9, time_warning=TimeWarning("NO")).ending
    assert ending.outcome == Outcome.COULD_NOT_START
    assert "no signal NO" in ending.detail


@pytest.mark.parametrize(
    ("limit_s", "options", "warn_at_s", "save_at_s"),
    [
        (3600, {"time_warning": TimeWarning("USR1", 60)}, 3540, math.inf),
        (40, {"time_warning": TimeWarning("USR1", 60)}, 20, math.inf),
        (3600, {"checkpointing": Checkpointing(".", grace_s=120)}, math.inf, 3480),
        (100, {"checkpointing": Checkpointing(".", grace_s=120)}, math.inf, 90),
        (
            3600,
            {"checkpointing": Checkpointing("."), "time_warning": TimeWarning("HUP")},
            3480,
            3480,
        ),
    ],
)
def test_warnings_come_in_time_and_leave_a_short_job_time_to_work(
    limit_s, options, warn_at_s, save_at_s
):
    assignment = Assignment("key", 1, ["true"], [], 1, time_limit_s=limit_s, **options)
    assert Deadlines.of(assignment, 0.0) == Deadlines(0.0, warn_at_s, save_at_s, limit_s)
