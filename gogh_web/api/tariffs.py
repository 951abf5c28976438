"""The routes under /api/v1/tariffs/."""

from django.urls import path
from drf_spectacular.utils import extend_schema
from rest_framework import serializers, status
from rest_framework.exceptions import NotFound
from rest_framework.request import Request
from rest_framework.response import Response
from rest_framework.views import APIView

from gogh_web.api.authentication import IsAdmin, user_of
from gogh_web.api.records import serializer_for
from gogh_web.energy import tariffs
from gogh_web.energy.tariffs import corrections, requests, timeline

BillChangeSerializer = serializer_for(corrections.BillChange)


class TariffSerializer(requests.TariffTerms):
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


class CorrectionOutcome(serializers.Serializer):
    tariff = TariffSerializer(help_text="As corrected. With `applies_from` it is a new one.")
    months = BillChangeSerializer(many=True, help_text="The site's monthly totals that change.")
    projects = BillChangeSerializer(many=True, help_text="Over all of those months.")
    doubts = serializers.ListField(
        child=serializers.CharField(), help_text="What `confirm_unusual` accepts."
    )


def all_tariffs() -> dict[str, object]:
    return TariffHistory({"current": tariffs.current(), "history": tariffs.history()}).data


class Tariffs(APIView):
    permission_classes = [IsAdmin]

    @extend_schema(responses=TariffHistory)
    def get(self, request: Request) -> Response:
        """The tariff in force, and all the others. For admins."""
        return Response(all_tariffs())

    @extend_schema(request=requests.NewTariff, responses={201: TariffSerializer})
    def post(self, request: Request) -> Response:
        """Set a new tariff. Past bills do not change. For admins."""
        added = requests.add(user_of(request), request.data)
        return Response(TariffSerializer(added).data, status.HTTP_201_CREATED)


class OneTariff(APIView):
    permission_classes = [IsAdmin]

    @extend_schema(request=requests.TariffCorrection, responses=CorrectionOutcome)
    def patch(self, request: Request, tariff_id: int) -> Response:
        """Correct a tariff, and so the bills that it priced. Try `preview` first. For admins."""
        _check_known(tariff_id)
        outcome, doubts = requests.correct(user_of(request), tariff_id, request.data)
        return Response(CorrectionOutcome(vars(outcome) | {"doubts": doubts}).data)

    @extend_schema(responses={204: None})
    def delete(self, request: Request, tariff_id: int) -> Response:
        """Withdraw a tariff that has yet to start. For admins."""
        _check_known(tariff_id)
        try:
            tariffs.withdraw(user_of(request), tariff_id)
        except tariffs.TariffError as refusal:
            return Response({"detail": str(refusal)}, status.HTTP_409_CONFLICT)
        return Response(status=status.HTTP_204_NO_CONTENT)


def _check_known(tariff_id: int) -> None:
    if not timeline.find(tariff_id):
        raise NotFound(f"There is no tariff {tariff_id}.")


routes = [
    path("tariffs/", Tariffs.as_view()),
    path("tariffs/<int:tariff_id>/", OneTariff.as_view()),
]
