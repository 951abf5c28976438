"""Corrects a running job's workload: by the program that its node sees, and by its own speed.

The caller has locked the job.
"""

import posixpath
from collections.abc import Sequence
from typing import Any

from django.db.models import QuerySet, Sum

from gogh_common.protocol import Program
from gogh_web.catalog import bars, labelling, store
from gogh_web.catalog.models import CatalogEntry
from gogh_web.infra import rows
from gogh_web.infra.report_bounds import storable
from gogh_web.jobs.models import Attempt, Family, Job, Part, ProgramRun, Workload
from gogh_web.jobs.request_fields import MAX_TEXT_LENGTH
from gogh_web.tasks import dispatch, registry
from scheduler.catalog import Observation
from scheduler.identity import labels
from scheduler.identity.agreement import disagrees
from scheduler.identity.invocations import invocation_of
from scheduler.identity.recognition import MOST_RUNS, Run, recognise

_FELLOWS_COMPARED = 20


def take_programs(part: Part, programs: Sequence[Program]) -> None:
    """The caller saves the part."""
    attempt, job = part.attempt, part.attempt.job
    for program in sorted(programs, key=lambda program: program.index):
        if not part.programs <= program.index < 2**31 - 1:
            continue
        part.programs = program.index + 1
        if part.rank > 0 or job.workload_named or not program.command:
            continue
        seen = _store(attempt, program)
        # A program before or after the training does not take its place unless it is measured.
        is_a_twin = seen.family.model == job.workload.model
        if not attempt.measured_s and (is_a_twin or not _has_rows(job)):
            _turn_to(job, seen)


def turn_to(attempt: Attempt, index: int | None) -> ProgramRun | None:
    """Make the job the workload of the program with this index, if its node has named one."""
    if index is None or not 0 <= index < 2**31 or attempt.job.workload_named:
        return None
    runs = rows.select(ProgramRun, [attempt.pk], "attempt_id")
    if seen := next((run for run in runs if run.index == index), None):
        rows.attach(rows.attach([seen], "family"), "project")
        _turn_to(attempt.job, seen)
    return seen


def check(attempt: Attempt, seen: ProgramRun | None, reading: Observation) -> None:
    """Make the job the workload that this reading of it, alone on its GPUs, is of."""
    job, workload = attempt.job, reading.setting.workload
    comparable = job.pk, reading.setting.gpu_type, reading.setting.gpus
    latest = _latest_fellows(job.workload_id, *comparable)
    fellows = (store.observation(entry, {job.workload_id: workload}) for entry in latest)
    if latest and not disagrees(reading, fellows):
        _relabel(job, job.workload, "")  # as nearly always, and so without reading its siblings
        return
    family = seen.family.as_core() if seen else labels.Family(workload.model, workload.scope)
    run = Run(job.pk, seen.arguments if seen else None, reading)
    verdict = recognise(family, run, _earlier_runs(job.workload, _comparable_entries(*comparable)))
    news = ""
    if seen and verdict.family != family:
        Family.objects.filter(pk=seen.family_id).update(lessons=verdict.family.lessons)
        learnt = verdict.family.lessons.items() - family.lessons.items()
        seen.taught = [*seen.taught, *(key for key, _ in learnt)]
        seen.save(update_fields=["taught"])
        names = ", ".join(sorted(key.replace(labels.PLACE, "the folder") for key, _ in learnt))
        verb = "changes" if any(matters for _, matters in learnt) else "does not change"
        news = f"Measurements show that {names} {verb} the speed of {family.model}."
    elif verdict.workload != workload:
        news = f"Its speed shows that it is not like the other jobs of {labels.label_of(workload)}."
        if workload == labels.not_yet_known(labels.label_of(workload)):
            news = "Jobs with this command have differed, and this one has now been measured."
    found = labelling.stored(job.project, verdict.workload) if news else job.workload
    _relabel(job, found, news)


def take_back(attempt: Attempt) -> None:
    """Undo what was concluded from rows that have been withdrawn."""
    job = attempt.job
    if attempt.entries.filter(workload=job.workload_id).exists():
        return
    seen = attempt.program_runs.select_related("family__project").order_by("index").last()
    label = labels.label_of(job.workload.as_core())
    if seen and seen.taught:
        family = seen.family
        family.lessons = {key: on for key, on in family.lessons.items() if key not in seen.taught}
        family.save(update_fields=["lessons"])
        attempt.program_runs.filter(pk=seen.pk).update(taught=[])
        label = family.as_core().label(seen.arguments, seen.batch_size)
    _relabel(
        job, _expected(job, labelling.stored(job.project, label)), "That speed no longer counts."
    )


def may_be_another(attempt: Attempt) -> bool:
    """Whether its workload is a guess that only a measurement could have confirmed."""
    workload = attempt.job.workload.as_core()
    return not attempt.measured_s and workload != labels.label_of(workload)


