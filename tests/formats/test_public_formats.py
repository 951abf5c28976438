import io
import json
from dataclasses import replace

import pytest

from scheduler.catalog import Observation, Setting, Source, Workload
from scheduler.errors import InputError
from scheduler.formats.catalog_files import read_catalog, write_catalog
from scheduler.formats.traces import TraceJob, read_trace
from tests.support.needs import dataset

LM, A3C = Workload("LM", 5), Workload("A3C")
LM_KEY, A3C_KEY = "('LM (batch size 5)', 1)", "('A3C', 1)"
ZEUS = (
    "dataset,network,batch_size,optimizer,power_limit,time_per_epoch,average_power\n"
    "pets,tinynet,64,adam,150,20,141.5\n"
)
ZEUS_ROW = Observation(
    Setting(Workload("pets/tinynet/adam", 64), "a40", power_limit_w=150), 0.05, "epochs", 141.5
)


@pytest.fixture
def file_of(tmp_path):
    def write(content, name="data.txt"):
        path = tmp_path / name
        path.write_text(content if isinstance(content, str) else json.dumps(content), "utf-8")
        return path

    return write


def export(rows, format, **options):
    stream = io.StringIO()
    left_out = write_catalog(rows, stream, format, **options)
    return stream.getvalue(), left_out


def test_gavel_gives_one_row_per_job_and_setting_and_keeps_zeros(file_of):
    one_gpu = {LM_KEY: {"null": 4, A3C_KEY: [2, 3]}, A3C_KEY: {"null": 0, LM_KEY: [3, 2]}}
    document = {"V100": one_gpu, "v100_unconsolidated": {**one_gpu, "('A3C', 2)": {"null": 7}}}
    assert read_catalog(file_of(document)) == [
        Observation(Setting(LM, "v100"), 4),
        Observation(Setting(LM, "v100", partner=A3C), 2),
        Observation(Setting(A3C, "v100", partner=LM), 3),
        Observation(Setting(A3C, "v100"), 0),
        Observation(Setting(A3C, "v100", gpus=2, spread=True), 7),
    ]


@pytest.mark.parametrize(
    ("document", "problem"),
    [
        ('{"v100": ', "line 1: not valid JSON"),
        ('{"v100": {}, "v100": {}}', "is there twice"),
        ("[" * 100_000, "nested too deeply"),
        ([{"v100": 1}], "an object of GPU types"),
        ({"v100": {"LM": {"null": 1}}}, "a job is written as"),
        ({"v100": {LM_KEY: {"null": -1}}}, "at v100, .*LM.*not a finite number"),
        ({"v100": {LM_KEY: {"null": float("nan")}}}, "not a finite number"),
        ({"v100": {LM_KEY: {A3C_KEY: 3}}}, "own speed, partner's speed"),
        ({"v100": {LM_KEY: {"('A3C', 2)": [1, 1]}}}, "same number of GPUs"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_bad_gavel_json_is_refused_with_the_place(file_of, document, problem):
    with pytest.raises(InputError, match=problem):
        read_catalog(file_of(document))


def test_a_gavel_export_counts_the_rows_that_it_cannot_hold(file_of):
    kept = Observation(Setting(Workload('it\'s a \\ "net"'), "v100"), 4)
    superseded = replace(kept, throughput=3)
    half_a_pair = Observation(Setting(LM, "v100", partner=A3C), 2)
    text, left_out = export([superseded, kept, half_a_pair, ZEUS_ROW], "gavel")
    assert (read_catalog(file_of(text)), left_out) == ([kept], 3)


def test_zeus_is_read_in_epochs_with_the_type_from_its_name(file_of):
    assert read_catalog(file_of(ZEUS, "summary_power_A40.csv")) == [ZEUS_ROW]


def test_a_renamed_zeus_file_needs_to_be_told_its_type(file_of):
    with pytest.raises(InputError, match="summary_power_TYPE"):
        read_catalog(file_of(ZEUS))
    assert read_catalog(file_of(ZEUS), gpu_type="A40") == [ZEUS_ROW]


def test_an_epoch_cannot_take_no_time(file_of):
    with pytest.raises(InputError, match="row 2: time_per_epoch must be above 0"):
        read_catalog(file_of(ZEUS.replace(",20,", ",0,")), gpu_type="a40")


def test_a_zeus_export_holds_several_types_and_counts_what_it_leaves_out(file_of):
    rows = [ZEUS_ROW, replace(ZEUS_ROW, setting=replace(ZEUS_ROW.setting, gpu_type="p100"))]
    text, left_out = export([*rows, Observation(Setting(LM, "v100"), 4)], "zeus")
    assert (read_catalog(file_of(text)), left_out) == (rows, 1)


@pytest.mark.parametrize(
    ("format", "row"), [("zeus", ZEUS_ROW), ("gavel", Observation(Setting(LM, "v100"), 4))]
)
def test_formats_without_a_label_never_hold_simulated_rows(format, row):
    measured = [replace(row, source=Source.MEASURED)]
    assert export(measured, format)[1] == 0
    assert export(measured, format, simulated=True)[1] == 1


def test_an_unknown_export_format_is_refused():
    with pytest.raises(InputError, match="csv, gavel, zeus"):
        export([], "xlsx")


def test_gavels_own_file_is_read_whole_and_written_back_whole(file_of):
    rows = read_catalog(dataset("gavel/simulation_throughputs.json"))
    assert sum(row.setting.gpus == 1 and row.throughput > 0 for row in rows) == 1959
    text, left_out = export(rows, "gavel")
    assert left_out == 0
    assert set(read_catalog(file_of(text))) == set(rows)


def test_zeus_has_38_configurations_on_all_four_gpus():
    workloads = [
        {row.setting.workload for row in read_catalog(dataset(f"zeus/summary_power_{name}.csv"))}
        for name in ("a40", "v100", "p100", "rtx6000")
    ]
    assert len(set.intersection(*workloads)) == 38


@pytest.mark.parametrize(
    "text",
    [
        "LM (batch size 5)\tpython lm.py\t--steps\t1\t900\t12.500000\t2\n",
        "LM (batch size 5)\tpython lm.py\tlm\t--steps\t1\t900\t2\t1\t-1.0\t12.5\n",
        "\ufeffMy trace\r\n\r\nLM (batch size 5);python lm.py;--steps;1;900;12,5;2;\r\n",
    ],
)
def test_a_trace_is_read_with_seven_or_ten_fields(file_of, text):
    assert read_trace(file_of(text)) == [TraceJob(12.5, LM, 2, 900)]


@pytest.mark.parametrize(
    ("row", "problem"),
    [
        ("A3C\tpython a.py\t-n\t1\t900\t5", "row 2: has 6 fields"),
        ("A3C\tpython a.py\t-n\t1\t900\t-5\t1", "row 2: arrival '-5' is negative"),
        ("A3C\tpython a.py\t-n\t1\t900\t5\t0", "row 2: GPUs must be above 0"),
        ("Total\t\t\t1\t900\t5\t1", "row 2: has no command"),
    ],
)
def test_a_bad_trace_row_is_named(file_of, row, problem):
    with pytest.raises(InputError, match=problem):
        read_trace(file_of(f"A3C\tpython a.py\t-n\t1\t900\t0\t1\n{row}\n"))


def test_gavels_own_trace_is_read_whole():
    path = dataset("gavel/traces/ed69ec.trace")
    jobs = read_trace(path)
    assert len(jobs) == len(path.read_text().splitlines())
    assert {job.gpus for job in jobs} == {1}
