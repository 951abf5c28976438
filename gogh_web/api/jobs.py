"""The routes under /api/v1/jobs/."""

from collections.abc import Sequence
from typing import Any

import django_filters
from django import forms
from django.db import transaction
from django.db.models import QuerySet
from django.utils import timezone
from django_filters.rest_framework import DjangoFilterBackend
from drf_spectacular.utils import OpenApiParameter, extend_schema, extend_schema_view
from rest_framework import status, viewsets
from rest_framework.decorators import action
from rest_framework.exceptions import NotFound, PermissionDenied, ValidationError
from rest_framework.request import Request
from rest_framework.response import Response

from gogh_web.api import job_summaries
from gogh_web.api.authentication import user_of
from gogh_web.api.formats import read_query
from gogh_web.api.job_serializers import (
    ChangedJobsSerializer,
    CheckedRequestSerializer,
    ErasedJobsSerializer,
    JobEventSerializer,
    JobQuery,
    JobSerializer,
    LogQuery,
    StoredScriptSerializer,
    show,
)
from gogh_web.api.records import serializer_for
from gogh_web.catalog import job_profile
from gogh_web.infra import rows
from gogh_web.jobs import idleness, logs, shell_syntax, usage
from gogh_web.jobs.models import Job
from gogh_web.jobs.requests import Change, JobRequest
from gogh_web.operations import (
    bulk_resubmission,
    connecting,
    job_changes,
    job_control,
    resubmission,
    selection,
    submission,
)
from gogh_web.operations.environments import erasing
from scheduler.lifecycle import JobState

IDEMPOTENCY_HEADER = "Idempotency-Key"
LogPieceSerializer = serializer_for(logs.LogPiece)
JobProfileSerializer = serializer_for(job_profile.JobProfile)
OpenedTunnelSerializer = serializer_for(connecting.OpenedTunnel)
ResubmittedSerializer = serializer_for(bulk_resubmission.Resubmitted)
JobUsageSerializer = serializer_for(usage.JobUsage)

_KEY_PARAMETER = OpenApiParameter(IDEMPOTENCY_HEADER, location=OpenApiParameter.HEADER)
_NEW_OR_REPEATED = {201: JobSerializer, 200: JobSerializer}
_BULK: dict[str, Any] = {"request": selection.Selection, "responses": ChangedJobsSerializer}


class WholeNumberFilter(django_filters.NumberFilter):
    field_class = forms.IntegerField


class JobFilter(django_filters.FilterSet):
    state = django_filters.MultipleChoiceFilter(
        choices=[(state.value, state.value) for state in JobState], distinct=False
    )
    user = django_filters.CharFilter("user__username")
    project = django_filters.CharFilter("project__name")
    model = django_filters.CharFilter("workload__model")
    name = django_filters.CharFilter(lookup_expr="icontains")
    array = WholeNumberFilter("array__id")
    array_index = WholeNumberFilter()
    ordering = django_filters.OrderingFilter(
        fields=["array_index"], help_text="For an array's tasks."
    )
    # Last, since it picks among what the others have left.
    fold = django_filters.BooleanFilter(method="_fold", help_text="Show each array only once.")

    def _fold(self, jobs: QuerySet[Job], name: str, wanted: bool) -> QuerySet[Job]:
        return selection.folded(jobs) if wanted else jobs


