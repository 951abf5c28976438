from django.urls import path

from gogh_common.protocol import HEARTBEAT_PATH, JOIN_PATH, REPORT_PATH, WAIT_PATH
from gogh_web.agent_api import views

urlpatterns = [
    path(REPORT_PATH.removeprefix("/"), views.report),
    path(HEARTBEAT_PATH.removeprefix("/"), views.heartbeat),
    path(WAIT_PATH.removeprefix("/"), views.wait),
    path(JOIN_PATH.removeprefix("/"), views.join),
]
