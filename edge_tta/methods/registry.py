"""The methods by name, and the reset policy that any of them can be given."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

from edge_tta.errors import EdgeTTAError
from edge_tta.runtime.source import SourceParameters

from .auto.method import auto
from .loop import Loop
from .papers import adacontrast, asr, eata, rdumb, roid, sar, tent, zerosiam
from .parts import Method, Options, Setup

METHODS: dict[str, Callable[[Setup], Method]] = {
    "frozen": lambda _: Method(window=0),
    "stats": lambda setup: Method(setup.window),
    "tent": tent.tent,
    "eta": eata.eta,
    "eata": eata.eata,
    "sar": sar.sar,
    "rdumb": rdumb.rdumb,
    "roid": roid.roid,
    "adacontrast": adacontrast.adacontrast,
    "zerosiam": zerosiam.zerosiam,
    "auto": auto,
}
# The others minimise the entropy of one softmax.
FOR_ANY_TASK = ("auto", "stats", "frozen")


def check_method(name: str) -> None:
    if not isinstance(name, str) or name not in METHODS:
        raise EdgeTTAError(f"Unknown method {name!r}. Choose from {', '.join(METHODS)}.")


def new_loop(name: str, source: SourceParameters, options: Options) -> Loop:
    check_method(name)
    if not (source.manifest.has_softmax or name in FOR_ANY_TASK):
        raise EdgeTTAError(
            f"{name} needs one softmax over the classes, and this model's task is "
            f"{source.manifest.task}. Choose from {', '.join(FOR_ANY_TASK)}."
        )
    if not source.measured:  # the stream measures it, so it needs a copy of its own
        source = SourceParameters(source.bundle, source.kernels)
    setup = Setup(source, options)
    return Loop(setup, _with_chosen_reset(METHODS[name](setup), setup))


def _with_chosen_reset(method: Method, setup: Setup) -> Method:
    """The `reset` option takes the place of a method's own policy."""
    choice = setup.options.given.get("reset")
    # ASR resets only theta, which never moves without an optimiser.
    if not (choice and method.window) or (choice == "asr" and not method.optimiser):
        return method
    setup.options.unread.discard("reset")
    if choice == "asr":
        return replace(method, reset=None, asr=method.asr or asr.AdaptiveSelectiveReset(setup))
    return replace(method, reset=rdumb.PeriodicReset(setup) if choice == "periodic" else None)
