"""The demo's model: a pretrained ResNet-18, written as ONNX so that no PyTorch is needed."""

from __future__ import annotations

import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
import safetensors.numpy

from edge_tta.errors import EdgeTTAError, first_line, missing_extra
from edge_tta.preprocessing import Preprocessing

REPOSITORY = "microsoft/resnet-18"
SIDE = 224
MEAN, STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
IMAGENET_CROP = 0.875
WEIGHT_DECAY, FITTING_STEPS = 0.01, 1000


@dataclass(frozen=True)
class ResNet:
    weights: dict[str, np.ndarray]  # as transformers names them
    labels: Sequence[str]
    crop: float

    @classmethod
    def download(cls) -> ResNet:
        """With ImageNet's 1,000 classes."""
        try:
            from huggingface_hub import hf_hub_download
        except ImportError as error:
            raise missing_extra("demo", "A demo without --bundle", error) from error
        try:
            config, weights = (
                hf_hub_download(REPOSITORY, name) for name in ("config.json", "model.safetensors")
            )
        except Exception as error:  # the hub's client and its HTTP library each have their own
            raise EdgeTTAError(
                f"Cannot download {REPOSITORY}: {first_line(error)}. Check that Hugging Face can "
                "be reached, or give a model of your own with --bundle."
            ) from error
        names = json.loads(Path(config).read_bytes())["id2label"]
        labels = [names[str(index)] for index in range(len(names))]
        return cls(safetensors.numpy.load_file(weights), labels, IMAGENET_CROP)

    @property
    def pixels(self) -> dict[str, Any]:
        """How to feed it, as `export` takes that."""
        return {"size": SIDE, "mean": MEAN, "std": STD, "crop": self.crop}

    def fitted(
        self,
        frames: Sequence[np.ndarray],
        classes: Sequence[int],
        labels: Sequence[str],
        progress: Callable[[int, int], None],
    ) -> ResNet:
        """With a new last layer for these classes, as users make theirs. It sees whole frames."""
        width = self.weights["classifier.1.weight"].shape[1]
        headless = self._with_head(np.eye(width), np.zeros(width))
        session = onnxruntime.InferenceSession(headless.onnx(), providers=["CPUExecutionProvider"])
        preprocessing = Preprocessing(SIDE, SIDE, MEAN, STD, crop=1.0, stretch=True)
        features = []
        for done, frame in enumerate(frames, 1):
            batch = preprocessing.normalise(preprocessing.fit(frame))
            features.append(session.run(None, {"image": batch})[0][0])
            progress(done, len(frames))
        head = logistic_regression(np.array(features), np.eye(len(labels))[list(classes)])
        return replace(self._with_head(*head), labels=labels, crop=1.0)

    def _with_head(self, weight: np.ndarray, bias: np.ndarray) -> ResNet:
        head = {"classifier.1.weight": weight, "classifier.1.bias": bias}
        head = {name: array.astype(np.float32) for name, array in head.items()}
        return replace(self, weights=self.weights | head)

    def onnx(self) -> bytes:
        from onnx import TensorProto, helper, numpy_helper  # a device never loads it

        nodes: list[Any] = []

        def add(operator: str, *inputs: str, **attributes: Any) -> str:
            output = f"{operator}_{len(nodes)}"
            nodes.append(helper.make_node(operator, inputs, [output], output, **attributes))
            return output

        def normalised_convolution(x: str, layer: str, stride: int) -> str:
            kernel = f"{layer}.convolution.weight"
            pad = self.weights[kernel].shape[-1] // 2
            x = add("Conv", x, kernel, strides=[stride] * 2, pads=[pad] * 4)
            parts = "weight", "bias", "running_mean", "running_var"
            return add("BatchNormalization", x, *(f"{layer}.normalization.{p}" for p in parts))

        x = add("Relu", normalised_convolution("image", "resnet.embedder.embedder", 2))
        x = add("MaxPool", x, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)
        for stage, depth in np.ndindex(4, 2):
            block = f"resnet.encoder.stages.{stage}.layers.{depth}"
            stride = 2 if stage and not depth else 1
            inner = add("Relu", normalised_convolution(x, f"{block}.layer.0", stride))
            inner = normalised_convolution(inner, f"{block}.layer.1", 1)
            if stride > 1:
                x = normalised_convolution(x, f"{block}.shortcut", stride)
            x = add("Relu", add("Add", inner, x))
        x = add("Flatten", add("GlobalAveragePool", x))
        x = add("Gemm", x, "classifier.1.weight", "classifier.1.bias", transB=1)

        used = sorted({name for node in nodes for name in node.input} & self.weights.keys())
        classes = len(self.weights["classifier.1.bias"])
        graph = helper.make_graph(
            nodes,
            "resnet18",
            [helper.make_tensor_value_info("image", TensorProto.FLOAT, [1, 3, SIDE, SIDE])],
            [helper.make_tensor_value_info(x, TensorProto.FLOAT, [1, classes])],
            [numpy_helper.from_array(self.weights[name], name) for name in used],
        )
        model = helper.make_model_gen_version(graph, opset_imports=[helper.make_opsetid("", 17)])
        return model.SerializeToString()


def logistic_regression(features: np.ndarray, one_hot: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The weight and bias, by gradient descent."""
    mean = features.mean(axis=0)
    rows = np.column_stack([features - mean, np.ones(len(features))])
    # One over a bound on the loss's curvature, so that no step overshoots.
    rate = 1 / (np.linalg.norm(rows, 2) ** 2 / (2 * len(rows)) + WEIGHT_DECAY)
    head = np.zeros((one_hot.shape[1], rows.shape[1]))
    for _ in range(FITTING_STEPS):
        logits = rows @ head.T
        probabilities = np.exp(logits - np.logaddexp.reduce(logits, axis=1, keepdims=True))
        head -= rate * ((probabilities - one_hot).T @ rows / len(rows) + WEIGHT_DECAY * head)
    return head[:, :-1], head[:, -1] - head[:, :-1] @ mean
