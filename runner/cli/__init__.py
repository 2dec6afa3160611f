"""The command line. A command's module is imported only when it is needed."""

import sys
from importlib import import_module
from pathlib import Path
from typing import NoReturn

import click

from runner import __version__, console
from runner.errors import HostError, RunnerError

COMMANDS = sorted(file.stem for file in Path(__file__).parent.glob("[a-z]*.py"))


class LazyGroup(click.Group):
    """Finds command NAME as the function NAME, or NAME_, in `runner/cli/NAME.py`."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            return None
        module = import_module(f"runner.cli.{cmd_name}")
        command: click.Command = getattr(module, cmd_name, None) or getattr(module, f"{cmd_name}_")
        return command


@click.group(cls=LazyGroup, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__, prog_name="runner")
def cli() -> None:
    """Run machine-learning jobs reproducibly, in containers, from a TOML spec."""


def run_command() -> None:
    try:
        cli(prog_name="runner")
    except RunnerError as error:
        _fail(error)
    except OSError as error:
        _fail(HostError(error.strerror or str(error), place=str(error.filename or "")))


def _fail(error: RunnerError) -> NoReturn:
    console.say(str(error), "error", "red")
    sys.exit(error.exit_code)
