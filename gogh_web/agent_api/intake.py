"""Takes in one report, in one transaction, and answers it with the node's desired state."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from datetime import datetime

from django.db import transaction
from django.utils import timezone

from gogh_common.protocol import AttemptReport, DesiredState, GpuReport, Report
from gogh_web.agent_api import attempts, hosted_parts, inventory, pace, resting, silence, trespass
from gogh_web.agent_api.desired_state import desired_state_for
from gogh_web.agent_api.power import states as power_states
from gogh_web.cluster import replacement, sleep
from gogh_web.cluster.models import Gpu, Node, Site
from gogh_web.energy import ledger
from gogh_web.energy.waste import unused_gpus
from gogh_web.infra import rows
from gogh_web.infra.report_bounds import storable
from gogh_web.jobs import logs, stints, transitions, usage
from gogh_web.jobs.models import GpuClaim, Part, Payer
from gogh_web.tasks import dispatch, registry


class ConflictError(Exception):
    """The report is well-formed, but does not belong with what the server has."""


@transaction.atomic
def receive(node_id: int, token_digest: str, report: Report) -> DesiredState:
    # Locking the node puts its reports, and any verdict that it is lost, in one order.
    (node,) = rows.select(Node, [node_id], lock=True)
    if token_digest == node.token_digest:
        node = replacement.node_for(node, report)
    elif (token_digest, report.state_id) != (node.former_token_digest, node.state_id):
        raise ConflictError(f"{node} has a newer token than this one.")
    now = timezone.now()
    _check_belongs(node, report, now)
    if report.state_id == node.state_id and report.sequence < node.sequence:
        # A late repeat, or an agent restored from a backup. Only the agent will go on from here.
        node.sequence = report.sequence
        node.save(update_fields=["sequence"])
    keys = [attempt.key for attempt in report.attempts]
    hosted, gpus = hosted_parts.locked(node, keys), rows.select(Gpu, [node.pk], "node_id")
    for gpu in gpus:
        gpu.node = node
    is_new = (report.state_id, report.sequence) != (node.state_id, node.sequence)
    site_pace = pace.current()
    if is_new and _take(node, gpus, hosted, report, now, site_pace.soonest_booking_s):
        hosted = hosted_parts.read_again(node, hosted)
    _note_sent(node, hosted)
    return desired_state_for(node, gpus, hosted, keys, site_pace)


def _note_sent(node: Node, hosted: list[Part]) -> None:
    latest_id = max((part.pk for part in hosted), default=0)
    if latest_id > node.last_sent_part_id:
        node.last_sent_part_id = latest_id
        node.save(update_fields=["last_sent_part_id"])


def _check_belongs(node: Node, report: Report, now: datetime) -> None:
    if report.gpus and not Site.admits(report.simulated):
        kinds = ("real", "simulated") if report.simulated else ("simulated", "real")
        raise ConflictError("This site's GPUs are {}, so {} ones cannot join it.".format(*kinds))
    if not node.is_reporting(now) or not node.state_id:
        return  # its agent may have new state, or state restored from a backup
    if report.state_id != node.state_id:
        raise ConflictError(f"Another agent is reporting as {node.name}; each needs its own token.")
    if report.sequence < node.sequence:
        raise ConflictError("This report is older than one that was already taken.")


def _take(
    node: Node,
    gpus: list[Gpu],
    hosted: list[Part],
    report: Report,
    now: datetime,
    booking_interval_s: float,
) -> bool:
    """Returns whether any attempt may have changed in a way that `hosted` does not show."""
    was_silent = not node.is_reporting(now)
    if was_silent:
        dispatch.request(registry.ALLOCATE)
        if node.last_seen_at and not node.power_state:
            silence.note_return(now)
    watched_s = 0.0 if was_silent else (now - (node.figures_at or now)).total_seconds()
    reported = {attempt.key: attempt for attempt in report.attempts}
    live = {part: reported.get(part.attempt.key) for part in hosted if part.ended_at is None}
    present = {part: reported[part.attempt.key] for part in hosted if part.attempt.key in reported}
    if report.state_id == node.state_id and report.sequence != node.sequence + 1:
        present = {part: _without_leap(part, said) for part, said in present.items()}
    changes = [
        transitions.reinstate(part, said)
        for part, said in present.items()
        if part.attempt.ended_at and part.ended_at is None
    ]

    # Most reports bring only figures, which are written together.
    edits, claims = rows.Edits(), [claim for part in live for claim in _claims_of(part)]
    edits.watch([node, *present, *(part.attempt for part in hosted), *claims])
    has_slept = power_states.note_report(node, now)
    inventory.update_node(node, report, now)
    for part in live:
        if part.attempt.unreachable_since:
            transitions.note_reachable(part.attempt, node)
    readings = inventory.update_gpus(node, gpus, report, edits)
    for gpu, reading in readings if has_slept else ():
        ledger.skip_sleep(gpu, reading)
    if was_silent:
        node.idle_since = None
    use = sleep.HAS_JOBS if live or report.attempts else storable(report.other_use, 200)
    sleep.note_use(node, [gpu for gpu, _ in readings], use, now)
    trespass.note(live, [gpu for gpu, _ in readings])
    unused = unused_gpus.note(readings, claims, max(0.0, watched_s))
    # An ending is booked at once, so that a finished job's energy is complete.
    ended = {part: said.ending for part, said in live.items() if said and said.ending}
    _book_gpus(readings, live, report.state_id, now, None if ended else booking_interval_s)
    _book_host(node, report, now, booking_interval_s)
    stints.note(live)
    logs.append({part: attempts.output_in(said) for part, said in present.items()})
    for part, said in present.items():
        attempts.take_figures(part, said, unused[part.attempt_id], now)
    _note_usage(live, readings, watched_s, now)
    edits.save()

    changes += [attempts.take_news(part, said, now) for part, said in live.items()]
    changes += [attempts.relieve_memory(gpu) for gpu, _ in readings]
    resting.judge_launches(node, ended, now)
    return any(changes)


def _without_leap(part: Part, said: AttemptReport) -> AttemptReport:
    """Its agent may go by a receipt that a restored database has forgotten. The next rewinds it."""
    return (
        replace(said, log_base64="", speed_samples=[]) if said.log_offset > part.log_end else said
    )


def _note_usage(
    live: dict[Part, AttemptReport | None],
    readings: Sequence[tuple[Gpu, GpuReport]],
    watched_s: float,
    now: datetime,
) -> None:
    by_id = {gpu.pk: reading for gpu, reading in readings}
    firsts = {part: said for part, said in live.items() if said and part.rank == 0}
    for part, said in firsts.items():
        own = [by_id[claim.gpu_id] for claim in _claims_of(part) if claim.gpu_id in by_id]
        usage.note(part.attempt, said, own, watched_s, now)
    usage.store_older(part.attempt for part in firsts)


def _book_gpus(
    readings: Sequence[tuple[Gpu, GpuReport]],
    live: dict[Part, AttemptReport | None],
    state_id: str,
    now: datetime,
    interval_s: float | None,
) -> None:
    if interval_s is not None:
        readings = [each for each in readings if ledger.is_due(each[0], now, interval_s)]
    if not readings:
        return
    entries, counters_mj = ledger.Entries(), _counters_mj([gpu for gpu, _ in readings], live)
    for gpu, reading in readings:
        ledger.book(entries, gpu, reading, counters_mj[gpu.pk], state_id, now)
    entries.save()


def _book_host(node: Node, report: Report, now: datetime, interval_s: float) -> None:
    """Each unmetered minute begins a new series, so that it is a gap and not a low draw."""
    host = report.host_energy
    # A node with no GPU may be in a simulated site, whose ledger takes no real figure.
    is_real = not report.simulated if report.gpus else Site.get().simulated is False
    if host and not host.problem and is_real:
        series = f"{report.state_id[:40]}/{int(host.unmetered_s // 60)}"
        ledger.book_host(node, host.energy_mj, series, now, interval_s)


def _counters_mj(
    gpus: Sequence[Gpu], live: dict[Part, AttemptReport | None]
) -> dict[int, dict[Payer, int]]:
    """By GPU id."""
    by_id = {gpu.pk: gpu for gpu in gpus}
    counters_mj: dict[int, dict[Payer, int]] = {gpu_id: {} for gpu_id in by_id}
    for part, said in live.items():
        payers: dict[int, Payer] = {claim.gpu_id: claim for claim in _claims_of(part)}
        for gpu in gpus if part.trespass_mj else ():
            if gpu.uuid in part.trespass_mj:
                payers[gpu.pk] = trespass.Trespass(part, gpu)
        for gpu_id, payer in payers.items():
            if said and gpu_id in by_id:
                counters_mj[gpu_id][payer] = said.energy_mj.get(by_id[gpu_id].uuid, 0)
    return counters_mj


def _claims_of(part: Part) -> Iterable[GpuClaim]:
    return rows.attached(part, "claims")
