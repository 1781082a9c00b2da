"""One contender, in this process: it answers the frames that `turns.py` asks for, and times each.

Each imports only what it needs, so that its memory is its own. PyTorch keeps BatchNorm in eval
mode, which is the maths we do, and spares it the statistics that we stream.
"""

import json
import re
import sys
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np

LR = 1e-5

Step = Callable[[np.ndarray], int]
counters: dict[str, int] = {}


def as_input(frame: np.ndarray) -> np.ndarray:
    return frame.transpose(2, 0, 1)[None, ::-1].astype(np.float32, order="C") / 255


def frozen(path: str, mean: list[float], std: list[float]) -> Step:
    import onnxruntime

    session = onnxruntime.InferenceSession(path)
    name = session.get_inputs()[0].name
    centre, spread = (np.array(each, np.float32)[:, None, None] for each in (mean, std))

    def step(frame: np.ndarray) -> int:
        return int(session.run(None, {name: (as_input(frame) - centre) / spread})[0].argmax())

    return step


def ours(path: str, method: str, options: dict) -> Step:
    import edge_tta

    camera = edge_tta.load(path, device="cpu").adapter(method, **options)
    names = "backward_passes", "forward_passes", "learned_frames", "updates"
    before = camera.stats

    def step(frame: np.ndarray) -> int:
        index, stats = camera(frame).index, camera.stats
        counters.update({name: getattr(stats, name) - getattr(before, name) for name in names})
        return index

    return step


def pytorch(name: str, channels_last: bool = False, compiled: bool = False) -> Step:
    import timm
    import torch

    layout = torch.channels_last if channels_last else torch.contiguous_format
    module = timm.create_model(name).eval().requires_grad_(False).to(memory_format=layout)
    kinds = torch.nn.BatchNorm2d, torch.nn.GroupNorm, torch.nn.LayerNorm
    norms = [layer for layer in module.modules() if isinstance(layer, kinds)]
    theta = [tensor.requires_grad_() for layer in norms for tensor in (layer.weight, layer.bias)]
    optimiser = torch.optim.SGD(theta, LR, momentum=0.9)
    model = torch.compile(module) if compiled else module

    def step(frame: np.ndarray) -> int:
        optimiser.zero_grad()
        logits = model(torch.from_numpy(as_input(frame)).contiguous(memory_format=layout))
        (-logits.softmax(1) * logits.log_softmax(1)).sum().backward()
        optimiser.step()
        return int(logits.argmax())

    return step


def peak_mb() -> float:
    """Not through edge_tta.profiling: importing it would add our memory to the rivals'."""
    return int(re.findall(r"VmHWM:\s+(\d+)", Path("/proc/self/status").read_text())[0]) / 1024


def main(kind: str, arguments: str) -> None:
    step = {"frozen": frozen, "ours": ours, "pytorch": pytorch}[kind](**json.loads(arguments))
    for line in sys.stdin:
        file, positions = json.loads(line)
        frames, times, answers = np.load(file, mmap_mode="r"), [], []
        for position in positions:
            frame, start = np.array(frames[position]), time.perf_counter()
            answers.append(step(frame))
            times.append(1000 * (time.perf_counter() - start))
        reply = {"ms": times, "answers": answers, "mb": peak_mb(), "counters": counters}
        print(json.dumps(reply), flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
