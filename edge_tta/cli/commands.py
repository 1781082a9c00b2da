"""The list of commands, and how their errors end the process."""

from __future__ import annotations

import signal
import sys

import typer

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


def dispatch() -> None:
    terminal.set_up_logging()
    # As an exception, so that half-written outputs are cleared away.
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    try:
        app(prog_name="edge-tta")
    except (EdgeTTAError, OSError) as error:
        terminal.say(f"error: {error}")
        sys.exit(2)
