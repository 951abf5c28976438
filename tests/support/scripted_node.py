"""Speaks the agent protocol as a test dictates, with no processes behind it."""

import base64
import uuid
from dataclasses import replace
from datetime import timedelta

from django.test import Client
from django.utils import timezone

from gogh_common import wire
from gogh_common.protocol import (
    REPORT_PATH,
    TRAFFIC_UNIT,
    AccountEnergy,
    AttemptReport,
    DesiredState,
    Ending,
    EnergyMethod,
    Enforcement,
    EnforcementMethod,
    GpuReport,
    HostEnergy,
    Identity,
    Outcome,
    Report,
    SpeedSample,
    SpeedSource,
)
from gogh_web.cluster.models import Node, Site
from gogh_web.tasks import dispatch, registry
from scheduler.hardware import find_spec

FIRST_PORT = 20_000
HOST = {
    "enforcement": Enforcement(
        EnforcementMethod.CGROUP, EnforcementMethod.CGROUP, EnforcementMethod.CGROUP
    ),
    "identity": Identity("gogh", switches=False),
    "host_energy": HostEnergy(problem="it has no RAPL counters"),
}


def allocate():
    dispatch.perform(registry.ALLOCATE)


class ScriptedNode:
    """Change what it sees with the methods below, then `report()`.

    Attempts go by job id, and a service's replicas after the first by (job id, replica).
    `host` has fields of its reports. Unless it `profiles`, it gives up each search at once.
    """

    def __init__(self, name, gpu_types, simulated=False, limits=False, profiles=False, **host):
        self.host = HOST | host
        self.profiles = profiles
        self.row = Node.objects.create(name=name, allows_everyone=True)
        self.token = self.row.issue_token()
        self.simulated = simulated
        self.state_id = uuid.uuid4().hex
        self.sequence = 0
        self.gpus = [
            GpuReport(
                uuid=f"GPU-{name}-{index}",
                index=index,
                name=gpu_type,
                memory_total_gb=find_spec(gpu_type).memory_gb,
                energy_method=EnergyMethod.COUNTER,
                default_power_limit_w=find_spec(gpu_type).tdp_w,
                min_power_limit_w=find_spec(gpu_type).tdp_w / 2.5 if limits else None,
            )
            for index, gpu_type in enumerate(gpu_types)
        ]
        self.attempts = {}
        self.assignments = {}
        self.report()

    def message(self):
        self.sequence += 1
        facts = {
            "state_id": self.state_id,
            "sequence": self.sequence,
            "agent_version": "0",
            "hostname": "host",
            "address": f"{self.row.name}.example",
            "simulated": self.simulated,
            "cpus": 8,
            "memory_gb": 64,
            "gpus": self.gpus,
            "attempts": list(self.attempts.values()),
        }
        return Report(**facts | self.host)

    def post(self, body):
        headers = {"Authorization": f"Bearer {self.token}"}
        body = body if isinstance(body, bytes) else wire.encode(body)
        return Client().post(REPORT_PATH, body, "application/json", headers=headers)

    def report(self, message=None):
        response = self.post(message or self.message())
        assert response.status_code == 200, response.content
        desired = wire.decode(DesiredState, response.content)
        complete = {receipt.key for receipt in desired.receipts if receipt.complete}
        self.attempts = {
            job_id: seen for job_id, seen in self.attempts.items() if seen.key not in complete
        }
        return desired

    def start_jobs(self):
        """Run a round, and start what is new. Returns the assigned jobs' ids."""
        allocate()
        return self.obey()

    def obey(self, serves=True):
        """Report, and start what is new; a gang's part only gets ready, until its go.

        Replicas are ready for requests at once, if it `serves`.
        """
        assignments = self.report().assignments
        for assignment in assignments:
            job_id, replica, gang = assignment.job_id, assignment.replica, assignment.gang
            name = (job_id, replica) if replica else job_id
            self.assignments[name] = assignment
            has_port = assignment.service or (gang and gang.rank == 0)
            port = FIRST_PORT + replica if has_port else None
            profiling = assignment.profile and self.profiles
            self.attempts.setdefault(
                name,
                AttemptReport(assignment.key, ready=bool(gang), port=port, profiling=profiling),
            )
            if not gang or gang.go:
                self.update(name, started_ago_s=self.attempts[name].started_ago_s or 0.0)
            if assignment.service and serves:
                self.update(name, serving=True)
        self.report()
        return sorted(assignment.job_id for assignment in assignments)

    def fall_silent(self):
        """Be lost: the server has listened for long, and heard nothing."""
        now = timezone.now()
        Node.objects.filter(pk=self.row.pk).update(last_seen_at=now - timedelta(hours=1))
        Site.objects.update(listening_since=now - timedelta(hours=2), listening_at=now)
        dispatch.perform(registry.WATCH_NODES)

    def update(self, job_id, **fields):
        self.attempts[job_id] = replace(self.attempts[job_id], **fields)

    def update_gpu(self, index, **fields):
        self.gpus[index] = replace(self.gpus[index], **fields)

    def write(self, job_id, data, offset=None):
        offset = self.attempts[job_id].log_size if offset is None else offset
        encoded = base64.b64encode(data).decode()
        self.update(job_id, log_offset=offset, log_base64=encoded, log_size=offset + len(data))

    def measure(self, job_id, throughput, partner=None, power_w=180.0, unit="steps", **more):
        earlier = self.attempts[job_id].speed_samples
        more.setdefault("cpus", self.assignments[job_id].cpus)
        partner_key = self.assignments[partner].key if partner else None
        speed_sample = SpeedSample(
            len(earlier), 10.0, throughput, unit, partner_key, power_w, **more
        )
        self.update(job_id, speed_samples=[*earlier, speed_sample], unit=unit)

    def count(self, job_id, traffic_gb_s, **more):
        """A speed sample of a job that prints no progress, and report that."""
        self.measure(
            job_id, traffic_gb_s, unit=TRAFFIC_UNIT, series=-1, source=SpeedSource.COUNTERS, **more
        )
        self.update(job_id, speed_source=SpeedSource.COUNTERS, throughput=traffic_gb_s, series=-1)
        self.report()

    def profile(self, job_id, speeds, **more):
        """End its profiling with these speeds by core count, and report that."""
        for cpus, throughput in speeds.items():
            self.measure(job_id, throughput, cpus=cpus, probe=True, **more)
        self.update(job_id, profiling=False)
        self.report()

    def draw(self, index, idle_mj=0, foreign_mj=0, jobs_mj=None):
        """Advance a GPU's counters. `jobs_mj` is by job id."""
        gpu, jobs_mj = self.gpus[index], jobs_mj or {}
        for job_id, energy_mj in jobs_mj.items():
            counters = dict(self.attempts[job_id].energy_mj)
            counters[gpu.uuid] = counters.get(gpu.uuid, 0) + energy_mj
            self.update(job_id, energy_mj=counters)
        self.update_gpu(
            index,
            energy_mj=gpu.energy_mj + idle_mj + foreign_mj + sum(jobs_mj.values()),
            idle_mj=gpu.idle_mj + idle_mj,
            foreign_mj=gpu.foreign_mj + foreign_mj,
        )

    def observe_use(self, index, name, energy_mj, modelled_mj=0):
        """Advance a GPU's counters as an observer would, for one Unix account."""
        accounts = {account.name: account for account in self.gpus[index].accounts}
        so_far = accounts.get(name, AccountEnergy(name))
        totals_mj = (so_far.energy_mj + energy_mj, so_far.modelled_mj + modelled_mj)
        accounts[name] = AccountEnergy(name, *totals_mj)
        self.update_gpu(index, accounts=list(accounts.values()))
        self.draw(index, foreign_mj=energy_mj)

    def end(self, job_id, outcome=Outcome.EXITED, exit_code=0, detail="", save=None):
        """End the attempt and report it."""
        self.update(job_id, ending=Ending(outcome, 0.0, exit_code, detail, save))
        return self.report()
