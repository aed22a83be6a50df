"""`fit`: choose the objective, find a start, and take gradient steps."""

import warnings
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from smcref.arrays import as_count, as_floats, as_fraction
from smcref.engine import ZeroWeightsWarning
from smcref.learning.dataset import Dataset, as_dataset
from smcref.learning.em import initialise
from smcref.learning.objective import Objective
from smcref.learning.training import Checkpoint, Trainer
from smcref.learning.unbounded import check_data, vanished_noise
from smcref.learning.units import on_scale
from smcref.model import Model
from smcref.parameters import FlatView, free_names
from smcref.parts.jit import ModelError
from smcref.parts.neural import Neural
from smcref.parts.neural_switching import GatedSwitching
from smcref.resources import as_key, as_workers, one_blas_thread

_HELD_OUT = 0.1


class FitWarning(UserWarning):
    """A fit ended without converging. Its result holds the best model that it found."""


@dataclass(frozen=True)
class Fit:
    """The result of `fit`.

    Attributes
    ----------
    model : Model
        The best seen: on the validation series if there were any, and otherwise on all.
    log_likelihood : float
        Of all the data under `model`, of x too if it was given. It is a particle estimate unless
        `exact`, and NaN after an interruption.
    exact : bool
        Whether the likelihood and its gradient were free of Monte Carlo error.
    status : {"converged", "unfinished", "stalled", "diverged", "degenerate", "interrupted"}
    message : str
        Why the fit ended.
    history : tuple of Checkpoint
    """

    model: Model = field(repr=False)
    log_likelihood: float
    exact: bool
    status: str
    message: str
    history: tuple[Checkpoint, ...] = field(repr=False)


def _has_network(model: Model, free: Iterable[str]) -> bool:
    parts = (model.parts[name.partition(".")[0]] for name in free)
    return any(isinstance(part.link or part, Neural | GatedSwitching) for part in parts)


def _split(data: Dataset, share: float, rng: np.random.Generator) -> tuple[Dataset, Dataset | None]:
    order = rng.permutation(len(data.lengths))
    count = max(round(share * len(order)), 1) if share else 0
    if count >= len(order):
        raise ValueError(
            f"validation={share} holds out {count} of {len(order)} series, which leaves none to "
            "train on; lower it, or cut a long series into several"
        )
    return (data.select(order[count:]), data.select(order[:count])) if count else (data, None)


def _starts(
    trainer: Trainer, model: Model, restarts: int, rng: np.random.Generator, workers: int
) -> Iterator[Model]:
    """Starts other than the given one, each recorded as it is found."""
    data, free = trainer.data, trainer.objective.free
    if not trainer.objective.joint:
        for i in range(restarts):
            with suppress(ValueError):  # such as unstable dynamics under a stationary start
                start = on_scale(model, data, free, rng if i else None)
                trainer.record("start", start)
                yield start
    elif restarts:
        for found in initialise(model, data, free, restarts, rng, workers):
            if found is None:
                trainer.tick("em")
            else:
                trainer.record("em", found)
                yield found


def fit(
    model: Model,
    y: Any,
    x: Any = None,
    fixed: str | Iterable[str] = (),
    seed: int | None = 0,
    *,
    inputs: Any = None,
    validation: float | None = None,
    restarts: int = 3,
    max_epochs: int = 300,
    learning_rate: float | None = None,
    n_particles: int | None = None,
    progress: bool | None = None,
    workers: int | None = None,
) -> Fit:
    """Maximise the likelihood of `y`, or with known states that of (x, y). Regimes stay hidden.

    Ctrl-C ends the fit, and returns the best model so far. docs/learning.md describes the method.

    Parameters
    ----------
    model : Model
        The structure to fit. Its values are one start among others.
    y : (T,), (T, dy), (S, T, dy), or a list of series of any lengths
        NaN marks a missing component.
    x, inputs : optional
        The true states and the model's inputs, each laid out like `y`.
    fixed : names, roles or patterns with *
        Parameters that keep their values.
    seed : int or None
    validation : float, optional
        The share of the series that is held out, to stop early and to choose the result. By
        default a tenth if a network is fitted to five series or more, and otherwise none.
    restarts : int
        How many starts to make from the data. With 0, only the model's own values are refined.
    max_epochs : int
        The most epochs, after a short trial of each start. An epoch is one step of L-BFGS, or as
        many passes of Adam over the data as make at least 10 updates.
    learning_rate : float, optional
        Adam's first step, in units that the data set: 0.01 with known states, and otherwise 0.05.
    n_particles : int, optional
        For each gradient that is not exact: 200, or with known states 24.
    progress : bool, optional
        Whether to show a progress bar; by default only on a terminal.
    workers : int, optional
        Threads for the particle filter. The result does not depend on it.

    Warns
    -----
    FitWarning
        If the status is not "converged".
    """
    from tqdm import tqdm

    data, free = as_dataset(model, y, x, inputs), free_names(model, fixed)
    restarts, max_epochs = as_count("restarts", restarts, 0), as_count("max_epochs", max_epochs, 0)
    n_particles = None if n_particles is None else as_count("n_particles", n_particles)
    rng, workers = np.random.default_rng(as_key(seed, "fit")), as_workers(workers)
    if not FlatView(model, model.params.keys() - free).vector.size:
        raise ValueError("there is nothing to fit: the model has no parameters outside `fixed`")
    check_data(model, data, free)
    objective = Objective(model, data, free, n_particles, workers)
    network = _has_network(model, free)
    rate = 0.01 if objective.joint else 0.05
    if learning_rate is not None:
        value = as_floats("learning_rate", learning_rate)
        if value.ndim or value <= 0:
            raise ValueError(f"learning_rate must be a positive number, got {learning_rate!r}")
        rate = float(value)
    if validation is None:
        validation = _HELD_OUT if network and len(data.lengths) >= 5 else 0.0
    training, held = _split(data, as_fraction("validation", validation), rng)

    hidden = None if progress is None else not progress
    with (
        one_blas_thread(),
        tqdm(desc="start", unit=" rounds", leave=False, disable=hidden) as bar,
        warnings.catch_warnings(action="ignore", category=ZeroWeightsWarning),
    ):
        trainer, total = Trainer(model, objective, training, held, bar), np.nan
        try:
            # Later failures only rule a step out, so what the model cannot do must show here.
            objective(model, training.in_pieces(8).select(np.arange(1)))
            trainer.record("start", model)
            starts = [model, *_starts(trainer, model, restarts, rng, workers)]
            if trainer.best_loss == np.inf:
                if error := trainer.failure:
                    raise ModelError(f"no start has a finite likelihood: {error}") from error
                raise ValueError(
                    "the data have likelihood zero under the model, and under every other start. "
                    "Look for values that a fixed bound, a zero probability or zero noise rules out"
                )
            by_lbfgs = objective.exact and not network
            if by_lbfgs:
                status, message = trainer.by_lbfgs(starts, max_epochs)
            else:
                status, message = trainer.by_adam(starts, rate, max_epochs, rng)
            at_rest = by_lbfgs and status in ("converged", "stalled") and held is None
            if cause := vanished_noise(trainer.best, training, objective, at_rest):
                status, message = "degenerate", cause
            total = objective(trainer.best, data, gradient=False).log_likelihood
        except KeyboardInterrupt:
            status, message = "interrupted", "it was stopped from the keyboard"
    if status != "converged":
        text = f"fit {status}: {message}. The result holds the best model so far"
        warnings.warn(text, FitWarning, stacklevel=2)
    return Fit(trainer.best, total, objective.exact, status, message, tuple(trainer.history))
