"""The site's kinds of route: for agents, for programs, for monitors and for people."""

from django.urls import include, path

handler400 = "gogh_web.middleware.failures.bad_request"
handler500 = "gogh_web.middleware.failures.server_error"

urlpatterns = [
    path("", include("gogh_web.agent_api.urls")),
    path("api/v1/", include("gogh_web.api.urls")),
    path("", include("gogh_web.monitoring.urls")),
    path("", include("gogh_web.ui.urls")),
]
