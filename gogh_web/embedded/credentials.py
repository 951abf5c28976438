"""The first admin and the local node, with tokens that stay the same from one start to the next."""

from pathlib import Path

from gogh_web.accounts.enrolment import add_user
from gogh_web.accounts.models import ApiToken, User
from gogh_web.accounts.secrets import digest_of
from gogh_web.cluster.models import Node
from gogh_web.infra import home

FIRST_ADMIN = "admin"
LOCAL_NODE = "local"


def first_admin() -> User:
    admin = User.objects.filter(is_superuser=True, is_active=True).order_by("pk").first()
    return admin or add_user(FIRST_ADMIN, admin=True, projects=["default"])


def admin_token(admin: User, directory: Path) -> str:
    path = directory / "admin-token"
    token = ApiToken.find(_saved(path))
    if token is None or token.user != admin:
        home.write_private(path, ApiToken.issue(admin, "gogh-server up")[1])
    return _saved(path)


def node_token_file(directory: Path) -> tuple[Node, Path]:
    path = directory / "node-token"
    # An admin may have renamed or retired it, or have given its name to another machine.
    secret = _saved(path)
    holder = Node.with_token(secret)
    holder = holder or Node.objects.filter(retired_token_digest=digest_of(secret)).first()
    node = holder or Node.objects.exclude(first_admin=None).order_by("-pk").first()
    node = node or Node.objects.get_or_create(name=LOCAL_NODE)[0]
    Node.objects.filter(pk=node.pk).update(first_admin=first_admin())
    if not holder and not node.retired_at:
        home.write_private(path, node.issue_token())
    return node, path


def _saved(path: Path) -> str:
    return path.read_text().strip() if path.exists() else ""
