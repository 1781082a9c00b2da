"""Each kernel against the same maths in PyTorch, on an NVIDIA GPU.

    python benchmarks/gpu_kernels.py

Times are by the host's clock and include the launches, since at these sizes they are the cost.
Both sides fetch what the loop's next decision needs. PyTorch's theta is a [2, C] tensor, which
spares it our gathers. Every rival's result is checked against ours before it is timed.
"""

import statistics
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch

from edge_tta import kernels as k
from edge_tta.kernels.gpu import cubins
from edge_tta.kernels.gpu.cuda import first_gpu
from edge_tta.kernels.triton_backend import TritonKernels, variants
from machine import describe_machine

CLASSES, PARAMETERS = 1000, 53120
CHANNELS = PARAMETERS // 2
LIMIT, SIMILAR, RATE, LR, MOMENTUM, FISHER, EPSILON = 6.0, 0.4, 0.1, 1e-4, 0.9, 200.0, 1e-5
ROUNDS, CALLS = 9, 200

Tensor = torch.Tensor
Step = Callable[[], Any]


def score(z: Tensor, reference: Tensor, history: Tensor) -> tuple[Tensor, ...]:
    average, probabilities, logits, centre, last = history
    log_p = z.log_softmax(0)
    p = log_p.exp()
    entropy = -(p * log_p).sum()
    reliable = entropy < LIMIT
    selected = reliable & (torch.cosine_similarity(p, average, 0) < SIMILAR)
    gradient = -p * (log_p + entropy) * (LIMIT - entropy).exp()
    probabilities = torch.where(selected, probabilities.lerp(p, RATE), probabilities)
    logits = logits.lerp(z, RATE)
    log_mean = logits.log_softmax(0)
    offset = z - centre
    deviation = torch.nn.functional.normalize(offset - offset.mean(), dim=0)
    flags = z.isfinite().all(), reliable, selected, z.argmax() != reference.argmax()
    concentration, confidence = (log_mean.exp() * log_mean).sum(), reference.softmax(0).max()
    scalars = torch.stack([entropy, concentration, p.max(), confidence, deviation @ last])
    report = torch.cat([torch.stack(flags), scalars, z, p])
    return report, gradient, torch.stack([average, probabilities, logits, centre, deviation])


def stage(stats: Tensor, moments: Tensor, gradient: Tensor, total: Tensor) -> tuple[Tensor, ...]:
    mean, variance = stats
    change, spread = moments[0] - mean, (moments[1] - moments[0] ** 2).clamp(min=0)
    moved = variance + RATE * (spread - variance + (1 - RATE) * change**2)
    stats = torch.stack([mean + RATE * change, moved])
    scale = (gradient[0] - mean * gradient[1]) / (variance + EPSILON).sqrt()
    total = total + torch.stack([scale, gradient[1]])
    return stats.isfinite().all() & total.isfinite().all(), stats, total


def fold(theta: Tensor, stats: Tensor) -> tuple[Tensor]:
    scale = theta[0] / (stats[1] + EPSILON).sqrt()
    return (torch.stack([scale, theta[1] - stats[0] * scale]),)


def update(
    theta: Tensor, source: Tensor, speed: Tensor, total: Tensor, fisher: Tensor, stats: Tensor
) -> tuple[Tensor, ...]:
    speed = MOMENTUM * speed + total + 2 * FISHER * fisher * (theta - source)
    theta = theta - LR * speed
    return theta, speed, *fold(theta, stats)


def drift(moments: Tensor, origin: Tensor, weights: Tensor, rows: Tensor) -> tuple[Tensor, ...]:
    x = weights * (moments[0] - origin)
    length = x @ x
    x = x / length.clamp(min=1).sqrt()
    fast, middling, slow = rows[1].lerp(x, 0.5), rows[2].lerp(x, RATE), rows[3].lerp(x, 0.01)
    gaps = torch.stack([x - rows[0], x - rows[2], middling, fast - slow]).square().sum(1)
    report = torch.cat([torch.stack([length.isfinite(), length.clamp(max=1)]), gaps])
    return report, torch.stack([x, fast, middling, slow])


def perturb(theta: Tensor, gradient: Tensor) -> tuple[Tensor]:
    return (theta + 0.05 * gradient / gradient.norm(),)


def blend(average: Tensor, values: Tensor) -> tuple[Tensor]:
    return (average.lerp(values.square(), RATE),)


# The arguments of each, and the buffers of ours that hold its results.
MATHS: dict[Callable, tuple[str, str]] = {
    score: ("z reference history", "report z_gradient next_history"),
    stage: ("stats moments gradient total", "verdict next_stats next_total"),
    update: ("theta source speed total fisher stats", "theta speed affine"),
    fold: ("theta stats", "affine"),
    drift: ("moments origin weights rows", "drift_report next_rows"),
    perturb: ("theta gradient", "affine"),
    blend: ("speed gradient", "speed"),
}
FETCHED = {score, stage, drift}
LEARNING_FRAME = score, stage, update


