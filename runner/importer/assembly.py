"""Put the ways through a script together as one spec, with what they share at the top."""

import os
import re
import shlex
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from runner.importer import project
from runner.importer.convert.mentions import mentions_in
from runner.importer.convert.outline import Language, Outline, Places
from runner.importer.convert.steps import Step
from runner.importer.convert.tasks import Table, tables_of
from runner.importer.convert.ways import Ways, explore
from runner.importer.findings import Note
from runner.importer.programs import PACKAGES
from runner.importer.script import parse
from runner.importer.secrets import MARKED
from runner.importer.shell.printing import repository_of
from runner.importer.shell.state import Scenario
from runner.importer.shell.syntax import effects
from runner.importer.values import text_of

_TABLES = ("params", "data", "env")


@dataclass(frozen=True)
class Mode:
    """One way to call the script, and the `runner up` that is meant to do the same."""

    outline: Outline
    task: str | None = None
    profile: str | None = None
    names: Mapping[str, str] = field(default_factory=dict)  # of parameters, by key

    @property
    def label(self) -> str:
        return self.task or (f"--profile {self.profile}" if self.profile else "")


@dataclass(frozen=True)
class Conversion:
    table: Table
    notes: frozenset[Note]
    source: str
    modes: tuple[Mode, ...] = ()  # none where the script is only wrapped


def convert(
    scenario: Scenario,
    spec_folder: str,
    language: Language,
    left_out: tuple[str, ...] = (),
) -> Conversion:
    ways = explore(scenario)
    outlines = list(ways.outlines.values())
    places = Places(scenario.start, _source(scenario.start, outlines), spec_folder, left_out)
    entries = [m.path for each in outlines for c in each.programs for m in mentions_in(c)]
    notes = {*_unreached(scenario, outlines), *_tokens(scenario)}
    top = _environment(scenario, places, entries, outlines, notes)
    chains, names = {}, {}
    exported = [{name for call in each.programs for name in call.env} for each in outlines]
    partial = set.union(*exported) - set.intersection(*exported)
    for value, outline in ways.outlines.items():
        if ways.selector:
            outline.reading.pinned[ways.selector.key] = 0
            outline.selector = ways.selector.key
        is_base = value == ways.default and ways.are_profiles
        chains[value], names[value] = tables_of(
            outline, places, language, partial if is_base else set()
        )
    table, calls = _combined(ways, chains)
    modes = tuple(Mode(ways.outlines[value], *calls[value], names[value]) for value in chains)
    notes |= {note for outline in outlines for note in outline.reading.notes}
    return Conversion(top | table, frozenset(notes), places.source, modes)


def wrap(scenario: Scenario, spec_folder: str, language: Language, why: Note) -> Conversion:
    """The last resort: have bash run the script as it is."""
    script = os.path.abspath(scenario.script.typed)
    source = _widened(repository_of(scenario.start) or scenario.start, [os.path.dirname(script)])
    notes = {why, *_tokens(scenario)}
    table = _environment(scenario, Places(scenario.start, source, spec_folder), [], [], notes)
    words = language.escape(shlex.join(["bash", os.path.relpath(script, scenario.start)]))
    given = MARKED.sub(r"{env.\1}", language.escape(shlex.join(scenario.args)))
    table["run"] = [
        Step(
            f"{words} {{? {{args}} | {given} }}"
            if given and "{env." not in given
            else f"{words} {given}".strip()
        )
    ]
    table["secrets"] = MARKED.findall(" ".join(scenario.args))
    table["workdir"] = language.escape(os.path.relpath(scenario.start, source)) * (
        source != scenario.start
    )
    return Conversion(table, frozenset(notes), source)


def _source(start: str, outlines: list[Outline]) -> str:
    calls = [call for outline in outlines for call in outline.calls]
    code = [
        m
        for call in calls
        for m in mentions_in(call)
        if (m.is_code and not m.text.startswith("/")) or m.text.endswith(".py")
    ]
    folders = [text_of(call.cwd) for outline in outlines for call in outline.programs]
    folders += [m.path if m.label == "PYTHONPATH" else os.path.dirname(m.path) for m in code]
    return repository_of(start) or _widened(start, folders)


