"""A node's token reaches its own node alone. route_table.py has the routes that it opens."""

from dataclasses import replace

import pytest
from django.apps import apps
from django.db import transaction

from gogh_common import wire
from gogh_common.protocol import WAIT_PATH, Ending, Outcome
from gogh_web.cluster.models import Node
from gogh_web.energy import ledger
from tests.support.scripted_node import ScriptedNode

OF_JOBS = ("jobs", "catalog")


@pytest.fixture
def other(node, submit, monkeypatch):
    """A second node, which joins once the first runs a job."""
    monkeypatch.setattr(ledger, "BOOKING_INTERVAL_S", 0)
    job = submit(["hush-command"], environment={"KEY": "hush-value"})
    node.start_jobs()
    node.write(job, b"hush-log\n")
    node.draw(0, jobs_mj={job: 1000})
    node.report()
    return ScriptedNode("node-b", ["k80"])


def all_about(node):
    models = [model for app in OF_JOBS for model in apps.get_app_config(app).get_models()]
    rows = [model.objects.all() for model in models]
    rows += [Node.objects.filter(pk=node.row.pk), node.row.gpus.all()]
    rows.append(apps.get_model("energy.EnergyCharge").objects.all())
    rows.append(apps.get_model("energy.EnergyInterval").objects.filter(gpu__node=node.row))
    return [list(each.order_by("pk").values()) for each in rows]


def eventful_report(node):
    """Everything that a node can say of its job and its card."""
    (job,) = node.attempts
    node.write(job, b"more output\n")
    node.measure(job, 5.0)
    node.draw(0, idle_mj=500, jobs_mj={job: 9000})
    node.update_gpu(0, fault="Xid 79", fault_id="1", memory_used_gb=16.0)
    node.update(job, ending=Ending(Outcome.EXITED, 0.0, 1), port=1234)
    return node.message()


def test_a_report_of_another_nodes_attempts_gpus_and_logs_changes_nothing_there(node, other):
    report, before = eventful_report(node), all_about(node)
    for _ in range(2):  # the first reading of a card only starts its counters
        other.report(replace(report, state_id=other.state_id, sequence=other.message().sequence))
    assert all_about(node) == before
    node.report(report)
    changed = [was != now for was, now in zip(before, all_about(node), strict=True)]
    assert sum(changed) >= 8, "from its own node, the same report is taken"


def test_another_nodes_attempt_is_answered_like_one_that_never_was(node, other):
    (attempt,) = eventful_report(node).attempts

    def answer_to(key):
        with transaction.atomic():
            orders = other.report(replace(other.message(), attempts=[replace(attempt, key=key)]))
            transaction.set_rollback(True)
        return wire.encode(orders).decode().replace(key, "KEY")

    assert answer_to(attempt.key) == answer_to("0" * len(attempt.key))
    assert "hush" not in answer_to(attempt.key)


def test_a_node_cannot_name_another_nodes_attempt_as_a_partner(node, other, submit):
    (theirs,) = node.attempts.values()
    own = submit()
    assert other.start_jobs() == [own]
    other.assignments["theirs"] = theirs
    other.measure(own, 5.0, partner="theirs")
    other.report()
    assert not apps.get_model("catalog.CatalogEntry").objects.exists()


def test_a_long_poll_tells_only_its_own_nodes_revision(node, other, client):
    Node.objects.filter(pk=node.row.pk).update(revision=777)
    headers = {"Authorization": f"Bearer {other.token}"}
    answer = client.get(WAIT_PATH, {"revision": -1, "node": node.row.name}, headers=headers)
    assert answer.json()["revision"] == other.report().revision != 777
