"""The routes that nodes and projects share: rename, retire, restore and delete."""

from types import ModuleType
from typing import Any

from django.db.models import QuerySet
from drf_spectacular.utils import OpenApiParameter, extend_schema, extend_schema_view
from rest_framework import serializers, status, viewsets
from rest_framework.decorators import action
from rest_framework.request import Request
from rest_framework.response import Response

from gogh_web.api.authentication import IsAdmin, user_of
from gogh_web.jobs.request_fields import Strict


class NewName(Strict):
    name = serializers.CharField()


_RETIRED = OpenApiParameter("retired", bool, description="True lists the retired ones instead.")


@extend_schema_view(list=extend_schema(parameters=[_RETIRED]))
class Retirable(viewsets.ReadOnlyModelViewSet):
    housekeeping: ModuleType  # of `operations.housekeeping`

    def get_permissions(self) -> Any:
        if self.action in ("partial_update", "destroy", "retire", "restore"):
            return [IsAdmin()]
        return super().get_permissions()

    def filter_queryset(self, queryset: QuerySet[Any]) -> QuerySet[Any]:
        if self.action != "list":
            return queryset
        asked = self.request.query_params.get("retired", "false")
        return queryset.filter(
            retired_at__isnull=not serializers.BooleanField().run_validation(asked)
        )

    @extend_schema(request=NewName)
    def partial_update(self, request: Request, name: str) -> Response:
        """Rename it, also in past jobs and bills. For admins."""
        row = self.get_object()
        self.housekeeping.rename(user_of(request), row, NewName.read(request.data)["name"])
        self.kwargs["name"] = row.name
        return self.retrieve(request)

    def destroy(self, request: Request, name: str) -> Response:
        """Delete it, if it has no history. For admins."""
        self.housekeeping.delete(user_of(request), self.get_object())
        return Response(status=status.HTTP_204_NO_CONTENT)

    @extend_schema(request=None)
    @action(["POST"], detail=True)
    def retire(self, request: Request, name: str) -> Response:
        """Take it out of use, and keep its history. Refused while it has live jobs. For admins."""
        self.housekeeping.retire(user_of(request), self.get_object())
        return self.retrieve(request)

    @extend_schema(request=None)
    @action(["POST"], detail=True)
    def restore(self, request: Request, name: str) -> Response:
        """Undo `retire`. For admins."""
        self.housekeeping.restore(user_of(request), self.get_object())
        return self.retrieve(request)
