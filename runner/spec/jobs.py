"""Choose the tasks and profiles that a command line asks for, and make their Job."""

import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Self

from msgspec import Struct
from msgspec.structs import replace

from runner.errors import UsageError, nearest
from runner.model.invocation import Invocation
from runner.model.job import GitSource, Job
from runner.model.snapshot import SnapshotRules
from runner.model.template import Slot, shown
from runner.spec.placeholders import Scope
from runner.spec.settings import Setting, merge, settings_of
from runner.spec.tasks import LATE, params_of, size_of, task_of
from runner.spec.validation import validate
from runner.tomlfile import TomlFile

DEFAULT_TASK = "default"

_GIT_ADDRESS = re.compile(
    r"(?:git\+)?(?P<url>(?:\w+://[^/]*/|[\w.-]+@[\w.-]+:)[^@#]+)(?:[@#](?P<rev>.+))?"
)


class Spec(Struct, frozen=True):
    top: Setting

    @classmethod
    def read(cls, path: Path) -> Self:
        file = TomlFile.read(path)
        validate(file)
        return cls(settings_of(file))

    @property
    def profiles(self) -> list[str]:
        return list(self.top.entries("profiles"))

    def tasks(self, profiles: tuple[str, ...] = ()) -> list[str]:
        merged = merge(self._layers(profiles))
        names = list(merged.entries("tasks"))
        has_default = DEFAULT_TASK not in names and (self.top.get("run") or not names)
        return [DEFAULT_TASK, *names] if has_default else names

    def settings(self, task: str, profiles: tuple[str, ...] = ()) -> Setting:
        layers = self._layers(profiles)
        both = (each for layer in layers for each in (layer, layer.table("tasks").table(task)))
        return merge(map(_with_seed_param, both))

    def git_source(self, call: Invocation) -> GitSource | None:
        """A repository to check out first, and to pass to `job` as the call's `source`."""
        profiles = self._profiles(call)
        scope = Scope(self.settings(self._named_task(call.task, profiles), profiles), call.params)
        source = scope.settings.get("source")
        if call.source or source is None:
            return None
        if isinstance(source.value, dict):
            if not (url := scope.text(source.get("git"))):
                raise source.error("has no `git`", 'Add git = "URL".')
            return GitSource(url, scope.text(source.get("rev")), source.place)
        address = _GIT_ADDRESS.fullmatch(source.text)
        return address and GitSource(address["url"], address["rev"], source.place)

    def job(self, call: Invocation) -> Job:
        profiles = self._profiles(call)
        named = self._named_task(call.task, profiles)
        order = self._order(named, profiles)
        typed = {str(call.source)} if call.source else set()
        scopes = {
            name: Scope(self.settings(name, profiles), call.params, typed_paths=typed)
            for name in order
        }
        self._refuse_unknown_params(call, scopes)
        if call.skip_needed:
            scopes = {named: scopes[named]}
        params = {
            name: text for scope in scopes.values() for name, text in params_of(scope).items()
        }
        path = self.top.file.path.absolute()
        folder, scope = path.parent.resolve(), scopes[named]
        source = _source(scope, folder, call.source)
        output = scope.settings.get("output")
        return Job(
            name=title.text if (title := scope.settings.get("name")) else path.stem,
            spec=folder / path.name,
            code=_snapshot_rules(scope, source),
            tasks=tuple(
                task_of(name, each, source, call.args if name == named else (), call.cpu)
                for name, each in scopes.items()
            ),
            params=params,
            profiles=profiles,
            args=call.args,
            output=(output and scope.on_host(source).path(output, LATE))
            or (f"{folder}/outputs/", Slot("run", "run")),
            varies=tuple(each.text for s in scopes.values() for each in s.settings.items("varies")),
            typed_paths=tuple(map(_real, sorted(typed))),
        )

    def every_job(self) -> Iterator[Job]:
        """Each task, plain and under each profile, with a stand-in for each unset parameter."""
        for profiles in [(), *((name,) for name in self.profiles)]:
            for task in self.tasks(profiles):
                unset = {
                    name: param
                    for each in self._order(task, profiles)
                    for name, param in self.settings(each, profiles).entries("params").items()
                    if not ((default := param.get("default")) and default.text)
                }
                # They differ, since two may be mount points, or indexes in one list of devices.
                stand_ins = {
                    name: next((choice.text for choice in param.items("choices")), str(number))
                    for number, (name, param) in enumerate(unset.items(), 1)
                }
                call = Invocation(task, stand_ins, profiles, cpu=profiles == ("cpu",))
                unfetched = Path("/code-from-git") if self.git_source(call) else None
                yield self.job(replace(call, source=unfetched))
            if merge(self._layers(profiles)).get("default_task"):
                self._named_task(None, profiles)

    def _profiles(self, call: Invocation) -> tuple[str, ...]:
        add_cpu = call.cpu and "cpu" in self.profiles and "cpu" not in call.profiles
        return (*call.profiles, "cpu") if add_cpu else call.profiles

    def _layers(self, profiles: tuple[str, ...]) -> list[Setting]:
        for name in profiles:
            if name not in self.profiles:
                fix = nearest(name, self.profiles, "profiles")
                raise self.top.table("profiles").error(f"there is no profile `{name}`", fix)
        return [self.top, *(self.top.table("profiles").table(name) for name in profiles)]

    def _named_task(self, name: str | None, profiles: tuple[str, ...]) -> str:
        tasks, at = self.tasks(profiles), self.top.table("tasks")
        if name is None and (default := merge(self._layers(profiles)).get("default_task")):
            name, at = default.text, default
        if name is None and (DEFAULT_TASK in tasks or len(tasks) == 1):
            return DEFAULT_TASK if DEFAULT_TASK in tasks else tasks[0]
        if name is None:
            fix = f"Name one of {', '.join(tasks)}, or set `default_task`."
            raise at.error("there are several tasks", fix)
        if name not in tasks:
            raise at.error(f"there is no task `{name}`", nearest(name, tasks, "tasks"))
        return name

    def _order(self, named: str, profiles: tuple[str, ...]) -> list[str]:
        """`named` after all that it needs, each once."""
        tasks, order = self.tasks(profiles), list[str]()

        def visit(chain: list[str]) -> None:
            for need in self.settings(chain[-1], profiles).items("needs"):
                if need.text not in tasks:
                    fix = nearest(need.text, tasks, "tasks")
                    raise need.error(f"there is no task `{need.text}`", fix)
                if need.text in chain:
                    circle = " -> ".join([*chain, need.text])
                    raise need.error(f"tasks need each other: {circle}", "Remove one of the links.")
                if need.text not in order:
                    visit([*chain, need.text])
            order.append(chain[-1])

        visit([named])
        return order

    def _refuse_unknown_params(self, call: Invocation, scopes: dict[str, Scope]) -> None:
        known = {name: 0 for scope in scopes.values() for name in scope.settings.entries("params")}
        for name in call.params:
            if name not in known:
                raise UsageError(
                    f"there is no parameter `{name}`",
                    f"{nearest(name, known, 'parameters')}\nWords for the program go after `--`.",
                    self.top.table("params").place,
                )


def _source(scope: Scope, folder: Path, given: Path | None) -> Path:
    setting = scope.settings.get("source")
    if given is None and setting and (path := scope.on_host(folder).path(setting)):
        given = Path(shown(path))
    return _real(given or folder)


def _real(path: str | Path) -> Path:
    return Path(os.path.realpath(os.path.expanduser(path)))  # noqa: PTH111


def _with_seed_param(layer: Setting) -> Setting:
    """`seed = 1` also means `params.seed = 1`, so that the command line can set it."""
    seed = layer.get("seed")
    if seed is None or seed.text == "{seed}":
        return layer
    for key in ("default", "seed", "params"):
        seed = Setting(seed.file, seed.keys, {key: seed})
    return merge([layer, seed])


def _snapshot_rules(scope: Scope, source: Path) -> SnapshotRules:
    table = scope.settings.table("snapshot")
    include, exclude = (tuple(each.text for each in table.items(k)) for k in ("include", "exclude"))
    return SnapshotRules(
        source, include, exclude, limit=size_of(table.get("limit")) or SnapshotRules(source).limit
    )
