"""Signs that it is home, and not the input, that is wrong."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from ..pictures.estimate import USUAL_QUALITY
from ..pictures.grain import flicker_in
from ..pictures.imaging import Chain
from ..pictures.overlay import cut_overlay
from ..pictures.signature import detail_of, is_grey, noise_of, shrink

POOR_CONTRAST = 12  # grey levels, in a colour's deviation over a picture
BLANK = 2  # grey levels, likewise
BOLDER = 1.2  # the least gain that counts
SAME_LAYOUT = 0.5  # the correlation of thumbnails that still shows one scene


def may_be_better(chain: Chain, home: Sequence[np.ndarray], live: Sequence[np.ndarray]) -> bool:
    """The live frames have more contrast: that is glare, or a dim home. Or their tone has changed
    at no loss of contrast, and is not clearly further from mid-grey than home's.

    A night mode does either too, but that does not make up for the colours.
    """
    contrast = np.cbrt(chain.gain.prod())
    lifted = chain.brightness.min() > BOLDER and contrast > 1 / BOLDER  # a curve, on a flat scene
    before, after = (abs(_brightness(each) - 128) for each in (home, live))
    retoned = (
        lifted or (chain.response and chain.response.curved)
    ) and after < before + POOR_CONTRAST
    return _is_far_bolder(chain) or bool((contrast > BOLDER or retoned) and not chain.grey)


def may_be_mended(
    forward: Chain | None, home: Sequence[np.ndarray], live: Sequence[np.ndarray]
) -> bool:
    """Not where the chain from home to the live frames, if there is one, plainly spoils them."""
    if forward is None or _is_far_bolder(forward) or is_noisy(home):
        return True
    flicker_ended = cut_overlay(home) is not None and cut_overlay(live) is None
    return flicker_ended or (is_grey(home) and not is_grey(live))


def home_was_spoiled(
    reverse: Chain, home: Sequence[np.ndarray], live: Sequence[np.ndarray]
) -> bool:
    """Given a chain that turns the live frames into home's pictures: does it lose something?"""
    if reverse.gain.min() > 1.5 or is_noisy(live):
        return False  # a blur would only take off their own noise, or their magnified rounding
    blurred = reverse.blurs is not None or reverse.grid or 0 < reverse.quality < USUAL_QUALITY
    # A blur also smooths a codec's blocks away, so the live frames must truly have more detail.
    blurred = blurred and _detail(live) > _detail(home)
    # A gain alone could be dusk one way or glare the other, so home must also be poor in itself.
    # A lamp's pool of light has a contrast of its own, which says nothing of the scene's.
    contrast = reverse.gain * _contrast(live) if reverse.shading else _contrast(home)
    dimmed = ((reverse.gain < 0.5) & (contrast < POOR_CONTRAST)).any()
    noise = reverse.noise if reverse.overlay is None else reverse.overlay.std()
    greyed = reverse.grey and _has_colours(live[-1])
    return bool(blurred or dimmed or greyed or noise > POOR_CONTRAST / 2)


def is_poor(picture: np.ndarray) -> bool:
    """Plainly dark, hazy or noisy."""
    return bool(_contrast([picture]).max() < POOR_CONTRAST) or is_noisy([picture])


def is_blank(pictures: Sequence[np.ndarray]) -> bool:
    return bool(_contrast(pictures).max() < BLANK)


def is_another_scene(home: Sequence[np.ndarray], live: Sequence[np.ndarray]) -> bool:
    """The live frames show one steady view, which no picture of home does."""
    layouts = _layouts(live)
    steady = layouts[0] @ layouts[-1] > (1 + SAME_LAYOUT) / 2
    return bool(steady and (_layouts(home) @ layouts.T).max() < SAME_LAYOUT and not is_blank(live))


def is_noisy(pictures: Sequence[np.ndarray]) -> bool:
    """Of one scene. Coarse noise shows only in how several pictures of it differ."""
    fine = np.median([noise_of(each) for each in pictures])
    return bool(max(fine, flicker_in(pictures)) > POOR_CONTRAST / 2)


def _is_far_bolder(chain: Chain) -> bool:
    return bool(chain.gain.max() > 2)


def _contrast(pictures: Sequence[np.ndarray]) -> np.ndarray:
    return np.asarray(np.median([shrink(each, 28).std(axis=(0, 1)) for each in pictures], axis=0))


def _brightness(pictures: Sequence[np.ndarray]) -> float:
    return float(np.median([each.mean() for each in pictures]))


def _has_colours(picture: np.ndarray) -> bool:
    """More than one tint over all of it."""
    small = shrink(picture, 28).reshape(-1, 3)
    tint = small.mean(axis=0) / max(small.mean(), 1)
    return bool((small - tint * small.mean(axis=1, keepdims=True)).std() > BLANK)


def _detail(pictures: Sequence[np.ndarray]) -> float:
    return float(np.median([detail_of(each) for each in pictures]))


def _layouts(pictures: Sequence[np.ndarray]) -> np.ndarray:
    layouts = np.array([shrink(each, 14).mean(axis=2).ravel() for each in pictures])
    layouts -= layouts.mean(axis=1, keepdims=True)
    return np.asarray(layouts / (np.linalg.norm(layouts, axis=1, keepdims=True) + 1e-3))
