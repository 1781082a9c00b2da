"""Each program that runs inside the network, against PyTorch's autograd."""

import functools
import math
import struct

import numpy as np
import pytest
import torch
from torch.nn import functional

from edge_tta.export.gpu.programs import alignment, count_tiles, tiling, whole_rows
from edge_tta.kernels import HOST, triton_interpreter
from edge_tta.kernels.gpu.cuda import first_gpu
from edge_tta.kernels.gpu.replay import Function, Launch
from edge_tta.kernels.network import TILE, TOTAL_WIDTH, Activation, Variant
from gpus import compiled, on_gpu

ACTIVATIONS = {
    "none": (Activation.NONE, 0.0, 0.0, torch.clone),
    "relu": (Activation.CLIP, 0.0, math.inf, functional.relu),
    "relu6": (Activation.CLIP, 0.0, 6.0, functional.relu6),
    "hard_sigmoid": (Activation.HARD_SIGMOID, 1 / 6, 0.5, functional.hardsigmoid),
    "hard_swish": (Activation.HARD_SWISH, 0.0, 0.0, functional.hardswish),
    "sigmoid": (Activation.SIGMOID, 0.0, 0.0, torch.sigmoid),
    "silu": (Activation.SILU, 0.0, 0.0, functional.silu),
    "gelu": (Activation.GELU, 0.0, 0.0, functional.gelu),
    "gelu_tanh": (
        Activation.GELU_TANH,
        0.0,
        0.0,
        functools.partial(functional.gelu, approximate="tanh"),
    ),
}
CODES = {"float16": "*fp16", "float32": "*fp32", "uint8": "*u8", "int32": "*i32"}
# Positions, channels, whether those come last, and the type. None fills its last tile.
FORMS = [(150, 72, True, "f2"), (130, 5, True, "f4"), (49, 33, False, "f4"), (200, 3, False, "f2")]
AFFINE_AT, SUMS_AT, GUARD = 3, 5, 16


@pytest.fixture(scope="module", params=["interpreted", on_gpu("compiled")])
def run(request):
    """Runs a program on NumPy arrays, in place. Upper-case arguments are its constants."""
    memory = first_gpu() if request.param == "compiled" else HOST

    def launch(variant, grid, values):
        if memory is HOST:
            bits = (int(np.float32(v).view("u4")) if type(v) is float else v for v in values)
            return triton_interpreter.launch_node(variant, grid, list(bits))
        (cubin,) = compiled([variant.key], memory.target).values()
        handle, layout = memory.load(cubin.code, variant.name), struct.Struct(cubin.layout)
        function = Function(handle, layout, cubin.threads, cubin.shared_bytes)
        return memory.queue(Launch(function, grid, layout.pack(*values, 0, 0)))

    def run(name, grid, **arguments):
        given = {k: v for k, v in arguments.items() if v is not None and not k.isupper()}
        arrays = {k: v for k, v in given.items() if isinstance(v, np.ndarray)}
        buffers = {k: memory.of(np.append(v, [77] * GUARD), v.dtype) for k, v in arrays.items()}
        types = {k: "fp32" if type(v) is float else "i32" for k, v in given.items()}
        types |= {k: CODES[v.dtype.name] for k, v in arrays.items()}
        variant = Variant(name, types, {k: int(v) for k, v in arguments.items() if k.isupper()})
        launch(variant, grid, [buffers[k].address if k in arrays else v for k, v in given.items()])
        for key, array in arrays.items():
            values = buffers[key].read()
            assert (values[-GUARD:] == 77).all(), f"{key} was written past its end"
            array[...] = values[:-GUARD].reshape(array.shape)

    return run


def draw(count, shape, dtype):
    """Sixteenths, so that float16 holds them, sums are exact, and many land on a kink."""
    random = np.random.default_rng(math.prod(shape))
    return [(random.integers(-64, 65, shape) / 16).astype(dtype) for _ in range(count)]


def leaves(*arrays):
    return [torch.tensor(each, dtype=torch.float64, requires_grad=True) for each in arrays]


def blank(like, dtype=None):
    return np.full_like(like, 99, dtype)


def assert_close(found, expected):
    expected = expected.detach().numpy().reshape(found.shape)
    error = 1e-3 if found.dtype == np.float16 else 2e-5
    np.testing.assert_allclose(found, expected, error, error * np.abs(expected).max())


def sums_for(positions, channels, tiles):
    return np.full(SUMS_AT + math.ceil(positions / tiles["POSITIONS"]) * 2 * channels, 99, "f4")


def totals(sums, channels):
    assert (sums[:SUMS_AT] == 99).all()
    return sums[SUMS_AT:].reshape(-1, 2, channels).sum(0)


