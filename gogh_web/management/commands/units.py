"""`gogh-server units`"""

import re
import sys
from argparse import ArgumentTypeError
from pathlib import Path
from typing import Any

from django.core.management import BaseCommand, CommandParser

from gogh_web.infra.console import tell
from gogh_web.tasks.registry import SCHEDULING_QUEUE, TRAINING_QUEUE
from scheduler.errors import InputError

TARGET = "gogh.target"
MIGRATION = "gogh-migrate.service"

_SERVICE = """\
[Unit]
Description=GOGH {description}
PartOf={target}
Wants=network-online.target
After=network-online.target postgresql.service redis-server.service redis.service{after}
StartLimitIntervalSec=0

[Service]
ExecStart={python} -P -m gogh_web {arguments}
User={account}
StateDirectory=gogh
StateDirectoryMode=0700
Environment=GOGH_HOME=/var/lib/gogh
EnvironmentFile={environment_file}
{manner}
RestartSec=5
NoNewPrivileges=yes
PrivateTmp=yes
ProtectSystem=full
"""
_TLS_FLAGS = ("certificate", "key")
_ONCE = "Type=oneshot\nRemainAfterExit=yes\nRestart=on-failure"
# The main process stops its own children, in order.
_FOR_GOOD = "KillMode=mixed\nRestart=always"
_TARGET = """\
[Unit]
Description=GOGH server
Wants={services}

[Install]
WantedBy=multi-user.target
"""


class Command(BaseCommand):
    help = "Write systemd units for the processes of the cluster form. Nothing is enabled."
    requires_system_checks = []

    def add_arguments(self, parser: CommandParser) -> None:
        parser.add_argument("directory", type=Path, help="such as /etc/systemd/system")
        for flag, default, purpose in [
            ("--account", "gogh", "the Unix account that they run as"),
            ("--environment-file", "/etc/gogh/server.env", "holds the settings"),
            ("--bind", "127.0.0.1:8000", "where the web server listens"),
        ]:
            parser.add_argument(
                flag, type=_plain, default=default, help=f"{purpose} (default: {default})"
            )
        for flag in _TLS_FLAGS:
            parser.add_argument(f"--{flag}", type=_plain, metavar="FILE", help="as for `web`")
        parser.add_argument("--force", action="store_true", help="replace units that differ")

    def handle(self, *args: Any, directory: Path, **options: Any) -> None:
        settings_file = Path(options["environment_file"]).absolute()
        tls = [f"--{flag} {Path(options[flag]).absolute()}" for flag in _TLS_FLAGS if options[flag]]
        web = " ".join(["web --bind", options["bind"], *tls])
        units = _units(options["account"], settings_file, web)
        paths = {directory / name: text.encode() for name, text in units.items()}
        for path, text in paths.items():
            if path.exists() and path.read_bytes() != text and not options["force"]:
                raise InputError(f"{path} exists and differs; --force replaces it")
        directory.mkdir(parents=True, exist_ok=True)
        for path, text in paths.items():
            path.write_bytes(text)
            self.stdout.write(str(path))
        tell(f"Put the settings in {settings_file}, then: systemctl enable --now {TARGET}")


def _units(account: str, environment_file: Path, web: str) -> dict[str, str]:
    processes = {
        MIGRATION: ("database migration", "migrate"),
        "gogh-web.service": ("web server", web),
        **{
            f"gogh-{queue}.service": (f"{queue} worker", f"worker --queue {queue}")
            for queue in (SCHEDULING_QUEUE, TRAINING_QUEUE)
        },
        "gogh-beat.service": ("timers", "beat"),
    }
    services = {
        name: _SERVICE.format(
            description=description,
            target=TARGET,
            # The others refuse a database that is not up to date, and are started again.
            after="" if name == MIGRATION else f" {MIGRATION}",
            python=f'"{sys.executable}"'.replace("%", "%%"),
            arguments=arguments,
            account=account,
            environment_file=str(environment_file).replace("%", "%%"),
            manner=_ONCE if name == MIGRATION else _FOR_GOOD,
        )
        for name, (description, arguments) in processes.items()
    }
    return services | {TARGET: _TARGET.format(services=" ".join(services))}


def _plain(text: str) -> str:
    if not re.fullmatch(r"[\w@:./\[\]+-]+", text):
        raise ArgumentTypeError(f"{text!r} is empty, or has a character that a unit would misread")
    return text
