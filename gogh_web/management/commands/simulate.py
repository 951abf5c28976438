"""`gogh-server simulate`: policies on a simulated cluster, with no database."""

import json
import math
from argparse import ArgumentParser, ArgumentTypeError
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import asdict
from enum import StrEnum
from itertools import product
from pathlib import Path
from typing import Any, TypeVar

from django.core.management.base import BaseCommand, CommandError

from gogh_web.management.base import flag, positive_integer
from gogh_web.management.decimal_mark import add_decimal_mark
from scheduler.allocation.model.plan import HostPolicy, Policy, PolicyName, QueueOrder
from scheduler.errors import InputError
from scheduler.formats import sacct
from scheduler.formats.catalog_files import read_catalogs, under_site_types
from scheduler.formats.text_files import read_text
from scheduler.formats.traces import TraceJob, parse_jobs
from scheduler.hardware import parse_cluster, variants
from scheduler.simulation import comparison, from_slurm, load, report
from scheduler.simulation.engine import InvalidPlanError, Scenario
from scheduler.simulation.fleet import Fleet
from scheduler.simulation.jobs import BASELINES
from scheduler.simulation.outcome import Outcome
from scheduler.simulation.readings import COUNTER_BIAS
from scheduler.simulation.scenario import NOISE
from scheduler.simulation.servers import (
    CPUS_PER_GPU,
    GPUS_PER_NODE,
    MEMORY_GB_PER_GPU,
    HostResources,
)
from scheduler.simulation.sleeping import ASLEEP_W, WAKE_S, HostPower
from scheduler.simulation.truth import Truth

GENERATED_JOBS = 2000
_DEFAULTS = Policy()
_NO_PIPELINES = "no workload of the truth has rows at several shares, so shares change no speed"
_Choice = TypeVar("_Choice", bound=StrEnum)


