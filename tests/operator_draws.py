"""Random forms of every operator that has a gradient rule.

Each function takes a `Draw`, adds its operator to it, and returns the name of the result.
"""

import math

import numpy as np
import onnx
import onnx.helper

DRAWS = {}
INT64_MAX = 2**63 - 1


class Draw:
    """A graph under construction. Its varying tensors are cut from one flat input, `x`."""

    def __init__(self, random):
        self.random, self.opset = random, int(random.choice([18, 19, 20, 22, 23]))
        self.nodes, self.constants, self.values, self.varying = [], {}, [], []
        self.step, self.fixed = 1 / 128, 0  # of the differences, which leave out the first `fixed`

    def pick(self, *options):
        return options[self.random.integers(len(options))]

    def maybe(self, value):
        return self.pick(value, None)

    def ints(self, low, high, count=None):
        """Both bounds are included."""
        return self.random.integers(low, high + 1, count).tolist()

    def number(self):
        return self.pick(0.0, 1.0, *self.random.uniform(-2, 2, 6).tolist())

    def floats(self, shape):
        return np.asarray(self.random.normal(size=shape), np.float32)

    def shape(self, least=0, most=4):
        return self.ints(1, 4, self.ints(least, most))

    def narrowed(self, shape):
        """One that broadcasts to `shape`."""
        return [self.pick(size, size, 1) for size in shape[self.ints(0, len(shape)) :]]

    def axis(self, rank):
        return self.ints(-rank, rank - 1)

    def axes(self, rank, least=0):
        chosen = self.random.permutation(rank)[: self.ints(least, rank)].tolist()
        return [axis - self.pick(0, rank) for axis in chosen]

    def tensor(self, shape, positive=False, values=None):
        """One that gets a gradient. Its values lie well apart, so that no step changes a winner."""
        size, start = math.prod(shape), sum(each.size for each in self.values)
        if values is None:
            spaced = (self.random.permutation(size) + self.random.uniform(0.3, 0.7, size)) / size
            values = 0.5 + 2 * spaced if positive else (spaced - 0.5) * max(8, size / 16)
        self.values.append(values)
        flat = self.op("Slice", "x", [start], [start + size])
        self.varying.append(self.op("Reshape", flat, list(shape)))
        return self.varying[-1]

    def operands(self, *shapes, positive=False):
        """At least one gets a gradient, and the others may be constants."""
        varying = self.ints(0, len(shapes) - 1)
        return [
            self.tensor(shape, positive)
            if index == varying or self.pick(True, False)
            else np.asarray(abs(self.floats(shape)) + 0.5 if positive else self.floats(shape))
            for index, shape in enumerate(shapes)
        ]

    def node(self, op, *inputs, outputs, **attributes):
        """An input is a name, an array or a list of integers. None leaves one out."""
        names = [self._name(each) for each in inputs]
        while not names[-1]:
            names.pop()
        results = [f"v{len(self.nodes)}_{index}" for index in range(outputs)]
        node = onnx.helper.make_node(op, names, results)
        for name, value in attributes.items():
            if value is not None:
                kind = onnx.AttributeProto.INTS if isinstance(value, list) else None
                node.attribute.append(onnx.helper.make_attribute(name, value, attr_type=kind))
        self.nodes.append(node)
        return results

    def op(self, op, *inputs, **attributes):
        return self.node(op, *inputs, outputs=1, **attributes)[0]

    def _name(self, given):
        if given is None or isinstance(given, str):
            return given or ""
        name = f"c{len(self.constants)}"
        self.constants[name] = np.asarray(given, np.int64 if isinstance(given, list) else None)
        return name

    def __str__(self):
        small = {k: v.tolist() if v.size < 11 else v.shape for k, v in self.constants.items()}
        nodes = map(onnx.helper.printable_node, self.nodes)
        return "\n".join([f"opset {self.opset}", *nodes, str(small)])


def draws(names):
    def register(function):
        DRAWS.update(dict.fromkeys(names.split(), function))
        return function

    return register


@draws("Neg Exp Abs Relu Softplus Mish Sigmoid Tanh HardSwish Erf Identity Sqrt Reciprocal Log")
def unary(d, op):
    return d.op(op, d.tensor(d.shape(), positive=op in ("Sqrt", "Reciprocal", "Log")))


@draws("LeakyRelu Elu Selu HardSigmoid")
def with_numbers(d, op):
    names = ["alpha", *{"Selu": ["gamma"], "HardSigmoid": ["beta"]}.get(op, [])]
    return d.op(
        op, d.tensor(d.shape()), **{name: d.pick(d.number(), d.number(), None) for name in names}
    )


