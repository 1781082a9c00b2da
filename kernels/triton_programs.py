"""The kernels in Triton. `interface.Kernels` says what each computes.

Every choice is a run-time argument, so one compiled kernel serves all methods. Annotations give
the entry point's types, and BLOCK is the one constant. Loops are `while`, since the interpreter
can't run `for` to a run-time bound. A change here needs a new `cubins.ABI`.
"""

# No `from __future__ import annotations`: Triton reads these annotations as objects.
from typing import TypeAlias

import triton
import triton.language as tl

from . import interface

Floats: TypeAlias = tl.pointer_type(tl.float32)  # type: ignore[valid-type]
Ints: TypeAlias = tl.pointer_type(tl.int32)  # type: ignore[valid-type]

LARGEST = tl.constexpr(interface.LARGEST)
TINY = tl.constexpr(interface.TINY)
SCORE_SCALARS = tl.constexpr(interface.SCORE_SCALARS)
SPREAD_BLOCKS = tl.constexpr(interface.SPREAD_BLOCKS)
# Stands in for minus infinity in padded lanes, where 0 * infinity would be NaN.
PADDING = tl.constexpr(-1e30)


@triton.jit
def log_softmax(logits: tl.tensor, inside: tl.tensor) -> tl.tensor:
    padded = tl.where(inside, logits, PADDING)
    shifted = padded - tl.max(padded)
    return shifted - tl.log(tl.sum(tl.exp(shifted)))


@triton.jit
def first_largest(values: tl.tensor, inside: tl.tensor, at: tl.tensor) -> tl.tensor:
    padded = tl.where(inside, values, PADDING)
    return tl.min(tl.where(padded == tl.max(padded), at, at.shape[0]))


@triton.jit
def score(
    logits: Floats,  # [K]
    reference_logits: Floats,  # [K]
    history: Floats,  # [5, K]
    next_history: Floats,  # [5, K]
    logits_gradient: Floats,  # [K]
    report: Floats,  # [SCORE_SCALARS + 2 K]
    classes: tl.int32,
    entropy_limit: tl.float32,
    similarity_limit: tl.float32,
    weighted: tl.int32,
    pseudo_label: tl.int32,
    average_reliable: tl.int32,
    probabilities_rate: tl.float32,
    logits_rate: tl.float32,
    mix_reference: tl.int32,
    centring: tl.float32,
    centre_rate: tl.float32,
    BLOCK: tl.constexpr,  # at least K: one program does the whole frame
) -> None:
    at = tl.arange(0, BLOCK)
    inside = at < classes
    z = tl.load(logits + at, inside, 0.0)
    reference = tl.load(reference_logits + at, inside, 0.0)
    finite = tl.min(((tl.abs(z) < LARGEST) & (tl.abs(reference) < LARGEST)).to(tl.int32))
    tl.store(report, finite.to(tl.float32))
    if finite == 0:
        return

    average = tl.load(history + at, inside, 0.0)
    window_probabilities = tl.load(history + classes + at, inside, 0.0)
    window_logits = tl.load(history + 2 * classes + at, inside, 0.0)
    centre = tl.load(history + 3 * classes + at, inside, 0.0)
    last_deviation = tl.load(history + 4 * classes + at, inside, 0.0)

    log_p = log_softmax(z, inside)
    p = tl.exp(log_p)
    entropy = -tl.sum(p * log_p)
    similarity = tl.sum(p * average) / (tl.sqrt(tl.sum(p * p) * tl.sum(average * average)) + TINY)
    reliable = entropy < entropy_limit
    selected = reliable & (similarity < similarity_limit)
    top = first_largest(z, inside, at)

    gradient = -p * (log_p + entropy)
    if weighted != 0:
        gradient *= tl.exp(entropy_limit - entropy)
    if pseudo_label != 0:
        gradient = p - (at == top).to(tl.float32)
    tl.store(logits_gradient + at, gradient, inside)

    if selected | (reliable & (average_reliable != 0)):
        window_probabilities += probabilities_rate * (p - window_probabilities)
    window_logits += logits_rate * (z - window_logits)
    log_mean = log_softmax(window_logits, inside)
    concentration = tl.sum(tl.exp(log_mean) * log_mean)

    confidence = tl.exp(tl.max(log_softmax(reference, inside)))
    mixed = z
    if mix_reference != 0:
        share = confidence / (confidence + tl.max(p))
        mixed = z + (share + centring * (0.5 - share)) * (reference - z)
    answer = mixed - centring * centre
    deviation = tl.where(inside, mixed - centre - tl.sum(mixed - centre) / classes, 0.0)
    deviation /= tl.sqrt(tl.sum(deviation * deviation)) + TINY

    tl.store(next_history + at, average, inside)
    tl.store(next_history + classes + at, window_probabilities, inside)
    tl.store(next_history + 2 * classes + at, window_logits, inside)
    tl.store(next_history + 3 * classes + at, centre + centre_rate * (mixed - centre), inside)
    tl.store(next_history + 4 * classes + at, deviation, inside)

    tl.store(report + 1, reliable.to(tl.float32))
    tl.store(report + 2, selected.to(tl.float32))
    tl.store(report + 3, (top != first_largest(reference, inside, at)).to(tl.float32))
    tl.store(report + 4, entropy)
    tl.store(report + 5, concentration)
    tl.store(report + 6, tl.max(p))
    tl.store(report + 7, confidence)
    tl.store(report + 8, tl.sum(deviation * last_deviation))
    tl.store(report + SCORE_SCALARS + at, answer, inside)
    tl.store(report + SCORE_SCALARS + classes + at, tl.exp(log_softmax(answer, inside)), inside)


