"""Which processes outside GOGH keep jobs off a GPU."""

from dataclasses import replace

import pytest

from gogh_agent.devices.backend import GpuProcess
from gogh_agent.devices.foreign_use import ForeignUse
from gogh_common.protocol import GpuReport

CARD = GpuReport("GPU-a", 0, "card", memory_total_gb=24.0, utilization_percent=0.0)
NO_SUCH_PID = 2**22 + 1


def compute(memory_gb, percent=None):
    return GpuProcess(NO_SUCH_PID, memory_gb, percent)


def graphics(memory_gb, percent=None):
    return GpuProcess(NO_SUCH_PID + 1, memory_gb, percent, is_graphics=True)


def in_use_by_second(percents, is_held=False):
    use = ForeignUse()
    cards = (replace(CARD, utilization_percent=percent) for percent in percents)
    return [
        bool(use.update(card, [graphics(0.6)], {}, is_held, now_s).foreign_processes)
        for now_s, card in enumerate(cards)
    ]


@pytest.mark.parametrize(
    "others, in_use",
    [
        ([compute(0.02, 0), graphics(0.6, 4)], False),
        ([graphics(2.5)], False),
        ([graphics(None)], False),
        ([compute(0.4, 0), graphics(0.6, 0)], False),
        ([compute(0.4, 90), graphics(0.6, 0)], True),
        ([compute(3.0)], True),
        ([compute(None)], True),
        ([graphics(9.0)], True),
    ],
)
def test_a_gpu_is_in_use_if_others_are_busy_or_have_work_loaded(others, in_use):
    assert ForeignUse().update(CARD, others, {}, False, 0.0).foreign_processes == in_use


def test_any_context_fills_a_gpu_in_exclusive_mode():
    exclusive = replace(CARD, is_exclusive=True)
    assert ForeignUse().update(exclusive, [compute(0.02)], {}, False, 0.0).foreign_processes
    assert not ForeignUse().update(exclusive, [graphics(0.6)], {}, False, 0.0).foreign_processes


def test_a_moved_window_is_no_use_and_a_game_is_until_it_has_been_quiet():
    assert not any(in_use_by_second([0, 0, 60, 70, 5, 0, 0, 100, 0]))
    in_use = in_use_by_second([0] + [95] * 30 + [0] * 30)
    assert all(in_use[5:45]) and not in_use[-1]
    assert not any(in_use_by_second([100] * 30, is_held=True))


def test_their_memory_is_reported_in_steps_that_do_not_flicker():
    use = ForeignUse()
    reported_gb = [
        use.update(CARD, [graphics(gb)] if gb else [], {}, False, 0.0).foreign_memory_gb
        for gb in (0.004, 0.6, 0.63, 0.61, 0.64, 1.2, 0)
    ]
    assert reported_gb == [0, 0.5, 0.5, 0.5, 0.5, 1.25, 0]
