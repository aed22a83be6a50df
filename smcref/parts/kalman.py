"""A Kalman filter dressed as a law, so that the particle loop can carry one for each regime path.

Its "state" is the mean m_t, the lower triangle of the covariance P_t, and the log-density
g_t = log p(y_t | k_0..t, y_0..t-1). A "draw" is one Kalman step: it reads y_t and takes no noise.
"""

from typing import ClassVar, NamedTuple

import numpy as np

from smcref.arrays import Floats
from smcref.exact.kalman_step import (
    Affine,
    Work,
    affine_mean,
    affine_mean_vjp,
    condition_cov,
    condition_mean,
    condition_vjp,
    find_gain,
    innovate,
    log_density_of,
    predict_cov,
    predict_cov_vjp,
)
from smcref.kernels.blocks import fill
from smcref.kernels.compiling import helper, inline, kernel
from smcref.kernels.interface import BLOCK_SIZE, Adjoints, Block, Record, Table, table
from smcref.kernels.matrices import take_matrices
from smcref.kernels.views import reshaped
from smcref.parts.base import Law
from smcref.parts.coefficients import Coefficient, constant
from smcref.parts.gaussian import Gaussian

MOTION, SENSOR = 0, 4  # where the four tables of each `Affine` start
IMPOSSIBLE = -1e150  # stands for g = -inf, since a state and its square must be finite
BEFORE, NOW, BAR, BEFORE_BAR = range(4)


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


@inline
def _take_space(sensor: Affine, block: Block) -> tuple[_Space, Block]:
    dy, dx = sensor.matrix.shape[1:]
    means, block = take_matrices(block, 1, 4, dx)
    covs, block = take_matrices(block, 6, dx, dx)
    vectors, block = take_matrices(block, 1, 3, dy)
    squares, block = take_matrices(block, 2, dy, dy)
    wide, block = take_matrices(block, 4, dy, dx)
    return _Space(means[0], covs[:4], Work(vectors[0], squares, wide, covs[4:])), block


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


@helper
def _predict(part: Record, block: Block, n: int, space: _Space) -> float:
    """Predict x_t for particle n, compare it with y_t, and return g."""
    motion, sensor, (means, covs, work) = _law(part, MOTION), _law(part, SENSOR), space
    k, y, u = int(block.regimes[n]), block.row[: part.first_input], block.row[part.first_input :]
    _unpack(block.given, n, 1.0, means[BEFORE], covs[BEFORE])
    affine_mean(motion, k, means[BEFORE], u, means[NOW])
    predict_cov(motion, k, covs[BEFORE], covs[NOW], work)
    peak = find_gain(sensor, k, y, covs[NOW], work)
    return log_density_of(y, peak, innovate(sensor, k, y, u, means[NOW], work))


@inline
def _same_columns(values: Floats, left: int, right: int) -> bool:
    row = 0
    while row < len(values) and values[row, left] == values[row, right]:
        row += 1
    return row == len(values)


@kernel
def step(part: Record, block: Block, noise: Floats, out: Floats) -> None:
    sensor = _law(part, SENSOR)
    space, block = _take_space(sensor, block)
    mean, cov = space.means[NOW], space.covs[NOW]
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
        log_g = _predict(part, block, n, space)
        if log_g == np.inf:
            raise FloatingPointError("the predicted covariance of y is singular: y has no density")
        if log_g > -np.inf:
            condition_mean(mean, space.work)
            condition_cov(sensor, k, cov, space.work)
        row = mean.size
        for i in range(mean.size):
            out[i, n] = mean[i]
            for j in range(i + 1):
                out[row, n] = cov[i, j]
                row += 1
        out[row, n] = IMPOSSIBLE if log_g < IMPOSSIBLE else log_g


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


