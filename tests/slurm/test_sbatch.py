import contextlib
import os
import re
from datetime import datetime

import pytest

from gogh_common import sbatch
from gogh_common.sbatch import gpu_binding, times
from tests.slurm.headers import ACCEPTED, HOSTS, NOW, REFUSED, TIMES, USUAL, VARIABLES, script


@pytest.fixture(scope="module", autouse=True)
def _beside_a_file_of_hosts(tmp_path_factory):
    folder = tmp_path_factory.mktemp("hosts")
    (folder / "hosts.txt").write_text(HOSTS)
    (folder / "empty.txt").write_text("# none\n")
    with contextlib.chdir(folder):
        yield


def read(header, *extra, body="srun true"):
    return sbatch.read(script(header, body), extra)


def fields(directives):
    return {name: value for name, value in directives.request.items() if name != "environment"}


@pytest.mark.parametrize("header", ACCEPTED)
def test_a_header_is_read_as_sbatch_reads_it(header):
    assert fields(read(header)) == USUAL | ACCEPTED[header]


@pytest.mark.parametrize(("header", "variables", "typed", "expected"), VARIABLES)
def test_a_variable_beats_the_script_and_loses_to_the_command_line(
    header, variables, typed, expected
):
    assert fields(sbatch.read(script(header), typed, variables)) == USUAL | expected


def test_a_variable_is_named_in_its_error_and_makes_no_batch_script():
    with pytest.raises(sbatch.SbatchError, match="SBATCH_TIMELIMIT: --time=2h must be"):
        sbatch.read(script("-G 1"), [], {"SBATCH_TIMELIMIT": "2h"})
    assert sbatch.read("true", [], {"SBATCH_PARTITION": "gpu"}) is None


@pytest.mark.parametrize(
    ("header", "expected"),
    [
        ("-w a,b,c -N 1", {"nodelist": "a,b,c"}),
        ("-w a,b -N 1-4 -G 8", {"nodelist": "a,b", "gpus": 8, "max_nodes": 2}),
        ("--reservation=course", {"constraint": "course"}),
        ("-C a|b --reservation=r -M east,west", {"constraint": "a|b&r&(east|west)"}),
        ("--clusters=gogh", {}),
        ("--gres=gpu:1,gpumem:48g", {"gpus": 1, "gpu_memory_gb": 44.64}),
        ("-n 2 --tres-per-task=cpu=3,gres/gpu:h1=2", {"cpus": 6, "gpus": 4, "gpu_types": ["h1"]}),
        ("--gpus=0 --mem-per-gpu=1G", {"gpus": 0}),
        ("-N 2 -n 2 -m cyclic", {"min_nodes": 2, "max_nodes": 2}),
    ],
)
def test_a_header_is_read_as_newer_releases_and_sites_mean_it(header, expected):
    directives = read(header)
    assert (fields(directives), directives.warnings) == (USUAL | expected, [])


@pytest.mark.parametrize("header", ["--tmp=50G", "--gres=gpu:1,lscratch:50", "--gres=nvme:51200"])
def test_the_node_is_told_how_much_scratch_space_the_job_needs(header):
    assert read(header).request["environment"]["GOGH_MIN_SCRATCH_MB"] == "51200"
    assert read(header, "--gpus=2").request["environment"]["GOGH_MIN_SCRATCH_MB"] == "51200"


def at(text):
    return datetime.fromisoformat(text).astimezone()


@pytest.mark.parametrize("text", TIMES)
def test_a_time_is_the_next_that_fits_it(text):
    assert times.moment(text, now=at(NOW)) == at(TIMES[text])


@pytest.mark.parametrize(
    ("text", "meant"),
    [("9:00", "2026-03-10T09:00"), ("1120", "2025-11-20"), ("now-2days", "2026-03-08T14:30:20")],
)
def test_a_time_for_accounting_looks_back(text, meant):
    assert times.moment(text, past=True, now=at(NOW)) == at(meant)


