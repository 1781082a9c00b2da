"""A whole learning step on an NVIDIA GPU, against frozen inference and PyTorch's Tent.

    python benchmarks/gpu_step.py resnet18 resnet50

Each contender runs alone in a process of its own, from a 224 x 224 frame on the host to an answer
on the host. Weights are random. GPU memory is the fall in what the driver has free, so it includes
the CUDA context and libraries, and nothing else may use the GPU meanwhile.
"""

import json
import re
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np

from contenders import LR, Step, as_input, peak_mb, pytorch

WARM_UP, FRAMES, SIDE = 30, 300, 224


def frozen(folder: str, graphs: bool) -> Step:
    import onnxruntime

    onnxruntime.preload_dlls()
    provider = "CUDAExecutionProvider", {"enable_cuda_graph": int(graphs)}
    session = onnxruntime.InferenceSession(f"{folder}/frozen.onnx", providers=[provider])
    assert provider[0] in session.get_providers()
    binding, values = session.io_binding(), []
    for tensor in (*session.get_inputs(), *session.get_outputs()):
        values.append(
            onnxruntime.OrtValue.ortvalue_from_numpy(np.zeros(tensor.shape, "f4"), "cuda")
        )
    binding.bind_ortvalue_input(session.get_inputs()[0].name, values[0])
    binding.bind_ortvalue_output(session.get_outputs()[0].name, values[1])

    def step(frame: np.ndarray) -> int:
        values[0].update_inplace(as_input(frame))
        session.run_with_iobinding(binding)
        return int(values[1].numpy().argmax())

    return step


def ours(folder: str, precision: str, graphs: bool) -> Step:
    import edge_tta

    model = edge_tta.load(f"{folder}/{precision}.tta", "cuda", "triton", cuda_graphs=graphs)
    camera = model.adapter("tent", window=1, lr=LR)

    def step(frame: np.ndarray) -> int:
        before = camera.stats.updates
        index = camera(frame).index
        assert camera.stats.updates > before
        return index

    return step


def pytorch_tent(folder: str, name: str) -> Step:
    return pytorch(name, "tent", device="cuda")


def contenders(name: str) -> dict[str, tuple[Callable[..., Step], tuple]]:
    return {
        "frozen": (frozen, (False,)),
        "frozen, CUDA graph": (frozen, (True,)),
        "edge-tta": (ours, ("fp32", False)),
        "edge-tta, CUDA graphs": (ours, ("fp32", True)),
        "edge-tta, fp16, CUDA graphs": (ours, ("fp16", True)),
        "PyTorch Tent": (pytorch_tent, (name,)),
    }


def contend(name: str, title: str, folder: str) -> None:
    """Prints its figures, and stays until the parent has read its GPU memory."""
    make, arguments = contenders(name)[title]
    step, times = make(folder, *arguments), []
    frames = np.random.default_rng(0).integers(0, 256, (16, SIDE, SIDE, 3), np.uint8)
    for index in range(WARM_UP + FRAMES):
        start = time.perf_counter()
        step(frames[index % len(frames)])
        times.append(1000 * (time.perf_counter() - start))
    print(json.dumps([statistics.median(times[WARM_UP:]), peak_mb()]), flush=True)
    sys.stdin.read()


def main(names: list[str]) -> None:
    import timm

    from edge_tta.export import export
    from edge_tta.kernels.cuda import first_gpu
    from machine import describe_machine
    from turns import write_frozen

    gpu = first_gpu()

    def free_mb() -> float:
        return gpu.driver.cuMemGetInfo()[1] / 2**20

    print(f"{gpu.name}; {describe_machine('onnxruntime-gpu', 'torch')}\n")
    print("| Model | | ms | x frozen | GPU MB | host MB |\n|---|---|---|---|---|---|")
    for name in names:
        with tempfile.TemporaryDirectory() as folder:
            module = timm.create_model(name).eval()
            write_frozen(module, Path(folder, "frozen.onnx"))
            for precision in ("fp32", "fp16"):
                path = Path(folder, f"{precision}.tta")
                export(module, path, size=SIDE, crop=1, targets=gpu.target, precision=precision)
            times = []
            for title in contenders(name):
                command = [sys.executable, __file__, "--contend", name, title, folder]
                before, pipe = free_mb(), subprocess.PIPE
                with subprocess.Popen(command, stdin=pipe, stdout=pipe, text=True) as process:
                    line = next((each for each in process.stdout if re.match(r"\[\d", each)), None)
                    if line is None:
                        print(f"| {name} | {title} | failed | | | |", flush=True)
                        continue
                    (ms, host), used = json.loads(line), before - free_mb()
                times.append(ms)
                figures = f"{ms:.2f} | {ms / times[0]:.1f} | {used:.0f} | {host:.0f}"
                print(f"| {name} | {title} | {figures} |", flush=True)


if __name__ == "__main__":
    if sys.argv[1:2] == ["--contend"]:
        contend(*sys.argv[2:])
    else:
        main(sys.argv[1:] or ["resnet18", "resnet50"])
