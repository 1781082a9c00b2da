"""edge-tta demo"""

import logging
import tempfile
from pathlib import Path
from typing import Annotated

import typer

import edge_tta
from edge_tta.demo.comparison import Comparison
from edge_tta.demo.photos import photo_tour
from edge_tta.demo.play import check_video_path, play
from edge_tta.methods.registry import check_method
from edge_tta.shifts import SHIFTS, check_shift
from edge_tta.sources import ValueRange, open_source

from . import options, terminal

log = logging.getLogger("edge_tta")

DEFAULT_MODEL = "hf:microsoft/resnet-18"
HEADINGS = {
    "classify": "Frames answered as the frozen model answers the undamaged frame:",
    "multilabel": "Agreement (F1) with the frozen model's labels on the undamaged frame:",
    "detect": "Agreement (F1) with the frozen model's boxes on the undamaged frame:",
}


def demo(
    source: Annotated[
        str | None,
        typer.Argument(help=f"{options.SOURCE_HELP} Default: sample photographs."),
    ] = None,
    bundle: Annotated[
        Path | None, typer.Option(help=f"Default: export {DEFAULT_MODEL} for this run.")
    ] = None,
    shift: Annotated[
        str, typer.Option(metavar="NAME", help=f"One of {', '.join(SHIFTS)}.")
    ] = "pixelate",
    severity: Annotated[int, typer.Option(help="From 0 to 5.")] = 5,
    method: options.Method = "auto",
    output: Annotated[Path, typer.Option("--output", "-o", help="The video.")] = Path("demo.mp4"),
    max_frames: Annotated[int, typer.Option(min=1, max=100_000, metavar="N")] = 600,
    value_range: options.Range = None,
    show: Annotated[bool, typer.Option(help="Open a window, where one can open.")] = True,
) -> None:
    """Let a shift set in, and show the frozen and adapted answers side by side.

    Example: edge-tta demo street.mp4 --bundle resnet18.tta --shift fog
    """
    check_shift(shift, severity)
    check_method(method)
    check_video_path(output, source)
    given_range = ValueRange.parse(value_range)
    stream = photo_tour() if source is None else open_source(source, given_range)
    length = min(stream.length or max_frames, max_frames)
    with tempfile.TemporaryDirectory() as folder:
        if bundle is None:
            from edge_tta.export import export  # a device never loads onnx

            bundle = export(DEFAULT_MODEL, Path(folder, "demo.tta"))
        comparison = Comparison(edge_tta.load(bundle), method, shift, severity, length)
        with terminal.progress("Frames") as report:
            play(comparison, stream, output, show, report)

    print(HEADINGS[comparison.task])
    terminal.print_table(
        (
            (phase, frames, f"{frozen:.1%}", f"{adapted:.1%}")
            for phase, frames, frozen, adapted in comparison.summary()
        ),
        header=("phase", "frames", "frozen", method),
    )
    log.info("Wrote %s.", output)
