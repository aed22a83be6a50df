"""One step of the Kalman filter and its adjoint, without allocation.

Only the covariance of the innovation is ever inverted, so every other may be singular. The
moments and the work may hold floats or wide numbers, and `cancellation` says which a step needs.
See docs/exact.md for the derivation.
"""

import math
from typing import NamedTuple

import numpy as np

from smcref.arrays import Floats
from smcref.exact.kalman_precision import inverse_sqrt, rounded, zeros_in
from smcref.exact.products import add_matmul
from smcref.kernels.compiling import helper, inline
from smcref.kernels.elementary import LOG_2PI
from smcref.kernels.views import reshaped

TOLERANCE = 1e-9  # on the relative error that cancellation may cause
# Tables in float64 fix a standard deviation to 1e-14 of its terms, so a variance to the square.
RESOLUTION = 1e-28
_TINY = 2.0**-1000  # a variance that decays this far is underflowing, not cancelling


class Affine(NamedTuple):
    """The laws N(matrix x + offset + input_matrix u, cov), one a regime; or their cotangents."""

    matrix: Floats  # (K, size, dx)
    offset: Floats  # (K, size, 1)
    input_matrix: Floats  # (K, size, du), or no columns
    cov: Floats  # (K, size, size)


class Work(NamedTuple):
    """What the functions below leave for each other, and scratch. Missing components have zeros."""

    vectors: Floats  # (3, dy): the innovation v, then a = S^-1 v
    squares: Floats  # (2, dy, dy): V with V'V = S^-1, then S or its cotangent
    wide: Floats  # (4, dy, dx): U = C P, then the transposed gain G = S^-1 U
    state: Floats  # (2, dx, dx)
    magnitudes: Floats  # (2, dx + dy) floats: of the terms in diag P then diag S; and scratch
    floors: Floats  # from `variance_floors`
    resolution: float  # a variance that may be zero, and is this small beside its magnitude, is


def workspace(state_size: int, observation_size: int, floors: Floats, n_limbs: int) -> Work:
    dx, dy = state_size, observation_size
    arrays = map(zeros_in(n_limbs), [(3, dy), (2, dy, dy), (4, dy, dx), (2, dx, dx)])
    return Work._make([*arrays, np.zeros((2, dx + dy)), floors, RESOLUTION])


def variance_floors(matrices: Floats, factors: Floats, is_noiseless: bool) -> Floats:
    """For each component, the variance that state noise first brings it, in the quietest regime.

    Observations with a singular R can take a variance to zero, where it has no relative error. It
    is then judged beside this floor. Other models have no floors, and get an empty array.
    """
    if not is_noiseless:
        return np.empty(0)
    floors = (factors**2).sum(axis=2, keepdims=True)
    for _ in range(factors.shape[1]):
        floors = np.where(floors > 0, floors, matrices**2 @ floors)
    return np.asarray(floors.min(axis=0)[:, 0])


@inline
def floor_of(work: Work, i: int) -> float:
    """After `predict_cov`, the floor of component i. One that no noise reaches gets a tiny one."""
    if not work.floors.size:
        return 0.0
    floor: float = work.floors[i]
    return floor if floor > 0.0 else work.resolution / TOLERANCE * work.magnitudes[0, i]


@inline
def loss_of(magnitude: float, result: float) -> float:
    """The factor by which a sum that should be positive magnifies the rounding of its terms."""
    return magnitude / max(result, _TINY)


@inline
def clear(out: Floats) -> None:
    for i in range(out.shape[0]):
        for j in range(out.shape[1]):
            out[i, j] = 0.0


@inline
def assign(out: Floats, values: Floats) -> None:
    for i in range(out.shape[0]):
        for j in range(out.shape[1]):
            out[i, j] = values[i, j]


@inline
def _add(out: Floats, values: Floats) -> None:
    for i in range(out.shape[0]):
        for j in range(out.shape[1]):
            out[i, j] += values[i, j]


@inline
def _transpose(out: Floats, values: Floats) -> None:
    for i in range(out.shape[0]):
        for j in range(out.shape[1]):
            out[i, j] = values[j, i]


