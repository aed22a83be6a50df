"""Particle estimates of the gradient of the log-likelihood, or of the filtering error."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from smcref.arrays import Floats, as_count, check_choice
from smcref.backward import backward_for, chunk_length, empty_front
from smcref.distributed import accepts_executor
from smcref.engine import Engine, Group
from smcref.estimators import ESTIMATORS, prepare
from smcref.filtering import as_result
from smcref.kernels.adjoints import filter_and_sweep
from smcref.kernels.derivatives import N_TERMS, Estimator
from smcref.kernels.edges import ALL_PARENTS, TRUE_PARENT
from smcref.kernels.tangents import ForwardSpace, carry_tangents
from smcref.model import Model
from smcref.noise import Noise
from smcref.parameters import free_names
from smcref.parts.jit import ModelError
from smcref.proposals import textbook_unless_chosen
from smcref.rao_blackwell import integrated_size
from smcref.resources import check_memory
from smcref.results import FilterResult
from smcref.series import Series, as_series, as_states

Gradient = dict[str, Floats]

_REVERSE_BYTES = 2e9  # the longest history that mode="auto" keeps for one series
_FORWARD_BLOCK = 128  # whole groups of lanes, since a part may pad its block


@dataclass(frozen=True)
class Tangents:
    """Every particle's derivatives at every step, each keyed as `model.params`.

    Arrays are (T, N, ..., *shape of the parameter); a batch adds a leading axis.

    Attributes
    ----------
    state, memory : of x_t, (T, N, dx, ...), and of r_t, (T, N, dr, ...)
    log_switching, log_observation : of log Q and of log G
    log_correction : of -log q + log M - log m; for "fisher", the partial derivative of log M
    log_weight : of the normalised log-weight, with what the particle inherits
    """

    state: Gradient
    memory: Gradient
    log_switching: Gradient
    log_observation: Gradient
    log_correction: Gradient
    log_weight: Gradient


@dataclass(frozen=True)
class Score:
    """An objective and its gradient; a batch adds a leading axis to each.

    Attributes
    ----------
    log_likelihood : float
    value : float
        The objective: the log-likelihood, or the mean squared error.
    gradient : dict
        Of `value`, with the keys and shapes of `model.params`. It is zero for what is fixed, and
        NaN for a series that lost all its weight.
    mode : str
    run : FilterResult
    tangents : Tangents or None
    """

    log_likelihood: float | Floats
    value: float | Floats
    gradient: Gradient
    mode: str
    run: FilterResult = field(repr=False)
    tangents: Tangents | None = field(repr=False)


@accepts_executor
def score(
    model: Model,
    y: ArrayLike,
    n_particles: int = 1000,
    *,
    estimator: str = "path",
    mode: str = "auto",
    objective: str = "log_likelihood",
    x: ArrayLike | None = None,
    fixed: str | Iterable[str] = (),
    lag: int = 20,
    backward_steps: int = 1,
    tangents: bool = False,
    history: bool = False,
    inputs: ArrayLike | None = None,
    noise: Noise | None = None,
    **options: Any,
) -> Score:
    """Run the filter, and differentiate an objective in the model's parameters.

    Parameters
    ----------
    estimator : str
        "path", "fisher", "marginal" and "paris" converge to the exact gradient as N grows.
        "fixed_lag" has a bias that falls with `lag`. "frozen", "truncated" and "soft" are biased
        whatever N is. docs/gradients.md defines them.
    mode : {"auto", "forward", "reverse"}
        Both give the same numbers. Forward mode takes O(N P) time a step and memory that does not
        grow with T. Reverse mode takes O(N) a step and keeps every step; "auto" picks it unless
        that would take over 2 GB a series, and more than forward mode.
    objective : {"log_likelihood", "mse"}
        "mse" is the mean over steps and components of ``(run.mean - x) ** 2``.
    x : the true states, shaped as `run.mean`, for "mse"
    fixed : names, roles or patterns with *
        Parameters not to differentiate.
    backward_steps : int
        For "paris": each particle averages over its own parent and this many Metropolis draws.
    tangents : bool
        Whether to return each particle's tangents, from forward mode.
    y, n_particles, inputs, noise, history, **options
        As for `particle_filter`, without `start`.
    """
    series = as_series(model, y, inputs)
    check_choice("estimator", estimator, ESTIMATORS)
    check_choice("mode", mode, ("auto", "forward", "reverse"))
    targets = _targets(model, series, objective, x, estimator)
    recipe, (n_series, n_steps) = ESTIMATORS[estimator], series.rows.shape[:2]
    if tangents and (mode == "reverse" or recipe.lagged or recipe.parents != TRUE_PARENT):
        raise ValueError(
            'tangents=True needs forward mode, and one of "path", "fisher", "frozen", "truncated" '
            f'and "soft"; got mode={mode!r} and estimator={estimator!r}'
        )
    lag = min(as_count("lag", lag, 0), n_steps - 1) if recipe.lagged else -1
    n_moves = as_count("backward_steps", backward_steps)
    if estimator == "soft" and options.get("soft_alpha") is None:
        options["soft_alpha"] = 0.5
    if noise is not None or not recipe.hold_proposals:
        textbook_unless_chosen(options)
    free = free_names(model, fixed)
    engine = Engine(model, n_particles, free=free, keep_noise=not recipe.hold_states, **options)
    engine.load()
    n_states, n_memory = prepare(engine, estimator)

    size, width = engine.n_particles, engine.binding.n_slots
    n_rows, chunk = 1 + n_states + n_memory, chunk_length(engine)
    shape = (n_steps, size, n_rows + N_TERMS) if tangents else (max(lag + 1, 2), size, n_rows)
    forward_bytes = 8.0 * width * np.prod(shape, dtype=float)
    if mode == "auto":
        too_long = n_steps * engine.slice_bytes() > max(_REVERSE_BYTES, forward_bytes)
        mode = "forward" if tangents or too_long else "reverse"
    check_memory(3 * n_series * forward_bytes * tangents, "tangents=True")
    trace = np.zeros((n_series, *shape, width)) if tangents else None
    flat = np.zeros((n_series, width))

    def task(group: Group) -> None:
        span = group.span
        backward = backward_for(engine, recipe.parents, n_moves)
        rule = Estimator(*recipe[:3], lag, n_states, n_memory, backward, targets[span])
        if not width:
            group.advance()
        elif mode == "reverse":
            group.advance(None, filter_and_sweep, rule, empty_front(n_rows, size, 3), flat[span])
        else:
            ring = (
                np.empty((span.stop - span.start, *shape, width)) if trace is None else trace[span]
            )
            space = ForwardSpace(ring, np.empty((_FORWARD_BLOCK, width)), empty_front(1, size))
            while group.advance(chunk):
                group.call(carry_tangents, rule, space, flat[span])

    forward = mode == "forward"
    slices = engine.slices(n_series, n_steps) if history else None
    out = engine.run(
        series,
        task,
        n_slots=min(n_steps, max(lag, 0) + chunk + 1) if forward else n_steps,
        in_turn=not forward,
        extra_bytes=forward_bytes if forward else 24.0 * (n_rows + 1) * size,
        cost=(2 + forward * width / 10) * (size if recipe.parents == ALL_PARENTS else 1),
        noise=noise,
        history=slices,
    )
    run = as_result(engine, series, out, slices)
    _check_finite(engine, flat, alive=out.increments[:, -1] > -np.inf)
    errors = np.mean((run.mean - series.unbatch(targets)) ** 2, (-2, -1)) if targets.size else None
    return Score(
        run.log_likelihood,
        run.log_likelihood if errors is None else errors,
        engine.binding.pull_back(series.unbatch(flat)),
        mode,
        run,
        None if trace is None else _as_tangents(engine, series.unbatch(trace), n_states, n_memory),
    )


def _targets(
    model: Model, series: Series, objective: str, x: ArrayLike | None, estimator: str
) -> Floats:
    check_choice("objective", objective, ("log_likelihood", "mse"))
    if (x is None) == (objective == "mse"):
        raise ValueError('objective="mse" needs the true states x, and no other objective takes x')
    if x is None:
        return np.empty((len(series.rows), 0, 0))
    if ESTIMATORS[estimator].lagged:
        raise ValueError('estimator="fixed_lag" is for the log-likelihood; for "mse" use "path"')
    return as_states(model, x, series)


def _check_finite(engine: Engine, flat: Floats, alive: np.ndarray) -> None:
    """Mark the series that died; in any other, a derivative that is not finite is an error."""
    bad = alive & ~np.isfinite(flat).all(axis=1)
    if bad.any():
        marks = engine.binding.pull_back(np.where(np.isfinite(flat[bad.argmax()]), 0.0, np.nan))
        names = [name for name, values in marks.items() if np.isnan(values).any()]
        raise ModelError(
            f"the gradient of series {bad.argmax()} is not finite in {names}. Either tangents "
            'overflowed along unstable dynamics, which estimator="fisher" avoids, or a derivative '
            "is wrong, which smcref.check_derivatives finds"
        )
    flat[~alive] = np.nan


def _as_tangents(engine: Engine, trace: Floats, n_states: int, n_memory: int) -> Tangents:
    def rows(first: int, count: int, size: int) -> Gradient:
        zeros = np.zeros((*trace.shape[:-2], size, trace.shape[-1]))
        return engine.binding.pull_back(trace[..., first : first + count, :] if count else zeros)

    model = engine.model
    size = integrated_size(model) or model.state_size  # a Kalman filter's mean comes first
    return Tangents(
        rows(1, n_states and size, size),
        rows(1 + n_states, n_memory, model.memory_size),
        *(engine.binding.pull_back(trace[..., row, :]) for row in (*range(-N_TERMS, 0), 0)),
    )
