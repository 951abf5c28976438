"""Builds the Docker image with buildah, and runs one job through docker-compose.yml's services.

    python -m tests.installation.image_with_buildah [--wheels DIRECTORY] [--keep DIRECTORY]

It needs root, buildah, debootstrap, docker-compose, Postgres and Redis. It needs no registry, since
Debian 12, whose Python is 3.11, stands for the Dockerfile's base. It needs no container runtime,
since each step and service runs in a chroot. The services have a network namespace of their own.
"""

import argparse
import ctypes
import json
import os
import re
import shutil
import signal
import subprocess
import tempfile
from functools import partial
from pathlib import Path

from tests.installation.environments import CHECKOUT
from tests.support.stack import Stack
from tests.support.waiting import wait_for

IMAGE = "localhost/gogh"
LASTING = ("web", "scheduling", "training", "beat")
CLONE_NEWNET = 0x40000000
# After this long, Docker kills a container that it has asked to stop.
STOP_PATIENCE_S = 10

call = partial(subprocess.run, check=True)


def make_base(buildah, folder, name):
    """As in the real base, `python` and `pip` are in /usr/local/bin, and install beside them."""
    packages = "--include=python3,python3-venv,ca-certificates,netbase,tzdata"
    if not folder.exists():
        call(["debootstrap", "--variant=minbase", packages, "bookworm", folder])
    call(["chroot", folder, "python3", "-m", "venv", "/usr/local"])
    call(["chroot", folder, "apt-get", "clean"])
    # Its pip trusts what this machine trusts, and also looks in --wheels.
    shutil.copy("/etc/ssl/certs/ca-certificates.crt", folder / "etc/pip.crt")
    (folder / "etc/pip.conf").write_text("[global]\ncert = /etc/pip.crt\nfind-links = /wheels\n")
    call([*buildah, "from", "--name=base", "scratch"])
    call([*buildah, "add", "base", folder, "/"])
    call([*buildah, "config", "--env=PATH=/usr/local/bin:/usr/sbin:/usr/bin", "base"])
    call([*buildah, "commit", "--rm", "base", name])


def build(buildah, folder, wheels):
    name = re.search(r"^FROM (\S+)", (CHECKOUT / "Dockerfile").read_text(), re.MULTILINE)[1]
    base = f"docker.io/library/{name}"
    if call([*buildah, "images", "--quiet"], capture_output=True).stdout == b"":
        make_base(buildah, folder / "base", base)
    options = ["--pull-never", "--layers", "--format=docker", f"--volume={wheels}:/wheels:ro"]
    call([*buildah, "build", *options, f"--tag={IMAGE}", CHECKOUT])
    call([*buildah, "images"])


class ImageStack(Stack):
    def __init__(self, home, buildah):
        super().__init__(home)
        self._buildah = buildah
        secrets = {"GOGH_SECRET_KEY": os.urandom(32).hex(), "POSTGRES_PASSWORD": "password"}
        compose = ["docker-compose", "--env-file", os.devnull, "config", "--format", "json"]
        described = self.run(*compose, env={**self.environment, **secrets}, cwd=CHECKOUT).stdout
        described = described.replace("@postgres/", "@127.0.0.1/").replace("/redis:", "/127.0.0.1:")
        self._services = json.loads(described)["services"]
        image = json.loads(self.run(*buildah, "inspect", "--type=image", IMAGE).stdout)
        self._entrypoint = image["Docker"]["config"]["Entrypoint"]

    def _inside(self, name, *command):
        variables = self._services[name]["environment"].items()
        options = [f"--env={variable}={value}" for variable, value in variables]
        return [*self._buildah, "run", *options, name, "--", *command]

    def server(self, *arguments, **options):
        return self.run(*self._inside("web", "gogh-server", *arguments), **options)

    def start(self):
        services = self._services
        self._start_postgres()
        self.spawn("redis", *services["redis"]["command"], "--dir", self.home)
        for name in ("migrate", *LASTING):
            self.run(*self._buildah, "from", "--pull-never", f"--name={name}", IMAGE)
            start = partial(self.spawn, name) if name in LASTING else self.run
            start(*self._inside(name, *self._entrypoint, *services[name]["command"]))
        check = self._inside("web", *services["web"]["healthcheck"]["test"][1:])
        wait_for(lambda: self.run(*check, check=False).returncode == 0, "web's health", 300, 2)
        self.server("user", "add", "admin", "--admin")
        self.url = services["web"]["environment"]["GOGH_PUBLIC_URL"]
        self.token = self.server("user", "token", "admin").stdout.strip()

    def _start_postgres(self):
        programs = max(Path("/usr/lib/postgresql").glob("*/bin"))
        (data := self.home / "postgres").mkdir()
        shutil.chown(data, "postgres")
        as_postgres = ["setpriv", "--reuid=postgres", "--regid=postgres", "--clear-groups"]
        self.run(*as_postgres, programs / "initdb", data, "--username=gogh", "--encoding=UTF8")
        self.spawn("postgres", *as_postgres, programs / "postgres", "-D", data, "-k", data)
        create = ["createdb", "--host=127.0.0.1", "--username=gogh", "gogh"]
        wait_for(lambda: self.run(*create, check=False).returncode == 0, "Postgres")

    def stop_service(self, name):
        """As Docker does it: TERM goes to the service's first process, and not to buildah."""
        pid = self.processes[name].pid
        while b"python" not in Path(f"/proc/{pid}/cmdline").read_bytes().partition(b"\0")[0]:
            pid = self.run("pgrep", "--oldest", "--parent", pid).stdout.strip()
        assert Path(f"/proc/{pid}").stat().st_uid != 0
        os.kill(int(pid), signal.SIGTERM)
        print(f"{name} stopped with code {self.processes[name].wait(STOP_PATIENCE_S)}")


def try_out(stack):
    stack.add_simulated_node("node-a", "v100=1")
    job = stack.wait_for_state(stack.submit(["sh", "-c", "sleep 3; echo ran"]), timeout_s=300)
    assert (job["state"], stack.log(job["id"])) == ("succeeded", "ran\n")
    print(f"Job {job['id']} succeeded. {job['attempts'][0]['placement_reason']}")
    stack.run("curl", "--fail", "--noproxy", "*", f"{stack.url}/static/base.css")
    stack.server("backup", "/var/lib/gogh/site.backup")
    for name in LASTING:
        stack.stop_service(name)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--wheels", type=Path, help="wheels for the build, such as torch's")
    parser.add_argument("--keep", type=Path, help="keep the images there, for the next run")
    options = parser.parse_args()
    os.environ["BUILDAH_ISOLATION"] = "chroot"
    with tempfile.TemporaryDirectory() as name:
        (scratch := Path(name)).chmod(0o711)
        (scratch / "wheels").mkdir()
        folder = (options.keep or scratch).resolve()
        folder.mkdir(exist_ok=True)
        buildah = ["buildah", f"--root={folder}/images", f"--runroot={folder}/run"]
        try:
            build(buildah, folder, (options.wheels or scratch / "wheels").resolve())
            if ctypes.CDLL(None).unshare(CLONE_NEWNET):
                parser.error("cannot make a network namespace")
            call(["ip", "link", "set", "lo", "up"])
            with ImageStack(scratch / "home", buildah) as stack:
                try_out(stack)
        finally:
            call([*buildah, "rm", "--all"])
            subprocess.run(["umount", "--quiet", folder / "images/overlay"], check=False)
    print("The image works.")


if __name__ == "__main__":
    main()
