"""The compiled sweeps of the Kalman filter and smoother over a forest, at any precision."""

import math
from typing import NamedTuple

import numpy as np

from smcref.arrays import Floats, Integers
from smcref.exact.kalman_precision import (
    EPSILON,
    limbs_of,
    reciprocal,
    rounded,
)
from smcref.exact.kalman_step import (
    TOLERANCE,
    Affine,
    Work,
    affine_mean,
    affine_mean_vjp,
    assign,
    cancellation,
    clear,
    condition_cov,
    condition_mean,
    condition_vjp,
    find_gain,
    floor_of,
    inherit_magnitudes,
    innovate,
    log_density_of,
    loss_of,
    predict_cov,
    predict_cov_vjp,
)
from smcref.exact.products import add_matmul, inner
from smcref.kernels.compiling import helper, inline, kernel

LIMBS = (1, 2, 4)  # the precisions to try in turn


class Forest(NamedTuple):
    """Nodes, each after its parent. A node is one step of one filter."""

    parents: Integers  # -1 at a first step
    regimes: Integers
    steps: Integers  # the node's row in `rows`
    rows: Floats  # (S T, dy + du)


class Moments(NamedTuple):
    mean: Floats  # (nodes, dx)
    cov: Floats  # (nodes, dx, dx); a chain that is only filtered takes turns in two
    variance: Floats  # (nodes, dx), always floats
    magnitudes: Floats  # (len(cov), dx + dy) floats, from `inherit_magnitudes`


@inline
def _of_series(bars: Affine, s: int) -> Affine:
    return Affine(bars.matrix[s], bars.offset[s], bars.input_matrix[s], bars.cov[s])


@inline
def _slot_mask(covs: Floats, forest: Forest) -> int:
    """Node n has ``covs[n & mask]``: its own, or one of two in which a chain takes turns."""
    return -1 if len(covs) > forest.parents.size else 1


@inline
def _repeats(forest: Forest, n: int, size: int) -> bool:
    """Whether node n follows node n - 1 with the same regime and the same components missing."""
    same = n > 0 and forest.parents[n] == n - 1 and forest.regimes[n] == forest.regimes[n - 1]
    now, before = forest.rows[forest.steps[n]], forest.rows[forest.steps[n - 1]]
    for i in range(size):
        same &= np.isnan(now[i]) == np.isnan(before[i])
    return bool(same)


@helper
def _agree(cov: Floats, other: Floats) -> bool:
    """Whether two covariances differ by no more than the rounding of a step."""
    limit = math.sqrt(len(cov)) * EPSILON ** limbs_of(cov)
    for i in range(len(cov)):
        for j in range(i + 1):
            gap = abs(rounded(cov[i, j] - other[i, j]))  # squares could overflow, or vanish
            scale = math.sqrt(rounded(cov[i, i])) * math.sqrt(rounded(cov[j, j]))
            if gap and not gap <= limit * scale:
                return False
    return True


@inline
def _is_lost(loss: float, cov: Floats) -> bool:
    """Whether the precision of `cov` is too low for this much cancellation."""
    return bool(loss * EPSILON ** limbs_of(cov) > TOLERANCE)


@kernel
def sweep_forward(
    motion: Affine, sensor: Affine, forest: Forest, out: Moments, log_g: Floats, work: Work
) -> tuple[int, float]:
    """Filter every node. `motion` holds the K dynamics, then the K initial laws.

    Return the node at which precision ran out, or -1; and the largest cancellation.
    """
    n_regimes, size = sensor.offset.shape[:2]
    mask = _slot_mask(out.cov, forest)
    settled, peak, worst = False, 0.0, 0.0
    for n in range(forest.parents.size):
        parent, k, row = forest.parents[n], forest.regimes[n], forest.rows[forest.steps[n]]
        y, u, mean, cov = row[:size], row[size:], out.mean[n], out.cov[n & mask]
        # An initial law has a zero matrix, and is applied to the spare zeros in the last node.
        law, before = (k, parent & mask) if parent >= 0 else (n_regimes + k, -1)
        affine_mean(motion, law, out.mean[parent], u, mean)
        # Once a step leaves the covariance as it was, so will its repeats, with the same gain.
        settled = settled and _repeats(forest, n, size)
        if settled:
            assign(cov, out.cov[before])
            for i in range(mean.size):
                out.magnitudes[n & mask, i] = out.magnitudes[before, i]
        else:
            predict_cov(motion, law, out.cov[before], cov, work)
            peak = find_gain(sensor, k, y, cov, work)
            matrices, magnitudes = (motion.matrix[law], sensor.matrix[k]), out.magnitudes[n & mask]
            inherit_magnitudes(matrices, out.magnitudes[before], magnitudes, work)
            # What is inherited is only a bound, which calls for more digits but not for a refusal.
            judged = work.magnitudes[0] if limbs_of(cov) == LIMBS[-1] else magnitudes
            worst = max(worst, cancellation(peak, cov, judged, work))
            if _is_lost(worst, cov):
                return n, worst
            if peak < np.inf:
                condition_cov(sensor, k, cov, work)
                settled = parent >= 0 and _agree(cov, out.cov[before])
        log_g[n] = log_density_of(y, peak, innovate(sensor, k, y, u, mean, work))
        if peak < np.inf:
            condition_mean(mean, work)
        elif np.isnan(peak):  # an overflow, which must not pass for a singular S
            log_g[n] = peak
        for i in range(mean.size):
            out.variance[n, i] = max(rounded(cov[i, i]), 0.0)
    return -1, worst


