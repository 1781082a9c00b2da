"""The graphs that are rewritten for CPUs, against autograd, and how a device comes to use them."""

import json
import platform
import shutil
from collections import Counter
from functools import cache, partial
from pathlib import Path

import numpy as np
import onnx
import pytest
import torch
from blocked_emulator import evaluator, needs_operators
from test_tuning import DIRECTION, FRAME, SIDE, assert_results, check, mobile_net, reference_results
from torch import nn

import edge_tta
from edge_tta import profiling
from edge_tta.export import memory_fit
from edge_tta.export.cpu import block_channels, fuse_sites, share_matrices
from edge_tta.export.cpu import graph_sets as cpu_graphs
from edge_tta.formats.bundle import Bundle
from edge_tta.formats.manifest import GRAPHS
from edge_tta.kernels import Buffer, native
from edge_tta.runtime import cpu_graphs as loading
from edge_tta.runtime.reference import plain_session
from support import assert_close_to_largest, export_module, norm_layers, randomise_norms, tensor_of

needs_blocks = pytest.mark.skipif(
    platform.machine() not in ("x86_64", "AMD64"), reason="few other CPUs have blocked kernels"
)


def unit(inputs, outputs, kernel, stride=1, groups=1, activation=nn.ReLU):
    conv = nn.Conv2d(inputs, outputs, kernel, stride, (kernel - 1) // 2, groups=groups)
    return nn.Sequential(conv, nn.BatchNorm2d(outputs), activation())


def depthwise(*window, **settings):
    return nn.Conv2d(12, 12, *window, groups=12, **settings)


class Both(nn.Module):
    def __init__(self, join, *branches):
        super().__init__()
        self.join, self.branches = join, nn.ModuleList(branches)

    def forward(self, x):
        return self.join(*(branch(x) for branch in self.branches))


def convolutional():
    """Some widths fill blocks of 8 and not of 16, and some neither."""
    gate = nn.AdaptiveAvgPool2d(1), nn.Conv2d(72, 64, 1), nn.ReLU(), nn.Conv2d(64, 72, 1)
    return nn.Sequential(
        *(unit(3, 10, 3), nn.MaxPool2d(3, 1, 1), unit(10, 24, 1, activation=nn.Hardswish)),
        unit(24, 24, 5, 2, groups=24, activation=nn.ReLU6),
        Both(torch.add, unit(24, 32, 3, 2, activation=nn.Identity), unit(24, 32, 1, 2)),
        Both(lambda *parts: torch.cat(parts, 1), unit(32, 32, 3, groups=2), unit(32, 16, 1)),
        unit(48, 72, 2, 2, activation=nn.SiLU),
        Both(torch.mul, nn.Identity(), nn.Sequential(*gate, nn.Hardsigmoid())),
        *(nn.AvgPool2d(3, 2, 1), unit(72, 6, 3, 2, groups=3), nn.Flatten(), nn.Linear(24, 5)),
    )


def tokenwise():
    return nn.Sequential(
        *(nn.Conv2d(3, 6, 4, 4), nn.BatchNorm2d(6), nn.Flatten(2)),
        *(nn.Linear(144, 40), nn.LayerNorm(40), nn.Linear(40, 200), nn.GELU()),
        *(nn.Linear(200, 160), nn.LayerNorm(160), nn.Flatten(), nn.Linear(960, 5)),
    )


def prepared(build):
    torch.manual_seed(0)
    module = build()
    randomise_norms(module)
    for layer in norm_layers(module):
        layer.weight.data[::2] *= -1
        layer.eps = 1e-12 if isinstance(layer, nn.BatchNorm2d) else layer.eps
    for layer in norm_layers(module)[1:]:  # before a MaxPool, every value would tie
        layer.weight.data[1] = 0
    return module.eval(), reference_results(module.eval())


@pytest.fixture(scope="module", autouse=True)
def any_size_pays():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(cpu_graphs, "FEWEST_SITE_VALUES", 1000)
        patch.setattr(share_matrices, "FEWEST_SHARED_BYTES", 1000)
        yield


@pytest.fixture(scope="module")
def net():
    return prepared(convolutional)


@pytest.fixture(scope="module")
def bundle(net, tmp_path_factory):
    return export_module(net[0], tmp_path_factory.mktemp("blocked") / "model.tta", size=SIDE)


@pytest.fixture(params=[pytest.param(".fused.3", marks=needs_operators), ""])
def kind(request, monkeypatch):
    """How the set's names end, on a device with the compiled operators and on one without."""
    if not request.param:
        monkeypatch.setattr(loading, "has_operators", lambda: False)
    return request.param


def files_in_use(bundle):
    return [edge_tta.load(bundle, threads=1).engine.graphs[name].file for name in GRAPHS]


def operators(path):
    return Counter(node.op_type for node in onnx.load(path, load_external_data=False).graph.node)


@needs_blocks
def test_this_cpu_runs_blocked_graphs_that_match_autograd(net, bundle, kind):
    assert files_in_use(bundle)[0] in (f"forward.8{kind}.onnx", f"forward.16{kind}.onnx")
    check(bundle, net[1])
    assert sum(loading.trial_passes(bundle / f"trial.{block}.onnx") for block in (8, 16)) == 1


@pytest.mark.parametrize("block", [8, 16])
def test_either_block_matches_autograd_when_emulated(block, net, bundle, kind):
    source = edge_tta.load(bundle, threads=1).source
    given = {
        "image": tensor_of(FRAME).contiguous().numpy(),
        "affine": source.affine.read(),
        "logits_gradient": DIRECTION,
    }
    values = {}
    for graph in (source.manifest.graphs[f"{name}.{block}{kind}"] for name in GRAPHS):
        (listing,) = onnx.load(bundle / graph.file, load_external_data=False).metadata_props
        for name, fields in json.loads(listing.value).items():
            stored = loading.Stored(*fields)
            raw = np.fromfile(bundle / stored.file, "<f4", np.prod(stored.shape), "", stored.offset)
            values[name] = stored.arrange(raw).reshape(stored.padded)
        for t in graph.inputs:
            values.setdefault(t.name, given.get(t.role, np.zeros(t.shape, t.dtype)))
        session = evaluator(bundle / graph.file, block)
        values.update(zip(session.output_names, session.run(None, values), strict=True))
        if graph.file.startswith(("backward", "moments")):
            moments = values.pop("edge_tta/moments")
            assert_results(values["edge_tta/affine_gradient"], moments, net[1])

    random, trial = np.random.default_rng(0), evaluator(bundle / f"trial.{block}.onnx", block)
    feed = {"image": random.random((1, 3, 6, 6), "f"), "scale": random.random(16, "f")}
    assert trial.run(None, feed)[0] < loading.TRIAL_TOLERANCE / 10


def test_the_layout_changes_only_around_what_has_no_blocked_form(bundle):
    forward, backward = (operators(bundle / f"{name}.8.onnx") for name in GRAPHS[:2])
    assert forward["BatchNormalization"] == forward["ReorderOutput"] == 1  # the odd groups
    assert forward["HardSwish"] == forward["Clip"] == forward["ReorderInput"] == 0
    assert backward["ConvTranspose"] < operators(bundle / "backward.onnx")["ConvTranspose"] - 2


@needs_blocks
@pytest.mark.parametrize(
    ("window", "split"),
    [
        (partial(depthwise, 3, 2, 1), True),
        (partial(depthwise, 2, 2), True),
        (partial(depthwise, (1, 7), 2, (0, 3)), True),
        (partial(depthwise, (4, 3), 2, (1, 0)), True),
        (partial(nn.AvgPool2d, 3, 2, 1), True),
        (lambda: nn.Sequential(nn.MaxPool2d((2, 1), 1), depthwise(3, 2, 1)), True),  # odd height
        (lambda: nn.Sequential(nn.MaxPool2d((1, 2), 1), depthwise(3, 2, 1)), False),  # odd width
        (partial(depthwise, (3, 1), 2, (1, 0)), False),  # no tap reaches the odd columns
        (partial(depthwise, 3, 2, 2, dilation=2), False),
        (partial(depthwise, 3, (1, 2), 1), False),
        (partial(depthwise, 5, 3, 2), False),
    ],
)
def test_strided_depthwise_gradients_match_autograd(window, split, tmp_path):
    module, expected = prepared(
        lambda: nn.Sequential(
            *(unit(3, 12, 3), window(), nn.BatchNorm2d(12), unit(12, 8, 3, activation=nn.Tanh)),
            *(nn.AdaptiveMaxPool2d(1), nn.Flatten(), nn.Linear(8, 5)),
        )
    )
    bundle = export_module(module, tmp_path / "model.tta", size=SIDE)
    assert files_in_use(bundle)[1] != "backward.onnx"
    check(bundle, expected)
    backward = operators(bundle / "backward.8.onnx")
    assert (backward["Upsample"] + backward["Resize"] == 0) == split


@needs_blocks
def test_a_backward_pass_gives_the_moments_of_its_own_frame_only(net, bundle, kind):
    model = edge_tta.load(bundle, threads=1)
    workspace, runs = model.engine.borrow(), model.engine.stopwatch.runs
    workspace.show(FRAME // 2)
    workspace.forward(model.source.affine)
    workspace.backward(Buffer.of(DIRECTION))
    darker = workspace.moments().read()
    assert runs["moments"] == 0

    workspace.show(FRAME)
    workspace.forward(model.source.affine)
    moments = workspace.moments().read()
    assert runs["moments"] == 1 and not np.allclose(moments, darker)
    np.testing.assert_allclose(moments.reshape(2, -1), net[1][1], rtol=1e-4, atol=1e-5)


@needs_blocks
def test_each_site_is_finished_before_the_next_is_begun(bundle, tmp_path, monkeypatch):
    """ONNX Runtime chooses the order, and the cache only helps if it keeps to ours."""
    monkeypatch.setattr(loading, "has_operators", lambda: False)
    engine = edge_tta.load(bundle, threads=1).engine
    graph = engine.graphs["backward"]
    session = plain_session(engine, "backward", str(tmp_path / "order"))
    session.run(None, {t.name: np.zeros(t.shape, t.dtype) for t in graph.inputs})
    events = json.loads(Path(session.end_profiling()).read_text())
    order = [each["name"].removesuffix("_kernel_time") for each in events if each["cat"] == "Node"]
    nodes = {n.name: n for n in onnx.load(bundle / graph.file, load_external_data=False).graph.node}
    planes = {t.name for t in graph.inputs if t.name.endswith("Conv_output_0/blocked")}
    pools = [nodes[name] for name in order if name in nodes and "Pool" in nodes[name].op_type]
    of_moments = [pool.input[0] in planes for pool in pools]
    assert sum(of_moments) >= 6 and (True, True, True) not in zip(
        *(of_moments[n:] for n in range(3)), strict=False
    )


@needs_operators
def test_masks_and_sums_go_to_the_compiled_operators(tmp_path):
    """All but the stem's, and the slope of GELU."""
    module = mobile_net()
    bundle = export_module(module, tmp_path / "model.tta", size=SIDE)
    assert files_in_use(bundle)[1].endswith(".fused.3.onnx")
    check(bundle, reference_results(module))
    graph = onnx.load(bundle / "backward.8.fused.3.onnx", load_external_data=False).graph
    sites = [node for node in graph.node if node.op_type == "SiteGradient"]
    highs = Counter(onnx.helper.get_node_attr_value(node, "high") for node in sites)
    backward = operators(bundle / "backward.8.fused.3.onnx")
    count = len(sites) + backward["SiluSiteGradient"]
    assert highs[3] == highs[6] == backward["SiluSiteGradient"] == 2 and count >= 15
    assert operators(bundle / "forward.8.fused.3.onnx")["SiluSite"] == 2
    assert backward["SiteMoments"] == 1 and backward["ThresholdedRelu"] == 0
    assert operators(bundle / "moments.8.fused.3.onnx")["SiteMoments"] == count + 1


@needs_operators
def test_a_model_without_silu_keeps_the_fused_set_that_older_releases_run(tmp_path):
    module = nn.Sequential(unit(3, 16, 3), nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(16, 5))
    bundle = export_module(module, tmp_path / "model.tta", size=SIDE)
    assert files_in_use(bundle)[1].endswith(".fused.2.onnx")


def shared_gradients():
    """Sites whose gradient is also another's, or whose result has more than an activation."""
    plain = partial(unit, 8, 8, 1, activation=nn.Identity)
    return nn.Sequential(
        *(unit(3, 8, 3), nn.MaxPool2d(3, 1, 1), Both(torch.add, plain(), plain()), nn.ReLU()),
        *(plain(), Both(torch.add, nn.ReLU(), nn.Hardswish())),
        *(plain(), Both(torch.mul, nn.Identity(), nn.Sigmoid())),
        *(plain(), Both(torch.add, nn.BatchNorm2d(8), nn.Hardtanh(-0.25, 0.5))),
        *(plain(), Both(lambda x: x.clamp(max=0.25), nn.Identity()), plain(), nn.LeakyReLU()),
        *(nn.AdaptiveAvgPool2d(1), unit(8, 12, 1), nn.Flatten(), nn.Linear(12, 5)),
    )


@needs_blocks
def test_sites_that_share_a_gradient_match_autograd(kind, tmp_path):
    module, expected = prepared(shared_gradients)
    bundle = export_module(module, tmp_path / "model.tta", size=SIDE)
    assert files_in_use(bundle)[1] in (f"backward.8{kind}.onnx", f"backward.16{kind}.onnx")
    check(bundle, expected)


@needs_operators
@pytest.mark.parametrize(("content", "cause"), [(None, "C compiler"), (b"damaged", "don't load")])
def test_a_device_without_the_operators_says_so_once(
    content, cause, net, bundle, tmp_path, monkeypatch, caplog
):
    monkeypatch.setattr(native, "LIBRARY", tmp_path / "operators.so")
    monkeypatch.setattr(loading, "has_operators", cache(loading.has_operators.__wrapped__))
    if content:
        native.LIBRARY.write_bytes(content)
    assert files_in_use(bundle)[1] in ("backward.8.onnx", "backward.16.onnx")
    check(bundle, net[1])
    assert caplog.text.count(cause) == 1


@needs_operators
def test_a_state_moves_between_devices_with_and_without_them(bundle, tmp_path, monkeypatch):
    frames = np.random.default_rng(1).integers(0, 256, (6, SIDE, SIDE, 3), np.uint8)
    fused = edge_tta.load(bundle, threads=2).adapter("tent", window=1, lr=1e-3)
    monkeypatch.setattr(loading, "has_operators", lambda: False)
    other = edge_tta.load(bundle, threads=1).adapter("tent", window=1, lr=1e-3)
    fused(frames[0])
    fused.save(tmp_path / "state")
    other.load(tmp_path / "state")
    start = other.parameters
    for frame in frames[1:]:
        np.testing.assert_allclose(fused(frame).logits, other(frame).logits, atol=1e-4)
    assert_close_to_largest(fused.parameters - start, other.parameters - start, 1e-2)


@needs_blocks
@needs_operators
def test_a_fused_set_of_an_earlier_release_is_still_preferred(bundle):
    graphs = Bundle.read(bundle).manifest.graphs
    earlier = {name.replace(".fused.3", ".fused"): graph for name, graph in graphs.items()}
    assert loading.usable_sets(earlier, bundle.joinpath)[0].name("backward").endswith(".fused")


def test_a_device_that_fails_the_trial_runs_the_plain_graphs(net, bundle, tmp_path):
    copy = shutil.copytree(bundle, tmp_path / "copy.tta")
    read = Bundle.read(copy)
    (copy / "trial.8.onnx").write_bytes(b"not for this release")
    (copy / "trial.16.onnx").write_bytes(b"not for this release")
    Bundle.write(copy, read.manifest, read.arrays)
    assert files_in_use(copy) == [f"{name}.onnx" for name in GRAPHS]
    check(copy, net[1])


@needs_blocks
def test_export_leaves_out_graphs_that_come_out_wrong(net, bundle, tmp_path, monkeypatch, caplog):
    monkeypatch.setattr(block_channels, "STEEP", 1.0)
    monkeypatch.setattr(loading, "BLOCKS", [int(files_in_use(bundle)[0].split(".")[1])])
    monkeypatch.setattr(loading, "TRIAL_TOLERANCE", np.inf)
    bundle = export_module(net[0], tmp_path / "model.tta", size=SIDE)
    assert "they give another affine_gradient" in caplog.text
    assert not [*bundle.glob("*.8.*"), *bundle.glob("*.16.*")]
    check(bundle, net[1])


@needs_operators
def test_a_fault_in_the_fused_graphs_costs_only_those(net, tmp_path, monkeypatch, caplog):
    monkeypatch.setitem(fuse_sites.LINEAR, "bias", 2.0)
    bundle = export_module(net[0], tmp_path / "model.tta", size=SIDE)
    assert "no fused graphs" in caplog.text and not list(bundle.glob("*.fused.*"))
    assert files_in_use(bundle)[1] in ("backward.8.onnx", "backward.16.onnx")
    check(bundle, net[1])


def test_operators_are_profiled_with_their_weights(bundle):
    camera = edge_tta.load(bundle, threads=1).adapter("tent")
    assert {cost.graph for cost in profiling.time_operators(camera, GRAPHS)} == {*GRAPHS}


def test_the_leanest_plan_matches_autograd(tmp_path, monkeypatch, kind):
    module, peaks = mobile_net(), iter([2, 1])
    monkeypatch.setattr(memory_fit, "measure_peak", lambda _: next(peaks))
    monkeypatch.setattr(memory_fit, "MOST_TRIES", 2)
    bundle = export_module(module, tmp_path / "model.tta", size=SIDE, memory=1)
    assert f"backward.8{kind}" in check(bundle, reference_results(module)).graphs


def test_leaner_plans_share_more_matrices(tmp_path, monkeypatch):
    (module, expected), shared = prepared(tokenwise), []

    def measure(folder):
        graphs = check(folder, expected).graphs
        assert files_in_use(folder) == [f"{name}.1.onnx" for name in GRAPHS]
        forward, backward = (set(graphs[f"{name}.1"].inputs) for name in GRAPHS[:2])
        shared.append(sorted(t.size for t in forward & backward if t.role == "weight"))
        return 1 if len(shared[-1]) == 4 else 2

    monkeypatch.setattr(cpu_graphs, "FEWEST_SITE_VALUES", 10_000)
    monkeypatch.setattr(memory_fit, "measure_peak", measure)
    monkeypatch.setattr(memory_fit, "MOST_TRIES", 100)
    export_module(module, tmp_path / "model.tta", size=SIDE, memory=1)
    assert shared[0] == [960 * 5, 144 * 40, 40 * 200] and shared[-1] == [*shared[0], 200 * 160]
