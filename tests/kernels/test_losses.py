"""The losses of ROID, AdaContrast and replay, in both back ends, against autograd in float64."""

import numpy as np
import pytest
import torch
from test_kernels import BAD_VALUES, assert_holds, draw, poisoned, put
from torch.nn.functional import cross_entropy, normalize

from edge_tta.kernels.losses import RunningMean, Table
from edge_tta.kernels.triton_losses import losses_of
from torch_field import likelihood_ratio, symmetric_cross_entropy

CLASSES = [2, 10, 1500]


def roid_loss(kernels, z, u, weight=1.0):
    outputs = poisoned(kernels, len(z)), poisoned(kernels, len(z)), kernels.memory.report(1)
    view = None if u is None else put(kernels, u)[0]
    losses_of(kernels).likelihood_ratio(*put(kernels, z), view, weight, *outputs)
    return [each.read() for each in outputs]


def table_of(kernels, keys, values, count):
    return Table(*put(kernels, keys, values), poisoned(kernels, len(keys)), count)


def test_roids_losses_match_the_worked_examples(kernels):
    dz, _, loss = roid_loss(kernels, [2.0, 0, -1], None)
    assert [*loss, *dz] == pytest.approx([-1.057980, -1.228573, 0.862429, 0.366145], abs=1e-5)
    clipped, _, value = roid_loss(kernels, [6.0, 0, -1], None)
    assert [*value, *clipped] == pytest.approx([-4.528, -0.017742, 0.012304, 0.005438], abs=1e-5)
    both, du, total = roid_loss(kernels, [2.0, 0, -1], [0.0, 1, 0])
    assert total - loss == pytest.approx([1.697577], abs=1e-5)
    assert both - dz == pytest.approx([0.364105, -0.281538, -0.082567], abs=1e-5)
    assert du == pytest.approx([-0.505409, 0.292012, 0.213396], abs=1e-5)


@pytest.mark.parametrize("scale", [1, 5, 30])
@pytest.mark.parametrize("classes", CLASSES)
def test_roids_losses_match_autograd(classes, scale, kernels):
    z, u = ((scale * draw(classes, seed=seed)).requires_grad_() for seed in (0, 1))
    loss = 2.5 * (likelihood_ratio(z) + symmetric_cross_entropy(z, u))
    expected = *torch.autograd.grad(loss, [z, u]), loss
    for actual, wanted in zip(roid_loss(kernels, z, u, 2.5), expected, strict=True):
        assert_holds(actual, wanted)


@pytest.mark.parametrize("classes", CLASSES)
def test_appraise_gives_diversity_and_the_papers_prior_correction(classes, kernels):
    z, history = 3 * draw(classes) - 7, draw(3, classes, seed=1).softmax(1)
    moved, report = poisoned(kernels, 3 * classes), kernels.memory.report(1 + 2 * classes)
    result = losses_of(kernels).appraise(*put(kernels, z, history), moved, report, 0.25, 1 / 64)
    p = z.softmax(0)
    prior = history[2].lerp(p, 1 / 64)
    smoothing = max(1 / 64, 1 / classes) / prior.max()
    answer = classes * (z - z.mean()) * (prior + smoothing) / (1 + smoothing * classes)
    cosine = torch.cosine_similarity(p, history[0], 0).item()
    assert result.diversity == pytest.approx(1 - cosine, abs=1e-5)
    assert_holds(result.logits, answer)
    assert_holds(result.probabilities, answer.softmax(0))
    assert_holds(moved, torch.stack([history[0], history[1].lerp(p, 0.25), prior]))


@pytest.mark.parametrize("diverse", [False, True])
@pytest.mark.parametrize("classes", CLASSES)
def test_cross_entropy_and_diversity_match_autograd(classes, diverse, kernels):
    z, mean = (4 * draw(classes)).requires_grad_(), draw(classes, seed=1).softmax(0)
    running = RunningMean(*put(kernels, mean), poisoned(kernels, classes), 0.01)
    gradient, report = poisoned(kernels, classes), kernels.memory.report(1)
    arguments = classes - 1, 0.7, running if diverse else None, gradient, report
    losses_of(kernels).cross_entropy(*put(kernels, z), *arguments)
    loss = 0.7 * cross_entropy(z, torch.tensor(classes - 1))
    moved = mean.lerp(z.softmax(0), 0.01)
    diversity = diverse * (moved * (moved + 1e-8).log()).sum()
    assert_holds(report, loss + diversity)
    # The frame is 0.01 of the running mean, and its gradient is that of a whole frame.
    assert_holds(gradient, *torch.autograd.grad(loss + diversity / 0.01, z))
    if diverse:
        assert_holds(running.next_mean, moved)


