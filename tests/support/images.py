"""Container images that are built from this machine's programs, and a registry on loopback."""

import contextlib
import hashlib
import http.server
import io
import json
import os
import platform
import re
import shutil
import subprocess
import tarfile
import threading
from pathlib import Path

from tests.support import needs

# What an image sets. `greet` is only on its PATH.
VARIABLES = {"PATH": "/opt/tools:/usr/bin:/bin", "COLOUR": "the image's", "PYTHONPATH": "/opt/lib"}

_PROGRAMS = ("sh", "bash", "cat", "env", "id", "sleep", "touch")
_MANIFEST = "application/vnd.oci.image.manifest.v1+json"


def apptainer():
    return os.environ.get("GOGH_TEST_APPTAINER") or needs.program("apptainer")


class Images:
    """One image as a `sandbox` folder, a `sif` file, and a `sqsh` file as Enroot makes them.

    It has Python only with /usr mounted.
    """

    def __init__(self, folder):
        self.sandbox, self.sif, self.sqsh = folder / "box", folder / "box.sif", folder / "box.sqsh"
        self._root = root = folder / "root"
        tools = {**os.environ, "PATH": f"{Path(apptainer()).parent}:{os.environ['PATH']}"}
        _fill(root)
        subprocess.run(["chmod", "-R", "a+rX", root], check=True)
        build = [apptainer(), "--silent", "build"]
        subprocess.run([*build, "--sandbox", self.sandbox, root], env=tools, check=True)
        exports = "".join(f'export {name}="{value}"\n' for name, value in VARIABLES.items())
        (self.sandbox / ".singularity.d/env/90-environment.sh").write_text(exports)
        subprocess.run([*build, self.sif, self.sandbox], env=tools, check=True)
        (root / "etc/environment").write_text("".join(f"{each}\n" for each in _assignments()))
        squash = ["mksquashfs", root, self.sqsh, "-quiet", "-no-progress"]
        subprocess.run(squash, env=tools, check=True)

    @contextlib.contextmanager
    def registry(self):
        """It has the image as `lab/box:1`. Yields its address, and the requests so far."""
        files, asked = self._as_in_a_registry(), []

        class Handler(http.server.BaseHTTPRequestHandler):
            def do_GET(self):
                asked.append(f"{self.command} {self.path}")
                body = files.get(self.path)
                self.send_response(404 if body is None else 200)
                body = b'{"errors": [{"code": "MANIFEST_UNKNOWN"}]}' if body is None else body
                self.send_header("Content-Type", _MANIFEST)
                self.send_header("Content-Length", str(len(body)))
                self.send_header("Docker-Content-Digest", _digest(body))
                self.end_headers()
                self.wfile.write(body if self.command == "GET" else b"")

            do_HEAD = do_GET

            def log_message(self, *_):
                pass

        with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
            threading.Thread(target=server.serve_forever, args=[0.05], daemon=True).start()
            try:
                yield f"127.0.0.1:{server.server_port}", asked
            finally:
                server.shutdown()

    def _as_in_a_registry(self):
        packed = io.BytesIO()
        with tarfile.open(fileobj=packed, mode="w") as archive:
            archive.add(self._root, ".")
        layer = packed.getvalue()
        config = {
            "architecture": {"x86_64": "amd64", "aarch64": "arm64"}[platform.machine()],
            "os": "linux",
            "config": {"Env": _assignments()},
            "rootfs": {"type": "layers", "diff_ids": [_digest(layer)]},
        }
        config = json.dumps(config).encode()
        manifest = {
            "schemaVersion": 2,
            "mediaType": _MANIFEST,
            "config": _described(config, "config.v1+json"),
            "layers": [_described(layer, "layer.v1.tar")],
        }
        manifest = json.dumps(manifest).encode()
        return {
            "/v2/": b"{}",
            **{f"/v2/lab/box/manifests/{name}": manifest for name in ("1", _digest(manifest))},
            **{f"/v2/lab/box/blobs/{_digest(blob)}": blob for blob in (config, layer)},
        }


def _fill(root):
    for name in ("bin", "etc", "opt/tools", "tmp", "var/tmp", "usr/lib", "usr/lib64"):
        (root / name).mkdir(parents=True)
    for name in ("lib", "lib64"):
        (root / name).symlink_to(f"usr/{name}")
    for name in ("passwd", "group"):
        (root / "etc" / name).touch()
    programs = [shutil.which(name, path=os.defpath) for name in _PROGRAMS]
    for program in programs:
        shutil.copy(program, root / "bin")
    listing = subprocess.check_output(["ldd", *programs], text=True)
    for library in set(re.findall(r"(/\S+) \(0x", listing)):
        (root / library[1:]).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(library, root / library[1:])
    (root / "opt/tools/greet").write_text('#!/bin/sh\necho "hello from the image" "$@"\n')
    (root / "opt/tools/greet").chmod(0o755)


def _assignments():
    return [f"{name}={value}" for name, value in VARIABLES.items()]


def _described(blob, kind):
    kind = f"application/vnd.oci.image.{kind}"
    return {"mediaType": kind, "digest": _digest(blob), "size": len(blob)}


def _digest(blob):
    return f"sha256:{hashlib.sha256(blob).hexdigest()}"
