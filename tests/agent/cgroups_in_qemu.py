"""Runs test_real_cgroups.py on a machine that has no cgroup v2 to give, in an emulated one.

    apt-get install qemu-system-x86 busybox-static cpio kmod e2fsprogs
    apt-get download linux-image-VERSION-amd64      # `apt-cache depends linux-image-amd64` names it
    .venv/bin/python tests/agent/cgroups_in_qemu.py linux-image-*.deb [PYTEST ARGUMENTS]

The guest sees this machine's files read-only, has a scratch disk of its own and no network, and
needs neither root nor KVM. It takes up to a quarter of an hour.
"""

import compileall
import shlex
import shutil
import struct
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
MODULES = ["virtio_pci", "virtio_blk", "9pnet_virtio", "9p", "crc32c_generic", "ext4"]
DISK_MIB = 4096
# The last two only make emulation faster.
KERNEL_OPTIONS = "console=ttyS0 loglevel=1 panic=-1 mitigations=off init_on_alloc=0"
PASSED = "The tests ended with 0"
INIT = """#!/busybox sh
/busybox mkdir -p /bin /dev /host && /busybox --install -s /bin
mount -t devtmpfs none /dev
for module in /modules/*; do insmod $module 2>/dev/null; done
mount -t 9p -o trans=virtio,version=9p2000.L,ro,cache=loose,msize=512000 host /host
mount -t proc none /host/proc
mount -t sysfs none /host/sys
mount -t cgroup2 -o nsdelegate none /host/sys/fs/cgroup
mount -t devtmpfs none /host/dev
mkdir /host/dev/shm && mount -t tmpfs none /host/dev/shm
mount -t ext4 /dev/vda1 /host/mnt && chmod 1777 /host/mnt
mount -t tmpfs -o mode=755 none /host/var/spool
echo +cpuset +memory +io >/host/sys/fs/cgroup/cgroup.subtree_control
mkdir /host/sys/fs/cgroup/tests
ip link set lo up
cp /busybox /tests /host/mnt
exec switch_root /host /mnt/busybox sh /mnt/tests
"""
TESTS = """cd {root}
export PATH=/usr/bin:/bin:/usr/sbin HOME=/mnt TMPDIR=/mnt PYTHONPATH={root}:{root}/agents
export GOGH_TEST_CGROUP=/sys/fs/cgroup/tests PYTEST_DISABLE_PLUGIN_AUTOLOAD=1
uname -sr
{python} -m pytest -c /dev/null --rootdir . --confcutdir tests/agent --import-mode=importlib \\
    -p no:cacheprovider --color=no --tb=short -vs tests/agent/system/test_real_cgroups.py
    {arguments}
echo "The tests ended with $?"
/mnt/busybox poweroff -f
"""


def run(*command, **options):
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, **options).stdout


def make_initramfs(folder, kernel, arguments):
    (version,) = (path.name for path in kernel.glob("lib/modules/*"))
    run("depmod", "--basedir", kernel, version)
    lines = run("modprobe", "--show-depends", "-a", "-d", kernel, "-S", version, *MODULES)
    needed = [line.split()[1] for line in lines.decode().splitlines() if line.startswith("insmod")]
    files = folder / "files"
    (files / "modules").mkdir(parents=True)
    for number, module in enumerate(dict.fromkeys(needed)):
        shutil.copy(module, files / "modules" / f"{number:02}-{Path(module).name}")
    shutil.copy(shutil.which("busybox"), files)
    (files / "init").write_text(INIT)
    (files / "init").chmod(0o755)
    root, python = shlex.quote(str(ROOT)), shlex.quote(sys.executable)
    (files / "tests").write_text(TESTS.format(root=root, python=python, arguments=arguments))
    names = "\n".join(str(path.relative_to(files)) for path in sorted(files.rglob("*")))
    archive = run("cpio", "--quiet", "-o", "-H", "newc", cwd=files, input=names.encode())
    (folder / "initramfs").write_bytes(archive)


def make_disk(path):
    """With one partition, since data is seldom on a whole disk and only that takes a cap."""
    partition = struct.pack("<4xB3xII", 0x83, 2048, 2048 * (DISK_MIB - 1))
    with path.open("wb") as disk:
        disk.write(bytes(446) + partition + bytes(48) + b"\x55\xaa")
        disk.truncate(DISK_MIB * 2**20)
    run("mkfs.ext4", "-qF", "-E", f"offset={2**20}", path, f"{DISK_MIB - 1}M")


def main():
    if len(sys.argv) < 2 or not Path(sys.argv[1]).is_file():
        sys.exit(__doc__)
    for program in ("qemu-system-x86_64", "busybox", "cpio", "depmod", "mkfs.ext4", "dpkg-deb"):
        if not shutil.which(program):
            sys.exit(f"{program} is not on PATH.\n\n{__doc__}")
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        run("dpkg-deb", "--extract", sys.argv[1], folder / "kernel")
        make_initramfs(folder, folder / "kernel", shlex.join(sys.argv[2:]))
        make_disk(folder / "disk")
        compileall.compile_dir(ROOT / "agents", quiet=1)
        command = [
            *("qemu-system-x86_64", "-accel", "tcg", "-smp", "2", "-m", "3072", "-nic", "none"),
            *("-display", "none", "-serial", "stdio", "-no-reboot"),
            *("-kernel", next(folder.glob("kernel/boot/vmlinuz-*"))),
            *("-initrd", folder / "initramfs", "-append", KERNEL_OPTIONS),
            *("-drive", f"file={folder / 'disk'},format=raw,if=virtio,cache=unsafe"),
            "-virtfs",
            "local,path=/,mount_tag=host,security_model=none,readonly=on,multidevs=remap",
        ]
        passed = False
        with subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE) as guest:
            for line in guest.stdout:
                text = line.decode(errors="replace").rstrip()
                print(text, flush=True)
                passed = passed or text == PASSED
    return 0 if passed else 1


if __name__ == "__main__":
    sys.exit(main())
