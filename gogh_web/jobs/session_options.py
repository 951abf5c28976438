"""The fields of a request that make a job a shell or a notebook, or give it input."""

from collections.abc import Iterator, Mapping
from typing import Any

from rest_framework import serializers

from gogh_common.job_options.table import OPTIONS
from gogh_web.jobs.request_fields import JobFields

_NOT_IF_INTERACTIVE = {
    "checkpointable": "An interactive job is never moved.",
    "may_share": "An interactive job never shares its GPU.",
    "service": "A service is not ended when it is idle, so it cannot be interactive.",
}


class SessionOptions(JobFields):
    interactive = serializers.BooleanField(required=False)
    stdin = serializers.ChoiceField(OPTIONS["stdin"].kind.choices, required=False, allow_blank=True)

    def validate_stdin(self, kind: str) -> str:
        return "" if kind == "none" else kind


def session_contradictions(fields: Mapping[str, Any]) -> Iterator[tuple[str, str]]:
    if fields.get("interactive"):
        yield from ((name, why) for name, why in _NOT_IF_INTERACTIVE.items() if fields.get(name))
    if fields.get("stdin") and (fields.get("array") or fields.get("service")):
        yield "stdin", "An array's tasks and a service's replicas cannot all read one input."
