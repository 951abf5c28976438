"""Boots an emulated machine that runs some tests. It has no network, and needs no KVM."""

import compileall
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
MODULES = ["virtio_pci", "virtio_blk", "9pnet_virtio", "9p", "crc32c_generic", "ext4"]
# The timer check fails on a busy host. The last two only make emulation faster.
KERNEL_OPTIONS = "console=ttyS0 loglevel=1 panic=-1 no_timer_check mitigations=off init_on_alloc=0"
PASSED = "The tests ended with 0"
# This machine's files are then in /host, read-only.
START = """#!/busybox sh
/busybox mkdir -p /bin /dev /host && /busybox --install -s /bin
mount -t devtmpfs none /dev
for module in /modules/*; do insmod $module 2>/dev/null; done
mount -t 9p -o trans=virtio,version=9p2000.L,ro,cache=loose,msize=512000 host /host
"""
PYTEST = """cd {root}
export PYTHONPATH={root}:{root}/agents PYTEST_DISABLE_PLUGIN_AUTOLOAD=1
{python} -m pytest -c /dev/null --rootdir . --confcutdir tests/agent --import-mode=importlib \\
    -p no:cacheprovider --color=no --tb=short -vs {arguments}
echo "The tests ended with $?"
"""


def run(*command, **options):
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, **options).stdout


def check_programs(usage):
    for program in ("qemu-system-x86_64", "busybox", "cpio", "depmod", "mkfs.ext4", "dpkg-deb"):
        if not shutil.which(program):
            sys.exit(f"{program} is not on PATH.\n\n{usage}")


def pytest_script(path, arguments, root=ROOT, python=sys.executable):
    root, python = shlex.quote(str(root)), shlex.quote(python)
    return PYTEST.format(root=root, python=python, arguments=shlex.join([path, *arguments]))


def make_initramfs(folder, kernel, scripts):
    (version,) = (path.name for path in kernel.glob("lib/modules/*"))
    run("depmod", "--basedir", kernel, version)
    lines = run("modprobe", "--show-depends", "-a", "-d", kernel, "-S", version, *MODULES)
    needed = [line.split()[1] for line in lines.decode().splitlines() if line.startswith("insmod")]
    files = folder / "files"
    (files / "modules").mkdir(parents=True)
    for number, module in enumerate(dict.fromkeys(needed)):
        shutil.copy(module, files / "modules" / f"{number:02}-{Path(module).name}")
    shutil.copy(shutil.which("busybox"), files)
    for name, text in scripts.items():
        (files / name).write_text(text)
    (files / "init").chmod(0o755)
    names = "\n".join(str(path.relative_to(files)) for path in sorted(files.rglob("*")))
    archive = run("cpio", "--quiet", "-o", "-H", "newc", cwd=files, input=names.encode())
    (folder / "initramfs").write_bytes(archive)


def boot(folder, kernel_package, init, files, kernel_options=""):
    """`folder` has the file `disk`. `init` follows START, beside `files`. Gives an exit code."""
    run("dpkg-deb", "--extract", kernel_package, folder / "kernel")
    make_initramfs(folder, folder / "kernel", {"init": START + init, **files})
    for package in ("agents", "gogh_web", "scheduler"):
        compileall.compile_dir(ROOT / package, quiet=1)
    command = [
        *("qemu-system-x86_64", "-accel", "tcg", "-smp", "2", "-m", "3072", "-nic", "none"),
        *("-display", "none", "-serial", "stdio", "-no-reboot"),
        *("-kernel", next(folder.glob("kernel/boot/vmlinuz-*"))),
        *("-initrd", folder / "initramfs", "-append", f"{KERNEL_OPTIONS} {kernel_options}"),
        *("-drive", f"file={folder / 'disk'},format=raw,if=virtio,cache=unsafe"),
        *("-virtfs", "local,path=/,mount_tag=host,security_model=none,readonly=on,multidevs=remap"),
    ]
    passed = False
    with subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE) as guest:
        for line in guest.stdout:
            text = line.decode(errors="replace").rstrip()
            print(text, flush=True)
            passed = passed or text == PASSED
    return 0 if passed else 1
