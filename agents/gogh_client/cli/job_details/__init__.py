"""Lays out one job for `gogh show`."""

from gogh_client.cli.job_details.layout import describe

__all__ = ["describe"]
