"""A small made-up site with rows on every page."""

from datetime import timedelta

from django.utils import timezone

from benchmarks import large_site
from gogh_web.accounts.models import Project, User
from gogh_web.cluster.node_sets import Feature, Partition
from gogh_web.energy import rollup
from gogh_web.energy.models import EnergyCharge, EnergyInterval
from gogh_web.jobs.models import Attempt, GpuClaim

FEW = large_site.Size(nodes=2, jobs=32, waiting=3, users=2, projects=1, workloads=8)
MORE = large_site.Size(nodes=6, jobs=150, waiting=30, users=12, projects=6, workloads=36)


def fill(size, prefix=""):
    """`user0` is in every project, and each job has some energy in the last hour."""
    large_site.fill(size, prefix)
    User.objects.get(username="user0").projects.set(Project.objects.all())
    for number in range(size.nodes):
        nodes = [f"{prefix}node{number:03}", "absent"]
        Partition.objects.create(name=f"{prefix}part{number}", nodes=nodes)
        Feature.objects.create(
            name=f"{prefix}rack{number}", nodes=nodes, is_gpu_nickname=number % 2
        )
    claims = GpuClaim.objects.filter(gpu__node__name__startswith=f"{prefix}node")
    for number, claim in enumerate(claims.select_related("gpu", "part")):
        ended_at = timezone.now() - timedelta(seconds=60 + 10 * number)
        interval = EnergyInterval.objects.create(
            gpu=claim.gpu,
            gpu_type=claim.gpu.gpu_type,
            started_at=ended_at - timedelta(seconds=10),
            ended_at=ended_at,
            method="counter",
            device_mj=2_100_000,
            jobs_mj=2_000_000,
            idle_mj=100_000,
            foreign_mj=0,
        )
        EnergyCharge.objects.create(
            interval=interval,
            attempt_id=claim.part.attempt_id,
            energy_mj=2_000_000,
        )
        Attempt.objects.filter(pk=claim.part.attempt_id).update(
            default_low_factor=1.1, default_energy_factor=1.3, default_high_factor=1.6
        )
    rollup.roll_up()