@triton.jit
def _in_use(
    statistics: tl.tensor, stored: tl.tensor, share: tl.tensor, at: tl.tensor, inside: tl.tensor
) -> tl.tensor:
    values = tl.load(statistics + at, inside, 1.0)
    if share < 1:
        values += (1 - share) * (tl.load(stored + at, inside, 1.0) - values)
    return values


@triton.jit
def _store_affine(
    affine: tl.tensor,
    scale_at: tl.tensor,
    shift_at: tl.tensor,
    scale: tl.tensor,
    shift: tl.tensor,
    mean: tl.tensor,
    deviation: tl.tensor,
    inside: tl.tensor,
) -> None:
    tl.store(affine + scale_at, scale / deviation, inside)
    tl.store(affine + shift_at, shift - mean * (scale / deviation), inside)


@triton.jit
def _channels(
    scale_positions: tl.tensor,
    shift_positions: tl.tensor,
    epsilons: tl.tensor,
    statistics: tl.tensor,
    stored: tl.tensor,
    channels: tl.tensor,
    share: tl.tensor,
    at: tl.tensor,
) -> tuple[tl.tensor, ...]:
    """Where these channels lie in theta, and their means and deviations."""
    inside = at < channels
    mean = _in_use(statistics, stored, share, at, inside)
    variance = _in_use(statistics, stored, share, channels + at, inside)
    deviation = tl.sqrt(variance + tl.load(epsilons + at, inside, 0.0))
    scale_at = tl.load(scale_positions + at, inside, 0)
    return scale_at, tl.load(shift_positions + at, inside, 0), mean, deviation


