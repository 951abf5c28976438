"""What a node should be running, and how much of what it sent is stored."""

from collections.abc import Collection

from django.db.models import Q
from django.utils import timezone
from django.utils.crypto import salted_hmac

from gogh_common.protocol import (
    Acknowledgement,
    ArrayTask,
    Assignment,
    Checkpointing,
    DesiredState,
    Gang,
    Origin,
    Script,
    Signal,
    SignalTarget,
    Stdin,
    TimeWarning,
    TunnelRequest,
)
from gogh_web.accounts import job_credentials
from gogh_web.agent_api.pace import Pace
from gogh_web.cluster.features import Features
from gogh_web.cluster.models import Gpu, Node
from gogh_web.cluster.placement_rules import PlacementRules, Where
from gogh_web.infra import rows
from gogh_web.jobs import idleness, output_paths, tunnels
from gogh_web.jobs.models import Attempt, Job, Part, Tunnel
from scheduler.lifecycle import EndReason

# After any other ending, a command may have run though its start was never reported.
_CAN_PRECEDE_A_START = (
    EndReason.LAUNCH_FAILED,
    EndReason.COULD_NOT_START,
    EndReason.MOVED,
    EndReason.EVICTED,
    EndReason.REQUEUED,
)


def desired_state_for(
    node: Node,
    gpus: Collection[Gpu],
    hosted: Collection[Part],
    reported_keys: list[str],
    pace: Pace,
) -> DesiredState:
    """`node.revision` was read before the parts, so no change can hide behind it."""
    wanted = [part for part in hosted if _should_run(part)]
    for detail in ("user", "project", "array", "script"):
        rows.attach([part.attempt.job for part in wanted], detail)
    uuids = {gpu.pk: gpu.uuid for gpu in gpus}
    has_choices = any("," in part.attempt.job.partition for part in wanted)
    rules = PlacementRules(lambda: Features([node], gpus)) if has_choices else None
    known = {part.attempt.key: part for part in hosted}
    running = [part.attempt for part in wanted]
    return DesiredState(
        revision=node.revision,
        assignments=[
            _assignment(
                part, [uuids[claim.gpu_id] for claim in rows.attached(part, "claims")], rules
            )
            for part in wanted
        ],
        receipts=[_receipt(key, known.get(key)) for key in reported_keys],
        report_interval_s=pace.report_interval_s,
        output_interval_s=pace.output_interval_s,
        figures_due_in_s=pace.figures_due_in_s(gpus, running, timezone.now()),
        tunnels=[_tunnel_request(tunnel, node) for tunnel in tunnels.awaiting(node)],
    )


def _tunnel_request(tunnel: Tunnel, node: Node) -> TunnelRequest:
    attempt = tunnel.part.attempt
    job = attempt.job
    where = Assignment(
        key=attempt.key,
        job_id=job.pk,
        command=[],
        gpu_uuids=[],
        cpus=0,
        directory=job.directory,
        user=job.user.unix_name,
        as_agent=job.user_id == node.first_admin_id,
    )
    return TunnelRequest(tunnels.ticket(tunnel.key, tunnels.NODE), where, tunnel.is_for_files)


def _should_run(part: Part) -> bool:
    """A job stays while it saves its checkpoint, as does a replica that is being drained."""
    attempt = part.attempt
    is_live = part.ended_at is None and attempt.ended_at is None
    return is_live and (not attempt.stop_reason or _is_vacating(attempt) or _is_draining(attempt))


def _is_vacating(attempt: Attempt) -> bool:
    is_requeued = attempt.stop_reason == EndReason.REQUEUED and attempt.job.checkpointable
    return is_requeued or attempt.stop_reason == EndReason.MOVED


def _is_draining(attempt: Attempt) -> bool:
    """One that was never listed has no requests to finish."""
    return attempt.stop_reason == EndReason.RETIRED and attempt.serving_since is not None


