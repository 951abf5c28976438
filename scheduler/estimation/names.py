"""How alike two names are, by the words and numbers that they share."""

import re
import zlib
from functools import lru_cache

import numpy as np

NAME_BUCKETS = 96
# Variants of one model are this alike with no word in common, and this much more with all.
KINSHIP, KINSHIP_BY_WORDS = 0.4, 0.5


@lru_cache(maxsize=16_384)
def name_vector(name: str) -> np.ndarray:
    """The name's words and numbers, hashed, so that resnet50 is a little like resnet101."""
    vector = np.zeros(NAME_BUCKETS)
    for word in re.findall(r"[^\W\d_]+|\d+", name.lower()) or [name]:
        code = zlib.crc32(word.encode(errors="replace"))
        vector[code % NAME_BUCKETS] += 1.0
    return vector / np.linalg.norm(vector)
