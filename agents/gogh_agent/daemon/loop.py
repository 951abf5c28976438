"""The agent's main loop: it observes the node, sends reports, and applies the server's replies.

Only the main thread touches the node. Requests run in threads of their own, so that a slow server
does not hold up metering.
"""

from __future__ import annotations

import contextlib
import dataclasses
import logging
import os
import queue
import select
import signal
import threading
import time
from pathlib import Path

from gogh_agent.daemon.heartbeats import Reporter
from gogh_agent.daemon.long_poll import LongPoll
from gogh_agent.daemon.node import Node
from gogh_agent.daemon.observing import Observer
from gogh_agent.daemon.report_schedule import ReportSchedule
from gogh_agent.daemon.server_link import LinkError, ServerLink
from gogh_agent.measure.rapl import HostMeter
from gogh_agent.store.attempt_folder import open_pipe, wake_path
from gogh_agent.system import network
from gogh_agent.system.machine_use import MachineUse
from gogh_common.protocol import DesiredState, Report

logger = logging.getLogger(__name__)

TICK_S = 0.75
_SETTLING_TICK_S = 0.025
# Jobs that start or end together wake the agent many times, and one look serves them all.
_SHORTEST_TICK_S = 0.015
_LAST_REPORT_S = 1.5
_SUPERVISOR_WAKE = b"."
_THREAD_WAKE = b"-"


class Loop:
    def __init__(
        self,
        node: Node | Observer,
        host: HostMeter,
        link: ServerLink,
        state_directory: Path,
        address: str,
    ) -> None:
        self._address = address
        self._node = node
        self._host = host
        self._machine_use = MachineUse()
        self._link = link
        self._reporter = Reporter(link)
        self._wake = open_pipe(wake_path(state_directory))
        self._replies: queue.SimpleQueue[DesiredState | LinkError] = queue.SimpleQueue()
        self._in_flight: Report | None = None
        self._watch = LongPoll(link, self._wake_main_thread)
        self._schedule = ReportSchedule(node)
        self._observed_s = 0.0
        self._observe_at_s = 0.0
        self._problem = "not yet connected"
        self._leaving = False

    def run(self) -> None:
        """Returns on SIGTERM or Ctrl-C."""
        signal.set_wakeup_fd(self._wake, warn_on_full_buffer=False)
        for number in (signal.SIGTERM, signal.SIGINT):
            signal.signal(number, self._leave)
        self._watch.start()
        try:
            while not self._leaving:
                self._take_reply()
                if time.monotonic() >= self._observe_at_s or self._report_is_due():
                    self._observe()
                if self._report_is_due():
                    self._send()
                self._sleep()
            self._send_last_report()
        finally:
            # Close the pipe first: a supervisor that finds it closed restores the limits itself.
            os.dup2(os.open(os.devnull, os.O_WRONLY), self._wake, inheritable=False)
            self._node.leave()

    def _leave(self, _number: int, _frame: object) -> None:
        self._leaving = True

    def _observe(self) -> None:
        self._node.observe()
        self._host.sample(time.monotonic())
        tick_s = _SETTLING_TICK_S if self._node.is_settling() else TICK_S
        self._observed_s = time.monotonic()
        self._observe_at_s = self._observed_s + tick_s
        if self._in_flight is None:
            self._schedule.look_for_output()

    def _report_is_due(self) -> bool:
        if self._in_flight is not None:
            return False
        if self._watch.has_news:
            self._schedule.hurry()
        return self._schedule.is_due()

    def _send(self) -> None:
        needs_report = self._watch.has_news or self._leaving
        self._watch.take_news()
        self._schedule.sent()
        try:
            report = self._node.report()
        except OSError as error:
            self._back_off(f"cannot save the agent's state: {error}")
            return
        # A simulated node has no machine of its own.
        other_use = "" if report.attempts or report.simulated else self._machine_use.reason()
        self._in_flight = dataclasses.replace(
            report, host_energy=self._host.report(), other_use=other_use
        )
        arguments = [self._in_flight, needs_report]
        threading.Thread(target=self._exchange, args=arguments, daemon=True).start()

    def _exchange(self, report: Report, needs_report: bool) -> None:
        try:
            address = self._address or network.address_towards(self._link.url)
            report = dataclasses.replace(report, address=address)
            self._replies.put(self._reporter.exchange(report, needs_report))
        except Exception as error:  # The main thread sends nothing until it gets a reply.
            self._replies.put(error if isinstance(error, LinkError) else LinkError(repr(error)))
        self._wake_main_thread()

    def _take_reply(self) -> None:
        if self._in_flight is None or self._replies.empty():
            return
        report, self._in_flight = self._in_flight, None
        reply = self._replies.get()
        if isinstance(reply, LinkError):
            self._back_off(str(reply))
            return
        try:
            self._node.apply(reply, report)
        except OSError as error:
            self._back_off(f"cannot record the server's assignments: {error}")
            return
        if self._problem:
            logger.info("Connected to %s", self._link.url)
        self._problem = ""
        self._watch.follow(reply.revision)
        self._schedule.answered(report, reply)
        if self._node.is_settling():
            self._observe_at_s = 0.0

    def _back_off(self, problem: str) -> None:
        if problem != self._problem:
            logger.warning("Jobs keep running and the agent keeps trying, but %s", problem)
        self._problem = problem
        self._schedule.failed()

    def _sleep(self) -> None:
        until_s = self._observe_at_s
        if self._in_flight is None:
            until_s = min(until_s, self._schedule.ask_again_at_s)
        ready = select.select([self._wake], [], [], max(0.0, until_s - time.monotonic()))[0]
        if ready and _SUPERVISOR_WAKE in os.read(self._wake, 4096):
            self._observe_at_s = min(self._observe_at_s, self._observed_s + _SHORTEST_TICK_S)

    def _wake_main_thread(self) -> None:
        with contextlib.suppress(BlockingIOError):
            os.write(self._wake, _THREAD_WAKE)

    def _send_last_report(self) -> None:
        """The reply is not applied, so nothing starts or stops as the agent exits."""
        deadline_s = time.monotonic() + _LAST_REPORT_S
        with contextlib.suppress(queue.Empty):
            if self._in_flight is not None:
                self._replies.get(timeout=_LAST_REPORT_S)
                self._in_flight = None
            self._observe()
            self._send()
            self._replies.get(timeout=max(0.0, deadline_s - time.monotonic()))
