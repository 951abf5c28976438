"""Pushes jobs through GOGH while its processes are killed and its network fails, then audits it.

The seed fixes the jobs, the order of the faults and their pauses. It cannot fix the timing.
"""

import argparse
import random
import shutil
import signal
import sys
import tempfile
import time
from collections import Counter
from contextlib import contextmanager, redirect_stdout, suppress
from pathlib import Path

import pytest

from gogh_common.protocol import HEARTBEAT_PATH, REPORT_PATH
from tests.faults import jobs, killing
from tests.faults.audit import CHECKS, Audit
from tests.faults.machines import DEFAULT_LIMIT_W, POWER_W
from tests.faults.proxy import MISHAPS
from tests.faults.silence import Silence
from tests.faults.sites import FORMS
from tests.faults.sleeping import Sleeping
from tests.faults.user import User
from tests.support.waiting import wait_for

FEWEST_JOBS = 20
JOBS_PER_ROUND_OF_FAULTS = 150
# Of the cards' default limits together. Jobs must then run under lowered ones.
POWER_CAP_SHARE = 0.65
MOST_BACKLOG = 15
PATIENCE_S = 150


class Run:
    """One of fewer jobs than a round's leaves the slow faults out."""

    def __init__(self, site, job_count, seed):
        self.site = site
        self.faults = Counter()
        self._chance = random.Random(seed)
        self._gate, diaries = site.folder / "gate", site.folder / "diaries"
        diaries.mkdir()
        types = [node["gpus"][0]["gpu_type"] for node in site.nodes()]
        self._long = [jobs.long_run(diaries / name, self._gate, name) for name in types]
        self.jobs = self._long + jobs.assorted(diaries, job_count - len(types), self._chance)
        self._user = User(site.stack, self.jobs, random.Random(seed))

    def push_jobs_through_faults(self):
        began_s = time.monotonic()
        self._user.start()
        try:
            self._begin()
            self._inflict_faults()
            self._settle()
        finally:
            self._user.leaving.set()
            self._gate.touch()
        self.duration_s = time.monotonic() - began_s

    def audit(self):
        statuses = sum((proxy.statuses for proxy in self.site.proxies), self._user.statuses)
        return Audit(self.site, self.jobs, statuses).problems()

    def summary(self):
        kinds = Counter(job.kind for job in self.jobs)
        repeated = sum(
            len({one.attempt for one in job.entries("started")}) > 1 for job in self.jobs
        )
        unanswered = self._user.statuses[0] + self._user.statuses[503]
        return (
            f"{len(self.jobs)} jobs in {self.duration_s:.0f} s: {_listed(kinds)}\n"
            f"{self._capped_jobs()} started under a lowered power limit, "
            f"and {repeated} ran again\n"
            f"{self.faults.total()} faults: {_listed(self.faults)}\n"
            f"{self._mishaps().total()} reports harmed: {_listed(self._mishaps())}\n"
            f"Reports and heartbeats that each web server answered: {self._answers()}\n"
            f"{unanswered} submissions and cancels met an outage, and were repeated"
        )

    def _begin(self):
        cards = sum(len(machine.cards) for machine in self.site.machines)
        # At first it binds the long jobs alone, since a short run may never fill the cluster.
        idle_w = POWER_W * (cards - len(self._long))
        self._cap(POWER_CAP_SHARE * DEFAULT_LIMIT_W * len(self._long) + idle_w)
        for machine in self.site.machines:
            machine.start_counters()
        self._user.allowance = len(self._long)
        self._wait(lambda: all(job.entries("started") for job in self._long), "the long jobs")
        self._cap(POWER_CAP_SHARE * DEFAULT_LIMIT_W * cards)
        for proxy in self.site.proxies:
            proxy.is_faulty = True

    def _cap(self, power_cap_w):
        assert self.site.stack.request("PATCH", "policy/", {"power_cap_w": power_cap_w})[0] == 200

    def _inflict_faults(self):
        rounds = len(self.jobs) // JOBS_PER_ROUND_OF_FAULTS
        kinds = self.site.faults | (self.site.slow_faults if rounds else {})
        names = list(kinds) * max(1, rounds)
        self._chance.shuffle(names)
        for number, name in enumerate(names, 1):
            self.site.wait_until_serving()
            self._user.allowance = len(self._long) + len(self.jobs) * number // (len(names) + 1)
            if rounds:
                self._wait(lambda: self._backlog() <= MOST_BACKLOG, "the queue to move")
                self._wait_for_a_start()
            time.sleep(self._chance.uniform(0, 1))
            assert killing.marked(f"{jobs.MARK_VARIABLE}={self.site.folder}/"), "no job is running"
            print(f"{time.strftime('%H:%M:%S')} {name}", file=sys.stderr)
            kinds[name](self._chance)
            self.faults[name] += 1
        self._user.allowance = len(self.jobs)
        self.site.wait_until_serving()

    def _wait_for_a_start(self):
        """So that a fault meets a site that has recovered, with jobs in every stage."""
        backlog = self._backlog()
        self._wait(lambda: not backlog or self._backlog() < backlog, "a job to start")

    def _settle(self):
        self._wait(lambda: self._user.submitted == len(self.jobs), "the last submission")
        self._wait(lambda: self._live_jobs() <= len(self._long), "the short jobs to end")
        self._silence_a_node()
        self._wait(lambda: len(self._mishaps()) == len(MISHAPS), "every mishap of the network")
        assert self._capped_jobs(), "no job ran under a lowered power limit"
        for machine in self.site.machines:
            machine.stop_counters()
        for proxy in self.site.proxies:
            proxy.is_faulty = False
        # A long job's ending makes the server book all the cards of its node.
        self._gate.touch()
        self._wait(lambda: not self._live_jobs(), "the long jobs to end")
        self._let_nodes_sleep()
        with suppress(pytest.fail.Exception):  # the audit says what is missing
            wait_for(self._is_all_told, "the last of the logs", 30, 0.3)

    def _silence_a_node(self):
        def submit():
            self.jobs += silence.jobs
            self._user.allowance = len(self.jobs)

        silence, node = Silence(self.site, self._wait), self.site.machines[-1].name
        (long_job,) = [job for job in self._long if job.entries("started")[0].node == node]
        self._cap(None)
        silence.inflict(submit, long_job, is_hurried=len(self.jobs) < JOBS_PER_ROUND_OF_FAULTS)
        self.faults["node cut off, and wrongly declared down"] += 1
        self._wait(lambda: self._live_jobs() <= len(self._long), "that node's jobs to end")

    def _let_nodes_sleep(self):
        def submit():
            self.jobs.append(sleeping.job)
            self._user.allowance = len(self.jobs)

        sleeping = Sleeping(self.site, self._wait)
        sleeping.inflict(submit, self._chance)
        self.faults.update({"server killed as a node sleeps or wakes": 2, "node never wakes": 1})
        self._wait(lambda: not self._live_jobs(), "the woken node's job to end")

    def _is_all_told(self):
        untold = "SELECT id FROM jobs_part WHERE ended_at IS NULL OR log_end < log_size"
        return not self.site.query(untold)

    def _backlog(self):
        allowed = self.jobs[: self._user.allowance]
        return sum(job.cancel != "at once" and not job.diary.exists() for job in allowed)

    def _live_jobs(self):
        return self.site.query("SELECT count(*) FROM jobs_job WHERE ended_at IS NULL")[0][0]

    def _capped_jobs(self):
        limits_mw = ([int(one.value) for one in job.entries("started")] for job in self.jobs)
        return sum(any(limit < 1000 * DEFAULT_LIMIT_W for limit in each) for each in limits_mw)

    def _answers(self):
        counts = sum((proxy.answers for proxy in self.site.proxies), Counter())
        return ", ".join(
            f"{counts[address, REPORT_PATH]} and {counts[address, HEARTBEAT_PATH]}"
            for address in self.site.addresses
        )

    def _mishaps(self):
        return sum((proxy.mishaps for proxy in self.site.proxies), Counter())

    def _wait(self, condition, what):
        try:
            wait_for(lambda: self._user.refusal or condition(), what, PATIENCE_S, 0.3)
        except BaseException as error:
            live = "SELECT name, state, reason FROM jobs_job WHERE ended_at IS NULL"
            error.add_note("\n".join(map(str, self.site.query(live))))
            raise
        assert not self._user.refusal, self._user.refusal


