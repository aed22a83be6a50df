"""The variance of a particle's weight w = G(y | x, k) Q(k) / q(k), exactly and from the engine."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

import smcref
from analysis.common import Estimate, Floats, mean_of, seeds
from analysis.variance_gap.quadrature import NEGLIGIBLE, LikelihoodMoments, likelihood_moments

PROPOSALS = ("bootstrap", "uniform")
FALSE_ALARM = 1e-6  # the most that the chance can be of a correct engine failing at one y


class Ancestor(NamedTuple):
    """The particle that every draw descends from: x_t-1, k_t-1, and r_t-1 if the law has one."""

    state: float = 0.0
    regime: int = 0
    memory: ArrayLike | None = None

    def regime_probs(self, model: smcref.Model, inputs: Floats | None = None) -> Floats:
        """Q(. | r_t-1), (K,)."""
        probs: Floats = smcref.Pointwise(model).probabilities(self.memory, self.regime, inputs)[0]
        return probs


@dataclass(frozen=True)
class Moment:
    """A moment of the weights at each of M observations; every field is (M,).

    `error` is the standard error of `sampled`. It comes from exact higher moments, so it is right
    even where rare, large weights were never drawn. `tolerance` bounds ``|sampled - exact|``.
    """

    exact: Floats
    sampled: Floats
    error: Floats
    tolerance: Floats

    @property
    def estimate(self) -> Estimate:
        return Estimate(self.sampled, self.error)

    @property
    def z(self) -> Floats:
        """The discrepancy in standard errors."""
        return (self.sampled - self.exact) / np.where(self.error > 0, self.error, np.inf)

    @property
    def agrees(self) -> bool:
        return bool((np.abs(self.sampled - self.exact) <= self.tolerance).all())


@dataclass(frozen=True)
class VarianceGap:
    """The mean and variance of the weight by proposal, and Var_uniform - Var_bootstrap."""

    ancestor: Ancestor
    y: Floats
    regime_probs: Floats
    mean: dict[str, Moment]
    variance: dict[str, Moment]
    gap: Moment

    @property
    def holds(self) -> bool:
        """Whether the engine's weights agree with quadrature and with the identity at every y."""
        return all(m.agrees for m in (*self.mean.values(), *self.variance.values(), self.gap))


def gap_terms(regime_probs: Floats, second_moments: Floats) -> Floats:
    """The terms (K Q_i - 1) Q_i E[G_i^2] of the identity, along the last axis."""
    terms: Floats = (regime_probs.shape[-1] * regime_probs - 1) * regime_probs * second_moments
    return terms


def variance_gap(
    model: smcref.Model,
    y: ArrayLike,
    ancestor: Ancestor | None = None,
    *,
    n_samples: int = 100_000,
    inputs: ArrayLike | None = None,
    seed: int = 0,
) -> VarianceGap:
    """Check the variance gap identity on one step of the filter.

    Parameters
    ----------
    model : Model
        Any model whose state is a scalar and whose dynamics have a density.
    y : (M,) or (M, dy)
        Values of the next observation; each gets its own draws.
    ancestor : Ancestor
        By default x = 0 in regime 0.
    n_samples : int
        Weights to draw for each observation and proposal.
    inputs : (du,), optional
    """
    if model.state_size != 1:
        raise ValueError(f"model must have a scalar state, got {model.state_size} components")
    values, size = np.atleast_1d(np.asarray(y, dtype=float)), model.observation_size
    rows = values[:, None] if values.ndim == size == 1 else np.atleast_2d(values)
    if rows.shape[1:] != (size,) or not rows.size:
        raise ValueError(f"y must have shape (M, {size}) with M >= 1, got {values.shape}")
    if not np.isfinite(rows).all():
        raise ValueError(f"y must be finite, got {values}")
    ancestor = ancestor or Ancestor()
    covariates = None if inputs is None else np.asarray(inputs, dtype=float).reshape(1, -1)

    sampled, streams = {name: np.empty((2, len(rows))) for name in PROPOSALS}, seeds(seed)
    for name, out in sampled.items():
        for m, row in enumerate(rows):
            run = _step(model, row[None], ancestor, name, n_samples, next(streams), covariates)
            weights = raw_weights(run)
            out[:, m] = weights.mean(), weights.var()

    probs = ancestor.regime_probs(model, covariates)
    likelihood = likelihood_moments(model, rows, ancestor.state, covariates)
    mean, variance = {}, {}
    for name, q in zip(PROPOSALS, (probs, np.full_like(probs, 1 / probs.size)), strict=True):
        mean[name], variance[name] = _compare(likelihood, probs, q, sampled[name], n_samples)
    bootstrap, uniform = variance.values()
    gap = Moment(
        gap_terms(probs, likelihood.moments[1]).sum(axis=-1),
        uniform.sampled - bootstrap.sampled,
        np.hypot(uniform.error, bootstrap.error),
        uniform.tolerance + bootstrap.tolerance,
    )
    return VarianceGap(ancestor, values, probs, mean, variance, gap)


