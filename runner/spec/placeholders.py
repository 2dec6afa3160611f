"""Find placeholders, and fill all that can be filled without knowing the host."""

import os
import re
from collections.abc import Collection, Mapping
from pathlib import Path

from msgspec import Struct

from runner.errors import nearest
from runner.model import layout
from runner.model.template import Slot, Template, calculate, join, shown, slots
from runner.spec.settings import Setting

NUMBERS = ("rank", "devices", "cpus", "port", "local_rank", "nodes", "node_rank")
BUILT_IN = (*NUMBERS, "out", "source", "args", "run", "master_addr")
MAX_DEPTH = 32
MAX_LENGTH = 2**17  # Linux refuses a longer argument or variable

_NAME = r"[^\W\d]\w*"
_TERM = r"[( ]*-?\w+(?:\.\w+)?[) ]*"
_INSIDE = rf"now:[^{{}}\n]+|(?=[^{{}}]{{0,200}}\}})(?=[-+*/%() \d]*{_NAME}){_TERM}(?:(?://|\*\*|[-+*/%]){_TERM})*"
# Anchored on both sides, so that `{1e-3}`, `{"a": 1}` and `{ x; }` hold no name.
_BODY = rf"(?![ ]*[\d.]+[^\W\d])(?:{_INSIDE})\??"
PLACEHOLDER = re.compile(rf"\{{(?P<escaped>\{{{_BODY}\}})\}}|(?<!\$)\{{(?P<body>{_BODY})\}}")


def is_url(template: Template) -> bool:
    return bool(re.match(r"[A-Za-z][A-Za-z0-9+.-]*://", shown(template)))


class Unset(Exception):
    """A placeholder names a parameter, or data, that has no value."""

    def __init__(self, name: str, optional: bool) -> None:
        self.name, self.optional = name, optional


