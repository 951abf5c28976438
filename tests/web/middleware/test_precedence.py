"""How reports queue in a web process, and give way to people."""

import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from gogh_web.middleware import precedence
from tests.support.waiting import wait_for


@pytest.fixture
def threads(monkeypatch):
    """No wait ends by itself, unless a test says so."""
    for name in ("HURRIED_FOR_S", "PATIENCE_PER_REPORT_S", "MOST_DELAY_S"):
        monkeypatch.setattr(precedence, name, 100.0)
    with ThreadPoolExecutor(8) as pool:
        yield pool


def report(work=lambda: None):
    with precedence.for_report():
        work()


def test_a_few_reports_are_taken_at_once_and_the_rest_in_order_even_after_failures(threads):
    taken, may_end = [], threading.Semaphore(0)

    def fail_when_told(number):
        taken.append(number)
        may_end.acquire(timeout=60)
        raise RuntimeError

    for number in range(6):
        threads.submit(report, lambda number=number: fail_when_told(number))
        wait_for(lambda number=number: len(precedence._reports) > number, "its arrival")
    for count in range(precedence.REPORTS_AT_ONCE, 7):
        wait_for(lambda count=count: len(taken) == count, f"{count} turns")
        may_end.release()
    may_end.release(2)
    assert taken[precedence.REPORTS_AT_ONCE :] == [3, 4, 5]


def test_a_report_waits_until_a_person_is_answered(threads):
    with precedence.for_person():
        waiting = threads.submit(report)
        with pytest.raises(TimeoutError):
            waiting.result(0.1)
    waiting.result(30)


@pytest.mark.parametrize("limit", ["HURRIED_FOR_S", "PATIENCE_PER_REPORT_S", "MOST_DELAY_S"])
def test_a_slow_request_does_not_keep_a_report_waiting(threads, monkeypatch, limit):
    monkeypatch.setattr(precedence, limit, 0.01)
    with precedence.for_person():
        assert threads.submit(report).exception(30) is None
