"""Passes what a job prints to its log, to its output files and to the reader of its speed."""

from __future__ import annotations

import errno
import functools
import os
import select
import time
from collections.abc import Callable, Collection

from gogh_agent.measure.speed.output_parser import OutputParser
from gogh_agent.store.attempt_folder import AttemptFolder
from gogh_agent.supervisor.streams.buffered_pipe import BufferedPipe
from gogh_agent.supervisor.streams.output_file import OutputFile
from gogh_agent.system.bounded_log import LogWriter
from gogh_common.protocol import LOG_HEAD_BYTES, LOG_TAIL_BYTES

_READ_BYTES = 65536
# Room for the tracebacks of eight ranks and their launcher's summary.
_LAST_OUTPUT_BYTES = 65536
_DRAIN_READS = 64
_GAP_NOTE = b"\n[gogh] Some output is missing here: the node could not write it to disk.\n"


class Relay:
    """The `screen` of a job with a terminal gets all of its output too."""

    def __init__(self, folder: AttemptFolder, feed_hooks: Callable[[bytes], None]) -> None:
        self._feed_hooks = feed_hooks
        self.screen: BufferedPipe | None = None
        self.last_output = b""
        self.last_output_s = time.monotonic()
        self._progress_path = folder.progress_path
        self._log = LogWriter(folder.log_path, LOG_HEAD_BYTES, LOG_TAIL_BYTES, _GAP_NOTE)
        self._log.reserve()
        self._parser: OutputParser | None = None
        self._readers: dict[int, Callable[[bytes], None]] = {}
        self._streams: list[int] = []
        # By the pipe that is copied to each.
        self._files: dict[int, OutputFile] = {}

    def note(self, message: str) -> None:
        separator = "" if self.last_output[-1:] in (b"", b"\n") else "\n"
        line = f"{separator}[gogh] {message}\n".encode(errors="replace")
        self._log.write(line)
        if self.screen is not None:
            self.screen.write(line.replace(b"\n", b"\r\n"))

    def listen(self, descriptor: int, reader: Callable[[bytes], None]) -> None:
        self._readers[descriptor] = reader

    def reads(self, descriptor: int | None) -> bool:
        """Whether the descriptor has not yet come to its end."""
        return descriptor in self._readers

    def add_stream(self, stream: int, file: OutputFile | None) -> None:
        self._streams.append(stream)
        self._readers[stream] = functools.partial(self._take_output, file, os.isatty(stream))
        if file is not None:
            self._files[stream] = file
            self._readers[file.error_pipe] = file.read_errors

    def begin(self, progress_pattern: str, hooks: int, alarm: int) -> None:
        """Data on the descriptor `alarm` only interrupts `wait`."""
        self._parser = OutputParser(self._progress_path, progress_pattern, self.note)
        self._readers = {
            hooks: self._take_hooks,
            alarm: lambda _: None,
            **self._readers,
        }

    def wait(self, timeout_s: float) -> None:
        """Returns once something has been passed on. A slow file or screen holds up its stream."""
        paused = [stream for stream, file in self._files.items() if file.is_behind]
        if self.screen is not None and self.screen.is_behind:
            paused = self._streams
        if not self._exchange(timeout_s, paused):
            self._parse(OutputParser.update)

    def drain(self) -> None:
        # Bounded, since a process outside the tree may have been handed a pipe.
        for _ in range(_DRAIN_READS):
            if not self._exchange(0.0):
                break
        self._parse(OutputParser.finish)

    def close(self) -> None:
        for file in self._files.values():
            file.close()

    def _exchange(self, timeout_s: float, paused: Collection[int] = ()) -> bool:
        """Whether there was anything to read."""
        sinks = filter(None, [*self._files.values(), self.screen])
        waiting = {sink.descriptor: sink for sink in sinks if sink.has_pending}
        sources = [descriptor for descriptor in self._readers if descriptor not in paused]
        readable, writable, _ = select.select(sources, list(waiting), [], timeout_s)
        for descriptor in writable:
            waiting[descriptor].pass_on()
        for descriptor in readable:
            if data := _read(descriptor):
                self._readers[descriptor](data)
            elif data is not None:
                del self._readers[descriptor]
        return bool(readable)

    def _take_hooks(self, data: bytes) -> None:
        self._feed_hooks(data)
        self._parse(OutputParser.feed_hooks, data)

    def _take_output(self, file: OutputFile | None, is_terminal: bool, data: bytes) -> None:
        if self.screen is not None:
            self.screen.write(data if is_terminal else data.replace(b"\n", b"\r\n"))
        if is_terminal:
            data = data.replace(b"\r\n", b"\n")
        self._log.write(data)
        self.last_output = (self.last_output + data)[-_LAST_OUTPUT_BYTES:]
        self.last_output_s = time.monotonic()
        self._parse(OutputParser.feed_output, data)
        if file is not None:
            file.write(data)

    def _parse(self, method: Callable[..., None], *arguments: bytes) -> None:
        if self._parser is None:
            return
        try:
            method(self._parser, *arguments)
        except Exception as error:  # A bug in the parser must not end the job.
            self._parser = None
            self.note(f"The job's speed is no longer read: {error!r}")


def _read(descriptor: int) -> bytes | None:
    """None if there is nothing just now. A terminal's end is the error EIO."""
    try:
        return os.read(descriptor, _READ_BYTES)
    except BlockingIOError:
        return None
    except OSError as error:
        if error.errno != errno.EIO:
            raise
        return b""