@inline
def _symmetrise(matrix: Floats) -> None:
    for i in range(matrix.shape[0]):
        for j in range(i):
            matrix[i, j] = matrix[j, i] = 0.5 * (matrix[i, j] + matrix[j, i])


@inline
def _magnitude(row: Floats, variances: Floats) -> float:
    """The variance of row x, were the components of x independent, so that nothing cancelled."""
    total = 0.0
    for j in range(row.size):
        total += row[j] * row[j] * variances[j]
    return total


@inline
def _make_certain(cov: Floats, i: int) -> None:
    """A component that is known exactly must not keep a variance made of rounding."""
    for j in range(len(cov)):
        cov[i, j] = cov[j, i] = 0.0


@inline
def affine_mean(law: Affine, k: int, x: Floats, u: Floats, out: Floats) -> None:
    for i in range(out.size):
        total = law.offset[k, i, 0]
        for j in range(law.matrix.shape[2]):
            total += law.matrix[k, i, j] * x[j]
        for j in range(law.input_matrix.shape[2]):
            total += law.input_matrix[k, i, j] * u[j]
        out[i] = total


@inline
def affine_mean_vjp(
    law: Affine, k: int, x: Floats, u: Floats, bar: Floats, x_bar: Floats, law_bar: Affine
) -> None:
    for i in range(bar.size):
        law_bar.offset[k, i, 0] += bar[i]
        for j in range(law.matrix.shape[2]):
            law_bar.matrix[k, i, j] += bar[i] * x[j]
            x_bar[j] += bar[i] * law.matrix[k, i, j]
        for j in range(law.input_matrix.shape[2]):
            law_bar.input_matrix[k, i, j] += bar[i] * u[j]


@helper
def predict_cov(law: Affine, k: int, cov: Floats, out: Floats, work: Work) -> None:
    """out = A cov A' + Q."""
    product, flipped = work.state[0], work.state[1]
    clear(product)
    add_matmul(product, 1.0, law.matrix[k], cov, False)
    _transpose(flipped, product)
    assign(out, law.cov[k])
    add_matmul(out, 1.0, law.matrix[k], flipped, False, symmetric=True)
    magnitudes, variances = work.magnitudes[0], work.magnitudes[1]
    for i in range(len(cov)):
        variances[i] = abs(rounded(cov[i, i])) + (work.floors[i] if work.floors.size else 0.0)
    for i in range(len(cov)):
        noise = rounded(law.cov[k, i, i])
        magnitudes[i] = noise + _magnitude(law.matrix[k, i], variances)
        if noise == 0.0 and rounded(out[i, i]) < work.resolution * magnitudes[i]:
            _make_certain(out, i)


@helper
def predict_cov_vjp(
    law: Affine, k: int, cov: Floats, bar: Floats, cov_bar: Floats, law_bar: Affine, work: Work
) -> None:
    """For a symmetric `bar`: A' bar A adds to cov, 2 bar A cov to A, and bar to Q."""
    product, flipped = work.state[0], work.state[1]
    clear(flipped)
    add_matmul(flipped, 1.0, law.matrix[k], bar, True)
    _transpose(product, flipped)
    add_matmul(cov_bar, 1.0, law.matrix[k], product, True, symmetric=True)
    add_matmul(law_bar.matrix[k], 2.0, product, cov, False)
    _add(law_bar.cov[k], bar)


