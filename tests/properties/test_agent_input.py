"""What an agent reads: its jobs' progress lines, and messages."""

import dataclasses
import json
import sys
from enum import Enum
from typing import get_args, get_origin, get_type_hints

import pytest
from hypothesis import given
from hypothesis import strategies as st
from tqdm import tqdm

from gogh_agent.measure.speed import formats
from gogh_common import wire
from gogh_common.protocol import DesiredState, Report
from tests.properties.inputs import damaged, examples, read_or_refused

LINES = (
    "Epoch 3/10:  45%|████▌     | 450/1.00k [00:12<00:15, 36.50it/s, loss=0.3]",
    "\x1b[1mEpoch 0/9\x1b[0m ━━━━━━╸ 45/100 0:00:12 • 0:00:15 3.65it/s",
    "100/100 - 12s - 120ms/step - loss: 0.3",
    " 45/100 [=====>......] - ETA: 15s - loss: 0.3",
    "{'train_runtime': 12.5, 'train_steps_per_second': 8.0}",
)
SCALARS = {
    bool: st.booleans(),
    int: st.integers(-(2**63) + 1, 2**63 - 1),
    float: st.floats(allow_nan=False, allow_infinity=False),
    str: st.text(max_size=4),
}


@examples(40)
@given(
    st.integers(0, 10**9),
    st.none() | st.integers(1, 10**9),
    st.floats(0.001, 10**6),
    st.sampled_from(["", "Epoch 3", "train 2/5"]),
    st.sampled_from([None, 0, 100]),
    st.booleans(),
)
def test_a_bar_that_tqdm_draws_gives_its_counts(done, left, elapsed_s, label, columns, is_ascii):
    total = left and done + left
    line = tqdm.format_meter(done, total, elapsed_s, columns, label, is_ascii, postfix="loss=0.3")
    reading = formats.read_line(line)
    assert (reading.done, reading.total, reading.unit) == (done, total, formats.STEPS)
    assert not reading.aside


@examples(80)
@given(damaged(*LINES, words=["0.0", "k", "0s/step", "Unknown"]))
def test_any_line_gives_finite_figures_or_none(text):
    line = formats.without_escapes(text)
    reading, epoch = formats.read_line(line), formats.read_epoch(line)
    figures = [*(epoch or ()), *((reading.done, reading.total, reading.rate) if reading else ())]
    assert all(0 <= figure <= sys.float_info.max for figure in figures if figure is not None)


def instances(kind):
    """Built from `typing`'s reading of the annotations, which the decoder does not use."""
    inner = get_args(kind)
    if type(None) in inner:
        return st.none() | instances(inner[0])
    if get_origin(kind) is list:
        return st.lists(instances(inner[0]), max_size=1)
    if get_origin(kind) is dict:
        return st.dictionaries(SCALARS[str], instances(inner[1]), max_size=1)
    if dataclasses.is_dataclass(kind):
        fields = get_type_hints(kind).items()
        return st.builds(kind, **{name: instances(hint) for name, hint in fields})
    return st.sampled_from(kind) if issubclass(kind, Enum) else SCALARS[kind]


def places(document):
    """Each container in a JSON document, with each of its keys."""
    for key in document if isinstance(document, dict) else range(len(document)):
        yield document, key
        if isinstance(document[key], dict | list):
            yield from places(document[key])


@pytest.mark.parametrize(
    "messages", [instances(Report), instances(DesiredState)], ids=["up", "down"]
)
@examples(15)
@given(st.data())
def test_a_message_is_read_back_and_one_with_a_wrong_value_is_sound_or_refused(messages, data):
    message = data.draw(messages)
    kind, document = type(message), json.loads(wire.encode(message))
    assert wire.decode(kind, json.dumps(document).encode()) == message

    container, key = data.draw(st.sampled_from([*places(document)]))
    for wrong in (None, True, 10**400, 0.5, float("nan"), "a\nb", [], [[]], {}, {"a": None}):
        container[key] = wrong
        with read_or_refused(wire.WireError):
            read = wire.decode(kind, json.dumps(document).encode())
            assert wire.decode(kind, wire.encode(read)) == read


@examples(30)
@given(damaged('{"revision": 1, "assignments": [], "receipts": [{"key": "a"}]}'))
def test_any_text_is_a_message_or_refused(text):
    with read_or_refused(wire.WireError):
        assert isinstance(
            wire.decode(DesiredState, text.encode(errors="surrogateescape")), DesiredState
        )
