"""Finds the chain that turns good pictures of a scene into the ones that the camera now gives."""

from __future__ import annotations

from collections.abc import Callable, Generator, Iterable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from .alignment import Landmarks
from .backdrop import empty_scene
from .grain import SIZES, Grain, flicker_in
from .imaging import Chain
from .jpeg import quality_in
from .optics import RADII, Lens, blurs_in, round_blur_in, stacked
from .pairs import GRAIN, Imitation, Pair, log_error_after, pair_up
from .pixelation import SOFTNESSES, Grid, grid_in
from .tone_fit import fit_tones, refined

# A stage's coarse values are even in the logarithm. The best stages have their step halved twice.
QUALITIES = np.geomspace(40, 3, 9)
# A video codec, as a JPEG's quality and the noise that it smears into blotches. Harsher ones
# would match some blotches too, but take more from a subject than H.264 does.
CODINGS = (90, 0.0), (70, 0.0), (50, 0.0), (70, 2.0), (70, 2.7), (70, 3.6), (50, 3.6)
USUAL_QUALITY = min(CODINGS)[0]  # from which a codec is the camera's own, and no fault
SIMPLER = 0.8  # a further stage must bring the misfit under this share of what it was
SAME_MISFIT = 0.02  # what two estimates of one shift differ by


@dataclass(frozen=True)
class Fit:
    chain: Chain
    likeness: float  # the correlation of the paired tiles, whatever the chain
    alternatives: Sequence[Chain] = ()  # with less detail, which the pairs can't tell from it


class _Stage:
    """The best value so far of one setting, such as a codec's quality."""

    def __init__(self, chain_for: Callable[[float], Chain], tied: bool, coarse: np.ndarray) -> None:
        self._chain_for, self._tied, self.coarse = chain_for, tied, coarse
        self.chain, self.value, self.cost = Chain(), float(coarse[0]), np.inf

    def try_values(
        self, values: Iterable[float], pairs: Sequence[Pair]
    ) -> Generator[int, None, None]:
        """Until two in a row are clearly worse than the best."""
        worse = 0
        for value in map(float, values):
            cost = _cost(chain := self._chain_for(value), pairs, self._tied)
            if cost < self.cost:
                self.chain, self.value, self.cost = chain, value, cost
            worse = worse + 1 if cost > self.cost + SAME_MISFIT else 0
            yield 1
            if worse == 2:
                return


