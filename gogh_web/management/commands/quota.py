"""`gogh-server quota`"""

import json
from dataclasses import asdict
from typing import Any

from django.core.management import CommandParser
from rest_framework.exceptions import NotFound

from gogh_web.allocation import fair_shares
from gogh_web.management.base import SiteCommand
from gogh_web.management.settable import add_options, given, refusals_by_flag, shown
from gogh_web.operations import allowances
from scheduler.allocation.model.snapshot import AccountKey
from scheduler.errors import InputError
from scheduler.text_tables import table

_OPTIONS = {
    "max_gpus": ("N|none", "the most GPUs at once; a shared one counts half"),
    "shares": ("N", "its weight in fair share (default: 1)"),
    "max_priority": ("N", "the highest priority that its jobs may be given (default: 0)"),
}


class Command(SiteCommand):
    help = "Show users' and projects' quotas, shares and use, after any change to one of them."

    def add_arguments(self, parser: CommandParser) -> None:
        whose = parser.add_mutually_exclusive_group()
        whose.add_argument("--user", metavar="NAME", help="the user to change")
        whose.add_argument("--project", metavar="NAME", help="the project to change")
        add_options(parser, _OPTIONS)

    def handle(self, *args: Any, **options: Any) -> None:
        keys = [AccountKey(kind, options[kind]) for kind in ("user", "project") if options[kind]]
        changes = given(options, _OPTIONS, may_be_none="max_gpus")
        if bool(keys) != bool(changes):
            raise InputError("give --user or --project with --max-gpus, --shares or --max-priority")
        for key in keys:
            try:
                with refusals_by_flag():
                    allowances.change(None, key, changes)
            except NotFound:
                raise InputError(f"there is no {key.kind} named {key.name!r}") from None
        shares = fair_shares.shares_seen_by(None)
        self.stdout.write(json.dumps(asdict(shares)) if options["json"] else _table(shares))


def _table(shares: fair_shares.Shares) -> str:
    header = ["kind", "name", "max GPUs", "shares", "max priority", "GPUs now", "GPU-hours"]
    rows = [
        [
            kind,
            row.name,
            *map(shown, (row.max_gpus, row.shares, row.max_priority, row.gpus_in_use)),
            f"{row.usage_gpu_h:.2f}",
        ]
        for kind, own in (("project", shares.projects), ("user", shares.users))
        for row in own
    ]
    return table(header, rows, text_columns=2)
