"""ZeroSiam: An Efficient Asymmetry for Test-Time Entropy Optimization Without Collapse (Chen et
al., 2026).

With f the feature, and P a learned matrix that starts as the identity:
p = softmax(head(P f)), q = stopgrad(softmax(head(f))), and L = mean H(p) + KL(p, q) + KL(q, p).
The answer is head(f). P is small beside the network, so it learns on the host.
"""

from __future__ import annotations

import math
import weakref

import numpy as np
import onnxruntime

from edge_tta.errors import EdgeTTAError, first_line
from edge_tta.formats.bundle import Bundle

from ..parts import Closed, Frame, Method, Optimiser, Saved, Setup, Term

# The authors' multiples of SAR's rate, for theta and for P: ViT-B's, and ResNet-50's.
TRANSFORMER_RATES, OTHER_RATES = (5, 5), (10, 100)
MAX_FEATURES = 4096  # a state holds three matrices of this side
_SAME_VALUES = ("Reshape", "Flatten", "Squeeze", "Unsqueeze", "Identity", "Cast")
# By model and graph. A reset or a loaded state must not need the bundle's files again.
_heads: weakref.WeakValueDictionary[object, np.ndarray] = weakref.WeakValueDictionary()


def zerosiam(setup: Setup) -> Method:
    of_theta, of_p = TRANSFORMER_RATES if setup.transformer else OTHER_RATES
    optimiser = setup.published_optimiser(of_theta * (2 if setup.window == 1 else 1))
    predictor = Predictor(setup, optimiser._replace(lr=optimiser.lr * of_p / of_theta))
    return Method(
        setup.window,
        loss=predictor.loss,
        optimiser=optimiser,
        after_update=predictor.step,
        saved=[predictor],
    )


class Predictor(Saved):
    """Keeps P - I, so that head(P f) is the model's own logits plus W (P - I) f."""

    name = "predictor"
    saved = ("offset", "velocity", "gradient_sum")

    def __init__(self, setup: Setup, optimiser: Optimiser) -> None:
        manifest, memory = setup.source.manifest, setup.source.kernels.memory
        if (width := manifest.features) > MAX_FEATURES:
            raise EdgeTTAError(
                f"zerosiam learns a square matrix over the model's {width} features, and takes at "
                f"most {MAX_FEATURES}. Choose another method."
            )
        key = manifest.identity, manifest.files[manifest.graphs["forward"].file].crc32
        if (head := _heads.get(key)) is None:
            head = _heads[key] = head_weights(setup.source.bundle)
        self._head = head
        self._sum, self._optimiser = setup.gradients, optimiser
        self._of_logits, self._of_feature = memory.zeros(setup.classes), memory.zeros(width)
        self.offset, self.velocity, self.gradient_sum = np.zeros((3, width, width), np.float32)

    def loss(self, frame: Frame) -> Term:
        # einsum, since BLAS would wake a thread pool that competes with ONNX Runtime's.
        f, z = frame.workspace.buffer("feature").read(), frame.score.logits
        with np.errstate(all="ignore"):  # staging reports what is not finite
            online = z + np.einsum("kd,d", self._head, np.einsum("de,e", self.offset, f))
            log_q = _log_softmax(z)
            p, q = np.exp(_log_softmax(online)), np.exp(log_q)
            # H(p) + KL(p, q) is -<p, ln q>, and KL(q, p) has the gradient p - q.
            of_online = p * ((p * log_q).sum() - log_q) + p - q
            of_prediction = np.einsum("kd,k", self._head, of_online)
            self._of_logits.write(of_online)
            self._of_feature.write(np.einsum("de,d", self.offset, of_prediction))

        def commit() -> None:
            self.gradient_sum += np.outer(of_prediction, f)

        return Term(self._sum.backward(frame.workspace, self._of_logits, self._of_feature), commit)

    def step(self, closed: Closed, keep: int | None) -> None:
        lr, momentum, nesterov = self._optimiser
        gradient = self.gradient_sum / max(closed.accepted, 1)
        self.velocity = momentum * self.velocity + gradient
        self.offset -= lr * (gradient + momentum * self.velocity if nesterov else self.velocity)
        self.gradient_sum[:] = 0
        # A selective reset takes the last layers, and P comes after them all.
        if keep is not None or not np.isfinite(self.offset).all():
            self.offset[:] = self.velocity[:] = 0


def head_weights(bundle: Bundle) -> np.ndarray:
    """W, [classes, features]: what the forward graph's last nodes make of each unit feature."""
    import onnx_ir as ir  # only here, since no other method needs it on a device

    forward = bundle.manifest.graphs["forward"]
    names = {tensor.role: tensor.name for tensor in forward.outputs}
    with bundle.graph_copy(forward) as path:
        model = ir.load(path)
        outputs = {value.name: value for value in model.graph.outputs}
        feature = outputs[names["feature"]]
        while (node := feature.producer()) and node.op_type in _SAME_VALUES and node.inputs[0]:
            feature = node.inputs[0]
        try:
            graph = ir.convenience.extract(model.graph, [feature], [outputs[names["logits"]]])
        except ValueError as error:
            raise _not_linear(first_line(error)) from error
        head = ir.external_data.load_to_model(ir.Model(graph, ir_version=model.ir_version))
        data = ir.to_proto(head).SerializeToString()

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(data, options, ["CPUExecutionProvider"])
    (given,), width = session.get_inputs(), bundle.manifest.features
    assert feature.dtype and math.prod(given.shape) == width
    dtype = feature.dtype.numpy()

    def logits(values: np.ndarray) -> np.ndarray:
        feed = {given.name: values.astype(dtype).reshape(given.shape)}
        return session.run(None, feed)[0].ravel().astype(np.float32)

    bias, trial = logits(np.zeros(width)), np.sin(np.arange(width))
    weights = np.stack([logits(np.arange(width) == at) - bias for at in range(width)], axis=1)
    expected = np.einsum("kd,d", weights, trial)
    if not np.abs(logits(trial) - bias - expected).max() <= 0.01 * np.abs(expected).max():
        raise _not_linear("it rounds or clips its scores")
    return weights


def _not_linear(reason: str) -> EdgeTTAError:
    return EdgeTTAError(
        f"zerosiam needs a model that ends in one linear layer, and this one doesn't ({reason}). "
        "Export the float model, or choose another method."
    )


def _log_softmax(logits: np.ndarray) -> np.ndarray:
    shifted = logits - logits.max()
    return shifted - np.log(np.exp(shifted).sum())
