"""What people type: templates, durations, sizes and other values, tariff bands and commands."""

import argparse
import json
import math
import shlex

import pytest
import yaml
from hypothesis import example, given
from hypothesis import strategies as st

from gogh_client import GoghError
from gogh_client.cli import arguments, templates
from gogh_common.job_options import values
from gogh_web.energy.tariffs import TariffError, bands
from scheduler.identity.invocations import invocation_of
from tests.properties.inputs import damaged, examples, read_or_refused

TEMPLATE = """\
%YAML 1.1
---
name: &name "a\\u00e9"
gpus: 2-4
time-limit: 1:30:00
gpu-type: [v100, *name]
hold: yes
env: {SEED: 1}
script:
  - ~/job.sh
"""
SAMPLES = {
    values.duration_s: ("1d2h30m", "1-12:00:00", "90s"),
    values.grace_s: ("30", "2m"),
    values.memory_gb: ("1.5T", "500 MiB", "12"),
    values.gpu_counts: ("2-8",),
    values.quota: ("0.5",),
    values.speed_floor: ("80%", "12.5"),
    values.site_moment: ("2026-03-01T14:00+02:00", "0001-01-01", "7d"),
    values.deadline: ("9999-12-31T23:00Z", "36h"),
}

texts = st.text(st.characters(codec="utf-8", exclude_characters="\0"), min_size=1, max_size=10)


@pytest.fixture(scope="module")
def read_template(tmp_path_factory):
    path = tmp_path_factory.mktemp("templates") / "job.yaml"
    blank = vars(arguments.parse(["submit"]))

    def read(content):
        path.write_bytes(content)
        options = argparse.Namespace(**{**blank, "template": str(path), "sources": {}})
        templates.fill_in(options)
        return options

    return read


@examples(25)
@given(
    st.lists(texts, min_size=1, max_size=3),
    texts,
    st.sampled_from([True, False]),
    st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]),
    st.sampled_from(["\n", "\r\n"]),
)
def test_a_template_from_a_yaml_writer_is_read_back(
    read_template, command, value, is_flow, encoding, line_end
):
    document = {"command": command, "env": {"A": value}, "retries": 2, "hold": True}
    text = yaml.safe_dump(document, default_flow_style=is_flow, line_break=line_end)
    options = read_template(text.encode(encoding))
    assert (options.words, options.env) == (["--", *command], [("A", value)])
    assert (options.retries, options.held) == (2, True)


@examples(15)
@given(texts)
@example("💡")
def test_a_template_from_a_json_writer_is_read_back(read_template, word):
    assert read_template(json.dumps({"command": [word]}).encode()).words == ["--", word]


@examples(80)
@given(damaged(TEMPLATE, words=['"\\0"', '"\\UFFFFFFFF"', "\\U9", "!!set ", "? ", "---\n", "~x"]))
@example('name: "\\UFFFFFFFF"')
@example('script: "~\\0"')
def test_a_damaged_template_is_read_or_our_error(read_template, text):
    with read_or_refused(GoghError):
        assert read_template(text.encode(errors="surrogateescape")).words is not None


@examples(30)
@given(st.integers(0, 400), st.integers(0, 23), st.integers(0, 59), st.integers(1, 59))
def test_a_duration_means_the_same_with_units_and_as_a_clock(days, hours, minutes, seconds):
    total_s = ((24 * days + hours) * 60 + minutes) * 60 + seconds
    assert values.duration_s(f"{days}d{hours}H{minutes}m{seconds}s") == total_s
    assert values.duration_s(f"{days}-{hours}:{minutes:02}:{seconds:02}") == total_s
    assert values.duration_s(f"{total_s}s") == total_s


@examples(30)
@given(st.integers(1, 4096), st.sampled_from(["{}", "{}B", " {}iB", "{}b"]))
def test_a_size_means_the_same_in_each_unit(gb, form):
    for number, unit in ((1024 * gb, "M"), (gb, "g"), (gb / 1024, "T")):
        assert values.memory_gb(f"{number}{form.format(unit)}") == gb


@pytest.mark.parametrize("reader", SAMPLES, ids=lambda reader: reader.__name__)
@examples(20)
@given(st.data())
def test_any_value_can_be_sent_or_is_our_error(reader, data):
    text = data.draw(damaged(*SAMPLES[reader]))
    with read_or_refused(argparse.ArgumentTypeError):
        assert "Infinity" not in json.dumps(reader(text))


@pytest.mark.parametrize(
    ("reader", "text"),
    [(values.quota, "9" * 309), (values.memory_gb, "9" * 308 + "T")],
    ids=["quota", "size"],
)
def test_a_value_that_overflows_is_refused(reader, text):
    with pytest.raises(argparse.ArgumentTypeError):
        reader(text)


@examples(40)
@given(damaged("fri-mon 22:00-6:00 .10", "mon,wed 08:00-24:00 0,25"))
def test_any_tariff_band_has_a_price_or_is_our_error(text):
    with read_or_refused(TariffError):
        assert math.isfinite(bands.read(text).price_per_kwh)


@examples(40)
@given(damaged("cd a && python -m b.c --batch-size=32", "torchrun 'a b.py' -b 8; echo"))
def test_any_command_implies_a_workload(line):
    for command in (["bash", "-c", line], ["env", *line.split(" ")], ["sh", shlex.quote(line)]):
        assert 0 <= invocation_of(command).batch_size < 2**31
