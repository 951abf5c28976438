"""The site's policy: set by a command or the API, and obeyed by the next round."""

import json

import pytest
from django.core.management import call_command

from gogh_web.allocation import policy, rounds
from gogh_web.tasks.models import TaskState
from scheduler.allocation.model.plan import Policy, PolicyName
from scheduler.errors import InputError
from tests.support.scripted_node import allocate

POLICY = "/api/v1/policy/"


def test_the_next_round_decides_by_what_the_command_set(node, submit, monkeypatch, capsys):
    call_command("policy", "--name=min-power", "--speed-price-w=0", "--moves=off")
    call_command("policy", "--power-cap-w=900", "--power-limits=off", "--move-cost-s=5")
    assert "power-cap-w    900" in capsys.readouterr().out
    asked, decide = [], rounds.decide
    monkeypatch.setattr(rounds, "decide", lambda *given: asked.extend(given) or decide(*given))
    submit()
    allocate()
    snapshot, _, chosen = asked
    assert chosen == Policy(
        PolicyName.MIN_POWER, 0, 5, power_limits=False, moves=False, foresight=200
    )
    assert snapshot.power_cap_w == 900

    call_command("policy", "--power-cap-w=none", "--name=default", "--json")
    shown = json.loads(capsys.readouterr().out)
    assert (shown["name"], shown["power_cap_w"], shown["moves"]) == ("gogh", None, False)


@pytest.mark.parametrize(
    "option",
    ["--name=best", "--speed-price-w=-1", "--speed-price-w=nan", "--moves=2", "--power-cap-w=0"],
)
def test_a_bad_value_is_named_and_changes_nothing(option):
    with pytest.raises(InputError, match=option.partition("=")[0]):
        call_command("policy", "--move-cost-s=5", option)
    assert policy.current() == policy.SitePolicy()


def test_only_an_admin_sees_or_changes_it(api, api_as, people):
    assert api.get(POLICY).status_code == api.patch(POLICY, {"moves": False}).status_code == 403
    admin = api_as(people.admin)
    assert admin.patch(POLICY, {"cap": 5}).status_code == 400
    assert admin.patch(POLICY, {"power_cap_w": 500}).json()["power_cap_w"] == 500
    assert admin.get(POLICY).json()["moves"] is True
    assert TaskState.objects.get(name="allocate").wanted
