"""Settles where a request may run: its partition, what that gives by default, and its nodes."""

import re
from collections.abc import Callable, Iterable
from typing import NoReturn

from django.utils.text import Truncator
from rest_framework.exceptions import ValidationError

from gogh_common import hostlist, quantities
from gogh_web.cluster.features import APPTAINER, Features, Places
from gogh_web.cluster.node_sets import Feature
from gogh_web.cluster.placement_rules import PlacementRules, Where, names_cpus
from gogh_web.jobs.models import Job
from scheduler import constraints

_NEEDS_A_GPU = (
    *("max_gpus", "gpu_types", "gpu_memory_gb", "min_throughput", "min_speed_share"),
    *("deadline", "service"),
)
_LONGEST_LIST = 300
_NO_APPTAINER = "needs Apptainer, and no node has that. Ask an admin to install it."
_MENTIONS_AN_IMAGE = re.compile(r"(?m)^[^#\n]*--container-image")
_ALWAYS_RUNS_AN_IMAGE = re.compile(r"(?m)^srun\s[^#\n]*--container-image")


def settle(job: Job, rules: PlacementRules, gave_gpus: bool) -> None:
    """Fills in the new job's partition, GPUs and time limit, and the types for its nicknames."""
    default = next((name for name, each in rules.partitions.items() if each.is_default), "")
    # Sites whose default has no GPUs usually route GPU jobs by a plugin.
    is_misplaced = gave_gpus and job.gpus and not rules.has_gpus(default)
    if job.slurm and not job.partition and not is_misplaced:
        job.partition = default
    check_partitions(job, rules)
    if job.partition and not gave_gpus and not job.max_gpus:
        job.gpus = job.min_nodes * max(map(rules.default_gpus, job.partition.split(",")))
    if job.gpu_types and Feature.objects.filter(is_gpu_nickname=True).exists():
        _resolve_nicknames(job, rules.features)
    for field in () if job.gpus else _NEEDS_A_GPU:
        if getattr(job, field):
            refuse(field, "Only for a job with a GPU, and this one has none.")


def constrain_for_steps(job: Job, script: str, rules: PlacementRules) -> None:
    """A batch script whose `srun` names an image gets the constraint `apptainer`.

    Where no node has that, one that names an image only in some cases may still run.
    """
    script = "\n".join([script, *job.command]).replace("\\\n", " ")
    if job.image or not job.slurm or not _MENTIONS_AN_IMAGE.search(script):
        return
    if not rules.features.with_containers:
        if rules.features.nodes and _ALWAYS_RUNS_AN_IMAGE.search(script):
            refuse("detail", f"The script's `srun --container-image` {_NO_APPTAINER}")
    elif APPTAINER not in constraints.features_in(job.constraint):
        job.constraint = f"{job.constraint}&{APPTAINER}" if job.constraint else APPTAINER


def _resolve_nicknames(job: Job, features: Features) -> None:
    """One that means only some cards of a type, such as the larger, becomes a constraint too."""
    names = job.gpu_types
    if not any(map(features.nicknamed, names)):
        return
    meant = ({place.gpu_type for place in features.nicknamed(name)} or {name} for name in names)
    job.gpu_types = sorted(set[str]().union(*meant))
    of_types = {place for place in features.places if place.gpu_type in job.gpu_types}
    if not of_types <= Places().union(*map(features.having, names)):
        either = "|".join(names)
        job.constraint = f"({job.constraint})&({either})" if job.constraint else either


def check_partitions(job: Job, rules: PlacementRules) -> None:
    """Of those that it names, it keeps the ones that are open to it and allow its time limit."""
    if not (job.partition and rules.partitions):
        return
    names = job.partition.split(",")
    if unknown := [name for name in names if name not in rules.partitions]:
        offer = _listed(rules.partitions)
        refuse("partition", f"This site has no partition {unknown[0]}. It has: {offer}.")
    named = [rules.partitions[name] for name in names]
    if not (usable := [each for each in named if each.admits(job.project.name)]):
        refuse("partition", f"{named[0]} is not open to project {job.project}.")
    if not job.time_limit_s and not job.service and all(each.max_time_s for each in usable):
        job.time_limit_s = max(each.max_time_s or 0.0 for each in usable)
    if not (in_time := [each for each in usable if each.allows_time(job.time_limit_s)]):
        most = quantities.duration(usable[0].max_time_s)
        field = "service" if job.service else "time_limit_s"
        refuse(field, f"A job in partition {usable[0]} may run for at most {most}.")
    job.partition = ",".join(each.name for each in in_time)


def usable_spans(
    job: Job, rules: PlacementRules, fits: Callable[[Places, bool], object]
) -> list[Places]:
    """The sets of places in which it `fits`, with whole nodes or not. With none, it says why."""
    if job.gpus and not rules.partitions and all(map(names_cpus, job.partition.split(","))):
        refuse("partition", f"{job.partition} is for jobs with no GPU, and this one asks for one.")
    if (count := constraints.largest_count(job.constraint)) > job.min_nodes:
        refuse("constraint", f"It counts {count} nodes, and the job asks for {job.min_nodes}.")

    spans = rules.spans(where := rules.where(job, job.project.name))
    offered = [rules.features.places] if spans is None else spans
    if found := [span for span in offered if fits(span, job.whole_nodes)]:
        return found
    so_far = Where(where.partition, where.open_partitions)
    for field in ("partition", "constraint", "nodelist", "exclude", "image", "whole_nodes"):
        spans = rules.spans(so_far := so_far._replace(**{field: getattr(where, field)}))
        if spans is not None and not any(fits(span, so_far.whole_nodes) for span in spans):
            break
    raise ValidationError({field: [_why_not(field, job, rules)]})


def _why_not(field: str, job: Job, rules: PlacementRules) -> str:
    features = rules.features
    among = f" in partition {job.partition}" if job.partition else ""
    if field == "partition" and not job.partition:
        return (
            "The nodes that could run it are in partitions that are closed to its project, or "
            f"that need a shorter time limit. Name one of {_listed(rules.partitions)}."
        )
    if field == "partition" and not rules.partitions:
        types = _listed(sorted({place.gpu_type for place in features.gpus_at}))
        return (
            f"{job.partition} names a kind of GPU, and none such could run it. There are: {types}."
        )
    if field == "constraint":
        names = constraints.features_in(job.constraint)
        if unknown := [name for name in names if not features.having(name)]:
            offer = _listed(features.names())
            return f"No node has the feature {_listed(unknown)}. The features here are: {offer}."
    if field == "nodelist":
        names = hostlist.expand(job.nodelist)
        if unknown := [name for name in names if not features.on_nodes([name])]:
            return f"This cluster has no node {_listed([hostlist.compress(unknown)])}."
    if field == "image" and not features.with_containers:
        return f"It {_NO_APPTAINER}"
    if field == "whole_nodes":
        kind = "enough GPUs, all of one type," if job.gpus else "no GPU"
        return f"Too few of the nodes that it may use{among} have {kind} to be its alone."
    nodes = {
        "partition": f"The nodes{among}",
        "constraint": f"The nodes{among} that match it",
        "nodelist": f"These nodes{among}",
        "exclude": f"The other nodes{among}",
        "image": "Of the nodes that it may use, those with Apptainer",
    }
    lack = "do not have the GPUs, cores or memory that the job asks for, or do not run your jobs"
    return f"{nodes[field]} {lack}."


def _listed(names: Iterable[str]) -> str:
    return Truncator(", ".join(names)).chars(_LONGEST_LIST)


def refuse(field: str, message: str) -> NoReturn:
    raise ValidationError({field: [message]})