@helper
def find_gain(law: Affine, k: int, y: Floats, cov: Floats, work: Work) -> float:
    """After `predict_cov`, fill U, V and G, and return the log-density of y at its mean.

    That is +inf if S is singular or lost in rounding, and NaN if it overflows.
    """
    whitener, cross, gain, spare = work.squares[0], work.wide[0], work.wide[1], work.wide[2]
    size, peak = y.size, 0.0
    clear(cross)
    add_matmul(cross, 1.0, law.matrix[k], cov, False)
    joint, flipped = work.squares[1], reshaped(spare, (len(cov), size))
    _transpose(flipped, law.matrix[k])
    assign(joint, law.cov[k])
    add_matmul(joint, 1.0, cross, flipped, False)  # S
    clear(whitener)
    # Row i of V whitens component i given the earlier ones.
    projection, smallest = work.vectors[2], work.resolution if work.floors.size else 0.0
    for i in range(size):
        if np.isnan(y[i]):
            continue
        column = joint[i]
        pivot = column[i]
        for j in range(i):
            total = 0.0
            for m in range(j + 1):
                total += whitener[j, m] * column[m]
            projection[j] = total
            pivot -= total * total
        magnitude = abs(rounded(column[i])) + _magnitude(law.matrix[k, i], work.magnitudes[0])
        scale, work.magnitudes[0, len(cov) + i] = 1.0, magnitude
        if not magnitude < np.inf:
            return np.nan
        if rounded(pivot) <= smallest * magnitude:
            peak = np.inf
        else:
            scale = inverse_sqrt(pivot)
            peak += math.log(rounded(scale)) - 0.5 * LOG_2PI
        whitener[i, i] = scale
        for j in range(i):
            for m in range(j + 1):
                whitener[i, m] -= scale * projection[j] * whitener[j, m]
        if peak == np.inf:
            # Keep this row alone: the combination of y that the model says is constant.
            clear(whitener[:i])
            return peak
    clear(spare)
    add_matmul(spare, 1.0, whitener, cross, False)
    clear(gain)
    add_matmul(gain, 1.0, whitener, spare, True)
    return peak


@inline
def inherit_magnitudes(
    matrices: tuple[Floats, Floats], before: Floats, out: Floats, work: Work
) -> None:
    """After `find_gain`, raise the magnitudes of this step to those that earlier steps left.

    A variance that falls over several steps keeps the rounding of its largest value, until the
    dynamics shrink that too. `matrices` are A and C.
    """
    (motion, sensor), own, added = matrices, work.magnitudes[0], work.magnitudes[1]
    for i in range(len(motion)):
        out[i] = max(own[i], min(before[i], _magnitude(motion[i], before)))
        added[i] = out[i] - own[i]
    for i in range(len(sensor)):
        out[len(motion) + i] = own[len(motion) + i] + _magnitude(sensor[i], added)


@inline
def cancellation(peak: float, cov: Floats, magnitudes: Floats, work: Work) -> float:
    """Between `find_gain` and `condition_cov`, how many times this step magnifies rounding.

    `magnitudes` are the sizes of the terms that were rounded, laid out as in `Work`.
    """
    if np.isnan(peak):
        return 0.0
    of_zero = TOLERANCE / work.resolution  # what it takes to tell that a variance is zero
    if peak == np.inf:
        return of_zero if work.floors.size else np.inf
    whitener, whitened, worst = work.squares[0], work.wide[2], 0.0  # V and V U
    losses = work.magnitudes[1]  # of the whitened components of y, whose variances are 1
    for i in range(len(whitener)):
        loss = 0.0
        for j in range(i + 1):
            loss += rounded(whitener[i, j]) ** 2 * magnitudes[len(cov) + j]
        losses[i], worst = loss, max(worst, loss)
    for i in range(len(cov)):
        variance, magnitude = cov[i, i], magnitudes[i]
        for j in range(len(whitened)):
            explained = whitened[j, i] * whitened[j, i]
            variance, magnitude = variance - explained, magnitude + losses[j] * rounded(explained)
        loss = loss_of(magnitude, rounded(variance) + floor_of(work, i))
        worst = max(worst, loss if rounded(cov[i, i]) else min(loss, of_zero))
    return worst


@inline
def innovate(law: Affine, k: int, y: Floats, u: Floats, mean: Floats, work: Work) -> float:
    """After `find_gain`, fill v and a, and return v' S^-1 v."""
    v, a, whitener, distance = work.vectors[0], work.vectors[1], work.squares[0], 0.0
    affine_mean(law, k, mean, u, v)
    for i in range(y.size):
        v[i], a[i], z = 0.0 if np.isnan(y[i]) else y[i] - v[i], 0.0, 0.0
        for j in range(i + 1):
            z += whitener[i, j] * v[j]
        for j in range(i + 1):
            a[j] += whitener[i, j] * z
        distance += rounded(z) ** 2
    return distance


