"""`gogh shares` and `gogh audit`."""

from __future__ import annotations

from argparse import Namespace
from urllib.parse import quote

from gogh_client.api.transport import Document
from gogh_client.cli import figures, terminal
from gogh_client.cli.commands import listing
from gogh_client.cli.errors import CommandError, UsageError
from gogh_client.cli.server import Server
from gogh_common import quantities

_SETTINGS = ("shares", "max_gpus", "max_priority")
_SHARE_HEADINGS = ("SHARES", "FAIR", "USED", "GPU HOURS", "GPUS NOW", "MAX GPUS", "MAX PRIORITY")


def shares(options: Namespace) -> None:
    kind, name = ("users", options.user) if options.user else ("projects", options.project)
    change = {field: getattr(options, field) for field in _SETTINGS if field in options}
    if change and not name:
        raise UsageError("Say whose to set, with --user or --project.")
    server = Server(sources={"max_gpus": "--max-gpus"})
    if change:
        server.patch(f"shares/{kind}/{quote(name, safe='', errors='replace')}/", change)
    report = server.get("shares/")
    if name:
        rows = [row for row in report[kind] if row["name"] == name]
        if not rows:
            raise CommandError(f"There is no {kind[:-1]} {name}, or it is not yours to see.")
        report = {**report, "users": [], "projects": [], kind: rows}
    if options.json:
        terminal.print_json(report)
        return
    for heading, rows in (("USER", report["users"]), ("PROJECT", report["projects"])):
        if rows:
            table = terminal.table([[heading, *_SHARE_HEADINGS], *map(_share_row, rows)])
            terminal.print_lines([*table, ""])
    half_life = quantities.duration(report["half_life_s"])
    terminal.print_lines([f"Past use counts half as much after {half_life}."])


def audit(options: Namespace) -> None:
    limit = listing.limit_of(options)
    names = ("actor", "action", "subject", "since", "until")
    filters = {name: getattr(options, name) for name in names}
    entries, count = Server().listing("audit/", None, limit, **filters)
    if options.json:
        terminal.print_json(entries)
    elif entries:
        headings = ["WHEN", "WHO", "ACTION", "SUBJECT", "DETAIL"]
        terminal.print_lines(terminal.table([headings, *map(_audit_row, entries)]))
        if 0 < limit < count:
            terminal.note(f"These are the newest {len(entries)} of {count}. --limit 0 lists all.")
    else:
        terminal.note("No entry matches." if any(filters.values()) else "There are no entries yet.")


def _share_row(row: Document) -> list[str]:
    limits = (row["max_gpus"], row["max_priority"])
    return [
        row["name"],
        quantities.number(row["shares"]),
        *(_percent(row[field]) for field in ("fair_fraction", "used_fraction")),
        quantities.number(round(row["usage_gpu_h"], 2)),
        quantities.number(row["gpus_in_use"]),
        *("-" if most is None else quantities.number(most) for most in limits),
    ]


def _percent(fraction: float | None) -> str:
    return "-" if fraction is None else f"{fraction:.0%}"


def _audit_row(entry: Document) -> list[str]:
    texts = [entry[field] or "-" for field in ("actor", "action", "subject", "detail")]
    return [figures.local_time(entry["at"]), *texts]
