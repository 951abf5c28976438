"""`gogh-server project`"""

from typing import Any

from django.core.management import CommandParser

from gogh_web.accounts.enrolment import project_named, user_named
from gogh_web.accounts.models import Project
from gogh_web.management.base import SiteCommand
from gogh_web.operations import user_admin


class Command(SiteCommand):
    help = "Add projects, and add or remove their members."

    def add_arguments(self, parser: CommandParser) -> None:
        actions = parser.add_subparsers(dest="action", required=True)
        actions.add_parser("list", help="list the projects and their members")
        add = actions.add_parser("add", help="make the project if it is new, and add these users")
        add.add_argument("name")
        add.add_argument("users", nargs="*")
        remove = actions.add_parser("remove-member", help="take users out of a project")
        remove.add_argument("name")
        remove.add_argument("users", nargs="+")

    def handle(self, *args: Any, action: str, **options: Any) -> None:
        if action == "list":
            for project in Project.objects.order_by("name").prefetch_related("members"):
                members = ",".join(user.username for user in project.members.all())
                self.stdout.write(f"{project.name}\t{members}")
            return
        users = [user_named(name) for name in options["users"]]
        if action == "add":
            user_admin.add_members(None, options["name"], users)
        else:
            user_admin.remove_members(None, project_named(options["name"]), users)
