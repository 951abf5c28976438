"""The route /api/v1/models/."""

from rest_framework import generics, serializers

from gogh_web.catalog.models import ModelVersion


class ModelVersionSerializer(serializers.ModelSerializer):
    class Meta:
        model = ModelVersion
        fields = [
            "id",
            "created_at",
            "description",
            "catalog_rows",
            "held_out_rows",
            "error",
            "serving_error",
            "promoted",
        ]


class ModelVersionList(generics.ListAPIView):
    """The trainings of P1 and P2, newest first. The newest promoted one serves."""

    serializer_class = ModelVersionSerializer
    queryset = ModelVersion.objects.defer("weights").order_by("-pk")
