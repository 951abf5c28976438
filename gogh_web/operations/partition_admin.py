"""How admins set partitions, features and GPU nicknames, from a page, the API or the shell.

The `actor` is the admin, or None for `gogh-server`. Each change is audited and wakes a round.
A refusal is an InputError or a ValidationError by field, and changes nothing.
"""

import functools
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

from django.db import transaction
from rest_framework import serializers
from rest_framework.exceptions import ValidationError

from gogh_common import hostlist
from gogh_common.job_options import values
from gogh_web.accounts.audit.trail import differences, record
from gogh_web.accounts.models import Project, User
from gogh_web.accounts.names import check_free
from gogh_web.cluster.membership import Membership, SeenPartition
from gogh_web.cluster.models import Site
from gogh_web.cluster.node_sets import Feature, Partition
from gogh_web.cluster.placement_rules import PlacementRules, Where
from gogh_web.jobs import transitions
from gogh_web.jobs.models import Job
from gogh_web.jobs.request_fields import MAX_DURATION_S, Amount, Count, Strict
from gogh_web.tasks import dispatch, registry
from scheduler.errors import InputError
from scheduler.formats.text_files import quoted

# Slurm's sites have features such as gpu_sku:v100 and arch=x86_64.
NAME = r"\w[\w.:=@+-]{0,63}"
_NODE_NAME = r"\w[\w.@+-]{0,254}"
_MOST_GPUS_OF_A_NODE = 1024
_MOST_JOBS_TOLD = 20
_WHERE = (
    *("partition", "constraint", "nodelist", "exclude", "image"),
    *("whole_nodes", "cpus", "time_limit_s"),
)


class NodeNames(serializers.ListField):
    """Names or hostlists. One text does for a list of one."""

    child = serializers.CharField()

    def to_internal_value(self, data: Any) -> list[str]:
        texts = super().to_internal_value([data] if isinstance(data, str) else data)
        try:
            names = hostlist.expand(",".join(texts))
        except ValueError as error:
            raise ValidationError(f"{error}.") from None
        if not names:
            raise ValidationError("Name at least one node.")
        if odd := odd_node_name(names):
            raise ValidationError(f"{quoted(odd)} cannot be a node's name.")
        return sorted(set(names))


class NodeSet(Strict):
    nodes = NodeNames(help_text="Names, or hostlists such as gpu[01-04]. They may join later.")


class PartitionChange(NodeSet):
    is_default = serializers.BooleanField(
        required=False, help_text="For batch scripts that name none, in place of any other."
    )
    max_time_s = Amount(max_value=MAX_DURATION_S, help_text="The longest time limit. Null: any.")
    projects = serializers.ListField(
        child=serializers.CharField(),
        required=False,
        max_length=1000,
        help_text="The projects that may use it. Empty: all.",
    )
    default_gpus = Count(
        0,
        _MOST_GPUS_OF_A_NODE,
        allow_null=True,
        help_text="For each node of a job that gives no number. Null: 1, or 0 if it has no GPUs.",
    )

    def validate_projects(self, names: list[str]) -> list[str]:
        known = set(Project.objects.values_list("name", flat=True))
        if unknown := [name for name in names if name not in known]:
            raise ValidationError(f"There is no project named {quoted(unknown[0])}.")
        return sorted(set(names))


class NewPartition(PartitionChange):
    name = serializers.CharField()


def odd_node_name(names: Collection[str]) -> str | None:
    return min((name for name in names if not re.fullmatch(_NODE_NAME, name)), default=None)


def partition_named(name: str) -> Partition:
    partition = Partition.objects.filter(name=name).first() if name.isprintable() else None
    if partition is None:
        raise InputError(f"there is no partition named {quoted(name)}")
    return partition


def add(actor: User | None, data: Any) -> list[str]:
    """Like the other changes, it returns sentences on what was done, and what follows from it."""
    wanted = NewPartition.read(data)
    name = wanted.pop("name")
    with changing(wanted["nodes"]) as notes:
        if Partition.objects.filter(name=name).exists():
            raise InputError(f"a partition named {name} already exists")
        notes.append(save_partition(actor, name, wanted))
    return notes


def change(actor: User | None, name: str, data: Any) -> list[str]:
    wanted = PartitionChange.read(data, partial=True)
    with changing(wanted.get("nodes", ())) as notes:
        told = save_partition(actor, partition_named(name).name, wanted)
        notes.append(told or f"Nothing changed in {name}.")
    return notes


def remove(actor: User | None, name: str, move_jobs_to: str = "") -> list[str]:
    """Refused while live jobs name it, unless they get another partition in its place."""
    with changing() as notes:
        partition = partition_named(name)
        if move_jobs_to and partition_named(move_jobs_to) == partition:
            raise InputError(f"the jobs of {name} need another partition than {name}")
        job_ids = _move_jobs(actor, name, move_jobs_to)
        partition.delete()
        moved = f" Its jobs now name {move_jobs_to}: {listed(job_ids)}." if job_ids else ""
        record(actor, "partition.remove", name, f"It had {described(partition)['nodes']}.{moved}")
        notes.append(f"Removed partition {name}.{moved}")
    return notes


def set_feature(actor: User | None, name: str, data: Any, is_gpu_nickname: bool) -> list[str]:
    """These nodes have it, and no others."""
    nodes = NodeSet.read(data)["nodes"]
    with changing(nodes) as notes:
        notes.append(save_feature(actor, name, nodes, is_gpu_nickname) or "Nothing changed.")
    return notes