def settle(part: Part) -> None:
    """Learn from a part's end. A job of several programs is the one that it spent longest on."""
    bars.reconsider(part.attempt)
    if part.programs > 1 and part.rank == 0:
        totals = part.attempt.entries.values_list("workload").annotate(total_s=Sum("duration_s"))
        if longest := totals.filter(total_s__gt=0).order_by("-total_s").first():
            _relabel(part.attempt.job, Workload.objects.get(pk=longest[0]), "")


def _store(attempt: Attempt, program: Program) -> ProgramRun:
    job = attempt.job
    command = [storable(word, MAX_TEXT_LENGTH) for word in program.command]
    directory = _original(storable(program.directory, 4096), job)
    invocation = invocation_of(command, directory, program.files)
    invocation = labels.in_image(invocation, job.image)
    family = labelling.family_for(job.project, invocation)
    return ProgramRun.objects.create(
        attempt=attempt,
        index=program.index,
        family=family,
        batch_size=invocation.batch_size if job.batch_size is None else job.batch_size,
        arguments=family.as_core().arguments_of(invocation),
    )


def _original(directory: str, job: Job) -> str:
    """Each job has its own copy of a snapshot, so a program goes by its path in the original."""
    _, own_folder, within = f"{directory}/".partition(f"jobs/{job.pk}/")
    if job.snapshot_id and (own_folder or not directory):
        return posixpath.join(job.source_directory, within)
    return directory


def _has_rows(job: Job) -> bool:
    return CatalogEntry.objects.filter(workload=job.workload_id).exists()


def _turn_to(job: Job, seen: ProgramRun) -> None:
    family = seen.family.as_core()
    wanted = family.label(seen.arguments, seen.batch_size)
    if labels.label_of(job.workload.as_core()) == wanted:
        return
    label = labelling.stored_label(job.project, family, seen.arguments, seen.batch_size)
    _relabel(job, _expected(job, label), "Its node has seen what it runs.")


def _expected(job: Job, label: Workload) -> Workload:
    """By the other jobs that turned out to have this label, however they were submitted."""
    wanted = label.as_core()
    namesakes = Workload.objects.filter(
        project=job.project,
        model=label.model,
        batch_size=label.batch_size,
        variant__startswith=label.variant,
    ).select_related("project")
    akin = [each for each in namesakes if labels.label_of(each.as_core()) == wanted]
    earlier = Job.objects.filter(workload__in=akin).exclude(pk=job.pk)
    return labelling.expected(label, earlier) if len(akin) > 1 else label


def _relabel(job: Job, workload: Workload, why: str) -> None:
    is_new = workload.pk != job.workload_id
    if is_new or not job.identified:
        job.workload, job.identified = workload, True
        rows.update_where(Job, {"id": job.pk}, workload=workload.pk, identified=True)
    if is_new and why:
        job.add_event(f"{why} Its workload is {workload}.")
        dispatch.request(registry.ALLOCATE)


@rows.prepared
def _latest_fellows(workload_id: int, *comparable: Any) -> QuerySet[CatalogEntry]:
    return _comparable_entries(*comparable).filter(workload=workload_id)[:_FELLOWS_COMPARED]


def _comparable_entries(job_id: int, gpu_type: str, gpus: int) -> QuerySet[CatalogEntry]:
    """Other jobs' measurements alone on such GPUs, newest first."""
    entries = CatalogEntry.objects.filter(
        attempt__isnull=False,
        gpu_type=gpu_type,
        gpus=gpus,
        partner=None,
        throughput__gt=0,
    )
    return entries.exclude(attempt__job=job_id).order_by("-pk")


def _earlier_runs(workload: Workload, entries: QuerySet[CatalogEntry]) -> list[Run]:
    of_family = entries.filter(
        workload__project=workload.project_id,
        workload__model=workload.model,
        workload__batch_size=workload.batch_size,
    )
    latest = list(of_family.values_list("pk", "attempt", "attempt__job")[:MOST_RUNS])
    if not latest:
        return []
    read = store.read(CatalogEntry.objects.filter(pk__in=[pk for pk, _, _ in latest]))
    programs = ProgramRun.objects.filter(
        attempt__in={attempt_id for _, attempt_id, _ in latest}, family__model=workload.model
    )
    arguments: dict[int | None, dict[str, str] | None] = {}
    for attempt_id, own in programs.values_list("attempt", "arguments"):
        # Of an attempt that ran the program several ways, no row is known to be of one of them.
        arguments[attempt_id] = own if arguments.get(attempt_id, own) == own else None
    return [
        Run(job_id, arguments.get(attempt_id), read[pk])
        for pk, attempt_id, job_id in latest
        if pk in read
    ]
