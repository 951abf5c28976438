"""The listing of a directory's snapshot, as the client makes it and the server and node check it.

A file is cut into chunks, which are named by their SHA-256 and travel as base64 of zlib. A name
that is not UTF-8 has Python's surrogate escapes.
"""

from __future__ import annotations

import binascii
import re
import zlib
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

CHUNK_BYTES = 1024 * 1024
MOST_ENTRIES = 30_000
# At the top of an unpacked snapshot. It says which job the directory was unpacked for.
MARK_NAME = ".gogh-snapshot"
FILE, EXECUTABLE, LINK, FOLDER = KINDS = ("file", "executable", "link", "folder")

_DIGEST = re.compile(r"[0-9a-f]{64}")
_LONGEST_NAME_BYTES = 255
_LONGEST_PATH_BYTES = 3000  # Linux takes 4,095, with the job's directory in front.
_MOST_DEPTH = 100
_ZLIB_OVERHEAD_BYTES = 1024


class ListingError(ValueError):
    """Its message is a sentence that names the cause."""


class Entry(NamedTuple):
    """`path` is relative, with slashes. A file has a `size` and `chunks`, and a link a `target`."""

    path: str
    kind: str = FILE
    size: int = 0
    chunks: Sequence[str] = ()
    target: str = ""

    def pieces(self) -> Iterator[tuple[str, int, int]]:
        """Each chunk's digest, offset and size."""
        for digest, offset in zip(self.chunks, range(0, self.size, CHUNK_BYTES)):
            yield digest, offset, min(CHUNK_BYTES, self.size - offset)

    def as_json(self) -> dict[str, Any]:
        given = zip(self._fields, self)
        return {name: value for name, value in given if value and (name, value) != ("kind", FILE)}


def read_listing(listed: object) -> list[Entry]:
    """Checks that unpacking the entries makes a tree, and writes nothing outside it."""
    if not isinstance(listed, list) or len(listed) > MOST_ENTRIES:
        raise ListingError(f"Must be a list of at most {MOST_ENTRIES:,} entries.")
    entries = [_entry(each) for each in listed]
    kinds = {native(entry.path): entry.kind for entry in entries}
    if len(kinds) < len(entries):
        raise ListingError("A path is listed twice.")
    for path in kinds:
        if b"/" in path and kinds.get(path.rpartition(b"/")[0]) != FOLDER:
            raise ListingError(f"What holds {path.decode(errors='replace')!a} is no listed folder.")
    sizes = chunk_sizes(entries)
    if any(sizes[digest] != size for entry in entries for digest, _, size in entry.pieces()):
        raise ListingError("A chunk is listed with two sizes.")
    return entries


def chunk_sizes(entries: Sequence[Entry]) -> dict[str, int]:
    """By digest, in the order in which the listing first names them."""
    return {digest: size for entry in entries for digest, _, size in entry.pieces()}


def native(name: str) -> bytes:
    return name.encode(errors="surrogateescape")


def pack(content: bytes) -> bytes:
    return zlib.compress(content, 1)


def unpack(packed: bytes) -> bytes:
    """Raises ValueError, also for one that takes much more room than what it holds."""
    stream = zlib.decompressobj()
    try:
        content = stream.decompress(packed, CHUNK_BYTES + 1)
    except zlib.error:
        raise ValueError("A chunk is not in zlib's format.") from None
    is_padded = len(packed) > len(content) + _ZLIB_OVERHEAD_BYTES
    if not stream.eof or is_padded or len(content) > CHUNK_BYTES:
        raise ValueError("A chunk is cut short, padded, or larger than 1 MiB.")
    return content


def as_text(packed: bytes) -> str:
    return binascii.b2a_base64(packed, newline=False).decode()


def from_text(text: str) -> bytes:
    return binascii.a2b_base64(text)


def size_text(size_bytes: float) -> str:
    for unit, unit_bytes in (("GiB", 2**30), ("MiB", 2**20), ("KiB", 2**10)):
        if size_bytes >= unit_bytes:
            return f"{round(size_bytes / unit_bytes, 1):g} {unit}"
    return f"{size_bytes:.0f} B"


def _entry(given: Any) -> Entry:
    try:
        entry = Entry(**given)
        path, target = native(entry.path), native(entry.target)
        is_typed = type(entry.size) is int and isinstance(entry.chunks, (list, tuple))
        is_typed = is_typed and entry.kind in KINDS and all(map(_DIGEST.fullmatch, entry.chunks))
    except (TypeError, AttributeError, UnicodeError):
        is_typed = False
    if not is_typed:
        raise ListingError(f"{ascii(given)[:200]} is not an entry.")
    names, subject = path.split(b"/"), ascii(entry.path[:200])
    if b"\0" in path + target or {b"", b".", b".."} & set(names) or entry.path == MARK_NAME:
        raise ListingError(f"{subject} is not a path within the directory.")
    is_long = max(len(path), len(target)) > _LONGEST_PATH_BYTES or len(names) > _MOST_DEPTH
    if is_long or max(map(len, names)) > _LONGEST_NAME_BYTES:
        raise ListingError(f"The path {subject} is too long, or too deep.")
    if (entry.kind == LINK) != bool(target) or (entry.size and entry.kind in (LINK, FOLDER)):
        raise ListingError(f"{subject} has the wrong fields for a {entry.kind}.")
    if entry.size < 0 or len(entry.chunks) != -(-entry.size // CHUNK_BYTES):
        raise ListingError(f"{subject} needs one chunk for each MiB of its size, or part of one.")
    return entry
