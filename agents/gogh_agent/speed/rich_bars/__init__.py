"""Has a job's Python report its Rich progress bars, which are drawn only on a terminal.

Lightning's default bar is one. Telling Rich that it has a terminal would fill the job's log files
with colours and redraws. So the job gets a folder on PYTHONPATH whose `sitecustomize` sends the
bars' counts to the hooks' pipe, and prints nothing.
"""

from __future__ import annotations

import dataclasses
import os
from pathlib import Path

from gogh_agent.attempt_folder import FOLDER_VARIABLE, Launch

_VARIABLE = "PYTHONPATH"
# Read now, so that an upgrade of the package does not reach a running agent's jobs.
_MODULES = {
    name: Path(__file__).with_name(source).read_bytes()
    for name, source in [("sitecustomize.py", "start_up.py"), ("_gogh_rich_bars.py", "reporter.py")]
}


def with_reporter(launch: Launch) -> Launch:
    """The launch with the reporter in its job's folder, which the job's account can reach."""
    folder = Path(launch.environment[FOLDER_VARIABLE], "python")
    own_path = launch.environment.get(_VARIABLE)
    if os.pathsep in str(folder) or (not own_path and _sets_path(launch)):
        return launch
    mask = 0o755 if launch.switches else 0o700
    try:
        (folder / "__pycache__").mkdir(mode=0o700, parents=True, exist_ok=True)
        for name, source in _MODULES.items():
            (folder / name).write_bytes(source)
            (folder / name).chmod(0o644 & mask)
        folder.chmod(mask)
    except OSError:
        return launch
    path = os.pathsep.join(filter(None, [own_path, str(folder)]))
    return dataclasses.replace(launch, environment={**launch.environment, _VARIABLE: path})


def _sets_path(launch: Launch) -> bool:
    """Such a script may count on an empty one, as `${PYTHONPATH:-src}` does."""
    script = launch.assignment.script
    texts = [*launch.assignment.command, script.text if script else ""]
    return any(_VARIABLE in text for text in texts)