def _compare(
    likelihood: LikelihoodMoments, probs: Floats, q: Floats, sampled: Floats, n: int
) -> tuple[Moment, Moment]:
    """Set the mean and variance of n weights, with regimes drawn from q, beside the exact ones."""
    ratio = probs / np.where(q > 0, q, 1.0)
    m1, m2, m3, m4 = (g @ (q * ratio**p) for p, g in enumerate(likelihood.moments, start=1))
    variance = np.maximum(m2 - m1**2, 0)
    of_square = np.maximum(m4 - 4 * m3 * m1 + 6 * m2 * m1**2 - 3 * m1**4 - variance**2, 0)
    largest = (likelihood.peak * ratio).max(axis=-1) + NEGLIGIBLE

    # Where y is unlikely a few draws make the whole variance, and z is far from normal.
    # Bernstein's inequality holds there too. Four means are checked, each on two sides.
    level = math.log(8 / FALSE_ALARM) / n

    def bernstein(variance: Floats, bound: Floats) -> Floats:
        limit: Floats = np.sqrt(2 * level * variance) + 2 * level * bound / 3
        return limit

    mean_tolerance = bernstein(variance, largest)
    # The sample variance is mean((w - m1)^2) - (mean(w) - m1)^2.
    tolerance = bernstein(of_square, largest**2) + mean_tolerance**2
    return (
        Moment(m1, sampled[0], np.sqrt(variance / n), mean_tolerance),
        Moment(variance, sampled[1], np.sqrt(of_square / n), tolerance),
    )


def _step(
    model: smcref.Model,
    y: Floats,
    ancestor: Ancestor,
    proposal: str,
    n_samples: int,
    seed: int,
    inputs: Floats | None = None,
) -> smcref.FilterResult:
    """The engine's own step from copies of the ancestor, for `y` of shape (..., 1, dy)."""
    memory = None if ancestor.memory is None else np.squeeze(ancestor.memory)
    start = smcref.Particles(ancestor.state, ancestor.regime, memory)
    running = smcref.Filter(
        model, n_samples, proposal=proposal, start=start, history=True, seed=seed, workers=1
    )
    return running.update(y, inputs)


def raw_weights(run: smcref.FilterResult) -> Floats:
    """The weights (..., T, N) before normalisation, of a run that resampled at every step."""
    assert run.history is not None
    log_weights = run.history.log_weights + run.log_likelihood_increments[..., None]
    weights: Floats = log_weights.shape[-1] * np.exp(log_weights)
    return weights


def sample_average_gap(
    model: smcref.Model, ancestor: Ancestor, n_draws: int, seed: int
) -> Estimate:
    """The gap averaged over `n_draws` observations from the ancestor's own predictive law."""
    streams = seeds(seed)
    missing = np.full((1, model.observation_size), np.nan)
    moved = _step(model, missing, ancestor, "bootstrap", n_draws, next(streams)).history
    assert moved is not None
    generator = np.random.default_rng(next(streams))
    y = smcref.Pointwise(model).draw("observation", moved.states[0], moved.regimes[0], generator)
    runs = (_step(model, y[:, None], ancestor, name, 32, next(streams)) for name in PROPOSALS)
    bootstrap, uniform = (raw_weights(run)[:, 0].var(axis=-1, ddof=1) for run in runs)
    return mean_of(uniform - bootstrap)