@pytest.mark.parametrize("text", ["", "02/30", "13:00pm", "now+" + "9" * 30, "uts" + "9" * 30])
def test_a_time_that_does_not_exist_is_refused(text):
    with pytest.raises(ValueError, match="must be a time such as"):
        times.moment(text)


def test_begin_is_sent_with_its_time_zone():
    begin = read("--begin=2033-01-20T12:34").request["begin"]
    assert datetime.fromisoformat(begin) == at("2033-01-20T12:34")


@pytest.mark.parametrize(
    ("binding", "gpus", "seen"),
    [
        ("closest", 4, [[0, 1, 2, 3]]),
        ("verbose,closest", 4, [[0, 1], [2, 3]]),
        ("closest", 2, [[0], [0], [1], [1]]),
        ("closest", 0, [[], []]),
        ("single:2", 2, [[0], [0], [1], [1]]),
        ("per_task:2", 4, [[0, 1], [2, 3]]),
        ("map_gpu:1*2,0", 2, [[1], [1], [0], [1]]),
    ],
)
def test_each_task_sees_the_gpus_that_it_is_bound_to(binding, gpus, seen):
    tasks = len(seen)
    assert [gpu_binding.read(binding).seen_by(task, tasks, gpus) for task in range(tasks)] == seen


def test_a_binding_to_a_gpu_that_the_step_lacks_is_refused():
    with pytest.raises(ValueError, match="beyond the step's 2"):
        gpu_binding.read("map_gpu:2").seen_by(0, 1, 2)


@pytest.mark.parametrize("header", REFUSED)
def test_what_sbatch_refuses_is_refused_with_its_cause(header):
    with pytest.raises(sbatch.SbatchError, match=REFUSED[header]):
        read(header)


@pytest.mark.parametrize(
    ("header", "message"),
    [
        ("-J x\n--deadline=now+1hour", r"line 3: --deadline=now\+1hour is not supported"),
        ("-w a -N 2", "--nodelist=a names 1 of the 2 nodes"),
        ("-G 1 --gpu-bind=nearest", "must be closest, none"),
        ("-F empty.txt", "no host in it"),
        ("-N 2 --contiguous", "choose the nodes with --constraint"),
        ("-N 4 --segment=2", "choose the nodes with --constraint"),
        ("--exclusive=topo", "not parts of a network"),
        ("--cores-per-socket=8", "does not know nodes' sockets"),
        ("--gpu-freq=low", "no clocks"),
        ("--gres=gpu:1,fpga:1", "does not count 'fpga'"),
        ("--image=example/torch:1", "is not supported: use --container-image"),
        ("-i data.txt", "--input=data.txt is not supported"),
        ("--container=/bundle", "--container=/bundle is not supported"),
        ("--container-remap-root", "runs as its job's account"),
        ("-N 2 -n 4 -m cyclic", "--distribution=cyclic is not supported"),
        ("--gres=shard:1", "--gres=shard:1 is not supported"),
        ("--gres=gpu:a100:1,gpu:v100:1", "all of one type"),
        ("--gres=gpu:a100:1 --gpus=v100:1", "all of one type"),
        ("-N 2 --gpus=3", "every node of a job has the same number"),
        ("-G 1\n#SBATCH hetjob\n-G 2", "Heterogeneous jobs"),
    ],
)
def test_what_would_change_what_runs_is_refused_by_name(header, message):
    with pytest.raises(sbatch.SbatchError, match=message):
        read(header)


