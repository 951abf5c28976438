"""`gogh-server evaluate`: how well the estimators do on a Catalog, with no database."""

from argparse import ArgumentParser
from pathlib import Path
from typing import Any

from django.core.management.base import BaseCommand

from gogh_web.management.decimal_mark import add_decimal_mark
from scheduler.errors import InputError
from scheduler.estimation.row_filter import usable_rows
from scheduler.formats.catalog_files import read_catalogs


class Command(BaseCommand):
    help = "Hold out parts of a Catalog, and compare P1 and P2 with a nearest neighbour on them."
    requires_system_checks = []

    def add_arguments(self, parser: ArgumentParser) -> None:
        formats = "Catalog CSV, Gavel JSON or Zeus CSV"
        parser.add_argument("files", metavar="FILE", type=Path, nargs="*", help=formats)
        parser.add_argument(
            "--catalog",
            metavar="FILE",
            type=Path,
            action="append",
            default=[],
            help="the same as FILE, spelt as in predict",
        )
        parser.add_argument("--plot", type=Path, metavar="HTML", help="write a plot to this file")
        parser.add_argument(
            "--folds",
            type=int,
            default=4,
            metavar="N",
            help="at most this many for each way of holding out; each trains anew (default: 4)",
        )
        parser.add_argument("--seeds", type=int, default=1, metavar="N", help="(default: 1)")
        parser.add_argument("--one-gpu", action="store_true", help="use only one-GPU rows")
        add_decimal_mark(parser)

    def handle(self, *args: Any, **options: Any) -> None:
        paths, plot = options["files"] + options["catalog"], options["plot"]
        if not paths:
            raise InputError("name a file to evaluate on (`catalog export` writes the live one)")
        if options["folds"] < 2 or options["seeds"] < 1:
            raise InputError("--folds must be at least 2, and --seeds at least 1")
        if plot and (plot.is_dir() or not plot.parent.is_dir()):
            raise InputError(f"{plot}: the plot needs a file name in a folder that exists")
        rows = usable_rows(read_catalogs(paths, options["decimal_mark"]))
        rows = [row for row in rows if row.setting.gpus == 1 or not options["one_gpu"]]

        from scheduler.estimation.evaluation import report
        from scheduler.estimation.evaluation.scoring import evaluate

        seeds = range(options["seeds"])
        results = evaluate(rows, seeds=seeds, most_folds=options["folds"], show_progress=True)
        if not results:
            raise InputError("too few rows to hold any out: two workloads or GPU types are needed")
        units = {row.unit for row in rows if row.throughput}
        self.stdout.write(report.as_text(results, units.pop() if len(units) == 1 else "work"))
        if plot:
            plot.write_text(report.as_html(results), encoding="utf-8")
            self.stderr.write(f"Wrote {plot}", style_func=str)
