"""The losses in NumPy. `losses.Losses` says what each computes."""

from __future__ import annotations

import numpy as np

from .buffer import Buffer
from .losses import (
    DIVERSITY_FLOOR,
    LIKELIHOOD_CLIP,
    LIKELIHOOD_FLOOR,
    NEIGHBOURS,
    SHORTEST,
    TEMPERATURE,
    Appraisal,
    RunningMean,
    Table,
)
from .numpy_backend import dot, is_finite, log_softmax, quietly


def _through_softmax(p: np.ndarray, gradient: np.ndarray) -> np.ndarray:
    return p * (gradient - dot(p, gradient))


def _inverse_length(vector: np.ndarray) -> float:
    length = dot(vector, vector) ** 0.5
    return 0.0 if length < SHORTEST else 1 / length


def _rows(table: Table) -> tuple[np.ndarray, np.ndarray]:
    rows = table.similarities.size
    keys, values = (each.host.reshape(rows, -1)[: table.used] for each in table[:2])
    return keys, values


class NumpyLosses:
    # Products with a table use einsum: BLAS would wake a pool that competes with ONNX Runtime's.

    @quietly
    def appraise(
        self,
        logits: Buffer,
        history: Buffer,
        next_history: Buffer,
        report: Buffer,
        window_rate: float,
        prior_rate: float,
    ) -> Appraisal:
        z = logits.host
        next_history.copy_from(history)
        average, window_mean, prior = next_history.host.reshape(3, -1)
        p = np.exp(log_softmax(z))
        window_mean += window_rate * (p - window_mean)
        prior += prior_rate * (p - prior)
        smoothing = max(prior_rate, 1 / z.size) / prior.max()
        answer = (z - z.mean()) * (prior + smoothing) / (1 / z.size + smoothing)
        report.host[0] = 1 - dot(p, average) / (dot(p, p) * dot(average, average)) ** 0.5
        report.host[1:] = np.concatenate([answer, np.exp(log_softmax(answer))])
        return Appraisal.parse(report.read())

    @quietly
    def likelihood_ratio(
        self,
        logits: Buffer,
        view_logits: Buffer | None,
        weight: float,
        logits_gradient: Buffer,
        view_gradient: Buffer,
        report: Buffer,
    ) -> None:
        log_p = log_softmax(logits.host)
        p = np.exp(log_p)
        clipped = np.minimum(p, LIKELIHOOD_CLIP)
        odds = clipped / (1 - clipped) + LIKELIHOOD_FLOOR
        loss = -dot(clipped, np.log(odds))
        slope = -(np.log(odds) + clipped / (odds * (1 - clipped) ** 2))
        gradient = _through_softmax(p, np.where(p > LIKELIHOOD_CLIP, 0, slope))
        if view_logits:
            log_q = log_softmax(view_logits.host)
            q = np.exp(log_q)
            loss -= 0.5 * (dot(p, log_q) + dot(q, log_p))
            gradient += 0.5 * (p - q - _through_softmax(p, log_q))
            view_gradient.write(0.5 * weight * (q - p - _through_softmax(q, log_p)))
        logits_gradient.write(weight * gradient)
        report.host[0] = weight * loss

    @quietly
    def cross_entropy(
        self,
        logits: Buffer,
        label: int,
        weight: float,
        diversity: RunningMean | None,
        logits_gradient: Buffer,
        report: Buffer,
    ) -> None:
        log_p = log_softmax(logits.host)
        p = np.exp(log_p)
        loss, gradient = -weight * log_p[label], weight * p
        gradient[label] -= weight
        if diversity:
            mean = diversity.mean.host + diversity.rate * (p - diversity.mean.host)
            diversity.next_mean.write(mean)
            floored = mean + DIVERSITY_FLOOR
            loss += dot(mean, np.log(floored))
            gradient += _through_softmax(p, np.log(floored) + mean / floored)
        logits_gradient.write(gradient)
        report.host[0] = loss

    @quietly
    def vote(self, feature: Buffer, logits: Buffer, bank: Table, report: Buffer) -> int:
        if not bank.used:
            return int(logits.host.argmax())
        keys, probabilities = _rows(bank)
        similarities = np.einsum("rd,d->r", keys, feature.host)
        nearest = np.argsort(-similarities, kind="stable")[:NEIGHBOURS]
        return int(probabilities[nearest].sum(axis=0).argmax())

    @quietly
    def contrast(
        self,
        feature: Buffer,
        key: Buffer,
        label: int,
        queue: Table,
        feature_gradient: Buffer,
        report: Buffer,
    ) -> None:
        keys, labels = _rows(queue)
        shrink = _inverse_length(feature.host)
        query, own = shrink * feature.host, _inverse_length(key.host) * key.host
        # A cosine is at most 1, so taking that off is enough to keep exp in range.
        positive = np.exp((dot(query, own) - 1) / TEMPERATURE)
        negatives = np.exp((np.einsum("rd,d->r", keys, query) - 1) / TEMPERATURE)
        negatives[labels[:, 0] == label] = 0
        total = positive + negatives.sum()
        pull = (np.einsum("r,rd->d", negatives, keys) - negatives.sum() * own) / total
        feature_gradient.write(shrink / TEMPERATURE * (pull - query * dot(query, pull)))
        report.host[0] = np.log(total / positive)

    @quietly
    def remember(self, feature: Buffer, value: Buffer | int, table: Table, row: int) -> None:
        keys, values = _rows(table._replace(used=row + 1))
        keys[row] = _inverse_length(feature.host) * feature.host if is_finite(feature.host) else 0
        if isinstance(value, Buffer):
            values[row] = np.exp(log_softmax(value.host)) if is_finite(value.host) else 0
        else:
            values[row] = value
