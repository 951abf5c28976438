"""A trained model: the kernels' parameters and the networks. It holds no row of the Catalog."""

import json
from collections.abc import Mapping
from dataclasses import astuple, dataclass, field
from functools import cache
from pathlib import Path

import safetensors.torch
import torch
from safetensors import SafetensorError
from torch import Tensor, nn

from scheduler.errors import InputError
from scheduler.estimation.data.catalog_index import CatalogIndex
from scheduler.estimation.data.points import Encoder
from scheduler.estimation.data.priors import ScalingLaws
from scheduler.estimation.data.workload_features import FeatureStore
from scheduler.estimation.gp.analogy import Analogies, AnalogyKernel
from scheduler.estimation.gp.forecast import Forecast
from scheduler.estimation.gp.kernels import Kernel, Quantity
from scheduler.estimation.gp.statistical import StatisticalModel
from scheduler.estimation.networks import Architecture, Network, Stage, uncorrected

FORMAT_VERSION = 2
STARTING_MODEL_PATH = Path(__file__).with_name("starting_model.safetensors")
_MANIFEST = "manifest"
_TRAINED_ON = "trained_on"
_LAWS = "laws"

# Every matrix here is small. More threads gain nothing, and stall each other on a busy machine.
torch.set_num_threads(1)


def untrained_kernels(learnt_gpus: int = 0) -> dict[Quantity, Kernel]:
    return {quantity: Kernel(quantity, learnt_gpus).requires_grad_(False) for quantity in Quantity}


@dataclass(frozen=True, eq=False)
class Model:
    """With no arguments, the untrained model: default kernels and no networks.

    `gpu_types` have parameters of their own in the kernels. `trained_on` holds a hash of each
    setting that training saw, so that a later comparison can avoid them. `projects` have models of
    their own, which serve them in place of this one and are stored apart from it.
    """

    kernels: Mapping[Quantity, Kernel] = field(default_factory=untrained_kernels)
    analogy_kernel: AnalogyKernel = field(default_factory=AnalogyKernel)
    gpu_types: tuple[str, ...] = ()
    networks: Mapping[tuple[Stage, Architecture], Network] = field(default_factory=dict)
    p1: Architecture = Architecture.FEED_FORWARD
    p2: Architecture = Architecture.FEED_FORWARD
    trained_on: frozenset[int] = frozenset()
    laws: ScalingLaws = field(default_factory=ScalingLaws)
    projects: Mapping[str, "Model"] = field(default_factory=dict)

    @property
    def description(self) -> str:
        p1, p2 = (
            architecture if (stage, architecture) in self.networks else "statistical only"
            for stage, architecture in ((Stage.P1, self.p1), (Stage.P2, self.p2))
        )
        return f"P1 {p1}, P2 {p2}"

    def statistics(self, catalog: CatalogIndex) -> StatisticalModel:
        encoder = Encoder(catalog, FeatureStore(catalog), self.gpu_types)
        return StatisticalModel(self.kernels, Analogies(self.analogy_kernel, catalog), encoder)

    def correction(self, forecast: Forecast, is_refined: Tensor) -> Tensor:
        """P1's correction of each estimate, or P2's where the workload has rows of its own."""
        result = uncorrected(len(forecast)).clone()
        if first := self.networks.get((Stage.P1, self.p1)):
            result = first(forecast, result[:, 0])
        if is_refined.any():
            second = self.networks.get((Stage.P2, self.p2))
            shift = result[is_refined, 0]
            result[is_refined] = (
                second(forecast[is_refined], shift) if second else uncorrected(len(shift))
            )
        return result

    def to_bytes(self) -> bytes:
        manifest = {
            "format_version": FORMAT_VERSION,
            "gpu_types": self.gpu_types,
            "networks": list(self.networks),
            "p1": self.p1,
            "p2": self.p2,
        }
        tensors = dict(self._modules().state_dict())
        tensors[_MANIFEST] = torch.tensor(list(json.dumps(manifest).encode()), dtype=torch.uint8)
        tensors[_TRAINED_ON] = torch.tensor(sorted(self.trained_on), dtype=torch.int64)
        tensors[_LAWS] = torch.tensor(astuple(self.laws), dtype=torch.float64)
        return safetensors.torch.save(tensors, metadata={"format_version": str(FORMAT_VERSION)})

    @classmethod
    def from_bytes(cls, data: bytes) -> "Model":
        try:
            return cls._load(safetensors.torch.load(bytes(data)))
        except InputError:
            raise
        except (SafetensorError, KeyError, TypeError, ValueError, RuntimeError) as error:
            raise InputError("the stored model is damaged, or is not a GOGH model") from error

    @classmethod
    def _load(cls, tensors: dict[str, Tensor]) -> "Model":
        manifest = json.loads(bytes(tensors.pop(_MANIFEST).tolist()))
        if manifest["format_version"] not in (1, FORMAT_VERSION):
            raise InputError(
                f"the stored model has format version {manifest['format_version']!r}, "
                f"and this release reads up to version {FORMAT_VERSION}: upgrade GOGH, or retrain"
            )
        if not all(tensor.isfinite().all() for tensor in tensors.values()):
            raise ValueError("a parameter is not finite")
        names = [(Stage(stage), Architecture(kind)) for stage, kind in manifest["networks"]]
        model = cls(
            kernels=untrained_kernels(len(manifest["gpu_types"])),
            gpu_types=tuple(manifest["gpu_types"]),
            networks={name: Network(*name).requires_grad_(False).eval() for name in names},
            p1=Architecture(manifest["p1"]),
            p2=Architecture(manifest["p2"]),
            trained_on=frozenset(tensors.pop(_TRAINED_ON).tolist()),
            laws=ScalingLaws(*tensors.pop(_LAWS).tolist()) if _LAWS in tensors else ScalingLaws(),
        )
        if manifest["format_version"] == 1:
            # What its networks lack starts at values that change none of their answers.
            fresh = model._modules().state_dict()
            added = (".read_hardware", ".trust_in_pairs")
            tensors |= {name: value for name, value in fresh.items() if name.endswith(added)}
        model._modules().load_state_dict(tensors)
        return model

    def _modules(self) -> nn.ModuleDict:
        modules: dict[str, nn.Module] = {str(name): part for name, part in self.kernels.items()}
        modules["analogy"] = self.analogy_kernel
        return nn.ModuleDict(modules | {"/".join(name): net for name, net in self.networks.items()})


@cache
def starting_model() -> Model:
    """The model that ships in the package. It is shared, so train a copy of its parts."""
    return Model.from_bytes(STARTING_MODEL_PATH.read_bytes())
