"""The page of partitions and features, where admins also set them and import them from Slurm."""

from pathlib import Path
from typing import Any

from django import forms
from django.http import HttpRequest, HttpResponse, QueryDict
from django.shortcuts import redirect, render
from django.views.decorators.http import require_http_methods

from gogh_common import hostlist
from gogh_common.job_options import values
from gogh_web.accounts.models import User
from gogh_web.cluster.membership import Membership, SeenPartition, partitions_seen_by
from gogh_web.cluster.models import Node
from gogh_web.operations import partition_admin, sinfo_import
from gogh_web.ui.context import admin_of, viewer_of
from gogh_web.ui.parts.edit_form import EditForm
from gogh_web.ui.parts.forms import CODE, ProjectNames, refusals_into
from scheduler.formats.sinfo_table import COMMAND
from scheduler.formats.text_files import text_of

_NODES_HELP = "Such as gpu[01-04],big1. They need not have joined yet."
_NOTES = "partition_notes"


class PartitionForm(EditForm):
    """`partition_admin` checks the values, here and in the other forms."""

    name = forms.CharField()
    nodes = forms.CharField(widget=forms.TextInput(CODE), help_text=_NODES_HELP)
    max_time_s = forms.CharField(
        label="Longest time limit", required=False, help_text="Such as 12h or 7d. By default, any."
    )
    projects = ProjectNames(
        required=False, help_text="Those that may use it, with commas. By default, all."
    )
    default_gpus = forms.IntegerField(
        label="Default GPUs",
        required=False,
        help_text="For each node of a job that gives no number. If empty, 1, or 0 with no GPUs.",
    )
    is_default = forms.BooleanField(label="Use it for batch scripts that name none", required=False)

    def clean_max_time_s(self) -> float | None:
        try:
            limit_s = values.time_limit_s(self.cleaned_data["max_time_s"] or "none")
        except values.BadValueError as error:
            raise forms.ValidationError(str(error)) from None
        return None if limit_s == values.NO_LIMIT else limit_s

    def perform(self, admin: User, action: str) -> list[str]:
        if action == "add":
            return partition_admin.add(admin, self.cleaned_data)
        fields = {name: value for name, value in self.changes().items() if name != "name"}
        return partition_admin.change(admin, self.cleaned_data["name"], fields)


class RemovalForm(forms.Form):
    name = forms.CharField()
    move_jobs_to = forms.CharField(required=False)

    def perform(self, admin: User, action: str) -> list[str]:
        return partition_admin.remove(admin, **self.cleaned_data)


class FeatureForm(forms.Form):
    name = forms.CharField(help_text="An existing one gets these nodes in place of its own.")
    nodes = forms.CharField(required=False, widget=forms.TextInput(CODE), help_text=_NODES_HELP)
    is_gpu_nickname = forms.BooleanField(
        label="It is a nickname for the GPUs of these nodes", required=False
    )

    def perform(self, admin: User, action: str) -> list[str]:
        name, nodes, is_gpu_nickname = self.cleaned_data.values()
        if action == "remove-feature":
            return partition_admin.remove_feature(admin, name, is_gpu_nickname)
        return partition_admin.set_feature(admin, name, {"nodes": [nodes or ","]}, is_gpu_nickname)


class ImportForm(forms.Form):
    text = forms.CharField(
        label="The output",
        strip=False,
        widget=forms.Textarea({**CODE, "rows": 6, "wrap": "off"}),
    )

    def perform(self, admin: User, action: str) -> list[str]:
        path = Path("The output")
        text = text_of(path, self.cleaned_data["text"].encode())
        return sinfo_import.run(admin, path, text, dry_run=action == "preview")


_FORMS: dict[str, tuple[type[Any], tuple[str, ...]]] = {
    "partition": (PartitionForm, ("add", "change")),
    "removal": (RemovalForm, ("remove",)),
    "feature": (FeatureForm, ("set-feature", "remove-feature")),
    "import": (ImportForm, ("import", "preview")),
}


@require_http_methods(["GET", "HEAD", "POST"])
def page(request: HttpRequest) -> HttpResponse:
    """A change's notes cross the redirect in the session, since an import's may be long."""
    viewer, action = viewer_of(request), request.POST.get("action")
    shown = {key: kind(prefix=key, label_suffix="") for key, (kind, _) in _FORMS.items()}
    notes: list[str] = []
    if request.method == "POST":
        admin = admin_of(request)
        for key, (kind, actions) in _FORMS.items():
            if action in actions:
                present = _present(admin, request.POST) if action == "change" else {}
                form = kind(request.POST, prefix=key, label_suffix="", initial=present)
                if form.is_valid():
                    with refusals_into(form):
                        notes = form.perform(admin, action)
                if notes and action != "preview":
                    request.session[_NOTES] = notes
                    return redirect("partitions")
                shown[key] = form
    else:
        notes = request.session.pop(_NOTES, [])
    partitions = partitions_seen_by(viewer)
    asked = None if notes or not viewer.is_superuser else request.GET.get("edit")
    edited = next((each for each in partitions if each.name == asked), None)
    if edited:
        shown["partition"].initial = _typed(edited)
        shown["partition"].fields["name"].widget.attrs["readonly"] = True
    membership = Membership()
    retired = set(Node.objects.exclude(retired_at=None).values_list("name", flat=True))
    missing = {each.name: set(membership.unmatched(each.nodes)) for each in partitions}
    context = {
        "partitions": [
            (each, missing[each.name] - retired, missing[each.name] & retired)
            for each in partitions
        ],
        "features": membership.feature_lines(),
        "edited": edited,
        "forms": shown,
        "notes": notes,
        "sinfo_command": COMMAND,
    }
    is_refused = request.method == "POST" and not notes
    return render(request, "nodes/partitions.html", context, status=400 if is_refused else 200)


def _present(admin: User, sent: QueryDict) -> dict[str, Any]:
    named = (each for each in partitions_seen_by(admin) if each.name == sent.get("partition-name"))
    return next(map(_typed, named), {})


def _typed(partition: SeenPartition) -> dict[str, Any]:
    return vars(partition) | {
        "nodes": hostlist.compress(partition.nodes),
        "max_time_s": partition.max_time_s and values.typed_duration(partition.max_time_s),
        "projects": ", ".join(partition.projects),
    }
