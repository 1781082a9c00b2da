"""Arguments and options that several commands share."""

from pathlib import Path
from typing import Annotated, Any

import typer

from edge_tta.errors import EdgeTTAError
from edge_tta.methods.parts.options import RESETS
from edge_tta.methods.registry import METHODS
from edge_tta.methods.text import parse_method
from edge_tta.model import DEVICES, KERNELS

SOURCE_HELP = "A camera index, URL, GStreamer pipeline, video, image or folder."

BundlePath = Annotated[Path, typer.Argument(help="A folder made by `edge-tta export`.")]
Method = Annotated[str, typer.Option(metavar="NAME", help=f"One of {', '.join(METHODS)}.")]
MethodWithOptions = Annotated[
    str,
    typer.Option(
        metavar="NAME[:OPTION=VALUE,...]",
        help=f"One of {', '.join(METHODS)}, with any options, as in tent:lr=0.001,window=8.",
    ),
]
Device = Annotated[str, typer.Option(metavar="|".join(DEVICES), help="Where the model runs.")]
Kernels = Annotated[str, typer.Option(metavar="|".join(KERNELS), help="What does the maths.")]
CudaGraphs = Annotated[
    bool, typer.Option(help="On CUDA, record a frame's work once and replay it.")
]
Threads = Annotated[int | None, typer.Option(help="For ONNX Runtime. Default: every core.")]
Window = Annotated[int | None, typer.Option(help="Frames for each step. Default: the method's.")]
LearningRate = Annotated[float | None, typer.Option(help="Default: the method's.")]
Reset = Annotated[str | None, typer.Option(metavar="|".join(RESETS), help="Default: the method's.")]
Budget = Annotated[
    float | None,
    typer.Option(metavar="X", help="Keep the mean time a frame within X times frozen inference."),
]
Range = Annotated[
    str | None,
    typer.Option(
        "--range",
        metavar="LOW,HIGH",
        help="A 16-bit source's values for black and white. Default: measured from the source.",
    ),
]
Roi = Annotated[
    str | None,
    typer.Option(metavar="X,Y,W,H", help="Show the model only this part of each frame, in pixels."),
]
Json = Annotated[bool, typer.Option("--json", help="Print JSON in place of a table.")]


def method_and_options(text: str, **flags: Any) -> tuple[str, dict[str, Any]]:
    """`--method`, together with the options that have flags of their own."""
    name, options = parse_method(text)
    for option, value in flags.items():
        if value is not None and options.setdefault(option, value) != value:
            raise EdgeTTAError(f"--{option} and --method both set {option}. Give only one.")
    return name, options
