"""The routes under /api/v1/plans/, and /api/v1/hints/."""

from typing import Any

from django.db.models import Prefetch, QuerySet
from drf_spectacular.utils import extend_schema
from rest_framework import mixins, serializers, status, viewsets
from rest_framework.decorators import action
from rest_framework.parsers import MultiPartParser
from rest_framework.request import Request
from rest_framework.response import Response
from rest_framework.views import APIView

from gogh_web.api.authentication import IsAdmin, user_of
from gogh_web.api.formats import ShallowJSONParser
from gogh_web.api.records import serializer_for
from gogh_web.planning import hints, saving
from gogh_web.planning.inputs import Options
from gogh_web.planning.models import InputFile, Plan, PlanState
from gogh_web.planning.requests import PlanRequest
from scheduler.planning.answer import ClassHint

OptionsSerializer = serializer_for(Options)
ClassHintSerializer = serializer_for(ClassHint)


class InputFileSerializer(serializers.ModelSerializer):
    class Meta:
        model = InputFile
        fields = ["role", "name"]


class ListedPlanSerializer(serializers.ModelSerializer):
    state = serializers.CharField(help_text=f"One of {', '.join(PlanState)}.")
    progress = serializers.FloatField(help_text="From 0 to 1.")
    options = OptionsSerializer()
    files = InputFileSerializer(many=True)

    class Meta:
        model = Plan
        fields = [
            *("id", "name", "state", "progress", "step", "error"),
            *("options", "files", "created_by", "created_at", "ended_at"),
        ]


class PlanSerializer(ListedPlanSerializer):
    result = serializers.JSONField(
        allow_null=True, help_text="Once it is done, what `gogh-server plan --json` prints."
    )

    class Meta(ListedPlanSerializer.Meta):
        fields = [*ListedPlanSerializer.Meta.fields, "result"]


class AdoptionSerializer(serializers.Serializer):
    plan = serializers.IntegerField(
        source="plan_id", allow_null=True, help_text="Null if there is none, or it was deleted."
    )
    adopted_by = serializers.CharField(allow_null=True)
    adopted_at = serializers.DateTimeField(allow_null=True)
    hints = ClassHintSerializer(many=True)


class PlanViewSet(
    mixins.ListModelMixin,
    mixins.RetrieveModelMixin,
    mixins.DestroyModelMixin,
    viewsets.GenericViewSet,
):
    """Plans of what to buy or rent, newest first. For admins."""

    permission_classes = [IsAdmin]
    parser_classes = [ShallowJSONParser, MultiPartParser]
    lookup_value_regex = "[0-9]+"

    def get_queryset(self) -> QuerySet[Plan]:
        names = Prefetch("files", InputFile.objects.defer("text"))
        plans = Plan.objects.prefetch_related(names).order_by("-pk")
        return plans.defer("result") if self.action == "list" else plans

    def get_serializer_class(self) -> type[serializers.BaseSerializer]:
        return ListedPlanSerializer if self.action == "list" else PlanSerializer

    @extend_schema(request=PlanRequest, responses={201: PlanSerializer})
    def create(self, request: Request) -> Response:
        """Ask for a plan. A worker makes it: get it again until it is done."""
        plan = saving.submit(user_of(request), request.data)
        shown = PlanSerializer(self.get_queryset().get(pk=plan.pk))
        return Response(shown.data, status.HTTP_201_CREATED)

    @extend_schema(request=None)
    @action(detail=True, methods=["post"])
    def cancel(self, request: Request, **_: Any) -> Response:
        """Stop it. An ended plan stays as it is."""
        saving.cancel(self.get_object())
        return self.retrieve(request)

    @extend_schema(request=None, responses=AdoptionSerializer)
    @action(detail=True, methods=["post"])
    def adopt(self, request: Request, **_: Any) -> Response:
        """Give the allocator its hints, in place of any that were adopted before."""
        hints.adopt(user_of(request), self.get_object())
        return _adoption()

    def perform_destroy(self, instance: Plan) -> None:
        saving.delete(user_of(self.request), instance)


class AdoptedHints(APIView):
    permission_classes = [IsAdmin]

    @extend_schema(responses=AdoptionSerializer)
    def get(self, request: Request) -> Response:
        """The hints in force. For admins."""
        return _adoption()

    @extend_schema(responses={204: None})
    def delete(self, request: Request) -> Response:
        """Drop them. For admins."""
        hints.drop(user_of(request))
        return Response(status=status.HTTP_204_NO_CONTENT)


def _adoption() -> Response:
    return Response(AdoptionSerializer(hints.in_force() or {"hints": []}).data)
