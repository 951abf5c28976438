"""A real agent runs jobs through the real Apptainer."""

import json
import os
import shutil
import subprocess

import pytest

from gogh_agent.store import containers
from gogh_common.protocol import (
    Checkpointing,
    Outcome,
    SaveOutcome,
    Script,
    Signal,
    SignalTarget,
    Stdin,
)
from gogh_common.shells import START_SHELL
from tests.agent.stand_in import Cluster
from tests.agent.unix_accounts import unix_site
from tests.support.images import apptainer
from tests.support.stack import BIN

AWKWARD = "$(touch ran) `id` \\u000A 'a' \"b\"\n$HOME "
WITH_PYTHON = ["/usr:/usr:ro"]
# It counts its signals, and then needs a file of the image that it has not read before.
LISTENER = """
trap 'echo heard; heard=1' {signal}; echo ready
until [ "$heard" ]; do read -t 0.05 <> <(:); done
read -t {saving_s} <> <(:); greet; {then}
"""


@pytest.fixture(scope="module")
def node(tmp_path_factory):
    cluster = Cluster(tmp_path_factory.mktemp("node"))
    cluster.command += ["--apptainer", apptainer()]
    cluster.environment["LD_LIBRARY_PATH"] = "/the/agents/libraries"
    with cluster.running():
        yield cluster


def said(node, command, **options):
    attempt = node.run(command, **options)
    assert attempt.ending.exit_code == 0, (attempt.ending, node.log(attempt.key))
    return node.log(attempt.key)


def listener(signal, saving_s=0.2, then=""):
    return ["bash", "-c", LISTENER.format(signal=signal, saving_s=saving_s, then=then)]


def test_the_node_reports_its_runtime_and_the_doctor_tries_it(node):
    assert node.server.reports[-1].container_runtime.startswith("Apptainer 1.")
    doctor = [BIN / "gogh-agent", "doctor", "--no-gpus", "--json", "--apptainer", apptainer()]
    checks = json.loads(subprocess.check_output(doctor))["checks"]
    [text] = [check["text"] for check in checks if check["check"] == "containers"]
    assert text.endswith(("starts them", "`chmod 666 /dev/fuse`"))


@pytest.mark.parametrize("form", ["sandbox", "sif", "sqsh"])
def test_a_job_has_the_images_software_and_its_own_variables(node, images, tmp_path, form):
    given = {"AWKWARD": AWKWARD, "EMPTY": "", "COLOUR": "mine", "APPTAINERENV_OLD": "way"}
    options = {"image": str(getattr(images, form)), "directory": str(tmp_path), "gpus": [1]}
    log = said(node, "greet && exec env -0", environment=given, **options)
    greeting, _, listing = log.partition("\n")
    seen = dict(entry.split("=", 1) for entry in listing.split("\0")[:-1])
    assert greeting == "hello from the image"
    assert [seen[name] for name in ("AWKWARD", "EMPTY", "COLOUR", "OLD")] == [*given.values()]
    assert seen["PATH"].startswith("/opt/tools:")
    assert seen["PYTHONPATH"].endswith("/opt/lib")
    assert "agents" not in seen.get("LD_LIBRARY_PATH", "")
    assert (seen["PWD"], seen["PYTHONNOUSERSITE"], seen["GOGH_GPUS"]) == (str(tmp_path), "1", "1")
    assert seen["CUDA_VISIBLE_DEVICES"] == "1"
    assert list(tmp_path.iterdir()) == []

    named = {"PATH": "/mine:/bin", "PYTHONPATH": "src", "LD_LIBRARY_PATH": "/libs"}
    command = 'echo "$COLOUR" $PATH ${PYTHONPATH%%:*} ${LD_LIBRARY_PATH%%:*}'
    assert said(node, command, environment=named, **options) == "the image's /mine:/bin src /libs\n"


