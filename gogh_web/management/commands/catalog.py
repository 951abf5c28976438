"""`gogh-server catalog`"""

import sys
from pathlib import Path
from typing import Any

from django.core.management import CommandParser

from gogh_web.catalog import transfer
from gogh_web.management.base import SiteCommand, tell
from gogh_web.management.decimal_mark import add_decimal_mark
from scheduler.formats.catalog_files import FORMATS, read_catalog


class Command(SiteCommand):
    help = "Import and export the Catalog: Catalog CSV, Gavel JSON or Zeus CSV."

    def add_arguments(self, parser: CommandParser) -> None:
        actions = parser.add_subparsers(dest="action", required=True)
        importing = actions.add_parser("import", help="add all of the files' rows, or none")
        importing.add_argument("files", nargs="+", type=Path, metavar="FILE")
        importing.add_argument("--gpu-type", help="a Zeus file's GPU, if its name does not tell")
        add_decimal_mark(importing)
        exporting = actions.add_parser("export", help="write the measured and imported rows")
        exporting.add_argument("--format", choices=FORMATS, default="csv")
        exporting.add_argument("--output", type=Path, help="default: standard output")

    def handle(self, *args: Any, action: str, **options: Any) -> None:
        if action == "import":
            self.import_files(options["files"], options["gpu_type"], options["decimal_mark"])
        else:
            self.export(options["format"], options["output"])

    def import_files(self, paths: list[Path], gpu_type: str | None, decimal_mark: str) -> None:
        observations = []
        for path in paths:
            rows = read_catalog(path, gpu_type, decimal_mark)
            tell(f"{path}: {len(rows)} rows")
            observations += rows
        self.stdout.write(transfer.outcome(transfer.add(None, paths, observations)))

    def export(self, format: str, output: Path | None) -> None:
        export = transfer.export(None, format)
        if output:
            output.write_bytes(export.content)
        else:
            sys.stdout.buffer.write(export.content)
        if export.left_out:
            tell(f"Left out {export.left_out} rows that the {format} format cannot hold.")
