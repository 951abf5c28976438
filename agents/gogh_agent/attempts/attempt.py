"""One attempt as the agent sees it: its progress, its partners, and what to report of it."""

from __future__ import annotations

import base64
import math
import time
from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple

from gogh_agent.attempts.activity import Activity
from gogh_agent.attempts.launching import MOST_CPUS_VARIABLE
from gogh_agent.attempts.process_handle import ProcessHandle
from gogh_agent.attempts.replica import Replica
from gogh_agent.attempts.resume_tracker import ResumeTracker
from gogh_agent.devices.energy import Load, Meter
from gogh_agent.measure.host_readings import HostReadings
from gogh_agent.measure.profiling.contention import Contention
from gogh_agent.measure.profiling.profiler import CoreBudget, Profiler
from gogh_agent.measure.speed.formats import STEPS
from gogh_agent.measure.speed.progress_events import ProgressEvent, from_line
from gogh_agent.measure.speed.speed_samples import Setting, SpeedSampleBuilder
from gogh_agent.measure.speed.traffic import TrafficCounter, job_load
from gogh_agent.store.attempt_folder import AttemptFolder, Launch
from gogh_agent.store.programs import Programs
from gogh_agent.store.state import AttemptLedger
from gogh_agent.system import bounded_log
from gogh_agent.system.host_usage import Share
from gogh_common.protocol import (
    LOG_HEAD_BYTES,
    LOG_TAIL_BYTES,
    Acknowledgement,
    AttemptReport,
    Ending,
    Outcome,
    SpeedSource,
)

_THROUGHPUT_REFRESH_S = 2.5
# A counter has stopped once it has not moved for this long, and for this many of its updates.
_STOPPED_S = 15.0
_STOPPED_EVENTS = 4
# A shorter job may have used its GPU between two samples.
_SHORTEST_DISUSE_S = 2.0


class _Conditions(NamedTuple):
    """`is_known` is false if the power limit or share may have changed, or others interfered."""

    partners: list[Attempt]
    setting: Setting
    is_known: bool
    is_probe: bool


