import pytest

from scheduler.catalog import Workload
from scheduler.errors import InputError
from scheduler.formats.traces import TraceJob, read_trace

HEADER = "arrival_s,model,batch_size,gpus,work\n"


def read(tmp_path, text):
    (tmp_path / "trace.csv").write_text(text)
    return read_trace(tmp_path / "trace.csv")


def test_a_trace_from_a_spreadsheet_keeps_its_order_and_options(tmp_path):
    text = (
        "Last week\n\nArrival (s);Model;Batch Size;GPUs;Work;min_throughput;deadline_s;user\n"
        "12,5;LM;20;2;900;1,5;4000;ana\n0;A3C;;1;30;;N/A;\n"
    )
    assert read(tmp_path, text) == [
        TraceJob(12.5, Workload("LM", 20), 2, 900, min_throughput=1.5, deadline_s=4000, user="ana"),
        TraceJob(0, Workload("A3C"), 1, 30),
    ]


def test_a_trace_may_give_time_limits_and_priorities(tmp_path):
    text = HEADER.strip() + ",time_limit_s,priority\n0,LM,20,1,5,3600,-20\n0,LM,20,1,5,,\n"
    jobs = read(tmp_path, text)
    assert [(job.time_limit_s, job.priority) for job in jobs] == [(3600, -20), (None, 0)]


def test_a_trace_may_give_commands_and_say_what_jobs_can_do(tmp_path):
    text = HEADER.strip() + ",command,reports,checkpointable\n"
    text += """0,LM,20,1,5,"python a.py --tags 'x, y'",FALSE,true\n0,LM,20,1,5,,,no\n"""
    assert [(job.command, job.reports, job.checkpointable) for job in read(tmp_path, text)] == [
        (("python", "a.py", "--tags", "x, y"), False, True),
        ((), True, False),
    ]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (HEADER, "no jobs"),
        (HEADER + "0,LM,20,1,0\n", "row 2: work must be above 0"),
        (HEADER + "0,LM,20,0,5\n", "row 2: gpus must be above 0"),
        (HEADER + "-1,LM,20,1,5\n", "row 2: arrival_s"),
        ("arrival_s,model,batch_size,gpus\n0,LM,20,1\n", "no column named work"),
        (HEADER.strip() + ",priority\n0,LM,20,1,5,101\n", "row 2: priority '101' must be"),
        (HEADER.strip() + ",command\n0,LM,20,1,5,echo 'a\n", "row 2: command .* closing quot"),
        (HEADER.strip() + ",reports\n0,LM,20,1,5,often\n", "row 2: reports 'often' must be true"),
        ("when,what\n0,LM\n", "nor is it Trace CSV"),
    ],
)
def test_a_bad_trace_is_refused_with_its_cause(tmp_path, text, message):
    with pytest.raises(InputError, match=message):
        read(tmp_path, text)
