"""Where a job works and keeps its checkpoints. Nothing here looks at the file system."""

from __future__ import annotations

import dataclasses
import os
from pathlib import Path

from gogh_agent.store.attempt_folder import CHECKPOINTS_VARIABLE, Launch
from gogh_agent.system.unix_accounts import Account

# In the home of the account that a job runs as, for those that name no directory.
JOBS_FOLDER = "gogh-jobs"


def agents_home() -> Path:
    return Path(os.environ.get("HOME", "/"))


def resolve(path: str, start: Path, home: Path) -> Path:
    return home / path[2:] if path.startswith("~/") else start / path


def settled(launch: Launch, account: Account | None) -> Launch:
    """The launch with all that depends on the account that it runs as."""
    if account is None:
        return launch
    launch = dataclasses.replace(launch, environment=account.environment(launch.environment))
    return located(launch, account.home, account.home / JOBS_FOLDER)


def located(launch: Launch, home: Path, jobs_folder: Path) -> Launch:
    """The launch with its directories. `jobs_folder` holds those of jobs that name none."""
    assignment = launch.assignment
    directory = jobs_folder / str(assignment.job_id)
    if assignment.directory:
        # A relative directory starts at home, as it would over ssh.
        directory = resolve(assignment.directory, home, home)
    environment = {**launch.environment, "PWD": str(directory)}
    if checkpointing := assignment.checkpointing:
        environment[CHECKPOINTS_VARIABLE] = str(resolve(checkpointing.directory, directory, home))
    return dataclasses.replace(launch, directory=str(directory), environment=environment)
