import csv
import io
from pathlib import Path

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from scheduler.catalog import Observation, Setting, Source, Workload
from scheduler.errors import InputError
from scheduler.formats.catalog_csv import (
    parse_catalog_csv,
    read_queries,
    write_answers,
    write_catalog_csv,
)
from scheduler.formats.catalog_files import read_catalog, write_catalog

HEADER = "model,batch_size,gpu_type,throughput"
CLEAN = f"{HEADER},power_w\nCafé net,1024,v100,1234.5,180.25\nLM,,k80,0.125,\n"
CLEAN_ROWS = [
    Observation(Setting(Workload("Café net", 1024), "v100"), 1234.5, power_w=180.25),
    Observation(Setting(Workload("LM"), "k80"), 0.125),
]
SEMICOLONS = CLEAN.replace(",", ";").replace(".", ",")
SAVED_AS = {
    "plain": CLEAN.encode(),
    "bom and crlf": CLEAN.replace("\n", "\r\n").encode("utf-8-sig"),
    "old mac line ends": CLEAN.replace("\n", "\r").encode(),
    "utf-16 with tabs": CLEAN.replace(",", "\t").encode("utf-16"),
    "utf-32": CLEAN.encode("utf-32"),
    "windows code page": CLEAN.encode("cp1252"),
    "two exports joined": CLEAN.replace("LM", f"\ufeff{HEADER},power_w\nLM").encode("utf-8-sig"),
    "semicolons and decimal commas": SEMICOLONS.encode(),
    "points between thousands": SEMICOLONS.replace("1024", "1.024").replace("123", "1.23").encode(),
    "commas between thousands": CLEAN.replace("1234.5", '"1,234.5"').encode(),
    "separator line": f"sep=;\n{SEMICOLONS}".encode(),
    "title, comment and empty rows": f"Speeds, May\n,,,,\n{CLEAN}\n# checked\n,,,,\n".encode(),
    "padding and capitals": CLEAN.replace(",", " , ").replace("v100", "V100").encode(),
    "spelt-out header": CLEAN.replace("batch_size", "Batch Size").replace("r_w", "r (W)").encode(),
    "units and N/A": CLEAN.replace("180.25", "180.25 W").replace("125,", "125,N/A").encode(),
    "a column of notes": CLEAN.replace("power_w", "power_w,notes").encode(),
    "no-break spaces": CLEAN.replace(" ", "\xa0").replace("1234", "1\xa0234").encode(),
    "markdown fence": f"```csv\n{CLEAN}```\n".encode(),
}


@pytest.fixture
def read(tmp_path):
    def read_content(content):
        path = tmp_path / "speeds.csv"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return read_catalog(path)

    return read_content


def exported(rows, **options):
    stream = io.StringIO()
    assert write_catalog(rows, stream, "csv", **options) == 0
    return stream.getvalue()


@pytest.mark.parametrize("form", SAVED_AS)
def test_a_file_gives_the_same_rows_however_it_was_saved(read, form):
    assert read(SAVED_AS[form]) == CLEAN_ROWS


@pytest.mark.parametrize(
    ("row", "problem"),
    [
        ("LM,20,v100,NaN", "throughput 'NaN' is not a number"),
        ("LM,20,v100,inf", "throughput 'inf' is not a number"),
        ("LM,20,v100,1e999", "throughput '1e999' is too large"),
        ("LM,20,v100,-3", "throughput '-3' is negative"),
        ("LM,20,v100,", "throughput is empty"),
        ("LM,2.5,v100,3", "batch_size '2.5' is not a whole number"),
        ("LM,2147483648,v100,3", "is above 2147483647"),
        (",20,v100,3", "model is empty"),
        ("m" * 201 + ",20,v100,3", "longer than 200 characters"),
        ("L\x1bM,20,v100,3", "control character"),
        ("LM,20,v100,31,5", "'5' is beyond the header's 4 columns"),
        ('LM,20,v100,"1,234"', "could be 1.234 or 1234: write 1.2340 or 1234"),
        ('"LM,20,v100,3\nLM,40,v100,2', "a quotation mark is never closed"),
    ],
)
def test_a_bad_row_is_named_in_one_line_with_its_cause(read, row, problem):
    with pytest.raises(InputError) as raised:
        read(f"{HEADER}\n\n{row}\n")
    assert "speeds.csv, row 3: " in str(raised.value)
    assert problem in str(raised.value)
    assert "\n" not in str(raised.value)


