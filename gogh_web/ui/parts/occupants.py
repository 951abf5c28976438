"""The jobs on a GPU or node, as one viewer may see them. A hidden job's name reaches no page."""

from collections.abc import Iterable
from dataclasses import dataclass

from django.db.models import Q

from gogh_web.accounts.models import User
from gogh_web.infra.id_lists import written_out
from gogh_web.jobs.models import Job


@dataclass(frozen=True)
class Occupant:
    job_id: int | None
    name: str
    username: str = ""


HIDDEN_JOB = Occupant(None, "Another project's job")


def usernames_seen_by(viewer: User) -> set[str]:
    """Those whose jobs the viewer may see, for a filter to offer."""
    users = User.objects.all()
    if not viewer.is_superuser:
        users = users.filter(Q(pk=viewer.pk) | Q(projects__in=viewer.usable_projects()))
    return set(users.values_list("username", flat=True))


def occupants(viewer: User, job_ids: Iterable[int]) -> dict[int, Occupant]:
    wanted = set(job_ids)
    visible = Job.objects.visible_to(viewer).filter(pk__in=written_out(wanted))
    known = {row[0]: Occupant(*row) for row in visible.values_list("pk", "name", "user__username")}
    return {job_id: known.get(job_id, HIDDEN_JOB) for job_id in wanted}
