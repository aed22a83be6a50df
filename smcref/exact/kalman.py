"""Kalman filters over a forest: a chain for each series, or the tree of all regime paths."""

import math
from collections.abc import Collection
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from smcref.arrays import Floats, Integers
from smcref.exact.answer import Answer, Goal, NoExactAnswer, join
from smcref.exact.kalman_step import (
    Affine,
    Work,
    affine_mean,
    affine_mean_vjp,
    assign,
    clear,
    condition_cov,
    condition_mean,
    condition_vjp,
    find_gain,
    innovate,
    log_density_of,
    predict_cov,
    predict_cov_vjp,
    workspace,
)
from smcref.exact.products import add_matmul
from smcref.kernels.blocks import dot
from smcref.kernels.compiling import helper, inline, kernel
from smcref.model import Model
from smcref.parts.base import Law
from smcref.parts.coefficients import Coefficient
from smcref.parts.gaussian import Gaussian
from smcref.parts.links import Linear
from smcref.resources import check_memory
from smcref.series import Series


class Forest(NamedTuple):
    """Nodes, each after its parent. A node is one step of one filter."""

    parents: Integers  # -1 at a first step
    regimes: Integers
    steps: Integers  # the node's row in `rows`
    rows: Floats  # (S T, dy + du)


class Moments(NamedTuple):
    mean: Floats  # (nodes, dx)
    cov: Floats  # (nodes, dx, dx); a chain that is only filtered takes turns in two
    variance: Floats  # (nodes, dx)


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
    limit = math.sqrt(len(cov)) * 2.0**-52
    for i in range(len(cov)):
        for j in range(i + 1):
            gap = abs(cov[i, j] - other[i, j])  # squares could overflow, or vanish
            if gap and not gap <= limit * math.sqrt(cov[i, i]) * math.sqrt(cov[j, j]):
                return False
    return True


@kernel
def _forward(
    motion: Affine, sensor: Affine, forest: Forest, out: Moments, log_g: Floats, work: Work
) -> None:
    """Filter every node. `motion` holds the K dynamics, then the K initial laws."""
    n_regimes, size = sensor.offset.shape[:2]
    mask = _slot_mask(out.cov, forest)
    settled, peak = False, 0.0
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
        else:
            predict_cov(motion, law, out.cov[before], cov, work)
            peak = find_gain(sensor, k, y, cov, work)
            if peak < np.inf:
                condition_cov(sensor, k, cov, work)
                settled = parent >= 0 and _agree(cov, out.cov[before])
        log_g[n] = log_density_of(y, peak, innovate(sensor, k, y, u, mean, work))
        if peak < np.inf:
            condition_mean(mean, work)
        elif np.isnan(peak):  # an overflow, which must not pass for a singular S
            log_g[n] = peak
        for i in range(mean.size):
            out.variance[n, i] = max(cov[i, i], 0.0)


@kernel
def _backward(
    laws: tuple[Affine, Affine],
    forest: Forest,
    filtered: Moments,
    weights: Floats,
    bars: tuple[Floats, Floats],
    law_bars: tuple[Affine, Affine],
    predicted: tuple[Floats, Floats],
    work: Work,
) -> None:
    """Pull back the sum of weights * log_g, and replace the filtered moments by smoothed ones."""
    (motion, sensor), (mean_bars, cov_bars), n_nodes = laws, bars, forest.parents.size
    n_regimes, size = sensor.offset.shape[:2]
    n_steps = len(forest.rows) // len(law_bars[0].cov)
    mean, cov, latest = predicted[0], predicted[1], -1
    mask = _slot_mask(cov_bars, forest)
    for n in range(n_nodes - 1, -1, -1):
        if not weights[n] > 1e-200:
            continue
        parent, k, row = forest.parents[n], forest.regimes[n], forest.rows[forest.steps[n]]
        y, u, mean_bar, cov_bar = row[:size], row[size:], mean_bars[n], cov_bars[n & mask]
        _smooth(filtered, n, mean_bar, cov_bar, weights[n], work)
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
        innovate(sensor, k, y, u, mean, work)
        condition_vjp(sensor, k, u, predicted, weights[n], (mean_bar, cov_bar), sensor_bar, work)
        affine_mean_vjp(motion, law, before, u, mean_bar, mean_bars[parent], motion_bar)
        before_bar = cov_bars[parent & mask if parent >= 0 else -1]
        predict_cov_vjp(motion, law, before_cov, cov_bar, before_bar, motion_bar, work)
        clear(cov_bar)


@helper
def _smooth(
    moments: Moments, n: int, mean_bar: Floats, cov_bar: Floats, weight: float, work: Work
) -> None:
    # Given all of y, x - m has mean P m_bar and second moment P + 2 P P_bar P, per unit weight.
    cov, product = moments.cov[n], work.state[0]
    clear(product)
    add_matmul(product, 1.0, cov, cov_bar, False)
    for i in range(len(cov)):
        shift = dot(cov[i], mean_bar, len(cov)) / weight
        moments.mean[n, i] += shift
        second = cov[i, i] + 2.0 * dot(cov[i], product[i], len(cov)) / weight
        moments.variance[n, i] = max(second - shift**2, 0.0)


def nonlinear_roles(model: Model) -> list[str]:
    """The laws of a model that are not Gaussian with a Linear mean."""
    return [
        role
        for role, part in model.parts.items()
        if isinstance(part, Law)
        and not (isinstance(part, Gaussian) and isinstance(part.link, Linear))
    ]


