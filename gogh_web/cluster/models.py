"""The site, its nodes and their GPUs, as the agents last reported them."""

from datetime import datetime, timedelta
from enum import StrEnum

from django.conf import settings
from django.db import models, transaction
from django.utils import timezone

from gogh_common.protocol import ONLY_OBSERVING, EnforcementMethod
from gogh_web.accounts.models import User, plain_name
from gogh_web.accounts.secrets import digest_of, new_secret
from gogh_web.cluster import node_sets  # noqa: F401  Django finds its models through this module.
from gogh_web.infra import rows
from scheduler.hardware import usual_idle_power_w
from scheduler.hosts.shares import Share

MISSED_REPORTS_UNTIL_SILENT = 6
LONGEST_REASON = 500


def silent_after() -> timedelta:
    return timedelta(seconds=max(10, MISSED_REPORTS_UNTIL_SILENT * settings.REPORT_INTERVAL_S))


class PowerState(StrEnum):
    """`gogh_web.agent_api.power.states` has the steps between them."""

    AWAKE = ""
    SUSPENDING = "suspending"
    ASLEEP = "asleep"
    WAKING = "waking"
    FAILED = "failed"  # to wake


# A node in one of these states is not expected to report.
DORMANT = (PowerState.SUSPENDING, PowerState.ASLEEP, PowerState.WAKING)


class Site(models.Model):
    """The one row of facts about the whole site.

    Its GPUs are all real or all simulated, as the first node decides, so that the two kinds of
    figure never meet in one Catalog or ledger. The web processes have been reachable without a
    break from `listening_since` to `listening_at`. The last to say so had the secret key that
    `key_mark` stands for.
    """

    simulated = models.BooleanField(null=True)
    listening_since = models.DateTimeField(null=True)
    listening_at = models.DateTimeField(null=True)
    key_mark = models.CharField(max_length=8, blank=True)

    @classmethod
    def get(cls) -> "Site":
        return rows.by_id(cls, [1]).get(1) or cls.objects.get_or_create(pk=1)[0]

    @classmethod
    def is_simulated(cls) -> bool:
        return bool(_simulated_site())

    @classmethod
    def admits(cls, simulated: bool) -> bool:
        """Whether GPUs of this kind may join. The first to ask settles the site's kind."""
        if (kind := cls.get().simulated) is not None:
            return kind == simulated
        cls.objects.filter(simulated=None).update(simulated=simulated)
        return cls.is_simulated() == simulated

    def listened_since(self, period_s: float) -> datetime | None:
        """When the latest such period began, if the server listened throughout."""
        if self.listening_at is None or self.listening_since is None:
            return None
        cutoff = self.listening_at - timedelta(seconds=period_s)
        return cutoff if self.listening_since <= cutoff else None


@rows.Fixed
def _simulated_site() -> models.QuerySet[Site, tuple[int]]:
    return Site.objects.filter(simulated=True).values_list("id")


class NodeQuerySet(models.QuerySet["Node"]):
    def current(self) -> "NodeQuerySet":
        """All but the retired. Those have no token, so they are never in service or metered."""
        return self.filter(retired_at=None)

    def in_service(self) -> "NodeQuerySet":
        """The nodes that the cluster has for jobs, whether or not they can take one just now."""
        return self.filter(observes=False, cpus__gt=0).exclude(token_digest="")


