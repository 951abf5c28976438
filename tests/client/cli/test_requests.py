"""What a command line, a template and a script together ask the server for."""

import io
import sys
from datetime import UTC, datetime, timedelta

import pytest

from gogh_client import GoghError
from gogh_client.cli import arguments, job_request

BATCH = "#!/bin/bash\n#SBATCH -J old -N 2 --gres=gpu:4\n#SBATCH --signal=B:USR1@30\nsrun work\n"


@pytest.fixture(autouse=True)
def _in_a_folder_of_its_own(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def ask(tmp_path):
    def request(*words, **files):
        for name, content in files.items():
            data = content.encode() if isinstance(content, str) else content
            (tmp_path / name.replace("_", ".")).write_bytes(data)
        return job_request.for_job(arguments.parse(["submit", *words]))

    return request


def holds(request, **fields):
    return {name: request.get(name) for name in fields} == fields


def test_only_what_was_given_is_sent(ask):
    assert set(ask("--", "true")) == {"command", "directory", "environment"}


@pytest.mark.parametrize(
    ("name", "warns"), [("all.out", True), ("%4a", False), ("/dev/null", False)]
)
def test_an_array_is_warned_of_an_output_file_that_its_tasks_share(ask, capfd, name, warns):
    ask("--array", "0-3", "--output", name, "true")
    assert ("share one file" in capfd.readouterr().err) == warns


def test_each_option_reaches_its_field(ask):
    flags = "--array 0-9%2 --dependency afterok:3 --retries 2 --hold --priority -5 --nodes 2"
    flags += " --warning-signal USR1 --warning-time 5m --warning-to command --output o --error e"
    request = ask(*flags.split(), "--mail-on", "end,failure", "true")
    assert holds(request, array="0-9%2", dependency="afterok:3", retries=2, held=True, priority=-5)
    assert holds(request, min_nodes=2, max_nodes=2, gpus=None, output="o", error="e")
    assert holds(request, warning_signal="USR1", warning_s=300, warning_to="command")
    assert request["mail_on"] == ["end", "failure"]


def test_a_script_is_stored_as_it_is_and_run_by_its_shebang(ask, tmp_path):
    text, path = "#!/usr/bin/env -S perl -w\nprint 'é';", str(tmp_path / "job.pl")
    request = ask("job.pl", "--gpus", job_pl=text)
    assert request["command"] == ["/usr/bin/env", "-S perl -w", path, "--gpus"]
    assert holds(request, script=text, script_path=path, slurm=None)


@pytest.mark.parametrize("content", [b"# caf\xe9\n", b"exit\n\0", b"#\n" * 2**20], ids=len)
def test_a_script_that_cannot_be_stored_runs_in_place_with_a_warning(ask, capfd, content):
    assert "script" not in ask("job.sh", job_sh=content)
    assert "read when the job starts" in capfd.readouterr().err


def test_a_script_may_come_from_standard_input(ask, monkeypatch):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(BATCH.encode())))
    assert holds(ask("-"), script=BATCH, name="old")


@pytest.mark.parametrize(
    ("flags", "fields"),
    [
        ([], {"name": "old", "gpus": 8, "min_nodes": 2, "slurm": True}),
        ([], {"stop_grace_s": 30}),
        (["--stop-grace", "12"], {"stop_grace_s": 12}),
        (["--name", "new", "--output", "log"], {"name": "new", "output": "log"}),
        (["--job-name=a b", "-A", "lab", "--parsable"], {"name": "a b", "project": "lab"}),
        (["--nodes", "3"], {"gpus": 12, "min_nodes": 3, "max_nodes": 3}),
        (["-N1", "--gres", "gpu:a100:2", "--nice=5"], {"gpus": 2, "priority": -5}),
        (["--time", "1-12"], {"time_limit_s": 36 * 3600}),
        (["--time-limit", "2h"], {"time_limit_s": 7200, "warning_signal": "USR1"}),
        (["-t", "5", "--time-limit", "none"], {"time_limit_s": None, "warning_signal": None}),
        (["--array", "1-3"], {"array": "1-3", "output": "slurm-%A_%a.out"}),
    ],
)
def test_the_command_line_beats_the_directives_in_either_spelling(ask, flags, fields):
    assert holds(ask(*flags, "job.sh", job_sh=BATCH), **fields)


PLACED = "#!/bin/sh\n#SBATCH -p old -C v100 -x n9 --reservation=r --gres=gpu:a100:2\ntrue\n"


