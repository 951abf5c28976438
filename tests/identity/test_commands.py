import shlex

import pytest

from scheduler.identity.invocations import invocation_of
from scheduler.identity.registry import Registry


def labels(*lines, directory="/lab", files=None):
    registry = Registry()
    return [registry.label(invocation_of(shlex.split(line), directory, files)) for line in lines]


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
        ("./fit -m resnet --plugin extra.py", "fit", 0),
        ("/venv/bin/python /venv/bin/yolo train batch=16", "yolo", 16),
        ("uv run --frozen yolo train batch=16", "yolo", 16),
        ("bash -eo pipefail run.sh", "run.sh", 0),
    ],
)
def test_a_workload_is_the_script_and_its_batch_size(line, model, batch_size):
    (workload,) = labels(line)
    assert (workload.model, workload.batch_size) == (model, batch_size)


def test_every_way_to_launch_a_program_gives_one_workload():
    ways = [
        "python x.py",
        "/venv/bin/python3.12 -u -X faulthandler /lab/x.py",
        "python -m x",
        "python -um x",
        "./x.py",
        "uv run x.py",
        "uv run --python python3.12 --with rich python -m x",
        "conda run -n vision --no-capture-output python x.py",
        "torchrun --standalone --nproc-per-node 4 x.py",
        "torchrun --nnodes=1 -m x",
        "/venv/bin/python /venv/bin/torchrun x.py",
        "python -m torch.distributed.launch x.py --local-rank=0",
        "accelerate launch --config_file fsdp.yaml x.py",
        "deepspeed --num_gpus=2 x.py --local_rank=1",
        "srun -m block timeout 2h env A=1 python src/../x.py",
        "apptainer exec --nv torch.sif python x.py",
    ]
    lines = [f"{way} --model big -b 8" for way in ways]
    lines.append("bash -c 'cd /; cd lab && A=1 python x.py --model big -b 8 2>&1 | tee log'")
    lines.append("sh -c 'python prepare.py && python x.py model=big batch_size=8 > out.txt'")
    assert {str(label) for label in labels(*lines)} == {"x.py model=big (batch size 8)"}


def test_a_module_and_its_file_are_one_program_whichever_came_first():
    assert len(set(labels("python -m vision.train", "python vision/train.py"))) == 1
    assert len(set(labels("python vision/train.py", "python -m vision.train"))) == 1


@pytest.mark.parametrize(
    "words",
    [
        "--seed 7",
        "--lr=3e-4 --weight-decay 0.1 --epochs 90",
        "--learning_rate 1 --num_train_epochs 3 --max_steps 100 --warmup_steps 5",
        "--output_dir /runs/7 --overwrite_output_dir --logging_steps 10 --report_to none",
        "--run-name a --name b --exp_name c --wandb --wandb-project d --tag e",
        "--out runs/1 --outdir x --save-dir y --logdir z -o w --work-dir v --checkpoint-dir u",
        "optimizer.lr=0.1 model.dropout=0.2 +trainer.max_epochs=3 hydra.run.dir=o logger.name=a",
        "SOLVER.BASE_LR 0.01 OUTPUT_DIR out/3",
        "--alpha 0.25 --betas 0.9 0.99",
        "--hf-token abc --api_key def --per_device_eval_batch_size 8",
        "--resume runs/3/last.pt --master-port 29501",
    ],
)
def test_a_seed_a_rate_a_name_or_a_folder_is_the_same_workload(words):
    plain, varied = labels("python t.py --model big", f"python t.py --model big {words}")
    assert varied == plain


