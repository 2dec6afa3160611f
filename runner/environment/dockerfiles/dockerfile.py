"""Read from a Dockerfile which images and files it needs, and whether it needs BuildKit."""

import json
import re
from collections.abc import Iterator, Mapping
from pathlib import Path

from msgspec import Struct

from runner.environment.recipe import Base
from runner.errors import UsageError

_WORD = re.compile(r"""(?:"(?:\\.|[^"\\])*"|'[^']*'|\\\S|[^\s\\])+""")
_HEREDOC = re.compile(r"""\d*<<-?(["']?)([A-Za-z_][\w.-]*)\1""")
_VARIABLE = re.compile(r"\$(?:(\w+)|\{(\w+)(?::?([-+])([^}]*))?\})")
_CLASSIC_FLAGS = {"FROM": (), "RUN": (), "COPY": ("from", "chown"), "ADD": ("chown",)}
IMAGE_NAME = re.compile(
    r"([\w.-]+(:\d+)?/)?[a-z0-9][a-z0-9._/-]*(:\w[\w.-]*)?(@sha256:[0-9a-f]{64})?", re.ASCII
)


class _Instruction(Struct, frozen=True):
    name: str
    words: list[re.Match[str]]  # they know their offsets in the file
    place: str
    heredoc: bool


class Needs(Struct):
    bases: list[Base] = []
    sources: dict[str, str] = {}  # pattern -> place
    declared: dict[str, bool] = {}  # ARG -> whether it has a default
    buildkit: str = ""


def read_dockerfile(text: str, path: Path, args: Mapping[str, str]) -> Needs:
    needs, stages = Needs(), list[str]()
    outer: dict[str, str] = {}
    scope, scopes = outer, dict[str, dict[str, str]]()
    for step in _instructions(text, path):
        flags = []
        words = list(step.words)
        while words and words[0][0].startswith("--"):
            flags.append(words.pop(0))
        classic = _CLASSIC_FLAGS.get(step.name)
        newer = classic is not None and any(
            flag[0][2:].partition("=")[0] not in classic for flag in flags
        )
        if step.name == "FROM":
            newer = any("PLATFORM" in flag[0] for flag in flags)
        if (newer or step.heredoc) and not needs.buildkit:
            needs.buildkit = step.place

        if step.name == "FROM" and words:
            name = _expanded(words[0][0], outer)
            _add_base(needs, name, words[0].span(), stages, step)
            stages.append(words[2][0].lower() if len(words) > 2 else "")
            scope = scopes[stages[-1]] = dict(scopes.get(name.lower(), {}))
        elif step.name == "ARG":
            for name, equals, default in (word[0].partition("=") for word in words):
                needs.declared[name] = needs.declared.get(name, False) or bool(equals)
                value = _expanded(default, scope) if equals else outer.get(name, "")
                scope[name] = args.get(name, value)
        elif step.name == "ENV" and words:
            pairs = [word[0].partition("=")[::2] for word in words]
            if "=" not in words[0][0]:
                pairs = [(words[0][0], " ".join(word[0] for word in words[1:]))]
            scope |= {name: _expanded(value, scope) for name, value in pairs}
        elif step.name in ("COPY", "ADD"):
            if origin := next((flag for flag in flags if flag[0].startswith("--from=")), None):
                span = (origin.start() + len("--from="), origin.end())
                _add_base(needs, _expanded(origin[0][7:], scope), span, stages, step)
            else:
                for source in _sources([word[0] for word in words]):
                    if not re.match(r"<<|\w+://|git@", source := _expanded(source, scope)):
                        needs.sources.setdefault(source, step.place)
        elif step.name == "RUN":
            for flag in (flag[0][8:] for flag in flags if flag[0].startswith("--mount=")):
                mount = dict(each.partition("=")[::2] for each in _expanded(flag, scope).split(","))
                if mount.get("type", "bind") == "bind" and "from" not in mount:
                    needs.sources.setdefault(mount.get("source", mount.get("src", ".")), step.place)
    if not stages:
        raise UsageError(
            "has no FROM line", "Start it with `ARG BASE` and `FROM $BASE`.", str(path)
        )
    return needs


def with_bases(text: str, names: Mapping[Base, str]) -> str:
    """The Dockerfile with each base under the given name, and every line where it was."""
    for base in sorted(names, key=lambda each: each.span, reverse=True):
        text = text[: base.span[0]] + names[base] + text[base.span[1] :]
    return text


def _add_base(
    needs: Needs, name: str, span: tuple[int, int], stages: list[str], step: _Instruction
) -> None:
    if name and (name == "scratch" or name.isdigit() or name.lower() in stages):
        return
    if not IMAGE_NAME.fullmatch(name):
        fix = "Check it, and that `args` in [image] gives each ARG that it uses."
        raise UsageError(f"`{name}` is not an image's name", fix, step.place)
    needs.bases.append(Base(name, span, copied=step.name != "FROM"))


def _sources(words: list[str]) -> list[str]:
    try:
        listed = json.loads(" ".join(words))
    except (ValueError, RecursionError):
        listed = None
    return [str(each) for each in listed[:-1]] if isinstance(listed, list) else words[:-1]


def _expanded(word: str, scope: Mapping[str, str]) -> str:
    def value(match: re.Match[str]) -> str:
        found = scope.get(match[1] or match[2], "")
        return {None: found, "-": found or match[4], "+": found and match[4]}[match[3]]

    return _VARIABLE.sub(value, re.sub(r"[\"']", "", word))


def _instructions(text: str, path: Path) -> Iterator[_Instruction]:
    backtick = re.match(r"(?i)(#\s*\w+\s*=.*\n)*?#\s*escape\s*=\s*`", text)
    escape = "`" if backtick else "\\"
    lines = enumerate(re.finditer(r"(?m)^.*$", text), 1)
    words: list[re.Match[str]] = []
    first = 0
    for number, line in lines:
        content = line[0].rstrip()
        if not content or content.lstrip().startswith("#"):
            continue
        goes_on = content.endswith(escape)
        first = first if words else number
        words += _WORD.finditer(text, line.start(), line.start() + len(content) - goes_on)
        if words and (not goes_on or not text[line.end() :].strip()):
            name = words[0][0].upper()
            ends = [match[2] for word in words if (match := _HEREDOC.fullmatch(word[0]))]
            ends = ends if name in ("RUN", "COPY", "ADD") else []
            for end in ends:
                next((None for _, body in lines if body[0].strip() == end), None)
            yield _Instruction(name, words[1:], f"{path}:{first}", bool(ends))
            words = []
