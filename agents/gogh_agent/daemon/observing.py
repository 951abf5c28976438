"""`gogh-agent --observe`: meters the GPUs by Unix account, and changes nothing on the machine."""

from __future__ import annotations

import dataclasses
import logging
import os
import pwd
import time
from collections.abc import Sequence

from gogh_agent.attempts.attempt import Attempt
from gogh_agent.daemon import reports
from gogh_agent.devices import ownership
from gogh_agent.devices.backend import Backend, GpuProcess, GpuSample
from gogh_agent.devices.energy import LONGEST_INTEGRATION_S, Foreign, Meter, apportion
from gogh_agent.store.attempt_folder import attempts_path
from gogh_agent.store.state import GpuLedger, StateDirectory
from gogh_agent.system import procfs, unix_accounts
from gogh_agent.system.atomic_files import AgentError
from gogh_common.protocol import (
    AccountEnergy,
    AttemptReport,
    DesiredState,
    Ending,
    Identity,
    Outcome,
    Report,
)

logger = logging.getLogger(__name__)

UNKNOWN = ""

_LONGEST_NAME = 200
_REFUSAL = Ending(Outcome.LAUNCH_FAILED, 0.0, detail="the node's agent only observes")


class Observer:
    """Replaces `Node` in the agent's loop. It counts all use of a GPU as foreign."""

    def __init__(self, directory: StateDirectory, backend: Backend) -> None:
        if any(attempts_path(directory.path).iterdir()):
            raise AgentError(
                f"{directory.path} still has jobs, which an observer would abandon: "
                "drain the node, and run the agent without --observe until it is empty"
            )
        self.attempts: dict[str, Attempt] = {}
        self._directory = directory
        self._backend = backend
        self._meters: dict[str, Meter] = {}
        self._names: dict[int, str] = {}
        self._refused_keys: list[str] = []
        self._identity = Identity(unix_accounts.own_identity().account)
        if not ownership.sees_host_pids() and not backend.simulated:
            logger.warning("Without the host's pid namespace, every process's user is unknown")

    def observe(self) -> None:
        now_s = time.monotonic()
        for sample in self._backend.sample(now_s):
            self._meter(sample, now_s)

    def report(self) -> Report:
        return dataclasses.replace(
            reports.begin(self._directory, self._backend.simulated, os.cpu_count() or 1),
            gpus=[
                dataclasses.replace(meter.report(), accounts=list(meter.ledger.accounts.values()))
                for meter in self._meters.values()
            ],
            attempts=[AttemptReport(key, ending=_REFUSAL) for key in self._refused_keys],
            identity=self._identity,
            observing=True,
        )

    def apply(self, desired_state: DesiredState, answered: Report) -> None:
        """Refuses attempts placed here before the node began to observe, which requeues them."""
        self._refused_keys = [assignment.key for assignment in desired_state.assignments]

    def is_settling(self) -> bool:
        return False

    def conditions(self) -> object:
        return None

    def leave(self) -> None:
        """There is nothing to put back."""

    def _meter(self, sample: GpuSample, now_s: float) -> None:
        uuid = sample.gpu.uuid
        ledger = self._directory.state.gpus.setdefault(uuid, GpuLedger())
        if uuid not in self._meters:
            self._meters[uuid] = Meter(ledger, sample)
        # The present users of the GPU may not be those who used it while the agent was down.
        was_away = ledger.sampled_s is not None and now_s - ledger.sampled_s > LONGEST_INTEGRATION_S
        weights = {UNKNOWN: 1.0} if was_away else self._weights(sample.processes)
        foreign = Foreign(max(len(sample.processes), int(was_away)))
        gpu = dataclasses.replace(sample.gpu, foreign_processes=foreign.processes)
        before_mj = ledger.foreign_mj
        self._meters[uuid].record(dataclasses.replace(sample, gpu=gpu), now_s, [], foreign)
        if used_mj := ledger.foreign_mj - before_mj:
            for name, part_mj in zip(weights, apportion(used_mj, list(weights.values()))):
                so_far = ledger.accounts.get(name, AccountEnergy(name))
                modelled_mj = so_far.modelled_mj + (part_mj if len(weights) > 1 else 0)
                ledger.accounts[name] = AccountEnergy(name, so_far.energy_mj + part_mj, modelled_mj)

    def _weights(self, on_gpu: Sequence[GpuProcess]) -> dict[str, float]:
        """Each account's utilisation, or equal weights if that is unknown."""
        owned: dict[str, list[GpuProcess]] = {}
        for process in on_gpu:
            owned.setdefault(self._account_of(process.pid), []).append(process)
        busy = {name: ownership.utilization_percent(own) or 0.0 for name, own in owned.items()}
        return busy if any(busy.values()) else dict.fromkeys(owned, 1.0)

    def _account_of(self, pid: int) -> str:
        uid = _real_uid(pid) if ownership.sees_host_pids() else None
        if uid is None:
            return UNKNOWN
        if uid not in self._names:  # A directory service may be slow.
            try:
                name = pwd.getpwuid(uid).pw_name
            except KeyError:
                return str(uid)
            self._names[uid] = name.encode(errors="replace").decode()[:_LONGEST_NAME]
        return self._names[uid]


def _real_uid(pid: int) -> int | None:
    """Not the owner of /proc/PID, which is root for a process that has changed its user."""
    return procfs.figures(f"/proc/{pid}/status").get("Uid")
