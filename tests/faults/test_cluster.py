"""The short fault run on the cluster form, and then Celery's workers at awkward moments."""

import time
from contextlib import contextmanager
from dataclasses import replace

import psycopg
import pytest
import redis

from gogh_agent.system import machine_use, processes
from gogh_web.tasks import registry
from gogh_web.tasks.celery import app
from tests.faults import killing
from tests.faults.run import FEWEST_JOBS, Run, running_site
from tests.support.waiting import wait_for


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    with running_site("cluster", tmp_path_factory.mktemp("cluster"), seed=1) as site:
        yield site


@pytest.mark.timeout(600)
def test_the_cluster_form_keeps_its_promises_through_every_kind_of_fault(site):
    run = Run(site, FEWEST_JOBS, seed=1)
    run.push_jobs_through_faults()
    print(run.summary())
    assert run.audit() == {}


def test_each_of_the_servers_processes_keeps_its_machine_awake(site):
    for name in ("web", "scheduling", "training", "beat"):
        found = processes.status(site.stack.processes[name].pid)
        as_an_agent_sees_it = replace(found, parent_pid=1)
        assert machine_use.use_by(as_an_agent_sees_it).startswith("it runs the GOGH server")


@contextmanager
def kept_busy(site, task):
    """A locked row stands for a long run of the task."""

    def lock_while_due(connection):
        """An earlier tick may take the flag first, and a killed worker may hold the lease."""
        connection.rollback()
        want(site, task)
        return connection.execute(
            f"SELECT FROM duties_duty WHERE name = '{task.name}' AND wanted"
            " AND (lease_token = '' OR lease_expires_at < now()) FOR UPDATE"
        ).rowcount

    with psycopg.connect(site.stack.environment["DATABASE_URL"]) as connection:
        wait_for(
            lambda: lock_while_due(connection), "the background task to be free", interval_s=0.3
        )
        remind(site, task)
        blocked = "SELECT pid FROM pg_stat_activity WHERE wait_event_type = 'Lock'"
        wait_for(lambda: site.query(blocked), "the worker to begin the task", interval_s=0.3)
        yield


def want(site, kind):
    site.query(f"UPDATE duties_duty SET wanted = TRUE WHERE name = '{kind.name}'")


def remind(site, kind):
    with app.connection_for_write(site.redis.url) as connection:
        app.send_task(kind.task_name, connection=connection)


def wait_for_mail(site, what):
    def mail_runs():
        return site.query(f"SELECT runs FROM duties_duty WHERE name = '{registry.MAIL.name}'")[0][0]

    runs = mail_runs()
    want(site, registry.MAIL)
    remind(site, registry.MAIL)
    wait_for(lambda: mail_runs() > runs, what, interval_s=0.3)


def test_a_plan_does_not_hold_up_mail(site):
    with kept_busy(site, registry.PLAN):
        wait_for_mail(site, "mail to be sent beside the plan")


def test_a_worker_that_takes_a_task_while_redis_is_away_consumes_again(site):
    site.stack.stop("beat")  # so that the queue holds only what this sends
    queue = redis.Redis.from_url(site.redis.url)
    wait_for(lambda: not queue.llen(registry.TRAINING_QUEUE), "the worker to catch up")
    with kept_busy(site, registry.SETTLE_JOBS):
        remind(site, registry.MAIL)
        wait_for(lambda: not queue.llen(registry.TRAINING_QUEUE), "the worker to fetch ahead")
        time.sleep(1)  # It gives no sign of having filed the message.
        site.redis.kill()
    time.sleep(2)  # Nor of going on to it, which is when it would acknowledge it.
    site.redis.start()
    wait_for_mail(site, "the worker to consume again")


def test_a_busy_training_worker_obeys_term(site):
    with kept_busy(site, registry.PLAN):
        worker = killing.with_children(site.stack.processes["training"].pid)
        site.stack.stop("training")
        killing.wait_until_gone(worker, "the worker's child to end")
