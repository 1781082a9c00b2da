"""Each kernel, in both back ends, against PyTorch in float64 on awkward sizes."""

import numpy as np
import pytest
import torch

from edge_tta.kernels import (
    SCORE_SCALARS,
    Average,
    Buffer,
    Channels,
    Drift,
    DriftRule,
    NewGradient,
    NewMoments,
    Norms,
    Recovery,
    ScoreRule,
    UpdateRule,
)
from support import entropy

SIZES = [2, 1023, 2500]
BAD_VALUES = [np.nan, np.inf, -np.inf, 1e30]


def draw(*shape, seed=0, positive=False):
    values = torch.randn(shape, generator=torch.Generator().manual_seed(seed))
    return (values.abs() + 0.1 if positive else values).double()


def put(kernels, *tensors):
    return [kernels.memory.of(torch.as_tensor(each).detach().numpy()) for each in tensors]


def poisoned(kernels, size):
    """An output in which a value that is never written shows."""
    return kernels.memory.of(np.full(size, np.nan))


def assert_holds(actual, expected):
    actual = actual.read() if isinstance(actual, Buffer) else actual
    expected = expected.detach().flatten().numpy()
    np.testing.assert_allclose(actual, expected, rtol=1e-4, atol=2e-5 * max(1, abs(expected).max()))


def score(kernels, z, rule, reference=None, history=None):
    classes = len(z)
    history = torch.zeros(5, classes) if history is None else history
    inputs = put(kernels, z, z if reference is None else reference, history)
    next_history, gradient = poisoned(kernels, 5 * classes), poisoned(kernels, classes)
    report = kernels.memory.report(SCORE_SCALARS + 2 * classes)
    result = kernels.score(*inputs, next_history, gradient, report, rule)
    return result, gradient, next_history.rows(5)


def test_score_matches_a_worked_example(kernels):
    result, gradient, _ = score(kernels, torch.tensor([2.0, 0.0, -1.0]), ScoreRule())
    assert result.entropy == pytest.approx(0.524267, abs=1e-6)
    np.testing.assert_allclose(gradient.read(), [-0.299058, 0.187917, 0.111141], atol=1e-6)


@pytest.mark.parametrize("classes", [2, 10, 1000, 1025])
@pytest.mark.parametrize("scale", [1, 5, 30])
@pytest.mark.parametrize("loss", ["entropy", "weighted", "pseudo_label"])
def test_score_gradient_matches_autograd(kernels, classes, scale, loss):
    z = (scale * draw(classes) - 20).float().double().requires_grad_()
    rule = ScoreRule(2.0, weighted=loss == "weighted", pseudo_label=loss == "pseudo_label")
    result, gradient, _ = score(kernels, z, rule)
    losses = {
        "entropy": entropy(z),
        "weighted": (2 - entropy(z)).exp().detach() * entropy(z),
        "pseudo_label": -z.log_softmax(0)[z.argmax()],
    }
    assert_holds(gradient, torch.autograd.grad(losses[loss], z)[0])
    assert_holds(result.entropy, entropy(z))
    assert_holds(result.probabilities, z.softmax(0))
    assert result.reliable == result.selected == bool(entropy(z) < 2)
    assert result.finite and not result.disagrees


@pytest.mark.parametrize(
    ("entropy_margin", "similarity_margin", "average_reliable", "selected", "averaged"),
    [
        (+1, +1, False, True, True),
        (+1, -1, False, False, False),
        (+1, -1, True, False, True),
        (-1, +1, True, False, False),
    ],
)
def test_score_filters_and_history(
    kernels, entropy_margin, similarity_margin, average_reliable, selected, averaged
):
    z, reference, history = 3 * draw(37), 3 * draw(37, seed=1), draw(5, 37, positive=True)
    p = z.softmax(0)
    rule = ScoreRule(
        entropy_limit=float(entropy(z)) + 1e-3 * entropy_margin,
        similarity_limit=float(torch.cosine_similarity(p, history[0], 0))
        + 1e-3 * similarity_margin,
        average_reliable=average_reliable,
        probabilities_rate=0.25,
        logits_rate=0.2,
        mix_reference=True,
        centring=0.7,
        centre_rate=0.1,
    )
    result, _, rows = score(kernels, z, rule, reference, history)

    assert (result.reliable, result.selected) == (entropy_margin > 0, selected)
    assert result.disagrees and z.argmax() != reference.argmax()
    own, other = p.max(), reference.softmax(0).max()
    mixed = ((own * z + other * reference) / (own + other)).lerp((z + reference) / 2, 0.7)
    mean_logits = 0.8 * history[2] + 0.2 * z
    assert_holds(result.confidence, own)
    assert_holds(result.reference_confidence, other)
    answer = mixed - 0.7 * history[3]
    deviation = torch.layer_norm(mixed - history[3], [37], eps=0) / 37**0.5
    assert_holds(result.logits, answer)
    assert_holds(result.probabilities, answer.softmax(0))
    assert_holds(result.resemblance, deviation @ history[4])
    assert_holds(rows[4], deviation)
    assert_holds(result.concentration, -entropy(mean_logits))
    assert_holds(rows[0], history[0])
    assert_holds(rows[1], 0.75 * history[1] + 0.25 * p if averaged else history[1])
    assert_holds(rows[2], mean_logits)
    assert_holds(rows[3], 0.9 * history[3] + 0.1 * mixed)


