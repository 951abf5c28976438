"""The route /api/v1/predictions/."""

from dataclasses import dataclass
from datetime import timedelta

from django.utils import timezone
from drf_spectacular.utils import extend_schema
from rest_framework.decorators import api_view
from rest_framework.request import Request
from rest_framework.response import Response

from gogh_web.api.authentication import user_of
from gogh_web.api.records import serializer_for
from gogh_web.catalog import accuracy
from gogh_web.jobs.request_fields import Count, Strict


@dataclass(frozen=True)
class ForecastErrors:
    """Each is null if no such forecast was measured. Of over 2,000, a sample is taken."""

    before_start: accuracy.Accuracy | None
    mid_run: accuracy.Accuracy | None


ForecastErrorsSerializer = serializer_for(ForecastErrors)


class PredictionsQuery(Strict):
    days = Count(1, 365, default=90)


@extend_schema(parameters=[PredictionsQuery], responses=ForecastErrorsSerializer)
@api_view(["GET"])
def errors(request: Request) -> Response:
    """The errors of the forecasts for the jobs that you can see, by when they were made."""
    since = timezone.now() - timedelta(days=PredictionsQuery.read(request.query_params)["days"])
    found = ForecastErrors(**accuracy.summary(user_of(request), since))
    return Response(ForecastErrorsSerializer(found).data)
