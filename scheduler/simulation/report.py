"""Presents simulations side by side: a table for the terminal, and one self-contained HTML page."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from html import escape
from itertools import cycle

import numpy as np
from plotly import graph_objects, subplots
from plotly.colors import qualitative

from scheduler.simulation.outcome import Outcome, Summary, energy_j
from scheduler.simulation.sleeping import HostPower
from scheduler.text_tables import percent, table

Outcomes = Mapping[str, Outcome]

_J_PER_KWH = 3.6e6
_POINTS = 300
_STARVED = "running time starved of input"
_SITE, _ASLEEP, _WAKE_UPS = "site energy (kWh)", "nodes' time asleep", "wake-ups"
_STYLE = """
body { font: 15px/1.5 system-ui, sans-serif; color: #1d2733; margin: 2rem auto; max-width: 70rem;
       padding: 0 1rem; }
h1 { font-size: 1.5rem; margin-bottom: 0.25rem; }
p { color: #55616e; margin: 0.25rem 0; }
table { border-collapse: collapse; margin: 1.5rem 0; font-variant-numeric: tabular-nums; }
th, td { padding: 0.2rem 0.9rem; text-align: right; border-bottom: 1px solid #e3e7ec; }
tr > :first-child { text-align: left; padding-left: 0; }
"""


def _amount(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


_FIGURES: dict[str, Callable[[Summary], str]] = {
    "jobs finished": lambda each: f"{each.jobs_finished:,} of {each.jobs:,}",
    "job energy (kWh)": lambda each: _amount(each.job_energy_j / _J_PER_KWH),
    "of which modelled": lambda each: percent(each.modelled_energy_share),
    "cluster energy (kWh)": lambda each: _amount(each.cluster_energy_j / _J_PER_KWH),
    _SITE: lambda each: _amount(each.site_energy_j / _J_PER_KWH),
    _ASLEEP: lambda each: percent(each.asleep_share),
    _WAKE_UPS: lambda each: f"{each.wake_ups:,}",
    "peak power (W)": lambda each: _amount(each.peak_power_w),
    "mean JCT (s)": lambda each: _amount(each.mean_jct_s),
    "99th percentile JCT (s)": lambda each: _amount(each.p99_jct_s),
    "mean wait (s)": lambda each: _amount(each.mean_wait_s),
    "makespan (s)": lambda each: _amount(each.makespan_s),
    "GPU-hours": lambda each: _amount(each.gpu_hours),
    "running time shared": lambda each: percent(each.shared_time_share),
    _STARVED: lambda each: percent(each.starved_time_share),
    "running time under a floor": lambda each: percent(each.under_floor_share),
    "jobs ever under their floor": lambda each: f"{each.floor_violations:,}",
    "deadlines missed": lambda each: f"{each.deadlines_missed:,}",
    "jobs over their time limit": lambda each: f"{each.over_time_limit:,}",
    "of which would have fitted": lambda each: f"{each.over_time_limit_but_fitted:,}",
    "moves": lambda each: f"{each.moves:,}",
    "failed starts": lambda each: f"{each.failed_starts:,}",
}
_COMPARED = {"job energy": "job_energy_j", "mean JCT": "mean_jct_s"}


def as_text(outcomes: Outcomes) -> str:
    body = table(["", *outcomes], _rows(outcomes), text_columns=1)
    return "\n".join([_title(outcomes), "", body, "", *_notes(outcomes)])


def as_html(outcomes: Outcomes) -> str:
    def row(cells: Sequence[str], tag: str) -> str:
        return "<tr>" + "".join(f"<{tag}>{escape(cell)}</{tag}>" for cell in cells) + "</tr>"

    title = escape(_title(outcomes))
    parts = [
        '<!doctype html><html lang="en"><meta charset="utf-8">',
        '<meta name="viewport" content="width=device-width, initial-scale=1">',
        f"<title>{title}</title><style>{_STYLE}</style><h1>{title}</h1>",
        *(f"<p>{escape(note)}</p>" for note in _notes(outcomes)),
        "<table>",
        row(["", *outcomes], "th"),
        *(row(cells, "td") for cells in _rows(outcomes)),
        "</table>",
        _plots(outcomes).to_html(full_html=False, config={"displaylogo": False}),
        "</html>",
    ]
    return "\n".join(parts)


def _title(outcomes: Outcomes) -> str:
    first = next(iter(outcomes.values()))
    cluster = ", ".join(f"{count} × {name}" for name, count in first.fleet.counts.items())
    return f"Simulated: {len(first.trace):,} job{'s' * (len(first.trace) != 1)} on {cluster}"


def _notes(outcomes: Outcomes) -> list[str]:
    notes = ["JCT is the time from a job's arrival to its end. Cluster energy adds idle GPUs."]
    if any(each.fleet.host_power != HostPower() for each in outcomes.values()):
        notes.append("Site energy adds the hosts, awake and asleep. Their draw is modelled.")
    if any(outcome.fleet.is_pooled for outcome in outcomes.values()):
        notes.append("opt is a yardstick: it pools each GPU type's nodes into one.")
    if not all(job.reports for outcome in outcomes.values() for job in outcome.trace):
        notes.append("The counters of jobs that print no progress are modelled.")
    if any(each.is_starved for outcome in outcomes.values() for each in outcome.segments):
        notes.append("The draw of a GPU that waits for its input is modelled.")
    if any(each.power_is_modelled for outcome in outcomes.values() for each in outcome.segments):
        return [*notes, "Idle power is modelled, and so is the draw where the truth has no watts."]
    return [*notes, "Idle power is modelled."]


def _rows(outcomes: Outcomes) -> list[list[str]]:
    summaries = [outcome.summary() for outcome in outcomes.values()]
    fleet = next(iter(outcomes.values())).fleet
    is_shown = dict.fromkeys((_ASLEEP, _WAKE_UPS), fleet.host_power.may_sleep)
    is_shown |= {_STARVED: fleet.truth.hosts_matter, _SITE: fleet.host_power != HostPower()}
    rows = [
        [name, *map(show, summaries)] for name, show in _FIGURES.items() if is_shown.get(name, True)
    ]
    compared = _COMPARED | ({"site energy": "site_energy_j"} if is_shown[_SITE] else {})
    for name, key in compared.items():
        first, *others = (getattr(each, key) for each in summaries)
        if others and first:
            changes = (f"{other / first - 1:+.1%}" for other in others)
            rows.append([f"{name} against {next(iter(outcomes))}", "", *changes])
    return rows


def _plots(outcomes: Outcomes) -> graph_objects.Figure:
    titles = (
        "Job energy by GPU type",
        "Completion times",
        "The cluster's draw, idle GPUs included",
    )
    figure = subplots.make_subplots(
        rows=2,
        cols=2,
        specs=[[{}, {}], [{"colspan": 2}, None]],
        subplot_titles=titles,
        vertical_spacing=0.16,
    )
    longest_s = max(outcome.power_steps()[-1][0] - outcome.begin_s for outcome in outcomes.values())
    edges_s = np.linspace(0, longest_s or 1.0, _POINTS + 1)
    for (name, outcome), colour in zip(outcomes.items(), cycle(qualitative.D3), strict=False):
        style = {"name": name, "legendgroup": name, "marker_color": colour}
        lines = style | {"mode": "lines", "showlegend": False}
        by_type_j = dict.fromkeys(outcome.fleet.counts, 0.0)
        for segment in outcome.segments:
            by_type_j[segment.setting.gpu_type] += energy_j(segment)
        kwh = [joules / _J_PER_KWH for joules in by_type_j.values()]
        figure.add_bar(x=[escape(each) for each in by_type_j], y=kwh, row=1, col=1, **style)
        if times_s := outcome.completion_times_s():
            shares = np.linspace(0, 100, _POINTS + 1)
            hours = np.percentile(times_s, shares, method="inverted_cdf") / 3600
            figure.add_scatter(x=hours.tolist(), y=shares.tolist(), row=1, col=2, **lines)
        middles_h = ((edges_s[1:] + edges_s[:-1]) / 7200).tolist()
        figure.add_scatter(x=middles_h, y=_mean_draw_kw(outcome, edges_s), row=2, col=1, **lines)
    figure.update_xaxes(type="category", row=1, col=1)
    figure.update_yaxes(title="kWh", row=1, col=1)
    figure.update_xaxes(title="JCT (hours)", type="log", dtick=1, row=1, col=2)
    figure.update_yaxes(title="jobs finished within it (%)", row=1, col=2)
    figure.update_xaxes(title="hours since the first arrival", row=2, col=1)
    figure.update_yaxes(title="kW", rangemode="tozero", row=2, col=1)
    legend = {"orientation": "h", "y": 1.12}
    figure.update_layout(
        template="plotly_white", height=760, legend=legend, margin={"l": 0, "r": 0}
    )
    return figure


def _mean_draw_kw(outcome: Outcome, edges_s: np.ndarray) -> list[float]:
    """The mean draw between each two edges, for as long as the simulation ran."""
    times_s, powers_w = np.array(outcome.power_steps()).T
    times_s = times_s - outcome.begin_s
    so_far_j = np.concatenate([[0.0], np.cumsum(powers_w[:-1] * np.diff(times_s))])
    edges_s = edges_s[edges_s <= times_s[-1] * (1 + 1e-9)]
    return list((np.diff(np.interp(edges_s, times_s, so_far_j)) / np.diff(edges_s) / 1000).tolist())


def unfinished_lines(outcome: Outcome, most: int = 5) -> list[str]:
    """Why jobs did not finish, the commonest reasons first."""
    first_job = {reason: job for job, reason in sorted(outcome.unfinished.items(), reverse=True)}
    return [
        f"job {first_job[reason]}{f' and {jobs - 1} more' * (jobs > 1)} did not finish: {reason}"
        for reason, jobs in Counter(outcome.unfinished.values()).most_common(most)
    ]
