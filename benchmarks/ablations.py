"""`auto` with one part taken out or put in. Importing this makes each a method that can be run."""

import dataclasses

from edge_tta.methods.answer import BothModels
from edge_tta.methods.asr import AdaptiveSelectiveReset
from edge_tta.methods.detector import ShiftDetector
from edge_tta.methods.fisher import FirstFramesFisher, FisherPenalty
from edge_tta.methods.levels import stretch
from edge_tta.methods.objectives import EntropyFilter, RedundancyFilter
from edge_tta.methods.options import Options
from edge_tta.methods.recall import Recall
from edge_tta.methods.recipes import METHODS
from edge_tta.methods.steps import CountedStep, SharpnessAwareStep, Window

auto = METHODS["auto"]
FISHER = FirstFramesFisher, FisherPenalty


class CountedSharpnessAwareStep(SharpnessAwareStep, CountedStep):
    """Its second pass sees what `auto`'s own would: stretched pictures, with EATA's weights."""

    def __init__(self, *arguments, **settings):
        super().__init__(*arguments, **settings)
        self._rule.weighted = True

    def commit(self, frame):
        super().commit(dataclasses.replace(frame, picture=stretch(frame.picture)))


def without(*kinds):
    def make(kit):
        recipe = auto(kit)
        kept = [part for part in recipe.others if not isinstance(part, kinds)]
        return dataclasses.replace(recipe, others=kept)

    return make


def no_statistics(kit):
    recipe = auto(kit)
    recipe.parameters.streamed = 0
    return recipe


def no_gradients(kit):
    recipe = without(EntropyFilter, RedundancyFilter, *FISHER, AdaptiveSelectiveReset, Recall)(kit)
    return dataclasses.replace(recipe, window=Window(kit.parameters, kit.counters, kit.window))


def no_asr(kit):
    kit.options = Options({**kit.options.given, "reset": "none"})
    return auto(kit)


def no_frozen_pass(kit):
    """The mixed answer, centring, the detector, recall and ASR need it, so they go too."""
    recipe = without(BothModels, ShiftDetector, Recall, AdaptiveSelectiveReset)(kit)
    recipe.parameters.set_share(1.0)
    return recipe


def with_sam(kit):
    recipe = auto(kit)
    step = recipe.window
    sharp = CountedSharpnessAwareStep(
        kit.parameters,
        kit.counters,
        step._length,
        kit.scorer,
        step._optimiser,
        radius=0.05,
        entropy_limit=kit.entropy_limit,
    )
    return dataclasses.replace(recipe, window=sharp)


ABLATIONS = {
    "no-statistics": no_statistics,
    "no-gradients": no_gradients,
    "no-recall": without(Recall),
    "no-fisher": without(*FISHER),
    "no-asr": no_asr,
    "no-frozen-pass": no_frozen_pass,
    "with-sam": with_sam,
}
METHODS.update(ABLATIONS)
