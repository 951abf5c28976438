"""The addresses of every page of a site that `large_site` has filled."""

from datetime import timedelta

from django.urls import reverse
from django.utils import timezone

from benchmarks.large_site import HISTORY
from gogh_web.accounts.models import User
from gogh_web.jobs.models import Job

_PLAIN = (
    *("placements", "jobs", "new-job", "energy", "predictions", "nodes", "fair-share", "account"),
    *("planner", "users", "projects", "audit", "partitions"),
)
_PLACEMENT_VIEWS = (
    "view=map&colour=watts&period=30d",
    "view=map&state=busy&period=30d",
    "view=cards&page=32&period=30d",
)
_JOB_VIEWS = (
    "page=1000",
    *(f"sort={order}&page=1000" for order in ("name", "state", "user", "-energy", "-ran")),
    "q=net1+run",
    "q=run&gpu_type=v100&since=2020-01-01&sort=-energy",
)
_CATALOG_AND_ADMIN_VIEWS = (
    *("/catalog/", "/catalog/?page=999&figure=energy&view=table", "/catalog/?q=net1"),
    *("/catalog/?map=pairs", "/catalog/?map=pairs&view=table&page=999&partners=999"),
    *("/predictions/?period=1y&q=net", "/predictions/?gpu_type=v100"),
    *("/nodes/?page=4", "/nodes/?q=node00", "/nodes/?node=node000"),
    *("/tokens/", "/tokens/?of=nodes", "/policy/", "/rounds/"),
)
_ENERGY_VIEWS = (
    *("/energy/?period=15m", "/energy/?period=30d&job-page=20&node-page=99", "/energy/tariff/"),
    *("/energy/?period=last-month", "/energy/report/?month=last"),
)


def pages(username: str) -> list[str]:
    """Each page as it opens, and its costlier views. Jobs' pages are those of this user."""
    own = Job.objects.filter(user__username=username).order_by("pk")
    jobs = (own.filter(state=state).first() for state in ("succeeded", "running", "queued"))
    return [
        *map(reverse, _PLAIN),
        *_CATALOG_AND_ADMIN_VIEWS,
        reverse("overview"),
        *_ENERGY_VIEWS,
        f"/energy/report/?month=last&project={own[0].project.name}",
        *(f"{reverse('placements')}?{view}" for view in _PLACEMENT_VIEWS),
        *(f"{reverse('jobs')}?{view}" for view in _JOB_VIEWS),
        *(reverse("job", args=[job.pk]) for job in jobs if job),
        reverse("user", args=[User.objects.get(username=username).pk]),
    ]


def long_reports() -> list[str]:
    since = timezone.now() - HISTORY + timedelta(hours=1)
    return [
        f"/api/v1/energy/?since={since:%Y-%m-%dT%H:%M:%SZ}",
        f"/energy/?first={since:%Y-%m-%d}&last={timezone.now():%Y-%m-%d}",
    ]
