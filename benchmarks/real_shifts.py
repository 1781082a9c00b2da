"""What adapting does under a real change of camera: Office-Caltech's ten classes.

    python benchmarks/real_shifts.py DATA CACHE

A head is fitted on DATA/office/amazon, product photographs. Each other domain then plays from a
cold start, in two shuffled orders and once class by class. Scores are top-1.
"""

import argparse
import itertools
from pathlib import Path

import cv2
import numpy as np

import edge_tta
from heads import MODELS, cached_bundle, fitted
from tables import add_folders, kept, table

ORDERS = 2


def domain(folder: Path) -> tuple[list[np.ndarray], np.ndarray]:
    files = sorted(folder.glob("*/*"))
    labels = np.unique([file.parent.name for file in files], return_inverse=True)[1]
    return [cv2.imread(str(file)) for file in files], labels


def rows(name: str, calibrated: bool, office: Path, cache: Path) -> list[list[str]]:
    path = cached_bundle(
        cache / f"{name}-office{'-calibrated' * calibrated}.tta",
        lambda: fitted(name, *domain(office / "amazon")),
        calibrate=office / "amazon" if calibrated else None,
    )
    model, found = edge_tta.load(path, device="cpu", threads=1), []
    for camera in ("webcam", "dslr"):
        frames, labels = domain(office / camera)
        frozen = 100 * np.mean([r.index for r in model.adapter("frozen").batch(frames)] == labels)
        orders = [np.random.default_rng(seed).permutation(len(labels)) for seed in range(ORDERS)]
        gains = []
        for order in (*orders, np.arange(len(labels))):
            answers = [result.index for result in model.adapter().batch(frames[at] for at in order)]
            gains.append(100 * np.mean(answers == labels[order]) - frozen)
        figures = np.mean(gains[:ORDERS]), min(gains[:ORDERS]), gains[-1]
        title = name + ", calibrated" * calibrated
        found.append([title, camera, f"{frozen:.1f}", *(f"{gain:+.1f}" for gain in figures)])
    return found


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add_folders(parser)
    args = parser.parse_args()
    args.cache.mkdir(parents=True, exist_ok=True)
    found = []
    for name, calibrated in itertools.product(MODELS, (False, True)):
        path = args.cache / "results" / args.name / "office" / f"{name}-{calibrated}.json"
        found += kept(path, rows, name, calibrated, args.data / "office", args.cache)
    print(table("Model, Camera, Frozen, Mean gain, Worst order, Class by class", found))


if __name__ == "__main__":
    main()
