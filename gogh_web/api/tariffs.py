"""The routes under /api/v1/tariffs/."""

from django.urls import path
from drf_spectacular.utils import extend_schema
from rest_framework import serializers, status
from rest_framework.exceptions import NotFound
from rest_framework.request import Request
from rest_framework.response import Response
from rest_framework.views import APIView

from gogh_web.api.authentication import IsAdmin, user_of
from gogh_web.energy import tariffs
from gogh_web.energy.bills import new_tariffs


class TariffSerializer(new_tariffs.TariffTerms):
    id = serializers.IntegerField()
    starts_at = serializers.DateTimeField(allow_null=True, help_text="Null is the beginning.")
    ends_at = serializers.DateTimeField(allow_null=True, help_text="When the next takes over.")
    time_zone = serializers.CharField(help_text="That of its bands.")
    created_at = serializers.DateTimeField()
    created_by = serializers.CharField(help_text="Empty if it was set by `gogh-server`.")

    def to_representation(self, instance: tariffs.DatedTariff) -> dict[str, object]:
        return super().to_representation(vars(instance) | vars(instance.terms))


class TariffHistory(serializers.Serializer):
    current = TariffSerializer(allow_null=True, help_text="The one in force.")
    history = TariffSerializer(many=True, help_text="All, earliest first, with those to come.")


def all_tariffs() -> dict[str, object]:
    return TariffHistory({"current": tariffs.current(), "history": tariffs.history()}).data


class Tariffs(APIView):
    permission_classes = [IsAdmin]

    @extend_schema(responses=TariffHistory)
    def get(self, request: Request) -> Response:
        """The tariff in force, and all the others. For admins."""
        return Response(all_tariffs())

    @extend_schema(request=new_tariffs.NewTariff, responses={201: TariffSerializer})
    def post(self, request: Request) -> Response:
        """Set a new tariff. Past bills do not change. For admins."""
        added = new_tariffs.add(user_of(request), request.data)
        return Response(TariffSerializer(added).data, status.HTTP_201_CREATED)


class OneTariff(APIView):
    permission_classes = [IsAdmin]

    @extend_schema(responses={204: None})
    def delete(self, request: Request, tariff_id: int) -> Response:
        """Withdraw a tariff that has yet to start. For admins."""
        if tariff_id not in {tariff.id for tariff in tariffs.history()}:
            raise NotFound(f"There is no tariff {tariff_id}.")
        try:
            tariffs.withdraw(user_of(request), tariff_id)
        except tariffs.TariffError as refusal:
            return Response({"detail": str(refusal)}, status.HTTP_409_CONFLICT)
        return Response(status=status.HTTP_204_NO_CONTENT)


routes = [
    path("tariffs/", Tariffs.as_view()),
    path("tariffs/<int:tariff_id>/", OneTariff.as_view()),
]
