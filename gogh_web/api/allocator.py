"""The routes /api/v1/policy/ and /api/v1/rounds/."""

from drf_spectacular.utils import extend_schema
from rest_framework import generics, serializers
from rest_framework.request import Request
from rest_framework.response import Response
from rest_framework.views import APIView

from gogh_web.allocation import policy
from gogh_web.allocation.models import Round
from gogh_web.api.authentication import IsAdmin, user_of
from gogh_web.api.records import serializer_for


class SitePolicySerializer(serializer_for(policy.SitePolicy)):  # type: ignore[misc]
    warnings = serializers.SerializerMethodField(help_text="Such as a cap that no job fits under.")

    def get_warnings(self, chosen: policy.SitePolicy) -> list[str]:
        return policy.warnings(chosen)


class MaySetPolicy(IsAdmin):
    message = "Only an admin may see or change the site's policy."


class Policy(APIView):
    permission_classes = [MaySetPolicy]

    @extend_schema(responses=SitePolicySerializer)
    def get(self, request: Request) -> Response:
        """How the allocator decides. For admins."""
        return Response(SitePolicySerializer(policy.current()).data)

    @extend_schema(request=policy.PolicyChange, responses=SitePolicySerializer)
    def patch(self, request: Request) -> Response:
        """Change how the allocator decides. A round follows at once. For admins."""
        policy.change(request.data, user_of(request))
        return self.get(request)


class RoundSerializer(serializers.ModelSerializer):
    class Meta:
        model = Round
        fields = ["at", "duration_s", "solver_status", "started", "stopped", "adjusted", "waiting"]


class RoundList(generics.ListAPIView):
    """The recent rounds of the allocator that changed something, newest first. For admins."""

    permission_classes = [IsAdmin]
    queryset = Round.objects.order_by("-pk")
    serializer_class = RoundSerializer