@kernel
def step_vjp(part: Record, block: Block, noise: Floats, bar: Floats, adjoints: Adjoints) -> None:
    motion, sensor = _law(part, MOTION), _law(part, SENSOR)
    space, block = _take_space(sensor, block)
    (means, covs, work), u = space, block.row[part.first_input :]
    largest = 0
    for index in range(2 * SENSOR):
        largest = max(largest, table(part, index).values.size)
    spare, block = take_matrices(block, 1, 1, largest)  # for the cotangents of constant tables
    fill(spare[0], 0.0, largest)
    for n in range(block.size):
        if _predict(part, block, n, space) < IMPOSSIBLE:
            continue
        k, gradient = int(block.regimes[n]), adjoints.tables[n if len(adjoints.tables) > 1 else 0]
        motion_bar = _law_bar(part, MOTION, gradient, spare[0, 0])
        sensor_bar = _law_bar(part, SENSOR, gradient, spare[0, 0])
        # One packed number stands for two entries of P, which share its cotangent.
        _unpack(bar, n, 0.5, means[BAR], covs[BAR])
        _unpack(bar[:0], n, 0.0, means[BEFORE_BAR], covs[BEFORE_BAR])
        predicted, bars = (means[NOW], covs[NOW]), (means[BAR], covs[BAR])
        condition_vjp(sensor, k, u, predicted, bar[part.size - 1, n], bars, sensor_bar, work)
        affine_mean_vjp(motion, k, means[BEFORE], u, means[BAR], means[BEFORE_BAR], motion_bar)
        predict_cov_vjp(motion, k, covs[BEFORE], covs[BAR], covs[BEFORE_BAR], motion_bar, work)
        row, cov_bar = means.shape[1], covs[BEFORE_BAR]
        for i in range(len(cov_bar) if len(block.given) else 0):
            adjoints.given[i, n] += means[BEFORE_BAR, i]
            for j in range(i + 1):
                adjoints.given[row, n] += cov_bar[i, j] + (cov_bar[j, i] if j < i else 0.0)
                row += 1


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


def packed_size(state_size: int) -> int:
    return (state_size + 1) * (state_size + 2) // 2


class KalmanStep(Law):
    """Predict by `motion`, a placed initial law or dynamics, then condition on y by `sensor`.

    It shows the parameters of `motion` as its own, so gradients keep the original model's keys.
    """

    kernels: ClassVar = {"sample": step, "sample_vjp": step_vjp}

    def __init__(self, motion: Gaussian, sensor: Gaussian) -> None:
        super().__init__(**motion.params)
        self.motion, self.sensor = motion, sensor
        self.n_inputs = max(motion.link.n_inputs, sensor.link.n_inputs)

    @property
    def has_density(self) -> bool:
        return False

    def size_hint(self, n_regimes: int, given_size: int | None) -> tuple[int, bool]:
        return packed_size(self.motion.place.size), True

    def coefficients(self) -> list[Coefficient]:
        size = self.motion.place.size
        return affine_tables(self.motion, size) + affine_tables(self.sensor, size)

    def scratch_rows(self) -> int:
        width = self.motion.place.size + self.sensor.place.size + self.n_inputs
        return 8 + (self.place.n_regimes + 16) * width**2 // BLOCK_SIZE


class Evidence(Law):
    """Weigh a particle by the g that its Kalman step has found."""

    kernels: ClassVar = {"log_density": evidence, "log_density_vjp": evidence_vjp}

    def __init__(self, sensor: Gaussian) -> None:
        super().__init__(**sensor.params)
        self._size = sensor.place.size

    def size_hint(self, n_regimes: int, given_size: int | None) -> tuple[int, bool]:
        return self._size, True

    def coefficients(self) -> list[Coefficient]:
        return []


def affine_tables(law: Gaussian, state_size: int) -> list[Coefficient]:
    """The fields of an `Affine`, each with a matrix for every regime."""
    matrix, offset, input_matrix = law.link.coefficients()
    if not law.place.given_size:
        matrix = constant(np.zeros((1, law.place.size, state_size)))
    factors = law.factors()
    lower = factors.values
    cov = factors.then(lower @ lower.mT, lambda bar: (bar + bar.mT) @ lower)
    tables = (matrix, offset, input_matrix, cov)
    return [t.broadcast(law.place.n_regimes, *t.values.shape[1:]) for t in tables]
