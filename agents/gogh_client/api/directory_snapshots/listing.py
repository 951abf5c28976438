"""Makes the listing of a directory, or refuses one that is too large."""

from __future__ import annotations

import hashlib
import os
import stat
from collections import Counter
from collections.abc import Callable, Mapping
from pathlib import Path

from gogh_client.api.directory_snapshots.walking import walk
from gogh_client.api.errors import SnapshotError
from gogh_common import directory_snapshots as snapshots
from gogh_common.directory_snapshots import Entry, size_text

_MOST_NAMED = 5
_REMEDY = (
    "Add what the job does not need to .gitignore, and keep data sets where the nodes can read "
    "them."
)


def listing_of(root: Path, most_bytes: int, warn: Callable[[str], None]) -> list[Entry]:
    """`root` has no link in it. Raises SnapshotError, or OSError for what cannot be read."""
    found: dict[str, os.stat_result] = {}
    for path, status in walk(root):
        is_sent = stat.S_IFMT(status.st_mode) in (stat.S_IFREG, stat.S_IFDIR, stat.S_IFLNK)
        if is_sent and path != snapshots.MARK_NAME:
            found[path] = status
        if len(found) > snapshots.MOST_ENTRIES:
            raise too_many(root, list(found), f"over {snapshots.MOST_ENTRIES:,} files and folders")
    sizes = {path: status.st_size for path, status in found.items() if stat.S_ISREG(status.st_mode)}
    if sum(sizes.values()) > most_bytes:
        raise _too_large(root, sizes, most_bytes)
    entries = [_entry(root, path, found[path]) for path in sorted(found)]
    if outside := [entry.path for entry in entries if entry.target.startswith("/")]:
        warn(
            f"Links that lead out of the directory are sent as links, and work only if the node "
            f"has their targets: {_listed(outside)}."
        )
    return entries


def too_many(root: Path, paths: list[str], excess: str) -> SnapshotError:
    counts = Counter(_top(path) or "./" for path in paths).most_common(_MOST_NAMED)
    fullest = ", ".join(f"{_shown(folder)} ({count:,})" for folder, count in counts)
    return SnapshotError(
        f"{root} has {excess}, too many for a snapshot. Most are in {fullest}. {_REMEDY}"
    )


def local_path(root: Path, path: str) -> Path:
    return root / os.fsdecode(snapshots.native(path))


def _entry(root: Path, path: str, status: os.stat_result) -> Entry:
    name = _portable(path)
    if stat.S_ISDIR(status.st_mode):
        return Entry(name, snapshots.FOLDER)
    if stat.S_ISLNK(status.st_mode):
        return Entry(name, snapshots.LINK, target=_portable(_target(root, root / path)))
    size, chunks = 0, []
    with open(f"{root}/{path}", "rb") as file:  # noqa: PTH123  Path is slow for thousands.
        # A file that grows is sent as far as it was.
        while content := file.read(min(snapshots.CHUNK_BYTES, status.st_size - size)):
            size += len(content)
            chunks.append(hashlib.sha256(content).hexdigest())
            if len(content) < snapshots.CHUNK_BYTES:
                break
    kind = snapshots.EXECUTABLE if status.st_mode & stat.S_IXUSR else snapshots.FILE
    return Entry(name, kind, size, chunks)


def _target(root: Path, link: Path) -> str:
    """Relative within the directory, so that it stays in the copy, and absolute outside it."""
    text = os.readlink(link)  # noqa: PTH115  Path would tidy the text.
    target = Path(os.path.normpath(link.parent / text))
    if not target.is_relative_to(root):
        real = Path(os.path.realpath(link))
        return os.path.relpath(real, link.parent) if real.is_relative_to(root) else str(target)
    passes_outside = os.path.normpath(link.parent.relative_to(root) / text).startswith(("/", "../"))
    return os.path.relpath(target, link.parent) if passes_outside else text


def _portable(name: str) -> str:
    """Whatever this machine's encoding is, the node gets the same bytes."""
    return os.fsencode(name).decode(errors="surrogateescape")


def _too_large(root: Path, sizes: Mapping[str, int], most_bytes: int) -> SnapshotError:
    folders: Counter[str] = Counter()
    for path, size in sizes.items():
        folders[_top(path)] += size
    del folders[""]
    largest = [
        f"The largest {kind}: "
        + ", ".join(f"{_shown(path)} ({size_text(size)})" for path, size in most)
        + "."
        for kind, counted in (("files", Counter(sizes)), ("folders", folders))
        if (most := counted.most_common(_MOST_NAMED))
    ]
    return SnapshotError(
        f"A snapshot of {root} would hold {size_text(sum(sizes.values()))}, and this site's limit "
        f"is {size_text(most_bytes)}. {' '.join(largest)} {_REMEDY}"
    )


def _top(path: str) -> str:
    """The folder at the top that holds it, if any."""
    return path[: path.find("/") + 1]


def _listed(paths: list[str]) -> str:
    rest = f" and {len(paths) - _MOST_NAMED:,} more" if len(paths) > _MOST_NAMED else ""
    return ", ".join(map(_shown, paths[:_MOST_NAMED])) + rest


def _shown(path: str) -> str:
    return path if path.isprintable() else ascii(path)
