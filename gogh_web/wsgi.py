"""The web application, for gunicorn with our own worker, which holds long polls and tunnels."""

import gc
import os
import threading

from django.core.wsgi import get_wsgi_application
from django.urls import get_resolver

os.environ.setdefault("DJANGO_SETTINGS_MODULE", "gogh_web.settings")
os.environ["GOGH_WEB_PROCESS"] = "1"
application = get_wsgi_application()

from gogh_web.agent_api.silence import keep_noting_listening  # noqa: E402

# The views' modules live for ever, and scanning them would stall one request in a few.
get_resolver().check()
gc.freeze()
gc.set_threshold(20_000)  # a long list makes this many objects, and keeps them until it is sent
threading.Thread(target=keep_noting_listening, daemon=True).start()
