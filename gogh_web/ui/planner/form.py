"""Turns the planner's form into a request for a plan. The request's checks stay in `planning`."""

from dataclasses import asdict
from typing import Any

from django import forms
from django.db.models import QuerySet
from django.http import QueryDict
from django.utils.datastructures import MultiValueDict

from gogh_web.planning import requests, saving
from gogh_web.planning.inputs import Options, TextFile
from gogh_web.planning.models import InputFile, Plan, Role
from gogh_web.ui.parts.forms import CODE
from gogh_web.ui.parts.numbers import NumberInput
from scheduler.errors import InputError
from scheduler.formats.numbers import typed_form

PRICES_NAME = "Price list"

_DEFAULTS = Options(budget=0)
_FOLDED = (
    *("name", "power_limit_w", "electricity_price", "horizon_years", "demand", "days"),
    *("replay_jobs", "speed_price_w", "seed", "estimate_gaps"),
)
_PRICES_PLACEHOLDER = "gpu_type,price,gpus_per_server,server_price,cpus,memory_gb,available"
_FILE_LIMIT = f"{requests.MOST_FILE_BYTES // requests.MIB} MiB"


class SeveralFiles(forms.FileInput):
    allow_multiple_selected = True


def _upload(label: str, help_text: str, widget: forms.FileInput | None = None) -> forms.Field:
    return forms.Field(
        label=label, required=False, widget=widget or forms.FileInput(), help_text=help_text
    )


def _number(label: str, help_text: str, default: float | None = None) -> forms.CharField:
    widget = NumberInput({"placeholder": "" if default is None else f"{default:g}"})
    return forms.CharField(label=label, required=False, widget=widget, help_text=help_text)


