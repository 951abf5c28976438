import shlex

import pytest

from scheduler.commands import workload_of


@pytest.mark.parametrize(
    ("line", "model", "batch_size"),
    [
        ("python train.py", "train.py", 0),
        ("python3 -u /work/runs/train.py --batch-size 64", "train.py", 64),
        ("python train.py --batch_size=128 --lr 3", "train.py", 128),
        ("python main.py -a resnet50 -b 256 /data", "main.py", 256),
        ("torchrun --nproc_per_node 2 fit.py -batch_size 16", "fit.py", 16),
        ("python -m torch.distributed.run --standalone fit.py", "fit.py", 0),
        ("python -m vision.train data.batch_size=8", "vision.train", 8),
        (
            "python run.py --per_device_eval_batch_size 4 --per_device_train_batch_size 2",
            "run.py",
            2,
        ),
        ("python run.py --test-batch-size 1000", "run.py", 0),
        ("python run.py --batch-size auto", "run.py", 0),
        ("python run.py --batch-size", "run.py", 0),
        ("bash -lc 'cd src && python train.py --bs 32'", "train.py", 32),
        ('bash -c "echo \'unclosed"', "bash", 0),
        ("/usr/bin/env bash -e /runs/job.sbatch", "job.sbatch", 0),
        ("env SEED=1 python3.12 fit", "fit", 0),
        ("python -c 'print(1)'", "python", 0),
        ("sh -c '. env.sh; cd run && (exec ./fit --bs 4)'", "fit", 4),
        ("sh -c 'echo hello'", "sh", 0),
        ("/opt/bin/trainer --batch 12", "trainer", 12),
    ],
)
def test_a_workload_is_the_script_and_its_batch_size(line, model, batch_size):
    workload = workload_of(shlex.split(line))
    assert (workload.model, workload.batch_size) == (model, batch_size)
