"""Methods side by side on one of eval's streams: accuracy, processor time and peak memory.

    python benchmarks/methods.py BUNDLE IMAGES CLASSES --shift pixelate --frames 500 --memory

IMAGES has a folder for each class, and line i of CLASSES names class i. Export the bundle with
`--crop 1`. Frames are damaged at 224 pixels a side, whatever the model's size. Each is made once
and shown to every method in turn, on one thread, so a busy machine slows them all alike.
"""

import argparse
import dataclasses
import itertools
import logging
import multiprocessing
import time
from pathlib import Path

import cv2
import numpy as np

import edge_tta
from edge_tta.evaluation.data import ccc
from edge_tta.evaluation.data.classes import Classes
from edge_tta.evaluation.data.images import from_folder
from edge_tta.evaluation.data.render import Damage, Renderer
from edge_tta.evaluation.data.streams import image_trials
from edge_tta.evaluation.data.trial import Trial
from edge_tta.evaluation.metrics import paired_interval
from edge_tta.evaluation.runs import Method
from edge_tta.formats.bundle import Bundle
from edge_tta.profiling import peak_memory_mb
from machine import describe_machine

NAMED = ["tent", "eta", "eata", "sar", "rdumb", "roid", "adacontrast"]
METHODS = ["frozen", "stats", *(f"{name}:window=1" for name in NAMED), "auto"]
SIDE = 224
CHECKPOINT_FRAMES = 500
MEMORY_FRAMES = 20


def make_trial(args: argparse.Namespace) -> Trial:
    manifest = Bundle.read(args.bundle).manifest
    samples = from_folder(args.images, Classes(manifest.labels, args.classes))
    renderer = Renderer(dataclasses.replace(manifest.preprocessing, height=SIDE, width=SIDE))
    if args.stream.startswith("ccc-hard"):  # the one level that measures no tables
        return ccc.trial(args.stream, samples, renderer, args.frames, 1, lambda _: [])
    damages = [Damage.parse(shift) for shift in args.shift.split(",")]
    return next(image_trials(args.stream, samples, damages, renderer, args.frames, 1))


def camera_for(model: edge_tta.Model, text: str) -> edge_tta.Adapter:
    method = Method.parse(text)
    return model.adapter(method.name, **method.options)


def play(args: argparse.Namespace, trial: Trial, cameras: list[edge_tta.Adapter]) -> np.ndarray:
    """For each frame and method: whether it was right, and the seconds that it took."""
    log, fit = [], Bundle.read(args.bundle).manifest.preprocessing.fit
    if args.keep and (args.keep / "log.npy").exists():
        log = list(np.load(args.keep / "log.npy"))
        for number, camera in enumerate(cameras):
            camera.load(args.keep / f"{number}.state")
        if any(camera.stats.frames != len(log) for camera in cameras):
            raise SystemExit(f"{args.keep} was cut off while it was written. Delete it.")
    for picture in map(fit, trial.frames(len(log))):
        row = []
        for camera in cameras:
            start = time.process_time()
            right = camera(picture).index == trial.labels[len(log)]
            row.append((right, time.process_time() - start))
        log.append(np.array(row))
        if args.keep and len(log) % CHECKPOINT_FRAMES == 0:
            args.keep.mkdir(exist_ok=True)
            for number, camera in enumerate(cameras):
                camera.save(args.keep / f"{number}.state")
            np.save(args.keep / "log.npy", log)
    return np.array(log)


def peak_memory(job: tuple[argparse.Namespace, str]) -> float:
    args, text = job
    logging.disable(logging.WARNING)
    camera = camera_for(edge_tta.load(args.bundle, "cpu", threads=1), text)
    for picture in itertools.islice(make_trial(args).frames(0), MEMORY_FRAMES):
        camera(picture)
    return peak_memory_mb()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("bundle", "images", "classes"):
        parser.add_argument(name, type=Path)
    parser.add_argument("--stream", default="shuffled")
    parser.add_argument("--shift", default="pixelate")
    parser.add_argument("--frames", type=int, default=500)
    parser.add_argument("--methods", nargs="+", default=METHODS, help="Gains are over the first.")
    parser.add_argument("--memory", action="store_true", help="Each in a process of its own.")
    parser.add_argument("--keep", type=Path, help="A folder from which the same command resumes.")
    args = parser.parse_args()
    logging.disable(logging.WARNING)
    cv2.setNumThreads(1)

    model, trial = edge_tta.load(args.bundle, "cpu", threads=1), make_trial(args)
    cameras = [camera_for(model, text) for text in args.methods]
    right, seconds = play(args, trial, cameras).T
    memory = ["-"] * len(cameras)
    if args.memory:
        with multiprocessing.get_context("spawn").Pool(1, maxtasksperchild=1) as pool:
            jobs = [(args, text) for text in args.methods]
            memory = [f"{each:.0f}" for each in pool.imap(peak_memory, jobs)]

    print(describe_machine("onnxruntime"), end="\n\n")
    print("| Method | Top-1 | Gain, 95% | Resets | Passes | ms | MB |\n" + "|---" * 7 + "|")
    for at, (text, camera) in enumerate(zip(args.methods, cameras, strict=True)):
        stats = camera.stats
        interval = paired_interval(100 * (right[at] - right[0]), trial.groups)
        cells = (
            f"`{text}`",
            f"{100 * right[at].mean():.1f}",
            "{:+.1f} to {:+.1f}".format(*interval) if interval else "-",
            str(stats.resets),
            f"{stats.forward_passes / args.frames:.2f} + {stats.backward_passes / args.frames:.2f}",
            f"{1000 * seconds[at].mean():.0f}",
            memory[at],
        )
        print("|", " | ".join(cells), "|")


if __name__ == "__main__":
    main()
