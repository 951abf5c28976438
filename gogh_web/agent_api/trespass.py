"""A job has used a GPU that it was not given, on a node that cannot confine jobs to their own.

Its node then has an energy counter for it on that GPU. The job pays, and all concerned are told.
"""

from collections.abc import Mapping, Sequence

from gogh_common.protocol import AttemptReport
from gogh_web.accounts.audit.trail import GOGH_ITSELF, record
from gogh_web.cluster.models import Gpu
from gogh_web.infra import rows
from gogh_web.jobs.models import GpuClaim, Part
from gogh_web.jobs.wording import TRESPASS_ADVICE, about


class Trespass:
    """Stands for a claim in the ledger. Its energy is added to the part's first true claim.

    A job with no GPU has none, so only the ledger has what it used.
    """

    def __init__(self, part: Part, gpu: Gpu) -> None:
        self.part = part
        self._uuid = gpu.uuid
        self._claim = next(iter(part.claims.all()), None) or GpuClaim()

    @property
    def booked_mj(self) -> int:
        return self.part.trespass_mj[self._uuid]

    @booked_mj.setter
    def booked_mj(self, counter_mj: int) -> None:
        self.part.trespass_mj = self.part.trespass_mj | {self._uuid: counter_mj}

    @property
    def energy_mj(self) -> int | None:
        return self._claim.energy_mj

    @energy_mj.setter
    def energy_mj(self, energy_mj: int | None) -> None:
        self._claim.energy_mj = energy_mj


def note(live: Mapping[Part, AttemptReport | None], gpus: Sequence[Gpu]) -> None:
    """Tells of each new one, once. The caller saves the parts."""
    for part, report in live.items():
        if report is None or not report.energy_mj:
            continue
        for gpu in gpus:
            is_new = gpu.uuid in report.energy_mj and gpu.uuid not in part.trespass_mj
            if is_new and not _holds(part, gpu):
                part.trespass_mj = part.trespass_mj | {gpu.uuid: 0}
                _tell(part, gpu, [other for other in live if _holds(other, gpu)])


def _holds(part: Part, gpu: Gpu) -> bool:
    return any(claim.gpu_id == gpu.pk for claim in rows.attached(part, "claims"))


def _tell(part: Part, gpu: Gpu, holders: Sequence[Part]) -> None:
    attempt = part.attempt
    whose = " and ".join(f"job {holder.attempt.job_id}" for holder in holders) or "no job"
    news = f"It is using {gpu}, which was given to {whose}. {TRESPASS_ADVICE}"
    attempt.job.add_event(about(attempt, news))
    for holder in holders:
        news = (
            f"Job {attempt.job_id} is using {gpu} too, though it was given other GPUs. That may "
            "slow this job, or take its memory. Each job is billed for its own part of the energy."
        )
        holder.attempt.job.add_event(about(holder.attempt, news))
    record(
        GOGH_ITSELF,
        "node.trespass",
        str(gpu),
        f"Job {attempt.job_id} used it; it was given to {whose}",
    )