@triton.jit
def stage(
    scale_positions: Ints,  # [C]
    shift_positions: Ints,  # [C]
    epsilons: Floats,  # [C]
    statistics: Floats,  # [2, C]
    stored: Floats,  # [2, C]
    channels: tl.int32,
    share: tl.float32,
    has_moments: tl.int32,
    moments: Floats,  # [2, C]
    rate: tl.float32,
    next_statistics: Floats,  # [2, C]
    streamed: tl.int32,
    has_gradient: tl.int32,
    affine_gradient: Floats,  # these three are [P]
    total: Floats,
    next_total: Floats,
    report: Floats,  # a flag for any value that is not finite, then each program's spread
    BLOCK: tl.constexpr,
) -> None:
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    inside = at < channels
    good = inside
    if has_moments != 0:
        mean = tl.load(statistics + at, inside, 0.0)
        variance = tl.load(statistics + channels + at, inside, 1.0)
        epsilon = tl.load(epsilons + at, inside, 0.0)
        streams = epsilon > 0
        # Moments of 0 and 1 hold a channel without statistics where it is.
        frame_mean = tl.load(moments + at, streams, 0.0)
        frame_variance = tl.load(moments + channels + at, streams, 1.0) - frame_mean * frame_mean
        frame_variance = tl.where(frame_variance < 0, 0.0, frame_variance)  # maximum would hide NaN
        drift = frame_mean - mean
        ratios = (frame_variance + drift * drift) / (variance + epsilon)
        spread = tl.sum(tl.where(streams & (at < streamed), ratios, 0.0))
        if tl.program_id(0) < SPREAD_BLOCKS:
            tl.store(report + 1 + tl.program_id(0), spread)
        variance += rate * (frame_variance - variance + (1 - rate) * drift * drift)
        mean += rate * drift
        late = inside & (at >= streamed)
        mean = tl.where(late, tl.load(stored + at, late, 0.0), mean)
        variance = tl.where(late, tl.load(stored + channels + at, late, 1.0), variance)
        tl.store(next_statistics + at, mean, inside)
        tl.store(next_statistics + channels + at, variance, inside)
        good &= (tl.abs(mean) < LARGEST) & (tl.abs(variance) < LARGEST)
    if has_gradient != 0:
        scale_at, shift_at, centre, deviation = _channels(
            scale_positions, shift_positions, epsilons, statistics, stored, channels, share, at
        )
        shift = tl.load(affine_gradient + shift_at, inside, 0.0)
        scale = (tl.load(affine_gradient + scale_at, inside, 0.0) - centre * shift) / deviation
        scale += tl.load(total + scale_at, inside, 0.0)
        shift += tl.load(total + shift_at, inside, 0.0)
        tl.store(next_total + scale_at, scale, inside)
        tl.store(next_total + shift_at, shift, inside)
        good &= (tl.abs(scale) < LARGEST) & (tl.abs(shift) < LARGEST)
    if tl.max((good != inside).to(tl.int32)) != 0:
        tl.store(report, 1.0)


@triton.jit
def fold(
    scale_positions: Ints,  # these seven are as in `stage`
    shift_positions: Ints,
    epsilons: Floats,
    statistics: Floats,
    stored: Floats,
    channels: tl.int32,
    share: tl.float32,
    theta: Floats,  # [P]
    affine: Floats,  # [P]
    BLOCK: tl.constexpr,
) -> None:
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    inside = at < channels
    scale_at, shift_at, mean, deviation = _channels(
        scale_positions, shift_positions, epsilons, statistics, stored, channels, share, at
    )
    scale, shift = tl.load(theta + scale_at, inside, 0.0), tl.load(theta + shift_at, inside, 0.0)
    _store_affine(affine, scale_at, shift_at, scale, shift, mean, deviation, inside)


@triton.jit
def _deviation(
    moments: tl.tensor, origin: tl.tensor, weights: tl.tensor, at: tl.tensor, inside: tl.tensor
) -> tl.tensor:
    offset = tl.load(moments + at, inside, 0.0) - tl.load(origin + at, inside, 0.0)
    return tl.load(weights + at, inside, 0.0) * offset


