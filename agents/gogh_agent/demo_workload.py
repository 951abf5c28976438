"""A stand-in for a training job on simulated GPUs: it advances at the truth table's speed."""

from __future__ import annotations

import argparse
import math
import os
import sys
import time
from pathlib import Path

from gogh_agent import stored
from gogh_agent.attempt_folder import FOLDER_VARIABLE
from gogh_agent.devices.tenants import (
    Announcement,
    Tenant,
    Tenants,
    announcement_path,
    simulation_path,
)
from gogh_agent.devices.truth import Workload, read_for_model

_REDRAW_S = 0.2
_BAR_WIDTH = 20
_OUT_OF_MEMORY = "RuntimeError: CUDA out of memory (simulated)."


class Gpus:
    """The simulated GPUs of this job, and how fast it runs on them at the moment."""

    def __init__(self, model: str, batch_size: int) -> None:
        folder = os.environ.get(FOLDER_VARIABLE)
        if not folder or not simulation_path(Path(folder).parent.parent).exists():
            sys.exit("The demo workload runs only as a GOGH job on simulated GPUs.")
        self._folder = Path(folder)
        state_directory = self._folder.parent.parent
        cards, self._truth = read_for_model(simulation_path(state_directory), model)
        indices = [int(index) for index in os.environ["CUDA_VISIBLE_DEVICES"].split(",")]
        self._gpu_type = cards[indices[0]].gpu_type
        self._workload = Workload(model, batch_size, len(indices))
        self.description = (
            f"{model} (batch size {batch_size}) on {len(indices)} simulated {self._gpu_type}"
        )
        alone = self._truth.row(self._gpu_type, self._workload)
        if alone is None:
            sys.exit(f"The simulation's truth table has no row for {self.description}.")
        if alone.throughput == 0:
            sys.exit(f"{_OUT_OF_MEMORY} There is no room for {self.description}.")
        self._throughput_alone = alone.throughput
        self._tenants = Tenants(state_directory)
        self._began_s = time.monotonic()
        announcement = Announcement(self._workload, self._began_s, os.getpid())
        stored.save(announcement_path(self._folder), announcement, durable=False)

    def throughput(self) -> float:
        partners = self._partners()
        announcement = partners[0].announcement if len(partners) == 1 else None
        if announcement is not None:
            own = self._truth.row(self._gpu_type, self._workload, announcement.workload)
            theirs = self._truth.row(self._gpu_type, announcement.workload, self._workload)
            if any(row is not None and row.throughput == 0 for row in (own, theirs)):
                if announcement.time_s < self._began_s:
                    partner = announcement.workload.model
                    sys.exit(f"\n{_OUT_OF_MEMORY} There is no room beside {partner}.")
                return self._throughput_alone
            if own is not None:
                return own.throughput
        return self._throughput_alone / (1 + len(partners))

    def _partners(self) -> list[Tenant]:
        try:
            tenants = self._tenants.read()
        except FileNotFoundError:
            sys.exit("\nThe simulated GPUs are gone: the agent's state directory was removed.")
        others = [tenant for tenant in tenants if tenant.folder.path != self._folder]
        own = {gpu for tenant in tenants if tenant not in others for gpu in tenant.gpu_uuids}
        now_s = time.monotonic()
        return [other for other in others if own & set(other.gpu_uuids) and other.is_present(now_s)]


def _clock(seconds: float) -> str:
    minutes, seconds = divmod(int(seconds), 60)
    hours, minutes = divmod(minutes, 60)
    return f"{hours}:{minutes:02}:{seconds:02}" if hours else f"{minutes:02}:{seconds:02}"


def _draw(done: int, steps: int, elapsed_s: float, throughput: float) -> None:
    bar = ("█" * (_BAR_WIDTH * done // steps)).ljust(_BAR_WIDTH)
    speed = f"{throughput:5.2f}it/s" if throughput >= 1 else f"{1 / throughput:5.2f}s/it"
    times = f"{_clock(elapsed_s)}<{_clock((steps - done) / throughput)}"
    line = f"\rTraining: {100 * done // steps:3}%|{bar}| {done}/{steps} [{times}, {speed}]"
    os.write(sys.stderr.fileno(), line.encode())


def train(gpus: Gpus, steps: int) -> None:
    began_s = last_s = time.monotonic()
    done = 0.0
    throughput = gpus.throughput()
    while done < steps:
        _draw(int(done), steps, last_s - began_s, throughput)
        throughput = gpus.throughput()
        # Waking as a step completes dates each count exactly, however slow the steps are.
        goal = min(steps, math.floor(done + throughput * _REDRAW_S))
        wait_s = (goal - done) / throughput if goal > done else _REDRAW_S
        time.sleep(max(0.0, last_s + wait_s - time.monotonic()))
        now_s = time.monotonic()
        done += throughput * (now_s - last_s)
        last_s = now_s
    _draw(steps, steps, last_s - began_s, throughput)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m gogh_agent.demo_workload", description=__doc__)
    parser.add_argument("--model", required=True)
    parser.add_argument("--batch-size", type=int, default=0, help="0 for a model that has none")
    parser.add_argument("--steps", type=int, required=True)
    arguments = parser.parse_args()
    if arguments.steps < 1:
        parser.error("--steps must be at least 1")
    gpus = Gpus(arguments.model, arguments.batch_size)
    print(f"Training {gpus.description}", flush=True)
    train(gpus, arguments.steps)
    print(f"\nFinished {arguments.steps} steps.")


if __name__ == "__main__":
    main()
