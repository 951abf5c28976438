"""`gogh-server datasets`"""

import os
import shlex
from pathlib import Path
from typing import Any

from django.core.management import BaseCommand, CommandParser

from gogh_web.catalog import datasets
from gogh_web.infra import home
from gogh_web.infra.console import tell


class Command(BaseCommand):
    help = "Fetch Gavel's and Zeus's public measurements into GOGH_DATASETS, and print its path."
    requires_system_checks = []

    def add_arguments(self, parser: CommandParser) -> None:
        actions = parser.add_subparsers(dest="action", required=True)
        fetch = actions.add_parser("fetch", help="download what is missing, checked by SHA-256")
        fetch.add_argument(
            "--mirror", default=datasets.GITHUB_FILES, help="a server with GitHub's raw-file layout"
        )

    def handle(self, *args: Any, mirror: str, **options: Any) -> None:
        folder = Path(os.environ.get("GOGH_DATASETS") or home.root() / "datasets")
        for file in datasets.FILES:
            downloaded = datasets.fetch(file, folder, mirror)
            tell(f"{file.path}: {'downloaded' if downloaded else 'already there'}")
        catalogs = [str(folder / file.path) for file in datasets.FILES if file.is_catalog]
        tell(datasets.CREDIT)
        tell(f"To use them: gogh-server catalog import {shlex.join(catalogs)}")
        self.stdout.write(str(folder))
