"""The compiled operators by themselves. Bundles name them, so what is pinned here must hold."""

import math
import os
import subprocess
import sys
import zipfile

import numpy as np
import pytest
import torch
from blocked_emulator import needs_operators, run_native
from torch.nn import functional

from edge_tta.kernels import native
from support import ROOT

pytestmark = needs_operators

LINEAR = {"low": -math.inf, "high": math.inf, "gain": 0.0, "bias": 1.0, "beyond": 0.0}
SLOPES = {
    torch.clone: LINEAR,
    functional.relu: LINEAR | {"low": 0.0},
    functional.relu6: LINEAR | {"low": 0.0, "high": 6.0},
    functional.hardswish: {"low": -3.0, "high": 3.0, "gain": 1 / 3, "bias": 0.5, "beyond": 1.0},
}
OFFSET = 3


def blocked(planes, block):
    """The padding holds ones, which must reach no result."""
    padded = np.pad(planes, [(0, -len(planes) % block), (0, 0), (0, 0)], constant_values=1)
    blocks = padded.reshape(-1, block, *planes.shape[1:])
    return blocks.transpose(0, 2, 3, 1).reshape(1, *padded.shape)


def site(shape, block):
    """Whole numbers, so that many values land exactly on a kink."""
    random = np.random.default_rng(math.prod(shape))
    x = random.integers(-4, 5, shape).astype("f")
    x += random.random(shape, "f") * (random.random(shape) < 0.5)
    affine = random.integers(-2, 3, OFFSET + 2 * shape[0]).astype("f")
    sizes = dict(zip(("channels", "height", "width"), shape, strict=True), block=block)
    return x, random.standard_normal(shape, "f"), affine, sizes


def gradient(x, dy, affine, sizes, slope=LINEAR, **changes):
    operands = blocked(x, sizes["block"]), blocked(dy, sizes["block"]), affine
    return run_native("SiteGradient", *operands, **sizes | slope | {"offset": OFFSET} | changes)


@pytest.mark.parametrize("activation", SLOPES)
@pytest.mark.parametrize("block", [8, 16])
@pytest.mark.parametrize("shape", [(1, 1, 1), (8, 8, 8), (12, 5, 13), (17, 7, 7), (48, 9, 31)])
def test_a_site_matches_autograd(shape, block, activation):
    x, dy, affine, sizes = site(shape, block)
    *found, dx = gradient(x, dy, affine, sizes, SLOPES[activation])

    leaves = [x, *affine[OFFSET:].reshape(2, -1, 1, 1)]
    inputs, scale, shift = leaves = [torch.tensor(each, requires_grad=True) for each in leaves]
    y = activation(inputs * scale + shift)
    their_dx, *theirs = torch.autograd.grad(y, leaves, torch.tensor(dy))
    expected = [x.sum((1, 2), "d"), np.square(x).sum((1, 2), "d"), *map(torch.ravel, theirs)]
    np.testing.assert_allclose(found, np.stack(expected), rtol=1e-5, atol=1e-4)
    real = blocked(np.zeros_like(x), block) == 0
    np.testing.assert_allclose(dx, blocked(their_dx.numpy(), block) * real, atol=1e-5)
    np.testing.assert_array_equal(run_native("SiteMoments", blocked(x, block), **sizes), found[:2])


@pytest.mark.parametrize("block", [8, 16])
@pytest.mark.parametrize("shape", [(1, 1, 1), (12, 5, 13), (48, 9, 31)])
def test_a_site_with_silu_matches_autograd(shape, block):
    x, dy, affine, sizes = site(shape, block)
    leaves = [x, *affine[OFFSET:].reshape(2, -1, 1, 1)]
    inputs, scale, shift = leaves = [torch.tensor(each, requires_grad=True) for each in leaves]
    y = functional.silu(inputs * scale + shift)
    their_dx, *theirs = torch.autograd.grad(y, leaves, torch.tensor(dy))

    x, dy, settings = blocked(x, block), blocked(dy, block), sizes | {"offset": OFFSET}
    (result,) = run_native("SiluSite", x, affine, **settings)
    *found, dx = run_native("SiluSiteGradient", x, dy, affine, **settings)
    real = blocked(np.zeros(shape), block) == 0
    np.testing.assert_allclose(result, blocked(y.detach().numpy(), block) * real, 1e-6, 1e-6)
    np.testing.assert_allclose(dx, blocked(their_dx.numpy(), block) * real, atol=1e-5)
    np.testing.assert_allclose(found[2:], torch.stack(theirs).flatten(1), 1e-5, 1e-4)
    np.testing.assert_array_equal(found[:2], run_native("SiteMoments", x, **sizes))
    with pytest.raises(Exception, match="too small"):
        run_native("SiluSite", x, affine[1:], **settings)


