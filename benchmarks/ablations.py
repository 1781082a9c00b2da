"""`auto` with one part taken out or put in. Importing this makes each a method that can be run."""

from dataclasses import replace

from edge_tta.kernels import ScoreRule
from edge_tta.methods.auto.levels import stretch
from edge_tta.methods.auto.method import auto
from edge_tta.methods.papers.sar import SharpnessAwareLoss
from edge_tta.methods.parts.method import Method
from edge_tta.methods.parts.options import Options
from edge_tta.methods.registry import METHODS


class AdaptedAlone:
    """The gate, without all that needs the frozen pass. Only novelty and levels are left."""

    def __init__(self, gate, counters):
        self._gate, self._counters, self.status = gate, counters, gate.status

    def plan(self, picture):
        return self._gate.plan(picture)._replace(idle=False, compare=False, watch=False)

    def commit(self, frame, drift):
        novel_view = None if frame.plan.repeat else frame.plan.thumbnail
        self._gate.views.commit(novel_view, self._counters.frames)


def no_statistics(setup):
    return replace(auto(setup), streamed=0, outliers=None)


def no_gradients(setup):
    method = no_recall(setup)
    kept = ("layers", "streamed", "gate", "outliers", "saved")
    return Method(
        setup.window,
        rule=lambda: method.gate.mixer.mixing(ScoreRule()),
        **{name: getattr(method, name) for name in kept},
    )


def no_recall(setup):
    method = auto(setup)
    method.gate.recall = None
    return method


def no_asr(setup):
    setup.options = Options({**setup.options.given, "reset": "none"})
    return auto(setup)


def no_frozen_pass(setup):
    """The mixed answer, centring, the detector, recall and ASR need it, so they go too."""
    method = no_asr(setup)
    method.gate.mixer.mixing = lambda rule: rule
    setup.parameters.set_share(1.0)
    return replace(method, gate=AdaptedAlone(method.gate, setup.counters))


def with_sam(setup):
    """Its second pass sees what `auto`'s own would: stretched pictures, with EATA's weights."""
    method = auto(setup)
    sam = SharpnessAwareLoss(setup, method.layers, ScoreRule(setup.entropy_limit, weighted=True))
    return replace(
        method,
        loss=lambda frame: sam.first_pass(frame._replace(picture=stretch(frame.picture))),
        second_pass=sam.second_pass,
        saved=[*method.saved, sam.kept],
    )


ABLATIONS = {
    "no-statistics": no_statistics,
    "no-gradients": no_gradients,
    "no-recall": no_recall,
    "no-fisher": lambda setup: replace(auto(setup), penalty=None),
    "no-asr": no_asr,
    "no-frozen-pass": no_frozen_pass,
    "with-sam": with_sam,
}
METHODS.update(ABLATIONS)
