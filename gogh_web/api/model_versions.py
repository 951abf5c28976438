"""The route /api/v1/models/."""

from django.db.models import QuerySet
from rest_framework import generics, serializers

from gogh_web.api.authentication import user_of
from gogh_web.catalog import visibility
from gogh_web.catalog.models import ModelVersion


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
        ]


class ModelVersionList(generics.ListAPIView):
    """The trainings of P1 and P2, newest first. Yours and the site's, whose `project` is null.

    A project's newest promoted one serves it, or else the site's does.
    """

    serializer_class = ModelVersionSerializer
    queryset = ModelVersion.objects.none()

    def get_queryset(self) -> QuerySet[ModelVersion]:
        return visibility.model_versions(user_of(self.request))
