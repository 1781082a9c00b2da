"""edge-tta demo"""

import logging
import tempfile
from contextlib import closing, nullcontext
from pathlib import Path
from typing import Annotated

import typer

import edge_tta
from edge_tta.demo.comparison import Comparison
from edge_tta.demo.play import check_video_path, play
from edge_tta.demo.resnet import REPOSITORY, ResNet
from edge_tta.demo.scene import CLASSES, FPS, Scene
from edge_tta.methods.registry import check_method
from edge_tta.shifts import SHIFTS, check_shift
from edge_tta.sources import Stream, ValueRange, open_source

from . import options, terminal

log = logging.getLogger("edge_tta")

DEFAULT_SHIFT, DEFAULT_SEVERITY, DEFAULT_FRAMES = "defocus_blur", 5, 600
FITTING_FRAMES = 100
HEADINGS = {
    "classify": "Frames answered as the frozen model answers the undamaged frame:",
    "multilabel": "Agreement (F1) with the frozen model's labels on the undamaged frame:",
    "detect": "Agreement (F1) with the frozen model's boxes on the undamaged frame:",
}


def demo(
    source: Annotated[
        str | None,
        typer.Argument(help=f"{options.SOURCE_HELP} Default: a fixed camera's scene."),
    ] = None,
    bundle: Annotated[
        Path | None, typer.Option(help=f"Default: {REPOSITORY}, from Hugging Face.")
    ] = None,
    shift: Annotated[
        str, typer.Option(metavar="NAME", help=f"One of {', '.join(SHIFTS)}.")
    ] = DEFAULT_SHIFT,
    severity: Annotated[int, typer.Option(help="From 0 to 5.")] = DEFAULT_SEVERITY,
    method: options.Method = "auto",
    output: Annotated[Path, typer.Option("--output", "-o", help="The video.")] = Path("demo.mp4"),
    max_frames: Annotated[int, typer.Option(min=1, max=100_000, metavar="N")] = DEFAULT_FRAMES,
    value_range: options.Range = None,
    show: Annotated[bool, typer.Option(help="Open a window, where one can open.")] = True,
) -> None:
    """Let a shift come and go, and show the frozen and adapted answers side by side.

    Example: edge-tta demo street.mp4 --bundle resnet18.tta --shift gaussian_noise
    """
    check_shift(shift, severity)
    check_method(method)
    check_video_path(output, source)
    given_range = ValueRange.parse(value_range)
    if source is None:
        scene = Scene()
        stream = Stream(scene.live(), length=None, fps=FPS)
    else:
        scene, stream = None, open_source(source, given_range)
    length = min(stream.length or max_frames, max_frames)
    labelled = source is None and bundle is None
    with closing(stream), tempfile.TemporaryDirectory() as folder:
        model = edge_tta.load(bundle or default_bundle(Path(folder), scene))
        with nullcontext() if bundle else terminal.muted():  # advice on exporting our own model
            comparison = Comparison(model, method, shift, severity, length)
        phases = ", then ".join(phase.name for phase in comparison.phases if phase.frames)
        log.info("Playing %d frames: %s.", length, phases)
        with terminal.progress("Frames") as report:
            play(comparison, stream, output, show, labelled, report)
    log.info("Wrote %s.", output)
    _print_scores(comparison)


def default_bundle(folder: Path, scene: Scene | None) -> Path:
    """It has the scene's classes, or without one, ImageNet's."""
    from edge_tta.export import export  # a device never loads onnx

    log.info("Fetching %s, which is a download of 47 MB the first time.", REPOSITORY)
    model = ResNet.download()
    if scene:
        log.info("Fitting its last layer on earlier footage, to tell %s.", ", ".join(CLASSES))
        earlier = scene.earlier(FITTING_FRAMES)
        pictures, classes = [frame.image for frame in earlier], [frame.truth for frame in earlier]
        with terminal.progress("Fitting") as report:
            model = model.fitted(pictures, classes, CLASSES, report)
    log.info("Exporting it as a bundle.")
    file = folder / "resnet18.onnx"
    file.write_bytes(model.onnx())
    with terminal.muted():  # its advice is about options that the demo doesn't have
        return export(file, folder / "demo.tta", labels=model.labels, **model.pixels)


def _print_scores(comparison: Comparison) -> None:
    rows = comparison.summary()
    print("Frames answered rightly:" if comparison.labelled else HEADINGS[comparison.task])
    terminal.print_table(
        (
            (phase.name, frames, f"{frozen:.1%}", f"{adapted:.1%}")
            for phase, frames, frozen, adapted in rows
        ),
        header=("phase", "frames", "frozen", comparison.method),
    )
    for phase, _, frozen, adapted in rows:
        if phase.shifted:
            gain = 100 * (adapted - frozen)
            print(f"Gain under the shift, counted from its first frame: {gain:+.1f} points")
