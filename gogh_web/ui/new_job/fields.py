"""The job form's fields, and how the page lays them out."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import PurePosixPath
from typing import Any

from django import forms
from django.conf import settings

from gogh_web.accounts.models import User
from gogh_web.cluster.models import Gpu
from gogh_web.jobs.batch_options import MAIL_OCCASIONS
from gogh_web.jobs.models import new_key
from gogh_web.jobs.requests import CHECKPOINT_SIGNALS
from gogh_web.ui.parts.forms import CODE

# Under "More options", the first group is in sight and each of the others has a fold of its own.
_GROUPS = {
    "": ("name", "project", "time_limit", "gpu_types", "environment"),
    "Arrays, dependencies and retries": (
        *("array", "dependency", "priority", "retries", "requeue", "held"),
    ),
    "Output and notices": ("output", "error", "warning_signal", "warning_s", "mail_on"),
    "GPUs, nodes and memory": (
        *("max_gpus", "gpu_memory_gb", "min_nodes", "max_nodes", "cpus", "memory_gb"),
        *("dataset_gb", "profile", "may_share"),
    ),
    "Speed and deadline": ("model", "batch_size", "min_speed", "deadline", "progress_pattern"),
    "Checkpoints": (
        *("checkpointable", "checkpoint_directory", "checkpoint_signal", "checkpoint_grace_s"),
    ),
    "Service": ("service", "required_rate", "max_replicas", "health_path", "drain_s"),
}


@dataclass(frozen=True)
class Group:
    title: str
    fields: list[forms.BoundField]

    @property
    def is_unfolded(self) -> bool:
        """Nothing that was typed, and no error, is hidden behind a fold."""
        return any(field.errors or _was_typed(field) for field in self.fields)


class PathField(forms.CharField):
    """A path in the form that `gogh submit` would send it in."""

    def __init__(self, **options: Any) -> None:
        super().__init__(required=False, widget=forms.TextInput(CODE), **options)

    def clean(self, value: Any) -> str:
        text = super().clean(value)
        path = text and str(PurePosixPath(text))
        if path.startswith("~"):
            raise forms.ValidationError("Nothing expands ~ here. Write the path out.")
        return path


class JobFields(forms.Form):
    key = forms.CharField(widget=forms.HiddenInput, initial=new_key, max_length=64, required=False)
    command = forms.CharField(
        widget=forms.TextInput({**CODE, "placeholder": "python train.py --batch-size 64"}),
        help_text="Split into words as a shell would, but nothing is expanded: no $VAR, ~ or *.",
    )
    directory = PathField(
        help_text="An absolute path on the node. By default, a new directory there.",
    )
    gpus = forms.IntegerField(label="GPUs", initial=1, min_value=1, required=False)
    name = forms.CharField(required=False, help_text="By default, the workload's.")
    project = forms.ChoiceField(required=False)
    model = forms.CharField(
        required=False, help_text="Its name in the Catalog. By default, the script's."
    )
    batch_size = forms.IntegerField(required=False, help_text="By default, read from the command.")
    max_gpus = forms.IntegerField(
        label="Most GPUs", required=False, help_text="If it can use more than it needs."
    )
    min_nodes = forms.IntegerField(
        label="Fewest nodes", required=False, help_text="If it must be spread over several."
    )
    max_nodes = forms.IntegerField(
        label="Most nodes", required=False, help_text="Its GPUs may be in equal parts on this many."
    )
    total_work = forms.FloatField(
        label="Total work (steps)", required=False, help_text="For time and energy."
    )
    min_speed = forms.CharField(
        label="Minimum speed",
        required=False,
        help_text="Steps per second, as in 12.5, or a share of its best, as in 80%.",
    )
    deadline = forms.DateTimeField(
        required=False,
        widget=forms.DateTimeInput({"type": "datetime-local"}),
        help_text=f"In {settings.TIME_ZONE}. Needs the total work.",
    )
    time_limit = forms.CharField(required=False, help_text="As in 90s, 30m, 12h or 7d.")
    gpu_memory_gb = forms.FloatField(
        label="Peak GPU memory (GB)", required=False, help_text="On one GPU."
    )
    cpus = forms.IntegerField(
        label="Cores", required=False, help_text="Fixed, on each node. By default, what it needs."
    )
    memory_gb = forms.FloatField(
        label="Memory (GB)", required=False, help_text="Fixed, on each node. Holding more ends it."
    )
    dataset_gb = forms.FloatField(
        label="Data set (GB)", required=False, help_text="By default, as its reads show."
    )
    profile = forms.TypedChoiceField(
        label="Profiling",
        required=False,
        choices=[("", "On"), ("no", "Off")],
        coerce=lambda answer: False,
        empty_value=None,
        help_text="Its cores are varied for short windows, to learn what it needs.",
    )
    may_share = forms.TypedChoiceField(
        label="May share a GPU",
        required=False,
        choices=[("", "As the site decides"), ("yes", "Yes"), ("no", "No")],
        coerce=lambda answer: answer == "yes",
        empty_value=None,
    )
    gpu_types = forms.MultipleChoiceField(
        label="GPU types",
        required=False,
        widget=forms.CheckboxSelectMultiple,
        help_text="With none ticked, any.",
    )
    environment = forms.CharField(
        required=False,
        strip=False,
        widget=forms.Textarea({**CODE, "rows": 3}),
        help_text="One NAME=VALUE a line. The pages show the values only to you, when you ask.",
    )
    progress_pattern = forms.CharField(
        required=False,
        strip=False,
        widget=forms.TextInput(CODE),
        help_text=r"A regular expression such as step (?P&lt;step&gt;\d+), for output that is "
        "not from tqdm, Lightning, Keras or Hugging Face.",
    )
    array = forms.CharField(
        required=False,
        widget=forms.TextInput(CODE),
        help_text="0-99%10 makes 100 tasks and runs 10 at a time. Each gets GOGH_ARRAY_INDEX.",
    )
    dependency = forms.CharField(
        required=False,
        widget=forms.TextInput(CODE),
        help_text="afterok:12 waits for job 12 to succeed, and afterany:12 for it to end.",
    )
    priority = forms.IntegerField(
        required=False, help_text="From -100 to 100. Above 0 needs an admin's grant."
    )
    retries = forms.IntegerField(required=False, help_text="Further attempts, if it fails.")
    requeue = forms.TypedChoiceField(
        label="Run again if its node is silent",
        required=False,
        choices=[("", "As the site decides"), ("yes", "Yes"), ("no", "Never")],
        coerce=lambda answer: answer == "yes",
        empty_value=None,
        help_text="Say yes only if running twice is harmless.",
    )
    held = forms.BooleanField(required=False, help_text="It waits until you release it.")
    output = PathField(
        label="Output file",
        help_text="From its directory. %j is the job's number, and %a its index in an array.",
    )
    error = PathField(
        label="Error file",
        help_text="By default, errors go with the output.",
    )
    warning_signal = forms.ChoiceField(
        label="Signal before the time limit",
        required=False,
        choices=[("", "None"), *((name, name) for name in CHECKPOINT_SIGNALS)],
    )
    warning_s = forms.FloatField(
        label="How long before (s)", required=False, help_text="By default, 60."
    )
    mail_on = forms.MultipleChoiceField(
        label="Mail me on its",
        required=False,
        choices=[(occasion, occasion) for occasion in MAIL_OCCASIONS],
        widget=forms.CheckboxSelectMultiple,
    )
    checkpointable = forms.BooleanField(
        required=False, help_text="It saves its state when warned and resumes, so it may be moved."
    )
    checkpoint_directory = PathField(
        help_text="A path that every node sees. By default, under the job's directory.",
    )
    checkpoint_signal = forms.ChoiceField(
        label="Warning signal",
        required=False,
        choices=[("", "TERM"), *((name, name) for name in CHECKPOINT_SIGNALS if name != "TERM")],
    )
    checkpoint_grace_s = forms.FloatField(
        label="Time to save (s)", required=False, help_text="By default, 120."
    )
    service = forms.BooleanField(
        required=False, help_text="It has no end, and runs as replicas that each get a GOGH_PORT."
    )
    required_rate = forms.FloatField(
        required=False, help_text="Per second, over all of its replicas. With none, one runs."
    )
    max_replicas = forms.IntegerField(
        label="Most replicas", required=False, help_text="By default, 1."
    )
    health_path = forms.CharField(
        required=False,
        widget=forms.TextInput(CODE),
        help_text="A replica is listed once this answers, as in /health. By default, once it "
        "listens.",
    )
    drain_s = forms.FloatField(
        label="Time to drain (s)",
        required=False,
        help_text="For a retired replica to finish its connections. By default, 30.",
    )

    def __init__(self, user: User, data: Mapping[str, Any] | None = None) -> None:
        super().__init__(data, label_suffix="")
        self._offer("project", list(user.usable_projects().values_list("name", flat=True)))
        self._offer("gpu_types", Gpu.objects.in_service().types())
        self.initial["project"] = str(user.default_project or "")

    def _offer(self, name: str, choices: Sequence[str]) -> None:
        field = self.fields[name]
        assert isinstance(field, forms.ChoiceField)
        field.choices = [(choice, choice) for choice in choices]

    @property
    def groups(self) -> list[Group]:
        return [Group(title, [self[name] for name in names]) for title, names in _GROUPS.items()]

    @property
    def is_unfolded(self) -> bool:
        return any(group.is_unfolded for group in self.groups)

    def focus_on_first_problem(self) -> None:
        """Or on the command, in a blank form."""
        order = ["command", "directory", "gpus", "total_work"]
        order += [name for names in _GROUPS.values() for name in names]
        for name in order:
            if name in self.errors or not self.is_bound:
                self.fields[name].widget.attrs["autofocus"] = True
                return


def _was_typed(field: forms.BoundField) -> bool:
    return bool(field.data) and field.data != field.initial
