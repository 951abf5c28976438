"""Batch scripts on one node or two, started as a node's supervisor starts them."""

import contextlib
import os
import signal
import socket
import subprocess
import sys
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import pytest

from gogh_agent import slurm
from gogh_agent.attempts import distributed
from gogh_agent.slurm import link
from gogh_agent.system import network, processes
from gogh_common import sbatch
from gogh_common.protocol import ArrayTask, Assignment, Gang
from tests.slurm.headers import script
from tests.slurm.steps import HEADER, STEPS
from tests.support.waiting import wait_for

ADDRESSES = ["127.0.0.1", "127.0.0.2"]
SECRET = "known to this job alone"
ONE_NODE = "--gres=gpu:2"


class Job:
    def __init__(
        self,
        folder,
        header,
        body,
        *,
        interpreter=("bash",),
        devices=None,
        hostnames=(),
        held=0,
        **fields,
    ):
        self.folder = folder
        text = script(header, body)
        (folder / "job.sh").write_text(text)
        request = sbatch.read(text).request
        nodes, self.port = request["min_nodes"], network.free_port([])
        self.parts = []
        gpus = held or request.get("gpus", nodes) // nodes
        for rank in range(nodes):
            gang = Gang(rank, nodes, ADDRESSES[0], self.port, True, ADDRESSES, SECRET, [*hostnames])
            assignment = Assignment(
                *("key", 7, [*interpreter, "job.sh"], ["uuid"] * gpus, 4),
                environment=request["environment"],
                gang=gang if nodes > 1 else None,
                **fields,
            )
            environment = {
                "PATH": os.defpath,
                "CUDA_VISIBLE_DEVICES": devices[rank] if devices else "0,1",
                **assignment.environment,
                **distributed.in_gang(assignment),
                **slurm.variables(assignment, "host"),
            }
            with (folder / f"out{rank}").open("w") as out, (folder / f"err{rank}").open("w") as err:
                part = subprocess.Popen(
                    slurm.wrap(assignment.command),
                    cwd=folder,
                    env=environment,
                    stdin=subprocess.DEVNULL,
                    stdout=out,
                    stderr=err,
                )
            self.parts.append(part)

    def finish(self, *codes):
        ended = [part.wait(60) for part in self.parts]
        self.errors = (self.folder / "err0").read_text()
        assert ended == [*codes, 0, 0][: len(ended)], self.errors
        return (self.folder / "out0").read_text().splitlines()

    def wait_until(self, *names):
        wait_for(lambda: all((self.folder / name).exists() for name in names), names)

    def everyone(self):
        pids = [part.pid for part in self.parts if part.poll() is None]
        return [*map(processes.identify, pids), *processes.descendants(pids, processes.everyone())]


@pytest.fixture
def start(tmp_path):
    jobs = []

    def start_job(header, body, **fields):
        jobs.append(Job(tmp_path, header, body, **fields))
        return jobs[-1]

    yield start_job
    for job in jobs:
        for process in job.everyone():
            processes.send(process, signal.SIGKILL)
        for part in job.parts:
            part.wait()


@pytest.mark.parametrize("name", STEPS)
def test_a_step_does_what_it_does_in_slurm(start, name):
    body, expected = STEPS[name]
    assert sorted(start(HEADER, body).finish()) == sorted(expected)


def test_a_script_has_slurms_variables_and_no_task_count_that_it_did_not_ask_for(start):
    job = start(ONE_NODE, "env", name="sweep", restarts=1, array=ArrayTask(5, 3, 4, 1, 4))
    variables = dict(line.split("=", 1) for line in job.finish())
    expected = {
        "SLURM_JOB_ID": "7",
        "SLURM_JOB_NAME": "sweep",
        "SLURM_JOB_NODELIST": "host",
        "SLURM_NNODES": "1",
        "SLURM_PROCID": "0",
        "SLURM_CPUS_ON_NODE": "4",
        "SLURM_GPUS_ON_NODE": "2",
        "SLURM_ARRAY_JOB_ID": "5",
        "SLURM_ARRAY_TASK_ID": "3",
        "SLURM_RESTART_COUNT": "1",
        "SLURM_NTASKS": None,
        "LC_CTYPE": None,
    }
    assert {name: variables.get(name) for name in expected} == expected


def test_the_script_runs_once_has_the_master_port_and_gives_the_exit_code(start):
    bind = "import os, socket; socket.socket().bind(('', int(os.environ['MASTER_PORT'])))"
    job = start(HEADER, f'{sys.executable} -S -c "{bind}" && echo bound >> ran; env; exit 5')
    printed = "\n".join(job.finish(5, 0))
    assert (job.folder / "ran").read_text() == "bound\n"
    assert SECRET not in printed
    assert "WORLD_SIZE" not in printed


