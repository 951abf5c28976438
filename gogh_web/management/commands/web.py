"""`gogh-server web`"""

from typing import Any

from django.core.management import CommandParser

from gogh_web import home
from gogh_web.management.base import SiteCommand, become, positive_integer


class Command(SiteCommand):
    help = "Serve the pages, the API and the agents' routes with gunicorn."

    def add_arguments(self, parser: CommandParser) -> None:
        parser.add_argument("--bind", default="127.0.0.1:8000", metavar="HOST:PORT")
        parser.add_argument("--workers", type=positive_integer, default=2, help="processes")

    def handle(self, *args: Any, bind: str, workers: int, **options: Any) -> None:
        home.ensure_secret_key()
        config = "python:gogh_web.gunicorn_settings"
        become("gunicorn", "--config", config, "--bind", bind, "--workers", str(workers))
