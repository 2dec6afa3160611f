"""Gather packages from `pip` lines, requirements files, pyproject.toml and environment.yml."""

import os
import re
from collections.abc import Iterator
from pathlib import Path
from urllib.parse import unquote

from msgspec import Struct

from runner.environment.inputs import Inputs
from runner.environment.packages.metadata import FILES, Metadata, read_metadata
from runner.environment.packages.project import as_project
from runner.environment.packages.requirement_lines import (
    ARCHIVES,
    check_variables,
    checked,
    is_local,
    split_option,
)
from runner.environment.recipe import Packages, Project
from runner.environment.versions import normal_name
from runner.errors import UsageError, nearest
from runner.model.builder import SCRATCH

MAX_NESTING = 16


class Gathered(Struct):
    source: Path
    inputs: Inputs
    secrets: tuple[str, ...] = ()  # the variables that addresses may use
    pip: list[str] = []
    constraints: list[str] = []
    options: list[str] = []
    files: dict[str, bytes] = {}
    conda: list[str] = []
    channels: list[str] = []
    python: list[str] = []  # specifiers that the files ask for
    variables: dict[str, str] = {}
    projects: dict[Path, Project] = {}
    _seen: set[object] = set()
    _depth: int = 0

    def packages(self) -> Packages:
        # An index may hold a stranger's package under the name of one in the code folder.
        local = {normal_name(project.name) for project in self.projects.values()}
        text = " ".join(self.pip + self.constraints + self.options)
        return Packages(
            pip=tuple(sorted({line for line in self.pip if normal_name(line) not in local})),
            constraints=tuple(sorted(set(self.constraints))),
            options=tuple(dict.fromkeys(self.options)),
            files=self.files,
            conda=tuple(sorted(set(self.conda))),
            channels=tuple(dict.fromkeys(self.channels)),
            secrets=tuple(sorted({name for name in self.secrets if f"${{{name}}}" in text})),
        )

    def add_own_project(self) -> None:
        try:
            if metadata := read_metadata(self.source, Inputs()):
                self.projects[self.source] = as_project(self.source, self.source, metadata)
        except UsageError as error:  # the job may not need it at all
            self.inputs.warnings.append(f"{error.place} {error.cause}; it is not installed")

    def add_file(self, path: Path, place: str, constraint: bool = False) -> None:
        if not self._first_time((os.path.realpath(path), constraint)):
            return
        if self._depth == MAX_NESTING:
            raise UsageError(f"files include each other more than {MAX_NESTING} deep", "", place)
        self._depth += 1
        if path.suffix.lower() in (".yml", ".yaml"):
            self._add_conda_file(path, place)
        elif path.suffix == ".toml" or path.name in FILES:
            self._add_project_file(path, place)
        else:
            for number, line in _logical_lines(self.inputs.text(path, place)):
                self.add_line(line, path.parent, f"{path}:{number}", constraint)
        self._depth -= 1

    def add_line(self, line: str, folder: Path, place: str, constraint: bool = False) -> None:
        """`folder` is where the line's relative paths start."""
        option, value = split_option(re.sub(r"(^|\s)#.*", "", line).strip(), place)
        check_variables(value, self.secrets, place)
        if option in ("--requirement", "--constraint"):
            self.add_file(folder / value, place, constraint or option == "--constraint")
        elif option == "--find-links" and is_local(value, anyway=True):
            self._add_links(self._locate(value, folder), place)
        elif option not in ("", "--editable"):
            self.options.append(f"{option} {value}".strip())
        elif is_local(value, anyway=bool(option)):
            self._add_local(value, folder, place)
        elif value:
            (self.constraints if constraint else self.pip).append(checked(value, place))

    def _add_conda_file(self, path: Path, place: str) -> None:
        from runner.environment.packages.conda_file import read_conda_file

        file = read_conda_file(path, place, self.inputs)
        self.python.append(file.python)
        self.conda += file.conda
        self.channels += file.channels
        self.variables |= file.variables
        for line in file.pip:
            self.add_line(line, path.parent, str(path))

    def _add_project_file(self, path: Path, place: str) -> None:
        if self.inputs.content(path, place) is None:
            return
        metadata = read_metadata(
            path.parent, self.inputs, FILES if path.name in FILES else [path.name]
        )
        if not metadata or metadata.requires is None:
            fix = "Name a requirements file in its place, or list the packages in `pip`."
            raise UsageError(f"{path} does not list its dependencies as plain values", fix, place)
        self._add_dependencies(metadata, path.parent, [], str(path))

    def _add_local(self, value: str, folder: Path, place: str) -> None:
        match = re.fullmatch(r"(?:[\w.-]+(\[.*?\])?\s*@\s*)?(.*?)(\[.*\])?(\s*;.*|\s+--.*)?", value)
        assert match
        path, extras = self._locate(match[2], folder), match[1] or match[3] or ""
        if path.name.endswith(ARCHIVES):
            self.pip.append(
                f"{SCRATCH / self._send(path, 'wheels', place)}{extras}{match[4] or ''}"
            )
        elif not (metadata := read_metadata(path, self.inputs)):
            fix = f"A package's folder holds one of {', '.join(FILES)}."
            self.inputs.problems.append(UsageError(f"there is no package in {path}", fix, place))
        elif not path.is_relative_to(self.source):
            fix = "Move it there, or build a wheel of it (`pip wheel --no-deps`) and name that."
            raise UsageError(f"{path} is outside the code folder {self.source}", fix, place)
        else:
            self.projects[path] = as_project(path, self.source, metadata)
            if metadata.requires is None:
                self.inputs.warnings.append(
                    f"{place}: {path} computes its dependencies, so they are not installed; "
                    "list them in `pip` or `requirements`"
                )
            self._add_dependencies(metadata, path, re.findall(r"[\w.-]+", extras), place)

    def _add_dependencies(
        self, metadata: Metadata, folder: Path, extras: list[str], place: str
    ) -> None:
        self.python.append(metadata.python or "")
        offered = {normal_name(name): lines for name, lines in metadata.extras.items()}
        lines = list(metadata.requires or ())
        for extra in map(normal_name, extras):
            if extra not in offered:
                fix = nearest(extra, offered, "extras")
                raise UsageError(f"{folder} has no extra `{extra}`", fix, place)
            lines += offered[extra]
        for line in lines:
            if not self._first_time((folder, line)):
                continue
            if metadata.name and normal_name(line) == normal_name(metadata.name):
                own = re.findall(r"[\w.-]+", line.partition("[")[2].partition("]")[0])
                self._add_dependencies(metadata, folder, own, place)
            else:
                self.add_line(line, folder, place)

    def _add_links(self, folder: Path, place: str) -> None:
        if not folder.is_dir():
            self.inputs.problems.append(UsageError(f"there is no folder {folder}", "", place))
        for path in sorted(folder.glob("*")):
            if path.name.endswith(ARCHIVES):
                self._send(path, "links", place)
                self.options.append(f"--find-links {SCRATCH / 'links'}")

    def _send(self, path: Path, folder: str, place: str) -> str:
        name = f"{folder}/" + re.sub(r"[^\w.+!-]", "_", path.name)
        self.files[name] = self.inputs.content(path, place) or b""
        return name

    def _locate(self, value: str, folder: Path) -> Path:
        """pip starts from where it is run, which is usually the code folder."""
        if value.startswith("file:"):
            value = unquote(value[5:].removeprefix("//").partition("#")[0])
        value = os.path.expanduser(value)  # noqa: PTH111 (Path's raises on an unknown user)
        near, far = (Path(os.path.normpath(start / value)) for start in (folder, self.source))
        usable = [
            path
            for path in (near, far)
            if os.path.exists(path) and (path == self.source or path != folder or _is_package(path))  # noqa: PTH110
        ]
        return usable[0] if usable else near

    def _first_time(self, key: object) -> bool:
        new = key not in self._seen
        self._seen.add(key)
        return new


def _is_package(folder: Path) -> bool:
    return any((folder / name).exists() for name in FILES)


def _logical_lines(text: str) -> Iterator[tuple[int, str]]:
    pending, first = "", 1
    for number, line in enumerate([*text.split("\n"), ""], 1):
        if line.rstrip().endswith("\\") and not line.lstrip().startswith("#"):
            pending += line.rstrip()[:-1]
        else:
            yield first, pending + line
            pending, first = "", number + 1
