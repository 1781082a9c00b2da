"""The adaptation maths on flat arrays: one interface, in NumPy and in Triton."""

from .buffer import HOST, Buffer, Memory
from .interface import (
    SCORE_SCALARS,
    Average,
    Channels,
    Drift,
    DriftRule,
    HistoryRow,
    Kernels,
    NewGradient,
    NewMoments,
    Norms,
    Recovery,
    Score,
    ScoreRule,
    UpdateRule,
)
from .numpy_backend import NumpyKernels
from .shadowing import step_aside

if __name__ == "kernels":
    step_aside()

__all__ = [
    "HOST",
    "SCORE_SCALARS",
    "Average",
    "Buffer",
    "Channels",
    "Drift",
    "DriftRule",
    "HistoryRow",
    "Kernels",
    "Memory",
    "NewGradient",
    "NewMoments",
    "Norms",
    "NumpyKernels",
    "Recovery",
    "Score",
    "ScoreRule",
    "UpdateRule",
]
