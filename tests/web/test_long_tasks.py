"""A worker's long tasks run beside its short ones."""

import threading
from dataclasses import replace

from gogh_web.tasks import registry, running
from gogh_web.tasks.models import TaskState
from tests.support.waiting import wait_for

begun, may_end = threading.Semaphore(0), threading.Event()


def plan_until_told(lease):
    begun.release()
    assert may_end.wait(30)
    raise ZeroDivisionError


def test_mail_goes_out_during_a_plan_and_a_failed_plan_stops_no_later_task():
    plan = replace(registry.PLAN, function=f"{__name__}.plan_until_told")
    running.begin(plan)
    try:
        assert begun.acquire(timeout=30)
        running.begin(replace(registry.EXPIRE_LOGS, is_long=True))
        running.begin(registry.MAIL)
        assert dict(TaskState.objects.values_list("name", "runs")) == {"plan": 0, "mail": 1}
    finally:
        may_end.set()
    ran = TaskState.objects.filter(name=registry.EXPIRE_LOGS.name, runs=1)
    wait_for(ran.exists, "the next long task")
