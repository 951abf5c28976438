"""Of several counters, the training is taken, and a wrong choice is withdrawn."""

import json
import random

import pytest


def evaluate_as_the_trainer(job, steps, step_s, says_so=True):
    job.bar([step_s] * steps)
    if says_so:
        summary = {"eval_runtime": steps * step_s, "eval_steps_per_second": 1 / step_s}
        job.print(f"{ {'eval_loss': 0.7, **summary} }\n", after_s=0)


@pytest.mark.parametrize("says_so", [True, False])
@pytest.mark.parametrize(("steps", "step_s"), [(150, 0.04), (3000, 0.04), (30, 1.0)])
def test_an_evaluation_before_the_first_step_is_not_the_training(job, steps, step_s, says_so):
    job.draw(0, 90, 0)
    evaluate_as_the_trainer(job, steps, step_s, says_so)
    for done in range(1, 91):
        job.draw(done, 90, 0.125)
    job.assert_speed(8)
    assert job.work == (90, 90)
    assert job.withdrawals == (steps * step_s > 10)


def test_an_evaluation_is_withdrawn_even_if_no_training_follows(job):
    job.draw(0, 90, 0)
    evaluate_as_the_trainer(job, 600, 0.04)
    assert job.end() == []


@pytest.mark.parametrize(("steps", "step_s"), [(200, 0.1), (60, 0.1), (12, 2.0)])
def test_frequent_long_evaluations_are_left_out_whatever_their_length(job, steps, step_s):
    for done in range(61):
        job.draw(done, 60, 0.5)
        if done % 10 == 0:
            evaluate_as_the_trainer(job, steps, step_s)
    job.assert_speed(2)


@pytest.mark.parametrize(
    "train",
    [
        lambda job: job.bar([0.2] * 50),
        lambda job: job.bar([0.2] * 50, "Epoch 1"),
        lambda job: job.bar([0.2] * 900),
        lambda job: job.bar([0.2] * 900, postfix="loss=0.3"),
        lambda job: job.log("step {}", range(0, 60, 5), 1.0),
        lambda job: job.log("{} 0.25", range(60), 0.2),
    ],
)
def test_a_bare_loop_before_the_training_is_withdrawn(job, train):
    job.bar([0.005] * 2400)
    train(job)
    job.assert_speed(5)
    wrong = job.events[0].series
    assert [one.series for one in job.events if one.withdraws] == [wrong]
    assert all(one.steps > 5 for one in job.events if one.series == wrong and one.steps)


def test_a_short_and_very_fast_bare_loop_is_not_even_passed_on(job):
    job.bar([0.004] * 2000)
    job.bar([0.2] * 50)
    job.assert_speed(5)
    assert job.withdrawals == 0


def test_a_bare_loop_before_silent_work_is_withdrawn_while_the_job_runs(job):
    job.bar([0.02] * 300)
    job.now_s += 30
    job.listener.update()
    job.listener.finish = lambda: None
    assert job.end() == []
    assert job.withdrawals == 1


def test_a_bare_loop_after_an_hour_of_silent_work_is_not_taken(job):
    job.now_s += 3600
    job.bar([0.02] * 900)
    assert job.end() == []


@pytest.mark.parametrize("training", [{}, {"postfix": "loss=0.3"}])
@pytest.mark.parametrize("steps", [400, 100])
def test_a_bare_loop_after_the_training_leaves_it_standing(job, training, steps):
    job.bar([0.2] * 100, **training)
    job.bar([0.05] * steps)
    job.assert_speed(5)
    assert job.withdrawals == 0


@pytest.mark.parametrize(
    "train",
    [
        lambda job, steps, step_s: job.log("step {} loss 0.3", range(steps), step_s),
        lambda job, steps, step_s: job.log(f"iter {{}}/{steps} loss 0.3", range(steps), step_s),
        lambda job, steps, step_s: job.bar([step_s] * steps, "Training"),
        lambda job, steps, step_s: job.bar([step_s] * steps, postfix="loss=0.3"),
    ],
)
def test_trainings_in_turn_all_stand(job, train):
    for steps, step_s in [(60, 0.25), (150, 0.125), (60, 0.25)]:
        train(job, steps, step_s)
        job.now_s += 5
    job.end()
    assert job.withdrawals == 0
    seconds = {4: 0.0, 8: 0.0}
    for event in job.events:
        if event.steps:
            seconds[round(1 / event.step_s)] += event.duration_s
    assert seconds == pytest.approx({4: 30, 8: 18.75}, rel=0.05)


