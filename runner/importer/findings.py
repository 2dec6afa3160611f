"""What reading a script yields: the commands that it would run, and what to tell of the rest."""

import posixpath
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import pairwise
from typing import Literal

from runner.importer.values import Node, Value, Var, text_of, vanishes

Kind = Literal["changed", "dropped", "shell step", "not reached", "not converted"]


@dataclass(frozen=True, order=True)
class Note:
    line: int  # 0 where it is about the whole script
    kind: Kind
    text: str


class Unsupported(Exception):
    """The script does something that only bash itself can follow."""

    def __init__(self, cause: str, line: int = 0) -> None:
        self.cause, self.line = cause, line


class Endless(Unsupported):
    """It passes a limit, as a script that never ends does."""


@dataclass(frozen=True)
class Call:
    """One command. Pipes and redirections that must stay are among its words, as Marks."""

    words: tuple[Value, ...]
    env: Mapping[str, Value]
    cwd: Value
    line: int = field(compare=False)
    outputs: tuple[tuple[str, Value], ...] = ()  # operator and file
    job: int = field(default=0, compare=False)  # which `&` started it, if any
    turns: tuple[tuple[int, int], ...] = field(default=(), compare=False)  # loop, and which turn
    copies: int = 1  # of `srun`

    @cached_property
    def argv(self) -> list[str]:
        return [text_of(word) for word in self.words if not vanishes(word)]

    @cached_property
    def program(self) -> str:
        return posixpath.basename(next(iter(self.argv), ""))

    @cached_property
    def stages(self) -> set[str]:
        """The programs of its pipeline."""
        return {self.program, *(after for word, after in pairwise(self.argv) if word == "|")}

    def nodes(self) -> Iterator[Node]:
        for value in (*self.words, *self.env.values(), self.cwd):
            yield from value

    def changed(self, change: Callable[[Value], Value]) -> "Call":
        env = {name: change(value) for name, value in self.env.items()}
        return replace(self, words=tuple(map(change, self.words)), env=env, cwd=change(self.cwd))


@dataclass
class Reading:
    """One way through a script."""

    calls: list[Call] = field(default_factory=list)
    notes: set[Note] = field(default_factory=set)
    status: int = 0  # of an `exit`
    compared: dict[str, tuple[Var, list[str]]] = field(default_factory=dict)  # by key, with what
    pinned: dict[str, int] = field(default_factory=dict)  # keys that a line depends on
    names: dict[str, str] = field(default_factory=dict)  # of arguments, by key
    options: set[str] = field(default_factory=set)  # of `set`
    visited: set[int] = field(default_factory=set)  # lines
    present: dict[str, bool] = field(default_factory=dict)  # paths that were found: is it a folder?
    missed: tuple[str, bool] | None = None  # the last path that was not
    inherited: dict[str, str] = field(default_factory=dict)  # what the trace must set for it
    sourced: dict[str, str] = field(default_factory=dict)  # path and text

    def note(self, line: int, kind: Kind, text: str) -> None:
        self.notes.add(Note(line, kind, text))
