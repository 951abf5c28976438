"""Sleep and wake commands that really stop and start nodes' agents."""

import os
import shlex
import signal
from contextlib import AbstractContextManager

from gogh_agent.system import processes
from tests.support.waiting import wait_for

_SCRIPT = """#!/bin/sh
cd "${0%/*}"
echo "$1 $2" >> calls
while [ -e paused ]; do sleep 0.1; done
case $1 in
    sleep) kill "$(cat "$2.pid")" && rm "$2.pid" ;;
    wake) [ -e "$2.pid" ] || [ -e "$2.broken" ] || { setsid sh "$2.sh" & echo $! > "$2.pid"; } ;;
esac
"""


class PowerSwitch(AbstractContextManager):
    """Give its `environment` to the server. While `paused` exists, a command only begins."""

    def __init__(self, folder):
        self._folder, self._script, self.paused = folder, folder / "power", folder / "paused"
        folder.mkdir()
        (folder / "calls").touch()
        self._script.write_text(_SCRIPT)
        self._script.chmod(0o700)
        self.environment = {
            f"GOGH_{verb.upper()}_COMMAND": shlex.join([str(self._script), verb])
            for verb in ("sleep", "wake")
        }

    def add(self, stack, name, *agent, environment=()):
        """Starts the node's agent."""
        words = ["env", *(f"{key}={value}" for key, value in dict(environment).items()), *agent]
        log = shlex.quote(str(stack.home / f"{name}.log"))
        (self._folder / f"{name}.sh").write_text(
            f"exec {shlex.join(map(str, words))} >> {log} 2>&1"
        )
        stack.run("sh", "-c", '"$@" > /dev/null 2>&1', "sh", self._script, "wake", name)
        self.take_calls()

    def take_calls(self):
        calls = self.calls()
        (self._folder / "calls").write_text("")
        return calls

    def calls(self):
        return (self._folder / "calls").read_text().splitlines()

    def break_node(self, name):
        """Its wake command succeeds, and does nothing."""
        (self._folder / f"{name}.broken").touch()

    def is_on(self, name):
        return (self._folder / f"{name}.pid").exists()

    def __exit__(self, *_):
        self.paused.unlink(missing_ok=True)
        for path in self._folder.glob("*.pid"):
            if agent := processes.status(int(path.read_text())):
                os.kill(agent.process.pid, signal.SIGTERM)
                wait_for(lambda one=agent: not processes.is_alive(one.process), "an agent to stop")
            path.unlink()
