"""`auto` as a method, with its defaults."""

from __future__ import annotations

import math
from dataclasses import replace

from edge_tta.kernels import ScoreRule

from ..papers import eata
from ..papers.asr import AdaptiveSelectiveReset
from ..papers.tent import entropy_term
from ..parts import BATCH, FEW_CLASSES, Method, Outliers, Setup
from .detector import can_detect
from .entropy_gate import EntropyGate
from .fixed_camera.camera import FixedCamera
from .fixed_camera.home import REMEMBERED
from .fixed_camera.rehearsal import DEPTH
from .quota import ClassQuota
from .statistics_gate import ClosedGate, StatisticsGate

# Later layers' statistics describe the classes in view, and normalising by them erases a common
# class. With few classes, each is common.
FEW_CLASSES_DEPTH = 0.5
# In those layers, EATA's weight pulls theta back about as fast as it learns. That restraint is
# kept where a common class is a risk: with few classes, and where the later layers learn too.
EARLY_LAYERS_BETA = 200.0
# Of ln K, the range of ASR's concentration. A model that only grows surer moves it by up to 0.1,
# and one that collapses by 0.3 or more. With few classes, a collapse has less room to show.
ASR_MARGIN = 0.15
PATIENCE = 16  # the longest wait for a window to fill, in multiples of its count


def auto(setup: Setup) -> Method:
    for_varied_streams = _by_entropy if setup.source.manifest.has_softmax else _by_statistics
    method, options = for_varied_streams(setup), setup.options
    # A home would overrule `always`, since it leaves clean frames to the frozen model.
    if options.given.get("always"):
        return method
    camera = FixedCamera(setup.source, setup.counters, options.get("remember", REMEMBERED))
    return replace(method, camera=camera, saved=[*method.saved, *camera.parts])


def _by_statistics(setup: Setup) -> Method:
    manifest = setup.source.manifest
    if not can_detect(setup.source):
        return Method(setup.window, gate=ClosedGate())
    layers = math.ceil((1 if manifest.all_layers else FEW_CLASSES_DEPTH) * len(manifest.sites))
    streamed, gate = setup.theta_length(layers) // 2, StatisticsGate(setup)
    outliers = Outliers(setup.source, streamed) if manifest.has_statistics else None
    return Method(setup.window, streamed=streamed, gate=gate, outliers=outliers, saved=gate.parts)


def _by_entropy(setup: Setup) -> Method:
    manifest, parameters = setup.source.manifest, setup.parameters
    streams, few_classes = manifest.has_statistics, setup.classes <= FEW_CLASSES
    early_only = streams and not (setup.transformer or manifest.all_layers)
    depth = (FEW_CLASSES_DEPTH if few_classes else DEPTH) if early_only else 1
    layers = math.ceil(depth * len(manifest.sites))
    streamed = setup.theta_length(layers) // 2
    # A quantised model's backward pass runs in float, and costs several of its forward passes.
    steps = not (streams and manifest.integer_convolutions)
    asr = None
    if steps and setup.options.get("reset", "asr") == "asr":
        margin = 0.0 if few_classes else ASR_MARGIN * math.log(setup.classes)
        asr = AdaptiveSelectiveReset(setup, margin)
    gate = EntropyGate(setup, asr, recalls=steps)
    method = Method(
        setup.window,
        layers=layers,
        streamed=streamed,
        gate=gate,
        tally=gate.tally,
        rule=lambda: gate.mixer.mixing(ScoreRule()),
        outliers=Outliers(setup.source, streamed) if streams else None,
        saved=gate.parts,
    )
    if not steps:
        return method

    # Without BatchNorm statistics, gradients bring the whole gain, so steps come sooner and larger.
    usual_count, lr = (16, 2.5e-4) if streams else (8, 5e-4)
    count = setup.options.get("window", usual_count)
    filtered = eata.with_filters(method, setup, published=False)

    def rule() -> ScoreRule:
        rule = gate.mixer.mixing(filtered.rule())
        # While the statistics still move fast, a gradient would soon be stale.
        if (streams and parameters.frames < BATCH) or parameters.share_in_use < 1:
            rule.entropy_limit = -1.0
        return rule

    beta = EARLY_LAYERS_BETA if early_only and not few_classes else eata.BETA
    method = replace(
        filtered,
        # A full step on a handful of frames does harm, so a slow window's is smaller in proportion.
        window=PATIENCE * count,
        enough=count,
        divisor=lambda closed: max(closed.accepted, count),
        rule=rule,
        loss=lambda frame: entropy_term(setup, frame.workspace, frame.score),
        penalty=eata.fisher_penalty(setup, beta),
        optimiser=setup.optimiser(lr * min(count / usual_count, 1), nesterov=False),
        asr=asr,
    )
    if setup.classes >= eata.FEWEST_FOR_COSINES:
        return method
    quota = ClassQuota(setup, count)
    return replace(method, loss=quota.loss, after_update=quota.clear, saved=[*gate.parts, quota])
