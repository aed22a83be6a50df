"""The particle filter, over a whole series or resumably."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from smcref.arrays import Floats, as_count, as_floats
from smcref.distributed import accepts_executor
from smcref.engine import Engine, Group
from smcref.forecasting.records import Forecast
from smcref.forecasting.request import Request
from smcref.kernels.lineages import COARSE_LOG
from smcref.kernels.records import Slices, Summaries
from smcref.model import Model
from smcref.noise import Noise
from smcref.options import check_options
from smcref.parts.base import Law
from smcref.proposals import textbook_unless_chosen
from smcref.rao_blackwell import integrated_size, pack, state_moments, unpack
from smcref.results import FilterResult, History, Particles, normalised_logs
from smcref.series import Series, as_series


class Filter:
    """A particle filter that takes its observations in any number of pieces.

    Parameters
    ----------
    model : Model
    n_particles : int
    proposal : {"auto", "bootstrap", "uniform", "equal", "mixture", "look_ahead", "per_regime"}
        How regimes are proposed: from the switching law; uniformly; N / K particles to each,
        shuffled; from a mixture of the first two; together with the ancestor, in the light of y_t;
        or N / K to each, with ancestors resampled for each regime. "auto" looks ahead if the
        model's observations say much about the regime; see docs/proposals.md.
    resampling : {"systematic", "stratified", "multinomial", "residual", "soft"}
        "soft" is systematic resampling with `soft_alpha` 0.5.
    state_proposal : a law, optional
        Draws x_t in place of the dynamics, at every step after the first where all of y_t is
        observed. Its inputs are y_t, followed by the model's inputs.
    ess_threshold : float
        Resample when the effective sample size is below this share of N; 1 always, 0 never.
    uniform_share : float, optional
        The uniform proposal's weight in the mixture, by default 0.5.
    soft_alpha : float, optional
        Resample from ``alpha W + (1 - alpha) / N``, and correct the weights.
    rao_blackwellise : bool
        For a switching linear-Gaussian model: sample only the regimes, and give each particle a
        Kalman filter for x. docs/rao_blackwellisation.md says when that pays.
    history : bool
        Whether results hold every particle of their steps.
    seed : int or None
        None takes fresh entropy. Each series of a batch has its own random numbers.
    workers : int, optional
        Threads to spread a batch over; by default one a core. Results do not depend on it.
    first_series : int
        Where these series begin in a larger batch, whose random numbers they then get.
    start : Particles, optional
        Begin from these particles, and not from the initial law.

    Attributes
    ----------
    n_steps : int
        The time t of the next observation.
    log_likelihood : float or (S,)
        The total over all updates.
    """

    def __init__(
        self,
        model: Model,
        n_particles: int = 1000,
        *,
        proposal: str = "auto",
        resampling: str = "systematic",
        state_proposal: Law | None = None,
        ess_threshold: float = 1.0,
        uniform_share: float | None = None,
        soft_alpha: float | None = None,
        rao_blackwellise: bool = False,
        history: bool = False,
        seed: int | None = 0,
        workers: int | None = None,
        first_series: int = 0,
        start: Particles | None = None,
    ) -> None:
        self._options: dict[str, Any] = {
            "n_particles": n_particles,
            "proposal": proposal,
            "resampling": resampling,
            "state_proposal": state_proposal,
            "ess_threshold": ess_threshold,
            "uniform_share": uniform_share,
            "soft_alpha": soft_alpha,
            "rao_blackwellise": rao_blackwellise,
            "workers": workers,
            "first_series": first_series,
        }
        self._engine = Engine(model, seed=seed, **self._options)
        self._engine.load()
        self.model, self._history = model, bool(history)
        self.n_steps, self.log_likelihood = 0, 0.0
        self._current: Slices | None = None
        self._is_batch: bool | None = None
        self._failed: Any = None
        self._last_rows = np.full((1, model.observation_size + model.n_inputs), np.nan)
        if start is not None:
            self._current = _as_slices(self._engine, start)
            self.n_steps = as_count("start.step", start.step, 0, 2**62) + 1

    log_likelihood: float | Floats

    def __getstate__(self) -> tuple[dict[str, Any], np.uint64]:
        # The engine holds addresses, so a copy builds its own.
        return vars(self) | {"_engine": None}, self._engine.key

    def __setstate__(self, state: tuple[dict[str, Any], np.uint64]) -> None:
        vars(self).update(state[0])
        self._engine = Engine(self.model, **self._options)
        self._engine.key = state[1]
        self._engine.load()

    def update(
        self, y: ArrayLike, inputs: ArrayLike | None = None, noise: Noise | None = None
    ) -> FilterResult:
        """Filter the next observations, and return the results for those steps.

        `y` is shaped as for `particle_filter`, or is one observation: a scalar, or (dy,). If the
        call fails or is interrupted, the filter is left as it was.
        """
        chosen = self._options["proposal"] == "auto" and self._engine.proposal != "bootstrap"
        if chosen and noise is not None:
            raise ValueError('to run on supplied noise, name the proposal, such as "bootstrap"')
        return self._update(as_series(self.model, y, inputs, or_one_step=True), noise, True)

    def _update(self, series: Series, noise: Noise | None, resumable: bool) -> FilterResult:
        engine, start = self._engine, self._current
        n_series, n_steps = series.rows.shape[:2]
        n_held = n_series if start is None else len(start.regimes)
        if n_held != n_series and (self._is_batch is not None or n_held > 1):
            raise ValueError(f"this filter holds {n_held} series; y has {n_series}")
        history = engine.slices(n_series, n_steps) if self._history else None
        current = engine.slices(n_series, 1) if resumable else None
        # The slices of a single step are themselves the next current particles.
        kept = history or (current if n_steps == 1 else None)

        def task(group: Group) -> None:
            group.advance()
            if current is not None and current is not kept:
                last = (n_steps - 1) % group.slices.regimes.shape[1]
                for field in range(len(current)):
                    current[field][group.span, 0] = group.slices[field][:, last]

        out = engine.run(
            series,
            task,
            in_turn=not resumable,
            noise=noise,
            start=start,
            history=kept,
            first_step=self.n_steps,
        )
        result = as_result(engine, series, out, history, self.n_steps, self._failed)
        self._current, self._is_batch = current, series.is_batch
        if series.is_batch or result.failed_step >= 0:
            self._failed = result.failed_step
        self.n_steps += n_steps
        self._last_rows = series.rows[:, -1].copy()
        self.log_likelihood = self.log_likelihood + result.log_likelihood
        return result

    @property
    def particles(self) -> Particles:
        """A copy of the current particles, with normalised log-weights."""
        if self._current is None:
            raise ValueError("the filter has no particles until its first update")
        states, memory, _, regimes, _, log_weights = (array[:, 0] for array in self._current)
        fields = (
            states.swapaxes(1, 2).copy(),
            regimes.astype(np.int32),
            memory.swapaxes(1, 2).copy(),
            normalised_logs(log_weights),
        )
        is_batch = self._is_batch or len(regimes) > 1
        x, k, r, w = (array if is_batch else array[0] for array in fields)
        means, covariances = unpack(self._engine.model, np.asarray(x, float))
        return Particles(means, k, r, w, self.n_steps - 1, covariances)

    def forecast(self, n_steps: int, **options: Any) -> Forecast:
        """Look `n_steps` ahead of the last update, and leave the filter as it is.

        The options are those of `smcref.forecast`: future_inputs, lags, level, method, n_draws and
        seed. An "exact" forecast from here is exact given the particles.
        """
        check_options(options, ("future_inputs", "lags", "level", "method", "n_draws", "seed"))
        particles = self.particles
        assert self._current is not None
        shape = len(self._current.regimes), self._last_rows.shape[1]
        request = Request(self.model, np.broadcast_to(self._last_rows, shape), n_steps, **options)
        return request.from_particles(particles, self._engine.first_series)


@accepts_executor
def particle_filter(
    model: Model,
    y: ArrayLike,
    n_particles: int = 1000,
    *,
    inputs: ArrayLike | None = None,
    noise: Noise | None = None,
    **options: Any,
) -> FilterResult:
    """Filter one series or a batch.

    Parameters
    ----------
    model : Model
    y : (T,) or (T, dy) for one series, (S, T, dy) for a batch
        NaN marks a missing component.
    n_particles : int
    inputs : (T,), (T, du) or (S, T, du), optional
        Covariates for the parts that take them.
    noise : Noise, optional
        Random numbers to use in place of the seed's.
    **options
        As for `Filter`: proposal, resampling, state_proposal, ess_threshold, uniform_share,
        soft_alpha, rao_blackwellise, history, seed, workers, first_series and start.
        With `executor`, any `concurrent.futures.Executor`, a batch is shared out over it.
    """
    series = as_series(model, y, inputs)
    if noise is not None:
        textbook_unless_chosen(options)
    return Filter(model, n_particles, **options)._update(series, noise, resumable=False)


def as_result(
    engine: Engine,
    series: Series,
    out: Summaries,
    history: Slices | None,
    first_step: int = 0,
    failed_before: Any = None,
) -> FilterResult:
    failed = engine.failed_steps(out.increments, first_step, series.is_batch, failed_before)
    mean, variance = state_moments(engine.model, out.mean, out.variance)
    one = series.unbatch
    return FilterResult(
        one(np.add.reduce(out.increments, axis=1)),
        one(mean),
        one(variance),
        one(out.regime_probs),
        one(out.ess),
        one(out.increments),
        one(out.resampled),
        one(failed),
        engine.proposal,
        history and _as_history(engine.model, history, out.increments, series),
    )


def _as_history(model: Model, slices: Slices, increments: Floats, series: Series) -> History:
    log_weights = slices.log_weights
    log_weights -= np.where(np.isfinite(increments), increments, 0.0)[..., None]
    if (rounded := np.abs(increments) > COARSE_LOG).any():
        log_weights[rounded] = normalised_logs(log_weights[rounded])
    states, covariances = unpack(model, series.unbatch(slices.states.swapaxes(2, 3)))
    return History(
        states,
        series.unbatch(slices.regimes.view(np.int32)),
        series.unbatch(slices.memory.swapaxes(2, 3)),
        series.unbatch(slices.ancestors.view(np.int32)),
        series.unbatch(log_weights),
        covariances,
    )


def _as_slices(engine: Engine, start: Particles) -> Slices:
    if not isinstance(start, Particles):
        raise TypeError(f"start must be a smcref.Particles, got {type(start).__name__}")
    model, size = engine.model, engine.n_particles

    def field(name: str, width: int, optional: bool) -> Floats:
        """The field as (S or 1, N, width)."""
        values = getattr(start, name)
        if values is None and not optional:
            raise ValueError(f"start.{name} is needed for this model")
        allow = (-np.inf,) if name == "log_weights" else ()
        array = as_floats(f"start.{name}", 0.0 if values is None else values, allow=allow)
        shape = array.shape
        if name in ("regimes", "log_weights") or (width == 1 and array.ndim < 2):
            array = array[..., None]
        if array.size and values is not None and not width:
            raise ValueError(f"start.{name} was given, but this model has no {name}")
        fits = array.shape[-1:] == (width,) and array.shape[-2:-1] in ((), (1,), (size,))
        if values is not None and (not fits or array.ndim > 3 or 0 in array.shape[:-1]):
            wanted = (size,) if width == 1 else (size, width)
            raise ValueError(f"start.{name} must have shape {wanted}, got {shape}")
        return np.broadcast_to(array, (len(array) if array.ndim == 3 else 1, size, width))

    states = field("states", integrated_size(model) or model.state_size, model.state_size == 0)
    states = pack(model, states, start.covariances)
    memory = field("memory", model.memory_size, model.memory_size == 0)
    regimes = field("regimes", 1, model.n_regimes == 1)[..., 0]
    log_weights = field("log_weights", 1, True)[..., 0]
    if not np.isin(regimes, np.arange(model.n_regimes)).all():
        raise ValueError(f"start.regimes must be integers from 0 to {model.n_regimes - 1}")
    if model.switching.memory_is_counts and (memory != np.abs(np.round(memory))).any():
        raise ValueError(f"start.memory must hold counts 0, 1, 2, ... for {model.switching!r}")
    counts = {len(array) for array in (states, memory, regimes, log_weights)} - {1}
    if len(counts) > 1:
        raise ValueError(f"the fields of start disagree on the number of series: {sorted(counts)}")
    slices = engine.slices(max(counts, default=1), 1)
    slices.states[:, 0], slices.memory[:, 0] = states.swapaxes(1, 2), memory.swapaxes(1, 2)
    slices.regimes[:, 0], slices.log_weights[:, 0] = regimes, normalised_logs(log_weights)
    return slices
