"""Fits a stored state to the bundle that loads it, which may have been calibrated otherwise.

A folded site's theta and running statistics mean something only beside the source statistics that
they were learned with. They are moved so that the site computes what it did, both on the source's
statistics and on those in use. Gradients are sums over normalised inputs, so they stay.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from edge_tta.formats.state import State
from edge_tta.runtime.source import SourceParameters

from . import first_frames
from .auto.detector import LARGEST, origin_and_weights

SOURCE = "source"  # the part of a state that records its `Basis`
_FIRST_FRAMES = first_frames.FirstFramesStatistics.name
# The change of theta is linear, so it also suits sums and differences of thetas.
_THETAS = (
    *("parameters.theta", "asr.anchor", "asr.theta_sum"),
    *("ensembling.anchor", "step.encoder", "recall.offsets"),
)
_STATISTICS = "parameters.statistics", "streamed_source.statistics"
_SIGNATURES = "detector.history", "recall.signatures"


class Basis(NamedTuple):
    """The source's means and variances, each [2, C], that a state was learned beside."""

    statistics: np.ndarray
    usual: np.ndarray | None

    @classmethod
    def of(cls, source: SourceParameters) -> Basis:
        return cls(source.statistics.read().reshape(2, -1), source.usual)

    def arrays(self) -> dict[str, np.ndarray]:
        return {name: array for name, array in self._asdict().items() if array is not None}


def stored_basis(state: State, source: SourceParameters) -> Basis | None:
    """None where the state gives no sign that it differs from the source's."""
    shape = 2, source.manifest.channels
    if "statistics" in (record := state.get(SOURCE, {})):
        usual = record["usual"].reshape(shape) if "usual" in record else None
        return Basis(record["statistics"].reshape(shape), usual)
    # Early states have no such record.
    if source.usual is None or not source.folded.any():
        return None
    if {"frames", "statistics"} <= (first := state.get(_FIRST_FRAMES, {})).keys():
        unmeasured = np.broadcast_to(np.array([[0], [1]], np.float32), shape)
        measured = first["frames"] >= first_frames.FRAMES
        folded = first["statistics"].reshape(shape) if measured else unmeasured
    elif (implied := _implied_by_theta(state, source)) is not None:
        folded = implied
    else:
        return None
    own = Basis.of(source).statistics, source.usual
    return Basis(*(np.where(source.folded, folded, each) for each in own))


def first_frames_of(state: State, basis: Basis) -> Mapping[str, np.ndarray]:
    """For an uncalibrated bundle. A calibrated one's statistics spare it the measuring."""
    complete = np.array(first_frames.FRAMES, np.int64)
    return state.get(_FIRST_FRAMES, {"statistics": basis.statistics.ravel(), "frames": complete})


def carried_over(state: State, old: Basis, source: SourceParameters) -> State:
    new, carried = Basis.of(source), {part: dict(arrays) for part, arrays in state.items()}

    def present(keys: tuple[str, ...]) -> list[tuple[dict[str, np.ndarray], str]]:
        places = (key.split(".") for key in keys)
        return [(carried[part], name) for part, name in places if name in carried.get(part, {})]

    if not np.array_equal(old.statistics, new.statistics):
        move = _Move(source, old.statistics, new.statistics)
        for arrays, name in present(_THETAS):
            arrays[name] = move.theta(arrays[name])
        for arrays, name in present(_STATISTICS):
            arrays[name] = move.statistics(arrays[name], arrays.get("share", np.ones(())).item())
    if old.usual is None or new.usual is None or np.array_equal(old.usual, new.usual, True):
        return carried
    for arrays, name in present(_SIGNATURES):
        arrays[name] = _moved_signatures(arrays[name], source, old.usual, new.usual)
    if "detector" in carried:
        # Its averages start again. What is left of the step would pass for a change of the input,
        # which drops all that was learned.
        carried["detector"] |= {"frames": np.array(0, np.int64), "scatter": np.array(0.0)}
    return carried


class _Move:
    """From one set of source statistics to another. It leaves a channel alone where they agree."""

    def __init__(self, source: SourceParameters, old: np.ndarray, new: np.ndarray) -> None:
        self._scale_at, self._shift_at, self._epsilon = source.channel_arrays()
        self._old, self._new = old.astype(np.float64), new.astype(np.float64)
        self._deviation = np.sqrt(self._old[1] + self._epsilon)
        self._growth = np.sqrt(self._new[1] + self._epsilon) / self._deviation
        self._step = self._new[0] - self._old[0]

    def theta(self, array: np.ndarray) -> np.ndarray:
        rows = array.reshape(-1, self._old.size).copy()
        rows[:, self._shift_at] += rows[:, self._scale_at] / self._deviation * self._step
        rows[:, self._scale_at] *= self._growth
        return rows.reshape(array.shape)

    def statistics(self, array: np.ndarray, share: float) -> np.ndarray:
        """Those in use lie `share` of the way from the source's to these. Their deviation has to
        grow as the source's does, and their mean to move by the step, scaled to that deviation.
        """
        mean, variance = array.reshape(self._old.shape)
        excess, source = variance - self._old[1], self._deviation
        in_use = np.sqrt(source**2 + share * excess)
        mean = mean + self._step * (1 + excess / (source * (source + in_use)))
        variance = self._new[1] + self._growth**2 * excess
        return np.concatenate([mean, np.maximum(variance, 0)]).astype(array.dtype)


def _implied_by_theta(state: State, source: SourceParameters) -> np.ndarray | None:
    """A folded site's theta starts as its source mean and deviation, and stays near them.

    That is exact for a channel that has never stepped, so only those can show a new calibration.
    """
    parameters = state.get("parameters", {})
    if not {"theta", "statistics"} <= parameters.keys():
        return None
    scale_at, shift_at, epsilon = source.channel_arrays()
    theta, source_theta = parameters["theta"].reshape(source.theta.size), source.theta.read()
    running_mean = parameters["statistics"].reshape(2, epsilon.size)[0]
    never_stepped = state.get("counters", {}).get("updates") == 0
    exact = source.folded & (never_stepped | (theta[shift_at] == running_mean))
    at = np.concatenate([scale_at[exact], shift_at[exact]])
    if source.measured and np.allclose(theta[at], source_theta[at], rtol=1e-4, atol=1e-6):
        return None
    return np.stack([theta[shift_at], np.maximum(theta[scale_at] ** 2 - epsilon, 0)])


def _moved_signatures(
    array: np.ndarray, source: SourceParameters, old: np.ndarray, new: np.ndarray
) -> np.ndarray:
    """Exact but for a shift so large that the detector shortened its signature."""
    old_origin, old_weights = origin_and_weights(source.manifest, old)
    origin, weights = origin_and_weights(source.manifest, new)
    rows = array.reshape(-1, origin.size)
    means = old_origin + rows / np.where(old_weights > 0, old_weights, np.inf)
    rows = np.where(old_weights > 0, weights * (means - origin), 0)
    rows /= np.sqrt(np.maximum(np.square(rows).sum(axis=1, keepdims=True) / LARGEST, 1))
    return rows.reshape(array.shape).astype(array.dtype)
