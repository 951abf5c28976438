"""Whatever a job prints, the reader goes on, and its records keep their rules."""

import math
import random

import pytest

from benchmarks.logs import first_formats, printing, second_formats

LINES = [log.line for log in first_formats.FORMATS + second_formats.FORMATS]
LINES += [
    "\r{batch}/{batches} [00:01<00:09, 2.0it/s]",
    "\r{step}it [00:01, 2.0it/s]",
    "{batches}/{batches} - 4s - 10ms/step - loss: 0.3",
    "0/0 - 0s - 1ms/step",
    "{{'eval_runtime': 2.0, 'eval_steps_per_second': 10.0}}",
    "{{'train_runtime': 2.0, 'train_steps_per_second': 10.0}}",
]
DAMAGE = ["", "0", "9" * 400, "1e999", "1e-999", ".0", "k", "/", "²", "٣", "|", "#", "~", "\0", ","]


@pytest.mark.parametrize("seed", range(12))
def test_a_jumble_of_damaged_logs_gives_sane_events(job, seed):
    noise = random.Random(seed)
    for _ in range(25):
        lines, gap_s = noise.sample(LINES, noise.randint(1, 3)), noise.choice([0, 0.03, 0.4, 20])
        first = noise.choice([1, 1, 15])
        for index in range(first, first + noise.randint(1, 45)):
            fields = printing.fields(index, 1, printing.RHYTHMS[0], noise)
            text = noise.choice(lines).format(**fields)
            if noise.random() < 0.2:
                place = noise.randrange(len(text))
                text = text[:place] + noise.choice(DAMAGE) + text[place + noise.randrange(3) :]
            job.print(text + "\n", after_s=gap_s * noise.choice([0, 1, 1, 1, 3]))
    job.end()
    assert job.events
    withdrawn = set()
    for event in job.events:
        assert event.series >= 0 and event.series not in withdrawn
        assert 0 <= event.steps < math.inf and event.start_s <= event.end_s
        if event.withdraws:
            withdrawn.add(event.series)
