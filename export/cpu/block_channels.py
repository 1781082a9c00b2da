"""Keep activations in the layout of ONNX Runtime's CPU convolutions, which `blocked` describes.

ONNX Runtime does this itself only where scales are constants. Around each of our sites it would
change to the usual layout and back. Here a site becomes a 1 x 1 depthwise convolution whose weights
are an input, and sums over a channel become pools and convolutions too.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
import onnx_ir as ir

from edge_tta.runtime.cpu_graphs import round_up

from ..graph.builder import replace, shaped, succeed
from ..graph.nodes import (
    attribute,
    attributes_of,
    constant_of,
    is_number,
    made_by,
    operand,
    operands_of,
    operator_name,
    optional_constant,
    shape_of,
)
from ..graph.rewrite import rewrite_node
from ..graph.sums import SUM_OF_PRODUCTS
from ..graph.tidy import tidy
from ..plain.scale_weights import find_scaled_inputs
from ..plain.space_out import REPEATS
from ..plain.spell_out import SPELLINGS
from ..sites.site_nodes import SITE, is_along_channels
from . import blocked_strides
from .blocked import BlockedBuilder, is_known, is_planes, native
from .fuse_sites import GRADIENTS, MOMENTS, SILU
from .weight_inputs import WeightInputs

FEW_WEIGHTS = 8  # scaling weights takes five nodes, so they must be this many times the fewer
STEEP = 2.0**60  # a power of two, so that multiplying by it rounds nothing

_NOT_FOR_NEAREST = "cubic_coeff_a", "exclude_outside", "extrapolation_value"

# They treat every value alike, and keep finite ones finite.
_ELEMENTWISE = (
    *("Relu", "LeakyRelu", "ThresholdedRelu", "Clip", "Sigmoid", "Tanh", "Erf", "Gelu", "Exp"),
    *("HardSigmoid", "HardSwish", "Softplus", "Elu", "Neg", "Identity", "Add", "Sub", "Mul", "Div"),
)


def block_channels(graphs: Sequence[ir.Graph], weights: Sequence[WeightInputs], block: int) -> None:
    """The first graph is the forward one. What it saves stays blocked for the others."""
    forward, *readers = (Blocker(*each, block) for each in zip(graphs, weights, strict=True))
    forward.rewrite()
    saved = forward.save_blocked({v.name for reader in readers for v in reader.graph.inputs})
    for reader in readers:
        reader.read_blocked(saved)
        reader.rewrite()
    for graph in graphs:
        tidy(graph)


class Blocker(BlockedBuilder):
    """Each rewritten node is followed by a change back, which the next one looks through."""

    def __init__(self, graph: ir.Graph, weights: WeightInputs, block: int) -> None:
        super().__init__(graph, weights, block)
        self._in_weights = {  # sites whose scale goes into the next convolution's weights
            site
            for conv, site in find_scaled_inputs(graph).items()
            if is_planes(x := site.inputs[0])
            and FEW_WEIGHTS * shape_of(conv.inputs[1])[0] <= math.prod(shape_of(x)[2:])
        }
        self._rules: dict[str, Callable[[ir.Node], ir.Value | None]] = {
            **dict.fromkeys(_ELEMENTWISE, self._elementwise),
            **dict.fromkeys(("ReduceSum", "ReduceMean", "GlobalAveragePool"), self._reduction),
            **dict.fromkeys(("MaxPool", "AveragePool"), self._pool),
            **dict.fromkeys((MOMENTS, *GRADIENTS), self._fused_site),
            SILU: self._silu,
            SITE: self._site,
            SUM_OF_PRODUCTS: self._sum_of_products,
            "Cast": self._step,
            "Concat": self._concat,
            "Conv": self._conv,
            "ConvTranspose": partial(blocked_strides.transposed, self),
            "Expand": self._expand,
            "Resize": self._resize,
            "Slice": self._slice,
        }

    def rewrite(self) -> None:
        for node in list(self.graph):
            self._rewrite(node)

    def _rewrite(self, node: ir.Node) -> None:
        self.graph.append(node)  # ONNX Runtime's order follows the file's, so that is kept
        old, name = node.outputs[0], operator_name(node)
        if name in self._rules and is_known(old) and (new := self._rules[name](node)):
            succeed(old, new)
        elif name in SPELLINGS and node not in self._in_weights:
            for part in rewrite_node(self, node, SPELLINGS[name]):
                self._rewrite(part)

    def save_blocked(self, names: set[str | None]) -> dict[str, ir.Value]:
        """Returns the blocked outputs by the names of those that they replace."""
        saved = {}
        for index, value in enumerate(self.graph.outputs):
            if value.name in names and (twin := native(value)) and not twin.is_graph_output():
                twin.name = f"{value.name}/blocked"
                self.graph.outputs[index] = saved[str(value.name)] = twin
        return saved

    def read_blocked(self, saved: dict[str, ir.Value]) -> None:
        for value in list(self.graph.inputs):
            if twin := saved.get(str(value.name)):
                blocked = self.input(str(twin.name), shape_of(twin))
                value.replace_all_uses_with(self.unblocked(blocked, shape_of(value)))
                self.graph.inputs.remove(value)

    def _conv(self, node: ir.Node) -> ir.Value | None:
        x, weights, scale = operand(node, 0), operand(node, 1), None
        bias = node.inputs[2] if node.inputs[2:] else None
        if not (is_planes(x) and weights.const_value and (bias is None or bias.const_value)):
            return None
        (outputs, inputs, *_), block = shape_of(weights), self.block
        groups = attribute(node, "group", 1)
        if scaling := made_by(x, SITE):  # one of `_in_weights`, as no other is left
            x, scale = operands_of(scaling)
        if groups > 1 and (inputs, outputs) == (1, groups):
            x, groups, blocks = self.blocked(x), round_up(groups, block), (block, 1)
        elif groups == 1 and inputs < block and not (scale or native(x)):
            blocks = block, 1  # this kernel reads the usual layout, as an image has it
        elif groups == 1 or not (inputs % block or outputs // groups % block):
            x, blocks = self.blocked(x), (block, block)
        else:
            return None
        weights = self.weights.fed(weights, blocks=blocks)
        if scale:
            weights = self._scaled(weights, scale)
        shifts = constant_of(bias)
        padded = None if shifts is None else np.pad(shifts, (0, -outputs % block))
        settings = attributes_of(node, "group")
        return self.result(node, self.kernel("Conv", x, weights, padded, group=groups, **settings))

    def _scaled(self, weights: ir.Value, scale: ir.Value) -> ir.Value:
        outputs, inputs, *_ = shape = shape_of(weights)
        factors = self.op("Mul", self.column(scale), np.ones(self.block, np.float32))
        rows = self.reshape(weights, [outputs // self.block, inputs * self.block])
        return self.reshape(self.op("Mul", rows, self.op("Reshape", factors, [-1])), shape)

    def _site(self, node: ir.Node) -> ir.Value | None:
        x, scale, *shift = operands_of(node)
        if not (native(x) and is_along_channels(node)) or node in self._in_weights:
            return None
        return self.result(node, self.affine(x, scale, *shift))

    def _fused_site(self, node: ir.Node) -> None:
        """These have no other form, so they change in place."""
        node.attributes.add(ir.AttrInt64("block", self.block))
        for index, value in enumerate(operands_of(node)):
            if is_planes(value):
                node.replace_input_with(index, self.blocked(value))
        for planes in node.outputs[4:]:
            replace(planes, self.unblocked(planes, shape_of(planes)))
            shaped(planes, shape_of(node.inputs[0]))

    def _silu(self, node: ir.Node) -> ir.Value:
        x, affine = operands_of(node)
        settings = attributes_of(node) | {"block": self.block}
        return self.result(node, self.op(SILU, self.blocked(x), affine, **settings))

    def _elementwise(self, node: ir.Node) -> ir.Value | None:
        shape = shape_of(node.outputs[0])
        varying = [value for value in node.inputs if value and not is_number(value)]
        if not all(map(is_known, varying)):
            return None
        whole = [value for value in varying if shape_of(value) == shape]
        if not any(map(native, whole)) or (node.op_type == "Div" and node.inputs[1] in varying):
            return None
        if len(whole) == len(varying):
            operands = [self.blocked(v) if v in whole else v for v in node.inputs]
            return self.result(node, self.op(node.op_type, *operands, **attributes_of(node)))
        if node.op_type != "Mul":
            return None
        factor = next(value for value in varying if value not in whole)
        extent = (1, 1, 1, 1, *shape_of(factor))[-4:]
        if extent == (1, shape[1], 1, 1):
            return self.result(node, self.affine(whole[0], factor))
        if extent != (1, 1, *shape[2:]):
            return None
        x, area = self.blocked(whole[0]), math.prod(shape[2:])
        pattern = self.op("Expand", self.reshape(factor, [area, 1]), [area, self.block])
        rows = self.op("Reshape", x, [-1, area * self.block])
        product = self.op("Mul", rows, self.op("Reshape", pattern, [-1]))
        return self.result(node, self.reshape(product, shape_of(x)))

    def _step(self, node: ir.Node) -> ir.Value | None:
        """A mask as one steep ramp, which a convolution can take in as its activation."""
        test = made_by(node.inputs[0], "Greater", "Less")
        if not (test and (x := native(test.inputs[0])) and is_number(operand(test, 1))):
            return None
        slope, bound = STEEP if test.op_type == "Greater" else -STEEP, optional_constant(test, 1)
        if bound is None or abs(bound.item()) > STEEP:
            return None
        return self.result(node, self.op("HardSigmoid", x, alpha=slope, beta=-slope * bound.item()))

    def _reduction(self, node: ir.Node) -> ir.Value | None:
        x, axes = operand(node, 0), optional_constant(node, 1)
        over_area = axes is not None and _is_area(axes.tolist())
        if not ((blocked := native(x)) and (over_area or node.op_type == "GlobalAveragePool")):
            return None
        means = shaped(self.kernel("GlobalAveragePool", blocked), (*shape_of(blocked)[:2], 1, 1))
        if node.op_type != "ReduceSum":
            return self._sums(node, means, x)
        return self._sums(node, self.op("Mul", means, float(math.prod(shape_of(x)[2:]))), x)

    def _sum_of_products(self, node: ir.Node) -> ir.Value | None:
        """A blocked tensor is laid out just as the weights of a depthwise convolution are."""
        x, y = operands_of(node)
        if not ((native(x) or native(y)) and x.shape == y.shape):
            return None
        if not _is_area(attribute(node, "axes")):
            return None
        _, channels, *area = shape_of(self.blocked(x))
        weights = self.reshape(self.blocked(y), [channels, 1, *area])
        sums = self.kernel("Conv", self.blocked(x), weights, group=channels)
        return self._sums(node, shaped(sums, (1, channels, 1, 1)), x)

    def _sums(self, node: ir.Node, sums: ir.Value, of: ir.Value) -> ir.Value:
        """With one value to a channel, the two layouts differ only in the padding."""
        channels, shape = shape_of(of)[1], shape_of(node.outputs[0])
        if channels % self.block:
            sums = self.op("Slice", sums, [0], [channels], [1])
        return shaped(sums, shape) if shape == (1, channels, 1, 1) else self.reshape(sums, shape)

    def _pool(self, node: ir.Node) -> ir.Value | None:
        x = native(node.inputs[0])
        dilated = set(attribute(node, "dilations", [1])) != {1}
        # Where a last window overhangs, the two kinds of kernel may divide by different counts.
        overhangs = node.op_type == "AveragePool" and attribute(node, "ceil_mode")
        if x is None or len(node.outputs) > 1 or dilated or overhangs:
            return None
        settings = attributes_of(node, "storage_order", "dilations")
        return self.result(node, self.kernel(node.op_type, x, **settings))

    def _concat(self, node: ir.Node) -> ir.Value | None:
        parts = operands_of(node)
        if attribute(node, "axis") not in (1, -3) or not all(map(native, parts)):
            return None
        if any(shape_of(part)[1] % self.block for part in parts):
            return None
        return self.result(node, self.op("Concat", *map(self.blocked, parts), axis=1))

    def _slice(self, node: ir.Node) -> ir.Value | None:
        """The gradient of a Concat."""
        x, settings = native(node.inputs[0]), [*map(constant_of, node.inputs[1:])]
        lists = [each.tolist() for each in settings if each is not None]
        if x is None or len(settings) != len(lists) or lists[2:] not in ([[1]], [[1], [1]]):
            return None
        (start,), channels = lists[0], shape_of(node.outputs[0])[1]
        if start < 0 or start % self.block or channels % self.block or not channels:
            return None
        return self.result(node, self.op("Slice", x, [start], [start + channels], [1]))

    def _expand(self, node: ir.Node) -> ir.Value | None:
        """The gradient of a global pool."""
        x, shape = operand(node, 0), shape_of(node.outputs[0])
        if not (
            is_planes(x) and is_planes(node.outputs[0]) and shape_of(x)[1:] == (shape[1], 1, 1)
        ):
            return None
        return self.result(
            node, self.kernel("Upsample", self.blocked(x), scales=[1, 1, *shape[2:]])
        )

    def _resize(self, node: ir.Node) -> ir.Value | None:
        x, scales = native(node.inputs[0]), optional_constant(node, 2)
        if x is None or scales is None or attributes_of(node, *_NOT_FOR_NEAREST) != REPEATS:
            return None
        if scales[:2].tolist() != [1, 1] or (scales % 1).any():
            return None
        return self.result(node, self.kernel("Upsample", x, scales=scales.astype(int).tolist()))


def _is_area(axes: Sequence[int]) -> bool:
    return {axis % 4 for axis in axes} - {0} == {2, 3}
