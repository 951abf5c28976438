"""Names the workload that a command line stands for, which is the job's label."""

import posixpath
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import pairwise

from scheduler.catalog import Workload
from scheduler.identity.invocations import Invocation, digest
from scheduler.identity.relevance import Relevance, relevance

# Holds the program's folder among its arguments. No real argument's name has a capital.
PLACE = "Place"
IMAGE = "Image"
RECENT_JOBS = 12
_JOBS_PER_CHANGE = 4
_LONGEST_NAME = 60
_NOT_YET_KNOWN = "(not yet known)"
_QUALIFIER = re.compile(rf" ?(\(as in job \d+\)|{re.escape(_NOT_YET_KNOWN)})$")
_NAMES_THE_NETWORK = re.compile(r"model|arch|backbone|net\b")


@dataclass(frozen=True)
class Family:
    """What a project knows of one program.

    `path` is where it was first seen, and is left out of its variants' names. `lessons` says of
    some arguments whether they matter, as measurements have shown. If rows were `imported` under
    its plain name, they hold for all its jobs but those whose arguments surely change the work.
    """

    model: str
    scope: str = ""
    path: str = ""
    lessons: Mapping[str, bool] = field(default_factory=dict)
    imported: bool = False

    def arguments_of(self, invocation: Invocation) -> dict[str, str]:
        if not invocation.path or invocation.path == self.path:
            return dict(invocation.arguments)
        return {**invocation.arguments, PLACE: posixpath.dirname(invocation.path)}

    def matters(self, key: str, value: str) -> bool:
        found = relevance(key, value)
        is_likely = found is Relevance.LIKELY and not self.imported
        return self.lessons.get(key, is_likely or found is Relevance.ALWAYS)

    def relevant(self, arguments: Mapping[str, str]) -> dict[str, str]:
        return {key: value for key, value in arguments.items() if self.matters(key, value)}

    def label(self, arguments: Mapping[str, str], batch_size: int) -> Workload:
        return Workload(self.model, batch_size, self.scope, _name(self.relevant(arguments)))


def in_image(invocation: Invocation, image: str) -> Invocation:
    """Another image has other libraries, so it counts as an argument that is likely to matter."""
    if not image:
        return invocation
    name = image.removeprefix("docker://").removeprefix("./")
    return replace(invocation, arguments={**invocation.arguments, IMAGE: name})


def family_names(invocation: Invocation) -> list[str]:
    if invocation.is_module and "." not in invocation.program:
        return [f"{invocation.program}.py", invocation.program]
    return [invocation.program]


def family_of(invocation: Invocation, known: Sequence[Family], scope: str) -> Family:
    """The known family with its path, else with its name, else a new one."""
    names = family_names(invocation)
    found = [each for each in known if each.path and each.path == invocation.path]
    found += [each for name in names for each in known if each.model == name]
    family = found[0] if found else Family(invocation.program, scope)
    return family if family.path else replace(family, path=invocation.path)


def label_of(workload: Workload) -> Workload:
    return replace(workload, variant=_QUALIFIER.sub("", workload.variant))


def as_in_job(label: Workload, job_id: int) -> Workload:
    """The workload of a job that is unlike the others with its label."""
    return replace(label, variant=f"{label.variant} (as in job {job_id})".lstrip())


def not_yet_known(label: Workload) -> Workload:
    """The placeholder for a job whose label has covered several workloads. It has no rows."""
    return replace(label, variant=f"{label.variant} {_NOT_YET_KNOWN}".lstrip())


def is_predictable(earlier: Sequence[tuple[object, str]]) -> bool:
    """Whether the next job with a label will be what the last was.

    `earlier` has the workloads and GPU types of the latest. A rare change is an edit or a mishap,
    and frequent ones are a label that hides several workloads. Only jobs on one type can differ.
    """
    by_type = sorted(earlier, key=lambda job: job[1])
    changes = sum(one[1] == other[1] and one != other for one, other in pairwise(by_type))
    return changes <= max(1, len(earlier) // _JOBS_PER_CHANGE)


def _name(arguments: Mapping[str, str]) -> str:
    """As many of the most important arguments as are easy to read, and a digest for any more."""
    words: list[str] = []
    is_whole = True
    for key, value in sorted(arguments.items(), key=_importance):
        word = _word(key, value)
        if len(" ".join([*words, word])) > _LONGEST_NAME or not _is_plain(value):
            is_whole = False
            word = _word(key, posixpath.basename(value.rstrip("/")))
            if len(" ".join([*words, word])) > _LONGEST_NAME or not _is_plain(word):
                continue
        words.append(word)
    return " ".join(words if is_whole else [*words, f"@{digest(sorted(arguments.items()))}"])


def _importance(argument: tuple[str, str]) -> tuple[bool, bool, bool, int, str]:
    key, value = argument
    is_sure = relevance(key, value) is Relevance.ALWAYS
    return key == PLACE, not is_sure, not _NAMES_THE_NETWORK.search(key), key.count("."), key


def _is_plain(text: str) -> bool:
    return not re.search(r"[\s()@]", text)


def _word(key: str, value: str) -> str:
    if key.isdigit():
        return value
    if key == PLACE:
        return f"in:{value}"
    if key == IMAGE:
        return f"image:{value}"
    return f"{key}={value}" if value else f"+{key}"
