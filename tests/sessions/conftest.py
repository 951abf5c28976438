import contextlib
import socket
import subprocess
import threading
from urllib.parse import urlsplit

import pytest

from gogh_common import tunnel
from tests.support.stack import BIN, EmbeddedStack
from tests.support.waiting import wait_for


@pytest.fixture(scope="package")
def live(tmp_path_factory):
    with EmbeddedStack(tmp_path_factory.mktemp("sessions"), "--idle", "--gpus", "v100=4") as stack:
        yield stack


@pytest.fixture
def stack(live):
    yield live
    live.cancel_jobs()


@pytest.fixture
def running(stack):
    """Starts a job, and returns its id once its command runs."""

    def start(*command, **fields):
        job_id = stack.submit(list(command or ("sleep", "300")), **fields)
        wait_for(lambda: stack.get(f"jobs/{job_id}/")["started_at"], "the job to start")
        return job_id

    return start


@pytest.fixture
def background(stack):
    """Starts a `gogh` command whose streams are pipes."""
    started = []

    def start(*words, url=None, token=None):
        login = {"GOGH_URL": url or stack.url, "GOGH_TOKEN": token or stack.token}
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        command = [BIN / "gogh", *map(str, words)]
        started.append(subprocess.Popen(command, env=stack.environment | login, **pipes))
        return started[-1]

    yield start
    for process in started:
        with process:
            process.kill()


class Network:
    """A way to the server whose connections can all be cut."""

    def __init__(self, url):
        self._target = ("127.0.0.1", urlsplit(url).port)
        self.listener = socket.create_server(("127.0.0.1", 0))
        self.url = f"http://127.0.0.1:{self.listener.getsockname()[1]}"
        self._links = []
        threading.Thread(target=self._accept, daemon=True).start()

    def _accept(self):
        with contextlib.suppress(OSError):
            while True:
                pair = self.listener.accept()[0], socket.create_connection(self._target)
                self._links += pair
                threading.Thread(target=tunnel.pump, args=pair, daemon=True).start()

    def cut(self):
        links, self._links = self._links, []
        for link in links:
            with contextlib.suppress(OSError):
                link.shutdown(socket.SHUT_RDWR)


@pytest.fixture
def network(stack):
    way = Network(stack.url)
    with way.listener:
        yield way
        way.listener.shutdown(socket.SHUT_RDWR)
