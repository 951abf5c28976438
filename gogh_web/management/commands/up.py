"""`gogh-server up`"""

from typing import Any

from django.core.management import BaseCommand, CommandParser

from gogh_web.embedded import options as up_options
from gogh_web.embedded.stack import run


class Command(BaseCommand):
    help = up_options.PURPOSE
    requires_system_checks = []

    def add_arguments(self, parser: CommandParser) -> None:
        up_options.add_arguments(parser)

    def handle(self, *args: Any, **options: Any) -> None:
        run(options["port"], options["gpus"], up_options.for_agent(options), idle=options["idle"])
