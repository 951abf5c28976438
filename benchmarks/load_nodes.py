"""Many nodes in one process, for the load benchmark. They speak the protocol and run nothing.

Each does on the wire what an agent does: a connection for each request, a long poll beside its
reports, and an early report at every start, measurement and ending. Where the server allows it, a
heartbeat stands for a report with no news. Its jobs' speeds are made up.
"""

import asyncio
import base64
import json
import random
import time
import uuid
import zlib
from collections import Counter
from contextlib import suppress
from dataclasses import asdict, dataclass, field, fields
from typing import Any

from gogh_agent.daemon.loop import TICK_S
from gogh_agent.measure.speed.speed_samples import FIRST_SPEED_SAMPLE_S
from gogh_common import protocol
from scheduler.hardware import find_spec

GPUS_PER_NODE = 8
GPU_TYPES = ("a40", "v100", "p100", "rtx6000")
MEAN_JOB_S = 1800.0
_IDLE_W = 30.0
_LONGEST_LOADING_S = 60.0
_SPEED_SAMPLE_GROWTH = 4
_OUTPUT_BYTES_PER_S = 100
_TIMEOUT_S = protocol.ANSWER_TIMEOUT_S
_RETRY_S = 2.0

Json = dict[str, Any]


async def call(
    address: str, token: str, path: str, body: Json | None = None, timeout_s: float = _TIMEOUT_S
) -> tuple[int, bytes]:
    """The status and body of a GET, or with a body a POST. The status is 0 if no answer came."""
    data = b"" if body is None else json.dumps(body).encode()
    head = (
        f"{'GET' if body is None else 'POST'} {path} HTTP/1.0\r\nHost: {address}\r\n"
        f"Authorization: Bearer {token}\r\nContent-Type: application/json\r\n"
        f"Content-Length: {len(data)}\r\n\r\n"
    )
    host, port = address.split(":")
    try:
        async with asyncio.timeout(timeout_s):
            reader, writer = await asyncio.open_connection(host, port)
            try:
                writer.write(head.encode() + data)
                reply = await reader.read()
            finally:
                writer.close()
    except OSError:
        return 0, b""
    return int(reply[9:12] or 0), reply.partition(b"\r\n\r\n")[2]


@dataclass
class Traffic:
    """What all the nodes have seen of the server."""

    report_s: list[float] = field(default_factory=list)
    heartbeat_s: list[float] = field(default_factory=list)
    failures: Counter[int] = field(default_factory=Counter)
    longest_silence_s: float = 0.0
    started: int = 0
    ended: int = 0


class _Run:
    """A training command that prints a progress bar, and ends after a random time."""

    def __init__(self, assignment: Json, gpu_type: str, chance: random.Random) -> None:
        self.assignment = assignment
        self.began_s = time.monotonic()
        self.end_s = self.began_s + chance.expovariate(1 / MEAN_JOB_S)
        self.outcome = protocol.Outcome.EXITED
        self.energy_mj = dict.fromkeys(assignment["gpu_uuids"], 0)
        self.receipt: Json = {"log_offset": 0, "speed_samples": 0}
        self._speed_samples: list[Json] = []
        self._speed_sample_s = FIRST_SPEED_SAMPLE_S
        self._speed_sample_end_s = self.began_s + chance.uniform(
            FIRST_SPEED_SAMPLE_S, _LONGEST_LOADING_S
        )
        spec = find_spec(gpu_type)
        assert spec
        trait = zlib.crc32(f"{assignment['command']} {gpu_type}".encode()) / 2**32
        self._full_w = spec.tdp_w * (0.6 + 0.3 * trait)
        self._full_speed = spec.tdp_w / 25 * (1 + trait) * len(self.energy_mj)

    @property
    def power_w(self) -> float:
        return min(self._full_w, self.assignment["power_limit_w"] or self._full_w)

    @property
    def next_event_s(self) -> float:
        return min(self.end_s, self._speed_sample_end_s)

    def report(self, now_s: float) -> Json:
        ran_s = min(now_s, self.end_s) - self.began_s
        speed = self._full_speed * (self.power_w / self._full_w) ** 0.4
        if now_s >= self._speed_sample_end_s:
            self._end_speed_sample(speed, now_s)
        log_size, sent = int(ran_s * _OUTPUT_BYTES_PER_S), self.receipt["log_offset"]
        ending = {"outcome": self.outcome, "ago_s": now_s - self.end_s, "exit_code": 0}
        return _ATTEMPT | {
            "key": self.assignment["key"],
            "started_ago_s": now_s - self.began_s,
            "ending": ending if now_s >= self.end_s else None,
            "energy_mj": self.energy_mj,
            "peak_gpu_memory_gb": 6.0,
            "held_memory_gb": 4.0,
            "peak_memory_gb": 4.0,
            "work_done": speed * ran_s,
            "work_total": speed * (self.end_s - self.began_s),
            "throughput": speed,
            "speed_samples": self._speed_samples[self.receipt["speed_samples"] :],
            "log_size": log_size,
            "log_offset": sent,
            "log_base64": base64.b64encode(b"#" * (log_size - sent)).decode(),
        }

    def _end_speed_sample(self, speed: float, now_s: float) -> None:
        speed_sample = protocol.SpeedSample(
            *(len(self._speed_samples), self._speed_sample_s, speed, "steps"),
            power_w=self.power_w,
            power_limit_w=self.assignment["power_limit_w"],
            utilization_percent=95.0,
            cpus=self.assignment["cpus"],
        )
        self._speed_samples.append(asdict(speed_sample))
        self._speed_sample_s *= _SPEED_SAMPLE_GROWTH
        self._speed_sample_end_s = now_s + self._speed_sample_s