def _widened(source: str, folders: list[str]) -> str:
    """To hold these too, but never as far as a home or a system folder."""
    for folder in folders:
        wider = Path(os.path.commonpath([source, folder]))
        climbs = len(Path(source).parts) - len(wider.parts)
        is_near = climbs and (wider == Path(folder) or climbs == 1 or os.path.isdir(folder))
        if is_near and len(wider.parts) > 2 and not Path.home().is_relative_to(wider):
            source = str(wider)
    return source


def _tokens(scenario: Scenario) -> list[Note]:
    cause = "the token ${} is not in the spec; remove it from the script, which snapshots hold"
    lines = enumerate(scenario.script.lines, 1)
    return [
        Note(n, "changed", cause.format(name)) for n, line in lines for name in MARKED.findall(line)
    ]


def _unreached(scenario: Scenario, outlines: list[Outline]) -> list[Note]:
    visited = {line for outline in outlines for line in outline.reading.visited}
    nodes = effects(parse(scenario.script.text))
    spans: list[list[int]] = []
    for line in sorted({node.start_point[0] + 1 for node in nodes} - visited):
        if spans and not visited & set(range(spans[-1][-1], line)):
            spans[-1].append(line)
        else:
            spans.append([line])
    cause = "no task runs this{}; other ARGS or files may lead here"
    return [
        Note(s[0], "not reached", cause.format(f", up to line {s[-1]}" * (len(s) > 1)))
        for s in spans
    ]


def _environment(
    scenario: Scenario, places: Places, paths: list[str], outlines: list[Outline], notes: set[Note]
) -> Table:
    code = re.sub(r"(?m)^[^\S\n]*#(?!SBATCH).*", "", scenario.script.text)
    entries = [Path(path) for path in dict.fromkeys(paths) if path.endswith(".py")]
    found = project.survey(
        Path(places.source), Path(places.start), entries, f"{code}\n{scenario.script.typed}"
    )
    packages = [each for outline in outlines for each in outline.packages]
    packages += [PACKAGES[c.program] for o in outlines for c in o.calls if c.program in PACKAGES]
    table = settings_of(found, places, packages)
    notes.add(Note(0, "changed", f"the stack is {found.stack}: {found.evidence}"))
    if found.unknown:
        notes.add(Note(0, "changed", unknown_imports(found)))
    if found.stack == "pytorch-gpu" and re.search("ASCEND|HCCL|torch_npu", code):
        notes.add(Note(0, "not converted", "PyTorch on Ascend needs a base of your own in [image]"))
    return table


def unknown_imports(found: project.Project) -> str:
    return f"no file lists the packages; add those of {', '.join(found.unknown[:12])} under [image]"


def settings_of(found: project.Project, places: Places, packages: list[tuple[str, str]]) -> Table:
    def spelled(path: str) -> str:
        relative = os.path.relpath(path, places.source)
        return relative if places.source == places.spec_folder else f"{{source}}/{relative}"

    def listed(key: str) -> list[str]:
        return [item for kind, item in packages if kind == key]

    local = [
        os.path.join(".", os.path.relpath(p, places.spec_folder))
        for p in listed("local")
        if p != places.source
    ]
    files = [str(found.requirements)] * bool(found.requirements) + listed("requirements")
    image = {
        "python": found.python,
        "version": found.version,
        "requirements": list(dict.fromkeys(map(spelled, files))),
        "pip": list(dict.fromkeys([*listed("pip"), *found.pip, *local])),
        "apt": list(dict.fromkeys(listed("apt"))),
    }
    source = os.path.relpath(places.source, places.spec_folder)
    source = (
        places.source if os.path.commonpath([places.source, places.spec_folder]) == "/" else source
    )
    return {
        "stack": found.stack,
        "source": source if source != "." else None,
        "image": {key: value for key, value in image.items() if value},
    }


