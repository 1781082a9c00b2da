"""Pretrained models by name, each with its own preprocessing and labels."""

from __future__ import annotations

import dataclasses
import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

from edge_tta.errors import EdgeTTAError, first_line, missing_extra
from edge_tta.preprocessing import Preprocessing
from edge_tta.tasks.decoders import DECODERS

from .image_processors import measure_preprocessing
from .stated import Stated

# Others share DETR's outputs, but score with sigmoids and have no class for "no object".
_DECODED_AS_DETR = "DetrForObjectDetection", "TableTransformerForObjectDetection"


@dataclass(frozen=True)
class Pretrained:
    module: torch.nn.Module
    preprocessing: Preprocessing
    labels: Sequence[str] | None
    said: Stated = dataclasses.field(default_factory=Stated)  # of its task

    @property
    def stated(self) -> Stated:
        fields = dataclasses.asdict(self.preprocessing)
        return dataclasses.replace(self.said, fields=fields, labels=self.labels)


def fetch(hub: str, name: str, raw: bool = False) -> Pretrained:
    """`raw` takes a model as it was saved, whatever it does."""
    try:
        return _LOADERS[hub](name, raw)
    except EdgeTTAError:
        raise
    except ImportError as error:
        raise missing_extra("torch", f"Exporting {hub}:{name}", error) from error
    except Exception as error:  # each hub's client has its own exceptions
        raise EdgeTTAError(
            f"Cannot load {hub}:{name}: {first_line(error)}. "
            "Check the name, and that the hub can be reached. Any model but an image classifier "
            "or DETR needs --task raw."
        ) from error


def _task(problem_type: str | None, classes: int) -> Stated:
    """Such a model's logits look like any others, so only its config shows it."""
    if problem_type == "multi_label_classification" and classes > 1:
        return Stated(task="multilabel", kind="multi-label")
    return Stated(task="raw", kind="regression") if problem_type == "regression" else Stated()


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


def _timm(name: str, raw: bool) -> Pretrained:
    import timm

    module = timm.create_model(
        f"hf-hub:{name}" if "/" in name and ":" not in name else name, pretrained=True
    )
    task = _task(_timm_problem_type(module.pretrained_cfg), module.num_classes)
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
    return Pretrained(module, preprocessing, labels, task)


def _hugging_face(name: str, raw: bool) -> Pretrained:
    import transformers

    if name.startswith("timm/"):
        return _timm(name, raw)
    config = transformers.AutoConfig.from_pretrained(name)
    saved_as, *_ = config.architectures or ["AutoModel"]
    is_detr = saved_as in _DECODED_AS_DETR
    kind = getattr(transformers, saved_as if raw or is_detr else "AutoModelForImageClassification")
    module = kind.from_pretrained(name)
    labels = [config.id2label[index] for index in range(config.num_labels)]
    task = _task(getattr(config, "problem_type", None), config.num_labels)
    processor = transformers.AutoImageProcessor.from_pretrained(name)
    if not is_detr:
        return Pretrained(module, measure_preprocessing(processor), labels, task)
    colours = {"mean": tuple(processor.image_mean), "std": tuple(processor.image_std)}
    preprocessing = Preprocessing(**{**DECODERS["detr"].preprocessing, **colours})
    task = Stated(task="detect", kind="DETR", decoders=("detr",))
    return Pretrained(module, preprocessing, labels, task)


def _torchvision(name: str, raw: bool) -> Pretrained:
    from torchvision import models

    architecture, _, version = name.partition(".")
    weights = models.get_model_weights(architecture)[version or "DEFAULT"]
    transform = weights.transforms()
    segments = raw and not hasattr(transform, "crop_size")  # and so needs the whole frame
    side = (transform.resize_size if segments else transform.crop_size)[0]
    preprocessing = Preprocessing(
        side,
        side,
        tuple(transform.mean),
        tuple(transform.std),
        crop=min(side / transform.resize_size[0], 1.0),
        stretch=segments,
        interpolation=transform.interpolation.value,
    )
    module = models.get_model(architecture, weights=weights)
    return Pretrained(module, preprocessing, weights.meta["categories"])


_LOADERS: dict[str, Callable[[str, bool], Pretrained]] = {
    "timm": _timm,
    "hf": _hugging_face,
    "torchvision": _torchvision,
}
