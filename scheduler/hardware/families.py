"""Finds the types that a name stands for: `a100` is every A100, and `a100_80gb` those of 80 GB."""

import re
from collections.abc import Collection, Iterable
from dataclasses import replace
from functools import lru_cache
from typing import NamedTuple

from scheduler.hardware.names import (
    Description,
    describe,
    descriptions_of,
    find_spec,
    tidy,
    type_named,
)
from scheduler.hardware.specs import SPECS

# Cards of several sizes have one of these types, so only their own readings tell their memory.
_OF_SEVERAL_SIZES = {"v100", "rtx3060", "rtx3080", "rtx4060ti", "rtx5060ti"}
# A card with this share of the memory in a name is the next smaller one, not one with ECC on.
_SMALLER_CARD = 0.85
_BARE_MEMORY = re.compile(r"(\d[a-z]*[-_ ]\d{2,3})$")
_SERIES = re.compile(r"^(quadro)?(rtx|gtx)?(?=.)")


class WantedGpus(NamedTuple):
    """A job's GPUs are of one of these types, and have more memory than `too_small_gb`."""

    gpu_types: frozenset[str]
    too_small_gb: float | None


def variants(name: str, known: Collection[str]) -> list[str]:
    """The known types that the name fits. The name of a known type stands for that type alone."""
    if name in known:
        return [name]
    return sorted(gpu_type for gpu_type in known if _fits(name, gpu_type))


def sole_variant(name: str, known: Collection[str]) -> str | None:
    found = variants(name, known)
    return found[0] if len(found) == 1 else None


def families_of(known: Iterable[str]) -> list[str]:
    """The names that stand for several of these types."""
    types = set(known)
    models = {describe(gpu_type).model for gpu_type in types}
    return sorted(name for name in models if len(variants(name, types)) > 1)


def model_of(gpu_type: str) -> str:
    """Its family's name: `a100` for `a100-sxm4-40gb`."""
    return describe(gpu_type).model


def family_in(name: str, known: Collection[str]) -> list[str]:
    """The GPUs that a name such as `a100-open`, `gpuA40x4` or `gpu_v100_32g` speaks of.

    They need not be among the `known` types, if they are in the table of specifications.
    """
    cards = (*known, *(spec.name for spec in SPECS))
    models = {_SERIES.sub("", model_of(card)) for card in cards}
    found = []
    for word, size in re.findall(r"([a-z0-9]+)(?:[-_.](\d{2,3}gb?)(?![a-z0-9]))?", name.lower()):
        bare = _SERIES.sub("", re.sub(r"^(gpu|dgx|nvidia|tesla)|(x\d+|gpus?|q)$", "", word))
        if bare in models:
            found.append(f"{bare}_{size}" if size else bare)
    return found


def wanted_gpus(
    names: Collection[str], known: Collection[str], outgrown_gb: float | None
) -> WantedGpus:
    """For a job that gives these names. One that fits no known type is kept as it is."""
    least_gb: dict[str, float] = {}
    for name in names:
        for gpu_type in variants(name, known) or [name]:
            named_gb = 0.0
            if gpu_type != name and not _traits(gpu_type)[0].memories_gb:
                named_gb = max(_asked(name).memories_gb, default=0.0)
            least_gb[gpu_type] = min(named_gb, least_gb.get(gpu_type, named_gb))
    too_small_gb = max(_SMALLER_CARD * max(least_gb.values(), default=0.0), outgrown_gb or 0.0)
    return WantedGpus(frozenset(least_gb), too_small_gb or None)


def site_types_of(names: Collection[str], site_types: Collection[str]) -> dict[str, str]:
    """For the names in one set of measurements that are filed under another type, that type.

    That is the site's one type that it fits, or else the card's usual name. Where the set also has
    the site's very card, a family's name in it is taken for the family's usual card instead.
    """
    filed = {}
    for name in names:
        own, card = sole_variant(name, site_types), find_spec(name)
        if own and card and own not in _OF_SEVERAL_SIZES and card != find_spec(own):
            is_told_apart = any(find_spec(other) == find_spec(own) for other in names)
            own = card.name if is_told_apart else own
        filed[name] = own or (type_named(name, ()) if card else name)
    return {name: gpu_type for name, gpu_type in sorted(filed.items()) if gpu_type != name}


@lru_cache(maxsize=4096)
def _fits(name: str, gpu_type: str) -> bool:
    if not (tidy(name) + gpu_type).isascii():
        return False
    asked = _asked(name)
    return bool(asked.model) and any(
        asked.model == _SERIES.sub("", own.model)
        and (asked.memories_gb <= own.memories_gb or not own.memories_gb)
        and (asked.form == own.form or not (asked.form and own.form))
        for own in _traits(gpu_type)
    )


def _asked(name: str) -> Description:
    asked = describe(_BARE_MEMORY.sub(r"\1gb", tidy(name)))
    # The driver calls an H100 SXM by its kind of memory, and Slurm takes that name for the type.
    form = asked.form or ("sxm" if "hbm3" in name.lower() and asked.model == "h100" else "")
    return replace(asked, model=_SERIES.sub("", asked.model), form=form)


def _traits(gpu_type: str) -> list[Description]:
    """What all the cards of a type have in common."""
    spec = None if gpu_type in _OF_SEVERAL_SIZES else find_spec(gpu_type)
    return descriptions_of(spec) if spec else [_asked(gpu_type)]
