"""Export each model family through both PyTorch exporters, and check it against autograd.

    python benchmarks/families.py [FAMILY ...]

Weights are random. Errors are shares of the largest value, and the median over five frames: now and
then an activation lies within rounding of a ReLU's kink, where either slope is right.
"""

import argparse
import logging
import sys
import tempfile
import warnings
from pathlib import Path

import cv2
import numpy as np
import timm
import torch
import torchvision
from torch import nn

import edge_tta
from edge_tta.export import export
from edge_tta.formats.bundle import Bundle
from edge_tta.kernels import Buffer, NewGradient
from machine import describe_machine

SIDE, CLASSES, TOLERANCE = 64, 10, 1e-3
FAMILIES = {
    "MobileNetV2": "timm:mobilenetv2_050",
    "MobileNetV3": "timm:mobilenetv3_small_050",
    "MobileNetV4": "timm:mobilenetv4_conv_small_050",
    "MobileNetV4-Hybrid": "timm:mobilenetv4_hybrid_medium",
    "EfficientNet": "timm:tf_efficientnet_b0",
    "ConvNeXt": "timm:convnext_atto",
    "ConvNeXtV2": "timm:convnextv2_atto",
    "RegNet": "timm:regnety_002",
    "DenseNet": "timm:densenet121",
    "ShuffleNet": "torchvision:shufflenet_v2_x0_5",
    "SqueezeNet": "torchvision:squeezenet1_1",
    "DeiT": "timm:deit_tiny_distilled_patch16_224",
    "Swin": "timm:swin_tiny_patch4_window7_224",
}
EXPORTERS = {
    "legacy": {"dynamo": False, "do_constant_folding": False},
    "dynamo": {"dynamo": True, "optimize": False, "verbose": False},
}
NORMS = (nn.BatchNorm2d, nn.LayerNorm, nn.GroupNorm)
FRAMES = [
    cv2.resize(cells, (SIDE, SIDE))
    + np.random.default_rng(0).integers(0, 56, (SIDE, SIDE, 3), "u1")
    for cells in np.random.default_rng(1).integers(0, 200, (5, 4, 4, 3), np.uint8)
]
IMAGES = torch.from_numpy(np.stack(FRAMES)[..., ::-1].copy()).permute(0, 3, 1, 2) / 255


def build(family: str) -> nn.Module:
    """With norm layers that aren't neutral, and activations at a trained model's scale."""
    torch.manual_seed(0)
    library, _, name = FAMILIES[family].partition(":")
    if library == "torchvision":
        module = torchvision.models.get_model(name, num_classes=CLASSES)
    else:
        size = {"img_size": SIDE} if family in ("DeiT", "Swin") else {}
        module = timm.create_model(name, num_classes=CLASSES, **size)
    with torch.no_grad():
        for name, parameter in module.named_parameters():
            if name.endswith(("gamma", "grn.weight")):  # which start at 0, and so hide a branch
                parameter.fill_(0.3)
        for layer in module.modules():
            if isinstance(layer, NORMS):
                layer.momentum = 1.0
                layer.weight.uniform_(0.5, 1.0)
                layer.bias.uniform_(-0.3, 0.3)
        module.train()(IMAGES)
        for layer in module.modules():
            if isinstance(layer, nn.BatchNorm2d):
                layer.running_var += 0.1  # a channel that hardly varies would magnify rounding
    return module.eval()


def autograd(module: nn.Module, image: torch.Tensor, seed: np.ndarray) -> list[np.ndarray]:
    """The logits, and the gradient of seed . logits for the scale and shift of every site."""
    theta = []

    def note_norm(layer, *_):
        theta.extend([layer.weight, layer.bias])

    def add_site(layer, _, output):
        scale, shift = (
            torch.full((layer.out_channels, 1, 1), v, requires_grad=True) for v in (1.0, 0.0)
        )
        theta.extend([scale, shift])
        return output * scale + shift

    norms = [layer for layer in module.modules() if isinstance(layer, NORMS)]
    *convs, _ = (layer for layer in module.modules() if isinstance(layer, nn.Conv2d))
    hooks = [
        layer.register_forward_hook(note_norm if norms else add_site) for layer in norms or convs
    ]
    logits = module(image[None])[0]
    for hook in hooks:
        hook.remove()
    gradients = torch.autograd.grad(logits @ torch.from_numpy(seed), theta)
    return [logits.detach().numpy(), torch.cat([each.flatten() for each in gradients]).numpy()]


def ours(model: edge_tta.Model, frame: np.ndarray, seed: np.ndarray) -> list[np.ndarray]:
    source, workspace = model.source, model.engine.borrow()
    workspace.show(frame)
    logits, gradient = workspace.forward(source.affine).read(), source.zeros()
    of_affine = workspace.backward(Buffer.of(seed))
    source.kernels.stage(source.norms, None, NewGradient(of_affine, gradient, gradient))
    model.engine.give_back(workspace)
    return [logits, gradient.read()]


def check(module: nn.Module, exporter: str, folder: Path) -> tuple[int, float, float]:
    """The number of sites, and the errors of the logits and of the gradient."""
    path = folder / "model.onnx"
    torch.onnx.export(module, (IMAGES[:1],), path, **EXPORTERS[exporter])
    bundle = export(path, folder / "model.tta", mean=(0,), std=(1,), crop=1)
    model, seed = (
        edge_tta.load(bundle, "cpu", threads=1),
        np.linspace(-1, 1, CLASSES, dtype=np.float32),
    )
    errors = [
        [
            np.abs(actual - expected).max() / np.abs(expected).max()
            for actual, expected in zip(
                ours(model, frame, seed), autograd(module, image, seed), strict=True
            )
        ]
        for frame, image in zip(FRAMES, IMAGES, strict=True)
    ]
    return len(Bundle.read(bundle).manifest.sites), *np.median(errors, axis=0)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("families", nargs="*", metavar="FAMILY", help=", ".join(FAMILIES))
    families = parser.parse_args().families or FAMILIES
    if unknown := set(families) - set(FAMILIES):
        parser.error(f"unknown families: {', '.join(sorted(unknown))}")
    logging.disable(logging.WARNING)
    warnings.simplefilter("ignore")
    print(describe_machine("torch", "onnxruntime"))
    print("| Family | Model | Sites | Gradient error, legacy | Gradient error, dynamo |")
    print("|---|---|---|---|---|")
    failed = []
    for family in families:
        module = build(family)
        with tempfile.TemporaryDirectory() as folder:
            results = [check(module, exporter, Path(folder)) for exporter in EXPORTERS]
        cells = " | ".join(f"{gradient:.0e}" for _, _, gradient in results)
        name = FAMILIES[family].partition(":")[2]
        print(f"| {family} | `{name}` | {results[0][0]} | {cells} |", flush=True)
        if not all(error < TOLERANCE for _, *errors in results for error in errors):
            failed.append(family)
    if failed:
        sys.exit(f"Logits or gradients are off by {TOLERANCE} or more: {', '.join(failed)}")


if __name__ == "__main__":
    main()
