"""The kernels in NumPy: the CPU's back end, and the reference for the Triton ones."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, TypeVar, cast

import numpy as np

from .buffer import HOST, Buffer
from .interface import (
    LARGEST,
    SCORE_SCALARS,
    TINY,
    DriftRule,
    NewGradient,
    NewMoments,
    Norms,
    Score,
    ScoreRule,
    UpdateRule,
)

Operation = TypeVar("Operation", bound=Callable[..., Any])


def quietly(operation: Operation) -> Operation:
    """Non-finite input is expected, and is reported by return value rather than by warnings."""

    # A new errstate for each call: NumPy 1's own decorator shares one between threads.
    @functools.wraps(operation)
    def run(*args: Any, **kwargs: Any) -> Any:
        with np.errstate(all="ignore"):
            return operation(*args, **kwargs)

    return cast(Operation, run)


def log_softmax(logits: np.ndarray) -> np.ndarray:
    shifted = logits - logits.max()
    return shifted - np.log(np.exp(shifted).sum())


def is_finite(*arrays: np.ndarray) -> bool:
    return all(np.abs(array).max() < LARGEST for array in arrays)


def dot(left: np.ndarray, right: np.ndarray) -> float:
    # Not np.dot: BLAS would wake a thread pool that competes with ONNX Runtime's.
    return float((left * right).sum())


def _positions(norms: Norms) -> list[np.ndarray]:
    """Of the scales and of the shifts. Indexing with NumPy's own integers is twice as fast."""
    return [at.host.astype(np.intp) for at in (norms.channels.scale_at, norms.channels.shift_at)]


def _in_use(norms: Norms) -> np.ndarray:
    statistics = norms.statistics.host
    if norms.share < 1:
        statistics = statistics + (1 - norms.share) * (norms.stored.host - statistics)
    return statistics.reshape(2, -1)


def _stage_moments(norms: Norms, new: NewMoments) -> bool:
    new.next_statistics.copy_from(norms.statistics)
    mean, variance = new.next_statistics.host.reshape(2, -1)
    frame_mean, frame_square = new.moments.host.reshape(2, -1)
    frame_variance = np.maximum(frame_square - frame_mean * frame_mean, 0)
    drift = frame_mean - mean
    # Equal to averaging mean squares, without their cancellation building up over time.
    step = new.rate * (frame_variance - variance + (1 - new.rate) * drift * drift)
    streams = norms.channels.epsilon.host > 0
    if new.spread:
        ratios = (frame_variance + drift * drift) / (variance + norms.channels.epsilon.host)
        new.spread.host[0] = ratios[: new.streamed].sum(where=streams[: new.streamed])
    np.add(variance, step, out=variance, where=streams)
    np.add(mean, new.rate * drift, out=mean, where=streams)
    late = slice(new.streamed, None)
    mean[late], variance[late] = norms.stored.host.reshape(2, -1)[:, late]
    return is_finite(new.next_statistics.host)


def _stage_gradient(norms: Norms, new: NewGradient) -> bool:
    scale_at, shift_at = _positions(norms)
    mean, variance = _in_use(norms)
    gradient = new.affine_gradient.read()
    centred = gradient[scale_at] - mean * gradient[shift_at]
    gradient[scale_at] = centred / np.sqrt(variance + norms.channels.epsilon.host)
    np.add(new.total.host, gradient, out=new.next_total.host)
    return is_finite(new.next_total.host)


