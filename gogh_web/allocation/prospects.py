"""Where a job would run if it were submitted now. Web processes ask, and a worker answers."""

import time
from dataclasses import dataclass
from typing import Any

from django.core import serializers
from rest_framework import status
from rest_framework.exceptions import APIException

from gogh_web.catalog.models import EstimateRequest
from gogh_web.jobs.models import Job
from gogh_web.tasks import dispatch, registry
from scheduler.estimates import Estimate

WORKER_PATIENCE_S = 20.0
POLL_S = 0.02
# Later than any job that is stored, as the newest in the queue.
SUPPOSED_ID = 2**62


class NoWorkerError(APIException):
    status_code = status.HTTP_503_SERVICE_UNAVAILABLE
    default_detail = "No worker answered in time. Is `gogh-server worker` running?"


@dataclass(frozen=True)
class Prospect:
    """The job on one GPU type, at the power limit that GOGH would set.

    `most_power_w` is that limit, or else the card's default. The `estimate` is for the job alone,
    but its low end allows for a partner if it `shares_gpu`. Its speed `depends_on_host` if a share
    of a node may be too small for it, and it is `held_back` if the one that it would get is.
    """

    gpu_type: str
    gpus: int
    power_limit_w: float | None
    most_power_w: float | None
    idle_power_w: float
    estimate: Estimate
    is_allowed: bool
    shares_gpu: bool
    depends_on_host: bool
    held_back: bool


@dataclass(frozen=True)
class Prospects:
    """`on_types` are how it would start. `later` has the limits that should follow, in order.

    `unlimited` has the workload's estimates at the default limit, on each type here.
    """

    on_types: list[Prospect]
    later: list[Prospect]
    unlimited: dict[str, Estimate]
    chosen_type: str | None = None
    starts_now: bool = False
    is_profiled: bool = False


def of(job: Job) -> Prospects:
    """For a job that is not stored."""
    job.pk = SUPPOSED_ID
    asked = EstimateRequest.objects.create(job=serializers.serialize("json", [job]))
    own = EstimateRequest.objects.filter(pk=asked.pk)
    try:
        dispatch.request(registry.ESTIMATE)
        deadline = time.monotonic() + WORKER_PATIENCE_S
        while (answer := own.values_list("answer", flat=True).first()) is None:
            if time.monotonic() > deadline:
                raise NoWorkerError
            time.sleep(POLL_S)
    finally:
        own.delete()
    return _read(answer)


def _read(answer: dict[str, Any]) -> Prospects:
    on_types, later = (
        [Prospect(**each | {"estimate": Estimate.from_dict(each["estimate"])}) for each in stored]
        for stored in (answer.pop("on_types"), answer.pop("later"))
    )
    unlimited = {name: Estimate.from_dict(each) for name, each in answer.pop("unlimited").items()}
    return Prospects(on_types, later, unlimited, **answer)
