"""The background task that works out saved plans, the oldest first."""

import logging
import math
import time
from typing import Any

from django.db import InterfaceError, OperationalError, transaction
from django.db.models import QuerySet
from django.utils import timezone

from gogh_web.planning import saving
from gogh_web.planning.models import LIVE_STATES, Plan, PlanState
from gogh_web.tasks import dispatch, registry
from gogh_web.tasks.leases import Lease
from scheduler.errors import InputError

MOST_RUNS = 3
PROGRESS_INTERVAL_S = 0.5

logger = logging.getLogger(__name__)


class WithdrawnError(Exception):
    """The plan was cancelled or deleted, or another worker has begun it again."""


def run_next(lease: Lease) -> None:
    """One plan a turn, so that training gets its own.

    Only the lease's holder works on plans, so one that is found running has lost its worker.
    """
    saving.clear_loose()
    live = Plan.objects.filter(state__in=LIVE_STATES)
    if not (plan := live.order_by("pk").first()):
        return
    as_found = live.filter(pk=plan.pk, runs=plan.runs)
    if plan.runs >= MOST_RUNS:
        cause = (
            f"its worker stopped {MOST_RUNS} times before it was done: see the training worker's "
            "log, and if memory ran out, replay fewer jobs"
        )
        _end(lease, as_found, _failure(cause))
    elif as_found.update(state=PlanState.RUNNING, runs=plan.runs + 1, progress=0, step="Starting"):
        ours = live.filter(pk=plan.pk, runs=plan.runs + 1)
        _end(lease, ours, _outcome(plan, _Reporter(ours)))
    if live.exists():
        dispatch.request(registry.PLAN)


class _Reporter:
    def __init__(self, ours: QuerySet[Plan]) -> None:
        self._ours = ours
        self._step, self._told_at = "", -math.inf

    def __call__(self, share: float, step: str) -> None:
        if step != self._step or time.monotonic() - self._told_at >= PROGRESS_INTERVAL_S:
            self._step, self._told_at = step, time.monotonic()
            if not self._ours.update(progress=share, step=step):
                raise WithdrawnError


def _outcome(plan: Plan, progress: _Reporter) -> dict[str, Any]:
    # The training worker is idle for most of its life, and need not hold the solver before this.
    from gogh_web.planning import answering

    try:
        document = answering.document(plan.inputs(), progress, until=plan.created_at)
    except WithdrawnError:
        return {"state": PlanState.CANCELLED}
    except InputError as error:
        return _failure(str(error))
    except MemoryError:
        return _failure("the planner ran out of memory: give smaller files, or replay fewer jobs")
    except (OperationalError, InterfaceError):
        raise  # it is run again once the database is back
    except Exception as error:
        logger.exception("%s failed", plan)
        return _failure(
            f"the planner broke down with {type(error).__name__}, which is no fault of the inputs: "
            "the training worker's log has the details"
        )
    return {"state": PlanState.DONE, "progress": 1, "result": document}


def _failure(cause: str) -> dict[str, Any]:
    return {"state": PlanState.FAILED, "error": cause}


@transaction.atomic
def _end(lease: Lease, ours: QuerySet[Plan], outcome: dict[str, Any]) -> None:
    lease.renew()
    ours.update(step="", ended_at=timezone.now(), **outcome)
