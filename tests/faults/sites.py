"""Either form of GOGH with its nodes, and the faults that it can be given."""

import json
import signal
import sqlite3
import time
from contextlib import ExitStack, closing, contextmanager
from functools import partial

import psycopg

from tests.faults import killing
from tests.faults.machines import Machine
from tests.faults.proxy import LONGEST_DELAY_S, Proxy
from tests.faults.services import Postgres, Redis
from tests.faults.wrong_clock import WrongClock
from tests.support.doubled_stack import SECOND, DoubledStack
from tests.support.power_switch import PowerSwitch
from tests.support.stack import BIN, ClusterStack, EmbeddedStack, free_port
from tests.support.waiting import wait_for

YEAR_S = 365 * 86_400
NODE_LOST_AFTER_S = 40
SPARE, SPARE_NODES = "unused", 80  # they never report
_SETTINGS = {
    "GOGH_REPORT_INTERVAL_S": "2",
    "GOGH_NODE_LOST_AFTER_S": str(NODE_LOST_AFTER_S),
    "GOGH_POWER_TIMEOUT_S": "30",
}
_LONG_AGO = "2020-01-01 00:00:00"
_ADD_NODES = """
admin = User.objects.earliest("pk")
tokens = {{name: Node.objects.create(name=name, first_admin=admin).issue_token() for name in {}}}
import json; print(json.dumps(tokens))
"""


class Site(ExitStack):
    """`faults` are in every run, and `slow_faults` in long ones. Each takes a random generator.

    Every node but `up`'s own is behind a proxy, and the last has a wrong clock.
    """

    def __init__(self, folder, seed):
        super().__init__()
        self.folder, self._seed = folder, seed
        self.machines = []
        self.faults = {"kill agent": self._kill_agent, "clock jumps": self._move_clock}
        self.slow_faults = {"node cut off until lost": self._cut_any_off}
        self._agents = {}
        self._network = self.enter_context(ExitStack())  # first in, so that it is the last to go
        self.switch = self.enter_context(PowerSwitch(folder / "switch"))
        self._settings = {**_SETTINGS, **self.switch.environment}

    def __enter__(self):
        try:
            self._start()
        except BaseException:
            self.close()
            raise
        return self

    @property
    def proxies(self):
        return [machine.proxy for machine in self.machines if machine.proxy]

    @property
    def addresses(self):
        return [self.stack.url.removeprefix("http://")]

    def wait_until_serving(self):
        def answers():
            try:
                return self.stack.request("GET", "me/")[0] == 200
            except OSError:
                return False

        wait_for(answers, "the web server to answer", 120, 0.2)

    @contextmanager
    def cut_off(self, machine, is_hurried=False):
        """Its body runs once the node is lost. To hurry, the silence is dated back."""
        node = f"name = '{machine.name}'"

        def is_lost():
            if is_hurried:
                self.query(f"UPDATE cluster_node SET last_seen_at = '{_LONG_AGO}' WHERE {node}")
                self.query(f"UPDATE cluster_site SET listening_since = '{_LONG_AGO}'")
            return self.query(f"SELECT 1 FROM cluster_node WHERE {node} AND lost_at IS NOT NULL")

        machine.proxy.is_cut = True
        time.sleep(2 * LONGEST_DELAY_S)  # for the reports that were on their way
        wait_for(is_lost, "the node to be lost", 180, 0.5)
        yield
        machine.proxy.repeat_an_old_report()
        machine.proxy.is_cut = False
        is_back = f"SELECT 1 FROM cluster_node WHERE {node} AND lost_at IS NULL"
        wait_for(lambda: self.query(is_back), "the node to report", 180, 0.3)

    def nodes(self):
        listed = self.stack.get("nodes/?page_size=500")["results"]
        return [node for node in listed if not node["name"].startswith(SPARE)]

    def new_nodes(self, names):
        """Their tokens, by name."""
        added = self.stack.server("shell", f"--command={_ADD_NODES.format(list(names))}")
        return json.loads(added.stdout.splitlines()[-1])

    def _add_nodes(self, card_names):
        for name, token in self.new_nodes(card_names).items():
            machine = Machine(self.folder, name, card_names[name])
            proxy = Proxy(self.addresses, f"{self._seed} {name}")
            machine.proxy = self._network.enter_context(proxy)
            token_file = machine.folder / "token"
            token_file.touch(0o600)
            token_file.write_text(token)
            agent = [BIN / "gogh-agent"]
            if name == list(card_names)[-1]:
                self._clock = WrongClock(machine.folder, -3 * YEAR_S)
                agent = self._clock.agent_command
            agent += ["--server", machine.proxy.url, "--token-file", token_file]
            agent += ["--state-dir", machine.folder / "state", "--trust-first-admin"]
            environment = machine.nvml.environment
            self._agents[name] = partial(self.stack.spawn, name, *agent, environment=environment)
            self._agents[name]()
            self.machines.append(machine)
        wait_for(
            lambda: {node["status"] for node in self.nodes()} == {"online"},
            "every node to report",
            interval_s=0.3,
        )

    def _kill_agent(self, chance):
        name = chance.choice(list(self._agents))
        self._kill(name)
        _stay_down(chance)
        self._agents[name]()

    def _move_clock(self, chance):
        for direction in (1, -1):
            self._clock.set(direction * chance.choice([90, 3600, 20 * YEAR_S]))
            _stay_down(chance)

    def _cut_any_off(self, chance):
        with self.cut_off(chance.choice([machine for machine in self.machines if machine.proxy])):
            _stay_down(chance)

    def _kill(self, name, with_children=False):
        process = self.stack.processes[name]
        assert process.poll() is None, f"{name} ended by itself:\n{self.stack.output(name)[-3000:]}"
        if with_children:
            killing.kill(killing.with_children(process.pid))
        assert self.stack.stop(name, signal.SIGKILL) == -signal.SIGKILL


