"""How fast each feature answers as a page, by REST, by command and through the Python client.

    DATABASE_URL=postgres://... python -m benchmarks.interfaces [--site SIZE] [--only TEXT...]

The database must be empty, or one that this script has filled with a made-up site of that size.
The cases run on a copy of it, through the real web server on loopback, with no worker and no
agent. Each is run by an admin, and by the user with the most jobs. Exits with 1 if a target is
missed.
"""

import argparse
import os
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from string import Template
from urllib.parse import urlsplit

import django
import psycopg
import requests

from benchmarks.simulations import percentile, verdict
from gogh_client import Client
from gogh_web.infra import home
from scheduler.text_tables import table
from tests.support.stack import free_port

ADMIN, BUSIEST = "benchmark-admin", "user0"
# Fields of `large_site.Size`. The ledger is that of the first lot of nodes.
SITES: dict[str, list[dict[str, int]]] = {
    "small": [{"nodes": 4, "jobs": 2000, "waiting": 20, "users": 10, "workloads": 100}],
    "large": [{}],
    "crowded": [{}, {"nodes": 768, "jobs": 12_000, "waiting": 38_000}],
}
_LONGEST_START_S = 60


def prepare(site: str) -> None:
    from django.core.management import call_command
    from django.db import connection

    from benchmarks import large_ledger, large_site
    from gogh_web.accounts.models import User
    from gogh_web.cluster.models import Node

    sizes = [large_site.Size(**fields) for fields in SITES[site]]
    is_empty = not connection.introspection.table_names()
    if not is_empty and not User.objects.filter(username=ADMIN).exists():
        sys.exit("DATABASE_URL must name an empty database, or one that this script has filled")
    call_command("migrate", verbosity=0)
    if is_empty:
        print("Filling the database, which takes minutes.", file=sys.stderr)
        large_site.fill(sizes[0])
        large_ledger.fill(large_site.HISTORY)
        for size in sizes[1:]:
            large_site.fill(size, "more-")
        User.objects.create(username=ADMIN, is_superuser=True)
        connection.cursor().execute("VACUUM ANALYZE")
    if Node.objects.count() != sum(size.nodes for size in sizes):
        sys.exit(f"DATABASE_URL names a site of another size than --site {site}")
    connection.close()


@contextmanager
def scratch_database(url: str, suffix: str, *, is_copy: bool) -> Iterator[str]:
    """The URL of another database on the same server."""
    parts = urlsplit(url)
    name = f"{parts.path[1:]}_{suffix}_{os.getpid()}"
    template = f' TEMPLATE "{parts.path[1:]}"' if is_copy else ""
    with psycopg.connect(parts._replace(path="/postgres").geturl(), autocommit=True) as server:
        server.execute(f'CREATE DATABASE "{name}"{template}')
        try:
            yield parts._replace(path=f"/{name}").geturl()
        finally:
            server.execute(f'DROP DATABASE "{name}" WITH (FORCE)')


@contextmanager
def web_server() -> Iterator[str]:
    address = f"127.0.0.1:{free_port()}"
    command = [sys.executable, "-m", "gogh_web", "web", "--bind", address, "--workers", "1"]
    with subprocess.Popen(command) as server:
        try:
            until = time.monotonic() + _LONGEST_START_S
            while not _answers(f"http://{address}/login/"):
                if server.poll() is not None or time.monotonic() > until:
                    sys.exit("the web server did not start")
                time.sleep(0.2)
            yield f"http://{address}"
        finally:
            server.terminate()


def _session() -> requests.Session:
    session = requests.Session()
    session.trust_env = False
    return session


def _answers(url: str) -> bool:
    try:
        _session().get(url, timeout=_LONGEST_START_S)
    except requests.ConnectionError:
        return False
    return True


