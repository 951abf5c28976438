"""Waiting on a condition, in place of sleeping."""

import time

import pytest

# A costly question, such as a request to a server, is asked in at most a tenth of the time.
REST_PER_QUESTION = 9
LONGEST_REST_S = 0.5


def wait_for(condition, what, timeout_s=60.0, interval_s=0.05):
    """Return the first truthy value of `condition()`, or fail naming `what` was awaited."""
    deadline = time.monotonic() + timeout_s
    while True:
        asked_s = time.monotonic()
        value = condition()
        if value:
            return value
        if time.monotonic() > deadline:
            pytest.fail(f"timed out after {timeout_s:g} s waiting for {what}")
        rest_s = min(REST_PER_QUESTION * (time.monotonic() - asked_s), LONGEST_REST_S)
        time.sleep(max(interval_s, rest_s))
