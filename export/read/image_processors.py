"""The preprocessing of a transformers image processor, measured from what it does to test cards.

Its settings can't be trusted to say: `size` and `crop_pct` mean different things in different
families, and some normalise twice or swap channels.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from edge_tta.preprocessing import Preprocessing

_PILLOW_BILINEAR = 2
_HEIGHT, _WIDTH = 1024, 2048
_RISE, _DITHER = 240, 15  # grey levels


def measure_preprocessing(processor: Any) -> Preprocessing:
    def process(red: Any, green: Any, blue: Any) -> np.ndarray:
        planes = [np.broadcast_to(plane, (_HEIGHT, _WIDTH)) for plane in (red, green, blue)]
        card = np.dstack(planes).round().astype(np.uint8)
        return processor(card, return_tensors="pt")["pixel_values"][0].double().numpy()

    black, white = (process(level, level, level).mean(axis=(1, 2)) for level in (0, 255))
    std = 1 / (white - black)
    mean = -black * std

    # Red rises from top to bottom and green from left to right, so their slopes show what is kept.
    # Each also rises a little the other way, which averages out the rounding to 8 bits.
    down, across = np.linspace(0, 1, _HEIGHT)[:, None], np.linspace(0, 1, _WIDTH)
    card = process(_RISE * down + _DITHER * across, _RISE * across + _DITHER * down, 0)
    card = card * std[:, None, None] + mean[:, None, None]
    flipped = card[0].mean() < card[2].mean()
    kept_height = _span(card[2 if flipped else 0].mean(axis=1))
    kept_width = _span(card[1].mean(axis=0))
    _, height, width = card.shape
    as_rgb = slice(None, None, -1 if flipped else 1)
    return Preprocessing(
        height,
        width,
        mean=_tidy(mean[as_rgb]),
        std=_tidy(std[as_rgb]),
        crop=min(height / round(height / kept_height), 1.0),
        stretch=abs(kept_width - kept_height) < 0.02,
        interpolation="bilinear" if processor.resample == _PILLOW_BILINEAR else "bicubic",
        order="BGR" if flipped else "RGB",
    )


def _span(ramp: np.ndarray) -> float:
    return float(np.polyfit(np.arange(ramp.size), ramp, 1)[0] * ramp.size * 255 / _RISE)


def _tidy(values: np.ndarray) -> tuple[float, ...]:
    """Rounded, because a model's identity must not depend on float noise."""
    return tuple(round(float(value), 4) + 0.0 for value in values)
