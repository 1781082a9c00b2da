"""Pretrained models by name, each with its own preprocessing and labels."""

from __future__ import annotations

import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

from edge_tta.errors import EdgeTTAError, first_line, missing_extra
from edge_tta.preprocessing import Preprocessing

from .image_processors import measure_preprocessing


@dataclass(frozen=True)
class Pretrained:
    module: torch.nn.Module
    preprocessing: Preprocessing
    labels: Sequence[str] | None


def fetch(hub: str, name: str) -> Pretrained:
    try:
        return _LOADERS[hub](name)
    except EdgeTTAError:
        raise
    except ImportError as error:
        raise missing_extra("torch", f"Exporting {hub}:{name}", error) from error
    except Exception as error:  # each hub's client has its own exceptions
        raise EdgeTTAError(
            f"Cannot load {hub}:{name}: {first_line(error)}. "
            "Check the name, that it is an image classifier, and that the hub can be reached."
        ) from error


def _check_task(name: str, problem_type: str | None, classes: int) -> None:
    """Such a model's logits look like any others, so only its config shows it."""
    if problem_type == "regression" or (
        problem_type == "multi_label_classification" and classes > 1
    ):
        task = "regression" if problem_type == "regression" else "multi-label"
        raise EdgeTTAError(
            f"The config of {name} says that it is a {task} model, which a softmax would answer "
            "wrongly. edge-tta adapts classifiers that pick one class: export one of those."
        )


def _timm_problem_type(origin: dict[str, Any]) -> str | None:
    """transformers writes one when it fine-tunes a timm model, and timm drops it on loading."""
    import huggingface_hub

    if origin.get("source") == "hf-hub":
        repository, _, revision = origin["hf_hub_id"].partition("@")
        path = huggingface_hub.hf_hub_download(repository, "config.json", revision=revision or None)
    elif origin.get("source") == "local-dir":
        path = f"{origin['file']}/config.json"
    else:
        return None
    return json.loads(Path(path).read_bytes()).get("problem_type")


def _timm(name: str) -> Pretrained:
    import timm

    module = timm.create_model(
        f"hf-hub:{name}" if "/" in name and ":" not in name else name, pretrained=True
    )
    _check_task(name, _timm_problem_type(module.pretrained_cfg), module.num_classes)
    config = timm.data.resolve_model_data_config(module)
    _, height, width = config["input_size"]
    mean_colour = tuple(round(255 * value) for value in config["mean"])
    preprocessing = Preprocessing(
        height,
        width,
        tuple(config["mean"]),
        tuple(config["std"]),
        crop=min(config["crop_pct"], 1.0),
        stretch=config["crop_mode"] == "squash",
        interpolation="bilinear" if config["interpolation"] == "bilinear" else "bicubic",
        pad=(mean_colour * 3)[:3] if config["crop_mode"] == "border" else None,
    )
    labels = module.pretrained_cfg.get("label_names")
    if labels is None and (subset := timm.data.infer_imagenet_subset(module)):
        info = timm.data.ImageNetInfo(subset)
        labels = [info.index_to_description(index) for index in range(info.num_classes())]
    return Pretrained(module, preprocessing, labels)


def _hugging_face(name: str) -> Pretrained:
    import transformers

    if name.startswith("timm/"):
        return _timm(name)
    module = transformers.AutoModelForImageClassification.from_pretrained(name)
    _check_task(name, module.config.problem_type, module.config.num_labels)
    processor = transformers.AutoImageProcessor.from_pretrained(name)
    labels = [module.config.id2label[index] for index in range(module.config.num_labels)]
    return Pretrained(module, measure_preprocessing(processor), labels)


def _torchvision(name: str) -> Pretrained:
    from torchvision import models

    architecture, _, version = name.partition(".")
    weights = models.get_model_weights(architecture)[version or "DEFAULT"]
    transform = weights.transforms()
    side = transform.crop_size[0]
    preprocessing = Preprocessing(
        side,
        side,
        tuple(transform.mean),
        tuple(transform.std),
        crop=min(side / transform.resize_size[0], 1.0),
        interpolation=transform.interpolation.value,
    )
    module = models.get_model(architecture, weights=weights)
    return Pretrained(module, preprocessing, weights.meta["categories"])


_LOADERS: dict[str, Callable[[str], Pretrained]] = {
    "timm": _timm,
    "hf": _hugging_face,
    "torchvision": _torchvision,
}
