"""A job's whole log as a file: every attempt, on every node, as far as it is stored now."""

from collections.abc import Iterator, Sequence

from django.core.exceptions import PermissionDenied
from django.http import Http404, HttpRequest, StreamingHttpResponse
from django.shortcuts import get_object_or_404
from django.utils.http import content_disposition_header
from django.views.decorators.cache import never_cache
from django.views.decorators.http import require_safe

from gogh_web.jobs import logs
from gogh_web.jobs.models import Job, Part
from gogh_web.ui.context import viewer_of


@never_cache
@require_safe
def download(request: HttpRequest, job_id: int) -> StreamingHttpResponse:
    viewer = viewer_of(request)
    job = get_object_or_404(Job.objects.visible_to(viewer), pk=job_id)
    if not job.shows_log_to(viewer):
        raise PermissionDenied(logs.ONLY_FOR_ITS_OWNER)
    found = Part.objects.filter(attempt__job=job).select_related("attempt")
    parts = list(found.order_by("attempt__number", "rank"))
    if any(part.log_expired_at for part in parts):
        raise Http404("The log has expired.")
    disposition = content_disposition_header(True, f"gogh-{job.reference}.log")
    return StreamingHttpResponse(
        _pieces(parts),
        content_type="text/plain; charset=utf-8",
        headers={"Content-Disposition": disposition},
    )


def _pieces(parts: Sequence[Part]) -> Iterator[bytes]:
    """A log with one part is the job's own bytes, and nothing else."""
    has_ranks, piece = any(part.rank for part in parts), b"\n"
    for part in parts:
        if len(parts) > 1:
            rank = f", rank {part.rank}" if has_ranks else ""
            heading = f"[gogh: attempt {part.attempt.number}{rank}]\n".encode()
            piece = heading if piece.endswith(b"\n") else b"\n" + heading
            yield piece
        for skipped, piece in logs.stored(part):
            if skipped:
                yield f"\n[gogh: {skipped:,} bytes were dropped here]\n".encode()
            yield piece
