"""The routes /api/v1/estimate/ and /api/v1/models/."""

from django.db.models import QuerySet
from drf_spectacular.utils import extend_schema
from rest_framework import generics, serializers
from rest_framework.decorators import api_view
from rest_framework.request import Request
from rest_framework.response import Response

from gogh_web.api.authentication import user_of
from gogh_web.api.records import serializer_for
from gogh_web.catalog import visibility
from gogh_web.catalog.models import ModelVersion
from gogh_web.jobs.requests import WorkRequest
from gogh_web.operations import estimates

JobEstimateSerializer = serializer_for(estimates.JobEstimate)


@extend_schema(request=WorkRequest, responses=JobEstimateSerializer)
@api_view(["POST"])
def estimate(request: Request) -> Response:
    """Where a job would run, and its duration and energy on each GPU type. Nothing is submitted."""
    outlook = estimates.estimate_job(user_of(request), request.data)
    return Response(JobEstimateSerializer(outlook).data)


class ModelVersionSerializer(serializers.ModelSerializer):
    project = serializers.CharField(source="project.name", read_only=True, allow_null=True)

    class Meta:
        model = ModelVersion
        fields = [
            "id",
            "created_at",
            "project",
            "description",
            "catalog_rows",
            "held_out_rows",
            "error",
            "serving_error",
            "promoted",
            "withdrawn",
        ]


class ModelVersionList(generics.ListAPIView):
    """The trainings of P1 and P2, newest first. Yours and the site's, whose `project` is null.

    A project's newest promoted one serves it, or else the site's does. One is `withdrawn`, and no
    longer serves, if an admin has removed a Catalog row that it may have learnt from.
    """

    serializer_class = ModelVersionSerializer
    queryset = ModelVersion.objects.none()

    def get_queryset(self) -> QuerySet[ModelVersion]:
        return visibility.model_versions(user_of(self.request))
