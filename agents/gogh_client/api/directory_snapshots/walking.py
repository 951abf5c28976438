"""Finds what git does not ignore in a directory. Git itself reads the rules."""

from __future__ import annotations

import os
import shutil
import subprocess
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path

from gogh_client.api.errors import SnapshotError

# A git hook has these, and they would hold for every repository below too.
_OF_ONE_REPOSITORY = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_COMMON_DIR")


def walk(root: Path) -> Iterator[tuple[str, os.stat_result]]:
    """The relative paths, with each folder before its content. It follows no link."""
    with tempfile.TemporaryDirectory(prefix="gogh-") as spare_repository:
        yield from _walk(_rules_for(root, spare_repository), "")


class _Rules:
    """Those of the repository that holds `root`. With no `git`, nothing is ignored."""

    def __init__(self, root: Path, git: Sequence[str] = ("git",)) -> None:
        self.root, self._git = root, git
        self.tracked: set[str] = set()

    def read_index(self) -> _Rules:
        for path in self.ask("ls-files", "-z"):
            while path and path not in self.tracked:
                self.tracked.add(path)
                path = path.rpartition("/")[0]
        return self

    def ignored(self, paths: Sequence[str]) -> set[str]:
        # Git would search its index for each path, and take a leading colon for an option.
        asked = [f"./{path}" for path in paths if path not in self.tracked]
        found = (
            self.ask("check-ignore", "--no-index", "--stdin", "-z", lines=asked) if asked else []
        )
        return {path.removeprefix("./") for path in found}

    def ask(self, *words: str, lines: Sequence[str] = ()) -> list[str]:
        if not self._git:
            return []
        if not shutil.which("git"):
            raise SnapshotError(f"A snapshot of {self.root} needs git, to know what it ignores.")
        kept = {name: value for name, value in os.environ.items() if name not in _OF_ONE_REPOSITORY}
        answer = subprocess.run(
            [*self._git, *words],
            cwd=self.root,
            env={**kept, "GIT_FLUSH": "0"},
            input=b"".join(os.fsencode(line) + b"\0" for line in lines),
            capture_output=True,
        )
        if answer.returncode not in (0, 1):  # 1 says that nothing is ignored
            cause = " ".join(answer.stderr.decode(errors="replace").split())
            raise SnapshotError(f"git cannot tell what it ignores in {self.root}: {cause}")
        return [os.fsdecode(path) for path in answer.stdout.split(b"\0")[:-1]]


def _rules_for(root: Path, spare_repository: str) -> _Rules:
    """Outside a repository, or in a folder that its repository ignores, it is a new one's top."""
    if any(_is_repository(folder) for folder in (root, *root.parents)):
        rules = _Rules(root).read_index()
        if rules.tracked or _is_repository(root) or not rules.ignored([""]):
            return rules
    if not shutil.which("git") and not (root / ".gitignore").exists():
        return _Rules(root, git=())
    _Rules(root).ask("init", "--quiet", "--bare", "--template=", spare_repository)
    return _Rules(root, ["git", f"--git-dir={spare_repository}", f"--work-tree={root}"])


def _walk(rules: _Rules, prefix: str) -> Iterator[tuple[str, os.stat_result]]:
    """One level at a time, since each takes a run of git. An ignored folder is never opened."""
    folders = [""]
    while folders:
        found = {
            folder + entry.name: entry
            for folder in folders
            for entry in os.scandir(rules.root / folder)
            if entry.name != ".git"
        }
        folders = []
        for path in sorted(found.keys() - rules.ignored(list(found))):
            entry = found[path]
            try:
                yield prefix + path, entry.stat(follow_symlinks=False)
            except FileNotFoundError:
                continue
            if not entry.is_dir(follow_symlinks=False):
                continue
            if _is_repository(Path(entry)):
                yield from _walk(_Rules(Path(entry)).read_index(), f"{prefix}{path}/")
            else:
                folders.append(f"{path}/")


def _is_repository(folder: Path) -> bool:
    """A submodule's or a worktree's `.git` is a file."""
    return os.path.isfile(folder / ".git") or os.path.isfile(folder / ".git/HEAD")  # noqa: PTH113