@pytest.mark.parametrize(("width", "count"), [(3, 0), (3, 5), (300, 37), (513, 16)])
def test_contrast_matches_autograd(width, count, kernels):
    feature, key = (3 * draw(width, positive=True)).requires_grad_(), draw(width, seed=1).abs()
    keys, labels = normalize(draw(40, width, seed=2).abs()), torch.arange(40) % 3
    gradient, report = poisoned(kernels, width), kernels.memory.report(1)
    queue = table_of(kernels, keys, labels, count)
    losses_of(kernels).contrast(*put(kernels, feature, key), 1, queue, gradient, report)
    candidates = torch.cat([normalize(key[None]), keys[:count][labels[:count] != 1]])
    loss = cross_entropy(candidates @ normalize(feature, dim=0) / 0.07, torch.tensor(0))
    assert_holds(report, loss)
    assert_holds(gradient, *torch.autograd.grad(loss, feature))


def test_a_feature_of_zeros_gets_no_gradient(kernels):
    queue, gradient = table_of(kernels, torch.eye(4), torch.arange(4), 4), poisoned(kernels, 4)
    inputs = put(kernels, torch.zeros(4), torch.ones(4))
    losses_of(kernels).contrast(*inputs, 0, queue, gradient, kernels.memory.report(1))
    assert not gradient.read().any()


@pytest.mark.parametrize(("classes", "count"), [(7, 0), (7, 4), (1500, 60), (300, 1040)])
def test_the_ten_nearest_rows_vote(classes, count, kernels):
    rows = max(count, 60)
    keys, votes = normalize(draw(rows, 20)), draw(rows, classes, seed=1).softmax(1)
    keys[5:17] = keys[4]  # equals, of which the first count
    bank, logits = table_of(kernels, keys, votes, count), draw(classes, seed=2)
    for feature in (keys[4], 5 * keys[count - 1]):
        similarities = (keys[:count] * feature).sum(1)
        nearest = similarities.argsort(descending=True, stable=True)[:10]
        inputs = put(kernels, feature, logits)
        label = losses_of(kernels).vote(*inputs, bank, kernels.memory.report(1))
        assert label == (votes[nearest].mean(0) if count else logits).argmax()


@pytest.mark.parametrize("classes", [2, 700])
def test_remember_fills_one_row(classes, kernels):
    feature, logits, losses = 9 * draw(300), 5 * draw(classes) - 90, losses_of(kernels)
    bank = table_of(kernels, torch.ones(3, 300), torch.ones(3, classes), 0)
    queue = table_of(kernels, torch.ones(3, 300), torch.ones(3), 0)
    losses.remember(*put(kernels, feature, logits), bank, 1)
    losses.remember(*put(kernels, feature), 0, queue, 1)
    for table, value in ((bank, logits.softmax(0)), (queue, torch.zeros(1))):
        for buffer, row in ((table.keys, feature / feature.norm()), (table.values, value)):
            assert_holds(buffer, torch.stack([torch.ones_like(row), row, torch.ones_like(row)]))


@pytest.mark.parametrize("bad", BAD_VALUES)
def test_bad_values_are_never_remembered_and_give_a_label_in_range(bad, kernels):
    losses, report = losses_of(kernels), kernels.memory.report(1)
    bank = table_of(kernels, torch.eye(3), torch.eye(3), 3)
    (spoiled,) = put(kernels, np.array([1, bad, 2]))
    for count in (0, 3):
        assert losses.vote(spoiled, spoiled, bank._replace(used=count), report) in range(3)
    losses.remember(spoiled, spoiled, bank, 2)
    assert bank.keys.read().tolist() == bank.values.read().tolist() == [1, 0, 0, 0, 1, 0, 0, 0, 0]
