"""The fields of a request that put a job in a container."""

from collections.abc import Callable
from typing import Any

from rest_framework import serializers

from gogh_common import containers
from gogh_web.jobs.request_fields import JobFields, Text, Verbatim

# An environment with none of these came from no shell, so all of it was meant.
_OF_A_SHELL = {"HOME", "USER", "LOGNAME"}


class ImageOption(JobFields):
    image = Text(4096)

    def validate_image(self, image: str) -> str:
        return image and _read(containers.image, image)


class ContainerOptions(ImageOption):
    mounts = serializers.ListField(child=Verbatim(max_length=4096), required=False, max_length=100)

    def validate_mounts(self, mounts: list[str]) -> list[str]:
        for mount in mounts:
            _read(containers.mount, mount)
        return mounts

    def to_internal_value(self, data: Any) -> dict[str, Any]:
        """A job with an image does not inherit the paths of its submitter's software."""
        fields = super().to_internal_value(data)
        if not fields.get("image"):
            return fields
        environment = fields.get("environment", {})
        is_inherited = not _OF_A_SHELL.isdisjoint(environment)
        given = set(fields.get("explicit_variables", ()) if is_inherited else environment)
        if refused := [name for name in fields.get("explicit_variables", ()) if _is_barred(name)]:
            cause = f"Apptainer cannot set {refused[0]!a} in a container."
            raise serializers.ValidationError({"environment": [cause]})
        fields["environment"] = {
            name: value
            for name, value in environment.items()
            if name in given or not containers.is_of_the_host(name)
        }
        return fields


def _is_barred(variable: str) -> bool:
    return variable in ("HOME", "UID", "GID") or not containers.can_enter(variable)


def _read(reader: Callable[[str], Any], text: str) -> Any:
    try:
        return reader(text)
    except ValueError as problem:
        raise serializers.ValidationError(f"{text[:200]!a} {problem}") from None