@pytest.mark.parametrize(
    ("header", "warning"),
    [
        ("--qos high", "line 3: --qos=high is ignored"),
        ("-L matlab", "about a Slurm site's accounts"),
        ("--mail-user=a@example.org", "your account's address"),
        ("--mail-type=END,TIME_LIMIT_90", "'TIME_LIMIT_90' of --mail-type is ignored"),
        ("--exclusive=user", "takes whole nodes and all their GPUs"),
        ("--signal=USR1", "sets no --time"),
        ("-t 1 --signal=B:USR1@90", "comes half way"),
        ("-t 9 --signal=USR1", "has no srun"),
        ("-o $HOME/log", "no shell expands it"),
        ("set -e\n-t 5", "line 4: '#SBATCH -t 5' is ignored.*first command, on line 3"),
        (" #SBATCH -t 5", "it is indented"),
        ("#PBS -l walltime=1:00:00", "only #SBATCH lines are read"),
    ],
)
def test_what_is_not_followed_is_named(header, warning):
    (only,) = read(f"--gres=gpu:1\n{header}", body="true").warnings
    assert re.search(warning, only)


def test_waiting_is_refused_unless_the_command_does_it():
    with pytest.raises(sbatch.SbatchError, match="--wait is not supported"):
        read("--wait")
    assert fields(sbatch.read(script("--wait"), heeded=["wait"])) == USUAL


def test_a_job_is_told_its_dependency():
    assert read("-d afterok:7").request["environment"]["SLURM_JOB_DEPENDENCY"] == "afterok:7"


@pytest.mark.parametrize(
    "header",
    [
        "-J x -G 1 -t 5 --signal=USR1 --begin=now --requeue -m block",
        "-p a -C b -w c -x d --exclusive --mem=0 --gpu-bind=closest",
        # What submitit and Hydra's launcher write.
        "--array=0-1%2 --cpus-per-task=1 --gpus-per-node=0 --job-name=submitit --mem=4GB --nodes=1"
        " --ntasks-per-node=1 --open-mode=append --signal=USR2@90 --time=5 --wckey=submitit"
        " --comment='a b' --constraint='' --partition=''",
    ],
)
def test_a_header_that_is_followed_whole_has_no_warning(header):
    assert read(header).warnings == []


@pytest.mark.parametrize("typed", ["--gres=none", "--gpus=0"])
def test_asking_for_no_gpu_lifts_each_of_the_scripts_ways_to_ask(typed):
    request = read("-n 2 --gpus-per-task=a100:1 --gpus-per-node=2", typed).request
    assert (request["gpus"], request.get("gpu_types"), request["cpus"]) == (0, None, 2)


def test_a_script_with_no_directive_is_no_batch_script_unless_options_say_so():
    assert read("# Not for #SBATCH\n##SBATCH -t 1") is None
    assert read("", "--time=1").request["time_limit_s"] == 60


def test_the_command_line_replaces_the_scripts_way_of_asking():
    request = read("--gres=gpu:4 --mem-per-cpu=1G -J a", "--gpus=2", "--mem", "3G", "-Jb").request
    assert (request["gpus"], request["memory_gb"], request["name"]) == (2, 3, "b")


def test_a_task_count_is_set_only_where_the_script_gives_one():
    assert "SLURM_NTASKS" not in read("--gres=gpu:4 -c 8").request["environment"]
    assert read("-N 2 --ntasks-per-node=4 -c 3 --mem=1G").request["environment"] == {
        "SLURM_NTASKS": "8",
        "SLURM_NPROCS": "8",
        "SLURM_NTASKS_PER_NODE": "4",
        "SLURM_CPUS_PER_TASK": "3",
        "SLURM_MEM_PER_NODE": "1024",
        "SLURM_SUBMIT_DIR": os.getcwd(),  # noqa: PTH109
        "SLURM_SUBMIT_HOST": os.uname().nodename,
    }


def test_export_with_a_list_passes_on_only_that(monkeypatch):
    monkeypatch.setenv("EDITOR", "ed")
    listed = read("--export=EDITOR,SEED=3")
    assert listed.clean_environment
    assert listed.request["environment"].items() >= {("EDITOR", "ed"), ("SEED", "3")}
    assert not read("--export=ALL,SEED=3").clean_environment


def test_a_relative_directory_starts_where_the_job_is_submitted(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert read("-D runs").request["directory"] == str(tmp_path / "runs")
