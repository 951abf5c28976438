"""The cluster's power over time, by use. Time that nothing was metered in is left blank."""

from collections.abc import Sequence
from datetime import timedelta

from gogh_web.energy import series
from gogh_web.energy.bills.periods import Period
from gogh_web.energy.figures import PowerStep
from gogh_web.ui.parts import plots
from gogh_web.ui.templatetags.quantities import power

_USES = {"jobs": "Jobs", "idle": "Idle", "foreign": "Foreign"}
_OBSERVED_USES = {"idle": "Idle", "foreign": "In use"}


def power_figure(period: Period, origin: str, only_observes: bool = False) -> plots.Figure | None:
    """None if nothing was metered. A ledger younger than the period fills the figure."""
    steps = series.power(period.since, period.until)
    if not steps:
        return None
    names = _OBSERVED_USES if only_observes else _USES
    since = series.plotted_since(period.since)
    return {
        "data": [_trace(use, name, steps) for use, name in names.items()],
        "layout": {
            "barmode": "stack",
            "bargap": 0,
            "legend": {"traceorder": "normal"},
            "xaxis": plots.time_axis((since, period.until)),
            "yaxis": plots.axis(f"Power (W, {origin})", rangemode="tozero", fixedrange=True),
        },
    }


def _trace(use: str, name: str, steps: Sequence[PowerStep]) -> plots.Trace:
    powers_w = [getattr(step, f"{use}_w") for step in steps]
    return {
        "type": "bar",
        "name": name,
        # Where bars are few, Plotly puts its ticks at their places, so those are whole seconds.
        "x": [plots.moment(step.start.replace(microsecond=0)) for step in steps],
        "offset": [step.start.microsecond / 1000 for step in steps],
        "width": [(step.end - step.start) / timedelta(milliseconds=1) for step in steps],
        "y": [round(power_w, 1) for power_w in powers_w],
        "hovertext": [
            f"{power(power_w)}; GPUs metered: {step.gpus:,.0f}"
            for power_w, step in zip(powers_w, steps, strict=True)
        ],
        "hoverinfo": "x+text+name",
        "marker": {"color": f"var(--{use})", "line": {"width": 0}},
    }
