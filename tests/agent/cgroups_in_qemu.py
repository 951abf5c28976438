"""Runs test_real_cgroups.py on a machine that has no cgroup v2 to give, in an emulated one.

    apt-get install qemu-system-x86 busybox-static cpio kmod e2fsprogs
    apt-get download linux-image-VERSION-amd64      # `apt-cache depends linux-image-amd64` names it
    .venv/bin/python tests/agent/cgroups_in_qemu.py linux-image-*.deb [PYTEST ARGUMENTS]

The guest sees this machine's files read-only, has a scratch disk of its own and no network, and
needs neither root nor KVM. It takes up to a quarter of an hour.
"""

import struct
import sys
import tempfile
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[2]))
from tests.agent import qemu

DISK_MIB = 4096
INIT = """mount -t proc none /host/proc
mount -t sysfs none /host/sys
mount -t cgroup2 -o nsdelegate none /host/sys/fs/cgroup
mount -t devtmpfs none /host/dev
mkdir /host/dev/shm && mount -t tmpfs none /host/dev/shm
mount -t ext4 /dev/vda1 /host/mnt && chmod 1777 /host/mnt
mount -t tmpfs -o mode=755 none /host/var/spool
mount -t tmpfs -o mode=755 none /host/run
echo +cpuset +memory +io >/host/sys/fs/cgroup/cgroup.subtree_control
mkdir /host/sys/fs/cgroup/tests
ip link set lo up
cp /busybox /tests /host/mnt
exec switch_root /host /mnt/busybox sh /mnt/tests
"""
TESTS = """export PATH=/usr/bin:/bin:/usr/sbin HOME=/mnt TMPDIR=/mnt
export GOGH_TEST_CGROUP=/sys/fs/cgroup/tests
uname -sr
{pytest}
/mnt/busybox poweroff -f
"""


def make_disk(path):
    """With one partition, since data is seldom on a whole disk and only that takes a cap."""
    partition = struct.pack("<4xB3xII", 0x83, 2048, 2048 * (DISK_MIB - 1))
    with path.open("wb") as disk:
        disk.write(bytes(446) + partition + bytes(48) + b"\x55\xaa")
        disk.truncate(DISK_MIB * 2**20)
    qemu.run("mkfs.ext4", "-qF", "-E", f"offset={2**20}", path, f"{DISK_MIB - 1}M")


def main():
    if len(sys.argv) < 2 or not Path(sys.argv[1]).is_file():
        sys.exit(__doc__)
    qemu.check_programs(__doc__)
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        make_disk(folder / "disk")
        pytest = qemu.pytest_script("tests/agent/system/test_real_cgroups.py", sys.argv[2:])
        return qemu.boot(folder, sys.argv[1], INIT, {"tests": TESTS.format(pytest=pytest)})


if __name__ == "__main__":
    sys.exit(main())
