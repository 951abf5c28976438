"""`gogh-server node`"""

import json
import time
from pathlib import Path
from typing import Any

from django.core.management import CommandParser
from django.utils import timezone

from gogh_common import hostlist
from gogh_web.cluster import wording
from gogh_web.cluster.membership import Membership
from gogh_web.cluster.models import Node
from gogh_web.infra.client_file import site_url
from gogh_web.infra.console import tell
from gogh_web.management import housekeeping
from gogh_web.management.base import SiteCommand, positive_integer
from gogh_web.management.decimal_mark import add_decimal_mark
from gogh_web.management.settable import refusals_by_flag
from gogh_web.operations import invitations, node_admin, node_sleep, partition_admin
from gogh_web.operations.housekeeping import nodes as node_housekeeping
from gogh_web.operations.node_admin import node_named
from scheduler.formats.catalog_files import read_catalogs
from scheduler.hardware import parse_cluster
from scheduler.simulation.analytical import demo_truth
from scheduler.simulation.node_file import describe_node

WAIT_INTERVAL_S = 1.0

_ACTIONS_ON_A_NODE = {
    "invite": "print the command by which a machine joins as this node, once",
    "uninvite": "withdraw a node's invitation, and delete the node if it never joined",
    "add": "add a node, and print its token",
    "token": "print a new token for a node, in place of the old one",
    "revoke": "revoke a node's token and invitation, which takes its GPUs out of the cluster",
    "drain": "start nothing new on a node or one GPU, and let its jobs finish",
    "down": "declare that nothing runs on a silent node, so that its jobs run again",
    "resume": "put a node or one GPU back in service",
    "ignore-foreign": "start jobs on a node or one GPU even while other programs use it",
    "keep-awake": "never put a node to sleep, and wake it if it sleeps",
    "wake": "wake a sleeping node, which sleeps again once it has been idle",
    "allow": "let users' jobs run as the agent of a node that is not root",
    "disallow": "undo `allow`",
}
_NAMES_FOR_NODES = {
    "feature": "give nodes a feature that a job's constraint can ask for",
    "nickname": "give the GPUs of some nodes a name of the site's own",
}


