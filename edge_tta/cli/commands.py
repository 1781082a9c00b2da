"""The list of commands, and how their errors end the process."""

from __future__ import annotations

import signal
import sys
from pathlib import Path
from typing import Annotated, Any

import typer
from typer.core import TyperGroup

import edge_tta
from edge_tta.errors import EdgeTTAError
from edge_tta.sources.secrets import hide_secrets

from . import terminal
from .bake import bake
from .demo import demo
from .doctor import doctor
from .eval import evaluate
from .export import export
from .inspect import inspect
from .profile import profile
from .run import run


class _Commands(TyperGroup):
    def invoke(self, ctx: Any) -> Any:
        try:
            return super().invoke(ctx)
        except Exception as error:
            if hasattr(error, "message"):  # a usage error, which may quote any argument
                error.message = _without_secrets(error.message)
            raise


def _without_secrets(message: str) -> str:
    """Of a URL that was given where something else belongs, such as a bundle."""
    for argument in sorted(sys.argv[1:], key=len, reverse=True):
        value = argument.partition("=")[2] if argument.startswith("--") else argument
        if ":/" in value and (shown := hide_secrets(value)) != value:
            for form in (value, str(Path(value)), repr(value)[1:-1]):
                message = message.replace(form, shown)
    return message


app = typer.Typer(
    cls=_Commands,
    help="Adapt a vision model on the device, one frame at a time.\n\nExample: edge-tta demo",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for command in (export, run, inspect, bake, profile, demo, doctor):
    app.command()(command)
app.command("eval")(evaluate)


def _print_version(wanted: bool) -> None:
    if wanted:
        print(f"edge-tta {edge_tta.__version__}")
        raise typer.Exit


@app.callback()
def _own_options(
    version: Annotated[
        bool,
        typer.Option("--version", callback=_print_version, is_eager=True, help="Show the version."),
    ] = False,
) -> None:
    pass


def dispatch() -> None:
    terminal.set_up_logging()
    # As an exception, so that half-written outputs are cleared away.
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    try:
        app(prog_name="edge-tta")
    except (EdgeTTAError, OSError) as error:
        terminal.say(f"error: {_without_secrets(str(error))}")
        sys.exit(2)
