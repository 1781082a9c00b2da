"""The very graphs that CUDA gets, run on the CPU with their programs interpreted.

`make check-cuda` shows what the CUDA provider does with them.
"""

import dataclasses
import shutil
from collections import Counter

import numpy as np
import onnx
import pytest
import torch
from torch import nn

import edge_tta
from edge_tta import EdgeTTAError
from edge_tta.export import export
from edge_tta.formats.bundle import Bundle
from edge_tta.kernels import native
from edge_tta.kernels.gpu import cubins
from edge_tta.kernels.network import Variant, launcher
from edge_tta.runtime import choice, cuda, trial
from edge_tta.runtime.cpu import CPU, Device
from edge_tta.runtime.cuda_graphs import FUSED, STOCK
from edge_tta.runtime.engine import Engine
from gpus import NO_CUDA, WEBGPU, compiled, load_on, on_gpu
from support import RAW_PIXELS, ROOT, assert_close_to_largest, export_module, randomise_norms

pytestmark = pytest.mark.skipif(not native.sources(), reason="the launcher is for Linux")


class Residual(nn.Sequential):
    def forward(self, x):
        return self[-1](x + nn.Sequential(*self.children())[:-1](x))


class Gated(nn.Sequential):
    def forward(self, x):
        return x * super().forward(x.mean((2, 3), keepdim=True))


