"""A server and two nodes that are separate machines as far as names and addresses go.

Each node has network, UTS and mount namespaces, so it has its own host name and hosts file, and no
DNS. Two bridges join the nodes, and the server is on the first. The bridges are in a namespace too,
so the machine's own network is not touched, and nothing is left when the processes have ended.
"""

import contextlib
import ctypes
import json
import os
import select
import socket
import socketserver
import subprocess
import threading
from pathlib import Path
from urllib.parse import urlsplit

from tests.support import needs
from tests.support.stack import BIN, EmbeddedStack
from tests.support.waiting import wait_for

NODES = ("a", "b")
ADDRESSES = {"a": "10.77.0.11", "b": "10.77.0.12"}
FAST_ADDRESSES = {"a": "10.78.0.11", "b": "10.78.0.12"}

_SERVER = "10.77.0.1"
_CLONE_NEWNET = 0x40000000
_GPU = {"gpu_type": "v100", "memory_gb": 16.0, "idle_power_w": 30.0, "max_power_w": 250.0}
_ADD_NODES = f"""
for name in {NODES}:
    node = Node.objects.create(name=name, first_admin=User.objects.earliest("pk"))
    print(node.issue_token())
"""


@contextlib.contextmanager
def lab(home):
    for program in ("ip", "unshare", "nsenter", "mount", "hostname"):
        needs.program(program)
    trial = ["unshare", "--net", "--uts", "--mount", "ip", "link", "add", "type", "veth"]
    if refusal := subprocess.run(trial, capture_output=True, text=True).stderr:
        needs.missing(f"network namespaces cannot be made, which takes root: {refusal}")
    with _own_network(), contextlib.ExitStack() as cleanup:
        yield Lab(home, cleanup)


class Lab:
    def __init__(self, home, cleanup):
        self._home, self._holders, self._settings = home, {}, {}
        _ip("link set lo up", "link add slow up type bridge", "link add fast up type bridge")
        _ip(f"address add {_SERVER}/24 dev slow")
        (home / "nsswitch.conf").write_text("passwd: files\ngroup: files\nhosts: files\n")
        (home / "gpus.json").write_text(json.dumps({"format": 1, "gpus": [_GPU], "truth": []}))
        for node in NODES:
            self._add_machine(node, cleanup)
        proxy = cleanup.enter_context(socketserver.ThreadingTCPServer((_SERVER, 80), _Proxy))
        options, allowed = ("--idle", "--gpus", "k80=1"), {"GOGH_ALLOWED_HOSTS": _SERVER}
        self.stack = cleanup.enter_context(EmbeddedStack(home, *options, environment=allowed))
        proxy.daemon_threads, proxy.target = True, ("127.0.0.1", urlsplit(self.stack.url).port)
        threading.Thread(target=proxy.serve_forever, args=[0.05], daemon=True).start()
        cleanup.callback(proxy.shutdown)
        tokens = self.stack.server("shell", "--verbosity=0", f"--command={_ADD_NODES}").stdout
        for node, token in zip(NODES, tokens.split(), strict=True):
            (home / f"{node}.token").touch(mode=0o600)
            (home / f"{node}.token").write_text(token)

    def configure(self, hostnames, hosts_files, addresses=None):
        """Each is by node. `addresses` are for the agents' --address."""
        for node in NODES:
            self._hosts_file(node).write_text(f"127.0.0.1 localhost\n{hosts_files[node]}\n")
            subprocess.run([*self._on(node), "hostname", hostnames[node]], check=True)
            setting = hostnames[node], addresses and addresses[node]
            if self._settings.get(node) != setting:
                self._settings[node] = setting
                self._restart_agent(node, setting[1])

    def _restart_agent(self, node, address):
        if node in self.stack.processes:
            self.stack.stop(node)
        before = self._last_seen(node)
        options = [
            *("--server", f"http://{_SERVER}", "--token-file", self._home / f"{node}.token"),
            *("--simulate", self._home / "gpus.json", "--state-dir", self._home / node),
            *("--trust-first-admin", "--cgroup", "off"),
            *(("--address", address) if address else ()),
        ]
        self.stack.spawn(node, *self._on(node), BIN / "gogh-agent", *options)
        wait_for(lambda: self._last_seen(node) != before, f"{node} to report")

    def _last_seen(self, node):
        return self.stack.get(f"nodes/{node}/")["last_seen_at"]

    def _add_machine(self, node, cleanup):
        self._hosts_file(node).touch()
        script = 'mount --bind "$0" /etc/hosts && mount --bind "$1" /etc/nsswitch.conf && echo; cat'
        files = self._hosts_file(node), self._home / "nsswitch.conf"
        command = ["unshare", "--net", "--uts", "--mount", "sh", "-c", script, *files]
        # It keeps the namespaces until its input is closed.
        holder = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        self._holders[node] = cleanup.enter_context(holder)
        holder.stdout.readline()
        _ip("link set lo up", prefix=self._on(node))
        for bridge, addresses in {"slow": ADDRESSES, "fast": FAST_ADDRESSES}.items():
            card = f"{bridge}-{node}"
            _ip(f"link add {card}-end up master {bridge} type veth peer {card} netns {holder.pid}")
            inside = f"address add {addresses[node]}/24 dev {card}", f"link set {card} up"
            _ip(*inside, prefix=self._on(node))

    def _hosts_file(self, node):
        return self._home / f"{node}.hosts"

    def _on(self, node):
        return ["nsenter", f"--target={self._holders[node].pid}", "--net", "--uts", "--mount"]


class _Proxy(socketserver.BaseRequestHandler):
    """`up` listens on loopback alone."""

    def handle(self):
        with contextlib.suppress(OSError), socket.create_connection(self.server.target) as server:
            other_end = {self.request: server, server: self.request}
            while data := (source := select.select(other_end, [], [])[0][0]).recv(65536):
                other_end[source].sendall(data)


@contextlib.contextmanager
def _own_network():
    """For this thread, and the threads and processes that it starts."""
    libc = ctypes.CDLL(None, use_errno=True)
    with Path("/proc/thread-self/ns/net").open("rb") as earlier:
        assert libc.unshare(_CLONE_NEWNET) == 0, os.strerror(ctypes.get_errno())
        try:
            yield
        finally:
            assert libc.setns(earlier.fileno(), _CLONE_NEWNET) == 0


def _ip(*commands, prefix=()):
    subprocess.run([*prefix, "ip", "-batch", "-"], input="\n".join(commands), text=True, check=True)
