"""The samples have the layouts that Slurm 22.05 prints, and the long one that of later releases."""

from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gogh_common.hostlist import compress
from scheduler.errors import InputError
from scheduler.formats.sinfo import parse_sinfo
from scheduler.formats.sinfo_table import COMMAND

DEFAULT = """\
PARTITION   AVAIL  TIMELIMIT  NODES  STATE NODELIST
gpu*           up 14-00:00:0      1  drain g03
gpu*           up 14-00:00:0      3   idle g[01-02],old
interactive    up      30:00      2   idle c1,g01
empty          up    1:00:00      0    n/a\x20
cpu          down   infinite      1   idle c1
"""
LONG = """\
Mon Mar 02 09:00:00 2026
PARTITION   AVAIL  TIMELIMIT   JOB_SIZE ROOT OVERSUBS     GROUPS  NODES       STATE RESERVATION NODELIST
gpu*           up 14-00:00:0 1-infinite   no       NO        all      1    reserved      course g03
gpu*           up 14-00:00:0 1-infinite   no       NO        all      3        idle             g[01-02],old
interactive    up      30:00 1-infinite   no       NO      staff      2        idle             c1,g01
empty          up    1:00:00 1-infinite   no       NO        all      0         n/a
cpu          down   infinite 1-infinite   no       NO        all      1        idle             c1
"""  # noqa: E501
ROWS = [
    ("PARTITION", "NODELIST", "TIMELIMIT", "AVAIL_FEATURES", "GRES"),
    ("gpu*", "g[01-02]", "14-00:00:00", "V100,ib,rack=1", "gpu:tesla:4(S:0,1),mps:400"),
    ("gpu*", "g03", "14-00:00:00", "ib", "gpu:ampere:2(S:0),gpu:titan:no_consume:2"),
    ("gpu*", "old", "14-00:00:00", "(null)", "gpu:2"),
    ("interactive", "c1", "30:00", "(null)", "(null)"),
    ("interactive", "g01", "30:00", "V100,ib,rack=1", "gpu:tesla:4(S:0-1)"),
    ("empty", "", "1:00:00", "(null)", "(null)"),
    ("cpu", "c1", "infinite", "(null)", "(null)"),
]
PARTITIONS = {
    "gpu": ("g[01-03],old", True, 14 * 86400),
    "interactive": ("c1,g01", False, 1800),
    "empty": ("", False, 3600),
    "cpu": ("c1", False, None),
}
BY_NODE = """\
NODELIST   NODES   PARTITION       STATE CPUS    S:C:T MEMORY TMP_DISK WEIGHT AVAIL_FE REASON
c1             1 interactive        idle 32     2:16:1 190000        0      1   (null) none
g01            1        gpu*     drained 32     2:16:1 190000        0      1  {} a bad fan
"""


def printed(layout):
    return "".join(layout.format(*row) + "\n" for row in ROWS)


def read(text):
    return parse_sinfo(Path("sinfo.txt"), text)


def partitions(site):
    return {
        name: (compress(each.nodes), each.is_default, each.max_time_s)
        for name, each in site.partitions.items()
    }


@pytest.mark.parametrize("text", [DEFAULT, LONG, f"user@login:~$ sinfo\n{DEFAULT}\n{DEFAULT}"])
def test_sinfos_own_tables_give_the_partitions(text):
    site = read(text)
    assert partitions(site) == PARTITIONS
    assert site.partitions["cpu"].state == "down"
    assert site.partitions["interactive"].groups == ("staff" if text is LONG else "")
    assert not site.nodes_with_features_told


@pytest.mark.parametrize(
    "layout",
    [
        *("{}|{}|{}|{}|{}", "{} {} {} {} {}", "{}\t{}\t{}\t{}\t{}", '{},"{}",{},"{}","{}"'),
        *(
            "{4} |{1} |{0} |{0} |{2}|{3}|",
            "{:20} {:20} {:12} {:25} {:50}",
            "{0:>20} {1:>20} {2} {3} {4}",
        ),
        *("{:20}{:20}{:20}{:20}{:50}", "\x1b[1m{}\x1b[0m;{};{};{};{}"),
    ],
)
def test_any_format_with_a_header_gives_the_same_site(layout):
    site = read(printed(layout))
    assert partitions(site) == PARTITIONS
    features = {name: compress(nodes) for name, nodes in site.features.items()}
    assert features == {"v100": "g[01-02]", "ib": "g[01-03]", "rack=1": "g[01-02]"}
    assert site.nicknames == {"tesla": {"g01", "g02"}}
    assert site.unclear_nicknames == {"ampere", "titan"}


def test_the_long_list_of_nodes_is_read_if_its_features_fit():
    site = read(BY_NODE.format("v100,ib"))
    assert partitions(site) == {"interactive": ("c1", False, None), "gpu": ("g01", True, None)}
    assert not site.partitions["gpu"].has_time
    assert site.features == {"v100": {"g01"}, "ib": {"g01"}}


@pytest.mark.parametrize(
    ("text", "problem"),
    [
        (BY_NODE.format("v100,vol"), "line 3: AVAIL_FEATURES 'v100,vol' fills its column"),
        (printed("{:10.10} {:20} {} {} {}"), "line 5: PARTITION 'interactiv' fills its column"),
        (printed("{:20} {:20} {} {:>12.12} {}"), "AVAIL_FEATURES 'V100,ib,rack' fills"),
        (printed("{}|{}|{}|{}|{:9.9}"), "line 2: GRES 'gpu:tesla' fills"),
        (printed("{0:20}{1:20}{4:20.20}{2:20}"), r"GRES 'gpu:tesla:4\(S:0,1\),m' fills"),
        (printed("{}|{}|{:5.5}|{}|{}"), "TIMELIMIT '14-00' fills"),
        (printed("{},{},{},{},{}"), "line 2: has 9 values under 5 headings"),
        (DEFAULT.replace("g[01-02],old", "g[01-02]"), "NODES is 3, but NODELIST names 2"),
        (DEFAULT.replace("g[01-02],old", "g[01-0"), r"'g\[01-0' is no list of nodes"),
        (DEFAULT.replace("30:00", " soon"), "TIMELIMIT 'soon' is not"),
        (DEFAULT.partition("\n")[2], "has no header"),
        (DEFAULT.partition("\n")[0], "names no node"),
        ('{\n  "meta": {},\n  "sinfo": []\n}', "is JSON or YAML, as from `sinfo --json`"),
        (f"CLUSTER: a\n{DEFAULT}\nCLUSTER: b\n{DEFAULT}", "several clusters"),
    ],
)
def test_what_cannot_be_trusted_is_refused_with_the_command_to_use(text, problem):
    with pytest.raises(InputError, match=problem) as refusal:
        read(text)
    assert COMMAND in str(refusal.value)


@settings(max_examples=60, deadline=None, derandomize=True, database=None)
@given(st.sampled_from([DEFAULT, LONG, BY_NODE, printed("{}|{}|{}|{}|{}")]), st.data())
def test_damaged_output_is_read_or_refused(text, data):
    start = data.draw(st.integers(0, len(text)))
    end = start + data.draw(st.integers(0, 12))
    try:
        assert read(
            text[:start] + data.draw(st.text('|," \n[]-:*9²', max_size=4)) + text[end:]
        ).nodes
    except InputError as refusal:
        assert str(refusal).startswith("sinfo.txt")
