"""A request for a forecast: checked first, then answered from wherever a filter has got to."""

from collections.abc import Iterable, Iterator

import numpy as np
from numpy.typing import ArrayLike

from smcref.arrays import Floats, as_count, as_floats, as_level, check_choice
from smcref.exact.answer import NoExactAnswer
from smcref.forecasting import mixtures
from smcref.forecasting.draws import simulate_ahead
from smcref.forecasting.records import Forecast, Horizon, Origin, Prediction
from smcref.model import Model
from smcref.resources import as_key, check_memory
from smcref.results import Particles


class Request:
    """The options of `smcref.forecast`, given each series' last row (S, dy + du), if it has one."""

    def __init__(
        self,
        model: Model,
        last_rows: Floats,
        n_steps: int,
        future_inputs: ArrayLike | None = None,
        lags: int = 0,
        level: float = 0.95,
        method: str = "auto",
        n_draws: int = 10_000,
        seed: int | None = 0,
    ) -> None:
        check_choice("method", method, ("auto", "exact", "simulation"))
        self.model, self.n_steps = model, as_count("n_steps", n_steps)
        self.n_draws, self.key = as_count("n_draws", n_draws, 2), as_key(seed, "forecast")
        self.level, self.n_series = as_level(level), len(last_rows)
        width = model.state_size + model.observation_size + model.n_regimes + model.n_inputs
        check_memory(
            32.0 * self.n_series * self.n_steps * width, f"a forecast of {n_steps:,} steps"
        )
        check_memory(48.0 * self.n_draws * (width + model.memory_size), f"{n_draws:,} draws")
        self.lagged = _lagged(model, last_rows, as_count("lags", lags, 0))
        self.known = self._known(future_inputs)
        reason = mixtures.obstacle(model, self.n_steps, self.lagged.shape[1])
        if method == "exact" and reason:
            raise NoExactAnswer(f'an exact forecast needs {reason}; use method="simulation"')
        self.is_exact, self._insists = method != "simulation" and not reason, method == "exact"

    def _known(self, future_inputs: ArrayLike | None) -> Floats:
        n_lagged = self.lagged.shape[1]
        shape = self.n_series, self.n_steps, self.model.n_inputs - n_lagged
        if future_inputs is None and shape[2]:
            raise ValueError(
                f"this model reads inputs, so give future_inputs of shape {shape[1:]}; or, for "
                "inputs that are earlier values of y, give their number as lags"
            )
        if future_inputs is not None and not shape[2]:
            raise ValueError("future_inputs were given, but the model reads none apart from lags")
        given = np.empty(shape) if future_inputs is None else future_inputs
        values = as_floats("future_inputs", given)
        shaped = values[:, None] if values.ndim == 1 else values
        if shaped.shape not in (shape, shape[1:]):
            raise ValueError(
                f"future_inputs must have shape {shape[1:]}, or {shape} for each series' own"
                f"{', which leaves out the lags' * bool(n_lagged)}; got {values.shape}"
            )
        return np.broadcast_to(shaped, shape)

    def from_particles(self, particles: Particles, first_series: int) -> Forecast:
        """Forecast from `Filter.particles`, whose series begin at `first_series` of a batch."""
        is_batch = np.ndim(particles.regimes) == 2  # type: ignore[arg-type]
        origins = list(_origins(particles, is_batch))
        if self.is_exact and self.model.state_size:
            self.is_exact = all(map(_is_one_gaussian, origins))
            if self._insists and not self.is_exact:
                raise NoExactAnswer(
                    "an exact forecast needs the Kalman filter's mean and covariance; build the "
                    'Filter with rao_blackwellise=True, or use method="simulation"'
                )
        merged = map(_merged, origins) if self.is_exact else origins
        return self.answer(merged, is_batch, first_series)

    def answer(self, origins: Iterable[Origin], is_batch: bool, first_series: int = 0) -> Forecast:
        model, lead = self.model, (self.n_series, self.n_steps)
        summary = np.full((4, *lead, model.state_size + model.observation_size), np.nan)
        probs = np.full((*lead, model.n_regimes), np.nan)
        tails = (1 + np.array([-self.level, self.level])) / 2
        for s, origin in enumerate(origins):
            horizon = Horizon(self.lagged[s], self.known[s], tails)
            if not origin.weights.sum() > 0:
                continue
            if self.is_exact:
                summary[:, s], probs[s] = mixtures.propagate(model, origin, horizon)
            else:
                rng = np.random.default_rng([int(self.key), first_series + s])
                summary[:, s], probs[s] = simulate_ahead(model, origin, horizon, self.n_draws, rng)
        x, y = np.split(summary if is_batch else summary[:, 0], [model.state_size], axis=-1)
        method = "exact" if self.is_exact else "simulation"
        probs = probs if is_batch else probs[0]
        return Forecast(Prediction(*x), Prediction(*y), probs, self.level, method)


def _lagged(model: Model, last_rows: Floats, lags: int) -> Floats:
    """The lagged inputs of the first step ahead: the last y, then all but the oldest lag."""
    size = lags * model.observation_size
    if size > model.n_inputs:
        raise ValueError(
            f"lags={lags} says that the first {size} inputs are earlier values of y, but the model "
            f"reads {model.n_inputs} input(s)"
        )
    if np.isnan(last_rows[:, :size]).any():
        raise ValueError(f"lags={lags} needs the last y as the next input, but it is missing")
    return last_rows[:, :size]


def _origins(particles: Particles, is_batch: bool) -> Iterator[Origin]:
    fields = [np.asarray(getattr(particles, name)) for name in ("regimes", "memory", "states")]
    weights, covariances = np.exp(np.asarray(particles.log_weights)), particles.covariances
    for s in range(len(weights)) if is_batch else [...]:
        regimes, memory, states = (values[s] for values in fields)
        spread = None if covariances is None else np.asarray(covariances)[s]
        yield Origin(weights[s], regimes, memory, states, spread)


def _merged(origin: Origin) -> Origin:
    """One particle for each regime, since those of a regime are all alike."""
    _, first, group = np.unique(origin.regimes, return_index=True, return_inverse=True)
    rest = (None if values is None else values[first] for values in origin[1:])
    return Origin(np.bincount(group, origin.weights), *rest)  # type: ignore[arg-type]


def _is_one_gaussian(origin: Origin) -> bool:
    if origin.covariances is None:
        return False
    return not any((np.ptp(values, axis=0) > 0).any() for values in origin[3:])  # type: ignore[arg-type]
