"""Two nodes sleep and one never wakes, while the server is killed in the middle of each change."""

import sys

from tests.faults.jobs import Job
from tests.support.fake_nvml import FakeNvml

NAMES = ("dozer-a", "dozer-b")
# The run's other agents see the server on their machine, and so must stay awake.
_ON_AN_IDLE_MACHINE = (
    "import runpy; from gogh_agent.system.machine_use import MachineUse; "
    "MachineUse.reason = lambda self: ''; runpy.run_module('gogh_agent', run_name='__main__')"
)


class Sleeping:
    """`wait` is the run's. Only the two nodes have the GPU type that the `job` asks for."""

    def __init__(self, site, wait):
        self._site, self._switch, self._wait = site, site.switch, wait
        fields = {"gpu_types": ["p100"], "requeue": False}
        self.job = Job(site.folder / "diaries" / "woken", "woken", "note ready", fields=fields)

    def inflict(self, submit, chance):
        for name, token in self._site.new_nodes(NAMES).items():
            self._add(name, token)
        self._wait(lambda: self._statuses() == ["online"] * 2, "the two nodes to report")
        self._kill_the_server_in("sleep", lambda: self._set_idle_time(1), chance)
        states = "SELECT 1 FROM cluster_node WHERE power_state = 'asleep'"
        self._wait(lambda: len(self._site.query(states)) == 2, "the two nodes to sleep")
        self._set_idle_time(None)
        self._kill_the_server_in("wake", submit, chance)
        self._wait(lambda: self.job.entries("ready"), "the job to run on the other node")

    def _add(self, name, token):
        folder = self._site.folder / name
        folder.mkdir()
        nvml = FakeNvml(folder)
        nvml.add_card("Tesla P100-PCIE-16GB", power_w=0)
        (folder / "token").touch(0o600)
        (folder / "token").write_text(token)
        agent = [sys.executable, "-c", _ON_AN_IDLE_MACHINE, "--server", self._site.stack.url]
        agent += ["--token-file", folder / "token", "--state-dir", folder / "state"]
        stack = self._site.stack
        self._switch.add(stack, name, *agent, "--trust-first-admin", environment=nvml.environment)

    def _kill_the_server_in(self, verb, cause, chance):
        """The command goes on without it. The first node that is told to wake is broken."""
        self._switch.take_calls()
        self._switch.paused.touch()
        cause()
        self._wait(self._switch.calls, f"a command to {verb}")
        told, name = self._switch.calls()[0].split()
        assert told == verb and name in NAMES
        if verb == "wake":
            self._switch.break_node(name)
        self._site.kill_server(chance)
        self._switch.paused.unlink()
        self._site.wait_until_serving()

    def _set_idle_time(self, seconds):
        assert self._site.stack.request("PATCH", "policy/", {"sleep_after_s": seconds})[0] == 200

    def _statuses(self):
        return [self._site.stack.get(f"nodes/{name}/")["status"] for name in NAMES]
