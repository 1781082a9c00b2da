"""RDumb, ROID and AdaContrast as compositions of parts, with their defaults."""

from __future__ import annotations

from typing import TYPE_CHECKING

from .adacontrast import ContrastStep
from .loop import Recipe
from .part import BATCH
from .roid import Appraiser, RoidStep, WeightEnsembling, WholeWindowRoidStep
from .steps import Optimiser

if TYPE_CHECKING:
    from .recipes import _Kit

RING_ROWS = 2048  # the papers' 16,384 would take 334 MB with a ResNet-50


def rdumb(kit: _Kit) -> Recipe:
    filters = kit.eata_filters(kit.published)
    return kit.recipe(kit.plain_step(), *filters, *kit.reset_policy("periodic"))


def roid(kit: _Kit) -> Recipe:
    get = kit.options.get
    appraiser = Appraiser(kit.source, get("prior_correction", True))
    kind = WholeWindowRoidStep if kit.window >= BATCH else RoidStep
    common = kit.parameters, kit.counters, kit.window, kit.scorer, _optimiser(kit)
    step = kind(*common, appraiser, get("consistency", True))
    takes_resets = get("reset", None) == "asr" and get("reset_anchor", True)
    ensembling = WeightEnsembling(kit.parameters, takes_resets)
    return kit.recipe(step, appraiser, *kit.reset_policy(), ensembling)


def adacontrast(kit: _Kit) -> Recipe:
    common = kit.parameters, kit.counters, kit.window, kit.scorer, _optimiser(kit)
    rows = kit.options.get("bank", RING_ROWS), kit.options.get("queue", RING_ROWS)
    return kit.recipe(ContrastStep(*common, *rows), *kit.reset_policy())


def _optimiser(kit: _Kit) -> Optimiser:
    """In proportion to the window, as the averages are, so that a frame moves theta as far."""
    return kit.optimiser(2.5e-4 * min(kit.window / BATCH, 1), nesterov=True)
