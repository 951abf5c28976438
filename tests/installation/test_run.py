"""`./run` finds a Python, and installs the smallest torch that will do from what is in reach."""

import http.server
import os
import shutil
import subprocess
import sys
import threading
import venv
import zipfile
from functools import partial
from pathlib import Path

import pip
import pytest

from tests.installation.environments import CHECKOUT
from tests.support.fake_nvml import FakeNvml


class Index:
    """Stands for PyPI at /simple, and for PyTorch's index at /whl. Its wheels are empty."""

    def __init__(self, folder):
        self.folder, self.asked = folder, []
        index = self

        class Handler(http.server.SimpleHTTPRequestHandler):
            def log_request(self, *_):
                index.asked.append(self.path)

        handler = partial(Handler, directory=folder)
        self.server = http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler)
        self.url = f"http://127.0.0.1:{self.server.server_port}"

    def publish(self, place, name, version, requires=()):
        (folder := self.folder / place / name).mkdir(parents=True, exist_ok=True)
        info = f"{name}-{version}.dist-info"
        fields = ["Metadata-Version: 2.1", f"Name: {name}", f"Version: {version}"]
        fields += [f"Requires-Dist: {each}" for each in requires]
        with zipfile.ZipFile(folder / f"{name}-{version}-py3-none-any.whl", "w") as wheel:
            wheel.writestr(f"{info}/METADATA", "\n".join(fields))
            wheel.writestr(f"{info}/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\n")
            wheel.writestr(f"{info}/RECORD", f"{info}/METADATA,,\n{info}/WHEEL,,\n{info}/RECORD,,")


@pytest.fixture
def index(tmp_path):
    index = Index(tmp_path / "index")
    index.publish("simple", "sympy", "1")
    for version in ("2.7.1", "2.13.0", "2.16.0"):
        index.publish("simple", "torch", version)
    for label in ("cpu", "cu126"):
        index.publish(f"whl/{label}", "torch", f"2.13.0+{label}", requires=["sympy"])
    threading.Thread(target=index.server.serve_forever, args=(0.01,)).start()
    yield index
    index.server.shutdown()
    index.server.server_close()


@pytest.fixture
def install(tmp_path, index):
    """Runs the installer with the real pip in a new environment, whose mirror is `index`."""
    venv.create(tmp_path / "venv", symlinks=True)
    (packages,) = tmp_path.glob("venv/lib/python*/site-packages")
    (packages / "pip").symlink_to(Path(pip.__file__).parent)
    (config := tmp_path / "pip.conf").write_text(
        f"[global]\nquiet = 1\nfind-links =\nextra-index-url =\n"
        f"[install]\nindex-url = {index.url}/simple\n"
    )
    program = (
        f"import sys, torch_setup.builds as builds; builds.PYTORCH_INDEX = '{index.url}/whl';"
        "from torch_setup.install import main; sys.exit(main(sys.argv[1:]))"
    )

    def install(*arguments, **variables):
        variables |= {"PYTHONPATH": CHECKOUT / "examples", "PIP_CONFIG_FILE": config}
        variables |= {"PIP_NO_CACHE_DIR": "1", "PIP_DISABLE_PIP_VERSION_CHECK": "1"}
        command = [tmp_path / "venv/bin/python", "-c", program, *arguments]
        result = subprocess.run(command, env=variables, capture_output=True, text=True)
        assert result.returncode == 0, result.stderr
        return {path.stem for path in packages.glob("*.dist-info")}, result.stderr

    return install


def test_the_cpu_build_gives_way_only_to_one_that_can_use_the_cards(install, index, tmp_path):
    installed, said = install(GOGH_TORCH_INDEX=f"{index.url}/whl/")
    assert installed == {"torch-2.13.0+cpu", "sympy-1"}
    assert said.startswith("Installing torch 2.13.0 for the CPU: a download of about 0.2 GB.")
    assert "/simple/sympy/" in index.asked

    nvml = FakeNvml(tmp_path)
    nvml.add_card(name="Tesla P100-PCIE-16GB", capability=60)
    index.asked.clear()
    assert install(**nvml.environment) == (installed, "")
    assert install("--for-gpus", GOGH_TORCH_CPU="1", **nvml.environment) == (installed, "")
    assert index.asked == []

    installed, said = install("--for-gpus", **nvml.environment)
    assert installed == {"torch-2.7.1", "sympy-1"}
    assert "Installing torch 2.7.1 for CUDA 12.6: a download of about 3 GB." in said
    # A site that has a mirror is not sent past it.
    assert not [path for path in index.asked if path.startswith("/whl")]
    assert install("--for-gpus", **nvml.environment) == (installed, "")


def test_without_pytorchs_index_it_takes_pypis_build_and_says_the_size(install, index):
    shutil.rmtree(index.folder / "whl")
    installed, said = install(GOGH_TORCH_INDEX=f"{index.url}/whl")
    assert installed == {"torch-2.13.0"}
    assert "a download of about 2.8 GB" in said
    assert index.asked.count("/whl/cpu/torch/") == 1


def run_with(tmp_path, pythons, **variables):
    """Each Python is the real one, changed by a statement. Asked for an environment, it fails."""
    shutil.copy(CHECKOUT / "run", tmp_path)
    (programs := tmp_path / "bin").mkdir()
    for name in ("dirname", "grep"):
        (programs / name).symlink_to(shutil.which(name))
    for name, change in pythons.items():
        (programs / name).write_text(
            f'#!/bin/sh\n[ "$1" = -c ] || {{ echo "chose {name}" >&2; exit 1; }}\n'
            f'exec {sys.executable} -S -c "import sys; {change}; $2"\n'
        )
        (programs / name).chmod(0o755)
    variables["PATH"] = os.fspath(programs)
    return subprocess.run([tmp_path / "run"], env=variables, capture_output=True, text=True).stderr


OLD, FITTING, NEW = (f"sys.version_info = (3, {minor})" for minor in (10, 12, 15))
NO_VENV = f"import venv; {FITTING}; sys.modules['ensurepip'] = None"


@pytest.mark.parametrize(
    ("pythons", "variables", "expected"),
    [
        ({"python3": NEW, "python3.12": FITTING}, {}, "chose python3.12\n"),
        ({"python3": NO_VENV, "python3.12": FITTING}, {}, "chose python3.12\n"),
        ({"python3": NEW, "python": OLD}, {}, "needs Python 3.11 to 3.14"),
        ({"python3": NO_VENV}, {}, "sudo apt install python3.12-venv"),
        ({"mine": NEW, "python3": FITTING}, {"PYTHON": "mine"}, "chose mine\n"),
        ({"mine": OLD, "python3.12": FITTING}, {"PYTHON": "mine"}, "needs Python 3.11 to 3.14"),
    ],
)
def test_it_picks_a_python_with_wheels_or_says_what_to_install(
    tmp_path, pythons, variables, expected
):
    assert expected in run_with(tmp_path, pythons, **variables)
