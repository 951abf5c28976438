"""The warning that a checkpointable job gets, and the helper for training code."""

import os
import shlex
import subprocess
import sys

import pytest

from gogh_client import checkpoint
from gogh_common.protocol import Checkpointing, Outcome

# Its worker stands for a data loader's: the save fails if the warning has killed it.
TRAINING = """
import multiprocessing, os, time
from gogh_client import checkpoint
state = checkpoint.directory("elsewhere") / "state"
if state.exists():
    print("attempt", os.environ["GOGH_ATTEMPT"], "found", state.read_text())
    raise SystemExit
worker = multiprocessing.get_context("fork").Process(target=time.sleep, args=[100])
worker.start()
print("training")
while not checkpoint.should_stop():
    time.sleep(0.01)
worker.join(0.2)
with checkpoint.saving(state) as draft:
    draft.write_text(f"worker alive: {worker.is_alive()}")
worker.terminate()
print("saved")
"""
TRAIN = shlex.join([sys.executable, "-c", TRAINING])


def vacated(node, command, tmp_path, **options):
    checkpointing = Checkpointing("saved/1", **options)
    key = node.submit(command, directory=str(tmp_path), checkpointing=checkpointing)
    node.first_line(key)
    node.change(key, vacate=True)
    return key


def said(node, key):
    assert node.finished(key).ending.outcome == Outcome.STOPPED
    return [line for line in node.log(key).splitlines() if not line.startswith("[gogh]")]


@pytest.mark.parametrize(
    ("command", "signal", "after"),
    [
        (f"exec {TRAIN}", "TERM", []),
        (f"timeout 100 {TRAIN} | cat; echo went on", "TERM", []),
        (f"timeout 100 sh -c {shlex.quote(TRAIN + '; echo went on')}", "TERM", []),
        (f"trap 'echo cleaned up; exit' USR1; {TRAIN}; echo went on", "USR1", ["cleaned up"]),
    ],
    ids=["alone", "wrapped", "nested", "trapped"],
)
def test_the_warning_reaches_the_training_code_alone_and_the_next_attempt_resumes(
    node, tmp_path, command, signal, after
):
    key = vacated(node, command, tmp_path, signal=signal)
    assert said(node, key) == ["training", "saved", *after]
    checkpointing = Checkpointing(str(tmp_path / "saved/1"))
    second = node.run(TRAIN, checkpointing=checkpointing, attempt=2)
    assert node.log(second.key) == "attempt 2 found worker alive: True\n"


def test_a_job_with_no_handler_is_not_waited_for(node, tmp_path):
    key = vacated(node, "echo started; sleep 100; echo went on", tmp_path, signal="USR2")
    assert said(node, key) == ["started"]


@pytest.mark.parametrize("grace_s", [0.2, 100])
def test_a_job_that_stays_gets_term_when_its_grace_ends_or_it_is_cancelled(node, tmp_path, grace_s):
    script = "trap 'echo no' USR1; echo $GOGH_CHECKPOINT_SIGNAL; while :; do sleep 9 & wait; done"
    key = vacated(node, script, tmp_path, signal="USR1", grace_s=grace_s)
    if grace_s == 100:
        node.wait(lambda: "no\n" in node.log(key), "the warning")
        node.cancel(key)
    assert said(node, key) == ["USR1", "no"]
    assert node.server.latest[key].ending.exit_code == 143


def test_a_job_that_is_to_vacate_does_not_start(node, tmp_path):
    attempt = node.run("true", checkpointing=Checkpointing(str(tmp_path)), vacate=True)
    assert (attempt.ending.outcome, attempt.started_ago_s) == (Outcome.STOPPED, None)


@pytest.mark.parametrize(
    ("checkpointing", "cause"),
    [(Checkpointing("/dev/null/x"), "checkpoint directory"), (Checkpointing(".", "NO"), "signal")],
)
def test_a_job_that_could_not_save_does_not_start(node, checkpointing, cause):
    ending = node.run("true", checkpointing=checkpointing).ending
    assert ending.outcome == Outcome.COULD_NOT_START
    assert cause in ending.detail


def test_a_save_that_fails_leaves_the_earlier_one_and_nothing_else(tmp_path):
    state = tmp_path / "state.pt"
    state.write_text("earlier")
    with pytest.raises(ZeroDivisionError), checkpoint.saving(state) as draft:
        draft.write_text("half")
        draft.write_text(str(1 / 0))
    assert [(path, path.read_text()) for path in tmp_path.iterdir()] == [(state, "earlier")]


def test_outside_gogh_the_helper_touches_no_signal():
    code = (
        "import signal; from gogh_client import checkpoint as c;"
        "print(c.directory('mine'), c.should_stop(), signal.getsignal(15) == signal.SIG_DFL)"
    )
    environment = {name: value for name, value in os.environ.items() if "GOGH" not in name}
    output = subprocess.check_output([sys.executable, "-c", code], env=environment, text=True)
    assert output == "mine False True\n"
