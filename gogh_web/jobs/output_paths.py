"""Expands Slurm's patterns in the names of a job's output files."""

from gogh_common import output_names
from gogh_web.jobs.models import Part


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
    return (
        set()
        if "\\" in pattern
        else {letter for _, letter in output_names.PATTERN.findall(pattern)}
    )


def _expand(pattern: str, part: Part) -> str:
    job, node = part.attempt.job, part.node
    others: dict[str, int | str] = {
        "N": node.hostname.partition(".")[0] or node.name,
        "n": part.rank,
        "u": job.user.unix_name or job.user.username,
        "x": job.name,
    }
    return output_names.expand(pattern, job.pk, job.array_id, job.array_index, others)