@pytest.mark.parametrize("bad", BAD_VALUES)
def test_score_reports_non_finite_logits(kernels, bad):
    good, spoiled = draw(5), draw(5)
    spoiled[3] = bad
    assert not score(kernels, spoiled, ScoreRule(), good)[0].finite
    assert not score(kernels, good, ScoreRule(), spoiled)[0].finite


def layout(kernels, count, statistics=None, stored=None, share=1.0):
    """Norms whose channels lie anywhere in theta, and where: the scales, then the shifts."""
    order = np.random.default_rng(0).permutation(2 * count)
    positions = (kernels.memory.of(at, np.int32) for at in np.split(order, 2))
    channels = Channels(*positions, kernels.memory.of(np.full(count, 1e-3)))
    statistics = some_statistics(count) if statistics is None else statistics
    both = put(kernels, statistics, statistics if stored is None else stored)
    return Norms(channels, *both, share), order


def some_statistics(count, seed=3):
    return torch.stack([draw(count, seed=seed), draw(count, seed=seed + 1, positive=True)])


def fold(theta, statistics, order):
    (scale, shift), (mean, variance) = theta[order].chunk(2), statistics
    scale = scale / (variance + 1e-3).sqrt()
    return torch.cat([scale, shift - mean * scale])[np.argsort(order)]


@pytest.mark.parametrize("count", SIZES)
@pytest.mark.parametrize("share", [0.0, 0.3, 1.0])
def test_fold_and_the_chain_rule_through_it(kernels, count, share):
    statistics, stored = some_statistics(count), some_statistics(count, seed=5)
    norms, order = layout(kernels, count, statistics, stored, share)
    theta, upstream, total = draw(3, 2 * count)
    expected = fold(theta.requires_grad_(), stored.lerp(statistics, share), order)
    affine, result = poisoned(kernels, 2 * count), poisoned(kernels, 2 * count)
    kernels.fold(*put(kernels, theta), norms, affine)
    assert_holds(affine, expected)
    assert kernels.stage(norms, None, NewGradient(*put(kernels, upstream, total), result))
    assert_holds(result, total + torch.autograd.grad(expected, theta, upstream)[0])


@pytest.mark.parametrize("count", SIZES)
def test_stage_pools_the_old_and_new_values(kernels, count):
    old, new = draw(30, count, seed=1), 2 + 3 * draw(10, count, seed=2)
    norms, _ = layout(kernels, count, torch.stack([old.mean(0), old.var(0, correction=0)]))
    (moments,) = put(kernels, torch.stack([new.mean(0), new.square().mean(0)]))
    result = poisoned(kernels, 2 * count)
    assert kernels.stage(norms, NewMoments(moments, 0.25, result), None)
    pooled = torch.cat([old, new])
    assert_holds(result, torch.stack([pooled.mean(0), pooled.var(0, correction=0)]))


@pytest.mark.parametrize(("count", "streamed"), [(3, 9), (700, 700), (700, 300)])
def test_stage_sums_the_spread_of_the_streamed_channels(kernels, count, streamed):
    old, new = draw(30, count, seed=1), 2 + 3 * draw(10, count, seed=2)
    mean, variance = old.mean(0), old.var(0, correction=0)
    norms, _ = layout(kernels, count, torch.stack([mean, variance]))
    norms.channels.epsilon.write(np.where(np.arange(count) == 1, 0, 1e-3))  # one has no statistics
    (moments,) = put(kernels, torch.stack([new.mean(0), new.square().mean(0)]))
    result, spread = poisoned(kernels, 2 * count), Buffer.of([np.nan])
    assert kernels.stage(norms, NewMoments(moments, 0.25, result, streamed, spread), None)
    each = ((new - mean) / (variance + 1e-3).sqrt()).square().mean(0)[:streamed]
    assert spread.read()[0] == pytest.approx(float(each.sum() - each[1]), rel=1e-4)


