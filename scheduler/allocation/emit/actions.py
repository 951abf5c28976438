"""Writes tenancies and their limits down as a plan's starts and limit changes."""

from collections.abc import Mapping

from scheduler.allocation.costs.candidates import Menus
from scheduler.allocation.costs.pairs import was_seen_to_run
from scheduler.allocation.costs.power_curves import Ladder
from scheduler.allocation.costs.pricing import Pricing
from scheduler.allocation.emit.node_shares import Division
from scheduler.allocation.emit.start_reasons import headline, justification, limit_reason
from scheduler.allocation.model.plan import LimitChange, Start
from scheduler.allocation.model.snapshot import Job
from scheduler.allocation.state.gpu_assignments import Tenancy
from scheduler.allocation.state.power_limits import Cause, Choice, under_floor
from scheduler.catalog import Setting


class Orders:
    def __init__(self, choices: Mapping[Tenancy, Choice], division: Division, menus: Menus) -> None:
        self.starts: dict[Job, Start] = {}
        self.limits: list[LimitChange] = []
        self._division = division
        self._menu_of = division.tenants.menu_of
        self._menus = menus
        self._known: dict[tuple[Ladder, float | None, Cause, int], tuple[Setting, str, bool]] = {}
        for tenancy, choice in choices.items():
            for index, job in enumerate(tenancy.jobs):
                if not job.gpu_ids:
                    self.starts[job] = self._start(tenancy, choice, index)
                elif job.power_limit_w != choice.rung.limit_w:
                    self.limits.append(_limit_change(tenancy, choice, index, menus.pricing))

    def _start(self, tenancy: Tenancy, choice: Choice, index: int) -> Start:
        job, ladder, rung = tenancy.jobs[index], tenancy.ladder, choice.rung
        is_shared, pricing = len(tenancy.jobs) > 1, self._menus.pricing
        key = ladder, rung.limit_w, choice.cause, index
        if key not in self._known:
            own_menus = tuple(self._menu_of[each] for each in tenancy.jobs)
            self._known[key] = (
                _setting(tenancy, choice, index),
                justification(ladder, choice, index, own_menus, pricing),
                is_shared and was_seen_to_run(ladder),
            )
        setting, why, pair_was_seen = self._known[key]
        customer = ladder.customers[index]
        return Start(
            job_id=job.id,
            placements=self._division.placements(job),
            setting=setting,
            estimate=rung.estimates[index],
            reason=f"{headline(tenancy, index, rung.limit_w)} {why}",
            partner_job_id=tenancy.jobs[1 - index].id if is_shared else None,
            floor=customer.floor,
            best_effort=not rung.holds or customer.hurried or pricing.is_baseline,
            partner_estimate=rung.estimates[1 - index] if is_shared else None,
            partner_floor=ladder.customers[1 - index].floor if is_shared else 0.0,
            replica=job.replica,
            pair_was_seen=pair_was_seen,
            share_reason=self._division.reason(job),
        )


def _limit_change(tenancy: Tenancy, choice: Choice, index: int, pricing: Pricing) -> LimitChange:
    job, estimate = tenancy.jobs[index], choice.rung.estimates[index]
    setting = _setting(tenancy, choice, index)
    reason = limit_reason(tenancy, choice, index, pricing)
    too_low_w = tenancy.limit_w if index in under_floor(tenancy) else None
    too_low_w = max(too_low_w or 0.0, job.too_low_limit_w)
    return LimitChange(job.id, setting, estimate, reason, job.replica, too_low_w)


def _setting(tenancy: Tenancy, choice: Choice, index: int) -> Setting:
    slot, jobs = tenancy.ladder.slot, tenancy.jobs
    partner = jobs[1 - index].workload if len(jobs) > 1 else None
    workload, limit_w = jobs[index].workload, choice.rung.limit_w
    return Setting(workload, slot.card.gpu_type, slot.gpus, slot.nodes > 1, partner, limit_w)
