"""The route /api/v1/audit/."""

from django_filters.rest_framework import DjangoFilterBackend
from rest_framework import generics, serializers

from gogh_web.accounts.audit.models import AuditEntry
from gogh_web.accounts.audit.search import AuditFilter
from gogh_web.api.authentication import IsAdmin


class AuditEntrySerializer(serializers.ModelSerializer):
    class Meta:
        model = AuditEntry
        fields = ["at", "actor", "action", "subject", "detail"]


class AuditList(generics.ListAPIView):
    """What admins have done, newest first. For admins."""

    permission_classes = [IsAdmin]
    queryset = AuditEntry.objects.all()
    serializer_class = AuditEntrySerializer
    filter_backends = [DjangoFilterBackend]
    filterset_class = AuditFilter