@inline
def log_density_of(y: Floats, peak: float, distance: float) -> float:
    """From the results of `find_gain` and `innovate`. If S is singular, that is -inf or +inf."""
    if peak < np.inf:
        return peak - 0.5 * distance
    magnitude = 0.0
    for i in range(y.size):
        magnitude += 0.0 if np.isnan(y[i]) else y[i] ** 2
    return -np.inf if distance > 1e-18 * magnitude else np.inf


@inline
def condition_mean(mean: Floats, work: Work) -> None:
    """After `innovate`, add G'v to the mean."""
    for i in range(work.wide.shape[1]):
        for j in range(mean.size):
            mean[j] += work.wide[1, i, j] * work.vectors[0, i]


@helper
def condition_cov(law: Affine, k: int, cov: Floats, work: Work) -> None:
    """After `find_gain`, Joseph's form: with B = P - U'G, P becomes B - G'(C B - R G).

    The second term is zero but for rounding, which it cancels when the prior is diffuse.
    """
    cross, gain, excess = work.wide[0], work.wide[1], work.wide[2]
    add_matmul(cov, -1.0, cross, gain, True)
    clear(excess)
    add_matmul(excess, 1.0, law.matrix[k], cov, False)
    add_matmul(excess, -1.0, law.cov[k], gain, False)
    add_matmul(cov, -1.0, gain, excess, True)
    _symmetrise(cov)
    for i in range(work.floors.size):
        if rounded(cov[i, i]) < min(
            RESOLUTION * work.magnitudes[0, i], TOLERANCE * floor_of(work, i)
        ):
            _make_certain(cov, i)


@helper
def condition_vjp(
    law: Affine,
    k: int,
    u: Floats,
    predicted: tuple[Floats, Floats],
    weight: float,
    bars: tuple[Floats, Floats],
    law_bar: Affine,
    work: Work,
) -> None:
    """After `innovate`, turn the cotangents of the filtered mean and cov into the predicted ones'.

    `weight` is the cotangent of the log-density of y.
    """
    (mean, cov), (mean_bar, cov_bar) = predicted, bars
    a, g, whitener, s_bar = work.vectors[1], work.vectors[2], work.squares[0], work.squares[1]
    cross, gain, cross_bar = work.wide[0], work.wide[1], work.wide[2]
    size, state_size = gain.shape
    flipped = reshaped(work.wide[3], (state_size, size))
    clear(cross_bar)
    add_matmul(cross_bar, 1.0, gain, cov_bar, False)
    for i in range(size):
        g[i] = 0.0
        for m in range(state_size):
            g[i] += gain[i, m] * mean_bar[m]
    # S_bar = G P_bar G' - (g a' + a g') / 2 + weight (a a' - S^-1) / 2
    for i in range(size):
        for j in range(size):
            s_bar[i, j] = 0.5 * (weight * a[i] * a[j] - g[i] * a[j] - a[i] * g[j])
    _transpose(flipped, gain)
    add_matmul(s_bar, 1.0, cross_bar, flipped, False)
    add_matmul(s_bar, -0.5 * weight, whitener, whitener, True)
    _add(law_bar.cov[k], s_bar)
    # U_bar = a m_bar' - 2 G P_bar + S_bar C
    for i in range(size):
        for m in range(state_size):
            cross_bar[i, m] = a[i] * mean_bar[m] - 2.0 * cross_bar[i, m]
        g[i] = weight * a[i] - g[i]  # the cotangent of the predicted y
    add_matmul(cross_bar, 1.0, s_bar, law.matrix[k], False)
    add_matmul(law_bar.matrix[k], 1.0, s_bar, cross, False)
    add_matmul(law_bar.matrix[k], 1.0, cross_bar, cov, False)
    add_matmul(cov_bar, 1.0, law.matrix[k], cross_bar, True)
    _symmetrise(cov_bar)
    affine_mean_vjp(law, k, mean, u, g, mean_bar, law_bar)