class ClusterSite(Site):
    _stack_kind = ClusterStack
    _services = ("web", "scheduling", "training", "beat")

    def _start(self):
        self._postgres = self.enter_context(Postgres(self.folder / "postgres.log"))
        self.redis = self.enter_context(Redis(self.folder / "redis.log"))
        stack = self._stack_kind(
            self.folder / "home", self._settings, self._postgres.url, self.redis.url
        )
        self.stack = self.enter_context(stack)
        self._add_nodes({"k80": "Tesla K80", "a100": "NVIDIA A100", "t4": "Tesla T4"})
        self.faults |= {
            "kill web": partial(self._restart, "web", with_children=True),
            "kill scheduling worker": partial(self._restart, "scheduling"),
            "kill training worker": partial(self._restart, "training"),
            "kill beat": partial(self._restart, "beat"),
            "kill Redis": partial(self._restart_service, self.redis),
            "kill Postgres": self._kill_postgres,
        }
        self.slow_faults |= {
            "kill web's parent alone": partial(self._restart, "web"),
            "kill a child of web": partial(self._kill_child, "web"),
            "kill scheduling worker's child": partial(self._kill_child, "scheduling"),
            "kill the whole server": self.kill_server,
        }

    def query(self, statement):
        with psycopg.connect(self.stack.environment["DATABASE_URL"]) as connection:
            cursor = connection.execute(statement)
            return cursor.fetchall() if cursor.description else []

    def _restart(self, name, chance, with_children=False):
        self._kill(name, with_children)
        _stay_down(chance)
        self.stack.start_service(name)

    def _restart_service(self, service, chance):
        service.kill()
        _stay_down(chance)
        service.start()

    def _kill_postgres(self, chance):
        """A command that starts without a database exits, and no systemd here starts it again."""
        for name in self._services:
            if not name.startswith("beat"):
                _children_of(self.stack.processes[name].pid)
        self._restart_service(self._postgres, chance)

    def _kill_child(self, name, chance):
        killing.kill([chance.choice(_children_of(self.stack.processes[name].pid))])

    def kill_server(self, chance):
        for name in self._services:
            self._kill(name, with_children=True)
        self.redis.kill()
        self._restart_service(self._postgres, chance)
        for name in self._services:
            self.stack.start_service(name)
        time.sleep(chance.uniform(2, 8))  # so that they may start before Redis does
        self.redis.start()


class DoubledSite(ClusterSite):
    """Two of each process. Its spare nodes make it a large site, whose agents send heartbeats."""

    _stack_kind = DoubledStack
    _services = (*ClusterSite._services, *(name + SECOND for name in ClusterSite._services))

    @property
    def addresses(self):
        return self.stack.addresses

    def _start(self):
        super()._start()
        self.new_nodes(f"{SPARE}{number}" for number in range(SPARE_NODES))
        for name in self._services:
            if name.endswith(SECOND):
                self.faults[f"kill {name}"] = partial(self._restart, name, with_children=True)


class EmbeddedSite(Site):
    """`up` starts its own children again."""

    def _start(self):
        local = Machine(self.folder, "local", "Tesla K80")
        self.machines.append(local)
        environment = {**self._settings, **local.nvml.environment}
        stack = EmbeddedStack(
            self.folder / "home", f"--port={free_port()}", environment=environment
        )
        self.stack = self.enter_context(stack)
        self._add_nodes({"t4": "Tesla T4"})
        self.faults |= {
            "kill web": partial(self._kill_child, b"gunicorn"),
            "kill scheduling worker": partial(self._kill_child, b"scheduling"),
            "kill training worker": partial(self._kill_child, b"training"),
            "kill up's agent": partial(self._kill_child, b"gogh_agent"),
            "kill up": self.kill_server,
        }

    def query(self, statement):
        path = self.stack.home / "gogh.sqlite3"
        with closing(sqlite3.connect(path, timeout=60, isolation_level=None)) as connection:
            return connection.execute(statement).fetchall()

    def _kill_child(self, running, chance):
        child = _children_of(self.stack.processes["up"].pid, running)[0]
        killing.kill(killing.with_children(child) if running == b"gunicorn" else [child])

    def kill_server(self, chance):
        pids = killing.children(self.stack.processes["up"].pid)
        self._kill("up")
        killing.wait_until_gone(pids, "the children of a killed `up` to leave")
        _stay_down(chance)
        self.stack.start()


def _children_of(pid, running=b""):
    return wait_for(lambda: killing.children(pid, running), f"a child of {pid}", 150, 0.2)


def _stay_down(chance):
    time.sleep(chance.uniform(0.3, 2.5))


FORMS = {"cluster": ClusterSite, "doubled": DoubledSite, "embedded": EmbeddedSite}
