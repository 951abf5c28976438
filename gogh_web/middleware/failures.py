"""Gives the cause when a request cannot be read, or the database or a disk fails."""

import errno
import logging
import sys

from django.conf import settings
from django.core import exceptions
from django.db import InterfaceError, OperationalError
from django.http import HttpRequest, HttpResponse, UnreadablePostError
from django.http.multipartparser import MultiPartParserError
from django.views import defaults

from gogh_web.infra import outages
from gogh_web.middleware import bodies
from gogh_web.middleware.refusals import PROGRAMS_PATHS, refusal

logger = logging.getLogger(__name__)


def answer(request: HttpRequest, error: BaseException | None) -> HttpResponse | None:
    """None for an error that is a fault of our own."""
    if isinstance(error, OperationalError | InterfaceError):
        return refusal(request, 503, outages.explain(error))
    if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT):
        logger.warning("a disk is full: %s", error)
        return refusal(request, 503, "The server's disk is full.")
    if isinstance(error, UnreadablePostError):
        return refusal(request, 400, "The body was cut short, or its chunks are malformed.")
    return None


def server_error(request: HttpRequest) -> HttpResponse:
    """Django calls this while it handles the error, which may be a middleware's."""
    if refused := answer(request, sys.exception()):
        return refused
    if request.path_info.startswith(PROGRAMS_PATHS):
        return refusal(request, 500, "The server failed. The cause is in its log.")
    return defaults.server_error(request)


def bad_request(request: HttpRequest, exception: Exception) -> HttpResponse:
    match exception:
        case exceptions.RequestDataTooBig():
            return bodies.too_large(request, settings.DATA_UPLOAD_MAX_MEMORY_SIZE)
        case exceptions.TooManyFieldsSent():
            cause = f"A form or query has at most {settings.DATA_UPLOAD_MAX_NUMBER_FIELDS} fields."
        case exceptions.TooManyFilesSent():
            cause = f"An upload has at most {settings.DATA_UPLOAD_MAX_NUMBER_FILES} files."
        case exceptions.DisallowedHost():
            cause = "The site is not known by this name. An admin can add it to GOGH_ALLOWED_HOSTS."
        case MultiPartParserError():
            cause = "The upload is malformed."
        case _:
            cause = "The request cannot be read."
    return refusal(request, 400, cause)