class LinearGaussian:
    """The tables of a switching linear-Gaussian model, and the two sweeps over a forest."""

    def __init__(self, model: Model) -> None:
        self.model = model
        self._sources: dict[str, list[Coefficient]] = {
            role: [*part.link.coefficients(), part.factors()]
            for role, part in model.parts.items()
            if isinstance(part, Gaussian)
        }
        self.laws = self._stack("dynamics", "initial"), self._stack("observation")

    def _workspace(self) -> Work:
        """One for each sweep, since threads may share the tables."""
        return workspace(self.model.state_size, self.model.observation_size)

    def _stack(self, *roles: str) -> Affine:
        model, size = self.model, self.model.parts[roles[0]].place.size
        widths = (model.state_size, 1, model.n_inputs, size)
        tables = [np.zeros((len(roles), model.n_regimes, size, width)) for width in widths]
        for i, role in enumerate(roles):
            for table, source in zip(tables, self._sources[role], strict=True):
                table[i, :, :, : source.values.shape[2]] = source.values
        tables[-1] = tables[-1] @ tables[-1].mT
        return Affine._make(t.reshape(len(roles) * model.n_regimes, *t.shape[2:]) for t in tables)

    def filter(self, forest: Forest, keep_covs: bool) -> tuple[Floats, Moments]:
        """log p(y_t | the node's path and earlier y), and the moments of x_t, at each node."""
        n_nodes, size = len(forest.parents), self.model.state_size
        n_covs = n_nodes + 1 if keep_covs else 3
        check_memory(16 * size * (n_covs * size + 2 * n_nodes), "the Kalman filter")
        shapes = [(n_nodes + 1, size), (n_covs, size, size), (n_nodes, size)]
        log_g, moments = np.empty(n_nodes), Moments._make(map(np.zeros, shapes))
        _forward(*self.laws, forest, moments, log_g, self._workspace())
        return log_g, moments

    def smooth(
        self, forest: Forest, moments: Moments, weights: Floats, n_series: int
    ) -> tuple[Affine, Affine]:
        """Smooth `moments` in place, given each node's posterior; return the laws' cotangents."""
        motion, sensor = (
            Affine._make(np.zeros((n_series, *table.shape)) for table in law) for law in self.laws
        )
        n_covs = 3 if self.model.n_regimes == 1 else len(moments.cov)  # one regime makes chains
        bars = np.zeros(moments.mean.shape), np.zeros((n_covs, *moments.cov.shape[1:]))
        predicted = np.empty(moments.mean.shape[1:]), np.empty(moments.cov.shape[1:])
        law_bars, work = (motion, sensor), self._workspace()
        _backward(self.laws, forest, moments, weights, bars, law_bars, predicted, work)
        return motion, sensor

    def pull_back(self, bars: tuple[Affine, Affine], free: Collection[str]) -> dict[str, Floats]:
        n_regimes, n_series = self.model.n_regimes, len(bars[0].cov)
        gradient = {name: np.zeros((n_series, *v.shape)) for name, v in self.model.params.items()}
        wanted = {name: gradient[name] for name in free}
        places = {"dynamics": (0, 0), "initial": (0, n_regimes), "observation": (1, 0)}
        for role, (law, first) in places.items():
            tables = [table[:, first : first + n_regimes] for table in bars[law]]
            tables[-1] = 2 * tables[-1] @ self._sources[role][-1].values  # cov = L L'
            for bar, source in zip(tables, self._sources[role], strict=True):
                count, _, width = source.values.shape
                bar = bar.sum(axis=1, keepdims=True) if count == 1 else bar
                source.pull_back(bar[..., :width], wanted)
        return gradient


_tables_of = lru_cache(maxsize=4)(LinearGaussian)  # they take longer than a short series


def check_densities(log_g: Floats, steps: Integers) -> None:
    """Raise at the first of the `steps` whose log-density is NaN or +inf."""
    bad = np.flatnonzero(~(log_g < np.inf))
    if len(bad):
        cause = "is singular, so y has no density" if log_g[bad[0]] > 0 else "overflows"
        raise NoExactAnswer(f"the predicted covariance of y at step {steps[bad[0]]} {cause}")


def solve(model: Model, series: Series, goal: Goal, free: Collection[str]) -> Answer:
    tables, rows = _tables_of(model), series.rows
    step = max(1, 2**19 // (rows.shape[1] * model.state_size**2))
    return join(_solve(tables, rows[i : i + step], goal, free) for i in range(0, len(rows), step))


def _solve(tables: LinearGaussian, rows: Floats, goal: Goal, free: Collection[str]) -> Answer:
    n_series, n_steps, width = rows.shape
    nodes = np.arange(n_series * n_steps)
    parents = nodes - 1
    parents[::n_steps] = -1
    forest = Forest(parents, np.zeros_like(nodes), nodes, rows.reshape(-1, width))
    log_g, moments = tables.filter(forest, keep_covs=goal != "filter")
    increments, gradient = log_g.reshape(n_series, n_steps), {}
    if not np.isfinite(log_g).all():
        increments[np.logical_or.accumulate(increments == -np.inf, axis=1)] = -np.inf
        check_densities(log_g, nodes % n_steps)
    if goal != "filter":
        weights = np.repeat(1.0 * np.isfinite(increments[:, -1]), n_steps)
        bars = tables.smooth(forest, moments, weights, n_series)
        gradient = tables.pull_back(bars, free) if goal == "score" else {}
    mean, variance = (
        m.reshape(n_series, n_steps, -1) for m in (moments.mean[:-1], moments.variance)
    )
    probs = np.ones((n_series, n_steps, 1))
    return Answer(increments, mean, variance, probs, np.zeros(n_series), gradient)
