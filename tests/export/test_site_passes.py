"""Finding and marking sites, and deriving the graphs in which each is one node."""

import numpy as np
import pytest
import torch
from small_graphs import (
    NORM,
    USUAL,
    X,
    assert_same_results,
    counts,
    derived,
    floats,
    graph_of,
    marked,
    names,
    run_in_turn,
)

from edge_tta.export import pipeline
from edge_tta.export.backward.drop_unread import drop_unread
from edge_tta.export.backward.limit_sites import limit_sites
from edge_tta.export.backward.mask_early import mask_early
from edge_tta.export.backward.merge_steps import merge_steps
from edge_tta.export.graph import runtime
from edge_tta.export.graph.nodes import attribute
from edge_tta.export.sites.depth import count_lower_sites
from edge_tta.export.sites.find_sites import FoundSite, find_sites
from edge_tta.export.sites.folded_sites import add_folded_sites
from edge_tta.export.sites.site_nodes import AFFINE, mark_sites
from edge_tta.kernels.network import Activation

SITE = f"c = Conv(x, point) n = BatchNormalization(c, {NORM}) "
GATED = SITE + "p = GlobalAveragePool(n) g = Sigmoid(p) y = Mul(n, g)"
CONSTANTS = {"row": floats(6), "last": [-1], "e": 0.1}


def saved(forward):
    return [value.name for value in forward.outputs[1:] if len(value.shape) > 1]


@pytest.mark.parametrize(
    ("body", "kind"),
    [
        ("y = LayerNormalization(x, row, row)", "layer"),
        ("y = InstanceNormalization(x, s, t)", "instance"),
        ("p = Mul(x, x) v = ReduceMean(p, last) a = Add(v, e) d = Sqrt(a) n = Div(x, d) "
         "y = Mul(n, row)", "rms"),
        ("m = Mul(x, row) y = Add(m, row)", None),
    ],
)  # fmt: skip
def test_a_norm_layer_becomes_one_site_that_reads_the_affine(body, kind):
    graph = graph_of(body, **CONSTANTS)
    (expected,), sites = runtime.run(graph, X), find_sites(graph)
    assert [site.kind for site in sites] == [kind] * bool(kind)
    if kind:
        mark_sites(graph, sites)
        affine = np.append(sites[0].scale, sites[0].shift)
        result = run_in_turn([graph], **{AFFINE: affine})[graph.outputs[0].name]
        assert graph.outputs[0].producer().op_type == "Site"
        np.testing.assert_allclose(result, expected, atol=1e-5)


def test_a_site_knows_its_place_in_the_affine():
    graph, *_ = marked(SITE + "y = LayerNormalization(n, row)", **CONSTANTS)
    sites = [node for node in graph if node.op_type == "Site"]
    places = [[attribute(site, name) for name in ("number", "offset")] for site in sites]
    assert places == [[0, 0], [1, 8]] and sites[1].attributes["shape"].as_ints() == (1, 1, 1, 6)


def test_a_convolution_with_a_bias_and_no_norm_gets_a_site():
    body = "a = Conv(x, point, s) b = Conv(a, point) c = Conv(b, point, s) "
    graph = graph_of(f"{body} n = BatchNormalization(c, {NORM}) y = Conv(n, point, s)")
    sites = add_folded_sites(graph, find_sites(graph))
    assert [(site.kind, site.input.name) for site in sites] == [("folded", "a"), ("batch", "c")]


@pytest.mark.parametrize(("between", "kept", "named"), [("Sin", 1, ("Sin",)), ("Tanh", 2, ())])
def test_sites_before_an_operator_with_no_rule_stay_frozen(between, kept, named):
    graph = graph_of(f"{SITE} b = {between}(n) y = BatchNormalization(b, {NORM})")
    sites = find_sites(graph)
    found, limits = limit_sites(graph, sites)
    assert [site.output for site in found] == [site.output for site in sites[-kept:]]
    assert limits == named


@pytest.mark.parametrize(("side", "lower"), [(2, 2), (1, 1)])
def test_the_top_starts_where_the_resolution_last_falls(side, lower):
    body = f"{SITE} m = BatchNormalization(n, {NORM}) p = MaxPool<kernel_shape=[{side},{side}]>(m)"
    graph = graph_of(f"{body} y = BatchNormalization(p, {NORM})")
    assert count_lower_sites(graph, find_sites(graph)) == lower


@pytest.mark.parametrize(
    ("shape", "own"),
    [
        ((1, 4, 6, 6), (4, 1, 1)),
        ((1, 4, 25, 24), (4, 1, 1)),  # long enough for dot products
        ((2, 4, 600), (4, 1)),
        ((2, 4), (4,)),
        ((1, 6, 6, 4), (4,)),
        ((1, 4, 6, 6), (4, 1, 6)),
        ((4, 6), (4, 6)),
        ((1, 1, 6, 6), (1, 1, 1)),
    ],
)
def test_the_gradient_and_the_moments_of_a_site_match_autograd(shape, own):
    graph = graph_of("b = Resize(x, , , sizes) f = Reshape(b, shape) y = Neg(f)", shape=shape,
                     sizes=[1, 1, 1, np.prod(shape)])  # fmt: skip
    x = graph[1].outputs[0]
    sites = [FoundSite("site", "layer", x, x, floats(*own), floats(*own)) for _ in range(2)]
    sites[1].input = sites[1].output = graph.outputs[0]
    graphs, _ = pipeline.derive_graphs(graph, sites, mark_sites(graph, sites))
    assert names(graphs["backward"]) == "SiteGradient Neg SiteGradient Concat Reshape"
    values = run_in_turn(graphs.values())

    affine = torch.tensor(values[AFFINE], requires_grad=True)
    scale, shift, later_scale, later_shift = affine.reshape(4, *own)
    inputs = [first := torch.tensor(values["f"]), -(first * scale + shift)]
    result = inputs[1] * later_scale + later_shift
    result.backward(torch.tensor(values[graphs["backward"].inputs[0].name]))
    np.testing.assert_allclose(values["edge_tta/affine_gradient"], affine.grad, 1e-4, 1e-3)
    sums = [[(x.detach() ** power).sum_to_size(own).ravel() for x in inputs] for power in (1, 2)]
    expected = np.reshape(sums, (2, -1)) * np.prod(own) / np.prod(shape)
    np.testing.assert_allclose(values["edge_tta/moments"], expected, 1e-4, 1e-5)