def test_a_job_on_an_nvidia_node_gets_the_drivers_libraries(images, tmp_path, monkeypatch):
    """There is no driver here, so Apptainer is given a library to add as `--nv` would."""
    monkeypatch.setattr(containers, "_NVIDIA_DRIVER", os.devnull)
    container = containers.Container(str(images.sqsh), [], [])
    (tmp_path / "libcuda.so.1").touch()
    variables = {"GOGH_APPTAINER": apptainer(), "APPTAINER_CONTAINLIBS": f"{tmp_path}/libcuda.so.1"}
    assert "--nv" not in container.around(["true"], variables, "/")[0]
    listing = ["sh", "-c", "echo $LD_LIBRARY_PATH/libcuda*"]
    command, environment = container.around(
        listing, {**variables, "CUDA_VISIBLE_DEVICES": "0"}, "/"
    )
    assert "--nv" in command
    assert b"/.singularity.d/libs/libcuda.so.1" in subprocess.check_output(command, env=environment)


def test_mounts_may_be_relative_or_read_only(node, images, tmp_path):
    work = tmp_path / 'a, "folder": x'
    (work / "data").mkdir(parents=True)
    (work / "data/file").write_text("the data\n")
    options = {"directory": str(work), "mounts": ["data:/in:ro", f"{tmp_path}:/out"]}
    command = "cat /in/file; touch /in/new 2>/dev/null || touch /out/new"
    image = os.path.relpath(images.sif, work)
    assert said(node, command, image=image, **options) == "the data\n"
    assert (tmp_path / "new").exists()


@pytest.mark.parametrize(
    ("command", "code"), [("exit 7", 7), ("exit 255", 255), ("kill -9 $$", 137)]
)
def test_the_exit_code_is_the_programs(node, images, command, code):
    ending = node.run(command, image=str(images.sif)).ending
    assert (ending.outcome, ending.exit_code) == (Outcome.EXITED, code)


def test_running_out_of_memory_is_named(node, images):
    options = {"image": str(images.sandbox), "mounts": WITH_PYTHON}
    error = "raise RuntimeError('CUDA out of memory. Tried to allocate 2.00 GiB')"
    assert node.run(["python3", "-c", error], **options).ending.outcome == Outcome.GPU_OUT_OF_MEMORY
    greedy = ["python3", "-c", "import time; held = b'x' * 300_000_000; time.sleep(60)"]
    assert node.run(greedy, memory_limit_gb=0.1, **options).ending.outcome == Outcome.OUT_OF_MEMORY


def test_what_keeps_a_container_from_starting_is_named(node, images, tmp_path):
    def reason(command="true", **options):
        ending = node.run([command], directory=str(tmp_path), **options).ending
        assert ending.outcome == Outcome.COULD_NOT_START
        return ending.detail

    (tmp_path / "text.sif").write_text("no image")
    sif = str(images.sif)
    assert reason(image="gone.sif") == f"the image {tmp_path}/gone.sif does not exist"
    assert reason(image="ubuntu").endswith("An image in a registry begins with docker://")
    assert "image format not recognized" in reason(image="text.sif")
    assert reason(image=sif, mounts=["/gone"]) == "the mount's source /gone does not exist"
    assert reason("ls", image=sif) == "the program ls was not found in the image"


def test_an_image_is_pulled_once_and_a_failed_pull_says_why(node, images, tmp_path):
    options = {"environment": {"APPTAINER_CACHEDIR": str(tmp_path), "APPTAINER_NO_HTTPS": "1"}}
    with images.registry() as (address, asked):
        for _ in range(2):
            asked.clear()
            log = said(node, ["greet"], image=f"docker://{address}/lab/box:1", **options)
            assert log.endswith("hello from the image\n")
        assert not [path for path in asked if "blobs" in path]
        missing = f"docker://{address}/lab/box:2"
        ending = node.run(["greet"], image=missing, **options).ending
    assert ending.outcome == Outcome.COULD_NOT_START
    assert ending.detail.startswith(f"the image {missing} could not be pulled: ")
    assert ending.detail.endswith("manifest unknown")


@pytest.mark.parametrize("below_a_shell", [False, True])
def test_term_reaches_the_program_once_and_its_files_stay(node, images, below_a_shell):
    command = listener("TERM", saving_s=1.5 if below_a_shell else 0.2)
    command = ["sh", "-c", '"$@"; echo went on', "shell"] * below_a_shell + command
    key = node.submit(command, image=str(images.sif), stop_grace_s=100)
    node.first_line(key)
    node.cancel(key)
    assert node.finished(key).ending.exit_code == (143 if below_a_shell else 0)
    assert node.log(key) == "ready\nheard\nhello from the image\n"


