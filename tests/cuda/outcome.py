"""What was measured for one row in one stack, and the conditions that it must meet."""

import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field

from counts import Counts
from rows import Mode, Row


@dataclass
class Measurement:
    """As measure.py writes it."""

    version: str
    error: str = ""
    log: str = ""
    load_log: str = ""
    steady: Counts = field(default_factory=Counts)  # of one frame
    whole_run: Counts = field(default_factory=Counts)
    nodes: int = 0
    cpu_nodes: list[tuple[str, str]] = field(default_factory=list)  # name and operator
    frames_without_update: int = 0
    recovered_from: list[str] = field(default_factory=list)
    has_tail: bool = False  # which belongs on the CPU, and is in no count
    ran_tail: bool = False
    frame_bytes: int = 0
    saved_bytes: int = 0

    def __post_init__(self) -> None:
        self.steady, self.whole_run = Counts(self.steady), Counts(self.whole_run)

    @property
    def launches(self) -> int:
        return self.steady.of("*/launch")

    @property
    def cpu_operators(self) -> str:
        return _listed(Counter(operator for _, operator in self.cpu_nodes))

    def flaw_as_baseline(self) -> str:
        if self.cpu_nodes:
            return f"it has nodes on the CPU: {self.cpu_operators}"
        return self.error or _listed(self.whole_run.under("unmodelled"))


@dataclass
class Outcome:
    row: Row
    step: Measurement
    frozen: Measurement

    @property
    def ratio(self) -> float | None:
        if self.step.error or self.frozen.flaw_as_baseline():
            return None
        return self.step.launches / self.frozen.launches

    def faults(self) -> list[str]:
        if self.step.error:
            return [self.step.error]
        of_mode = {
            Mode.DEFAULT: (self._on_gpu, self._recorded, self._lean),
            Mode.DETECTOR: (self._on_gpu, self._recorded, self._lean),
            Mode.NUMPY: (self._on_gpu, self._recorded),
            Mode.UNRECORDED: (self._on_gpu, self._unrecorded),
            Mode.CPU_NODE: (self._names_cpu_node, self._unrecorded),
        }
        return [fault for check in (self._sound, *of_mode[self.row.mode]) for fault in check()]

    def _sound(self) -> Iterator[str]:
        step = self.step
        if step.recovered_from:  # the adapter hides a fault from its caller
            yield f"the adapter recovered from a fault: {step.recovered_from[0]}"
        if step.has_tail and not step.ran_tail:
            yield "the tail did not run"
        if step.frames_without_update:
            yield f"{step.frames_without_update} of the last frames made no update"
        if not (step.nodes and step.launches):
            yield "no node was seen to run"
        if calls := step.whole_run.under("unmodelled"):
            yield f"the stand-in lacks a call: {_listed(calls)}"
        if stale := step.whole_run.under("stale"):
            yield f"work ran with stale memory: {_listed(stale)}"
        if plain := step.steady.of("*/launch/cudnn/convolution/fp16/plain"):
            yield f"{plain} fp16 convolutions don't ask for tensor cores"

    def _on_gpu(self) -> Iterator[str]:
        if self.step.cpu_nodes:
            yield f"nodes run on the CPU: {self.step.cpu_operators}"

    def _recorded(self) -> Iterator[str]:
        steady, whole_run = self.step.steady, self.step.whole_run
        # NumPy's kernels wait for each result, so they may split a frame further.
        most = {Mode.DEFAULT: 2, Mode.DETECTOR: 3}.get(self.row.mode, steady["replay"])
        if not 2 <= steady["replay"] <= most:
            yield f"a frame is {steady['replay']} replays, not 2" + " or 3" * (most == 3)
        if direct := steady.of("direct/launch"):
            yield f"{direct} launches are outside replays"
        if mistakes := whole_run.under("recording") | whole_run.under("capture/invalidated"):
            yield f"recording is not clean: {_listed(mistakes)}"

    def _unrecorded(self) -> Iterator[str]:
        counts = self.step.whole_run if self.row.mode is Mode.UNRECORDED else self.step.steady
        if counts["replay"]:
            yield f"it made {counts['replay']} replays, not 0"

    def _lean(self) -> Iterator[str]:
        step, model = self.step, self.row.export.model
        uploads, size = step.steady.of("*/upload"), step.steady.of("*/upload bytes")
        if (uploads, size) != (1, step.frame_bytes):
            yield f"a frame is {uploads} uploads of {size} bytes, not 1 of {step.frame_bytes}"
        if model.most_saved_bytes and step.saved_bytes > model.most_saved_bytes:
            yield f"it saves {step.saved_bytes} bytes, over {model.most_saved_bytes:.0f}"
        if model.most_launches and self.ratio is None:
            yield f"frozen inference is no baseline: {self.frozen.flaw_as_baseline()}"
        elif model.most_launches and self.ratio > model.most_launches:
            yield (
                f"a step is {step.launches} launches, over {model.most_launches} times "
                f"frozen inference's {self.frozen.launches}"
            )

    def _names_cpu_node(self) -> Iterator[str]:
        if not self.step.cpu_nodes:
            yield "no node runs on the CPU, so this row needs another operator"
        unnamed = [name for name, _ in self.step.cpu_nodes if name not in self.step.load_log]
        if unnamed and len(unnamed) == len(self.step.cpu_nodes):
            yield "load's log names none of the nodes on the CPU"
        elif len(unnamed) > sum(map(int, re.findall(r" and (\d+) more", self.step.load_log))):
            yield f"load's log neither names nor counts these nodes on the CPU: {unnamed}"


def _listed(counts: dict[str, int]) -> str:
    return ", ".join(f"{name} ({count})" for name, count in counts.items())
