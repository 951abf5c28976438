"""The routes under /api/v1/nodes/."""

from collections import defaultdict
from collections.abc import Sequence
from operator import attrgetter
from typing import Any

from django.db.models import prefetch_related_objects
from drf_spectacular.utils import extend_schema
from rest_framework import serializers
from rest_framework.decorators import action
from rest_framework.exceptions import NotFound
from rest_framework.request import Request
from rest_framework.response import Response

from gogh_common.protocol import EnforcementMethod, Throttle
from gogh_web.accounts.models import User
from gogh_web.api.authentication import IsAdmin, user_of
from gogh_web.api.housekeeping import Retirable
from gogh_web.api.records import serializer_for
from gogh_web.cluster import access, sleep, wording
from gogh_web.cluster.membership import Membership
from gogh_web.cluster.models import LONGEST_REASON, Gpu, Node
from gogh_web.infra import rows
from gogh_web.infra.client_file import site_url
from gogh_web.infra.serializing import QuickModelSerializer
from gogh_web.jobs.models import HELD_SEAT, GpuClaim, Part
from gogh_web.jobs.request_fields import Strict
from gogh_web.operations import invitations, node_admin, node_sleep
from gogh_web.operations.housekeeping import nodes as node_housekeeping
from scheduler.errors import InputError

CONTROLS = [control.value for control in EnforcementMethod]


class GpuSerializer(QuickModelSerializer):
    """A null reading is unknown. `unavailable` says why no job may start on it, if none may.

    `min_power_limit_w` is given only if GOGH may set its limit; else `power_limit_problem` is why.
    `traffic_gb_s` is `memory_activity_percent` of the memory's bandwidth at its present clock.

    The processes outside GOGH hold about `foreign_memory_gb`, and `foreign_names` has the chief.
    One that `is_exclusive` admits one process at a time.
    """

    unavailable = serializers.CharField()
    jobs = serializers.ListField(child=serializers.IntegerField(), read_only=True)
    throttle_reasons = serializers.ListField(
        child=serializers.ChoiceField([reason.value for reason in Throttle])
    )

    class Meta:
        model = Gpu
        fields = [
            "index",
            "uuid",
            "name",
            "gpu_type",
            "unavailable",
            "drained",
            "jobs",
            "memory_total_gb",
            "memory_used_gb",
            "foreign_memory_gb",
            "foreign_names",
            "ignores_foreign_use",
            "is_exclusive",
            "utilization_percent",
            "temperature_c",
            "sm_clock_mhz",
            "max_sm_clock_mhz",
            "memory_clock_mhz",
            "memory_activity_percent",
            "traffic_gb_s",
            "throttle_reasons",
            "power_w",
            "power_limit_w",
            "default_power_limit_w",
            "min_power_limit_w",
            "power_limit_problem",
            "energy_method",
        ]


class EnforcementSerializer(serializers.Serializer):
    """How the node holds jobs to their shares. `problem` says why not all by cgroups.

    With `devices` a job can open only its own GPUs. Otherwise `devices_problem` says why not.
    """

    cpus = serializers.ChoiceField(CONTROLS, source="cpu_control")
    memory = serializers.ChoiceField(CONTROLS, source="memory_control")
    storage = serializers.ChoiceField(CONTROLS, source="storage_control")
    problem = serializers.CharField(source="enforcement_problem")
    devices = serializers.ChoiceField(CONTROLS, source="device_control")
    devices_problem = serializers.CharField(source="device_problem")


class GivenShareSerializer(QuickModelSerializer):
    job = serializers.IntegerField(source="job_id")

    class Meta:
        model = Part
        fields = ["job", "cpus", "memory_gb", "storage_mb_s"]


class AccessSerializer(serializers.Serializer):
    """Whose jobs the node runs, and as whom. Only admins get the `users` allowed by name."""

    summary = serializers.SerializerMethodField()
    open_to_you = serializers.BooleanField()
    agent_account = serializers.CharField()
    switches_users = serializers.BooleanField()
    everyone = serializers.BooleanField(source="allows_everyone")
    users = serializers.SerializerMethodField()

    def get_summary(self, node: Node) -> str:
        return wording.access_sentence(node, for_admin=self._is_for_admin())

    def get_users(self, node: Node) -> list[str] | None:
        return sorted(map(str, node.allowed_users.all())) if self._is_for_admin() else None

    def _is_for_admin(self) -> bool:
        return user_of(self.context["request"]).is_superuser


