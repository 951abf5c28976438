"""How fast every page answers on a large site, through the real web server on loopback.

    DATABASE_URL=postgres://... python -m benchmarks.pages [--only TEXT...] [--requests N]

The database must be empty, or one that this script has filled. The site is made up: 2,048 GPUs,
100,000 jobs and 90 days of ledger. Each page is asked for by an admin, and by the user with the
most jobs. Exits with 1 if a target is missed.
"""

import argparse
import os
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager

import django
import requests

from benchmarks.simulations import percentile, verdict
from gogh_web.infra import home
from scheduler.text_tables import table

LONGEST_PAGE_S, LONGEST_REPORT_S = 0.3, 1.0
ADMIN, BUSIEST = "benchmark-admin", "user0"
_WARM_UPS = 2
_LONGEST_START_S = 60


def prepare() -> None:
    from django.core.management import call_command
    from django.db import connection

    from benchmarks import large_ledger, large_site
    from gogh_web.accounts.models import User

    is_empty = not connection.introspection.table_names()
    if not is_empty and not User.objects.filter(username=ADMIN).exists():
        sys.exit("DATABASE_URL must name an empty database, or one that this script has filled")
    call_command("migrate", verbosity=0)
    if is_empty:
        print("Filling the database, which takes minutes.", file=sys.stderr)
        large_site.fill(large_site.Size())
        large_ledger.fill(large_site.HISTORY)
        User.objects.create(username=ADMIN, is_superuser=True)
    connection.cursor().execute("VACUUM ANALYZE")


@contextmanager
def web_server() -> Iterator[str]:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        address = f"127.0.0.1:{probe.getsockname()[1]}"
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


def logged_in(username: str) -> requests.Session:
    from django.test import Client

    from gogh_web.accounts.models import User

    client, session = Client(), _session()
    client.force_login(User.objects.get(username=username))
    session.cookies.update({name: cookie.value for name, cookie in client.cookies.items()})
    return session


def slow_time_s(session: requests.Session, url: str, count: int) -> float | None:
    """The 95th percentile, or None if the page is not for this user."""
    from django.utils import timezone

    from gogh_web.cluster.models import Node

    Node.objects.update(last_seen_at=timezone.now())
    times_s = []
    for _ in range(_WARM_UPS + count):
        began = time.perf_counter()
        response = session.get(url, timeout=600, allow_redirects=False)
        times_s.append(time.perf_counter() - began)
        if response.status_code == requests.codes.forbidden:
            return None
        if response.status_code != requests.codes.ok:
            sys.exit(f"{url} answered {response.status_code}")
    return percentile(times_s[_WARM_UPS:], 0.95)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", default=[""], help="addresses that contain this")
    parser.add_argument("--requests", type=int, default=20, help="of each page")
    options = parser.parse_args()
    if not os.environ.get("DATABASE_URL", "").startswith("postgres"):
        sys.exit("DATABASE_URL must name a Postgres database")
    with tempfile.TemporaryDirectory() as folder:
        os.environ.update(GOGH_HOME=folder, DJANGO_SETTINGS_MODULE="gogh_web.settings")
        home.ensure_secret_key()
        django.setup()
        from benchmarks import page_addresses

        prepare()
        targets_s = dict.fromkeys(page_addresses.pages(BUSIEST), LONGEST_PAGE_S)
        targets_s |= dict.fromkeys(page_addresses.long_reports(), LONGEST_REPORT_S)
        chosen = [path for path in targets_s if any(text in path for text in options.only)]
        rows, is_met = [], True
        with web_server() as base:
            sessions = [logged_in(name) for name in (ADMIN, BUSIEST)]
            for path in chosen:
                times_s = [slow_time_s(each, base + path, options.requests) for each in sessions]
                own_is_met = max(filter(None, times_s)) <= targets_s[path]
                cells = [f"{1000 * time_s:.0f}" if time_s else "" for time_s in times_s]
                rows.append([path, *cells, f"{1000 * targets_s[path]:.0f}", verdict(own_is_met)])
                is_met &= own_is_met
    print("Measured: milliseconds at the 95th percentile\n")
    print(table(["page", "admin", "user", "target", ""], rows, text_columns=1))
    sys.exit(not is_met)


if __name__ == "__main__":
    main()
