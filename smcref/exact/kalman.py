"""Kalman filters over a forest: a chain for each series, or the tree of all regime paths."""

from collections.abc import Collection, Iterator
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from smcref.arrays import Floats, Integers
from smcref.exact.answer import Answer, Goal, NoExactAnswer, join
from smcref.exact.kalman_precision import (
    EPSILON,
    to_floats,
    zeros_in,
)
from smcref.exact.kalman_step import (
    Affine,
    Work,
    variance_floors,
    workspace,
)
from smcref.exact.kalman_sweeps import (
    LIMBS,
    Forest,
    Moments,
    add_products,
    sweep_backward,
    sweep_forward,
)
from smcref.model import Model
from smcref.parts.base import Law
from smcref.parts.coefficients import Coefficient
from smcref.parts.gaussian import Gaussian
from smcref.parts.links import Linear
from smcref.resources import check_memory
from smcref.series import Series


class Filtered(NamedTuple):
    """The moments of x at each node in floats, and what the smoother needs to go on."""

    mean: Floats  # (nodes + 1, dx)
    variance: Floats  # (nodes, dx)
    moments: Moments
    n_limbs: int  # of `moments`
    loss: float  # the largest `cancellation`


def _product(left: Floats, right: Floats, n_limbs: int) -> Floats:
    """left @ right for stacks of square matrices, with `right` in floats."""
    if n_limbs == 1:
        return left @ right
    out, shape = zeros_in(n_limbs)(left.shape), (-1, *left.shape[-2:])
    add_products(out.reshape(shape), left.copy().reshape(shape), right.copy())
    return out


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
        self._factored = self._stack("dynamics", "initial"), self._stack("observation")
        self._laws: dict[int, tuple[Affine, Affine]] = {}
        matrices, _, _, factors = (table[: model.n_regimes] for table in self._factored[0])
        self._floors = variance_floors(matrices, factors, not model.observation.has_density)

    def _stack(self, *roles: str) -> Affine:
        """The laws of these roles, with a factor L in the place of each covariance L L'."""
        model, size = self.model, self.model.parts[roles[0]].place.size
        widths = (model.state_size, 1, model.n_inputs, size)
        tables = [np.zeros((len(roles), model.n_regimes, size, width)) for width in widths]
        for i, role in enumerate(roles):
            for table, source in zip(tables, self._sources[role], strict=True):
                table[i, :, :, : source.values.shape[2]] = source.values
        return Affine._make(t.reshape(len(roles) * model.n_regimes, *t.shape[2:]) for t in tables)

    def _laws_in(self, n_limbs: int) -> tuple[Affine, Affine]:
        """L L' is formed at the precision of the sweep, or a singular one would not stay so."""
        if n_limbs not in self._laws:
            motion, sensor = (
                law._replace(cov=_product(law.cov, law.cov.mT, n_limbs)) for law in self._factored
            )
            self._laws[n_limbs] = motion, sensor
        return self._laws[n_limbs]

    def _workspace(self, n_limbs: int) -> Work:
        """One for each sweep, since threads may share the tables."""
        return workspace(self.model.state_size, self.model.observation_size, self._floors, n_limbs)

    def filter(
        self, forest: Forest, keep_covs: bool, min_limbs: int = 1
    ) -> tuple[Floats, Filtered]:
        """log p(y_t | the node's path and earlier y), and the moments of x_t, at each node."""
        n_nodes, size = len(forest.parents), self.model.state_size
        n_covs, log_g = n_nodes + 1 if keep_covs else 3, np.empty(n_nodes)
        for n_limbs in LIMBS[LIMBS.index(min_limbs) :]:
            check_memory(16 * n_limbs * size * (n_covs * size + 2 * n_nodes), "the Kalman filter")
            new, work = zeros_in(n_limbs), self._workspace(n_limbs)
            mean, cov = new((n_nodes + 1, size)), new((n_covs, size, size))
            magnitudes = np.zeros((n_covs, work.magnitudes.shape[1]))
            moments = Moments(mean, cov, np.empty((n_nodes, size)), magnitudes)
            lost, loss = sweep_forward(*self._laws_in(n_limbs), forest, moments, log_g, work)
            if lost < 0:
                return log_g, Filtered(to_floats(mean), moments.variance, moments, n_limbs, loss)
        raise _out_of_digits("filter", forest, lost)

    def smooth(
        self, forest: Forest, run: Filtered, weights: Floats, n_series: int, goal: Goal = "smooth"
    ) -> tuple[Affine, Affine]:
        """Smooth `run` in place, given each node's posterior; return the laws' cotangents."""
        size, latest = self.model.state_size, run
        n_covs = 3 if self.model.n_regimes == 1 else len(run.mean)  # one regime makes chains
        while True:
            n_limbs, laws = latest.n_limbs, self._laws_in(latest.n_limbs)
            new = zeros_in(n_limbs)
            motion, sensor = (Affine(*[new((n_series, *t.shape)) for t in law]) for law in laws)
            bars = new(run.mean.shape), new((n_covs, size, size)), new((len(run.mean),))
            scratch = (new((size,)), new((size, size))), self._workspace(n_limbs)
            needs = latest.loss, _negligible(latest, goal)
            lost = sweep_backward(
                laws, forest, latest.moments, weights, bars, (motion, sensor), *scratch, *needs
            )
            if lost < 0:
                break
            if n_limbs == LIMBS[-1]:
                raise _out_of_digits("smoother", forest, lost)
            _, latest = self.filter(forest, keep_covs=True, min_limbs=2 * n_limbs)
        if n_limbs > 1:
            run.mean[:], run.variance[:] = to_floats(latest.moments.mean), latest.variance
        return motion, sensor

    def pull_back(self, bars: tuple[Affine, Affine], free: Collection[str]) -> dict[str, Floats]:
        n_regimes, n_series = self.model.n_regimes, len(bars[0].cov)
        gradient = {name: np.zeros((n_series, *v.shape)) for name, v in self.model.params.items()}
        wanted = {name: gradient[name] for name in free}
        places = {"dynamics": (0, 0), "initial": (0, n_regimes), "observation": (1, 0)}
        for role, (law, first) in places.items():
            *tables, cov_bar = (table[:, first : first + n_regimes] for table in bars[law])
            half = _product(cov_bar, self._sources[role][-1].values, cov_bar.itemsize // 8)
            tables = [*map(to_floats, tables), 2 * to_floats(half)]  # cov = L L'
            for bar, source in zip(tables, self._sources[role], strict=True):
                count, _, width = source.values.shape
                bar = bar.sum(axis=1, keepdims=True) if count == 1 else bar
                source.pull_back(bar[..., :width], wanted)
        return gradient


_tables_of = lru_cache(maxsize=4)(LinearGaussian)  # they take longer than a short series


def _negligible(run: Filtered, goal: Goal) -> Floats:
    """For each component, a smoothed variance that is too small to need digits of its own."""
    if goal == "smooth" and run.n_limbs == LIMBS[-1]:
        # Noiseless explosive dynamics shrink it without bound, and that is no reason to refuse.
        least = run.variance.min(axis=0, where=run.variance > 0, initial=np.inf)
        return np.asarray(EPSILON * least)
    return np.array([0.0 if goal == "smooth" else np.inf] * run.variance.shape[1])


def _out_of_digits(sweep: str, forest: Forest, node: int) -> NoExactAnswer:
    step = 0
    while (node := forest.parents[node]) >= 0:
        step += 1
    return NoExactAnswer(
        f"the Kalman {sweep} loses a variance to cancellation at step {step}, even with "
        f"{16 * LIMBS[-1]} digits: the initial law is too diffuse, or some noise too small"
    )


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


def last_moments(model: Model, series: Series) -> Iterator[tuple[bool, Floats, Floats]]:
    """For each series: whether it is possible, and the mean and covariance of its last state."""
    tables, last = _tables_of(model), series.rows.shape[1] - 1
    for rows in series.rows:
        _, increments, run = _filter_chains(tables, rows[None], keep_covs=False)
        yield increments[0, -1] > -np.inf, run.mean[last], to_floats(run.moments.cov)[last % 2]


def _filter_chains(
    tables: LinearGaussian, rows: Floats, keep_covs: bool
) -> tuple[Forest, Floats, Filtered]:
    """Filter a chain for each series. The increments (S, T) stay -inf once they are."""
    n_series, n_steps, width = rows.shape
    nodes = np.arange(n_series * n_steps)
    parents = nodes - 1
    parents[::n_steps] = -1
    forest = Forest(parents, np.zeros_like(nodes), nodes, rows.reshape(-1, width))
    log_g, run = tables.filter(forest, keep_covs)
    increments = log_g.reshape(n_series, n_steps)
    if not np.isfinite(log_g).all():
        increments[np.logical_or.accumulate(increments == -np.inf, axis=1)] = -np.inf
        check_densities(log_g, nodes % n_steps)
    return forest, increments, run


def _solve(tables: LinearGaussian, rows: Floats, goal: Goal, free: Collection[str]) -> Answer:
    forest, increments, run = _filter_chains(tables, rows, keep_covs=goal != "filter")
    (n_series, n_steps), gradient = increments.shape, {}
    if goal != "filter":
        weights = np.repeat(1.0 * np.isfinite(increments[:, -1]), n_steps)
        bars = tables.smooth(forest, run, weights, n_series, goal)
        gradient = tables.pull_back(bars, free) if goal == "score" else {}
    mean, variance = (m.reshape(n_series, n_steps, -1) for m in (run.mean[:-1], run.variance))
    probs = np.ones((n_series, n_steps, 1))
    return Answer(increments, mean, variance, probs, np.zeros(n_series), gradient)
