"""A stand-in for a job on simulated GPUs: it advances at the truth table's speed."""

from __future__ import annotations

import argparse
import math
import os
import sys
import threading
import time
from collections.abc import Iterator
from pathlib import Path

from gogh_agent.devices.simulation.jobs import (
    SimulatedJob,
    SimulatedJobs,
    WorkloadRecord,
    read_limits_w,
    record_path,
    simulation_path,
)
from gogh_agent.devices.simulation.truth import Row, Workload, read_for_model
from gogh_agent.devices.vendors import visible_variable
from gogh_agent.store.attempt_folder import CHECKPOINTS_VARIABLE, FOLDER_VARIABLE, AttemptFolder
from gogh_agent.system import atomic_files
from gogh_client import checkpoint

_REDRAW_S = 0.2
_BAR_WIDTH = 20
_OUT_OF_MEMORY = "RuntimeError: CUDA out of memory (simulated)."


class Gpus:
    """The simulated GPUs of this job, and how fast it runs on them at the moment."""

    def __init__(self, model: str, batch_size: int, loading_s: float) -> None:
        folder = os.environ.get(FOLDER_VARIABLE)
        if not folder or not simulation_path(Path(folder).parent.parent).exists():
            sys.exit(
                "The demo workload runs only as a GOGH job on simulated GPUs, "
                "and under the agent's own Unix account."
            )
        self._folder = Path(folder)
        self._state_directory = self._folder.parent.parent
        specs, self._truth = read_for_model(simulation_path(self._state_directory), model)
        launch = AttemptFolder(self._folder).read_launch()
        assert launch is not None
        self._uuids = launch.assignment.gpu_uuids
        if not self._uuids:
            sys.exit("The demo workload needs a GPU, and this job has none.")
        self._spec = specs[int(os.environ[visible_variable(os.environ)].split(",")[0])]
        gang = launch.assignment.gang
        self.is_first_part = gang is None or gang.rank == 0
        gpus = len(self._uuids) * (gang.nodes if gang else 1)
        self._workload = Workload(model, batch_size, gpus, spread=gang is not None)
        self.description = (
            f"{model} (batch size {batch_size}) on {gpus} simulated {self._spec.gpu_type}"
        )
        if self._row_alone().throughput == 0:
            sys.exit(f"{_OUT_OF_MEMORY} There is no room for {self.description}.")
        self._jobs = SimulatedJobs(self._state_directory)
        self._began_s = time.monotonic()
        self._record = WorkloadRecord(self._workload, self._began_s, os.getpid(), loading_s)
        atomic_files.save(record_path(self._folder), self._record, durable=False)

    def throughput(self) -> float:
        """No faster than its cores could load, though it leaves them idle."""
        return min(self._record.most_throughput(), self._gpu_throughput())

    def _gpu_throughput(self) -> float:
        partners, alone = self._partners(), self._row_alone().throughput
        record = partners[0].record if len(partners) == 1 else None
        if record is not None:
            own = self._row(self._workload, record.workload)
            theirs = self._row(record.workload, self._workload)
            if any(row is not None and row.throughput == 0 for row in (own, theirs)):
                if record.time_s < self._began_s:
                    partner = record.workload.model
                    sys.exit(f"\n{_OUT_OF_MEMORY} There is no room beside {partner}.")
                return alone
            if own is not None:
                return own.throughput
        return alone / (1 + len(partners))

    def _row(self, workload: Workload, partner: Workload | None = None) -> Row | None:
        limits_w = read_limits_w(self._state_directory)
        limit_w = min(limits_w.get(uuid, self._spec.max_power_w) for uuid in self._uuids)
        return self._truth.row(self._spec, limit_w, workload, partner)

    def _row_alone(self) -> Row:
        row = self._row(self._workload)
        if row is None:
            sys.exit(f"The simulation's truth table has no row for {self.description}.")
        return row

    def _partners(self) -> list[SimulatedJob]:
        try:
            jobs = self._jobs.read()
        except FileNotFoundError:
            sys.exit("\nThe simulated GPUs are gone: the agent's state directory was removed.")
        others = [job for job in jobs if job.folder.path != self._folder]
        own, now_s = set(self._uuids), time.monotonic()
        return [other for other in others if own & set(other.gpu_uuids) and other.is_present(now_s)]


def _clock(seconds: float) -> str:
    minutes, seconds = divmod(int(seconds), 60)
    hours, minutes = divmod(minutes, 60)
    return f"{hours}:{minutes:02}:{seconds:02}" if hours else f"{minutes:02}:{seconds:02}"


