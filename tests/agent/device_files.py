"""Device files with NVIDIA's numbers. Without the driver, opening one fails with ENXIO, unless a
cgroup's filter has refused it first, with EPERM."""

import os
import stat

from tests.support.fake_nvml import FakeNvml

# The minor numbers of the GPUs, in PCI order. On real machines too, the two orders can differ.
MINORS = (4, 0, 5, 1, 2, 3)
# A GPU that NVML does not list, the last that there could be, and two files that are no GPUs.
OTHERS = {"nvidia9": 9, "nvidia247": 247, "nvidia-modeset": 254, "nvidiactl": 255}
FOR_ALL = {"nvidia-modeset", "nvidiactl", "nvidia-uvm", "block"}
_LIST_OPEN = """#!/bin/sh
cd "${0%/*}/dev"
for file in *; do
    case $({ true <$file; } 2>&1) in *"not permitted"*) ;; *) open="$open $file" ;; esac
done
echo "$CUDA_VISIBLE_DEVICES:$open"
"""


class DeviceFiles:
    """`list_open` is a program that prints one line, which `parse` reads."""

    def __init__(self, folder):
        self.nvml = FakeNvml(folder)
        for minor in MINORS:
            self.nvml.add_card(minor=minor)
        (folder / "dev").mkdir()
        numbers = {f"nvidia{minor}": minor for minor in MINORS} | OTHERS
        files = {name: (stat.S_IFCHR, 195, minor) for name, minor in numbers.items()}
        # These share one number each with a GPU. Linux keeps major 120 for local use.
        files |= {"nvidia-uvm": (stat.S_IFCHR, 120, 0), "block": (stat.S_IFBLK, 195, 0)}
        for name, (kind, major, minor) in files.items():
            os.mknod(folder / "dev" / name, kind, os.makedev(major, minor))
            (folder / "dev" / name).chmod(0o666)
        self.names = set(files)
        self.list_open = folder / "list-open"
        self.list_open.write_text(_LIST_OPEN)
        self.list_open.chmod(0o755)


def parse(line):
    visible, _, names = line.strip().partition(":")
    return visible, set(names.split())


def confined_to(*gpus):
    """What `parse` gives for a job that has the GPUs with these indices."""
    visible = ",".join(map(str, range(len(gpus))))
    return visible, FOR_ALL | {f"nvidia{MINORS[gpu]}" for gpu in gpus}
