"""The part of a chain that every estimate has: its light, tone and noise."""

from __future__ import annotations

from collections.abc import Generator, Sequence
from dataclasses import replace

import cv2
import numpy as np

from .grain import Grain
from .imaging import Chain
from .pairs import Pair
from .response import fit_response
from .shading import Background, fit_shading
from .signature import is_grey


def fit_tones(
    good: Sequence[np.ndarray],
    live: Sequence[np.ndarray],
    pairs: Sequence[Pair],
    overlay: np.ndarray | None,
) -> Generator[int, None, tuple[Chain, Chain, Chain]]:
    """What is measured directly. Then that with a response and a gain, and that with haze."""
    grey = is_grey(live) and not is_grey(good)
    backgrounds = Background.of(good), Background.of(live)
    grain = Grain(np.median([pair.shared_power for pair in pairs]).clip(0, 1).round(1).item())
    haze = plain = Chain(shading=fit_shading(*backgrounds), grey=grey, overlay=overlay, grain=grain)
    yield 2
    response, shading = fit_response(*backgrounds, plain.shading, grey)
    gain = replace(plain, response=response, shading=shading)
    yield 1
    for _ in range(4):  # clipping hides part of each correction
        gain, haze = refined(gain, pairs, tied=True), refined(haze, pairs, tied=False)
        yield 2
    return plain, gain, haze


def refined(chain: Chain, pairs: Sequence[Pair], tied: bool) -> Chain:
    """Corrects tone and noise by what the chain's own pictures still lack.

    Where the tone is `tied`, one gain serves for both brightness and contrast. Otherwise the
    colours share one ratio of the two, since a grey background can't tell each colour's own.
    """
    random, finest = np.random.default_rng(0), chain.grain.finest_power
    slopes, lifts, powers = [], [], []
    for pair in pairs:
        made = pair.imitation(chain, random)
        good, patches = pair.patches_of(pair.good), pair.patches_of(made)
        # Each side is regressed on the good picture, whose values carry no noise.
        varying = good - good.mean(axis=0)
        wanted, got = ((varying * each).mean() for each in (pair.patches, patches))
        slope = np.full(3, np.clip(wanted / max(got, 1e-3), 1 / 8, 8))
        centre = np.array(cv2.mean(made)[:3])
        lift = pair.patches.mean(axis=0) - centre - slope * (patches.mean(axis=0) - centre)
        lifts.append(lift / (pair.mean + 1))
        if tied:
            # Where both are clipped, any gain would seem right.
            clipped = np.minimum(pair.patches, patches) > 254
            ratios = np.ma.masked_where(clipped, (pair.patches + 0.1) / (patches + 0.1))
            slope = np.ma.median(ratios, axis=0).filled(1)
        slopes.append(slope)
        power, gain = pair.power_of(made), slope.mean() ** 2
        own = min(finest * chain.noise**2, np.median(power))
        powers.append((np.median(pair.power - gain * power) + (gain - 1) * own) / finest)
    contrast = np.clip(chain.contrast * np.median(slopes, axis=0), 1 / 256, 256)
    brightness = contrast
    if not tied:
        brightness = np.maximum(chain.brightness + np.median(lifts, axis=0), 1 / 256)
        contrast = brightness * contrast.mean() / brightness.mean()
    return replace(
        chain,
        contrast=contrast,
        brightness=brightness,
        noise=0.0 if chain.grid else max(chain.noise**2 + float(np.median(powers)), 0) ** 0.5,
    )
