"""Limits how fast a user, or an address with no login, may ask. Each web process counts alone."""

import math
import threading
import time
from collections import OrderedDict

from django.conf import settings
from django.http import HttpRequest, HttpResponse

from gogh_web.accounts.addresses import client_address
from gogh_web.accounts.models import User
from gogh_web.middleware.refusals import refusal

BURST_S = 100  # so many seconds' worth of requests may come at once
MOST_CALLERS = 50_000

# By caller, the moment at which its requests so far are paid for. The longest unseen come first.
_paid_at_s: OrderedDict[int | str, float] = OrderedDict()
_lock = threading.Lock()


def check(request: HttpRequest, user: User | None) -> HttpResponse | None:
    per_s = settings.REQUESTS_PER_S if user else settings.ANONYMOUS_REQUESTS_PER_S
    wait_s = per_s and _book(user.pk if user else client_address(request), 1 / per_s)
    if not wait_s:
        return None
    who = "a user" if user else "an address with no login"
    detail = f"Too many requests: {who} may make {per_s:g} a second. Try again in {wait_s} s."
    response = refusal(request, 429, detail)
    response["Retry-After"] = wait_s
    return response


def _book(caller: int | str, cost_s: float) -> int:
    """0, or how many seconds to wait. A refused request costs nothing, so waiting always helps."""
    with _lock:
        now_s = time.monotonic()
        debt_s = max(0.0, _paid_at_s.pop(caller, now_s) - now_s)
        wait_s = max(0, math.ceil(debt_s - max(0.0, BURST_S - cost_s)))
        _paid_at_s[caller] = now_s + debt_s + (0 if wait_s else cost_s)
        if len(_paid_at_s) > MOST_CALLERS:
            _paid_at_s.popitem(last=False)
    return wait_s
