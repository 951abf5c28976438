"""What a run has found so far, as a JSON document and as text."""

import dataclasses
import os
import platform
from dataclasses import dataclass, field
from typing import Any

from benchmarks.real_gpu_run import comparisons
from benchmarks.real_gpu_run.trials import Run
from gogh_agent.devices.ownership import sees_host_pids
from gogh_common.protocol import GpuReport, Report
from scheduler.text_tables import table

NOT_REAL = "NOTHING WAS MEASURED ON A REAL GPU"
_TITLES = {
    "energy": "Energy: the agent's meter against power read 20 times a second",
    "speed": "Speed as the loader starves the card: the job's clock, its log and the counters",
    "memory": "Peak GPU memory",
    "sharing": "The power of a shared card",
}
# A sound card can lack these.
_NOT_READINGS = ("min_power_limit_w", "socket")


@dataclass
class Results:
    """`notes` says what failed or was left out. `readings` is as in `Runner`."""

    on_cpu: bool
    torch: dict[str, Any] = field(default_factory=dict)
    gpu: GpuReport | None = None
    reports: list[Report] = field(default_factory=list)
    readings: dict[str, dict[str, Any]] = field(default_factory=dict)
    runs: list[Run] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    def document(self) -> dict[str, Any]:
        runs, readings, gpu = list(self.runs), dict(self.readings), self.gpu
        uuid = gpu and gpu.uuid
        reports = list(self.reports)
        seen = [one for report in reports for one in report.gpus if one.uuid == uuid]
        # The driver may list a job's process for a moment after the job has ended.
        busy = [report for report in reports if any(not one.ending for one in report.attempts)]
        held = [one for report in busy for one in report.gpus if one.uuid == uuid]
        failures = [f"{run.job} failed: {run.failure}" for run in runs if run.failure]
        if foreign := sum(bool(one.foreign_processes) for one in held):
            failures.append(f"The agent saw foreign use in {foreign} of {len(held)} reports.")
        return {
            "real_gpu": not self.on_cpu and any(not run.failure for run in runs),
            "card": gpu and gpu.name,
            "driver": readings.get("idle", {}).get("driver"),
            "torch": self.torch,
            "machine": {
                "python": platform.python_version(),
                "kernel": platform.release(),
                "root": os.geteuid() == 0,
                "sees_host_pids": sees_host_pids(),
            },
            "missing": _missing(seen, readings, runs),
            "notes": failures + self.notes,
            "energy": comparisons.energy(runs),
            "speed": comparisons.speed(runs),
            "memory": comparisons.memory(runs),
            "sharing": comparisons.sharing(runs, gpu.name) if gpu else [],
            "readings": readings,
            "runs": [dataclasses.asdict(run) for run in runs],
            "card_reports": [dataclasses.asdict(one) for one in seen],
        }


def _missing(
    seen: list[GpuReport], readings: dict[str, dict[str, Any]], runs: list[Run]
) -> list[str]:
    """The agent's readings that never had a value, then the driver's calls that always failed."""
    names = [each.name for each in dataclasses.fields(GpuReport) if each.name not in _NOT_READINGS]
    missing = [name for name in names if seen and all(getattr(one, name) is None for one in seen)]
    if runs and not any(run.report.peak_gpu_memory_gb for run in runs):
        missing.append("peak_gpu_memory_gb")
    for name in readings.get("idle", ()):
        answers = [during[name] for during in readings.values()]
        if all(isinstance(answer, dict) for answer in answers):
            missing.append(f"{name} ({answers[-1]['error']})")
    return missing


def as_text(document: dict[str, Any]) -> str:
    driver = document["driver"] if isinstance(document["driver"], str) else "unknown"
    if document["real_gpu"]:
        heading = f"Measured on {document['card']}, driver {driver}"
        heading += f", torch {document['torch']['torch']}."
    else:
        heading = f"{NOT_REAL}: no job trained on one."
    sections = [heading]
    for name, title in _TITLES.items():
        if rows := document[name]:
            cells = [[_cell(value) for value in row.values()] for row in rows]
            sections.append(f"{title}\n{table(list(rows[0]), cells, 1)}")
    if document["card"]:
        sections.append(f"Missing readings: {'; '.join(document['missing']) or 'none'}.")
    return "\n\n".join(sections + document["notes"])


def _cell(value: str | float | None) -> str:
    if value is None or isinstance(value, str):
        return value or "-"
    return f"{value:.0f}" if abs(value) >= 1000 else f"{value:.2f}"
