"""Follows a checkpointable job from its warning to its end, and says what became of its work."""

from __future__ import annotations

import re
import signal
import time
from collections import deque
from pathlib import Path

from gogh_agent.measure.speed.progress_events import ProgressEvent, from_line
from gogh_agent.supervisor.stopping import finishing, warning
from gogh_agent.supervisor.stopping.checkpoints import Checkpoints, DirectoryScan
from gogh_agent.supervisor.streams.relay import Relay
from gogh_agent.system import bounded_log, processes, procfs
from gogh_agent.system.processes import Process
from gogh_common.protocol import Assignment, SaveOutcome, SpeedSource

_KILLED = 128 + signal.SIGKILL
_TERMINATED = 128 + signal.SIGTERM
# For the last lines of the warned processes to be read and timed.
_SETTLING_S = 0.5
_LOOK_INTERVAL_S = 1.0
_STILL_WRITING_S = 5.0
_KEPT_EVENTS = 16
_FAILED_WRITE = rb"No space left on device|Disk quota exceeded|PytorchStreamWriter failed"


class CheckpointStop:
    """Warns the job when created. With `may_overrun`, a save in progress can double its grace."""

    def __init__(
        self,
        assignment: Assignment,
        started_s: float,
        relay: Relay,
        checkpoints: Checkpoints,
        progress_path: Path,
        may_overrun: bool,
    ) -> None:
        assert assignment.checkpointing is not None
        self._assignment = assignment
        self._signal = warning.signal_named(assignment.checkpointing.signal)
        self._started_s = started_s
        self._relay = relay
        self._checkpoints = checkpoints
        self._progress_path = progress_path
        self._is_cut = self._was_killed = False
        self._warn()
        grace_s = assignment.checkpointing.grace_s
        self._expires_s = self._warned_s + grace_s
        self._latest_s = self._expires_s + (grace_s if may_overrun else 0.0)

    def _warn(self) -> None:
        self._before = self._checkpoints.scan()
        self._warned_s, self._warned_at = time.monotonic(), time.time()
        self._save_signal = warning.SaveSignal(self._signal)
        self._first_bytes = {one: _written_bytes(one) for one in self._save_signal.handlers}
        self._last_bytes = dict(self._first_bytes)
        self._save_signal.give()
        # When the warned processes ended below a paused shell, and how.
        self._ended_s: float | None = None
        self._inner_exit_code: int | None = None
        self._look_at_s: float | None = None

    def update(self, has_exited: bool) -> bool:
        """Whether the job may go on."""
        now_s = time.monotonic()
        for process, known in self._last_bytes.items():
            self._last_bytes[process] = max(known, _written_bytes(process))
        if self._save_signal.has_paused_shells and not self._save_signal.is_being_handled():
            self._release_shells(now_s)
        elif self._look_at_s is not None and now_s >= self._look_at_s:
            self._look_at_s = now_s + _LOOK_INTERVAL_S
            if warning.SaveSignal(self._signal).has_program_handler:
                self._warn()
        if self._expires_s <= now_s < self._latest_s and self._is_writing():
            self._relay.note("The job's grace is over, but it is still writing its checkpoint.")
            self._expires_s = min(self._latest_s, now_s + _STILL_WRITING_S)
        return now_s < self._expires_s and (not has_exited or self._save_signal.is_being_handled())

    def _release_shells(self, now_s: float) -> None:
        """Lets the script go on if its program has finished. Its next program is warned too."""
        self._ended_s = self._ended_s or now_s
        self._inner_exit_code = self._save_signal.exit_code_below_shells()
        if self._inner_exit_code == 0 and now_s < self._ended_s + _SETTLING_S:
            return
        goes_on = self._inner_exit_code == 0 and self._has_finished(self._checkpoints.scan())
        self._save_signal.release_shells(warns_them=not goes_on)
        self._look_at_s = now_s + _LOOK_INTERVAL_S if goes_on else None

    def _is_writing(self) -> bool:
        scan = self._checkpoints.scan()
        if scan is None or scan == self._before:
            return False
        return max(scan.written_at, scan.drafted_at) > time.time() - _STILL_WRITING_S

    def note_term(self, has_exited: bool) -> None:
        """Every process is about to get TERM."""
        is_at_work = not has_exited or self._save_signal.is_being_handled()
        self._is_cut = is_at_work and (self._ended_s is None or self._look_at_s is not None)

    def note_kill(self) -> None:
        self._was_killed = self._was_killed or self._save_signal.is_being_handled()

    def conclude(self, exit_code: int) -> SaveOutcome:
        scan = self._checkpoints.scan()
        # One that was warned with TERM may survive the second, and end its save before KILL.
        ended_by_term = exit_code == _TERMINATED or self._signal != signal.SIGTERM
        is_cut = self._is_cut and (self._was_killed or ended_by_term)
        is_killed = is_cut or _KILLED in (exit_code, self._inner_exit_code)
        if exit_code == 0 and not is_killed and self._ends_the_job(scan):
            return SaveOutcome.FINISHED
        if not self._save_signal.handlers and not self._checkpoints.was_told and not self._is_cut:
            return SaveOutcome.NO_HANDLER
        has_saved = self._saved_at(scan) is not None
        has_failed = exit_code != 0 and re.search(_FAILED_WRITE, self._relay.last_output)
        if self._has_left_a_draft(scan) or (has_saved and (is_killed or has_failed)):
            return SaveOutcome.CUT_SHORT
        if is_killed:
            return SaveOutcome.TOO_LATE
        return SaveOutcome.SAVED if has_saved else SaveOutcome.NOT_SEEN

    def _has_left_a_draft(self, scan: DirectoryScan | None) -> bool:
        if scan and self._before and scan.drafted_at > self._before.drafted_at:
            return True
        return any(begun_at > self._warned_at for begun_at in self._checkpoints.drafts.values())

    def _ends_the_job(self, scan: DirectoryScan | None) -> bool:
        """Only a gang's rank 0 shows progress, and the job succeeds only if every part does."""
        gang = self._assignment.gang
        if self._ended_s is not None:
            return self._look_at_s is not None and not self._is_cut
        if gang and gang.rank > 0:
            return not self._checkpoints.was_told or self._saved_at(scan) is None
        return self._has_finished(scan)

    def _saved_at(self, scan: DirectoryScan | None) -> float | None:
        """The Unix time of its last write to a checkpoint, if that was since the warning."""
        before, client_saved_at = self._before, self._checkpoints.saved_at
        if scan and before and scan.written_at != before.written_at and scan.files:
            is_newer = scan.written_at > before.written_at
            if is_newer or scan.files >= before.files:
                return max(scan.written_at, client_saved_at, self._warned_at)
        return client_saved_at if client_saved_at > self._warned_at else None

    def _has_finished(self, scan: DirectoryScan | None) -> bool:
        now_s, save_signal = time.monotonic(), self._save_signal
        saved_at = self._saved_at(scan) if scan and self._before else time.time()
        events = self._events()
        total = self._total(events[-1]) if events else None
        has_own_handler = any(
            one.pid not in self._checkpoints.noted_by for one in save_signal.handlers
        )
        return finishing.has_finished(
            finishing.ExitEvidence(
                started_s=self._started_s,
                warned_s=self._warned_s,
                ended_s=self._ended_s or now_s,
                was_handled=has_own_handler or save_signal.may_be_awaited,
                was_told=self._checkpoints.was_told,
                saved_s=None if saved_at is None else now_s - (time.time() - saved_at),
                written_bytes=sum(self._last_bytes.values()) - sum(self._first_bytes.values()),
                events=events,
                total=total,
                is_total_stated=total == self._assignment.total_work,
                last_output=self._relay.last_output,
            )
        )

    def _total(self, latest: ProgressEvent) -> float | None:
        """A resumed job's hooks count from 0, so a count below their total proves nothing."""
        total = latest.work_total or self._assignment.total_work
        is_resumed = latest.source == SpeedSource.HOOK and self._assignment.attempt > 1
        return None if is_resumed and total and (latest.work_done or 0) < total else total

    def _events(self) -> list[ProgressEvent]:
        """The latest progress events, leaving out those of the script's earlier programs."""
        rises: deque[ProgressEvent] = deque(maxlen=_KEPT_EVENTS)
        reader = bounded_log.LineReader(self._progress_path)
        while lines := reader.new_lines():
            for event in filter(None, map(from_line, lines)):
                if event.withdraws or (rises and rises[-1].series != event.series):
                    rises.clear()
                if rises and event.work_done == rises[-1].work_done:
                    rises[-1] = rises[-1]._replace(work_total=event.work_total)
                elif event.work_done is not None:
                    rises.append(event)
        began_s = min(map(processes.started_s, self._save_signal.handlers), default=self._started_s)
        return [event for event in rises if event.end_s > began_s]


def _written_bytes(process: Process) -> int:
    return procfs.figures(f"/proc/{process.pid}/io").get("wchar", 0)
