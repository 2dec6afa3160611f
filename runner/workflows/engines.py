"""Choose an engine, and open it. Nothing ever falls back to another."""

import os
from collections.abc import Callable
from typing import TYPE_CHECKING

from runner import engines
from runner.errors import UsageError, nearest
from runner.site import load_site, site_file

if TYPE_CHECKING:
    from runner.engines.protocol import Engine
    from runner.model.host import EngineFacts

_opening: dict[str, Callable[[], "Engine"]] = {}


def engine_name(asked: str | None = None) -> str:
    """Earlier wins: what was asked for, RUNNER_ENGINE, the site's `engine`, Docker."""
    name = asked or load_site().engine or engines.DEFAULT
    if name not in engines.NAMES:
        setting = "RUNNER_ENGINE" if os.environ.get("RUNNER_ENGINE") else f"{site_file()}: engine"
        fix = nearest(name, engines.NAMES, "engines")
        raise UsageError(f"{name!r} is not an engine", fix, "" if asked else setting)
    return name


def open_engine(asked: str | None = None) -> "Engine":
    name = engine_name(asked)
    return _opening.pop(name)() if name in _opening else engines.load(name).open_engine()


def open_ahead(asked: str | None = None) -> None:
    """Start on what the next `open_engine` would wait for."""
    if (name := engine_name(asked)) in engines.WITH_SDK:
        from runner.engines.envoy import send_ahead

        _opening[name] = send_ahead(name)


def presumed_facts(asked: str | None = None) -> "EngineFacts | None":
    return engines.presumed_facts(engine_name(asked))