@triton.jit
def drift(
    moments: Floats,  # at least [D]
    origin: Floats,  # [D]
    weights: Floats,  # [D]
    history: Floats,  # [4, D]
    next_history: Floats,  # [4, D]
    report: Floats,  # [6]
    size: tl.int32,
    largest: tl.float32,
    fast_rate: tl.float32,
    middling_rate: tl.float32,
    slow_rate: tl.float32,
    BLOCK: tl.constexpr,  # one program walks all blocks, since every result is a sum over D
) -> None:
    lanes = tl.arange(0, BLOCK)
    squares = tl.full([BLOCK], 0.0, tl.float32)
    step, surprise, distance, change = squares, squares, squares, squares
    start = 0
    while start < size:
        x = _deviation(moments, origin, weights, start + lanes, start + lanes < size)
        squares += x * x
        start += BLOCK
    length = tl.sum(squares)

    start = 0
    while start < size:
        at = start + lanes
        start += BLOCK
        inside = at < size
        x = _deviation(moments, origin, weights, at, inside)
        x /= tl.sqrt(tl.maximum(length / largest, 1.0))
        last = tl.load(history + at, inside, 0.0)
        fast = tl.load(history + size + at, inside, 0.0)
        middling = tl.load(history + 2 * size + at, inside, 0.0)
        slow = tl.load(history + 3 * size + at, inside, 0.0)
        step += (x - last) * (x - last)
        surprise += (x - middling) * (x - middling)
        fast += fast_rate * (x - fast)
        middling += middling_rate * (x - middling)
        slow += slow_rate * (x - slow)
        distance += middling * middling
        change += (fast - slow) * (fast - slow)
        tl.store(next_history + at, x, inside)
        tl.store(next_history + size + at, fast, inside)
        tl.store(next_history + 2 * size + at, middling, inside)
        tl.store(next_history + 3 * size + at, slow, inside)

    tl.store(report, (length < LARGEST).to(tl.float32))
    tl.store(report + 1, tl.minimum(length, largest))
    tl.store(report + 2, tl.sum(step))
    tl.store(report + 3, tl.sum(surprise))
    tl.store(report + 4, tl.sum(distance))
    tl.store(report + 5, tl.sum(change))


@triton.jit
def _blend(
    average: tl.tensor,
    values: tl.tensor,
    at: tl.tensor,
    size: tl.tensor,
    rate: tl.tensor,
    scale: tl.tensor,
    square: tl.tensor,
) -> None:
    target = scale * tl.load(values + at, at < size, 0.0)
    if square != 0:
        target *= target
    current = tl.load(average + at, at < size, 0.0)
    tl.store(average + at, current + rate * (target - current), at < size)


