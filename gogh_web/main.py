"""The `gogh-server` command: Django's management commands, with errors as one line."""

import atexit
import gc
import os
import sys
from typing import NoReturn

from django.core.exceptions import ImproperlyConfigured, ValidationError
from django.core.management import CommandParser, execute_from_command_line
from django.db import OperationalError

from gogh_web.infra import home, release
from scheduler.errors import InputError

USAGE = """\
usage: gogh-server COMMAND [options]

  up          run everything on this machine
  user        add users, map them to Unix accounts, and give them login links and API tokens
  project     add projects and their members
  node        invite, drain and resume nodes, give them features, and say whose jobs they run
  partition   set the named sets of nodes, or import them from Slurm's sinfo
  policy      show and set how the allocator decides
  quota       show and set users' and projects' quotas, shares and highest priorities
  tariff      show and set the price and carbon intensity of energy
  audit       print what admins have done
  backup      write the whole site to one file
  restore     load such a file into an empty site, on SQLite or Postgres
  catalog     import and export measurements
  datasets    fetch the public measurements
  predict     estimate speeds from a Catalog file
  evaluate    measure the estimators' error on a Catalog file
  simulate    run a trace of jobs through the allocator, under several policies
  plan        find which GPUs and servers to buy or rent for a budget
  units       write systemd units for the server's processes

The cluster form's processes: migrate, web, worker, beat.
`gogh-server COMMAND --help` gives a command's options, and `gogh-server --version` the release."""

# Django's own commands that open the embedded database, and so need its directory.
_DATABASE_COMMANDS = {"migrate", "showmigrations", "changepassword", "shell", "dbshell"}


def main() -> None:
    arguments = sys.argv[1:]
    if arguments in ([], ["help"], ["--help"], ["-h"]):
        print(USAGE)
        return
    if arguments in (["version"], ["--version"]):
        print(f"gogh-server {release.version()}")
        return
    # Imports make a million lasting objects. By default, scanning them is a third of a start.
    gc.set_threshold(20_000)
    atexit.register(gc.freeze)
    os.environ["DJANGO_SETTINGS_MODULE"] = "gogh_web.settings"
    # Django makes every command's parser, and offers no hook for a shorter error.
    CommandParser.error = _usage_error  # type: ignore[method-assign, assignment]
    try:
        _run(arguments)
    except ValidationError as error:
        _fail(" ".join(error.messages))
    except OperationalError as error:
        _fail(f"the database is not available: {error}")
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        sys.exit(141)
    except OSError as error:
        _fail(f"{error.filename}: {error.strerror}" if error.filename else str(error))
    except (InputError, ImproperlyConfigured) as error:
        _fail(str(error))
    except MemoryError:
        _fail("ran out of memory: give it smaller files, or run it on a machine with more memory")
    except KeyboardInterrupt:
        sys.exit(130)


def _run(arguments: list[str]) -> None:
    if arguments[0] == "up":
        from gogh_web.embedded.options import choose_site

        choose_site(arguments[1:])
    elif arguments[0] in _DATABASE_COMMANDS:
        home.prepare()
    # Django would put off a mistake in the environment until some later, unrelated line.
    import gogh_web.settings  # noqa: F401

    execute_from_command_line(["gogh-server", *arguments])


def _usage_error(parser: CommandParser, message: str) -> NoReturn:
    parser.exit(2, f"{parser.prog}: {message} (see --help)\n")


def _fail(message: str) -> None:
    sys.exit(f"gogh-server: {' '.join(message.split())}")
