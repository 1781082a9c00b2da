"""What `auto` costs for a frame, over plain ONNX Runtime on the same ResNet-18.

    python benchmarks/cost.py DATA CACHE

Both get one thread and take turns, and each figure is a ratio of mean processor times, with
preprocessing included. Passes are forward + backward for each frame. The usual shift is `pixelate`.
"""

import argparse
import functools
import time
from collections.abc import Callable, Sequence
from pathlib import Path

import cv2
import numpy as np
import onnxruntime

import edge_tta
import varied
from cameras.footage import bundle, footage
from edge_tta.shifts import apply_shift
from heads import MODELS, as_input, shrink
from tables import table
from turns import write_frozen

MODEL, CAMERA, SHIFT = "timm", "cars", "pixelate"
TURN = 10  # frames, and so the crops of a batch
PLAIN_FRAMES = 3  # of each turn, since plain inference takes the same time for all

Answer = Callable[[Sequence[np.ndarray]], object]


def plain_inference(cache: Path) -> Answer:
    path = cache / f"{MODEL}-plain.onnx"
    if not path.exists():
        import timm

        write_frozen(timm.create_model(f"hf-hub:{MODELS[MODEL]}", pretrained=True).eval(), path)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
    name = session.get_inputs()[0].name
    return lambda frames: [session.run(None, {name: as_input(frame)}) for frame in frames]


def seconds_a_frame(answer: Answer, frames: Sequence[np.ndarray]) -> float:
    start = time.process_time()
    answer(frames)
    return (time.process_time() - start) / len(frames)


def singly(camera: edge_tta.Adapter, frames: Sequence[np.ndarray]) -> object:
    return [camera(frame) for frame in frames]


def costs(plain: Answer, frames: Sequence[np.ndarray], *cameras: edge_tta.Adapter) -> list[list]:
    """Time and passes for each camera. A second one gets its frames through `batch`."""
    answers = [functools.partial(singly, cameras[0]), *(camera.batch for camera in cameras[1:])]
    before, seconds = [camera.stats for camera in cameras], np.zeros(1 + len(cameras))
    for start in range(0, len(frames), TURN):
        turn = frames[start : start + TURN]
        seconds[0] += seconds_a_frame(plain, turn[:PLAIN_FRAMES])
        seconds[1:] += [seconds_a_frame(answer, turn) for answer in answers]
    cells = []
    for camera, earlier, taken in zip(cameras, before, seconds[1:], strict=True):
        forward = (camera.stats.forward_passes - earlier.forward_passes) / len(frames)
        backward = (camera.stats.backward_passes - earlier.backward_passes) / len(frames)
        cells.append([f"{taken / seconds[0]:.2f}x", f"{forward:.2f}+{backward:.2f}"])
    return cells


def fixed_camera(
    plain: Answer, data: Path, cache: Path, scale: float, name: str = CAMERA, shift: str = SHIFT
) -> dict[str, list]:
    camera = edge_tta.load(bundle(MODEL, name, data, cache), device="cpu", threads=1).adapter()
    earlier, later = (footage(name, part, data, cache).frames for part in ("earlier", "later"))
    lead_in, learning, settled = (round(scale * count) for count in (150, 300, 100))
    clean = [shrink(earlier[at]) for at in np.linspace(0, len(earlier) - 1, lead_in).astype(int)]
    random = np.random.default_rng(0)
    shifted = [
        apply_shift(shrink(later[at % len(later)]), shift, 5, random)
        for at in range(learning + settled)
    ]
    parts = {
        "Fixed camera, clean": clean,
        f"The first {learning} shifted frames": shifted[:learning],
        f"The next {settled}": shifted[learning:],
    }
    return {title: costs(plain, frames, camera)[0] for title, frames in parts.items()}


def varied_stream(plain: Answer, data: Path, cache: Path, scale: float) -> dict[str, list]:
    model = edge_tta.load(varied.bundle(MODEL, False, data, cache), device="cpu", threads=1)

    def frames(shift: str) -> list[np.ndarray]:
        stream = varied.Stream("shuffled", shift, round(scale * 100))
        return list(varied.frames(stream, varied.plan(stream, data)[0]))

    single, batched = model.adapter(), model.adapter()
    clean, _ = costs(plain, frames("clean"), single, batched)
    shifted, in_batches = costs(plain, frames(SHIFT), single, batched)
    return {"Varied stream, clean": clean, "Shifted": shifted, "The same by `batch`": in_batches}


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("data", type=Path)
    parser.add_argument("cache", type=Path)
    parser.add_argument("--scale", type=float, default=1, help="of every stream's length")
    args = parser.parse_args()
    args.cache.mkdir(parents=True, exist_ok=True)
    cv2.setNumThreads(1)

    plain = plain_inference(args.cache)
    plain([np.zeros((8, 8, 3), np.uint8)])  # the first run is slow
    arguments = plain, args.data, args.cache, args.scale
    # Its answers are often narrow, and those need the frozen model's too.
    *_, hard = fixed_camera(*arguments, "objects", "defocus_blur").values()
    rows = fixed_camera(*arguments) | {"Likewise, six defocused classes": hard}
    rows |= varied_stream(*arguments)
    print(table("Frames, Time, Passes", ([title, *cells] for title, cells in rows.items())))


if __name__ == "__main__":
    main()
