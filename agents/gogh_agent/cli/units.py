"""The agent as a systemd service: `gogh-agent unit`, and `--install`."""

from __future__ import annotations

import copy
import os
import re
import subprocess
import sys
from argparse import Namespace
from pathlib import Path

from gogh_agent.cli.options import home, to_run
from gogh_agent.devices.vendors import VENDORS
from gogh_agent.store.attempt_folder import attempts_path
from gogh_agent.system import jobs_scope
from gogh_agent.system.atomic_files import AgentError
from gogh_agent.system.cgroup_delegation import AUTO

UNIT_PATH = Path("/etc/systemd/system/gogh-agent.service")

_STATE_DIRECTORY = Path("/var/lib/gogh-agent")
_SYSTEMCTL_TIMEOUT_S = 120

_UNIT = """\
[Unit]
Description=GOGH node agent
Wants=network-online.target
After=network-online.target remote-fs.target nss-user-lookup.target {gpu_services}
StartLimitIntervalSec=0

[Service]
{service}
Restart=always
RestartSec=5

[Install]
WantedBy=multi-user.target
"""
_FOR_JOBS = """\
# Jobs run in a scope of their own. Any that are here instead must also outlive the agent, and one
# that runs out of memory must take no other with it.
KillMode=process
OOMPolicy=continue
TasksMax=infinity
# Jobs inherit these.
LimitMEMLOCK=infinity
LimitNOFILE=65536:524288"""
_FOR_AN_ACCOUNTS_JOBS = """\
# Only root can start the jobs' scope, and let the agent move processes to it.
Slice={slice}
ExecStartPre=-+/bin/sh -c {script}"""
_FOR_OBSERVING = """\
NoNewPrivileges=yes
ProtectControlGroups=yes
ProtectSystem=full"""


def print_or_install(options: Namespace) -> None:
    if options.install:
        check_installable(options)
        if not options.token_file.is_file():
            raise AgentError(f"there is no token file {options.token_file}: see `gogh-agent join`")
        if options.token_file.stat().st_uid != (options.account.pw_uid if options.account else 0):
            raise AgentError(f"give {options.token_file} to {_account_name(options)} first")
        install(options)
    else:
        print(text(options), end="")


def text(options: Namespace) -> str:
    lines = [f"User={_account_name(options)}"]
    if options.state_dir is None:
        options = copy.copy(options)
        options.state_dir = _STATE_DIRECTORY
        lines += [f"StateDirectory={_STATE_DIRECTORY.name}", "StateDirectoryMode=0700"]
    # systemd expands variables in a command's arguments, but not in its program.
    arguments = [word.replace("$", "$$") for word in ("-m", "gogh_agent", *to_run(options))]
    lines.insert(0, f"ExecStart={' '.join(map(_quoted, [sys.executable, *arguments]))}")
    if options.observe:
        lines.append(_FOR_OBSERVING)
    else:
        lines.append(_FOR_JOBS)
        if options.account and options.account.pw_uid and options.cgroup == AUTO:
            script = _quoted(jobs_scope.script_for(options.account.pw_uid))
            lines.append(
                _FOR_AN_ACCOUNTS_JOBS.format(slice=jobs_scope.ACCOUNTS_SLICE, script=script)
            )
    gpu_services = " ".join(name for vendor in VENDORS for name in vendor.services)
    return _UNIT.format(service="\n".join(lines), gpu_services=gpu_services)


def check_installable(options: Namespace) -> None:
    if os.geteuid() != 0:
        raise AgentError("--install needs root; without it you can start the agent yourself")
    if not jobs_scope.has_systemd():
        raise AgentError("--install needs systemd, which is not running here; leave it out")
    # An agent that was started by hand keeps its state in another place than the unit's.
    if options.state_dir is None and any(attempts_path(home() / "agent").glob("*")):
        raise AgentError(
            f"{home() / 'agent'} has jobs, which the unit's agent would not know: "
            "name it with --state-dir"
        )


def install(options: Namespace) -> None:
    try:
        UNIT_PATH.write_text(text(options))
    except OSError as error:
        raise AgentError(f"cannot write {UNIT_PATH}: {error.strerror}") from None
    _systemctl("daemon-reload")
    _systemctl("enable", UNIT_PATH.name)
    _systemctl("restart", UNIT_PATH.name)
    print(f"Started {UNIT_PATH.name}. Its log: journalctl --unit {UNIT_PATH.stem}")


def _account_name(options: Namespace) -> str:
    return options.account.pw_name if options.account else "root"


def _systemctl(*arguments: str) -> None:
    command = ["systemctl", *arguments]
    try:
        result = subprocess.run(
            command, capture_output=True, errors="replace", timeout=_SYSTEMCTL_TIMEOUT_S
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        raise AgentError(f"cannot run systemctl: {error}") from None
    if result.returncode:
        cause = " ".join(result.stderr.split()).rstrip(".")
        raise AgentError(f"`{' '.join(command)}` failed: {cause}")


def _quoted(word: str) -> str:
    """By systemd's rules, which are not the shell's."""
    escaped = re.sub(rb'[^ -~]|["\\]', lambda byte: b"\\x%02x" % byte[0][0], os.fsencode(word))
    plain = escaped.decode().replace("%", "%%")
    return plain if re.fullmatch(r"[\w@%+=:,./-]+", plain) else f'"{plain}"'
