"""A forgotten interactive job is warned and ended, and one that is used in any way is not."""

import sys
import time

from tests.support.stack import EmbeddedStack
from tests.support.terminal import Terminal

SETTINGS = {"GOGH_IDLE_SESSION_S": "10", "GOGH_REPORT_INTERVAL_S": "0.5"}
ON_THE_GPU = "-m gogh_agent.demo_workload --model demo-vision --batch-size 32 --steps 1000000"


def test_only_the_forgotten_session_is_ended(tmp_path):
    with EmbeddedStack(tmp_path, "--idle", "--gpus", "v100=5", environment=SETTINGS) as stack:
        kept = [
            stack.submit([sys.executable, *ON_THE_GPU.split(), "--silent"], interactive=True),
            stack.submit(["sh", "-c", "while sleep 1; do echo; done"], interactive=True),
            stack.submit(["sleep", "300"]),
        ]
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
        job = stack.get(f"jobs/{job_id}/")
        assert (job["state"], job["end_reason"]) == ("cancelled", "idle")
        assert [stack.get(f"jobs/{each}/")["state"] for each in kept] == ["running"] * len(kept)