class Attempt:
    def __init__(
        self,
        folder: AttemptFolder,
        launch: Launch,
        ledger: AttemptLedger,
        meters: Mapping[str, Meter],
    ) -> None:
        self.key = launch.assignment.key
        self.gpu_uuids = launch.assignment.gpu_uuids
        self.folder = folder
        self.ledger = ledger
        self.handle = ProcessHandle(folder, launch)
        self.receipt = Acknowledgement(self.key, log_offset=0, speed_samples=0, complete=False)
        self.partners: list[Attempt] = []
        # The pids that `gogh exec` has had on its GPUs, and when the last was there.
        self.visitors: set[int] = set()
        self.visited_s = -math.inf
        self._meters = meters
        self._readings = HostReadings(folder, ledger)
        self._builder = SpeedSampleBuilder(
            ledger.speed_samples,
            ledger.sampled_until_s,
            self._load,
            self._readings.history.rates_mb_s,
        )
        is_asked = launch.assignment.profile and not (ledger.profiled or ledger.final)
        self._profiler = Profiler(self._builder.describe) if is_asked else None
        self._contention = Contention()
        self._progress = bounded_log.LineReader(folder.progress_path)
        self._programs = Programs(folder.programs_path)
        gang = launch.assignment.gang
        nodes = gang.nodes if gang else 1
        self._traffic = TrafficCounter(ledger.traffic, self._own_meters, self._programs, nodes)
        self._gpu_memory_gb: dict[str, float | None] = {}
        self._withdrawn = set(ledger.traffic.withdrawn)
        self._unused: list[ProgressEvent] = []
        self._latest: ProgressEvent | None = None
        self._latest_timed: ProgressEvent | None = None
        self._training_since_s = math.inf
        self._last_throughput: float | None = None
        self._refresh_throughput_at_s = 0.0
        self._setting = Setting()
        self._looked_s = time.monotonic()
        port, checkpointing = launch.service_port, launch.assignment.checkpointing
        self.replica = Replica(port, launch.assignment.health_path) if port else None
        self._activity = Activity.of(folder, launch.assignment)
        self.resuming = ResumeTracker(checkpointing.signal) if checkpointing else None

    @property
    def launch(self) -> Launch:
        return self.handle.launch

    @property
    def has_failed(self) -> bool:
        """Whether its command has ended by itself with an error, other than for lack of memory."""
        end = self.folder.end
        return bool(end and end.exit_code and end.outcome in (Outcome.EXITED, Outcome.NODE_FAULT))

    @property
    def is_profiling(self) -> bool:
        return self._profiler is not None

    @property
    def wanted_cpus(self) -> int | None:
        """The core count that its profiler wants to probe now."""
        return self._profiler.wanted_cpus if self._profiler else None

    def offer(self, budget: CoreBudget) -> None:
        """Tells its profiler how many cores it may use."""
        started_s = self.folder.started_s
        if self._profiler is None or started_s is None:
            return
        most = int(self.launch.environment[MOST_CPUS_VARIABLE])
        is_steady = any(one.series not in self._withdrawn for one in self.ledger.speed_samples)
        was_measuring = self._profiler.is_measuring
        supervisor = self.handle.supervisor
        is_crowded = bool(
            supervisor and self._contention.check(supervisor.pid, self.launch.probe_cores)
        )
        budget = budget._replace(most=min(budget.most, most), is_crowded=is_crowded)
        self._profiler.update(budget, time.monotonic() - started_s, is_steady)
        if self._profiler.is_measuring and not was_measuring:
            self._builder.close()
        if self._profiler.is_over or self.launch.assignment.vacate:
            self.end_profiling()

    def end_profiling(self) -> None:
        """Reports all the windows together, so that the server never acts on half a search."""
        if self._profiler is not None:
            for window in self._profiler.windows:
                self._builder.append(window)
            self._profiler, self.ledger.profiled = None, True

    def held(self, start_s: float, end_s: float) -> bool:
        """Whether it had its GPUs at some time between the two."""
        started_s, ended_s = self.folder.started_s, self.folder.ended_s
        if started_s is None or started_s >= end_s:
            return False
        return ended_s is None or ended_s > start_s

    def note_gpu_memory(self, uuid: str, memory_gb: float | None) -> None:
        self._gpu_memory_gb[uuid] = memory_gb
        if memory_gb is not None:
            self.ledger.peak_gpu_memory_gb = max(self.ledger.peak_gpu_memory_gb or 0.0, memory_gb)

    def note_gpu_fault(self, index: int, fault: str) -> None:
        if fault and not self.ledger.gpu_fault:
            self.ledger.gpu_fault = f"GPU {index}: {fault}"

    def note_work(self, elapsed_s: float, is_busy: bool, now_s: float) -> None:
        """Progress counts as work only if the job may be using its GPUs."""
        is_advancing = self._advancing_series(now_s) is not None and self._used_gpu() is not False
        if is_busy or is_advancing:
            self.ledger.worked_s, self.ledger.idle_s = self.ledger.worked_s + elapsed_s, 0.0
        else:
            self.ledger.idle_s += elapsed_s

    def look_at_processes(self, now_s: float) -> None:
        started_s, supervisor = self.folder.started_s, self.handle.supervisor
        if started_s is None or supervisor is None or self.folder.end is not None:
            return
        if not self.gpu_uuids:
            since_s, self._looked_s = max(started_s, self._looked_s), now_s
            self.note_work(max(0.0, now_s - since_s), self._readings.wants_cpu, now_s)
        if self._activity:
            gpus_idle_s = self.ledger.idle_s if self.gpu_uuids else math.inf
            self._activity.look(now_s, gpus_idle_s, self._readings.wants_cpu)
        if self.resuming and not self.launch.assignment.vacate:
            self.resuming.look(supervisor, started_s, now_s)
        if self.replica:
            self.replica.look(now_s)
            if self.replica.is_drained(now_s):
                self.handle.stop()

    def read_progress(self) -> None:
        for event in self._new_events():
            if self.resuming:
                self.resuming.note(event)
            if event.withdraws:
                self._withdraw(event.series)
                continue
            if self._latest is not None and event.series != self._latest.series:
                self._training_since_s = math.inf
            if event.steps > 0:
                self._training_since_s = min(self._training_since_s, event.start_s)
            if event.steps > 0 or event.source == SpeedSource.COUNTERS:
                self._latest_timed = event
            self._latest = event
            self._unused.append(event)
        # After the events, so that the share in force during each of them is known.
        trained_until_s = self._latest.end_s if self._latest else 0.0
        self._readings.catch_up(self._training_since_s, trained_until_s)

    def _new_events(self) -> list[ProgressEvent]:
        printed = list(filter(None, map(from_line, self._progress.new_lines())))
        self._programs.catch_up()
        started_s, ended_s = self.folder.started_s, self.folder.ended_s
        # A service's speed is its request rate, which memory traffic does not give.
        if started_s is None or self.launch.assignment.service:
            return printed
        until_s = math.inf if ended_s is None else ended_s
        return self._traffic.merge(printed, started_s, until_s, self.visited_s)

    def _withdraw(self, series: int) -> None:
        self._withdrawn.add(series)
        if self._latest_timed is not None and self._latest_timed.series == series:
            self._latest_timed = None
        self._unused = [one for one in self._unused if one.series != series]
        if self._latest is not None and self._latest.series == series:
            self._latest, self._last_throughput, self._training_since_s = None, None, math.inf
            self._builder.start_afresh()

    def measure_speed(self) -> None:
        """Call once every attempt has read its progress, so that partners are up to date."""
        events, self._unused = self._unused, []
        claim = self.folder.claim
        if self.ledger.final or claim is None or not claim.boot.is_current():
            return
        if self.folder.end is not None:
            self.end_profiling()
        for event, (present, setting, is_known, is_probe) in self._with_conditions(events):
            if self._profiler is not None and self._profiler.is_measuring:
                self.ledger.probe_loss_s += self._profiler.loss_s(event)
                self._profiler.add(event, setting if is_known else None, self._readings.workers)
                self._builder.closed_until_s = max(self._builder.closed_until_s, event.end_s)
                continue
            settled = len(present) <= 1 and all(one.trained_during(event) for one in present)
            self._builder.add(event, setting, settled and is_known and not is_probe)
            if setting != self._setting:
                self._setting, self._last_throughput = setting, None
        if events:
            since_s = events[-1].end_s
            self.partners = [one for one in self.partners if one.may_run_after(since_s)]
        self._note_sampled_until(self._builder.closed_until_s)

    def may_run_after(self, time_s: float) -> bool:
        return self.folder.ended_s is None or self.folder.ended_s > time_s

    def trained_during(self, event: ProgressEvent) -> bool:
        latest = self._latest
        if latest is None or event.start_s < self._training_since_s:
            return False
        has_stopped = latest.paused or self.folder.end is not None
        return not has_stopped or event.end_s <= latest.end_s

    def outlive(self, partner: Attempt) -> None:
        """Call as a partner's folder goes: a restarted agent must not sample their time again."""
        self._note_sampled_until(partner.folder.ended_s or 0.0)
        if self._latest is None and partner in self.partners:
            self.partners.remove(partner)

    def finalize(self) -> None:
        self.end_profiling()
        self._last_throughput = self._builder.recent_throughput()
        self._builder.close()
        self.ledger.final = True
        self.partners = []

    def has_unsent_output(self) -> bool:
        return bounded_log.size(self.folder.log_path) > self.receipt.log_offset

    def report(self, now_s: float, log_limit_bytes: int) -> AttemptReport:
        started_s, ended_s, end = self.folder.started_s, self.folder.ended_s, self.folder.end
        ending = None
        if self.ledger.final and end is not None and ended_s is not None:
            ago_s = max(0.0, now_s - ended_s)
            ending = Ending(end.outcome, ago_s, end.exit_code, end.detail, end.save)
            if self.has_failed and self.ledger.gpu_fault:
                ending = replace(ending, outcome=Outcome.NODE_FAULT, detail=self.ledger.gpu_fault)
        log_size = bounded_log.size(self.folder.log_path)
        log_offset, log = self._unsent_log(log_size, log_limit_bytes)
        latest, timed = self._latest, self._latest_timed
        is_counted = timed is not None and timed.source == SpeedSource.COUNTERS
        work_from = self.resuming.work_from if self.resuming else None
        # The server judges a resumed job by its first count.
        is_resumed = self.resuming is not None and self.launch.assignment.attempt > 1
        shown = None if is_resumed and work_from is None and not ending else latest
        return AttemptReport(
            key=self.key,
            started_ago_s=None if started_s is None else max(0.0, now_s - started_s),
            ending=ending,
            energy_mj=dict(self.ledger.energy_mj),
            peak_gpu_memory_gb=self.ledger.peak_gpu_memory_gb,
            work_done=shown.work_done if shown else None,
            work_total=latest.work_total if latest else None,
            throughput=self._throughput(now_s),
            unit=latest.unit if latest else STEPS,
            speed_samples=self.ledger.speed_samples[max(0, self.receipt.speed_samples) :],
            log_size=max(log_size, log_offset + len(log)),
            log_offset=log_offset,
            log_base64=base64.b64encode(log).decode(),
            ready=self.folder.is_ready,
            port=self.launch.reported_port,
            held_memory_gb=self._readings.held_memory_gb,
            peak_memory_gb=self.ledger.peak_memory_gb,
            dataset_gb=self.ledger.dataset_gb,
            profiling=self.is_profiling,
            programs=self._programs.since(self.receipt.programs),
            speed_source=SpeedSource(timed.source) if timed else None,
            withdrawn_series=sorted(self._withdrawn),
            series=self._advancing_series(now_s),
            moved_gb=self._traffic.moved_gb if is_counted else None,
            gpu_memory_gb=max(filter(None, self._gpu_memory_gb.values()), default=None),
            used_gpu=self._used_gpu(),
            worked_s=self.ledger.worked_s,
            idle_s=self.ledger.idle_s,
            probe_loss_s=self.ledger.probe_loss_s,
            start_note=self.folder.start.note if self.folder.start else "",
            work_from=work_from,
            has_handler=self.resuming.has_handler if self.resuming else None,
            serving=self.replica is not None and self.replica.is_ready,
            quiet_s=self._activity.quiet_s(now_s) if self._activity else 0.0,
        )

    def _advancing_series(self, now_s: float) -> int | None:
        timed = self._latest_timed
        if timed is None or timed.steps <= 0:
            return None
        patience_s = max(_STOPPED_S, _STOPPED_EVENTS * timed.duration_s)
        return timed.series if now_s - timed.end_s <= patience_s else None

    def _used_gpu(self) -> bool | None:
        if self.ledger.used_gpu:
            return True
        return False if (self.ledger.unused_s or 0.0) >= _SHORTEST_DISUSE_S else None

    def _unsent_log(self, log_size: int, limit_bytes: int) -> tuple[int, bytes]:
        offset = min(max(0, self.receipt.log_offset), log_size)
        if offset >= LOG_HEAD_BYTES:
            offset = max(offset, log_size - LOG_TAIL_BYTES)
        else:
            limit_bytes = min(limit_bytes, LOG_HEAD_BYTES - offset)
        if offset == log_size:
            return offset, b""
        return bounded_log.read(self.folder.log_path, offset, limit_bytes)

    def _throughput(self, now_s: float) -> float | None:
        """The recent speed while it runs, and afterwards the mean of its speed samples.

        Both leave out profiling probes.
        """
        unit = self._latest.unit if self._latest else STEPS
        speed_samples = [
            one
            for one in self.ledger.speed_samples
            if one.unit == unit and not one.probe and one.series not in self._withdrawn
        ]
        if self._profiler is not None and self._profiler.is_measuring and speed_samples:
            return speed_samples[-1].throughput
        if not self.ledger.final:
            if self._latest_timed is not None and self._latest_timed.steps <= 0:
                return None  # Its counters cannot be read, or show no work.
            if self._last_throughput is None or now_s >= self._refresh_throughput_at_s:
                self._last_throughput = self._builder.recent_throughput()
                self._refresh_throughput_at_s = now_s + _THROUGHPUT_REFRESH_S
            return self._last_throughput
        if not speed_samples:
            return self._last_throughput
        work = sum(
            speed_sample.throughput * speed_sample.duration_s for speed_sample in speed_samples
        )
        return work / sum(speed_sample.duration_s for speed_sample in speed_samples)

    def _note_sampled_until(self, time_s: float) -> None:
        self.ledger.sampled_until_s = max(self.ledger.sampled_until_s, time_s)

    def _own_meters(self) -> list[Meter]:
        return [self._meters[uuid] for uuid in self.gpu_uuids if uuid in self._meters]

    def _with_conditions(
        self, events: list[ProgressEvent]
    ) -> list[tuple[ProgressEvent, _Conditions]]:
        """Conditions are nearly always the same for all events, so one lookup is tried first."""
        if events and not self.partners:
            start_s = min(event.start_s for event in events)
            throughout = self._conditions(start_s, max(event.end_s for event in events))
            if throughout.is_known and not self._programs.changed_after(start_s):
                return [(event, throughout) for event in events]
        return [(one, self._conditions(one.start_s, one.end_s)) for one in events]

    def _conditions(self, start_s: float, end_s: float) -> _Conditions:
        present = [one for one in self.partners if one.held(start_s, end_s)]
        limit = self._limit_during(start_s, end_s)
        share = self._readings.history.share_during(start_s, end_s)
        partner = present[0].key if present else None
        cpus, memory_gb, storage_mb_s, is_probe = share or Share()
        program = self._programs.during(start_s, end_s)
        setting = Setting(partner, *(limit or (None, 0.0)), cpus, memory_gb, storage_mb_s, program)
        is_known = limit is not None and share is not None and self._kept_to_itself(start_s)
        return _Conditions(present, setting, is_known, is_probe)

    def _kept_to_itself(self, since_s: float) -> bool:
        """Whether it has used no other GPU, and no stranger has used its own since then."""
        has_trespassed = not self.ledger.energy_mj.keys() <= set(self.gpu_uuids)
        was_disturbed = any(meter.used_by_others_s > since_s for meter in self._own_meters())
        return not (has_trespassed or was_disturbed)

    def _limit_during(self, start_s: float, end_s: float) -> tuple[float | None, float] | None:
        """The power limit of all its GPUs, and since when. None if it varied or they differ."""
        limits_w: set[float | None] = set()
        since_s = 0.0
        for meter in self._own_meters():
            period = meter.ledger.limit_during(start_s, end_s)
            if period is None and meter.ledger.limits:
                return None
            limits_w.add(period.limit_w if period and period.lowered else None)
            since_s = max(since_s, period.from_s if period else 0.0)
        return (next(iter(limits_w), None), since_s) if len(limits_w) <= 1 else None

    def _load(self, start_s: float, end_s: float, not_before_s: float) -> Load:
        return job_load(self._own_meters(), start_s, end_s, not_before_s)
