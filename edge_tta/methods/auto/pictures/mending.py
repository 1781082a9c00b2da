"""Signs that it is home, and not the input, that is wrong."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from .estimate import USUAL_QUALITY
from .imaging import Chain
from .overlay import cut_overlay
from .signature import detail_of, is_grey, noise_of, shrink

POOR_CONTRAST = 12  # grey levels, in a colour's deviation over a picture
BLANK = 2  # grey levels, likewise
SAME_LAYOUT = 0.5  # the correlation of thumbnails that still shows one scene


def is_bolder(chain: Chain) -> bool:
    """Its pictures have more contrast than the good ones: that is glare, or a dim home.

    A night mode's lamp adds some too, but that does not make up for the colours.
    """
    return _is_far_bolder(chain) or bool(np.cbrt(chain.gain.prod()) > 1.2 and not chain.grey)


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
    return bool(np.median([noise_of(each) for each in pictures]) > POOR_CONTRAST / 2)


def _is_far_bolder(chain: Chain) -> bool:
    return bool(chain.gain.max() > 2)


def _contrast(pictures: Sequence[np.ndarray]) -> np.ndarray:
    return np.asarray(np.median([shrink(each, 28).std(axis=(0, 1)) for each in pictures], axis=0))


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
