"""The routes /api/v1/energy/ and /api/v1/estimate/."""

from datetime import UTC, datetime
from typing import Any

from django.utils import timezone
from drf_spectacular.utils import extend_schema
from rest_framework import serializers
from rest_framework.decorators import api_view
from rest_framework.request import Request
from rest_framework.response import Response

from gogh_web.api.authentication import user_of
from gogh_web.api.records import serializer_for
from gogh_web.catalog import estimates
from gogh_web.energy import reports
from gogh_web.jobs.requests import WorkRequest

EnergyReportSerializer = serializer_for(reports.EnergyReport)
JobEstimateSerializer = serializer_for(estimates.JobEstimate)


class Period(serializers.Serializer):
    since = serializers.DateTimeField(required=False, help_text="By default, 30 days before.")
    until = serializers.DateTimeField(required=False, help_text="By default, now.")

    def validate(self, attrs: dict[str, Any]) -> dict[str, Any]:
        for name, moment in attrs.items():
            if not datetime(1970, 1, 1, tzinfo=UTC) <= moment < datetime(9000, 1, 1, tzinfo=UTC):
                raise serializers.ValidationError({name: ["The year is out of range."]})
        until = attrs.get("until") or timezone.now()
        since = attrs.get("since") or until - reports.DEFAULT_PERIOD
        if since > until:
            raise serializers.ValidationError({"since": ["Must not be after `until`."]})
        return {"since": since, "until": until}


@extend_schema(parameters=[Period], responses=EnergyReportSerializer)
@api_view(["GET"])
def energy(request: Request) -> Response:
    """The GPUs' energy over a period, split into jobs, idle and foreign use."""
    period = Period(data=request.query_params)
    period.is_valid(raise_exception=True)
    report = reports.report(user_of(request), **period.validated_data)
    return Response(EnergyReportSerializer(report).data)


@extend_schema(request=WorkRequest, responses=JobEstimateSerializer)
@api_view(["POST"])
def estimate(request: Request) -> Response:
    """A job's speed, duration and energy on each GPU type, without submitting it."""
    outlook = estimates.estimate_job(user_of(request), request.data)
    return Response(JobEstimateSerializer(outlook).data)
