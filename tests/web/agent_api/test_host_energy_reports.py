"""From a node's RAPL counter to the ledger, and what a node without one says."""

from datetime import timedelta

import pytest
from django.utils import timezone

from gogh_common.protocol import HostEnergy
from gogh_web.energy.models import HostInterval
from tests.support.scripted_node import ScriptedNode


@pytest.fixture
def report_after(monkeypatch):
    def report(node, seconds, host_energy):
        later = timezone.now() + timedelta(seconds=seconds)
        monkeypatch.setattr(timezone, "now", lambda: later)
        node.host["host_energy"] = host_energy
        node.report()

    return report


def booked():
    intervals = HostInterval.objects.order_by("pk")
    return [((one.ended_at - one.started_at).total_seconds(), one.energy_mj) for one in intervals]


def test_its_growth_is_booked_and_unmetered_time_stays_a_gap(node, report_after, api):
    report_after(node, 10, HostEnergy(5_000))
    report_after(node, 10, HostEnergy(1_005_000))
    report_after(node, 600, HostEnergy(1_105_000, unmetered_s=599))
    report_after(node, 20, HostEnergy(3_105_000, unmetered_s=599))
    assert booked() == [(10, 1_000_000), (20, 2_000_000)]
    assert api.get("/api/v1/nodes/node-a/").json()["host_energy_problem"] == ""


def test_a_simulated_site_books_none_whatever_its_nodes_send(report_after):
    node = ScriptedNode("node-a", ["v100"], simulated=True)
    for energy_mj in (1_000, 9_000):
        report_after(node, 10, HostEnergy(energy_mj))
    assert booked() == []


def test_a_node_says_why_it_has_no_reading(node, report_after, api, client, people):
    report_after(node, 1, HostEnergy(problem="it has no <RAPL>"))
    assert api.get("/api/v1/nodes/node-a/").json()["host_energy_problem"] == "it has no <RAPL>"
    client.force_login(people.owner)
    assert "Only its GPU boards are metered: it has no &lt;RAPL&gt;." in client.get("/nodes/").text
