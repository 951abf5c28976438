"""GOGH as real processes, in its two forms, with what a test needs to use it from outside."""

import json
import os
import random
import signal
import socket
import subprocess
import sys
import urllib.error
import urllib.request
import uuid
from contextlib import suppress
from pathlib import Path
from urllib.parse import urlsplit

import psycopg
import pytest

from tests.support.needs import variable
from tests.support.waiting import wait_for

BIN = Path(sys.executable).parent
FINAL_STATES = ("succeeded", "failed", "cancelled")
# Two stacks on one Redis database would take each other's messages, so one worker runs them all.
ON_SHARED_REDIS = pytest.mark.xdist_group("redis")
FORMS = ["embedded", pytest.param("cluster", marks=ON_SHARED_REDIS)]

_opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def free_port():
    """Below the ports that the kernel hands out, one of which another test could get meanwhile."""
    for port in random.SystemRandom().sample(range(10_000, 29_000), 100):
        with suppress(OSError), socket.create_server(("127.0.0.1", port)):
            return port
    raise OSError("no port is free")


class Stack:
    """Use one as a context manager: leaving it cancels its jobs and ends its processes."""

    def __init__(self, home, environment=None):
        self.home = Path(home)
        self.home.mkdir(parents=True, exist_ok=True)
        inherited = {
            name: value
            for name, value in os.environ.items()
            if not name.startswith(("GOGH_", "DJANGO_", "PYTEST_"))
        }
        self.environment = {
            **inherited,
            "GOGH_HOME": str(self.home),
            "XDG_CONFIG_HOME": str(self.home / "config"),
            "PATH": f"{BIN}{os.pathsep}{os.environ['PATH']}",
            **(environment or {}),
        }
        self.url = self.token = None
        self.processes = {}

    def __enter__(self):
        try:
            self.start()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        try:
            if self.token:
                self.cancel_jobs()
        except OSError:
            pass  # the test left the server down
        finally:
            for name in reversed(list(self.processes)):
                self.stop(name)
            for log in sorted(self.home.glob("*.log")):
                print(f"--- {log.name}\n{log.read_text(errors='replace')[-4000:]}")

    def cancel_jobs(self):
        live = "jobs/?state=queued&state=running&page_size=500"
        for job in self.get(live)["results"]:
            self.request("POST", f"jobs/{job['id']}/cancel/")
        wait_for(lambda: self.get(live)["count"] == 0, "the leftover jobs to end", 30)

    def spawn(self, name, *command, environment=()):
        environment = {**self.environment, **dict(environment)}
        with (self.home / f"{name}.log").open("a") as log:
            self.processes[name] = subprocess.Popen(
                command, env=environment, stdin=subprocess.DEVNULL, stdout=log, stderr=log
            )

    def stop(self, name, signum=signal.SIGTERM):
        """Signal one of the stack's processes, and return its exit code."""
        process = self.processes.pop(name)
        process.send_signal(signum)
        try:
            return process.wait(30)
        finally:
            process.kill()

    def descendants(self):
        """The pids of the stack's processes, their children, and so on."""
        parents = {}
        for stat in Path("/proc").glob("[0-9]*/stat"):
            with suppress(OSError):
                parents[int(stat.parent.name)] = int(stat.read_text().rpartition(")")[2].split()[1])
        pids = [process.pid for process in self.processes.values()]
        for pid in pids:
            pids += [child for child, parent in parents.items() if parent == pid]
        return pids

    def descendants_running(self, word):
        """Those whose command line holds these bytes."""
        pids = []
        for pid in self.descendants():
            with suppress(OSError):
                if word in Path(f"/proc/{pid}/cmdline").read_bytes():
                    pids.append(pid)
        return pids

    def output(self, name):
        return (self.home / f"{name}.log").read_text()

    def run(self, *command, check=True, **options):
        options.setdefault("env", self.environment)
        words = [str(word) for word in command]
        result = subprocess.run(words, capture_output=True, text=True, timeout=180, **options)
        assert not check or result.returncode == 0, result.stderr
        return result

    def server(self, *arguments, **options):
        return self.run(BIN / "gogh-server", *arguments, **options)

    def gogh(self, *arguments, **options):
        options.setdefault(
            "env", {**self.environment, "GOGH_URL": self.url, "GOGH_TOKEN": self.token}
        )
        return self.run(BIN / "gogh", *arguments, **options)

    def add_simulated_node(self, name, gpus, *truth_files, start=None):
        """Start one more agent process, as an admin would on another machine.

        Root's Python may be closed to other accounts, so under root the node treats the admin as
        `up`'s own does. `start` stands for `Stack.spawn`.
        """
        token_file, node_file = self.home / f"{name}.token", self.home / f"{name}.json"
        status, invitation = self.request("POST", f"nodes/{name}/invite/", {})
        assert status == 201, invitation
        trust = ["--trust-first-admin"] if os.geteuid() == 0 else []
        if trust:
            nodes, admin = f"Node.objects.filter(name={name!r})", "User.objects.earliest('pk')"
            self.server("shell", f"--command={nodes}.update(first_admin={admin})")
        else:
            self.server("node", "allow", name, "--everyone")
        truth = ["--truth", *truth_files] if truth_files else []
        node_file.write_text(self.server("node", "simulate", "--gpus", gpus, *truth).stdout)
        agent = ["--server", self.url, "--token-file", token_file, "--simulate", node_file]
        self.run(BIN / "gogh-agent", "join", "--token", invitation["token"], *agent)
        agent += ["--state-dir", self.home / name, *trust]
        (start or Stack.spawn)(self, name, BIN / "gogh-agent", *agent)
        online = {"name": name, "status": "online"}.items()
        wait_for(
            lambda: any(online <= node.items() for node in self.get("nodes/")["results"]),
            f"{name} to report",
        )

    def request(self, method, path, body=None, headers=()):
        """The status and JSON of an API call. A body of bytes is sent as it is."""
        data = body if body is None or isinstance(body, bytes) else json.dumps(body).encode()
        usual = {"Authorization": f"Bearer {self.token}", "Content-Type": "application/json"}
        headers = {**usual, **dict(headers)}
        request = urllib.request.Request(f"{self.url}/api/v1/{path}", data, headers, method=method)
        try:
            with _opener.open(request, timeout=60) as response:
                return response.status, json.load(response)
        except urllib.error.HTTPError as error:
            is_json = error.headers.get_content_type() == "application/json"
            return error.code, json.load(error) if is_json else error.read().decode()

    def get(self, path):
        status, body = self.request("GET", path)
        assert status == 200, body
        return body

    def submit(self, command, **fields):
        status, body = self.request("POST", "jobs/", {"command": command, **fields})
        assert status == 201, body
        return body["id"]

    def wait_for_state(self, job_id, *states, timeout_s=120):
        """The job, once it is in one of the states; by default, once it has ended."""
        states = states or FINAL_STATES

        def reached():
            job = self.get(f"jobs/{job_id}/")
            return job if job["state"] in states else None

        return wait_for(reached, f"job {job_id} to be {' or '.join(states)}", timeout_s, 0.1)

    def log(self, job_id, rank=0):
        return self.get(f"jobs/{job_id}/log/?rank={rank}")["text"]

    def cancel(self, job_id):
        self.request("POST", f"jobs/{job_id}/cancel/")
        return self.wait_for_state(job_id)

    def age_attempts(self):
        """Make every attempt an hour older, rather than wait until it may be moved."""
        change = "F('started_at') - timedelta(hours=1)"
        self.server(
            "shell",
            "--command=from datetime import timedelta; from django.db.models import F;"
            f"Attempt.objects.filter(ended_at=None).update(started_at={change})",
        )


