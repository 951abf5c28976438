"""Gives a job its workload before it runs: by its command, and by what the last like it were."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from typing import Any

from django.db import transaction
from django.db.models import Q, QuerySet

from gogh_web.accounts.models import Project
from gogh_web.catalog.models import CatalogEntry
from gogh_web.infra import rows
from gogh_web.jobs.models import Attempt, Family, Job, Workload
from gogh_web.jobs.requests import source_directory
from gogh_web.jobs.transitions.steps import batches, lock_jobs
from scheduler import catalog
from scheduler.identity import labels
from scheduler.identity.invocations import Invocation, invocation_of
from scheduler.lifecycle import JobState

# The rows that may be news to the jobs that wait.
_LATEST_ROWS = 200


def label_for(project: Project, fields: Mapping[str, Any]) -> Workload:
    """The workload that a checked request names, or that its command stands for."""
    files = dict(fields.get("config_files", {}))
    if "script" in fields:
        files[fields["script_path"]] = fields["script"]
    invocation = Invocation("")
    if "command" in fields:
        invocation = invocation_of(fields["command"], source_directory(fields), files)
    invocation = labels.in_image(invocation, fields.get("image", ""))
    batch_size = fields.get("batch_size")
    batch_size = invocation.batch_size if batch_size is None else batch_size
    if fields.get("model"):
        return stored(project, catalog.Workload(fields["model"], batch_size))
    family = family_for(project, invocation).as_core()
    return stored_label(project, family, family.arguments_of(invocation), batch_size)


@rows.prepared
def _families(project_id: int, path: str | None, *names: str) -> QuerySet[Family]:
    akin = Q(model__in=names) | Q(path=path)
    return Family.objects.filter(akin, project=project_id).order_by("pk")


def family_for(project: Project, invocation: Invocation) -> Family:
    akin = _families(project.pk, invocation.path or None, *labels.family_names(invocation))
    known = {row.model: row for row in akin}
    for row in known.values():
        row.project = project
    family = labels.family_of(invocation, [row.as_core() for row in known.values()], project.name)
    if (found := known.get(family.model)) is None:
        of_site = Workload.objects.filter(project=None, model=family.model, variant="")
        defaults = {"path": family.path, "imported": of_site.exists()}
        found, _ = Family.objects.get_or_create(defaults, project=project, model=family.model)
    elif found.path != family.path:
        found.path = family.path
        found.save(update_fields=["path"])
    return found


def stored_label(
    project: Project, family: labels.Family, arguments: Mapping[str, str], batch_size: int
) -> Workload:
    return stored(project, family.label(arguments, batch_size), family.relevant(arguments))


def stored(
    project: Project, workload: catalog.Workload, arguments: Mapping[str, str] | None = None
) -> Workload:
    key = project.pk, workload.model, workload.variant, workload.batch_size
    if known := _workloads(*key):
        found = known[0]
    else:
        found, _ = Workload.objects.get_or_create({"arguments": arguments}, **_workload_key(*key))
    found.project = project
    return found


def _workload_key(project_id: int, model: str, variant: str, batch_size: int) -> dict[str, Any]:
    return {"project_id": project_id, "model": model, "variant": variant, "batch_size": batch_size}


@rows.prepared
def _workloads(*key: Any) -> QuerySet[Workload]:
    return Workload.objects.filter(**_workload_key(*key))


def _latest_workloads(jobs: QuerySet[Job]) -> QuerySet[Job, tuple[int, int]]:
    latest = jobs.filter(identified=True).order_by("-pk")[: labels.RECENT_JOBS]
    return latest.values_list("pk", "workload")


@rows.prepared
def _latest_of_label(label_id: int) -> QuerySet[Job, tuple[int, int]]:
    return _latest_workloads(Job.objects.filter(label=label_id))


def expected(label: Workload, jobs: QuerySet[Job] | None = None) -> Workload:
    """What a job is taken to be, by the latest of these jobs, or of those with its label."""
    earlier = dict(_latest_of_label(label.pk) if jobs is None else _latest_workloads(jobs))
    if len(set(earlier.values())) > 1:
        attempts = Attempt.objects.filter(job__in=earlier).order_by("number")
        gpu_types = dict(attempts.values_list("job", "gpu_type"))
        if not labels.is_predictable([(earlier[pk], gpu_types.get(pk, "")) for pk in earlier]):
            return _unknown(label)
    newest = next(iter(earlier.values()), label.pk)
    return (
        label if newest == label.pk else Workload.objects.select_related("project").get(pk=newest)
    )


def place_tasks(label: Workload, tasks: QuerySet[Job]) -> None:
    """Each task is taken to be what the same task of an earlier array was.

    Tasks often differ by design, so one with no forerunner goes by the others only if all agree.
    """
    _place(label, tasks, list(tasks.values_list("pk", "array_index", "workload")))


def _place(label: Workload, tasks: QuerySet[Job], present: list[tuple[Any, ...]]) -> None:
    """`present` has each task's id, index and workload."""
    if not present:
        return
    forerunners = Job.objects.filter(label=label, identified=True).order_by("-pk")
    latest = list(forerunners.values_list("array_index", "workload")[: 2 * len(present) + 5])
    by_index = defaultdict(list)
    for index, workload_id in latest:
        by_index[index].append(workload_id)
    seen = [workload_id for _, workload_id in latest]
    if len(set(seen)) == 1 and (len(seen) > 1 or seen == [label.pk]):
        by_default = seen[0]
    else:
        by_default = _unknown(label).pk if label.pk in seen else label.pk
    by_workload = defaultdict(list)
    for pk, index, so_far in present:
        own = by_index.get(index, [])
        if (workload_id := own[0] if len(set(own)) == 1 else by_default) != so_far:
            by_workload[workload_id].append(pk)
    for workload_id, pks in by_workload.items():
        _assign(tasks, pks, workload=workload_id)


