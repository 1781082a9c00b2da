"""What adapting and baking an ONNX file cost, against that file in plain ONNX Runtime.

    python benchmarks/onnx_cost.py MODEL.onnx IMAGES

IMAGES is a folder of at least 300 varied, clean photographs. Every contender gets one thread and
takes its turn on each frame, and the figures are mean CPU times with preprocessing included.
"""

import argparse
import logging
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import cv2
import numpy as np
import onnxruntime

import edge_tta
from edge_tta.export import export
from edge_tta.export.bake.baking import bake
from edge_tta.formats.bundle import Bundle
from edge_tta.shifts import apply_shift
from edge_tta.sources import image_files, read_image
from machine import describe_machine

CALIBRATION, WARM_UP, TIMED = 100, 100, 100


def plain(path: Path, bundle: Path) -> Callable[[np.ndarray], object]:
    manifest, options = Bundle.read(bundle).manifest, onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    session = onnxruntime.InferenceSession(path, options)
    image, settings = manifest.graphs["forward"].inputs[0], manifest.preprocessing

    def run(frame: np.ndarray) -> object:
        values = settings.normalise(settings.fit(frame), image.layout, image.dtype)
        return session.run(None, {image.name: np.ascontiguousarray(values)})

    return run


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path)
    parser.add_argument("images", type=Path)
    args = parser.parse_args()
    logging.disable(logging.WARNING)
    cv2.setNumThreads(1)
    random = np.random.default_rng(0)
    files = random.permutation(image_files(args.images))[: CALIBRATION + WARM_UP + TIMED]
    photos = [cv2.resize(read_image(file), (224, 224)) for file in files]
    calibration, clean = photos[:CALIBRATION], photos[CALIBRATION:]
    shifted = [apply_shift(photo, "gaussian_noise", 5, random) for photo in clean]

    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        bundle = export(
            args.model, folder / "model.tta", preset="imagenet", crop=1, calibrate=calibration
        )
        model = edge_tta.load(bundle, "cpu", threads=1)
        calm, adapting = model.adapter(), model.adapter()
        for frame, noisy in zip(clean[:WARM_UP], shifted, strict=False):
            calm(frame)
            adapting(noisy)
        adapting.save(folder / "state")
        bake(bundle, folder / "state", folder / "both.onnx")
        bake(bundle, folder / "state", folder / "one.onnx", adapted_only=True)
        contenders = {
            "the original file": (plain(args.model, bundle), shifted),
            "frozen": (model.adapter("frozen"), shifted),
            "auto, clean frames": (calm, clean),
            "auto, shifted frames": (adapting, shifted),
            "tent": (model.adapter("tent"), shifted),
            "baked, one branch": (plain(folder / "one.onnx", bundle), shifted),
            "baked, two branches": (plain(folder / "both.onnx", bundle), shifted),
        }
        seconds = dict.fromkeys(contenders, 0.0)
        for index in range(WARM_UP, len(clean)):
            for name, (run, stream) in contenders.items():
                start = time.process_time()
                run(stream[index])
                seconds[name] += time.process_time() - start

    print(describe_machine("onnxruntime"))
    for name, total in seconds.items():
        each = 1000 * total / (len(clean) - WARM_UP)
        print(f"{name:22} {each:6.1f} ms  {total / seconds['the original file']:.2f}x")


if __name__ == "__main__":
    main()