class NumpyKernels:
    name = "numpy"
    memory = HOST

    def score(
        self,
        logits: Buffer,
        reference_logits: Buffer,
        history: Buffer,
        next_history: Buffer,
        logits_gradient: Buffer,
        report: Buffer,
        rule: ScoreRule,
    ) -> Score:
        z, reference = logits.host, reference_logits.host
        if not is_finite(z, reference):
            report.clear()
            return Score.parse(report.read())

        next_history.copy_from(history)
        rows = next_history.host.reshape(-1, z.size)
        average, window_probabilities, window_logits, centre, last_deviation = rows
        log_p = log_softmax(z)
        p = np.exp(log_p)
        entropy = -dot(p, log_p)
        similarity = dot(p, average) / ((dot(p, p) * dot(average, average)) ** 0.5 + TINY)
        reliable = entropy < rule.entropy_limit
        selected = reliable and similarity < rule.similarity_limit

        if rule.pseudo_label:
            logits_gradient.write(p)
            logits_gradient.host[z.argmax()] -= 1
        else:
            weight = np.exp(rule.entropy_limit - entropy) if rule.weighted else 1.0
            logits_gradient.write(-weight * p * (log_p + entropy))

        if selected or (reliable and rule.average_reliable):
            window_probabilities += rule.probabilities_rate * (p - window_probabilities)
        window_logits += rule.logits_rate * (z - window_logits)
        log_mean = log_softmax(window_logits)
        concentration = dot(np.exp(log_mean), log_mean)

        confidence = np.exp(log_softmax(reference).max())
        share = confidence / (confidence + p.max())
        share += rule.centring * (0.5 - share)
        mixed = z + share * (reference - z) if rule.mix_reference else z
        answer = mixed - rule.centring * centre
        deviation = mixed - centre
        deviation -= deviation.mean()
        deviation /= dot(deviation, deviation) ** 0.5 + TINY
        resemblance = dot(deviation, last_deviation)
        last_deviation[:] = deviation
        centre += rule.centre_rate * (mixed - centre)

        flags = True, reliable, selected, z.argmax() != reference.argmax()
        measures = entropy, concentration, p.max(), confidence, resemblance
        report.host[:SCORE_SCALARS] = *flags, *measures
        report.host[SCORE_SCALARS:] = np.concatenate([answer, np.exp(log_softmax(answer))])
        return Score.parse(report.read())

    @quietly
    def stage(self, norms: Norms, moments: NewMoments | None, gradient: NewGradient | None) -> bool:
        finite = moments is None or _stage_moments(norms, moments)
        return (gradient is None or _stage_gradient(norms, gradient)) and finite

    @quietly
    def fold(self, theta: Buffer, norms: Norms, affine: Buffer) -> None:
        scale_at, shift_at = _positions(norms)
        mean, variance = _in_use(norms)
        scale = theta.host[scale_at] / np.sqrt(variance + norms.channels.epsilon.host)
        affine.host[scale_at] = scale
        affine.host[shift_at] = theta.host[shift_at] - mean * scale

    @quietly
    def drift(
        self,
        moments: Buffer,
        origin: Buffer,
        weights: Buffer,
        history: Buffer,
        next_history: Buffer,
        report: Buffer,
        rule: DriftRule,
    ) -> None:
        x = weights.host * (moments.host[: origin.size] - origin.host)
        length = dot(x, x)
        x /= max(length / rule.largest, 1) ** 0.5
        next_history.copy_from(history)
        last, fast, middling, slow = next_history.host.reshape(4, -1)
        step, surprise = x - last, x - middling
        last[:] = x
        fast += rule.fast_rate * (x - fast)
        middling += rule.middling_rate * surprise
        slow += rule.slow_rate * (x - slow)
        distances = (dot(each, each) for each in (x, step, surprise, middling, fast - slow))
        report.host[:] = length < LARGEST, *distances

    @quietly
    def update(
        self,
        theta: Buffer,
        theta0: Buffer,
        velocity: Buffer,
        gradient_sum: Buffer,
        rule: UpdateRule,
        norms: Norms,
        affine: Buffer,
    ) -> None:
        values, recovery = theta.host, rule.recovery
        gradient = rule.gradient_scale * gradient_sum.host
        gradient_sum.clear()
        to_source = 2 * rule.fisher_weight * rule.fisher.host if rule.fisher else 0.0
        to_anchor = 2 * rule.recovery_weight * recovery.fisher.host if recovery else 0.0
        overshoot = np.maximum(rule.lr * (to_source + to_anchor), 1)
        if rule.fisher:
            gradient += to_source / overshoot * (values - theta0.host)
        gradient[rule.adapted :] = 0

        if recovery is not None:
            if rule.track:
                recovery.group_gradient.host += gradient
            gradient += to_anchor / overshoot * (values - recovery.anchor.host)
            if rule.group_scale > 0:
                recovery.square_sum.host += (rule.group_scale * recovery.group_gradient.host) ** 2
                recovery.theta_sum.host += values
                recovery.group_gradient.clear()
            if rule.fold_rate > 0:
                for average, total in (
                    (recovery.fisher, recovery.square_sum),
                    (recovery.anchor, recovery.theta_sum),
                ):
                    self.blend(average, total, rule.fold_rate, rule.fold_scale, square=False)
                    total.clear()

        if rule.step:
            speed = rule.momentum * velocity.host + gradient
            stepped = values - rule.lr * (
                gradient + rule.momentum * speed if rule.nesterov else speed
            )
            # A penalty can overflow even though every frame's gradient was finite.
            safe = (np.abs(stepped) < LARGEST) & (np.abs(speed) < LARGEST)
            np.copyto(values, stepped, where=safe)
            np.copyto(velocity.host, speed, where=safe)
        if rule.keep >= 0:
            values[rule.keep :] = theta0.host[rule.keep :]
            velocity.clear()
        if rule.average is not None:
            self.blend(*rule.average, 1.0, square=False)
        self.fold(theta, norms, affine)

    def perturb(
        self, theta: Buffer, gradient: Buffer, adapted: int, radius: float, perturbed: Buffer
    ) -> None:
        direction = gradient.host[:adapted]
        perturbed.copy_from(theta)
        perturbed.host[:adapted] += radius / (dot(direction, direction) ** 0.5 + TINY) * direction

    def blend(
        self, average: Buffer, values: Buffer, rate: float, scale: float, square: bool
    ) -> None:
        target = scale * values.host
        average.host += rate * ((target * target if square else target) - average.host)
