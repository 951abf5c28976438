"""Replays that the answer reports but the search does not wait for, on a second core if allowed."""

import os
import pickle
import signal
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import BrokenExecutor, Future, ProcessPoolExecutor, ThreadPoolExecutor, wait
from contextlib import contextmanager, suppress
from multiprocessing import current_process, get_context
from multiprocessing.connection import Connection
from typing import NamedTuple

from scheduler.planning.market import Basket
from scheduler.planning.queueing import Pace
from scheduler.planning.replays import Replay, Replayer

# Shorter replays are over before a process has started.
_FEWEST_JOBS_FOR_A_PROCESS = 300
_TICK_S = 0.005

# The second process's own.
_replayer: Replayer


class Order(NamedTuple):
    basket: Basket
    pace: Pace
    at_low_end: bool = False


Submit = Callable[[Order], Future[Replay]]


class SideReplays:
    """Whatever the second process has not begun when the results are wanted is replayed here.

    So the results are the same if there is no such process, or if it dies.
    """

    def __init__(self, replayer: Replayer, submit: Submit | None, tick: Callable[[], None]) -> None:
        self._replayer = replayer
        self._submit = submit or (lambda order: Future())
        self._tick = tick
        self._futures: dict[Order, Future[Replay]] = {}

    def order(self, order: Order) -> None:
        if order not in self._futures:
            self._futures[order] = self._submit(order)

    def collect(self) -> dict[Order, Replay]:
        """The second process works from the first order, and this one from the last."""
        futures = self._futures
        replays = {order: self._result(order, futures[order]) for order in reversed(futures)}
        return {order: replays[order] for order in futures}

    def _result(self, order: Order, future: Future[Replay]) -> Replay:
        if not future.cancel():
            while wait([future], _TICK_S).not_done:
                self._tick()
            with suppress(BrokenExecutor):
                return future.result()
        return self._replayer.replay(*order)


@contextmanager
def second_process(replayer: Replayer) -> Iterator[Submit | None]:
    """None if it would gain nothing. It ends with this block, or when this process is killed.

    It is spawned, since a fork would copy the locks that other threads hold. A daemonic process,
    such as a Celery worker's, may have no child.
    """
    is_long = len(replayer.sample.jobs) >= _FEWEST_JOBS_FOR_A_PROCESS
    if not is_long or len(os.sched_getaffinity(0)) < 2 or current_process().daemon:
        yield None
        return
    spawn = get_context("spawn")
    theirs, lifeline = spawn.Pipe(duplex=False)
    process = ProcessPoolExecutor(1, spawn, _hold, (theirs,))
    # A process pool commits to several tasks ahead. Those that wait for a thread can be taken back.
    with process, ThreadPoolExecutor(1) as feeder, theirs, lifeline:
        # Not an argument of the initializer, which would block until the process is ready.
        process.submit(_adopt, pickle.dumps(replayer.problem))
        yield lambda order: feeder.submit(lambda: process.submit(_replay, order).result())


def _hold(lifeline: Connection) -> None:
    def exit_once_it_closes() -> None:
        lifeline.poll(None)
        os._exit(0)

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=exit_once_it_closes, daemon=True).start()


def _adopt(problem: bytes) -> None:
    global _replayer
    _replayer = Replayer(pickle.loads(problem), lambda effort: None)


def _replay(order: Order) -> Replay:
    return _replayer.replay(*order)
