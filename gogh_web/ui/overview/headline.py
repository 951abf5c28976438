"""How many GPUs are busy and what they draw just now, in all and by type."""

from collections.abc import Sequence
from dataclasses import dataclass

from django.db.models import Count, Q, Sum

from gogh_web.cluster.models import DORMANT, Gpu, Node
from gogh_web.jobs.models import HELD_SEAT, GpuClaim
from gogh_web.jobs.models.attempt import sum_of_known


@dataclass(frozen=True)
class Headline:
    """`power_w` sums the `gpus_read` GPUs whose draw is known just now.

    The `gpus_observed` count among all these, but their draw is no part of `capped_power_w`.
    """

    gpus: int
    gpus_busy: int
    gpus_read: int
    gpus_observed: int
    gpus_asleep: int
    power_w: float | None
    capped_power_w: float | None

    @classmethod
    def of_all(cls, parts: Sequence["Headline"]) -> "Headline":
        return cls(
            gpus=sum(part.gpus for part in parts),
            gpus_busy=sum(part.gpus_busy for part in parts),
            gpus_read=sum(part.gpus_read for part in parts),
            gpus_observed=sum(part.gpus_observed for part in parts),
            gpus_asleep=sum(part.gpus_asleep for part in parts),
            power_w=sum_of_known([part.power_w for part in parts]),
            capped_power_w=sum_of_known([part.capped_power_w for part in parts]),
        )

    @property
    def only_observes(self) -> bool:
        return 0 < self.gpus_observed == self.gpus


def by_gpu_type(nodes: Sequence[Node]) -> dict[str, Headline]:
    online = Q(node__in=[node.pk for node in nodes if node.status == "online"])
    observed = Q(node__observes=True)
    held = Q(pk__in=GpuClaim.objects.filter(HELD_SEAT).values("gpu"))
    rows = (
        Gpu.objects.metered()
        .values_list("gpu_type")
        .annotate(
            gpus=Count("pk"),
            busy=Count("pk", filter=held | online & observed & Q(foreign_processes__gt=0)),
            read=Count("power_w", filter=online),
            observed=Count("pk", filter=observed),
            asleep=Count("pk", filter=Q(node__power_state__in=DORMANT)),
            total_w=Sum("power_w", filter=online),
            capped_w=Sum("power_w", filter=online & ~observed),
        )
        .order_by("gpu_type")
    )
    return {gpu_type: Headline(*figures) for gpu_type, *figures in rows}
