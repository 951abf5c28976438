"""Presents an evaluation: tables for the terminal, and a plot as one self-contained HTML file."""

from collections.abc import Mapping
from statistics import fmean

from plotly import graph_objects, subplots

from scheduler.estimation.evaluation.scoring import (
    DEFAULT,
    NEAREST,
    STATISTICAL,
    Method,
    Result,
    Scenario,
)
from scheduler.estimation.networks import Architecture
from scheduler.estimation.training.holdout import HeldOut, Shown
from scheduler.text_tables import percent, table

Results = Mapping[Scenario, Result]

_COLOURS = {NEAREST: "#9aa3ad", STATISTICAL: "#7fb2e5", DEFAULT: "#1f5fa8"}


def as_text(results: Results, unit: str) -> str:
    sections = {
        "Speed: mean relative error on held-out cells": _speed_table(results, unit),
        "Power: mean relative error on held-out cells": _power_table(results),
        f"Each architecture: MAE in {unit}/s (mean relative error)": _stage_table(results),
        f"All nine pairs, after refinement: MAE in {unit}/s": _pair_table(results),
    }
    return "\n\n".join(f"{title}\n\n{body}" for title, body in sections.items() if body)


def _speed_table(results: Results, unit: str) -> str:
    header = ["Held out", "Observed", "Cells", NEAREST, STATISTICAL, DEFAULT, "median"]
    rows = []
    for scenario, result in results.items():
        ours = result.speed[DEFAULT]
        errors = [percent(result.speed[method].error) for method in _COLOURS]
        details = [percent(ours.median_error), f"{ours.mae:.3g}", percent(ours.coverage)]
        rows.append([*scenario, str(ours.cells), *errors, *details])
    return table([*header, f"MAE {unit}/s", "in 80% interval"], rows, text_columns=2)


def _power_table(results: Results) -> str:
    rows = [
        [
            *scenario,
            str(score.cells),
            percent(score.error),
            f"{score.mae:.1f}",
            percent(score.coverage),
        ]
        for scenario, result in results.items()
        if (score := result.power)
    ]
    header = ["Held out", "Observed", "Cells", DEFAULT, "MAE W", "in 80% interval"]
    return table(header, rows, text_columns=2) if rows else ""


def _is_initial(scenario: Scenario) -> bool:
    held_out, shown = scenario
    return shown is Shown.NOTHING and held_out in (HeldOut.BATCH_SIZE, HeldOut.FAMILY)


def _stage_table(results: Results) -> str:
    """A network's figure at refinement is its mean over the three P1 that it can follow."""
    rows = []
    for scenario, result in results.items():
        is_initial = _is_initial(scenario)
        groups: list[list[Method]] = [[NEAREST]]
        for own in Architecture:
            groups.append([(own, other) if is_initial else (other, own) for other in Architecture])
        scores = [[result.speed[method] for method in group] for group in groups]
        cells = [
            f"{fmean(each.mae for each in group):.3g} ({percent(fmean(e.error for e in group))})"
            for group in scores
        ]
        rows.append(["P1" if is_initial else "P2", *scenario, *cells])
    return table(["Stage", "Held out", "Observed", NEAREST, *Architecture], rows, text_columns=3)


def _pair_errors(results: Results) -> list[list[float]]:
    """By P1 and then by P2: the mean over the scenarios in which something was observed."""
    refined = [result for (_, shown), result in results.items() if shown is not Shown.NOTHING]
    if not refined:
        return []
    return [
        [fmean(result.speed[first, second].mae for result in refined) for second in Architecture]
        for first in Architecture
    ]


def _pair_table(results: Results) -> str:
    rows = [
        [f"P1 {first}", *(f"{error:.4g}" for error in errors)]
        for first, errors in zip(Architecture, _pair_errors(results), strict=False)
    ]
    header = ["", *(f"P2 {second}" for second in Architecture)]
    return table(header, rows, text_columns=1) if rows else ""


def as_html(results: Results) -> str:
    titles = ("Error on held-out cells", "All nine pairs after refinement: MAE, in work per second")
    figure = subplots.make_subplots(
        rows=2, row_heights=[0.75, 0.25], subplot_titles=titles, vertical_spacing=0.12
    )
    labels = [f"{held_out} held out<br>seen: {shown}" for held_out, shown in results]
    for method, colour in _COLOURS.items():
        errors = [result.speed[method].error for result in results.values()]
        bars = graph_objects.Bar(
            name=method,
            y=labels,
            x=[100 * error for error in errors],
            orientation="h",
            marker_color=colour,
            text=[percent(error) for error in errors],
            textposition="outside",
        )
        figure.add_trace(bars, row=1, col=1)
    pairs = graph_objects.Heatmap(
        x=[f"P2 {name}" for name in Architecture],
        y=[f"P1 {name}" for name in Architecture],
        z=_pair_errors(results),
        colorscale="Blues",
        showscale=False,
        texttemplate="%{z:.4g}",
    )
    figure.add_trace(pairs, row=2, col=1)
    figure.update_xaxes(type="log", title="mean relative error (%)", row=1, col=1)
    figure.update_yaxes(autorange="reversed")
    figure.update_layout(template="plotly_white", height=450 + 75 * len(results))
    return str(figure.to_html(include_plotlyjs=True, config={"displaylogo": False}))
