"""The losses in Triton. `losses.Losses` says what each computes."""

# No `from __future__ import annotations`: Triton reads these annotations as objects.
import triton
import triton.language as tl

from . import losses, triton_losses
from .triton_programs import LARGEST, PADDING, Floats, first_largest, log_softmax

LIKELIHOOD_CLIP = tl.constexpr(losses.LIKELIHOOD_CLIP)
LIKELIHOOD_FLOOR = tl.constexpr(losses.LIKELIHOOD_FLOOR)
DIVERSITY_FLOOR = tl.constexpr(losses.DIVERSITY_FLOOR)
TEMPERATURE = tl.constexpr(losses.TEMPERATURE)
NEIGHBOURS = tl.constexpr(losses.NEIGHBOURS)
SHORTEST = tl.constexpr(losses.SHORTEST)
TILE_ROWS = tl.constexpr(triton_losses.TILE_ROWS)


@triton.jit
def _through_softmax(p: tl.tensor, gradient: tl.tensor) -> tl.tensor:
    return p * (gradient - tl.sum(p * gradient))


@triton.jit
def _product(left: tl.tensor, right: tl.tensor, size: tl.tensor, at: tl.tensor) -> tl.tensor:
    total = (at * 0).to(tl.float32)
    start = size * 0
    while start < size:
        inside = start + at < size
        total += tl.load(left + start + at, inside, 0.0) * tl.load(right + start + at, inside, 0.0)
        start += at.shape[0]
    return tl.sum(total)


@triton.jit
def _inverse_length(vector: tl.tensor, size: tl.tensor, at: tl.tensor) -> tl.tensor:
    length = tl.sqrt(_product(vector, vector, size, at))
    return tl.where(length < SHORTEST, 0.0, 1 / length)


@triton.jit
def _top_and_finite(values: tl.tensor, size: tl.tensor, at: tl.tensor) -> tl.tensor:
    top = (at * 0).to(tl.float32) + PADDING
    finite = at * 0 + 1
    start = size * 0
    while start < size:
        inside = start + at < size
        block = tl.load(values + start + at, inside, 0.0)
        top = tl.where(inside & (block > top), block, top)
        finite &= (tl.abs(block) < LARGEST).to(tl.int32)
        start += at.shape[0]
    return tl.max(top), tl.min(finite) != 0


@triton.jit
def appraise(
    logits: Floats,  # [K]
    history: Floats,  # [3, K]
    next_history: Floats,  # [3, K]
    report: Floats,  # [1 + 2 K]
    window_rate: tl.float32,
    prior_rate: tl.float32,
    classes: tl.int32,
    BLOCK: tl.constexpr,  # at least K
) -> None:
    at = tl.arange(0, BLOCK)
    inside = at < classes
    z = tl.load(logits + at, inside, 0.0)
    p = tl.exp(log_softmax(z, inside))
    average = tl.load(history + at, inside, 0.0)
    window_mean = tl.load(history + classes + at, inside, 0.0)
    prior = tl.load(history + 2 * classes + at, inside, 0.0)
    prior += prior_rate * (p - prior)
    tl.store(next_history + at, average, inside)
    tl.store(next_history + classes + at, window_mean + window_rate * (p - window_mean), inside)
    tl.store(next_history + 2 * classes + at, prior, inside)

    even = 1.0 / classes
    smoothing = tl.maximum(prior_rate, even) / tl.max(prior)
    answer = (z - tl.sum(z) * even) * (prior + smoothing) / (even + smoothing)
    tl.store(report, 1 - tl.sum(p * average) / tl.sqrt(tl.sum(p * p) * tl.sum(average * average)))
    tl.store(report + 1 + at, answer, inside)
    tl.store(report + 1 + classes + at, tl.exp(log_softmax(answer, inside)), inside)


