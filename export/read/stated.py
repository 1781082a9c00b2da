"""Preprocessing and labels, as far as a hub or a file's metadata states them."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from typing import Any

from edge_tta.preprocessing import Preprocessing

Fields = dict[str, Any]
"""Some of the fields of `Preprocessing`."""


def colours(mean: float, std: float) -> Fields:
    return {"mean": (mean,) * 3, "std": (std,) * 3}


def fit_fields(fit: str, crop: float = 1.0) -> Fields:
    return {"crop": crop, "stretch": fit == "stretch", "pad": (0, 0, 0) if fit == "pad" else None}


IMAGENET = Preprocessing(224, 224, (0.485, 0.456, 0.406), (0.229, 0.224, 0.225), crop=0.875)
PIXELS_0_1 = colours(0.0, 1.0)
PIXELS_0_255 = colours(0.0, 0.00392157)  # as users type it, so that both give one identity


@dataclasses.dataclass(frozen=True)
class Stated:
    fields: Fields = dataclasses.field(default_factory=dict)
    labels: Sequence[str] | None = None
    includes_rounding: bool = False  # its mean and std give an integer input's own values
    task: str | None = None  # only where it is certain
    kind: str = ""  # the model's own word for what it does
    decoders: tuple[str, ...] = ()  # those of its family, among which its outputs choose