@triton.jit
def update(
    scale_positions: Ints,  # these seven are as in `stage`
    shift_positions: Ints,
    epsilons: Floats,
    statistics: Floats,
    stored: Floats,
    channels: tl.int32,
    share: tl.float32,
    affine: Floats,  # these eleven are [P]
    theta: Floats,
    theta0: Floats,
    velocity: Floats,
    gradient_sum: Floats,
    fisher: Floats,  # read only if has_fisher
    group_gradient: Floats,  # these five are touched only if has_recovery
    square_sum: Floats,
    theta_sum: Floats,
    recovery_fisher: Floats,
    anchor: Floats,
    has_fisher: tl.int32,
    has_recovery: tl.int32,
    adapted: tl.int32,
    gradient_scale: tl.float32,
    fisher_weight: tl.float32,
    track: tl.int32,
    recovery_weight: tl.float32,
    step: tl.int32,
    lr: tl.float32,
    momentum: tl.float32,
    nesterov: tl.int32,
    group_scale: tl.float32,
    fold_rate: tl.float32,
    fold_scale: tl.float32,
    keep: tl.int32,
    average: Floats,  # these two are [average_size]
    average_values: Floats,
    average_rate: tl.float32,
    average_size: tl.int32,
    BLOCK: tl.constexpr,
) -> None:
    channel = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    _blend(average, average_values, channel, average_size, average_rate, 1.0, 0)
    scale_at, shift_at, mean, deviation = _channels(
        scale_positions, shift_positions, epsilons, statistics, stored, channels, share, channel
    )
    # A channel's scale and shift side by side, so that the program that steps them can fold them.
    at = tl.join(scale_at, shift_at)
    inside = tl.broadcast_to((channel < channels)[:, None], at.shape)
    values = tl.load(theta + at, inside, 0.0)
    source = tl.load(theta0 + at, inside, 0.0)
    speed = tl.load(velocity + at, inside, 0.0)
    gradient = gradient_scale * tl.load(gradient_sum + at, inside, 0.0)
    tl.store(gradient_sum + at, 0.0, inside)
    importance = tl.load(recovery_fisher + at, inside & (has_recovery != 0), 0.0)
    to_source = 2 * fisher_weight * tl.load(fisher + at, inside & (has_fisher != 0), 0.0)
    to_anchor = 2 * recovery_weight * importance
    overshoot = tl.maximum(lr * (to_source + to_anchor), 1.0)
    gradient += to_source / overshoot * (values - source)
    gradient = tl.where(at < adapted, gradient, 0.0)

    if has_recovery != 0:
        group = tl.load(group_gradient + at, inside, 0.0)
        squares = tl.load(square_sum + at, inside, 0.0)
        thetas = tl.load(theta_sum + at, inside, 0.0)
        target = tl.load(anchor + at, inside, 0.0)
        if track != 0:
            group += gradient
        gradient += to_anchor / overshoot * (values - target)
        if group_scale > 0:
            squares += (group_scale * group) * (group_scale * group)
            thetas += values
            group = tl.full(at.shape, 0.0, tl.float32)
        if fold_rate > 0:
            importance += fold_rate * (fold_scale * squares - importance)
            tl.store(recovery_fisher + at, importance, inside)
            tl.store(anchor + at, target + fold_rate * (fold_scale * thetas - target), inside)
            squares = tl.full(at.shape, 0.0, tl.float32)
            thetas = tl.full(at.shape, 0.0, tl.float32)
        tl.store(group_gradient + at, group, inside)
        tl.store(square_sum + at, squares, inside)
        tl.store(theta_sum + at, thetas, inside)

    if step != 0:
        next_speed = momentum * speed + gradient
        stepped = values - lr * tl.where(
            nesterov != 0, gradient + momentum * next_speed, next_speed
        )
        safe = (tl.abs(stepped) < LARGEST) & (tl.abs(next_speed) < LARGEST)
        values = tl.where(safe, stepped, values)
        speed = tl.where(safe, next_speed, speed)
    if keep >= 0:
        values = tl.where(at < keep, values, source)
        speed = tl.full(at.shape, 0.0, tl.float32)
    tl.store(theta + at, values, inside)
    tl.store(velocity + at, speed, inside)
    scale, shift = tl.split(values)
    _store_affine(affine, scale_at, shift_at, scale, shift, mean, deviation, channel < channels)


@triton.jit
def perturb(
    theta: Floats,  # every array is [P]
    gradient: Floats,
    perturbed: Floats,
    size: tl.int32,
    adapted: tl.int32,
    radius: tl.float32,
    BLOCK: tl.constexpr,
) -> None:
    # Each program sums the whole norm itself: the vector is small, and that saves a launch.
    lanes = tl.arange(0, BLOCK)
    squares = tl.full([BLOCK], 0.0, tl.float32)
    start = 0
    while start < adapted:
        part = tl.load(gradient + start + lanes, start + lanes < adapted, 0.0)
        squares += part * part
        start += BLOCK
    scale = radius / (tl.sqrt(tl.sum(squares)) + TINY)

    at = tl.program_id(0) * BLOCK + lanes
    direction = tl.load(gradient + at, at < adapted, 0.0)
    tl.store(perturbed + at, tl.load(theta + at, at < size, 0.0) + scale * direction, at < size)


@triton.jit
def blend(
    average: Floats,  # [size]
    values: Floats,  # [size]
    size: tl.int32,
    rate: tl.float32,
    scale: tl.float32,
    square: tl.int32,
    BLOCK: tl.constexpr,
) -> None:
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    _blend(average, values, at, size, rate, scale, square)
