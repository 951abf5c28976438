"""Which jobs run on the card, and what is recorded of them."""

import dataclasses
import json
import os
import sys
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from benchmarks.real_gpu_run.agent import Agent
from benchmarks.real_gpu_run.card import Probe
from gogh_common.protocol import Assignment, AttemptReport, GpuReport, SpeedSample

TRAINING = str(Path(__file__).with_name("training.py"))
# For importing torch from a cold disk, starting CUDA and cuDNN's search.
MOST_START_UP_S = 90.0
_MOST_CPUS = 4
_LOG_TAIL_BYTES = 2000


class Job(NamedTuple):
    """Its loader supplies `percent` of the batches that the card could take."""

    model: str = "convnet"
    percent: int = 100
    silent: bool = False

    def __str__(self) -> str:
        return f"{self.model} at {self.percent}%" + ", silent" * self.silent


# Each is one job, or two on the card together. The first few answer every question once, in case
# time runs out, and a trial comes after those that it is compared with.
TRIALS: tuple[tuple[Job, ...], ...] = (
    (Job(),),
    (Job(), Job()),
    (Job(silent=True),),
    (Job(percent=40),),
    (Job(percent=40, silent=True),),
    (Job(percent=20),),
    (Job(percent=20, silent=True),),
    (Job(percent=40), Job(percent=20)),
    (Job("transformer"),),
    (Job("transformer"), Job(percent=40)),
    (Job(percent=70),),
    (Job(percent=70, silent=True),),
    (Job(percent=70), Job(percent=20)),
    (Job(percent=10),),
    (Job(percent=10, silent=True),),
)


@dataclass(frozen=True)
class Run:
    """One job of a trial. `own` has its own figures, and `card` what NVML gave during its time."""

    job: Job
    partner: Job | None
    failure: str
    duration_s: float
    own: dict[str, float]
    card: dict[str, float | None]
    report: AttemptReport
    speed_samples: list[SpeedSample]
    log_tail: str


class Runner:
    """`readings` has the driver's answers while the card was idle, and during each trial."""

    def __init__(
        self, agent: Agent, gpu: GpuReport, scratch: Path, seconds: float, on_cpu: bool
    ) -> None:
        self.runs: list[Run] = []
        self.readings: dict[str, dict[str, Any]] = {}
        self._agent, self._server, self._gpu = agent, agent.server, gpu
        self._scratch, self._seconds, self._on_cpu = scratch, seconds, on_cpu
        self._probe = Probe(gpu.uuid)
        self._jobs = 0
        self.readings["idle"] = self._probe.readings()

    def why_not(self, jobs: tuple[Job, ...], until_s: float) -> str:
        if len(jobs) > 1 and self._gpu.is_exclusive:
            return "the card admits one process at a time"
        if any(job.percent < 100 for job in jobs) and not self._full_speed():
            return "the job's full speed is not known"
        last_s = self.runs[-1].duration_s if self.runs else self._seconds
        return "no time was left" if time.monotonic() + last_s > until_s else ""

    def run(self, jobs: tuple[Job, ...], until_s: float) -> None:
        until_s = min(until_s, time.monotonic() + self._seconds + MOST_START_UP_S)
        meeting = [f"--meet-in={self._scratch / f'after-{self._jobs}'}"] * (len(jobs) > 1)
        keys = [self._submit(job, meeting, until_s - time.monotonic()) for job in jobs]
        latest = self._server.latest

        def has_speed_or_end() -> bool:
            return all(
                key in latest and (latest[key].throughput or latest[key].ending) for key in keys
            )

        self._agent.wait(has_speed_or_end, until_s)
        self.readings[" + ".join(map(str, jobs))] = self._probe.readings()
        if not self._agent.wait(lambda: self._server.complete.issuperset(keys), until_s):
            self._agent.stop_jobs()
        partners = jobs[::-1] if len(jobs) > 1 else (None,)
        for key, job, partner in zip(keys, jobs, partners, strict=True):
            self.runs.append(self._record(key, job, partner))

    def _full_speed(self) -> float | None:
        alone = (run for run in self.runs if run.job == Job() and not run.partner)
        return next((run.own.get("steps_per_s") for run in alone), None)

    def _submit(self, job: Job, options: list[str], time_limit_s: float) -> str:
        self._jobs += 1
        key = f"job-{self._jobs}"
        command = [sys.executable, TRAINING, job.model, str(self._scratch / f"{key}.json")]
        command += [f"--seconds={self._seconds}", *["--silent"] * job.silent, *options]
        if not self._on_cpu:
            command.append(f"--card={self._gpu.uuid}")
        if job.percent < 100 and (steps_per_s := self._full_speed()):
            command.append(f"--batch-s={100 / job.percent / steps_per_s}")
        cpus = max(1, min(_MOST_CPUS, self._server.reports[-1].cpus // 2))
        assignment = Assignment(
            key,
            self._jobs,
            command,
            [self._gpu.uuid],
            cpus,
            directory=str(Path.cwd()),
            environment=dict(os.environ),
            time_limit_s=time_limit_s,
            stop_grace_s=1.0,
            as_agent=True,
        )
        self._agent.start(assignment)
        return key

    def _record(self, key: str, job: Job, partner: Job | None) -> Run:
        server, result = self._server, self._scratch / f"{key}.json"
        report = server.latest.get(key) or AttemptReport(key)
        log_tail = server.logs.get(key, b"")[-_LOG_TAIL_BYTES:].decode(errors="replace")
        ending, failure = report.ending, ""
        if ending is None:
            failure = "it did not end in time"
        elif not result.exists():
            last_line = ending.detail or log_tail.strip().rpartition("\n")[2]
            failure = f"{ending.outcome.value}, exit code {ending.exit_code}: {last_line}"
        start_s, end_s = server.ran_s.get(key, (0.0, 0.0))
        return Run(
            job,
            partner,
            failure,
            end_s - start_s,
            {} if failure else json.loads(result.read_text()),
            self._probe.energy(start_s, end_s),
            dataclasses.replace(report, speed_samples=[], log_base64=""),
            server.speed_samples.get(key, []),
            log_tail,
        )