@pytest.mark.parametrize(
    ("one", "other"),
    [
        ("--model small", "--model big"),
        ("model=small", "model=big"),
        ("model.name=small", "model.name=big"),
        ("--model_name_or_path a/bert", "--model_name_or_path b/bert"),
        ("--verbose resnet18", "--verbose resnet50"),
        ("--lr 0.1 cifar", "--lr 0.1 imagenet"),
        ("", "--amp"),
        ("", "--gradient_checkpointing"),
        ("--gradient_accumulation_steps 1", "--gradient_accumulation_steps 8"),
        ("--output-dim 10", "--output-dim 1000"),
        ("--max_new_tokens 16", "--max_new_tokens 512"),
        ("--width-mult 0.5", "--width-mult 1.5"),
        ("--input 3 224 224", "--input 3 448 448"),
        ("--config conf/a/train.yaml", "--config conf/b/train.yaml"),
        ("--config bs1024.yaml", "--config bs16384.yaml"),
        ("experiment=vit", "experiment=resnet"),
        ("--frobnicate 2", "--frobnicate 3"),
        ("--prompt 'a (b)'", "--prompt 'a (c)'"),
    ],
)
def test_any_other_argument_tells_workloads_apart(one, other):
    first, second = labels(f"python t.py {one}", f"python t.py {other}")
    assert first != second
    assert first.model == second.model == "t.py"


def test_a_script_in_another_place_is_another_workload():
    here, there = labels("python train.py", "python /other/train.py")
    assert (here.name, there.name) == ("train.py", "train.py in:/other")


def test_a_copy_of_the_data_in_a_jobs_own_folder_is_the_same_data():
    lines = (f"python t.py --data /scratch/job_{job}/imagenet" for job in (481516, 481623))
    assert len(set(labels(*lines))) == 1


@pytest.mark.parametrize(
    ("name", "template"),
    [
        ("c.yaml", "# {seed}\nseed: {seed}\nmodel:\n  name: {model}\ndata: {{batch_size: 16}}\n"),
        ("c.yml", "\ufeffseed: {seed}\r\nmodel: !net {model}\r\nbatch_size: 16\r\n"),
        ("c.json", '{{\n\t"seed": {seed},\n\t"model": "{model}",\n\t"batchSize": 16\n}}'),
        ("c.toml", 'seed = {seed}\nbatch_size = 16  # each\n[model]\nname = "{model}"\n'),
        ("c.py", "seed = {seed}\nnet = dict(type='{model}')\ndata = dict(batch_size=16)\n"),
    ],
)
def test_a_config_file_counts_by_its_settings_and_not_by_its_name(name, template):
    def label(folder, **values):
        path = f"{folder}/{name}"
        return labels(f"python t.py --config {path}", files={path: template.format(**values)})[0]

    small = label("a", seed=1, model="small")
    assert label("b", seed=2, model="small") == small
    assert label("a", seed=1, model="big") != small
    assert small.batch_size == 16
    assert "small" in small.variant


def test_a_name_stays_short_and_shows_the_model_and_no_secret():
    settings = "".join(f"knob{number}: {number}\n" for number in range(300))
    files = {"c.yaml": f"{settings}db: pg://me:hunter2@db/x\npassword: hunter2\nmodel: vit\n"}
    invocation = invocation_of(["python", "t.py", "c.yaml"], files=files)
    variant = Registry().label(invocation).variant
    assert variant.startswith("model=vit ")
    assert len(variant) < 80
    assert "hunter2" not in repr(invocation)


@pytest.mark.parametrize(
    "text", ["a: &a [*a, *a, *a, *a, *a, *a]", "[" * 30_000, "a: [1\nb: 'c", "\0", "- 1", ""]
)
def test_a_broken_or_endless_config_file_still_gives_a_label(text):
    (label,) = labels("python t.py c.yaml", files={"c.yaml": text})
    assert label.model == "t.py"


def test_a_shell_script_counts_by_its_commands():
    def label(text):
        return labels("bash job.sh", files={"job.sh": text})[0]

    small = label("#SBATCH -t 5\nSEED=1\npython t.py --model small --lr 0.1\n")
    assert label("# it's new\nSEED=2\npython t.py \\\n --model small --lr 0.2\n") == small
    assert label("#SBATCH -t 5\nSEED=1\npython t.py --model big --lr 0.1\n") != small
