"""How a run is shared out among pytest-xdist's workers: how many, what goes together, and when."""

import os
import random

import pytest

# Tests of real processes mostly wait. More workers than this would mostly take memory.
WORKERS_PER_CORE = 3
MOST_WORKERS = 8
# A worker takes a whole file, since a file's tests share processes. These folders' files do too.
UNDIVIDED = ("tests/sessions/",)
# A file goes by the first entry that it starts with. The longest come first, then the others that
# wait. Those that only compute are short, and so keep every core busy to the end.
ORDER = (
    "tests/faults/test_cluster.py",
    "tests/faults/test_embedded.py",
    "tests/end_to_end/test_main_job.py",
    "tests/sessions/",
    "tests/faults/",
    "tests/end_to_end/",
    "tests/client/cli/",
    "tests/browser/",
    "tests/installation/",
    "tests/containers/",
    "tests/slurm/",
    "tests/agent/",
    "tests/planning/",
    "tests/simulation/",
    "tests/web/",
)
# These check real speeds and times, which needs a quiet machine, so one worker runs them.
LAST = (
    "tests/real_programs/",
    "tests/agent/measure/test_measured_speed.py::test_the_example_",
    "tests/faults/test_node_faults.py::test_a_clock_that_jumps_",
)


def pytest_xdist_auto_num_workers(config):
    """Each worker collects every test, which a run of a few would not repay."""
    if config.args_source != config.ArgsSource.TESTPATHS or config.option.keyword:
        return 0
    return min(WORKERS_PER_CORE * (os.cpu_count() or 1), MOST_WORKERS)


def pytest_xdist_setupnodes():
    """Workers must collect the same names, and some names hold sets."""
    os.environ.setdefault("PYTHONHASHSEED", str(random.randrange(1, 2**32)))


def pytest_configure(config):
    if hasattr(config, "workerinput"):
        del os.environ["PYTHONHASHSEED"]  # the processes that tests start have seeds of their own
        # GOGH's own workers lower their priority, and would starve beside the other tests.
        os.nice(19)


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(items):
    items.sort(key=_turn)
    for item in items:
        if not item.get_closest_marker("xdist_group"):
            folder = next(filter(item.nodeid.startswith, UNDIVIDED), None)
            group = "last" if item.nodeid.startswith(LAST) else folder
            item.add_marker(pytest.mark.xdist_group(group or item.nodeid.partition("::")[0]))


def _turn(item):
    is_last = item.nodeid.startswith(LAST)
    is_first = (item.nodeid.startswith(start) for start in (LAST if is_last else ORDER))
    return is_last, [*is_first, True].index(True)
