"""What a node lays out for a job: a scratch folder, a login, and the folder of its output."""

import json
import os
import signal
import stat
import time
from pathlib import Path

from gogh_agent.store import scratch
from gogh_agent.system import processes
from gogh_common.protocol import Checkpointing, Outcome, SaveOutcome, Signal, SignalTarget
from tests.support.waiting import wait_for

LITTER = (
    'cd "$TMPDIR"; mkdir -p a/b; touch a/b/file; ln -s "$KEPT" link; ln -s "$KEPT" a/link; '
    "chmod 0 a/b; chmod 500 a; pwd"
)


def test_the_scratch_folder_is_private_and_goes_without_what_its_links_name(node, tmp_path):
    (kept := tmp_path / "kept").mkdir(mode=0o500)
    key = node.submit(f"{LITTER}; exec sleep 100", environment={"KEPT": str(kept)})
    folder = Path(node.first_line(key))
    assert stat.S_IMODE(folder.stat().st_mode) == 0o700
    assert len(str(folder)) < 40, "a socket's path has at most 107 bytes"
    node.cancel(key)
    swap = 'echo "$TMPDIR"; rmdir "$TMPDIR"; ln -s "$KEPT" "$TMPDIR"'
    swapped = node.first_line(node.submit(swap, environment={"KEPT": str(tmp_path)}))
    wait_for(lambda: not (os.path.lexists(folder) or os.path.lexists(swapped)), "both to go")
    assert stat.S_IMODE(kept.stat().st_mode) == 0o500


def test_it_goes_after_a_killed_supervisor_too(node, tmp_path):
    key = node.submit(f"{LITTER}; exec sleep 100", environment={"KEPT": str(tmp_path)})
    folder = Path(node.first_line(key))
    processes.send(node.attempt_folder(key).claim.supervisor, signal.SIGKILL)
    assert node.finished(key).ending.outcome == Outcome.LOST
    wait_for(lambda: not folder.exists(), "the folder to go")


def test_a_gang_has_one_name_on_each_node_unless_it_is_taken(tmp_path):
    first, second = (scratch.make(tmp_path, "0123456789abcdef") for _ in range(2))
    assert (first.name, second.is_dir(), first == second) == ("gogh-0123456789ab", True, False)


def test_a_batch_script_has_its_variables_and_keeps_its_own_tmpdir(node):
    names = "$TMPDIR $SLURM_JOB_PARTITION $SLURM_JOB_START_TIME $SLURM_JOB_END_TIME"
    options = {"slurm": True, "partition": "long", "time_limit_s": 600}
    attempt = node.run(
        f'test -d "$SLURM_TMPDIR" && echo {names}', environment={"TMPDIR": "/mine"}, **options
    )
    own, partition, start_s, end_s = node.log(attempt.key).split()
    assert (own, partition, int(end_s) - int(start_s)) == ("/mine", "long", 600)
    assert time.time() - 100 < int(start_s) <= time.time()


def test_a_job_that_needs_more_scratch_than_there_is_does_not_start(node):
    ending = node.run("true", environment={"GOGH_MIN_SCRATCH_MB": str(10**12)}).ending
    assert (ending.outcome, "of scratch space" in ending.detail) == (Outcome.LAUNCH_FAILED, True)
    assert node.run("true", environment={"GOGH_MIN_SCRATCH_MB": "1"}).ending.exit_code == 0


def test_missing_output_folders_are_made(node, tmp_path):
    script = "echo script; srun -o steps/one/out echo step"
    node.run(script, directory=str(tmp_path), output="logs/a/out", slurm=True)
    assert (tmp_path / "logs/a/out").read_text() == "script\n"
    assert (tmp_path / "steps/one/out").read_text() == "step\n"


def test_the_login_is_a_private_file_that_follows_the_server(new_node):
    node = new_node().start_agent()
    key = node.submit('echo "$GOGH_ATTEMPT_FOLDER"; env; exec sleep 100', credential="goghjob_x")
    login = Path(node.first_line(key), "login.json")
    assert json.loads(login.read_text()) == {"url": node.server.url, "token": "goghjob_x"}
    assert stat.S_IMODE(login.stat().st_mode) == 0o600
    node.wait(lambda: "GOGH_JOB_ID" in node.log(key), "its variables")
    assert "goghjob_x" not in node.log(key)

    node.kill_agent()
    moved = node.server.url.replace("127.0.0.1", "localhost")
    node.command[node.command.index(node.server.url)] = moved
    node.start_agent()
    wait_for(lambda: json.loads(login.read_text())["url"] == moved, "the new address")


def test_each_signal_of_a_user_arrives_once(node):
    traps = "trap 'echo one' USR1; trap 'echo two; exit' USR2"
    key = node.submit(f"{traps}; echo up; while :; do sleep 0.05; done")
    node.first_line(key)
    signals = [Signal(name, SignalTarget.COMMAND) for name in ("USR1", "USR2")]
    node.change(key, signals=signals[:1])
    node.wait(lambda: "one" in node.log(key), "the first signal")
    node.change(key, signals=signals)
    node.finished(key)
    assert node.log(key).split() == ["up", "one", "two"]


def test_a_periodic_save_is_told_from_none_at_the_time_limit(node, tmp_path):
    keys = [
        node.submit(
            f"sleep 0.1; {saving}; sleep 100",
            checkpointing=Checkpointing(str(tmp_path / str(gpu))),
            time_limit_s=1.5,
            gpus=(gpu,),
        )
        for gpu, saving in enumerate(['touch "$GOGH_CHECKPOINT_DIR/state"', "true"])
    ]
    saves = [node.finished(key).ending.save for key in keys]
    assert saves == [SaveOutcome.PERIODIC, SaveOutcome.NO_HANDLER]
