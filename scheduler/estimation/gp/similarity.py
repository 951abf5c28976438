"""The ways in which two jobs, or two places, can be alike: the terms that a kernel weighs.

Each function takes two tables laid out by column, which broadcast to all pairs or to a diagonal.
They run on torch in training, for the gradients, and on NumPy otherwise, which is several times
quicker on tables this small.
"""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch

from scheduler.estimation.data.names import SIBLING_SIMILARITY, SIMILARITY_BY_WORDS
from scheduler.estimation.data.points import JobColumn as Job
from scheduler.estimation.data.points import PlaceColumn as Where

Array = Any  # a NumPy array or a torch tensor
Values = Mapping[str, Array]


def library(array: Array) -> Any:
    return torch if isinstance(array, torch.Tensor) else np


def job_terms(a: Array, b: Array, names: Array, variants: Array, lengths: Values) -> Array:
    """`names` and `variants` are the shares of words that the models and the variants share."""
    same, family = _equal(a, b, Job.WORKLOAD), _equal(a, b, Job.FAMILY)
    siblings = _equal(a, b, Job.MODEL) * (SIBLING_SIMILARITY + SIMILARITY_BY_WORDS * variants**2)
    batch_product = a[Job.BATCH] * b[Job.BATCH]
    any_batch = batch_product + (batch_product / lengths["any_batch"]) ** 2
    power = _rbf(a[Job.POWER] - b[Job.POWER], lengths["power"])
    terms = [
        same * 0 + 1,
        any_batch * _equal(a, b, Job.UNIT),
        _like_speed(a, b, lengths["speed"], same),
        _where_known(power, a[Job.HAS_POWER], b[Job.HAS_POWER], same),
        names**2,
        siblings + (1 - SIBLING_SIMILARITY - SIMILARITY_BY_WORDS) * family,
        family * batch_product,
        family * matern(a[Job.BATCH] - b[Job.BATCH], lengths["batch"]),
        same,
        _equal(a, b, Job.PROJECT_COPY) * (a[Job.PROJECT_COPY] > 0),
        _equal(a, b, Job.SCALE),
    ]
    return library(a).stack(terms)


def alone_terms(a: Array, b: Array, lengths: Values, learnt: Values) -> Array:
    same_gpu = _equal(a, b, Where.GPU)
    amplitudes = _amplitude(a, learnt) * _amplitude(b, learnt)
    # Centred on the Catalog's types, so that this term carries differences and not levels.
    shares = a[Where.CATALOG_SHARE], b[Where.CATALOG_SHARE]
    by_name = (same_gpu - library(a).minimum(*shares)) * amplitudes
    throttle = _growing(a[Where.THROTTLE], b[Where.THROTTLE], lengths["throttle"], power=1.5)
    count = _growing(a[Where.LOG_GPUS], b[Where.LOG_GPUS], lengths["count"], power=0.5)
    terms = [
        same_gpu * 0 + 1,
        _gpu_speed(a, learnt) * _gpu_speed(b, learnt) + a[Where.TENSOR_GAIN] * b[Where.TENSOR_GAIN],
        by_name,
        throttle,
        throttle * same_gpu * amplitudes,
        count,
        count * same_gpu * amplitudes,
        a[Where.SPREAD] * b[Where.SPREAD] * (0.5 + 0.25 * same_gpu + 0.25 * count),
    ]
    return library(a).stack(terms)


def weighted_sharing_terms(
    a: Array, b: Array, lengths: Values, learnt: Values, weights: Array
) -> Array:
    """For each job term, the weighted sum of the partner terms, on any GPUs and on the same."""
    exp = library(a).exp
    partners = _partner_terms(a, b, lengths)
    same_count = _equal(a, b, Where.LOG_GPUS) * _equal(a, b, Where.SPREAD)
    same_gpus = _equal(a, b, Where.GPU) * (0.5 + 0.5 * same_count)
    same_gpus = same_gpus * _amplitude(a, learnt) * _amplitude(b, learnt)
    on_any = mix(weights[:, : len(partners)], partners * (0.7 + 0.3 * same_count))
    # Cards share in different ways, so each type has its own mix of the terms.
    gpu = _learnt_gpu(a)
    own_partners = partners * same_gpus * exp(2 * learnt["gpu_partner_terms"][:, gpu])
    on_same = mix(weights[:, len(partners) :], own_partners)
    return on_any + on_same * exp(2 * learnt["gpu_job_terms"][:, gpu])


def _partner_terms(a: Array, b: Array, lengths: Values) -> Array:
    p, q = a[len(Where) :], b[len(Where) :]
    same, family = _equal(p, q, Job.WORKLOAD), _equal(p, q, Job.FAMILY)
    caused = _rbf(a[Where.SLOWDOWN_CAUSED] - b[Where.SLOWDOWN_CAUSED], lengths["caused"])
    suffered = _rbf(a[Where.SLOWDOWN_SUFFERED] - b[Where.SLOWDOWN_SUFFERED], lengths["suffered"])
    terms = [
        same * 0 + 1,
        _like_speed(p, q, lengths["partner_speed"], same),
        family,
        family * matern(p[Job.BATCH] - q[Job.BATCH], lengths["partner_batch"]),
        same,
        a[Where.SAME_FAMILY] * b[Where.SAME_FAMILY],
        _where_known(
            caused * suffered, a[Where.HAS_SHARING_FEATURES], b[Where.HAS_SHARING_FEATURES], same
        ),
    ]
    return library(a).stack(terms)


def mix(weights: Array, terms: Array) -> Array:
    return (weights @ terms.reshape(len(terms), -1)).reshape(len(weights), *terms.shape[1:])


def matern(gap: Array, length: Array) -> Array:
    distance = abs(gap) * (math.sqrt(3) / length)
    return (1 + distance) * library(gap).exp(-distance)


def _rbf(gap: Array, length: Array) -> Array:
    # The bound keeps clear of subnormal numbers, on which arithmetic is very slow.
    return library(gap).exp(-0.5 * ((gap / length) ** 2).clip(max=100))


def _growing(a: Array, b: Array, length: Array, power: float) -> Array:
    """Smooth curves that all start from zero."""
    return a**power * b**power * matern(a - b, length)


def _equal(a: Array, b: Array, column: int) -> Array:
    return library(a).asarray(a[column] == b[column], dtype=a.dtype)


def _like_speed(a: Array, b: Array, length: Array, same: Array) -> Array:
    similarity = _rbf(a[Job.SPEED] - b[Job.SPEED], length) * _equal(a, b, Job.UNIT)
    return _where_known(similarity, a[Job.HAS_SPEED], b[Job.HAS_SPEED], same)


def _where_known(similarity: Array, a_known: Array, b_known: Array, same: Array) -> Array:
    """A workload whose feature is unknown is similar only to itself."""
    return a_known * b_known * similarity + (1 - a_known) * (1 - b_known) * same


def _learnt_gpu(places: Array) -> Array:
    return library(places).asarray(places[Where.LEARNT_GPU], dtype=library(places).int64)


def _amplitude(places: Array, learnt: Values) -> Array:
    amplitude = library(places).exp(learnt["gpu_amplitudes"][_learnt_gpu(places)])
    return amplitude * (1 + 2 * places[Where.IS_UNKNOWN_GPU])


def _gpu_speed(places: Array, learnt: Values) -> Array:
    gpu, speeds = _learnt_gpu(places), learnt["gpu_speeds"]
    average = speeds[1:].sum() / max(len(speeds) - 1, 1)
    return places[Where.GPU_SPEED] + (speeds[gpu] - average) * (gpu > 0)
