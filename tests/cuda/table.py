"""The outcomes as Markdown."""

from collections.abc import Callable, Iterable, Iterator

from outcome import Measurement, Outcome

LEGEND = """\
Counts are for one steady frame of Tent with a window of 1, or for a detector of stats and one
backward pass. A launch is a kernel, ours or ONNX Runtime's, or a call to cuDNN or cuBLAS.
Frozen inference has tensor cores and no node on the CPU, and is the least of two layouts and of two
sources: the row's, and that at opset 13 or 14.
The ViTs' small pictures, and ViT-B's few blocks, keep the check short."""


def _steady(pattern: str) -> Callable[[Outcome], int]:
    return lambda outcome: outcome.step.steady.of(pattern)


def _frozen(outcome: Outcome, count: Callable[[Measurement], int]) -> int | str:
    return "-" if outcome.frozen.flaw_as_baseline() else count(outcome.frozen)


def _both(pattern: str) -> Callable[[Outcome], str]:
    def count(measurement: Measurement) -> int:
        return measurement.steady.of(pattern)

    return lambda outcome: f"{_frozen(outcome, count)} / {count(outcome.step)}"


def _tensor_cores(outcome: Outcome) -> str:
    counts, convolutions = outcome.step.steady, "*/launch/cudnn/convolution"
    return f"{counts.of(f'{convolutions}/*/tensor cores')} of {counts.of(convolutions)}"


def _while_recording(outcome: Outcome) -> str:
    counts = outcome.step.whole_run
    return f"{counts['recording/allocation']} / {counts['recording/wait']}"


SETTINGS = {
    "Row": lambda o: o.row.name,
    "Model": lambda o: o.row.title,
    "Opset": lambda o: o.row.export.opset,
    "Precision": lambda o: o.row.export.precision,
    "ONNX Runtime": lambda o: o.step.version,
}
FIGURES = {
    "Nodes": lambda o: o.step.nodes,
    "On the CPU": lambda o: len(o.step.cpu_nodes),
    "Frozen launches": lambda o: _frozen(o, lambda frozen: frozen.launches),
    "Step launches": lambda o: o.step.launches,
    "Ratio": lambda o: f"{o.ratio:.2f}" if o.ratio else "-",
    "Convolutions on tensor cores": _tensor_cores,
    "Uploads": _steady("*/upload"),
    "Downloads": _steady("*/download"),
    "Device copies, frozen / step": _both("*/device copy"),
    "Memsets, frozen / step": _both("*/memset"),
    "Replays": _steady("replay"),
    "Launches outside replays": _steady("direct/launch"),
    "Allocations / waits in recording": _while_recording,
    "Saved MB": lambda o: f"{o.step.saved_bytes / 1e6:.1f}",
}


def lines(outcomes: Iterable[Outcome]) -> Iterator[str]:
    yield _line([*SETTINGS, *FIGURES])
    yield "|---" * (len(SETTINGS) + len(FIGURES)) + "|"
    for outcome in outcomes:
        figures = ("-" if outcome.step.error else cell(outcome) for cell in FIGURES.values())
        yield _line([*(cell(outcome) for cell in SETTINGS.values()), *figures])


def _line(cells: list) -> str:
    return f"| {' | '.join(map(str, cells))} |"
