"""Changes to this image's files, written as a layer. Runs in the image, on 2.7 and later."""

import hashlib
import io
import os
import stat
import tarfile

from installed import native

TYPE_CHECKING = False  # Python 2 has no `typing`
if TYPE_CHECKING:
    from collections.abc import Iterable  # noqa: F401
    from typing import BinaryIO  # noqa: F401

BUFFER = 2**20


class Tree(object):
    def __init__(self, file, time, packages, made):
        # type: (BinaryIO, int, str, Iterable[str]) -> None
        self._output, self._written = Hashing(file), set()  # type: Hashing, set[str]
        self.sizes = {}  # type: dict[str, int]
        self.made = set(made)  # folders outside `packages` that the system does not have
        self._time, self._packages = time, packages
        # Each path's source file, or else its content and mode. A link has no mode.
        self._added = {}  # type: dict[str, tuple[str | None, bytes, int | None]]
        self._removed = set()  # type: set[str]
        self._modes = {}  # type: dict[str, int]
        self._real = {}  # type: dict[str, str]
        self._listings = {"/": set(os.listdir("/"))}

    def add_file(self, path, source):  # type: (str, str) -> None
        self._added[self._resolved(path)] = source, b"", 0o644

    def add(self, path, content, mode):  # type: (str, bytes, int | None) -> str
        self._added[self._resolved(path)] = None, content, mode
        return self._resolved(path)

    def remove(self, path):  # type: (str) -> None
        if self.exists(path) and not os.path.isdir(path):
            self._removed.add(self._resolved(path))

    def exists(self, path):  # type: (str) -> bool
        """From listings, since asking an overlay for each of many absent files is slow."""
        folder, name = os.path.split(path)
        return name in self._listing(folder)

    def open_way_to(self, path):  # type: (str) -> None
        """Pythons are often installed under /root or a home folder, which others cannot enter."""
        for folder in [path] + above([path]):
            self._allow(folder, 0o001, 0o011)

    def share(self, top):  # type: (str) -> None
        self.open_way_to(top)
        for folder, _, _ in os.walk(top):
            self._allow(folder, 0o005, 0o055)

    def write_ahead(self, but):  # type: (Iterable[str]) -> None
        """Write what was added so far. Only the paths in `but` may be added after this."""
        files = set(self._added) - set(map(self._resolved, but))
        self._write(set(above(files)), files)

    def finish(self):  # type: () -> str | None
        """Returns the file's sha256, or None where nothing changes."""
        folders = set(above(self._added))
        removed = self._removed - set(self._added)
        for folder in reversed(above(removed)):
            is_ours = folder in self.made or folder.startswith(self._packages + "/")
            left = {os.path.join(folder, name) for name in self._listing(folder)} - removed
            if is_ours and not left and folder not in folders:
                removed.add(folder)
        self.made -= removed
        gone = removed - folders - set(self._added)  # a folder may give way to a file
        hidden = [each for each in gone if os.path.dirname(each) not in removed]
        hidden = [each for each in hidden if os.path.dirname(each) not in self._added]
        for path in hidden:
            self._added["%s/.wh.%s" % os.path.split(path)] = None, b"", 0o644
        folders.update(above(hidden), above(self._modes), self._modes)
        self._write(folders, set(self._added))
        self._output.write(b"\0" * 1024)
        return self._output.hash.hexdigest() if self._written else None

    def _write(self, folders, files):  # type: (set[str], set[str]) -> None
        for path in sorted((folders | files) - self._written):
            (self._write_folder if path in folders else self._write_file)(self._output, path)
        self._written |= folders | files

    def _write_folder(self, output, path):  # type: (Hashing, str) -> None
        member = self._member(path, tarfile.DIRTYPE, 0o755)
        if self.exists(path) and os.path.isdir(path):
            status = os.stat(path)
            member.mode = self._modes.get(path, stat.S_IMODE(status.st_mode))
            member.uid, member.gid = status.st_uid, status.st_gid
        elif not path.startswith(self._packages + "/"):
            self.made.add(path)
        output.write(member.tobuf(tarfile.GNU_FORMAT))

    def _write_file(self, output, path):  # type: (Hashing, str) -> None
        source, content, mode = self._added[path]
        if mode is None:
            member = self._member(path, tarfile.SYMTYPE, 0o777)
            member.linkname = native(content)
            output.write(member.tobuf(tarfile.GNU_FORMAT))
            return
        with open(source, "rb", 0) if source else io.BytesIO(content) as file:
            if source:
                status = os.fstat(file.fileno())
                mode = 0o755 if status.st_mode & 0o100 else 0o644
            member = self._member(path, tarfile.REGTYPE, mode)
            member.size = self.sizes[path] = status.st_size if source else len(content)
            output.write(member.tobuf(tarfile.GNU_FORMAT))
            for chunk in iter(lambda: file.read(min(member.size, BUFFER)), b""):
                output.write(chunk)
        output.write(b"\0" * (-member.size % 512))

    def _member(self, path, kind, mode):  # type: (str, bytes, int) -> tarfile.TarInfo
        member = tarfile.TarInfo(path[1:])
        member.type, member.mode, member.mtime = kind, mode, self._time
        return member

    def _allow(self, folder, needed, granted):  # type: (str, int, int) -> None
        folder = os.path.realpath(folder)
        if os.path.isdir(folder):
            mode = self._modes.get(folder, stat.S_IMODE(os.stat(folder).st_mode))
            if mode & needed != needed:
                self._modes[folder] = mode | granted

    def _listing(self, folder):  # type: (str) -> set[str]
        if folder not in self._listings:
            is_there = self.exists(folder) and os.path.isdir(folder)
            self._listings[folder] = set(os.listdir(folder) if is_there else ())
        return self._listings[folder]

    def _resolved(self, path):  # type: (str) -> str
        """A folder in the layer would replace a link of that name in the image."""
        folder, name = os.path.split(path)
        if folder not in self._real:
            is_there = folder == "/" or self.exists(folder)
            self._real[folder] = os.path.realpath(folder) if is_there else self._resolved(folder)
        return os.path.join(self._real[folder], name)


class Hashing(object):
    def __init__(self, file):  # type: (BinaryIO) -> None
        self.file, self.hash = file, hashlib.sha256()

    def write(self, data):  # type: (bytes) -> None
        self.hash.update(data)
        self.file.write(data)


def above(paths):  # type: (Iterable[str]) -> list[str]
    """The folders that hold these, up to but not with the root, each before those inside it."""
    folders = set()  # type: set[str]
    for path in paths:
        path = os.path.dirname(path)
        while path != "/" and path not in folders:
            folders.add(path)
            path = os.path.dirname(path)
    return sorted(folders)
