"""A plain ONNX file that answers as an adapter would if it were frozen at a state."""

from __future__ import annotations

import dataclasses
import functools
import json
import logging
from pathlib import Path

import numpy as np
import onnx_ir as ir
from onnx_ir.passes import common

from edge_tta.errors import EdgeTTAError
from edge_tta.formats import durable
from edge_tta.formats.bundle import Bundle
from edge_tta.formats.manifest import Manifest
from edge_tta.formats.state import damaged, read_state, saved_method
from edge_tta.kernels import NumpyKernels
from edge_tta.methods.auto.tone import StreamTone
from edge_tta.methods.loop import Loop
from edge_tta.methods.parts.method import Plan
from edge_tta.methods.parts.options import Options
from edge_tta.methods.registry import new_loop
from edge_tta.runtime.engine import Engine
from edge_tta.runtime.source import SourceParameters
from edge_tta.synthetic import synthetic_frames

from ..graph import runtime
from ..graph.builder import Builder
from ..graph.quantisation import is_quantised
from ..read.onnx_file import MAX_BYTES
from ..tasks.expose_head import Head
from ..verify import TOLERANCES, is_rough, logit_difference
from .branches import Branches, Mend
from .levels import stretched
from .outputs import ACTIVATIONS, set_outputs
from .tone import corrected

log = logging.getLogger("edge_tta")

PRODUCER = "edge-tta bake"


def bake(bundle_path: Path, state_path: Path, path: Path, adapted_only: bool = False) -> None:
    bundle = Bundle.read(bundle_path)
    if bundle.manifest.is_half:
        raise EdgeTTAError(
            f"{bundle_path} is an fp16 bundle. Export the same model without --precision, and "
            "bake this state with that bundle."
        )
    _check_destination(path, bundle)
    loop = _restore(bundle, state_path)
    camera = loop.method.camera
    fixed = bool(camera and camera.in_charge)
    if camera and (camera.remedying or (fixed and adapted_only)):
        raise EdgeTTAError(
            f"{state_path} is a fixed camera's. Its remedy filters the picture, and answers only "
            "the frames that match its shift, which a baked file can't do. Deploy the bundle with "
            "this state. Without --adapted-only, a state from clean input bakes as the frozen "
            "model."
        )
    manifest, parameters = bundle.manifest, loop.parameters
    picture = next(synthetic_frames(*manifest.preprocessing.size))
    branches = Branches(bundle, picture)
    workspace = Engine(bundle).borrow()
    # A baked file answers every frame alike, and this picture is no frame of the stream.
    plan = Plan(idle=True) if fixed else loop.plan_for_varied(picture)
    plan, caveat = plan._replace(veto=None), ""
    if (plan.idle or plan.on_trial) and not adapted_only:
        logits = branches.add("frozen", parameters.source.affine)
        form = "the frozen model, which is what answers at this state"
        form += ", without its home or any remedy for a later shift" * fixed
    else:
        logits = branches.add("adapted", parameters.affine, _mending(plan))
        form = "the adapted model"
        caveat = " It suits only this state's shift." * bool(loop.method.gate)
    if loop.method.correct:
        form += ", without ROID's prior correction"
    if adapted_only:
        workspace.show(plan.view(picture) if plan.view else picture)
        expected = workspace.forward(parameters.affine).read()
        log.warning(
            "The adapted model alone can be far worse than the frozen one, above all when few "
            "classes are in view. Measure it on your own frames before you deploy it."
        )
    else:
        if plan.compare and manifest.has_softmax and not plan.on_trial:
            logits, form = _mixed(branches, loop, logits), "the frozen and the adapted model"
        expected = loop.predict(picture, workspace, plan).answer.logits

    data = _checked(branches, logits, bundle, expected)
    with durable.sole_writer(path):
        durable.replace(path, data)
    log.info("Wrote %s: %s; input %s.%s", path, form, manifest.preprocessing.describe(), caveat)