@pytest.mark.parametrize(
    ("flags", "fields"),
    [
        ("-p new -C a100 -x n1", {"partition": "new", "constraint": "a100&r", "exclude": "n1"}),
        ("--partition new --constraint a100", {"partition": "new", "constraint": "a100&r"}),
        ("--exclude=", {"exclude": None, "partition": "old"}),
        ("-w n[1-2]", {"nodelist": "n[1-2]", "min_nodes": 2, "gpus": 4}),
        ("--nodelist ./hosts.txt", {"nodelist": "n[1-2]", "min_nodes": 2, "gpus": 4}),
        ("--nodelist n[1-2] --nodes 1", {"nodelist": "n[1-2]", "max_nodes": 1, "gpus": 2}),
        ("--gpus 0 --cpus 2", {"gpus": 0, "gpu_types": None, "cpus": 2}),
        ("--whole-nodes", {"whole_nodes": True}),
        ("job.yaml", {"partition": "mid", "gpus": 0}),
        ("job.yaml -p new --gres=gpu:1", {"partition": "new", "gpus": 1}),
        ("job.yaml -F hosts.txt", {"nodelist": "n[1-2]"}),
    ],
)
def test_where_a_script_runs_may_be_changed_in_either_spelling(ask, flags, fields):
    template = "script: job.sh\npartition: mid\ngpus: 0\nnodelist: n5"
    words = flags.split() if "job.yaml" in flags else [*flags.split(), "job.sh"]
    assert holds(ask(*words, job_sh=PLACED, job_yaml=template, hosts_txt="n2\nn1"), **fields)


@pytest.mark.parametrize("flag", ["-w", "--nodelist"])
def test_a_plain_command_picks_its_node_from_its_list(ask, flag):
    request = ask(flag, "./hosts.txt", "--", "true", hosts_txt="n2\nn1")
    assert holds(request, nodelist="n[1-2]", min_nodes=None, slurm=None, gpus=None)
    with pytest.raises(GoghError, match="gone names a file that cannot be read"):
        ask(flag, "./gone", "--", "true")


@pytest.mark.parametrize("flags", ["--begin 2h", "--begin now+2hours", "-b now+120minutes"])
def test_begin_takes_our_forms_and_slurms(ask, flags):
    begin = datetime.fromisoformat(ask(*flags.split(), "--", "true")["begin"])
    assert round((begin - datetime.now(UTC)) / timedelta(hours=1), 1) == 2


def test_sbatchs_variables_are_for_batch_scripts_alone(ask, monkeypatch):
    monkeypatch.setenv("SBATCH_PARTITION", "set")
    assert ask("job.sh", job_sh=PLACED)["partition"] == "set"
    assert ask("--partition", "typed", "job.sh")["partition"] == "typed"
    for words in (["--", "true"], ["-J", "x", "--", "true"], ["plain.sh"]):
        assert holds(ask(*words, plain_sh="true"), partition=None, slurm=None)


def test_gpus_may_name_a_type_as_in_slurm(ask):
    assert holds(ask("--gpus=h100:2-4", "--", "true"), gpus=2, max_gpus=4, gpu_types=["h100"])


def test_sbatchs_spellings_do_not_change_how_a_plain_command_starts(ask):
    request = ask("--clean-env", "-J", "x", "--gres=gpu:2", "-N", "2", "--", "torchrun", "a.py")
    assert holds(request, name="x", gpus=4, slurm=None, output=None, environment={})
    with pytest.raises(GoghError, match="add --slurm"):
        ask("--ntasks=4", "true")
    assert holds(ask("--wrap", "a | b"), command=["sh", "-c", "a | b"], slurm=True)


@pytest.mark.parametrize(
    ("lines", "flags", "requeue"),
    [
        ("", [], None),
        ("--requeue", [], True),
        ("--no-requeue", [], False),
        ("--no-requeue --requeue", [], True),
        ("--requeue --no-req", [], False),
        ("--no-requeue", ["--requeue"], True),
        ("--requeue", ["--no-requeue", "-J", "x"], False),
    ],
)
def test_the_last_word_on_requeueing_holds(ask, lines, flags, requeue):
    script = f"#!/bin/sh\n#SBATCH -G 1 {lines}\ntrue\n"
    request = ask(*flags, "job.sh", job_sh=script)
    assert request.get("requeue") is requeue
    assert "SLURM_NO_REQUEUE" not in request["environment"]


def test_any_command_or_template_may_say_whether_it_is_requeued(ask):
    assert holds(ask("--no-requeue", "--", "true"), requeue=False, slurm=None)
    assert ask("t.yaml", t_yaml="command: a\nrequeue: yes")["requeue"] is True
    assert ask("t.yaml", t_yaml="command: a\nno-requeue: yes")["requeue"] is False


def test_a_service_may_have_a_health_path_and_no_time_to_drain(ask):
    request = ask("--service", "--health-path", "/ready", "--drain", "0", "--", "serve")
    assert holds(request, health_path="/ready", drain_s=0)
    assert ask("t.yaml", t_yaml="command: a\nservice: yes\ndrain: 2m")["drain_s"] == 120


def test_an_option_that_a_plain_command_would_not_heed_is_refused(ask):
    option = "--open-mode=append"
    with pytest.raises(GoghError, match=f"{option} is for batch scripts"):
        ask(option, "-o", "log", "--", "true")
    assert ask(option, "--slurm", "--", "true")["slurm"]


