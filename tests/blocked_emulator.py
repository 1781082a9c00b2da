"""ONNX Runtime's blocked operators in PyTorch, for the block size that this CPU doesn't have.

Our own operators take either size on any CPU, so the real ones run.
"""

import os
from functools import partial

import numpy as np
import onnx
import onnx.reference
import onnxruntime
import pytest
import torch
from onnx.reference.op_run import OpRun
from torch.nn import functional

from edge_tta.kernels import native
from edge_tta.runtime.cpu_graphs import has_operators

DOMAIN = "com.microsoft.nchwc"
needs_operators = pytest.mark.skipif(
    not (has_operators() or (native.is_supported() and os.environ.get("CI"))),
    reason="the operators are compiled only on x86-64 Linux, for AVX2, by an install that finds cc",
)
NATIVE_OUTPUTS = {"SiteMoments": 2, "SiteGradient": 5, "ResidualSiteGradient": 6}
NATIVE_OUTPUTS |= {"SiluSite": 1, "SiluSiteGradient": 5}
ACTIVATIONS = {
    None: lambda x: x,
    "Relu": functional.relu,
    "HardSwish": functional.hardswish,
    "Clip": torch.clamp,
    "HardSigmoid": lambda x, alpha, beta: (alpha * x + beta).clamp(0, 1),
}


def run_native(op_type, *operands, **attributes):
    feed = {f"in{index}": values for index, values in enumerate(operands)}
    results = [f"out{index}" for index in range(NATIVE_OUTPUTS[op_type])]
    attributes = {name: np.asarray(value).item() for name, value in attributes.items()}
    node = onnx.helper.make_node(op_type, feed, results, domain=native.DOMAIN, **attributes)
    ends = (
        [onnx.helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, None) for name in names]
        for names in (feed, results)
    )
    opsets = [onnx.helper.make_opsetid("", 18), onnx.helper.make_opsetid(native.DOMAIN, 1)]
    graph = onnx.helper.make_graph([node], "one", *ends)
    model = onnx.helper.make_model(graph, opset_imports=opsets, ir_version=8)
    options = onnxruntime.SessionOptions()
    options.register_custom_ops_library(str(native.LIBRARY))
    return tuple(onnxruntime.InferenceSession(model.SerializeToString(), options).run(None, feed))


def evaluator(path, block):
    def planes(x):
        _, channels, *area = x.shape
        blocks = torch.tensor(x).reshape(channels // block, *area, block)
        return blocks.permute(0, 3, 1, 2).reshape(x.shape)

    def blocked(x):
        blocks = x.reshape(-1, block, *x.shape[2:]).permute(0, 2, 3, 1)
        return blocks.reshape(x.shape).numpy()

    def padded(x, pads, value=0.0):
        top, left, bottom, right = pads or [0] * 4
        return functional.pad(x, (left, right, top, bottom), value=value)

    def conv(x, w, bias=None, total=None, *, group=1, pads=None, strides=1, dilations=1, **rest):
        outputs, inputs, *kernel = w.shape
        step = block if inputs >= block else 1
        w = torch.tensor(w).reshape(outputs // block, inputs // step, *kernel, step, block)
        w = w.permute(0, 5, 1, 4, 2, 3).reshape(outputs, inputs, *kernel)
        x = planes(x) if x.shape[1] >= block else torch.tensor(x)
        bias = None if bias is None else torch.tensor(bias)
        y = functional.conv2d(padded(x, pads), w, bias, strides, 0, dilations, group)
        y = y if total is None else y + planes(total)
        return blocked(ACTIVATIONS[rest.get("activation")](y, *rest.get("activation_params", ())))

    def max_pool(x, *, kernel_shape, strides=1, pads=None, ceil_mode=0, **_):
        x = padded(planes(x), pads, -np.inf)
        return blocked(functional.max_pool2d(x, kernel_shape, strides, ceil_mode=bool(ceil_mode)))

    def average_pool(x, *, kernel_shape, strides=1, pads=(0, 0), count_include_pad=0, **_):
        settings = kernel_shape, strides, pads[:2], False, bool(count_include_pad)
        return blocked(functional.avg_pool2d(planes(x), *settings))

    def reorder_input(x):
        return blocked(functional.pad(torch.tensor(x), (0, 0, 0, 0, 0, -x.shape[1] % block)))

    def upsample(x, *, scales):
        return blocked(functional.interpolate(planes(x), scale_factor=tuple(scales[2:])))

    def conv_transpose(x, w, *, strides, pads, output_padding, group, dilations, **_):
        """ONNX's own reference gets groups wrong."""
        y = functional.conv_transpose2d(
            torch.tensor(x), torch.tensor(w), None, strides, 0, output_padding, group, dilations
        )
        return padded(y, [-each for each in pads]).numpy()

    functions = {
        "Conv": conv,
        "MaxPool": max_pool,
        "AveragePool": average_pool,
        "GlobalAveragePool": lambda x: blocked(planes(x).mean((2, 3), keepdim=True)),
        "ReorderInput": reorder_input,
        "ReorderOutput": lambda x, *, channels: planes(x)[:, :channels].numpy(),
        "Upsample": upsample,
    }

    def operator(name, function, domain=DOMAIN):
        def run(self, *inputs, **attributes):
            results = function(*inputs, **attributes)
            return results if isinstance(results, tuple) else (results,)

        return type(name, (OpRun,), {"op_domain": domain, "_run": run, "op_schema": None})

    operators = [operator(*each) for each in functions.items()]
    operators.append(operator("ConvTranspose", conv_transpose, ""))
    for name in NATIVE_OUTPUTS:
        operators.append(operator(name, partial(run_native, name), native.DOMAIN))
    return onnx.reference.ReferenceEvaluator(onnx.load(path), new_ops=operators)
