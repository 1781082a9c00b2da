"""The chain that best accounts for the live frames, and whether it does so well enough."""

from __future__ import annotations

from collections.abc import Generator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from .estimate import SAME_MISFIT, SIMPLER, estimate
from .imaging import Chain, to_pixels
from .overlay import cut_overlay
from .signature import NEAR, at_usual_size, distance_from_imitations, signature_of

SAME_SCENE = 0.45  # the least likeness; noise reaches about 0.25 by chance
FITTING = 0.25  # the share of frames that must fit, since a large subject spoils the others


class Explanation(NamedTuple):
    chain: Chain
    expected: np.ndarray  # the good pictures' signatures after it
    misfit: float  # how far the live frames are from those

    @property
    def fits(self) -> bool:
        return self.misfit < NEAR


def explain(
    good: Sequence[np.ndarray],
    live: Sequence[np.ndarray],
    shown_size: tuple[int, int] | None,
    tiles: np.ndarray,
    held: Chain | None = None,
    held_expected: np.ndarray | None = None,
) -> Generator[int, None, Explanation | None]:
    """Yields as `estimate` does. Where the imaging chain alone fails, it tries an overlay too.

    `held_expected` spares spoiling the good pictures again, if they have not changed.
    """
    signatures = [*map(_signature, live)]

    def tested(chain: Chain) -> Explanation:
        expected = held_expected if chain is held else None
        if expected is None:
            random = np.random.default_rng(0)
            expected = np.array([_signature(chain.apply(each, random)) for each in good])
        apart = [distance_from_imitations(each, expected, tiles) for each in signatures]
        return Explanation(chain, expected, float(np.quantile(apart, FITTING)))

    # Its tiles fall at random, so a close comparison would always find a better chain.
    if held and held.overlay is not None and (found := tested(held)).fits:
        return found
    fit = yield from estimate(good, live, shown_size, held)
    if fit.likeness <= SAME_SCENE:  # any scene can be dimmed into a covered lens
        return None
    found = tested(fit.chain)
    # Noise and codecs hide a loss of detail from most tiles, but not from the most textured.
    for chain in fit.alternatives:
        if (to_beat := SIMPLER * found.misfit - SAME_MISFIT) > 0:
            yield 1
            found = other if (other := tested(chain)).misfit < to_beat else found
    if not found.fits and (overlay := cut_overlay(live)) is not None:
        # The scene shows best in the frames' mean, where the overlay is fainter.
        mean, faint = to_pixels(np.mean(live, axis=0)), overlay / len(live) ** 0.5
        fit = yield from estimate(good, [mean], shown_size, overlay=faint)
        found = tested(replace(fit.chain, overlay=overlay))
    return found if found.fits else None


def _signature(picture: np.ndarray) -> np.ndarray:
    return signature_of(at_usual_size(picture))
