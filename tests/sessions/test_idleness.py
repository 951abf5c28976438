"""A forgotten interactive job is warned and ended, and one that is used in any way is not."""

import subprocess
import sys
import time

from tests.support.stack import BIN, EmbeddedStack
from tests.support.terminal import Terminal
from tests.support.waiting import wait_for

SETTINGS = {"GOGH_IDLE_SESSION_S": "10", "GOGH_REPORT_INTERVAL_S": "0.5"}
ON_THE_GPU = "-m gogh_agent.demo_workload --model demo-vision --batch-size 32 --steps 1000000"


def piped(stack, command):
    """A `gogh run` whose input is a pipe, and its job's id."""
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    words = [BIN / "gogh", "run", "--stdin", "pipe", "--", "sh", "-c", command]
    run = subprocess.Popen(words, env=stack.environment, **pipes)
    return run, int(run.stderr.readline().split()[2].rstrip(b":"))


def test_only_the_forgotten_jobs_are_ended(tmp_path):
    with EmbeddedStack(tmp_path, "--idle", "--gpus", "v100=8", environment=SETTINGS) as stack:
        kept = [
            stack.submit([sys.executable, *ON_THE_GPU.split(), "--silent"], interactive=True),
            stack.submit(["sh", "-c", "while sleep 1; do echo; done"], interactive=True),
            stack.submit(["sleep", "300"]),
        ]
        (followed, slow), (finished, fed), (killed, cut_off) = (
            piped(stack, "cat; echo fed; sleep 300") for _ in range(3)
        )
        kept += [slow, fed]
        finished.stdin.close()
        assert finished.stdout.readline() == b"fed\n"
        for run in (finished, killed):
            with run:
                run.kill()
                run.wait()
        unechoed = ["run", "--", "sh", "-c", "stty -echo; exec cat >/dev/null"]
        with Terminal(stack, *unechoed) as typist, Terminal(stack, "shell") as forgotten:
            kept.append(typist.job_id())
            job_id = forgotten.job_id()
            forgotten.expect(r"\[gogh\] Job \d+ has been idle for 5 s, and will be ended in 5 s")
            until_s = time.monotonic() + 60
            while forgotten.isalive() and time.monotonic() < until_s:
                typist.send("x")
                time.sleep(0.5)
            assert forgotten.exit_code() != 0
            assert "idle for too long" in forgotten.before
        wait_for(lambda: stack.get(f"jobs/{cut_off}/")["ended_at"], "the piped job to be ended")
        for job in (stack.get(f"jobs/{each}/") for each in (job_id, cut_off)):
            assert (job["state"], job["end_reason"]) == ("cancelled", "idle")
        assert f"give that to `gogh attach {cut_off}`" in stack.gogh("logs", cut_off).stdout
        assert [stack.get(f"jobs/{each}/")["state"] for each in kept] == ["running"] * len(kept)
        with followed:
            followed.kill()