@pytest.mark.parametrize(
    "content",
    [
        HEADER.replace(",", ";") + "\nLM;20;v100;7.176\n",
        f'{HEADER}\nLM,20,v100,7.176\nLM,40,v100,"31,5"\n',
    ],
)
def test_a_point_is_not_guessed_at_where_it_could_separate_thousands(read, content):
    with pytest.raises(InputError, match=r"row 2: throughput '7\.176' could be 7\.176 or 7176"):
        read(content)


@pytest.mark.parametrize(
    ("first_line", "speed"),
    [("decimal=point", 7.176), ("decimal=comma", 7176), ('"Decimal = Comma";;;', 7176)],
)
def test_a_file_may_state_its_decimal_mark(read, first_line, speed):
    table = HEADER.replace(",", ";") + "\nLM;20;v100;7.176\n"
    with pytest.raises(InputError, match="the line decimal=point or decimal=comma"):
        read(table)
    assert [row.throughput for row in read(f"{first_line}\n{table}")] == [speed]


@pytest.mark.parametrize("encoding", ["utf-16-le", "utf-16-be"])
def test_utf_16_with_no_mark_is_refused_with_the_remedy(read, encoding):
    with pytest.raises(InputError, match="is not readable text: save it as UTF-8"):
        read(CLEAN.encode(encoding))


@pytest.mark.parametrize(
    ("content", "problem"),
    [
        (b"", "is empty"),
        (b"PK\x03\x04\x14\x00", "save the sheet as CSV"),
        (b"\x7fELF\x02\x01\x00\x00", "not readable text"),
        (b"just some words\n", "is not Gavel JSON, Zeus CSV or Catalog CSV"),
        (b"model,batch_size,gpu_type\n", "no column named throughput"),
        (f"{HEADER},Model\n", "model is there twice"),
        (f"{HEADER},partner_modle\n", "rename it to partner_model"),
        (f"{HEADER},partner_batch_size\nLM,20,v100,3,64\n", "partner_model is empty"),
        (f"{HEADER},spread\nLM,20,v100,3,maybe\n", "must be true or false"),
        (f"{HEADER},gpus\nLM,20,v100,3,0\n", "gpus must be above 0"),
    ],
)
def test_a_bad_file_is_refused_with_the_cause(read, content, problem):
    with pytest.raises(InputError, match=problem):
        read(content)


def test_a_missing_file_is_an_input_error(tmp_path):
    with pytest.raises(InputError, match="cannot be read"):
        read_catalog(tmp_path / "absent.csv")


@pytest.mark.parametrize(
    ("source", "simulated", "label"),
    [(Source.MEASURED, True, "simulated"), (Source.P2, False, "estimated")],
)
def test_simulated_and_estimated_rows_cannot_come_back_as_measurements(
    read, source, simulated, label
):
    row = Observation(Setting(Workload("LM"), "v100"), 3.0, source=source)
    with pytest.raises(InputError, match=f"row 2: its figures are {label}"):
        read(exported([row], simulated=simulated))


def test_imported_rows_stay_imported_on_a_simulated_site(read):
    assert read(exported(CLEAN_ROWS, simulated=True)) == CLEAN_ROWS


def test_no_exported_cell_would_run_as_a_formula(read):
    setting = Setting(Workload("=1+1", scope="@team"), "+x", partner=Workload("-A1"))
    rows = [Observation(setting, 1.0, unit="=B2")]
    cells = list(csv.reader(io.StringIO(exported(rows))))[1]
    assert not [cell for cell in cells if cell.startswith(tuple("=+-@"))]
    assert read(exported(rows)) == rows


