"""Forecasts by simulation, for any model that can draw its observations."""

import numpy as np

from smcref.arrays import Floats, Integers
from smcref.forecasting.records import Horizon, Origin, Summary
from smcref.model import Model
from smcref.parts.jit import ModelError
from smcref.pointwise import Pointwise


def simulate_ahead(
    model: Model, origin: Origin, horizon: Horizon, n_draws: int, rng: np.random.Generator
) -> Summary:
    """Summarise `n_draws` futures, a step at a time.

    Each has its own lagged observations as inputs, which particles in the filter's loop cannot.
    """
    at, chain = Pointwise(model), model.switching.markov_table()
    chosen = rng.choice(len(origin.weights), n_draws, p=origin.weights)
    regimes, memory, x = origin.regimes[chosen], origin.memory[chosen], origin.states[chosen]
    if origin.covariances is not None:
        variances, axes = np.linalg.eigh(origin.covariances)
        spread = np.sqrt(np.maximum(variances, 0.0))[chosen] * rng.standard_normal(x.shape)
        x = x + np.einsum("nij,nj->ni", axes[chosen], spread)
    n_steps, n_lagged = len(horizon.known), horizon.lagged.size
    lagged = np.tile(horizon.lagged, (n_draws, 1))
    summary = np.empty((4, n_steps, model.state_size + model.observation_size))
    probs = np.empty((n_steps, model.n_regimes))
    shares = np.bincount(origin.regimes, origin.weights, model.n_regimes).astype(float)

    def sample(role: str, given: Floats) -> Floats:
        values = at.draw(role, given, regimes, rng, inputs)
        if not np.isfinite(values).all():
            raise ModelError(f"{role} failed {step + 1} step(s) ahead: it returned NaN or infinity")
        return values

    for step, known in enumerate(horizon.known):
        inputs = np.column_stack([lagged, np.tile(known, (n_draws, 1))]) if n_lagged else known
        law, previous = at.probabilities(memory, regimes, inputs), regimes
        probs[step] = shares = law.mean(axis=0) if chain is None else shares @ chain[:-1]
        regimes = _draw_regimes(law, rng)
        memory = at.update(memory, previous, regimes, inputs)
        x = sample("dynamics", x) if model.state_size else x
        y = sample("observation", x)
        lagged = np.column_stack([y, lagged])[:, :n_lagged]
        values = np.concatenate([x.T, y.T]).copy(order="C")
        summary[:2, step] = values.mean(axis=1), values.var(axis=1)
        summary[2:, step] = np.quantile(values, horizon.tails, axis=1, method="inverted_cdf")
    return summary, probs


def _draw_regimes(probabilities: Floats, rng: np.random.Generator) -> Integers:
    cdf = probabilities.cumsum(axis=1)
    return np.asarray((cdf <= rng.random((len(cdf), 1)) * cdf[:, -1:]).sum(axis=1))
