"""The routes under /api/v1/catalog/rows/."""

from django.db.models import QuerySet
from django.shortcuts import get_object_or_404
from django.urls import path
from drf_spectacular.utils import extend_schema, extend_schema_view, inline_serializer
from rest_framework import generics, serializers, status
from rest_framework.request import Request
from rest_framework.response import Response
from rest_framework.views import APIView

from gogh_web.api.authentication import IsAdmin, user_of
from gogh_web.api.formats import read_query
from gogh_web.catalog import corrections, search
from gogh_web.catalog.models import CatalogEntry
from gogh_web.catalog.search import LONGEST_TEXT, SOURCES
from gogh_web.jobs.request_fields import Amount, Count, Strict, Text

MOST_IDS = 10_000


class CatalogRowSerializer(serializers.ModelSerializer):
    project = serializers.CharField(source="workload.project.name", allow_null=True)
    model = serializers.CharField(source="workload.model")
    variant = serializers.CharField(source="workload.variant")
    batch_size = serializers.IntegerField(source="workload.batch_size")
    partner = serializers.CharField(allow_null=True)
    job = serializers.IntegerField(source="attempt.job_id", allow_null=True)

    class Meta:
        model = CatalogEntry
        fields = [
            *("id", "created_at", "project", "model", "variant", "batch_size", "gpu_type", "gpus"),
            *("spread", "partner", "power_limit_w", "cpus", "throughput", "unit", "power_w"),
            *("source", "job"),
        ]


class CatalogRowQuery(serializers.Serializer):
    search = Text(LONGEST_TEXT)
    gpu_type = Text(64)
    source = serializers.ChoiceField(SOURCES, required=False)  # type: ignore[assignment]
    job = Count(1, 2**63 - 1)


class CatalogCorrection(Strict):
    throughput = serializers.FloatField(required=False, help_text="0: it does not run.")
    power_w = Amount(help_text="One GPU's draw. Null: unknown.")


class CatalogRemoval(Strict):
    ids = serializers.ListField(child=serializers.IntegerField(), max_length=MOST_IDS)


@extend_schema_view(get=extend_schema(parameters=[CatalogRowQuery]))
class CatalogRowList(generics.ListAPIView):
    """The measured and imported rows that you may see, newest first."""

    serializer_class = CatalogRowSerializer
    queryset = CatalogEntry.objects.none()

    def get_queryset(self) -> QuerySet[CatalogEntry]:
        return search.rows(user_of(self.request), **read_query(CatalogRowQuery, self.request))


class CatalogRow(APIView):
    permission_classes = [IsAdmin]

    @extend_schema(request=CatalogCorrection, responses=CatalogRowSerializer)
    def patch(self, request: Request, pk: int) -> Response:
        """Replace the row by one with these figures, which has a new id. For admins."""
        row, figures = get_object_or_404(CatalogEntry, pk=pk), CatalogCorrection.read(request.data)
        return Response(
            CatalogRowSerializer(corrections.correct(user_of(request), row.pk, figures)).data
        )

    @extend_schema(responses={204: None})
    def delete(self, request: Request, pk: int) -> Response:
        """Remove the row, and all that was learnt from it. For admins."""
        corrections.remove(user_of(request), [get_object_or_404(CatalogEntry, pk=pk).pk])
        return Response(status=status.HTTP_204_NO_CONTENT)


class CatalogRowRemoval(APIView):
    permission_classes = [IsAdmin]

    @extend_schema(
        request=CatalogRemoval,
        responses=inline_serializer("CatalogRemoved", {"removed": serializers.IntegerField()}),
    )
    def post(self, request: Request) -> Response:
        """Remove all of these rows, or none. For admins."""
        ids = CatalogRemoval.read(request.data)["ids"]
        return Response({"removed": corrections.remove(user_of(request), ids)})


routes = [
    path("catalog/rows/", CatalogRowList.as_view()),
    path("catalog/rows/remove/", CatalogRowRemoval.as_view()),
    path("catalog/rows/<int:pk>/", CatalogRow.as_view()),
]
