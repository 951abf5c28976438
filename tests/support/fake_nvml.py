"""Builds a fake NVIDIA driver library, which the real `pynvml` loads in a child process.

    nvml = FakeNvml(tmp_path)
    nvml.add_card(name="Tesla V100-SXM2-16GB", power_w=200)
    subprocess.Popen([...], env={**os.environ, **nvml.environment})

Cards can be changed while that process runs.
"""

import os
import subprocess
import time
import uuid
from pathlib import Path

from tests.support.needs import program

NOT_SUPPORTED = "error 3"
NO_PERMISSION = "error 4"
GPU_IS_LOST = "error 15"
RESET_REQUIRED = "error 16"
NOT_READY = "error 27"
CUDA_NOT_READY = "error 802"


class FakeCard:
    def __init__(self, folder):
        self.folder = folder
        self.uuid = f"GPU-{uuid.uuid4()}"
        folder.mkdir()

    def set(self, **fields):
        """Set readings by the names in fake_nvml.c, each to a value or one of the errors above."""
        for name, value in fields.items():
            draft = self.folder / "draft"
            draft.write_text(str(value))
            draft.replace(self.folder / name)

    @property
    def limit_w(self):
        return int((self.folder / "limit_mw").read_text()) / 1000

    def restart_counter(self, energy_mj, power_w):
        self.set(counter=f"{energy_mj} {time.monotonic()} {power_w * 1000}")

    def raise_xids(self, *xids):
        self.set(xids=" ".join([(self.folder / "xids").read_text(), *map(str, xids)]))

    def show_processes(self, *rows, kind="compute"):
        """Each row is (pid, memory in GB or None, utilisation in percent)."""
        lines = [
            f"{pid} {-1 if memory_gb is None else int(memory_gb * 1024**3)} {utilization}"
            for pid, memory_gb, utilization in rows
        ]
        self.set(**{kind: "\n".join(lines)})


class FakeNvml:
    def __init__(self, folder):
        self.folder = Path(folder) / "fake-nvml"
        self.folder.mkdir()
        self.cards = []
        source = Path(__file__).with_suffix(".c")
        library = self.folder / "libnvidia-ml.so.1"
        flags = ["-shared", "-fPIC", f'-DDIRECTORY="{self.folder}"']
        subprocess.run([program("cc"), *flags, "-o", library, source], check=True)
        self.cuda_library = self.folder / "libcuda.so.1"
        self.cuda_library.symlink_to(library)
        search_path = filter(None, [str(self.folder), os.environ.get("LD_LIBRARY_PATH")])
        self.environment = {"LD_LIBRARY_PATH": os.pathsep.join(search_path)}

    def add_card(self, name="Tesla V100-SXM2-16GB", power_w=100, **fields):
        """A card with a steady draw and an energy counter. `fields` are as for `FakeCard.set`."""
        card = FakeCard(self.folder / str(len(self.cards)))
        card.restart_counter(5_000_000_000, power_w)
        card.set(uuid=card.uuid, name=name, bus=len(self.cards) + 1, memory_mib=16384)
        card.set(power_mw=int(power_w * 1000), limit_mw=300_000, default_limit_mw=300_000)
        card.set(min_limit_mw=100_000, max_limit_mw=350_000, setter="")
        card.set(utilization=0, temperature_c=40, handle="", xids="", cuda="")
        card.set(sm_mhz=1530, max_sm_mhz=1530, memory_mhz=877, max_memory_mhz=877, bus_bits=4096)
        card.set(**fields)
        self.cards.append(card)
        return card
