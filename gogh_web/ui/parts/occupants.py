"""The jobs on a GPU or node, as one viewer may see them. A hidden job's name reaches no page."""

from collections.abc import Iterable
from dataclasses import dataclass

from gogh_web.accounts.models import User
from gogh_web.jobs.models import Job


@dataclass(frozen=True)
class Occupant:
    job_id: int | None
    name: str
    username: str = ""


HIDDEN_JOB = Occupant(None, "Another project's job")


def occupants(viewer: User, job_ids: Iterable[int]) -> dict[int, Occupant]:
    wanted = set(job_ids)
    visible = Job.objects.visible_to(viewer).filter(pk__in=wanted)
    known = {row[0]: Occupant(*row) for row in visible.values_list("pk", "name", "user__username")}
    return {job_id: known.get(job_id, HIDDEN_JOB) for job_id in wanted}
