"""edge-tta bake"""

from pathlib import Path
from typing import Annotated

import typer

from . import options


def bake(
    bundle: options.BundlePath,
    state: Annotated[Path, typer.Argument(help="A state that was saved with this bundle.")],
    output: Annotated[Path, typer.Option("--output", "-o", metavar="FILE", help="An ONNX file.")],
    adapted_only: Annotated[
        bool,
        typer.Option(
            "--adapted-only",
            help="Leave out the frozen model: twice as fast, but it can be far less accurate.",
        ),
    ] = False,
) -> None:
    """Write a plain ONNX file that answers as the adapter would if frozen at a state.

    Example: edge-tta bake resnet18.tta camera.state -o adapted.onnx
    """
    from edge_tta.export.bake.baking import bake as bake_model

    bake_model(bundle, state, output, adapted_only)
