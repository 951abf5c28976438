"""What the scheduler is told of each job in a trace, and what it comes to take the job for."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from scheduler.allocation.model.snapshot import AccountKey, Hint, Job
from scheduler.catalog import Observation, Workload
from scheduler.formats.traces import TraceJob
from scheduler.hosts.profile import Profile
from scheduler.identity.invocations import Invocation, invocation_of
from scheduler.identity.registry import Registry
from scheduler.simulation.fleet import Fleet
from scheduler.simulation.learning import Learner
from scheduler.simulation.peaks import peak_memories_gb

# Jobs that are known by their commands are all of one project, whoever their users are.
PROJECT = "trace"


class Submissions:
    """With no learner the policy reads the truth, so it is given each job's true workload."""

    def __init__(
        self,
        fleet: Fleet,
        trace: Sequence[TraceJob],
        learner: Learner | None,
        hints: Mapping[tuple[Workload, int], Hint],
    ) -> None:
        self.true_peaks_gb = peak_memories_gb(fleet)
        self._fleet = fleet
        self._trace = trace
        self._learner = learner
        self._hints = hints
        self._peaks_seen_gb: dict[Workload, float] = {}
        self._registry = Registry()
        self._revision = self._registry.revision
        self._invocations: dict[int, Invocation] = {}
        self._recognised: set[int] = set()

    def submit(self, job_id: int, min_speed_share: float | None) -> Job:
        job, fleet = self._trace[job_id], self._fleet
        workload = job.workload
        if job.command and self._learner:
            self._invocations[job_id] = invocation_of(job.command)
            workload = self._registry.label(self._invocations[job_id], PROJECT)
        may_share = job.gpus == 1 and job.workload in self.true_peaks_gb
        return Job(
            id=job_id,
            workload=workload,
            submitted_s=job.arrival_s,
            gpus=job.gpus,
            max_nodes=max(fleet.nodes_needed(name, job.gpus) or 1 for name in fleet.counts),
            remaining_work=self.declared(job_id, job.work),
            min_throughput=job.min_throughput,
            min_speed_share=min_speed_share,
            deadline_s=job.deadline_s,
            gpu_memory_gb=self._peaks_seen_gb.get(workload),
            sharing_group="trace" if may_share else None,
            workload_named=job_id not in self._invocations,
            checkpointable=job.checkpointable,
            profile=self._profile_of(workload),
            accounts=AccountKey.of(job.user, job.user),
            priority=job.priority,
            time_limit_s=job.time_limit_s,
            hint=self._hints.get((workload, job.gpus)),
        )

    def declared(self, job_id: int, work: float) -> float | None:
        return None if self._trace[job_id].command else work

    def recognise(
        self, job: Job, partner: Job | None, reading: Observation
    ) -> tuple[Job, Observation]:
        """The job, and its reading of a true setting, under the name that the scheduler gives."""
        reading = _renamed(reading, job.workload, partner)
        if (invocation := self._invocations.get(job.id)) is None:
            return job, reading
        workload = self._registry.recognise(job.id, invocation, reading)
        if reading.throughput and not partner:
            self._recognised.add(job.id)
        return self._taken_for(job, workload), _renamed(reading, workload, partner)

    def note_peak(self, job: Job) -> bool:
        """Of a job that has ended. Says whether that is news, which it never is to the oracle."""
        peak_gb = self.true_peaks_gb.get(self._trace[job.id].workload, 0.0)
        if not self._learner or peak_gb <= self._peaks_seen_gb.get(job.workload, 0.0):
            return False
        self._peaks_seen_gb[job.workload] = peak_gb
        return True

    def has_news_since(self, job: Job) -> bool:
        """Whether this job's readings have changed a label, or its workload's profile."""
        before, self._revision = self._revision, self._registry.revision
        return before != self._revision or self._profile_of(job.workload) is not job.profile

    def brought_up_to_date(self, job: Job) -> Job:
        """A job keeps its label while it runs, and its own readings beat any label."""
        invocation = self._invocations.get(job.id)
        if invocation is None or job.gpu_ids or job.id in self._recognised:
            return self._taken_for(job, job.workload)
        return self._taken_for(job, self._registry.label(invocation, PROJECT))

    def _taken_for(self, job: Job, workload: Workload) -> Job:
        peak_gb, profile = self._peaks_seen_gb.get(workload), self._profile_of(workload)
        if (workload, peak_gb) == (job.workload, job.gpu_memory_gb) and profile is job.profile:
            return job
        return replace(job, workload=workload, gpu_memory_gb=peak_gb, profile=profile)

    def _profile_of(self, workload: Workload) -> Profile | None:
        if self._learner:
            return self._learner.profiles.of(workload)
        return self._fleet.truth.pipelines.profiles.get(workload)


def _renamed(reading: Observation, workload: Workload, partner: Job | None) -> Observation:
    beside = partner.workload if partner else None
    if (workload, beside) == (reading.setting.workload, reading.setting.partner):
        return reading
    return replace(reading, setting=replace(reading.setting, workload=workload, partner=beside))
