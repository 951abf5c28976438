"""Every error has `detail`, one line for a person. A refused body also has `errors`, by field."""

import logging
from collections.abc import Iterator
from typing import Any

from django.conf import settings
from django.core.exceptions import RequestDataTooBig
from django.db import OperationalError
from rest_framework.exceptions import ValidationError
from rest_framework.response import Response
from rest_framework.settings import api_settings
from rest_framework.views import exception_handler

_WHOLE_BODY = {"detail", api_settings.NON_FIELD_ERRORS_KEY}

logger = logging.getLogger(__name__)


def handle(error: Exception, context: dict[str, Any]) -> Response | None:
    if isinstance(error, RequestDataTooBig):
        limit_mib = settings.DATA_UPLOAD_MAX_MEMORY_SIZE // 2**20
        return Response({"detail": f"The body is larger than {limit_mib} MiB."}, 413)
    if isinstance(error, OperationalError):
        logger.warning("the database is not available: %s", error)
        return Response({"detail": "The server cannot use its database just now."}, 503)
    response = exception_handler(error, context)
    if response is not None and isinstance(error, ValidationError):
        response.data = {"detail": in_one_line(error), "errors": by_field(error)}
    return response


def in_one_line(error: ValidationError) -> str:
    return " ".join(
        " ".join(messages if field in _WHOLE_BODY else [f"{field}:", *messages])
        for field, messages in by_field(error).items()
    )


def by_field(error: ValidationError) -> dict[str, list[str]]:
    detail = error.detail if isinstance(error.detail, dict) else {"detail": error.detail}
    return {field: list(_messages(value))[:10] for field, value in detail.items()}


def _messages(detail: Any) -> Iterator[str]:
    if isinstance(detail, dict):
        for key, value in detail.items():
            yield from (f"[{key!a}] {message}" for message in _messages(value))
    elif isinstance(detail, list):
        for value in detail:
            yield from _messages(value)
    else:
        yield str(detail)
