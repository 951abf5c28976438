"""Catalogs, traces, accounting and price lists: what another writer wrote is read back, and any
other file is read or refused."""

import csv
import io
import json
import math
from datetime import datetime, timedelta
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from scheduler.catalog import Observation, Setting, Workload
from scheduler.errors import InputError
from scheduler.formats import numbers, sacct
from scheduler.formats.catalog_files import parse_catalog
from scheduler.formats.prices import parse_prices
from scheduler.formats.text_files import text_of
from scheduler.formats.traces import TraceJob, parse_jobs
from scheduler.hardware import find_spec, parse_cluster, type_named
from tests.properties.inputs import damaged, examples, read_or_refused

PATH = Path("summary_power_v100.csv")
CATALOG = """\
model,batch_size,gpu_type,throughput,gpus,spread,partner_model,partner_batch_size,power_w,source
LM,20,v100,31.5,1,false,,,180 W,measured
"A,3C",,k80,"1,222.25",2,true,LM,20,,
"""
GAVEL = """{"v100": {"('LM (batch size 20)', 1)": {"null": 64.7, "('A3C', 1)": [40.1, 5]}}}"""
ZEUS = """\
dataset;network;batch_size;optimizer;power_limit;time_per_epoch;average_power
squad;bert;8;adamw;100;901,5;99,25
"""
TRACE = """\
arrival_s,model,batch_size,gpus,work,min_throughput,deadline_s,user,priority
0.5,LM,20,2,500000,40,14400,ada,-5
"""
GAVEL_TRACE = "LM (batch size 20)\tpython a.py\t-n\t1\t900\t0.5\t1\nA3C\tb\t-n\t1\t9\t3\t2\n"
ACCOUNTING = """\
JobID|JobName|Submit|Start|End|Elapsed|Timelimit|TimelimitRaw|AllocTRES
12_3|a|2026-03-01T14:00:00|Unknown|None|1-01:00:00|10:00|10|cpu=4,gres/gpu=2,gres/gpu:a100=2
13|b|1772373600|1772373600|1772373660|01:00|UNLIMITED||gres/gpu=1
"""
PRICES = (
    'GPU,Price (EUR),gpus_per_server,server_price,cpus,RAM\nt4,"1,800",4,6500,32,256\nTotal,1800\n',
    "gpu_type;price;currency;available\nv100;1.299,- €;EUR;6\nk80;899,50\n",
    "gpu_type\tprice\nh100\t$2.49/h\nt4\t$0.526/h\n\t3.016\n",
)

names = st.text("abcXYZ019-_. ,;|'\"éß", max_size=8).map(lambda middle: f"x{middle}x")
workloads = st.builds(Workload, names, st.integers(0, 4096))
# In 64ths, so that six decimals write them exactly.
amounts = st.integers(1, 10**9).map(lambda count: count / 64)


@st.composite
def spreadsheets(draw):
    """A function that saves rows as some spreadsheet program in some country would."""
    delimiter, marks = draw(st.sampled_from([(",", ",."), (";", ".,"), (";", " ,"), ("\t", "'.")]))
    grouping = draw(st.sampled_from(["", ","]))
    encoding = draw(st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "cp1252"]))
    line_end = draw(st.sampled_from(["\n", "\r\n", "\r"]))
    quoting = draw(st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]))
    above = draw(st.sampled_from([[], [["Runs of March"], []]]))

    def written(value):
        if isinstance(value, float):
            return format(value, f"{grouping}.6f").translate(str.maketrans(",.", marks))
        return value

    def save(header, rows):
        stream = io.StringIO()
        writer = csv.writer(stream, delimiter=delimiter, lineterminator=line_end, quoting=quoting)
        writer.writerows([*above, header.split(), *(map(written, row) for row in rows)])
        return text_of(PATH, stream.getvalue().encode(encoding))

    return save


def rows_of(*columns):
    return st.lists(st.tuples(*columns), min_size=1, max_size=3)


