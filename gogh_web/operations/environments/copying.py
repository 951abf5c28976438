"""Works out the environment of a job's copy, so that no variable goes missing unnoticed."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass

from rest_framework.exceptions import ValidationError

from gogh_web.jobs.models import Job
from gogh_web.operations.job_control import WrongStateError

MOST_NAMES_TOLD = 20


@dataclass(frozen=True)
class CopiedEnvironment:
    variables: dict[str, str]
    explicit: list[str]
    warnings: list[str]


def for_copy(
    job: Job, changes: Mapping[str, str | None] | None, callers: Mapping[str, str] | None
) -> CopiedEnvironment:
    """`changes` go on top, where None unsets. The `callers` variables replace erased values."""
    erased = job.erased_variables
    if erased and changes is None and callers is None:
        raise WrongStateError(
            f"The values of job {job.pk}'s environment were erased, and the copy would run without "
            f"them. `gogh resubmit {job.reference}` gives it your shell's. In the API, send "
            'the field "environment".'
        )
    changes, callers = changes or {}, callers or {}
    explicit = set(job.explicit_variables)
    if explicit.issuperset(erased):  # it inherited nothing, so neither does the copy
        callers = {name: callers[name] for name in erased if name in callers}
    merged = {**callers, **job.variables, **changes}
    lacking = [name for name in erased if name not in merged]
    if needed := [name for name in lacking if name in explicit]:
        cause = (
            f"Job {job.pk} was submitted with {_listed(needed)} set, and the values were erased. "
            "Give each a value again, or unset it."
        )
        raise ValidationError({"environment": [cause]})

    warnings = []
    if callers:
        warnings.append(f"The environment of job {job.pk} was erased, so the copy has yours.")
    if replaced := [name for name in erased if name in explicit and name not in changes]:
        warnings.append(f"Yours also gives {_listed(replaced)}, which that job had set explicitly.")
    if lacking:
        warnings.append(f"The copy lacks {_listed(lacking)}, which job {job.pk} had.")
    variables = {name: value for name, value in merged.items() if value is not None}
    return CopiedEnvironment(variables, sorted({*explicit, *changes} & variables.keys()), warnings)


def _listed(names: Collection[str]) -> str:
    told = ", ".join(sorted(names)[:MOST_NAMES_TOLD])
    rest = len(names) - MOST_NAMES_TOLD
    return f"{told} and {rest} more" if rest > 0 else told