def test_a_task_has_its_own_nodes_values_unless_the_script_changed_them(start):
    body = "export NNODES=9; srun -n2 sh -c 'echo $NODE_RANK $NNODES $CUDA_VISIBLE_DEVICES'"
    assert sorted(start(HEADER, body, devices=["0,1", "5,7"]).finish()) == ["0 9 0,1", "1 9 5,7"]


def test_tasks_that_are_counted_by_the_gpu_each_see_their_own(start):
    show = "sh -c 'echo $SLURM_PROCID:$CUDA_VISIBLE_DEVICES'"
    body = f"srun {show} | sort | xargs; srun -n1 --gpu-bind=none {show}"
    assert start("--gpus=2 --ntasks-per-gpu=2", body).finish() == ["0:0 1:0 2:1 3:1", "0:0,1"]


def test_steps_take_turns_when_the_job_has_too_little_for_all(start):
    step = "srun sh -c 'mkdir busy; sleep 0.5; rmdir busy && echo alone'"
    job = start("--gres=gpu:1", f"{step} & {step} & wait")
    assert job.finish() == ["alone", "alone"]
    assert "mkdir" not in job.errors


def test_lines_of_tasks_stay_whole_and_errors_stay_apart(start):
    task = "yes $SLURM_PROCID-abcdefghijklmnopqrstuvwxyz | head -20000; echo trouble >&2"
    job = start(HEADER, f"srun sh -c '{task}'")
    assert Counter(job.finish()) == {f"{n}-abcdefghijklmnopqrstuvwxyz": 20000 for n in range(4)}
    assert job.errors == "trouble\n" * 4


def test_a_signal_to_everybody_is_heard_once_by_each_task(start, tmp_path):
    (tmp_path / "task.py").write_text(
        "import os, signal\n"
        "signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGUSR1])\n"
        "open(os.environ['SLURM_PROCID'] + '.up', 'w')\n"
        "signal.sigwait([signal.SIGUSR1])\n"
        "print('twice' if signal.sigtimedwait([signal.SIGUSR1], 0.5) else 'once')\n"
    )
    job = start(HEADER, f"trap : USR1; srun -n2 {sys.executable} -S task.py")
    job.wait_until("0.up", "1.up")
    everyone = job.everyone()
    assert sum(slurm.is_task(process.pid) for process in everyone) == 2
    for process in everyone:
        processes.send(process, signal.SIGUSR1)
    assert job.finish() == ["once", "once"]


def test_closest_gives_each_task_a_gpu_of_its_own_unless_the_step_says_otherwise(start):
    show = "sh -c 'echo $SLURM_PROCID $CUDA_VISIBLE_DEVICES'"
    body = f"srun {show} | sort; srun -n1 {show}; srun --gpu-bind=none {show} | sort"
    job = start("-n 2 --gres=gpu:2 --gpu-bind=closest", body)
    assert (job.finish(), job.errors) == (["0 0", "1 1", "0 0,1", "0 0,1", "1 0,1"], "")


@pytest.mark.parametrize(("option", "seen"), [("--mem=0", "0 1"), ("--exclusive", "0,1 2")])
def test_a_script_sees_all_the_gpus_of_a_whole_node_only_if_it_is_exclusive(start, option, seen):
    show = "echo $CUDA_VISIBLE_DEVICES $SLURM_GPUS_ON_NODE"
    job = start(f"--gres=gpu:1 {option}", f"{show}; srun sh -c '{show}'", held=2)
    assert job.finish() == [seen, seen]


def test_the_steps_of_an_exclusive_job_share_all_the_cores_of_its_node(start):
    step = "srun -n1 -c2 sh -c 'touch $SLURM_STEP_ID; until [ -e 0 -a -e 1 ]; do sleep .05; done'"
    job = start("--exclusive", f"{step} & {step}; wait")
    assert (job.finish(), job.errors) == ([], "")


def test_a_job_with_no_gpu_has_steps_and_submitits_make_no_noise(start):
    options = "--unbuffered --output %j_%t.out --error %j_%t.err -vv --cpu-bind none -p a -C b"
    body = f"srun {options} sh -c 'echo ${{CUDA_VISIBLE_DEVICES}}none'; cat 7_*.out"
    job = start("--gpus-per-node=0 --ntasks-per-node=2", body, devices=[""])
    assert (job.finish(), job.errors) == (["none", "none"], "")


def test_a_warning_to_srun_spares_its_tasks_children(start, tmp_path):
    (tmp_path / "task.sh").write_text(
        "sleep 100 & trap 'kill $!; wait $!; echo $?; exit' USR1; touch up; wait"
    )
    body = "srun bash task.sh & until [ -e up ]; do sleep 0.05; done; kill -USR1 $!; wait"
    assert start(ONE_NODE, body).finish() == [str(128 + signal.SIGTERM)]


