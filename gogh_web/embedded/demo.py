"""The demo's simulated GPUs, and the example jobs that arrive on them."""

import json
import os
import random
import subprocess
import sys
import time
from contextlib import suppress
from datetime import timedelta
from pathlib import Path

from django.utils import timezone
from rest_framework.exceptions import ValidationError

from gogh_web.accounts.enrolment import ensure_project
from gogh_web.accounts.models import User
from gogh_web.catalog import store
from gogh_web.embedded.example_jobs import EXAMPLES_PROJECT, ExampleJobs, Request, speeds_alone
from gogh_web.infra import home
from gogh_web.jobs import transitions
from gogh_web.jobs.models import Job, JobQuerySet
from gogh_web.operations import submission
from scheduler.catalog import DEFAULT_UNIT, Source, Workload
from scheduler.formats.catalog_files import read_catalog
from scheduler.lifecycle import EndReason, JobState
from scheduler.simulation.analytical import demo_truth
from scheduler.simulation.node_file import describe_node

DEFAULT_GPUS = {"a100": 2, "v100": 4, "t4": 2, "k80": 2}
MOST_EXAMPLES = 16
MOST_LONG_EXAMPLES = 2
EXAMPLES_PER_GPU = 1.3
FEWEST_GPUS_FOR_A_SERVICE = 4
DEMAND_CHANGES_S = 90
USERS_PATIENCE = timedelta(seconds=1.5)


class Demo:
    """The truth is the imported measurements if they cover the GPUs, and else our own model."""

    def __init__(self, gpu_counts: dict[str, int] | None, admin: User, directory: Path) -> None:
        _copy_real_catalog(directory)
        imported = [
            row
            for row in store.load().values()
            if row.source == Source.IMPORTED and row.unit == DEFAULT_UNIT
        ]
        imported_types = sorted({row.setting.gpu_type for row in imported})[:4]
        self.gpu_counts = gpu_counts or dict.fromkeys(imported_types, 4) or DEFAULT_GPUS
        imported = [row for row in imported if row.setting.gpu_type in self.gpu_counts]
        self.is_modelled = not speeds_alone(imported)
        self._truth = demo_truth(self.gpu_counts) if self.is_modelled else imported
        self._jobs = ExampleJobs(self._truth, self.gpu_counts, directory / "checkpoints")
        self._admin = admin
        self._next_arrival_at = self._next_demand_at = 0.0
        self.node_file = directory / "simulated-node.json"
        home.write_private(self.node_file, json.dumps(describe_node(self.gpu_counts, self._truth)))

    def tend_examples(self) -> None:
        """Keep a few more examples about than there are GPUs, but never in a user's way."""
        waiting = Job.objects.filter(state=JobState.QUEUED).exclude(pk__in=examples())
        if waiting.exists():
            if waiting.filter(submitted_at__lt=timezone.now() - USERS_PATIENCE).exists():
                self._give_way()
        elif time.monotonic() >= self._next_arrival_at:
            self._vary_demand()
            self._let_one_arrive()

    def _give_way(self) -> None:
        """Empty the queue of examples, and end the running ones one by one."""
        queued = examples().filter(state=JobState.QUEUED)
        stopping = examples().filter(attempts__stop_reason=EndReason.CANCELLED)
        for job in queued or stopping or examples().order_by("-pk")[:1]:
            transitions.cancel(job.pk, self._admin)

    def _let_one_arrive(self) -> None:
        gpus = sum(self.gpu_counts.values())
        wanted = min(MOST_EXAMPLES, round(EXAMPLES_PER_GPU * gpus))
        live = examples().count()
        self._next_arrival_at = time.monotonic() + random.uniform(0, 4 * live / wanted)
        if live < wanted:
            ensure_project(EXAMPLES_PROJECT)
            with suppress(ValidationError):  # the local node's token was revoked, say
                submission.submit(self._admin, self._next_example(gpus))

    def _next_example(self, gpus: int) -> Request:
        """Few of the kinds that stay long, or they would soon be all that there is to see."""
        if gpus >= FEWEST_GPUS_FOR_A_SERVICE and not examples().filter(service=True).exists():
            return self._jobs.service()
        return self._jobs.training(
            may_be_long=examples().filter(checkpointable=True).count() < MOST_LONG_EXAMPLES,
            may_be_wide=not examples().filter(gpus__gt=1).exists(),
        )

    def _vary_demand(self) -> None:
        if time.monotonic() >= self._next_demand_at:
            self._next_demand_at = time.monotonic() + DEMAND_CHANGES_S
            for service in examples().filter(service=True):
                workload = Workload(service.workload.model, service.workload.batch_size)
                change = {"required_rate": self._jobs.demand(workload)}
                with suppress(submission.EndedError):
                    submission.rescale(self._admin, service, change)


def examples() -> JobQuerySet:
    return Job.objects.live().filter(project__name=EXAMPLES_PROJECT)


def cancel_examples(admin: User) -> None:
    transitions.cancel_all(list(examples().values_list("pk", flat=True)), admin)


def _copy_real_catalog(directory: Path) -> None:
    """Files imported into the real site reach the demo too. Nothing goes the other way."""
    if os.environ.get("DATABASE_URL") or not home.database_file(demo=False).exists():
        return
    copy = directory / "real-catalog.csv"
    export = [sys.executable, "-P", "-m", "gogh_web", "catalog", "export", f"--output={copy}"]
    if subprocess.run(export, env={**os.environ, home.DEMO_VARIABLE: "0"}).returncode == 0:
        store.add([row for row in read_catalog(copy) if row.source == Source.IMPORTED])
        copy.unlink()