class Command(BaseCommand):
    help = "Replay a trace of jobs on a simulated cluster, under one policy or several."
    requires_system_checks = []

    def add_arguments(self, parser: ArgumentParser) -> None:
        files: dict[str, Any] = {"type": Path, "nargs": "+", "action": "extend", "metavar": "FILE"}
        add = parser.add_argument_group("what to simulate").add_argument
        add("--cluster", required=True, metavar="TYPE=COUNT,...", help="as in a40=16,p100=16")
        add("--truth", required=True, help="what the GPUs really do, as Catalog files", **files)
        add("--catalog", default=[], help="what the scheduler knows at the start", **files)
        add("--oracle", action="store_true", help="let the scheduler read the truth")
        for option, usual, text in (
            ("--policy", _DEFAULTS.name, "which GPUs a job gets"),
            ("--hosts", _DEFAULTS.hosts, "how a node's cores, memory and bandwidth are shared out"),
            ("--order", _DEFAULTS.order, "the queue's order"),
        ):
            text += f": {', '.join(type(usual))}; repeat it or use commas to compare several"
            text += f" (default: {usual})"
            add(option, type=_names(type(usual)), action="extend", metavar="NAME", help=text)
        add("--trace", type=Path, metavar="FILE", help="Trace CSV, a Gavel trace or sacct's output")
        add(
            "--load",
            type=_number(0.001, 1000),
            metavar="SHARE",
            help="in place of a trace, generate this share of the load that type-blind can serve",
        )
        add("--jobs", type=positive_integer, metavar="N", help=f"for --load ({GENERATED_JOBS})")
        add(
            "--daily-cycle",
            type=_number(0, 1),
            metavar="SHARE",
            help="for --load: how far it rises above its mean each day, and falls below it",
        )
        add("--seed", type=int, default=0, metavar="N", help="(default: 0)")
        add_decimal_mark(parser)

        add = parser.add_argument_group("the cluster and its jobs").add_argument
        for option, kind, default, unit, text in (
            ("--gpus-per-node", positive_integer, GPUS_PER_NODE, "N", ""),
            ("--cpus-per-node", positive_integer, None, "N", f"(default: {CPUS_PER_GPU} a GPU)"),
            (
                "--memory-per-node",
                _number(1, 1e6),
                None,
                "GB",
                f"(default: {MEMORY_GB_PER_GPU:g} a GPU)",
            ),
            ("--storage-bandwidth", _number(1, 1e9), None, "MB/S", "of a node (default: no limit)"),
            ("--idle-power", _number(0, 1e4), None, "WATTS", "of a GPU (default: by its type)"),
            ("--power-cap", _number(1, 1e12), None, "WATTS", "on all the GPUs together"),
            (
                "--floor",
                _number(0, 1),
                None,
                "SHARE",
                "of each job's best speed, that it must hold",
            ),
            ("--noise", _number(0, 1), NOISE, "SHARE", "the readings' standard deviation"),
            (
                "--counter-bias",
                _number(0, 10),
                COUNTER_BIAS,
                "SIGMA",
                "the modelled counters' error between GPU types",
            ),
            ("--move-cost", _number(0, 1e9), _DEFAULTS.move_cost_s, "SECONDS", "of held GPU"),
        ):
            text += " (default: %(default)g)" * (default is not None)
            add(option, type=kind, default=default, metavar=unit, help=text)

        add = parser.add_argument_group("hosts and sleeping nodes").add_argument
        for option, unit, text in (
            ("--host-idle-power", "WATTS", "an awake node's draw without its GPUs (default: 0)"),
            (
                "--sleep-after",
                "SECONDS",
                "a node sleeps once it is idle for so long (default: never)",
            ),
            ("--wake-time", "SECONDS", f"until a woken node is ready (default: {WAKE_S:g})"),
            ("--sleep-power", "WATTS", f"a sleeping node's draw (default: up to {ASLEEP_W:g})"),
        ):
            add(option, type=_number(0, 1e9), metavar=unit, help=text)
        add("--spare-gpus", type=positive_integer, metavar="N", help="free GPUs to keep awake")

        add = parser.add_argument_group("the policy gogh").add_argument
        add(
            "--speed-price",
            type=_number(0, 1e9),
            default=_DEFAULTS.speed_price_w,
            metavar="WATTS",
            help="the dial: less saves energy, and more runs jobs faster (default: %(default)g)",
        )
        add("--no-power-limits", action="store_true", help="keep every GPU at its default limit")
        add("--no-moves", action="store_true", help="never move a running job")
        add("--no-exploration", action="store_true", help="never try a setting to learn of it")

        add = parser.add_argument_group("output").add_argument
        add("--json", action="store_true", help="print JSON in place of the table")
        add("--runs", type=Path, metavar="FILE", help="write each run in one setting, as CSV")
        add("--report", type=Path, metavar="FILE", help="write the table and plots, as HTML")

    def handle(self, *args: Any, **options: Any) -> None:
        policies = _policies(options)
        _check_outputs(options, len(policies))
        scenario = _scenario(options, lambda line: self.stderr.write(line, style_func=str))
        if len(set(options["hosts"] or ())) > 1 and not scenario.fleet.truth.hosts_matter:
            self.stderr.write(_NO_PIPELINES, style_func=str)
        rows = read_catalogs(options["catalog"], options["decimal_mark"])
        known = under_site_types(rows, scenario.fleet.counts)
        catalog = None if options["oracle"] else comparison.StartingCatalog(known, options["seed"])

        outcomes: dict[str, Outcome] = {}
        documents: dict[str, dict[str, object]] = {}
        for label, policy in policies.items():
            try:
                outcome = comparison.run(scenario, policy, catalog)
            except InvalidPlanError as error:
                raise CommandError(f"{label} made an invalid plan: {error}") from error
            lines = report.unfinished_lines(outcome)
            if not outcome.finished_s:
                raise InputError(f"no job finished under {label}: {lines[0]}")
            for line in lines:
                self.stderr.write(f"{label}: {line}", style_func=str)
            is_oracle = comparison.reads_truth(policy, catalog)
            note = " (oracle)" if is_oracle and policy.name not in BASELINES else ""
            outcomes[label + note] = outcome
            documents[label] = _document(policy, outcome, is_oracle)
        self._present(outcomes, documents, options)

    def _present(
        self,
        outcomes: dict[str, Outcome],
        documents: dict[str, dict[str, object]],
        options: dict[str, Any],
    ) -> None:
        if options["json"]:
            several = {"simulated": True, "policies": documents}
            document = several if len(documents) > 1 else next(iter(documents.values()))
            self.stdout.write(json.dumps(document, indent=2))
        else:
            self.stdout.write(report.as_text(outcomes))
        if options["runs"]:
            with options["runs"].open("w", encoding="utf-8", newline="") as stream:
                next(iter(outcomes.values())).write_runs(stream)
        if options["report"]:
            options["report"].write_text(report.as_html(outcomes), encoding="utf-8")


def _policies(options: dict[str, Any]) -> dict[str, Policy]:
    """Every combination, named by its GPU policy and by whatever else differs between them."""
    names: Sequence[PolicyName] = options["policy"] or [_DEFAULTS.name]
    hosts: Sequence[HostPolicy] = options["hosts"] or [_DEFAULTS.hosts]
    orders: Sequence[QueueOrder] = options["order"] or [_DEFAULTS.order]
    policies = {}
    for name, host, order in product(names, hosts, orders):
        parts = [name, *[host] * (len(set(hosts)) > 1), *[order] * (len(set(orders)) > 1)]
        policies["+".join(parts)] = Policy(
            name,
            speed_price_w=options["speed_price"],
            move_cost_s=options["move_cost"],
            power_limits=not options["no_power_limits"],
            moves=not options["no_moves"],
            exploration=not options["no_exploration"],
            hosts=host,
            order=order,
            sleep_after_s=options["sleep_after"] or 0.0,
            spare_gpus=(("", options["spare_gpus"] or 0),),
        )
    return policies


