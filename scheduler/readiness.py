"""When a replica that does not get ready is given up. Web processes may import this."""

# A replica that takes longer than this to get ready, beside others that hold the rate, is given up.
READY_WITHIN_S = 1800.0
NEVER_READY = (
    f"It is not ready after {READY_WITHIN_S / 60:g} minutes, and the others hold the rate. "
    "No replica will be replaced to save watts until the service is scaled."
)
