"""Renames, retires, restores and deletes projects."""

from django.db import transaction
from django.db.models import ProtectedError
from django.utils import timezone

from gogh_web.accounts import names
from gogh_web.accounts.audit.trail import record
from gogh_web.accounts.models import Project, User
from gogh_web.allocation.models import Adoption
from gogh_web.catalog.models import CatalogEntry, ModelVersion
from gogh_web.cluster.node_sets import Partition
from gogh_web.jobs.models import Job, Workload
from gogh_web.operations import partition_admin, user_admin
from scheduler.errors import InputError


def rename(actor: User | None, project: Project, name: str) -> list[str]:
    """Partitions and adopted hints hold projects' names, and so get the new one."""
    with partition_admin.changing() as notes:
        _lock(project)
        if (old := project.name) == name:
            return ["Nothing changed."]
        names.check_new(project, name)
        project.name = name
        project.save(update_fields=["name"])
        for partition in _partitions_for(old):
            partition.projects = sorted({*partition.projects, name} - {old})
            partition.save(update_fields=["projects"])
        for adoption in Adoption.objects.select_for_update():
            for hint in adoption.hints:
                if hint["project"] == old:
                    hint["project"] = name
            adoption.save(update_fields=["hints"])
        record(actor, "project.rename", f"{old} → {name}")
        notes.append(f"The project {old} is now {name}, also in past jobs and bills.")
    return notes


@transaction.atomic
def retire(actor: User | None, project: Project) -> list[str]:
    _lock(project)
    if project.retired_at:
        return [f"{project} is retired already."]
    if job_ids := list(Job.objects.live().filter(project=project).values_list("pk", flat=True)):
        raise InputError(
            f"these jobs of {project} are queued or running: {partition_admin.listed(job_ids)}."
            " Wait for them, or cancel them"
        )
    project.retired_at = timezone.now()
    project.save(update_fields=["retired_at"])
    record(actor, "project.retire", project.name)
    told = f"{project} is retired. Its members still see its jobs and bills."
    return [told, *_replace_as_default(actor, project)]


@transaction.atomic
def restore(actor: User | None, project: Project) -> list[str]:
    _lock(project)
    if not project.retired_at:
        return [f"{project} is not retired."]
    project.retired_at = None
    project.save(update_fields=["retired_at"])
    record(actor, "project.restore", project.name)
    return [f"{project} is restored, with its members and its quota."]


def why_kept(project: Project) -> str:
    instead = "Retire it, and rename it to free the name"
    if project.jobs.exists():
        return f"{project} has had jobs, and their history and bills are kept. {instead}"
    if ModelVersion.objects.filter(project=project).exists():
        return f"a model was trained for {project}, and its history is kept. {instead}"
    if CatalogEntry.objects.filter(workload__project=project).exists():
        return f"{project} has rows in the Catalog. Delete those first, or retire it"
    for partition in _partitions_for(project.name):
        if len(partition.projects) == 1:
            return (
                f"the partition {partition} is for {project} alone, and would be open to all."
                " Change the partition first"
            )
    return ""


def delete(actor: User | None, project: Project) -> list[str]:
    with partition_admin.changing() as notes:
        _lock(project)
        if reason := why_kept(project):
            raise InputError(reason)
        members = ", ".join(sorted(map(str, project.members.all()))) or "none"
        record(actor, "project.delete", project.name, f"members: {members}")
        for partition in _partitions_for(project.name):
            others = [name for name in partition.projects if name != project.name]
            partition_admin.save_partition(actor, partition.name, {"projects": others})
        project.members.clear()
        notes += [f"The project {project} is deleted.", *_replace_as_default(actor, project)]
        User.objects.filter(default_project=project).update(default_project=None)
        try:
            Workload.objects.filter(project=project).delete()
            Project.objects.filter(pk=project.pk).delete()
        except ProtectedError:
            raise InputError(f"the Catalog still refers to {project}. Retire it instead") from None
    return notes


def _replace_as_default(actor: User | None, project: Project) -> list[str]:
    moved, left = [], []
    for user in User.objects.filter(default_project=project).order_by("username"):
        if successor := user_admin.take_other_default(actor, user):
            moved.append(f"{user} ({successor})")
        elif user.is_active:
            left.append(user.username)
    notes = [f"These users have a new default project: {', '.join(moved)}."] if moved else []
    if left:
        notes.append(f"These users now have no project to submit to: {', '.join(left)}.")
    return notes


def _partitions_for(name: str) -> list[Partition]:
    return [partition for partition in Partition.objects.all() if name in partition.projects]


def _lock(project: Project) -> None:
    project.refresh_from_db(from_queryset=Project.objects.select_for_update(no_key=True))