@pytest.mark.parametrize("bad", BAD_VALUES)
@pytest.mark.parametrize("row", range(4), ids=["mean", "square", "gradient", "its other half"])
def test_stage_reports_one_bad_value_and_then_recovers(kernels, bad, row):
    norms, _ = layout(kernels, 300)
    good = draw(4, 300, positive=True)
    spoiled = good.clone()
    spoiled[row, -1] = abs(bad) if row == 1 else bad
    for values in (spoiled, good):
        moments, gradient, *others = put(kernels, *values.chunk(2), *torch.zeros(3, 600))
        new = NewMoments(moments, 0.25, others[0]), NewGradient(gradient, *others[1:])
        assert kernels.stage(norms, *new) == (values is good)


def test_stage_leaves_a_channel_without_statistics_alone(kernels):
    positions = (kernels.memory.of(at, np.int32) for at in ([0, 2], [1, 3]))
    epsilon, statistics, moments = put(kernels, [0, 1], [0, 0, 1, 1], [4, 4, 21, 21])
    norms, result = (
        Norms(Channels(*positions, epsilon), statistics, statistics),
        poisoned(kernels, 4),
    )
    assert kernels.stage(norms, NewMoments(moments, 0.5, result), None)
    assert result.read().tolist() == [0, 2, 1, 7]


def test_stage_returns_late_channels_to_the_stored_statistics(kernels):
    positions = (kernels.memory.of(at, np.int32) for at in ([0, 2], [1, 3]))
    values = [1, 1], [0, 0, 1, 1], [8, 9, 5, 6], [4, 4, 21, 21]
    epsilon, statistics, stored, moments = put(kernels, *values)
    norms, result = Norms(Channels(*positions, epsilon), statistics, stored), poisoned(kernels, 4)
    assert kernels.stage(norms, NewMoments(moments, 0.5, result, streamed=1), None)
    assert result.read().tolist() == [2, 9, 7, 6]


@pytest.mark.parametrize("size", [*SIZES, 9000])
@pytest.mark.parametrize("largest", [0.3, 1e6])
def test_drift_follows_the_weighted_deviation(kernels, size, largest):
    moments, history = draw(size + 5), draw(4, size, seed=2)
    origin, weights = draw(2, size, seed=1)
    after, report = poisoned(kernels, 4 * size), kernels.memory.report(6)

    def drift():
        inputs = put(kernels, moments, origin, weights, history)
        kernels.drift(*inputs, after, report, DriftRule(largest, 0.5, 0.25, 0.125))
        return Drift.parse(report.read())

    result = drift()
    x = (weights * (moments[:size] - origin))[None].renorm(2, 0, largest**0.5)[0]
    expected = history.lerp(x, torch.tensor([[1], [0.5], [0.25], [0.125]]).double())
    assert_holds(after, expected)
    gaps = torch.stack([x, x - history[0], x - history[2], expected[2], expected[1] - expected[3]])
    assert_holds(np.array(result[1:]), gaps.square().sum(1))
    assert result.finite
    for bad in BAD_VALUES:
        moments[size - 1] = bad
        assert not drift().finite


def update(kernels, state, rule):
    """Runs the kernel, and checks that the affine is that of the new theta."""
    count = state[0].size // 2
    (norms, order), affine = layout(kernels, count), poisoned(kernels, 2 * count)
    kernels.update(*state, rule, norms, affine)
    assert_holds(affine, fold(torch.tensor(state[0].read()), some_statistics(count), order))


