"""What a node makes of a warned job: that it saved, lost its work, or finished it."""

import shlex
import sys

import pytest

from gogh_agent.attempts.resume_tracker import ResumeTracker
from gogh_agent.measure.speed.progress_events import ProgressEvent
from gogh_common.protocol import Checkpointing, Gang, Outcome, SaveOutcome

# Each script prints "ready" for its warning. `wait()` returns once that has been given.
PRELUDE = """
import os, signal, sys, time
from pathlib import Path
from gogh_client import checkpoint
state = Path(os.environ["GOGH_CHECKPOINT_DIR"], "state")
def handle(handler=lambda *_: None):
    signal.signal(signal.SIGTERM, handler)
def steps(first, last, form="step {}/20 loss 0.5"):
    for step in range(first, last + 1):
        time.sleep(0.07)
        print(form.format(step))
def wait():
    print("ready")
    while not os.path.exists(os.environ["GOGH_ATTEMPT_FOLDER"] + "/warned"):
        time.sleep(0.05)
"""
BAR = "'Training: 50%|#| {}/20 [00:01<00:01, 14.0it/s]'"
FINISHES = "handle(); steps(1, 10); wait(); steps(11, 20)"
SAVES = "handle(); steps(1, 10); wait(); steps(11, 11); state.write_text('11')"
SAVES_AT_ONCE = "handle(lambda *_: sys.exit(state.touch())); time.sleep(100)"
DEAF = "steps(1, 10); print('ready'); time.sleep(100)"
STUCK = """checkpoint.directory('.'); wait()
with checkpoint.saving({}) as draft:
    draft.write_text('half'); time.sleep(100)"""
SLOW_SAVE = """handle(); wait()
for _ in range(12):
    state.write_text('more'); time.sleep(0.5)"""
SHORT = {"grace_s": 1.5}


def python(code):
    return shlex.join([sys.executable, "-c", PRELUDE + code])


def alone(code):
    return f"exec {python(code)}"


CASES = {
    "saves and exits with 0": (alone(SAVES), SaveOutcome.SAVED),
    "saves below a shell": (f"{python(SAVES)}; touch went-on", SaveOutcome.SAVED),
    "saves and dies of the signal": (
        alone(f"{SAVES}; handle(signal.SIG_DFL); signal.raise_signal(15)"),
        SaveOutcome.SAVED,
    ),
    "saves elsewhere by the client": (
        alone(
            "checkpoint.should_stop(); wait(); checkpoint.should_stop()\n"
            "with checkpoint.saving('other') as draft: draft.write_text('1')"
        ),
        SaveOutcome.SAVED,
    ),
    "saves at the end of its first epoch's bar": (
        alone(f"handle(); steps(1, 10, {BAR}); wait(); steps(11, 20, {BAR}); state.touch()"),
        SaveOutcome.SAVED,
    ),
    "saves for longer than its grace": (alone(SLOW_SAVE), SaveOutcome.SAVED, {"grace_s": 4.5}),
    "saves elsewhere, half done": (
        alone("handle(); steps(1, 10); wait(); time.sleep(3); Path('other').touch()"),
        SaveOutcome.NOT_SEEN,
    ),
    "saves much elsewhere, silently": (
        alone("handle(); wait(); Path('other').write_bytes(bytes(2**21)); time.sleep(3)"),
        SaveOutcome.NOT_SEEN,
    ),
    "just leaves with 0": (
        alone("handle(lambda *_: os._exit(0)); wait(); time.sleep(100)"),
        SaveOutcome.NOT_SEEN,
    ),
    "has no handler": (alone(DEAF), SaveOutcome.NO_HANDLER),
    "has none below a launcher": (
        f"timeout 100 {python(DEAF)}; touch went-on",
        SaveOutcome.NO_HANDLER,
    ),
    "is killed in its save": (alone(STUCK.format("state")), SaveOutcome.CUT_SHORT, SHORT),
    "is killed in a save elsewhere": (
        python(STUCK.format("'other'")),
        SaveOutcome.CUT_SHORT,
        SHORT,
    ),
    "is killed in a save of its own": (
        alone("handle(); wait(); Path(f'{state}.new').touch(); time.sleep(100)"),
        SaveOutcome.CUT_SHORT,
        SHORT,
    ),
    "fails in a save of its own": (
        alone("handle(); wait(); Path(f'{state}.new').touch(); Path('/dev/full').write_text('1')"),
        SaveOutcome.CUT_SHORT,
    ),
    "never saves": (alone("handle(); wait(); time.sleep(100)"), SaveOutcome.TOO_LATE, SHORT),
    "finishes": (alone(FINISHES), SaveOutcome.FINISHED),
    "finishes with a last save": (alone(f"{FINISHES}; state.touch()"), SaveOutcome.FINISHED),
    "saves, goes on and finishes": (
        alone(f"handle(); steps(1, 5, {BAR}); wait(); state.touch(); steps(6, 20, {BAR})"),
        SaveOutcome.FINISHED,
    ),
    "finishes below a shell": (f"{python(FINISHES)} | cat; touch went-on", SaveOutcome.FINISHED),
    "finishes silently": (alone("handle(); wait(); time.sleep(3)"), SaveOutcome.FINISHED),
    "finishes without asking the client": (
        alone("checkpoint.directory('.'); wait(); time.sleep(0.2); state.touch()"),
        SaveOutcome.FINISHED,
    ),
    "ignores the signal and finishes": (
        python("handle(signal.SIG_IGN); wait()") + "; touch went-on",
        SaveOutcome.FINISHED,
    ),
    "finishes one program and saves the next": (
        f"{python(FINISHES)}; {python(SAVES_AT_ONCE)}; touch went-on",
        SaveOutcome.SAVED,
    ),
}


