"""An engine that a child process talks to, so that its SDK is imported beside runner's own code.

Each call has a socket of its own, so threads, signal handlers and a forked supervisor may all ask
at once. The child ends with the last process that could ask.
"""

import os
import pickle
import select
import signal
import socket
import threading
import traceback
from collections.abc import Callable
from functools import cache, partial
from typing import TYPE_CHECKING, Any, NoReturn, cast

from runner import engines
from runner.errors import RunnerError

if TYPE_CHECKING:
    from runner.engines.protocol import Engine

Ask = Callable[..., Any]  # takes an object's key, a method's name and its arguments


def send_ahead(name: str) -> Callable[[], "Engine"]:
    """Starts opening the engine. The result waits for that, and raises what it raised."""
    line, far_end = socket.socketpair()
    with far_end:
        if not os.fork():
            line.close()
            _serve(name, far_end)
    return lambda: cast("Engine", _Engine(partial(_ask, line), name))


class _Engine:
    """What a run needs goes through the child. A build opens the engine here as well."""

    def __init__(self, ask: Ask, name: str) -> None:
        self._ask, self._own = ask, cache(lambda: engines.load(name).open_engine())
        self.facts = ask("engine", "facts")
        self.builder = _Builder(ask, self._own)

    def __getattr__(self, name: str) -> object:
        if name in ("prepare", "is_running"):
            return partial(self._ask, "engine", name)
        return getattr(self._own(), name)

    def start(self, launch: object) -> "_Container":
        return _Container(partial(self._ask, self._ask("engine", "start", launch)))


class _Builder:
    on_host = False

    def __init__(self, ask: Ask, own: Callable[[], "Engine"]) -> None:
        self.find, self._own = partial(ask, "builder", "find"), own

    def __getattr__(self, name: str) -> object:
        return getattr(self._own().builder, name)


class _Container:
    def __init__(self, ask: Ask) -> None:
        self._ask = ask

    def __getattr__(self, name: str) -> object:
        return partial(self._ask, name)


def _ask(line: socket.socket, *call: object) -> object:
    mine, theirs = socket.socketpair()
    try:
        with mine, theirs, mine.makefile("rb") as reply:
            socket.send_fds(line, [b"?"], [theirs.fileno()])
            mine.sendall(pickle.dumps(call))
            either = select.poll()
            for each in (mine, line):
                either.register(each, select.POLLIN)
            either.poll()  # macOS loses a socket that is closed on its way
            theirs.close()
            result = pickle.load(reply)
    except (ConnectionError, EOFError):
        # No HostError: a supervisor would wait for the engine to come back, and not hand over.
        raise ConnectionError("the process that talks to the engine was killed") from None
    if isinstance(result, Exception):
        raise result
    return result


def _serve(name: str, line: socket.socket) -> NoReturn:
    try:
        os.setsid()
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            signal.signal(number, lambda *_: None)  # it is needed to stop the job
        for stream in range(3):
            os.dup2(os.open(os.devnull, os.O_RDWR), stream)
        objects: dict[object, object] = {}
        try:
            engine = engines.load(name).open_engine()
            objects |= {"engine": engine, "builder": engine.builder}
        except Exception as error:
            objects["engine"] = error
        while callers := socket.recv_fds(line, 1, 1)[1]:
            os.set_inheritable(callers[0], False)
            threading.Thread(target=_answer, args=(objects, callers[0])).start()
    finally:
        os._exit(0)


def _answer(objects: dict[object, object], descriptor: int) -> None:
    with socket.socket(fileno=descriptor) as caller, caller.makefile("rb") as request:
        key, name, *arguments = pickle.load(request)
        try:
            if isinstance(target := objects[key], Exception):
                raise target
            found = getattr(target, name)
            result = found(*arguments) if callable(found) else found
            if name == "start":  # the container stays here
                objects[id(result)], result = result, id(result)
            reply = pickle.dumps(result)
        except (RunnerError, OSError) as error:
            reply = pickle.dumps(error)
        except Exception:  # a fault of ours
            reply = pickle.dumps(RuntimeError(traceback.format_exc()))
        caller.sendall(reply)
