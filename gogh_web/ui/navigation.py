"""The links at the top of every page: a main row, and a second one among the admin's pages."""

from dataclasses import dataclass

from django.http import HttpRequest
from django.urls import reverse

MAIN_PAGES = {
    "overview": "Overview",
    "placements": "Placements",
    "jobs": "Jobs",
    "energy": "Energy",
    "predictions": "Predictions",
    "catalog": "Catalog",
    "nodes": "Nodes",
    "fair-share": "Fair share",
}
ADMIN_PAGES = {
    "users": "Users",
    "projects": "Projects",
    "tokens": "Tokens",
    "policy": "Policy",
    "rounds": "Rounds",
    "tariff": "Tariff",
    "planner": "Planner",
    "audit": "Audit",
}


@dataclass(frozen=True)
class Link:
    label: str
    path: str
    is_current: bool


def navigation(request: HttpRequest) -> dict[str, list[Link]]:
    """The current link is the one with the longest path that the page's own begins with."""
    main = _paths(MAIN_PAGES)
    admin = _paths(ADMIN_PAGES) if request.user.is_superuser else {}
    above = [path for path in main | admin if request.path.startswith(path) and path != "/"]
    current = max(above, key=len, default=request.path)

    def links(labels: dict[str, str]) -> list[Link]:
        return [Link(label, path, path == current) for path, label in labels.items()]

    to_admin = [Link("Admin", next(iter(admin)), current in admin)] if admin else []
    return {"main": links(main) + to_admin, "admin": links(admin) if current in admin else []}


def _paths(pages: dict[str, str]) -> dict[str, str]:
    return {reverse(name): label for name, label in pages.items()}
