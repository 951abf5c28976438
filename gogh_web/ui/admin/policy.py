"""The admins' page for the site's policy: the dial between energy and speed, and the rest."""

import math
from collections.abc import Mapping
from dataclasses import asdict
from typing import Any

from django import forms
from django.http import HttpRequest, HttpResponse
from django.shortcuts import render
from django.views.decorators.http import require_http_methods

from gogh_web.allocation import policy
from gogh_web.infra.typed_numbers import LEAST_SITE_POWER_W
from gogh_web.ui.context import admin_of
from gogh_web.ui.parts.edit_form import EditForm
from gogh_web.ui.parts.forms import as_typed, done, refusals_into
from gogh_web.ui.parts.numbers import NumberField
from gogh_web.ui.templatetags.quantities import duration
from scheduler.allocation.model.plan import HostPolicy, PolicyName, QueueOrder

_DEFAULT = policy.SitePolicy()
_PLACEMENTS: dict[str, str] = {
    PolicyName.GOGH: "least energy and time, as the dial says",
    PolicyName.MIN_POWER: "least power at this moment",
    PolicyName.TYPE_BLIND: "any free GPU",
    PolicyName.FASTEST_FIRST: "the fastest free GPU",
}
_HOSTS: dict[str, str] = {
    HostPolicy.TUNE: "by need, and no job is slower for it",
    HostPolicy.PROPORTIONAL: "in proportion to each job’s GPUs",
}
_ORDERS: dict[str, str] = {
    QueueOrder.FAIR: "least use relative to shares first",
    QueueOrder.FIFO: "first come, first served",
    QueueOrder.SRTF: "shortest remaining time first",
    QueueOrder.LAS: "least GPU time so far first",
    QueueOrder.FTF: "most delayed for its length first",
}
SECTIONS = {
    "Placement": ("name", "hosts", "power_cap_w", "move_cost_s", "moves", "power_limits"),
    "The queue": ("order", "half_life_s", "patience_s", "preemption", "requeue"),
    "Sleeping nodes": ("sleep_after_s", "spare_gpus", "host_idle_w", "asleep_w", "sleep"),
}


def _choice(label: str, meanings: Mapping[str, str], help_text: str) -> forms.ChoiceField:
    choices = [(str(name), f"{name}: {meaning}") for name, meaning in meanings.items()]
    return forms.ChoiceField(label=label, choices=choices, help_text=help_text)


class PolicyForm(EditForm):
    """`policy.change` checks the values."""

    speed_price_w = NumberField(
        label="Price of time (W)",
        help_text=f"At 0, only energy counts. The default is {_DEFAULT.speed_price_w:g} W.",
    )
    name = _choice("How GPUs are chosen", _PLACEMENTS, "Only the policy gogh uses the dial.")
    hosts = _choice(
        "How a node is divided",
        {name: _HOSTS[name] for name in policy.HOST_POLICIES},
        "Each job gets a share of its cores, memory and storage bandwidth.",
    )
    power_cap_w = NumberField(
        likely=(LEAST_SITE_POWER_W, math.inf),
        label="Power cap (W)",
        help_text="The most power that all GPUs may draw together. Leave it empty for no cap.",
    )
    move_cost_s = NumberField(
        label="Cost of a move (s)",
        help_text=f"How long a move keeps GPUs idle. The default is {_DEFAULT.move_cost_s:g} s.",
    )
    moves = forms.BooleanField(
        label="Move jobs", help_text="Move checkpointable jobs to better GPUs, if that is worth it."
    )
    power_limits = forms.BooleanField(
        label="Lower power limits",
        help_text="Lower them if that is worth it, on nodes whose agent may set them.",
    )
    order = _choice("Order", _ORDERS, "The order of jobs that have the same priority.")
    half_life_s = NumberField(
        label="Half-life of past use (s)",
        help_text=f"Past use counts half after this (default: {duration(_DEFAULT.half_life_s)}).",
    )
    patience_s = NumberField(
        label="Patience (s)",
        help_text="A user’s oldest job goes first after waiting this long. "
        f"The default is {duration(_DEFAULT.patience_s)}.",
    )
    preemption = forms.BooleanField(
        label="Preempt", help_text="A job may stop checkpointable jobs of lower priority."
    )
    requeue = forms.BooleanField(
        label="Requeue a silent node’s jobs",
        help_text="A job may then run twice at once. Jobs with --no-requeue are never requeued.",
    )
    sleep_after_s = NumberField(
        label="Idle time (s)",
        help_text=f"A node sleeps after this. The default is {duration(_DEFAULT.sleep_after_s)}.",
    )
    spare_gpus = forms.CharField(
        label="Spare GPUs", help_text="Free GPUs that are kept awake, such as 2, or a100=2,v100=1."
    )
    host_idle_w = NumberField(
        label="An idle host’s draw (W)",
        help_text="Without its GPUs. It counts on nodes where RAPL cannot be read.",
    )
    asleep_w = NumberField(label="A sleeping node’s draw (W)", help_text="For the Energy page.")
    sleep = forms.BooleanField(
        label="Let idle nodes sleep",
        help_text="This needs GOGH_SLEEP_COMMAND and GOGH_WAKE_COMMAND on the server.",
    )

    def __init__(self, data: Any, present: policy.SitePolicy) -> None:
        shown = {name: as_typed(value) for name, value in asdict(present).items()}
        super().__init__(data, initial=shown)
        for field in self.fields.values():
            field.required = False

    def changes(self) -> dict[str, Any]:
        return {name: None if value == "" else value for name, value in super().changes().items()}


@require_http_methods(["GET", "HEAD", "POST"])
def page(request: HttpRequest) -> HttpResponse:
    admin, present = admin_of(request), policy.current()
    form = PolicyForm(request.POST if request.method == "POST" else None, present)
    if form.is_valid():
        with refusals_into(form):
            policy.change(form.changes(), admin)
            saved = "Saved. The change applies from the next round."
            return done(request, saved if form.changes() else "Nothing was changed.", "policy")
    context = {
        "form": form,
        "policy": present,
        "warnings": policy.warnings(present),
        "kwh_per_hour": f"{present.speed_price_w / 1000:.6g}",
        "default_price_w": as_typed(_DEFAULT.speed_price_w),
        "sections": {title: [form[name] for name in names] for title, names in SECTIONS.items()},
    }
    return render(request, "admin/policy.html", context, status=400 if form.is_bound else 200)
