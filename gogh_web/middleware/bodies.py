"""Refuses a body that is too large before it is read, and takes one that comes in chunks."""

import errno
from tempfile import SpooledTemporaryFile

from django.conf import settings
from django.http import HttpRequest, HttpResponse, UnreadablePostError

from gogh_web.accounts.models import User
from gogh_web.middleware.refusals import refusal

MIB = 2**20
MOST_UPLOAD_BYTES = 280 * MIB  # all the files of a plan, each at its own limit


def check(request: HttpRequest, user: User | None) -> HttpResponse | None:
    """Only admins have a use for files, so nobody else can fill the disk with one."""
    is_upload = request.content_type == "multipart/form-data" and user and user.is_superuser
    most_bytes = MOST_UPLOAD_BYTES if is_upload else settings.DATA_UPLOAD_MAX_MEMORY_SIZE
    length = str(request.META.get("CONTENT_LENGTH") or "")
    if not length and "HTTP_TRANSFER_ENCODING" in request.META:
        length = _gather_chunks(request, most_bytes + 1)
    if length.isdecimal() and int(length) > most_bytes:
        return too_large(request, most_bytes)
    return None


def too_large(request: HttpRequest, most_bytes: int) -> HttpResponse:
    return refusal(request, 413, f"The body is larger than {most_bytes // MIB} MiB.")


def _gather_chunks(request: HttpRequest, most_bytes: int) -> str:
    """Django would take a body with no stated length for an empty one."""
    source, gathered = request.META["wsgi.input"], SpooledTemporaryFile(MIB)  # noqa: SIM115
    try:
        while piece := source.read(min(MIB, most_bytes - gathered.tell())):
            gathered.write(piece)
    except OSError as error:
        gathered.close()
        raise (error if error.errno == errno.ENOSPC else UnreadablePostError(error)) from None
    request.META["CONTENT_LENGTH"] = str(gathered.tell())
    gathered.seek(0)
    request._stream = gathered  # type: ignore[assignment]
    return request.META["CONTENT_LENGTH"]
