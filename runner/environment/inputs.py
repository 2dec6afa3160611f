"""Read the files that an image depends on. One that is missing is noted, and reading goes on."""

import errno
import stat
from pathlib import Path

from msgspec import Struct

from runner import console
from runner.errors import RunnerError, UsageError

MAX_TEXT = 4 * 2**20
MAX_TOTAL = 512 * 2**20  # all of it is read and hashed on every launch


class Inputs(Struct):
    problems: list[RunnerError] = []
    warnings: list[str] = []
    total: int = 0

    def content(self, path: Path, place: str, limit: int = MAX_TOTAL) -> bytes | None:
        try:
            status = path.stat()
            if not stat.S_ISREG(status.st_mode):
                raise OSError(errno.EINVAL, "it is not a regular file")
            self.total += status.st_size
            if status.st_size > limit or self.total > MAX_TOTAL:
                raise UsageError(
                    f"{path} takes the image's inputs past the limit of "
                    f"{console.size(limit if status.st_size > limit else MAX_TOTAL)}",
                    "Mount data with [data], and keep it out of a build with .dockerignore.",
                    place,
                )
            return path.read_bytes()
        except (OSError, ValueError) as error:
            reason = getattr(error, "strerror", error)
            self.problems.append(
                UsageError(f"cannot read {path}: {reason}", "Check the path.", place)
            )
            return None

    def text(self, path: Path, place: str) -> str:
        content = self.content(path, place, MAX_TEXT) or b""
        try:
            return content.decode("utf-8-sig").replace("\r\n", "\n").replace("\r", "\n")
        except UnicodeDecodeError as error:
            line = content.count(b"\n", 0, error.start) + 1
            raise UsageError("is not UTF-8", "Save it as UTF-8.", f"{path}:{line}") from None
