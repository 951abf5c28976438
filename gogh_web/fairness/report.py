"""Moved to `gogh_web.allocation.fair_shares`."""

from gogh_web.allocation.fair_shares import *  # noqa: F403
