"""How requests are read and answers are given: JSON bodies, files, and pages of lists."""

from collections.abc import Iterable
from typing import Any

from rest_framework.exceptions import ParseError
from rest_framework.negotiation import DefaultContentNegotiation
from rest_framework.pagination import PageNumberPagination
from rest_framework.parsers import JSONParser
from rest_framework.renderers import BaseRenderer, JSONRenderer
from rest_framework.request import Request
from rest_framework.serializers import Serializer


class ShallowJSONParser(JSONParser):
    def parse(self, *arguments: Any, **options: Any) -> Any:
        try:
            return super().parse(*arguments, **options)
        except RecursionError:
            raise ParseError("JSON parse error - nested too deeply") from None


class WhateverIsAccepted(DefaultContentNegotiation):
    """For routes that answer with a file of their own kind, and with JSON only when they refuse."""

    def select_renderer(
        self, request: Request, renderers: Iterable[BaseRenderer], format_suffix: str | None = None
    ) -> tuple[BaseRenderer, str]:
        return JSONRenderer(), JSONRenderer.media_type


class Pages(PageNumberPagination):
    """`?page=N&page_size=M`"""

    page_size = 50
    page_size_query_param = "page_size"
    max_page_size = 500


def read_query(fields: type[Serializer], request: Request) -> dict[str, Any]:
    query = fields(data=request.query_params)
    query.is_valid(raise_exception=True)
    return query.validated_data
