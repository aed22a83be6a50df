"""Filter a whole series, then forecast."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from smcref.exact.kalman import last_moments
from smcref.exact.oracles import exact_filter
from smcref.filtering import Filter
from smcref.forecasting.records import Forecast, Origin
from smcref.forecasting.request import Request
from smcref.model import Model
from smcref.series import Series, as_series


def forecast(
    model: Model,
    y: ArrayLike,
    n_steps: int,
    *,
    inputs: ArrayLike | None = None,
    future_inputs: ArrayLike | None = None,
    lags: int = 0,
    level: float = 0.95,
    method: str = "auto",
    n_draws: int = 10_000,
    seed: int | None = 0,
    **options: Any,
) -> Forecast:
    """The law of the state, regime and observation at each of `n_steps` steps after `y`.

    Parameters
    ----------
    y, inputs
        As for `particle_filter`.
    future_inputs : (h,), (h, du) or (S, h, du)
        The inputs of the steps ahead, without the columns that `lags` accounts for.
    lags : int
        For an autoregression: the first inputs of step t are y_t-1, then y_t-2, up to this lag.
    level : float
        The probability inside each interval.
    method : {"auto", "exact", "simulation"}
        "auto" is exact for a linear-Gaussian model, and for Markov switching between Gaussian
        regressions or autoregressions. Otherwise it simulates from a particle filter.
    n_draws : int
        Futures to simulate for each series.
    **options
        For that `Filter`: n_particles, proposal, rao_blackwellise and so on.
    """
    series = as_series(model, y, inputs)
    request = Request(
        model, series.rows[:, -1], n_steps, future_inputs, lags, level, method, n_draws, seed
    )
    _check_lags(series, request.lagged.shape[1])
    # Built even if it will not run, so that a wrong option never passes unnoticed.
    running = Filter(model, seed=seed, **options) if options or not request.is_exact else None
    if running and (not request.is_exact or "start" in options):
        running.update(series.unbatch(series.y), inputs)
        return request.from_particles(running.particles, int(options.get("first_series", 0)))
    origins = _after_kalman if model.state_size else _after_hamilton
    return request.answer(origins(model, series), series.is_batch)


def _check_lags(series: Series, size: int) -> None:
    """Each step's lagged inputs must be the y of the step before, followed by its lags."""
    expected, found = series.rows[:, :-1, :size], series.inputs[:, 1:, :size]
    wrong = ~(np.isclose(found, expected, rtol=1e-6, atol=0.0) | np.isnan(expected))
    if wrong.any():
        s, t, column = np.argwhere(wrong)[0]
        raise ValueError(
            f"lags says that the first inputs of step t are y at t - 1, t - 2 and so on, but input "
            f"{column} of step {t + 1} is {found[s, t, column]:g}, not {expected[s, t, column]:g}"
        )


def _after_hamilton(model: Model, series: Series) -> Iterator[Origin]:
    run = exact_filter(model, series.y, inputs=series.inputs if model.n_inputs else None)
    nothing = np.empty((model.n_regimes, 0))
    for probs in run.regime_probs[:, -1]:
        yield Origin(probs, np.arange(model.n_regimes), nothing, nothing, None)


def _after_kalman(model: Model, series: Series) -> Iterator[Origin]:
    regimes, no_memory = np.zeros(1, dtype=np.int64), np.empty((1, 0))
    for possible, mean, cov in last_moments(model, series):
        yield Origin(np.array([1.0 * possible]), regimes, no_memory, mean[None], cov[None])
