"""Reads the public measurements as Catalog rows. GOGH_DATASETS names the folder that holds them."""

import csv
from collections.abc import Callable

from benchmarks.simulations import datasets
from scheduler.catalog import Observation, Setting, Workload
from scheduler.formats.catalog_files import read_catalog

# The RTX 4090 was timed with two releases of PyTorch, which agree. This keeps the newer.
_TIMM_SOFTWARE = {
    "rtx3090": "pt240",
    "rtx4090": "pt291",
    "rtx5090": "pt291",
    "rtxpro6000maxq": "pt291",
}
_TIMM_WORKLOADS = 120


def _records(path: str) -> list[dict[str, str]]:
    with (datasets() / path).open(newline="") as stream:
        return list(csv.DictReader(stream))


def gavel(one_gpu: bool = True) -> list[Observation]:
    rows = read_catalog(datasets() / "gavel/simulation_throughputs.json")
    return [
        row for row in rows if not one_gpu or (row.setting.gpus == 1 and not row.setting.spread)
    ]


def zeus() -> list[Observation]:
    return [row for path in sorted(datasets().glob("zeus/*.csv")) for row in read_catalog(path)]


def torchvision() -> list[Observation]:
    """Each model at each precision is a workload and a family. The batch size is per GPU."""
    rows = []
    for record in _records("benchmarks/torchvision_train.csv"):
        gpus = int(record["num_gpus"])
        name = f"{record['model']}-{record['precision']}"
        workload = Workload(name, int(record["global_batch_size"]) // gpus)
        setting = Setting(workload, record["gpu"].lower(), gpus)
        rows.append(Observation(setting, float(record["samples_per_s"]), "samples"))
    return rows


def timm() -> list[Observation]:
    """Inference by models spread evenly over the alphabet, each at the batch size that fits."""
    rows = [
        Observation(
            Setting(Workload(f"{record['model']}-{record['img_size']}"), record["gpu"]),
            float(record["samples_per_s"]),
            "samples",
        )
        for record in _records("benchmarks/timm_throughput.csv")
        if record["software"].startswith(_TIMM_SOFTWARE[record["gpu"]])
    ]
    workloads = sorted({row.setting.workload for row in rows if row.setting.gpu_type == "rtx3090"})
    kept = set(workloads[:: len(workloads) // _TIMM_WORKLOADS])
    return [row for row in rows if row.setting.workload in kept]


def neusight() -> list[Observation]:
    """Transformers on one NVIDIA card, without fused kernels."""
    rows = []
    for record in _records("benchmarks/neusight_latency.csv"):
        if not record["parallelism"] and not record["gpu"].startswith("AMD"):
            name = f"{record['model']}-{record['mode']}-{record['seq_len']}"
            setting = Setting(Workload(name, int(record["batch_size"])), record["gpu"].lower())
            rows.append(Observation(setting, 1000 / float(record["step_ms"])))
    return rows


def clocks() -> list[Observation]:
    """Language models' inference on one card, up to its default limit of 350 W."""
    return [
        Observation(
            Setting(
                Workload(record["model"], int(record["batch_size"])),
                record["gpu_type"],
                power_limit_w=float(record["power_limit_w"]),
            ),
            float(record["throughput"]),
            record["unit"],
            float(record["power_w"]),
            sm_clock_mhz=float(record["sm_clock_mhz"]),
        )
        for record in _records("clocks/rtx3090_sweeps.csv")
        if float(record["power_limit_w"]) <= 350
    ]


READERS: dict[str, Callable[[], list[Observation]]] = {
    reader.__name__: reader for reader in (timm, neusight, torchvision, clocks, zeus, gavel)
}
