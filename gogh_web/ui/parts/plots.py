"""What all figures share. A figure is Plotly's JSON, and `static/plots.js` themes and draws it."""

import html
from datetime import datetime
from typing import Any

from django.utils import timezone
from django.utils.text import Truncator

Figure = dict[str, Any]
Trace = dict[str, Any]


def label(text: object, longest: int = 60) -> str:
    """Plotly reads HTML in its labels, so any text that a person or a node chose passes here."""
    whole = str(text)
    # A figure has thousands of labels, and Truncator is slow even on those that fit.
    shown = whole if len(whole) <= longest else Truncator(whole).chars(longest)
    return html.escape(shown, quote=False)


def moment(at: datetime) -> str:
    """Plotly ignores offsets, so it is given the site's wall-clock time."""
    return timezone.localtime(at).replace(tzinfo=None).isoformat(timespec="milliseconds")


def axis(title: str, **options: Any) -> dict[str, Any]:
    return {"title": {"text": title}, **options}


def time_axis(span: tuple[datetime, datetime] | None = None) -> dict[str, Any]:
    limits = {"range": [moment(edge) for edge in span]} if span else {}
    return axis(f"Time ({timezone.get_current_timezone_name()})", type="date", **limits)
