"""A small server on loopback that speaks the agent protocol, and a real agent to go with it."""

import contextlib
import dataclasses
import itertools
import json
import os
import signal
import subprocess
import sys
from pathlib import Path

from benchmarks.real_gpu_run import server
from gogh_agent.store import scratch
from gogh_agent.store.attempt_folder import AttemptFolder
from gogh_agent.store.job_folder import JobFolder
from gogh_agent.system import cgroup, processes
from gogh_common.protocol import Assignment
from tests.support.waiting import wait_for

TOKEN = "node-token-for-tests"
CARD = {"gpu_type": "v100", "memory_gb": 16.0, "idle_power_w": 30.0, "max_power_w": 250.0}
CARD["min_power_limit_w"] = 100.0
# Prints the pid of a double-forked child, in a session of its own, that ignores TERM.
STUBBORN_ORPHAN = """(setsid sh -c 'trap "" TERM; echo $$; exec sleep 100' &); """


def remove_when_empty(path):
    wait_for(lambda: cgroup.remove(path) or not path.exists(), f"the cgroup {path} to empty")


class Handler(server.Handler):
    def answer_report(self, report):
        if self.server.fault:
            self.server.refused.append(report)
            self.answer(*self.server.fault)
        else:
            super().answer_report(report)

    def do_GET(self):
        self.server.fetched.append(self.path)
        super().do_GET()


class Server(server.Server):
    """`fault` is a (status, body[, headers]) with which to answer reports, storing nothing."""

    def __init__(self):
        self.fault, self.refused, self.fetched = None, [], []
        super().__init__(TOKEN, 0.1, Handler)


class Cluster:
    """One server and one agent process. Without `environment`, the GPUs are simulated.

    GOGH_TEST_AGENT_PYTHON names another interpreter for the agent, such as the oldest supported.
    """

    def __init__(self, folder, truth=(), gpus=2, environment=None):
        self.folder = Path(folder)
        self.state = self.folder / "state"
        self.server = Server()
        self.agent = None
        self.spawn_options = {}
        self.job_ids = itertools.count(1)
        self.environment = {**os.environ, **(environment or {})}
        (self.folder / "token").write_text(TOKEN + "\n")
        python = os.environ.get("GOGH_TEST_AGENT_PYTHON", sys.executable)
        self.command = [python, "-m", "gogh_agent", "--server", self.server.url]
        self.command += ["--token-file", self.folder / "token", "--state-dir", self.state]
        self.command += ["--trust-first-admin"]
        (self.folder / "token").chmod(0o600)
        if environment is None:
            simulation = {"format": 1, "gpus": [CARD] * gpus, "truth": list(truth)}
            (self.folder / "simulation.json").write_text(json.dumps(simulation))
            self.command += ["--simulate", self.folder / "simulation.json"]

    def spawn_agent(self):
        with (self.folder / "agent.log").open("ab") as log:
            self.agent = subprocess.Popen(
                self.command, stderr=log, env=self.environment, **self.spawn_options
            )

    def start_agent(self):
        seen = len(self.server.reports)
        self.spawn_agent()
        self.wait(lambda: len(self.server.reports) > seen, "the agent's first report")
        return self

    @contextlib.contextmanager
    def running(self):
        try:
            yield self.start_agent()
            self.assert_energy_adds_up()
        finally:
            self.close()

    def kill_agent(self, signal_number=signal.SIGKILL):
        self.agent.send_signal(signal_number)
        return self.agent.wait(timeout=30)

    def agent_log(self):
        return (self.folder / "agent.log").read_text()

    def wait(self, condition, what):
        def checked():
            assert self.agent.poll() is None, self.agent_log()
            return condition()

        return wait_for(checked, what, interval_s=0.01)

    def next_report(self):
        """A report that was put together after this call."""
        seen = len(self.server.reports)
        self.wait(lambda: len(self.server.reports) > seen + 1, "a report")
        return self.server.reports[-1]

    def submit(self, command, gpus=(0,), cpus=1, job_id=None, **options):
        """A string runs in the shell. With no `user` it is the first admin's. Returns its key."""
        options.setdefault("as_agent", "user" not in options)
        number = next(self.job_ids)
        key, job_id = f"attempt-{number}", job_id or number
        cards = self.server.reports[-1].gpus
        uuids = [gpu if isinstance(gpu, str) else cards[gpu].uuid for gpu in gpus]
        command = ["sh", "-c", command] if isinstance(command, str) else list(map(str, command))
        self.server.order(key, Assignment(key, job_id, command, uuids, cpus, **options))
        return key

    def change(self, key, **fields):
        self.server.order(key, dataclasses.replace(self.server.assignments[key], **fields))

    def cancel(self, key):
        self.server.order(key, None)

    def log(self, key):
        return bytes(self.server.logs.get(key, b"")).decode(errors="replace")

    def first_line(self, key):
        self.wait(lambda: "\n" in self.log(key), f"output from {key}")
        return self.log(key).partition("\n")[0]

    def finished(self, key):
        self.wait(lambda: key in self.server.complete, f"the end of {key}")
        return self.server.latest[key]

    def run(self, command, **options):
        return self.finished(self.submit(command, **options))

    def attempt_folder(self, key):
        folder = AttemptFolder(self.state / "attempts" / key)
        folder.refresh()
        return folder

    def signal_command(self, key, signal_number):
        processes.send(self.attempt_folder(key).start.command, signal_number)

    def assert_energy_adds_up(self):
        charged_mj = {}
        for report in list(self.server.reports):
            charged_mj.update({attempt.key: attempt.energy_mj for attempt in report.attempts})
            for gpu in report.gpus:
                jobs_mj = sum(charges.get(gpu.uuid, 0) for charges in charged_mj.values())
                assert gpu.energy_mj == jobs_mj + gpu.idle_mj + gpu.foreign_mj

    def close(self):
        if self.agent is not None and self.agent.poll() is None:
            self.kill_agent()
        for path in self.state.glob("attempts/*"):
            claim = self.attempt_folder(path.name).claim
            if claim and claim.supervisor and processes.is_alive(claim.supervisor):
                tree = processes.descendants([claim.supervisor.pid], processes.everyone())
                for process in [*tree, claim.supervisor]:
                    processes.send(process, signal.SIGKILL)
            if launch := AttemptFolder(path).read_launch():
                JobFolder.of(launch).leave_spool()
                scratch.remove(launch.scratch)
                if launch.cgroup and launch.cgroup.confines:
                    remove_when_empty(Path(launch.cgroup.path))
        self.server.shutdown()
        self.server.server_close()
