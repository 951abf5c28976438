"""The labels that look and read the same on every page."""

from django import template
from django.utils.html import format_html, format_html_join

from gogh_common import hostlist
from gogh_common.job_options import details
from gogh_common.protocol import EnforcementMethod, SpeedSource
from gogh_web.cluster.models import Node
from gogh_web.jobs.models import Attempt, Job
from gogh_web.jobs.wording import ending_sentence
from scheduler.catalog import TRAFFIC_UNIT, Source
from scheduler.lifecycle import EndReason, JobState

register = template.Library()
register.filter("hosts", hostlist.compress)

NO_GPU = "no GPU"
_ORIGINS: dict[str, str] = {
    Source.IMPORTED: "imported measurement",
    Source.COUNTERS: "earlier run, read from counters",
    Source.P2: "estimated by P2 from its other runs",
    Source.P1: "rough guess by P1, from other workloads",
    Source.PRIOR: "rough guess, from GPU specifications",
}
_SPEED_SOURCES: dict[str, str] = {
    SpeedSource.HOOK: "From its calls of GOGH’s hook.",
    SpeedSource.PATTERN: "From its progress pattern.",
    SpeedSource.OUTPUT: "From a count in its output.",
    SpeedSource.COUNTERS: "It prints no progress, so this is the traffic in its GPUs’ memory.",
}
_CONTROLS: dict[str, str] = {
    EnforcementMethod.CGROUP: "limited by cgroup",
    EnforcementMethod.AFFINITY: "limited by CPU affinity",
    EnforcementMethod.WATCHED: "watched",
    EnforcementMethod.NONE: "not limited",
}


@register.simple_tag(takes_context=True)
def gpu_colour(context: template.Context, name: str) -> str:
    return context["palette"].colour(name)


@register.simple_tag(takes_context=True)
def gpu_type(context: template.Context, name: str) -> str:
    if not name:
        return format_html('<span class="muted">{}</span>', NO_GPU)
    colour = gpu_colour(context, name)
    return format_html('<span class="swatch" style="--colour: {}">{}</span>', colour, name)


@register.simple_tag
def gpus_wanted(job: Job) -> str:
    return f"{job.gpus} to {job.max_gpus}" if (job.max_gpus or 0) > job.gpus else str(job.gpus)


@register.simple_tag
def gpus_in_words(job: Job) -> str:
    most = job.max_gpus or job.gpus
    return f"{gpus_wanted(job)} GPU{'s' * (most > 1)}" if most else NO_GPU


@register.simple_tag
def job_state(state: str) -> str:
    return format_html('<span class="state {0}">{0}</span>', state)


@register.simple_tag
def job_status(job: Job) -> str:
    if job.state == JobState.RUNNING and job.unreachable_since:
        return format_html("{} {}", job_state(job.state), job_state("unreachable"))
    return job_state("held" if job.held_by and job.state == JobState.QUEUED else job.state)


@register.simple_tag
def time_limit(job: Job) -> str:
    return details.time_limit(job.time_limit_s, job.time_given_back_s)


@register.simple_tag
def task_states(counts: dict[str, int]) -> str:
    shown = ((state, f"{count:,}") for state, count in counts.items())
    return format_html_join(" ", '<span class="state {0}">{1} {0}</span>', shown)


@register.simple_tag(takes_context=True)
def origin(context: template.Context, source: str) -> str:
    """Where an expected speed came from."""
    if source == Source.MEASURED:
        return f"earlier run, {context['speed_origin']}"
    return _ORIGINS.get(source, "estimated")


@register.simple_tag(takes_context=True)
def how_read(context: template.Context, unit: str) -> str:
    """Where a speed in this unit came from."""
    if unit != TRAFFIC_UNIT:
        return context["speed_origin"]
    return "read from counters" + (" (simulated)" if context["simulated"] else "")


@register.filter
def speed_source(source: str) -> str:
    return _SPEED_SOURCES[source]


@register.filter
def in_words(names: list[str]) -> str:
    return ", ".join(names).replace("_", " ")


@register.simple_tag
def enforcement(node: Node) -> str:
    controls = (node.cpu_control, node.memory_control, node.storage_control)
    return "Cores are {}, memory is {}, and storage is {}.".format(*map(_CONTROLS.get, controls))


@register.simple_tag
def ending(attempt: Attempt) -> str:
    return ending_sentence(attempt.job, EndReason(attempt.end_reason), attempt.exit_code, "")
