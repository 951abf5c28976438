"""A script runs however an editor saved it, sent by `gogh submit` or as it is through the API."""

import sys

import pytest

from gogh_client import GoghError
from gogh_client.cli import arguments, job_request
from gogh_common.protocol import Script

TEXT = "#!/bin/sh\n#SBATCH -J größe -G 2\nif true; then\n  echo one \\\n    twö\nfi\n"
WINDOWS = TEXT.replace("\n", "\r\n")


def request_for(path, content):
    path.write_bytes(content)
    return job_request.for_job(arguments.parse(["submit", str(path)]))


def output_of(node, command, path, text):
    path.write_bytes(text.encode())
    attempt = node.run(command, script=Script(str(path), text), directory=str(path.parent))
    assert attempt.ending.exit_code == 0, node.log(attempt.key)
    return node.log(attempt.key)


@pytest.mark.parametrize(
    "content",
    [
        WINDOWS.encode("utf-8-sig"),
        WINDOWS.encode("utf-16"),
        TEXT.replace("2\n", "2\r\n").encode(),
        TEXT.replace("\n", "\r").encode(),
    ],
    ids=["notepad", "powershell", "mixed", "old mac"],
)
def test_submit_reads_the_directives_and_sends_unix_text(tmp_path, capfd, content):
    request = request_for(tmp_path / "job.sh", content)
    assert (request["script"], request["name"], request["gpus"]) == (TEXT, "größe", 2)
    assert request["command"] == ["/bin/sh", str(tmp_path / "job.sh")]
    assert "runs a copy" in capfd.readouterr().err


def test_one_that_could_only_fail_on_the_node_is_refused_at_once(tmp_path):
    with pytest.raises(GoghError, match="Windows line ends, and is not UTF-8"):
        request_for(tmp_path / "job.sh", WINDOWS.encode("cp1252"))


def test_a_node_runs_a_shell_script_that_came_as_it_was_saved(node, tmp_path):
    path = tmp_path / "job.sh"
    assert output_of(node, [path], path, f"\ufeff{WINDOWS}") == "one twö\n"


def test_its_copy_finds_what_lies_beside_it_and_is_removed(node, tmp_path):
    path = tmp_path / "job.sh"
    (tmp_path / "settings").write_text("echo found\n")
    text = '#!/bin/bash\r\nsource "$(dirname "${BASH_SOURCE[0]}")/settings"\r\n'
    assert output_of(node, [path], path, text) == "found\n"
    assert sorted(each.name for each in tmp_path.iterdir()) == ["job.sh", "settings"]


def test_a_python_script_with_windows_line_ends_still_runs_in_place(node, tmp_path):
    path = tmp_path / "train.py"
    text = "\ufeffif True:\r\n    print(__file__)\r\n"
    assert output_of(node, [sys.executable, path], path, text) == f"{path}\n"