class Caller:
    """One user, logged in through every interface."""

    def __init__(self, username: str, base: str, values: dict[str, str]) -> None:
        from django import test

        from gogh_web.accounts.models import ApiToken, User

        user, browser = User.objects.get(username=username), test.Client()
        browser.force_login(user)
        _, token = ApiToken.issue(user, "benchmark")
        self._base, self._values = base, dict(values)
        self._client, self._session = Client(base, token), _session()
        self._session.cookies.update({name: one.value for name, one in browser.cookies.items()})
        self._session.headers["Authorization"] = f"Bearer {token}"
        path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
        self._environment = {**os.environ, "GOGH_URL": base, "GOGH_TOKEN": token, "PATH": path}
        self._environment["PATH"] = self._shell("gogh slurm-path").strip() + os.pathsep + path

    def times_s(self, line: str, repeats: int) -> list[float]:
        """Empty if it is not for this user. Of several runs, one more comes first, to warm up."""
        from django.utils import timezone

        from gogh_web.cluster.models import Node

        Node.objects.update(last_seen_at=timezone.now())
        line, times_s = Template(line).substitute(self._values), []
        for _ in range(repeats + (repeats > 1)):
            began = time.perf_counter()
            if not self._run(line):
                return []
            times_s.append(time.perf_counter() - began)
        return times_s[-repeats:]

    def _run(self, line: str) -> bool:
        if line.startswith("/"):
            return self._request("GET", line)
        if line.startswith("POST "):
            return self._request(*line.split(" ", 2))
        if line.startswith("client."):
            eval(line, {"client": self._client})
        elif kept := re.fullmatch(r"([A-Z]+)=(.*)", line):
            self._values[kept[1]] = self._shell(kept[2]).strip()
        else:
            self._shell(line)
        return True

    def _request(self, method: str, path: str, body: str | None = None) -> bool:
        headers = {"Content-Type": "application/json"}
        status = self._session.request(
            method, self._base + path, data=body, headers=headers, allow_redirects=False
        ).status_code
        if status not in (requests.codes.ok, requests.codes.forbidden):
            sys.exit(f"{path} answered {status}")
        return status == requests.codes.ok

    def _shell(self, line: str) -> str:
        environment, folder = self._environment, os.environ["GOGH_HOME"]
        done = subprocess.run(
            line, shell=True, env=environment, cwd=folder, capture_output=True, text=True
        )
        if done.returncode:
            sys.exit(f"{line} failed: {done.stderr}")
        return done.stdout


def measure(base: str, empty_database: str, only: list[str], repeats: int) -> bool:
    from benchmarks import interface_cases

    values = {**interface_cases.arrange(BUSIEST), "EMPTY_DATABASE": empty_database}
    admin, user = (Caller(name, base, values) for name in (ADMIN, BUSIEST))
    runs = [(case, [admin, user]) for case in interface_cases.for_everyone(BUSIEST)]
    runs += [(case, [admin]) for case in interface_cases.for_admins()]
    rows, are_met = [], []
    for (line, target_s, repeated), callers in runs:
        if any(text in line for text in only):
            times_s = [each.times_s(line, repeats if repeated else 1) for each in callers]
            slow_s = [percentile(each, 0.95) for each in times_s if each]
            cells = [f"{1000 * time_s:.0f}" for time_s in slow_s] + [""] * (2 - len(slow_s))
            are_met.append(not target_s or max(slow_s) <= target_s)
            target = [f"{1000 * target_s:.0f}", verdict(are_met[-1])] if target_s else ["", ""]
            rows.append([line, *cells, *target])
            print(*rows[-1], file=sys.stderr)
    print("Measured: milliseconds at the 95th percentile. Long cases and changes ran once.\n")
    print(table(["case", "admin", "user", "target", ""], rows, text_columns=1))
    return all(are_met)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--site", choices=SITES, default="large")
    parser.add_argument("--only", nargs="+", default=[""], help="the cases that contain this")
    parser.add_argument("--repeats", type=int, default=20, help="of each short case")
    options, url = parser.parse_args(), os.environ.get("DATABASE_URL", "")
    if not url.startswith("postgres"):
        sys.exit("DATABASE_URL must name a Postgres database")
    with tempfile.TemporaryDirectory() as folder:
        os.environ.update(GOGH_HOME=folder, DJANGO_SETTINGS_MODULE="gogh_web.settings")
        home.ensure_secret_key()
        django.setup()
        from django.db import connection

        prepare(options.site)
        with (
            scratch_database(url, "copy", is_copy=True) as copy,
            scratch_database(url, "empty", is_copy=False) as empty,
        ):
            os.environ["DATABASE_URL"] = copy
            connection.settings_dict["NAME"] = urlsplit(copy).path[1:]
            with web_server() as base:
                is_met = measure(base, empty, options.only, options.repeats)
    sys.exit(not is_met)


if __name__ == "__main__":
    main()