class Node(models.Model):
    """`revision` rises with its desired state. `state_id` and `sequence` are its last report's.

    It was `last_seen_at` by a report or a heartbeat, and its last report came at `figures_at`.
    The `_control` fields are its agent's `Enforcement`. `drained` is why an admin keeps new jobs
    off it, and one that `observes` has an agent that only meters. Its `problem` and its rest keep
    jobs with no GPU off it, as a GPU's do the others.
    `host_energy_problem` says why its host's energy is not metered, and is empty if it is.

    `lost_at` is when its silence was found to be too long, until it reports again. No part after
    `last_sent_part_id` has been in its desired state. It `has_new_token` until a report comes with
    that. Meanwhile a machine that had jobs goes on reporting with the `former_token_digest`.
    A retired node's token is set aside as `retired_token_digest`, in case it is restored.

    It has had its `power_state` from `power_since`, and the admin's command last ran for that at
    `power_command_at`. With a `power_problem` it sleeps no more. `use` is what its last report
    showed its machine to be doing, and nothing has kept it awake from `idle_since`. `wake_s` and
    `host_idle_w` are measured.
    """

    name = models.CharField(max_length=100, unique=True, validators=[plain_name])
    token_digest = models.CharField(max_length=64, blank=True, db_index=True)
    former_token_digest = models.CharField(max_length=64, blank=True)
    has_new_token = models.BooleanField(default=False)
    invitation_digest = models.CharField(max_length=64, blank=True)
    invitation_replaces = models.BooleanField(default=False)
    invitation_expires_at = models.DateTimeField(null=True)
    drained = models.CharField(max_length=LONGEST_REASON, blank=True)
    problem = models.CharField(max_length=500, blank=True)
    resting_until = models.DateTimeField(null=True)
    observes = models.BooleanField(default=False)
    hostname = models.CharField(max_length=255, blank=True)
    address = models.CharField(max_length=255, blank=True)
    agent_version = models.CharField(max_length=64, blank=True)
    cpus = models.PositiveIntegerField(default=0)
    memory_gb = models.FloatField(default=0)
    storage_mb_s = models.FloatField(null=True)
    cpu_control = models.CharField(max_length=16, default=EnforcementMethod.AFFINITY.value)
    memory_control = models.CharField(max_length=16, default=EnforcementMethod.NONE.value)
    storage_control = models.CharField(max_length=16, default=EnforcementMethod.NONE.value)
    enforcement_problem = models.CharField(max_length=500, blank=True)
    device_control = models.CharField(max_length=16, default=EnforcementMethod.NONE.value)
    device_problem = models.CharField(max_length=500, blank=True)
    host_energy_problem = models.CharField(max_length=500, default="its agent has not said yet")
    agent_account = models.CharField(max_length=64, blank=True)
    switches_users = models.BooleanField(default=False)
    allows_everyone = models.BooleanField(default=False)
    allowed_users = models.ManyToManyField(User, related_name="allowed_nodes", blank=True)
    first_admin = models.ForeignKey(User, models.SET_NULL, null=True, blank=True, related_name="+")
    state_id = models.CharField(max_length=64, blank=True)
    sequence = models.BigIntegerField(default=0)
    revision = models.BigIntegerField(default=0)
    last_seen_at = models.DateTimeField(null=True)
    figures_at = models.DateTimeField(null=True)
    lost_at = models.DateTimeField(null=True)
    last_sent_part_id = models.BigIntegerField(default=0)
    tunnel_asked_at = models.DateTimeField(null=True)
    container_runtime = models.CharField(max_length=100, blank=True)
    retired_at = models.DateTimeField(null=True)
    retired_token_digest = models.CharField(max_length=64, blank=True)

    power_state = models.CharField(max_length=16, blank=True)
    power_since = models.DateTimeField(default=timezone.now)
    power_command_at = models.DateTimeField(null=True)
    power_problem = models.CharField(max_length=100, blank=True)
    keeps_awake = models.BooleanField(default=False)
    use = models.CharField(max_length=200, blank=True)
    idle_since = models.DateTimeField(null=True)
    wake_s = models.FloatField(null=True)
    host_idle_w = models.FloatField(null=True)

    objects = NodeQuerySet.as_manager()

    def __str__(self) -> str:
        return self.name

    @classmethod
    def with_token(cls, secret: str) -> "Node | None":
        digest = [digest_of(secret)]
        found = rows.select(cls, digest, "token_digest")
        return next(iter(found or rows.select(cls, digest, "former_token_digest")), None)

    def issue_token(self) -> str:
        """A new token, which cannot be read again. The old one stops, unless jobs depend on it."""
        secret = new_secret("goghnode")
        if not self.has_new_token:
            self.former_token_digest = self.token_digest if self.running_job_ids() else ""
        self.token_digest, self.has_new_token = digest_of(secret), True
        self.save(update_fields=["token_digest", "former_token_digest", "has_new_token"])
        return secret

    def revoke_token(self) -> None:
        digests = [
            "token_digest",
            "former_token_digest",
            "retired_token_digest",
            "invitation_digest",
        ]
        for digest in digests:
            setattr(self, digest, "")
        self.power_state = PowerState.AWAKE  # nothing follows it any more
        self.save(update_fields=[*digests, "power_state"])

    def running_job_ids(self) -> list[int]:
        """The jobs that it was sent, and that are not known to have ended or been given up."""
        sent = models.Q(accepted=True) | models.Q(pk__lte=self.last_sent_part_id)
        live = self.parts.filter(sent, ended_at=None, attempt__ended_at=None)
        return sorted(set(live.values_list("attempt__job", flat=True)))

    @property
    def is_invited(self) -> bool:
        expires_at = self.invitation_expires_at
        return bool(self.invitation_digest and expires_at and timezone.now() < expires_at)

    @property
    def reachable_at(self) -> str:
        return self.address or self.hostname

    @property
    def whole(self) -> Share:
        return Share(self.cpus, self.memory_gb, self.storage_mb_s or 0.0)

    def is_reporting(self, now: datetime) -> bool:
        if self.last_seen_at is None or self.lost_at:
            return False
        return now - self.last_seen_at < silent_after()

    @property
    def status(self) -> str:
        if self.retired_at:
            return "retired"
        if not self.token_digest:
            return "invited" if self.invitation_digest else "revoked"
        if self.last_seen_at is None:
            return "new"
        if self.power_state in DORMANT:
            return "waking" if self.power_state == PowerState.WAKING else "asleep"
        return "online" if self.is_reporting(timezone.now()) else "silent"

    @property
    def is_in_service(self) -> bool:
        return bool(self.token_digest and self.cpus and not self.observes)

    @property
    def unavailable(self) -> str:
        """Why nothing new may start on it, or empty. One that sleeps can be woken for a job."""
        if (status := self.status) not in ("online", "asleep", "waking"):
            return "its node did not wake" if self.power_state else f"its node is {status}"
        told_at = self.power_command_at if self.power_state == PowerState.SUSPENDING else None
        if told_at and self.last_seen_at and self.last_seen_at > told_at + silent_after():
            return "its node was told to sleep, and may yet do so"
        return self.drained and f"its node is drained: {self.drained}"

    @classmethod
    def notify(cls, node_ids: list[int]) -> None:
        """End these nodes' long polls, once the present transaction is visible."""
        nodes = cls.objects.filter(pk__in=node_ids)
        transaction.on_commit(lambda: nodes.update(revision=models.F("revision") + 1), robust=True)