def test_two_trainers_in_turn_both_stand(job):
    for steps, step_s in [(80, 0.125), (40, 0.5)]:
        job.bar([step_s] * steps)
        summary = {"train_runtime": steps * step_s, "train_steps_per_second": 1 / step_s}
        job.print(f"{summary}\n")
    assert job.speeds() == [8, 2]


@pytest.mark.parametrize("lags", [(0, 3, 1, 2), (3, 2, 1, 0), (0, 0, 0, 0), (0, 1)])
@pytest.mark.parametrize("line", ["\r{}/40 [00:01<00:09, 2.0it/s]", "step {} loss 0.3\n"])
def test_ranks_that_are_some_steps_apart_count_once_over_several_epochs(job, lags, line):
    for step in range(3, 160):
        for lag in lags:
            job.print(line.format((step - lag) % 40 + 1), after_s=0.5 / len(lags))
    job.assert_speed(2, tolerance=0.03)


def test_ranks_that_take_turns_in_front_count_once(job):
    noise = random.Random(0)
    lines = [(step / 2 + noise.uniform(0, 0.4), step) for step in range(200) for _ in range(8)]
    for time_s, step in sorted(lines):
        job.print(f"step {step} loss 0.3\n", after_s=100 + time_s - job.now_s)
    job.assert_speed(2, tolerance=0.05)


def test_a_validation_bar_with_a_loss_and_no_name_is_left_out(job):
    for epoch in range(3):
        job.bar([0.1] * 100, f"Epoch {epoch}", postfix="loss=0.3")
        job.bar([0.03] * 120, f"Epoch {epoch}", postfix="loss=0.4")
    job.assert_speed(10)


def test_a_log_is_not_displaced_by_the_bare_bars_of_its_evaluations(job):
    for start in range(0, 1500, 300):
        job.log("iter {}: loss 0.3", range(start + 50, start + 350, 50), 5.0)
        job.bar([0.02] * 200)
    job.assert_speed(10)


def test_an_evaluation_after_every_line_is_taken_out_of_its_time(job):
    for step in range(100, 1000, 100):
        job.print(f"step {step} loss 0.3\n", after_s=10)
        job.bar([0.02] * 200, "Validating")
    job.assert_speed(10)


def test_a_download_beside_the_training_costs_it_no_time(job):
    for tenth in range(400):
        job.draw(tenth, 400, 0.1, "Downloading the next shard")
        if tenth % 10 == 0:
            job.print(f"\nstep {tenth // 10} loss 0.3\n", after_s=0)
    job.assert_speed(1)


def test_the_rare_line_of_an_evaluation_does_not_displace_the_frequent_one(job):
    for step in range(400):
        if step % 40 == 0:
            job.print(f"step {step}: train loss 0.3, val loss 0.4\n", after_s=6)
        job.print(f"iter {step}: loss 0.3\n", after_s=0.1)
    job.assert_speed(10)


def test_an_optimizers_step_displaces_the_batches_on_its_line(job):
    for batch in range(400):
        job.print(f"iter {batch} step {batch // 8} loss 0.3\n", after_s=0.125)
    job.assert_speed(1)


def test_steps_displace_the_bar_of_their_epochs(job):
    for epoch in range(8):
        job.draw(epoch, 8, 0, "Training")
        job.log("\nstep {} loss 0.3", range(100 * epoch, 100 * epoch + 100, 10), 0.5)
    job.assert_speed(20)


def test_epochs_are_the_speed_where_the_only_bar_is_a_short_bare_one(job):
    for epoch in range(12):
        job.now_s += 8
        job.bar([0.02] * 100)
        job.print(f"Epoch {epoch}: loss 0.3\n", after_s=0)
    job.assert_speed(0.1, "epochs")


def test_a_bare_bar_that_fills_its_epochs_is_the_speed(job):
    for epoch in range(12):
        job.bar([0.05] * 100)
        job.print(f"Epoch {epoch}: loss 0.3\n", after_s=1)
    job.assert_speed(20)
    assert job.withdrawals == 0


def test_hooks_displace_a_log_and_each_event_names_its_source(job):
    job.log("step {} loss 0.3", range(10), 0.5)
    for step in range(10, 40):
        job.log("step {} loss 0.3", [step], 0.5)
        message = {"pid": 7, "time_s": job.now_s, "steps": 3 * step}
        job.listener.feed_hooks(json.dumps(message).encode() + b"\n")
    job.assert_speed(6)
    assert {(one.series, one.source) for one in job.events} == {(0, "output"), (1, "hook")}
