"""Choose an engine, and open it. Nothing ever falls back to another."""

import os
import threading
from typing import TYPE_CHECKING

from runner import engines
from runner.errors import UsageError, nearest
from runner.site import load_site, site_file

if TYPE_CHECKING:
    from concurrent.futures import Future

    from runner.engines.protocol import Engine
    from runner.model.host import EngineFacts

_opening: "dict[str, Future[Engine]]" = {}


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
    return _opening.pop(name).result() if name in _opening else engines.load(name).open_engine()


def open_ahead(asked: str | None = None) -> None:
    """The engine answers while the caller goes on, and the next `open_engine` gets the result."""
    from concurrent.futures import Future

    def open_it() -> None:
        try:
            opened.set_result(module.open_engine())
        except Exception as error:
            opened.set_exception(error)

    module = engines.load(name := engine_name(asked))
    opened = _opening[name] = Future()
    # An executor would hold up Ctrl-C until a silent engine had timed out.
    threading.Thread(target=open_it, daemon=True).start()


def presumed_facts(asked: str | None = None) -> "EngineFacts | None":
    return engines.presumed_facts(engine_name(asked))
