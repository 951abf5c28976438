"""Downloads the public measurements from their authors' repositories, at fixed commits."""

import hashlib
import urllib.request
from dataclasses import dataclass
from http.client import HTTPException
from pathlib import Path

from scheduler.errors import InputError

GITHUB_FILES = "https://raw.githubusercontent.com"
LARGEST_FILE_BYTES = 16 * 1024 * 1024
TIMEOUT_S = 60

_GAVEL = "stanford-futuredata/gavel/c4fa40097339e9608ab71fd64c8bdea96a5e4a4c/scheduler"
_ZEUS = (
    "ml-energy/zeus/75a8b9398034eb9baf74ca0a830c2c31bcce52cd"
    "/examples/research_reproducibility/zeus_nsdi23/trace"
)

CREDIT = """\
Gavel (Narayanan et al., OSDI 2020): MIT. Its traces' arrivals are from Microsoft's Philly trace
(Jeon et al., ATC 2019): CC-BY-4.0. Zeus (You et al., NSDI 2023): Apache-2.0."""


@dataclass(frozen=True)
class PublicFile:
    """`path` is where it goes under the data sets' folder."""

    path: str
    upstream_folder: str
    sha256: str

    @property
    def is_catalog(self) -> bool:
        return not self.path.endswith(".trace")


FILES = (
    PublicFile(
        "gavel/simulation_throughputs.json",
        _GAVEL,
        "17111f7295f03265fd9e5118d7eba31e3dd9d6e50a2e215c13ad3d3f91f74381",
    ),
    *(
        PublicFile(f"gavel/traces/{name}.trace", f"{_GAVEL}/traces/msr/seed=0", sha256)
        for name, sha256 in {
            "0e4a51": "952a5ca0842149b7a0f2cbfd072acb0f97765f05ef829b4ab71db0752ef08d00",
            "6c71a0": "dfd3ae4c9b4d886b2146ed41b6adc9f0105e21ecda3bff33459844c232b18f0e",
            "ed69ec": "498b1cdae5247e842e6d6875fe7fecde8ab28ceb1bb4525bb1f25f37f9241597",
        }.items()
    ),
    *(
        PublicFile(f"zeus/summary_power_{gpu_type}.csv", _ZEUS, sha256)
        for gpu_type, sha256 in {
            "a40": "f4ec111fc9b06b353182faab9160ecb1236a486b2741ed93383b80497332031e",
            "p100": "158e9a6784b6e2d26710529b132cf173b227dc8688f4931c19a637bce2b7503b",
            "rtx6000": "edccecc7f8b7a6102962b03f0f37767dd9cd2f03469ebccadc9805e82901bdc4",
            "v100": "f0b066dd1a451bd78f730e001ac3a7c411979bc7f0846f12c1a9fb604aa90628",
        }.items()
    ),
)


def fetch(file: PublicFile, folder: Path, mirror: str = GITHUB_FILES) -> bool:
    """Put the file in place, checked. Returns False if it was there already."""
    target = folder / file.path
    if target.is_file() and hashlib.sha256(target.read_bytes()).hexdigest() == file.sha256:
        return False
    url = f"{mirror.rstrip('/')}/{file.upstream_folder}/{target.name}"
    try:
        with urllib.request.urlopen(url, timeout=TIMEOUT_S) as response:
            content = response.read(LARGEST_FILE_BYTES)
    except (OSError, ValueError, HTTPException) as error:
        raise InputError(f"could not download {url}: {getattr(error, 'reason', error)}") from None
    if hashlib.sha256(content).hexdigest() != file.sha256:
        raise InputError(f"{url} is not the expected file (its SHA-256 differs), so was not kept")
    target.parent.mkdir(parents=True, exist_ok=True)
    target.write_bytes(content)
    return True