class Command(SiteCommand):
    help = "Invite, drain and retire nodes, give them features, and say whose jobs they run."

    def add_arguments(self, parser: CommandParser) -> None:
        actions = parser.add_subparsers(dest="action", required=True)
        listing = actions.add_parser("list", help="list the nodes")
        listing.add_argument(
            "--long", action="store_true", help="add whose jobs each runs, and what is out and why"
        )
        listing.add_argument("--retired", action="store_true", help="list the retired ones instead")
        for action, purpose in _ACTIONS_ON_A_NODE.items():
            actions.add_parser(action, help=purpose).add_argument("name")
        housekeeping.add_actions(
            actions,
            rename="give a node another name, also in partitions, features and live jobs",
            retire="take a node out of the cluster, and keep its history",
            restore="undo `retire`",
            delete="delete a node that has never reported",
        )
        invite, drain = actions.choices["invite"], actions.choices["drain"]
        invite.add_argument("--observe", action="store_true", help="for an agent that only meters")
        invite.add_argument(
            "--hours",
            type=positive_integer,
            default=invitations.DEFAULT_HOURS,
            help="until it expires (default: %(default)s)",
        )
        drain.add_argument("--reason", required=True, help="shown to every user")
        drain.add_argument("--wait", action="store_true", help="return once it is empty")
        actions.choices["down"].add_argument("--reason", default="", help="shown to every user")
        for action in ("invite", "token"):
            actions.choices[action].add_argument(
                "--replace", action="store_true", help="replace a live node's machine or token"
            )
        actions.choices["ignore-foreign"].add_argument(
            "--undo", action="store_true", help="have jobs wait for such programs again"
        )
        actions.choices["keep-awake"].add_argument(
            "--undo",
            action="store_true",
            help="let it sleep, also after a failure to sleep or wake",
        )
        for action in ("drain", "resume", "ignore-foreign"):
            actions.choices[action].add_argument("--gpu", type=int, metavar="INDEX")
        for action in ("allow", "disallow"):
            actions.choices[action].add_argument("users", nargs="*", metavar="USER")
            actions.choices[action].add_argument("--everyone", action="store_true")
        actions.add_parser("features", help="list every feature and GPU nickname, with its nodes")
        for action, purpose in _NAMES_FOR_NODES.items():
            naming = actions.add_parser(action, help=purpose)
            naming.add_argument("name")
            which = naming.add_mutually_exclusive_group(required=True)
            which.add_argument("--nodes", help="all that have it, such as gpu[01-04],big1")
            which.add_argument("--remove", action="store_true")
        simulate = actions.add_parser("simulate", help="print a file for `gogh-agent --simulate`")
        simulate.add_argument("--gpus", required=True, metavar="TYPE=N,...")
        simulate.add_argument(
            "--truth",
            nargs="+",
            type=Path,
            default=[],
            metavar="FILE",
            help="Catalog files with what the GPUs really do (default: the demo's model)",
        )
        add_decimal_mark(simulate)

    def handle(self, *args: Any, action: str, **options: Any) -> None:
        match action:
            case "list":
                self.list_nodes(options["long"], options["retired"])
            case "features":
                for line in Membership().feature_lines():
                    self.stdout.write(f"{line.name}\t{line.kind}\t{hostlist.compress(line.nodes)}")
            case "feature" | "nickname":
                self.set_feature(options["name"], options["nodes"], action == "nickname")
            case "simulate":
                counts = parse_cluster(options["gpus"])
                truth = read_catalogs(options["truth"], options["decimal_mark"])
                self.stdout.write(json.dumps(describe_node(counts, truth or demo_truth(counts))))
            case "invite":
                self.invite(
                    options["name"], options["hours"], options["observe"], options["replace"]
                )
            case "add":
                node = node_admin.add(None, options["name"])
                self.print_token(node)
                tell(f"An agent that is not root also needs `gogh-server node allow {node} ...`.")
            case _:
                self.act_on(node_named(options["name"]), action, options)

    def act_on(self, node: Node, action: str, options: dict[str, Any]) -> None:
        match action:
            case _ if action in housekeeping.ACTIONS:
                housekeeping.perform(node_housekeeping, node, action, options)
            case "uninvite":
                tell(invitations.withdraw(None, node))
            case "token":
                self.print_token(node, options["replace"])
            case "revoke":
                node_admin.revoke(None, node)
                if jobs := ", ".join(map(str, node.running_job_ids())):
                    tell(
                        f"These jobs may still be running on {node}: {jobs}. Once they are surely"
                        f" gone, `gogh-server node down {node}` lets them run again."
                    )
            case "down":
                job_ids = node_admin.declare_down(None, node, options["reason"])
                tell(wording.down_sentence(node, job_ids))
            case "drain":
                node_admin.drain(None, node, options["reason"], options["gpu"])
                _follow_drain(node, options["gpu"], options["wait"])
            case "resume":
                node_admin.resume(None, node, options["gpu"])
                still = "; ".join(_outages(node))
                tell(f"Still out on {node}: {still}." if still else f"Nothing is out on {node}.")
            case "ignore-foreign":
                tell(node_admin.ignore_foreign_use(None, node, options["gpu"], not options["undo"]))
            case "keep-awake":
                tell(node_sleep.keep_awake(None, node, not options["undo"]))
            case "wake":
                tell(node_sleep.wake(None, node))
            case "allow" | "disallow":
                change = node_admin.allow if action == "allow" else node_admin.disallow
                change(None, node, options["users"], options["everyone"])
                tell(f"{node}: {wording.access_sentence(node, for_admin=True)}")

    def list_nodes(self, long: bool, retired: bool) -> None:
        for node in Node.objects.filter(retired_at__isnull=not retired).order_by("name"):
            gpus = node.gpus.filter(present=True)
            columns = [node.name, node.status, str(gpus.count()), ",".join(gpus.types())]
            if long:
                columns += [
                    wording.access_sentence(node, for_admin=True),
                    "; ".join(_outages(node)),
                ]
            self.stdout.write("\t".join(columns))

    def set_feature(self, name: str, nodes: str | None, is_gpu_nickname: bool) -> None:
        with refusals_by_flag():
            if nodes is None:
                notes = partition_admin.remove_feature(None, name, is_gpu_nickname)
            else:
                notes = partition_admin.set_feature(None, name, {"nodes": nodes}, is_gpu_nickname)
        self.stdout.write("\n".join(notes))

    def invite(self, name: str, hours: int, observe: bool, replace: bool) -> None:
        invitation = invitations.issue(None, name, site_url(), hours, observe, replace)
        until = timezone.localtime(invitation.expires_at)
        tell(f"Run this as root on {name}. It works once, until {until:%Y-%m-%d %H:%M %Z}:")
        self.stdout.write(invitation.command)
        if invitation.warning:
            tell(invitation.warning)

    def print_token(self, node: Node, replace: bool = False) -> None:
        token = node_admin.issue_token(None, node, replace)
        tell(f"The token of {node}, shown this once; save it for `gogh-agent --token-file`:")
        self.stdout.write(token)
        if node.former_token_digest:
            tell("It has jobs, so its old token works until this one is used, or you revoke both.")


def _jobs_on(node: Node, index: int | None = None) -> set[int]:
    parts = node.parts.filter(ended_at=None)
    if not node.is_reporting(timezone.now()):
        parts = parts.filter(attempt__ended_at=None)
    if index is not None:
        parts = parts.filter(claims__gpu=node_admin.gpu_of(node, index))
    return set(parts.values_list("attempt__job_id", flat=True))


def _outages(node: Node) -> list[str]:
    jobs = _jobs_on(node)
    notes = wording.outages(node, list(node.gpus.filter(present=True)), jobs)
    notes += filter(None, [node_admin.trouble_of(node), node.power_problem])
    if node.lost_at and jobs:
        notes.append(f"unreachable jobs: {', '.join(map(str, sorted(jobs)))}")
    return notes


def _follow_drain(node: Node, index: int | None, wait: bool) -> None:
    subject = node.name if index is None else f"{node}:{index}"
    told = None
    while told is None or (told and wait):
        if wait:
            time.sleep(WAIT_INTERVAL_S)  # first, since a round may be committing a start
        if (jobs := _jobs_on(node, index)) != told:
            listed = f": {', '.join(map(str, sorted(jobs)))}" if jobs else ""
            tell(f"{subject} is {wording.drain_state(len(jobs))}{listed}.")
        told = jobs
