"""Sends a heartbeat in place of a report that has no news, for as long as the server allows."""

from __future__ import annotations

import math
import time
from dataclasses import replace

from gogh_agent.daemon.server_link import ServerLink
from gogh_common.protocol import (
    SHARED_MEMORY_LIMIT,
    AttemptReport,
    DesiredState,
    GpuReport,
    Heartbeat,
    NewOutput,
    Report,
)

# These change all the time, and can wait. A change in any other field is news.
_GPU_FIGURES = dict.fromkeys(
    [
        "memory_used_gb",
        "utilization_percent",
        "temperature_c",
        "power_w",
        "energy_mj",
        "idle_mj",
        "foreign_mj",
        "unmetered_s",
        "accounts",
        "sm_clock_mhz",
        "memory_clock_mhz",
        "memory_activity_percent",
        "traffic_gb_s",
        "throttle_reasons",
    ]
)
_ATTEMPT_FIGURES = dict.fromkeys(
    [
        "work_done",
        "work_total",
        "throughput",
        "speed_samples",
        "programs",
        "log_size",
        "log_offset",
        "log_base64",
        "held_memory_gb",
        "dataset_gb",
        "series",
        "moved_gb",
        "gpu_memory_gb",
        "idle_s",
        "probe_loss_s",
        "quiet_s",
    ]
)
# It places other jobs by a peak of memory, so it hears of each growth by about this factor.
_PEAK_STEP = 1.05


class Reporter:
    def __init__(self, link: ServerLink) -> None:
        self._link = link
        self._desired = DesiredState(0, [], [])
        self._told: object = None
        self._report_at_s = 0.0

    def exchange(self, report: Report, needs_report: bool) -> DesiredState:
        """The caller `needs_report` when it has heard of a new desired state, or is leaving."""
        # If the exchange fails, the server may or may not have taken it. A report settles that.
        report_at_s, self._report_at_s = self._report_at_s, 0.0
        may_wait = time.monotonic() < report_at_s and not needs_report
        if may_wait and not self._has_news(report) and (desired := self._beat(report)):
            self._report_at_s = report_at_s
            return desired
        self._desired = self._link.exchange(report)
        if self._desired.figures_due_in_s:
            self._told = _facts(report)
            self._report_at_s = time.monotonic() + self._desired.figures_due_in_s
        return self._desired

    def _has_news(self, report: Report) -> bool:
        return any(map(_is_urgent, report.attempts)) or _facts(report) != self._told

    def _beat(self, report: Report) -> DesiredState | None:
        outputs = [
            NewOutput(attempt.key, attempt.log_size, attempt.log_offset, attempt.log_base64)
            for attempt in report.attempts
            if attempt.log_base64
        ]
        heartbeat = Heartbeat(report.state_id, report.sequence, self._desired.revision, outputs)
        if not (reply := self._link.beat(heartbeat)).is_taken:
            return None
        receipts = [
            replace(receipt, log_offset=reply.log_offsets.get(receipt.key, receipt.log_offset))
            for receipt in self._desired.receipts
        ]
        self._desired = replace(self._desired, receipts=receipts, tunnels=[])
        return self._desired


def _is_urgent(attempt: AttemptReport) -> bool:
    """A new speed beside a partner may show that the two must be parted."""
    return bool(attempt.ending) or any(sample.partner for sample in attempt.speed_samples)


def _facts(report: Report) -> object:
    return vars(report) | {
        "sequence": None,
        "host_energy": report.host_energy and report.host_energy.problem,
        "gpus": list(map(_gpu_facts, report.gpus)),
        "attempts": list(map(_attempt_facts, report.attempts)),
    }


def _gpu_facts(gpu: GpuReport) -> object:
    is_full = (gpu.memory_used_gb or 0) >= SHARED_MEMORY_LIMIT * (gpu.memory_total_gb or math.inf)
    return vars(gpu) | _GPU_FIGURES, is_full


def _attempt_facts(attempt: AttemptReport) -> object:
    coarse = {
        "started_ago_s": attempt.started_ago_s is not None,
        "worked_s": attempt.worked_s > 0,
        "energy_mj": set(attempt.energy_mj),
        "peak_gpu_memory_gb": _step(attempt.peak_gpu_memory_gb),
        "peak_memory_gb": _step(attempt.peak_memory_gb),
    }
    return vars(attempt) | _ATTEMPT_FIGURES | coarse


def _step(peak_gb: float | None) -> int:
    return int(math.log(1 + max(0.0, peak_gb or 0.0), _PEAK_STEP))