@extend_schema_view(
    list=extend_schema(parameters=[JobQuery]), retrieve=extend_schema(parameters=[JobQuery])
)
class JobViewSet(viewsets.ReadOnlyModelViewSet):
    """The jobs that you own, or whose project you are in. Admins see all. Newest first."""

    queryset = Job.objects.none()
    serializer_class = JobSerializer
    filter_backends = [DjangoFilterBackend]
    filterset_class = JobFilter
    lookup_value_regex = "[0-9]+"

    def get_queryset(self) -> QuerySet[Job]:
        jobs = Job.objects.visible_to(user_of(self.request)).order_by("-pk")
        return jobs.with_details() if self.action == "profile" else jobs

    def list(self, request: Request) -> Response:
        page = self.paginate_queryset(self.filter_queryset(self.get_queryset()))
        return self.get_paginated_response(show(page or [], user_of(request), self._wants_values()))

    def retrieve(self, request: Request, pk: str) -> Response:
        return Response(show([self.get_object()], user_of(request), self._wants_values())[0])

    @extend_schema(request=JobRequest, responses=_NEW_OR_REPEATED, parameters=[_KEY_PARAMETER])
    def create(self, request: Request) -> Response:
        """Submit a job. A repeat with the same idempotency key gives the first job, with 200."""
        job, is_new = submission.submit(user_of(request), request.data, _idempotency_key(request))
        return self._present_new(job, is_new, shell_syntax.warnings(job))

    @extend_schema(request=JobRequest, responses=CheckedRequestSerializer)
    @action(detail=False, methods=["post"])
    def check(self, request: Request) -> Response:
        """Answer as a submission would, and queue nothing."""
        with transaction.atomic():
            job, _ = submission.submit(user_of(request), request.data)
            transaction.set_rollback(True)
        return Response(CheckedRequestSerializer(job).data)

    @extend_schema(parameters=[job_summaries.SummaryQuery], responses=job_summaries.SummaryPage)
    @action(detail=False, filter_backends=[], pagination_class=None)
    def summaries(self, request: Request) -> Response:
        """Up to 10,000 jobs in brief, oldest first. A filter that is repeated matches any value."""
        wanted = read_query(job_summaries.SummaryQuery, request)
        return Response(job_summaries.page(user_of(request), wanted))

    @extend_schema(request=Change)
    def partial_update(self, request: Request, pk: str) -> Response:
        """Change a job's name, time limit, place in the queue or nodes, or a service's scale."""
        job = self.get_object()
        job_changes.change(user_of(request), job, request.data)
        return self._present(job)

    @extend_schema(request=None)
    @action(detail=True, methods=["post"])
    def cancel(self, request: Request, pk: str) -> Response:
        """A running job becomes `cancelled` once its processes are gone. An ended one stays."""
        return self._act("cancel")

    @extend_schema(request=None)
    @action(detail=True, methods=["post"])
    def hold(self, request: Request, pk: str) -> Response:
        """Keep a queued job from starting."""
        return self._act("hold")

    @extend_schema(request=None)
    @action(detail=True, methods=["post"])
    def release(self, request: Request, pk: str) -> Response:
        """Lift its hold. Only an admin lifts an admin's."""
        return self._act("release")

    @extend_schema(request=None)
    @action(detail=True, methods=["post"])
    def requeue(self, request: Request, pk: str) -> Response:
        """Queue a running or ended job again, under the same id and with its whole time limit."""
        return self._act("requeue")

    @extend_schema(request=job_control.SignalRequest)
    @action(detail=True, methods=["post"])
    def signal(self, request: Request, pk: str) -> Response:
        """Send a signal to a job whose command is running. A repeat sends it again."""
        job = self.get_object()
        job_control.signal(user_of(request), job, request.data)
        return self._present(job)

    @extend_schema(
        request=resubmission.Resubmission, responses=_NEW_OR_REPEATED, parameters=[_KEY_PARAMETER]
    )
    @action(detail=True, methods=["post"])
    def resubmit(self, request: Request, pk: str) -> Response:
        """Submit a copy of this one job, for its owner. `warnings` tell what it lacks."""
        original, key = self.get_object(), _idempotency_key(request)
        copy = resubmission.resubmit(user_of(request), original, request.data, key)
        return self._present_new(*copy)

    @extend_schema(
        operation_id="jobs_resubmit_many",
        request=bulk_resubmission.BulkResubmission,
        responses=ResubmittedSerializer,
        parameters=[_KEY_PARAMETER],
    )
    @action(detail=False, methods=["post"], url_path="resubmit")
    def resubmit_many(self, request: Request) -> Response:
        """Submit copies of those of your jobs that are selected, by default the failed ones."""
        user, key = user_of(request), _idempotency_key(request)
        outcome = bulk_resubmission.resubmit_selected(user, request.data, key)
        return Response(ResubmittedSerializer(outcome).data)

    @extend_schema(request=None)
    @action(detail=True, methods=["post"], url_path="erase-environment")
    def erase_environment(self, request: Request, pk: str) -> Response:
        """Erase the values of an ended job's environment, or of its array's. A live one: 409."""
        job = self.get_object()
        erasing.erase(user_of(request), job)
        return self._present(job)

    @extend_schema(
        operation_id="jobs_erase_environment_many",
        request=selection.Selection,
        responses=ErasedJobsSerializer,
    )
    @action(detail=False, methods=["post"], url_path="erase-environment")
    def erase_environments(self, request: Request) -> Response:
        """Erase the values of the selected jobs that have ended and that you may change."""
        user = user_of(request)
        return Response(erasing.erase_all(user, selection.selected(user, request.data))._asdict())

    @extend_schema(operation_id="jobs_cancel_many", **_BULK)
    @action(detail=False, methods=["post"], url_path="cancel")
    def cancel_many(self, request: Request) -> Response:
        """Cancel the selected jobs that you may change."""
        return self._act_on_selection("cancel")

    @extend_schema(operation_id="jobs_hold_many", **_BULK)
    @action(detail=False, methods=["post"], url_path="hold")
    def hold_many(self, request: Request) -> Response:
        """Hold the selected jobs that are queued and that you may change."""
        return self._act_on_selection("hold")

    @extend_schema(operation_id="jobs_release_many", **_BULK)
    @action(detail=False, methods=["post"], url_path="release")
    def release_many(self, request: Request) -> Response:
        """Release the selected jobs whose holds you may lift."""
        return self._act_on_selection("release")

    @extend_schema(operation_id="jobs_requeue_many", **_BULK)
    @action(detail=False, methods=["post"], url_path="requeue")
    def requeue_many(self, request: Request) -> Response:
        """Requeue the selected jobs that you may change, whether they run or have ended."""
        return self._act_on_selection("requeue")

    @extend_schema(responses=StoredScriptSerializer)
    @action(detail=True, filter_backends=[])
    def script(self, request: Request, pk: str) -> Response:
        """The job's script, as it was when submitted."""
        job = self.get_object()
        if job.script_id is None:
            raise NotFound(f"Job {job.pk} has no stored script.")
        return Response(StoredScriptSerializer(job).data)

    @extend_schema(parameters=[LogQuery], responses=LogPieceSerializer)
    @action(detail=True, filter_backends=[])
    def log(self, request: Request, pk: str) -> Response:
        """A piece of the job's output. To follow it, ask again with the `next_` values."""
        wanted = read_query(LogQuery, request)
        job = self.get_object()
        if not job.shows_log_to(user_of(request)):
            raise PermissionDenied(logs.ONLY_FOR_ITS_OWNER)
        if request.auth and job.user_id == user_of(request).pk:  # a page has no token
            idleness.note_follower(job, timezone.now())
        if wanted["rank"] >= job.max_nodes:
            raise ValidationError({"rank": [f"Must be below its most nodes, {job.max_nodes}."]})
        if "tail" not in wanted:
            piece = logs.read(job, wanted.get("attempt"), wanted["offset"], wanted["rank"])
        elif wanted["offset"]:
            raise ValidationError({"tail": ["Give either this or an offset."]})
        else:
            piece = logs.read_tail(job, wanted["tail"], wanted.get("attempt", 1), wanted["rank"])
        return Response(LogPieceSerializer(piece).data)

    @extend_schema(request=connecting.TunnelWanted, responses={201: OpenedTunnelSerializer})
    @action(detail=True, methods=["post"])
    def tunnel(self, request: Request, pk: str) -> Response:
        """Ask your job's node for an SSH connection through the relay. It needs an API token."""
        opened = connecting.open_tunnel(request.auth, self.get_object(), request.data)
        return Response(OpenedTunnelSerializer(opened).data, status.HTTP_201_CREATED)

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

    @extend_schema(responses=JobUsageSerializer)
    @action(detail=True, filter_backends=[])
    def usage(self, request: Request, pk: str) -> Response:
        """The utilisation, GPU memory, speed and clock of the job's attempts over time."""
        return Response(JobUsageSerializer(usage.describe(self.get_object())).data)

    def _wants_values(self) -> bool:
        is_given = "environment" in self.request.query_params
        if wanted := is_given and read_query(JobQuery, self.request)["environment"]:
            self.headers["Cache-Control"] = "no-store"
        return wanted

    def _act(self, name: str) -> Response:
        job = self.get_object()
        job_control.act_on(user_of(self.request), name, job)
        return self._present(job)

    def _act_on_selection(self, name: str) -> Response:
        user = user_of(self.request)
        jobs = selection.selected(user, self.request.data)
        return Response({"jobs": job_control.act_on_all(user, name, jobs)})

    def _present_new(self, job: Job, is_new: bool, warnings: Sequence[str]) -> Response:
        response = self._present(job, status.HTTP_201_CREATED if is_new else status.HTTP_200_OK)
        response.data["warnings"] += warnings
        return response

    def _present(self, job: Job, code: int = status.HTTP_200_OK) -> Response:
        return Response(show(rows.select(Job, [job.pk]), user_of(self.request))[0], code)


def _idempotency_key(request: Request) -> str:
    key = request.headers.get(IDEMPOTENCY_HEADER, "")
    if len(key) > 200 or not key.isprintable():
        raise ValidationError({IDEMPOTENCY_HEADER: ["At most 200 printable characters."]})
    return key
