"""The addresses at which monitors expect these routes, with no slash at the end."""

from django.http import HttpResponse
from django.urls import path
from django.views.decorators.gzip import gzip_page
from drf_spectacular.utils import extend_schema
from prometheus_client import generate_latest
from rest_framework.request import Request
from rest_framework.views import APIView

from gogh_web.api.authentication import IsAdmin
from gogh_web.api.formats import WhateverIsAccepted
from gogh_web.monitoring import health
from gogh_web.monitoring.metrics import SiteCollector

TEXT_FORMAT = "text/plain; version=0.0.4; charset=utf-8"


class Metrics(APIView):
    permission_classes = [IsAdmin]
    content_negotiation_class = WhateverIsAccepted

    @extend_schema(exclude=True)
    def get(self, request: Request) -> HttpResponse:
        return HttpResponse(generate_latest(SiteCollector()), TEXT_FORMAT)


urlpatterns = [
    path("healthz", health.alive),
    path("readyz", health.ready),
    path("metrics", gzip_page(Metrics.as_view())),
]
