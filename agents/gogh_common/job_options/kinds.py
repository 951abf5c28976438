"""The kinds of value that an option can have, and what is declared of an option."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

from gogh_common import quantities
from gogh_common.job_options import values


class Kind(NamedTuple):
    """`read` turns typed text into the API's value, and `write` turns that back exactly.

    `show` words the value for a reader, and pages set one that `is_code` in a fixed-width font.
    The values of an option that `repeats` are lists, which add up. A switch takes no value: its
    flag `sets` the first of these, and a --no- flag any second.
    """

    metavar: str = ""
    read: Callable[[str], Any] = str
    write: Callable[[Any], str] = str
    show: Callable[[Any], str] = str
    hint: str = ""
    choices: tuple[str, ...] = ()
    repeats: bool = False
    is_code: bool = False
    sets: tuple[bool, ...] = ()


class Option:
    """One option of a job.

    name: the API's field, unless `fields` lists others. The form's field has this name too, and
        the flag has it without its unit, unless `form_name` or `flag` is given.
    label, summary: what the form and the detail rows call it, and its help everywhere.
    row: the text of its detail row, with {} for the value. Empty if it has no row of its own.
    needs: the option without which it is refused.
    sbatch: sbatch's spellings of it, which beat a template just as its own flag does.
    affects_speed: whether an estimate takes it.
    not_in_form: why it has no meaning in a browser, if it has none.
    """

    def __init__(
        self,
        name: str,
        kind: Kind,
        label: str,
        summary: str,
        *,
        flag: str | None = None,
        fields: Sequence[str] | None = None,
        form_name: str = "",
        row: str = "{}",
        needs: str = "",
        sbatch: str = "",
        affects_speed: bool = False,
        not_in_form: str = "",
    ) -> None:
        self.name, self.kind, self.label, self.summary = name, kind, label, summary
        without_unit = name.removesuffix("_s").removesuffix("_gb")
        self.flag = "--" + without_unit.replace("_", "-") if flag is None else flag
        self.fields = (name,) if fields is None else fields
        self.form_name, self.not_in_form = form_name or name, not_in_form
        self.row, self.needs, self.affects_speed = row, needs, affects_speed
        self.sbatch = sbatch.split()

    @property
    def switches(self) -> dict[str, bool]:
        """Its flags that take no value, each with the value that it sets."""
        return dict(zip((self.flag, f"--no-{self.flag[2:]}"), self.kind.sets))

    def as_fields(self, value: Any) -> dict[str, Any]:
        """The part of a request that a value, as its kind reads it, stands for."""
        if self.kind is FLOOR:
            return value
        if self.kind is VARIABLES:
            return {"environment": dict(value), "explicit_variables": sorted(dict(value))}
        return {self.name: None if value == values.NO_LIMIT else value}


def one_of(*choices: str) -> Kind:
    return Kind("|".join(choices), partial(values.one_of, choices), choices=choices)


def some_of(*choices: str) -> Kind:
    read = partial(values.some_of, choices)
    return Kind(",".join(choices), read, ",".join, ", ".join, choices=choices, repeats=True)


def _duration(read: Callable[[str], float], hint: str) -> Kind:
    return Kind("TIME", read, values.typed_duration, quantities.duration, hint=hint)


NAME = Kind("NAME")
NAMES = Kind("NAME,...", values.names, ",".join, ", ".join, repeats=True)
CODE = Kind("TEXT", is_code=True)
IMAGE = Kind("IMAGE", hint="Such as torch.sif or docker://pytorch/pytorch:latest.", is_code=True)
MOUNTS = NAMES._replace(
    metavar="SOURCE[:TARGET[:ro]],...", hint="Such as /data,/models:/mnt:ro.", is_code=True
)
PATTERN = Kind("REGEX", is_code=True)
PATH = Kind("PATH", is_code=True)
# The server also takes spellings such as sigusr1, so the check is left to it.
CHECKPOINT_SIGNAL = Kind("TERM|INT|HUP|USR1|USR2", choices=("TERM", "INT", "HUP", "USR1", "USR2"))
VARIABLES = Kind("NAME=VALUE", values.variables, repeats=True)
COUNT = Kind("N", values.whole_number)
INTEGER = Kind("N", values.integer)
# The form has a field for each of its two ends.
RANGE = Kind("N", values.gpu_counts, hint="A count, or a range such as 2-8.")
AMOUNT = Kind("NUMBER", values.amount, values.typed_number, quantities.number)
SIZE = Kind(
    "SIZE",
    values.memory_gb,
    values.typed_number,
    quantities.size,
    hint="In GB, or with a unit: 500M.",
)
TIME_LIMIT = _duration(values.time_limit_s, "Such as 90s, 30m, 1h30m or 7d.")
GRACE = _duration(values.grace_s, "In seconds, or with a unit: 2m.")
GRACE_OR_ZERO = _duration(values.drain_s, GRACE.hint)
DEADLINE = Kind("WHEN", values.deadline, hint="Such as 36h from now, or 2026-03-01T14:00.")
BEGIN = Kind("WHEN", values.begin, hint="Such as 2h from now, 16:00 or 2026-03-01T14:00.")
HOSTS = Kind("NODES", hint="Such as gpu07 or gpu[01-04].", is_code=True)
FLOOR = Kind("SPEED", values.speed_floor, hint="Such as 12.5 or 80%.")
SWITCH = Kind(show=lambda _: "yes", sets=(True,))
# Its --no- flag is there to overrule a template or a script.
REVERSIBLE_SWITCH = Kind(show=SWITCH.show, sets=(True, False))
# For what is on unless it is turned off.
OFF_SWITCH = Kind(show=lambda _: "off", sets=(False,))
# Not giving it is a third choice.
YES_OR_NO = Kind(show=lambda answer: "yes" if answer else "no", sets=(True, False))
