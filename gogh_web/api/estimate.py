"""The route /api/v1/estimate/."""

from drf_spectacular.utils import extend_schema
from rest_framework.decorators import api_view
from rest_framework.request import Request
from rest_framework.response import Response

from gogh_web.api.authentication import user_of
from gogh_web.api.records import serializer_for
from gogh_web.jobs.requests import WorkRequest
from gogh_web.operations import estimates

JobEstimateSerializer = serializer_for(estimates.JobEstimate)


@extend_schema(request=WorkRequest, responses=JobEstimateSerializer)
@api_view(["POST"])
def estimate(request: Request) -> Response:
    """A job's speed, duration and energy on each GPU type, without submitting it."""
    outlook = estimates.estimate_job(user_of(request), request.data)
    return Response(JobEstimateSerializer(outlook).data)
