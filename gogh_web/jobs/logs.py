"""Stores an attempt's output in bounded space, and reads it back piece by piece."""

import codecs
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from django.db import connection

from gogh_common.protocol import LOG_HEAD_BYTES, LOG_TAIL_BYTES
from gogh_web.infra import rows
from gogh_web.jobs.models import Job, LogChunk, Part
from scheduler.lifecycle import EndReason

ONLY_FOR_ITS_OWNER = (
    "Only its owner may read the log of a job that is interactive or has a terminal."
)
PIECE_BYTES = 512 * 1024
SMALL_CHUNK_BYTES = 1500  # Postgres compresses a longer row each time that it is written


@dataclass(frozen=True)
class LogPiece:
    """Some output, and where to go on: ask next for `next_attempt` and `next_offset`.

    `skipped_bytes` were dropped just before `text`, from the middle of a very long log. `more`
    says that asking again at once will bring more, and `finished` that nothing ever will.
    `expired` says that the log was deleted, at the end of the site's retention. `end_offset` is
    where `text` ends: go on from there if `next_attempt` later leads back to this attempt.
    """

    attempt: int
    text: str
    skipped_bytes: int
    next_attempt: int
    next_offset: int
    more: bool
    finished: bool
    expired: bool = False
    end_offset: int = 0


class Output(NamedTuple):
    offset: int
    data: bytes


def append(outputs: Mapping[Part, Output]) -> None:
    """Store what is new in each, and move its part's `log_end`; the caller saves the parts."""
    new = {}
    for part, (offset, data) in outputs.items():
        start, end = max(offset, part.log_end), offset + len(data)
        if start < end:
            part.log_end = end
            # If its node came back very late, it must still be able to let go.
            if not part.log_expired_at:
                new[part.pk] = LogChunk(
                    part_id=part.pk, start=start, end=end, data=data[start - offset :]
                )
    if not new:
        return
    _drop_middles(new.values())
    # A progress bar would otherwise leave a row for every report.
    small = [one for one in new.values() if one.start and one.end - one.start < SMALL_CHUNK_BYTES]
    extended = _extend_small_chunks(small) if small else set()
    rows.insert([chunk for part_id, chunk in new.items() if part_id not in extended])


def _extend_small_chunks(added: Sequence[LogChunk]) -> set[int]:
    """Add each to the chunk before it, if that is small. Returns the ids of those parts."""
    table, binary = LogChunk._meta.db_table, connection.data_types["BinaryField"]
    found = rows.fetch(
        f"""WITH added (part, at, until, bytes)
            AS (VALUES {", ".join(["(%s, %s, %s, %s)"] * len(added))})
            UPDATE {table} SET "end" = until, data = CAST(data || bytes AS {binary})
            FROM added WHERE part_id = part AND "end" = at AND "end" - start < {SMALL_CHUNK_BYTES}
            RETURNING part_id""",
        [value for one in added for value in (one.part_id, one.start, one.end, one.data)],
    )
    return {part_id for (part_id,) in found}


def _drop_middles(new: Iterable[LogChunk]) -> None:
    for chunk in new:
        if chunk.end > LOG_HEAD_BYTES + LOG_TAIL_BYTES:
            ends = (LOG_HEAD_BYTES, chunk.end - LOG_TAIL_BYTES)
            own = LogChunk.objects.filter(part=chunk.part_id)
            own.filter(end__range=ends, start__gte=LOG_HEAD_BYTES).delete()


class _Attempts:
    """One rank's parts. A superseded attempt is read only when asked for, and leads on to the
    one that won.
    """

    def __init__(self, job: Job, rank: int) -> None:
        # The job was read first, so if it is final then this list of attempts is complete.
        parts = Part.objects.filter(attempt__job=job, rank=rank).select_related("attempt")
        self.parts = {part.attempt.number: part for part in parts}
        self.counted = {
            number
            for number, part in self.parts.items()
            if part.attempt.end_reason != EndReason.SUPERSEDED
        }

    def after(self, number: int) -> int | None:
        is_lost = number in self.parts and number not in self.counted
        winner = max(self.counted, default=None) if is_lost else None
        return min((later for later in self.counted if later > number), default=winner)

    def read_so_far(self, number: int | None) -> list[Part]:
        """Those that a reader passes through from this attempt on, without waiting."""
        passed = []
        while number is not None:
            if part := self.parts.get(number):
                passed.append(part)
            number = self.after(number) if part is None or _is_closed(part) else None
        return passed


