"""Counters are found in logs of any format, and other numbers are not taken for them."""

import random

import pytest

from benchmarks import log_formats
from benchmarks.logs import first_formats, second_formats


@pytest.mark.parametrize(
    "log", first_formats.FORMATS + second_formats.FORMATS, ids=lambda log: log.name
)
def test_a_format_gives_its_speed_and_unit_in_every_rhythm_or_none_if_it_has_none(log):
    outcome = log_formats.worst_rhythm(log)
    assert outcome.verdict == "right", outcome


@pytest.mark.parametrize(
    ("line", "work"),
    [
        ("Epoch [{epoch}/5] step [{batch}/100] loss 0.3", (300, 500)),
        ("Epoch [{epoch}/5] step [{step}/500] loss 0.3", (300, 500)),
        ("step {step}/500 loss 0.3", (300, 500)),
        ("Train: {epoch} [{batch}/100] loss 0.3", (300, None)),
        ("step {step} loss 0.3", (300, None)),
    ],
)
def test_the_work_is_that_of_the_whole_job(job, line, work):
    for step in range(10, 301, 10):
        epoch, batch = divmod(step - 1, 100)
        job.print(line.format(epoch=epoch + 1, batch=batch + 1, step=step) + "\n", after_s=1)
    job.assert_speed(10)
    assert job.work == work


@pytest.mark.parametrize(
    "line",
    [
        "INFO:test:step {} loss 0.3 lr 0.01",
        "dev-gpu7 iteration {} loss 0.3",
        '{{"eval": false, "warmup": false, "step": {}, "loss": 0.3}}',
        "step {} | 2.2 GB | 120 ms",
        "step {} loss nan",
        "[{}]\ttest-mlogloss:0.31",
        "{{'epoch': 0.1, 'global_step/max_steps': '{}/900'}}",
        "\ufeff第{}步 0.31",
        "{{" + "".join(f'"metric_{name}": 0.125, ' for name in range(300)) + '"step": {}}}',
    ],
    ids=lambda line: line[:30],
)
def test_the_words_around_a_counter_do_not_hide_it(job, line):
    job.log(line + "\r", range(0, 300, 10), 0.5)
    job.assert_speed(20)


def test_two_lines_an_epoch_are_enough(job):
    for _ in range(8):
        job.now_s += 2
        job.log("batch {} loss 0.3", [50, 100], 5.0)
    job.assert_speed(10)


def test_a_line_by_the_clock_with_an_uneven_count_is_read(job):
    job.log("step {} loss 0.3", [int(minute * 437.3) for minute in range(12)], 60.0)
    job.assert_speed(437.3 / 60)


def test_a_rounded_count_is_timed_over_enough_of_its_digits(job):
    job.log("step {:.1f}k loss 0.3", [line * 0.13 for line in range(300)], 1.0)
    job.assert_speed(130, tolerance=0.06)


def test_a_buffer_that_ends_in_the_middle_of_a_line_is_dated_by_its_last_line(job):
    text = "".join(f"step {step} loss 0.3\n" for step in range(10_000, 20_000))
    for start in range(0, len(text), 4096):
        piece = text[start : start + 4096]
        job.print(piece, after_s=len(piece) / len("step 10000 loss 0.3\n") / 50)
    job.assert_speed(50)


def test_a_counter_is_found_among_many_lines_that_never_recur(job):
    noise = random.Random(0)
    for step in range(0, 200, 10):
        for _ in range(100):
            name = "".join(noise.choices("abcdefgh", k=8))
            job.print(f"{noise.randrange(999)} 0.5 {name}\n", after_s=0.1)
        job.print(f"step {step} loss 0.3\n", after_s=0)
    job.assert_speed(1)


def test_a_resource_that_fills_up_is_no_counter(job):
    job.log("KV cache blocks used: {}/8192", range(0, 900, 10), 0.5)
    assert job.end() == []


def test_the_stages_of_a_pipeline_are_no_steps(job):
    for stage, name in enumerate(["unzip", "resize", "split", "embed", "cluster", "plot"]):
        job.print(f"Step {stage + 1}/6: {name}\n", after_s=5)
    assert job.end() == []


def test_the_trainers_lines_without_a_bar_count_epochs(job):
    job.log("{{'loss': '0.3', 'epoch': '{:.4g}'}}", [step / 730 for step in range(0, 900, 10)], 1.0)
    job.assert_speed(10 / 730, "epochs")


def test_the_trainers_summary_is_taken_without_its_evaluations(job):
    job.print("{'eval_runtime': 10.0, 'eval_steps_per_second': 30.0}\n", after_s=30)
    job.print("{'train_runtime': 50.0, 'train_steps_per_second': 8.0}\n", after_s=30)
    job.assert_speed(10)


def test_keras_with_one_line_an_epoch_is_timed_more_finely_than_it_prints(job):
    for epoch in range(1, 6):
        job.print(f"Epoch {epoch}/5\n")
        job.print("2000/2000 - 5s - 2ms/step - loss: 0.3\n", after_s=4.8)
    job.assert_speed(2000 / 4.8)
