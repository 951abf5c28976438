"""What every page knows."""

from django.http import HttpRequest

from gogh_web.cluster.models import Site


def site(request: HttpRequest) -> dict[str, bool]:
    return {"simulated": Site.is_simulated()}
