"""The routes by which a user sends a directory's snapshot, and a job's node fetches it."""

from typing import Any

from django.conf import settings
from django.http import JsonResponse
from django.urls import path, re_path
from drf_spectacular.utils import extend_schema
from rest_framework import serializers, status
from rest_framework.exceptions import PermissionDenied
from rest_framework.request import Request
from rest_framework.response import Response
from rest_framework.views import APIView

from gogh_common import directory_snapshots
from gogh_web.accounts.job_credentials import JobCredential
from gogh_web.api.authentication import user_of
from gogh_web.api.formats import read_query
from gogh_web.jobs.directory_snapshots import expiry, storing
from gogh_web.jobs.models import Job
from gogh_web.jobs.request_fields import Strict

MOST_CHUNKS_PER_REQUEST = 2000


class SnapshotRoom(serializers.Serializer):
    most_bytes = serializers.IntegerField(help_text="Of one snapshot's files.")
    quota_bytes = serializers.IntegerField(help_text="Of all that you keep on the server.")
    used_bytes = serializers.IntegerField()


class Listing(Strict):
    entries = serializers.ListField(
        help_text="Each has a relative `path`, and a `kind`: file (the default), executable, link "
        "or folder. A file has a `size`, and in `chunks` the SHA-256 of each MiB. A link has a "
        "`target`. Every folder is listed."
    )

    def validate_entries(self, listed: list[Any]) -> list[directory_snapshots.Entry]:
        try:
            return directory_snapshots.read_listing(listed)
        except directory_snapshots.ListingError as error:
            raise serializers.ValidationError(str(error)) from None


class BegunSnapshot(serializers.Serializer):
    digest = serializers.CharField(help_text="Once it is whole, give this as a job's `snapshot`.")
    missing = serializers.ListField(child=serializers.CharField(), help_text="The chunks to send.")


class Chunks(Strict):
    chunks = serializers.ListField(
        max_length=MOST_CHUNKS_PER_REQUEST, help_text="Each as base64 of zlib."
    )

    def validate_chunks(self, texts: list[Any]) -> list[bytes]:
        try:
            return [directory_snapshots.from_text(text) for text in texts]
        except (TypeError, ValueError):
            raise serializers.ValidationError("Each must be text in base64.") from None


class StoredChunks(serializers.Serializer):
    added = serializers.IntegerField()


class DownloadQuery(serializers.Serializer):
    start = serializers.IntegerField(default=0, min_value=0, max_value=2**31)


class Snapshots(APIView):
    @extend_schema(responses=SnapshotRoom)
    def get(self, request: Request) -> Response:
        """How large a directory's snapshot may be, and how much room yours take."""
        room = {
            "most_bytes": settings.SNAPSHOT_BYTES,
            "quota_bytes": settings.SNAPSHOT_QUOTA_BYTES,
            "used_bytes": expiry.used_bytes(user_of(request).pk),
        }
        return Response(room)

    @extend_schema(request=Listing, responses={201: BegunSnapshot})
    def post(self, request: Request) -> Response:
        """Send a directory's listing. The same listing gives the same snapshot."""
        snapshot, missing = storing.begin(user_of(request), Listing.read(request.data)["entries"])
        return Response({"digest": snapshot.digest, "missing": missing}, status.HTTP_201_CREATED)


class SnapshotChunks(APIView):
    @extend_schema(request=Chunks, responses=StoredChunks)
    def post(self, request: Request, digest: str) -> Response:
        """Send some of the chunks that your snapshot lacks."""
        chunks = Chunks.read(request.data)["chunks"]
        return Response({"added": storing.add_chunks(user_of(request), digest, chunks)})


class OwnSnapshot(APIView):
    """A job's credential holds on one node while the job is there, and opens no other snapshot."""

    @extend_schema(exclude=True)
    def get(self, request: Request) -> JsonResponse:
        if not isinstance(request.auth, JobCredential):
            raise PermissionDenied("Only a job's credential fetches that job's snapshot.")
        start = read_query(DownloadQuery, request)["start"]
        entries, chunks = storing.download(Job.objects.get(pk=request.auth.job_id), start)
        listed = [] if start else [entry.as_json() for entry in entries]
        answer = {"entries": listed, "chunks": list(map(directory_snapshots.as_text, chunks))}
        # DRF's own JSON is UTF-8, which cannot hold every file's name.
        return JsonResponse(answer)


routes = [
    path("snapshots/", Snapshots.as_view()),
    path("snapshots/own/", OwnSnapshot.as_view()),
    re_path(r"^snapshots/(?P<digest>[0-9a-f]{64})/chunks/$", SnapshotChunks.as_view()),
]
