"""A script runs in place and as it is now. The stored text is for batch scripts and lost files."""

import os
import sys
from pathlib import Path

import pytest

from gogh_common.protocol import Outcome, Script
from tests.support.needs import variable

TEXT = '#!/bin/sh\necho "$0" stored "$@"\n'


def words(node, command, script, folder, **options):
    attempt = node.run(command, script=script, directory=str(folder), **options)
    assert attempt.ending.exit_code == 0, node.log(attempt.key)
    return node.log(attempt.key).split()


@pytest.mark.parametrize("interpreter", [["/bin/sh"], []])
def test_an_unchanged_script_runs_in_place_with_no_execute_bit(node, tmp_path, interpreter):
    (tmp_path / "job.sh").write_text(TEXT)
    command = [*interpreter, "job.sh", "job.sh"]
    assert words(node, command, Script("job.sh", TEXT), tmp_path) == ["job.sh", "stored", "job.sh"]


def run(node, path, text, interpreter="sh", **options):
    """The words that it printed, and the note for its events."""
    attempt = node.run([interpreter, path], script=Script(str(path), text), **options)
    assert attempt.ending.exit_code == 0, node.log(attempt.key)
    return node.log(attempt.key).split(), attempt.start_note


@pytest.mark.parametrize("options", [{}, {"attempt": 2}, {"output": "/dev/null"}])
def test_an_edited_script_runs_in_place_as_it_is_now_and_says_so(node, tmp_path, options):
    path = tmp_path / "job.sh"
    path.write_text(TEXT)
    assert run(node, path, TEXT, **options) == ([str(path), "stored"], "")
    path.write_text(TEXT.replace("stored", "edited"))
    os.utime(path, (0, 86_400))
    printed, note = run(node, path, TEXT, **options)
    assert printed == [str(path), "edited"]
    assert "job.sh has changed since the job was submitted (saved 1970-01-02 00:00:00 UTC)" in note
    assert "as it is now" in note


def test_a_batch_script_stays_frozen_and_says_so(node, tmp_path):
    path = tmp_path / "job.sh"
    path.write_text("exit 3\n")
    (name, word), note = run(node, path, TEXT, slurm=True)
    assert (word, Path(name).parent != tmp_path) == ("stored", True)
    assert ("has changed" in note, "as it was submitted" in note) == (True, True)


def test_an_edit_of_the_first_line_changes_the_interpreter(node, tmp_path):
    path = tmp_path / "job.sh"
    path.write_text("#!/bin/bash\nwords=(one two); echo ${words[1]}\n")
    assert run(node, path, TEXT, "/bin/sh")[0] == ["two"]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_an_edit_that_was_saved_on_windows_runs_too(node, tmp_path, encoding):
    path = tmp_path / "job.sh"
    path.write_bytes('echo "$(dirname $0)" edited\r\n'.encode(encoding))
    assert run(node, path, TEXT)[0] == [str(tmp_path), "edited"]


@pytest.mark.parametrize(
    "change",
    [lambda path: None, Path.touch, Path.mkdir, lambda path: path.symlink_to("zero"), os.mkfifo],
    ids=["removed", "emptied", "folder", "dead link", "pipe"],
)
def test_in_place_of_a_lost_file_the_stored_text_runs_in_its_folder(node, tmp_path, change):
    path = tmp_path / "job.sh"
    change(path)
    before = list(tmp_path.iterdir())
    (name, word), note = run(node, path, TEXT)
    assert (Path(name).parent, word) == (tmp_path, "stored")
    assert "as it was submitted" in note
    assert list(tmp_path.iterdir()) == before


def test_a_script_whose_folder_the_node_cannot_see_runs_too(node, tmp_path):
    assert run(node, tmp_path / "laptop" / "job.sh", TEXT)[0][1:] == ["stored"]


@pytest.mark.parametrize("name", ["script", "stdin"])
def test_text_that_came_from_no_file_is_not_taken_for_a_file_of_its_name(node, tmp_path, name):
    (tmp_path / name).write_text("exit 3\n")
    attempt = node.run(["sh", name], script=Script(name, TEXT), directory=str(tmp_path))
    assert (attempt.ending.exit_code, attempt.start_note) == (0, "")


def test_a_script_and_its_module_that_were_edited_together_run_together(node, tmp_path):
    path = tmp_path / "train.py"
    (tmp_path / "model.py").write_text("def build_large(): print('large')")
    path.write_text("import model, sys; model.build_large(); print(__file__, sys.argv[0])")
    printed, _ = run(node, path, "import model; model.build()", sys.executable)
    assert printed == ["large", str(path), str(path)]


SPAWNS = """
import multiprocessing, pathlib
def read(): print((pathlib.Path(__file__).parent / "conf/config.yaml").read_text())
if __name__ == "__main__":
    multiprocessing.get_context("spawn").Process(target=read).start()
"""
HYDRA = """
import hydra
@hydra.main(version_base=None, config_path="conf", config_name="config")
def main(config): print("depth:", config.depth)
main()
"""


@pytest.mark.parametrize("is_removed", [False, True], ids=["commented", "removed"])
@pytest.mark.parametrize("text", [SPAWNS, HYDRA], ids=["spawn", "hydra"])
def test_a_script_finds_the_configs_beside_it(node, tmp_path, text, is_removed):
    python = sys.executable
    if text == HYDRA:
        python = Path(variable("GOGH_TEST_PROGRAMS", "an environment with Hydra"), "bin/python")
    path = tmp_path / "train.py"
    (tmp_path / "conf").mkdir()
    (tmp_path / "conf" / "config.yaml").write_text("depth: 7")
    if not is_removed:
        path.write_text(f"# A comment.{text}")
    assert run(node, path, text, python, directory=str(tmp_path))[0] == ["depth:", "7"]


def test_a_copied_python_script_imports_from_the_originals_folder(node, tmp_path):
    for folder, module in [("code", "model"), ("library", "extra")]:
        (tmp_path / folder).mkdir()
        (tmp_path / folder / f"{module}.py").write_text(f"print('{module}')")
    script = Script("code/train.py", "import model, extra; print('é')")
    given = {"PYTHONPATH": str(tmp_path / "library")}
    command = [sys.executable, script.path]
    assert words(node, command, script, tmp_path, environment=given) == ["model", "extra", "é"]


def test_a_script_whose_interpreter_is_missing_names_it(node):
    ending = node.run(["job"], script=Script("job", "#!/no/such/shell -e\n")).ending
    assert (ending.outcome, ending.exit_code) == (Outcome.COULD_NOT_START, 127)
    assert "/no/such/shell does not exist" in ending.detail