def _combined(
    ways: Ways, chains: dict[str, list[Table]]
) -> tuple[Table, dict[str, tuple[str | None, str | None]]]:
    """The spec's table, and the task and the profile that call each mode."""
    labels = {value: _label(ways, value) for value in chains}
    base = chains.get(ways.default) if ways.default is not None else None
    if base and all(len(chain) == 1 for chain in chains.values()):
        others = {value: chain[0] for value, chain in chains.items() if value != ways.default}
        if ways.are_profiles and all(_can_override(base[0], table) for table in others.values()):
            profiles = {labels[v]: _without(table, base[0]) for v, table in others.items()}
            calls = {v: (None, labels[v] if v in others else None) for v in chains}
            return base[0] | {"profiles": profiles}, dict(calls)
    tasks: dict[str, Table] = {}
    for value, chain in chains.items():
        label = labels[value]
        names = (
            [f"step{n}" for n in range(1, len(chain))]
            if len(chain) != 2
            else ["workers" if "ranks" in chain[0] else "prepare"]
        )
        names = [*(f"{label}-{name}".removeprefix("main-") for name in names), label]
        before = None
        for name, table in zip(names, chain, strict=True):
            table = table | ({"needs": [before]} if before else {})
            same = (other for other, each in tasks.items() if each == table and name != label)
            before = next(same, name)  # modes may share what they start with
            tasks[before] = table
    shared = _shared(list(tasks.values()))
    shared["tasks"] = {name: _without(table, shared) for name, table in tasks.items()}
    shared["default_task"] = (
        labels[ways.default] if ways.default is not None and len(tasks) > 1 else None
    )
    return shared, {value: (labels[value], None) for value in chains}


def _label(ways: Ways, value: str) -> str:
    if not ways.selector or not value:
        return "main"
    is_bare = re.fullmatch(r"(?i)[\d.]+|true|false|yes|no|on|off|cpu", value)
    name = ways.selector.name.lower() or "mode"
    return re.sub(r"[^\w.-]+", "-", f"{name}-{value.lower()}" if is_bare else value).strip("-.")[
        :60
    ]


def _can_override(base: Table, table: Table) -> bool:
    """A profile can change a key, but not take one away."""
    narrow = {name: each for name, each in base["params"].items() if each.required or each.choices}
    own = table["params"]
    return (
        base.keys() <= table.keys()
        and all(base.get(key, {}).keys() <= table.get(key, {}).keys() for key in ("data", "env"))
        and all(
            own.get(k) == v or (k in own and own[k].choices and not v.required)
            for k, v in narrow.items()
        )
        and all(
            base["data"][k] == v or isinstance(base["data"][k], str)
            for k, v in table["data"].items()
            if k in base["data"]
        )
    )


def _shared(tables: list[Table]) -> Table:
    first, shared = tables[-1], Table()
    for key in first.keys() - {"run", "needs", *_TABLES}:
        if all(table.get(key) == first[key] for table in tables):
            shared[key] = first[key]
    for key in ("data", "env"):
        shared[key] = {
            k: v
            for k, v in first.get(key, {}).items()
            if all(t[key].get(k) == v for t in tables if key == "data" or "env" in t)
        }
    for name, entry in first["data"].items():  # read-only at the top, for tasks that differ in that
        path = entry if isinstance(entry, str) else entry["path"]
        if all(t["data"].get(name) in (path, {"path": path, "writable": True}) for t in tables):
            shared["data"].setdefault(name, path)
    everyone = {name: each for table in tables for name, each in table["params"].items()}
    shared["params"] = {
        name: each
        for name, each in sorted(everyone.items(), key=lambda item: item[1].line)
        if all(
            t["params"].get(name, None if each.required or "{" in (each.default or "") else each)
            == each
            for t in tables
        )
    }
    return shared


def _without(table: Table, shared: Table) -> Table:
    own = {key: value for key, value in table.items() if shared.get(key) != value}
    for key in own.keys() & _TABLES:
        own[key] = {
            name: each for name, each in own[key].items() if shared.get(key, {}).get(name) != each
        }
    for name, entry in own.get("data", {}).items():
        if entry == {"path": shared.get("data", {}).get(name), "writable": True}:
            own["data"][name] = {"writable": True}
    return own
