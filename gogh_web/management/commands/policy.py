"""`gogh-server policy`"""

import json
from dataclasses import asdict
from typing import Any

from django.core.management import CommandParser

from gogh_web.allocation import policy
from gogh_web.infra.console import tell
from gogh_web.management.base import SiteCommand, flag
from gogh_web.management.settable import add_options, given, refusals_by_flag, shown
from scheduler.allocation.model.plan import PolicyName, QueueOrder

_OPTIONS = {
    "name": ("|".join(PolicyName), "the policy"),
    "speed_price_w": ("W", "the dial: 0 is least energy, and more is faster"),
    "move_cost_s": ("S", "how long a moved job holds GPUs without working"),
    "power_limits": ("on|off", "whether GPUs' power limits may be lowered"),
    "moves": ("on|off", "whether checkpointable jobs may be moved"),
    "power_cap_w": ("W|none", "the most that all GPUs may draw together"),
    "hosts": (
        "|".join(policy.HOST_POLICIES),
        "how a node's cores, memory and storage are shared out",
    ),
    "order": ("|".join(QueueOrder), "the order in which waiting jobs get GPUs"),
    "half_life_s": ("S", "after this long, past use counts half"),
    "patience_s": ("S", "a user's oldest job goes first after being that for so long"),
    "preemption": ("on|off", "whether a higher priority may stop checkpointable jobs"),
    "requeue": ("on|off", "whether a silent node's jobs run again, at the risk of running twice"),
    "sleep": ("on|off", "whether idle nodes sleep, if the server has commands for that"),
    "sleep_after_s": ("S", "a node sleeps once it has been idle for this long"),
    "spare_gpus": ("N|TYPE=N,...", "the free GPUs to keep awake"),
    "host_idle_w": ("W", "an idle node's draw without its GPUs, where RAPL cannot be read"),
    "asleep_w": ("W", "a sleeping node's draw"),
}


class Command(SiteCommand):
    help = "Show how the allocator decides, after any changes. The value `default` undoes one."

    def add_arguments(self, parser: CommandParser) -> None:
        add_options(parser, _OPTIONS)

    def handle(self, *args: Any, **options: Any) -> None:
        if changes := given(options, _OPTIONS, may_be_none="power_cap_w"):
            with refusals_by_flag():
                policy.change(changes)
        chosen = policy.current()
        for warning in policy.warnings(chosen):
            tell(f"Warning: {warning}")
        present = asdict(chosen)
        if options["json"]:
            self.stdout.write(json.dumps(present))
            return
        for name, value in present.items():
            self.stdout.write(f"{flag(name).removeprefix('--'):<15}{shown(value)}")
