"""Trains on a real GPU through the real agent, and checks what the agent measures.

    python benchmarks/real_gpu.py --out FOLDER

It compares metered energy with integrated power, speed from counters with speed from the log as a
loader starves the card, peak memory with torch's own figure, and the power of a shared card with
GOGH's model. It needs a checkout, Python 3.11, torch 2.5 or later and nvidia-ml-py. It uses one
free card, changes none of its settings, and ends within 8 minutes with whatever it has by then.
Exits with 1 if anything failed or was left out.
"""

import argparse
import json
import signal
import subprocess
import sys
import tempfile
import threading
import time
import traceback
from pathlib import Path
from typing import Any

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))
sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "agents"))

from benchmarks.real_gpu_run import card
from benchmarks.real_gpu_run.agent import Agent
from benchmarks.real_gpu_run.card import RunError
from benchmarks.real_gpu_run.results import Results, as_text
from benchmarks.real_gpu_run.trials import MOST_START_UP_S, TRAINING, TRIALS, Runner

DEADLINE_S = 480.0
# Of that, for stopping the jobs and the agent, even if neither answers.
CLOSING_S = 20.0


def describe_torch() -> dict[str, Any]:
    """From another process, so that this one never holds the card."""
    command = [sys.executable, TRAINING]
    done = subprocess.run(command, capture_output=True, text=True, timeout=MOST_START_UP_S)
    if done.returncode:
        last_line = done.stderr.strip().rpartition("\n")[2]
        raise RunError(f"torch cannot use a GPU: {last_line}")
    described: dict[str, Any] = json.loads(done.stdout.splitlines()[-1])
    return described


def save(results: Results, folder: Path) -> dict[str, Any]:
    document = results.document()
    draft = folder / f"real_gpu.{threading.get_ident()}.draft"
    draft.write_text(json.dumps(document, indent=1))
    draft.replace(folder / "real_gpu.json")
    return document


def measure(
    options: argparse.Namespace, agent: Agent, scratch: Path, results: Results, until_s: float
) -> None:
    results.reports = reports = agent.server.reports
    if not options.cpu:
        results.torch = describe_torch()
    if not agent.wait(lambda: len(reports) > 1, until_s):
        raise RunError("The agent sent no reports.")
    results.gpu = card.choose(reports[-2], reports[-1], results.torch.get("uuids"))
    runner = Runner(agent, results.gpu, scratch, options.seconds, options.cpu)
    results.runs, results.readings = runner.runs, runner.readings
    for jobs in TRIALS[: options.trials]:
        name = " + ".join(map(str, jobs))
        if reason := runner.why_not(jobs, until_s):
            results.notes.append(f"Left out {name}: {reason}.")
            continue
        print(f"On GPU {results.gpu.index}: {name}", file=sys.stderr)
        runner.run(jobs, until_s)
        save(results, options.out)


def run(options: argparse.Namespace, scratch: Path, results: Results) -> None:
    """The work has a thread of its own, since a call into a broken driver may never return."""
    allowed_s = options.deadline - CLOSING_S
    until_s = time.monotonic() + allowed_s
    agent = Agent(scratch, options.out / "agent.log")

    def work() -> None:
        try:
            measure(options, agent, scratch, results, until_s)
        except Exception as error:
            if not agent.is_closed:
                is_ours = isinstance(error, RunError)
                results.notes.append(str(error) if is_ours else traceback.format_exc())

    worker = threading.Thread(target=work, daemon=True)
    try:
        worker.start()
        worker.join(allowed_s)
        if worker.is_alive():
            results.notes.append("It was cut short at its deadline.")
    except KeyboardInterrupt:
        results.notes.append("It was interrupted.")
    finally:
        agent.close()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--out", type=Path, default=Path("real-gpu"), help="for real_gpu.json and agent.log"
    )
    parser.add_argument("--seconds", type=float, default=15, help="how long each job trains")
    parser.add_argument("--trials", type=int, default=len(TRIALS), help="run only the first N")
    parser.add_argument("--deadline", type=float, default=DEADLINE_S, help="in seconds")
    parser.add_argument(
        "--cpu", action="store_true", help="train tiny models on the CPU, to try this script"
    )
    options = parser.parse_args()
    if not (options.seconds > 0 and options.trials > 0 and options.deadline > CLOSING_S):
        parser.error(f"--seconds and --trials must be over 0, and --deadline over {CLOSING_S:g}")
    try:
        options.out.mkdir(parents=True, exist_ok=True)
        results = Results(options.cpu)
        save(results, options.out)
    except OSError as error:
        parser.error(f"cannot write to {options.out}: {error.strerror}")
    for number in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.default_int_handler)
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
        run(options, Path(scratch), results)
    document = save(results, options.out)
    print(as_text(document))
    sys.exit(bool(document["notes"]))


if __name__ == "__main__":
    main()