class Tokens(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.qkv = nn.Parameter(torch.randn(1, 1, 8)), nn.Linear(8, 24)
        self.norms = nn.ModuleList(nn.LayerNorm(8) for _ in range(3))
        self.mlp = nn.Sequential(nn.Linear(8, 16), nn.GELU(), nn.Linear(16, 8))

    def forward(self, x):
        x = torch.cat([self.first, x.flatten(2).transpose(1, 2)], 1)
        q, k, v = self.qkv(self.norms[0](x)).reshape(1, -1, 3, 2, 4).permute(2, 0, 3, 1, 4).unbind()
        mixed = nn.functional.scaled_dot_product_attention(q, k, v)
        x = x + mixed.transpose(1, 2).flatten(2)
        return self.norms[2](x + self.mlp(self.norms[1](x)))[:, 0]


def block(inputs, outputs, *rest, stride=1, groups=1, norm=nn.BatchNorm2d):
    conv = nn.Conv2d(inputs, outputs, 3, stride, 1, groups=groups, bias=norm is None)
    return conv, *([norm(outputs)] if norm else []), *rest


def pooled():
    return nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(8, 10)


def resnet(norm=nn.BatchNorm2d):
    def unit():
        return Residual(*block(8, 8, nn.ReLU(), norm=norm), *block(8, 8, nn.ReLU(), norm=norm))

    stem = *block(3, 8, nn.ReLU(), norm=norm), nn.MaxPool2d(3, 2, 1)
    return *stem, unit(), unit(), *block(8, 8, nn.ReLU6(), stride=2, norm=norm), *pooled()


def mobile():
    gate = Gated(nn.Conv2d(8, 4, 1), nn.ReLU(), nn.Conv2d(4, 8, 1), nn.Hardsigmoid())
    depthwise = block(8, 8, nn.SiLU(), gate, stride=2, groups=8)
    units = Residual(*block(8, 8, nn.Identity())), Residual(*block(8, 8, nn.SiLU()))
    return nn.BatchNorm2d(3), *block(3, 8, nn.Hardswish()), *depthwise, *units, *pooled()


# The layers, the source's opset, and how many of each program the two passes must have.
MODELS = {
    "resnet": (resnet, 13, {"site": 6, "site_gradient": 6, "max_pool": 1, "activation": 0}),
    "folded": (lambda: resnet(None), 20, {"site": 6, "activation": 0}),
    "group": (lambda: resnet(lambda c: nn.GroupNorm(2, c)), 18, {"site": 6, "activation": 0}),
    "mobile": (mobile, 14, {"site": 5, "gate_gradient": 1, "activation": 2}),
    **{
        f"tokens-{opset}": (
            lambda: (nn.Conv2d(3, 8, 4, 4), Tokens(), nn.Linear(8, 10)),
            opset,
            {"layer_norm": 3, "site": 0, "activation": 1, "softmax_gradient": 1},
        )
        for opset in (14, 23)
    },
}


@pytest.fixture(scope="module", params=MODELS)
def bundles(request, tmp_path_factory):
    layers, opset, _ = MODELS[request.param]
    torch.manual_seed(0)
    module, folder = nn.Sequential(*layers()).eval(), tmp_path_factory.mktemp("cuda")
    randomise_norms(module)
    how = {"dynamo": True} if opset > 20 else {"dynamo": False, "do_constant_folding": False}
    example, source = (torch.zeros(1, 3, 20, 20),), folder / "model.onnx"
    torch.onnx.export(module, example, source, opset_version=opset, verbose=False, **how)
    pixels = {"mean": (0.3, 0.5, 0.6), "std": (0.2, 0.3, 0.4), "crop": 1}
    paths = {p: export(source, folder / p, precision=p, **pixels) for p in ("fp32", "fp16")}
    return {"name": request.param, **paths}


@pytest.mark.parametrize(("precision", "error"), [("fp32", 1e-5), ("fp16", 0.02)])
@pytest.mark.parametrize(
    "pair", ["stock", "cpu-triton", *(on_gpu(p, NO_CUDA) for p in ("cuda-cubins", "cuda-numpy"))]
)
def test_logits_gradient_and_moments_are_the_cpus(pair, precision, error, bundles):
    path = bundles[precision]
    stock = pair == "stock"
    engine = Engine(Bundle.read(path), 1, CPU, STOCK) if stock else load_on(pair, path).engine
    expected = trial.run_trial(Engine(Bundle.read(bundles["fp32"])))
    for name, values in trial.run_trial(engine).items():
        assert_close_to_largest(values, expected[name], error)


@pytest.mark.parametrize("pair", [WEBGPU])
def test_no_fusion_of_another_provider_spoils_the_gradient(pair, bundles):
    """One drops what the backward pass reads of a LayerNorm that follows a residual."""
    expected = trial.run_trial(Engine(Bundle.read(bundles["fp32"])))
    for name, values in trial.run_trial(load_on(pair, bundles["fp32"]).engine).items():
        assert_close_to_largest(values, expected[name], 1e-4)


@pytest.mark.parametrize("precision", ["fp32", "fp16"])
def test_every_site_is_fused_with_its_neighbours(precision, bundles):
    found = Counter()
    for name in "forward", "backward":
        model = onnx.load(bundles[precision] / f"{FUSED.name(name)}.onnx")
        assert {entry.domain: entry.version for entry in model.opset_import}[""] == 18
        programs = (
            a.s.decode() for n in model.graph.node for a in n.attribute if a.name == "program"
        )
        found.update(key.split()[0] for key in programs)
    expected = MODELS[bundles["name"]][2]
    assert {name: found[name] for name in expected} == expected


@pytest.mark.parametrize("bundles", ["resnet", "mobile", "tokens-14"], indirect=True)
@pytest.mark.parametrize("target", ["sm_87", "sm_90", "sm_110"])
def test_the_programs_compile(target, bundles):
    """One variant of each, in turn for each precision. `make check-cuda` compiles many more."""
    graphs = Bundle.read(bundles["fp32" if target == "sm_90" else "fp16"]).manifest.graphs
    keys = {Variant.parse(key).name: key for key in FUSED.programs(graphs)}.values()
    for key, cubin in compiled(keys, target).items():
        assert cubin.code.startswith(b"\x7fELF")
        assert len(cubin.layout) == len(Variant.parse(key).types) + len(cubins.SCRATCH)


@pytest.mark.parametrize("form", ["bgr", "grey"])
def test_pixels_are_normalised_in_the_graph_as_on_the_host(form, tmp_path):
    torch.manual_seed(0)
    module = nn.Sequential(*block(1 if form == "grey" else 3, 8, nn.Tanh()), *pooled())
    colour = {"mean": (0.1, 0.5, 0.9), "std": (0.2, 0.4, 0.8), "bgr": True}
    options = colour if form == "bgr" else {"mean": (0.4,), "std": (0.3,)}
    bundle = Bundle.read(export_module(module, tmp_path / "model.tta", **options))
    (pixels,) = (t for t in bundle.manifest.graphs["forward.cuda"].inputs if t.role == "pixels")
    assert pixels.nbytes == 16 * 16 * (1 if form == "grey" else 3)
    for name, values in trial.run_trial(Engine(bundle, 1, CPU, STOCK)).items():
        assert_close_to_largest(values, bundle.arrays[name], 1e-5)


def test_the_graphs_for_cuda_hold_no_weights_of_their_own(tmp_path):
    module = nn.Sequential(*block(3, 64, nn.ReLU()), *block(64, 64, stride=2), *block(64, 64))
    module.extend([*block(64, 8), *pooled()])
    path = export(module, tmp_path / "model.tta", size=8, **RAW_PIXELS)
    sizes = [file.stat().st_size for file in path.glob("*.[ct]*.onnx")]
    assert len(sizes) == 7 and max(sizes) < 64 * 64 * 9 * 4 / 3


class TestChoice:
    """With the CPU in the provider's place, and the interpreter in the driver's."""

    @pytest.fixture(autouse=True)
    def provider(self, monkeypatch):
        class Pretended(Device):
            def __init__(self, *settings, **more):
                self.gpu = type("Gpu", (), {"target": "sm_87"})

        monkeypatch.setattr(cuda, "Cuda", Pretended)
        monkeypatch.setattr(choice, "code_for", lambda *arguments: {})
        launcher.interpret_with(choice.load_interpreter().launch_node)

    def chosen(self, bundle, kernels="auto"):
        opened = bundle if isinstance(bundle, Bundle) else Bundle.read(bundle)
        return choice.open_engine(opened, "cuda", kernels, 1, True).graphs["backward"].file

    def test_fused_graphs_are_the_default(self, batch_bundle, caplog):
        assert self.chosen(batch_bundle) == "backward.triton.1.onnx"
        assert self.chosen(batch_bundle, "numpy") == "backward.cuda.onnx" and not caplog.text

    def test_without_the_library_it_says_how_to_get_it(self, batch_bundle, monkeypatch, caplog):
        for module in native, launcher:
            monkeypatch.setattr(module, "LAUNCHER", native.LAUNCHER.with_name("absent.so"))
        monkeypatch.setattr(launcher, "library", launcher.library.__wrapped__)
        assert self.chosen(batch_bundle) == "backward.cuda.onnx"
        assert "stock graphs" in caplog.text and "Install a C compiler" in caplog.text

    def test_a_bundle_of_the_first_release_runs_its_plain_graphs(self, caplog):
        bundle = ROOT / "tests/fixtures/format-1/tiny.tta"
        assert self.chosen(bundle) == "backward.onnx" and "Export it again" in caplog.text

    def test_fused_graphs_that_are_wrong_are_not_used(self, batch_bundle, caplog):
        interpret = choice.load_interpreter().launch_node

        def without_totals(variant, *rest):
            return variant.name == "total" or interpret(variant, *rest)

        launcher.interpret_with(without_totals)
        assert self.chosen(batch_bundle) == "backward.cuda.onnx"
        assert "its gradient and the CPU's differ by 100%" in caplog.text

    @pytest.mark.parametrize("result", ["logits", "gradient", "moments"])
    def test_a_gpu_that_is_wrong_in_both_sets_is_refused(self, result, batch_bundle):
        bundle, name = Bundle.read(batch_bundle), f"trial_{result}"
        arrays = bundle.arrays | {name: 1.2 * bundle.arrays[name]}
        with pytest.raises(EdgeTTAError, match=f"Cannot use cuda: its {result} and the CPU's"):
            self.chosen(dataclasses.replace(bundle, arrays=arrays))


def test_a_bundle_with_no_frozen_graph_still_takes_a_budget(batch_bundle, tmp_path, caplog):
    bundle = Bundle.read(shutil.copytree(batch_bundle, tmp_path / "copy.tta"))
    graphs = {name: g for name, g in bundle.manifest.graphs.items() if "frozen" not in name}
    Bundle.write(bundle.folder, dataclasses.replace(bundle.manifest, graphs=graphs), bundle.arrays)
    camera = edge_tta.load(bundle.folder, "cpu").adapter("tent", budget=3)
    assert camera(np.zeros((16, 16, 3), np.uint8)).label and "no frozen graph" in caplog.text
