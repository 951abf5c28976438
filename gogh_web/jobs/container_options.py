"""The fields of a request that put a job in a container."""

from rest_framework import serializers

from gogh_web.jobs.request_fields import JobFields, Text, Verbatim


class ContainerOptions(JobFields):
    image = Text(4096)
    mounts = serializers.ListField(child=Verbatim(max_length=4096), required=False, max_length=100)
