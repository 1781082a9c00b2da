"""edge-tta inspect"""

import dataclasses
import json
from collections import Counter
from collections.abc import Iterator

from edge_tta.formats.bundle import Bundle
from edge_tta.formats.manifest import Manifest
from edge_tta.methods.papers.eata import FISHER_FRAMES

from . import options, terminal


def inspect(bundle: options.BundlePath, as_json: options.Json = False) -> None:
    """Check a bundle's files, and say what it holds.

    Example: edge-tta inspect resnet18.tta
    """
    manifest = Bundle.read(bundle).manifest
    saved = [tensor for tensor in manifest.graphs["forward"].outputs if tensor.role == "saved"]
    kinds = Counter(site.kind for site in manifest.sites)
    sar_layers = sum(manifest.all_layers or not site.top for site in manifest.sites)
    facts = {
        "source": manifest.source,
        "identity": manifest.identity,
        "task": manifest.task,
        "decoder": manifest.decoder,
        "classes": manifest.classes,
        "outputs": {t.name: {"dtype": t.dtype, "shape": t.shape} for t in manifest.source_outputs},
        "preprocessing": dataclasses.asdict(manifest.preprocessing),
        "norm_layers": kinds,
        "adaptable_values": 2 * manifest.channels,
        "sar_layers": sar_layers if manifest.has_softmax else None,
        "calibration_frames": manifest.calibration_frames,
        "folded_statistics": _folded_statistics(manifest),
        "integer_convolutions": manifest.integer_convolutions,
        "float_convolutions": manifest.float_convolutions,
        "limited_by": manifest.limited_by,
        "bundle_mb": round(sum(file.size for file in manifest.files.values()) / 2**20, 1),
        "saved_activations_mb": round(sum(tensor.nbytes for tensor in saved) / 2**20, 1),
    }
    if as_json:
        sites = [dataclasses.asdict(site) for site in manifest.sites]
        print(json.dumps({**facts, "sites": sites, "labels": manifest.labels}, indent=2))
        return
    of_sar = f"; sar uses {sar_layers} layers" * manifest.has_softmax
    terminal.print_table(
        [
            ("Source", manifest.source),
            ("Identity", manifest.identity),
            *_rows_of_task(manifest),
            ("Input", manifest.preprocessing.describe()),
            ("Norm layers", ", ".join(f"{count} {kind}" for kind, count in kinds.items())),
            ("Adapts", f"{facts['adaptable_values']} values{of_sar}"),
            *_rows_that_apply(manifest),
            ("Size", f"{facts['bundle_mb']} MB on disk"),
            ("Activations", f"{facts['saved_activations_mb']} MB saved for the backward pass"),
        ]
    )


def _folded_statistics(manifest: Manifest) -> str | None:
    if not any(site.kind == "folded" for site in manifest.sites):
        return None
    return "calibration" if manifest.calibration_frames else "first frames"


def _rows_of_task(manifest: Manifest) -> Iterator[tuple[str, str]]:
    yield "Task", manifest.task + f", with the decoder {manifest.decoder}" * bool(manifest.decoder)
    if manifest.labels:
        yield "Classes", f"{manifest.classes}: {'; '.join(manifest.labels[:2])}; ..."
    if manifest.task in ("detect", "raw"):
        outputs = (f"{t.name} {t.dtype} {list(t.shape)}" for t in manifest.source_outputs)
        yield "Outputs", "; ".join(outputs)
    if "tail" in manifest.graphs:
        yield "Tail", "the steps after the last gradient, such as NMS, run on the CPU"


def _rows_that_apply(manifest: Manifest) -> Iterator[tuple[str, str]]:
    if manifest.limited_by:
        operators = ", ".join(manifest.limited_by)
        yield "Limited by", f"{operators}: with no gradient rule, only later layers adapt"
    if source := _folded_statistics(manifest):
        origins = {
            "calibration": f"{manifest.calibration_frames} calibration images",
            "first frames": "each stream's first frames, which must be clean",
        }
        yield "Statistics", f"of the folded layers, from {origins[source]}"
    integer, others = manifest.integer_convolutions, manifest.float_convolutions
    if integer or others:
        yield "In INT8", f"{integer} of the forward pass's {integer + len(others)} convolutions"
        names = [*others[:3], f"{len(others) - 3} more convolutions"] if others[3:] else others
        passes = "the backward pass, for methods that take gradients", "the statistics' samples"
        yield "In float", "; ".join([*names, *passes])
    if manifest.has_softmax and manifest.calibration_frames:
        yield "Fisher", f"from {manifest.calibration_frames} calibration images"
    elif manifest.has_softmax:
        origin = f"each stream's first {FISHER_FRAMES} frames"
        yield "Fisher", f"from {origin} (exported without --calibrate)"