@pytest.mark.parametrize(
    ("tail", "activation", "inputs"),
    [
        ("y = Relu(n)", Activation.CLIP, 4),
        ("h = HardSigmoid<alpha=0.16666667>(n) y = Mul(h, n)", Activation.HARD_SWISH, 4),
        ("a = Add(x, n) y = Relu(a)", Activation.CLIP, 5),
        ("a = Add(x, n) y = HardSwish(a)", None, 3),
        ("r = Relu(n) y = Mul(r, n)", None, 3),
    ],
)
def test_a_gradient_node_knows_the_activation_after_its_site(tail, activation, inputs):
    (node,) = (node for node in derived(SITE + tail)[1] if node.op_type == "SiteGradient")
    assert (attribute(node, "activation"), sum(map(bool, node.inputs))) == (activation, inputs)


@pytest.mark.parametrize(
    ("tail", "kept"),
    [("r = Relu(n) y = Neg(r)", ["c"]), ("a = Add(n, x) r = Relu(a) y = Neg(r)", ["c", "r"])],
)
def test_only_what_follows_from_one_saved_tensor_is_recomputed(tail, kept):
    assert sorted(saved(derived(SITE + tail)[0])) == kept


def test_the_leanest_plan_saves_less_and_gives_the_same():
    body = "r0 = Neg(x) "
    for at in range(6):
        body += f"c{at} = Conv(r{at}, point) n{at} = BatchNormalization(c{at}, {NORM}) "
        body += f"a{at} = Tanh(n{at}) r{at + 1} = Add(a{at}, r{at}) "
    body += "y = Neg(r6)"
    graphs, lean = derived(body), derived(body, lambda plans: [*plans][-1])
    assert len(saved(lean[0])) < len(saved(graphs[0])) and counts(lean[0])["SiteMoments"]
    assert_same_results(graphs, lambda: graphs.__setitem__(slice(None), lean))


@pytest.mark.parametrize(
    ("shorten", "body", "dropped"),
    [
        (mask_early, SITE + "r = Relu(n) y = Neg(r)", {"Relu": 1}),
        (mask_early, SITE + "r = Relu(n) y = Mul(r, r)", {}),
        (merge_steps, SITE + "h = HardSwish(n) y = Neg(h)", {"Mul": -1}),  # two are now per channel
        (merge_steps, GATED, {"Mul": 1, "Add": 1, "Expand": 1, "Site": -1, "Reshape": -2}),
        (merge_steps, SITE + "g = Sigmoid(n) y = Mul(n, g)", {}),
    ],
)
def test_steps_of_the_backward_graph_are_dropped(shorten, body, dropped, monkeypatch):
    monkeypatch.setattr(pipeline, shorten.__name__, lambda _: None)
    graphs = derived(body)
    change = counts(graphs[1])
    assert_same_results(graphs, lambda: shorten(graphs[1]))
    change.subtract(counts(graphs[1]))
    assert {name: count for name, count in change.items() if count} == dropped
    assert all(node.outputs[0].shape for node in graphs[1] if node.op_type == "Site")


def test_what_no_graph_reads_is_no_longer_saved():
    forward, backward, _ = graphs = derived(SITE + "r = Relu(n) y = Neg(r)")
    forward.outputs.append(unread := next(n.outputs[0] for n in forward if n.op_type == "Relu"))
    backward.inputs.append(type(unread)(name="r", shape=unread.shape, type=unread.type))
    assert_same_results(graphs, lambda: drop_unread(*graphs))
    assert saved(forward) == ["c"] and "r" not in [value.name for value in backward.inputs]


@pytest.mark.parametrize(("quantised", "on_integers"), [(True, 1), (False, 0)])
def test_a_site_goes_into_an_integer_convolution(quantised, on_integers):
    body = "q = QuantizeLinear(x, step, z) d = DequantizeLinear(q, step, z) "
    body += "k = DequantizeLinear(integers, step, z) c = Conv(d, k) "
    body += "o = QuantizeLinear(c, wide, z) y = DequantizeLinear(o, wide, z)" * quantised
    body += "y = Neg(c)" * (not quantised)
    integers = (128 + 10 * USUAL["point"]).astype(np.uint8)
    graph = graph_of(body, step=0.05, wide=0.1, z=np.uint8(128), integers=integers)
    (expected,), sites = runtime.run(graph, X), add_folded_sites(graph, [])
    pipeline.derive_graphs(graph, sites, mark_sites(graph, sites))
    assert (counts(graph)["QLinearConv"], counts(graph)["Site"]) == (on_integers, 1 - on_integers)
    result = run_in_turn([graph], **{AFFINE: np.repeat(np.float32([2, 0]), 4)})["y"]
    np.testing.assert_allclose(result, 2 * expected, atol=0.16)  # rounded twice, and once
