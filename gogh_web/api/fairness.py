"""The routes under /api/v1/shares/."""

from django.urls import path
from drf_spectacular.utils import extend_schema
from rest_framework.request import Request
from rest_framework.response import Response
from rest_framework.views import APIView

from gogh_web.allocation import fair_shares
from gogh_web.api.authentication import IsAdmin, user_of
from gogh_web.api.records import serializer_for
from gogh_web.operations import allowances
from scheduler.allocation.model.snapshot import AccountKey

SharesSerializer = serializer_for(fair_shares.Shares)


class ShareList(APIView):
    @extend_schema(responses=SharesSerializer)
    def get(self, request: Request) -> Response:
        """Users' and projects' shares, quotas and use."""
        return _present(request)


class Allowance(APIView):
    permission_classes = [IsAdmin]
    kind = ""

    @extend_schema(request=allowances.AllowanceChange, responses=SharesSerializer)
    def patch(self, request: Request, name: str) -> Response:
        """Set its shares, its quota or its highest priority. For admins."""
        allowances.change(user_of(request), AccountKey(self.kind, name), request.data)
        return _present(request)


def _present(request: Request) -> Response:
    return Response(SharesSerializer(fair_shares.shares_seen_by(user_of(request))).data)


routes = [
    path("shares/", ShareList.as_view()),
    path("shares/users/<str:name>/", Allowance.as_view(kind="user")),
    path("shares/projects/<str:name>/", Allowance.as_view(kind="project")),
]