def _check_destination(path: Path, bundle: Bundle) -> None:
    if not path.parent.is_dir() or path.resolve().parent == bundle.folder.resolve():
        raise EdgeTTAError(f"Cannot write {path}. Choose an existing folder outside the bundle.")
    if path.exists() and not _is_baked(path):
        raise EdgeTTAError(
            f"{path} exists and is not a baked model, so it will not be overwritten. "
            "Choose another output path."
        )


def _is_baked(path: Path) -> bool:
    """The producer's name is among a model's first fields."""
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return file.read(4 + len(PRODUCER))[4:] == PRODUCER.encode()


def _restore(bundle: Bundle, path: Path) -> Loop:
    method = saved_method(path)
    state = read_state(path, bundle.manifest, method)
    # The only options that change how a given state answers.
    options = {"always": bool(state.get("detector", {}).get("always")), "levels": "levels" in state}
    options["prior_correction"] = False  # it follows the latest frames, which a file can't
    memory = {"remember": 0} if "signatures" in state.get("home", {}) else {}
    loop = new_loop(method, SourceParameters(bundle, NumpyKernels()), Options(options | memory))
    try:
        loop.restore(state)
    except (ValueError, TypeError) as error:
        raise damaged(path, str(error)) from error
    return loop


def _mending(plan: Plan) -> Mend | None:
    if isinstance(plan.view, StreamTone):
        return functools.partial(corrected, plan.view.correction)
    return stretched if plan.view else None


def _mixed(branches: Branches, loop: Loop, adapted: ir.Value) -> ir.Value:
    """The answer of the `score` kernel from both models."""
    frozen, centring = (
        branches.add("frozen", loop.source.affine),
        float(loop.method.rule().centring),
    )
    b = Builder(branches.graph, "answer")
    own, other = (b.op("ReduceMax", b.op("Softmax", logits)) for logits in (adapted, frozen))
    share = b.op("Div", other, b.op("Add", other, own))
    share = b.op("Add", b.op("Mul", share, 1 - centring), centring / 2)
    mixed = b.op("Add", adapted, b.op("Mul", share, b.op("Sub", frozen, adapted)))
    return b.op("Sub", mixed, centring * loop.scorer.centre.read())


def _serialised(graph: ir.Graph, manifest: Manifest) -> bytes:
    model = runtime.model_of(graph)
    common.DeduplicateHashedInitializersPass()(model)  # the weights that both branches have
    if sum(v.const_value.nbytes for v in graph.initializers.values() if v.const_value) > MAX_BYTES:
        raise EdgeTTAError(
            f"Both models take over {MAX_BYTES >> 20:,} MB, which one ONNX file cannot hold. "
            "Bake with --adapted-only, or deploy the bundle."
        )
    model.producer_name = PRODUCER
    if manifest.labels:
        model.metadata_props["labels"] = json.dumps(manifest.labels)
    if manifest.task != "classify":
        model.metadata_props.update(task=manifest.task, decoder=manifest.decoder or "")
    model.metadata_props["preprocessing"] = json.dumps(dataclasses.asdict(manifest.preprocessing))
    return ir.to_proto(model).SerializeToString()


def _checked(branches: Branches, logits: ir.Value, bundle: Bundle, expected: np.ndarray) -> bytes:
    graph, manifest, at_cut = branches.graph, bundle.manifest, None
    if "tail" in manifest.graphs:  # whose choices the last bit of a score can change
        graph.outputs.append(logits)
        graph.sort()
        at_cut = runtime.run(graph, branches.image)
    set_outputs(graph, logits, bundle)
    data = _serialised(graph, manifest)
    outputs = runtime.runner(data)(branches.image)
    scores = np.hstack([each.ravel() for each in at_cut or outputs])
    precision = "int8" if is_quantised(graph) else "float32"
    head = Head(ACTIVATIONS.get(manifest.task), None)
    difference = logit_difference(expected, scores, head, is_rough(manifest, precision))
    if not difference <= TOLERANCES[precision]:
        raise EdgeTTAError(
            f"The baked model differs from the adapter by {difference:.2g} of the largest score, "
            "so nothing was written. Please report this as a bug."
        )
    return data
