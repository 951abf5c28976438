"""How far quotes are from what then happens, with real commands on simulated GPUs.

    python -m benchmarks.quotes [--set tuning|held-out|alone] [--gpus v100=8,k80=2] [--runs 5]

Each command runs twice. Each later run is quoted just before it is submitted, and the last has
twice the work. Nothing declares its total work. The target is 10% in time and in energy.
The commands of the set `alone` run one at a time, which leaves cores free to profile them.
"""

import argparse
import contextlib
import io
import json
import shlex
import statistics
import sys
import tempfile
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime
from pathlib import Path
from typing import Any, NamedTuple

from tests.support.stack import FINAL_STATES, EmbeddedStack

TARGET = 0.1
PACED = Path(__file__).with_name("paced_job.py")
EXAMPLE = Path(__file__).parents[1] / "examples/train.py"
# Or two jobs would be quoted the same free GPU.
_ONE_AT_A_TIME = threading.Lock()

Request = dict[str, Any]
Kind = Callable[[int], Request]


class Trial(NamedTuple):
    """Errors are relative and signed. `inside` counts the two figures within their intervals."""

    kind: str
    is_doubled: bool
    foresaw_type: bool
    knew_type: bool
    time_error: float
    energy_error: float
    inside: int
    detail: str


def demo(model: str, batch_size: int, steps: int, *more: str) -> list[str]:
    options = ["--model", model, "--batch-size", str(batch_size), "--steps", str(steps), *more]
    return [sys.executable, "-m", "gogh_agent.demo_workload", *options]


def paced(options: str) -> list[str]:
    return [sys.executable, str(PACED), *options.split()]


def wrapped(command: Sequence[str]) -> list[str]:
    return ["sh", "-c", f"sleep 6; {shlex.join(command)}; sleep 3"]


def configured(folder: Path, times: int) -> Request:
    path, text = folder / "config.json", json.dumps({"epochs": 2 * times})
    path.write_text(text)
    command = paced(f"--style bar --config {path} --step-ms 80 --check-ms 1500")
    return {"command": command, "config_files": {str(path): text}}


def kinds(folder: Path) -> dict[str, dict[str, Kind]]:
    """By set. Each takes how many times the usual work to ask for."""
    tuning: dict[str, Kind] = {
        "steady steps": lambda times: {"command": demo("demo-vision", 64, 300 * times)},
        "start-up and a last save": lambda times: {
            "command": wrapped(demo("demo-language", 16, 250 * times))
        },
        "no progress, with counters": lambda times: {
            "command": demo("demo-speech", 64, 350 * times, "--silent")
        },
        "validation in each epoch": lambda times: {
            "command": paced(f"--style bar --epochs {3 * times} --check-ms 2500")
        },
        "no progress, no counters": lambda times: {
            "command": paced(f"--style quiet --epochs {3 * times} --start-ms 2000")
        },
    }
    held_out: dict[str, Kind] = {
        "two GPUs": lambda times: {"command": demo("demo-vision", 128, 350 * times), "gpus": 2},
        "a speed floor": lambda times: {
            "command": demo("demo-language", 32, 200 * times),
            "min_speed_share": 0.9,
        },
        "no progress, in a script": lambda times: {
            "command": wrapped(demo("demo-recommender", 2048, 700 * times, "--silent"))
        },
        "log lines, long start-up": lambda times: {
            "command": paced(f"--style log --epochs {2 * times} --start-ms 12000 --end-ms 3000")
        },
        "hooks, runs that differ by 5%": lambda times: {
            "command": paced(f"--style hook --epochs {3 * times} --check-ms 1000 --noise 5")
        },
        "epochs in a config file": lambda times: configured(folder, times),
    }
    alone = {name: tuning[name] for name in ("validation in each epoch", "steady steps")}
    alone["examples/train.py on the CPU"] = lambda times: {
        "command": [sys.executable, str(EXAMPLE), "--epochs", str(8 * times)]
    }
    return {"tuning": tuning, "held-out": held_out, "alone": alone}


