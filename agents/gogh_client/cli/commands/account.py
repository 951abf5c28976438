"""The commands that set `gogh` up: `login`, `logout`, `slurm-path` and the like."""

from __future__ import annotations

import getpass
import sys
from argparse import Namespace
from pathlib import Path

from gogh_client.api import logins
from gogh_client.api.errors import LoginError
from gogh_client.cli import terminal
from gogh_client.cli.errors import CommandError
from gogh_client.cli.server import Server
from gogh_common import tls


def login(options: Namespace) -> None:
    url = logins.checked_url(options.url, "The URL")
    if exposure := tls.exposure(url):
        terminal.note(f"Warning: {exposure}.")
    token = logins.checked_token(_read_token(url), "The token")
    ca_file = options.ca_file and str(logins.expanded(options.ca_file).absolute())
    offered = logins.Login(url, token, "your input", ca_file=ca_file)
    user = Server(offered).get("me/")
    summary = f"Logged in to {url} as {user['username']}."
    logins.save(offered)
    terminal.print_result(options.json, {"url": url, **user}, [summary])
    _warn_if_overridden()


def logout(options: Namespace) -> None:
    removed = logins.forget()
    done = "Logged out. The token stays valid until it is revoked."
    summary = done if removed else "There was no saved login."
    terminal.print_result(options.json, {"removed": removed}, [summary])
    try:
        terminal.note(f"Commands still use the token from {logins.find().origin}.")
    except LoginError:
        return


def completion(options: Namespace) -> None:
    import argcomplete

    text = argcomplete.shellcode(["gogh"], shell=options.shell)
    if options.json:
        terminal.print_json({"shell": options.shell, "script": text})
    else:
        terminal.write(text)


def slurm_path(options: Namespace) -> None:
    """It is the folder that batch jobs have first on their PATH."""
    folder = str(Path(__file__).resolve().parents[3] / "gogh_agent" / "slurm" / "bin")
    terminal.print_result(options.json, {"path": folder}, [folder])


def version(options: Namespace) -> None:
    from importlib import metadata

    try:
        number = metadata.version("gogh-node")
    except metadata.PackageNotFoundError:
        raise CommandError("The version is unknown: gogh-node is not installed.") from None
    terminal.print_result(options.json, {"version": number}, [f"gogh {number}"])


def _read_token(url: str) -> str:
    if sys.stdin is None:
        return ""
    if not sys.stdin.isatty():
        return sys.stdin.buffer.readline(4096).decode("utf-8-sig", "replace")
    try:
        return getpass.getpass(f"API token for {url}: ")
    except (EOFError, UnicodeError):
        return ""


def _warn_if_overridden() -> None:
    try:
        used = logins.find()
    except LoginError as error:
        terminal.note(f"Warning: {error}")
        return
    if used.file != logins.saved_file():
        terminal.note(
            f"Warning: {used.origin} comes first, so commands here do not use this login."
        )
