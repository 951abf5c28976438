"""Checks a job's measured speed against its label.

The job may turn out to be another workload, or show that an argument does or does not matter.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from scheduler.catalog import Observation, Workload
from scheduler.identity.agreement import ALIKE, disagrees, distance
from scheduler.identity.labels import Family, as_in_job, label_of, not_yet_known
from scheduler.identity.relevance import Relevance, relevance

MOST_RUNS = 400
# An argument does not matter once this many other values of it have run alike.
_SIBLINGS_THAT_PROVE = 2


class Run(NamedTuple):
    """A measurement of a job alone on its GPUs. `arguments` is None where they are not known."""

    job_id: int
    arguments: Mapping[str, str] | None
    row: Observation


class Verdict(NamedTuple):
    """The workload that the measurement is of, and its family with anything newly learnt."""

    workload: Workload
    family: Family


def recognise(family: Family, run: Run, earlier: Sequence[Run]) -> Verdict:
    """`earlier` are the family's `MOST_RUNS` at that batch size, newest first."""
    others = [each for each in earlier if each.job_id != run.job_id]
    workload = run.row.setting.workload
    label = label_of(workload)
    peers = [each for each in others if each.row.setting.workload == workload]
    if disagrees(run.row, (each.row for each in peers)):
        if learnt := _suspect_arguments(family, run, peers):
            return _relabelled(family, run, learnt)
        return Verdict(_most_alike(run, others, label) or as_in_job(label, run.job_id), family)
    if workload == not_yet_known(label):
        return Verdict(_most_alike(run, others, label) or as_in_job(label, run.job_id), family)
    is_on_its_own = workload == as_in_job(label, run.job_id) and not peers
    if is_on_its_own and _most_alike(run, others, label) == label:
        return Verdict(label, family)  # It was only slow to get going.
    if workload == label and not peers and (learnt := _irrelevant_arguments(family, run, others)):
        return _relabelled(family, run, learnt)
    return Verdict(workload, family)


def _relabelled(family: Family, run: Run, learnt: Mapping[str, bool]) -> Verdict:
    updated = replace(family, lessons={**family.lessons, **learnt})
    return Verdict(updated.label(run.arguments or {}, run.row.setting.workload.batch_size), updated)


def _most_alike(run: Run, others: Sequence[Run], label: Workload) -> Workload | None:
    """The closest in speed, among the workloads that jobs with this label turned out to be."""
    rows: dict[Workload, list[Observation]] = defaultdict(list)
    for each in others:
        rows[each.row.setting.workload].append(each.row)
    alike = [
        (found, workload)
        for workload, own in rows.items()
        if label_of(workload) == label
        and (found := distance(run.row, own)) is not None
        and found < ALIKE
    ]
    return min(alike)[1] if alike else None


def _suspect_arguments(family: Family, run: Run, peers: Sequence[Run]) -> dict[str, bool]:
    """Ignored arguments that must matter: any learnt not to, else the only one that differs."""
    known = [each.arguments for each in peers if each.arguments is not None]
    if run.arguments is None or not known:
        return {}
    apart = set.intersection(*(_differences(run.arguments, each) for each in known))
    if learnt := [key for key in apart if family.lessons.get(key) is False]:
        return dict.fromkeys(learnt, True)
    # One that varied among the others without effect, as a run's name does, is no suspect.
    suspects = [key for key in apart if len({each.get(key) for each in known}) == 1]
    if len(suspects) == 1 and suspects[0] in run.arguments:
        return {suspects[0]: True}
    return {}


def _irrelevant_arguments(family: Family, run: Run, others: Sequence[Run]) -> dict[str, bool]:
    """The arguments in which it differs from other variants that all ran at its speed."""
    if run.arguments is None:
        return {}
    own = family.relevant(run.arguments)
    siblings: dict[Workload, list[Run]] = defaultdict(list)
    for each in others:
        if each.arguments is not None:
            siblings[each.row.setting.workload].append(each)
    distances: dict[frozenset[str], list[float]] = defaultdict(list)
    for runs in siblings.values():
        if (found := distance(run.row, (each.row for each in runs))) is not None:
            theirs = family.relevant(runs[0].arguments or {})
            distances[frozenset(_differences(own, theirs))].append(found)
    return {
        key: False
        for keys, found in distances.items()
        if len(found) >= _SIBLINGS_THAT_PROVE
        and max(found) < ALIKE
        and all(relevance(key, "") is not Relevance.ALWAYS for key in keys)
        for key in keys
    }


def _differences(one: Mapping[str, str], other: Mapping[str, str]) -> set[str]:
    return {key for key, _ in one.items() ^ other.items()}