@pytest.fixture(scope="module")
def warned(node, tmp_path_factory):
    """Each case's key and directory. They run side by side, since most of their time is waiting."""
    started = {}
    for name, (command, _, *options) in CASES.items():
        folder = tmp_path_factory.mktemp("job")
        (folder / "saved").mkdir()
        (folder / "saved/state").write_text("earlier")
        checkpointing = Checkpointing("saved", **(options[0] if options else {}))
        key = node.submit(
            command, directory=str(folder), checkpointing=checkpointing, stop_grace_s=0.3
        )
        node.wait(lambda key=key: "ready\n" in node.log(key), f"the job that {name}")
        node.change(key, vacate=True)
        started[name] = key, folder
    return started


@pytest.mark.parametrize("name", CASES)
def test_a_warned_job_is_reported_as_what_it_did(node, warned, name):
    (command, save, *_), (key, folder) = CASES[name], warned[name]
    ending = node.finished(key).ending
    assert ending.save == save, node.log(key)
    has_finished = save == SaveOutcome.FINISHED
    assert ending.outcome == (Outcome.EXITED if has_finished else Outcome.STOPPED)
    assert (folder / "went-on").exists() == (has_finished and "went-on" in command)
    assert list(folder.rglob(".draft-*")) == []
    if save == SaveOutcome.CUT_SHORT:
        assert (folder / "saved/state").read_text() == "earlier"


def test_a_cancelled_save_leaves_no_draft_and_spares_another_jobs(node, tmp_path):
    others = tmp_path / ".draft-0123abcd-state"
    others.touch()
    code = STUCK.format("state").replace("wait()", "pass").replace("time.", "print('ready'); time.")
    key = node.submit(alone(code), checkpointing=Checkpointing(str(tmp_path)), stop_grace_s=0.1)
    node.first_line(key)
    assert len(list(tmp_path.iterdir())) == 2
    node.cancel(key)
    node.finished(key)
    assert list(tmp_path.iterdir()) == [others]


def test_a_draft_that_a_lost_node_left_goes_with_the_next_attempt(node, tmp_path):
    directory = tmp_path / "gogh-checkpoints/77"
    directory.mkdir(parents=True)
    for name in (".draft-0123abcd-state", ".draft-notes"):
        (directory / name).touch()
    node.run("true", job_id=77, checkpointing=Checkpointing(str(directory)))
    assert [path.name for path in directory.iterdir()] == [".draft-notes"]


def test_a_job_with_no_handler_keeps_all_the_time_up_to_its_limit(node, tmp_path):
    options = {"checkpointing": Checkpointing(str(tmp_path)), "time_limit_s": 6}
    fits, overruns = node.submit("sleep 5.5", **options), node.submit("sleep 100", **options)
    assert node.finished(fits).ending.exit_code == 0
    ending = node.finished(overruns).ending
    assert (ending.outcome, ending.save) == (Outcome.TIME_LIMIT, SaveOutcome.NO_HANDLER)


def test_a_later_part_of_a_gang_leaves_it_to_the_first_to_say_that_the_work_is_done(node, tmp_path):
    gang = Gang(rank=1, nodes=2, master_address="127.0.0.1", master_port=1, go=True)
    checkpointing = Checkpointing(str(tmp_path))
    key = node.submit(alone("handle(); wait()"), gang=gang, checkpointing=checkpointing)
    node.first_line(key)
    node.change(key, vacate=True)
    assert node.finished(key).ending.outcome == Outcome.EXITED


@pytest.mark.parametrize(
    ("shown", "work_from"),
    [
        ([(50, 100), (50, 150)], 0),
        ([(50, 150), (50, 200)], 100),
        ([(0, 12), (14, 26)], 0),
        ([(0, 601), (2, 603)], 601),
        ([(601, 601), (1, 602)], 600),
    ],
    ids=["log", "resumed log", "bar", "resumed bar", "jump"],
)
def test_a_count_begins_where_it_was_before_its_first_usual_rise(shown, work_from):
    resuming = ResumeTracker("TERM")
    for steps, done in [*shown, (900, 2000)]:
        resuming.note(ProgressEvent(0, 0.0, 1.0, steps, "steps", done, None, paused=False))
    assert resuming.work_from == work_from


@pytest.mark.parametrize(("first", "handler"), [(1, "pass"), (501, "handle()")])
def test_a_node_tells_where_a_count_began_and_whether_a_warning_would_be_heard(
    node, tmp_path, first, handler
):
    form = "'step {}/999 loss 0.5'"
    code = f"{handler}; steps(0, 0, {form}); steps({first}, 999, {form})"
    key = node.submit(alone(code), checkpointing=Checkpointing(str(tmp_path)), stop_grace_s=0.1)
    node.wait(lambda: node.log(key).count("\n") > 15, "some steps")
    node.wait(lambda: node.server.latest[key].has_handler is not None, "a look at its handlers")
    seen = node.server.latest[key]
    node.cancel(key)
    assert (seen.work_from, seen.has_handler) == (pytest.approx(first, abs=3), first > 1)
