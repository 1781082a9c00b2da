"""edge-tta export"""

import re
from pathlib import Path
from typing import Annotated

import typer

from edge_tta.errors import EdgeTTAError

from . import terminal

_COLOUR_HELP = "For RGB in [0, 1]. Needed unless the model says, or with --preset."


def export(
    model: Annotated[
        str, typer.Argument(help="timm:NAME, hf:NAME, torchvision:NAME or FILE.onnx.")
    ],
    bundle: Annotated[Path, typer.Option("-o", metavar="BUNDLE", help="The folder to write.")],
    task: Annotated[
        str | None,
        typer.Option(
            metavar="NAME",
            help="classify, multilabel, detect or raw. Default: the model's own, or classify.",
        ),
    ] = None,
    decoder: Annotated[
        str | None,
        typer.Option(
            metavar="NAME",
            help="A detector's: yolox, yolov5, yolov8, end2end or detr. It brings preprocessing.",
        ),
    ] = None,
    preset: Annotated[
        str | None, typer.Option(metavar="imagenet", help="ImageNet's mean, std, size and crop.")
    ] = None,
    size: Annotated[str | None, typer.Option(metavar="N|HxW", help="The input's size.")] = None,
    mean: Annotated[str | None, typer.Option(metavar="R,G,B", help=_COLOUR_HELP)] = None,
    std: Annotated[str | None, typer.Option(metavar="R,G,B", help=_COLOUR_HELP)] = None,
    fit: Annotated[
        str | None,
        typer.Option(metavar="crop|stretch|pad", help="How a frame gets the input's shape."),
    ] = None,
    crop: Annotated[
        float | None,
        typer.Option(
            help="The central share to keep. Default: 1 with --fit, or else the model's or 0.875. "
            "Without --fit, 1 stretches."
        ),
    ] = None,
    pad: Annotated[
        str | None, typer.Option(metavar="R,G,B", help="Pad with bars of this colour, 0 to 255.")
    ] = None,
    align: Annotated[
        str | None,
        typer.Option(metavar="centre|top-left", help="Pad, with the frame in this place."),
    ] = None,
    resize: Annotated[
        str | None,
        typer.Option(metavar="FILTER", help="area (the default), linear, cubic or nearest."),
    ] = None,
    bgr: Annotated[bool, typer.Option("--bgr", help="The model takes BGR, not RGB.")] = False,
    layout: Annotated[
        str | None, typer.Option(metavar="nchw|nhwc", help="Channels first or last.")
    ] = None,
    output: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="The one output to keep, such as class scores."),
    ] = None,
    labels: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Class names: lines, JSON, YAML or CSV.")
    ] = None,
    calibrate: Annotated[
        Path | None, typer.Option(metavar="DIR", help="About 500 clean, unlabelled images.")
    ] = None,
    probe: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Clean images by which to track forgetting.")
    ] = None,
    home: Annotated[
        Path | None, typer.Option(metavar="DIR", help="A fixed camera's frames in good conditions.")
    ] = None,
    all_layers: Annotated[
        bool, typer.Option("--all-layers", help="Let the last norm layers adapt too.")
    ] = False,
    memory: Annotated[
        float | None,
        typer.Option(metavar="MB", help="Trade time for memory until a learning process fits."),
    ] = None,
    target: Annotated[
        list[str] | None,
        typer.Option(metavar="sm_87", help="A GPU to compile the kernels for. Repeatable."),
    ] = None,
    precision: Annotated[
        str, typer.Option(metavar="fp32|fp16", help="Of the weights and saved activations.")
    ] = "fp32",
) -> None:
    """Turn an image model into a bundle that can adapt.

    Example: edge-tta export hf:microsoft/resnet-18 -o resnet18.tta
    """
    from edge_tta.export import export as export_model  # a device never loads onnx

    with terminal.progress("Calibrating") as report:
        export_model(
            model,
            bundle,
            task=task,
            decoder=decoder,
            preset=preset,
            size=_size(size),
            mean=_colour("--mean", mean),
            std=_colour("--std", std),
            fit=fit,
            crop=crop,
            pad=_levels(pad),
            align=align,
            resize=resize,
            bgr=bgr,
            layout=layout,
            output=output,
            labels=labels,
            calibrate=calibrate,
            probe=probe,
            home=home,
            all_layers=all_layers,
            memory=memory,
            targets=target or (),
            precision=precision,
            progress=report,
        )


def _size(text: str | None) -> tuple[int, int] | None:
    if text is None:
        return None
    match = re.fullmatch(r"(\d+)(?:x(\d+))?", text.strip().lower())
    if match is None:
        raise EdgeTTAError(f"--size takes N or HxW, such as 224 or 192x256, not {text!r}.")
    return int(match[1]), int(match[2] or match[1])


def _levels(text: str | None) -> list[int] | None:
    try:
        return None if text is None else [int(value) for value in text.split(",")]
    except ValueError:
        raise EdgeTTAError(f"--pad takes R,G,B, such as 114,114,114, not {text!r}.") from None


def _colour(flag: str, text: str | None) -> list[float] | None:
    try:
        return None if text is None else [float(value) for value in text.split(",")]
    except ValueError:
        raise EdgeTTAError(f"{flag} takes R,G,B, such as 0.5,0.5,0.5, not {text!r}.") from None
