"""Which peaks may be a share of the card. The sizes are NVML's, and the peaks are worked out."""

import math

import pytest

from scheduler.gpu_memory import Peak

# Each card's memory, what CUDA leaves of it, and what TensorFlow keeps back there.
CARDS_GB = [(15.0, 14.6, 1.0), (24.0, 23.7, 1.5), (45.0, 44.4, 1.5), (79.65, 79.2, 1.8)]
CONTEXT_GB = 0.4


@pytest.mark.parametrize(("card_gb", "cuda_gb", "kept_back_gb"), CARDS_GB)
def test_what_the_frameworks_take_of_any_card_may_be_preallocated(card_gb, cuda_gb, kept_back_gb):
    shares_gb = [share * cuda_gb + CONTEXT_GB for share in (0.75, 0.8, 0.85, 0.9, 0.92, 0.95)]
    for peak_gb in [*shares_gb, cuda_gb - kept_back_gb]:
        assert Peak(peak_gb, card_gb).may_be_preallocated, peak_gb


@pytest.mark.parametrize("card_gb", [45.0, 48.0, 79.65, 140.4, math.inf])
def test_forty_gigabytes_are_a_need(card_gb):
    assert not Peak(40.0, card_gb).may_be_preallocated
