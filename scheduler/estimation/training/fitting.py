"""Trains a model on the Catalog, and decides whether it should replace the serving one."""

import hashlib
import random
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from statistics import fmean

from scheduler.catalog import Observation, Setting, Workload
from scheduler.estimation.data.catalog_index import SITE, CatalogIndex, family_of, seen_from
from scheduler.estimation.estimator import Estimator
from scheduler.estimation.model import Model, starting_model
from scheduler.estimation.networks import Stage
from scheduler.estimation.training.examples import make_examples, training_episodes
from scheduler.estimation.training.holdout import Shown, distinct_cells, trial
from scheduler.estimation.training.kernel_fitting import fit_kernels
from scheduler.estimation.training.network_training import train_networks

MOST_TRAINING_CELLS = 12_000
FEWEST_ROWS_FOR_OWN_MODEL = 20
_FEWEST_HELD_OUT = 4
_MOST_HELD_OUT = 2_000
# One absurd row must not decide a promotion.
_LARGEST_ERROR = 2.0


@dataclass(frozen=True, slots=True)
class Retraining:
    """The errors are mean relative ones on the same held-out rows, or None if those were too few.

    With no serving model, `serving_error` is that of the starting model.
    """

    model: Model
    error: float | None
    serving_error: float | None
    held_out_rows: int
    promoted: bool


def train(observations: Sequence[Observation], seed: int = 0, start: Model | None = None) -> Model:
    """Fine-tune `start`, by default the starting model, into one model of all these rows."""
    start = start or starting_model()
    seed %= 2**32
    cells = _bounded(distinct_cells(observations), random.Random(seed))
    pooled = [_pooled(row) for row in cells]
    hashes = frozenset(_setting_hash(row.setting) for row in cells)
    model = replace(fit_kernels(CatalogIndex(pooled, start.laws), start, seed), trained_on=hashes)
    examples = make_examples(model, training_episodes(pooled, seed))
    networks, chosen = train_networks(examples, start, seed)
    return replace(model, networks=networks, p1=chosen[Stage.P1], p2=chosen[Stage.P2])


def train_apart(observations: Sequence[Observation], seed: int = 0) -> Model:
    """The site's model from its rows, and each project's from those and its own.

    Any job can print any speed, so no project's rows may shape the model that serves another.
    """
    rows_of: dict[str, list[Observation]] = defaultdict(list)
    for row in observations:
        rows_of[row.setting.workload.scope].append(row)
    of_site = rows_of.pop(SITE, [])
    projects = {
        scope: train(of_site + own, seed)
        for scope, own in rows_of.items()
        if len(own) >= min(FEWEST_ROWS_FOR_OWN_MODEL, len(of_site) / 10)
    }
    return replace(train(of_site, seed), projects=projects)


def retrain(
    observations: Sequence[Observation], serving: Model | None, seed: int = 0
) -> Retraining:
    """Train a challenger, and compare the two on settings that neither was trained on."""
    cells = distinct_cells(observations)
    seen = serving.trained_on if serving else frozenset()
    shown, asked = _hold_out(cells, seen, random.Random(seed))
    if len(asked) < _FEWEST_HELD_OUT:
        return Retraining(train(cells, seed), None, None, 0, promoted=False)
    held = {row.setting for row in shown + asked}
    rest = [row for row in cells if row.setting not in held]
    model = train(rest, seed)
    error, serving_error = (_error(each, rest, shown, asked) for each in (model, serving))
    return Retraining(model, error, serving_error, len(asked), promoted=error < serving_error)


def _hold_out(
    cells: list[Observation], seen: frozenset[int], rng: random.Random
) -> tuple[list[Observation], list[Observation]]:
    """Rows to show and rows to ask: a few whole workloads, and single cells of the others."""
    rows_of: dict[Workload, list[Observation]] = defaultdict(list)
    for row in cells:
        if row.throughput > 0:
            rows_of[row.setting.workload].append(row)
    fresh = {
        job: [row for row in rows if _setting_hash(row.setting) not in seen]
        for job, rows in rows_of.items()
    }
    # Half of the fresh rows stay, or the challenger would have nothing new to learn from.
    budget = min(sum(map(len, fresh.values())) // 2, len(cells) // 5, _MOST_HELD_OUT)
    shown: list[Observation] = []
    asked: list[Observation] = []
    spare: list[Observation] = []
    for job in rng.sample(list(rows_of), len(rows_of)):
        rows = rows_of[job]
        if len(fresh[job]) == len(rows) and len(asked) + len(rows) <= budget // 2:
            split = trial(rows, Shown.ALONE_ON_ONE, rng, rng.randrange(1000))
            if split.asked:
                shown, asked = shown + split.shown, asked + split.asked
                continue
        # A workload keeps one row, without which its unit of work would be a matter of luck.
        spare += rng.sample(fresh[job], min(len(fresh[job]), len(rows) - 1))
    return shown, asked + rng.sample(spare, min(len(spare), budget - len(asked)))


def _error(
    model: Model | None, rest: list[Observation], shown: list[Observation], asked: list[Observation]
) -> float:
    estimates = Estimator(model, rest + shown).estimate([row.setting for row in asked])
    return fmean(
        min(abs(estimate.throughput / row.throughput - 1), _LARGEST_ERROR)
        for estimate, row in zip(estimates, asked, strict=True)
    )


def _setting_hash(setting: Setting) -> int:
    """A hash of a setting that is the same in every process and release."""
    jobs = [job for job in (setting.workload, setting.partner) if job]
    names = [(job.name, job.batch_size, job.scope) for job in jobs]
    limit_w = float(setting.power_limit_w or 0)
    text = ascii((names, setting.gpu_type, setting.gpus, setting.spread, limit_w))
    return int.from_bytes(hashlib.blake2b(text.encode(), digest_size=7).digest())


def _bounded(cells: list[Observation], rng: random.Random) -> list[Observation]:
    """Whole families, chosen at random, up to the number of cells that training takes."""
    if len(cells) <= MOST_TRAINING_CELLS:
        return cells
    families = Counter(family_of(row.setting.workload) for row in cells)
    rank = {family: rng.random() for family in families}
    order = sorted(
        cells, key=lambda row: (rank[family_of(row.setting.workload)], row.setting.workload)
    )
    return order[:MOST_TRAINING_CELLS]


def _pooled(row: Observation) -> Observation:
    """For training alone, a project's workloads become families of the site's."""

    def renamed(workload: Workload) -> Workload:
        return replace(workload, model=f"{workload.model}\0{workload.scope}", scope="")

    setting = row.setting
    if not setting.workload.scope and not (setting.partner and setting.partner.scope):
        return row
    partner = setting.partner and seen_from(setting.workload.scope, setting.partner)
    workload, partner = (
        renamed(job) if job and job.scope else job for job in (setting.workload, partner)
    )
    assert workload is not None
    return replace(row, setting=replace(setting, workload=workload, partner=partner))
