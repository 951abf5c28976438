"""Things that a test needs from the machine: missing ones fail in CI and skip elsewhere."""

import os
import shutil
from pathlib import Path

import pytest


def missing(reason):
    if os.environ.get("CI"):
        pytest.fail(reason)
    pytest.skip(reason)


def dataset(relative_path):
    """The path of a public data file under GOGH_DATASETS."""
    folder = os.environ.get("GOGH_DATASETS")
    if not folder or not (Path(folder) / relative_path).exists():
        missing(f"{relative_path} is not under GOGH_DATASETS (see `gogh-server datasets fetch`)")
    return Path(folder).resolve() / relative_path


def program(name):
    """The path of a program on PATH."""
    return shutil.which(name) or missing(f"{name} is not installed")


def variable(name, purpose):
    """The value of an environment variable that points at a service."""
    return os.environ.get(name) or missing(f"{name} is not set ({purpose})")