names = st.text("ab,;|\"'=+-@#\t\n é", min_size=1, max_size=6).filter(
    lambda name: name == name.strip() and name != "-"  # a lone dash is an empty cell
)
amounts = st.floats(min_value=1e-9, max_value=1e18)
workloads = st.builds(Workload, names, st.integers(0, 2**31 - 1), st.sampled_from(["", "x", "y"]))
observations = st.builds(
    Observation,
    setting=st.builds(
        Setting,
        workloads,
        gpu_type=names,
        gpus=st.integers(1, 64),
        spread=st.booleans(),
        partner=st.none() | workloads,
        power_limit_w=st.none() | amounts,
        cpus=st.none() | amounts,
        memory_gb=st.none() | amounts,
        storage_mb_s=st.none() | amounts,
    ),
    throughput=st.just(0.0) | amounts,
    unit=names,
    power_w=st.none() | amounts,
    gpu_memory_gb=st.none() | amounts,
    source=st.sampled_from([Source.IMPORTED, Source.MEASURED]),
    held_memory_gb=st.none() | amounts,
    dataset_gb=st.none() | st.just(0.0) | amounts,
    read_mb_s=st.none() | amounts,
    disk_mb_s=st.none() | st.just(0.0) | amounts,
)


@settings(deadline=None, database=None, suppress_health_check=[HealthCheck.too_slow])
@given(st.lists(observations, max_size=3))
def test_export_then_import_gives_the_same_rows(tmp_path_factory, rows):
    path = tmp_path_factory.getbasetemp() / "round-trip.csv"
    path.write_text(exported(rows), encoding="utf-8")
    assert read_catalog(path) == rows


def test_the_storage_columns_are_written_only_where_a_row_has_them(tmp_path):
    path = tmp_path / "rows.csv"
    path.write_text(
        "model,batch_size,gpu_type,throughput,Storage (MB/s),disk_mb\n"
        "a,1,v100,5,,7\n"
        "a,1,v100,4,120 MB/s,7\n"
    )
    plain, limited = read_catalog(path)
    assert (limited.setting.storage_mb_s, limited.disk_mb_s) == (120, None)
    assert exported([plain]).splitlines()[0].endswith(",source")
    assert exported([plain, limited]).splitlines()[0].endswith(",disk_mb_s")


def test_answers_keep_the_order_and_the_extra_columns_of_their_queries(tmp_path):
    path = tmp_path / "queries.csv"
    path.write_text(
        "Model;Batch size;GPU type;power_limit_w;throughput;note\n"
        "LM;20;V100;187,5;;=first\n"
        "A3C;;k80;;9;second\n"
    )
    queries = read_queries(path)
    assert [query.setting for query in queries.rows] == [
        Setting(Workload("LM", 20), "v100", power_limit_w=187.5),
        Setting(Workload("A3C"), "k80"),
    ]

    stream = io.StringIO()
    answers = [{"throughput": 2.5, "low": 2.0}, {"throughput": 4.0, "low": None}]
    write_answers(queries, ["throughput", "low"], answers, stream)
    assert stream.getvalue().splitlines() == [
        "model,batch_size,gpu_type,power_limit_w,throughput,note,low",
        "LM,20,v100,187.5,2.5,'=first,2",
        "A3C,,k80,,4,second,",
    ]


def test_variants_and_counters_travel_with_an_export():
    big, fused = Workload("t.py", 8, "lab", "model=big"), Workload("t.py", 8, "lab", "+fused @3f")
    rows = [
        Observation(Setting(big, "v100", partner=fused), 4, traffic_gb_s=310.5, sm_clock_mhz=1380),
        Observation(Setting(fused, "v100"), 620, "GB moved", source=Source.COUNTERS),
    ]
    text = io.StringIO()
    write_catalog_csv(rows, text)
    assert parse_catalog_csv(Path("export.csv"), text.getvalue()) == rows