def update_queue(after_id: int = 0) -> None:
    """Let the jobs that wait gain by what the latest measurements after this one have shown."""
    waiting = Job.objects.filter(state=JobState.QUEUED, identified=False)
    latest = CatalogEntry.objects.filter(pk__gt=after_id).order_by("-pk")[:_LATEST_ROWS]
    news = set(latest.values_list("attempt__job__label", "workload__project", "workload__model"))
    projects, models = {project for _, project, _ in news}, {model for _, _, model in news}
    taught = Family.objects.filter(project__in=projects - {None}, model__in=models)
    for family in taught.exclude(lessons={}).select_related("project"):
        _apply_lessons(family, waiting.filter(workload_named=False))
    # The queue is gone through once, since no index finds a label's jobs in it.
    concerned = waiting.filter(label__in={label for label, _, _ in news} - {None})
    by_label = defaultdict(list)
    for row in concerned.values_list("label", "pk", "array_index", "workload"):
        by_label[row[0]].append(row[1:])
    for label in Workload.objects.filter(pk__in=by_label).select_related("project"):
        own, jobs, workload = waiting.filter(label=label), by_label[label.pk], expected(label)
        outdated = [pk for pk, index, so_far in jobs if index is None and so_far != workload.pk]
        _assign(own, outdated, workload=workload)
        _place(label, own, [job for job in jobs if job[1] is not None])


def _apply_lessons(row: Family, waiting: QuerySet[Job]) -> None:
    family = row.as_core()
    own = Workload.objects.filter(project=row.project, model=row.model, arguments__isnull=False)
    for old in own.filter(pk__in=waiting.values("label")):
        if (arguments := family.relevant(old.arguments or {})) != old.arguments:
            label = stored_label(row.project, family, arguments, old.batch_size)
            outdated = waiting.filter(label=old).values_list("pk", flat=True)
            _assign(waiting, outdated, label=label, workload=label)


def _assign(jobs: QuerySet[Job], pks: Iterable[int], **fields: Any) -> None:
    """Change those that are still among `jobs` once they are locked."""
    if chosen := list(pks):
        with transaction.atomic(savepoint=False):
            lock_jobs(chosen)
            for batch in batches(chosen):
                jobs.filter(pk__in=batch).update(**fields)


def _unknown(label: Workload) -> Workload:
    assert label.project is not None
    return stored(label.project, labels.not_yet_known(label.as_core()))
