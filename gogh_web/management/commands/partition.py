"""`gogh-server partition`"""

import json
import sys
from argparse import BooleanOptionalAction
from dataclasses import asdict
from pathlib import Path
from typing import Any

from django.core.management import CommandParser

from gogh_common.job_options import values
from gogh_web.cluster.membership import SeenPartition, partitions_seen_by
from gogh_web.management.base import SiteCommand, flag
from gogh_web.management.settable import refusals_by_flag
from gogh_web.operations import partition_admin, sinfo_import
from scheduler.errors import InputError
from scheduler.formats.sinfo_table import COMMAND
from scheduler.formats.text_files import read_stream, read_text
from scheduler.text_tables import table

_FLAGS = {"max_time_s": "--max-time", "is_default": "--default"}


class Command(SiteCommand):
    help = "List, add, change and remove partitions, or import them from Slurm's sinfo."

    def add_arguments(self, parser: CommandParser) -> None:
        actions = parser.add_subparsers(dest="action", required=True)
        listing = actions.add_parser("list", help="list the partitions")
        listing.add_argument("--json", action="store_true", help="print them as JSON")
        for action, purpose in (("add", "add a partition"), ("change", "change a partition")):
            _add_fields(actions.add_parser(action, help=purpose), needs_nodes=action == "add")
        remove = actions.add_parser("remove", help="remove a partition")
        remove.add_argument("name")
        remove.add_argument(
            "--move-jobs-to", default="", metavar="NAME", help="for the live jobs that name it"
        )
        importing = actions.add_parser(
            "import",
            help="take partitions, features and GPU nicknames from sinfo's output",
            description=f"Best is the output of: {COMMAND}",
        )
        importing.add_argument("file", metavar="FILE", help="- is standard input")
        importing.add_argument("--dry-run", action="store_true", help="say what would change")

    def handle(self, *args: Any, action: str, **options: Any) -> None:
        with refusals_by_flag(lambda name: _FLAGS.get(name, flag(name))):
            match action:
                case "list":
                    lines = [_listing(partitions_seen_by(None), options["json"])]
                case "add":
                    lines = partition_admin.add(None, {"name": options["name"], **_given(options)})
                case "change":
                    lines = partition_admin.change(None, options["name"], _given(options))
                case "remove":
                    lines = partition_admin.remove(None, options["name"], options["move_jobs_to"])
                case _:
                    lines = sinfo_import.run(None, *_output(options["file"]), options["dry_run"])
        self.stdout.write("\n".join(lines))


def _add_fields(parser: CommandParser, needs_nodes: bool) -> None:
    parser.add_argument("name")
    parser.add_argument("--nodes", required=needs_nodes, help="such as gpu[01-04],big1")
    parser.add_argument(
        "--default", action=BooleanOptionalAction, help="for batch scripts that name none"
    )
    parser.add_argument("--max-time", metavar="TIME|none", help="the longest time limit: 12h, 7d")
    parser.add_argument("--projects", metavar="NAME,...|all", help="the projects that may use it")
    parser.add_argument(
        "--default-gpus",
        metavar="N|auto",
        help="for each node of a job that gives no number (auto: 1, or 0 if it has no GPUs)",
    )


def _given(options: dict[str, Any]) -> dict[str, Any]:
    fields = {"nodes": options["nodes"], "is_default": options["default"]}
    fields = {name: value for name, value in fields.items() if value is not None}
    if (longest := options["max_time"]) is not None:
        try:
            limit_s = values.time_limit_s(longest)
        except values.BadValueError as error:
            raise InputError(f"--max-time: {error}") from None
        fields["max_time_s"] = None if limit_s == values.NO_LIMIT else limit_s
    if (projects := options["projects"]) is not None:
        fields["projects"] = [] if projects == "all" else projects.split(",")
    if (gpus := options["default_gpus"]) is not None:
        fields["default_gpus"] = None if gpus == "auto" else gpus
    if not fields:
        raise InputError("give --nodes, --default, --max-time, --projects or --default-gpus")
    return fields


def _output(name: str) -> tuple[Path, str]:
    if name != "-":
        return Path(name), read_text(Path(name))
    path = Path("standard input")
    return path, read_stream(path, sys.stdin.buffer)


def _listing(partitions: list[SeenPartition], as_json: bool) -> str:
    if as_json:
        return json.dumps([asdict(partition) for partition in partitions])
    header = ["name", "nodes", "default", "longest time", "projects", "default GPUs"]
    rows = [[each.name, *partition_admin.described(each).values()] for each in partitions]
    return table(header, rows, text_columns=len(header))
