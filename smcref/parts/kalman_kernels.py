"""One Kalman step for each particle, and its adjoint. parts/kalman.py lays out their state.

A step that cancels too many digits is taken again in wide numbers.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from smcref.arrays import Floats
from smcref.exact.kalman_precision import EPSILON, Wide, limbs_of, rounded
from smcref.exact.kalman_step import (
    RESOLUTION,
    Affine,
    Work,
    affine_mean,
    affine_mean_vjp,
    cancellation,
    clear,
    condition_cov,
    condition_mean,
    condition_vjp,
    find_gain,
    innovate,
    log_density_of,
    predict_cov,
    predict_cov_vjp,
)
from smcref.exact.products import add_matmul
from smcref.kernels.blocks import fill
from smcref.kernels.compiling import helper, inline, kernel
from smcref.kernels.interface import Adjoints, Block, Record, Table, table
from smcref.kernels.matrices import invert_cholesky, take_matrices
from smcref.kernels.views import reshaped, retyped

MOTION, SENSOR = 0, 4  # where the four tables of each `Affine` start
MOTION_FACTOR, SENSOR_FACTOR, FLOORS, INFORMATION = 8, 9, 10, 11  # constant tables
IMPOSSIBLE = -1e150  # stands for g = -inf, since a state and its square must be finite
BEFORE, NOW, BAR, BEFORE_BAR = range(4)

_WIDE = Wide(2)
_MAX_LOSS = 1e-6 / EPSILON  # of a step in floats; far below any Monte Carlo error
_SMALL_LOSS = 1e4
_MAX_ERROR = 1e-4  # that a step may owe to the rounding of the covariance that a particle carries
CARRIED_RESOLUTION = 1e-14  # of that covariance
Laws = tuple[Affine, Affine]  # the motion and the sensor


class _Space(NamedTuple):
    means: Floats  # (4, dx): the parent's, the child's, and the cotangent of each
    covs: Floats  # (4, dx, dx)
    work: Work


@inline
def _law(part: Record, first: int) -> Affine:
    return Affine(
        table(part, first).values,
        table(part, first + 1).values,
        table(part, first + 2).values,
        table(part, first + 3).values,
    )


@helper
def _take(block: Block, count: int, rows: int, columns: int, dtype: Any) -> tuple[Floats, Block]:
    space, block = take_matrices(block, count * limbs_of(dtype), rows, columns)
    return retyped(space, (count, rows, columns), dtype), block


@inline
def _take_space(part: Record, block: Block, dtype: Any) -> tuple[_Space, Block]:
    dy, dx = table(part, SENSOR).values.shape[1:]
    means, block = _take(block, 1, 4, dx, dtype)
    covs, block = _take(block, 6, dx, dx, dtype)
    vectors, block = _take(block, 1, 3, dy, dtype)
    squares, block = _take(block, 2, dy, dy, dtype)
    wide, block = _take(block, 4, dy, dx, dtype)
    magnitudes, block = take_matrices(block, 1, 2, dx + dy)
    floors = table(part, FLOORS).values[0, 0]
    resolution = CARRIED_RESOLUTION if len(block.given) else RESOLUTION
    work = Work(vectors[0], squares, wide, covs[4:], magnitudes[0], floors, resolution)
    return _Space(means[0], covs[:4], work), block


@helper
def _take_zeros(block: Block, like: Floats) -> tuple[Floats, Block]:
    """A wide table for one regime."""
    values, block = _take(block, 1, like.shape[1], like.shape[2], _WIDE)
    clear(values[0])
    return values, block


@helper
def _take_wide_law(part: Record, first: int, k: int, block: Block) -> tuple[Affine, Block]:
    """Regime k alone. Its cov is formed anew, since a rounded one would not be singular."""
    law = _law(part, first)
    factor = table(part, MOTION_FACTOR if first == MOTION else SENSOR_FACTOR).values[k]
    cov, block = _take_zeros(block, law.cov)
    add_matmul(cov[0], 1.0, factor, factor, True)
    one = slice(k, k + 1)
    return Affine(law.matrix[one], law.offset[one], law.input_matrix[one], cov), block


@helper
def _take_wide(part: Record, block: Block, n: int) -> tuple[Laws, _Space, Block]:
    """The laws of particle n as regime 0, and space for its step, in wide numbers."""
    motion, block = _take_wide_law(part, MOTION, int(block.regimes[n]), block)
    sensor, block = _take_wide_law(part, SENSOR, int(block.regimes[n]), block)
    space, block = _take_space(part, block, _WIDE)
    return (motion, sensor), space, block


@inline
def _unpack(packed: Floats, n: int, off_diagonal: float, mean: Floats, cov: Floats) -> None:
    """Read particle n, scaling what lies off the diagonal. No rows at all read as zeros."""
    row = mean.size
    for i in range(mean.size):
        mean[i] = packed[i, n] if len(packed) else 0.0
        for j in range(i + 1):
            value = packed[row, n] if len(packed) else 0.0
            cov[i, j] = cov[j, i] = value if i == j else off_diagonal * value
            row += 1


@inline
def _predict(laws: Laws, k: int, block: Block, n: int, space: _Space) -> tuple[float, float]:
    """Predict x_t for particle n and compare it with y_t. Return g, and its value at the mean."""
    (motion, sensor), (means, covs, work) = laws, space
    y, u = block.row[: sensor.cov.shape[1]], block.row[sensor.cov.shape[1] :]
    _unpack(block.given, n, 1.0, means[BEFORE], covs[BEFORE])
    affine_mean(motion, k, means[BEFORE], u, means[NOW])
    predict_cov(motion, k, covs[BEFORE], covs[NOW], work)
    peak = find_gain(sensor, k, y, covs[NOW], work)
    return log_density_of(y, peak, innovate(sensor, k, y, u, means[NOW], work)), peak


@inline
def _condition(sensor: Affine, k: int, log_g: float, space: _Space, out: Floats, n: int) -> None:
    """After `_predict`, finish the step and pack it as particle n."""
    mean, cov = space.means[NOW], space.covs[NOW]
    if log_g == np.inf:
        raise FloatingPointError("the predicted covariance of y is singular: y has no density")
    if log_g > -np.inf:
        condition_mean(mean, space.work)
        condition_cov(sensor, k, cov, space.work)
    row = mean.size
    for i in range(mean.size):
        out[i, n] = rounded(mean[i])
        for j in range(i + 1):
            out[row, n] = rounded(cov[i, j])
            row += 1
    out[row, n] = IMPOSSIBLE if log_g < IMPOSSIBLE else log_g


@inline
def _needs_wide(part: Record, block: Block, peak: float, space: _Space) -> bool:
    """After `_predict`, whether this step or those to come would magnify its rounding too much."""
    information, work, loss = table(part, INFORMATION).values[0, 0], space.work, 0.0
    for i in range(information.size):
        loss = max(loss, information[i] * max(space.covs[BEFORE, i, i], work.magnitudes[0, i]))
    if loss < _SMALL_LOSS and peak < np.inf and not work.floors.size:
        return False  # where R is regular, that bounds the loss of this step too
    loss = max(loss, cancellation(peak, space.covs[NOW], work.magnitudes[0], work))
    # An initial law has no dynamics, and cannot foresee what they will add.
    return loss > (_MAX_LOSS if len(block.given) else _SMALL_LOSS)


@helper
def _carried_loss(part: Record, block: Block, n: int) -> float:
    """How far data can magnify the rounding of the covariance that particle n carries.

    That is the largest ratio of a variance to its value given the other components, but for what
    is finer than the data resolve.
    """
    information = table(part, INFORMATION).values[0, 0]
    size, worst = information.size, 0.0
    space, block = take_matrices(block, 2, size, size)
    scaled, variances = space[0], space[1, 0]
    _unpack(block.given, n, 1.0, variances, scaled)
    for i in range(size):
        for j in range(size):
            scaled[i, j] *= math.sqrt(information[i]) * math.sqrt(information[j])
        variances[i] = scaled[i, i]
        scaled[i, i] += 1.0
    invert_cholesky(scaled)
    for i in range(size):
        for j in range(i + 1):
            loss = variances[j] * scaled[i, j] ** 2
            worst = np.inf if np.isnan(loss) else max(worst, loss)
    return worst


@helper
def _wide_step(part: Record, block: Block, n: int, out: Floats) -> None:
    laws, space, block = _take_wide(part, block, n)
    log_g, peak = _predict(laws, 0, block, n, space)
    loss = cancellation(peak, space.covs[NOW], space.work.magnitudes[0], space.work)
    if max(loss * EPSILON, _carried_loss(part, block, n)) * EPSILON > _MAX_ERROR:
        raise FloatingPointError(
            "float64 cannot hold a particle's Kalman covariance: the initial law is too diffuse, "
            "or some noise too small"
        )
    _condition(laws[1], 0, log_g, space, out, n)


@inline
def _same_columns(values: Floats, left: int, right: int) -> bool:
    row = 0
    while row < len(values) and values[row, left] == values[row, right]:
        row += 1
    return row == len(values)


@kernel
def step(part: Record, block: Block, noise: Floats, out: Floats) -> None:
    motion, sensor = _law(part, MOTION), _law(part, SENSOR)
    space, block = _take_space(part, block, np.float64)
    # Resampling leaves copies side by side, and copies in one regime take the same step.
    latest, block = take_matrices(block, 1, 1, len(sensor.cov))
    fill(latest[0], -1.0, latest.size)
    for n in range(block.size):
        k = int(block.regimes[n])
        twin, latest[0, 0, k] = int(latest[0, 0, k]), n
        if twin >= 0 and _same_columns(block.given, twin, n):
            for row in range(part.size):
                out[row, n] = out[row, twin]
            continue
        log_g, peak = _predict((motion, sensor), k, block, n, space)
        if _needs_wide(part, block, peak, space):
            _wide_step(part, block, n, out)
        else:
            _condition(sensor, k, log_g, space, out, n)


@inline
def _table_bar(part: Record, index: int, gradient: Floats, unread: Floats) -> Table:
    values, slot = table(part, index)
    return Table(reshaped(gradient[slot:] if slot >= 0 else unread, values.shape), slot)


@inline
def _law_bar(part: Record, first: int, gradient: Floats, unread: Floats) -> Affine:
    return Affine(
        _table_bar(part, first, gradient, unread).values,
        _table_bar(part, first + 1, gradient, unread).values,
        _table_bar(part, first + 2, gradient, unread).values,
        _table_bar(part, first + 3, gradient, unread).values,
    )


@inline
def _pull_back(
    laws: Laws,
    k: int,
    block: Block,
    n: int,
    space: _Space,
    bar: Floats,
    law_bars: Laws,
    given_bar: Floats,
) -> None:
    """After `_predict`, add the cotangents of particle n's step to `law_bars` and `given_bar`."""
    (motion, sensor), (motion_bar, sensor_bar), (means, covs, work) = laws, law_bars, space
    u, weight = block.row[sensor.cov.shape[1] :], bar[packed_size(means.shape[1]) - 1, n]
    # One packed number stands for two entries of P, which share its cotangent.
    _unpack(bar, n, 0.5, means[BAR], covs[BAR])
    _unpack(bar[:0], n, 0.0, means[BEFORE_BAR], covs[BEFORE_BAR])
    predicted, bars = (means[NOW], covs[NOW]), (means[BAR], covs[BAR])
    condition_vjp(sensor, k, u, predicted, weight, bars, sensor_bar, work)
    affine_mean_vjp(motion, k, means[BEFORE], u, means[BAR], means[BEFORE_BAR], motion_bar)
    predict_cov_vjp(motion, k, covs[BEFORE], covs[BAR], covs[BEFORE_BAR], motion_bar, work)
    row, cov_bar = means.shape[1], covs[BEFORE_BAR]
    for i in range(len(cov_bar) if len(block.given) else 0):
        given_bar[i, n] += rounded(means[BEFORE_BAR, i])
        for j in range(i + 1):
            given_bar[row, n] += rounded(cov_bar[i, j] + (cov_bar[j, i] if j < i else 0.0))
            row += 1