@draws("Gelu")
def gelu(d, op):
    d.opset = max(d.opset, 20)
    return d.op(op, d.tensor(d.shape()), approximate=d.pick(None, "none", "tanh"))


@draws("Add Sub Mul Div Sum Min Max")
def arithmetic(d, op):
    count = d.pick(1, 2, 2, 2, 2, 3) if op in ("Sum", "Min", "Max") else 2
    shape = d.shape()
    inputs = d.operands(*(d.narrowed(shape) for _ in range(count)), positive=op == "Div")
    return d.op(op, *d.pick(inputs, inputs, inputs, d.varying[:1] * count))


@draws("Pow")
def power(d, op):
    shape, dtype = d.shape(), d.pick(np.float32, np.int64, None)
    base, other = d.narrowed(shape), d.narrowed(shape)
    if dtype is None:
        return d.op(op, d.tensor(base, positive=True), d.floats(other))
    whole = np.array(d.ints(-2, 2, math.prod(base)), float)  # 0 among them
    return d.op(op, d.tensor(base, values=whole), np.array(d.ints(0, 3, other), dtype))


@draws("PRelu")
def prelu(d, op):
    shape = d.shape()
    return d.op(op, d.tensor(d.pick(shape, d.narrowed(shape))), d.floats(d.narrowed(shape)))


@draws("Clip")
def clip(d, op):
    return d.op(op, d.tensor(d.shape()), d.maybe(d.floats(()) - 1), d.maybe(d.floats(()) + 1))


@draws("Where")
def where(d, op):
    shape = d.shape()
    choices = d.operands(d.narrowed(shape), d.narrowed(shape))
    of_image = d.op("Greater", d.varying[0], np.float32(0))
    return d.op(op, d.pick(of_image, d.floats(d.narrowed(shape)) > 0), *choices)


@draws("Dropout")
def dropout(d, op):
    settings = d.maybe(np.float32(0.4)), d.pick(None, np.False_, np.False_, np.True_)
    return d.node(op, d.tensor(d.shape()), *settings, outputs=d.pick(1, 2))[0]


@draws("Cast CastLike")
def cast(d, op):
    x = d.tensor(d.shape())
    source = d.pick(x, d.op("Greater", x, np.float32(0)))
    like = d.pick(x, np.float32(0))
    return d.op("Mul", x, d.op(op, source, to=1) if op == "Cast" else d.op(op, source, like))


@draws("Reshape Flatten Squeeze Unsqueeze Expand Transpose Tile")
def rearrange(d, op):
    shape = d.shape(1)
    rank, x = len(shape), d.tensor(d.narrowed(shape) if op == "Expand" else shape)
    if op == "Flatten":
        return d.op(op, x, axis=d.maybe(d.ints(-rank, rank)))
    if op == "Transpose":
        return d.op(op, x, perm=d.maybe(d.random.permutation(rank).tolist()))
    added = d.ints(1, 2)
    settings = {
        "Reshape": d.pick([-1], [0, -1], shape[::-1], [1, *shape]),
        "Squeeze": d.maybe([axis for axis in d.axes(rank) if shape[axis] == 1]),
        "Unsqueeze": d.axes(rank + added, rank + added)[:added],
        "Expand": d.narrowed(shape),
        "Tile": d.ints(1, 3, rank),
    }
    return d.op(op, x, settings[op])


@draws("Concat")
def concat(d, op):
    shape = d.shape(1, 3)
    axis, shapes = d.axis(len(shape)), [list(shape) for _ in range(d.ints(1, 3))]
    for each in shapes:
        each[axis] = d.ints(1, 3)
    inputs = d.operands(*shapes)
    empty = d.op("Slice", d.varying[0], [0], [0], [axis])  # as a roll by 0 leaves
    return d.op(op, *inputs, d.pick(None, d.varying[0], empty), axis=axis)


@draws("Split")
def split(d, op):
    shape, count = d.shape(1, 3), d.ints(1, 3)
    axis, sizes = d.maybe(d.axis(len(shape))), d.maybe([d.ints(1, 3), *d.ints(0, 3, count - 1)])
    shape[axis or 0] = sum(sizes) if sizes else d.ints(5, 9)
    equal = None if sizes else count
    pieces = d.node(op, d.tensor(shape), sizes, outputs=count, axis=axis, num_outputs=equal)
    return d.op("Concat", d.pick(*pieces), pieces[0], axis=axis or 0)


