"""What a directory's snapshot holds, by the real git."""

import os
import subprocess

import pytest

from gogh_client import SnapshotError
from gogh_client.api import environment
from gogh_client.api.directory_snapshots.listing import listing_of
from gogh_common import directory_snapshots
from tests.support import needs


def write(root, files):
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)


def git(root, *words):
    subprocess.run([needs.program("git"), *words], cwd=root, check=True, capture_output=True)


def listed(root, warnings=None, most_bytes=2**30):
    entries = listing_of(root, most_bytes, [].append if warnings is None else warnings.append)
    directory_snapshots.read_listing([entry.as_json() for entry in entries])
    return {entry.path: entry for entry in entries}


@pytest.fixture
def project(tmp_path):
    write(tmp_path, {".gitignore": "*.log\n/data/\n", "a.py": "", "old.py": "", "kept.log": ""})
    write(tmp_path, {"src/b.py": "", "src/c.log": "", "data/raw/big": "", "data/README": ""})
    return tmp_path


def test_it_holds_what_git_does_not_ignore_as_it_is_now(project):
    git(project, "init")
    git(project, "add", "--force", "a.py", "old.py", "kept.log", "data/README")
    (project / "old.py").unlink()
    (project / "a.py").write_text("edited")
    (project / "logs/empty").mkdir(parents=True)
    os.mkfifo(project / "pipe")
    write(project, {"inner/.gitignore": "x\n", "inner/x": "", "inner/own.log": ""})
    git(project / "inner", "init")
    found = listed(project)
    assert set(found) == {
        *(".gitignore", "a.py", "kept.log", "src", "src/b.py", "data", "data/README"),
        *("logs", "logs/empty", "inner", "inner/.gitignore", "inner/own.log"),
    }
    assert found["a.py"].size == len("edited")
    assert set(listed(project / "src")) == {"b.py"}, "the rules above a subfolder hold in it"
    assert set(listed(project / "data/raw")) == {"big"}, "one that is ignored was asked for"


def test_a_gitignore_holds_with_no_repository_and_is_never_passed_over(project, monkeypatch):
    assert set(listed(project)) == {".gitignore", "a.py", "old.py", "src", "src/b.py"}
    monkeypatch.setenv("PATH", "/nowhere")
    assert set(listed(project / "src")) == {"b.py", "c.log"}
    with pytest.raises(SnapshotError, match="needs git"):
        listed(project)


def test_a_broken_repository_is_refused_with_gits_words(project):
    (project / ".git").write_text("gitdir: /nowhere\n")
    with pytest.raises(SnapshotError, match=r"git cannot tell .* not a git repository"):
        listed(project)


def test_odd_names_and_executable_bits_are_kept(tmp_path):
    names = [":(glob)*", "[a]", "-n", "two\nlines", os.fsdecode(b"\xff"), "é x"]
    write(tmp_path, dict.fromkeys(names, "x") | {".gitignore": "\\[a\\]\n", "run": ""})
    (tmp_path / "run").chmod(0o4750)
    found = listed(tmp_path)
    assert set(found) == {*names, ".gitignore", "run"} - {"[a]"}
    assert (found["run"].kind, found["-n"].kind) == ("executable", "file")


def test_a_link_within_stays_in_the_copy_and_one_that_leads_out_is_named(tmp_path):
    root, warnings = tmp_path / "root", []
    write(root, {"src/a": ""})
    targets = {"plain": "src/a", "src/whole": root / "src/a", "round": "../root/src", "out": "../x"}
    for name, target in targets.items():
        (root / name).symlink_to(target)
    found = {path: entry.target for path, entry in listed(root, warnings).items() if entry.target}
    assert found == {"plain": "src/a", "src/whole": "a", "round": "src", "out": f"{tmp_path}/x"}
    assert [warning.endswith(": out.") for warning in warnings] == [True]


def test_a_refusal_names_the_limit_and_what_is_largest(tmp_path, monkeypatch):
    write(tmp_path, {"runs/a.pt": "x" * 3072, "runs/b.pt": "x" * 2048, "a.py": "x"})
    with pytest.raises(SnapshotError) as refusal:
        listed(tmp_path, most_bytes=4096)
    assert (
        "would hold 5 KiB, and this site's limit is 4 KiB. The largest files: runs/a.pt (3 KiB), "
        "runs/b.pt (2 KiB), a.py (1 B). The largest folders: runs/ (5 KiB)."
    ) in str(refusal.value)
    monkeypatch.setattr(directory_snapshots, "MOST_ENTRIES", 3)
    with pytest.raises(SnapshotError, match=r"over 3 files and folders.* runs/ \(2\)"):
        listed(tmp_path)


def test_the_origin_names_the_variables_that_may_hold_only_here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    local = {"PATH": "/x", "CACHE": f"/x:{tmp_path}", "XPC_FLAGS": "0x0"}
    local["https_proxy"] = "http://127.0.0.1:7890"
    others = {"SEED": "1", "OUT": "/cluster/new", "URL": "https://tmp", "SET": str(tmp_path)}
    others["http_proxy"] = "http://proxy.example.org"

    def origin(**fields):
        request = {"environment": local | others, "explicit_variables": ["SET"], **fields}
        environment.add_origin(request, None)
        return request.get("origin")

    expected = {"directory": str(tmp_path), "system": "linux", "variables": sorted(local)}
    assert origin() == origin(directory="/cluster") == expected
    assert origin(directory=str(tmp_path)) is None
    monkeypatch.setattr("sys.platform", "darwin")
    assert origin(directory=str(tmp_path)) == expected | {"system": "darwin"}