@helper
def _take_law_bar(law: Affine, block: Block) -> tuple[Affine, Block]:
    matrix, block = _take_zeros(block, law.matrix)
    offset, block = _take_zeros(block, law.offset)
    input_matrix, block = _take_zeros(block, law.input_matrix)
    cov, block = _take_zeros(block, law.cov)
    return Affine(matrix, offset, input_matrix, cov), block


@helper
def _add_rounded(law_bar: Affine, k: int, wide_bar: Affine) -> None:
    for index in range(len(law_bar)):
        out, values = law_bar[index][k], wide_bar[index][0]
        for i in range(out.shape[0]):
            for j in range(out.shape[1]):
                out[i, j] += rounded(values[i, j])


@helper
def _wide_step_vjp(
    part: Record, block: Block, n: int, bar: Floats, law_bars: Laws, given_bar: Floats
) -> None:
    laws, space, block = _take_wide(part, block, n)
    if _predict(laws, 0, block, n, space)[0] < IMPOSSIBLE:
        return
    motion_bar, block = _take_law_bar(law_bars[0], block)
    sensor_bar, block = _take_law_bar(law_bars[1], block)
    _pull_back(laws, 0, block, n, space, bar, (motion_bar, sensor_bar), given_bar)
    _add_rounded(law_bars[0], int(block.regimes[n]), motion_bar)
    _add_rounded(law_bars[1], int(block.regimes[n]), sensor_bar)