def remove_feature(actor: User | None, name: str, is_gpu_nickname: bool) -> list[str]:
    with changing() as notes:
        if not (told := save_feature(actor, name, [], is_gpu_nickname)):
            raise InputError(f"no admin has set a {_kind(is_gpu_nickname)} named {name}")
        notes.append(told)
    return notes


@contextmanager
def changing(nodes: Collection[str] = ()) -> Iterator[list[str]]:
    """One transaction. Its list of notes ends with the unknown nodes and the stranded jobs."""
    with transaction.atomic():
        # Admins take turns, so that two of them cannot each make a default.
        Site.objects.select_for_update(no_key=True).get(pk=Site.get().pk)
        stranded_before = _stranded()
        notes: list[str] = []
        yield notes
        if unmatched := Membership().unmatched(nodes):
            notes.append(f"These names match no node yet: {hostlist.compress(unmatched)}.")
        if stranded := _stranded() - stranded_before:
            notes.append(
                f"These jobs now have no node that they may start on: {listed(stranded)}. "
                "A queued one waits until it or the site is changed, and a running one goes on."
            )
        dispatch.request(registry.ALLOCATE)


def save_partition(actor: User | None, name: str, fields: Mapping[str, Any]) -> str:
    """Inside `changing`, with checked fields. Says what changed, if anything did."""
    _check_name("partition", name)
    partition = Partition.objects.filter(name=name).first() or Partition(name=name)
    is_new, before = partition.pk is None, described(partition)
    if is_new:
        check_free(partition, name)
    for field, value in fields.items():
        setattr(partition, field, value)
    if not (detail := differences(before, described(partition))):
        return ""
    if partition.is_default:
        for earlier in Partition.objects.filter(is_default=True).exclude(name=name):
            save_partition(actor, earlier.name, {"is_default": False})
    partition.save()
    if is_new:
        stated = described(partition).items()
        detail = "; ".join(f"{label}: {text}" for label, text in stated if text != before[label])
    record(actor, "partition.add" if is_new else "partition.change", name, detail)
    return f"{'Added' if is_new else 'Changed'} partition {name} ({detail})."


def save_feature(actor: User | None, name: str, nodes: Sequence[str], is_gpu_nickname: bool) -> str:
    """Like `save_partition`. One with no nodes is removed."""
    kind = _kind(is_gpu_nickname)
    _check_name(kind, name)
    key = {"name": name.lower(), "is_gpu_nickname": is_gpu_nickname}
    feature = Feature.objects.filter(**key).first() or Feature(**key)
    before, after = hostlist.compress(feature.nodes), hostlist.compress(nodes)
    if before == after:
        return ""
    feature.nodes = sorted(nodes)
    if nodes:
        feature.save()
    else:
        feature.delete()
    detail = differences({"nodes": before}, {"nodes": after}) if before else f"nodes: {after}"
    record(actor, "nickname.set" if is_gpu_nickname else "feature.set", feature.name, detail)
    verb = "Removed" if not after else "Changed" if before else "Added"
    return f"{verb} {kind} {feature.name} ({detail})."


def _kind(is_gpu_nickname: bool) -> str:
    return "GPU nickname" if is_gpu_nickname else "feature"


def _check_name(kind: str, name: str) -> None:
    if not re.fullmatch(NAME, name):
        raise InputError(
            f"{quoted(name)} cannot be a {kind}'s name, which has up to 64 letters, digits and "
            ". : = @ + - _, and starts with a letter or a digit"
        )


def described(partition: Partition | SeenPartition) -> dict[str, str]:
    """Exactly, since a change that does not show here is taken for none."""
    longest_s, gpus = partition.max_time_s, partition.default_gpus
    return {
        "nodes": hostlist.compress(partition.nodes),
        "default": "yes" if partition.is_default else "no",
        "longest time": values.typed_duration(longest_s) if longest_s else "any",
        "projects": ", ".join(partition.projects) or "all",
        "default GPUs": "automatic" if gpus is None else str(gpus),
    }


def _move_jobs(actor: User | None, name: str, successor: str) -> list[int]:
    live = Job.objects.live()
    texts = live.filter(partition__contains=name).order_by().values_list("partition", flat=True)
    naming = [text for text in texts.distinct() if name in text.split(",")]
    job_ids = list(live.filter(partition__in=naming).values_list("pk", flat=True))
    if job_ids and not successor:
        raise InputError(
            f"these live jobs name {name}: {listed(job_ids)}. Say which partition they move to, "
            "or wait until they have ended"
        )
    transitions.lock_jobs(job_ids)
    message = f"{actor or 'An admin'} removed the partition {name}, and gave it {successor}."
    for text in naming:
        names = dict.fromkeys(successor if each == name else each for each in text.split(","))
        own_ids = list(live.filter(partition=text).values_list("pk", flat=True))
        transitions.amend(own_ids, message, partition=",".join(names))
    return job_ids


def _stranded() -> set[int]:
    rules = PlacementRules()

    @functools.cache
    def has_no_node(where: Where, needs_gpus: bool) -> bool:
        spans = rules.spans(where)
        places = (place for span in spans or () for place in span)
        return spans is not None and not any(place.gpu_type or not needs_gpus for place in places)

    jobs = Job.objects.live().values_list("pk", "project__name", "gpus", *_WHERE, named=True)
    return {
        job.pk for job in jobs if has_no_node(rules.where(job, job.project__name), job.gpus > 0)
    }


def listed(job_ids: Collection[int]) -> str:
    more = len(job_ids) - _MOST_JOBS_TOLD
    first = ", ".join(map(str, sorted(job_ids)[:_MOST_JOBS_TOLD]))
    return f"{first} and {more:,} more" if more > 0 else first
