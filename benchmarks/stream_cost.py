"""What `auto` costs on a labelled stream, with and without a budget, and what it gains there.

    python benchmarks/stream_cost.py timm:resnet18.a1_in1k IMAGES CLASSES --budgets 1.3 1.7

A cost is the mean time a frame over frozen ONNX Runtime's, which takes turns with it. The frozen
model answers every fifth frame, and the gain is that on those frames.
"""

import argparse
import itertools
import json
import tempfile
from collections import defaultdict
from pathlib import Path

import numpy as np
from rich.console import Console
from rich.table import Table

import edge_tta
from edge_tta.evaluation.data.classes import Classes
from edge_tta.evaluation.data.images import from_folder
from edge_tta.evaluation.data.render import Damage, Renderer
from edge_tta.evaluation.data.streams import STREAMS, plan_frames
from edge_tta.formats.bundle import Bundle
from edge_tta.sources import image_files, read_image
from machine import describe_machine
from turns import Entry, started, write_frozen

TURN = 40  # frames
SCORED = slice(2, None, 5)  # never a held object's first frame, which a budget favours
FROZEN = "frozen ORT"


def prepare(args: argparse.Namespace, folder: Path) -> tuple[Path, Path]:
    stem = args.model.replace(":", "-").replace("/", "-")
    bundle, frozen = folder / f"{stem}.tta", folder / f"{stem}.onnx"
    if not (bundle.exists() and frozen.exists()):
        from edge_tta.export import export
        from edge_tta.export.read import hubs

        files = image_files(args.calibrate)[:: args.calibrate_every] if args.calibrate else None
        export(args.model, bundle, crop=1, calibrate=files and map(read_image, files))
        write_frozen(hubs.fetch(*args.model.split(":")).module.eval(), frozen)
    return bundle, frozen


def render(args: argparse.Namespace, bundle: Path, shift: str) -> tuple[Path, np.ndarray]:
    """The prelude's objects, one frame each, and then the stream, which shows others."""
    manifest = Bundle.read(bundle).manifest
    samples = from_folder(args.images, Classes(manifest.labels, args.classes))
    samples = [samples[n] for n in np.random.default_rng(0).permutation(len(samples))]
    specs, labels, damages = [], [], [Damage.parse(shift)]
    for kind, pool, count in (
        ("shuffled", samples[: args.prelude], args.prelude),
        (args.stream, samples[args.prelude :], args.frames),
    ):
        planned = list(plan_frames(STREAMS[kind], pool, damages, count, seed=0)) if count else []
        specs += planned
        labels += [pool[spec.number].label for spec in planned]
    path = bundle.with_name(f"{args.stream}-{shift}-{args.prelude}-{args.frames}.npy")
    if not path.exists():
        np.save(path, list(map(Renderer(manifest.preprocessing).render, specs)))
    return path, np.array(labels)


def after_prelude(bundle: Path, frames: Path, count: int, state: Path) -> None:
    camera = edge_tta.load(bundle, device="cpu").adapter()
    for frame in np.load(frames, mmap_mode="r")[:count]:
        camera(np.array(frame))
    camera.save(state)


def measure(entries: dict[str, Entry], frames: Path, labels: np.ndarray, first: int) -> dict:
    times, answers, counters = defaultdict(list), defaultdict(list), {}
    with started(entries, frames) as contenders:
        contenders[FROZEN].turn(frames, [first] * 2)
        for start, name in itertools.product(range(first, len(labels), TURN), entries):
            positions = range(start, min(start + TURN, len(labels)))
            reply = contenders[name].turn(
                frames, positions[SCORED] if name == FROZEN else positions
            )
            typical = np.median if name == FROZEN else np.mean
            times[name] += [typical(reply["ms"])] * len(positions)
            answers[name] += reply["answers"] if name == FROZEN else reply["answers"][SCORED]
            counters[name] = reply["counters"]
    top1 = {name: 100 * np.mean(answers[name] == labels[first:][SCORED]) for name in entries}
    return {
        name: {
            "ms": np.mean(times[name]),
            "x_frozen": np.mean(np.divide(times[name], times[FROZEN])),
            "top1": top1[name],
            "gain": top1[name] - top1[FROZEN],
            **counters[name],
        }
        for name in entries
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", help="timm:NAME or hf:NAME, for 224 x 224 frames")
    parser.add_argument("images", type=Path, help="a sub-folder for each class")
    parser.add_argument("classes", type=Path, help="as for `edge-tta eval --classes`")
    parser.add_argument("--stream", default="held", choices=["held", "fixed", "shuffled"])
    parser.add_argument("--shifts", nargs="+", default=["clean", "pixelate"])
    parser.add_argument("--frames", type=int, default=400)
    parser.add_argument("--prelude", type=int, default=0, help="objects learned from before timing")
    parser.add_argument("--budgets", nargs="+", type=float, default=[])
    parser.add_argument("--calibrate", type=Path, help="clean images, for the export")
    parser.add_argument("--calibrate-every", type=int, default=1, help="use every nth of them")
    parser.add_argument("--work", type=Path, help="keep models and frames here, and reuse them")
    parser.add_argument("--prepare", action="store_true", help="only fill --work")
    parser.add_argument("--json", type=Path, help="also write the figures here")
    args = parser.parse_args()

    if args.frames % TURN:
        parser.error(f"--frames must be a multiple of {TURN}")

    machine, results = describe_machine("onnxruntime"), {}
    with tempfile.TemporaryDirectory() as temporary:
        folder, state = args.work or Path(temporary), Path(temporary, "state")
        folder.mkdir(exist_ok=True)
        bundle, frozen = prepare(args, folder)
        pixels = Bundle.read(bundle).manifest.preprocessing
        entries = {FROZEN: ("frozen", {"path": frozen, "mean": pixels.mean, "std": pixels.std})}
        for budget in [None, *args.budgets]:
            arguments = {"method": "auto", "options": {"budget": budget}, "state": state}
            entries[f"budget {budget}" if budget else "auto"] = (
                "ours",
                {"path": bundle, **arguments},
            )
        for shift in args.shifts:
            frames, labels = render(args, bundle, shift)
            if not args.prepare:
                after_prelude(bundle, frames, args.prelude, state)
                results[shift] = measure(entries, frames, labels, args.prelude)

    header = "ms", "x frozen", "top-1", "gain", "backward", "forward", "learned", "updates"
    table = Table("shift", "contender", *header, caption=machine)
    for shift, rows in results.items():
        for name, row in rows.items():
            table.add_row(shift, name, *(f"{round(value, 2):g}" for value in row.values()))
    Console(width=120).print(table)
    if args.json:
        facts = {"machine": machine, "model": args.model, "stream": args.stream}
        args.json.write_text(json.dumps({**facts, "results": results}, indent=2))


if __name__ == "__main__":
    main()