@pytest.mark.parametrize("joined", [False, True], ids=["alone", "bias and residual"])
@pytest.mark.parametrize(("index", "activation"), enumerate(ACTIVATIONS))
def test_site(index, activation, joined, run):
    kind, p, q, reference = ACTIVATIONS[activation]
    positions, channels, last, dtype = FORMS[(index + 2 * joined) % len(FORMS)]
    shape, axis = ((positions, channels), 0) if last else ((channels, positions), 1)
    x, residual, dy, more_dy = draw(4, shape, dtype)
    (affine,), (bias,) = draw(1, [AFFINE_AT + 2 * channels], "f4"), draw(1, [channels], dtype)
    tiles = tiling(positions, channels, last)
    grid = count_tiles(positions, channels, tiles)
    y, dx, dresidual = blank(x), blank(x), blank(x)
    slopes = blank(x, "u1" if kind == Activation.CLIP else dtype) if joined else None
    moments, sums = (sums_for(positions, channels, tiles) for _ in range(2))
    first = {"x": x, "affine": affine, "bias": bias if joined else None}
    rest = {"positions": positions, "channels": channels, "affine_at": AFFINE_AT}
    rest |= {"sums_at": SUMS_AT, "p": p, "q": q, "ACTIVATION": kind, **tiles}
    added, more = (residual, more_dy) if joined else (None, None)
    run("site", grid, **first, residual=added, y=y, slopes=slopes, sums=moments, **rest)
    gradients = {"dy": dy, "more_dy": more, "dx": dx, "dresidual": dresidual}
    run("site_gradient", grid, **first, slopes=slopes, **gradients, sums=sums, **rest)

    biased = x + joined * np.expand_dims(bias, axis)
    pair = np.expand_dims(affine[AFFINE_AT:].reshape(2, -1), axis + 1)
    inputs = their_x, their_residual, (scale, shift) = leaves(biased, joined * residual, pair)
    their_y = reference(their_x * scale + shift + their_residual)
    expected = torch.autograd.grad(their_y, inputs, *leaves(dy + joined * more_dy))
    assert_close(y, their_y)
    assert_close(dx, expected[0])
    assert_close(dresidual, expected[1])
    assert_close(totals(sums, channels).astype(dtype), expected[2])
    assert_close(totals(moments, channels), torch.stack([their_x, their_x**2]).sum(axis + 1))


@pytest.mark.parametrize("activation", ["relu", "hard_swish"])
@pytest.mark.parametrize("value", [math.nan, math.inf])
def test_a_value_that_is_not_finite_shows_in_its_channels_sums(value, activation, run):
    kind, p, q, _ = ACTIVATIONS[activation]
    (x, dy), affine, tiles = draw(2, (9, 12), "f2"), np.ones(24, "f4"), tiling(9, 12, True)
    x[4, 7] = value
    rest = {"positions": 9, "channels": 12, "affine_at": 0, "sums_at": 0, "p": p, "q": q}
    for name, tensors in ("site", {"y": (y := blank(x))}), ("site_gradient", {"dy": dy}):
        sums = np.zeros((2, 12), "f4")
        run(name, 1, x=x, affine=affine, **tensors, sums=sums, **rest, ACTIVATION=kind, **tiles)
        assert np.flatnonzero(~np.isfinite(sums[0])).tolist() == [7]
    assert not np.isfinite(y[4, 7])


@pytest.mark.parametrize(
    ("positions", "channels", "dtype"), [(37, 192, "f2"), (5, 7, "f4"), (2, 5000, "f4")]
)
def test_layer_norm(positions, channels, dtype, run):
    x, dy, more_dy = draw(3, (positions, channels), dtype)
    x += 40  # a mean of squares less the squared mean would lose the variance
    (affine,), tiles = draw(1, [AFFINE_AT + 2 * channels], "f4"), whole_rows(channels)
    grid, y, dx = count_tiles(positions, channels, tiles), blank(x), blank(x)
    moments, sums = (sums_for(positions, channels, tiles) for _ in range(2))
    rest = {"positions": positions, "channels": channels, "affine_at": AFFINE_AT}
    rest |= {"sums_at": SUMS_AT, "epsilon": 0.25, **tiles}
    run("layer_norm", grid, x=x, affine=affine, y=y, sums=moments, **rest)
    gradients = {"dy": dy, "more_dy": more_dy, "dx": dx}
    run("layer_norm_gradient", grid, x=x, affine=affine, **gradients, sums=sums, **rest)

    inputs = their_x, (scale, shift) = leaves(x, affine[AFFINE_AT:].reshape(2, -1))
    their_y = functional.layer_norm(their_x, [channels], scale, shift, 0.25)
    expected = torch.autograd.grad(their_y, inputs, *leaves(dy + more_dy))
    normalised = functional.layer_norm(their_x, [channels], eps=0.25)
    assert_close(y, their_y)
    assert_close(dx, expected[0])
    assert_close(totals(sums, channels), expected[1])
    assert_close(totals(moments, channels), torch.stack([normalised, normalised**2]).sum(1))


