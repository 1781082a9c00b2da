"""edge-tta doctor"""

import json
import subprocess
import sys
from pathlib import Path
from typing import Annotated

import typer

from edge_tta.runtime.installed import Installed

DEVICES = ("cpu", "cuda", "webgpu")
TRIAL_SECONDS = 300


def doctor(
    bundle: Annotated[
        Path | None, typer.Argument(help="Try this bundle in place of a built-in model.")
    ] = None,
) -> None:
    """Say what is installed, which devices work, what clashes, and how to mend it.

    Exits with 1 if packages clash or the CPU does not work.

    Example: edge-tta doctor resnet18.tta
    """
    installed = Installed.find()
    typer.echo("Installed")
    for name, version in installed.describe().items():
        typer.echo(f"  {name:<26}{version}")

    typer.echo("\nDevices, each tried by adapting a model on it")
    works = {}
    for device in DEVICES:
        works[device], verdict = _try(device, bundle)
        typer.echo(f"  {device:<8}{verdict}")

    clashes = installed.clashes()
    for title, findings in (("Clashes", clashes), ("To use the GPU", installed.gaps())):
        if findings:
            typer.echo(f"\n{title}")
        for finding in findings:
            typer.echo(f"  {finding.cause}\n    {finding.command}")
    raise typer.Exit(1 if clashes or not works["cpu"] else 0)


def _try(device: str, bundle: Path | None) -> tuple[bool, str]:
    """In a process of its own, since a broken driver can crash or hang it."""
    command = [sys.executable, "-m", "edge_tta.cli.device_trial", device, str(bundle or "")]
    try:
        run = subprocess.run(command, capture_output=True, text=True, timeout=TRIAL_SECONDS)
    except subprocess.TimeoutExpired:
        return False, f"fails: no answer in {TRIAL_SECONDS} s"
    if run.returncode:
        last_words = run.stderr.strip().rpartition("\n")[2]
        return False, f"fails with status {run.returncode}: {last_words}"
    works, verdict = json.loads(run.stdout.splitlines()[-1])
    return works, verdict


def dispatch() -> None:
    app = typer.Typer(add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None)
    app.command()(doctor)
    app(sys.argv[2:], prog_name="edge-tta doctor")
