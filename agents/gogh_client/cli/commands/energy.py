"""`gogh energy`"""

from __future__ import annotations

import os
from argparse import Namespace
from collections.abc import Iterator
from functools import partial
from urllib.parse import quote

from gogh_client.api.transport import Document
from gogh_client.cli import figures, terminal
from gogh_client.cli.errors import UsageError
from gogh_client.cli.server import Server
from gogh_common import quantities
from gogh_common.quantities import KWH_J

CSV_TIMEOUT_S = 300.0

_PARTS = ("jobs_energy_j", "idle_energy_j", "foreign_energy_j")


def energy(options: Namespace) -> None:
    if options.csv and options.json:
        raise UsageError("Give --csv or --json, not both.")
    if options.project and options.by not in (None, "user", "job", "band"):
        raise UsageError("A project's energy is --by user, job or band.")
    server = Server()
    period = {name: getattr(options, name) for name in ("since", "until", "month")}
    by = options.by or ("user" if options.project else "project")
    if options.csv:
        server.timeout_s = CSV_TIMEOUT_S
        terminal.print_text(_csv(server, by, options.project, period))
        return
    project = options.project and quote(options.project, safe="", errors="replace")
    report = server.get(f"energy/projects/{project}/" if project else "energy/", **period)
    lines = _lines(report, by if options.by or project else None)
    terminal.print_result(options.json, report, lines)


def _csv(server: Server, by: str, project: str | None, period: Document) -> str:
    text = server.get_csv("energy/csv/", by=by, project=project, **period)
    return text.replace("\r\n", "\n") if os.isatty(terminal.STDOUT) else text


def _lines(report: Document, by: str | None) -> Iterator[str]:
    # A project's bill is its own totals.
    totals = report.get("totals", report)
    whose = f" of project {report['project']}" if "project" in report else ""
    if totals["total"]["energy_j"]:
        kind = "Simulated" if report["simulated"] else "Measured"
        yield from (f"{kind} GPU energy{whose} {_period(report, totals)}", "")
        # One unit throughout.
        like_j = KWH_J if by else totals["total"]["energy_j"]
        yield from _breakdown(report, by, totals["total"]) if by else _summary(report, like_j)
        yield from ("", *_bill(totals, like_j), _hosts(report, like_j))
    else:
        yield f"No energy{whose} was metered {_period(report, totals)}."
    yield from _sleep(report.get("sleep") or {})
    for field, cause in (("unmetered", "had no reading"), ("unreported", "is yet to be reported")):
        if gpu_s := totals.get(f"{field}_gpu_s"):
            yield f"{quantities.duration(gpu_s)} of GPU time {cause}. Its energy is unknown."
    for one in report["corrections"]:
        yield (
            f"The tariff was corrected on {one['corrected_at'][:10]}, "
            f"from {one['old_terms']} to {one['new_terms']}. {one['reason']}"
        ).rstrip()


def _sleep(figures: Document) -> Iterator[str]:
    for time_key, energy_key, slept, saved in (
        ("asleep_node_s", "saved_j", "slept", "saved"),
        ("could_sleep_node_s", "could_save_j", "could have slept", "would have saved"),
    ):
        if figures.get(time_key):
            span, amount = (
                quantities.duration(figures[time_key]),
                quantities.energy(figures[energy_key]),
            )
            yield f"Nodes {slept} for {span}, which {saved} about {amount} (modelled)."


def _period(report: Document, totals: Document) -> str:
    """The server writes its times in the site's zone."""
    ends = [totals.get(f"counted_{end}") or report[end] for end in ("since", "until")]
    since, until = (end[:19].replace("T", " ") for end in ends)
    return f"from {since} to {until} ({report['time_zone']})"


def _summary(report: Document, like_j: float) -> Iterator[str]:
    rows = [_type_row(part["gpu_type"], part, like_j) for part in report["by_gpu_type"]]
    headings = ["GPU TYPE", "JOBS", "IDLE", "FOREIGN", "TOTAL"]
    yield from terminal.table([headings, *rows, _type_row("all", report, like_j)])
    if projects := report["by_project"]:
        rows = [
            [part["project"], quantities.energy(part["jobs_energy_j"], like_j)] for part in projects
        ]
        yield from ("", *terminal.table([["PROJECT", "JOBS"], *rows]))
    if accounts := report["by_unix_user"]:
        headings = ["UNIX USER", "FOREIGN", "OF WHICH A MODELLED SPLIT"]
        rows = [_account_row(part, like_j) for part in accounts]
        yield from ("", *terminal.table([headings, *rows]))


