"""A finished plan as its page shows it: the options side by side, and the plots against budget."""

from typing import Any

from gogh_web.ui.parts import plots
from gogh_web.ui.parts.palette import Palette
from gogh_web.ui.templatetags.planning import money
from gogh_web.ui.templatetags.quantities import number
from scheduler.planning import wording

HEIGHT = 280

Document = dict[str, Any]

# An overloaded cluster's queue would flatten every other point.
_WIDEST_LINEAR_RANGE = 8
_TIME_UNITS_S = (("days", 86_400), ("hours", 3600), ("minutes", 60), ("seconds", 1))
_OTHERS = {
    "best_single_type": "Best single type",
    "equal_spend": "Equal spend on each type",
    "owned_only": "Only what is owned",
}


def of(answer: Document) -> dict[str, Any]:
    palette = _palette(answer)
    options = [
        ("This plan", answer),
        *((f"Runner-up {rank}", option) for rank, option in enumerate(answer["runners_up"], 1)),
        *((name, answer[key]) for key, name in _OTHERS.items() if answer[key]),
    ]
    return {
        "answer": answer,
        "palette": palette,
        "options": options,
        "has_shares": any(hint["cpus_per_gpu"] for hint in answer["hints"]),
        "figures": _figures(answer, palette) if len(answer["curve"]) > 1 else None,
    }


def _palette(answer: Document) -> Palette:
    """The site's types keep their colours, and the others take the next ones."""
    options = [answer, *answer["runners_up"], *(answer[key] for key in _OTHERS if answer[key])]
    options += [point["option"] for point in answer["curve"]]
    positions = dict(Palette.load().positions)
    bought = [name for option in options for name in option["gpus"]]
    for name in [*answer["owned"], *bought, *answer["leaning"]["gpu_types"]]:
        positions.setdefault(name, len(positions))
    return Palette(positions)


def _figures(answer: Document, palette: Palette) -> dict[str, plots.Figure]:
    times_s = [point["option"]["expected"]["mean_jct_s"] for point in answer["curve"]]
    fitting = (unit for unit in _TIME_UNITS_S if min(times_s) >= unit[1] / 2)
    unit, unit_s = next(fitting, _TIME_UNITS_S[-1])
    jct = _figure(
        answer,
        [_line(answer, "Mean (simulated)", "mean_jct_s", unit_s)],
        f"Completion time ({unit})",
    )
    if max(times_s) > _WIDEST_LINEAR_RANGE * min(times_s):
        title = f"Completion time ({unit}, log scale)"
        jct["layout"]["yaxis"] = plots.axis(
            title, type="log", dtick="D2", fixedrange=True, minorloglabels="complete"
        )
    speeds = [
        _line(answer, "Replayed (simulated)", "jobs_per_day"),
        _line(answer, "Capacity (modelled)", "capacity_jobs_per_day", dash="dot"),
    ]
    return {
        "jct": jct,
        "throughput": _figure(answer, speeds, "Jobs a day"),
        "energy": _figure(answer, [_line(answer, "Simulated", "energy_kwh")], "Energy (kWh)"),
        "gpus": _figure(answer, _bars(answer, palette), "New GPUs", barmode="stack"),
    }


def _figure(answer: Document, traces: list[plots.Trace], title: str, **layout: Any) -> plots.Figure:
    terms = [plots.label(answer["currency"]), "an hour" * answer["is_hourly"]]
    unit = f" ({' '.join(filter(None, terms))})" if any(terms) else ""
    this_budget = {
        "type": "line",
        "x0": answer["budget"],
        "x1": answer["budget"],
        "yref": "paper",
        "y0": 0,
        "y1": 1,
        "layer": "below",
        "line": {"color": "var(--edge)", "width": 1, "dash": "dash"},
    }
    return {
        "data": traces,
        "layout": {
            "height": HEIGHT,
            "xaxis": plots.axis(f"Budget{unit}", rangemode="tozero"),
            "yaxis": plots.axis(title, rangemode="tozero", fixedrange=True),
            "shapes": [this_budget],
            **layout,
        },
    }


def _line(
    answer: Document, name: str, key: str, scale: float = 1, dash: str = "solid"
) -> plots.Trace:
    points = answer["curve"]
    colour = "var(--accent)" if dash == "solid" else "var(--neutral)"
    values = [point["option"]["expected"][key] / scale for point in points]
    return {
        "type": "scatter",
        "mode": "lines+markers",
        "name": name,
        "x": [point["budget"] for point in points],
        "y": values,
        "hovertext": [
            f"{number(value)}<br>{_bought(answer, point['option'])}"
            for value, point in zip(values, points, strict=True)
        ],
        "hoverinfo": "text",
        "cliponaxis": False,
        "line": {"color": colour, "width": 2, "dash": dash},
        "marker": {"color": colour, "size": 7},
    }


def _bars(answer: Document, palette: Palette) -> list[plots.Trace]:
    points = answer["curve"]
    gpu_types = dict.fromkeys(name for point in points for name in point["option"]["gpus"])
    return [
        {
            "type": "bar",
            "name": plots.label(name),
            "x": [point["budget"] for point in points],
            "y": [point["option"]["gpus"].get(name, 0) for point in points],
            "hovertext": [_bought(answer, point["option"]) for point in points],
            "hoverinfo": "text",
            "marker": {"color": palette.colour(name)},
        }
        for name in gpu_types
    ]


def _bought(answer: Document, option: Document) -> str:
    return plots.label(f"{wording.gpus(option['gpus'])}, for {money(option['cost'], answer)}", 200)
