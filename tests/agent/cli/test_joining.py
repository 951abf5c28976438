"""`gogh-agent join` and `unit`. The unit goes to a temporary folder, and systemctl is a script."""

import json
import os
import stat
import subprocess
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from types import SimpleNamespace

import pytest
from django.core.management import call_command

from gogh_agent.cli import options, units
from gogh_agent.cli.main import main
from gogh_agent.system import jobs_scope
from gogh_common.protocol import JOIN_PATH, PROTOCOL_VERSION
from scheduler.errors import InputError
from tests.agent.stand_in import CARD
from tests.support.needs import program

SYSTEMCTL = """#!/bin/sh
echo "$@" >>{calls}
[ ! -e {broken} ] || {{ echo "No bus." >&2; exit 1; }}
"""
needs_root = pytest.mark.skipif(os.geteuid() != 0, reason="--install needs root")


class Inviter(BaseHTTPRequestHandler):
    def do_POST(self):
        self.rfile.read(int(self.headers["Content-Length"]))
        asked = (self.path, self.headers["Authorization"])
        is_good = asked == (JOIN_PATH, "Bearer invitation") and not self.server.spent
        self.server.spent |= is_good
        body = {"name": "gpu-1", "token": "own"} if is_good else {"detail": "It is used."}
        body.update(self.server.version)
        self.send_response(200 if is_good else 401)
        self.end_headers()
        self.wfile.write(json.dumps(body).encode())

    def log_message(self, *arguments):
        pass


@pytest.fixture
def machine(tmp_path, monkeypatch):
    calls, broken, token = tmp_path / "calls", tmp_path / "broken", tmp_path / "etc" / "token"
    (tmp_path / "bin").mkdir()
    (tmp_path / "bin/systemctl").write_text(SYSTEMCTL.format(calls=calls, broken=broken))
    (tmp_path / "bin/systemctl").chmod(0o755)
    (tmp_path / "gpus.json").write_text(json.dumps({"format": 1, "gpus": [CARD], "truth": []}))
    monkeypatch.setenv("PATH", f"{tmp_path / 'bin'}:{os.environ['PATH']}")
    monkeypatch.setenv("GOGH_HOME", str(tmp_path / "home"))
    monkeypatch.setattr(units, "UNIT_PATH", tmp_path / "gogh-agent.service")
    monkeypatch.setattr(jobs_scope, "BOOTED_PATH", tmp_path)
    monkeypatch.setattr("signal.signal", lambda *_: None)
    monkeypatch.chdir(tmp_path)
    with HTTPServer(("127.0.0.1", 0), Inviter) as server:
        server.spent, server.version = False, {"protocol_version": PROTOCOL_VERSION}
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        words = ["join", f"--server=http://127.0.0.1:{server.server_port}", "--token=invitation"]
        words += [f"--token-file={token}", "--simulate=gpus.json"]
        yield SimpleNamespace(
            join=lambda *more: main([*words, *more]),
            server=server,
            calls=calls,
            broken=broken,
            token=token,
        )
        server.shutdown()


def test_the_token_is_stored_privately_and_a_refusal_leaves_it_there(machine, capsys):
    assert machine.join() == 0
    assert "Joined as gpu-1" in capsys.readouterr().out
    assert machine.join() == 1
    assert "It is used." in capsys.readouterr().err
    assert list(machine.token.parent.iterdir()) == [machine.token]
    assert machine.token.read_text() == "own\n"
    assert stat.S_IMODE(machine.token.stat().st_mode) == 0o600
    assert not machine.calls.exists()


def test_joining_a_server_of_0_2_0_keeps_the_token_and_names_the_mismatch(machine, capsys):
    machine.server.version = {}
    assert machine.join() == 0
    assert "upgrade the server" in capsys.readouterr().err
    assert machine.token.read_text() == "own\n"


def test_what_cannot_work_is_found_before_the_invitation_is_spent(machine, monkeypatch, capsys):
    monkeypatch.setattr(jobs_scope, "BOOTED_PATH", machine.broken)
    for option, cause in [
        ("--token-file=gpus.json/token", "cannot write the token file"),
        ("--token-file=bin", "is not a file"),
        ("--simulate=nowhere.json", "nowhere.json"),
        ("--install", "--install needs"),
    ]:
        assert machine.join(option) == 1
        assert cause in capsys.readouterr().err
    assert not machine.server.spent


@needs_root
def test_installing_starts_a_unit_that_runs_the_agent_as_it_was_asked_for(machine, tmp_path):
    assert machine.join("--install", "--storage-mb-s=400", "--data-dir=bin") == 0
    assert machine.calls.read_text().split("\n")[:3] == [
        "daemon-reload",
        "enable gogh-agent.service",
        "restart gogh-agent.service",
    ]
    lines = units.UNIT_PATH.read_text().splitlines()
    assert "KillMode=process" in lines
    assert not any(line.startswith(("Delegate", "ExecStartPre")) for line in lines)
    (command,) = (line.split() for line in lines if line.startswith("ExecStart="))
    started = options.parse(command[3:])
    assert (started.token_file, started.data_dir) == (machine.token, [tmp_path / "bin"])
    assert (started.trust_first_admin, started.observe) == (False, False)


@needs_root
def test_a_failed_install_keeps_the_token_and_gives_a_command_that_finishes_it(machine, capsys):
    machine.broken.touch()
    assert machine.join("--install", "--observe") == 1
    cause, _, command = capsys.readouterr().err.partition("run: gogh-agent ")
    assert "No bus" in cause
    machine.broken.unlink()
    assert main(command.split()) == 0
    unit = units.UNIT_PATH.read_text()
    assert "--observe" in unit and "KillMode" not in unit


def test_systemd_finds_no_fault_in_the_agents_units_or_the_servers(tmp_path, capsys):
    analyze = program("systemd-analyze")
    odd = '/srv/50% of "$HOME"\\é\n'
    kinds = {"agent": f"--state-dir={odd}", "observer": "--observe", "other": "--account=daemon"}
    for name, extra in kinds.items():
        chosen = options.parse(["unit", "--server=https://gogh.example.org", extra])
        (tmp_path / f"gogh-{name}.service").write_text(units.text(chosen))
    written = r'"--state-dir=/srv/50%% of \x22$$HOME\x22\x5c\xc3\xa9\x0a"'
    assert written in (tmp_path / "gogh-agent.service").read_text()
    call_command("units", tmp_path)
    assert len(capsys.readouterr().out.split()) == 6

    result = subprocess.run(
        [analyze, "verify", *tmp_path.iterdir()], capture_output=True, text=True
    )
    assert (result.returncode, [x for x in result.stderr.splitlines() if "gogh" in x]) == (0, [])
    with pytest.raises(InputError, match="differs"):
        call_command("units", tmp_path, "--bind=127.0.0.1:9000")
