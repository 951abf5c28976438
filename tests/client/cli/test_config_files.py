import os

import pytest

from gogh_common import config_files


@pytest.mark.parametrize(
    ("command", "names"),
    [
        (["python", "t.py", "--config", "my runs/a.YAML"], ["my runs/a.YAML"]),
        (["python", "t.py", "--config=a.json", "@b.cfg", "net.py"], ["a.json", "b.cfg", "net.py"]),
        (["python", "-m", "tools.train", "net.py"], ["net.py"]),
        (["bash", "-c", "python t.py --config 'a.toml'; echo"], ["a.toml"]),
        (["bash", "run.sh", "data.tar"], ["run.sh"]),
    ],
)
def test_a_command_names_its_config_files_and_shell_scripts(command, names):
    assert config_files.named_in(command) == names


def test_only_small_text_files_are_sent(tmp_path):
    (tmp_path / "a.yaml").write_text("model: vit")
    (tmp_path / "data.json").write_text("1" * 200_000)
    (tmp_path / "binary.cfg").write_bytes(b"\0")
    os.mkfifo(tmp_path / "pipe.yaml")
    words = ["fit", "a.yaml", "data.json", "binary.cfg", "pipe.yaml", "missing.yaml"]
    request = {"command": words, "directory": str(tmp_path)}
    config_files.add_to(request)
    assert request["config_files"] == {"a.yaml": "model: vit"}
