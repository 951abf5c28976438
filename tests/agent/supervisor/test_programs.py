"""The node names the program that does a job's work, whatever starts it."""

import os
import sys

COUNT = """
import sys, time
for step in range(int(sys.argv[-1])):
    print(f"\\r{step}/500 [00:01<00:09, 20.00it/s]", end="", flush=True)
    time.sleep(0.05)
"""
BUSY = """
import multiprocessing, subprocess, sys, time
def spin(seconds):
    until = time.time() + seconds
    while time.time() < until:
        pass
if __name__ == "__main__":
    subprocess.Popen([sys.executable, "count.py", "40"])
    multiprocessing.get_context("spawn").Process(target=time.sleep, args=(2,)).start()
    spin(2.5)
"""


def programs_of(node, folder, script, **options):
    (folder / "count.py").write_text(COUNT)
    environment = {"PY": sys.executable}
    key = node.submit(
        ["bash", "-c", script], directory=str(folder), environment=environment, **options
    )
    report = node.finished(key)
    return report.programs, node.server.speed_samples[key]


def test_each_program_of_a_script_is_named_with_its_config_and_its_speed(node, tmp_path):
    (tmp_path / "a.yaml").write_text("model: small\n")
    os.mkfifo(tmp_path / "pipe.yaml")
    script = "sleep 0.5; $PY count.py --config=a.yaml pipe.yaml 60 | tee log; $PY count.py 60"
    programs, speed_samples = programs_of(node, tmp_path, script)
    assert [(each.command[1:], each.directory, each.files) for each in programs] == [
        (
            ["count.py", "--config=a.yaml", "pipe.yaml", "60"],
            str(tmp_path),
            {"a.yaml": "model: small\n"},
        ),
        (["count.py", "60"], str(tmp_path), {}),
    ]
    assert {speed_sample.program for speed_sample in speed_samples} >= {0, 1}


def test_a_wrapper_that_waits_gives_way_to_the_script_that_it_started(node, tmp_path):
    wrapper = "import subprocess, sys; subprocess.run([sys.executable, 'count.py', '60'])"
    (tmp_path / "launch.py").write_text(wrapper)
    programs, _ = programs_of(node, tmp_path, "$PY launch.py")
    assert programs[-1].command[1:] == ["count.py", "60"]


def test_a_busy_program_is_not_displaced_by_its_helpers(node, tmp_path):
    (tmp_path / "busy.py").write_text(BUSY)
    programs, _ = programs_of(node, tmp_path, "$PY busy.py")
    assert programs[0].command[1:] == ["busy.py"]
    assert not any("multiprocessing" in " ".join(each.command) for each in programs)
