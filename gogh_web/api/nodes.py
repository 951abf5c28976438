"""The route /api/v1/nodes/."""

from django.db.models import Prefetch
from rest_framework import generics, serializers

from gogh_web.cluster.models import Gpu, Node
from gogh_web.jobs.models import HELD_SEAT, GpuClaim


class GpuSerializer(serializers.ModelSerializer):
    """A null reading is unknown. `unavailable` says why no job may start on it, if none may.

    `min_power_limit_w` is given only if GOGH may set its limit; else `power_limit_problem` is why.
    """

    unavailable = serializers.CharField()
    jobs = serializers.SerializerMethodField()

    class Meta:
        model = Gpu
        fields = [
            "index",
            "uuid",
            "name",
            "gpu_type",
            "unavailable",
            "jobs",
            "memory_total_gb",
            "memory_used_gb",
            "utilization_percent",
            "temperature_c",
            "power_w",
            "power_limit_w",
            "default_power_limit_w",
            "min_power_limit_w",
            "power_limit_problem",
            "energy_method",
        ]

    def get_jobs(self, gpu: Gpu) -> list[int]:
        return [claim.part.attempt.job_id for claim in gpu.claims.all()]


class NodeSerializer(serializers.ModelSerializer):
    status = serializers.ChoiceField(["new", "online", "silent", "revoked"])
    gpus = GpuSerializer(many=True)

    class Meta:
        model = Node
        fields = [
            "name",
            "status",
            "hostname",
            "address",
            "agent_version",
            "last_seen_at",
            "cpus",
            "memory_gb",
            "gpus",
        ]


class NodeList(generics.ListAPIView):
    """The nodes, their GPUs' last readings, and the jobs that hold them."""

    serializer_class = NodeSerializer
    queryset = Node.objects.order_by("name").prefetch_related(
        Prefetch("gpus", Gpu.objects.filter(present=True)),
        Prefetch(
            "gpus__claims", GpuClaim.objects.filter(HELD_SEAT).select_related("part__attempt")
        ),
    )
