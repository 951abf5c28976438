"""The workers' side of estimates: P1 for a workload that someone asks about, P2 on new rows."""

from dataclasses import asdict

from django.db.models import QuerySet

from gogh_web.catalog import labelling, serving, store
from gogh_web.catalog.models import EstimateCache
from gogh_web.cluster import gpu_groups
from gogh_web.cluster.gpu_groups import Shape
from gogh_web.cluster.models import Gpu
from gogh_web.jobs.models import Job
from gogh_web.tasks import dispatch, registry
from gogh_web.tasks.leases import Lease
from scheduler.catalog import Setting


def estimate_wanted(lease: Lease) -> None:
    _refresh(EstimateCache.objects.filter(wanted=True))


def refine(lease: Lease) -> None:
    """Take in new measurements, and carry them to the estimates of the jobs that are about."""
    store.refile()
    labelling.update_queue()
    _refresh(EstimateCache.objects.filter(workload__in=Job.objects.live().values("workload")))
    dispatch.request(registry.ALLOCATE, registry.RETRAIN)


def _refresh(caches: QuerySet[EstimateCache]) -> None:
    warm = serving.current()
    gpu_types = Gpu.objects.in_service().types()
    basis = store.basis_of(warm.model_id, warm.extent, gpu_types)
    on_one_node: dict[int, set[str]] = {}
    for cache in caches.select_related("workload__project"):
        if cache.basis != basis:
            workload = cache.workload.as_core()
            if (gpus := cache.gpus) not in on_one_node:
                on_one_node[gpus] = {each for each, _ in Shape(gpus).fits(gpu_groups.read())}
            settings = [
                Setting(workload, gpu_type, gpus, spread=gpu_type not in on_one_node[gpus])
                for gpu_type in gpu_types
            ]
            estimates = map(asdict, warm.estimate(settings))
            cache.by_gpu_type = dict(zip(gpu_types, estimates, strict=True))
        cache.basis = basis
        cache.wanted = False
        cache.save()
