"""Read logs, which may be growing, may be huge, and may be any bytes."""

import os
import re
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO

from msgspec import Struct

CHUNK = 2**20


def _open(log: Path) -> BinaryIO:
    """The job can write to the folder of its logs, so one may have become a link or a FIFO."""
    return os.fdopen(os.open(log, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK), "rb")


def tail(path: Path, size: int = 2**14) -> bytes:
    with suppress(OSError), _open(path) as file:
        file.seek(max(0, file.seek(0, os.SEEK_END) - size))
        return file.read(size)
    return b""


def start_of_last(path: Path, lines: int) -> int:
    """The offset at which the last so many lines begin."""
    with _open(path) as file:
        size = file.seek(0, os.SEEK_END)
        end = size - 1  # the last byte belongs to the last line, newline or not
        while lines and end > 0:
            start = file.seek(max(0, end - CHUNK))
            chunk = file.read(end - start)
            if chunk.count(b"\n") >= lines:
                return start + len(chunk.rsplit(b"\n", lines)[0]) + 1
            lines, end = lines - chunk.count(b"\n"), start
        return 0 if lines else size


class Reader(Struct):
    """Gives each new byte of a log once."""

    path: Path
    offset: int = 0

    def has_more(self) -> bool:
        return self.path.exists() and self.path.stat().st_size > self.offset

    def read(self) -> bytes:
        with suppress(OSError), _open(self.path) as file:
            file.seek(self.offset)
            chunk = file.read(CHUNK)
            self.offset += len(chunk)
            return chunk
        return b""


class Interleaver(Struct):
    """Puts the logs of several ranks on one stream, with the rank before each line."""

    open_line: bytes = b""  # the prefix of the rank whose line has not ended
    after_return: bool = False

    def mark(self, prefix: bytes, chunk: bytes) -> bytes:
        if self.open_line not in (b"", prefix):
            lead = b"\n" + prefix
        elif not self.open_line or (self.after_return and not chunk.startswith(b"\n")):
            lead = prefix
        else:
            lead = b""
        self.open_line = b"" if chunk.endswith(b"\n") else prefix
        self.after_return = chunk.endswith(b"\r")
        if b"\r" in chunk:
            return lead + re.sub(rb"(\n|\r(?!\n))(?!\Z)", rb"\1" + prefix, chunk)
        return lead + chunk[:-1].replace(b"\n", b"\n" + prefix) + chunk[-1:]