@triton.jit
def likelihood_ratio(
    logits: Floats,  # [K]
    view_logits: Floats,  # [K]
    logits_gradient: Floats,  # [K]
    view_gradient: Floats,  # [K]
    report: Floats,  # [1]
    has_view: tl.int32,
    weight: tl.float32,
    classes: tl.int32,
    BLOCK: tl.constexpr,  # at least K
) -> None:
    at = tl.arange(0, BLOCK)
    inside = at < classes
    log_p = log_softmax(tl.load(logits + at, inside, 0.0), inside)
    p = tl.exp(log_p)
    clipped = tl.minimum(p, LIKELIHOOD_CLIP)
    odds = clipped / (1 - clipped) + LIKELIHOOD_FLOOR
    loss = -tl.sum(clipped * tl.log(odds))
    slope = -(tl.log(odds) + clipped / (odds * (1 - clipped) * (1 - clipped)))
    gradient = _through_softmax(p, tl.where(p > LIKELIHOOD_CLIP, 0.0, slope))
    if has_view != 0:
        log_q = log_softmax(tl.load(view_logits + at, inside, 0.0), inside)
        q = tl.exp(log_q)
        loss -= 0.5 * (tl.sum(p * log_q) + tl.sum(q * log_p))
        gradient += 0.5 * (p - q - _through_softmax(p, log_q))
        tl.store(view_gradient + at, 0.5 * weight * (q - p - _through_softmax(q, log_p)), inside)
    tl.store(logits_gradient + at, weight * gradient, inside)
    tl.store(report, weight * loss)


@triton.jit
def cross_entropy(
    logits: Floats,  # [K]
    logits_gradient: Floats,  # [K]
    report: Floats,  # [1]
    label: tl.int32,
    weight: tl.float32,
    has_mean: tl.int32,
    mean: Floats,  # [K]
    next_mean: Floats,  # [K]
    rate: tl.float32,
    classes: tl.int32,
    BLOCK: tl.constexpr,  # at least K
) -> None:
    at = tl.arange(0, BLOCK)
    inside = at < classes
    log_p = log_softmax(tl.load(logits + at, inside, 0.0), inside)
    p = tl.exp(log_p)
    loss = -weight * tl.sum(tl.where(at == label, log_p, 0.0))
    gradient = weight * (p - (at == label).to(tl.float32))
    if has_mean != 0:
        moved = tl.load(mean + at, inside, 0.0)
        moved += rate * (p - moved)
        tl.store(next_mean + at, moved, inside)
        floored = moved + DIVERSITY_FLOOR
        loss += tl.sum(moved * tl.log(floored))
        gradient += _through_softmax(p, tl.log(floored) + moved / floored)
    tl.store(logits_gradient + at, gradient, inside)
    tl.store(report, loss)


@triton.jit
def compare(
    feature: Floats,  # [D]
    keys: Floats,  # [rows, D]
    similarities: Floats,  # [rows]: each key's product with the feature, at the feature's length
    width: tl.int32,
    count: tl.int32,
    BLOCK: tl.constexpr,
) -> None:
    rows = tl.program_id(0) * TILE_ROWS + tl.arange(0, TILE_ROWS)
    products = (rows * 0).to(tl.float32)
    start = width * 0
    while start < width:
        at = start + tl.arange(0, BLOCK)
        inside = (rows < count)[:, None] & (at < width)[None, :]
        tile = tl.load(keys + rows[:, None] * width + at[None, :], inside, 0.0)
        products += tl.sum(tile * tl.load(feature + at, at < width, 0.0)[None, :], 1)
        start += BLOCK
    tl.store(similarities + rows, products, rows < count)


@triton.jit
def vote(
    logits: Floats,  # [K]
    probabilities: Floats,  # [rows, K]
    similarities: Floats,  # [rows]
    report: Floats,  # [1]
    count: tl.int32,
    classes: tl.int32,
    BLOCK: tl.constexpr,  # at least K
) -> None:
    at = tl.arange(0, BLOCK)
    inside = at < classes
    votes = tl.load(logits + at, inside & (count == 0), 0.0)
    # Each round takes the best row that ranks after the last round's. Of equals, the first wins.
    last_row = count * 0 - 1
    last = last_row.to(tl.float32) * PADDING
    for _ in range(NEIGHBOURS):
        best_row = count
        best = (count * 0).to(tl.float32) + PADDING
        start = count * 0
        while start < count:
            rows = start + at
            near = tl.load(similarities + rows, rows < count, 0.0)
            waiting = (rows < count) & ((near < last) | ((near == last) & (rows > last_row)))
            top = tl.max(tl.where(waiting, near, PADDING))
            best_row = tl.where(top > best, start + first_largest(near, waiting, at), best_row)
            best = tl.maximum(best, top)
            start += BLOCK
        votes += tl.load(probabilities + best_row * classes + at, inside & (best_row < count), 0.0)
        last = best
        last_row = best_row
    tl.store(report, tl.minimum(first_largest(votes, inside, at), classes - 1).to(tl.float32))


