"""The node: observes its GPUs and attempts, reports on them, and applies the desired state."""

from __future__ import annotations

import contextlib
import dataclasses
import logging
import math
import time
from collections.abc import Collection, Mapping

from gogh_agent.attempts import blame, launching
from gogh_agent.attempts.attempt import Attempt
from gogh_agent.attempts.core_sharing import CoreAllocator, Cores
from gogh_agent.attempts.launcher import Launcher
from gogh_agent.attempts.metering import Metering
from gogh_agent.attempts.registry import AttemptRegistry
from gogh_agent.attempts.tunnels import Tunnels
from gogh_agent.daemon import reports
from gogh_agent.devices.backend import Backend
from gogh_agent.devices.power_limits import PowerLimits
from gogh_agent.store.attempt_folder import Server
from gogh_agent.store.containers import RUNTIME_VARIABLE
from gogh_agent.store.state import StateDirectory
from gogh_agent.system import apptainer, unix_accounts
from gogh_agent.system.disk_space import DiskSpace
from gogh_agent.system.machine import HostOptions, Machine
from gogh_common.protocol import Assignment, DesiredState, Outcome, Report

logger = logging.getLogger(__name__)


class Node:
    def __init__(
        self,
        directory: StateDirectory,
        backend: Backend,
        sets_limits: bool,
        host: HostOptions,
        server: Server,
        trust_first_admin: bool = False,
    ) -> None:
        self._directory = directory
        self._backend = backend
        self._server = server
        self._apptainer = host.apptainer
        self._metering = Metering(directory.state.gpus)
        self._meters = self._metering.meters
        self._limits = PowerLimits(directory.path, backend, directory.state.gpus, sets_limits)
        self._disk = DiskSpace(directory.path)
        self._identity = unix_accounts.own_identity()
        self._trust_first_admin = trust_first_admin
        self._registry = AttemptRegistry(directory, self._meters)
        self.attempts = self._registry.attempts
        self._machine = Machine(
            host, directory.state.state_id, self._registry.own_pids(), backend.device_numbers()
        )
        self._machine.remove_cgroups_but({one.folder.path.name for one in self.attempts.values()})
        self._cores = CoreAllocator(self._machine, backend.near_cores())
        for attempt in self._registry.running():
            with contextlib.suppress(OSError):  # The server may have moved since it started.
                attempt.handle.revise(dataclasses.replace(attempt.launch, server=server))
        self._reconciled: dict[str, Assignment] | None = None
        self._log_enforcement()
        self._launcher = Launcher(self._machine.house_supervisors)
        self._launcher.prepare()
        self._tunnels = Tunnels(self._registry, server, self._switches)

    def observe(self) -> None:
        now_s = time.monotonic()
        samples = self._backend.sample(now_s)
        # After sampling, so that every start and end within the sample is known.
        for attempt in self.attempts.values():
            try:
                attempt.handle.check()
            except OSError as error:
                logger.warning("Cannot update attempt %s: %s", attempt.key, error)
        self._metering.record(samples, now_s, self.attempts.values())
        for attempt in self.attempts.values():
            attempt.read_progress()
            attempt.look_at_processes(now_s)
        self._hold_limits(self._meters)
        for attempt in self.attempts.values():
            attempt.measure_speed()
            is_over = not attempt.ledger.final and self._metering.has_reached_end_of(attempt)
            if is_over and blame.is_settled(attempt, self._backend, self._meters, now_s):
                attempt.finalize()
        try:
            self._cores.allocate(self._registry.running(), {})
        except OSError as error:
            logger.warning("Cannot change a job's cores: %s", error)

    def is_settling(self) -> bool:
        """Whether an attempt is about to end, and no signal will say when."""
        return any(
            attempt.handle.is_clearing_leftovers
            or (attempt.folder.end is not None and not attempt.ledger.final)
            for attempt in self.attempts.values()
        )

    def conditions(self) -> object:
        """The node's state beside its attempts. Any change in it is reported at once."""
        metering = self._metering
        return metering.obstacles(), metering.lowered_limits_w(), list(self._disk.refused)

    def leave(self) -> None:
        """Restores the limits of free GPUs. On the others, the job's supervisor will do so."""
        self._launcher.close()
        for attempt in self.attempts.values():
            attempt.folder.refresh()
            with contextlib.suppress(OSError):
                attempt.handle.revise(launching.without_probe(attempt.launch))
        running = [attempt for attempt in self._limit_holders() if attempt.handle.has_begun]
        self._limits.restore_all_but({uuid for attempt in running for uuid in attempt.gpu_uuids})

    def report(self) -> Report:
        cpus = len(self._machine.topology().cores)
        gpus = [self._limits.describe(meter.report()) for meter in self._meters.values()]
        problem, runtime = self._disk.problem(), apptainer.find(self._apptainer)
        return dataclasses.replace(
            reports.begin(self._directory, self._backend.simulated, cpus),
            gpus=[dataclasses.replace(gpu, problem=gpu.problem or problem) for gpu in gpus],
            problem=problem,
            attempts=[*reports.of_attempts(self.attempts.values()), *self._disk.refusals()],
            storage_mb_s=self._machine.storage_mb_s,
            enforcement=self._machine.enforcement,
            identity=self._identity,
            container_runtime=f"Apptainer {runtime.version}" if runtime else "",
        )

    def apply(self, desired_state: DesiredState, answered: Report) -> None:
        wanted = {assignment.key: assignment for assignment in desired_state.assignments}
        self._disk.forget_all_but(wanted)
        ended = {attempt.key for attempt in answered.attempts if attempt.ending is not None}
        for receipt in desired_state.receipts:
            if receipt.key in self.attempts:
                self.attempts[receipt.key].receipt = receipt
                if receipt.complete and receipt.key in ended and receipt.key not in wanted:
                    self._registry.forget(self.attempts[receipt.key])
        for attempt in self.attempts.values():
            if attempt.key not in wanted:
                attempt.end_profiling()
                attempt.handle.stop()
            elif attempt.replica and (drain_s := wanted[attempt.key].drain_s) is not None:
                attempt.replica.retire(drain_s, time.monotonic())
        over = {key for key, attempt in self.attempts.items() if attempt.folder.end is not None}
        over.update(self._disk.refused)
        desired = {key: assignment for key, assignment in wanted.items() if key not in over}
        if desired != self._reconciled:
            self._reconciled = None
            self._reconcile(desired)
            self._reconciled = desired
        self._tunnels.answer(desired_state.tunnels)

    def _reconcile(self, desired: Mapping[str, Assignment]) -> None:
        # Before any new job starts, so that its cores have been given up.
        placed = self._cores.allocate(self._registry.running(), desired)
        for key, assignment in desired.items():
            try:
                attempt = self.attempts.get(key) or self._accept(assignment, placed[key])
            except OSError as error:
                self._disk.refuse(key, error)
                continue
            self._hold_limits(attempt.gpu_uuids)
            self._start(attempt, assignment)

    def _log_enforcement(self) -> None:
        held = self._machine.enforcement
        means = f"cores: {held.cpus.value}, memory: {held.memory.value}"
        cause = f" ({held.problem})" if held.problem else ""
        logger.info("Shares are held by %s, storage: %s%s", means, held.storage.value, cause)
        if not self._backend.near_cores():
            logger.info("This node has no GPUs, and runs only jobs that need none")
        elif held.devices_problem:
            logger.info("Jobs are not confined to their GPUs: %s", held.devices_problem)
        else:
            logger.info("Jobs are confined to their GPUs")

    def _limit_holders(self) -> list[Attempt]:
        return [attempt for attempt in self._registry.running() if not attempt.launch.is_held]

    def _hold_limits(self, uuids: Collection[str]) -> None:
        asked_w: dict[str, list[float]] = {uuid: [] for uuid in uuids if uuid in self._meters}
        for attempt in self._limit_holders():
            for uuid in asked_w.keys() & attempt.gpu_uuids:
                asked_w[uuid].append(attempt.launch.assignment.power_limit_w or math.inf)
        self._limits.hold({uuid: max(each_w, default=math.inf) for uuid, each_w in asked_w.items()})

    def _accept(self, assignment: Assignment, cores: Cores) -> Attempt:
        folder = self._registry.folder_for(assignment.key)
        meters = filter(None, map(self._meters.get, set(assignment.gpu_uuids)))
        indices = [meter.report().index for meter in meters]
        seen_as = range(len(indices)) if self._machine.confines else indices
        visible = self._backend.vendor.job_environment(seen_as)
        running = [attempt.launch for attempt in self._registry.running()]
        ports = [port for other in running for port in (other.service_port, other.master_port)]
        launch = launching.plan_launch(
            assignment, folder, visible, cores.own, ports, self._machine, self._switches(assignment)
        )
        borrows = bool(self._meters) and not assignment.gpu_uuids
        launch = dataclasses.replace(cores.applied_to(launch), borrows=borrows, server=self._server)
        if (assignment.image or assignment.slurm) and (runtime := apptainer.find(self._apptainer)):
            environment = {**launch.environment, RUNTIME_VARIABLE: runtime.path}
            launch = dataclasses.replace(launch, environment=environment)
        return self._registry.add(folder, launch)

    def _switches(self, assignment: Assignment) -> bool:
        return self._identity.switches and not (assignment.as_agent and self._trust_first_admin)

    def _start(self, attempt: Attempt, assignment: Assignment) -> None:
        if attempt.handle.has_begun:
            return
        if attempt.launch.switches != self._switches(assignment):
            detail = "an earlier agent accepted it, to run as another account"
            attempt.handle.end_unstarted(Outcome.LAUNCH_FAILED, detail)
            return
        for uuid in attempt.gpu_uuids:
            meter = self._meters.get(uuid)
            problem = meter.report().problem if meter else "it is not on this node"
            if problem:
                attempt.handle.end_unstarted(Outcome.LAUNCH_FAILED, f"cannot use {uuid}: {problem}")
                return
        try:
            self._machine.make_ready(attempt.launch.cgroup, attempt.gpu_uuids)
        except OSError as error:
            detail = f"the node could not confine it to its GPUs: {error}"
            attempt.handle.end_unstarted(Outcome.LAUNCH_FAILED, detail)
            return
        attempt.handle.start(self._launcher)
