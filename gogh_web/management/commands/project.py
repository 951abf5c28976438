"""`gogh-server project`"""

from typing import Any

from django.core.management import CommandParser

from gogh_web.accounts.enrolment import project_named, user_named
from gogh_web.accounts.models import Project
from gogh_web.management import housekeeping
from gogh_web.management.base import SiteCommand
from gogh_web.management.new_projects import ask_before_creating
from gogh_web.operations import user_admin
from gogh_web.operations.housekeeping import projects


class Command(SiteCommand):
    help = "Add, rename and retire projects, and add or remove their members."

    def add_arguments(self, parser: CommandParser) -> None:
        actions = parser.add_subparsers(dest="action", required=True)
        listing = actions.add_parser("list", help="list the projects and their members")
        listing.add_argument("--retired", action="store_true", help="list the retired ones instead")
        add = actions.add_parser("add", help="make the project if it is new, and add these users")
        add.add_argument("name")
        add.add_argument("users", nargs="*")
        remove = actions.add_parser("remove-member", help="take users out of a project")
        remove.add_argument("name")
        remove.add_argument("users", nargs="+")
        housekeeping.add_actions(
            actions,
            rename="give the project another name, also in past jobs and bills",
            retire="take no more jobs or members, and keep its history and bills",
            restore="undo `retire`",
            delete="delete a project that has never had a job",
        )

    def handle(self, *args: Any, action: str, **options: Any) -> None:
        if action == "list":
            listed = Project.objects.filter(retired_at__isnull=not options["retired"])
            for project in listed.order_by("name").prefetch_related("members"):
                members = ",".join(user.username for user in project.members.all())
                self.stdout.write(f"{project.name}\t{members}")
            return
        if action in housekeeping.ACTIONS:
            housekeeping.perform(projects, project_named(options["name"]), action, options)
            return
        users = [user_named(name) for name in options["users"]]
        if action == "add":
            if users:
                ask_before_creating([options["name"]])
            user_admin.add_members(None, options["name"], users, create=True)
        else:
            user_admin.remove_members(None, project_named(options["name"]), users)
