"""Answers that need no database: JSON for programs, and a bare page for people."""

from http import HTTPStatus

from django.http import HttpRequest, HttpResponse, JsonResponse
from django.template.loader import render_to_string

PROGRAMS_PATHS = ("/api/", "/metrics", "/healthz", "/readyz")


def refusal(request: HttpRequest, status: int, detail: str) -> HttpResponse:
    if request.path_info.startswith(PROGRAMS_PATHS):
        return JsonResponse({"detail": detail}, status=status)
    page = {"title": HTTPStatus(status).phrase.capitalize(), "detail": detail}
    return HttpResponse(render_to_string("refusal.html", page), status=status)
