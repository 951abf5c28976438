"""`gogh estimate`: what a job would do on each GPU type."""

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
    plural = "" if answer["gpus"] == 1 else "s"
    work = (
        f", for {answer['total_work']:,.0f} {outlooks[0]['unit']}" if answer["total_work"] else ""
    )
    yield f"{figures.workload(answer)}, alone on {answer['gpus']} {kind}{plural}{work}"
    yield from ("Least energy first, with 80% intervals.", "")

    totals = ["DURATION", "ENERGY (kWh)"] if answer["total_work"] else []
    headings = ["TYPE", "SPEED", "WATTS PER GPU", *totals, "SOURCE"]
    yield from terminal.table([headings, *(_row(outlook, bool(totals)) for outlook in outlooks)])
    if remarks := list(_remarks(answer)):
        yield from ("", *remarks)


def _row(outlook: Document, with_totals: bool) -> list[str]:
    source = figures.SOURCES.get(outlook["source"]) or outlook["source"]
    if not outlook["throughput"]["expected"]:
        return [outlook["gpu_type"], "does not run", *["-"] * (3 if with_totals else 1), source]
    cells = [
        outlook["gpu_type"],
        f"{figures.interval(outlook['throughput'])} {outlook['unit']}/s",
        figures.interval(outlook["power_w"]),
    ]
    if with_totals:
        cells.append(figures.interval(outlook["duration_s"], quantities.duration))
        cells.append(figures.interval(outlook["energy_kwh"]))
    return [*cells, source]


def _remarks(answer: Document) -> Iterator[str]:
    sources = {outlook["source"] for outlook in answer["gpu_types"]}
    for source, basis in (("p1", "other workloads"), ("prior", "the GPUs' specifications")):
        if source in sources:
            yield f"This workload was never measured: the figures come from {basis} alone."
    is_silent = any(outlook["unit"] == figures.TRAFFIC_UNIT for outlook in answer["gpu_types"])
    if is_silent:
        yield "It prints no progress, so its speed is the traffic in its GPUs' memory."
    for outlook in answer["gpu_types"]:
        if 0 < outlook["fit_probability"] < SURE_TO_FIT:
            chance = outlook["fit_probability"]
            yield f"Its chance of fitting on {outlook['gpu_type']} is {chance:.0%}."
    if starved := [each["gpu_type"] for each in answer["gpu_types"] if each["held_back"]]:
        yield f"On {', '.join(starved)}, its profile shows that data loading would limit its speed."
    if not answer["total_work"] and not is_silent:
        yield "Give --total-work STEPS to see duration and energy."