@pytest.mark.parametrize("block", [8, 16])
def test_silu_is_right_far_from_zero_and_hides_nothing_that_is_not_finite(block):
    far = np.geomspace(1e-6, 1e12, 400)
    x = np.float32([*far, *-far, np.nan, np.inf, -np.inf]).reshape(1, 1, -1)
    sizes = {"channels": 1, "height": 1, "width": x.size, "block": block, "offset": 0}
    (result,) = run_native("SiluSite", blocked(x, block), np.float32([1, 0]), **sizes)
    found, expected = result.ravel()[::block], functional.silu(torch.tensor(x).double()).ravel()
    np.testing.assert_allclose(found[:-3], expected[:-3], 1e-6, 1e-12)
    assert not np.isfinite(found[-3:]).any()


@pytest.mark.parametrize("activation", [functional.relu, functional.relu6])
@pytest.mark.parametrize("block", [8, 16])
@pytest.mark.parametrize("shape", [(1, 1, 1), (12, 5, 13), (48, 9, 31)])
def test_a_site_with_a_residual_matches_autograd(shape, block, activation):
    x, dy, affine, sizes = site(shape, block)
    leaves = [x, x[::-1].copy(), *affine[OFFSET:].reshape(2, -1, 1, 1)]
    inputs, residual, scale, shift = leaves = [torch.tensor(v, requires_grad=True) for v in leaves]
    y = activation(inputs * scale + shift + residual)
    theirs = torch.autograd.grad(y, leaves, torch.tensor(dy))

    operands = blocked(x, block), blocked(dy, block), affine, blocked(y.detach().numpy(), block)
    settings = sizes | SLOPES[activation] | {"offset": OFFSET}
    found = run_native("ResidualSiteGradient", *operands, **settings)
    np.testing.assert_array_equal(found[:2], run_native("SiteMoments", operands[0], **sizes))
    np.testing.assert_allclose(found[2:4], torch.stack(theirs[2:]).flatten(1), 1e-5, 1e-4)
    real = blocked(np.zeros_like(x), block) == 0
    for ours, expected in zip(found[4:], theirs, strict=False):
        np.testing.assert_allclose(ours[real], blocked(expected.numpy(), block)[real], atol=1e-5)
    with pytest.raises(Exception, match="too small"):
        run_native("ResidualSiteGradient", *operands[:3], operands[3].ravel()[1:], **settings)


@pytest.mark.parametrize("activation", SLOPES)
@pytest.mark.parametrize("value", [math.nan, math.inf, -math.inf])
@pytest.mark.parametrize("operand", [0, 1])
def test_a_value_that_is_not_finite_shows_in_its_channel_alone(operand, value, activation):
    operands = site((12, 3, 3), 8)
    operands[operand][9, 1, 1] = value
    scale_gradient = gradient(*operands, SLOPES[activation])[2]
    assert np.flatnonzero(~np.isfinite(scale_gradient)).tolist() == [9]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"block": 0}, "impossible block"),
        ({"block": 12}, "impossible block"),
        ({"block": 32}, "impossible size"),
        ({"height": 2**40}, "impossible size"),
        ({"offset": -1}, "impossible size"),
        ({"offset": OFFSET + 1}, "too small"),
        ({"channels": 17}, "too small"),
        ({"width": 4}, "too small"),
    ],
)
def test_sizes_that_do_not_fit_the_tensors_are_refused(change, message):
    with pytest.raises(Exception, match=message):
        gradient(*site((12, 3, 3), 8), **change)


@pytest.mark.parametrize("compiler", ["cc", "false", "no-such-compiler"])
def test_the_wheel_is_for_any_platform_with_or_without_a_compiler(compiler, tmp_path):
    for name in "pyproject.toml", "README.md", "edge_tta", "kernels", "export":
        (tmp_path / name).symlink_to(ROOT / name)
    stale = tmp_path / "build/lib/edge_tta/kernels/native" / native.LIBRARY.name
    stale.parent.mkdir(parents=True)
    stale.write_bytes(b"from an earlier build")
    build = "from setuptools import build_meta; build_meta.build_wheel('dist')"
    done = subprocess.run(
        [sys.executable, "-I", "-c", build],
        cwd=tmp_path,
        env=os.environ | {"CC": compiler},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    (wheel,) = tmp_path.glob("dist/*-py3-none-any.whl")
    for library in native.LIBRARY, native.LAUNCHER:
        shipped = f"edge_tta/kernels/native/{library.name}" in zipfile.ZipFile(wheel).namelist()
        warned = f"{library.name} was not compiled" in done.stdout + done.stderr
        assert shipped == (compiler == "cc") != warned
