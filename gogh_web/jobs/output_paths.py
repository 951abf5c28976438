"""Expands Slurm's patterns in the names of a job's output files."""

import re

from gogh_web.jobs.models import Part

WIDEST_PADDING = 10
# What Slurm gives a job that is not in an array, and scripts have come to expect.
NO_ARRAY_INDEX = 4_294_967_294

_PATTERN = re.compile(r"%([0-9]{0,4})(.)")


def path_for(pattern: str, part: Part) -> str:
    """A gang's later ranks get files of their own, since writers on NFS overwrite each other."""
    job, path = part.attempt.job, _expand(pattern, part)
    is_its_own = job.slurm or path.startswith("/dev/") or _letters(pattern) & {"N", "n"}
    return f"{path}.node{part.rank}" if path and part.rank > 0 and not is_its_own else path


def shared_by_tasks(part: Part) -> list[str]:
    """Those of its files that the other tasks of its array write too."""
    job = part.attempt.job
    patterns = filter(None, (job.output, job.error)) if job.array_id is not None else ()
    return [path_for(each, part) for each in patterns if not _letters(each) & {"a", "j", "J"}]


def _letters(pattern: str) -> set[str]:
    return set() if "\\" in pattern else {letter for _, letter in _PATTERN.findall(pattern)}


def _expand(pattern: str, part: Part) -> str:
    """A backslash turns patterns off, and an unknown one stays as it is."""
    if "\\" in pattern:
        return pattern.replace("\\", "")
    job, node = part.attempt.job, part.node
    values: dict[str, int | str] = {
        "%": "%",
        "A": job.array_id or job.pk,
        "a": NO_ARRAY_INDEX if job.array_index is None else job.array_index,
        "j": job.pk,
        "J": job.pk,
        "N": node.hostname.partition(".")[0] or node.name,
        "n": part.rank,
        "s": "batch",
        "t": 0,
        "u": job.user.unix_name or job.user.username,
        "x": job.name,
    }

    def replacement(match: re.Match[str]) -> str:
        value = values.get(match[2], match[0])
        if isinstance(value, str):
            return value
        return str(value).zfill(min(WIDEST_PADDING, int(match[1] or 0)))

    return _PATTERN.sub(replacement, pattern)