class PlanForm(forms.Form):
    """`kept` are the files, of an earlier plan or a refused try, that are still wanted."""

    budget = forms.CharField(help_text="In the price list’s currency, as in 50,000 or 50k.")
    hourly = forms.ChoiceField(
        label="To buy or to rent",
        required=False,
        choices=[
            ("", "Buy: the prices are paid once"),
            ("yes", "Rent: budget and prices are by the hour"),
        ],
    )
    prices = forms.CharField(
        label="Price list",
        required=False,
        strip=False,
        widget=forms.Textarea(
            {**CODE, "rows": 7, "wrap": "off", "placeholder": _PRICES_PLACEHOLDER}
        ),
        help_text="Paste it from a spreadsheet, or type it. Only gpu_type and price are needed.",
    )
    prices_file = _upload("Or upload a price list", "CSV. It takes the place of the text above.")
    owned = forms.CharField(
        label="GPUs already owned",
        required=False,
        widget=forms.TextInput(CODE),
        help_text="Write “site” for this site’s GPUs, or counts such as v100=8,k80=4.",
    )
    trace = _upload(
        "Jobs to plan for",
        f"Trace CSV, a Gavel trace or the output of sacct -P, up to {_FILE_LIMIT}. "
        "The default is this site’s own history.",
    )
    truth = _upload(
        "Measured speeds",
        f"Catalog CSV, Gavel JSON or Zeus CSV files, up to {_FILE_LIMIT} each. "
        "The default is this site’s Catalog.",
        SeveralFiles(),
    )
    decimal_mark = forms.ChoiceField(
        required=False,
        choices=[
            ("", "Tell it from each file"),
            ("point", "Point: 1,599.50"),
            ("comma", "Comma: 1.599,50"),
        ],
        help_text="For the price list and the uploads, if a number can be read in two ways.",
    )
    kept = forms.Field(required=False, widget=forms.MultipleHiddenInput)
    name = forms.CharField(required=False, help_text="It is shown in the list of saved plans.")
    power_limit_w = _number("The room’s power limit (W)", "For old and new GPUs, at rated power.")
    electricity_price = _number(
        "Price of a kWh",
        "For running costs and what to replace. The default is the site’s tariff, times its PUE.",
    )
    horizon_years = _number("Horizon (years)", "For the total cost.", _DEFAULTS.horizon_years)
    demand = _number("Demand", "At 2, jobs arrive twice as often as they did.", _DEFAULTS.demand)
    days = _number("Days of history", "Used if you upload no jobs.", _DEFAULTS.days)
    replay_jobs = _number("Most jobs to replay", "More jobs take longer.", _DEFAULTS.replay_jobs)
    speed_price_w = _number("Price of time (W)", "The policy’s dial. The default is the site’s.")
    seed = _number("Seed", "It fixes every random choice.", _DEFAULTS.seed)
    estimate_gaps = forms.BooleanField(
        label="Estimate the gaps in uploaded speeds",
        required=False,
        help_text="Otherwise a workload with no speed on an uploaded GPU type never runs there.",
    )

    @classmethod
    def like(cls, plan: Plan) -> "PlanForm":
        options = {
            name: _typed(value)
            for name, value in plan.options.items()
            if name == "budget" or value != getattr(_DEFAULTS, name)
        }
        initial = {
            **options,
            "budget": f"{options['budget']} {plan.options.get('currency', '')}".strip(),
            "name": plan.name,
            "prices": plan.files.get(role=Role.PRICES).text,
            "kept": list(plan.files.exclude(role=Role.PRICES).values_list("pk", flat=True)),
        }
        return cls(initial=initial)

    @classmethod
    def sent(cls, posted: QueryDict, uploads: MultiValueDict) -> "PlanForm":
        """Uploads move into the price list's text and `kept`, so that a refusal loses none."""
        data, problems = posted.copy(), []
        kept = list(_stored(posted.getlist("kept")))
        for field in ("prices_file", Role.TRACE, Role.TRUTH):
            is_prices = field == "prices_file"
            most_bytes = requests.MOST_PRICES_BYTES if is_prices else requests.MOST_FILE_BYTES
            for upload in uploads.getlist(field):
                try:
                    file = requests.text_file(upload, field, most_bytes)
                except InputError as error:
                    problems.append((field, str(error)))
                    continue
                if is_prices:
                    data["prices"] = file.text
                else:
                    kept = [old for old in kept if not _is_replaced(old, field, file)]
                    kept.append(saving.keep_loose(Role(field), file))
        data.setlist("kept", [str(file.pk) for file in kept])
        form = cls(data)
        if len(set(posted.getlist("kept"))) > _stored(posted.getlist("kept")).count():
            problems.append(("kept", "An earlier upload is gone. Upload it again."))
        for field, problem in problems:
            form.add_error(field, problem)
        return form

    def as_request(self) -> dict[str, Any]:
        typed = {
            name: self.cleaned_data[name]
            for name in ("name", *requests.OptionsRequest().get_fields())
        }
        body = {name: value for name, value in typed.items() if value != ""}
        if self.cleaned_data["prices"].strip():
            body["prices"] = asdict(TextFile(PRICES_NAME, self.cleaned_data["prices"]))
        files = list(_stored(self["kept"].value()).values("role", "name", "text"))
        body["truth"] = [file for file in files if file["role"] == Role.TRUTH]
        body["trace"] = next((file for file in files if file["role"] == Role.TRACE), None)
        return body

    def add_refusal(self, causes: dict[str, list[str]]) -> None:
        if "prices" in causes and not self.cleaned_data["prices"].strip():
            causes["prices"] = ["Paste or upload a price list."]
        for field, messages in causes.items():
            for message in messages:
                # A list's messages begin with the item's index, and these name their file.
                is_indexed = field == Role.TRUTH and message.startswith("[")
                self.add_error(field, message.partition(" ")[2] if is_indexed else message)

    @property
    def kept_files(self) -> list[InputFile]:
        return list(_stored(self["kept"].value() or []).defer("text"))

    @property
    def folded(self) -> list[forms.BoundField]:
        return [self[name] for name in _FOLDED]

    @property
    def is_unfolded(self) -> bool:
        """Nothing that was typed, and no error, is hidden behind the fold."""
        return any(field.errors or field.value() for field in self.folded)


def _stored(ids: list[Any]) -> QuerySet[InputFile]:
    numbers = [pk for pk in map(str, ids) if pk.isdecimal() and len(pk) < 19]
    return InputFile.objects.filter(pk__in=numbers)


def _is_replaced(old: InputFile, role: str, new: TextFile) -> bool:
    return old.role == role and (role == Role.TRACE or old.name == new.name)


def _typed(value: Any) -> Any:
    if isinstance(value, bool):
        return "yes" if value else ""
    return typed_form(value) if isinstance(value, float) else value
