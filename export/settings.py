"""Settling the preprocessing: from the flags, then a model's metadata, its graph and its family.

A wrong pixel scale gives wrong answers and no error, so there is no default for it.
"""

from __future__ import annotations

import dataclasses
import logging
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np
import onnx_ir as ir

from edge_tta.errors import EdgeTTAError
from edge_tta.preprocessing import ALIGNMENTS, FILTERS, Preprocessing

from .canonical.fix_input import ImageInput
from .graph.quantisation import Grid
from .read.own_scaling import Scaling, own_scaling
from .read.stated import IMAGENET, PIXELS_0_1, PIXELS_0_255, Fields, Stated, colours, fit_fields
from .tasks.choose_task import Purpose

log = logging.getLogger("edge_tta")

PRESETS = {"imagenet": IMAGENET}
_PIXEL_RANGES = (0, 1), (-1, 1), (-0.5, 0.5), (0, 255), (-128, 127)


@dataclasses.dataclass(frozen=True)
class Choices:
    """What the user set."""

    fields: Fields
    preset: Fields
    layout: str | None
    bars: Fields  # their colour and place, which only padding has

    def size(self, default: tuple[int, int]) -> tuple[int, int]:
        return self.fields.get("height", default[0]), self.fields.get("width", default[1])


def user_choices(
    *,
    preset: str | None,
    size: int | Sequence[int] | None,
    mean: Sequence[float] | None,
    std: Sequence[float] | None,
    fit: str | None,
    crop: float | None,
    pad: Sequence[int] | None,
    align: str | None,
    resize: str | None,
    bgr: bool,
    layout: str | None,
) -> Choices:
    """Checked before any slow work starts."""
    _check_word("--preset", preset, PRESETS)
    _check_word("--fit", fit, ("crop", "stretch", "pad"))
    _check_word("--resize", resize, ("area", *FILTERS))
    _check_word("--layout", layout, ("nchw", "nhwc"))
    _check_word("--align", align, ALIGNMENTS)
    bars: Fields = {} if align is None else {"align": align}
    if pad is not None or align is not None:
        if fit not in (None, "pad"):
            raise EdgeTTAError(f"--fit {fit} leaves no bars. Leave out --pad and --align.")
        fit = "pad"
    fields: Fields = {"order": "BGR"} if bgr else {}
    if resize is not None:
        fields["resize"] = resize
    try:
        if size is not None:
            fields["height"], fields["width"] = (size, size) if isinstance(size, int) else size
        for name, values in (("mean", mean), ("std", std)):
            if values is not None:
                red, green, blue = list(values) * 3 if len(values) == 1 else values
                fields[name] = float(red), float(green), float(blue)
        if pad is not None:
            bars["pad"] = tuple(pad) * (3 if len(pad) == 1 else 1)
        if crop is not None or fit is not None:
            share = 1.0 if crop is None else float(crop)
            fields |= fit_fields(fit or ("stretch" if share == 1 else "crop"), share)
    except (TypeError, ValueError) as error:
        raise EdgeTTAError(
            "size is N or (height, width), mean, std and pad are three numbers each (R, G, B), and "
            f"crop is a number. Got size={size}, mean={mean}, std={std}, pad={pad}, crop={crop}."
        ) from error
    dataclasses.replace(IMAGENET, **fields | bars)
    named = {} if preset is None else dataclasses.asdict(PRESETS[preset])
    return Choices(fields, named, layout and layout.upper(), bars)


def _check_word(flag: str, word: object, words: Collection[str]) -> None:
    if word not in (None, *words):
        raise EdgeTTAError(f"{flag} takes {' or '.join(words)}, not {word!r}.")


def settle(
    choices: Choices, stated: Stated, purpose: Purpose, graph: ir.Graph, image: ImageInput
) -> Preprocessing:
    flags, family = choices.preset | choices.fields, dict(purpose.family)
    known = stated.fields | flags
    if flags.get("pad") and family.get("pad"):  # --fit pad says nothing of the colour
        known["pad"] = family["pad"]
    if image.size:
        if choices.size(image.size) != image.size:
            raise EdgeTTAError(
                f"The model's input is fixed at {image.size[0]}x{image.size[1]}. Leave out --size."
            )
        known["height"], known["width"] = image.size
    size = size_of(family | known)

    if not image.is_integer:
        known = _with_scale(known, own_scaling(graph, image, size), family)
    elif stated.includes_rounding:
        known |= _plain({name: stated.fields[name] for name in ("mean", "std")}, choices, image)
    elif image.grid and not _spans_pixels(image.grid):
        known |= _quantised(family | known, image.grid, image.channels)
    else:
        known |= _plain(colours(128 / 255 * (image.dtype == "int8"), 1 / 255), choices, image)

    if "height" not in known:
        log.warning(
            "The model takes any size, so it gets %dx%d. To change that, set --size.", *size
        )
    known = family | known | choices.bars
    for name in ("mean", "std"):
        known[name] = _for_channels(known[name], image.channels)
    if "crop" not in known and purpose.task == "classify":
        log.warning("Keeping the central 0.875 of each frame. To change that, set --fit or --crop.")
    elif "crop" not in known:
        log.warning("Stretching each frame to the model's size. To change that, set --fit.")
        known |= fit_fields("stretch")
    if not known.get("pad"):
        known.pop("align", None)
    return dataclasses.replace(IMAGENET, **known)


