"""`gogh-agent doctor`: checks this machine, changes nothing, and names each remedy."""

from __future__ import annotations

import dataclasses
import json
import os
import platform
import sys
import textwrap
import time
from argparse import Namespace
from collections.abc import Iterator, Sequence
from pathlib import Path

from gogh_agent.cli import container_check, gpu_checks
from gogh_agent.cli.options import read_token
from gogh_agent.daemon.reports import agent_version
from gogh_agent.daemon.server_link import LinkError, ServerLink
from gogh_agent.devices.findings import Finding, Verdict, judged
from gogh_agent.system.atomic_files import AgentError
from gogh_common.protocol import PROTOCOL_VERSION, GpuReport

# The server's clock comes in whole seconds, and after the request's own time.
_LARGEST_SKEW_S = 30.0
_WIDTH = 100


def doctor(options: Namespace) -> None:
    findings, gpus = examine(options, options.token_file)
    failed = [finding.check for finding in findings if finding.verdict is Verdict.FAILED]
    if options.json:
        report = {
            "can_run_jobs": not failed,
            "checks": [finding._asdict() for finding in findings],
            "agent_version": agent_version(),
            "protocol_version": PROTOCOL_VERSION,
            "python": platform.python_version(),
            "system": platform.platform(),
            "is_root": os.geteuid() == 0,
            "gpus": [dataclasses.asdict(gpu) for gpu in gpus],
        }
        print(json.dumps(report, indent=2))
    else:
        show(findings)
    if failed:
        sys.stdout.flush()
        jobs = "jobs" if options.no_gpus else "GPU jobs"
        raise AgentError(f"this machine cannot run {jobs}; see above: {', '.join(failed)}")


def examine(options: Namespace, token_file: Path | None) -> tuple[list[Finding], list[GpuReport]]:
    """The first finding is about the driver."""
    findings, gpus = gpu_checks.examine(options)
    return [*findings, *container_check.examine(options), *_of_server(options, token_file)], gpus


def show(findings: Sequence[Finding]) -> None:
    width = max(len(finding.check) for finding in findings)
    for check, verdict, text in findings:
        head = f"{verdict.value:<7}  {check:<{width}}  "
        print(
            textwrap.fill(
                text,
                _WIDTH,
                initial_indent=head,
                subsequent_indent=" " * len(head),
                break_long_words=False,
                break_on_hyphens=False,
            )
        )


def _of_server(options: Namespace, token_file: Path | None) -> Iterator[Finding]:
    if options.server is None:
        yield Finding(
            "server", Verdict.WARNING, "neither it nor the clock was checked: give --server"
        )
        return
    try:
        token = read_token(token_file) if token_file else ""
        server_s = ServerLink(options.server, token, options.ca_file).greet(has_token=bool(token))
    except (AgentError, LinkError) as error:
        remedy = "Check --server, --ca-file and --token-file, and that the server runs"
        yield Finding("server", Verdict.FAILED, f"{str(error).rstrip('.')}. {remedy}")
        return
    yield Finding("server", Verdict.OK, "it takes this node's token" if token else "it answers")
    if server_s is not None:
        skew_s = time.time() - server_s
        problem = (
            f"it is {abs(skew_s):,.0f} s {'ahead of' if skew_s > 0 else 'behind'} the server's, "
            "which upsets TLS and the times of shared files: run `timedatectl set-ntp true` on both"
        )
        is_off = abs(skew_s) > _LARGEST_SKEW_S
        yield judged("clock", problem * is_off, Verdict.WARNING, "it agrees with the server's")
