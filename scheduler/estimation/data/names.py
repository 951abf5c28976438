"""Features from a workload's name: a bag of words, and the precision that it computes in."""

import re
import zlib
from functools import lru_cache

import numpy as np

NAME_BUCKETS = 96
# The similarity of two variants of one model with no word in common, and what all words add.
SIBLING_SIMILARITY, SIMILARITY_BY_WORDS = 0.4, 0.5

# Most training on current cards is in mixed precision or TF32.
USUAL_TENSOR_SHARE = 0.75
# By default PyTorch runs FP32 convolutions on tensor cores, and not FP32 matrix products.
_PRECISIONS = {
    "ieee|fp64|float64": 0.0,
    "fp8|fp16|bf16|b?float16|tf32|amp|16.mixed|precision.16": 1.0,
    "fp32|float32|precision.32": 0.5,
}
_SWITCHED_OFF = re.compile(r"\bno[-_]\w+|\w+=(false|0|no|off|none)\b")


@lru_cache(maxsize=16_384)
def name_vector(name: str) -> np.ndarray:
    """The name's words and numbers, hashed, so that resnet50 is a little like resnet101."""
    vector = np.zeros(NAME_BUCKETS)
    for word in re.findall(r"[^\W\d_]+|\d+", name.lower()) or [name]:
        code = zlib.crc32(word.encode(errors="replace"))
        vector[code % NAME_BUCKETS] += 1.0
    return vector / np.linalg.norm(vector)


@lru_cache(maxsize=16_384)
def tensor_share(name: str) -> float:
    """How much of a workload's arithmetic runs on tensor cores, going by the precision it names."""
    text = _SWITCHED_OFF.sub(" ", name.lower())
    for words, share in _PRECISIONS.items():
        if re.search(rf"(?<![a-z])({words})(?![a-z\d])", text):
            return share
    return USUAL_TENSOR_SHARE
