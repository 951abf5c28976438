"""The admins' page for the site's policy: the dial between energy and speed, and the rest."""

from collections.abc import Mapping
from dataclasses import asdict
from typing import Any

from django import forms
from django.contrib import messages
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect, render
from django.views.decorators.http import require_http_methods
from rest_framework.exceptions import ValidationError

from gogh_web.allocation import policy
from gogh_web.ui.context import admin_of
from gogh_web.ui.parts.forms import add_refusal
from gogh_web.ui.templatetags.quantities import duration
from scheduler.allocation.model.plan import HostPolicy, PolicyName, QueueOrder

_DEFAULT = policy.SitePolicy()
_PLACEMENTS: dict[str, str] = {
    PolicyName.GOGH: "least energy and time, by the dial",
    PolicyName.MIN_POWER: "least watts at this moment",
    PolicyName.TYPE_BLIND: "any free GPU",
    PolicyName.FASTEST_FIRST: "the fastest free GPU",
}
_HOSTS: dict[str, str] = {
    HostPolicy.TUNE: "by need, never worse than in proportion",
    HostPolicy.PROPORTIONAL: "in proportion to GPUs",
}
_ORDERS: dict[str, str] = {
    QueueOrder.FAIR: "least use for their shares first",
    QueueOrder.FIFO: "first come, first served",
    QueueOrder.SRTF: "shortest remaining time first",
    QueueOrder.LAS: "least GPU time so far first",
    QueueOrder.FTF: "most delayed for its length first",
}
SECTIONS = {
    "Placement": ("name", "hosts", "power_cap_w", "move_cost_s", "moves", "power_limits"),
    "The queue": ("order", "half_life_s", "patience_s", "preemption", "requeue"),
}


def _choice(label: str, meanings: Mapping[str, str], help_text: str) -> forms.ChoiceField:
    choices = [(str(name), f"{name}: {meaning}") for name, meaning in meanings.items()]
    return forms.ChoiceField(label=label, choices=choices, help_text=help_text)


class PolicyForm(forms.Form):
    """`policy.change` checks the values."""

    speed_price_w = forms.FloatField(
        label="The price of time (W)",
        help_text=f"0 is for energy alone. Empty is the default, {_DEFAULT.speed_price_w:g} W.",
    )
    name = _choice("How GPUs are chosen", _PLACEMENTS, "Only gogh follows the dial.")
    hosts = _choice("How nodes are shared out", _HOSTS, "Their cores, memory and storage.")
    power_cap_w = forms.FloatField(
        label="Power cap (W)",
        help_text="The most that all GPU boards may draw together. Empty is no cap.",
    )
    move_cost_s = forms.FloatField(
        label="Cost of a move (s)",
        help_text=f"How long a moved job holds GPUs idle. Empty is {_DEFAULT.move_cost_s:g} s.",
    )
    moves = forms.BooleanField(
        label="Move jobs", help_text="Checkpointable jobs go to a better GPU where that pays."
    )
    power_limits = forms.BooleanField(
        label="Lower power limits", help_text="Where that pays, and the node’s agent may set them."
    )
    order = _choice("Order", _ORDERS, "Within a priority.")
    half_life_s = forms.FloatField(
        label="Half-life of past use (s)",
        help_text=f"After so long, use counts half. Empty is {duration(_DEFAULT.half_life_s)}.",
    )
    patience_s = forms.FloatField(
        label="Patience (s)",
        help_text=f"A user’s oldest job then goes first. Empty is {duration(_DEFAULT.patience_s)}.",
    )
    preemption = forms.BooleanField(
        label="Preempt", help_text="A higher priority may stop checkpointable jobs."
    )
    requeue = forms.BooleanField(
        label="Requeue a silent node’s jobs",
        help_text="They may then run twice at once. A job’s own --no-requeue still holds.",
    )

    def __init__(self, data: Any, present: policy.SitePolicy) -> None:
        shown = {name: _typed(value) for name, value in asdict(present).items()}
        super().__init__(data, initial=shown, label_suffix="")
        for field in self.fields.values():
            # Only what was edited is saved, so a page left open undoes no other admin's change.
            field.required, field.show_hidden_initial = False, True

    def changes(self) -> dict[str, Any]:
        edited = {name: self.cleaned_data[name] for name in self.changed_data}
        return {name: None if value == "" else value for name, value in edited.items()}


@require_http_methods(["GET", "HEAD", "POST"])
def page(request: HttpRequest) -> HttpResponse:
    admin, present = admin_of(request), policy.current()
    form = PolicyForm(request.POST if request.method == "POST" else None, present)
    if form.is_valid():
        try:
            policy.change(form.changes(), admin)
        except ValidationError as refusal:
            add_refusal(form, refusal)
        else:
            saved = "Saved. It holds from the next round."
            messages.success(request, saved if form.changed_data else "Nothing was changed.")
            return redirect("policy")
    context = {
        "form": form,
        "policy": present,
        "kwh_per_hour": f"{present.speed_price_w / 1000:.6g}",
        "default_price_w": _typed(_DEFAULT.speed_price_w),
        "sections": {title: [form[name] for name in names] for title, names in SECTIONS.items()},
    }
    return render(request, "admin/policy.html", context, status=400 if form.is_bound else 200)


def _typed(value: object) -> object:
    return f"{value:.12g}" if isinstance(value, float) else value