def _account_row(part: Document, like_j: float) -> list[str]:
    modelled_j = part["modelled_energy_j"]
    modelled = quantities.energy(modelled_j, like_j) if modelled_j else "-"
    return [part["name"], quantities.energy(part["energy_j"], like_j), modelled]


def _type_row(label: str, record: Document, like_j: float) -> list[str]:
    parts_j = [record[part] for part in _PARTS]
    if not any(parts_j):
        # A card that is switched on draws something, so this type gave no reading.
        return [label, *[quantities.UNKNOWN] * 4]
    return [label, *(quantities.energy(part_j, like_j) for part_j in [*parts_j, sum(parts_j)])]


def _breakdown(report: Document, by: str, total: Document) -> Iterator[str]:
    rows = report[by.replace("-", "_") + "s"]
    headings = [by.replace("-", " ").upper(), "KWH", "COST", "CO2 KG"]
    cells = [[_name(row, by), *_amount_cells(row["amount"], total)] for row in rows]
    yield from terminal.table([headings, *cells, ["total", *_amount_cells(total, total)]])
    if by == "job" and any(row["kind"] == "others" for row in rows):
        yield from ("", "--csv names every job that you may see.")


def _name(row: Document, by: str) -> str:
    if by == "job" and row["id"]:
        return f"{row['id']} {terminal.shortened(row['name'], 40)} ({row['user']})"
    return row["name"]


def _amount_cells(amount: Document, total: Document) -> list[str]:
    if not amount["energy_j"]:
        return [quantities.UNKNOWN] * 3
    energy_kwh, co2_kg = amount["energy_j"] / KWH_J, amount["co2_kg"]
    return [
        f"{energy_kwh:,.{_places(total['energy_j'] / KWH_J, 3)}f}",
        _cost(amount, total),
        quantities.UNKNOWN if co2_kg is None else f"{co2_kg:,.{_places(total['co2_kg'], 3)}f}",
    ]


def _cost(amount: Document, total: Document) -> str:
    places = _places(min((cost["amount"] for cost in total["costs"]), default=0), 2)
    sums = (f"{cost['amount']:,.{places}f} {cost['currency']}" for cost in amount["costs"])
    return " + ".join(sums) or "unpriced"


def _places(total: float, usual: int) -> int:
    return usual if total >= 1 else 6


def _bill(totals: Document, like_j: float) -> Iterator[str]:
    total, write = totals["total"], partial(quantities.energy, like_j=like_j)
    if not total["costs"]:
        yield "No tariff covers this period, so cost and CO2 are unknown."
    else:
        co2 = quantities.quantity(total["co2_kg"], "kg")
        overhead = f", with {write(total['overhead_j'])} of overhead by the PUE"
        yield f"Cost {_cost(total, total)} and CO2 {co2}{overhead if total['overhead_j'] else ''}."
        if total["unpriced_j"]:
            yield f"{write(total['unpriced_j'])} is unpriced: it had no tariff."
        if total["co2_kg"] is not None and total["no_co2_j"]:
            yield f"CO2 leaves out {write(total['no_co2_j'])} with no carbon intensity."
    if saving := totals["saving"]:
        saved_j = saving["amount"]["energy_j"]
        change = f"{write(abs(saved_j))} {'less' if saved_j >= 0 else 'more'}"
        share = f"{saving['compared_share']:.0%} of the jobs' energy"
        yield f"Estimated: {change} than default placement, over {share}."
        yield f"Probably {quantities.saving_range(saving['low_j'], saving['high_j'], like_j)}."


def _hosts(report: Document, like_j: float) -> str:
    if not (host := report.get("host")):
        return "Only the GPU boards are covered."
    nodes = f"{host['nodes']} of {figures.counted(host['of_nodes'], 'node')}"
    used = quantities.energy(host["energy_j"], like_j)
    return f"Not in these totals: {used} in processors and memory, on {nodes}."
