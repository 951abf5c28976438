"""Lowers GPUs' power limits for their jobs, and restores them.

A limit outlives the process that set it. So a record is saved before a GPU is changed, and kept
until its limit is restored. A limit with no record was set by someone else, and becomes the GPU's
default.
"""

from __future__ import annotations

import contextlib
import dataclasses
import fcntl
import logging
import math
import os
import time
from collections.abc import Container, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import quote

from gogh_agent.devices.backend import Backend, LimitError
from gogh_agent.store.attempt_folder import power_limits_path
from gogh_agent.store.state import GpuLedger, LimitPeriod
from gogh_agent.system import atomic_files
from gogh_agent.system.processes import Boot, current_boot
from gogh_common.protocol import GpuReport

logger = logging.getLogger(__name__)

_RETRY_S = 600.0
_RETRY_AFTER_DISK_ERROR_S = 10.0
# A driver may round a limit.
_TOLERANCE_W = 1.0
_PERIODS_KEPT = 8
_TURNED_OFF = "the agent runs with --no-power-limits"
_FAILURES = (LimitError, OSError, atomic_files.AgentError)


@dataclass(frozen=True)
class LimitRecord:
    """A GPU that was at `default_w`, and may now be at any of `ours_w`."""

    boot: Boot
    uuid: str
    default_w: float
    ours_w: list[float]


class LimitRecords:
    """Makes every change to a GPU's limit, and keeps its record. Use it only inside `locked`."""

    def __init__(self, state_directory: Path, backend: Backend) -> None:
        self._folder = power_limits_path(state_directory)
        self._backend = backend
        self._paths: dict[str, Path] = {}

    @contextlib.contextmanager
    def locked(self) -> Iterator[None]:
        """Supervisors restore limits while the agent is down, and it may restart meanwhile."""
        self._folder.mkdir(mode=0o700, exist_ok=True)
        descriptor = os.open(self._folder, os.O_RDONLY)
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX)
            yield
        finally:
            os.close(descriptor)

    def find(self, uuid: str, limit_w: float) -> LimitRecord | None:
        """The record that matches a GPU's present limit. A stale record is deleted."""
        record = atomic_files.load(LimitRecord, self._path(uuid))
        if record is None:
            return None
        if record.boot.is_current() and any(_same(limit_w, one) for one in record.ours_w):
            return record
        self._drop(uuid)
        return None

    def lower(self, uuid: str, limit_w: float, present_w: float, default_w: float) -> None:
        self._save(LimitRecord(current_boot(), uuid, default_w, [present_w, limit_w]))
        self._backend.set_power_limit(uuid, limit_w)
        taken_w = self._backend.power_limit_w(uuid)
        if not _same(taken_w, limit_w):
            self._save(LimitRecord(current_boot(), uuid, default_w, [taken_w, limit_w]))
            raise LimitError(f"the card is at {taken_w:g} W after it was set to {limit_w:g} W")
        self._save(LimitRecord(current_boot(), uuid, default_w, [limit_w]))

    def restore(self, uuid: str) -> None:
        if not os.access(self._path(uuid), os.F_OK):
            return
        present_w = self._backend.power_limit_w(uuid)
        if record := self.find(uuid, present_w):
            try:
                self._backend.set_power_limit(uuid, record.default_w)
            except LimitError:
                if not _same(present_w, record.default_w):
                    raise
            self._drop(uuid)

    def restore_all_but(self, busy: Container[str]) -> None:
        for path in self._folder.glob("*.json"):
            try:
                record = atomic_files.load(LimitRecord, path)
                if record is not None and record.uuid not in busy:
                    self.restore(record.uuid)
            except _FAILURES as error:
                logger.warning("Cannot put back the power limit of %s: %s", path.stem, error)

    def _save(self, record: LimitRecord) -> None:
        atomic_files.save(self._path(record.uuid), record)

    def _drop(self, uuid: str) -> None:
        self._path(uuid).unlink(missing_ok=True)

    def _path(self, uuid: str) -> Path:
        if uuid not in self._paths:
            self._paths[uuid] = self._folder / f"{quote(uuid, safe='')}.json"
        return self._paths[uuid]


