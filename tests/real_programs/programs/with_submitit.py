"""Submits through submitit's AutoExecutor, and prints what came of each job as JSON."""

import json
import os
import time
from pathlib import Path

import submitit


def executor(**parameters):
    made = submitit.AutoExecutor(folder="submitit/%j")
    made.update_parameters(**{"gpus_per_node": 1, **parameters})
    return made


def divide(dividend, divisor):
    return dividend / divisor


def describe():
    place = submitit.JobEnvironment()
    return [place.cluster, place.global_rank, place.num_tasks, os.environ["CUDA_VISIBLE_DEVICES"]]


def sleep(marker):
    Path(marker).touch()
    time.sleep(600)


def submit_another():
    return executor().submit(divide, 1, 4).result()


class Counter(submitit.helpers.Checkpointable):
    """It counts until its time is up, and returns once it finds that count again."""

    def __init__(self):
        self.count = 0

    def __call__(self, name):
        if self.count:
            return [name, self.count, os.environ["SLURM_RESTART_COUNT"]]
        Path(name).touch()
        while True:
            self.count += 1
            time.sleep(0.1)


def once_running(job, marker):
    while not Path(marker).exists():
        assert not job.done(), job.stderr()
        time.sleep(0.1)
    return job


def final_state(job):
    while job.get_info(mode="force").get("State") in ("PENDING", "RUNNING", "COMPLETING"):
        time.sleep(0.5)
    return job.state


brief = {"timeout_min": 1, "slurm_signal_delay_s": 40}
resumed = executor(**brief).submit(Counter(), "alone")
resumed_tasks = executor(**brief).map_array(Counter(), ["first", "second"])
too_slow = executor(**brief).submit(sleep, "too-slow")
signalled = executor().submit(Counter(), "signalled")
cancelled = executor().submit(sleep, "cancelled")
result, failure = executor().submit(divide, 6, 3), executor().submit(divide, 1, 0)
tasks = executor(slurm_array_parallelism=2).map_array(divide, [2, 4, 6], [2, 2, 2])
ranks = executor(tasks_per_node=2, gpus_per_node=0).submit(describe)
nested = executor(gpus_per_node=0).submit(submit_another)

once_running(cancelled, "cancelled").cancel()
once_running(signalled, "signalled")._interrupt(timeout=True)
found = {
    "result": [result.result(), final_state(result)],
    "failure": [str(failure.exception()), final_state(failure)],
    "tasks": [[task.job_id, task.result()] for task in tasks],
    "ranks": ranks.results(),
    "nested": nested.result(),
    "signalled": signalled.result(),
    "resumed": [[job.job_id, job.result()] for job in (resumed, *resumed_tasks)],
    "too_slow": str(too_slow.exception()),
    "cancelled": final_state(cancelled),
}
print(json.dumps(found))
