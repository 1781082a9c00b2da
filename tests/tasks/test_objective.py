"""The objective that rehearsal minimises, against its definition in PyTorch."""

import numpy as np
import pytest
import torch

import detectors
from edge_tta.formats.bundle import Bundle
from edge_tta.tasks import TASKS
from edge_tta.tasks.objective import TINY


def tables(count, manifest, seed):
    """YOLOv5's rows: a box in pixels, then probabilities of every size."""
    random, shape = np.random.default_rng(seed), (count, *manifest.outputs[0].shape)
    values = 1 / (1 + np.exp(random.normal(3, 3, shape)))
    values[..., :4] = random.uniform(2, 90, values[..., :4].shape)
    return values.astype(np.float32)


@pytest.mark.parametrize("seed", range(3))
def test_a_detectors_loss_and_gradient_match_autograd(seed):
    manifest = Bundle.read(detectors.bundle("yolov5")).manifest
    examples, (outputs, good) = tables(3, manifest, seed), tables(2, manifest, seed + 10)
    objective = TASKS["detect"].objective(manifest, [each.ravel() for each in examples])

    def kinds(table):
        scores = table[..., 4:]
        return table[..., :4], torch.log(scores + TINY) - torch.log(1 - scores + TINY)

    ours = torch.tensor(outputs, dtype=torch.float64, requires_grad=True)
    rows = torch.from_numpy(np.maximum(outputs, good)[..., 4:5] + TINY)
    triples = zip(*map(kinds, (ours, *map(torch.from_numpy, (good, examples)))), strict=True)
    weights = (1 + rows / rows.mean()) / 2
    loss = sum((weights * (a - b) ** 2).mean() / c.var(correction=0) for a, b, c in triples) / 2
    loss.backward()
    flat = outputs.ravel(), good.ravel()
    assert objective.loss(*flat) == pytest.approx(loss.item(), rel=1e-3)
    np.testing.assert_allclose(objective.gradient(*flat), ours.grad.ravel(), rtol=5e-3, atol=1e-7)


@pytest.mark.parametrize("kind", ["yolox", "yolov8", "nms", "detr", "multilabel", "raw"])
def test_a_small_step_down_the_gradient_lowers_the_loss(kind):
    manifest, random = Bundle.read(detectors.bundle(kind)).manifest, np.random.default_rng(0)
    size = sum(part.size for part in manifest.outputs)
    outputs, good, *examples = random.uniform(0.05, 0.95, (5, size)).astype(np.float32)
    objective = TASKS[manifest.task].objective(manifest, examples)
    gradient = objective.gradient(outputs, good)
    nearer = outputs - 0.01 * gradient / np.abs(gradient).max()
    assert 0 == objective.loss(good, good) < objective.loss(nearer, good)
    assert objective.loss(nearer, good) < objective.loss(outputs, good)
