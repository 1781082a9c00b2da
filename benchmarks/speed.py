"""Time and peak memory of a learning step, beside frozen ONNX Runtime and PyTorch.

    python benchmarks/speed.py [--models resnet50 ...] [--memory 370 360] [--json FILE]

Weights are random, which changes neither time nor memory. Every frame learns: SAR's entropy filter
is opened, and updates are counted, so that an idle loop can't look fast.
"""

import argparse
import json
import math
import statistics
import tempfile
from pathlib import Path

import numpy as np
from rich.console import Console
from rich.table import Table

from contenders import LR
from machine import describe_machine
from turns import SIDE, Entry, started, write_frozen

MODELS = ["resnet18", "resnet50", "mobilenetv3_large_100", "vit_base_patch16_224"]
PIXELS = {"mean": (0, 0, 0), "std": (1, 1, 1)}
FROZEN = "frozen ORT"
FRAMES, WARM_UP, FEWEST_FRAMES = 4, 2, 2
RIVALS = {
    "PyTorch Tent": {"method": "tent"},
    "PyTorch Tent, channels-last": {"method": "tent", "channels_last": True},
    "PyTorch Tent, channels-last, compiled": {
        "method": "tent",
        "channels_last": True,
        "compiled": True,
    },
    "PyTorch SAR": {"method": "sar"},
}


def prepare(name: str, folder: Path, limits: list[int]) -> dict[str, Entry]:
    """Files that are in `folder` already are kept."""
    frozen = folder / f"{name}.onnx"
    bundles = {limit: folder / f"{name}-{limit or 'fastest'}.tta" for limit in [None, *limits]}
    if not all(path.exists() for path in (frozen, *bundles.values())):
        import timm

        from edge_tta.export import export

        module = timm.create_model(name).eval()
        if not frozen.exists():
            write_frozen(module, frozen)
        for limit, path in bundles.items():
            if not path.exists():
                export(module, path, all_layers=True, crop=1, memory=limit, **PIXELS)

    def ours(method: str, limit: int | None = None, **options: object) -> Entry:
        options |= {"window": 1, "lr": LR}
        return "ours", {"path": bundles[limit], "method": method, "options": options}

    return {
        FROZEN: ("frozen", {"path": frozen, **PIXELS}),
        "edge-tta tent": ours("tent"),
        "edge-tta sar": ours("sar", entropy_limit=20.0, reset="none"),
        **{f"edge-tta tent, --memory {limit}": ours("tent", limit) for limit in limits},
    }


def measure(entries: dict[str, Entry], frames: Path, rounds: int, seconds: float) -> dict:
    times, last = {name: [] for name in entries}, {}
    with started(entries, frames) as contenders:
        for contender in contenders.values():
            contender.send(frames, range(WARM_UP))
        for contender in contenders.values():
            contender.receive()
        pace = {name: each.turn(frames, [0])["ms"][0] for name, each in contenders.items()}
        counts = {n: max(math.ceil(1000 * seconds / ms), FEWEST_FRAMES) for n, ms in pace.items()}
        for _ in range(rounds):
            for name, contender in contenders.items():
                last[name] = contender.turn(frames, (n % FRAMES for n in range(counts[name])))
                times[name].append(statistics.median(last[name]["ms"]))
    for name, reply in last.items():
        if entries[name][0] == "ours":
            expected = WARM_UP + 1 + rounds * counts[name]
            assert reply["counters"]["updates"] == expected, "every frame must learn"
    return {
        name: {
            "ms": statistics.median(times[name]),
            "x_frozen": float(np.median(np.divide(times[name], times[FROZEN]))),
            "mb": last[name]["mb"],
            "mb_x_frozen": last[name]["mb"] / last[FROZEN]["mb"],
        }
        for name in entries
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", nargs="+", default=MODELS, help="timm architectures")
    parser.add_argument("--memory", nargs="+", type=int, default=[], help="export limits, in MB")
    parser.add_argument("--rivals", nargs="*", default=list(RIVALS), choices=RIVALS)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--seconds", type=float, default=0.8, help="for each contender and round")
    parser.add_argument("--work", type=Path, help="keep the exported models here, and reuse them")
    parser.add_argument("--json", type=Path, help="also write the figures here")
    args = parser.parse_args()

    machine, results = describe_machine("onnxruntime", "torch"), {}
    with tempfile.TemporaryDirectory() as temporary:
        folder, frames = args.work or Path(temporary), Path(temporary, "frames.npy")
        folder.mkdir(exist_ok=True)
        np.save(frames, np.random.default_rng(0).integers(0, 256, (FRAMES, SIDE, SIDE, 3), "uint8"))
        for name in args.models:
            entries = prepare(name, folder, args.memory)
            entries |= {each: ("pytorch", {"name": name, **RIVALS[each]}) for each in args.rivals}
            results[name] = measure(entries, frames, args.rounds, args.seconds)

    table = Table("model", "contender", "ms", "x frozen", "peak MB", "x frozen", caption=machine)
    for name, rows in results.items():
        for contender, row in rows.items():
            cells = map(format, row.values(), (".1f", ".2f", ".0f", ".2f"))
            table.add_row(name, contender, *cells)
        table.add_section()
    Console(width=120).print(table)
    if args.json:
        args.json.write_text(json.dumps({"machine": machine, "results": results}, indent=2))


if __name__ == "__main__":
    main()
