"""One step of the Kalman filter and its adjoint, without allocation.

Only the covariance of the innovation is ever inverted, so every other may be singular. See
docs/exact.md for the derivation.
"""

import math
from typing import NamedTuple

import numpy as np

from smcref.arrays import Floats
from smcref.exact.products import add_matmul
from smcref.kernels.compiling import helper, inline
from smcref.kernels.elementary import LOG_2PI
from smcref.kernels.views import reshaped

_SINGULAR = 1e-14  # a pivot this small, relative to the terms that made it, is rounding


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


def workspace(state_size: int, observation_size: int) -> Work:
    dx, dy = state_size, observation_size
    return Work._make(np.zeros(s) for s in [(3, dy), (2, dy, dy), (4, dy, dx), (2, dx, dx)])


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
    """Fill U, V and G. Return the log-density of y at its mean, or +inf if S is singular."""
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
    projection = work.vectors[2]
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
            pivot -= total**2
        scale, magnitude = 1.0, abs(column[i])
        for m in range(cov.shape[0]):
            magnitude += law.matrix[k, i, m] ** 2 * abs(cov[m, m])
        if pivot <= _SINGULAR * magnitude:
            peak = np.inf
        else:
            scale = 1.0 / math.sqrt(pivot)
            peak += math.log(scale) - 0.5 * LOG_2PI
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
        distance += z * z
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
    before = work.state[0, 0]
    for i in range(len(cov)):
        before[i] = cov[i, i]
    add_matmul(cov, -1.0, cross, gain, True)
    clear(excess)
    add_matmul(excess, 1.0, law.matrix[k], cov, False)
    add_matmul(excess, -1.0, law.cov[k], gain, False)
    add_matmul(cov, -1.0, gain, excess, True)
    _symmetrise(cov)
    # A component that noiseless observations reveal must not keep a variance made of rounding.
    noiseless = False
    for i in range(len(gain)):
        noiseless |= law.cov[k, i, i] == 0.0
    for i in range(len(cov) if noiseless else 0):
        if cov[i, i] < _SINGULAR**2 * before[i]:
            for j in range(len(cov)):
                cov[i, j] = cov[j, i] = 0.0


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
