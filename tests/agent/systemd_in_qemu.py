"""Runs the agent's and the server's units under a real systemd, in an emulated Debian machine.

    apt-get install qemu-system-x86 busybox-static cpio kmod e2fsprogs debootstrap
    apt-get download linux-image-VERSION-amd64      # `apt-cache depends linux-image-amd64` names it
    debootstrap --variant=minbase --include=systemd,dbus,python3,gcc,libc6-dev,postgresql,\
redis-server SUITE FOLDER
    .venv/bin/python tests/agent/systemd_in_qemu.py linux-image-*.deb FOLDER [PYTEST ARGUMENTS]

Run it as root. `--cgroups hybrid` or `--cgroups v1` boots with an older layout, which systemd had
until 257. The guest works on a copy of FOLDER, and borrows this Python and this checkout.
"""

import argparse
import shlex
import sys
import tempfile
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[2]))
from tests.agent import qemu

RELEASE_0_2_0 = "680c7a5"
LAYOUTS = {
    "v2": "",
    "hybrid": "systemd.unified_cgroup_hierarchy=0",
    "v1": "systemd.unified_cgroup_hierarchy=0 systemd.legacy_systemd_cgroup_controller=1",
}
# The checkout and its packages go in /opt, where every account and every unit can see them.
INIT = """mkdir /guest && mount -t ext4 /dev/vda /guest
borrow() {{ mkdir -p "/guest$2" && mount --bind "/host$1" "/guest$2"; }}
{borrowing}
chmod 755 /guest/root
chroot /guest {python} -m venv --without-pip /opt/venv
printf '%s\\n' {import_paths} >"$(echo /guest/opt/venv/lib/*/site-packages)/borrowed.pth"
cp /tests /guest/root && cp /trials.service /guest/etc/systemd/system
echo 127.0.0.1 localhost "$(cat /guest/etc/hostname)" >/guest/etc/hosts
export TERM=dumb
exec switch_root /guest /lib/systemd/systemd --unit=trials.service --show-status=no
"""
SERVICE = """[Unit]
Wants=dbus.service
After=dbus.service
SuccessAction=poweroff-immediate
FailureAction=poweroff-immediate

[Service]
ExecStart=/bin/sh /root/tests
Environment=HOME=/root GOGH_TEST_OLD_RELEASE=/opt/gogh-0.2.0/agents
StandardOutput=tty
TTYPath=/dev/ttyS0
"""


def init_script(old_release):
    packages = [path for path in sys.path if path.endswith("site-packages")]
    inside = {path: f"/opt/packages/{number}" for number, path in enumerate(packages)}
    borrowed = {
        sys.base_prefix: sys.base_prefix,
        str(qemu.ROOT): "/opt/gogh",
        str(old_release): "/opt/gogh-0.2.0",
        **inside,
    }
    return INIT.format(
        borrowing="\n".join(shlex.join(["borrow", *pair]) for pair in borrowed.items()),
        python=shlex.quote(f"{sys.base_prefix}/bin/python3"),
        import_paths=shlex.join(["/opt/gogh", "/opt/gogh/agents", *inside.values()]),
    )


def main():
    parser = argparse.ArgumentParser(usage=__doc__, allow_abbrev=False)
    parser.add_argument("kernel")
    parser.add_argument("debian")
    parser.add_argument("--cgroups", choices=LAYOUTS, default="v2")
    options, for_pytest = parser.parse_known_args()
    qemu.check_programs(__doc__)
    if sys.base_prefix == "/usr":
        sys.exit(
            "The guest has its own /usr. Use a Python from elsewhere, such as pyenv's or uv's."
        )
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        qemu.run("mkfs.ext4", "-qF", "-d", options.debian, folder / "disk", "4G")
        (folder / "old").mkdir()
        archive = qemu.run("git", "archive", RELEASE_0_2_0, "agents", cwd=qemu.ROOT)
        qemu.run("tar", "-x", "-C", folder / "old", input=archive)
        qemu.run(sys.executable, "-m", "compileall", "-q", folder / "old")
        init, trials = init_script(folder / "old"), "tests/agent/system/systemd_trials.py"
        tests = qemu.pytest_script(trials, for_pytest, "/opt/gogh", "/opt/venv/bin/python")
        files = {"tests": f"systemctl --version | head -n 1\n{tests}", "trials.service": SERVICE}
        return qemu.boot(folder, options.kernel, init, files, LAYOUTS[options.cgroups])


if __name__ == "__main__":
    sys.exit(main())
