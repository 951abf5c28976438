"""`scontrol show hostnames`, by which a script finds its job's first node."""

from __future__ import annotations

import os

from gogh_common import hostlist


def main(arguments: list[str]) -> int:
    verb, subject, *lists = [*arguments, "", ""][: max(2, len(arguments))]
    is_hostnames = subject.lower().startswith("hostn") and "hostnames".startswith(subject.lower())
    if verb.lower() != "show" or not is_hostnames:
        raise ValueError(
            f"{' '.join(arguments[:2])!r} is not supported: GOGH has only `scontrol show hostnames`"
        )
    for name in hostlist.expand(",".join(lists) or os.environ.get("SLURM_JOB_NODELIST", "")):
        print(name)
    return 0