@pytest.mark.parametrize(
    ("name", "to"), [("USR1", SignalTarget.ALL), ("URG", SignalTarget.COMMAND)]
)
def test_a_warning_reaches_the_program_once(node, images, name, to):
    key = node.submit(listener(name), image=str(images.sif))
    node.first_line(key)
    node.change(key, signals=[Signal(name, to)])
    assert node.finished(key).ending.exit_code == 0
    assert node.log(key) == "ready\nheard\nhello from the image\n"


def test_a_step_in_a_container_gets_the_warning_for_steps(node, images):
    command = ["srun", f"--container-image={images.sif}", *listener("URG")]
    key = node.submit(["sh", "-c", '"$@"', "script", *command], slurm=True)
    node.first_line(key)
    node.change(key, signals=[Signal("URG", SignalTarget.STEPS)])
    assert node.finished(key).ending.exit_code == 0
    assert node.log(key) == "ready\nheard\nhello from the image\n"


def test_a_job_saves_on_its_checkpoint_signal(node, images, tmp_path):
    command = listener("USR2", then='echo weights > "$GOGH_CHECKPOINT_DIR/state"; exit 85')
    command = ["sh", "-c", '"$@"; echo went on', "shell", *command]
    checkpointing = Checkpointing(str(tmp_path / "saved"), "USR2")
    key = node.submit(command, image=str(images.sif), checkpointing=checkpointing)
    node.first_line(key)
    node.change(key, vacate=True)
    assert node.finished(key).ending.save == SaveOutcome.SAVED
    assert node.log(key).endswith("heard\nhello from the image\n")
    assert (tmp_path / "saved/state").read_text() == "weights\n"


def test_a_shell_prompts_in_the_image_and_ends_when_it_is_cancelled(node, images):
    options = {"image": str(images.sif), "stdin": Stdin.TERMINAL, "stop_grace_s": 100}
    key = node.submit(START_SHELL, **options)
    node.wait(lambda: "Apptainer> " in node.log(key), "a prompt")
    node.cancel(key)
    assert node.finished(key).ending.exit_code == 128 + 1


def test_ctrl_z_does_not_leave_the_container_hanging(node, images):
    command = "trap '' TSTP; kill -TSTP 0; sleep 0.3; echo done"
    assert said(node, command, image=str(images.sif), stdin=Stdin.TERMINAL).strip() == "done"


def test_roots_agent_runs_the_container_as_the_jobs_account(images):
    training = (
        "import os, time, gogh_client\n"
        "for folder in ('.', os.environ['TMPDIR'], os.environ['GOGH_CHECKPOINT_DIR']):\n"
        "    open(folder + '/made', 'w').close()\n"
        "import module; print(os.getuid(), os.path.exists('/opt/tools'))\n"
        "for _ in gogh_client.track(range(30), total=30): time.sleep(0.04)\n"
    )
    with unix_site() as site:
        ada, work, code = site.add_account(), site.team_folder(), site.team_folder()
        shutil.copytree(site.library / "gogh_client", code / "gogh_client")
        (code / "module.py").touch()
        (code / "train.py").write_text(training)
        cluster = Cluster(site.folder)
        cluster.command += ["--apptainer", apptainer()]
        cluster.spawn_options = {"cwd": site.library}
        options = {"user": ada.pw_name, "image": str(images.sif), "mounts": WITH_PYTHON}
        # Otherwise Apptainer's own mount of /tmp would show these folders.
        options["environment"] = {"APPTAINER_NO_MOUNT": "tmp"}
        with cluster.running() as node:
            attempt = node.run(
                ["python", code / "train.py"],
                directory=str(work),
                script=Script(str(code / "train.py"), training),
                checkpointing=Checkpointing(str(site.team_folder())),
                **options,
            )
            assert node.log(attempt.key) == f"{ada.pw_uid} True\n"
            assert (work / "made").stat().st_uid == ada.pw_uid
            assert (attempt.work_done, attempt.speed_source) == (30, "hook")
            assert [each.command for each in attempt.programs] == [["python3", f"{code}/train.py"]]
            step = said(node, "srun greet; echo $HOME $PWD", slurm=True, job_id=9, **options)
        assert step == f"hello from the image\n{ada.pw_dir} {ada.pw_dir}/gogh-jobs/9\n"