_ATTEMPT = asdict(protocol.AttemptReport(""))
_OUTPUT_FIELDS = [one.name for one in fields(protocol.NewOutput)]


def _facts(report: Json) -> object:
    """Of what an agent takes for news, all that can change here."""
    limits_w = [gpu["power_limit_w"] for gpu in report["gpus"]]
    return limits_w, [attempt["key"] for attempt in report["attempts"]]


class PretendNode:
    def __init__(self, number: int, address: str, token: str, traffic: Traffic) -> None:
        self._address, self._token, self._traffic = address, token, traffic
        self._chance = random.Random(number)
        self._gpu_type = GPU_TYPES[number % len(GPU_TYPES)]
        self._gpus = [self._gpu(number, index) for index in range(GPUS_PER_NODE)]
        held = protocol.Enforcement(
            protocol.EnforcementMethod.AFFINITY, protocol.EnforcementMethod.WATCHED
        )
        facts = protocol.Report(uuid.uuid4().hex, 0, "0", f"host{number}", True, 64, 500)
        self._facts: Json = asdict(facts) | {
            "enforcement": asdict(held),
            "identity": asdict(protocol.Identity("gogh")),
        }
        self._runs: dict[str, _Run] = {}
        self._revision = -1
        self._desired: Json = {}
        self._told: object = None
        self._report_at_s = 0.0
        self._metered_s = time.monotonic()
        self._changed, self._answered = asyncio.Event(), asyncio.Event()

    def _gpu(self, number: int, index: int) -> Json:
        spec = find_spec(self._gpu_type)
        assert spec
        gpu = protocol.GpuReport(
            *(f"GPU-{number}-{index}", index, self._gpu_type, self._gpu_type),
            memory_total_gb=spec.memory_gb,
            default_power_limit_w=spec.tdp_w,
            min_power_limit_w=spec.tdp_w / 2.5,
            energy_method=protocol.EnergyMethod.SIMULATED,
        )
        return asdict(gpu)

    async def run(self, first_report_after_s: float) -> None:
        await asyncio.sleep(first_report_after_s)
        await asyncio.gather(self._keep_reporting(), self._keep_polling())

    async def _keep_reporting(self) -> None:
        heard_s = time.monotonic()
        while True:
            needs_report = self._changed.is_set()
            self._changed.clear()
            report = self._report()
            has_beaten = not needs_report and await self._beat(report)
            status = 200 if has_beaten else await self._send(report)
            now_s, traffic = time.monotonic(), self._traffic
            traffic.longest_silence_s = max(traffic.longest_silence_s, now_s - heard_s)
            if status != 200:
                traffic.failures[status] += 1
                await asyncio.sleep(_RETRY_S)
                continue
            heard_s = now_s
            due_s = self._apply(self._desired, report)
            with suppress(TimeoutError):
                await asyncio.wait_for(self._changed.wait(), max(0.0, due_s - time.monotonic()))

    async def _send(self, report: Json) -> int:
        began_s, self._report_at_s = time.monotonic(), 0.0
        status, body = await call(self._address, self._token, protocol.REPORT_PATH, report)
        if status == 200:
            self._traffic.report_s.append(time.monotonic() - began_s)
            self._desired, self._told = json.loads(body), _facts(report)
            self._report_at_s = time.monotonic() + self._desired["figures_due_in_s"]
        return status

    async def _beat(self, report: Json) -> bool:
        """Returns whether a heartbeat was taken in the report's place."""
        began_s, attempts = time.monotonic(), report["attempts"]
        if began_s >= self._report_at_s or any(attempt["ending"] for attempt in attempts):
            return False
        if _facts(report) != self._told:
            return False
        heartbeat = {name: report[name] for name in ("state_id", "sequence", "protocol_version")}
        heartbeat["revision"] = self._revision
        heartbeat["outputs"] = [{name: one[name] for name in _OUTPUT_FIELDS} for one in attempts]
        status, body = await call(self._address, self._token, protocol.HEARTBEAT_PATH, heartbeat)
        if status != 200:
            self._traffic.failures[status] += 1
            return False
        self._traffic.heartbeat_s.append(time.monotonic() - began_s)
        reply = json.loads(body)
        for receipt in self._desired["receipts"]:
            receipt["log_offset"] = reply["log_offsets"].get(receipt["key"], receipt["log_offset"])
        return reply["is_taken"]

    async def _keep_polling(self) -> None:
        while await self._answered.wait():
            path = f"{protocol.WAIT_PATH}?revision={self._revision}"
            patience_s = protocol.LONG_POLL_S + _TIMEOUT_S
            status, body = await call(self._address, self._token, path, timeout_s=patience_s)
            if status != 200:
                self._traffic.failures[status] += 1
                self._answered.clear()
            elif json.loads(body)["revision"] != self._revision:
                self._answered.clear()
                self._changed.set()

    def _report(self) -> Json:
        now_s = time.monotonic()
        elapsed_s, self._metered_s = now_s - self._metered_s, now_s
        holders = {gpu: run for run in self._runs.values() for gpu in run.energy_mj}
        for gpu in self._gpus:
            run = holders.get(gpu["uuid"])
            power_w = (run.power_w if run else _IDLE_W) * self._chance.uniform(0.97, 1.0)
            energy_mj = round(1000 * power_w * elapsed_s)
            gpu["energy_mj"] += energy_mj
            if run:
                run.energy_mj[gpu["uuid"]] += energy_mj
            else:
                gpu["idle_mj"] += energy_mj
            limit_w = run.assignment["power_limit_w"] if run else None
            gpu["power_w"], gpu["power_limit_w"] = power_w, limit_w or gpu["default_power_limit_w"]
            gpu["utilization_percent"] = self._chance.randint(90, 100) if run else 0
            gpu["temperature_c"] = self._chance.randint(60, 70)
            gpu["memory_used_gb"] = 6.0 if run else 0.0
        self._facts["sequence"] += 1
        attempts = [run.report(now_s) for run in self._runs.values()]
        return self._facts | {"gpus": self._gpus, "attempts": attempts}

    def _apply(self, desired: Json, report: Json) -> float:
        """Returns when the next report is due."""
        now_s = time.monotonic()
        self._revision = desired["revision"]
        self._answered.set()
        wanted = {assignment["key"]: assignment for assignment in desired["assignments"]}
        ended = {attempt["key"] for attempt in report["attempts"] if attempt["ending"]}
        for receipt in desired["receipts"]:
            self._runs[receipt["key"]].receipt = receipt
            if receipt["complete"] and receipt["key"] in ended:
                del self._runs[receipt["key"]]
                self._traffic.ended += 1
        for key, run in self._runs.items():
            run.assignment = wanted.get(key, run.assignment)
            if (key not in wanted or run.assignment["vacate"]) and now_s < run.end_s:
                run.end_s, run.outcome = now_s, protocol.Outcome.STOPPED
        new = wanted.keys() - self._runs.keys()
        self._runs |= {key: _Run(wanted[key], self._gpu_type, self._chance) for key in new}
        self._traffic.started += len(new)
        if new:
            return now_s
        pause_s = desired["report_interval_s"]
        if self._runs:
            pause_s = min(pause_s, max(TICK_S, desired["output_interval_s"]))
        return min([now_s + pause_s, *(run.next_event_s for run in self._runs.values())])