def estimate(
    good: Sequence[np.ndarray],
    live: Sequence[np.ndarray],
    shown_size: tuple[int, int] | None,
    held: Chain | None = None,
    overlay: np.ndarray | None = None,
) -> Generator[int, None, Fit]:
    """A direct search. It yields after each chain that it tries, as other work does a pass.

    `shown_size` is the width and height of what a picture shows, in its frame's own pixels.
    The chain that is `held` is returned unless another is clearly better. An `overlay` would hide
    the marks of pixelation and of a codec, so under one only tone and blur are sought.
    """
    landmarks = Landmarks(good)
    good, aligned = ([*map(landmarks.aligned, each)] for each in (good, live))
    yield 1
    pairs, unpaired, likeness = pair_up(good, aligned)
    if held:
        as_held = Imitation(held, pairs)
        close = SIMPLER * as_held.misfit <= SAME_MISFIT  # no fit would be clearly better
        if close and abs(as_held.missing_error) <= 3 * SAME_MISFIT:
            return Fit(held, likeness)
    plain, gain, haze = yield from fit_tones(good, aligned, pairs, overlay)
    costs = {gain: Imitation(gain, pairs).misfit, haze: Imitation(haze, pairs).misfit / SIMPLER}
    # Blur lowers contrast too, so each stage is tried with a plain gain even where haze fits best.
    tones = [(gain, True), *[(haze, False)] * (costs[haze] < costs[gain])]
    tone, tied = tones[-1]
    # Coarse quantisation misleads the fit of the tone, and its greyness passes for a response.
    before_jpeg = {plain: True, haze if plain.grey else tone: tied}
    # By the pixels: a signature takes a lens's disc for a Gaussian, and a network does not.
    lens = yield from round_blur_in(lambda kernel: log_error_after(pairs, kernel[None]))
    blurred = yield from _with_lens(tones, lens, pairs)
    costs |= blurred
    if overlay is None:
        grid = grid_in(live)
        stages = [_pixelation(*each, grid, pairs) for each in tones if grid]
        stages += [_coarse_noise(tone, tied, pairs)] * (tone.noise > GRAIN)
        sizes = dict.fromkeys((good[0].shape[1::-1], shown_size or good[0].shape[1::-1]))
        stages += [_codec(*each, size) for each in before_jpeg.items() for size in sizes]
        found = yield from _search(stages, pairs, min(costs.values()))
        # The detail that a blurred home lacks passes for coarse noise, except that it stays.
        most = 2 * flicker_in(live)
        costs |= {each: cost for each, cost in found.items() if each.noise <= most}
    best = rival = min(costs, key=costs.__getitem__)
    if SIMPLER**2 * min(blurred.values()) < costs[best]:
        # A faint backdrop gives a ragged kernel, so it must clearly beat the round one.
        scene = tone.lit((yield from empty_scene(good)))
        kernels = yield from blurs_in(scene, [pair.live for pair in pairs])
        blurred = yield from _blurred(tones, stacked(kernels), pairs)
        if blurred[measured := min(blurred, key=blurred.__getitem__)] < SIMPLER * costs[best]:
            # A shaken camera blurs each frame differently. So more are measured, and against the
            # held chain, this one does not get the pairs' own kernels either.
            blurs = stacked([*kernels, *(yield from blurs_in(scene, unpaired[: len(good)]))])
            best, rival = replace(measured, blurs=blurs), replace(measured, blurs=blurs[::-1])
    if overlay is None:
        quality = quality_in(live)
        bases = [*before_jpeg, *[best] * (best.blurs is not None)]
        jpegs = [_coded(each, quality, shown_size) for each in bases]
        coded = yield from _with_codec(best, tone, jpegs, pairs, shown_size)
        if coded is not best:
            best, rival = coded, coded if coded.blurs is None else replace(coded, blurs=rival.blurs)
    if held and SIMPLER * as_held.full_misfit <= Imitation(rival, pairs).full_misfit + SAME_MISFIT:
        best = held
    return Fit(best, likeness, _alternatives(best, lens, costs))


def _alternatives(best: Chain, lens: Lens, costs: dict[Chain, float]) -> list[Chain]:
    """With a codec's fainter noise, or with a blur or blocks that were measured but not chosen."""
    if best.grid:
        return []
    chains = []
    # On flat ground, the noise that matches a codec's blotches leaves more detail than they do.
    if best.quality and (fainter := [noise for _, noise in CODINGS if 0 < noise < best.noise]):
        chains.append(replace(best, noise=max(fainter)))
    if best.blurs is None and lens.radius > RADII[0]:
        chains.append(replace(best, blurs=lens.kernel[None]))
    return chains + sorted((each for each in costs if each.grid), key=costs.__getitem__)[:1]


def _with_lens(
    tones: Sequence[tuple[Chain, bool]], lens: Lens, pairs: Sequence[Pair]
) -> Generator[int, None, dict[Chain, float]]:
    """And narrower ones, since a turn of the view, or leaves that move, pass for more blur."""
    costs = tried = yield from _blurred(tones, lens.kernel[None], pairs)
    while min(tried.values()) == min(costs.values()) and lens.radius > RADII[0]:
        lens = lens.widened(-1 / 2)
        tried = yield from _blurred(tones, lens.kernel[None], pairs)
        costs = costs | tried
    return costs


def _blurred(
    tones: Sequence[tuple[Chain, bool]], blurs: np.ndarray, pairs: Sequence[Pair]
) -> Generator[int, None, dict[Chain, float]]:
    """Each tone with those blurs. Its cost falls with the share of the pixels' error they leave."""
    sharp = np.mean([pair.sharp_log_error for pair in pairs])
    costs, error_share = {}, np.exp(log_error_after(pairs, blurs) - sharp)
    for tone, tied in tones:
        chain = refined(replace(tone, blurs=blurs), pairs, tied)
        costs[chain] = error_share * _cost(chain, pairs, tied)
        yield 1
    return costs


