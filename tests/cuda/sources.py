"""ONNX files of the check's models, with random weights. They are kept between runs."""

import hashlib
import os
from importlib import metadata
from pathlib import Path

from rows import INTEGER, WITH_CPU_NODE, WITH_TAIL, YOLOX, Export, Model
from stacks import BUILD, HERE

NEWEST_LEGACY_OPSET = 20


def is_at_hand(model: Model) -> bool:
    """YOLOX is the real file, from the test data that is not ours to ship."""
    from support import DATA

    return model != YOLOX or DATA.is_dir()


def source_and_settings(export: Export, folder: Path) -> tuple[Path, dict]:
    import detectors
    from support import DATA

    model = export.model
    if model == YOLOX:
        return DATA / "onnx" / f"{model.name}.onnx", {"decoder": model.decoder}
    if model == WITH_TAIL:
        path = detectors.model(folder / "source.onnx", model.name, size=(model.side,) * 2)
        return path, {"decoder": model.decoder, "labels": detectors.LABELS}
    if model == INTEGER:
        import deployed

        floats = deployed.to_onnx(deployed.residual_net(), folder / "floats.onnx")
        return deployed.quantise(floats, folder / "source.onnx"), {"mean": (0.0,), "std": (1.0,)}
    return source_file(export), {"mean": (0.0,), "std": (1.0,)}


def source_file(export: Export) -> Path:
    model = export.model
    recipes = Path(__file__), HERE.parents[1] / "benchmarks" / "families.py"
    versions = [metadata.version(name) for name in ("torch", "timm", "onnxscript")]
    recipe = model.side, model.depth, export.folded, versions, [*map(Path.read_text, recipes)]
    digest = hashlib.sha256(repr(recipe).encode()).hexdigest()[:8]
    path = BUILD / "models" / f"{model.name}-{export.opset}-{digest}.onnx"
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        unfinished = path.with_name(f"{os.getpid()}.onnx")
        _write(export, unfinished)
        unfinished.replace(path)
    return path


def _write(export: Export, path: Path) -> None:
    import torch  # only when a file is missing, since it takes seconds

    torch.set_num_threads(1)
    if export.opset > NEWEST_LEGACY_OPSET:
        options = {"dynamo": True, "optimize": export.folded, "external_data": False}
    else:
        options = {"dynamo": False, "do_constant_folding": export.folded}
    module, image = _module(export.model), torch.rand(1, 3, export.model.side, export.model.side)
    torch.onnx.export(module, (image,), path, opset_version=export.opset, verbose=False, **options)


def _module(model: Model):
    import timm
    import torch
    from torch import nn

    if model.is_family:
        import families

        return families.build(model.name)

    class Atan(nn.Module):
        """The CUDA provider has no kernel for it."""

        def forward(self, image):
            return image.atan()

    torch.manual_seed(0)
    if model == WITH_CPU_NODE:
        block = nn.Conv2d(3, 8, 3), nn.BatchNorm2d(8), nn.ReLU()
        head = nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(8, 10)
        module = nn.Sequential(Atan(), *block, *head)
    elif model.name.startswith("vit"):
        module = timm.create_model(model.name, img_size=model.side, depth=model.depth or 12)
    else:
        module = timm.create_model(model.name)
    # Neutral norm layers could be optimised away, and unscaled activations overflow float16.
    norms = [m for m in module.modules() if isinstance(m, nn.BatchNorm2d | nn.LayerNorm)]
    with torch.no_grad():
        for norm in norms:
            nn.init.uniform_(norm.weight, 0.5, 1)
            nn.init.normal_(norm.bias, std=0.2)
        if batch_norms := [norm for norm in norms if isinstance(norm, nn.BatchNorm2d)]:
            torch.optim.swa_utils.update_bn([torch.rand(4, 3, 64, 64)], module)
        for norm in batch_norms:
            norm.running_var += 0.1
    return module.eval()
