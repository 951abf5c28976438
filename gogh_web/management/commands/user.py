"""`gogh-server user`"""

from typing import Any

from django.core.management import CommandParser

from gogh_web.accounts.enrolment import user_named
from gogh_web.accounts.models import User
from gogh_web.infra.client_file import site_url
from gogh_web.infra.console import tell
from gogh_web.jobs.models import Job
from gogh_web.management import housekeeping
from gogh_web.management.base import SiteCommand
from gogh_web.management.new_projects import ask_before_creating
from gogh_web.operations import user_admin
from gogh_web.operations.housekeeping import users

_ACTIONS_ON_A_USER = {
    "add": "add a user, and print a link that logs them in",
    "map": "have agents that are root run the user's jobs as this Unix account",
    "unmap": "take the user's Unix account away",
    "email": "set the address for mail about the user's jobs",
    "link": "print a link that logs the user in once",
    "token": "print a new API token",
    "disconnect": "forget who the user is at the single sign-on provider",
    "promote": "make the user an admin",
    "demote": "make an admin an ordinary user",
    "disable": "lock the user out, revoke their tokens, and keep their queued jobs waiting",
    "enable": "let a disabled user in again",
}


class Command(SiteCommand):
    help = "Add, rename and disable users, map them to Unix accounts, and let them log in."

    def add_arguments(self, parser: CommandParser) -> None:
        actions = parser.add_subparsers(dest="action", required=True)
        listing = actions.add_parser("list", help="list the users")
        listing.add_argument("--long", action="store_true", help="add Unix account and e-mail")
        for action, purpose in _ACTIONS_ON_A_USER.items():
            actions.add_parser(action, help=purpose).add_argument("name")
        housekeeping.add_actions(
            actions,
            rename="give the user another name, also in past jobs and bills",
            delete="delete a user who has never had a job; `disable` is for the others",
        )
        add = actions.choices["add"]
        add.add_argument("--admin", action="store_true")
        add.add_argument(
            "--project",
            action="append",
            default=[],
            help="join this project, which may be new; the first is the default (repeatable)",
        )
        add.add_argument("--unix", default="", metavar="NAME", help="their account on the nodes")
        add.add_argument("--email", default="", metavar="ADDRESS", help="for mail about their jobs")
        actions.choices["map"].add_argument("unix_name")
        actions.choices["email"].add_argument("address", help='"" for none')
        actions.choices["disable"].add_argument(
            "--cancel-jobs", action="store_true", help="also cancel their queued and running jobs"
        )

    def handle(self, *args: Any, action: str, **options: Any) -> None:
        if action == "list":
            self.list_users(options["long"])
        elif action == "add":
            self.add(options)
        else:
            self.act_on(user_named(options["name"]), action, options)

    def list_users(self, long: bool) -> None:
        for user in User.objects.order_by("username").prefetch_related("projects"):
            projects = ",".join(project.name for project in user.projects.all())
            more = [user.unix_name, user.email] if long else []
            self.stdout.write("\t".join([user.username, user.role, projects, *more]))

    def add(self, options: dict[str, Any]) -> None:
        ask_before_creating(options["project"])
        user = user_admin.add_user(
            None,
            options["name"],
            admin=options["admin"],
            projects=options["project"],
            create_projects=True,
            unix_name=options["unix"],
            email=options["email"],
        )
        _warn_about(user)
        self.print_link(user)

    def act_on(self, user: User, action: str, options: dict[str, Any]) -> None:
        match action:
            case "map" | "unmap":
                user_admin.map_user(None, user, options.get("unix_name", ""))
                _warn_about(user)
            case "rename" | "delete":
                housekeeping.perform(users, user, action, options)
            case "email":
                user_admin.set_email(None, user, options["address"])
            case "link":
                self.print_link(user)
            case "token":
                self.stdout.write(user_admin.issue_token(None, user))
            case "disconnect":
                user_admin.disconnect_sso(None, user)
            case "promote" | "demote":
                user_admin.set_admin(None, user, action == "promote")
            case "enable":
                user_admin.set_active(None, user, True)
            case "disable":
                _disable(user, options["cancel_jobs"])

    def print_link(self, user: User) -> None:
        link = user_admin.issue_link(None, user, site_url())
        tell(f"This link logs {user} in once, within a day:")
        self.stdout.write(link)


def _warn_about(user: User) -> None:
    for warning in user_admin.warnings_about(user):
        tell(warning)


def _disable(user: User, cancel_jobs: bool) -> None:
    user_admin.set_active(None, user, False)
    if cancel_jobs:
        tell(f"Jobs cancelled: {user_admin.cancel_jobs(None, user)}.")
    elif Job.objects.live().filter(user=user).exists():
        tell("Their running jobs go on, and their queued ones wait. --cancel-jobs ends them all.")