@kernel
def step_vjp(part: Record, block: Block, noise: Floats, bar: Floats, adjoints: Adjoints) -> None:
    laws = _law(part, MOTION), _law(part, SENSOR)
    space, block = _take_space(part, block, np.float64)
    largest = 0
    for index in range(2 * SENSOR):
        largest = max(largest, table(part, index).values.size)
    spare, block = take_matrices(block, 1, 1, largest)  # for the cotangents of constant tables
    fill(spare[0], 0.0, largest)
    for n in range(block.size):
        k, gradient = int(block.regimes[n]), adjoints.tables[n if len(adjoints.tables) > 1 else 0]
        log_g, peak = _predict(laws, k, block, n, space)
        motion_bar = _law_bar(part, MOTION, gradient, spare[0, 0])
        sensor_bar = _law_bar(part, SENSOR, gradient, spare[0, 0])
        if _needs_wide(part, block, peak, space):
            _wide_step_vjp(part, block, n, bar, (motion_bar, sensor_bar), adjoints.given)
        elif not log_g < IMPOSSIBLE:
            _pull_back(laws, k, block, n, space, bar, (motion_bar, sensor_bar), adjoints.given)


@kernel
def evidence(part: Record, block: Block, y: Floats, out: Floats) -> None:
    log_g = block.given[-1]
    for n in range(block.size):
        out[0, n] += log_g[n] if log_g[n] > IMPOSSIBLE else -np.inf


@kernel
def evidence_vjp(part: Record, block: Block, y: Floats, bar: Floats, adjoints: Adjoints) -> None:
    log_g_bar = adjoints.given[-1]
    for n in range(block.size):
        log_g_bar[n] += bar[0, n]


@inline
def packed_size(state_size: int) -> int:
    return (state_size + 1) * (state_size + 2) // 2
