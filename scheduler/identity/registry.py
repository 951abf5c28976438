"""Keeps in memory, for a simulation, what the live system keeps of families in its database."""

from collections import defaultdict, deque
from dataclasses import replace

from scheduler.catalog import Observation, Workload
from scheduler.identity.invocations import Invocation
from scheduler.identity.labels import (
    RECENT_JOBS,
    Family,
    family_of,
    is_predictable,
    label_of,
    not_yet_known,
)
from scheduler.identity.recognition import MOST_RUNS, Run, recognise


class Registry:
    """`revision` rises whenever `label` may have a new answer, so that waiting jobs ask again."""

    def __init__(self) -> None:
        self.revision = 0
        self._families: dict[tuple[str, str], Family] = {}
        self._runs: dict[tuple[str, str, int], deque[Run]] = defaultdict(
            lambda: deque(maxlen=MOST_RUNS)
        )
        self._outcomes: dict[Workload, dict[int, tuple[Workload, str]]] = defaultdict(dict)

    def label(self, invocation: Invocation, scope: str = "") -> Workload:
        """What a job is taken to be before it runs."""
        family = self._family(invocation, scope)
        return self._expected(family.label(family.arguments_of(invocation), invocation.batch_size))

    def recognise(self, job_id: int, invocation: Invocation, reading: Observation) -> Workload:
        """The job's workload after this reading, whose setting has the one assumed so far."""
        workload = reading.setting.workload
        if reading.setting.partner or not reading.throughput:
            return workload
        family = self._family(invocation, workload.scope)
        run = Run(job_id, family.arguments_of(invocation), reading)
        runs = self._runs[workload.scope, workload.model, workload.batch_size]
        workload, updated = recognise(family, run, runs)
        setting = replace(reading.setting, workload=workload)
        runs.appendleft(run._replace(row=replace(reading, setting=setting)))
        self._families[family.scope, family.model] = updated
        label = label_of(workload)
        before = self._expected(label)
        outcomes = self._outcomes[label] | {job_id: (workload, setting.gpu_type)}
        self._outcomes[label] = dict(sorted(outcomes.items(), reverse=True)[:RECENT_JOBS])
        self.revision += updated != family or self._expected(label) != before
        return workload

    def _expected(self, label: Workload) -> Workload:
        earlier = list(self._outcomes[label].values())
        if not is_predictable(earlier):
            return not_yet_known(label)
        return earlier[0][0] if earlier else label

    def _family(self, invocation: Invocation, scope: str) -> Family:
        own = [family for family in self._families.values() if family.scope == scope]
        family = family_of(invocation, own, scope)
        self._families[scope, family.model] = family
        return family
