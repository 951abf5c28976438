"""What is typed or pasted into the form means what it means to bash, or is refused."""

import os
import subprocess

import pytest

from gogh_web.jobs.models import Job
from tests.support.in_process_client import Shell
from tests.support.needs import program

SHOW = "printf '[%s]' "
PLAIN = [
    "a \\\n  --lr 1 \\\n\t--bs 2",
    "--na\\\nme x",
    '\'a \\\n b\' "c \\\n d" "e\\\\" f\\ g',
    "'$A' '*' '~' a#b \"a|b\" \\; 'x=(1)' 50% '' # it's a comment",
    "a~b {} HEAD~1 --x=y",
]
FOR_BASH = [
    '--seed $GOGH_ARRAY_INDEX "s${GOGH_ARRAY_INDEX}" \\\n  $((GOGH_ARRAY_INDEX + 1)) \\$B "\\$C"',
    "~ ~/data a=~/b",
    "*.txt ?.txt [ab].txt {1..3} x{a,b}",
    "a | tr a b && echo c > out; cat <out",
    "$DATA `echo b` $(echo \"c d\") $'\\t\\'' ${UNSET:-default}",
    "a # it's the first\nfor n in 1 2; do N=$n; echo $N; done",
    "a; cat <<'X'\nit's $NOT_READ \\\n-x\nX",
]


@pytest.fixture
def send(client, people):
    client.force_login(people.owner)
    return lambda command, **fields: client.post("/jobs/new/", {"command": command, **fields})


@pytest.fixture
def output_of(tmp_path):
    (tmp_path / "a.txt").touch()
    variables = {"PATH": os.defpath, "HOME": "/home/x", "GOGH_ARRAY_INDEX": "7", "DATA": "/d"}
    return lambda words: subprocess.check_output(words, cwd=tmp_path, env=variables, text=True)


def test_a_job_gets_the_arguments_that_bash_would_give(send, output_of):
    lines = [SHOW + each for each in PLAIN + FOR_BASH] + ["SEED=1 printenv SEED", "cd /"]
    for number, line in enumerate(lines):
        send(line.replace("\n", "\r\n"), array="7", environment="DATA=/d")
        assert Job.objects.count() == number + 1, line
        command = Job.objects.latest("pk").command
        assert output_of(command) == output_of([program("bash"), "-c", line]), line
        assert (command[0] == "bash") == (number >= len(PLAIN)), line


def test_what_copying_adds_is_left_out(send):
    for pasted in (
        "python train.py \\  \r\n  --lr 1 \\\t\r\n  --bs 2\r\n\r\n",
        "  $ python train.py \\\n> --lr 1 \\\n>   --bs 2",
        "python train.py\\ \n--lr\xa01 \\\r--bs 2",
        "# train it\npython train.py --lr 1 --bs 2",
    ):
        job = Job.objects.get(pk=send(pasted)["Location"].split("/")[2])
        assert job.command == ["python", "train.py", "--lr", "1", "--bs", "2"], pasted


def test_a_command_in_bash_is_still_known_by_its_program(send, client):
    typed = {"command": "python train.py --batch-size 8 --seed $GOGH_ARRAY_INDEX", "array": "0-1"}
    assert "bash reads it" in client.post("/jobs/new/command/", typed).text
    send(**typed)
    job = Job.objects.first()
    assert (job.name, job.label.batch_size) == ("train.py", 8)


def test_a_slip_is_refused_before_anything_runs(send):
    for typed, cause in {
        "python train.py \\ --lr 1": "A backslash stands before a space",
        "python train.py \\": "a line may be missing",
        "python train.py\n  --lr 1": "End the line before it with a backslash",
        "nohup python train.py > log &": "Remove the last &",
        "python train.py lr=choice(1,2)": "Put that word in quotes",
        'python "train.py': "No closing quotation",
        "# nothing": "only a comment",
        "rm -r $OUT/*": "$OUT would be empty",
        'python a.py --data="${DATA}/x"': "write ${DATA:?}",
        "python a.py $GOGH_ARRAY_INDEX": "fill in “Array”",
        "python a.py $GOGH_ARRAY_IDX": "$GOGH_ARRAY_IDX would be empty",
        "python a.py $SLURM_ARRAY_TASK_ID": "fill in “Array” and tick “Batch script”",
        "SEED=1 python a.py --seed=$SEED": "$SEED would be empty",
        "python a.py --set lr=$lr": "$lr would be empty",
    }.items():
        assert cause in " ".join(send(typed).context["form"].errors["command"]), typed
    assert not Job.objects.exists()


def test_what_no_shell_will_read_is_named_everywhere(
    send, client, people, story, monkeypatch, capfd
):
    typed = {
        "command": "python a.py '$GOGH_ARRAY_INDEX'",
        "output": "out-${GOGH_ARRAY_INDEX}.log",
        "environment": "PATH=/opt/bin:$PATH\nPASSWORD=x$SECRET",
    }
    for page in (client.post("/jobs/new/command/", typed), client.get(send(**typed)["Location"])):
        assert "as it is written: $GOGH_ARRAY_INDEX." in page.text
        assert "in its output file is not expanded. Write %a" in page.text
        assert "$PATH in the value of PATH" in page.text
    assert "SECRET" not in page.text

    sh = Shell(monkeypatch, capfd, people.owner)
    job = sh("gogh submit --array 0-1 -- A=1 python a.py --seed=$GOGH_ARRAY_INDEX ~/x | tee log")
    for told in (sh.errors, story(int(job))[0]):
        assert "as it is written: A=..., $GOGH_ARRAY_INDEX, ~, |." in told
    for meant in ("sh -c 'a $GOGH_JOB_ID | b'", "cut -d '|' '~key' 'x=${model.name}'"):
        sh(f"gogh submit -- {meant}")
        assert "Warning" not in sh.errors
