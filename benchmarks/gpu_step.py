"""A whole learning step on an NVIDIA GPU, against frozen inference and PyTorch's Tent.

    python benchmarks/gpu_step.py resnet18 resnet50 mobilenetv3_large_100

Each contender runs alone in a process of its own, from a 224 x 224 frame's bytes on the host to an
answer on the host, learning included. The rivals are at their best: float16, normalising on the
GPU, and recorded as one CUDA graph. Weights are random. GPU memory is the fall in what the driver
has free, so it includes the CUDA context and libraries, and nothing else may use the GPU meanwhile.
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

from contenders import LR, Step
from tables import table

MODELS = ["resnet18", "resnet50", "mobilenetv3_large_100"]
WARM_UP, FRAMES, SIDE = 30, 300, 224
LOSS_SCALE = 128.0  # keeps PyTorch's float16 gradients from underflowing


def frozen(folder: str, channels_last: bool) -> Step:
    import onnxruntime

    onnxruntime.preload_dlls()
    provider = "CUDAExecutionProvider", {"enable_cuda_graph": 1, "prefer_nhwc": int(channels_last)}
    session = onnxruntime.InferenceSession(f"{folder}/frozen.onnx", providers=[provider])
    assert provider[0] in session.get_providers()
    (source,), (target,) = session.get_inputs(), session.get_outputs()
    pixels, logits = (
        onnxruntime.OrtValue.ortvalue_from_numpy(np.zeros(tensor.shape, dtype), "cuda")
        for tensor, dtype in ((source, np.uint8), (target, np.float16))
    )
    binding = session.io_binding()
    binding.bind_ortvalue_input(source.name, pixels)
    binding.bind_ortvalue_output(target.name, logits)

    def step(frame: np.ndarray) -> int:
        pixels.update_inplace(frame[None])
        session.run_with_iobinding(binding)
        return int(logits.numpy().argmax())

    return step


def ours(folder: str, precision: str, recorded: bool) -> Step:
    import edge_tta

    model = edge_tta.load(f"{folder}/{precision}.tta", "cuda", "triton", cuda_graphs=recorded)
    assert model.engine.graphs["backward"].programs, "these are the stock graphs"
    camera = model.adapter("tent", window=1, lr=LR)
    frames = iter(range(1, WARM_UP + FRAMES + 1))

    def step(frame: np.ndarray) -> int:
        index = camera(frame).index
        if (count := next(frames)) == WARM_UP + FRAMES:
            assert camera.stats.updates == count, "some frames took no step"
        return index

    return step


def from_bytes(name: str):
    """The model, taking a batch of frames as they lie in memory, which is channels last."""
    import timm
    import torch

    class FromBytes(torch.nn.Sequential):
        def forward(self, pixels: torch.Tensor) -> torch.Tensor:
            return self[0]((pixels.half() / 255).permute(0, 3, 1, 2))

    torch.manual_seed(0)
    return FromBytes(timm.create_model(name)).eval().requires_grad_(False).half()


def pytorch_tent(folder: str, name: str) -> Step:
    """BatchNorm stays in eval mode and in float32, and streams no statistics."""
    import torch

    torch.backends.cudnn.benchmark = True
    module = from_bytes(name).to("cuda", memory_format=torch.channels_last)
    norms = [layer.float() for layer in module.modules() if isinstance(layer, torch.nn.BatchNorm2d)]
    theta = [tensor.requires_grad_() for layer in norms for tensor in (layer.weight, layer.bias)]
    optimiser = torch.optim.SGD(theta, LR / LOSS_SCALE, momentum=0.9, fused=True)
    staged = torch.zeros(1, SIDE, SIDE, 3, dtype=torch.uint8).pin_memory()
    pixels = staged.cuda()

    def learn() -> torch.Tensor:
        optimiser.zero_grad()
        logits = module(pixels).float()
        (-LOSS_SCALE * logits.softmax(1) * logits.log_softmax(1)).sum().backward()
        optimiser.step()
        return logits.argmax()

    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):  # a capture must be warmed up off the default one
        for _ in range(3):
            learn()
    torch.cuda.synchronize()
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        answer = learn()
    torch.cuda.empty_cache()

    def step(frame: np.ndarray, _alive: object = (module, optimiser)) -> int:
        staged.numpy()[0] = frame
        pixels.copy_(staged, non_blocking=True)
        graph.replay()
        return int(answer)

    return step


def contenders(name: str) -> dict[str, tuple[Callable[..., Step], tuple]]:
    return {
        "frozen, channels first": (frozen, (False,)),
        "frozen, channels last": (frozen, (True,)),
        "edge-tta": (ours, ("fp16", True)),
        "Unrecorded": (ours, ("fp16", False)),
        "In fp32": (ours, ("fp32", True)),
        "PyTorch": (pytorch_tent, (name,)),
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
    print(json.dumps([statistics.median(times[WARM_UP:])]), flush=True)
    sys.stdin.read()


def write_models(name: str, folder: str, target: str) -> None:
    import timm
    import torch

    from edge_tta.export import export

    example = (torch.zeros(1, SIDE, SIDE, 3, dtype=torch.uint8),)
    frozen_file = Path(folder, "frozen.onnx")
    torch.onnx.export(from_bytes(name), example, frozen_file, dynamo=False, opset_version=17)
    module, pixels = timm.create_model(name).eval(), {"mean": (0,), "std": (1,), "crop": 1}
    for precision in ("fp32", "fp16"):
        path = Path(folder, f"{precision}.tta")
        export(module, path, size=SIDE, targets=target, precision=precision, **pixels)


def measure(name: str, title: str, folder: str, free_mb: Callable[[], float]) -> list[float]:
    """Milliseconds, and the GPU's megabytes."""
    command = [sys.executable, __file__, "--contend", name, title, folder]
    before, pipe = free_mb(), subprocess.PIPE
    with subprocess.Popen(command, stdin=pipe, stdout=pipe, text=True) as process:
        line = next((each for each in process.stdout if re.match(r"\[\d", each)), None)
        if line is None:
            sys.exit(f"{title} failed on {name}.")
        return [*json.loads(line), before - free_mb()]


def cells(figures: dict[str, list[float]]) -> list[str]:
    """The faster frozen layout, and each other contender as a multiple of its time."""
    best, used = min(each for title, each in figures.items() if title.startswith("frozen"))
    others = (each for title, each in figures.items() if not title.startswith("frozen"))
    return [
        f"{best:.2f} ms, {used:.0f} MB",
        *(f"{ms / best:.2f}x, {mb:.0f} MB" for ms, mb in others),
    ]


def main(names: list[str]) -> None:
    from edge_tta.kernels.gpu.cuda import first_gpu
    from machine import describe_machine

    gpu = first_gpu()

    def free_mb() -> float:
        return gpu.results("cuMemGetInfo")[0] / 2**20

    print(describe_machine("onnxruntime-gpu", "torch"), end="\n\n")
    rows = []
    for name in names:
        with tempfile.TemporaryDirectory() as folder:
            write_models(name, folder, gpu.target)
            figures = {title: measure(name, title, folder, free_mb) for title in contenders(name)}
        rows.append([f"`{name}`", *cells(figures)])
    print(table(", ".join([gpu.name, "Frozen", *[*figures][2:]]), rows))


if __name__ == "__main__":
    if sys.argv[1:2] == ["--contend"]:
        contend(*sys.argv[2:])
    else:
        main(sys.argv[1:] or MODELS)