class GpuQuerySet(models.QuerySet["Gpu"]):
    def metered(self) -> "GpuQuerySet":
        return self.filter(present=True).exclude(node__token_digest="")

    def in_service(self) -> "GpuQuerySet":
        """The GPUs that the cluster has for jobs, whether or not they can take one just now."""
        return self.metered().filter(node__observes=False)

    def types(self) -> list[str]:
        return list(self.order_by("gpu_type").values_list("gpu_type", flat=True).distinct())


class Gpu(models.Model):
    """A null reading is unknown. The `booked_` fields are the agent's counters in the ledger.

    A `problem` lasts while its agent reports it, a rest until its time, and `drained` until an
    admin resumes the GPU. `fault_id` names the last hardware error that was acted on.

    Real foreign use keeps jobs off it, unless an admin has said that it `ignores_foreign_use`.

    It has been seen unused for `unused_s`, held by the attempt with the id `unused_by` or by none.
    That took `unused_mj`, up to the counter's `watched_mj`.
    """

    node = models.ForeignKey(Node, models.PROTECT, related_name="gpus")
    uuid = models.CharField(max_length=100)
    index = models.PositiveIntegerField()
    name = models.CharField(max_length=200)
    gpu_type = models.CharField(max_length=64)
    present = models.BooleanField(default=True)
    problem = models.CharField(max_length=500, blank=True)
    drained = models.CharField(max_length=LONGEST_REASON, blank=True)
    fault_id = models.CharField(max_length=64, blank=True)
    resting_until = models.DateTimeField(null=True)
    rest_reason = models.CharField(max_length=LONGEST_REASON, blank=True)
    foreign_processes = models.PositiveIntegerField(default=0)
    foreign_names = models.CharField(max_length=500, blank=True)
    foreign_memory_gb = models.FloatField(default=0)
    ignores_foreign_use = models.BooleanField(default=False)
    is_exclusive = models.BooleanField(default=False)
    nvlink_peers = models.JSONField(default=list)
    socket = models.PositiveIntegerField(null=True)
    memory_total_gb = models.FloatField(null=True)
    memory_used_gb = models.FloatField(null=True)
    utilization_percent = models.FloatField(null=True)
    temperature_c = models.FloatField(null=True)
    sm_clock_mhz = models.FloatField(null=True)
    max_sm_clock_mhz = models.FloatField(null=True)
    memory_clock_mhz = models.FloatField(null=True)
    memory_activity_percent = models.FloatField(null=True)
    traffic_gb_s = models.FloatField(null=True)
    throttled_by = models.CharField(max_length=200, blank=True)
    power_w = models.FloatField(null=True)
    power_limit_w = models.FloatField(null=True)
    default_power_limit_w = models.FloatField(null=True)
    min_power_limit_w = models.FloatField(null=True)
    power_limit_problem = models.CharField(max_length=500, blank=True)
    idle_power_w = models.FloatField(null=True)
    energy_method = models.CharField(max_length=16, default="unknown")

    booked_at = models.DateTimeField(null=True)
    booked_state_id = models.CharField(max_length=64, blank=True)
    booked_energy_mj = models.BigIntegerField(default=0)
    booked_idle_mj = models.BigIntegerField(default=0)
    booked_unmetered_s = models.FloatField(default=0)
    booked_accounts_mj = models.JSONField(default=dict)

    unused_by = models.BigIntegerField(null=True)
    unused_s = models.FloatField(default=0)
    unused_mj = models.BigIntegerField(default=0)
    watched_mj = models.BigIntegerField(null=True)

    objects = GpuQuerySet.as_manager()

    class Meta:
        ordering = ["node_id", "index"]
        constraints = [models.UniqueConstraint(fields=["node", "uuid"], name="gpu_once_per_node")]

    def __str__(self) -> str:
        return f"{self.node.name}:{self.index}"

    @property
    def takes_limits(self) -> bool:
        """Whether its agent may set its power limit."""
        return bool(self.min_power_limit_w and self.default_power_limit_w)

    @property
    def usable_memory_gb(self) -> float | None:
        """Its memory, less what a desktop holds. Real foreign use blocks it, and will end."""
        if self.memory_total_gb is None or self.is_blocked_by_foreign_use:
            return self.memory_total_gb
        return max(0.0, self.memory_total_gb - self.foreign_memory_gb)

    @property
    def is_blocked_by_foreign_use(self) -> bool:
        return self.foreign_processes > 0 and not self.ignores_foreign_use

    @property
    def expected_idle_power_w(self) -> float:
        return self.idle_power_w or usual_idle_power_w(self.gpu_type)

    @property
    def is_limited(self) -> bool:
        return 0 < (self.power_limit_w or 0) < (self.default_power_limit_w or 0)

    @property
    def throttle_reasons(self) -> list[str]:
        return self.throttled_by.split()

    @property
    def foreign_use(self) -> str:
        return "in use outside GOGH" + f" by {self.foreign_names}" * bool(self.foreign_names)

    @property
    def is_resting(self) -> bool:
        return self.resting_until is not None and timezone.now() < self.resting_until

    @property
    def unavailable(self) -> str:
        """Why nothing new may start on it, or empty."""
        if not self.present:
            return "the node no longer reports it"
        return (
            self.node.unavailable
            or self.own_trouble
            or (ONLY_OBSERVING if self.node.observes else "")
        )

    @property
    def own_trouble(self) -> str:
        """What keeps jobs off this GPU in particular, or empty."""
        causes = [
            self.drained and f"drained: {self.drained}",
            self.problem,
            self.rest_reason if self.is_resting else "",
            self.foreign_use if self.is_blocked_by_foreign_use and not self.node.observes else "",
        ]
        return "; ".join(filter(None, causes))
