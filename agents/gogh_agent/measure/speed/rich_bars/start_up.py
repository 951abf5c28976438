"""A job's `sitecustomize`. Any Python may run it, so it keeps to what Python 2 can read."""

import os
import sys

if __name__ == "sitecustomize":
    if sys.hexversion >= 0x03080000:
        __import__("_gogh_rich_bars").install()
    # The program sees its usual `sys.path`, and the `sitecustomize` that this one hid still runs.
    _folder = os.path.split(__file__)[0]
    sys.path[:] = [_entry for _entry in sys.path if _entry != _folder]
    _own = sys.modules.pop(__name__)
    try:
        __import__(__name__)
    except ImportError as _error:
        if __name__ not in str(_error):
            raise
    finally:
        sys.modules.setdefault(__name__, _own)
