"""What a project declares in pyproject.toml, setup.cfg and setup.py. None of it is run."""

import os
import re
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import msgspec
import tomli
from msgspec import Struct

from runner.environment.inputs import Inputs
from runner.environment.packages.tool_tables import poetry_fields, uv_sources, with_sources
from runner.errors import UsageError

if TYPE_CHECKING:
    import ast

FILES = ("setup.py", "setup.cfg", "pyproject.toml")  # the later wins


class Metadata(Struct, frozen=True):
    name: str | None = None
    version: str | None = None
    root: str | None = None  # the folder that holds its top-level packages
    python: str | None = None
    requires: list[str] | None = None  # None where only running the build would tell
    extras: dict[str, list[str]] = {}
    entry_points: dict[str, dict[str, str]] = {}


def read_metadata(folder: Path, inputs: Inputs, names: Sequence[str] = FILES) -> Metadata | None:
    """None where the folder is no package."""
    fields: dict[str, Any] = {}
    for path in (folder / name for name in names):
        if os.path.isfile(path):  # noqa: PTH113 (false, and no error, in a closed folder)
            fields |= _fields(path, inputs)
    return msgspec.convert(fields, Metadata) if fields else None


def _fields(path: Path, inputs: Inputs) -> dict[str, Any]:
    reader = {".py": _setup_py, ".cfg": _setup_cfg, ".toml": _pyproject}[path.suffix]
    try:
        fields = {key: value for key, value in reader(path, inputs).items() if value is not None}
        msgspec.convert(fields, Metadata)
    except (ValueError, TypeError, AttributeError, LookupError, RecursionError) as error:
        cause = f"cannot be read as a Python project's settings: {error}"
        raise UsageError(cause, "Correct the file.", str(path)) from None
    return fields


def _pyproject(path: Path, inputs: Inputs) -> dict[str, Any]:
    table = tomli.loads(inputs.text(path, ""))
    project, tools = table.get("project", {}), table.get("tool", {})
    setuptools = tools.get("setuptools", {})
    found = setuptools.get("packages")
    where = found.get("find", {}).get("where") if isinstance(found, dict) else None
    wheel = tools.get("hatch", {}).get("build", {}).get("targets", {}).get("wheel", {})
    hatch_root = os.path.dirname(wheel["packages"][0]) if wheel.get("packages") else None  # noqa: PTH120
    requires = project.get("dependencies", [] if project else None)
    if "dependencies" in project.get("dynamic", ()):
        listed = setuptools.get("dynamic", {}).get("dependencies", {}).get("file")
        requires = _includes(path, [listed] if isinstance(listed, str) else listed)
    sources = uv_sources(tools.get("uv", {}), path.parent, inputs)
    extras = {
        name: with_sources(lines, sources)
        for name, lines in project.get("optional-dependencies", {}).items()
    }
    scripts = {"console_scripts": project.get("scripts"), "gui_scripts": project.get("gui-scripts")}
    entry_points = project.get("entry-points", {}) | {k: v for k, v in scripts.items() if v}
    fields = {
        "name": project.get("name"),
        "version": project.get("version"),
        "root": setuptools.get("package-dir", {}).get("") or (where[0] if where else hatch_root),
        "python": project.get("requires-python"),
        "requires": requires and with_sources(requires, sources),
        "extras": extras or None,
        "entry_points": entry_points or None,
    }
    declared = {key: value for key, value in fields.items() if value is not None}
    return poetry_fields(tools["poetry"]) | declared if "poetry" in tools else declared


def _setup_cfg(path: Path, inputs: Inputs) -> dict[str, Any]:
    import configparser

    parser = configparser.ConfigParser(interpolation=None, strict=False)
    try:
        parser.read_string(inputs.text(path, ""))
    except configparser.Error as error:
        raise ValueError(" ".join(str(error).split())) from None
    sections = {name: dict(parser[name]) for name in parser.sections()}
    options = sections.get("options", {})
    requires = options.get("install_requires")
    if requires and requires.startswith("file:"):
        options["install_requires"] = "\n".join(_includes(path, requires[5:].split(",")) or ())
    folders = _pairs(options.get("package_dir", ""))
    if where := sections.get("options.packages.find", {}).get("where"):
        folders.setdefault("", where)
    return _setuptools(
        sections.get("metadata", {})
        | options
        | {
            "package_dir": folders,
            "extras_require": sections.get("options.extras_require"),
            "entry_points": sections.get("options.entry_points"),
        }
    )


def _setup_py(path: Path, inputs: Inputs) -> dict[str, Any]:
    """The arguments of `setup()` that are literals, or names of literals."""
    import ast
    import warnings

    try:
        with warnings.catch_warnings(action="ignore"):
            tree = ast.parse(inputs.content(path, "") or b"")
    except (SyntaxError, ValueError):  # perhaps Python 2
        return {"name": ""}
    names = {
        ast.unparse(node.targets[0]): node.value
        for node in ast.walk(tree)
        if isinstance(node, ast.Assign)
    }
    for name in _changed_names(tree):
        names.pop(name, None)
    for node in ast.walk(tree):
        if isinstance(node, ast.Call) and ast.unparse(node.func).rpartition(".")[2] == "setup":
            given: dict[Any, Any] = {"install_requires": []}
            for keyword in node.keywords:
                try:
                    value = names.get(ast.unparse(keyword.value), keyword.value)
                    given[keyword.arg] = ast.literal_eval(value)
                except (ValueError, TypeError):
                    given[keyword.arg or "install_requires"] = None
            return _setuptools(given) | {"name": given.get("name") or ""}
    return {"name": ""}


def _changed_names(tree: "ast.AST") -> set[str]:
    """Those whose first value may not be the last."""
    import ast

    stored: list[str] = []
    changed = set()
    for node in ast.walk(tree):
        match node:
            case ast.Name(name, ast.Store()):
                stored.append(name)
            case ast.Attribute(ast.Name(name), "append" | "extend" | "insert" | "remove" | "pop"):
                changed.add(name)
    return changed | {name for name, count in Counter(stored).items() if count > 1}


def _setuptools(given: dict[str, Any]) -> dict[str, Any]:
    requires, groups = given.get("install_requires"), given.get("entry_points") or {}
    if isinstance(groups, str):
        groups = dict(re.findall(r"(?ms)^[^\S\n]*\[(.+?)\](.*?)(?=^[^\S\n]*\[|\Z)", groups))
    extras = given.get("extras_require") or {}
    return {
        "name": given.get("name"),
        "version": str(given["version"]) if given.get("version") else None,
        "root": (given.get("package_dir") or {}).get(""),
        "python": given.get("python_requires"),
        "requires": None if requires is None else _lines(requires),
        "extras": {name: _lines(lines) for name, lines in extras.items()} or None,
        "entry_points": {group: _pairs(lines) for group, lines in groups.items()} or None,
    }


def _includes(path: Path, names: list[str] | None) -> list[str] | None:
    return [f"-r {path.parent / name.strip()}" for name in names] if names else None


def _lines(value: str | list[str]) -> list[str]:
    lines = value.splitlines() if isinstance(value, str) else value
    return [line.strip() for line in lines if line.strip()]


def _pairs(value: str | list[str]) -> dict[str, str]:
    parts = (line.partition("=") for line in _lines(value))
    return {name.strip(): target.strip() for name, _, target in parts}
