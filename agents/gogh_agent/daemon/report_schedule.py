"""Decides when the next report is due: at once after a change, else at the server's interval."""

from __future__ import annotations

import time
from typing import NamedTuple

from gogh_agent.daemon.node import Node
from gogh_agent.daemon.observing import Observer
from gogh_common.protocol import LOG_HEAD_BYTES, DesiredState, Report

# A report waits this long for new attempts to end, so a very short job needs only one report.
_LINGER_S = 0.1
# Output after a silence is sent at the next tick, and continuous output at this interval.
_TALKING_INTERVAL_S = 1.1
_FIRST_BACKOFF_S = 0.25
_LONGEST_BACKOFF_S = 5.0
_SHORTEST_INTERVAL_S = 0.05
_LONGEST_INTERVAL_S = 60.0


class _Stage(NamedTuple):
    """How far an attempt has come. Any change is reported at once."""

    is_ready: bool = False
    has_started: bool = False
    has_worked_under_a_limit: bool = False
    is_profiling: bool = False
    speed_samples: int = 0
    is_final: bool = False
    is_serving: bool = False
    lacks_a_handler: bool = False


class ReportSchedule:
    """After `sent`, the next call must be `answered` or `failed`."""

    def __init__(self, node: Node | Observer) -> None:
        self._node = node
        self._told_stages: dict[str, _Stage] = {}
        self._told_conditions: object = None
        self._new_keys: set[str] = set()
        self._linger_until_s = 0.0
        self._output_at_s = 0.0
        self._report_at_s = 0.0
        self._backoff_s = 0.0

    @property
    def ask_again_at_s(self) -> float:
        return min(self._report_at_s, self._linger_until_s) if self._new_keys else self._report_at_s

    def is_due(self) -> bool:
        if not self._is_lingering() and self._has_news():
            self.hurry()
        return time.monotonic() >= self._report_at_s

    def hurry(self) -> None:
        if not self._backoff_s:
            self._report_at_s = 0.0

    def look_for_output(self) -> None:
        may_send = time.monotonic() >= self._output_at_s and not self._is_lingering()
        if may_send and any(one.has_unsent_output() for one in self._node.attempts.values()):
            self.hurry()

    def sent(self) -> None:
        self._told_stages, self._told_conditions = self._stages(), self._node.conditions()

    def answered(self, report: Report, desired_state: DesiredState) -> None:
        """Call once the desired state has been applied."""
        now_s, self._backoff_s = time.monotonic(), 0.0
        interval_s = min(
            max(desired_state.report_interval_s, _SHORTEST_INTERVAL_S), _LONGEST_INTERVAL_S
        )
        self._report_at_s = 0.0 if self._is_catching_up_on_logs(report) else now_s + interval_s
        was_talking = any(attempt.log_base64 for attempt in report.attempts)
        pause_s = max(desired_state.output_interval_s, _TALKING_INTERVAL_S if was_talking else 0.0)
        self._output_at_s = now_s + pause_s
        if new_keys := self._node.attempts.keys() - self._told_stages.keys():
            self._new_keys, self._linger_until_s = new_keys, now_s + _LINGER_S

    def failed(self) -> None:
        self._backoff_s = min(max(2 * self._backoff_s, _FIRST_BACKOFF_S), _LONGEST_BACKOFF_S)
        self._report_at_s = time.monotonic() + self._backoff_s

    def _stages(self) -> dict[str, _Stage]:
        return {
            key: _Stage(
                attempt.folder.is_ready,
                attempt.folder.start is not None,
                bool(attempt.ledger.worked_s and attempt.launch.assignment.time_limit_s),
                attempt.is_profiling,
                len(attempt.ledger.speed_samples),
                attempt.ledger.final,
                attempt.replica is not None and attempt.replica.is_ready,
                attempt.resuming is not None and attempt.resuming.has_handler is False,
            )
            for key, attempt in self._node.attempts.items()
        }

    def _has_news(self) -> bool:
        """Accepting or forgetting an attempt does not count as a change."""
        stages, told = self._stages().items(), self._told_stages
        has_moved_on = any(stage != told.get(key, _Stage()) for key, stage in stages)
        return has_moved_on or self._node.conditions() != self._told_conditions

    def _is_lingering(self) -> bool:
        new = filter(None, map(self._node.attempts.get, self._new_keys))
        are_through = all(attempt.ledger.final or attempt.folder.is_ready for attempt in new)
        if are_through or time.monotonic() >= self._linger_until_s:
            self._new_keys = set()
        return bool(self._new_keys)

    def _is_catching_up_on_logs(self, report: Report) -> bool:
        """Only a log's head, or the log of an ended job, is worth an extra report."""
        for sent in report.attempts:
            attempt = self._node.attempts.get(sent.key)
            offset = attempt.receipt.log_offset if attempt else 0
            has_end = sent.ending is not None or offset < LOG_HEAD_BYTES
            if has_end and sent.log_offset < offset < sent.log_size:
                return True
        return False
