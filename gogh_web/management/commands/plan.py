"""`gogh-server plan`: what to buy or rent. With files for everything it opens no database."""

import json
import sys
from argparse import ArgumentParser
from pathlib import Path
from typing import Any

from django.conf import settings
from django.core.management import BaseCommand
from django.urls import reverse
from django.utils import timezone

from gogh_web.management.base import SiteCommand, tell
from gogh_web.management.decimal_mark import add_decimal_mark
from gogh_web.management.settable import refusals_by_flag
from gogh_web.planning import saving
from gogh_web.planning.inputs import THE_SITE, Inputs, Options, TextFile
from gogh_web.planning.requests import OptionsRequest, printable
from scheduler.formats.text_files import read_text
from scheduler.planning.report import as_text

_DEFAULTS = Options(budget=0)
# By the option that it sets: a flag, what it takes, and its help.
_FLAGS = {
    "budget": ("--budget", "N", "in the price list's currency"),
    "owned": ("--owned", "TYPE=COUNT,...", f"GPUs already owned; `{THE_SITE}` is the site's nodes"),
    "power_limit_w": ("--power-limit", "WATTS", "for all GPUs and servers, owned or bought"),
    "electricity_price": ("--electricity-price", "N", "of a kWh (default: the site's tariff)"),
    "horizon_years": ("--horizon", "YEARS", "for the total cost"),
    "demand": ("--demand", "FACTOR", "the jobs arrive this many times as often"),
    "days": ("--days", "N", "of the site's history, with no --trace"),
    "replay_jobs": ("--replay-jobs", "N", "the most jobs that go through the simulator"),
    "speed_price_w": ("--speed-price", "WATTS", "lower saves energy, higher runs jobs faster"),
    "seed": ("--seed", "N", "of every random choice"),
}


class Command(SiteCommand):
    help = "Find which GPUs and servers to buy or rent for a budget, by replaying a workload."

    def add_arguments(self, parser: ArgumentParser) -> None:
        add = parser.add_argument_group("what to plan from").add_argument
        add("--prices", required=True, type=Path, metavar="FILE", help="Price CSV")
        add(
            "--truth",
            type=Path,
            nargs="+",
            action="extend",
            default=[],
            metavar="FILE",
            help="what GPUs do, as Catalog files (default: the site's Catalog)",
        )
        add(
            "--trace",
            type=Path,
            metavar="FILE",
            help="Trace CSV, a Gavel trace or sacct -P output (default: the site's history)",
        )
        add(
            "--estimate-gaps",
            action="store_true",
            help="estimate a workload on the types where --truth has no row of it",
        )
        add_decimal_mark(parser)

        add = parser.add_argument_group("the budget and its terms").add_argument
        for name, (flag, unit, text) in _FLAGS.items():
            if default := getattr(_DEFAULTS, name):
                text += f" (default: {default:g})"
            add(flag, dest=name, required=name == "budget", metavar=unit, help=text)
        add("--hourly", action="store_true", help="rent: the budget and prices are by the hour")

        add = parser.add_argument_group("output").add_argument
        add("--json", action="store_true", help="print JSON in place of the report")
        add(
            "--save",
            nargs="?",
            const="",
            metavar="NAME",
            help="keep the plan on the site, where it can be opened and its hints adopted",
        )

    def execute(self, *args: Any, **options: Any) -> str | None:
        inputs = _inputs(options)
        on_site = inputs.needs_site or options["save"] is not None
        execute = SiteCommand.execute if on_site else BaseCommand.execute
        return execute(self, *args, inputs=inputs, on_site=on_site, **options)

    def handle(self, *args: Any, inputs: Inputs, on_site: bool, **options: Any) -> None:
        # Neither --help nor a mistyped option should wait for the solver to load.
        from gogh_web.planning import answering

        document = answering.document(inputs, _Progress(), timezone.now() if on_site else None)
        self.stdout.write(json.dumps(document, indent=2) if options["json"] else as_text(document))
        if options["save"] is not None:
            plan = saving.save_answered(printable(options["save"]), _by_name(inputs), document)
            tell(f"Saved as {plan}: {settings.PUBLIC_URL}{reverse('plan', args=[plan.pk])}")


class _Progress:
    """Prints each step once, and the first only to a terminal, so that a refusal is one line."""

    def __init__(self) -> None:
        self._step = ""

    def __call__(self, share: float, step: str) -> None:
        if step != self._step and (share or sys.stderr.isatty()):
            self._step = step
            tell(f"{share:4.0%} {step}")


def _inputs(options: dict[str, Any]) -> Inputs:
    given = {name: options[name] for name in OptionsRequest().get_fields()}
    request = OptionsRequest(data={name: text for name, text in given.items() if text is not None})
    with refusals_by_flag(lambda name: _FLAGS[name][0]):
        request.is_valid(raise_exception=True)
        prices = _file(options["prices"])
        request.check_currencies(prices.as_prices(options["decimal_mark"]).currency)
    trace = _file(options["trace"]) if options["trace"] else None
    truth = [_file(path) for path in options["truth"]]
    return Inputs(request.as_options(), prices, truth, trace)


def _file(path: Path) -> TextFile:
    return TextFile(str(path), read_text(path))


def _by_name(inputs: Inputs) -> Inputs:
    """As if the files had been uploaded."""

    def named(file: TextFile) -> TextFile:
        return TextFile(printable(Path(file.name).name), file.text)

    truth = [named(file) for file in inputs.truth]
    return Inputs(inputs.options, named(inputs.prices), truth, inputs.trace and named(inputs.trace))