class NodeSerializer(QuickModelSerializer):
    """`drained` is why it takes no new job, if an admin said so. It is `empty` if it holds none.

    `host_energy_problem` says why its processors and memory are not metered, if they are not.
    `trouble` is why it takes no job without GPUs just now, if something has gone wrong on it.
    Its `features` are those of any of its GPUs, and those that admins have given it.
    Jobs with an image go only to a node with a `container_runtime`.

    `kept_awake_by` is why it would not sleep just now. Its `power_problem` is how it has failed to
    sleep or to wake, and `wake_s` is how long it last took to wake.
    """

    status = serializers.ChoiceField(
        ["invited", "new", "online", "asleep", "waking", "silent", "revoked", "retired"]
    )
    empty = serializers.SerializerMethodField()
    trouble = serializers.SerializerMethodField()
    kept_awake_by = serializers.SerializerMethodField()
    features = serializers.ListField(child=serializers.CharField())
    partitions = serializers.ListField(child=serializers.CharField())
    access = AccessSerializer(source="*")
    enforcement = EnforcementSerializer(source="*")
    shares = GivenShareSerializer(source="live_parts", many=True)
    gpus = GpuSerializer(source="present_gpus", many=True)

    class Meta:
        model = Node
        fields = [
            "name",
            "status",
            "drained",
            "trouble",
            "keeps_awake",
            "kept_awake_by",
            "power_problem",
            "wake_s",
            "empty",
            "observes",
            "features",
            "partitions",
            "access",
            "hostname",
            "address",
            "agent_version",
            "container_runtime",
            "last_seen_at",
            "cpus",
            "memory_gb",
            "storage_mb_s",
            "enforcement",
            "host_energy_problem",
            "shares",
            "gpus",
        ]

    def get_trouble(self, node: Node) -> str:
        return node_admin.trouble_of(node)

    def get_kept_awake_by(self, node: Any) -> str:
        return sleep.kept_awake_by(node, node.present_gpus)

    def get_empty(self, node: Any) -> bool:
        return not node.live_parts


class ResumeRequest(Strict):
    gpu = serializers.IntegerField(
        default=None, allow_null=True, help_text="One GPU's index. By default, the whole node."
    )


class DrainRequest(ResumeRequest):
    reason = serializers.CharField(
        max_length=LONGEST_REASON, default="", help_text="Shown to every user. A drain needs one."
    )
    down = serializers.BooleanField(
        default=False,
        help_text="Declare that nothing runs on this silent node, so that its jobs run again.",
    )


class ForeignUseRequest(ResumeRequest):
    ignore = serializers.BooleanField(default=True, help_text="False has jobs wait again.")


class KeepAwakeRequest(Strict):
    keep = serializers.BooleanField(default=True, help_text="False lets it sleep again.")


class AllowRequest(Strict):
    """Either `users` or `everyone`."""

    users = serializers.ListField(child=serializers.CharField(), default=list)
    everyone = serializers.BooleanField(default=False)


class InviteRequest(Strict):
    hours = serializers.IntegerField(
        default=invitations.DEFAULT_HOURS, min_value=1, max_value=invitations.MOST_HOURS
    )
    observe = serializers.BooleanField(default=False, help_text="For an agent that only meters.")
    replace = serializers.BooleanField(
        default=False, help_text="The name is a live node's, whose machine is being replaced."
    )


InvitationSerializer = serializer_for(invitations.Invitation)


def _attach_details(nodes: Sequence[Any], viewer: User) -> None:
    node_ids = [node.pk for node in nodes]
    rules, jobs, parts = access.by_node(nodes), defaultdict(list), defaultdict(list)
    held = GpuClaim.objects.filter(HELD_SEAT, gpu__node__in=node_ids)
    for gpu_id, job_id in held.values_list("gpu", "part__attempt__job"):
        jobs[gpu_id].append(job_id)
    live = Part.objects.filter(ended_at=None, node__in=node_ids).order_by()
    job_ids = dict(live.values_list("pk", "attempt__job"))
    for part in rows.select(Part, job_ids):
        vars(part)["job_id"] = job_ids[part.pk]
        parts[part.node_id].append(part)
    rows.attach(nodes, "gpus")
    rows.attach(nodes, "first_admin")
    prefetch_related_objects(nodes, "allowed_users")
    membership = Membership(nodes)
    for node in nodes:
        node.live_parts = parts[node.pk]
        present = [gpu for gpu in node.gpus.all() if gpu.present]
        node.present_gpus = sorted(present, key=attrgetter("index"))
        node.features = membership.features.of_node(node.pk)
        node.partitions = membership.partitions_of(node.pk)
        node.open_to_you = rules[node.pk].admits(viewer.pk, viewer.unix_name)
        for gpu in node.present_gpus:
            gpu.jobs = jobs[gpu.pk]