def inputs() -> dict[str, np.ndarray]:
    random = np.random.default_rng(0)
    shapes = {
        **dict.fromkeys(["z", "reference", "z_gradient"], (CLASSES,)),
        **dict.fromkeys(["history", "next_history"], (5, CLASSES)),
        **dict.fromkeys(["origin", "weights"], (CHANNELS,)),
        **dict.fromkeys(["rows", "next_rows"], (4, CHANNELS)),
        **dict.fromkeys(["stats", "moments", "gradient", "total", "theta"], (2, CHANNELS)),
        **dict.fromkeys(["source", "speed", "fisher", "affine"], (2, CHANNELS)),
        **dict.fromkeys(["next_stats", "next_total"], (2, CHANNELS)),
    }
    arrays = {name: random.uniform(0.1, 1, shape).astype("f4") for name, shape in shapes.items()}
    return {**arrays, "z": 3 * random.standard_normal(CLASSES, np.float32)}


def ours(kernels: TritonKernels) -> tuple[dict[Callable, Step], dict[str, k.Buffer]]:
    memory = kernels.memory
    b = {name: memory.of(array) for name, array in inputs().items()}
    b.update(report=memory.report(k.SCORE_SCALARS + 2 * CLASSES), drift_report=memory.report(6))
    scale_at, shift_at = (memory.of(at, np.int32) for at in np.arange(PARAMETERS).reshape(2, -1))
    channels = k.Channels(scale_at, shift_at, memory.of(np.full(CHANNELS, EPSILON)))
    norms = k.Norms(channels, b["stats"], b["stats"])
    scoring = k.ScoreRule(LIMIT, SIMILAR, True, probabilities_rate=RATE, logits_rate=RATE)
    stepping = k.UpdateRule(PARAMETERS, 1, FISHER, b["fisher"], step=True, lr=LR, momentum=MOMENTUM)
    moments = k.NewMoments(b["moments"], RATE, b["next_stats"])
    gradient = k.NewGradient(b["gradient"], b["total"], b["next_total"])

    def named(names: str) -> list[Any]:
        return [b[name] for name in names.split()]

    scored = named("z reference history next_history z_gradient report")
    stepped = named("theta source speed total")
    drifted = named("moments origin weights rows next_rows drift_report")
    drifting = k.DriftRule(1, 0.5, RATE, 0.01)
    return {
        score: lambda: kernels.score(*scored, scoring),
        stage: lambda: kernels.stage(norms, moments, gradient),
        update: lambda: kernels.update(*stepped, stepping, norms, b["affine"]),
        fold: lambda: kernels.fold(b["theta"], norms, b["affine"]),
        drift: lambda: (kernels.drift(*drifted, drifting), b["drift_report"].read()),
        perturb: lambda: kernels.perturb(b["theta"], b["gradient"], PARAMETERS, 0.05, b["affine"]),
        blend: lambda: kernels.blend(b["speed"], b["gradient"], RATE, 1, True),
    }, b


def rival(maths: Callable, mode: str | None) -> Step:
    arrays = inputs()
    tensors = [torch.from_numpy(arrays[name]).cuda() for name in MATHS[maths][0].split()]
    for tensor in tensors:
        torch._dynamo.mark_static_address(tensor)  # or CUDA graphs would copy each input
    function = torch.compile(maths, mode=mode, fullgraph=True) if mode else maths

    def step() -> tuple[Tensor, ...]:
        results = function(*tensors)
        return (results[0].cpu(), *results[1:]) if maths in FETCHED else results

    return step


def check(kernels: TritonKernels, maths: Callable, step: Step) -> None:
    steps, buffers = ours(kernels)
    verdict = steps[maths]()
    for name, result in zip(MATHS[maths][1].split(), step(), strict=True):
        expected = verdict if name == "verdict" else buffers[name].read()
        np.testing.assert_allclose(result.cpu().flatten(), expected, 1e-3, 1e-4, err_msg=name)


def microseconds(contenders: list[list[Step]]) -> list[float]:
    """The median of each, taking turns."""
    times: list[list[float]] = [[] for _ in contenders]
    for _ in range(ROUNDS):
        for steps, own in zip(contenders, times, strict=True):
            start = time.perf_counter()
            for _ in range(CALLS):
                for step in steps:
                    step()
            first_gpu().wait()
            torch.cuda.synchronize()
            own.append(1e6 * (time.perf_counter() - start) / CALLS)
    return [statistics.median(own) for own in times]


def main() -> None:
    gpu = first_gpu()
    with tempfile.TemporaryDirectory() as folder:
        code = cubins.read(cubins.compile_into(Path(folder, "code"), gpu.target, variants(CLASSES)))
    kernels = TritonKernels(cubins.CubinLaunch(gpu, code), gpu)
    rivals = [{m: rival(m, mode) for m in MATHS} for mode in (None, "default", "reduce-overhead")]
    for steps in rivals:
        for maths, step in steps.items():
            check(kernels, maths, step)

    print(f"{gpu.name}; {describe_machine('torch', 'triton', 'cuda-bindings')}\n")
    print("| | ours, µs | eager | `torch.compile` | with CUDA graphs |\n|---|---|---|---|---|")
    rows = {**{f"`{m.__name__}`": (m,) for m in MATHS}, "a learning frame": LEARNING_FRAME}
    sides = [ours(kernels)[0], *rivals]
    for title, parts in rows.items():
        own, *others = microseconds([[side[part] for part in parts] for side in sides])
        print(f"| {title} | {own:.0f} |", *(f"{other / own:.1f}x |" for other in others))


if __name__ == "__main__":
    main()
