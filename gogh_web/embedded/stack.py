"""Starts the parts, says when they are ready, keeps them running, and stops them."""

import fcntl
import os
import signal
import socket
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from django.conf import settings
from django.db import Error, connection
from django.db.models import QuerySet
from django.utils import timezone

from gogh_web.accounts.models import LoginLink, User
from gogh_web.cluster.models import Node, Site
from gogh_web.embedded import credentials, processes
from gogh_web.embedded.demo import Demo, cancel_examples, examples
from gogh_web.embedded.processes import Child
from gogh_web.infra import client_file, home
from gogh_web.infra.console import tell
from gogh_web.infra.database import open_database
from gogh_web.tasks.models import TaskState
from gogh_web.tasks.registry import SCHEDULING_QUEUE, TRAINING_QUEUE
from scheduler.errors import InputError

START_PATIENCE_S = 120.0
EXAMPLES_STOP_PATIENCE_S = 5.0


def run(
    port: int, gpu_counts: dict[str, int] | None, agent_options: list[str], *, idle: bool
) -> None:
    stopping = threading.Event()
    for signum in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        if signum != signal.SIGHUP or signal.getsignal(signum) != signal.SIG_IGN:  # nohup
            signal.signal(signum, lambda *_: stopping.set())
    with ExitStack() as cleanup:
        cleanup.enter_context(_only_one_up())
        listener = cleanup.enter_context(_listen(port))
        url = f"http://127.0.0.1:{listener.getsockname()[1]}"
        directory = _open_site()
        admin = credentials.first_admin()
        demo = Demo(gpu_counts, admin, directory) if home.is_demo() else None
        if demo:
            cancel_examples(admin)  # left by an `up` that was killed
        node, token_file = credentials.node_token_file(directory)
        if settings.SLEEP_COMMAND:  # nothing would be left to wake it
            Node.objects.filter(pk=node.pk).update(keeps_awake=True)

        began = timezone.now()
        servers = _start_servers(listener)
        cleanup.callback(processes.stop, servers)
        # A first report that sat in the queue would date its energy wrongly.
        _wait_for(Site.objects.filter(listening_at__gt=began), servers, stopping)
        agent = _start_agent(url, token_file, directory, demo, agent_options)
        cleanup.callback(processes.stop, [agent])
        reported = Node.objects.filter(pk=node.pk, last_seen_at__gt=began)
        if not node.retired_at:
            _wait_for(reported, [*servers, agent], stopping)
        if not stopping.is_set():
            # Last, since nothing waits for it and it would take a core from those that are awaited.
            servers.append(_start_worker(TRAINING_QUEUE))
            link = LoginLink.issue(admin, "" if os.environ.get("GOGH_PUBLIC_URL") else url)
            client_file.write(url, credentials.admin_token(admin, directory))
            _describe(node, demo)
            print(f"Log in as {admin}: {link}", flush=True)

        while not stopping.wait(0.25):
            _tend([*servers, agent], None if idle else demo)
        if demo:
            _stop_examples(admin)
    tell("Stopped. Your running jobs go on, and the next start takes them up again.")


@contextmanager
def _only_one_up() -> Iterator[None]:
    home.root().mkdir(mode=0o700, parents=True, exist_ok=True)
    with (home.root() / "up.lock").open("w") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise InputError(
                f"GOGH is already running from {home.root()}, at {client_file.site_url()}"
            ) from None
        yield


def _listen(port: int) -> socket.socket:
    try:
        return socket.create_server(("127.0.0.1", port), backlog=1024)
    except OSError as error:
        cause = os.strerror(error.errno or 0)
        raise InputError(f"cannot listen on port {port} ({cause}); try another --port") from None


def _open_site() -> Path:
    client_file.remove()  # so that its coming back says that this start is ready
    open_database(may_migrate=True)
    home.ensure_secret_key()
    if not Site.admits(simulated=home.is_demo()):
        kind = "real" if home.is_demo() else "simulated"
        raise InputError(f"this database belongs to a site of {kind} GPUs, and the two never mix")
    home.remember_demo(home.is_demo())
    if not os.environ.get("DATABASE_URL"):
        TaskState.objects.update(lease_token="")  # their holders ended with the last `up`
    return home.site_directory(home.is_demo())


def _start_servers(listener: socket.socket) -> list[Child]:
    # Not through `gogh-server web`, which would load Django only to check what `up` just has.
    web = ("gunicorn", "--config=python:gogh_web.gunicorn_settings", "--workers=1")
    descriptor = listener.fileno()
    servers = [
        Child("web server", *web, f"--bind=fd://{descriptor}", inherit=[descriptor]),
        _start_worker(SCHEDULING_QUEUE),
    ]
    if settings.REDIS_URL:
        servers.append(Child("beat", "gogh_web", "beat"))
    return servers


def _start_worker(queue: str) -> Child:
    return Child(f"{queue} worker", "gogh_web", "worker", f"--queue={queue}")


def _start_agent(
    url: str, token_file: Path, directory: Path, demo: Demo | None, options: list[str]
) -> Child:
    # A job that brings no PATH of its own still finds a `python`, and one that has torch.
    os.environ["PATH"] = os.pathsep.join([str(Path(sys.executable).parent), *os.get_exec_path()])
    arguments = [f"--server={url}", f"--token-file={token_file}", f"--state-dir={directory}/agent"]
    if demo:
        arguments.append(f"--simulate={demo.node_file}")
    return Child("agent", "gogh_agent", "--quiet", "--trust-first-admin", *arguments, *options)


def _wait_for(sign_of_life: QuerySet, children: list[Child], stopping: threading.Event) -> None:
    deadline = time.monotonic() + START_PATIENCE_S
    while not sign_of_life.exists() and not stopping.wait(0.05):
        for child in children:
            if child.has_exited:
                raise InputError(f"the {child.name} could not start; its reason is above")
        if time.monotonic() > deadline:
            raise InputError(f"GOGH was not ready within {START_PATIENCE_S:g} s")


def _describe(node: Node, demo: Demo | None) -> None:
    gpus = node.gpus.filter(present=True)
    summary = ", ".join(f"{gpus.filter(gpu_type=name).count()} x {name}" for name in gpus.types())
    if node.retired_at:
        tell(f"This machine runs no jobs until you run `gogh-server node restore {node}`.")
    elif demo:
        source = "a made-up model" if demo.is_modelled else "the imported measurements"
        tell(
            f"Simulated GPUs: {summary}. Commands really run; the demo's figures are from {source}."
        )
    else:
        tell(f"GPUs: {summary}.")
    tell(f"Data is in {home.site_directory(home.is_demo())}. Ctrl-C stops GOGH.")


def _tend(children: list[Child], demo: Demo | None) -> None:
    for child in children:
        child.revive()
    try:
        if demo:
            demo.tend_examples()
    except Error as error:
        with suppress(OSError):
            tell(f"No example job this time: {error}")
        connection.close()


def _stop_examples(admin: User) -> None:
    cancel_examples(admin)
    deadline = time.monotonic() + EXAMPLES_STOP_PATIENCE_S
    while examples().exists() and time.monotonic() < deadline:
        time.sleep(0.05)
