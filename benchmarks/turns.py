"""Contenders in processes of their own that take turns, so a machine's moods hit them all alike."""

import json
import subprocess
import sys
import time
import warnings
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

SIDE = 224
PAUSE = 0.1  # seconds, for the last contender's threads to stop spinning

Entry = tuple[str, dict]
"""A function in contenders.py, and its arguments."""


class Contender:
    def __init__(self, process: subprocess.Popen) -> None:
        self._process = process

    def send(self, frames: Path, positions: Iterable[int]) -> None:
        print(json.dumps([str(frames), list(positions)]), file=self._process.stdin, flush=True)

    def receive(self) -> dict:
        if not (line := self._process.stdout.readline()):
            raise SystemExit(f"A contender failed: {self._process.args[2:]}")
        return json.loads(line)

    def turn(self, frames: Path, positions: Iterable[int]) -> dict:
        time.sleep(PAUSE)
        self.send(frames, positions)
        return self.receive()


@contextmanager
def started(entries: dict[str, Entry], frames: Path) -> Iterator[dict[str, Contender]]:
    script, pipes = Path(__file__).with_name("contenders.py"), subprocess.PIPE
    with ExitStack() as stack:
        contenders = {}
        for name, (kind, arguments) in entries.items():
            command = [sys.executable, script, kind, json.dumps(arguments, default=str)]
            process = subprocess.Popen(command, stdin=pipes, stdout=pipes, text=True)
            contenders[name] = Contender(stack.enter_context(process))
            contenders[name].turn(frames, [])
        yield contenders


def write_frozen(module: object, path: Path) -> None:
    """BatchNorm folded and weights inline: what a user without edge-tta would deploy."""
    import torch

    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        torch.onnx.export(module, (torch.zeros(1, 3, SIDE, SIDE),), str(path), dynamo=False)