class NodeViewSet(Retirable):
    """The nodes, their GPUs' last readings, and the jobs that hold them and share their hosts."""

    serializer_class = NodeSerializer
    housekeeping = node_housekeeping
    queryset = Node.objects.order_by("name")
    lookup_field = "name"
    lookup_value_regex = r"[^/\x00]+"

    def get_serializer(self, *shown: Any, **options: Any) -> serializers.BaseSerializer:
        if shown:
            _attach_details(shown[0] if options.get("many") else shown, user_of(self.request))
        return super().get_serializer(*shown, **options)

    @extend_schema(request=DrainRequest)
    @action(["POST"], detail=True, permission_classes=[IsAdmin])
    def drain(self, request: Request, name: str) -> Response:
        """Start nothing new on the node or one GPU, and let its jobs finish. For admins.

        With `down`, its jobs are taken to be gone.
        """
        node, body = _named(name), DrainRequest.read(request.data)
        if not body["down"]:
            node_admin.drain(user_of(request), node, body["reason"], body["gpu"])
        elif body["gpu"] is None:
            node_admin.declare_down(user_of(request), node, body["reason"])
        else:
            raise InputError("only a whole node can be declared down")
        return self.retrieve(request)

    @extend_schema(request=ResumeRequest)
    @action(["POST"], detail=True, permission_classes=[IsAdmin])
    def resume(self, request: Request, name: str) -> Response:
        """Put the node or one GPU back in service. For admins."""
        node_admin.resume(user_of(request), _named(name), ResumeRequest.read(request.data)["gpu"])
        return self.retrieve(request)

    @extend_schema(request=ForeignUseRequest)
    @action(["POST"], detail=True, permission_classes=[IsAdmin], url_path="ignore-foreign")
    def ignore_foreign(self, request: Request, name: str) -> Response:
        """Start jobs on the node or one GPU even while other programs use it. For admins."""
        node, body = _named(name), ForeignUseRequest.read(request.data)
        node_admin.ignore_foreign_use(user_of(request), node, body["gpu"], body["ignore"])
        return self.retrieve(request)

    @extend_schema(request=KeepAwakeRequest)
    @action(["POST"], detail=True, permission_classes=[IsAdmin], url_path="keep-awake")
    def keep_awake(self, request: Request, name: str) -> Response:
        """Never put the node to sleep, and wake it if it sleeps. For admins."""
        node, body = _named(name), KeepAwakeRequest.read(request.data)
        node_sleep.keep_awake(user_of(request), node, body["keep"])
        return self.retrieve(request)

    @extend_schema(request=None)
    @action(["POST"], detail=True, permission_classes=[IsAdmin])
    def wake(self, request: Request, name: str) -> Response:
        """Wake a sleeping node, which sleeps again once it has been idle. For admins."""
        node_sleep.wake(user_of(request), _named(name))
        return self.retrieve(request)

    @extend_schema(request=AllowRequest)
    @action(["POST"], detail=True, permission_classes=[IsAdmin])
    def allow(self, request: Request, name: str) -> Response:
        """Let users' jobs run as the node's agent, if that is not root. For admins."""
        node, body = _named(name), AllowRequest.read(request.data)
        node_admin.allow(user_of(request), node, body["users"], body["everyone"])
        return self.retrieve(request)

    @extend_schema(request=AllowRequest)
    @action(["POST"], detail=True, permission_classes=[IsAdmin])
    def disallow(self, request: Request, name: str) -> Response:
        """Undo `allow`. Running jobs go on. For admins."""
        node, body = _named(name), AllowRequest.read(request.data)
        node_admin.disallow(user_of(request), node, body["users"], body["everyone"])
        return self.retrieve(request)

    @extend_schema(request=InviteRequest, responses={201: InvitationSerializer})
    @action(["POST"], detail=True, permission_classes=[IsAdmin])
    def invite(self, request: Request, name: str) -> Response:
        """A one-time token by which a machine joins as this node, which may be new. For admins."""
        body = InviteRequest.read(request.data)
        invitation = invitations.issue(user_of(request), name, site_url(), **body)
        return Response(InvitationSerializer(invitation).data, status=201)

    @extend_schema(request=None, responses={204: None})
    @invite.mapping.delete
    def uninvite(self, request: Request, name: str) -> Response:
        """Withdraw the invitation, and delete the node if it never joined. For admins."""
        invitations.withdraw(user_of(request), _named(name))
        return Response(status=204)


def _named(name: str) -> Node:
    try:
        return node_admin.node_named(name)
    except InputError:
        raise NotFound(f"There is no node named {name!r}.") from None
