"""The routes under /api/v1/catalog/."""

from django.http import HttpResponse
from django.urls import path
from django.utils.http import content_disposition_header
from drf_spectacular.types import OpenApiTypes
from drf_spectacular.utils import OpenApiParameter, extend_schema
from rest_framework import serializers
from rest_framework.exceptions import NotFound
from rest_framework.parsers import MultiPartParser
from rest_framework.request import Request
from rest_framework.response import Response
from rest_framework.views import APIView

from gogh_web.accounts.enrolment import UnknownProjectsError
from gogh_web.api import catalog_rows, predictions
from gogh_web.api.authentication import IsAdmin, user_of
from gogh_web.api.formats import WhateverIsAccepted
from gogh_web.api.records import serializer_for
from gogh_web.catalog import store, transfer
from gogh_web.jobs.request_fields import Strict
from scheduler.errors import InputError
from scheduler.formats.catalog_files import FORMATS
from scheduler.formats.numbers import DECIMAL_MARKS

_FILES = {
    "csv": ("catalog.csv", "text/csv; charset=utf-8"),
    "gavel": ("catalog-gavel.json", "application/json"),
    "zeus": ("catalog-zeus.csv", "text/csv; charset=utf-8"),
}

ImportedSerializer = serializer_for(store.Imported)


class CatalogUpload(Strict):
    files = serializers.ListField(
        child=serializers.FileField(allow_empty_file=True),
        help_text=f"Catalog CSV, Gavel JSON or Zeus CSV; {transfer.MOST_UPLOAD_MIB} MiB in all.",
    )
    gpu_type = serializers.CharField(
        default="", allow_blank=True, help_text="A Zeus file's GPU, if its name does not tell."
    )
    decimal_mark = serializers.ChoiceField(
        list(DECIMAL_MARKS), default="", allow_blank=True, help_text="With comma, 1.599 is 1599."
    )
    create_projects = serializers.BooleanField(
        default=False, help_text="Create the projects that the files name and the site lacks."
    )


class CatalogImport(APIView):
    permission_classes = [IsAdmin]
    parser_classes = [MultiPartParser]

    @extend_schema(request=CatalogUpload, responses=ImportedSerializer)
    def post(self, request: Request) -> Response:
        """Add all of the files' rows to the Catalog, or none. For admins."""
        body = CatalogUpload.read(request.data)
        try:
            result = transfer.import_uploads(user_of(request), body.pop("files"), **body)
        except UnknownProjectsError as refusal:
            raise InputError(f"{refusal}. Correct the file, or set create_projects") from None
        return Response(ImportedSerializer(result).data)


class CatalogExport(APIView):
    content_negotiation_class = WhateverIsAccepted

    @extend_schema(
        parameters=[OpenApiParameter("file_format", str, OpenApiParameter.PATH, enum=FORMATS)],
        responses={
            (200, "text/csv"): OpenApiTypes.STR,
            (200, "application/json"): OpenApiTypes.OBJECT,
        },
    )
    def get(self, request: Request, file_format: str) -> HttpResponse:
        """The measured and imported rows that you may see.

        The header `X-Rows-Left-Out` counts those that the format cannot hold.
        """
        if file_format not in FORMATS:
            raise NotFound(f"The formats are {', '.join(FORMATS)}.")
        export = transfer.export(user_of(request), file_format)
        name, content_type = _FILES[file_format]
        headers = {
            "Content-Disposition": content_disposition_header(True, name),
            "X-Rows-Left-Out": str(export.left_out),
        }
        return HttpResponse(export.content, content_type, headers=headers)


routes = [
    *catalog_rows.routes,
    path("predictions/", predictions.errors),
    path("catalog/import/", CatalogImport.as_view()),
    path("catalog/export/<str:file_format>/", CatalogExport.as_view(), name="catalog-export"),
]
