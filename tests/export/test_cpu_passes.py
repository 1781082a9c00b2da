"""The passes that lower to plain and to blocked graphs, each on a small graph."""

import numpy as np
import pytest
from blocked_emulator import needs_operators
from small_graphs import (
    BLOCK,
    NORM,
    assert_same_results,
    counts,
    derived,
    floats,
    graph_of,
    names,
    rewritten,
    run_in_turn,
)

from edge_tta.export.cpu.add_moments import add_moments
from edge_tta.export.cpu.block_channels import block_channels
from edge_tta.export.cpu.fuse_blocked import fuse_blocked
from edge_tta.export.cpu.graph_sets import lower_to_blocks
from edge_tta.export.cpu.join_sums import join_sums
from edge_tta.export.cpu.prepare_late import prepare_late
from edge_tta.export.cpu.repeat_numbers import repeat_numbers
from edge_tta.export.cpu.share_matrices import pair_products, share_matrices
from edge_tta.export.cpu.weight_inputs import WeightInputs
from edge_tta.export.graph import runtime
from edge_tta.export.graph.nodes import attribute, shape_of
from edge_tta.export.graph.share_weights import share_weights
from edge_tta.export.graph.sums import last_concat
from edge_tta.export.plain.scale_weights import scale_weights
from edge_tta.export.plain.spell_out import spell_out, split_sites
from edge_tta.export.plain.sum_promptly import sum_promptly
from edge_tta.runtime.cpu_graphs import FUSED, GraphSet

SITE = f"c = Conv(x, point) n = BatchNormalization(c, {NORM}) "
TWO_SITES = (
    SITE + "r = Relu(n) d = Conv{}(r, {}) m = BatchNormalization(d, " + NORM + ") y = Neg(m)"
)
CONSTANTS = {"row": floats(6), "each": floats(4, 1, 3, 3), "pairs": floats(4, 2, 3, 3)}


def split(body):
    graphs = derived(body, **CONSTANTS)
    for graph in graphs:
        split_sites(graph)
    return graphs


def block(graphs):
    block_channels(graphs, [*map(WeightInputs, graphs)], BLOCK)


@pytest.mark.parametrize(
    ("norm", "forward"),
    [
        (f"BatchNormalization(x, {NORM})", "Split BatchNormalization Neg"),
        ("LayerNormalization(x, row)", "LayerNormalization Split Mul Add Neg"),
    ],
)
def test_a_site_is_spelled_in_one_pass_where_it_follows_the_channels(norm, forward):
    """Its values are compared with autograd's in test_site_passes.py."""
    graphs = split(f"n = {norm} y = Neg(n)")
    assert names(graphs[1]) == "Neg SumOfProducts ReduceSum Concat Reshape"
    for graph in graphs:
        spell_out(graph)
    assert names(graphs[0]) == forward
    assert names(graphs[1]) == "Neg Mul ReduceSum ReduceSum Concat Reshape"


@pytest.mark.parametrize(
    ("weights", "group", "pad", "form"),
    [
        ("each", 4, 1, "Resize Mul Conv"),
        ("each", 4, 3, "ConvTranspose"),  # which would need negative padding
        ("pairs", 2, 1, "ConvTranspose"),
    ],
)
def test_a_depthwise_transposed_convolution_is_spaced_out(weights, group, pad, form):
    window = f"strides=[2,3], pads={[pad] * 4}, output_padding=[1,2], dilations=[1,1]"
    graph = graph_of(f"y = ConvTranspose<{window}, group={group}>(x, {weights})", **CONSTANTS)
    assert names(rewritten(spell_out, graph)) == form


@pytest.mark.parametrize(("weights", "sites"), [("point", 1), ("w", 2)])
def test_a_scale_goes_into_pointwise_weights(weights, sites):
    graphs = split(TWO_SITES.format("", weights))
    assert_same_results(graphs, lambda: scale_weights(graphs[1]))
    assert counts(graphs[1])["Site"] == sites  # one recomputes the ReLU's input


def test_sums_go_to_the_end_in_the_order_of_theta():
    graphs = split(TWO_SITES.format("", "w"))
    joined = last_concat(backward := graphs[1])
    others = [node for node in backward if node not in joined.predecessors()][:-2]
    assert_same_results(graphs, lambda: sum_promptly(backward))
    assert list(backward)[:-1] == [*others, *(v.producer() for v in joined.inputs), joined]


def test_masks_come_before_all_gradients_in_the_file():
    graphs = split(TWO_SITES.format("", "w"))
    before = names(graphs[1])
    assert_same_results(graphs, lambda: prepare_late(graphs[1]))
    assert names(graphs[1]) == "Site Greater Cast " + before.replace("Site Greater Cast ", "")
    assert names(graphs[1]) != before


def test_the_backward_graph_gives_the_moments_too():
    forward, backward, moments = graphs = split(TWO_SITES.format("", "w"))
    inputs, expected = list(backward.inputs), run_in_turn(graphs)["edge_tta/moments"]
    assert_same_results(graphs, lambda: add_moments(backward, moments))
    np.testing.assert_array_equal(run_in_turn([forward, backward])["edge_tta/moments"], expected)
    assert list(backward.inputs) == inputs


