"""Gives the site the partitions, features and GPU nicknames of a Slurm cluster.

It changes only what the output speaks of, so a second import changes nothing.
"""

import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from django.db import transaction

from gogh_web.accounts.models import User
from gogh_web.cluster.node_sets import Feature, Partition
from gogh_web.operations import partition_admin
from scheduler.errors import InputError
from scheduler.formats.sinfo import SlurmSite, parse_sinfo
from scheduler.formats.sinfo_table import COMMAND
from scheduler.formats.text_files import quoted


@transaction.atomic
def run(actor: User | None, path: Path, text: str, dry_run: bool = False) -> list[str]:
    """Returns sentences on what changed, and on what the admin should see to."""
    site = parse_sinfo(path, text)
    if odd := partition_admin.odd_node_name(site.nodes):
        raise InputError(f"{path}: {quoted(odd)} cannot be a node's name")
    with partition_admin.changing(site.nodes) as notes:
        changes = [
            *_save_partitions(actor, site),
            *_save_features(actor, site.features, site.nodes_with_features_told, False),
            *_save_features(actor, site.nicknames, site.nodes_with_gres_told, True),
        ]
        notes += list(filter(None, changes)) or ["Nothing changed."]
        notes += _what_is_left(site)
    if dry_run:
        transaction.set_rollback(True)
        notes.insert(0, "This is a dry run, and nothing was saved. An import would report:")
    return notes


def _save_partitions(actor: User | None, site: SlurmSite) -> Iterator[str]:
    for name, partition in site.partitions.items():
        fields: dict[str, Any] = {"nodes": sorted(partition.nodes)}
        if partition.is_default:
            fields["is_default"] = True
        if partition.has_time:
            fields["max_time_s"] = partition.max_time_s
        if partition.nodes:
            yield partition_admin.save_partition(actor, name, fields)


def _save_features(
    actor: User | None, told: Mapping[str, set[str]], described: set[str], is_gpu_nickname: bool
) -> Iterator[str]:
    """A node that the output does not describe keeps what it had."""
    stored = Feature.objects.filter(is_gpu_nickname=is_gpu_nickname)
    earlier = dict(stored.values_list("name", "nodes"))
    for name in sorted(told):
        if re.fullmatch(partition_admin.NAME, name):
            nodes = told[name] | (set(earlier.get(name, ())) - described)
            yield partition_admin.save_feature(actor, name, sorted(nodes), is_gpu_nickname)


def _what_is_left(site: SlurmSite) -> Iterator[str]:
    stored = {each.name: each for each in Partition.objects.all()}
    for name, partition in site.partitions.items():
        if not partition.nodes:
            yield f"Left out partition {quoted(name)}, which has no nodes."
            continue
        if partition.state != "up":
            yield f"Partition {name} is {quoted(partition.state)} in Slurm, but takes jobs here."
        if partition.groups and not stored[name].projects:
            yield (
                f"Slurm keeps partition {name} for the groups {quoted(partition.groups)}. "
                "Here it is open to all until you give it projects."
            )
    for name in (*site.features, *site.nicknames):
        if not re.fullmatch(partition_admin.NAME, name):
            yield f"Left out {quoted(name)}, which cannot be a name here."
    if unclear := ", ".join(map(quoted, sorted(site.unclear_nicknames))):
        yield f"Left out the GPU types {unclear}, since each of their nodes has several types."
    kept = [name for name in stored if site.partitions and name not in site.partitions]
    for feature in Feature.objects.all():
        is_nickname = feature.is_gpu_nickname
        described = site.nodes_with_gres_told if is_nickname else site.nodes_with_features_told
        if described and feature.name not in (site.nicknames if is_nickname else site.features):
            kept.append(feature.name)
    if kept:
        yield f"Kept these, which the output does not name: {', '.join(kept)}."
    if not (site.nodes_with_features_told and site.nodes_with_gres_told):
        yield f"The output lacks features or GPU types. `{COMMAND}` prints both."
