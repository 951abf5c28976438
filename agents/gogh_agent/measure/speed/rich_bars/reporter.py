"""Runs in a job's own Python, without GOGH's packages, and waits for it to import `rich.progress`.

It loads nothing before that, changes nothing that Rich draws, and never raises into the job.
"""

from __future__ import annotations

import os
import sys
import time

TYPE_CHECKING = False
if TYPE_CHECKING:
    from importlib.machinery import ModuleSpec
    from types import ModuleType
    from typing import Any

_MODULE = "rich.progress"
_SEND_INTERVAL_S = 0.1
_BYTE_COLUMNS = {"DownloadColumn", "FileSizeColumn", "TransferSpeedColumn"}


def install() -> None:
    if os.environ.get("GOGH_PROGRESS_PIPE"):
        sys.meta_path.insert(0, _Finder())


class _Finder:
    """Leaves the finding to the others, and adds a step to the loading of that one module."""

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        if name != _MODULE:
            return None
        from importlib.machinery import PathFinder, SourceFileLoader

        spec = PathFinder.find_spec(name, path, target)
        if spec is None or type(spec.loader) is not SourceFileLoader:
            return None

        class Loader(SourceFileLoader):
            def exec_module(self, module: ModuleType) -> None:
                super().exec_module(module)
                for method in ("add_task", "advance", "reset", "update"):
                    _report_after(getattr(module, "Progress", None), method)

        spec.loader = Loader(name, spec.loader.path)
        return spec


def _report_after(progress_class: Any, name: str) -> None:
    import contextlib
    import functools

    method = getattr(progress_class, name, None)
    if method is None:
        return

    @functools.wraps(method)
    def reporting(progress: Any, /, *arguments: Any, **options: Any) -> Any:
        result = method(progress, *arguments, **options)
        with contextlib.suppress(Exception):
            named = arguments[0] if arguments else options.get("task_id")
            _report(progress, progress._tasks[result if name == "add_task" else named])
        return result

    setattr(progress_class, name, reporting)


def _report(progress: Any, task: Any) -> None:
    now_s, steps = time.monotonic(), float(task.completed)
    sent_s, sent_steps = getattr(task, "_gogh_sent", (0.0, None))
    is_midway = 0 < steps != task.total
    if steps == sent_steps or (is_midway and now_s - sent_s < _SEND_INTERVAL_S):
        return
    task._gogh_sent = now_s, steps
    if progress.disable or any(type(one).__name__ in _BYTE_COLUMNS for one in progress.columns):
        return
    import json

    message = {"pid": os.getpid(), "time_s": now_s, "steps": steps, "total": task.total}
    line = json.dumps({**message, "bar": _description(progress, task)}) + "\n"
    # Opened for reading too, so that a write can never raise SIGPIPE.
    descriptor = os.open(os.environ["GOGH_PROGRESS_PIPE"], os.O_RDWR | os.O_NONBLOCK)
    try:
        os.write(descriptor, line.encode())
    finally:
        os.close(descriptor)


def _description(progress: Any, task: Any) -> str:
    import re

    text = re.sub(r"\[[a-z#/][^\]]*\](?!\s*$)|\[/[^\]]*\]", "", task.description)[:60]
    epochs = re.fullmatch(r"Epoch (\d+)/(\d+) *", text)
    if epochs and "lightning" in type(progress).__module__:
        return f"Epoch {int(epochs[1]) + 1}/{int(epochs[2]) + 1}"  # It counts both from 0.
    return text
