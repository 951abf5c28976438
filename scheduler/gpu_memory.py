"""What a job's peak GPU memory says about other cards than the one it was seen on.

Many programs take a share of whatever card they get, and PyTorch's cache and cuDNN's search also
take more where there is more. So a peak is what a job took, and not always what it needs.
"""

from collections.abc import Collection, Iterable
from typing import NamedTuple

# JAX's default, and the shares that people raise it to.
_USUAL_SHARES = (0.75, 0.8, 0.85)
# vLLM takes 0.9 or 0.92, and TensorFlow all but 0.5 to 1.8 GB.
_NEARLY_ALL = 0.9
# A share is of CUDA's total, which lacks what the driver reserves.
_RESERVED_GB = 0.4
# The context and NCCL's buffers come on top of it.
_LEAST_OVERHEAD_GB, _OVERHEAD_SHARE = 1.0, 0.03


class Peak(NamedTuple):
    """The most that a job took of a card with `card_gb`, which is infinite if it is not known."""

    gb: float
    card_gb: float

    @property
    def may_be_preallocated(self) -> bool:
        overhead_gb = max(_LEAST_OVERHEAD_GB, _OVERHEAD_SHARE * self.card_gb)
        return self.gb >= _NEARLY_ALL * self.card_gb - _RESERVED_GB or any(
            -_RESERVED_GB <= self.gb - share * self.card_gb < overhead_gb for share in _USUAL_SHARES
        )

    def taken_of(self, card_gb: float) -> float:
        """What a partner must leave it. Of a larger card, it may take the same share."""
        return self.gb * max(1.0, card_gb / self.card_gb)


def highest(peaks: Collection[Peak]) -> Peak:
    """One peak that stands for them all when a job shares a GPU."""
    return Peak(max(peak.gb for peak in peaks), max(peak.card_gb for peak in peaks))


def need_gb(peaks: Iterable[Peak], smallest_card_gb: float) -> float | None:
    """The highest peak that is a need, if any is, of a job that has run on a card this small."""
    fitting = (peak for peak in peaks if peak.gb <= smallest_card_gb)
    return max((peak.gb for peak in fitting if not peak.may_be_preallocated), default=None)