@dataclass
class _LimitState:
    default_w: float | None = None
    min_w: float | None = None
    problem: str = ""
    probe_at_s: float = 0.0


class PowerLimits:
    """Keeps each GPU at the limit that its jobs want, and logs its limits in its ledger."""

    def __init__(
        self, state_directory: Path, backend: Backend, ledgers: Mapping[str, GpuLedger], on: bool
    ) -> None:
        self._records = LimitRecords(state_directory, backend)
        self._backend = backend
        self._ledgers = ledgers
        self._on = on
        self._states: dict[str, _LimitState] = {}

    def hold(self, wanted_w: Mapping[str, float]) -> None:
        """Limits are capped at each GPU's default, so infinity asks for the default."""
        for uuid, limit_w in wanted_w.items():
            state = self._states.setdefault(uuid, _LimitState())
            try:
                with self._records.locked():
                    self._hold(uuid, state, limit_w)
            except _FAILURES as error:
                if state.min_w is not None:
                    logger.warning("Cannot set the power limit of %s: %s", uuid, error)
                if state.min_w is not None or time.monotonic() >= state.probe_at_s:
                    pause_s = _RETRY_AFTER_DISK_ERROR_S if isinstance(error, OSError) else _RETRY_S
                    state.probe_at_s = time.monotonic() + pause_s
                    state.min_w, state.problem = None, str(error)

    def restore_all_but(self, busy: Container[str]) -> None:
        with self._records.locked():
            self._records.restore_all_but(busy)

    def describe(self, gpu: GpuReport) -> GpuReport:
        state, ledger = self._states[gpu.uuid], self._ledgers[gpu.uuid]
        limit_w = gpu.power_limit_w
        if len(ledger.limits) > 1 and ledger.limits[-1].from_s > (ledger.sampled_s or 0.0):
            limit_w = ledger.limits[-1].limit_w
        return dataclasses.replace(
            gpu,
            power_limit_w=limit_w,
            default_power_limit_w=state.default_w or gpu.default_power_limit_w,
            min_power_limit_w=state.min_w,
            power_limit_problem=state.problem if self._on else _TURNED_OFF,
        )

    def _hold(self, uuid: str, state: _LimitState, wanted_w: float) -> None:
        present_w, default_w = self._look(uuid, state)
        if self._on and time.monotonic() >= state.probe_at_s:
            min_w = self._backend.min_power_limit_w(uuid)
            # Only a write shows whether the agent may write. This one changes nothing.
            self._backend.set_power_limit(uuid, present_w)
            state.min_w, state.problem, state.probe_at_s = min(min_w, default_w), "", math.inf
        target_w = default_w
        if state.min_w is not None:
            target_w = min(max(wanted_w, state.min_w), default_w)
        if _same(target_w, default_w):
            self._records.restore(uuid)
        elif not _same(target_w, present_w):
            self._records.lower(uuid, target_w, present_w, default_w)
        if not _same(target_w, present_w):
            self._look(uuid, state)

    def _look(self, uuid: str, state: _LimitState) -> tuple[float, float]:
        """The GPU's present limit, and its default."""
        present_w = self._backend.power_limit_w(uuid)
        record = self._records.find(uuid, present_w)
        default_w = state.default_w = record.default_w if record else present_w
        if state.min_w is not None:
            state.min_w = min(self._backend.min_power_limit_w(uuid), default_w)
        now_s, lowered = time.monotonic(), not _same(present_w, default_w)
        periods = self._ledgers[uuid].limits
        if periods and (periods[-1].limit_w, periods[-1].lowered) == (present_w, lowered):
            periods[-1].until_s = now_s
        else:
            periods.append(LimitPeriod(present_w, lowered, now_s, now_s))
            del periods[:-_PERIODS_KEPT]
        return present_w, default_w


def _same(first_w: float, second_w: float) -> bool:
    return abs(first_w - second_w) < _TOLERANCE_W
