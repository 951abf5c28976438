"""The routes that agents call. A node's token opens these alone, and for that node alone."""

import functools
import time
from collections.abc import Callable

from django.contrib.auth.decorators import login_not_required
from django.core.exceptions import RequestDataTooBig
from django.db import OperationalError, connection, transaction
from django.http import HttpRequest, HttpResponse, JsonResponse
from django.views.decorators.csrf import csrf_exempt
from django.views.decorators.http import require_GET, require_POST

from gogh_common import wire
from gogh_common.protocol import ANSWER_TIMEOUT_S, PROTOCOL_VERSION, Report
from gogh_web.accounts.secrets import bearer_secret, digest_of
from gogh_web.agent_api import heartbeats, intake, silence, versions
from gogh_web.cluster.models import Node
from gogh_web.cluster.replacement import NameInUseError
from gogh_web.infra import outages
from gogh_web.infra.report_bounds import check_bounds
from gogh_web.middleware import precedence
from gogh_web.operations import invitations

_NOT_A_NODE = "This is not a node's token, or it was revoked or retired."


def with_secret(view: Callable[[HttpRequest, str], HttpResponse]) -> Callable[..., HttpResponse]:
    @functools.wraps(view)
    def guarded(request: HttpRequest) -> HttpResponse:
        try:
            return view(request, _secret_in(request))
        except OperationalError as error:
            silence.note_refusal(error)
            return _refusal(503, outages.explain(error))

    return login_not_required(csrf_exempt(guarded))


def for_nodes(view: Callable[[HttpRequest, Node], HttpResponse]) -> Callable[..., HttpResponse]:
    @functools.wraps(view)
    def authenticated(request: HttpRequest, secret: str) -> HttpResponse:
        node = Node.with_token(secret) if secret else None
        if node is None:
            return _refusal(401, _NOT_A_NODE)
        return view(request, node)

    return with_secret(authenticated)


@require_POST
@with_secret
def join(request: HttpRequest, secret: str) -> HttpResponse:
    try:
        # A refusal rolls back, which leaves the invitation unused.
        with transaction.atomic():
            if admission := invitations.redeem(secret):
                versions.check_join(admission.name, request.body)
    except (NameInUseError, versions.MismatchError) as error:
        return _refusal(409, str(error))
    if admission is None:
        return _refusal(401, "This invitation is unknown, used or expired. Ask for a new one.")
    return HttpResponse(wire.encode(admission), content_type="application/json")


@require_POST
@for_nodes
def report(request: HttpRequest, node: Node) -> HttpResponse:
    try:
        data = wire.parse(request.body)
        versions.check_report(node, data)
        message = wire.read(Report, data)
        check_bounds(message)
        if getattr(connection, "pool", None):
            connection.close()  # A waiting thread must not hold one of the pool's few.
        abandoned_s = time.monotonic() + ANSWER_TIMEOUT_S
        with precedence.for_report():
            if time.monotonic() > abandoned_s:  # Its agent has sent another, which is waiting too.
                outages.may_have_missed_reports.set()
                return _refusal(503, "The server is too busy.")
            desired = intake.receive(node.pk, digest_of(_secret_in(request)), message)
    except RequestDataTooBig:
        return _refusal(413, "The report is too large.")
    except wire.WireError as error:
        return _refusal(400, str(error))
    except (intake.ConflictError, versions.MismatchError) as error:
        return _refusal(409, str(error))
    return HttpResponse(wire.encode(desired), content_type="application/json")


@require_POST
@with_secret
def heartbeat(request: HttpRequest, secret: str) -> HttpResponse:
    """Its token is checked with the rest of its batch, before its body is parsed."""
    reply = heartbeats.receive(digest_of(secret), request.body) if secret else None
    if reply is None or not (reply.is_taken or Node.with_token(secret)):
        return _refusal(401, _NOT_A_NODE)
    return HttpResponse(wire.encode(reply), content_type="application/json")


@require_GET
@for_nodes
def wait(request: HttpRequest, node: Node) -> HttpResponse:
    """The web server has held the request until now, by `wakeups.hold`."""
    try:
        int(request.GET.get("revision", ""))
    except ValueError:
        return _refusal(400, "revision must be a whole number.")
    return JsonResponse({"revision": node.revision, "protocol_version": PROTOCOL_VERSION})


def _secret_in(request: HttpRequest) -> str:
    return bearer_secret(request.headers.get("Authorization", "")) or ""


def _refusal(status: int, detail: str) -> JsonResponse:
    return JsonResponse({"detail": detail}, status=status)
