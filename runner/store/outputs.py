"""A run's output folder: which files the run wrote there, and their fingerprints."""

import hashlib
import os
import stat
from collections.abc import Collection, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

from runner.model.record import Record
from runner.model.snapshot import OutputFile

LARGE = 2**18


def listing(folder: Path) -> dict[str, str]:
    """Each file, with a mark that changes when it is written."""
    found = {}
    for parent, _, names in os.walk(folder):
        for path in (f"{parent}/{name}" for name in names):
            with suppress(OSError):
                info = os.lstat(path)
                if stat.S_ISREG(info.st_mode):
                    found[path] = f"{info.st_ino} {info.st_size} {info.st_ctime_ns}"
    return found


def written_since(before: dict[str, str], folder: Path) -> list[Path]:
    written = (path for path, mark in listing(folder).items() if before.get(path) != mark)
    return list(map(Path, sorted(written, key=lambda path: path.split("/"))))


def worktree_folder(record: Record, earlier: Collection[str]) -> Path:
    """Where what the job wrote beside its code is kept. Runs that share a folder get one each."""
    plain = record.output / "worktree"
    taken = any(path.startswith(f"{plain}/") for path in earlier)
    return record.output / f"worktree-{record.id}" if taken else plain


def inherit(earlier: Record, output: Path, tree: Path) -> None:
    """Copy an earlier run's outputs, and put what it wrote beside its code back there."""
    _copy_tree(earlier.output, output, but=earlier.worktree)
    if earlier.worktree and earlier.worktree.is_dir():
        _copy_tree(earlier.worktree, tree)


def put_back(worktree: Path, tree: Path) -> None:
    """Move what a run wrote beside its code into its working tree again."""
    if worktree.is_dir() and not worktree.is_symlink():
        _copy_tree(worktree, tree, move=True)
        with suppress(OSError):
            worktree.rmdir()


def fingerprints(paths: Iterable[Path]) -> tuple[OutputFile, ...]:
    """Only large files go to threads: on small ones, threads mostly wait for each other."""
    pool = ThreadPoolExecutor(4)
    try:
        found = [
            pool.submit(_fingerprint, path) if _is_large(path) else _fingerprint(path)
            for path in paths
        ]
        done = (each.result() if isinstance(each, Future) else each for each in found)
        return tuple(filter(None, done))
    finally:
        pool.shutdown(wait=False, cancel_futures=True)


def altered(record: Record) -> list[tuple[str, str]]:
    """The outputs that are `removed` or `changed` since the run listed them."""
    now = {file.path: file for file in fingerprints(file.path for file in record.outputs)}
    return [
        ("changed" if file.path in now else "removed", name_of(file.path, record))
        for file in record.outputs
        if now.get(file.path) != file
    ]


def name_of(path: Path, record: Record) -> str:
    """An output's name, the same in every run that writes it."""
    if record.worktree and path.is_relative_to(record.worktree):
        return f"worktree/{path.relative_to(record.worktree)}"
    return os.path.relpath(path, record.output)


def _copy_tree(source: Path, target: Path, but: Path | None = None, move: bool = False) -> None:
    """Replaces what is there, and never writes through a link."""
    import shutil

    for path in source.iterdir():
        place, is_folder = target / path.name, path.is_dir() and not path.is_symlink()
        if place.is_symlink() or place.is_file():
            place.unlink()
        if is_folder and path != but:
            place.mkdir(exist_ok=True)
            _copy_tree(path, place, move=move)
            if move:
                path.rmdir()
        elif move:
            shutil.move(path, place)
        elif path.is_symlink() or path.is_file():
            shutil.copy2(path, place, follow_symlinks=False)


def _is_large(path: Path) -> bool:
    with suppress(OSError):
        return path.stat().st_size > LARGE
    return False


def _fingerprint(path: Path) -> OutputFile | None:
    with suppress(OSError), path.open("rb", buffering=0) as file:
        digest = hashlib.file_digest(file, "sha256").hexdigest()
        return OutputFile(path, file.tell(), digest)
    return None
