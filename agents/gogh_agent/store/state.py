"""The agent's state directory, and the counters in it that must survive a restart."""

from __future__ import annotations

import fcntl
import os
import uuid
from dataclasses import dataclass, field
from pathlib import Path

from gogh_agent.store.attempt_folder import attempts_path
from gogh_agent.system import atomic_files
from gogh_agent.system.atomic_files import AgentError
from gogh_agent.system.processes import Boot, current_boot
from gogh_common.protocol import AccountEnergy, SpeedSample


@dataclass
class LimitPeriod:
    """A time in which a GPU was seen at one power limit. `lowered` is false at its default."""

    limit_w: float
    lowered: bool
    from_s: float
    until_s: float


@dataclass
class GpuLedger:
    """A GPU's totals, the sample up to which they run, and its last few power limits.

    `accounts` divide as much of `foreign_mj` as an observing agent has metered.
    """

    energy_mj: int = 0
    idle_mj: int = 0
    foreign_mj: int = 0
    unmetered_s: float = 0.0
    sampled_s: float | None = None
    counter_mj: int | None = None
    power_w: float | None = None
    idle_power_w: float | None = None
    limits: list[LimitPeriod] = field(default_factory=list)
    accounts: dict[str, AccountEnergy] = field(default_factory=dict)

    def limit_during(self, start_s: float, end_s: float) -> LimitPeriod | None:
        """None if the limit changed between the two times, or may have."""
        for period in reversed(self.limits):
            if period.from_s <= start_s:
                return period if period is self.limits[-1] or end_s <= period.until_s else None
        return None


@dataclass
class HostLedger:
    """The host's totals, and each RAPL domain's counter at the sample up to which they run."""

    energy_uj: int = 0
    unmetered_s: float = 0.0
    sampled_s: float | None = None
    counters_uj: dict[str, int] = field(default_factory=dict)


@dataclass
class TrafficLedger:
    """Where an attempt's speed is read from, and what its GPUs' counters have shown.

    `is_counting` says that memory traffic is the speed of `program`, numbered `series`. A
    `printed_series` in that program's output takes precedence. Output has been processed up to
    `heard_until_s`, and counters up to `read_until_s`. `unread_s` is the time with no counter
    reading.
    """

    series: int = -1
    is_counting: bool = False
    program: int | None = None
    printed_series: int | None = None
    withdrawn: list[int] = field(default_factory=list)
    heard_until_s: float = 0.0
    read_until_s: float = 0.0
    moved_gb: float = 0.0
    read_s: float = 0.0
    unread_s: float = 0.0


@dataclass
class AttemptLedger:
    """What the agent measured of an attempt. Nothing changes once it is `final`.

    Until `used_gpu`, `unused_s` is how long its GPUs were seen idle, or None if use may have been
    missed. `gpu_fault` is what went wrong with one of them while it ran. The times in seconds are
    as in AttemptReport.
    """

    energy_mj: dict[str, int] = field(default_factory=dict)
    peak_gpu_memory_gb: float | None = None
    speed_samples: list[SpeedSample] = field(default_factory=list, metadata={"key": "stretches"})
    sampled_until_s: float = field(default=0.0, metadata={"key": "stretched_until_s"})
    final: bool = False
    dataset_gb: float | None = None
    peak_memory_gb: float | None = None
    profiled: bool = False
    traffic: TrafficLedger = field(default_factory=TrafficLedger)
    used_gpu: bool = False
    unused_s: float | None = 0.0
    worked_s: float = 0.0
    idle_s: float = 0.0
    probe_loss_s: float = 0.0
    gpu_fault: str = ""


@dataclass
class State:
    """Saved as a whole, so after a crash the totals still match the time of their last sample."""

    state_id: str
    boot: Boot
    sequence: int = 0
    gpus: dict[str, GpuLedger] = field(default_factory=dict)
    attempts: dict[str, AttemptLedger] = field(default_factory=dict)
    host: HostLedger = field(default_factory=HostLedger)


class StateDirectory:
    """Opens the directory and holds its lock for the life of the process."""

    def __init__(self, path: Path) -> None:
        self.path = path.resolve()
        self._state_path = self.path / "state.json"
        try:
            self.path.mkdir(mode=0o700, parents=True, exist_ok=True)
            if not any(self.path.iterdir()):
                self.path.chmod(0o700)
            self._lock()
            attempts_path(self.path).mkdir(mode=0o700, exist_ok=True)
            saved = atomic_files.load(State, self._state_path)
            self.state = saved or State(uuid.uuid4().hex, current_boot())
            if not self.state.boot.is_current():
                self._forget_readings_from_before_the_reboot()
            self.save()
        except OSError as error:
            raise AgentError(f"cannot use the state directory {path}: {error.strerror}") from None

    def save(self) -> None:
        self.state.boot = current_boot()
        atomic_files.save_again(self._state_path, self.state)

    def _lock(self) -> None:
        descriptor = atomic_files.open_private(self.path / "lock", os.O_RDWR)
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            os.close(descriptor)
            raise AgentError(f"another agent is using the state directory {self.path}") from None

    def _forget_readings_from_before_the_reboot(self) -> None:
        for ledger in self.state.gpus.values():
            if ledger.sampled_s is not None:
                ledger.sampled_s = self.state.boot.on_current_clock(ledger.sampled_s)
            ledger.counter_mj = ledger.power_w = None
            ledger.limits = []
        host = self.state.host
        if host.sampled_s is not None:
            host.sampled_s = self.state.boot.on_current_clock(host.sampled_s)
        host.counters_uj = {}
        for attempt in self.state.attempts.values():
            attempt.sampled_until_s = 0.0