def test_total(run):
    (sums,), result = draw(1, [70 * 300], "f4"), np.full(TOTAL_WIDTH + 9, 99, "f4")
    table = [[10, 300, 70, TOTAL_WIDTH, 9, 4], [200, 7, 1, 5, 0, 1], [0, 9, 0, 3, 5, 1]]
    run("total", 3, sums=sums, table=np.array(table, "i4"), result=result)
    wide = sums.reshape(70, 300)[:, 10 : 10 + TOTAL_WIDTH].sum(0) / 4
    np.testing.assert_allclose(result, [*sums[200:205], 0, 0, 0, 99, *wide])


@pytest.mark.parametrize("activation", [*ACTIVATIONS][1:])
def test_activation(activation, run):
    kind, p, q, reference = ACTIVATIONS[activation]
    x, dy = draw(2, [TILE + 8], "f4")
    x[:8], y, dx = [-1e4, 1e4, -100, 100, -8, 8, 6, 7], blank(x), blank(x)
    rest = {"size": x.size, "p": p, "q": q, "ACTIVATION": kind}
    rest |= {"ALIGN": alignment(x.size), "BLOCK": TILE}
    run("activation", 2, x=x, y=y, **rest)
    run("activation_gradient", 2, x=x, dy=dy, dx=dx, **rest)
    their_y = reference(*(inputs := leaves(x)))
    np.testing.assert_allclose(y, their_y.detach(), 1e-5, 1e-6)
    assert_close(dx, *torch.autograd.grad(their_y, inputs, *leaves(dy)))


@pytest.mark.parametrize("last", [True, False])
@pytest.mark.parametrize(
    ("kernel", "stride", "pad", "ceil"),
    [(3, 2, 1, False), (2, 2, 0, True), (3, 1, 1, False), (2, 3, 0, False)],
)
def test_max_pool(kernel, stride, pad, ceil, last, run):
    (planes,) = draw(1, (40, 13, 11), "f2")
    (their_x,) = leaves(planes.round())  # with many ties
    their_y = functional.max_pool2d(their_x, kernel, stride, pad, ceil_mode=ceil)
    (their_dy,) = leaves(*draw(1, their_y.shape, "f2"))
    (their_dx,) = torch.autograd.grad(their_y, their_x, their_dy)

    def laid_out(tensor):
        return tensor.permute(1, 2, 0) if last else tensor

    x, dy = (
        np.array(laid_out(each).detach().numpy(), "f2", order="C") for each in (their_x, their_dy)
    )
    y, winners, dx, tiles = blank(dy), blank(dy, "u1"), blank(x), tiling(1, 40, last)
    rest = {"channels": 40, "height": 13, "width": 11, "rows": their_y.shape[1]}
    rest |= {"columns": their_y.shape[2], "top": pad, "left": pad}
    rest |= {"KERNEL": kernel, "STRIDE": stride, **tiles}
    run("max_pool", count_tiles(y.size // 40, 40, tiles), x=x, y=y, winners=winners, **rest)
    run("max_pool_gradient", count_tiles(143, 40, tiles), winners=winners, dy=dy, dx=dx, **rest)
    assert_close(y, laid_out(their_y))
    assert_close(dx, laid_out(their_dx))


@pytest.mark.parametrize(("positions", "channels", "last", "dtype"), FORMS)
def test_gate_gradient(positions, channels, last, dtype, run):
    shape, axis = ((positions, channels), 0) if last else ((channels, positions), 1)
    (x, dy), (gate,) = draw(2, shape, dtype), draw(1, [channels], dtype)
    dx, dgate, tiles = blank(x), blank(gate), tiling(positions, channels, last)
    tensors = {"x": x, "gate": gate, "dy": dy, "dx": dx, "dgate": dgate}
    grid = math.ceil(channels / tiles["CHANNELS"])
    run("gate_gradient", grid, **tensors, positions=positions, channels=channels, **tiles)
    inputs = leaves(x, np.expand_dims(gate, axis))
    expected = torch.autograd.grad(inputs[0] * inputs[1], inputs, *leaves(dy))
    assert_close(dx, expected[0])
    assert_close(dgate, expected[1])


@pytest.mark.parametrize(("positions", "channels", "dtype"), [(37, 197, "f2"), (3, 8, "f4")])
def test_softmax_gradient(positions, channels, dtype, run):
    x, dy = draw(2, (positions, channels), dtype)
    their_y = (inputs := leaves(x))[0].softmax(1)
    y, dx, tiles = their_y.detach().numpy().astype(dtype), blank(x), whole_rows(channels)
    grid = count_tiles(positions, channels, tiles)
    run(
        "softmax_gradient", grid, y=y, dy=dy, dx=dx, positions=positions, channels=channels, **tiles
    )
    assert_close(dx, *torch.autograd.grad(their_y, inputs, *leaves(dy)))