def size_of(fields: Mapping[str, Any]) -> tuple[int, int]:
    return fields.get("height", IMAGENET.height), fields.get("width", IMAGENET.width)


def _for_channels(values: Sequence[float], channels: int) -> tuple[float, ...]:
    return (sum(values) / len(values),) if channels == 1 else tuple(values)


def _with_scale(known: Fields, scaling: Scaling | None, family: Fields) -> Fields:
    """For a float input."""
    own = _implied_by(scaling, "order" in known) if scaling else {}
    if own and not {"mean", "std"} & known.keys():
        return own | known
    known = {name: family[name] for name in ("mean", "std") if name in family} | known
    if not {"mean", "std"} <= known.keys():
        raise _unknown_scale(f"Its graph first {scaling.describe()}. " if scaling else "")
    if scaling and own and not np.allclose(known["std"], own["std"][0], 0.05):
        log.warning(
            "The graph first %s, so it seems to take 0 to %d, which this mean and std do not give.",
            scaling.describe(),
            scaling.white,
        )
    return known


def _implied_by(scaling: Scaling, order_is_known: bool) -> Fields:
    if scaling.white is None:
        return {}
    fields = PIXELS_0_255 if scaling.white == 255 else PIXELS_0_1
    mean = scaling.centre / scaling.white
    for order, step in (("RGB", 1), ("BGR", -1)):
        if mean.size == 3 and np.allclose(mean[::step], IMAGENET.mean, 0, 0.01):
            return fields | {"order": order}
    # Pictures are redder than they are blue, and Caffe, which takes BGR, only subtracts a mean.
    may_be_bgr = mean[0] < mean[-1] or (np.ptp(mean) > 0 and np.allclose(scaling.gain, 1))
    return {} if may_be_bgr and not order_is_known else fields


def _unknown_scale(clue: str) -> EdgeTTAError:
    return EdgeTTAError(
        "The model does not say how to prepare its pixels, and a guess would give wrong answers. "
        f"{clue}Set both --mean and --std as in its training (in Python, mean and std): "
        "--mean 0 --std 1 gives 0 to 1, --mean 0.5 --std 0.5 gives -1 to 1, and --mean 0 "
        "--std 0.00392157 gives 0 to 255. Add --bgr if it takes BGR. For ImageNet's mean, std "
        "and crop, pass --preset imagenet. A detector's --decoder brings its family's."
    )


def _plain(scale: Fields, choices: Choices, image: ImageInput) -> Fields:
    if {"mean", "std"} & choices.fields.keys():
        log.warning(
            "The model fixes its %s input's scale, so mean and std are unused.", image.dtype
        )
    # One value for grey, since the mean of three equal ones may round differently.
    return {name: values[: image.channels] for name, values in scale.items()}


def _quantised(known: Fields, grid: Grid, channels: int) -> Fields:
    """For an input that is a normalised image in integers: the two steps make one affine."""
    low, high = grid.limits
    meaning = f"{grid.dtype} input stands for values from {low:.3g} to {high:.3g}"
    if not {"mean", "std"} <= known.keys():
        raise _unknown_scale(f"Its {meaning}. ")
    mean, std = (_for_channels(known[name], channels) for name in ("mean", "std"))
    steps = tuple(grid.scale * deviation for deviation in std)
    if not all(0.25 < 255 * step < 4 for step in steps):
        raise EdgeTTAError(
            f"The model's {meaning}, which a std of {std[0]:g} does not give. "
            "Set --mean and --std as in its training."
        )
    shifted = tuple(m - grid.zero * step for m, step in zip(mean, steps, strict=True))
    return {"mean": shifted, "std": steps}


def _spans_pixels(grid: Grid) -> bool:
    """Whether the integers stand for a range that black and white are usually mapped onto."""
    return any(np.allclose(grid.limits, ends, 0, 2 * grid.scale) for ends in _PIXEL_RANGES)
