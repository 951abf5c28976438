"""`gogh estimate`: where a job would run, and what it would take on each GPU type."""

from __future__ import annotations

from argparse import Namespace
from collections.abc import Iterator

from gogh_client.api.transport import Document
from gogh_client.cli import figures, job_request, terminal
from gogh_client.cli.errors import UsageError
from gogh_client.cli.server import Server
from gogh_common import quantities

# Below this chance of running, a table that did not mention it would mislead.
SURE_TO_FIT = 0.9
# What the speeds of a workload with no measurement rest on, by their source.
GUESSES = {"p1": "other workloads", "prior": "the GPUs' specifications"}


def estimate(options: Namespace) -> None:
    request = job_request.for_estimate(options)
    if not request.get("command") and not request.get("model"):
        raise UsageError("Give a command or --model, as in `gogh estimate -- python train.py`.")
    answer = Server(sources=options.sources).post("estimate/", request)
    terminal.print_result(options.json, answer, _lines(answer))


def _lines(answer: Document) -> Iterator[str]:
    outlooks = answer["gpu_types"]
    if not answer["gpus"]:
        yield "A job with no GPU has no speed or energy to estimate."
        return
    if not outlooks:
        yield "The cluster has no GPUs yet, so there is nothing to estimate."
        return
    kind = "simulated GPU" if answer["simulated"] else "GPU"
    gpus = figures.counted(outlooks[0]["gpus"], kind)
    work = (
        f", for {answer['total_work']:,.0f} {outlooks[0]['unit']}" if answer["total_work"] else ""
    )
    yield f"{figures.workload(answer)}, on {gpus}{work}"
    if answer["gpu_type"]:
        yield _choice(outlooks[0], answer["starts_now"])
    yield ""

    energies_kwh = [each["energy_kwh"]["expected"] for each in outlooks if each["energy_kwh"]]
    unit = quantities.energy_unit(energies_kwh[0] * quantities.KWH_J) if energies_kwh else None
    totals = ["DURATION", f"ENERGY ({unit[0]})"] if unit else []
    headings = ["TYPE", "POWER LIMIT", *totals, "SPEED", "WATTS PER GPU", "SOURCE OF SPEED"]
    rows = (_row(outlook, answer, unit[1] if unit else None) for outlook in outlooks)
    yield from terminal.table([headings, *rows])
    yield from ("", *_remarks(answer))


def _choice(outlook: Document, starts_now: bool) -> str:
    where = outlook["gpu_type"]
    if outlook["power_limit_w"]:
        where += f", limited to {quantities.quantity(outlook['power_limit_w'], 'W')}"
    if outlook["trial_limit_w"]:
        where += f", after a short trial at {quantities.quantity(outlook['trial_limit_w'], 'W')}"
    if outlook["shares_gpu"]:
        where += ", beside another job"
    if starts_now:
        return f"It would start now on {where}."
    return f"It would not start at once. Its best GPU type is {where}."


def _row(outlook: Document, answer: Document, unit_j: float | None) -> list[str]:
    """With no `unit_j` for its energy, the table has no totals."""
    source = figures.SOURCES.get(outlook["source"]) or outlook["source"]
    count = f" x {outlook['gpus']}" if outlook["gpus"] > 1 else ""
    limit_w = outlook["power_limit_w"]
    cells = [
        outlook["gpu_type"] + count,
        quantities.quantity(limit_w, "W") if limit_w else "default",
    ]
    if not outlook["throughput"]["expected"]:
        return [*cells, *["-"] * (2 if unit_j else 0), "does not run", "-", source]
    if unit_j:
        per_kwh = quantities.KWH_J / unit_j
        cells.append(figures.interval(outlook["duration_s"], quantities.duration))
        cells.append(
            figures.interval(outlook["energy_kwh"], lambda kwh: quantities.number(kwh * per_kwh))
        )
    if outlook["source"] in GUESSES and answer["earlier_runs"]:
        return [*cells, "-", "-", "none was read"]
    speed = f"{figures.interval(outlook['throughput'])} {outlook['unit']}/s"
    return [*cells, speed, figures.interval(outlook["power_w"]), source]


def _remarks(answer: Document) -> Iterator[str]:
    outlooks, runs = answer["gpu_types"], answer["earlier_runs"]
    is_silent = any(outlook["unit"] == figures.TRAFFIC_UNIT for outlook in outlooks)
    yield "Each figure has its 80% interval."
    if runs:
        basis = figures.counted(runs, "earlier run")
        yield f"Duration and energy are estimated from start to end, by {basis}."
    elif any(outlook["duration_s"] for outlook in outlooks):
        yield "Until it has run once, only the intervals allow for start-up and validation."
    elif is_silent:
        yield "Run it once to see duration and energy."
    else:
        yield "Give --total-work STEPS, or run it once, to see duration and energy."
    if not runs and (basis := GUESSES.get(outlooks[0]["source"], "")):
        yield f"This workload was never measured: the figures come from {basis} alone."
    if is_silent:
        yield "It prints no progress, so its speed is the traffic in its GPUs' memory."
    for outlook in outlooks:
        if 0 < outlook["fit_probability"] < SURE_TO_FIT:
            chance = outlook["fit_probability"]
            yield f"Its chance of fitting on {outlook['gpu_type']} is {chance:.0%}."
        if outlook["ruled_out"] and outlook["throughput"]["expected"]:
            yield f"GOGH would not use {outlook['gpu_type']}, which may be too slow or too small."
    if starved := [each["gpu_type"] for each in outlooks if each["held_back"]]:
        yield f"On {', '.join(starved)}, its profile shows that data loading would limit its speed."
