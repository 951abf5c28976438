"""`gogh-server audit`"""

import json
from typing import Any

from django.core.management import CommandParser
from django.utils import timezone

from gogh_web.accounts.audit.models import AuditEntry
from gogh_web.accounts.audit.search import AuditFilter
from gogh_web.api.audit import AuditEntrySerializer
from gogh_web.management.base import SiteCommand, positive_integer
from scheduler.errors import InputError


class Command(SiteCommand):
    help = "Print what admins have done, oldest first."

    def add_arguments(self, parser: CommandParser) -> None:
        for name, by in AuditFilter.base_filters.items():
            parser.add_argument(f"--{name}", help=by.extra["help_text"])
        parser.add_argument("--last", type=positive_integer, metavar="N", help="only the latest N")
        parser.add_argument("--json", action="store_true", help="print one JSON object a line")

    def handle(self, *args: Any, **options: Any) -> None:
        search = AuditFilter(options, AuditEntry.objects.all())
        if not search.is_valid():
            causes = (f"--{name}: {errors[0]}" for name, errors in search.errors.items())
            raise InputError(" ".join(causes))
        for entry in reversed(list(search.qs)[: options["last"]]):
            fields = AuditEntrySerializer(entry).data
            self.stdout.write(json.dumps(fields) if options["json"] else _line(entry))


def _line(entry: AuditEntry) -> str:
    at = timezone.localtime(entry.at).isoformat(timespec="seconds")
    return "\t".join(map(_printable, [at, entry.actor, entry.action, entry.subject, entry.detail]))


def _printable(text: str) -> str:
    """So that no text can pass for a further entry, or steer the terminal."""
    return "".join(letter if letter.isprintable() else ascii(letter)[1:-1] for letter in text)
