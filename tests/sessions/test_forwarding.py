"""`gogh forward`, to real servers in a job on a live site."""

import hashlib
import json
import os
import socket
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

from tests.support.stack import free_port
from tests.support.waiting import wait_for

# It answers each connection with the digest of all that was sent.
SERVER = """
import hashlib, socketserver, sys
class Digest(socketserver.StreamRequestHandler):
    def handle(self):
        self.wfile.write(hashlib.sha256(self.rfile.read()).digest())
server = socketserver.ThreadingTCPServer((sys.argv[1], int(sys.argv[2])), Digest)
print(f"  http://localhost:{sys.argv[2]}/lab?token=abc123")
server.serve_forever()
"""


def is_answered(port, data=b"x"):
    with suppress(OSError), socket.create_connection(("127.0.0.1", port), timeout=60) as link:
        link.sendall(data)
        link.shutdown(socket.SHUT_WR)
        return link.makefile("rb").read() == hashlib.sha256(data).digest()
    return False


def test_a_port_is_served_from_before_the_start_to_the_end(stack, background, network):
    port = free_port()
    job_id = stack.submit([sys.executable, "-c", SERVER, "127.0.0.2", str(port)], held=True)
    forward = background("forward", "--json", job_id, f"0:{port}", url=network.url)
    assert b"Queued" in forward.stderr.readline()
    stack.gogh("release", job_id)
    local = json.loads(b"".join(forward.stdout.readline() for _ in range(5)))["local_port"]
    with ThreadPoolExecutor(8) as callers:
        assert all(callers.map(is_answered, [local] * 8, [os.urandom(2**21) for _ in range(8)]))
    link = next(line for line in forward.stderr if b"Open" in line)
    assert link.split()[-1].decode() == f"http://127.0.0.1:{local}/lab?token=abc123"

    network.cut()
    wait_for(lambda: is_answered(local), "the port to be forwarded again")
    stack.cancel(job_id)
    assert forward.wait(60) == 0
    assert b"has ended" in forward.stderr.read()


def test_a_port_of_another_process_is_not_the_jobs(stack, running, background):
    own_port = free_port()
    job_id = running(sys.executable, "-c", SERVER, "0.0.0.0", str(own_port))
    with socket.create_server(("127.0.0.1", 0)) as neighbour:
        port = neighbour.getsockname()[1]
        complaint = background("forward", job_id, port).stderr.readline().decode()
        assert f"does not listen on port {port}. It listens on {own_port}." in complaint
        taken = stack.gogh("forward", job_id, f"{port}:{own_port}", check=False)
        assert f"Cannot listen on port {port}" in taken.stderr
    assert stack.gogh("forward", job_id, "70000", check=False).returncode == 2
