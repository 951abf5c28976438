"""The examples use the GPU that they hold, or say which torch would."""

import subprocess
import sys
import tomllib

import pytest
import torch
from packaging.requirements import Requirement

from tests.installation.environments import CHECKOUT
from tests.support.fake_nvml import FakeNvml
from torch_setup import device
from torch_setup.builds import CPU_BUILD, CUDA_BUILDS, PYPI_BUILD, Driver, builds_for

K80, P100, V100, T4, H100, RTX_5090 = (3, 7), (6, 0), (7, 0), (7, 5), (9, 0), (12, 0)
NO_KERNELS = "CUDA error: no kernel image is available for execution on the device"
PIP = f"{sys.executable} -m pip install"
FOR_CUDA_12 = f"{PIP} torch===2.13.0+cu126 --index-url https://download.pytorch.org/whl/cu126"


@pytest.mark.parametrize(
    ("driver", "expected"),
    [
        (Driver(580, (T4, RTX_5090)), "2.13.0"),
        (Driver(580, (H100,)), "2.13.0"),
        (Driver(575, (H100,)), "2.13.0+cu126"),
        (Driver(580, (V100,)), "2.13.0+cu126"),
        (Driver(580, (H100, P100)), "2.13.0+cu126"),
        (Driver(580, (P100, RTX_5090, RTX_5090)), "2.13.0"),
    ],
)
def test_the_first_build_is_the_one_that_can_use_most_cards(driver, expected):
    assert builds_for(driver)[0].version == expected


def test_the_builds_agree_with_torchs_own_table_and_with_our_requirements():
    if not torch.__version__.startswith(PYPI_BUILD.version):
        pytest.skip(f"torch {torch.__version__} describes other builds")
    for build in CUDA_BUILDS:
        kernels = torch.cuda.PYTORCH_RELEASES_CODE_CC[build.cuda]["x86_64"]
        assert build.oldest_card == divmod(min(kernels), 10)
        assert build.newest_card[0] == max(kernels) // 10

    needs = tomllib.loads((CHECKOUT / "pyproject.toml").read_text())["project"]["dependencies"]
    (accepted,) = [each.specifier for each in map(Requirement, needs) if each.name == "torch"]
    assert all(build.version in accepted for build in [CPU_BUILD, *CUDA_BUILDS])
    assert f"torch=={PYPI_BUILD.version}\n" in (CHECKOUT / "requirements.txt").read_text()


@pytest.mark.skipif(bool(torch.version.cuda), reason="it is about torch's CPU build")
def test_the_readmes_example_does_not_train_on_the_cpu_beside_a_gpu(tmp_path):
    nvml = FakeNvml(tmp_path)
    nvml.add_card(capability=70)
    command = [sys.executable, CHECKOUT / "examples/train.py"]
    result = subprocess.run(command, env=nvml.environment, capture_output=True, text=True)
    assert (result.returncode, result.stdout) == (1, "")
    assert FOR_CUDA_12 in result.stderr


@pytest.fixture
def job_on(monkeypatch):
    """A job whose first kernel fails with `error`, under a torch that is built for `cuda`."""

    def job_on(driver, cuda=None, error="Torch not compiled with CUDA enabled"):
        def fail(*_, **__):
            raise (RuntimeError if cuda else AssertionError)(error)

        monkeypatch.setenv("GOGH_JOB_ID", "1")
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "0")
        for name in ("GOGH_SIMULATED", "GOGH_TORCH_INDEX"):
            monkeypatch.delenv(name, raising=False)
        monkeypatch.setattr(device, "read_driver", lambda: driver)
        monkeypatch.setattr(torch, "ones", fail)
        monkeypatch.setattr(torch.version, "cuda", cuda)
        monkeypatch.setattr(torch.cuda, "is_available", lambda: error == NO_KERNELS)
        monkeypatch.setattr(torch.cuda, "get_device_capability", lambda _: driver.cards[0])

    return job_on


@pytest.mark.parametrize(
    ("machine", "cause", "remedy"),
    [
        ((Driver(580, (H100,)),), "built without CUDA", f"{PIP} torch===2.13.0"),
        ((Driver(580, (V100, *[RTX_5090] * 2)), "13.0", NO_KERNELS), "no kernels", FOR_CUDA_12),
        ((Driver(550, (H100,)), "13.0", "too old"), "needs driver 580", FOR_CUDA_12),
        ((Driver(570, (RTX_5090,)), "13.0", "too old"), "has 570", "from 570 to 580 or later."),
        ((Driver(470, (V100,)),), "built without CUDA", "from 470 to 525 or later."),
        ((Driver(470, (K80,)),), "built without CUDA", "compute capability 3.7."),
        ((None,), "cannot reach the NVIDIA driver", "gogh-agent doctor"),
    ],
)
def test_a_job_that_cannot_use_its_gpu_stops_with_cause_and_remedy(job_on, machine, cause, remedy):
    job_on(*machine)
    with pytest.raises(SystemExit, match=cause) as stopped:
        device.choose_device()
    assert any(line.endswith(remedy) for line in stopped.value.code.splitlines())


def test_an_error_that_no_other_build_would_mend_is_passed_on(job_on):
    job_on(Driver(580, (H100,)), "13.0", "CUDA error: out of memory")
    with pytest.raises(RuntimeError, match="out of memory"):
        device.choose_device()


@pytest.mark.parametrize("variable", [("GOGH_SIMULATED", "1"), ("CUDA_VISIBLE_DEVICES", "")])
def test_a_job_that_holds_no_real_gpu_uses_the_cpu_beside_one(job_on, monkeypatch, variable):
    job_on(Driver(580, (H100,)))
    monkeypatch.setenv(*variable)
    assert device.choose_device().type == "cpu"


def test_run_by_hand_on_a_machine_with_no_gpu_an_example_uses_the_cpu(job_on, monkeypatch):
    job_on(None)
    monkeypatch.delenv("GOGH_JOB_ID")
    assert device.choose_device().type == "cpu"