def test_nothing_of_a_step_outlives_its_srun(start):
    job = start(
        HEADER,
        "srun -n2 sh -c 'setsid sleep 100 & touch $SLURM_PROCID.up; sleep 100' &\n"
        "until [ -e go ]; do sleep 0.05; done; kill -9 $!\n"
        "until [ -e end ]; do sleep 0.05; done",
    )
    job.wait_until("0.up", "1.up")
    in_step = [
        one for one in job.everyone() if processes.was_started_with(one.pid, "SLURM_STEP_ID", "0")
    ]
    assert len(in_step) >= 4
    (job.folder / "go").touch()
    wait_for(lambda: not any(map(processes.is_alive, in_step)), "the tasks to end")
    (job.folder / "end").touch()
    job.finish()


def test_a_node_is_listed_by_a_name_that_works_and_is_found_by_its_name_or_address(start):
    body = """echo $SLURM_JOB_NODELIST $SLURMD_NODENAME $MASTER_ADDR
        for node in $MASTER_ADDR localhost 127.0.0.2 127.0.0.9; do
            srun -N1 -n1 -w $node sh -c 'echo $SLURMD_NODENAME $SLURM_NODELIST'
        done"""
    # The second stands for a name that leads to another network, and needs no name server.
    job, nodes = start(HEADER, body, hostnames=["localhost", "127.0.0.9"]), "localhost,127.0.0.2"
    assert job.finish() == [
        f"{nodes} localhost 127.0.0.1",
        *[f"localhost {nodes}"] * 2,
        *[f"127.0.0.2 {nodes}"] * 2,
    ]


def test_a_step_fails_when_one_of_its_nodes_is_lost(start):
    job = start(HEADER, "srun -n2 sh -c 'touch $SLURM_PROCID.up; exec sleep 100'")
    job.wait_until("0.up", "1.up")
    second = job.parts[1]
    for process in processes.oldest_first(second.pid, processes.everyone()):
        processes.send(process, signal.SIGKILL)
    job.finish(128 + signal.SIGTERM)
    assert "Lost the tasks on 127.0.0.2" in job.errors


def test_only_a_caller_with_the_secret_is_heard_and_a_silent_one_delays_nobody():
    heard = []
    with link.listen("127.0.0.1", 0) as listener, ThreadPoolExecutor() as pool:
        address = listener.getsockname()
        with (
            socket.create_connection(address),
            contextlib.closing(link.callers(listener, SECRET, 0.01)) as callers,
        ):
            calls = [pool.submit(link.connect, *address, secret) for secret in ("another", SECRET)]
            while not all(call.done() for call in calls):
                heard += filter(None, [next(callers)])
    assert isinstance(calls[0].exception(), ConnectionError)
    (called,) = heard
    with called.connection, calls[1].result().connection:
        calls[1].result().send({"rank": 1}, b"data")
        assert called.receive() == ({"rank": 1}, b"data")


def test_what_srun_and_scontrol_do_not_support_is_named(start):
    job = start(
        ONE_NODE,
        "srun --mpi=pmix echo ran; srun --container-save=x echo ran; srun -N2 echo ran\n"
        "srun --gpus=3 echo ran; scontrol suspend 7; srun --cpu-bind=cores --mpi=none echo fine",
    )
    assert job.finish() == ["fine"]
    for named in (
        "srun: error: --mpi=pmix is not supported",
        "--container-save=x is not supported: an image is read-only",
        "needs 2 nodes, and can have 1",
        "needs 3 GPUs a node, and the job has 2",
        "scontrol: error: 'suspend' is not supported",
        "srun: warning: --cpu-bind=cores is ignored",
    ):
        assert named in job.errors


def test_a_heterogeneous_step_is_refused_and_not_run_as_its_first_part(start):
    job = start(ONE_NODE, "srun -n1 echo server : -n1 echo client")
    assert job.finish(1) == []
    assert "heterogeneous step" in job.errors


def test_a_login_shell_finds_this_srun(start):
    job = start(ONE_NODE, "srun printenv SLURM_NTASKS", interpreter=("bash", "-l"))
    assert job.finish()[-1] == "1"


def test_a_login_shell_finds_it_beside_a_start_up_file_of_the_jobs_own(start, tmp_path):
    (tmp_path / "modules").write_text("module() { echo loaded; }")
    header = f"{ONE_NODE} --export=ALL,BASH_ENV={tmp_path}/modules"
    job = start(header, "module; srun printenv BASH_ENV", interpreter=("bash", "-l"))
    assert job.finish()[-2:] == ["loaded", f"{tmp_path}/modules"]
