"""Chooses where a node keeps its jobs' scratch folders, if the admin has not."""

from __future__ import annotations

import os
from pathlib import Path

from gogh_agent.system import cgroup_delegation

_USUAL_PARENTS = (Path("/tmp"), Path("/var/tmp"))
_NOT_A_LOCAL_DISK = ("tmpfs", "ramfs", "nfs", "nfs4", "lustre", "gpfs", "beegfs", "ceph", "cifs")


def default_parent(last_resort: Path) -> Path:
    """On a disk if possible, since files in memory would count against the jobs' shares."""
    kinds = {Path(mount.point): mount.kind for mount in cgroup_delegation.mounts()}

    def is_off_disk(path: Path) -> bool:
        points = (one for one in (path, *path.parents) if one in kinds)
        return kinds.get(next(points, path)) in _NOT_A_LOCAL_DISK

    usable = [path.resolve() for path in _USUAL_PARENTS if os.access(path, os.W_OK | os.X_OK)]
    return min(usable, key=is_off_disk, default=last_resort)
