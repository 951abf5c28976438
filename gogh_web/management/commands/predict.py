"""`gogh-server predict`: estimates for a file of settings, with no database."""

import io
import sys
from argparse import ArgumentParser
from dataclasses import replace
from pathlib import Path
from typing import Any

from django.core.management.base import BaseCommand

from gogh_web.management.decimal_mark import add_decimal_mark
from scheduler.catalog import Observation, Source
from scheduler.estimation.row_filter import RowFilter, on_its_host
from scheduler.formats.catalog_csv import read_queries, write_answers
from scheduler.formats.catalog_files import read_catalogs

COLUMNS = ("throughput", "low", "high", "power_w")
DETAILS = ("power_low_w", "power_high_w", "fit_probability", "unit", "source")


class Command(BaseCommand):
    help = "Fine-tune on a Catalog, refine with newer rows, and estimate the settings in QUERY."
    requires_system_checks = []

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument("query", metavar="QUERY", type=Path, help="Catalog CSV of settings")
        parser.add_argument(
            "--catalog",
            type=Path,
            action="append",
            default=[],
            metavar="FILE",
            help="rows to train on: Catalog CSV, Gavel JSON or Zeus CSV (may be repeated)",
        )
        parser.add_argument(
            "--observed",
            type=Path,
            action="append",
            default=[],
            metavar="FILE",
            help="newer rows that refine the estimates (may be repeated)",
        )
        parser.add_argument("--details", action="store_true", help=f"add {', '.join(DETAILS)}")
        parser.add_argument("--seed", type=int, default=0, help="for training (default: 0)")
        add_decimal_mark(parser)

    def handle(self, *args: Any, **options: Any) -> None:
        mark = options["decimal_mark"]
        catalog = read_catalogs(options["catalog"], mark)
        observed = read_catalogs(options["observed"], mark)
        queries = read_queries(options["query"], mark)

        from scheduler.estimation.estimator import Estimator
        from scheduler.estimation.training.fitting import train_apart

        row_filter = RowFilter(catalog)
        asked = {"", *(query.setting.workload.scope for query in queries.rows)}
        relevant = [row for row in row_filter.passed if row.setting.workload.scope in asked]
        estimator = Estimator(train_apart(relevant, options["seed"]), row_filter.passed)
        row_filter.add(estimator, [_as_measured(row) for row in observed])
        settings = [query.setting for query in queries.rows]
        on_ample_hosts = row_filter.estimates(estimator).estimate(settings)
        estimates = [
            on_its_host(estimate, setting, row_filter.profiles)
            for setting, estimate in zip(settings, on_ample_hosts, strict=True)
        ]
        columns = COLUMNS + DETAILS if options["details"] else COLUMNS
        answers = [
            {column: _rounded(getattr(each, column)) for column in columns} for each in estimates
        ]
        # The answer is a file like the query, so it is UTF-8 whatever the terminal's locale.
        if isinstance(sys.stdout, io.TextIOWrapper):
            sys.stdout.reconfigure(encoding="utf-8")
        write_answers(queries, columns, answers, options.get("stdout") or sys.stdout)


def _as_measured(row: Observation) -> Observation:
    return replace(row, source=Source.MEASURED) if row.source is Source.IMPORTED else row


def _rounded(value: float | str) -> float | str:
    """Drop the last digits, which are rounding errors from working in logarithms."""
    return value if isinstance(value, str) else float(f"{value:.10g}")
