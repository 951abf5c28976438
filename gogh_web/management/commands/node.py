"""`gogh-server node`"""

import json
from pathlib import Path
from typing import Any

from django.core.management import CommandParser

from gogh_web.cluster.models import Node
from gogh_web.management.base import SiteCommand, tell
from scheduler.errors import InputError
from scheduler.formats.catalog_files import read_catalog
from scheduler.hardware import parse_cluster
from scheduler.simulation.analytical import demo_truth
from scheduler.simulation.node_file import describe_node


class Command(SiteCommand):
    help = "Add nodes and manage their tokens."

    def add_arguments(self, parser: CommandParser) -> None:
        actions = parser.add_subparsers(dest="action", required=True)
        actions.add_parser("list", help="list the nodes")
        for action, purpose in {
            "add": "add a node, and print its token",
            "token": "print a new token for a node; the old one stops working",
            "revoke": "revoke a node's token, which takes its GPUs out of the cluster",
        }.items():
            actions.add_parser(action, help=purpose).add_argument("name")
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

    def handle(self, *args: Any, action: str, **options: Any) -> None:
        if action == "list":
            for node in Node.objects.order_by("name"):
                gpus = node.gpus.filter(present=True)
                self.stdout.write(
                    f"{node}\t{node.status}\t{gpus.count()}\t{','.join(gpus.types())}"
                )
        elif action == "simulate":
            counts = parse_cluster(options["gpus"])
            truth = [row for path in options["truth"] for row in read_catalog(path)]
            self.stdout.write(json.dumps(describe_node(counts, truth or demo_truth(counts))))
        elif action == "add":
            node = Node(name=options["name"])
            node.full_clean(exclude=["last_seen_at", "crowded_at", "storage_mb_s"])
            node.save()
            self.print_token(node)
        elif action == "token":
            self.print_token(_named(options["name"]))
        else:
            _named(options["name"]).revoke_token()

    def print_token(self, node: Node) -> None:
        tell(f"The token of {node}, shown this once; save it for `gogh-agent --token-file`:")
        self.stdout.write(node.issue_token())


def _named(name: str) -> Node:
    node = Node.objects.filter(name=name).first()
    if node is None:
        raise InputError(f"there is no node named {name!r}")
    return node