@kernel
def sweep_backward(
    laws: tuple[Affine, Affine],
    forest: Forest,
    filtered: Moments,
    weights: Floats,
    bars: tuple[Floats, Floats, Floats],
    law_bars: tuple[Affine, Affine],
    predicted: tuple[Floats, Floats],
    work: Work,
    filter_loss: float,
    negligible: Floats,
) -> int:
    """Pull back the sum of weights * log_g, and replace the filtered moments by smoothed ones.

    Return the node at which precision ran out, or -1. A smoothed variance is judged beside itself
    plus `negligible`.
    """
    (motion, sensor), (mean_bars, cov_bars, totals), n_nodes = laws, bars, forest.parents.size
    n_regimes, size = sensor.offset.shape[:2]
    n_steps = len(forest.rows) // len(law_bars[0].cov)
    mean, cov, latest = predicted[0], predicted[1], -1
    mask = _slot_mask(cov_bars, forest)
    for n in range(n_nodes - 1, -1, -1):
        if not weights[n] > 1e-200:
            continue
        parent, k, row = forest.parents[n], forest.regimes[n], forest.rows[forest.steps[n]]
        y, u, mean_bar, cov_bar = row[:size], row[size:], mean_bars[n], cov_bars[n & mask]
        # Terms cancel only if a node weighs as much as its children, to the last limb.
        weight = totals[n] if rounded(totals[n]) else weights[n]
        totals[parent] += weight
        law, s = k if parent >= 0 else n_regimes + k, forest.steps[n] // n_steps
        motion_bar, sensor_bar = _of_series(law_bars[0], s), _of_series(law_bars[1], s)
        before, before_cov = filtered.mean[parent], filtered.cov[parent]
        affine_mean(motion, law, before, u, mean)
        # Where the covariance has settled, the next step's prediction and gain serve this one.
        settled = latest == n + 1 and parent >= 0 and _repeats(forest, latest, size)
        if not (settled and _agree(filtered.cov[n], before_cov)):
            predict_cov(motion, law, before_cov, cov, work)
            find_gain(sensor, k, y, cov, work)
        latest = n
        shrinkage, outlier = _smooth(filtered, n, mean_bar, cov_bar, weight, negligible, work)
        # P multiplies the error of P_bar twice.
        if _is_lost(shrinkage * max(shrinkage, filter_loss) + outlier, cov):
            return n
        innovate(sensor, k, y, u, mean, work)
        condition_vjp(sensor, k, u, predicted, weight, (mean_bar, cov_bar), sensor_bar, work)
        affine_mean_vjp(motion, law, before, u, mean_bar, mean_bars[parent], motion_bar)
        before_bar = cov_bars[parent & mask if parent >= 0 else -1]
        predict_cov_vjp(motion, law, before_cov, cov_bar, before_bar, motion_bar, work)
        clear(cov_bar)
    return -1


@inline
def _smooth(
    moments: Moments,
    n: int,
    mean_bar: Floats,
    cov_bar: Floats,
    weight: float,
    negligible: Floats,
    work: Work,
) -> tuple[float, float]:
    """Return the largest ratios to a smoothed variance: of the filtered one, and of shift^2."""
    # Given all of y, x - m has mean P m_bar and second moment P + 2 P P_bar P, per unit weight.
    cov, product, scale = moments.cov[n], work.state[0], reciprocal(weight)
    shrinkage, outlier = 0.0, 0.0
    clear(product)
    add_matmul(product, 1.0, cov, cov_bar, False)
    for i in range(len(cov)):
        shift = inner(cov[i], mean_bar) * scale
        moments.mean[n, i] += shift
        variance = rounded(cov[i, i] + 2.0 * inner(cov[i], product[i]) * scale - shift * shift)
        moments.variance[n, i] = max(variance, 0.0)
        inverse = loss_of(1.0, variance + floor_of(work, i) + negligible[i])
        shrinkage = max(shrinkage, rounded(cov[i, i]) * inverse)
        outlier = max(outlier, rounded(shift) ** 2 * inverse)
    return shrinkage, outlier


@kernel
def add_products(out: Floats, left: Floats, right: Floats) -> None:
    for i in range(len(out)):
        add_matmul(out[i], 1.0, left[i], right[i % len(right)], False)
