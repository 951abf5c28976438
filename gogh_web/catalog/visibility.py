"""Who sees what of the Catalog: the site's workloads and their own projects', and an admin all."""

from django.db.models import Exists, OuterRef, Q, QuerySet

from gogh_web.accounts.models import User
from gogh_web.catalog.models import CatalogEntry, ModelVersion
from gogh_web.jobs.models import Attempt, Job, Workload
from scheduler.lifecycle import JobState


def workloads(viewer: User) -> QuerySet[Workload]:
    if viewer.is_superuser:
        return Workload.objects.all()
    return Workload.objects.filter(Q(project=None) | Q(project__in=viewer.projects.all()))


def workloads_in_use(viewer: User) -> QuerySet[Workload]:
    """Without those that someone only asked an estimate for, or whose jobs ran and used no GPU."""
    has_rows = Exists(CatalogEntry.objects.filter(workload=OuterRef("pk")))
    attempts = Attempt.objects.filter(job=OuterRef("pk"))
    may_use_gpu = Exists(attempts.filter(used_gpu=True)) | Q(state=JobState.QUEUED)
    has_jobs = Exists(Job.objects.filter(may_use_gpu, workload=OuterRef("pk"), gpus__gt=0))
    return workloads(viewer).filter(has_rows | has_jobs)


def model_versions(viewer: User) -> QuerySet[ModelVersion]:
    """Newest first."""
    every = ModelVersion.objects.defer("weights").select_related("project").order_by("-pk")
    if viewer.is_superuser:
        return every
    return every.filter(Q(project=None) | Q(project__in=viewer.projects.all()))


def entries(viewer: User) -> QuerySet[CatalogEntry]:
    """A row of a pair names both workloads, so the viewer has to see both."""
    seen = workloads(viewer)
    return CatalogEntry.objects.filter(Q(partner=None) | Q(partner__in=seen), workload__in=seen)
