"""`gogh` and `sbatch` on a live server. Of its three nodes, `a` and `b` have Apptainer."""

import json
import os
from pathlib import Path

import pytest

from tests.support.images import apptainer
from tests.support.stack import EmbeddedStack

HEADER = "#!/bin/bash\n#SBATCH --nodes=2 --ntasks-per-node=2 --gres=gpu:2 --output=out\n"
TASK = (
    """bash -c 'greet $SLURM_PROCID $CUDA_VISIBLE_DEVICES $PWD "$WORD" $PYTHONPATH $(cat /in/f)'"""
)


@pytest.fixture(scope="module")
def stack(tmp_path_factory):
    home, programs = tmp_path_factory.mktemp("home"), tmp_path_factory.mktemp("programs")
    folders = os.environ["PATH"].split(":")
    without = ":".join(each for each in folders if not Path(each, "apptainer").exists())
    with EmbeddedStack(home, "--idle", "--gpus", "a100=2", environment={"PATH": without}) as live:
        live.environment["PATH"] = f"{Path(apptainer()).parent}:{without}"
        for name in ("a", "b"):
            live.add_simulated_node(name, "k80=2")
        live.environment.update(
            PATH=f"{programs}:{without}", PYTHONPATH=_and_host_path(), WORD="$x"
        )
        (programs / "greet").write_text("#!/bin/sh\necho hello from the host\n")
        (programs / "greet").chmod(0o755)
        yield live


def _and_host_path():
    return ":".join(filter(None, ["/host/packages", os.environ.get("PYTHONPATH")]))


def batch(stack, folder, script):
    (folder / "job.sh").write_text(HEADER + script)
    (folder / "f").write_text("data")
    job_id = json.loads(stack.gogh("submit", "--json", "job.sh", cwd=folder).stdout)["id"]
    state = stack.wait_for_state(job_id)["state"]
    lines = sorted((folder / "out").read_text().splitlines())
    assert state == "succeeded", lines
    return lines


def test_the_submitters_paths_stay_outside_unless_they_are_named(stack, images, tmp_path):
    command = ["sh", "-c", 'greet "$WORD" ${PYTHONPATH##*:} $VIRTUAL_ENV; exit 3']
    options = ["--image", images.sif, "--env", "VIRTUAL_ENV=/mine"]
    result = stack.gogh("run", *options, "--", *command, cwd=tmp_path, check=False)
    assert (result.returncode, result.stdout) == (3, "hello from the image $x /opt/lib /mine\n")


def test_srun_starts_each_task_in_a_container(stack, images, tmp_path):
    lines = batch(
        stack,
        tmp_path,
        "export PYTHONPATH=/code:$PYTHONPATH; greet\n"
        f"srun --gpus-per-task=1 --container-image {images.sqsh} --container-mounts=.:/in:ro \\\n"
        f"  --container-workdir=/opt {TASK.replace('$PYTHONPATH', '${PYTHONPATH/:*:/:}')}\n"
        "srun -N1 -n1 --container-image=./gone.sqsh true 2>&1 | head -1\n",
    )
    assert lines == [
        "hello from the host",
        *(f"hello from the image {n} {n % 2} /opt $x /code:/opt/lib data" for n in range(4)),
        f"srun: error: the image {tmp_path}/gone.sqsh does not exist",
    ]


def test_a_script_in_a_container_has_its_steps_there_on_every_node(stack, images, tmp_path):
    lines = batch(
        stack,
        tmp_path,
        f"#SBATCH --container-image={images.sif}\n"
        "#SBATCH --container-mounts=/usr:/usr:ro --container-mounts=./f:/in/f\n"
        f"greet $SLURM_NNODES$RANK; PYTHONPATH=/code; srun --gpus-per-task=1 {TASK}\n",
    )
    assert lines == sorted(
        [
            "hello from the image 2",
            *(f"hello from the image {n} {n % 2} {tmp_path} $x /code data" for n in range(4)),
        ]
    )