def read_tail(job: Job, lines: int, number: int = 1, rank: int = 0) -> LogPiece:
    """From the start of the last `lines` lines of all the output from attempt `number` on."""
    offset = 0
    for part in reversed(_Attempts(job, rank).read_so_far(number)):
        number, (offset, lines) = part.attempt.number, _start_of_last(part, lines)
        if not lines:
            break
    return read(job, number, offset, rank)


def _start_of_last(part: Part, lines: int) -> tuple[int, int]:
    """The offset of its last lines, and how many it has too few. Its end always ends a line."""
    if not lines or not part.log_end:
        return part.log_end, lines
    last_byte = part.log_end - 1
    for chunk in part.log_chunks.filter(start__lt=last_byte).order_by("-end").iterator(8):
        data = bytes(chunk.data[: last_byte - chunk.start])
        if (count := data.count(b"\n")) >= lines:
            return chunk.start + len(data.rsplit(b"\n", lines)[0]) + 1, 0
        lines -= count
    return 0, lines - 1


def read(job: Job, number: int | None = None, offset: int = 0, rank: int = 0) -> LogPiece:
    """Output of attempt `number` (by default the last). A negative offset counts from the end."""
    attempts = _Attempts(job, rank)
    number = number or max(attempts.counted or attempts.parts, default=1)
    if any(part.log_expired_at for part in attempts.parts.values()):
        return LogPiece(number, "", 0, number, 0, more=False, finished=True, expired=True)
    part, following = attempts.parts.get(number), attempts.after(number)
    if part is None and following:  # that attempt was on fewer nodes
        return LogPiece(number, "", 0, following, 0, more=True, finished=False)
    if part is None:
        return LogPiece(number, "", 0, number, 0, more=False, finished=job.is_final)

    if offset < 0:
        offset = max(0, part.log_end + offset)
    start, data = _stored_bytes(part, offset)
    end = start + len(data)
    exhausted = end >= part.log_end and _is_closed(part)
    decoder = codecs.getincrementaldecoder("utf-8")(errors="replace")
    text = decoder.decode(data, final=exhausted or not _continues_at(part, end))
    half_character, _ = decoder.getstate()

    skipped = start - offset
    if exhausted and following:
        return LogPiece(number, text, skipped, following, 0, True, False, end_offset=end)
    next_offset = end - len(half_character)
    more, finished = end < part.log_end, exhausted and job.is_final
    return LogPiece(number, text, skipped, number, next_offset, more, finished, False, next_offset)


def stored(part: Part) -> Iterator[tuple[int, bytes]]:
    """Its output so far, in pieces, each after the number of bytes that were dropped before it."""
    offset = 0
    while offset < part.log_end:
        start, data = _stored_bytes(part, offset)
        if not data:
            return
        yield start - offset, data
        offset = start + len(data)


def _is_closed(part: Part) -> bool:
    if part.ended_at is not None:
        return part.log_end >= part.log_size or part.node.status != "online"
    return part.attempt.ended_at is not None  # its node was lost, and may never return


def _continues_at(part: Part, offset: int) -> bool:
    """Whether the byte at `offset` is stored or still to come, as opposed to dropped."""
    stored = part.log_chunks.filter(start__lte=offset, end__gt=offset)
    return offset >= part.log_end or stored.exists()


def _stored_bytes(part: Part, offset: int) -> tuple[int, bytes]:
    """An unbroken run of bytes from `offset`, or from the next stored byte, and where it starts."""
    later = part.log_chunks.filter(end__gt=offset).order_by("end")
    first_start = later.values_list("start", flat=True).first()
    if first_start is None:
        return offset, b""
    start = max(offset, first_start)
    data = bytearray()
    for chunk in later.filter(start__lt=start + PIECE_BYTES):
        position = start + len(data)
        if chunk.start > position:
            break
        data += chunk.data[position - chunk.start :]
    return start, bytes(data)