@examples(25)
@given(spreadsheets(), rows_of(workloads, amounts, amounts))
def test_a_catalog_from_a_spreadsheet_is_read_exactly(save, rows):
    cells = [(one.model, one.batch_size, "V100", speed, watts) for one, speed, watts in rows]
    assert parse_catalog(PATH, save("Model Batch_Size GPU-type Throughput Power(W)", cells)) == [
        Observation(Setting(one, "v100"), speed, power_w=watts) for one, speed, watts in rows
    ]


@examples(25)
@given(spreadsheets(), rows_of(names, amounts, amounts))
def test_a_zeus_summary_from_a_spreadsheet_is_read_exactly(save, rows):
    header = "dataset network batch_size optimizer power_limit time_per_epoch average_power"
    cells = [("set", name, 8, "sgd", 150, epoch_s, watts) for name, epoch_s, watts in rows]
    read = parse_catalog(PATH, save(header, cells))
    assert [(row.setting.workload.model, row.throughput, row.power_w) for row in read] == [
        (f"set/{name}/sgd", 1 / epoch_s, watts) for name, epoch_s, watts in rows
    ]


@examples(25)
@given(spreadsheets(), rows_of(amounts, workloads, st.integers(1, 64), amounts))
def test_a_trace_from_a_spreadsheet_is_read_exactly(save, rows):
    cells = [(at_s, one.model, one.batch_size, gpus, work) for at_s, one, gpus, work in rows]
    text = save("arrival_s model batch_size gpus work", cells)
    assert parse_jobs(PATH, text) == [TraceJob(*row) for row in rows]


def gavel_name(workload):
    return workload.model + (f" (batch size {workload.batch_size})" * bool(workload.batch_size))


@examples(25)
@given(st.dictionaries(st.tuples(workloads, st.integers(1, 8)), amounts, min_size=1, max_size=3))
def test_gavels_keys_are_read_as_python_wrote_them(speeds):
    jobs = {repr((gavel_name(one), gpus)): {"null": speed} for (one, gpus), speed in speeds.items()}
    assert parse_catalog(PATH, json.dumps({"k80": jobs})) == [
        Observation(Setting(one, "k80", gpus), speed) for (one, gpus), speed in speeds.items()
    ]


@examples(25)
@given(rows_of(amounts, workloads, st.integers(1, 64), st.integers(1, 10**9)), st.booleans())
def test_a_gavel_trace_is_read_in_either_layout(rows, is_short):
    layout = "{name}\tpython a.py\t-n\t1\t{steps}\t{at_s:f}\t{gpus}\n"
    if not is_short:
        layout = "{name}\tpython a.py\tcode\t-n\t1\t{steps}\t{gpus}\t1\t-1.000000\t{at_s:f}\n"
    text = "".join(
        layout.format(name=gavel_name(one), steps=steps, at_s=at_s, gpus=gpus)
        for at_s, one, gpus, steps in rows
    )
    assert parse_jobs(PATH, text) == [TraceJob(*row) for row in rows]


@examples(25)
@given(
    rows_of(names, st.integers(0, 10**7), st.integers(1, 10**7), st.integers(1, 64)),
    st.permutations(["JobID", "JobName", "Submit", "Elapsed", "AllocTRES"]),
    st.sampled_from(["\n", "|\n"]),
)
def test_accounting_is_read_in_any_order_of_columns(rows, columns, line_end):
    lines = ["|".join(columns)]
    for number, (name, at_s, elapsed_s, gpus) in enumerate(rows):
        days, rest_s = divmod(elapsed_s, 86400)
        clock = (datetime.min + timedelta(seconds=rest_s)).time()  # noqa: DTZ901
        cells = {
            "JobName": name,
            "Submit": (datetime(2026, 1, 1) + timedelta(seconds=at_s)).isoformat(),  # noqa: DTZ001
            "Elapsed": f"{days}-{clock}".removeprefix("0-"),
            "AllocTRES": f"cpu=4,gres/gpu:a100={gpus},gres/gpu={gpus},mem=8G",
        }
        for job_id in (f"{number}", f"{number}.batch"):
            lines.append("|".join(cells.get(column, job_id) for column in columns))
    first_s = min(row[1] for row in rows)
    assert parse_jobs(PATH, line_end.join([*lines, ""])).jobs == [
        sacct.SlurmJob(str(number), name, "", at_s - first_s, elapsed_s, gpus, "a100")
        for number, (name, at_s, elapsed_s, gpus) in enumerate(rows)
    ]


