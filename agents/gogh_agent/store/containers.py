"""Turns a command into one that runs in the job's container."""

from __future__ import annotations

from gogh_agent.store.attempt_folder import Launch


def inside(
    launch: Launch, command: list[str], environment: dict[str, str]
) -> tuple[list[str], dict[str, str]]:
    """Call it with the job's rights. A job with no image gets back what it gave."""
    if launch.assignment.image:
        raise ValueError("this node runs no containers")
    return command, environment
