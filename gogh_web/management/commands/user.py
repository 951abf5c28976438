"""`gogh-server user`"""

from typing import Any

from django.core.management import CommandParser
from django.utils import timezone

from gogh_web.accounts.enrolment import add_user, user_named
from gogh_web.accounts.models import ApiToken, LoginLink, User
from gogh_web.embedded.client_file import site_url
from gogh_web.management.base import SiteCommand, tell


class Command(SiteCommand):
    help = "Add users, and give them login links and API tokens."

    def add_arguments(self, parser: CommandParser) -> None:
        actions = parser.add_subparsers(dest="action", required=True)
        actions.add_parser("list", help="list the users")
        add = actions.add_parser("add", help="add a user, and print a link that logs them in")
        add.add_argument("name")
        add.add_argument("--admin", action="store_true")
        add.add_argument(
            "--project",
            action="append",
            default=[],
            help="join this project, which is made if new; the first is the default (repeatable)",
        )
        for action, purpose in {
            "link": "print a link that logs the user in once",
            "token": "print a new API token",
            "disable": "lock the user out, and revoke their tokens",
            "enable": "let a disabled user in again",
        }.items():
            actions.add_parser(action, help=purpose).add_argument("name")

    def handle(self, *args: Any, action: str, **options: Any) -> None:
        if action == "list":
            self.list_users()
        elif action == "add":
            user = add_user(options["name"], admin=options["admin"], projects=options["project"])
            self.print_link(user)
        elif action == "link":
            self.print_link(user_named(options["name"]))
        elif action == "token":
            self.stdout.write(ApiToken.issue(user_named(options["name"]), "gogh-server")[1])
        else:
            self.set_active(user_named(options["name"]), action == "enable")

    def list_users(self) -> None:
        for user in User.objects.order_by("username").prefetch_related("projects"):
            role = "disabled" if not user.is_active else "admin" if user.is_superuser else "user"
            projects = ",".join(project.name for project in user.projects.all())
            self.stdout.write(f"{user.username}\t{role}\t{projects}")

    def print_link(self, user: User) -> None:
        tell(f"This link logs {user} in once, within a day:")
        self.stdout.write(LoginLink.issue(user, site_url()))

    def set_active(self, user: User, active: bool) -> None:
        User.objects.filter(pk=user.pk).update(is_active=active)
        if not active:
            user.tokens.filter(revoked_at=None).update(revoked_at=timezone.now())
