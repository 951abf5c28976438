"""How soon a shell gives its prompt, how soon it echoes a key, and how fast a port is forwarded.

    python -m benchmarks.sessions [--forms embedded tls cluster]

Everything runs on loopback, with simulated GPUs, and `gogh shell` is on a real pseudo-terminal. The
shell is bash with no start-up files. `tls` serves TLS itself from one web process. `cluster` has
two, and needs GOGH_TEST_POSTGRES_URL and GOGH_TEST_REDIS_URL. Exits with 1 if a target is missed.
"""

import argparse
import io
import json
import socket
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from typing import Any

from benchmarks.simulations import verdict
from scheduler.text_tables import table
from tests.support.stack import BIN, ClusterStack, EmbeddedStack, free_port
from tests.support.terminal import Terminal
from tests.support.tls_stack import TlsStack

MOST_PROMPT_S = 1.0
MOST_ECHO_S = 0.030
LEAST_MB_S = 50.0
SHELLS, KEYS, MEGABYTES = 11, 300, 300
# It sends or takes as many megabytes as its caller's first line says.
SERVER = """
import socket, sys
listener = socket.create_server(("127.0.0.1", int(sys.argv[1])))
while True:
    link = listener.accept()[0]
    with link, link.makefile("rb") as caller:
        way, count = caller.readline().split()
        for _ in range(int(count)):
            link.sendall(bytes(10**6)) if way == b"down" else caller.read(10**6)
"""


@contextmanager
def site(form: str) -> Iterator[Any]:
    kinds = {"embedded": EmbeddedStack, "tls": TlsStack, "cluster": ClusterStack}
    with (
        tempfile.TemporaryDirectory() as home,
        redirect_stdout(io.StringIO()),
        kinds[form](home) as stack,
    ):
        if form == "cluster":
            stack.add_simulated_node("node-a", "v100=2")
        if form == "tls":
            stack.start_agent()
            stack.environment["GOGH_CA_FILE"] = str(stack.ca_file)
        stack.environment.update(GOGH_URL=stack.url, GOGH_TOKEN=stack.token or stack.secret)
        stack.gogh("run", "--", "true", stdin=subprocess.DEVNULL, env=stack.environment)
        time.sleep(15)  # its workers load torch meanwhile
        yield stack


def time_shells(stack: Any) -> tuple[list[float], list[float]]:
    prompts_s, echoes_s = [], []
    for number in range(SHELLS):
        began_s = time.monotonic()
        with Terminal(stack, "shell", "--", "bash", "--norc") as shell:
            shell.expect(r"bash-[\d.]+[$#] ")
            prompts_s.append(time.monotonic() - began_s)
            for _ in range(0 if number else KEYS):
                began_s = time.monotonic()
                shell.send("#")
                shell.expect_exact("#")
                echoes_s.append(time.monotonic() - began_s)
                time.sleep(0.02)
            shell.sendline("\nexit")
            shell.exit_code()
        time.sleep(1)
    return prompts_s, echoes_s


def time_forwarding(stack: Any) -> list[float]:
    """Megabytes a second, from the job and to it: the median of three transfers each."""
    port = str(free_port())
    submitted = stack.run(BIN / "gogh", "submit", "--", sys.executable, "-c", SERVER, port)
    job = submitted.stdout.strip()
    command = [BIN / "gogh", "forward", "--json", job, port]
    with subprocess.Popen(command, env=stack.environment, stdout=subprocess.PIPE) as forward:
        assert forward.stdout
        local = json.loads(b"".join(forward.stdout.readline() for _ in range(5)))["local_port"]
        try:
            transfer(local, "down", 1)
            return [
                statistics.median(transfer(local, way, MEGABYTES) for _ in range(3))
                for way in ("down", "up")
            ]
        finally:
            stack.run(BIN / "gogh", "cancel", job)


def transfer(port: int, way: str, megabytes: int) -> float:
    began_s, received = time.monotonic(), 0
    with socket.create_connection(("127.0.0.1", port)) as link:
        link.sendall(f"{way} {megabytes}\n".encode())
        for _ in range(megabytes if way == "up" else 0):
            link.sendall(bytes(10**6))
        while data := link.recv(2**20):
            received += len(data)
    assert received == (megabytes * 10**6 if way == "down" else 0)
    return megabytes / (time.monotonic() - began_s)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    forms = ["embedded", "tls", "cluster"]
    parser.add_argument("--forms", nargs="+", choices=forms, default=forms)
    head = ["Form", "prompt s", "slowest", "echo p95 ms", "MB/s from the job", "to it", ""]
    rows, are_met = [], []
    for form in parser.parse_args().forms:
        with site(form) as stack:
            (prompts_s, echoes_s), rates = time_shells(stack), time_forwarding(stack)
        prompt_s, echo_s = statistics.median(prompts_s), statistics.quantiles(echoes_s, n=20)[-1]
        is_met = prompt_s <= MOST_PROMPT_S and echo_s <= MOST_ECHO_S and min(rates) >= LEAST_MB_S
        times = [f"{prompt_s:.2f}", f"{max(prompts_s):.2f}", f"{1000 * echo_s:.1f}"]
        rows.append([form, *times, *(f"{rate:.0f}" for rate in rates), verdict(is_met)])
        are_met.append(is_met)
    print(table(head, rows, 1))
    return 0 if all(are_met) else 1


if __name__ == "__main__":
    sys.exit(main())
