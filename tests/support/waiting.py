"""Waiting on a condition, in place of sleeping."""

import time

import pytest


def wait_for(condition, what, timeout_s=60.0, interval_s=0.05):
    """Return the first truthy value of `condition()`, or fail naming `what` was awaited."""
    deadline = time.monotonic() + timeout_s
    while True:
        value = condition()
        if value:
            return value
        if time.monotonic() > deadline:
            pytest.fail(f"timed out after {timeout_s:g} s waiting for {what}")
        time.sleep(interval_s)
