"""The actions that the commands `node`, `project` and `user` share: rename, retire and delete."""

from collections.abc import Mapping
from types import ModuleType
from typing import Any

from gogh_web.infra.console import tell

ACTIONS = ("rename", "retire", "restore", "delete")


def add_actions(actions: Any, **purposes: str) -> None:
    for action, purpose in purposes.items():
        actions.add_parser(action, help=purpose).add_argument("name")
    actions.choices["rename"].add_argument("new_name")


def perform(operations: ModuleType, row: object, action: str, options: Mapping[str, Any]) -> None:
    """`operations` is the row's module in `operations.housekeeping`."""
    new_name = [options["new_name"]] if action == "rename" else []
    tell(" ".join(getattr(operations, action)(None, row, *new_name)))