@triton.jit
def contrast(
    feature: Floats,  # [D]
    key: Floats,  # [D]
    keys: Floats,  # [rows, D]
    labels: Floats,  # [rows]
    similarities: Floats,  # [rows]
    feature_gradient: Floats,  # [D]
    report: Floats,  # [1]
    width: tl.int32,
    count: tl.int32,
    label: tl.int32,
    BLOCK: tl.constexpr,
) -> None:
    lanes = tl.arange(0, BLOCK)
    at = tl.program_id(0) * BLOCK + lanes
    shrink = _inverse_length(feature, width, lanes)
    shrink_key = _inverse_length(key, width, lanes)
    own_cosine = shrink * shrink_key * _product(feature, key, width, lanes)

    pull = (lanes * 0).to(tl.float32)
    weights = (tl.arange(0, TILE_ROWS) * 0).to(tl.float32)
    along = (tl.arange(0, TILE_ROWS) * 0).to(tl.float32)
    start = count * 0
    while start < count:
        rows = start + tl.arange(0, TILE_ROWS)
        used = rows < count
        cosines = shrink * tl.load(similarities + rows, used, 0.0)
        other = used & (tl.load(labels + rows, used, 0.0) != label.to(tl.float32))
        # A cosine is at most 1, so taking that off is enough to keep exp in range.
        negatives = tl.where(other, tl.exp((cosines - 1) / TEMPERATURE), 0.0)
        inside = used[:, None] & (at < width)[None, :]
        tile = tl.load(keys + rows[:, None] * width + at[None, :], inside, 0.0)
        pull += tl.sum(negatives[:, None] * tile, 0)
        weights += negatives
        along += negatives * cosines
        start += TILE_ROWS

    positive = tl.exp((own_cosine - 1) / TEMPERATURE)
    negative = tl.sum(weights)
    query = shrink * tl.load(feature + at, at < width, 0.0)
    pull -= negative * shrink_key * tl.load(key + at, at < width, 0.0)
    pull -= query * (tl.sum(along) - negative * own_cosine)
    tl.store(feature_gradient + at, pull / (positive + negative) * shrink / TEMPERATURE, at < width)
    tl.store(report, tl.log((positive + negative) / positive), tl.program_id(0) == 0)


@triton.jit
def remember(
    feature: Floats,  # [D]
    keys: Floats,  # [rows, D]
    values: Floats,  # [rows, K], or [rows, 1] with a label
    logits: Floats,  # [K]; not read with a label
    width: tl.int32,
    row: tl.int32,
    label: tl.int32,  # or -1
    classes: tl.int32,
    BLOCK: tl.constexpr,
) -> None:
    at = tl.arange(0, BLOCK)
    shrink = _inverse_length(feature, width, at)
    top, finite = _top_and_finite(feature, width, at)
    start = width * 0
    while start < width:
        unit = shrink * tl.load(feature + start + at, start + at < width, 0.0)
        tl.store(keys + row * width + start + at, tl.where(finite, unit, 0.0), start + at < width)
        start += BLOCK
    if label >= 0:
        tl.store(values + row, label.to(tl.float32))
        return

    top, finite = _top_and_finite(logits, classes, at)
    total = (at * 0).to(tl.float32)
    start = classes * 0
    while start < classes:
        total += tl.exp(tl.load(logits + start + at, start + at < classes, PADDING) - top)
        start += BLOCK
    start = classes * 0
    while start < classes:
        inside = start + at < classes
        p = tl.exp(tl.load(logits + start + at, inside, PADDING) - top) / tl.sum(total)
        tl.store(values + row * classes + start + at, tl.where(finite, p, 0.0), inside)
        start += BLOCK
