"""Time and peak memory of a learning step, beside frozen ONNX Runtime and PyTorch.

    python benchmarks/speed.py [--models resnet50 ...] [--memory 370 360]

The method is Tent. Weights are random, which changes neither time nor memory. Updates are counted,
so that an idle loop can't look fast. The compiled rival takes minutes to build for each model.
"""

import argparse
import math
import statistics
import tempfile
from pathlib import Path

import numpy as np

from contenders import LR
from tables import table
from turns import SIDE, Entry, started, write_frozen

MODELS = ["resnet18", "resnet50", "mobilenetv3_large_100", "vit_base_patch16_224"]
PIXELS = {"mean": (0, 0, 0), "std": (1, 1, 1)}
FROZEN = "Frozen"
FRAMES, WARM_UP, FEWEST_FRAMES = 4, 2, 2
RIVALS = {
    "eager": {},
    "channels-last": {"channels_last": True},
    "compiled": {"channels_last": True, "compiled": True},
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

    def ours(limit: int | None = None) -> Entry:
        return "ours", {
            "path": bundles[limit],
            "method": "tent",
            "options": {"window": 1, "lr": LR},
        }

    return {
        FROZEN: ("frozen", {"path": frozen, **PIXELS}),
        "edge-tta": ours(),
        **{f"`--memory {limit}`": ours(limit) for limit in limits},
    }


def measure(entries: dict[str, Entry], frames: Path, rounds: int, seconds: float) -> list[str]:
    """A cell for each contender."""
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
    speeds = {name: f"{np.median(np.divide(times[name], times[FROZEN])):.2f}x" for name in entries}
    speeds[FROZEN] = f"{statistics.median(times[FROZEN]):.1f} ms"
    return [f"{speeds[name]}, {last[name]['mb']:.0f} MB" for name in entries]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", nargs="+", default=MODELS, help="timm architectures")
    parser.add_argument("--memory", nargs="+", type=int, default=[], help="export limits, in MB")
    parser.add_argument("--rivals", nargs="*", default=list(RIVALS), choices=RIVALS)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--seconds", type=float, default=0.8, help="for each contender and round")
    parser.add_argument("--work", type=Path, help="keep the exported models here, and reuse them")
    args = parser.parse_args()

    rows = []
    with tempfile.TemporaryDirectory() as temporary:
        folder, frames = args.work or Path(temporary), Path(temporary, "frames.npy")
        folder.mkdir(parents=True, exist_ok=True)
        np.save(frames, np.random.default_rng(0).integers(0, 256, (FRAMES, SIDE, SIDE, 3), "uint8"))
        for name in args.models:
            entries = prepare(name, folder, args.memory)
            for rival in args.rivals:
                entries[f"PyTorch {rival}"] = "pytorch", {"name": name, **RIVALS[rival]}
            rows.append([f"`{name}`", *measure(entries, frames, args.rounds, args.seconds)])
    print(table(", ".join(["Model", *entries]), rows))


if __name__ == "__main__":
    main()
