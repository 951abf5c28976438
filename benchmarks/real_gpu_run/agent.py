"""The real agent as a process of its own, reporting to the small server."""

import contextlib
import os
import secrets
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path

import gogh_agent
from benchmarks.real_gpu_run.card import RunError
from benchmarks.real_gpu_run.server import Server
from gogh_common.protocol import Assignment, DesiredState, Report

REPORT_INTERVAL_S = 1.0
_POLL_S = 0.02
_PATIENCE_S = 5.0


class TimedServer(Server):
    """`ran_s` has each ended attempt's start and end, on this process's monotonic clock."""

    def __init__(self) -> None:
        self.ran_s: dict[str, tuple[float, float]] = {}
        super().__init__(secrets.token_hex(), REPORT_INTERVAL_S)
        self.output_interval_s = REPORT_INTERVAL_S

    def take(self, report: Report) -> DesiredState:
        now_s = time.monotonic()
        for attempt in report.attempts:
            if attempt.ending and attempt.started_ago_s is not None:
                times_s = now_s - attempt.started_ago_s, now_s - attempt.ending.ago_s
                self.ran_s.setdefault(attempt.key, times_s)
        return super().take(report)


class Agent:
    """It sets no power limit and makes no cgroup, also as root."""

    def __init__(self, scratch: Path, log_path: Path) -> None:
        self.server = TimedServer()
        self.is_closed = False
        self._log_path = log_path
        token_path = scratch / "token"
        token_path.touch(0o600)
        token_path.write_text(self.server.token)
        command = [sys.executable, "-m", "gogh_agent", "--server", self.server.url]
        command += ["--token-file", str(token_path), "--state-dir", str(scratch / "state")]
        command += ["--no-power-limits", "--cgroup", "off", "--trust-first-admin"]
        packages = [str(Path(gogh_agent.__file__).parents[1]), os.environ.get("PYTHONPATH")]
        environment = os.environ | {"PYTHONPATH": os.pathsep.join(filter(None, packages))}
        # In a session of its own, so that it outlives Ctrl-C for long enough to stop its jobs.
        with log_path.open("w") as log:
            self._process = subprocess.Popen(
                command, env=environment, stdout=log, stderr=log, start_new_session=True
            )

    def start(self, assignment: Assignment) -> None:
        with self.server.changed:
            if self.is_closed:
                raise RunError("The agent is stopping.")
            self.server.order(assignment.key, assignment)

    def wait(self, is_done: Callable[[], object], until_s: float) -> bool:
        while not is_done():
            if self._process.poll() is not None:
                last_line = self._log_path.read_text().strip().rpartition("\n")[2]
                raise RunError(f"The agent has stopped: {last_line}")
            if time.monotonic() > until_s:
                return False
            time.sleep(_POLL_S)
        return True

    def stop_jobs(self) -> None:
        server = self.server
        with server.changed:
            if not server.assignments:
                return
            for key in list(server.assignments):
                server.order(key, None)
            told_at = len(server.reports)

        def have_stopped() -> bool:
            later = server.reports[told_at:]
            return bool(later) and all(attempt.ending for attempt in later[-1].attempts)

        self.wait(have_stopped, time.monotonic() + _PATIENCE_S)

    def close(self) -> None:
        """A job that the agent fails to stop ends at its time limit."""
        with self.server.changed:
            self.is_closed = True
        with contextlib.suppress(RunError):
            self.stop_jobs()
        self._process.terminate()
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._process.wait(_PATIENCE_S)
        self._process.kill()
