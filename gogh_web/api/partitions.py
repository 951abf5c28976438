"""The routes /api/v1/partitions/, features/, gpu-nicknames/ and sinfo/import/."""

from pathlib import Path
from typing import Any

from django.db.models import QuerySet
from drf_spectacular.utils import extend_schema
from rest_framework import mixins, serializers, viewsets
from rest_framework.exceptions import NotFound
from rest_framework.generics import get_object_or_404
from rest_framework.permissions import SAFE_METHODS
from rest_framework.request import Request
from rest_framework.response import Response
from rest_framework.views import APIView

from gogh_web.api.authentication import IsAdmin, user_of
from gogh_web.api.formats import read_query
from gogh_web.api.records import serializer_for
from gogh_web.cluster import membership
from gogh_web.cluster.node_sets import Feature, Partition
from gogh_web.jobs.request_fields import Strict
from gogh_web.operations import partition_admin, sinfo_import
from scheduler.formats.sinfo_table import COMMAND
from scheduler.formats.text_files import text_of


class NotesSerializer(serializers.Serializer):
    notes = serializers.ListField(
        child=serializers.CharField(),
        help_text="What was done, which names match no node yet, and which jobs now have no node.",
    )


class FeatureSerializer(serializers.ModelSerializer):
    nodes = serializers.ListField(child=serializers.CharField())

    class Meta:
        model = Feature
        fields = ["name", "nodes"]


class Removal(serializers.Serializer):
    move_jobs_to = serializers.CharField(
        default="", help_text="The partition that its live jobs get. With any, it is required."
    )


class SinfoOutput(Strict):
    text = serializers.CharField(trim_whitespace=False, help_text=f"As from `{COMMAND}`.")
    dry_run = serializers.BooleanField(default=False, help_text="Only say what would change.")


class _SetByAdmins(mixins.ListModelMixin, viewsets.GenericViewSet):
    lookup_field = "name"
    lookup_value_regex = partition_admin.NAME

    def get_permissions(self) -> Any:
        return super().get_permissions() if self.request.method in SAFE_METHODS else [IsAdmin()]


class PartitionViewSet(_SetByAdmins):
    """The site's partitions."""

    queryset = Partition.objects.all()
    serializer_class = serializer_for(membership.SeenPartition)

    def list(self, request: Request) -> Response:
        seen: Any = membership.partitions_seen_by(user_of(request))
        page = self.paginate_queryset(seen)
        return self.get_paginated_response(self.get_serializer(page, many=True).data)

    def retrieve(self, request: Request, name: str) -> Response:
        for partition in membership.partitions_seen_by(user_of(request)):
            if partition.name == name:
                return Response(self.get_serializer(partition).data)
        raise NotFound(f"There is no partition named {name!r}.")

    @extend_schema(request=partition_admin.NewPartition, responses={201: NotesSerializer})
    def create(self, request: Request) -> Response:
        """Add a partition. For admins."""
        return Response({"notes": partition_admin.add(user_of(request), request.data)}, 201)

    @extend_schema(request=partition_admin.PartitionChange, responses=NotesSerializer)
    def partial_update(self, request: Request, name: str) -> Response:
        """Change it. Running jobs go on. For admins."""
        self.get_object()
        return Response({"notes": partition_admin.change(user_of(request), name, request.data)})

    @extend_schema(parameters=[Removal], responses={200: NotesSerializer})
    def destroy(self, request: Request, name: str) -> Response:
        """Remove it. For admins."""
        self.get_object()
        successor = read_query(Removal, request)["move_jobs_to"]
        return Response({"notes": partition_admin.remove(user_of(request), name, successor)})


class FeatureViewSet(_SetByAdmins):
    """The features that admins have given to nodes. Each node lists its own ones too."""

    serializer_class = FeatureSerializer
    is_gpu_nickname = False

    def get_queryset(self) -> QuerySet[Feature]:
        return Feature.objects.filter(is_gpu_nickname=self.is_gpu_nickname)

    @extend_schema(request=partition_admin.NodeSet, responses=NotesSerializer)
    def update(self, request: Request, name: str) -> Response:
        """Give it to these nodes, and to no others. For admins."""
        admin = user_of(request)
        notes = partition_admin.set_feature(admin, name, request.data, self.is_gpu_nickname)
        return Response({"notes": notes})

    @extend_schema(responses={200: NotesSerializer})
    def destroy(self, request: Request, name: str) -> Response:
        """Remove it. For admins."""
        get_object_or_404(self.get_queryset(), name=name.lower())
        notes = partition_admin.remove_feature(user_of(request), name, self.is_gpu_nickname)
        return Response({"notes": notes})


class NicknameViewSet(FeatureViewSet):
    """The site's own names for GPU types. Each stands for the GPUs of its nodes."""

    is_gpu_nickname = True


class SinfoImport(APIView):
    permission_classes = [IsAdmin]

    @extend_schema(request=SinfoOutput, responses=NotesSerializer)
    def post(self, request: Request) -> Response:
        """Take partitions, features and GPU nicknames from Slurm's `sinfo`. For admins."""
        body, path = SinfoOutput.read(request.data), Path("text")
        text = text_of(path, body["text"].encode())
        return Response({"notes": sinfo_import.run(user_of(request), path, text, body["dry_run"])})