def trials_of(stack: EmbeddedStack, name: str, kind: Kind, runs: int) -> list[Trial]:
    trials: list[Trial] = []
    gpu_types: set[str] = set()
    for number in range(1, runs + 1):
        request = kind(2 if number == runs else 1)
        with _ONE_AT_A_TIME:
            status, quote = stack.request("POST", "estimate/", request)
            assert status == 200, quote
            job_id = stack.submit(**request)
            if quote["starts_now"]:
                stack.wait_for_state(job_id, "running", *FINAL_STATES)
        job = stack.wait_for_state(job_id, timeout_s=600)
        assert job["state"] == "succeeded", stack.log(job["id"])
        if number > 2:
            trials.append(compared(name, number == runs, quote, job, gpu_types))
        gpu_types.add(job["attempts"][-1]["gpu_type"])
    return trials


def compared(
    name: str, is_doubled: bool, quote: Request, job: Request, earlier_types: set[str]
) -> Trial:
    """With the quote's first row, wherever the job then ran."""
    outlook, attempt = quote["gpu_types"][0], job["attempts"][-1]
    started_at, ended_at = (datetime.fromisoformat(job[end]) for end in ("started_at", "ended_at"))
    ran_s, used_kwh = (ended_at - started_at).total_seconds(), job["energy_j"] / 3.6e6
    pairs = [(outlook["duration_s"], ran_s), (outlook["energy_kwh"], used_kwh)]
    foresaw_type = outlook["gpu_type"] == attempt["gpu_type"]
    about = name, is_doubled, foresaw_type, outlook["gpu_type"] in earlier_types
    if not outlook["duration_s"]:
        return Trial(*about, -1.0, -1.0, 0, "no quote")
    time_error, energy_error = (span["expected"] / real - 1 for span, real in pairs)
    inside = sum(span["low"] <= real <= span["high"] for span, real in pairs)
    limits = [forecast["power_limit_w"] for forecast in attempt["forecasts"]]
    detail = (
        "{expected:.1f} s ({low:.1f} to {high:.1f})".format(**outlook["duration_s"])
        + f" on {outlook['gpu_type']} at {outlook['power_limit_w']}, {outlook['source']};"
        + (" " if quote["starts_now"] else " was to wait; ")
        + f"ran {ran_s:.1f} s on {attempt['gpu_type']} at {limits}"
    )
    return Trial(*about, time_error, energy_error, inside, detail)


def summary(trials: Sequence[Trial]) -> str:
    parts = [f"{len(trials)} quotes"]
    for figure in ("time", "energy"):
        errors = [abs(getattr(trial, f"{figure}_error")) for trial in trials]
        parts.append(
            f"{figure}: median {statistics.median(errors):.1%}, worst {max(errors):.1%}, "
            f"{sum(error <= TARGET for error in errors)} within {TARGET:.0%}"
        )
    inside = sum(trial.inside for trial in trials) / (2 * len(trials))
    foreseen = sum(trial.foresaw_type for trial in trials)
    return "; ".join([*parts, f"{inside:.0%} inside the 80% interval", f"{foreseen} right types"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--set", choices=["tuning", "held-out", "alone"], default="held-out")
    parser.add_argument("--gpus", default="v100=8,k80=2")
    parser.add_argument("--runs", type=int, default=5, choices=range(4, 21), metavar="4-20")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        chosen = kinds(Path(folder))[options.set]
        stack = EmbeddedStack(Path(folder, "home"), "--idle", "--gpus", options.gpus)
        pool = ThreadPoolExecutor(1 if options.set == "alone" else len(chosen))
        # The stack prints its logs as it stops.
        with contextlib.redirect_stdout(io.StringIO()), stack, pool:
            found = pool.map(
                lambda name: trials_of(stack, name, chosen[name], options.runs), chosen
            )
            trials = [trial for own in found for trial in own]
    for trial in trials:
        print(
            f"{trial.kind + ', doubled' * trial.is_doubled:40} time {trial.time_error:+6.1%}, "
            f"energy {trial.energy_error:+6.1%}, {trial.inside} of 2 inside: {trial.detail}"
        )
    print("The same work:", summary([trial for trial in trials if not trial.is_doubled]))
    print("Twice the work:", summary([trial for trial in trials if trial.is_doubled]))
    if new := [trial for trial in trials if not trial.knew_type]:
        print("Of all those, on a type that was new to the command:", summary(new))
        print("The others:", summary([trial for trial in trials if trial.knew_type]))


if __name__ == "__main__":
    main()
