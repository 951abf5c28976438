"""How well speed is read from logs, replayed on a made-up clock.

    python -m benchmarks.log_formats [CASES]

CASES is a folder with `lines.json` and `print_progress.py`, and perhaps `print_two_bars.py`.
"""

from __future__ import annotations

import argparse
import contextlib
import json
import runpy
import sys
import time
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from types import SimpleNamespace
from typing import NamedTuple
from unittest import mock

from benchmarks.logs import first_formats, printing, second_formats
from benchmarks.logs.replay import Replay, replaying
from gogh_common.protocol import SpeedSample

TOLERANCE = 0.05
CASE_SPEED = 5.0
CASE_BATCH_SIZE = 32
TWO_BARS_SPEED = 2.0
TWO_BARS_MODES = ("ranks", "eval-first", "eval-often", "yolo")


class Outcome(NamedTuple):
    name: str
    error: float | None
    has_speed: bool

    @property
    def verdict(self) -> str:
        if self.error is None:
            return "not read" if self.has_speed else "right"
        return "right" if self.has_speed and self.error <= TOLERANCE else "MISREAD"


def run_script(script: Path, *arguments: object) -> list[SpeedSample]:
    with replaying() as replay, _as_job(replay, [str(word) for word in (script, *arguments)]):
        runpy.run_path(str(script), run_name="__main__")
        return replay.end()


@contextlib.contextmanager
def _as_job(replay: Replay, command: list[str]) -> Iterator[None]:
    def sleep(duration_s: float) -> None:
        replay.now_s += duration_s

    output = SimpleNamespace(write=lambda text: replay.print(text, 0), flush=lambda: None)
    with (
        mock.patch.multiple(time, sleep=sleep, monotonic=lambda: replay.now_s),
        mock.patch.multiple(sys, argv=command, stdout=output),
    ):
        yield


def cases(folder: Path) -> Iterator[Outcome]:
    """A template with neither a step nor samples in it shows no steady progress."""
    lines = folder / "lines.json"
    for entry in json.loads(lines.read_text(encoding="utf-8-sig")):
        speed_samples = run_script(
            folder / "print_progress.py", lines, entry["program"], CASE_SPEED, 14
        )
        has_steps = "{step" in entry["template"]
        has_samples = "{samples}" in entry["template"] or "{samples:" in entry["template"]
        if has_steps:
            error = printing.error(speed_samples, CASE_SPEED, "steps")
        else:
            unit = next((one.unit for one in speed_samples if one.unit != "steps"), None)
            error = printing.error(speed_samples, CASE_SPEED * CASE_BATCH_SIZE, unit)
        yield Outcome(entry["program"], error, has_steps or has_samples)
    if (script := folder / "print_two_bars.py").exists():
        for mode in TWO_BARS_MODES:
            error = printing.error(run_script(script, mode), TWO_BARS_SPEED, "steps")
            yield Outcome(f"two bars: {mode}", error, True)


def worst_rhythm(log: printing.Format) -> Outcome:
    outcomes = []
    for rhythm in printing.RHYTHMS:
        with replaying() as replay:
            speed = printing.play(replay, log, rhythm)
            error = printing.error(replay.end(), speed, log.unit)
        outcome = Outcome(log.name, error, log.unit is not None)
        if outcome.verdict != "right":
            outcome = outcome._replace(name=f"{log.name} ({rhythm.name})")
        outcomes.append(outcome)
    order = ["right", "not read", "MISREAD"]
    return max(outcomes, key=lambda one: (order.index(one.verdict), one.error or 0.0))


def report(title: str, outcomes: list[Outcome]) -> bool:
    print(f"\n{title}")
    for one in outcomes:
        figure = "no figure" if one.error is None else f"{one.error:.1%}"
        print(f"  {one.name:60} {figure:>9}  {one.verdict}")
    counts = Counter(one.verdict for one in outcomes)
    worst = max((one.error or 0.0 for one in outcomes if one.verdict == "right"), default=0.0)
    print(
        f"  {counts['right']} of {len(outcomes)} right (at most {worst:.1%} off; "
        f"{sum(not one.has_speed for one in outcomes)} show no speed), "
        f"{counts['not read']} not read, {counts['MISREAD']} misread"
    )
    return counts["right"] == len(outcomes)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("cases", nargs="?", type=Path, help="a folder of cases")
    folder = parser.parse_args().cases
    if folder and not (folder / "lines.json").is_file():
        parser.error(f"{folder} has no lines.json")
    sets = {"Cases": list(cases(folder))} if folder else {}
    sets["First formats"] = [worst_rhythm(log) for log in first_formats.FORMATS]
    sets["Second formats"] = [worst_rhythm(log) for log in second_formats.FORMATS]
    passed = [report(title, outcomes) for title, outcomes in sets.items()]
    sys.exit(not all(passed))


if __name__ == "__main__":
    main()