def _draw(done: int, steps: int | None, elapsed_s: float, throughput: float) -> None:
    speed = f"{throughput:5.2f}it/s" if throughput >= 1 else f"{1 / throughput:5.2f}s/it"
    if steps is None:
        line = f"\rServing: {done}it [{_clock(elapsed_s)}, {speed}]"
    else:
        bar = ("█" * (_BAR_WIDTH * done // steps)).ljust(_BAR_WIDTH)
        times = f"{_clock(elapsed_s)}<{_clock((steps - done) / throughput)}"
        line = f"\rTraining: {100 * done // steps:3}%|{bar}| {done}/{steps} [{times}, {speed}]"
    os.write(sys.stderr.fileno(), line.encode())


def _work(gpus: Gpus, done: float, steps: int | None, silent: bool) -> Iterator[int]:
    """Yields the steps done at every redraw. With no `steps` there is no end."""
    draw = (lambda *progress: None) if silent else _draw
    began_s = last_s = time.monotonic()
    end = steps or math.inf
    throughput = gpus.throughput()
    while done < end:
        draw(int(done), steps, last_s - began_s, throughput)
        yield int(done)
        throughput = gpus.throughput()
        # Waking as a step completes dates each count exactly, however slow the steps are.
        goal = min(end, math.floor(done + throughput * _REDRAW_S))
        wait_s = (goal - done) / throughput if goal > done else _REDRAW_S
        time.sleep(max(0.0, last_s + wait_s - time.monotonic()))
        now_s = time.monotonic()
        done += throughput * (now_s - last_s)
        last_s = now_s
    draw(int(end), steps, last_s - began_s, throughput)


def train(gpus: Gpus, steps: int, silent: bool) -> None:
    saved = checkpoint.directory(".") / f"demo-steps-{os.environ['GOGH_JOB_ID']}"
    resumes = CHECKPOINTS_VARIABLE in os.environ and saved.exists()
    first = int(saved.read_text()) if resumes else 0
    print(f"Training {gpus.description}" + (f", from step {first}" if resumes else ""), flush=True)
    for done in _work(gpus, first, steps, silent):
        if checkpoint.should_stop():
            if gpus.is_first_part:
                with checkpoint.saving(saved) as draft:
                    draft.write_text(str(done))
            sys.exit(f"\nSaved at step {done}.")
    if resumes and gpus.is_first_part:
        saved.unlink(missing_ok=True)
    print(f"\nFinished {steps} steps.")


def serve(gpus: Gpus, host: str, port: int, silent: bool) -> None:
    """Works as if requests never ran out, and answers a GET with what it is."""
    from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self) -> None:
            self.send_response_only(200)
            self.send_header("Content-Type", "text/plain; charset=utf-8")
            self.end_headers()
            self.wfile.write(f"Replica {os.environ['GOGH_REPLICA']}: {gpus.description}\n".encode())

    threading.Thread(
        target=ThreadingHTTPServer((host, port), Handler).serve_forever, daemon=True
    ).start()
    print(f"Serving {gpus.description}, on port {port}", flush=True)
    for _ in _work(gpus, 0, None, silent):
        if checkpoint.should_stop():
            return


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m gogh_agent.demo_workload", description=__doc__)
    parser.add_argument("--model", required=True)
    parser.add_argument("--batch-size", type=int, default=0, help="0 for a model that has none")
    parser.add_argument("--steps", type=int, help="leave it out in a service")
    parser.add_argument("--host", default="127.0.0.1", help="where a service listens")
    parser.add_argument(
        "--loading-ms", type=float, default=0.0, help="one core's time to load a step's input"
    )
    parser.add_argument("--silent", action="store_true", help="print no progress")
    arguments = parser.parse_args()
    if not 0 <= arguments.loading_ms < math.inf:
        parser.error("--loading-ms must be 0 or more")
    workload = arguments.model, arguments.batch_size, arguments.loading_ms / 1000
    if arguments.steps is None and "GOGH_PORT" in os.environ:
        gpus = Gpus(*workload)
        serve(gpus, arguments.host, int(os.environ["GOGH_PORT"]), arguments.silent)
    elif arguments.steps is None or arguments.steps < 1:
        parser.error("--steps must be at least 1, unless the job is a service")
    else:
        train(Gpus(*workload), arguments.steps, arguments.silent)


if __name__ == "__main__":
    main()
