"""Progress bars and patterns in, speed samples out."""

import random

import pytest
from tqdm import tqdm


@pytest.mark.parametrize(
    ("step_s", "steps", "options", "throughput", "unit"),
    [
        (0.02, 400, {}, 50, "steps"),
        (0.02, 400, {"unit": "batch", "ascii": True, "postfix": "val_loss=0.3"}, 50, "steps"),
        (0.02, 400, {"total": None}, 50, "steps"),
        (40.0, 8, {"unit": "step"}, 1 / 40, "steps"),
        (0.02, 400, {"unit": "img", "unit_scale": True, "per_step": 256}, 12800, "img"),
        (0.02, 400, {"unit": " tokens", "total": None, "per_step": 10}, 500, "tokens"),
        (0.02, 400, {"label": "Epoch 3 | val loss 0.25"}, 50, "steps"),
    ],
)
def test_tqdm_bars_are_read(job, step_s, steps, options, throughput, unit):
    job.bar([step_s] * steps, **options)
    job.assert_speed(throughput, unit)


def test_speed_samples_close_after_three_seconds_and_then_grow(job):
    job.bar([0.25] * 400)
    assert [round(speed_sample.duration_s) for speed_sample in job.end()] == [3, 12, 48, 37]
    assert job.work == (400, 400)


def test_a_short_job_yields_a_speed_sample(job):
    job.bar([0.05] * 20)
    job.assert_speed(20)


def test_a_blink_yields_none(job):
    job.bar([0.05] * 6)
    assert job.end() == []


def test_warm_up_and_stalls_are_left_out(job):
    job.bar([9.0, 2.0, 0.5, 0.2, 0.1] + [0.02] * 500 + [30.0] + [0.02] * 500 + [0.7] + [0.02] * 99)
    job.assert_speed(50)


def test_a_slow_loaders_regular_waits_are_part_of_the_speed(job):
    job.bar(([0.1] * 7 + [1.3]) * 40)
    assert job.end()[-1].throughput == pytest.approx(4, rel=0.1)


def test_noise_does_not_bias_the_speed(job):
    noise = random.Random(0)
    job.bar([noise.uniform(0.05, 0.35) for _ in range(500)])
    assert job.end()[-1].throughput == pytest.approx(5, rel=0.05)


def test_downloads_data_loading_and_evaluation_are_left_out(job):
    job.bar([0.1] * 100, "model.bin", unit="B", unit_scale=True, per_step=10**6)
    job.bar([0.1] * 100, "Loading checkpoint shards")
    job.bar([0.1] * 100, "Map", unit=" examples")
    for epoch in (1, 2, 3):
        job.bar([0.05] * 50, f"Epoch {epoch}/3")
        job.bar([0.01] * 900, f"Epoch {epoch}/3 [val]")
    job.assert_speed(20)
    assert (job.work, job.totals) == ((150, 150), {150})


def test_the_inner_of_nested_bars_is_the_training_and_the_outer_gives_the_total(job):
    for epoch in range(4):
        job.print("\r" + tqdm.format_meter(epoch, 4, epoch * 4.0, prefix="Training") + "\n")
        job.bar([0.05] * 60)
        job.bar([0.01] * 90)
        job.print("\x1b[A")
    job.assert_speed(20)
    assert (job.work, job.totals) == ((240, 240), {240})


def test_lightning_is_read_and_one_epoch_is_not_taken_for_the_whole_job(job):
    job.bar([0.3] * 2, "Sanity Checking DataLoader 0")
    job.print("\rTraining: |          | 0/? [00:00<?, ?it/s]")
    job.print("\rTraining:   0%|          | 0/80 [00:00<?, ?it/s]")
    for epoch in range(2):
        job.bar([0.05] * 80, f"Epoch {epoch}", postfix="v_num=0")
        job.bar([0.01] * 300, "Validation DataLoader 0")
    job.assert_speed(20)
    assert (job.work, job.totals) == ((160, None), {None})


def test_the_trainers_unnamed_evaluation_bar_is_left_out(job):
    for done in range(301):
        job.print("\r" + tqdm.format_meter(done, 300, done / 8), after_s=0.125)
        if done % 100 == 50:
            job.print("\n{'loss': 0.5, 'epoch': 0.5}\n", after_s=0)
            job.bar([0.02] * 100)
    job.print("\n{'train_runtime': 43.5, 'train_steps_per_second': 6.9, 'epoch': 3.0}\n")
    job.assert_speed(8)
    assert job.work == (300, 300)


def test_the_trainers_summary_serves_where_it_drew_no_bar(job):
    job.print("{'train_runtime': 50.0, 'train_samples_per_second': 64.0, ", after_s=60)
    job.print("'train_steps_per_second': 8.0, 'train_loss': 0.4}\n")
    job.assert_speed(8)


@pytest.mark.parametrize(
    "line",
    [
        "\b\b\b\r{done:3}/100 [====>.........] - ETA: 3s - loss: 0.4",
        "\r\x1b[1m{done:3}/100\x1b[0m \x1b[32m━━\x1b[0m\x1b[37m━━\x1b[0m 3s 125ms/step - loss: 1",
        "\rEpoch 1/2 ━━━━━╸━━━━ {done}/100 0:00:03 • 0:00:04 8.00it/s v_num: 0",
    ],
)
def test_keras_and_rich_bars_are_read(job, line):
    for epoch in (1, 2):
        job.print(f"\nEpoch {epoch}/2\n", after_s=5)
        for done in range(1, 101):
            job.print(line.format(done=done), after_s=0.125)
    job.assert_speed(8)
    assert job.work == (200, 200)


def test_keras_with_one_line_an_epoch_is_read(job):
    for epoch in range(1, 6):
        job.print(f"Epoch {epoch}/5\n")
        job.print("400/400 - 4s - 10ms/step - loss: 0.3\n", after_s=4)
    job.assert_speed(100)
    assert job.work == (2000, 2000)


@pytest.mark.parametrize(
    ("pattern", "throughput", "work"),
    [
        (r"iter (?P<step>[\d,]+) of (?P<total>\d+)", 400, (4000, 5000)),
        (r"(?P<rate>[\d.]+) fps", 12.5, (None, None)),
        (r"at (\S+)", 12.5, (None, None)),
    ],
)
def test_a_jobs_own_pattern_wins_over_bars(job, pattern, throughput, work):
    job.listen(pattern)
    for tick in range(1, 41):
        line = f"\niter {tick * 100:,} of 5000 at 12.5 fps\n"
        job.print(line[:7], after_s=0.25)
        job.print(line[7:] + "\r" + tqdm.format_meter(tick, 40, tick / 4), after_s=0)
    job.assert_speed(throughput)
    assert job.work == work


def test_absurd_numbers_are_no_speed(job):
    job.listen(r"rate (\S+)")
    for value in ["nan", "inf", "-3", "0", "1e999", "9" * 400, "fast"] * 5:
        job.print(f"rate {value}\n", after_s=1)
    assert job.end() == []