@examples(40)
@given(st.floats(0, allow_infinity=False), st.sampled_from(["{!r}", "{:.17e}", "{:,.330f}"]))
def test_a_number_is_read_back_with_either_decimal_mark(value, form):
    text = form.format(value)
    assert numbers.parse_number(text, ".") == value
    assert numbers.parse_number(text.translate(str.maketrans(",.", ".,")), ",") == value


def file_of(text):
    return text_of(PATH, text.encode(errors="surrogateescape"))


def is_sound(*figures):
    return all(0 <= figure < math.inf for figure in figures if figure is not None)


@pytest.mark.parametrize("sample", [CATALOG, GAVEL, ZEUS], ids=["csv", "gavel", "zeus"])
@examples(40)
@given(st.data())
def test_a_damaged_catalog_gives_sound_rows_or_our_error(sample, data):
    text = data.draw(damaged(sample, words=["null", "true", "NaN", "[]", "{}", "\\ud800", "\\n"]))
    with read_or_refused(InputError):
        for row in parse_catalog(PATH, file_of(text)):
            assert is_sound(row.throughput, row.power_w, row.setting.power_limit_w)
            assert row.setting.gpus >= 1
            assert row.setting.workload.model.encode()


@pytest.mark.parametrize("sample", [TRACE, GAVEL_TRACE, ACCOUNTING], ids=["csv", "gavel", "sacct"])
@examples(40)
@given(st.data())
def test_a_damaged_trace_gives_sound_jobs_or_our_error(sample, data):
    text = data.draw(damaged(sample, words=["JobID", "0001-01-01", "9999-12-31T23:59-23:00"]))
    with read_or_refused(InputError):
        read = parse_jobs(PATH, file_of(text))
        for job in getattr(read, "jobs", read):
            assert is_sound(job.arrival_s, job.time_limit_s)
            assert 1 <= job.gpus < 2**31
            assert "\x1b" not in job.user


@examples(60)
@given(damaged(*PRICES, words=["€", "USD", "/h", "1.599", "1,599", "price", "Total", "İDR"]))
def test_a_damaged_price_list_gives_sound_offers_or_our_error(text):
    with read_or_refused(InputError):
        for offer in parse_prices(PATH, file_of(text)).offers:
            assert is_sound(offer.price, offer.server_price, offer.memory_gb)
            assert offer.price or offer.server_price


@examples(30)
@given(st.sampled_from([b"", b"\xff\xfe", b"\xef\xbb\xbf", b"a\0b\0"]), st.binary(max_size=40))
def test_any_bytes_are_text_with_line_feeds_or_our_error(start, rest):
    with read_or_refused(InputError):
        assert not {"\r", "\0", "\ufeff"} & set(text_of(PATH, start + rest))


@examples(40)
@given(damaged("50,000", "€50.000,00", "1.5M", "$2.49/h", "1.299,-"))
def test_a_typed_budget_is_sound_or_our_error(text):
    with read_or_refused(numbers.NumberError):
        assert is_sound(numbers.parse_money(text))


@examples(40)
@given(damaged("v100=4,k80=4", "NVIDIA A100 80GB PCIe=2"))
def test_a_typed_cluster_has_counts_and_names_or_is_our_error(text):
    with read_or_refused(InputError):
        for name, count in parse_cluster(text).items():
            assert count >= 1
            assert type_named(name, ["v100"]) or not find_spec(name)
