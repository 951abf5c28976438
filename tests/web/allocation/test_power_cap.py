"""Typing a power cap, and the warning for one under which no job can start."""

from django.core.management import call_command

from gogh_web.allocation import policy
from gogh_web.cluster.models import Gpu
from tests.support.forms import as_sent
from tests.support.scripted_node import ScriptedNode

WARNING = "No GPU job can start: the power cap is 60 W, and the GPUs draw about 80 W"


def test_a_cap_under_the_idle_draw_is_warned_of_everywhere(people, api_as, client, capsys):
    ScriptedNode("node-a", ["v100"] * 2)
    Gpu.objects.update(idle_power_w=40)
    admin = api_as(people.admin)
    client.force_login(people.admin)
    assert admin.patch("/api/v1/policy/", {"power_cap_w": 500}).json()["warnings"] == []
    assert WARNING in admin.patch("/api/v1/policy/", {"power_cap_w": 60}).json()["warnings"][0]
    assert WARNING in client.post("/policy/", {"power_cap_w": "60"}, follow=True).text
    call_command("policy", "--power-cap-w=60")
    assert WARNING in capsys.readouterr().err


def test_the_policy_takes_either_decimal_mark_and_guesses_at_no_thousands(people, client):
    client.force_login(people.admin)
    call_command("policy", "--power-cap-w=5.000", "--move-cost-s=1.1250")
    page = client.get("/policy/")
    assert (
        "could be 86.4 or 86400" in client.post("/policy/", as_sent(page, patience_s="86.400")).text
    )
    client.post("/policy/", as_sent(page, speed_price_w="0,5"))
    assert policy.current() == policy.SitePolicy(
        power_cap_w=5000, move_cost_s=1.125, speed_price_w=0.5
    )


def test_a_policy_page_that_was_left_open_does_not_replace_another_admins_cap(people, client):
    client.force_login(people.admin)
    page = client.get("/policy/")
    policy.change({"power_cap_w": 900})
    refused = client.post("/policy/", as_sent(page, power_cap_w="2000"))
    assert "Someone changed this" in refused.text and policy.current().power_cap_w == 900