def _pixelation(tone: Chain, tied: bool, grid: Grid, pairs: Sequence[Pair]) -> _Stage:
    def chain_for(softness: float) -> Chain:
        pixelated = replace(tone, noise=0.0, grid=grid._replace(softness=softness))
        return refined(pixelated, pairs, tied)

    return _Stage(chain_for, tied, SOFTNESSES)


def _coarse_noise(tone: Chain, tied: bool, pairs: Sequence[Pair]) -> _Stage:
    def chain_for(size: float) -> Chain:
        grain = tone.grain._replace(size=size)
        coarse = replace(tone, noise=tone.noise / grain.finest_power**0.5, grain=grain)
        return refined(coarse, pairs, tied)

    return _Stage(chain_for, tied, SIZES)


def _codec(tone: Chain, tied: bool, size: tuple[int, int]) -> _Stage:
    return _Stage(lambda quality: _coded(tone, round(quality), size), tied, QUALITIES)


def _coded(tone: Chain, quality: int, size: tuple[int, int] | None) -> Chain:
    """A coarse JPEG can take the colour from a drab scene by itself."""
    return replace(tone, quality=quality, coded_size=size, noise=0.0, grey=False)


def _search(
    stages: Sequence[_Stage], pairs: Sequence[Pair], least: float
) -> Generator[int, None, dict[Chain, float]]:
    """Each stage's best chain and its cost. Those near the `least` cost are searched finely."""
    for stage in stages:
        yield from stage.try_values(stage.coarse, pairs)
    least = min(least, *(stage.cost for stage in stages))
    for stage in (each for each in stages if SIMPLER**2 * each.cost < least):
        for halvings in (1, 2):
            ratio = (stage.coarse[1] / stage.coarse[0]) ** 0.5**halvings
            yield from stage.try_values([stage.value / ratio, stage.value * ratio], pairs)
    return {stage.chain: stage.cost for stage in stages}


def _with_codec(
    chain: Chain,
    tone: Chain,
    jpegs: Sequence[Chain],
    pairs: Sequence[Pair],
    shown_size: tuple[int, int] | None,
) -> Generator[int, None, Chain]:
    """The chain itself, unless a codec that shows in the pixels does better.

    A video codec's blotches stand in for the detail that it drops, so no signature need show it.
    Yet restoring a faint picture magnifies them. Where it flattens a scene, it passes for a blur.
    A coarse JPEG hides likewise, in a frame that was shrunk.
    """
    own = Imitation(chain, pairs)
    costs = {chain: own.full_misfit}
    yield 1
    staged = bool(chain.blurs is not None or chain.grid or chain.quality)
    grainy = chain.noise > max(noise for _, noise in CODINGS)  # a video codec would leave none
    for base in [] if grainy else [chain] * (not (chain.quality or chain.grid)) + [tone] * staged:
        uncoded = own if base is chain else Imitation(base, pairs)
        yield 1
        if uncoded.missing_error <= SAME_MISFIT or uncoded.misfit > 3 * min(costs.values()):
            continue
        for quality, noise in CODINGS:
            coded = replace(base, quality=quality, coded_size=shown_size)
            if noise:  # which a chain adds at the picture's size
                coded = replace(coded, noise=noise, grain=Grain(), coded_size=None)
            costs[coded] = Imitation(coded, pairs).full_misfit * (1 if base is chain else SIMPLER)
            yield 1
    for coded in jpegs:
        costs[coded] = Imitation(coded, pairs).full_misfit / SIMPLER
        yield 1
    return min(costs, key=costs.__getitem__)


def _cost(chain: Chain, pairs: Sequence[Pair], tied: bool) -> float:
    """Of a chain with a further stage. On a faint background, any fits about as well as none."""
    return (Imitation(chain, pairs).misfit + SAME_MISFIT / 2) / SIMPLER ** (1 if tied else 2)
