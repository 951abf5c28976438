"""The routes under /api/v1/energy/."""

from datetime import UTC, date, datetime
from typing import Any

from django.http import StreamingHttpResponse
from django.urls import path
from django.utils import timezone
from django.utils.http import content_disposition_header
from drf_spectacular.types import OpenApiTypes
from drf_spectacular.utils import extend_schema
from rest_framework import serializers
from rest_framework.decorators import api_view
from rest_framework.exceptions import NotFound
from rest_framework.request import Request
from rest_framework.response import Response
from rest_framework.views import APIView

from gogh_web.accounts.models import Project
from gogh_web.api.authentication import user_of
from gogh_web.api.formats import WhateverIsAccepted, read_query
from gogh_web.api.records import serializer_for
from gogh_web.energy import reports
from gogh_web.energy.bills import periods, projects, sheets, site

MOST_LISTED_JOBS = 1000


class InSiteZone(serializers.Serializer):
    time_zone = serializers.SerializerMethodField(help_text="The site's, which its days are in.")

    def get_time_zone(self, record: object) -> str:
        return timezone.get_default_timezone_name()


def _with_zone(record: type, name: str) -> type[serializers.Serializer]:
    return type(name, (InSiteZone, serializer_for(record)), {"__doc__": record.__doc__})


EnergyReportSerializer = _with_zone(site.SiteBill, "EnergyReportSerializer")
ProjectBillSerializer = _with_zone(projects.ProjectBill, "ProjectBillSerializer")


class PeriodQuery(serializers.Serializer):
    """A date is its first moment. That, and a time with no offset, is in the site's zone."""

    since = serializers.DateTimeField(required=False, help_text="By default, 30 days before.")
    until = serializers.DateTimeField(required=False, help_text="By default, now.")
    month = serializers.CharField(
        required=False, help_text="In place of both: 2026-03, `this` or `last`."
    )

    def validate_month(self, text: str) -> date:
        try:
            return periods.read_month(text)
        except ValueError as refusal:
            raise serializers.ValidationError(str(refusal)) from None

    def validate(self, attrs: dict[str, Any]) -> dict[str, Any]:
        ends = {name: attrs[name] for name in ("since", "until") if name in attrs}
        if "month" in attrs:
            if ends:
                raise serializers.ValidationError({"month": ["Give a month or dates, not both."]})
            return attrs | {"period": periods.month(attrs["month"])}
        for name, moment in ends.items():
            if not datetime(1970, 1, 1, tzinfo=UTC) <= moment < datetime(9000, 1, 1, tzinfo=UTC):
                raise serializers.ValidationError({name: ["The year is out of range."]})
        until = ends.get("until", timezone.now())
        since = ends.get("since", until - reports.DEFAULT_PERIOD)
        period = periods.Period(since.astimezone(UTC), until.astimezone(UTC))
        if period.since > period.until:
            raise serializers.ValidationError({"since": ["Must not be after `until`."]})
        return attrs | {"period": period}


class ReportQuery(PeriodQuery):
    most_jobs = serializers.IntegerField(
        default=reports.MOST_JOBS,
        min_value=0,
        max_value=MOST_LISTED_JOBS,
        help_text="How many jobs to name. The CSV names all.",
    )


class SheetQuery(PeriodQuery):
    by = serializers.ChoiceField(
        list(sheets.BREAKDOWNS),
        error_messages={"invalid_choice": f"Must be one of {', '.join(sheets.BREAKDOWNS)}."},
    )
    project = serializers.CharField(required=False, help_text="Only this project's jobs.")

    def validate(self, attrs: dict[str, Any]) -> dict[str, Any]:
        if "project" in attrs and attrs["by"] not in sheets.PROJECT_BREAKDOWNS:
            raise serializers.ValidationError(
                {"by": ["A project's energy is by user, job or band."]}
            )
        return super().validate(attrs)


@extend_schema(parameters=[ReportQuery], responses=EnergyReportSerializer)
@api_view(["GET"])
def report(request: Request) -> Response:
    """The GPUs' energy over a period, with its cost and CO2, in total and in every breakdown."""
    query = read_query(ReportQuery, request)
    period = query["period"]
    found = site.bill(user_of(request), period.since, period.until, query["most_jobs"])
    return Response(EnergyReportSerializer(found).data)


@extend_schema(parameters=[ReportQuery], responses=ProjectBillSerializer)
@api_view(["GET"])
def project_bill(request: Request, name: str) -> Response:
    """One project's energy, cost and CO2, by user and by job. For its members and admins."""
    query = read_query(ReportQuery, request)
    period = query["period"]
    found = projects.bill(_project(request, name), period.since, period.until, query["most_jobs"])
    return Response(ProjectBillSerializer(found).data)


class Sheet(APIView):
    content_negotiation_class = WhateverIsAccepted

    @extend_schema(parameters=[SheetQuery], responses={(200, "text/csv"): OpenApiTypes.STR})
    def get(self, request: Request) -> StreamingHttpResponse:
        """One breakdown, whole. Its rows add up to the period's total."""
        query = read_query(SheetQuery, request)
        project = _project(request, query["project"]) if "project" in query else None
        sheet = sheets.sheet(user_of(request), query["by"], query["period"], project)
        headers = {"Content-Disposition": content_disposition_header(True, sheet.file_name)}
        return StreamingHttpResponse(
            sheets.pieces(sheet), content_type="text/csv; charset=utf-8", headers=headers
        )


def _project(request: Request, name: str) -> Project:
    if project := projects.find(user_of(request), name):
        return project
    raise NotFound("There is no such project, or it is not yours to see.")


routes = [
    path("energy/", report),
    path("energy/csv/", Sheet.as_view(), name="energy-csv"),
    path("energy/projects/<str:name>/", project_bill),
]
