"""What adapting costs YOLOX-nano, as a multiple of its source file in plain ONNX Runtime.

    python benchmarks/detector_speed.py DATA CACHE

The two take turns on every frame, at one thread. Each prepares the frame and decodes its boxes.
"""

import argparse
import time
from collections.abc import Callable, Iterable
from pathlib import Path

import cv2
import numpy as np
import onnxruntime

import edge_tta
from cameras.faults import damaged
from cameras.footage import footage
from edge_tta.methods.auto.fixed_camera.review import REVIEW
from edge_tta.methods.parts.scorer import plain_score
from edge_tta.tasks import task_of
from other_tasks import Bench
from tables import table

SHIFT = "gaussian_noise"
LONGEST_SEARCH = 2000  # frames


def plain_detector(source: Path, model: edge_tta.Model) -> Callable[[np.ndarray], object]:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    session, task = onnxruntime.InferenceSession(source, options), task_of(model.engine)
    name, settings = session.get_inputs()[0].name, model.source.manifest.preprocessing

    def detect(frame: np.ndarray) -> object:
        image = settings.fit(frame).transpose(2, 0, 1)[None].astype(np.float32, order="C")
        (output,) = session.run(None, {name: image})
        return task.result(plain_score(output.ravel()), frame.shape[1::-1], 0.25)

    return detect


def ratio(camera: edge_tta.Adapter, plain: Callable, frames: Iterable[np.ndarray]) -> str:
    seconds, count = np.zeros(2), 0
    for frame in frames:
        count += 1
        for at, contender in enumerate((camera, plain)):
            start = time.process_time()
            contender(frame)
            seconds[at] += time.process_time() - start
    return f"{seconds[0] / seconds[1]:.2f}x over {count} frames"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("cache", type=Path)
    args = parser.parse_args()
    args.cache.mkdir(parents=True, exist_ok=True)
    cv2.setNumThreads(1)
    bench = Bench(args.data, args.cache)
    model = bench.model("yolox")
    plain = plain_detector(args.data / "onnx" / "yolox_nano.onnx", model)

    video, camera = footage("people", "earlier", args.data, args.cache).frames, model.adapter()
    camera.batch(video[:64])
    fixed = [ratio(camera, plain, video[64:])]
    night = (damaged(video[at % len(video)], SHIFT, at) for at in range(LONGEST_SEARCH))

    def while_learning() -> Iterable[np.ndarray]:
        while not camera.loop.method.camera.learned.settled:
            yield next(night)

    fixed.append(ratio(camera, plain, while_learning()))
    fixed.append(ratio(camera, plain, (next(night) for _ in range(REVIEW))))

    photographs, camera = bench.validation[0], model.adapter()
    camera.batch(photographs[:20])
    varied = [ratio(camera, plain, photographs[20:])]
    noisy = [damaged(each, SHIFT, at) for at, each in enumerate(photographs)]
    camera.batch(noisy[:60])
    varied += [ratio(camera, plain, noisy[60:]), "It goes on learning"]
    frozen = [ratio(model.adapter("frozen"), plain, video), "", ""]
    rows = [["Fixed camera", *fixed], ["The same with `frozen`", *frozen], ["Photographs", *varied]]
    print(table("Stream, Clean, Learning, Settled", rows))


if __name__ == "__main__":
    main()