@pytest.mark.parametrize("size", [2 * count for count in SIZES])
@pytest.mark.parametrize("nesterov", [False, True])
def test_update_is_sgd_on_the_penalised_loss(kernels, size, nesterov):
    theta, theta0, velocity, total, anchor, group, squares, thetas = draw(8, size)
    fisher, importance = draw(2, size, seed=1, positive=True) / 8
    recovery = Recovery(*put(kernels, group, squares, thetas, importance, anchor))
    rule = UpdateRule(
        size, 0.25, 3.0, *put(kernels, fisher), recovery, True, 2.0, True, 0.1, 0.9, nesterov
    )
    average, values = draw(2, 1000, seed=2)
    rule.group_scale, rule.average = 0.5, Average(*put(kernels, average, values), 0.3)
    state = put(kernels, theta, theta0, velocity, total)
    update(kernels, state, rule)

    stepped = theta.clone().requires_grad_()
    base_loss = 0.25 * total @ stepped + 3 * (fisher * (stepped - theta0) ** 2).sum()
    (base_gradient,) = torch.autograd.grad(base_loss, stepped, retain_graph=True)
    (base_loss + 2 * (importance * (stepped - anchor) ** 2).sum()).backward()
    optimiser = torch.optim.SGD([stepped], lr=0.1, momentum=0.9, nesterov=nesterov)
    optimiser.state[stepped]["momentum_buffer"] = velocity
    optimiser.step()
    assert_holds(state[0], stepped)
    assert_holds(state[2], velocity)
    assert_holds(recovery.square_sum, squares + (0.5 * (group + base_gradient)) ** 2)
    assert_holds(recovery.theta_sum, thetas + theta)
    assert_holds(rule.average.average, average.lerp(values, 0.3))
    assert not state[3].read().any() and not recovery.group_gradient.read().any()


@pytest.mark.parametrize("keep", [0, 1100])
def test_update_folds_and_resets_selectively(kernels, keep):
    theta, theta0, velocity, total, *parts = draw(9, 1500)
    recovery = Recovery(*put(kernels, *parts))
    rule = UpdateRule(1500, recovery=recovery, fold_rate=0.1, fold_scale=0.25, keep=keep)
    state = put(kernels, theta, theta0, velocity, total)
    update(kernels, state, rule)
    np.testing.assert_array_equal(state[0].read(), torch.cat([theta[:keep], theta0[keep:]]).float())
    assert_holds(recovery.fisher, 0.9 * parts[3] + 0.1 * parts[1] / 4)
    assert_holds(recovery.anchor, 0.9 * parts[4] + 0.1 * parts[2] / 4)
    for cleared in (state[2], recovery.square_sum, recovery.theta_sum):
        assert not cleared.read().any()


@pytest.mark.parametrize("nesterov", [False, True])
def test_stiff_penalties_settle_between_their_targets(kernels, nesterov):
    theta, fisher, *others = put(kernels, [5, 5], [1e3, 1e3], *torch.zeros(6, 2))
    recovery = Recovery(*others[:3], *put(kernels, [3e3, 3e3], [1, 1]))
    rule = UpdateRule(2, 0.0, 1.0, fisher, recovery, False, 1.0, True, 0.1, 0.5, nesterov)
    for _ in range(40):
        update(kernels, [theta, *others[3:]], rule)
    assert theta.read() == pytest.approx([0.75, 0.75], abs=1e-4)


def test_update_leaves_frozen_layers_and_overflowing_values_alone(kernels):
    *state, fisher = put(kernels, [1, 2, 3, 4], [0] * 4, [0] * 4, [1] * 4, [0, 1e38, 0, 0])
    update(kernels, state, UpdateRule(3, 1.0, 2000.0, fisher, step=True, lr=0.5))
    assert state[0].read().tolist() == [0.5, 2, 2.5, 4]


@pytest.mark.parametrize("size", [*SIZES, 9000])
def test_perturb_moves_the_adapted_part_by_the_radius(kernels, size):
    (theta, gradient), adapted = draw(2, size), size * 3 // 4
    result = poisoned(kernels, size)
    kernels.perturb(*put(kernels, theta, gradient), adapted, 5.0, result)
    gradient[adapted:] = 0
    assert_holds(result, theta + 5 * gradient / gradient.norm())
    kernels.perturb(*put(kernels, theta, torch.zeros(size)), adapted, 5.0, result)
    assert_holds(result, theta)


@pytest.mark.parametrize("size", SIZES)
@pytest.mark.parametrize("square", [False, True])
def test_blend(kernels, size, square):
    average, values = draw(2, size)
    result, target = put(kernels, average, values)
    kernels.blend(result, target, 0.3, 0.5, square)
    assert_holds(result, average.lerp((values / 2) ** (2 if square else 1), 0.3))