@contextmanager
def running_site(form, folder, seed):
    """Once it is stopped, no process may be left of it, nor of any that were killed."""
    mark = f"={folder}/"
    try:
        with FORMS[form](folder, seed) as site:
            yield site
        with suppress(pytest.fail.Exception):
            wait_for(lambda: not killing.marked(mark), "every process to end", 30, 0.2)
    finally:
        if left := killing.marked(mark):
            killing.kill(left)
    assert not left, f"these outlived the site: {left}"


def _listed(counts):
    return ", ".join(f"{count} {name}" for name, count in sorted(counts.items()))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--jobs", type=int, default=500)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--form", choices=FORMS, default="cluster")
    options = parser.parse_args()
    if options.jobs < FEWEST_JOBS:
        parser.error(f"--jobs must be {FEWEST_JOBS} or more, for one of every kind")
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that it still tidies up
    folder = Path(tempfile.mkdtemp(prefix="gogh-faults-"))
    print(f"Its logs are in {folder}, and stay there if it fails.", file=sys.stderr)
    with (
        (folder / "last-words").open("w") as log,
        redirect_stdout(log),
        running_site(options.form, folder, options.seed) as site,
    ):
        run = Run(site, options.jobs, options.seed)
        run.push_jobs_through_faults()
        problems = run.audit()
        print(f"The {options.form} form, seed {options.seed}", file=sys.__stdout__)
        print(run.summary(), file=sys.__stdout__)
        for name in CHECKS:
            verdict = "FAILED" if name in problems else "ok"
            lines = [f"{verdict:7}{name}", *problems.get(name, [])[:20]]
            print(*lines, sep="\n         ", file=sys.__stdout__, flush=True)
    if problems:
        sys.exit(1)
    shutil.rmtree(folder)


if __name__ == "__main__":
    main()
