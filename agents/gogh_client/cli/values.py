"""The former place of `gogh_common.job_options.values`, until its last importer follows."""

from gogh_common.job_options.values import *  # noqa: F403
