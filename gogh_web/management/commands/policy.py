"""`gogh-server policy`"""

import json
from argparse import SUPPRESS
from dataclasses import asdict
from typing import Any

from django.core.management import CommandParser
from rest_framework.exceptions import ValidationError

from gogh_web.allocation import policy
from gogh_web.api.errors import by_field
from gogh_web.management.base import SiteCommand
from scheduler.allocation.plan import HostPolicy, PolicyName, QueueOrder
from scheduler.errors import InputError

_OPTIONS = {
    "name": ("|".join(PolicyName), "the policy"),
    "speed_price_w": ("W", "the dial: 0 is least energy, and more is faster"),
    "move_cost_s": ("S", "how long a moved job holds GPUs without working"),
    "power_limits": ("on|off", "whether GPUs' power limits may be lowered"),
    "moves": ("on|off", "whether checkpointable jobs may be moved"),
    "power_cap_w": ("W|none", "the most that all GPUs may draw together"),
    "hosts": ("|".join(HostPolicy), "how a node's cores, memory and storage are shared out"),
    "order": ("|".join(QueueOrder), "the order in which waiting jobs get GPUs"),
}


class Command(SiteCommand):
    help = "Show how the allocator decides, after any changes. The value `default` undoes one."

    def add_arguments(self, parser: CommandParser) -> None:
        for name, (values, meaning) in _OPTIONS.items():
            parser.add_argument(_flag(name), metavar=values, help=meaning)
        parser.add_argument("--json", action="store_true", help="print it as JSON")
        # This abbreviation is older than --hosts.
        parser.add_argument("--h", action="help", help=SUPPRESS)

    def handle(self, *args: Any, **options: Any) -> None:
        typed = {name: options[name] for name in _OPTIONS if options[name] is not None}
        if typed:
            _change(typed)
        present = asdict(policy.current())
        if options["json"]:
            self.stdout.write(json.dumps(present))
            return
        for name, value in present.items():
            self.stdout.write(f"{_flag(name).removeprefix('--'):<15}{_as_typed(value)}")


def _change(typed: dict[str, str]) -> None:
    if typed.get("power_cap_w") == "none":
        typed["power_cap_w"] = "default"
    try:
        policy.change({name: None if text == "default" else text for name, text in typed.items()})
    except ValidationError as refusal:
        lines = [f"{_flag(name)}: {causes[0]}" for name, causes in by_field(refusal).items()]
        raise InputError(" ".join(lines)) from None


def _flag(name: str) -> str:
    return f"--{name.replace('_', '-')}"


def _as_typed(value: object) -> str:
    if isinstance(value, bool):
        return "on" if value else "off"
    if isinstance(value, float):
        return f"{value:.10g}"
    return "none" if value is None else str(value)