def _check_outputs(options: dict[str, Any], policies: int) -> None:
    """Refuse now what would otherwise fail, or destroy an input, after the simulation."""
    if options["runs"] and policies > 1:
        raise InputError("--runs holds one policy's runs: give one --policy, --hosts and --order")
    inputs = [*options["truth"], *options["catalog"], options["trace"]]
    taken = {path.resolve() for path in inputs if path}
    for path in filter(None, (options["runs"], options["report"])):
        if path.is_dir() or not path.parent.is_dir():
            raise InputError(f"{path}: an output needs a file name in a folder that exists")
        if path.resolve() in taken:
            raise InputError(f"{path}: is named twice, and would be overwritten")
        taken.add(path.resolve())


def _scenario(options: dict[str, Any], tell: Callable[[str], None]) -> Scenario:
    if (options["trace"] is None) == (options["load"] is None):
        raise InputError("give either --trace FILE, or --load SHARE to generate jobs")
    for name in ("jobs", "daily_cycle"):
        if options["trace"] and options[name]:
            raise InputError(f"{flag(name)} goes with --load: a trace is replayed whole")
    counts = parse_cluster(options["cluster"])
    truth = Truth(read_catalogs(options["truth"], options["decimal_mark"]))
    counts = _under_truths_names(counts, truth)
    host = HostResources(
        options["cpus_per_node"], options["memory_per_node"], options["storage_bandwidth"] or 0.0
    )
    fleet = Fleet(
        counts, truth, options["gpus_per_node"], options["idle_power"], host, _host_power(options)
    )
    idle_w = sum(gpu.idle_power_w for gpu in fleet.gpus)
    if (options["power_cap"] or math.inf) <= idle_w:
        raise InputError(f"--power-cap must be above the {idle_w:g} W that the GPUs draw when idle")
    seed = options["seed"]
    if options["trace"]:
        trace = _trace(options["trace"], options["decimal_mark"], fleet, seed, tell)
    else:
        jobs, cycle = options["jobs"] or GENERATED_JOBS, options["daily_cycle"] or 0.0
        trace = load.generate(fleet, options["load"], jobs, seed, cycle)
    return Scenario(
        fleet,
        trace,
        seed,
        noise=options["noise"],
        floor_share=options["floor"] or None,
        power_cap_w=options["power_cap"],
        counter_bias=options["counter_bias"],
    )


def _host_power(options: dict[str, Any]) -> HostPower:
    idle_w = options["host_idle_power"] or 0.0
    if options["sleep_after"] is None:
        for name in ("sleep_power", "spare_gpus"):
            if options[name] is not None:
                raise InputError(f"{flag(name)} goes with --sleep-after: without it no node sleeps")
        return HostPower(idle_w)
    if HostPolicy.OPT in (options["hosts"] or ()):
        raise InputError("--sleep-after does not go with --hosts opt, which pools the nodes")
    wake_s, asleep_w = options["wake_time"], options["sleep_power"]
    wake_s = WAKE_S if wake_s is None else wake_s
    return HostPower(idle_w, True, wake_s, min(ASLEEP_W, idle_w) if asleep_w is None else asleep_w)


def _under_truths_names(counts: dict[str, int], truth: Truth) -> dict[str, int]:
    named: Counter[str] = Counter()
    for name, count in counts.items():
        if len(fitting := variants(name, truth.gpu_types) or [name]) > 1:
            raise InputError(f"--cluster: {name} may be {' or '.join(fitting)}: name one of them")
        named[fitting[0]] += count
    return named


def _trace(
    path: Path, decimal_mark: str, fleet: Fleet, seed: int, tell: Callable[[str], None]
) -> list[TraceJob]:
    jobs = parse_jobs(path, read_text(path), decimal_mark)
    if not isinstance(jobs, sacct.Accounting):
        return jobs
    trace, assumptions = from_slurm.replay(jobs, fleet, seed)
    for line in assumptions:
        tell(f"{path.name}: {line}")
    return trace


def _document(policy: Policy, outcome: Outcome, is_oracle: bool) -> dict[str, object]:
    return {
        "simulated": True,
        "policy": policy.name,
        "hosts": policy.hosts,
        "order": policy.order,
        "pooled": outcome.fleet.is_pooled,
        "estimates": "truth" if is_oracle else "learned",
        "cluster": outcome.fleet.counts,
        **asdict(outcome.summary()),
        "unfinished": [
            {"job": job, "reason": why} for job, why in sorted(outcome.unfinished.items())
        ],
    }


def _names(choices: type[_Choice]) -> Callable[[str], list[_Choice]]:
    def parse(text: str) -> list[_Choice]:
        try:
            return [choices(name.strip().lower()) for name in text.split(",")]
        except ValueError:
            raise ArgumentTypeError(f"must be among {', '.join(choices)}, not {text!r}") from None

    return parse


def _number(lowest: float, highest: float) -> Callable[[str], float]:
    def parse(text: str) -> float:
        try:
            value = float(text)
        except ValueError:
            value = math.nan
        if not lowest <= value <= highest:
            raise ArgumentTypeError(
                f"must be a number from {lowest:g} to {highest:g}, not {text!r}"
            )
        return value

    return parse
