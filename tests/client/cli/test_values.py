"""What the options' values mean, and which variables a job inherits."""

from argparse import ArgumentTypeError

import pytest

from gogh_client.api import environment
from gogh_common import quantities
from gogh_common.job_options import values


@pytest.mark.parametrize(
    ("read", "text", "expected"),
    [
        (values.duration_s, "1h30m", 5400),
        (values.duration_s, "90min", 5400),
        (values.duration_s, "1.5 H", 5400),
        (values.time_limit_s, "None", values.NO_LIMIT),
        (values.grace_s, "1e2", 100),
        (values.drain_s, "0.0", 0),
        (values.whole_number, "5.0", 5),
        (values.memory_gb, "1e-5", 0.00001),
        (values.duration_s, "7d", 604_800),
        (values.duration_s, "36:00:05", 129_605),
        (values.memory_gb, "12", 12),
        (values.memory_gb, "512M", 0.5),
        (values.speed_floor, "80%", {"min_speed_share": 0.8}),
        (values.speed_floor, "12.5", {"min_throughput": 12.5}),
        (values.gpu_counts, "4", (4, None)),
        (values.gpu_counts, "2-8", (2, 8)),
        (values.deadline, "2999-03-01T14:00+02:00", "2999-03-01T12:00:00+00:00"),
        (values.moment, "2026-03-01T14:00+02:00", "2026-03-01T12:00:00+00:00"),
    ],
)
def test_a_value_is_read_in_the_apis_unit(read, text, expected):
    assert read(text) == expected


@pytest.mark.parametrize(
    ("read", "text", "fix"),
    [
        (values.duration_s, "30", "30s, 30m or 30h"),
        (values.duration_s, "10:30", "10:30:00 or 0:10:30"),
        (values.duration_s, "0s", "above 0"),
        (values.memory_gb, "-1", "500M"),
        (values.speed_floor, "120%", "up to 100%"),
        (values.speed_floor, "nan", "above 0"),
        (values.gpu_counts, "8-2", "write 2-8"),
        (values.gpu_counts, "2..8", "such as 2-8"),
        (values.deadline, "18:00:00", "ambiguous"),
        (values.deadline, "2001-03-01T14:00", "has passed"),
        (values.variables, "GOGH_CHECKPOINT_DIR=/data", "--checkpoint-dir"),
        (values.variables, "NAME", "NAME=VALUE"),
    ],
)
def test_an_unclear_value_is_refused_with_the_fix(read, text, fix):
    with pytest.raises(ArgumentTypeError, match=fix):
        read(text)


@pytest.mark.parametrize("length_s", [0.5, 59, 90, 3600, 5400, 90_000])
def test_a_duration_is_read_back_as_it_is_typed_and_as_it_is_shown(length_s):
    assert values.duration_s(values.typed_duration(length_s)) == length_s
    assert values.duration_s(quantities.duration(length_s)) == length_s


def test_a_job_inherits_the_users_variables_and_none_of_the_servers():
    own = {"PATH": "/venv/bin", "DATABASE_URL": "postgres://"}
    others = {"GOGH_TOKEN": "secret", "OMP_NUM_THREADS": "64", "SHLVL": "2", "RAW": "\udcff"}
    assert environment.inherited({**own, **others}) == own
    assert environment.inherited({**own, "GOGH_SECRET_KEY": "key"}) == {"PATH": "/venv/bin"}