@draws("Slice")
def slice_(d, op):
    shape = d.ints(1, 6, d.ints(1, 3))
    axes = d.maybe(d.axes(len(shape), 1))
    count = len(axes) if axes else d.ints(1, len(shape))
    steps = [d.pick(1, 2, 3, -1, -1, -2, -7) for _ in range(count)]
    starts = [d.pick(d.ints(-3, 3), d.ints(-9, 9), -INT64_MAX, INT64_MAX) for _ in steps]
    ends = [
        d.pick(d.ints(-9, 9), INT64_MAX, *[INT64_MAX * (step // abs(step))] * 2) for step in steps
    ]
    return d.op(op, d.tensor(shape), starts, ends, axes, d.pick(steps, steps, steps, None))


@draws("Gather GatherElements")
def gather(d, op):
    shape = d.shape(1, 3)
    axis = d.maybe(d.axis(len(shape)))
    size, picked = shape[axis or 0], d.shape(0, 2)
    if op == "GatherElements":
        picked = [d.ints(1, each) for each in shape]
        picked[axis or 0] = d.ints(1, 5)
    indices = np.array(d.ints(-size, size - 1, picked), d.pick(np.int32, np.int64))
    return d.op(op, d.tensor(shape), indices, axis=axis)


@draws("GatherND")
def gather_nd(d, op):
    shape = d.shape(1)
    batch = d.ints(0, len(shape) - 1)
    outer, sizes = shape[:batch] + d.shape(0, 2), shape[batch : d.ints(batch + 1, len(shape))]
    indices = np.stack([d.ints(-size, size - 1, outer) for size in sizes], axis=-1)
    return d.op(op, d.tensor(shape), indices, batch_dims=batch or None)


@draws("Pad")
def pad(d, op):
    shape, mode = d.ints(2, 5, d.ints(1, 3)), d.pick(None, "constant", "reflect", "edge", "wrap")
    d.opset, axes = max(d.opset, 19 * (mode == "wrap")), d.maybe(d.axes(len(shape), 1))
    pads = d.ints(d.pick(0, -1, -3), d.pick(1, 3), 2 * len(axes or shape))
    if mode not in (None, "constant"):  # enough values must remain to be copied
        shape = [size + 2 - min(0, *pads) for size in shape]
    return d.op(op, d.tensor(shape), pads, d.maybe(d.floats(())), axes, mode=mode)


@draws("DepthToSpace SpaceToDepth")
def blocks(d, op):
    side, (batch, channels, height, width) = d.ints(1, 3), d.ints(1, 2, 4)
    if op == "SpaceToDepth":
        return d.op(op, d.tensor([batch, channels, height * side, width * side]), blocksize=side)
    x = d.tensor([batch, channels * side**2, height, width])
    return d.op(op, x, blocksize=side, mode=d.pick(None, "DCR", "CRD"))


@draws("Resize")
def resize(d, op):
    mode, shape = d.pick(None, "nearest", "linear", "linear", "cubic"), [1, 2, *d.ints(1, 7, 2)]
    axes, by_size = d.pick(None, None, [2, 3], [3, 2]), d.pick(True, False, False)
    scales = [1, 1, *(d.pick(0.5, 0.75, 1, 1.1, 1.1, 1.5, 2, 2) for _ in range(2))]
    sizes, used = [1, 2, *d.ints(1, 9, 2)], slice(2 if axes else 0, None)
    transformations = "half_pixel pytorch_half_pixel align_corners asymmetric half_pixel_symmetric"
    smooth = mode in ("linear", "cubic")
    antialias = d.maybe(int(smooth))
    return d.op(
        op,
        d.tensor(shape),
        None,
        *((None, sizes[used]) if by_size else (np.array(scales[used], np.float32),)),
        mode=mode,
        axes=axes,
        antialias=antialias,
        coordinate_transformation_mode=d.pick(None, *transformations.split()),
        nearest_mode=d.pick(None, "round_prefer_ceil", "floor", "ceil"),
        cubic_coeff_a=d.maybe(-0.5),
        exclude_outside=d.maybe(int(mode == "cubic" or bool(antialias))),
        keep_aspect_ratio_policy=d.pick(None, "not_larger", "not_smaller")
        if axes and by_size
        else None,
    )


def window(d, pooling=False):
    """The input's spatial sizes, the kernel, and the other attributes."""
    rank = d.pick(1, 2, 2, 2, 3)
    kernel, mode = d.ints(1, 3, rank), d.pick(None, "NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER")
    pads = [d.ints(0, size - 1 if pooling else 3) for size in kernel * 2]
    attributes = {
        "auto_pad": mode,
        "strides": d.pick(None, d.ints(1, 2, rank), d.ints(1, 3, rank), d.ints(1, 7, rank)),
        "dilations": d.pick(None, None, [1] * rank, d.ints(1, 3, rank)),
        "pads": d.pick(pads, pads, None) if mode in (None, "NOTSET") else None,
    }
    return d.ints(2, [14, 9, 4][rank - 1], rank), kernel, attributes


def convolution(d):
    """The shapes of the input and the weights, and the attributes."""
    (sizes, kernel, attributes), groups = window(d), d.pick(1, 1, 2, 3)
    inputs, outputs = d.pick(1, 1, 2), d.ints(1, 2)
    attributes |= {"group": groups if groups > 1 else None, "kernel_shape": d.maybe(kernel)}
    return (
        [d.pick(1, 1, 2), groups * inputs, *sizes],
        [groups * outputs, inputs, *kernel],
        attributes,
    )


@draws("Conv")
def conv(d, op):
    shape, weights, attributes = convolution(d)
    d.step = 1.0
    return d.op(
        op, d.tensor(shape), d.floats(weights), d.maybe(d.floats(weights[:1])), **attributes
    )


@draws("ConvTranspose")
def conv_transpose(d, op):
    shape, (outputs, _, *kernel), attributes = convolution(d)
    groups, d.step = attributes["group"] or 1, 1.0
    attributes["auto_pad"] = "VALID" if attributes["auto_pad"] == "VALID" else None
    extra = [d.ints(0, stride - 1) for stride in attributes["strides"] or ()]
    weights, bias = d.floats([shape[1], outputs // groups, *kernel]), d.maybe(d.floats([outputs]))
    return d.op(op, d.tensor(shape), weights, bias, output_padding=extra or None, **attributes)


@draws("MaxPool AveragePool")
def pool(d, op):
    sizes, kernel, attributes = window(d, pooling=True)
    if op == "MaxPool":
        attributes["storage_order"] = d.maybe(d.ints(0, 1))
    else:
        attributes["count_include_pad"] = d.pick(None, 0, 1, 1)
        d.opset = max(d.opset, 19 * bool(attributes["dilations"]))
    x = d.tensor([*d.ints(1, 2, 2), *sizes])
    return d.op(op, x, kernel_shape=kernel, ceil_mode=d.pick(None, 0, 1, 1), **attributes)


@draws("GlobalAveragePool GlobalMaxPool")
def global_pool(d, op):
    return d.op(op, d.tensor(d.shape(3, 4)))


@draws("LRN")
def lrn(d, op):
    numbers = {name: d.maybe(d.random.uniform(0.2, 2)) for name in ("alpha", "beta", "bias")}
    return d.op(op, d.tensor(d.shape(4, 4)), size=d.pick(1, 2, 3, 3, 5, 7), **numbers)


@draws("Gemm")
def gemm(d, op):
    (m, k, n), flip_a, flip_b = d.ints(1, 4, 3), d.pick(None, 0, 1), d.pick(None, 0, 1)
    shapes = [[k, m] if flip_a else [m, k], [n, k] if flip_b else [k, n], d.narrowed([m, n])]
    numbers = {name: d.maybe(d.number()) for name in ("alpha", "beta")}
    return d.op(op, *d.operands(*shapes[: d.ints(2, 3)]), transA=flip_a, transB=flip_b, **numbers)


def product_shapes(d):
    (m, k, n), batch = d.ints(1, 4, 3), d.shape(0, 2)
    return [d.pick([k], *[d.narrowed(batch) + matrix] * 9) for matrix in ([m, k], [k, n])]


@draws("MatMul")
def matmul(d, op):
    return d.op(op, *d.operands(*product_shapes(d)))


@draws("Einsum")
def einsum(d, op):
    sizes, batch = dict(zip("abC", d.ints(2, 3, 3), strict=True)), d.shape(1, 2)
    terms, shapes = [], []
    for _ in range(2):
        letters = d.random.choice(list(sizes), d.ints(1, 3), d.pick(*[False] * 5, True)).tolist()
        shape = [d.pick(1, *[sizes[letter]] * 7) for letter in letters]
        if d.pick(True, False, False):
            at = d.ints(0, len(letters))
            letters[at:at], shape[at:at] = ["..."], [d.pick(n, n, 1) for n in batch]
        terms.append(letters)
        shapes.append(shape)
    labels = d.random.permutation(sorted({*terms[0], *terms[1]})).tolist()
    result = "".join(label for label in labels if label == "..." or d.pick(True, True, False))
    stated = d.pick(False, *[True] * 7)
    equation = ", ".join(map("".join, terms)) + (f" -> {result}" if stated else "")
    return d.op(op, *d.operands(*shapes), equation=equation)


@draws("Attention")
def attention(d, op):
    d.opset, d.step = d.pick(23, 24), 1 / 512
    (batch, heads), (queries, keys, width, depth) = d.ints(1, 2, 2), d.ints(1, 3, 4)
    shared = d.pick(heads, heads, heads, 1)
    shapes = [batch, heads, queries, width], *([batch, shared, keys, n] for n in (width, depth))
    inputs = d.operands(*shapes)
    mask = d.floats([*d.narrowed([batch, heads]), queries, d.pick(keys, keys, keys, 1)])
    mask = d.pick(None, mask, mask >= mask.mean(-1, keepdims=True) - 1e-3)
    rarely = [None] * 8
    outputs = d.node(
        op,
        *inputs,
        mask,
        outputs=d.pick(1, 1, 1, 4),
        scale=d.maybe(d.random.uniform(0.1, 1)),
        is_causal=d.pick(0, 1, *rarely),
        softcap=d.pick(0.0, 2.0, *rarely),
    )
    return d.op("Add", outputs[0], d.op("ReduceSum", outputs[-1]))


@draws("ReduceMean ReduceSum ReduceSumSquare ReduceL2 ReduceMax ReduceMin")
def reduce(d, op):
    shape = d.shape(0, 3)
    flags = {name: d.pick(None, 0, 1, 1) for name in ("keepdims", "noop_with_empty_axes")}
    axes = d.pick(None, [], d.axes(len(shape)), d.axes(len(shape)))
    return d.op(op, d.tensor(shape), axes, **flags)


@draws("Softmax LogSoftmax")
def softmax(d, op):
    shape = d.shape(1)
    return d.op(op, d.tensor(shape), axis=d.maybe(d.axis(len(shape))))


@draws("LayerNormalization")
def layer_normalization(d, op):
    shape = d.ints(2, 4, d.ints(1, 3))
    axis = d.maybe(d.axis(len(shape)))
    scale = np.full(shape[-1 if axis is None else axis :], d.pick(2, *[1] * 7), np.float32)
    x, epsilon = d.tensor(shape), d.maybe(0.3)
    y, mean, _ = d.node(op, x, scale, outputs=3, axis=axis, epsilon=epsilon)
    return d.op("Add", y, d.pick(mean, *[np.float32(0)] * 7))


def on_grid(d, shape):
    """Multiples of a step that quantising keeps exactly. The first two values fix the range."""
    d.step, d.fixed = 0.25, 2
    levels = np.array(d.ints(-120, 120, math.prod(shape)), float)
    levels[:2] = [-128, 127][: levels.size]
    return d.tensor(shape, values=levels * d.step)


@draws("QuantizeLinear DequantizeLinear")
def quantise(d, op):
    shape = d.ints(2, 4, d.ints(2, 3))
    axis = d.maybe(d.axis(len(shape)))
    each = d.pick([], [shape[1 if axis is None else axis]])
    scale = np.array(0.25 / 2 ** np.array(d.ints(0, 1, each)), np.float32)
    zero = np.full(each, d.pick(np.int8(0), np.int8(-40), np.uint8(128), np.uint8(0)))
    # After a Mul, the range may stand for a ReLU, so values beyond it get no gradient.
    x = d.op("Mul", on_grid(d, shape), np.float32(1))
    integers = d.op("QuantizeLinear", x, scale, zero, axis=axis)
    return d.op("DequantizeLinear", integers, scale, zero, axis=axis)


@draws("DynamicQuantizeLinear")
def quantise_dynamically(d, op):
    integers, *grid = d.node(op, on_grid(d, d.ints(2, 4, d.ints(1, 3))), outputs=3)
    return d.op("DequantizeLinear", d.pick(integers, d.op("Transpose", integers)), *grid)


@draws("ConvInteger MatMulInteger")
def integer_product(d, op):
    shape, weights, attributes = convolution(d) if op == "ConvInteger" else (*product_shapes(d), {})
    integers, scale, zero = d.node("DynamicQuantizeLinear", on_grid(d, shape), outputs=3)
    per_column = [*weights[:-2], 1, weights[-1]] if weights[2:] else weights[1:]
    offsets = d.pick([], per_column) if op == "MatMulInteger" else []
    weights, offset = (np.array(d.ints(0, 9, each), np.uint8) for each in (weights, offsets))
    product = d.op(op, integers, weights, zero, d.maybe(offset), **attributes)
    return d.op("Mul", d.op("Cast", product, to=1), scale)