def test_variables_that_were_set_on_purpose_are_named(ask):
    script = "#!/bin/sh\n#SBATCH -n 2 --export=ALL,SEED=1\ntrue\n"
    assert ask("--env", "A=1", "job.sh", job_sh=script)["explicit_variables"] == ["A", "SEED"]
    assert "explicit_variables" not in ask("-J", "x", "--", "true")


def test_a_program_that_writes_batch_scripts_is_not_one(ask):
    assert "slurm" not in ask("make.py", make_py='TEXT = """\n#SBATCH -N 4\n"""\n')


def test_the_submitters_own_slurm_variables_stay_behind(ask, monkeypatch):
    for name in ("SLURM_PROCID", "SLURMD_NODENAME", "MINE"):
        monkeypatch.setenv(name, "7")
    for request in (ask("true"), ask("job.sh", job_sh=BATCH)):
        assert {"SLURM_PROCID", "SLURMD_NODENAME", "MINE"} & set(request["environment"]) == {"MINE"}
    assert "MINE" not in ask("--export=NONE", "job.sh")["environment"]


def test_a_templates_values_are_the_text_that_was_typed(ask):
    template = """\ufeff# from Windows\r
name: no
time_limit: 1:30:00
share: no
no-profile: true
array: 010
gpu-type: [v100, k80]
env: {MODE: off, RATIO: 0.10, DAY: 2026-03-01}
command: [train, 1e-3, 0x10]
"""
    request = ask("--clean-env", "job.yaml", job_yaml=template)
    assert holds(request, name="no", time_limit_s=5400, may_share=False, profile=False)
    assert holds(request, array="010", gpu_types=["v100", "k80"], command=["train", "1e-3", "0x10"])
    assert request["environment"] == {"MODE": "off", "RATIO": "0.10", "DAY": "2026-03-01"}


def test_options_beat_a_template_which_beats_the_directives(ask):
    template = "script: job.sh\nname: mid\nhold: yes\ntime-limit: 1h\nenv: {A: 1, B: 1}"
    words = ("--no-hold", "job.yaml", "--env", "B=2", "-t", "5")
    request = ask(*words, job_yaml=template, job_sh=BATCH)
    assert holds(request, name="mid", held=False, time_limit_s=300, gpus=8)
    assert holds(request["environment"], A="1", B="2")
    assert holds(ask("--template", "job.yaml", "other"), command=["other"], name="mid")


@pytest.mark.parametrize(
    ("template", "cause"),
    [
        ("name: a\ntime-limit: 10:30", "line 2: time-limit: 10:30 is ambiguous"),
        ("gpus: 1\nname: a\ngpus: 2", "line 3: gpus: Line 1 has already set this"),
        ("env:\n  A: 1\n  A: 2", "line 3: env: A is given twice"),
        ("command: a\nscript: b", "line 2: script: Line 1"),
        ("retires: 2", "line 1: No such key: retires (did you mean retries?)"),
        ("name:", "line 1: name: It has no value"),
        ("hold: maybe", "neither true nor false"),
        ("name: a\noutput: %j.out", "line 2: Not valid YAML"),
        ('name: "a\ngpus: 1\n', "line 1: Not valid YAML"),
        ("env:\n\tA: 1", "Use spaces"),
        ("command: !!python/object/apply:os.getpid []", "Tags such as"),
        ("command: &self [*self]", "Expected one value"),
        ("script: gone.sh", "script: There is no file 'gone.sh'"),
        ("- " * 2000, "nested too deeply"),
        (b"name: caf\xe9\n", "Save it as UTF-8"),
        ("- a", "Expected keys and values"),
        ("", "is empty"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_bad_template_is_refused_with_its_line_or_key(ask, template, cause):
    with pytest.raises(GoghError, match=r"^job\.yaml") as refusal:
        ask("job.yaml", job_yaml=template)
    assert cause in str(refusal.value)


@pytest.mark.parametrize(
    ("header", "cpus", "variable", "told"),
    [
        ("-c 8", "2", "SLURM_CPUS_PER_TASK", "2"),
        ("-c 8 -N 2 --ntasks-per-node=2", "6", "SLURM_CPUS_PER_TASK", "3"),
        ("-c 8 -n 4", "2", "SLURM_CPUS_PER_TASK", "1"),
        ("--cpus-per-gpu=8 -N 2", "6", "SLURM_CPUS_PER_GPU", "3"),
        ("", "2", "SLURM_CPUS_PER_TASK", None),
    ],
)
def test_a_script_is_told_its_share_of_the_cores_that_replace_its_own(
    ask, header, cpus, variable, told
):
    request = ask("--cpus", cpus, "job.sh", job_sh=f"#SBATCH --gres=gpu:2 {header}\nwork\n")
    assert (request["cpus"], request["environment"].get(variable)) == (int(cpus), told)
