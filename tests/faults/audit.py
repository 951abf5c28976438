"""Holds what the server says against the jobs' diaries, the cards and the process table."""

import math
from collections import Counter

from tests.faults import killing
from tests.faults.jobs import MARK_VARIABLE
from tests.faults.machines import DEFAULT_LIMIT_W, POWER_W

# A repeated report may be refused as old, and a database that is away is a 503.
_PROPER_STATUSES = {0, 200, 201, 409, 503}
_METERING_SLACK_S = 3.0
_LEDGER = """
SELECT gpu.uuid, sum(device_mj), sum(foreign_mj), sum(unmetered_s)
FROM energy_energyinterval JOIN cluster_gpu gpu ON gpu.id = gpu_id GROUP BY gpu.uuid
"""


class Audit:
    """Each check yields what is wrong."""

    def __init__(self, site, jobs, statuses):
        self._site, self._jobs, self._statuses = site, jobs, statuses
        self._listed = []
        for page in range(1, 1000):
            listing = site.stack.get(f"jobs/?page_size=200&page={page}")
            self._listed += listing["results"]
            if not listing["next"]:
                break
        by_id = {record["id"]: record for record in self._listed}
        self._pairs = [(job, by_id[id_]) for job in jobs for id_ in job.ids if id_ in by_id]

    def problems(self):
        """By the name of each check that fails."""
        found = {name: list(check(self)) for name, check in CHECKS.items()}
        return {name: problems for name, problems in found.items() if problems}

    def _lost_jobs(self):
        for job in self._jobs:
            stored = {record["id"] for record in self._listed if record["name"] == job.diary.name}
            if len(stored) != 1 or stored != job.ids:
                yield f"{job} is stored as {sorted(stored)}"
            if job.cancel != "at once" and not job.entries("started"):
                yield f"{job} never ran"

    def _false_endings(self):
        for job, record in self._pairs:
            exit_code = None if job.ending[2] is None else record["exit_code"]
            if (record["state"], record["end_reason"], exit_code) != job.ending:
                yield f"{job} is {record['state']} with {record['exit_code']}: {record['reason']}"

    def _second_starts(self):
        for job, record in self._pairs:
            starts = job.entries("started")
            counts = Counter(entry.attempt for entry in starts)
            nodes = job.fields.get("min_nodes", 1)
            if max(counts.values(), default=0) > nodes:
                yield f"{job} started an attempt twice: {starts}"
            if not counts.keys() <= {attempt["number"] for attempt in record["attempts"]}:
                yield f"{job} ran an attempt that the server does not have"

    def _runs_without_consent(self):
        """No machine dies in a run, so only `requeue` excuses a second start."""
        for job, record in self._pairs:
            started = {entry.attempt for entry in job.entries("started")}
            was_lost = any(one["end_reason"] == "node_lost" for one in record["attempts"])
            if (len(started) > 1 or was_lost) and not job.fields.get("requeue"):
                yield f"{job} ran {len(started)} times, and was{' not' * (not was_lost)} given up"

    def _untold_silences(self):
        for job, record in self._pairs:
            if record["unreachable_since"]:
                yield f"{job} has ended, and is still unreachable"
            events = self._site.stack.get(f"jobs/{record['id']}/events/") if job.is_cut_off else []
            if events and not any(one["message"].startswith("Unreachable") for one in events):
                yield f"{job} was cut off, and its owner was not told"
        if not self._site.stack.get("audit/?action=node.lost")["results"]:
            yield "the admins were told of no lost node"

    def _sleep_errors(self):
        for job, record in self._pairs:
            if job.kind == "woken" and len(record["attempts"]) != 1:
                yield f"{job} spent an attempt on a node that did not wake"
        nodes = self._site.nodes()
        flagged = [node["name"] for node in nodes if node["power_problem"]]
        if len(flagged) != 1 or self._site.switch.is_on(flagged[0]):
            yield f"one node did not wake, and these are flagged: {flagged}"
        for node in nodes:
            if node["name"] not in flagged and node["status"] != "online":
                yield f"{node['name']} is {node['status']}"

    def _wrong_winners(self):
        for job, record in self._pairs:
            if job.winner:
                reasons = {one["number"]: one["end_reason"] for one in record["attempts"]}
                shown = self._site.stack.get(f"jobs/{record['id']}/log/")["attempt"]
                right = {job.winner: "completed", 3 - job.winner: "superseded"}
                if (reasons, shown) != (right, job.winner):
                    yield f"{job} has the attempts {reasons}, and the log of {shown}"

    def _strays(self):
        for pid, command in killing.marked(f"{MARK_VARIABLE}={self._site.folder}/").items():
            yield f"process {pid} outlives its job: {command}"
        for job in self._jobs:
            if job.entries("trespassed"):
                yield f"{job} started on a card where another's process still ran"

    def _capped_cards(self):
        for machine in self._site.machines:
            for card in machine.cards:
                if card.limit_w != DEFAULT_LIMIT_W:
                    yield f"a card of {machine.name} is left at {card.limit_w:g} W"

    def _broken_logs(self):
        """Of an attempt that was stopped half way, the log must be a true beginning."""
        for job, record in self._pairs:
            for attempt in record["attempts"]:
                number = attempt["number"]
                whole = job.whole_output(number)
                is_stopped_gang = len(attempt["shares"]) > 1 and attempt["exit_code"] != 0
                for rank in range(len(attempt["shares"])):
                    log = self._log(record["id"], number, rank)
                    if whole is None or is_stopped_gang:
                        is_true = job.output_with(log.count(b"\r")).startswith(log)
                    else:
                        is_true = log == whole
                    if not is_true:
                        yield f"{job}: attempt {number} has {len(log)} bytes, ending {log[-80:]}"

    def _log(self, job_id, attempt, rank):
        log, offset = b"", 0
        while True:
            query = f"attempt={attempt}&rank={rank}&offset={offset}"
            piece = self._site.stack.get(f"jobs/{job_id}/log/?{query}")
            log, offset = log + piece["text"].encode(), piece["next_offset"]
            if piece["next_attempt"] != attempt or not piece["more"]:
                return log

    def _ledger_errors(self):
        booked = {uuid: tuple(sums) for uuid, *sums in self._site.query(_LEDGER)}
        for machine in self._site.machines:
            for card in machine.cards:
                if booked.get(card.uuid) != (machine.counted_mj, 0, 0):
                    yield (
                        f"a card of {machine.name} counted {machine.counted_mj} mJ, and the ledger "
                        f"has {booked.get(card.uuid)} (mJ, foreign mJ, unmetered s)"
                    )
        counted_j = sum(one.counted_mj * len(one.cards) for one in self._site.machines) / 1000
        report = self._site.stack.get("energy/")
        reported_j = report["jobs_energy_j"] + report["idle_energy_j"]
        if not math.isclose(reported_j, counted_j, rel_tol=0, abs_tol=0.0005):
            yield f"the cards counted {counted_j} J, and the report has {reported_j} J"
        yield from self._long_runs_undercharged()

    def _long_runs_undercharged(self):
        stopped_s = min(machine.stopped_s for machine in self._site.machines)
        for job, record in self._pairs:
            if job.kind == "long" and len(starts := job.entries("started")) == 1:
                held_s = stopped_s - starts[0].time_s
                if record["energy_j"] < POWER_W * (held_s - _METERING_SLACK_S):
                    yield f"{job} held a card for {held_s:.0f} s, and has {record['energy_j']} J"

    def _server_errors(self):
        for status in self._statuses.keys() - _PROPER_STATUSES:
            yield f"the server answered {status}, {self._statuses[status]} times"


CHECKS = {
    "no accepted job lost": Audit._lost_jobs,
    "true endings": Audit._false_endings,
    "no attempt started twice": Audit._second_starts,
    "no second run without consent": Audit._runs_without_consent,
    "silence is told": Audit._untold_silences,
    "the finished or further run wins": Audit._wrong_winners,
    "a node that does not wake is flagged, and costs no attempt": Audit._sleep_errors,
    "no stray process": Audit._strays,
    "no GPU left capped": Audit._capped_cards,
    "logs whole": Audit._broken_logs,
    "ledger equals the counters": Audit._ledger_errors,
    "no bare server error": Audit._server_errors,
}