@pytest.mark.parametrize(
    ("window", "weights", "plain"),
    [
        ("", "w", set()),
        ("", "point", set()),
        ("<strides=[2,2], pads=[1,1,1,1]>", "w", set()),
        ("<strides=[2,2], pads=[1,1,1,1], group=4>", "each", set()),
        ("<strides=[3,3], group=4>", "each", set()),  # spaced out first
        ("<strides=[3,3]>", "w", {"ConvTranspose"}),
        ("<group=2>", "pairs", {"Conv", "BatchNormalization", "ReduceSum"}),
    ],
)
def test_what_has_a_blocked_form_takes_it(window, weights, plain):
    graphs = split(TWO_SITES.format(window, weights).replace("Neg(m)", "Conv(m, point)"))
    assert_same_results(graphs, lambda: block(graphs))
    left = {node.op_type for graph in graphs for node in graph if not node.domain}
    assert left & {"Conv", "ConvTranspose", "BatchNormalization", "ReduceSum", "Resize"} == plain
    assert not any(node.domain.startswith("edge_tta") for graph in graphs for node in graph)


@pytest.mark.parametrize(
    ("tail", "activation", "left"),
    [
        ("y = Clip(n, zero, six)", "Clip", 0),
        ("y = Clip(n, , six)", "Clip", 0),
        ("a = Add(n, c) y = Relu(a)", "Relu", 0),
        ("r = Relu(n) y = Mul(r, n)", None, 1),
    ],
)
def test_a_blocked_convolution_takes_in_what_alone_follows_it(tail, activation, left):
    graphs = split(SITE + tail)
    block(graphs)
    assert_same_results(graphs, lambda: fuse_blocked(graphs[0]))
    assert [attribute(n, "activation") for n in graphs[0] if n.op_type == "Conv"][-1] == activation
    assert sum(counts(graphs[0])[name] for name in ("Add", "Relu", "Clip")) == left


@pytest.mark.parametrize(("first", "repeated"), [("GlobalAveragePool", (1, 4, 1, 1)), ("Neg", ())])
def test_a_number_is_repeated_for_one_value_to_a_channel(first, repeated):
    nodes = rewritten(repeat_numbers, graph_of(f"p = {first}(x) y = Mul(p, six)"))
    assert shape_of(nodes[-1].inputs[1]) == repeated


@pytest.mark.parametrize(("source", "blocked"), [("c", True), ("x", False)])
def test_blocked_sums_are_trimmed_and_scaled_at_once(source, blocked):
    graphs = split(f"c = Conv(x, point) n = BatchNormalization({source}, {NORM}) y = Neg(n)")
    block(graphs)
    assert counts(graphs[2])["Slice"] == 2 * blocked
    assert_same_results(graphs, lambda: join_sums(graphs[2]))
    assert (counts(graphs[2])["Slice"], counts(graphs[2])["Gather"]) == (0, blocked)


@needs_operators
@pytest.mark.parametrize(
    ("tail", "fused", "slopes"),
    [
        ("y = Clip(n, zero, six)", "SiteGradient", False),
        ("h = HardSigmoid<alpha=0.16666667>(n) y = Mul(h, n)", "SiteGradient", False),
        ("a = Add(x, n) y = Clip(a, zero, six)", "ResidualSiteGradient", False),
        (f"d = Conv(x, point) m = BatchNormalization(d, {NORM}) a = Add(m, n) y = Relu(a)",
         "ResidualSiteGradient SiteGradient", False),
        ("g = Sigmoid(n) y = Mul(g, n)", "SiluSiteGradient", False),
        ("g = Sigmoid(n) m = Mul(g, n) y = Add(m, g)", "SiteGradient", True),
        ("y = Sigmoid(n)", "SiteGradient", True),
        ("l = LayerNormalization(n, row) y = Neg(l)", "SiteGradient", True),
    ],
)  # fmt: skip
def test_a_fused_site_takes_in_the_slopes_that_it_knows(tail, fused, slopes):
    graphs = derived(SITE + tail, **CONSTANTS)
    weights, tuned = [*map(WeightInputs, graphs)], GraphSet(BLOCK, FUSED)
    assert_same_results(graphs, lambda: lower_to_blocks(graphs, weights, tuned))
    assert names(node for node in graphs[1] if node.domain == "edge_tta") == fused
    products = [node.outputs[0] for node in graphs[1] if node.op_type == "Mul"]
    assert any(len(value.shape or ()) == 4 for value in products) == slopes


@pytest.mark.parametrize(("share", "shared"), [(1.0, 1), (0.5, 0)])
def test_both_passes_read_one_matrix_within_the_share(share, shared, tmp_path):
    matrix = floats(6, 1000)
    graphs = derived(SITE + "y = MatMul(n, matrix)", matrix=matrix)
    expected = run_in_turn(graphs)
    for index, stored in enumerate((matrix, matrix.T)):
        path = tmp_path / f"{index}.onnx"
        runtime.save(graph_of("f = ReduceSum(x) y = Mul(f, m)", m=stored), path)
        share_weights(graphs[index], path)
    weights = [*map(WeightInputs, graphs)]
    share_matrices(graphs, weights, pair_products(*graphs[:2], share))
    assert weights[0].names() == weights[1].names() and len(weights[0].names()) == shared
    found = run_in_turn(graphs, **dict.fromkeys(weights[0].names(), matrix.T.copy()))
    for name in "y", "edge_tta/affine_gradient":
        np.testing.assert_allclose(found[name], expected[name], 1e-4, 1e-3)
