"""`gogh-server catalog`"""

import sys
from pathlib import Path
from typing import Any

from django.core.management import CommandParser
from django.utils.text import capfirst

from gogh_web.accounts.enrolment import UnknownProjectsError
from gogh_web.catalog import corrections, search, transfer
from gogh_web.infra.console import agrees
from gogh_web.management.base import SiteCommand, tell
from gogh_web.management.decimal_mark import add_decimal_mark
from scheduler.errors import InputError
from scheduler.formats.catalog_files import FORMATS, read_catalog


class Command(SiteCommand):
    help = "Import and export the Catalog, and list, correct or remove its rows."

    def add_arguments(self, parser: CommandParser) -> None:
        actions = parser.add_subparsers(dest="action", required=True)
        importing = actions.add_parser("import", help="add all of the files' rows, or none")
        importing.add_argument("files", nargs="+", type=Path, metavar="FILE")
        importing.add_argument("--gpu-type", help="a Zeus file's GPU, if its name does not tell")
        importing.add_argument(
            "--create-projects", action="store_true", help="create those that the files name"
        )
        add_decimal_mark(importing)
        exporting = actions.add_parser("export", help="write the measured and imported rows")
        exporting.add_argument("--format", choices=FORMATS, default="csv")
        exporting.add_argument("--output", type=Path, help="default: standard output")
        _add_filters(actions.add_parser("rows", help="list rows with their ids, oldest first"))
        removing = actions.add_parser("remove", help="remove these rows, or all that match")
        removing.add_argument("ids", nargs="*", type=int, metavar="ID")
        _add_filters(removing)
        removing.add_argument("--yes", action="store_true", help="do not ask before many rows go")
        correcting = actions.add_parser("correct", help="give a row another speed or draw")
        correcting.add_argument("id", type=int)
        correcting.add_argument("--throughput", type=float, help="in its unit; 0: it does not run")
        correcting.add_argument("--power-w", type=float, help="one GPU's draw")

    def handle(self, *args: Any, action: str, **options: Any) -> None:
        if action == "import":
            self.import_files(options["files"], options)
        elif action == "export":
            self.export(options["format"], options["output"])
        elif action == "rows":
            for row in search.rows(None, **_filters(options)).order_by("pk").iterator():
                self.stdout.write(corrections.described(row))
        elif action == "remove":
            self.remove(options["ids"], _filters(options), options["yes"])
        else:
            figures = {name: options[name] for name in corrections.FIGURES}
            given = {name: value for name, value in figures.items() if value is not None}
            self.stdout.write(
                corrections.described(corrections.correct(None, options["id"], given))
            )

    def remove(self, ids: list[int], filters: dict[str, Any], is_sure: bool) -> None:
        if bool(ids) == any(filters.values()):
            raise InputError(
                "give either the rows' ids, or --search, --gpu-type, --source or --job"
            )
        if not ids:
            ids = list(search.rows(None, **filters).values_list("pk", flat=True))
            count = corrections.counted(len(ids))
            if ids and not is_sure and not agrees(f"Remove {count}?", unattended=False):
                raise InputError(f"nothing was removed: add --yes to remove {count}")
        self.stdout.write(f"Removed {corrections.counted(corrections.remove(None, ids))}.")

    def import_files(self, paths: list[Path], options: dict[str, Any]) -> None:
        observations = []
        for path in paths:
            rows = read_catalog(path, options["gpu_type"], options["decimal_mark"])
            tell(f"{path}: {corrections.counted(len(rows))}")
            observations += rows
        try:
            result = transfer.add(None, paths, observations, options["create_projects"])
        except UnknownProjectsError as refusal:
            if not agrees(f"{capfirst(str(refusal))}. Create what is missing?", unattended=False):
                raise InputError(f"{refusal}. Correct the file, or add --create-projects") from None
            result = transfer.add(None, paths, observations, create_projects=True)
        self.stdout.write(transfer.outcome(result))

    def export(self, format: str, output: Path | None) -> None:
        export = transfer.export(None, format)
        if output:
            output.write_bytes(export.content)
        else:
            sys.stdout.buffer.write(export.content)
        if export.left_out:
            rows = corrections.counted(export.left_out)
            tell(f"Left out {rows} that the {format} format cannot hold.")


def _add_filters(parser: CommandParser) -> None:
    parser.add_argument("--search", default="", help="words of the workload's or project's name")
    parser.add_argument("--gpu-type", default="")
    parser.add_argument("--source", default="", choices=search.SOURCES)
    parser.add_argument("--job", type=int, help="the id of the job that they were measured on")


def _filters(options: dict[str, Any]) -> dict[str, Any]:
    return {name: options[name] for name in ("search", "gpu_type", "source", "job")}
