"""What GOGH knows about GPUs before it has measured any: specifications and type names."""

from scheduler.hardware.families import (
    families_of,
    family_in,
    model_of,
    site_types_of,
    sole_variant,
    variants,
    wanted_gpus,
)
from scheduler.hardware.names import (
    MAX_GPU_TYPE_LENGTH,
    find_spec,
    gpu_type_of,
    parse_cluster,
    similar_spec,
    type_named,
    usual_idle_power_w,
)
from scheduler.hardware.specs import SPECS, GpuSpec

__all__ = [
    "MAX_GPU_TYPE_LENGTH",
    "SPECS",
    "GpuSpec",
    "families_of",
    "family_in",
    "find_spec",
    "gpu_type_of",
    "model_of",
    "parse_cluster",
    "similar_spec",
    "site_types_of",
    "sole_variant",
    "type_named",
    "usual_idle_power_w",
    "variants",
    "wanted_gpus",
]