class Scope(Struct):
    """The names that one task's placeholders may use."""

    settings: Setting
    given: Mapping[str, str]  # from the command line: literal, and relative to where it is typed
    source: Path | None = None  # set for host paths; None where the text is for the container
    typed_paths: set[str] = set()  # the values of `given` that began a path
    _open: list[str] = []
    _known: dict[str, Template] = {}

    def on_host(self, source: Path) -> "Scope":
        return Scope(self.settings, self.given, source, self.typed_paths)

    def template(self, setting: Setting, kinds: Collection[str] = ()) -> Template | None:
        """The setting's text with slots of only these kinds; None where an optional is unset."""
        try:
            template = self._expand(setting, wildcards="glob" in kinds)
        except Unset as unset:
            self.insist(unset, setting)
            return None
        for slot in slots(template):
            if slot.kind not in kinds:
                raise setting.error(f"`{slot}` is not known in time for this", "Use a parameter.")
        return template

    def text(self, setting: Setting | None) -> str | None:
        template = self.template(setting) if setting else None
        return None if template is None else shown(template)

    def path(self, setting: Setting, kinds: Collection[str] = ()) -> Template | None:
        """An absolute host path."""
        template = self.template(setting, kinds)
        if template is None:
            return None
        if not template:
            raise setting.error("is empty", "Give it a path.")
        if template[0] == Slot("path", "out"):
            return template
        head, rest = (template[0], template[1:]) if isinstance(template[0], str) else ("", template)
        if re.match(r"\$[{A-Za-z_]", setting.text):
            fix = "Use `~`, or a parameter that the command line sets."
            raise setting.error("host variables are not expanded in paths", fix)
        first = PLACEHOLDER.match(setting.text)
        typed = self.given.get((first["body"] or "").strip(" ?")) if first else None
        self.typed_paths.update([typed] if typed else [])
        base = Path.cwd() if typed else setting.file.path.absolute().parent.resolve()
        return join((os.path.join(base, os.path.expanduser(head)), *rest))  # noqa: PTH111, PTH118

    def insist(self, unset: Unset, setting: Setting) -> None:
        if not unset.optional:
            raise setting.error(
                f"`{{{unset.name}}}` has no value",
                f"Pass {unset.name}=VALUE, give it a default, "
                f"or write `{{{unset.name}?}}` to drop the word where it is unset.",
            ) from None

    def fill(self, body: str, setting: Setting) -> Template:
        """The value of `{body}`. Raises Unset."""
        name, optional = body.removesuffix("?").strip(), body.endswith("?")
        try:
            value = self._lookup(name, setting)
        except Unset as unset:
            raise Unset(unset.name, optional or unset.optional) from None
        if value is None or (optional and not value):
            raise Unset(name, optional)
        if optional and value == (Slot("env", name.removeprefix("env.")),):
            return (Slot("env?", name.removeprefix("env.")),)
        return value

    def value_of(self, name: str) -> Template | None:
        """A parameter's value, or for `env.NAME` the one that [env] gives. None where unset."""
        try:
            return self._lookup(name, self.settings)
        except Unset as unset:
            if name.startswith("env."):
                self.insist(unset, self.settings.table("env").table(name.removeprefix("env.")))
            return None

    def _param(self, name: str) -> Template | None:
        if name in self.given:
            return join([self.given[name]])
        default = self.settings.table("params").table(name).get("default")
        return self._nested(name, default) if default else None

    def _expand(self, setting: Setting, wildcards: bool = False) -> Template:
        def own(text: str) -> list[str | Slot]:
            parts = re.split("([*?])", text) if wildcards else [text]
            return [Slot("glob", part) if n % 2 else part for n, part in enumerate(parts)]

        parts: list[str | Slot] = []
        end = length = 0
        for match in PLACEHOLDER.finditer(text := setting.text):
            value = (match["escaped"],) if match["escaped"] else self.fill(match["body"], setting)
            parts += [*own(text[end : match.start()]), *value]
            end, length = match.end(), length + len(shown(value))
            if length > MAX_LENGTH:
                raise setting.error("is longer than 128 KiB once filled in", "Pass a file instead.")
        return join([*parts, *own(text[end:])])

    def _nested(self, name: str, setting: Setting) -> Template | None:
        if name in self._open or len(self._open) > MAX_DEPTH:
            chain = " -> ".join([*self._open, name])
            cause = "refers to itself" if name in self._open else f"nests over {MAX_DEPTH} deep"
            raise setting.error(f"{cause}: {chain}", "Give one of them a plain value.")
        if name not in self._known:
            self._open.append(name)
            try:
                self._known[name] = self._expand(setting)
            except Unset as unset:
                if unset.optional:
                    return None
                raise
            finally:
                self._open.pop()
        return self._known[name]

    def _lookup(self, name: str, setting: Setting) -> Template | None:
        group, _, member = name.partition(".")
        if self.settings.table("params").get(name):
            return self._param(name)
        if name in NUMBERS:
            return (Slot("number", name),)
        if name in ("out", "run"):
            return (Slot("path" if name == "out" else "run", name),)
        if name == "master_addr":
            return (Slot("address", name),)
        if name == "source":
            return (str(self.source or layout.WORK),)
        if name == "args":
            raise setting.error("`{args}` must be a word of its own in `run`")
        if name.startswith("now:"):
            return (Slot("now", name.removeprefix("now:")),)
        if group == "env" and member.isascii() and member.isidentifier():
            own = self.settings.table("env").get(member)
            if own and name not in self._open[-1:]:
                return self._nested(name, own)
            return (Slot("env", member),)
        if group == "data" and (data := self.settings.table("data").get(member)):
            if self.source:
                fix = "Put the part that the paths share in a parameter."
                raise setting.error(f"`{{{name}}}` is a path inside the container", fix)
            value = self._nested(name, path) if (path := data.get("path")) else None
            return value if value is None or is_url(value) else (Slot("path", name),)
        return self._arithmetic(name, setting)

    def _arithmetic(self, expression: str, setting: Setting) -> Template:
        params = self.settings.entries("params")
        known = [*params, *BUILT_IN, *(f"data.{name}" for name in self.settings.entries("data"))]
        # Hyphenated parameters are names; any other hyphen is a minus.
        names = [re.escape(name) + r"\b" for name in sorted(params, reverse=True) if "-" in name]

        def number(match: re.Match[str]) -> str:
            if match[0] not in known:
                whole = expression if re.fullmatch(r"[\w.-]+", expression) else match[0]
                raise setting.error(
                    f"unknown placeholder `{{{whole}}}`",
                    f"{nearest(whole, known, 'names')}\n"
                    f"Declare it in [params], or write `{{{{{expression}}}}}` for the text itself.",
                )
            match self.fill(match[0], setting):
                case (Slot("number", text),):
                    return f"({text})"
                case (str(text),) if re.fullmatch(r"[-+]?[0-9]{1,30}(_[0-9]{3}){0,9}", text):
                    return f"({int(text)})"
                case other:
                    raise setting.error(
                        f"`{{{expression}}}` needs numbers, but {match[0]} is `{shown(other)}`",
                        "Set it to a whole number.",
                    )

        filled = re.sub("|".join([*names, rf"\b{_NAME}(?:\.\w+)?"]), number, expression)
        try:
            try:
                return (str(calculate(filled, {})),)
            except KeyError:
                calculate(filled, {name: 10**n + 1 for n, name in enumerate(NUMBERS, 2)})
                return (Slot("number", filled),)
        except ZeroDivisionError:
            raise setting.error(f"`{{{expression}}}` divides by zero") from None
        except (SyntaxError, ValueError, RecursionError, MemoryError):
            fix = "Use whole numbers, names, parentheses and + - * / %."
            raise setting.error(f"`{{{expression}}}` is not arithmetic", fix) from None
