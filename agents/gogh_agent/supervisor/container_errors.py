"""Says why a job's container did not start, from what Apptainer printed."""

from __future__ import annotations

import re

from gogh_agent.store.attempt_folder import Launch
from gogh_agent.supervisor.diagnosis import NOT_FOUND, Result
from gogh_common import containers
from gogh_common.protocol import Outcome

_APPTAINER_FAILED = 255
_ERROR = re.compile(r"(?m)^(?:\x1b\[\d+m)?(?:FATAL:   |ERROR  : )(.+)")
_NO_PROGRAM = re.compile(
    r"\A(?:(?:INFO|WARNING):.*\n|Copying .*\n)*\[gogh\] The (program .+)\.\s*\Z"
)
_LONGEST_CAUSE = 400


def explain(launch: Launch, exit_code: int, last_output: bytes) -> Result | None:
    """None if the program in the container did run."""
    image, text = launch.assignment.image, last_output.decode(errors="replace")
    if image and exit_code == NOT_FOUND and (found := _NO_PROGRAM.search(text)):
        return Result(Outcome.COULD_NOT_START, exit_code, f"the {found[1]}")
    if not (image and exit_code == _APPTAINER_FAILED and (errors := _ERROR.findall(text))):
        return None
    cause = errors[-1].strip()
    failure = f"Apptainer could not start the image {image}"
    if containers.is_remote(image) and cause.startswith("Unable to handle"):
        failure, cause = f"the image {image} could not be pulled", cause.rpartition(f"{image}: ")[2]
    return Result(Outcome.COULD_NOT_START, exit_code, f"{failure}: {cause[-_LONGEST_CAUSE:]}")