class EmbeddedStack(Stack):
    """`gogh-server up`. `login_link` is the link that it printed.

    `data` is its GOGH_HOME, if that is not the folder of the test's own files.
    """

    def __init__(self, home, *options, environment=None, data=None):
        self._data = Path(data or home)
        super().__init__(home, {"GOGH_HOME": str(self._data), **(environment or {})})
        self.options = options or ("--idle", "--gpus", "v100=2,k80=2")

    def start(self):
        earlier = self.output("up") if (self.home / "up.log").exists() else ""
        self.spawn("up", BIN / "gogh-server", "up", "--port", "0", *self.options)

        def link():
            assert self.processes["up"].poll() is None, self.output("up")
            lines = self.output("up")[len(earlier) :].splitlines()
            return next((line.split()[-1] for line in lines if line.startswith("Log in")), None)

        self.login_link = wait_for(link, "`up` to print its link", 120)
        client = json.loads((self._data / "client.json").read_text())
        self.url, self.token = client["url"], client["token"]


class ClusterStack(Stack):
    """The processes of docker-compose.yml, started directly, on a database of their own.

    A test that gives no `redis_url` needs the mark `ON_SHARED_REDIS`.
    """

    def __init__(self, home, environment=None, postgres_url=None, redis_url=None):
        self._admin_url = postgres_url or variable(
            "GOGH_TEST_POSTGRES_URL", "a Postgres server for tests"
        )
        redis_url = redis_url or variable("GOGH_TEST_REDIS_URL", "a Redis server for tests")
        self._database = f"gogh_{uuid.uuid4().hex}"
        database_url = urlsplit(self._admin_url)._replace(path=f"/{self._database}").geturl()
        self.address = f"127.0.0.1:{free_port()}"
        services = {
            "DATABASE_URL": database_url,
            "REDIS_URL": redis_url,
            "GOGH_PUBLIC_URL": f"http://{self.address}",
        }
        super().__init__(home, {**services, **(environment or {})})

    def start(self):
        self._administer(f"CREATE DATABASE {self._database}")
        self.server("migrate")
        for name in ("web", "scheduling", "training", "beat"):
            self.start_service(name)
        self.login_link = self.server("user", "add", "admin", "--admin").stdout.strip()
        self.url = self.environment["GOGH_PUBLIC_URL"]
        self.token = self.server("user", "token", "admin").stdout.strip()
        self.wait_until_serving()

    def start_service(self, name):
        self.spawn(name, *self._command_of(name, self.address))

    def _command_of(self, kind, address):
        arguments = {"web": ["web", "--bind", address], "beat": ["beat"]}
        return [BIN / "gogh-server", *arguments.get(kind, ["worker", "--queue", kind])]

    def wait_until_serving(self):
        def answers():
            try:
                return self.get("me/")
            except OSError:
                return None

        wait_for(answers, "the web server to answer")

    def __exit__(self, *_):
        super().__exit__()
        self._administer(f"DROP DATABASE IF EXISTS {self._database} WITH (FORCE)")

    def _administer(self, statement):
        with psycopg.connect(self._admin_url, autocommit=True) as connection:
            connection.execute(statement)
