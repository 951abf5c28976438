"""What sysfs says of this machine's cores and disks."""

from __future__ import annotations

import os
import stat
from collections.abc import Iterable
from pathlib import Path

from gogh_agent.system import procfs
from gogh_agent.system.cgroup_delegation import mounts


def core_list(path: str | Path) -> set[int]:
    """The cores in a file such as "0-3,8". Empty if it cannot be read."""
    spans = (part.partition(b"-") for part in procfs.read(path).strip().split(b",") if part)
    return {core for first, _, last in spans for core in range(int(first), int(last or first) + 1)}


def physical_cores(cores: Iterable[int]) -> dict[int, int]:
    """For each core, the lowest of the hardware threads that share its physical core."""
    pattern = "/sys/devices/system/cpu/cpu{}/topology/thread_siblings_list"
    return {core: min(core_list(pattern.format(core)), default=core) for core in cores}


def disk_of(directory: Path) -> str | None:
    """MAJOR:MINOR of the whole disk, since a partition takes no cap. None if it is on no disk."""
    device = directory.stat().st_dev
    if os.major(device) == 0:
        # Btrfs has made-up device numbers, as network and memory file systems do.
        above = [one for one in mounts() if directory.resolve().is_relative_to(one.point)]
        source = Path(max(reversed(above), key=lambda one: len(one.point)).source if above else "")
        if not (source.is_absolute() and source.exists() and stat.S_ISBLK(source.stat().st_mode)):
            return None
        device = source.stat().st_rdev
    number = f"{os.major(device)}:{os.minor(device)}"
    described = Path("/sys/dev/block", number).resolve()
    if (described / "partition").exists():
        return (described.parent / "dev").read_text().strip()
    return number
