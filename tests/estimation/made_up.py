"""A small made-up cluster whose true speeds are known, and differ from the rules of thumb."""

import csv
import math
import random
from dataclasses import replace

from scheduler.catalog import Observation, Setting, Source, Workload

GAINS = {"old": 0.3, "middle": 1.0, "new": 2.5}
# Steps per second at batch size 32 on the middle card, and how hard the model loads a GPU.
MODELS = {"vision": (4.0, 1.0), "speech": (20.0, 0.7), "ranking": (90.0, 0.3), "text": (9.0, 0.85)}
WORKLOADS = [Workload(model, size) for model in MODELS for size in (16, 32, 64)]


def true_speed(setting):
    speed, load = MODELS[setting.workload.model]
    speed *= (32 / setting.workload.batch_size) ** 0.8 * GAINS[setting.gpu_type] ** load
    if setting.partner:
        speed /= 1 + load * MODELS[setting.partner.model][1]
    return speed


def true_power_w(setting):
    return 60 + 120 * MODELS[setting.workload.model][1] * GAINS[setting.gpu_type] ** 0.3


def catalog(without=(), pairs=True):
    noise = random.Random(1)
    jobs = [job for job in WORKLOADS if job not in without]
    partners = [None, *jobs] if pairs else [None]
    settings = [
        Setting(job, gpu, partner=other) for job in jobs for gpu in GAINS for other in partners
    ]
    return [
        Observation(
            setting,
            true_speed(setting) * math.exp(noise.gauss(0, 0.01)),
            power_w=None if setting.partner else true_power_w(setting),
        )
        for setting in settings
    ]


def measured(setting, throughput, **more):
    return Observation(setting, throughput, source=Source.MEASURED, **more)


def write_csv(path, rows):
    with path.open("w", newline="") as stream:
        writer = csv.writer(stream)
        writer.writerow(["model", "batch_size", "gpu_type", "throughput"])
        for row in rows:
            job = row.setting.workload
            writer.writerow([job.model, job.batch_size, row.setting.gpu_type, row.throughput])
    return str(path)


def in_project(scope, rows):
    return [
        replace(
            row, setting=replace(row.setting, workload=replace(row.setting.workload, scope=scope))
        )
        for row in rows
    ]


def nonsense(scope):
    """Speeds, watts and traffic that have nothing to do with the card, the size or each other."""
    chance = random.Random(0)
    return [
        measured(
            Setting(Workload(f"junk-{number}", size, scope), gpu_type),
            10 ** chance.uniform(0, 1.3),
            power_w=chance.uniform(20, 400),
            traffic_gb_s=10 ** chance.uniform(0, 3),
        )
        for number in range(12)
        for size in (16, 32, 64)
        for gpu_type in ("old", "middle", "new", "v100", "p100", "a40")
    ]
