"""`gogh-agent join`: trades an invitation for the node's own token, and may start the service."""

from __future__ import annotations

import os
import shlex
import sys
import tempfile
from argparse import Namespace
from pathlib import Path

from gogh_agent.cli import doctor, units
from gogh_agent.cli.options import to_run
from gogh_agent.daemon.server_link import LinkError, ServerLink
from gogh_agent.devices.findings import Verdict
from gogh_agent.system import atomic_files
from gogh_agent.system.atomic_files import AgentError


def join(options: Namespace) -> None:
    """An invitation works once, so all that can be checked is checked before it is spent."""
    link = ServerLink(options.server, options.token, options.ca_file)
    if options.install:
        units.check_installable(options)
    findings, _ = doctor.examine(options, token_file=None)
    # The agent offers no GPU until the other faults are mended, so they need not stop the join.
    if (driver := findings[0]).verdict is Verdict.FAILED:
        raise AgentError(driver.text)
    name, mismatch = _fetch_token(link, options)
    doctor.show(findings)
    print(f"Joined as {name}. Its token is in {options.token_file}.", flush=True)
    if mismatch:
        print(f"Warning: it runs no jobs yet, since {mismatch}.", file=sys.stderr)
    if not options.install:
        print(f"Start the agent with:\n  {shlex.join(['gogh-agent', *to_run(options)])}")
        return
    try:
        units.install(options)
    except AgentError as error:
        account = [f"--account={options.account.pw_name}"] if options.account else []
        again = shlex.join(["gogh-agent", "unit", "--install", *account, *to_run(options)])
        raise AgentError(f"{error}. The node has joined; to try again, run: {again}") from None


def _fetch_token(link: ServerLink, options: Namespace) -> tuple[str, str]:
    """Returns the node's name and any version mismatch. A refusal leaves an old token in place."""
    path: Path = options.token_file
    if path.exists() and not path.is_file():
        raise AgentError(f"--token-file {path} is not a file")
    try:
        path.parent.mkdir(mode=0o755, parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".joining-", dir=path.parent) as folder:
            draft = Path(folder) / path.name
            with os.fdopen(atomic_files.open_private(draft, os.O_WRONLY), "w") as file:
                if options.account:
                    os.fchown(file.fileno(), options.account.pw_uid, options.account.pw_gid)
                admission, mismatch = link.join()
                file.write(f"{admission.token}\n")
                file.flush()
                os.fsync(file.fileno())
            draft.replace(path)
        atomic_files.sync(path.parent)
    except LinkError as error:
        raise AgentError(f"cannot join: {error}") from None
    except OSError as error:
        raise AgentError(f"cannot write the token file {path}: {error.strerror}") from None
    return admission.name, mismatch
