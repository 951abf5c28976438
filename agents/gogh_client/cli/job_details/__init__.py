"""Lays out one job for `gogh show`."""

from gogh_client.cli.job_details.layout import describe, service_terms

__all__ = ["describe", "service_terms"]