def _assignment(part: Part, gpu_uuids: list[str], rules: PlacementRules | None) -> Assignment:
    attempt = part.attempt
    job = attempt.job
    return Assignment(
        key=attempt.key,
        job_id=job.pk,
        command=job.command,
        gpu_uuids=gpu_uuids,
        cpus=part.cpus,
        directory=job.directory,
        environment=_environment(job),
        time_limit_s=attempt.time_limit_s,
        stop_grace_s=job.stop_grace_s,
        progress_pattern=job.progress_pattern,
        attempt=attempt.number,
        power_limit_w=attempt.power_limit_w,
        gang=_gang(part) if job.max_nodes > 1 else None,
        checkpointing=_checkpointing(job) if job.checkpointable else None,
        vacate=_is_vacating(attempt),
        service=job.service,
        replica=attempt.replica,
        memory_gb=part.memory_gb or None,
        memory_limit_gb=job.memory_gb,
        storage_mb_s=part.storage_mb_s,
        profile=attempt.asked_to_profile,
        user=job.user.unix_name,
        as_agent=job.user_id == part.node.first_admin_id,
        name=job.name,
        project=job.project.name,
        script=Script(job.script_path, job.script.text) if job.script else None,
        output=output_paths.path_for(job.output, part),
        error=output_paths.path_for(job.error, part),
        shared_files=output_paths.shared_by_tasks(part),
        time_warning=_time_warning(job) if job.warning_signal else None,
        array=_array_task(job),
        slurm=job.slurm,
        restarts=_restarts(attempt) if job.slurm else None,
        total_work=job.total_work,
        health_path=job.health_path,
        drain_s=job.drain_s if _is_draining(attempt) else None,
        partition=_partition(attempt, rules),
        credential=job_credentials.issue(attempt.key, part.node_id),
        signals=_signals(part),
        stdin=Stdin(job.stdin) if job.stdin and part.rank == 0 else None,
        interactive=job.interactive,
        notice=idleness.notice(attempt),
        image=job.image,
        mounts=job.mounts,
        snapshot=f"job {job.pk} of {job.submitted_at.isoformat()}" if job.snapshot_id else "",
        origin=_origin(job) if job.origin else None,
    )


def _origin(job: Job) -> Origin:
    """A variable that its owner has set is never left out."""
    inherited = [name for name in job.origin["variables"] if name not in job.explicit_variables]
    return Origin(job.origin["directory"], job.origin["system"], inherited)


def _partition(attempt: Attempt, rules: PlacementRules | None) -> str:
    """Of several, the first that it runs in. The `rules` know only this node."""
    names = attempt.job.partition.split(",")
    for name in names if rules else ():
        spans = rules and rules.spans(Where(name, (name,) if name in rules.partitions else ()))
        types = {"", *(place.gpu_type for span in spans or () for place in span)}
        if spans is None or (spans and attempt.gpu_type in types):
            return name
    return names[0]


def _signals(part: Part) -> list[Signal]:
    """A batch script's shell is on its first node alone."""
    has_command = part.rank == 0 or not part.attempt.job.slurm
    sent = (Signal(name, SignalTarget(to)) for name, to in part.attempt.signals)
    return [each for each in sent if has_command or each.to != SignalTarget.COMMAND]


def _restarts(attempt: Attempt) -> int:
    if attempt.number == 1:
        return 0
    never_ran = Q(started_at=None) & (Q(go=False) | Q(end_reason__in=_CAN_PRECEDE_A_START))
    earlier = attempt.job.attempts.filter(number__lt=attempt.number, replica=attempt.replica)
    return earlier.exclude(never_ran).count()


def _environment(job: Job) -> dict[str, str]:
    if job.array_id is None:
        return job.variables
    return job.variables | {
        "GOGH_ARRAY_ID": str(job.array_id),
        "GOGH_ARRAY_INDEX": str(job.array_index),
    }


def _time_warning(job: Job) -> TimeWarning:
    return TimeWarning(job.warning_signal, job.warning_s, SignalTarget(job.warning_to))


def _array_task(job: Job) -> ArrayTask | None:
    array = job.array
    if array is None or job.array_index is None:
        return None
    return ArrayTask(array.pk, job.array_index, array.count, array.first, array.last)


def _gang(part: Part) -> Gang | None:
    attempt = part.attempt
    parts = list(attempt.parts.select_related("node"))
    if len(parts) == 1:
        return None
    addresses = _addresses([each.node for each in parts])
    return Gang(
        rank=part.rank,
        nodes=len(parts),
        master_address=addresses[0],
        master_port=parts[0].port,
        go=attempt.go,
        addresses=addresses,
        secret=salted_hmac("gang", attempt.key, algorithm="sha256").hexdigest(),
        hostnames=[each.node.hostname for each in parts],
    )


def _addresses(nodes: list[Node]) -> list[str]:
    """An agent beside the server may know only its loopback address, which others cannot use."""
    are_apart = not all(_is_loopback(node.reachable_at) for node in nodes)
    return [
        node.hostname if are_apart and _is_loopback(node.reachable_at) else node.reachable_at
        for node in nodes
    ]


def _is_loopback(address: str) -> bool:
    return address in ("localhost", "::1") or address.startswith("127.")


def _checkpointing(job: Job) -> Checkpointing:
    return Checkpointing(job.checkpoint_path, job.checkpoint_signal, job.checkpoint_grace_s)


def _receipt(key: str, part: Part | None) -> Acknowledgement:
    if part is None:
        # Not this node's, as after a restored backup: it is to be stopped and forgotten.
        return Acknowledgement(key, log_offset=0, speed_samples=0, complete=True)
    complete = part.ended_at is not None and part.log_end >= part.log_size
    return Acknowledgement(key, part.log_end, part.speed_samples, complete, part.programs)
