"""Prints a log in a given format, at a known speed and in several rhythms."""

from __future__ import annotations

import random
import time
from typing import NamedTuple

from benchmarks.logs.replay import Replay
from gogh_common.protocol import SpeedSample

BATCH_SIZE = 64
TOKENS_IN_A_STEP = 4096
_STEPS_IN_AN_EPOCH = 20


class Format(NamedTuple):
    """`line` is printed `every` so many steps. `unit` is None where no speed should be read."""

    name: str
    line: str
    every: int = 1
    unit: str | None = "steps"
    header: str = ""

    @property
    def units_in_a_step(self) -> float:
        if self.unit in ("samples", "timesteps", "frames"):
            return BATCH_SIZE
        return TOKENS_IN_A_STEP if self.unit == "tokens" else 1


class Rhythm(NamedTuple):
    """Each of the `ranks` prints every line, and they come through in groups of `burst`."""

    name: str
    line_s: float
    lines: int
    ranks: int = 1
    burst: int = 1


RHYTHMS = [
    Rhythm("5 lines a second", 0.2, 70),
    Rhythm("a line a minute", 61.0, 45),
    Rhythm("bursts", 0.3, 140, burst=7),
    Rhythm("4 ranks", 0.7, 70, ranks=4),
]


def play(replay: Replay, log: Format, rhythm: Rhythm) -> float:
    """Returns the true speed, in the format's unit. An epoch has 20 lines."""
    noise, began_s, held = random.Random(0), replay.now_s, ""
    rate = log.every / rhythm.line_s
    if log.header:
        replay.print(log.header + "\n")
    for index in range(1, rhythm.lines + 1):
        line = log.line.format(**fields(index, log.every, rhythm, noise))
        held += line if line.startswith("\r") else line + "\n"
        if index % rhythm.burst == 0:
            for rank in range(rhythm.ranks):
                replay.now_s = began_s + (index + 0.1 * rank) * rhythm.line_s
                replay.print(held.replace("RANK", str(rank)), after_s=noise.uniform(0, 0.004))
            held = ""
    return rate * log.units_in_a_step


def error(speed_samples: list[SpeedSample], speed: float, unit: str | None) -> float | None:
    """That of the worst speed sample: infinite for a wrong unit, and None if nothing was read."""
    errors = [
        abs(one.throughput / speed - 1) if one.unit == unit else float("inf")
        for one in speed_samples
    ]
    return max(errors, default=None)


def fields(index: int, every: int, rhythm: Rhythm, noise: random.Random) -> dict[str, object]:
    step, elapsed_s, step_s = index * every, index * rhythm.line_s, rhythm.line_s / every
    epoch, lines_in_epoch = divmod(index - 1, _STEPS_IN_AN_EPOCH)
    batch, batches = (lines_in_epoch + 1) * every, _STEPS_IN_AN_EPOCH * every
    moment = time.gmtime(1_790_000_000 + elapsed_s)
    left_s = (rhythm.lines - index) * rhythm.line_s
    return {
        "step": step,
        "steps": rhythm.lines * every,
        "micro": 4 * step,
        "epoch": epoch + 1,
        "epoch0": epoch,
        "epochs": step / batches,
        "batch": batch,
        "batch0": batch - every,
        "batches": batches,
        "samples": BATCH_SIZE * step,
        "seen": BATCH_SIZE * (batch - every),
        "dataset": BATCH_SIZE * batches,
        "tokens": TOKENS_IN_A_STEP * step,
        "thousands": step / 1000,
        "percent": 100 * index / rhythm.lines,
        "loss": 2 / index**0.3 + noise.uniform(0, 0.1),
        "lr": 1e-6 * step,
        "any": noise.randrange(10, 900),
        "memory": 2000 + 8 * index,
        "rate": 1 / step_s,
        "step_s": step_s,
        "step_ms": 1000 * step_s,
        "elapsed_s": elapsed_s,
        "elapsed_ms": 1000 * elapsed_s,
        "elapsed": time.strftime("%H:%M:%S", time.gmtime(elapsed_s)),
        "left_s": left_s,
        "left": time.strftime("%H:%M:%S", time.gmtime(left_s)),
        "date": time.strftime("%Y-%m-%d", moment),
        "clock": time.strftime("%H:%M:%S", moment),
        "ms": noise.randrange(1000),
        "unix": 1_790_000_000 + elapsed_s,
        "id": f"{noise.getrandbits(64):016x}",
    }
