"""Applies plan after plan to a snapshot. As on real nodes, stops and readings take a few rounds."""

from dataclasses import replace

from tests.allocation.scenes import gpus_of, plan_for, shares_of

ROUND_S = 30.0
LAG_ROUNDS = 3


def run_rounds(snapshot, rounds, speed_of=None, planner=plan_for):
    """The plans, and the last snapshot. `speed_of(job, is_shared)` is what a job really does."""
    plans, stopping_for, unchanged_for = [], {}, {}
    for _ in range(rounds):
        plans.append(plan := planner(snapshot))
        running = {(job.id, job.replica): job for job in snapshot.running}
        waiting = {job.id: job for job in snapshot.waiting}
        for change in plan.limits:
            key = change.job_id, change.replica
            limits = change.setting.power_limit_w, change.too_low_limit_w
            running[key] = replace(running[key], power_limit_w=limits[0], too_low_limit_w=limits[1])
            unchanged_for[key] = 0
        for change in plan.shares:
            key = change.job_id, change.replica
            running[key] = replace(running[key], shares=shares_of(change))
        for stop in plan.stops:
            key = stop.job_id, stop.replica
            group = None if stop.shares_no_more else running[key].sharing_group
            running[key] = replace(
                running[key], stopping=True, destination=stop.destination, sharing_group=group
            )
            stopping_for[key] = LAG_ROUNDS
        for start in plan.starts:
            job = (
                waiting[start.job_id]
                if waiting[start.job_id].service
                else waiting.pop(start.job_id)
            )
            running[job.id, start.replica] = replace(
                job,
                gpu_ids=tuple(gpus_of(start)),
                replica=start.replica,
                power_limit_w=start.setting.power_limit_w,
                started_s=snapshot.now_s,
                destination=(),
                shares=shares_of(start),
            )
            unchanged_for[job.id, start.replica] = 0
        for key, job in list(running.items()):
            unchanged_for[key] = unchanged_for.get(key, 0) + 1
            if job.stopping:
                stopping_for[key] = stopping_for.get(key, LAG_ROUNDS) - 1
            if job.stopping and not stopping_for[key]:
                del running[key]
                waiting.setdefault(job.id, _requeued(job, snapshot.now_s))
            elif speed_of:
                is_shared = sum(other.gpu_ids == job.gpu_ids for other in running.values()) > 1
                is_read = unchanged_for[key] >= LAG_ROUNDS
                running[key] = replace(
                    job, throughput=speed_of(job, is_shared) if is_read else None
                )
        snapshot = replace(
            snapshot,
            now_s=snapshot.now_s + ROUND_S,
            waiting=tuple(waiting[job_id] for job_id in sorted(waiting)),
            running=tuple(running.values()),
        )
    return plans, snapshot


def _requeued(job, now_s):
    fresh = {"power_limit_w": None, "started_s": None, "throughput": None, "too_low_limit_w": 0.0}
    ran_s = job.ran_s + now_s - (now_s if job.started_s is None else job.started_s)
    return replace(job, gpu_ids=(), shares=(), stopping=False, ran_s=ran_s, **fresh)
