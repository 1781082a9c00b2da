"""Pretrained backbones under a head that is fitted on a few classes, as users make them."""

from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any

import cv2
import numpy as np

SIDE = 224
MEAN, STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
PIXELS: dict[str, Any] = {"size": SIDE, "mean": MEAN, "std": STD, "crop": 1}  # for `export`
MODELS = {"timm": "timm/resnet18.a1_in1k", "microsoft": "microsoft/resnet-18"}
HELD_OUT_MODELS = {
    "MobileNetV3": "timm/mobilenetv3_large_100.ra_in1k",
    "ViT-tiny": "timm/vit_tiny_patch16_224.augreg_in21k_ft_in1k",
}
ALL_MODELS = MODELS | HELD_OUT_MODELS


def scaling_of(model: Any) -> dict[str, Any]:
    """A timm model names the mean and std of its training. The others here use ImageNet's."""
    config = getattr(model, "pretrained_cfg", PIXELS)
    return {"mean": config["mean"], "std": config["std"]}


def shrink(frame: np.ndarray) -> np.ndarray:
    return cv2.resize(frame, (SIDE, SIDE), interpolation=cv2.INTER_AREA)


def as_input(
    frame: np.ndarray, mean: Sequence[float] = MEAN, std: Sequence[float] = STD
) -> np.ndarray:
    pixels = (shrink(frame)[..., ::-1] / 255 - mean) / std
    return np.ascontiguousarray(pixels.transpose(2, 0, 1)[None], np.float32)


def fitted(name: str, frames: Iterable[np.ndarray], labels: np.ndarray) -> Any:
    """A torch module. `labels` has a class for each frame, or a row of 0 and 1 for each."""
    import timm
    import torch
    import transformers

    torch.manual_seed(0)
    if (source := ALL_MODELS[name]).startswith("timm/"):
        model = timm.create_model(f"hf-hub:{source}", pretrained=True).eval()
        owner, head = model, model.pretrained_cfg["classifier"]
    else:
        model = transformers.ResNetForImageClassification.from_pretrained(source).eval()
        owner, head = model.classifier, "1"
    setattr(owner, head, torch.nn.Identity())
    scaling = scaling_of(model)
    with torch.no_grad():
        outputs = (model(torch.from_numpy(as_input(frame, **scaling))) for frame in frames)
        features = torch.cat([getattr(output, "logits", output) for output in outputs])
    setattr(owner, head, fit_head(features, torch.from_numpy(labels)))
    return model.eval()


def fit_head(features: Any, labels: Any) -> Any:
    """Logistic regression in which every class weighs the same."""
    import torch
    from torch.nn import functional

    classes = labels.shape[1] if labels.ndim == 2 else int(labels.max()) + 1
    head = torch.nn.Linear(features.shape[1], classes)
    optimiser = torch.optim.LBFGS(head.parameters(), max_iter=300, line_search_fn="strong_wolfe")

    def loss() -> torch.Tensor:
        optimiser.zero_grad()
        scores = head(features)
        if labels.ndim == 2:
            total = classes * functional.binary_cross_entropy_with_logits(scores, labels.float())
        else:
            total = functional.cross_entropy(scores, labels, 1 / labels.bincount())
        total = total + 5e-3 * head.weight.square().sum()
        total.backward()
        return total

    optimiser.step(loss)
    return head


def cached_bundle(path: Path, make: Callable[[], Any], **options: Any) -> Path:
    from edge_tta.export import export

    if path.exists():
        return path
    model = make()
    return export(model, path, **(PIXELS | scaling_of(model) | options))
