"""The scripts in examples/power, with the real clients, against emulated BMCs on loopback."""

import asyncio
import shutil
import socket
import ssl
import subprocess
import urllib.request
from contextlib import contextmanager, suppress
from pathlib import Path

import asyncssh
import pytest
import trustme

from tests.support.needs import program, variable
from tests.support.stack import free_port
from tests.support.waiting import wait_for

RECIPES = Path(__file__).parents[2] / "examples" / "power"
BMC = """
import sys
from pyghmi.ipmi.bmc import Bmc
Bmc.power_on = lambda self: print("on", flush=True)
Bmc.power_shutdown = lambda self: print("soft", flush=True)
bmc = Bmc({"admin": "pass word"}, port=int(sys.argv[1]), address="::ffff:127.0.0.1")
print("listening", flush=True)
bmc.listen()
"""
SYSTEM = "27946b59-9e44-4fa7-8e91-f3527a1ef094"


def installed(name, folder, **files):
    script = shutil.copy(RECIPES / name, folder)
    for suffix, text in files.items():
        Path(f"{script}.{suffix}").write_text(text)
    return lambda *words: subprocess.run([script, *words], capture_output=True, text=True)


@contextmanager
def running(name, *arguments):
    programs = variable("GOGH_TEST_PROGRAMS", "a virtual environment with requirements.txt")
    command = [f"{programs}/bin/{name}", *map(str, arguments)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            yield process
        finally:
            process.kill()


@pytest.mark.parametrize("name", ["ipmi", "redfish", "wake-on-lan"])
def test_a_node_that_is_not_listed_is_left_alone(tmp_path, name):
    result = installed(name, tmp_path, nodes="")("sleep", "fileserver")
    assert result.returncode == 1 and "fileserver is not in" in result.stderr


def test_ipmi_shuts_a_node_down_and_starts_it(tmp_path):
    program("ipmitool")
    port = free_port()
    recipe = installed("ipmi", tmp_path, nodes=f"a 127.0.0.1 admin {port}", password="pass word\n")
    with running("python", "-c", BMC, port) as bmc:
        assert bmc.stdout.readline() == "listening\n"
        for action, told in (("sleep", "soft\n"), ("wake", "on\n")):
            result = recipe(action, "a")
            assert result.returncode == 0, result.stderr
            assert bmc.stdout.readline() == told


def test_redfish_starts_a_node_and_shuts_it_down(tmp_path):
    program("curl")
    authority, port = trustme.CA(), free_port()
    key, settings = tmp_path / "bmc.pem", tmp_path / "emulator.conf"
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(key)
    settings.write_text(f"SUSHY_EMULATOR_STATE_DIR = {str(tmp_path)!r}")
    url = f"https://127.0.0.1:{port}/redfish/v1/Systems/{SYSTEM}"
    pem = authority.cert_pem.bytes().decode()
    netrc = "default login admin password secret\n"
    recipe = installed("redfish", tmp_path, nodes=f"a {url}\nb {url}0\n", netrc=netrc, pem=pem)
    trusting = urllib.request.HTTPSHandler(context=ssl.create_default_context(cadata=pem))
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}), trusting)

    def is_in(state):
        with suppress(OSError), opener.open(url) as reply:
            return f'"PowerState": "{state}"' in reply.read().decode()

    listening = ["-i", "127.0.0.1", "-p", port, "--ssl-certificate", key, "--ssl-key", key]
    with running("sushy-emulator", "--fake", "--config", settings, *listening):
        wait_for(lambda: is_in("Off"), "the emulator")
        for action, state in (("wake", "On"), ("wake", "On"), ("sleep", "Off")):
            result = recipe(action, "a")
            assert result.returncode == 0, result.stderr
            wait_for(lambda state=state: is_in(state), f"the state {state}", interval_s=0.5)
        assert recipe("wake", "b").returncode != 0


def test_wake_on_lan_sends_the_magic_packet(tmp_path):
    program("wakeonlan")
    with socket.socket(type=socket.SOCK_DGRAM) as card:
        card.bind(("127.0.0.1", 0))
        card.settimeout(30)
        nodes = f"a 02:00:00:aa:bb:cc 127.0.0.1 {card.getsockname()[1]}\n"
        assert installed("wake-on-lan", tmp_path, nodes=nodes)("wake", "a").returncode == 0
        assert card.recv(200) == b"\xff" * 6 + bytes.fromhex("020000aabbcc") * 16


def test_wake_on_lan_switches_a_node_off_over_ssh(tmp_path):
    program("ssh")
    key, asked = asyncssh.generate_private_key("ssh-ed25519"), []
    (tmp_path / "key").touch(0o600)
    key.write_private_key(tmp_path / "key")

    def only_note(process):
        asked.append(process.command)
        process.exit(0)

    async def sleep():
        allowed = asyncssh.import_authorized_keys(key.export_public_key().decode())
        options = {"server_host_keys": [key], "authorized_client_keys": allowed}
        async with asyncssh.listen("127.0.0.1", 0, process_factory=only_note, **options) as server:
            config = (
                f"Host a\nHostName 127.0.0.1\nPort {server.get_port()}\n"
                f"IdentityFile {tmp_path}/key\nUserKnownHostsFile {tmp_path}/hosts\n"
                "StrictHostKeyChecking accept-new\n"
            )
            recipe = installed("wake-on-lan", tmp_path, nodes="a MAC 127.0.0.1\n", ssh=config)
            return await asyncio.to_thread(recipe, "sleep", "a")

    assert (asyncio.run(sleep()).returncode, asked) == (0, ["systemctl poweroff --no-block"])
