"""The routes under /api/v1/jobs/."""

from typing import Any

import django_filters
from django.db.models import QuerySet
from django_filters.rest_framework import DjangoFilterBackend
from drf_spectacular.utils import OpenApiParameter, extend_schema
from rest_framework import status, viewsets
from rest_framework.decorators import action
from rest_framework.exceptions import PermissionDenied, ValidationError
from rest_framework.request import Request
from rest_framework.response import Response

from gogh_web.api.authentication import user_of
from gogh_web.api.job_serializers import JobEventSerializer, JobSerializer, LogQuery
from gogh_web.api.records import serializer_for
from gogh_web.catalog import job_profile
from gogh_web.cluster.models import Site
from gogh_web.jobs import logs, submission, transitions
from gogh_web.jobs.models import Job
from gogh_web.jobs.requests import JobRequest, Scale
from scheduler.lifecycle import JobState

IDEMPOTENCY_HEADER = "Idempotency-Key"
LogPieceSerializer = serializer_for(logs.LogPiece)
JobProfileSerializer = serializer_for(job_profile.JobProfile)


class JobFilter(django_filters.FilterSet):
    state = django_filters.MultipleChoiceFilter(
        choices=[(state.value, state.value) for state in JobState], distinct=False
    )
    user = django_filters.CharFilter("user__username")
    project = django_filters.CharFilter("project__name")
    model = django_filters.CharFilter("workload__model")
    name = django_filters.CharFilter(lookup_expr="icontains")


class JobViewSet(viewsets.ReadOnlyModelViewSet):
    """The jobs that you own, or whose project you are in. Admins see all. Newest first."""

    queryset = Job.objects.none()
    serializer_class = JobSerializer
    filter_backends = [DjangoFilterBackend]
    filterset_class = JobFilter
    lookup_value_regex = "[0-9]+"

    def get_queryset(self) -> QuerySet[Job]:
        jobs = Job.objects.visible_to(user_of(self.request)).order_by("-pk")
        return jobs if self.action in ("log", "events") else jobs.with_details()

    def get_serializer_context(self) -> dict[str, Any]:
        if getattr(self, "swagger_fake_view", False):
            return {}
        return {**super().get_serializer_context(), "simulated": Site.is_simulated()}

    @extend_schema(
        request=JobRequest,
        responses={201: JobSerializer, 200: JobSerializer},
        parameters=[OpenApiParameter(IDEMPOTENCY_HEADER, location=OpenApiParameter.HEADER)],
    )
    def create(self, request: Request) -> Response:
        """Submit a job. A repeat with the same idempotency key gives the first job, with 200."""
        key = request.headers.get(IDEMPOTENCY_HEADER, "")
        if len(key) > 200 or not key.isprintable():
            raise ValidationError({IDEMPOTENCY_HEADER: ["At most 200 printable characters."]})
        job, is_new = submission.submit(user_of(request), request.data, key)
        return self._present(job, status.HTTP_201_CREATED if is_new else status.HTTP_200_OK)

    @extend_schema(request=Scale)
    def partial_update(self, request: Request, pk: str) -> Response:
        """Change a service's required rate or its most replicas. A round follows at once."""
        job = self.get_object()
        if not job.may_be_changed_by(user_of(request)):
            raise PermissionDenied("Only its owner or an admin may change a job.")
        submission.rescale(user_of(request), job, request.data)
        return self._present(job)

    @extend_schema(request=None)
    @action(detail=True, methods=["post"])
    def cancel(self, request: Request, pk: str) -> Response:
        """A running job becomes `cancelled` once its processes are gone. An ended one stays."""
        job = self.get_object()
        if not job.may_be_changed_by(user_of(request)):
            raise PermissionDenied("Only its owner or an admin may cancel a job.")
        transitions.cancel(job.pk, user_of(request))
        return self._present(job)

    @extend_schema(parameters=[LogQuery], responses=LogPieceSerializer)
    @action(detail=True, filter_backends=[])
    def log(self, request: Request, pk: str) -> Response:
        """A piece of the job's output. To follow it, ask again with the `next_` values."""
        query = LogQuery(data=request.query_params)
        query.is_valid(raise_exception=True)
        wanted = query.validated_data
        job = self.get_object()
        if wanted["rank"] >= job.max_nodes:
            raise ValidationError({"rank": [f"Must be below its max_nodes, {job.max_nodes}."]})
        piece = logs.read(job, wanted.get("attempt"), wanted["offset"], wanted["rank"])
        return Response(LogPieceSerializer(piece).data)

    @extend_schema(responses=JobEventSerializer(many=True))
    @action(detail=True, filter_backends=[], pagination_class=None)
    def events(self, request: Request, pk: str) -> Response:
        """All that happened to the job, in order."""
        return Response(JobEventSerializer(self.get_object().events.all(), many=True).data)

    @extend_schema(responses=JobProfileSerializer)
    @action(detail=True, filter_backends=[])
    def profile(self, request: Request, pk: str) -> Response:
        """How the speed of the job's workload depends on its cores and memory."""
        described = job_profile.describe(self.get_object(), user_of(request))
        return Response(JobProfileSerializer(described).data)

    def _present(self, job: Job, code: int = status.HTTP_200_OK) -> Response:
        return Response(self.get_serializer(self.get_queryset().get(pk=job.pk)).data, code)
