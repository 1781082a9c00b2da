"""The list of commands, and how their errors end the process."""

from __future__ import annotations

import signal
import sys
from typing import Annotated

import typer

import edge_tta
from edge_tta.errors import EdgeTTAError

from . import terminal
from .bake import bake
from .demo import demo
from .doctor import doctor
from .eval import evaluate
from .export import export
from .inspect import inspect
from .profile import profile
from .run import run

app = typer.Typer(
    help="Adapt an image classifier on the device, one frame at a time.\n\nExample: edge-tta demo",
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
        terminal.say(f"error: {error}")
        sys.exit(2)
