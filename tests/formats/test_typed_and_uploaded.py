import subprocess
import sys
from pathlib import Path

import pytest

from scheduler.errors import InputError
from scheduler.formats import text_files
from scheduler.formats.catalog_files import parse_catalog, read_catalog
from scheduler.formats.numbers import NumberError, may_be_one_currency, parse_money
from scheduler.formats.text_files import text_of
from scheduler.formats.traces import parse_jobs

UPLOAD = Path("upload.csv")


@pytest.mark.parametrize(
    "text", ["50000", "50,000", "50,000.00", "€50.000,00", "€50.000", "$50 000", "50k", "0,05M"]
)
def test_a_budget_is_read_however_it_is_typed(text):
    assert parse_money(text) == 50_000


def test_a_budget_may_be_small_or_large():
    typed = ["2.5", "2,5", "$2.50/h", "1,250,000", "1.1k"]
    assert list(map(parse_money, typed)) == [2.5, 2.5, 2.5, 1_250_000, 1100]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("50.000", "could be 50 or 50000"),
        ("1,250k", "could be"),
        ("-$5", "negative"),
        ("1€599", "not a number"),
        ("inf", "not a number"),
        ("", "not a number"),
    ],
)
def test_a_doubtful_budget_is_refused(text, cause):
    with pytest.raises(NumberError, match=cause):
        parse_money(text)


def test_an_upload_is_read_as_a_file_is():
    content = "model;batch_size;gpu_type;throughput\r\nLM;20;V100;1,599E+03\r\n".encode("utf-16")
    assert [row.throughput for row in parse_catalog(UPLOAD, text_of(UPLOAD, content))] == [1599]
    with pytest.raises(InputError, match=r"upload\.csv: is not readable text.* workbook"):
        text_of(UPLOAD, b"PK\x03\x04\x14\x00")


def test_a_trace_is_told_from_slurms_accounting():
    trace = "JobID,arrival_s,model,batch_size,gpus,work\n,[s],,,,steps\n7,0,LM,20,2,5\n"
    accounting = "JobID|Submit|Elapsed|AllocTRES\n7|2026-03-01T14:00:00|01:00|gres/gpu=4\n"
    assert [job.gpus for job in parse_jobs(UPLOAD, trace)] == [2]
    assert [job.gpus for job in parse_jobs(UPLOAD, accounting).jobs] == [4]


def test_a_sign_may_stand_for_several_currencies():
    pairs = [("$", "CAD"), ("kr", "SEK"), ("€", "eur"), ("", "$"), ("$", "€"), ("US$", "CAD")]
    assert [may_be_one_currency(*pair) for pair in pairs] == [True] * 4 + [False] * 2


def test_the_chosen_decimal_mark_settles_a_trace_unless_the_file_states_its_own():
    trace = "arrival_s;model;batch_size;gpus;work\n0;LM;20;1;1.500\n"
    assert [parse_jobs(UPLOAD, trace, mark)[0].work for mark in ("point", "comma")] == [1.5, 1500]
    assert parse_jobs(UPLOAD, f"decimal=point\n{trace}", "comma")[0].work == 1.5


def test_a_file_that_cannot_fit_in_memory_is_refused_before_it_is_read(tmp_path, monkeypatch):
    with (tmp_path / "huge.csv").open("wb") as sparse:
        sparse.truncate(text_files.MOST_BYTES + 1)
    with pytest.raises(InputError, match=r"huge\.csv: is too large to read"):
        read_catalog(tmp_path / "huge.csv")
    monkeypatch.setattr(text_files, "MOST_BYTES", 2**21)
    with pytest.raises(InputError, match="too large to read"):
        read_catalog(Path("/dev/zero"))


def test_a_file_that_outgrows_a_limit_on_memory_is_named():
    program = (
        "import pathlib, resource; from scheduler.formats.catalog_files import read_catalog;"
        "resource.setrlimit(resource.RLIMIT_DATA, (2**27, 2**27));"
        "read_catalog(pathlib.Path('/dev/zero'))"
    )
    ended = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert "InputError: /dev/zero: is too large to read" in ended.stderr
