"""Names the waste: jobs that hold GPUs without using them, and GPUs that only idle."""

from collections import defaultdict
from dataclasses import dataclass
from datetime import datetime, timedelta
from enum import StrEnum

from django.db.models import Count, Max, Min, OuterRef, Q, Subquery, Sum
from django.utils import timezone

from gogh_web.accounts.models import User
from gogh_web.cluster.models import Gpu, silent_after
from gogh_web.jobs.models import Attempt, Job

MOST_OF_A_KIND = 10
RECENT = timedelta(days=7)
LONG_IDLE = timedelta(days=2)


class Kind(StrEnum):
    UNUSED_GPUS = "unused_gpus"
    IDLE_CARDS = "idle_cards"


@dataclass(frozen=True)
class Advice:
    """`sentence` is plain text. It leaves out `wasted_j`: GPU board energy, or None if unmetered.

    It is about the job `job_id`, or about the GPUs with the indices `gpus` on `node`. The waste
    is `ongoing` if it goes on now.
    """

    kind: Kind
    sentence: str
    wasted_j: float | None
    ongoing: bool
    job_id: int | None = None
    node: str = ""
    gpus: tuple[int, ...] = ()


def advice(viewer: User) -> list[Advice]:
    """The costliest first. Idle energy is nobody's, so only admins are told of idle GPUs."""
    now = timezone.now()
    found = _unused_gpus(viewer, now) + (_idle_gpus(now) if viewer.is_superuser else [])
    return sorted(found, key=lambda each: -(each.wasted_j or 0.0))


def _unused_gpus(viewer: User, now: datetime) -> list[Advice]:
    is_live = Q(ended_at=None)
    attempts = Attempt.objects.filter(is_live | Q(ended_at__gte=now - RECENT))
    attempts = attempts.filter(unused_at__isnull=False)
    if not viewer.is_superuser:
        # One look-up for each of these few attempts. As a join it would read every job.
        visible = Job.objects.visible_to(viewer).filter(pk=OuterRef("job"))
        attempts = attempts.filter(job=Subquery(visible.values("pk")))
    totals = attempts.values("job").annotate(
        gpu_s=Sum("unused_gpu_s"), mj=Sum("unused_mj"), last=Max("unused_at", filter=is_live)
    )
    costliest = list(totals.order_by("-mj", "-gpu_s", "job")[:MOST_OF_A_KIND])
    jobs = Job.objects.filter(pk__in=[row["job"] for row in costliest])
    names = {
        pk: f"Job {pk} ({name}) of {owner}"
        for pk, name, owner in jobs.values_list("pk", "name", "user__username")
    }
    found = []
    for row in costliest:
        ongoing = row["last"] is not None and now - row["last"] < silent_after()
        sentence = _job_sentence(names[row["job"]], row["gpu_s"], ongoing)
        found.append(Advice(Kind.UNUSED_GPUS, sentence, _joules(row["mj"]), ongoing, row["job"]))
    return found


def _idle_gpus(now: datetime) -> list[Advice]:
    cards = Gpu.objects.metered().filter(node__last_seen_at__gt=now - silent_after())
    is_idle = Q(unused_by=None, unused_s__gte=LONG_IDLE.total_seconds())
    totals = cards.values("node", "node__name").annotate(
        cards=Count("pk"),
        idle_s=Min("unused_s", filter=is_idle),
        mj=Sum("unused_mj", filter=is_idle),
    )
    costliest = list(totals.filter(idle_s__isnull=False).order_by("-mj", "node")[:MOST_OF_A_KIND])
    indices = defaultdict(list)
    idle = cards.filter(is_idle, node__in=[row["node"] for row in costliest])
    for node_id, index in idle.values_list("node", "index"):
        indices[node_id].append(index)
    found = []
    for row in costliest:
        if gpus := tuple(indices[row["node"]]):
            node, wasted_j = row["node__name"], _joules(row["mj"])
            sentence = _node_sentence(node, gpus, row["cards"], row["idle_s"])
            found.append(Advice(Kind.IDLE_CARDS, sentence, wasted_j, True, node=node, gpus=gpus))
    return found


def _joules(energy_mj: int) -> float | None:
    """No GPU idles on nothing."""
    return energy_mj / 1000 or None


def _job_sentence(job: str, gpu_s: float, ongoing: bool) -> str:
    hours = gpu_s / 3600
    time = f"{hours:,.1f} GPU-hours" if hours >= 1 else f"{gpu_s / 60:.0f} GPU-minutes"
    if ongoing:
        return (
            f"{job} holds a GPU that it is not using: {time} so far. "
            "See whether it hangs, or needs fewer GPUs."
        )
    return f"{job} held GPUs without using them for {time}."


def _node_sentence(node: str, gpus: tuple[int, ...], cards: int, idle_s: float) -> str:
    idled = f"only idled for {idle_s // 86_400:.0f} days or more"
    if len(gpus) == cards:
        return f"Every GPU of {node} has {idled}. It could be drained and switched off."
    if len(gpus) == 1:
        return f"GPU {gpus[0]} of {node} has {idled}."
    return f"GPUs {', '.join(map(str, gpus))} of {node} have {idled}."
