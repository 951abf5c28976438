"""`gogh-server simulate` on a truth and a trace that are given as rows."""

import io
import json

import pytest
from django.core.management import call_command

TRUTH_HEADER = "model,batch_size,gpu_type,throughput,power_w,power_limit_w,partner_model\n"
TRACE_HEADER = "arrival_s,model,batch_size,gpus,work,min_throughput,deadline_s\n"
ONE_TYPE = "a,,V100,10,200,,\n"


@pytest.fixture
def simulate(tmp_path):
    def run(cluster, truth, trace, *options):
        (tmp_path / "truth.csv").write_text(TRUTH_HEADER + truth)
        (tmp_path / "trace.csv").write_text(TRACE_HEADER + trace)
        files = ["--truth", tmp_path / "truth.csv", "--trace", tmp_path / "trace.csv"]
        out = io.StringIO()
        call_command("simulate", "--cluster", cluster, *map(str, [*files, *options]), stdout=out)
        return json.loads(out.getvalue()) if "--json" in options else out.getvalue()

    return run
