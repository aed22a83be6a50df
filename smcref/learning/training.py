"""Gradient steps, with the record of a fit and its best model."""

import time
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from itertools import islice, product
from typing import Any, NamedTuple

import numpy as np

from smcref.learning.dataset import Dataset
from smcref.learning.objective import Objective
from smcref.learning.optimisers import Adam, lbfgs
from smcref.learning.units import Space
from smcref.model import Model
from smcref.parts.jit import ModelError

_BATCH_STEPS = 2000  # time steps behind each of Adam's gradients, as near as whole series allow
_LEAST_UPDATES = 10  # in an epoch; a small dataset is gone through several times
_TRIAL_EPOCHS = 2  # from each start
_PATIENCE = 4  # epochs without a gain
_BLOW_UP = 10.0  # nats a step above the best loss
_MOST_BLOW_UPS = 3
_STEEPEST = 100.0  # one wild gradient would otherwise shrink Adam's steps for a long time
_PROBES = (1e-1, 1e-3, 1e-5, 1e-7)  # steps in one parameter, in its unit, that test a maximum
_REAL_GAIN = 0.01  # nats in all; far above rounding

Outcome = tuple[str, str]  # a status and its explanation


class Checkpoint(NamedTuple):
    """One entry in the history of a fit. A loss is minus the log-likelihood for each time step.

    Attributes
    ----------
    stage : {"start", "em", "gradient"}
    training_loss : float
        Under Adam with validation, the mean over the epoch's batches.
    validation_loss : float
        NaN if no series were held out.
    seconds : float
        Since the fit began.
    """

    stage: str
    training_loss: float
    validation_loss: float
    seconds: float


class Trainer:
    """Improves models, and always holds the best that it has seen.

    `failure` is the first error that kept a model's loss from being computed.
    """

    def __init__(
        self, model: Model, objective: Objective, data: Dataset, held: Dataset | None, bar: Any
    ) -> None:
        self.objective, self.data, self._held, self._bar = objective, data, held, bar
        self.best, self.best_loss = model, np.inf
        self.history: list[Checkpoint] = []
        self.failure: ModelError | None = None
        self._began = time.perf_counter()

    def _loss(self, model: Model, data: Dataset) -> float:
        # One seed for every model, so that particle noise mostly cancels in comparisons.
        try:
            with np.errstate(all="ignore"):
                total = self.objective(model, data, gradient=False).log_likelihood
        except ModelError as error:
            self.failure = self.failure or error
            return np.inf
        return -total / data.n_steps if np.isfinite(total) else np.inf

    def tick(self, stage: str) -> None:
        self._bar.set_description(stage, refresh=False)
        self._bar.update()

    def record(self, stage: str, model: Model, training_loss: float | None = None) -> float:
        """Add a model to the history, and return the loss that it is judged by."""
        if training_loss is None:
            training_loss = self._loss(model, self.data)
        validation_loss = self._loss(model, self._held) if self._held else np.nan
        loss = validation_loss if self._held else training_loss
        if loss < self.best_loss and training_loss < np.inf:
            self.best, self.best_loss = model, loss
        seconds = time.perf_counter() - self._began
        self.history.append(Checkpoint(stage, training_loss, validation_loss, seconds))
        self._bar.set_postfix_str(f"best loss {self.best_loss:.5f}", refresh=False)
        self.tick(stage)
        return loss

    def _descend(self, start: Model) -> Iterator[tuple[float, Model]]:
        data, space = self.data, Space(start, self.data, self.objective.free)
        loss = partial(space.loss, partial(self.objective, data=data), data.n_steps)
        for value, offsets in lbfgs(loss, np.zeros(space.size), 1e-7 / data.n_steps + 1e-12):
            yield value, space.model(offsets)

    def by_lbfgs(self, starts: list[Model], max_epochs: int) -> Outcome:
        """Take a few exact steps from every start, and follow the most promising to the end."""
        runs = []
        for start in starts:
            steps, last, model = self._descend(start), self._loss(start, self.data), start
            for last, model in islice(steps, min(25, max_epochs) if len(starts) > 1 else 0):
                self.record("gradient", model, last)
            runs.append((last, model, steps))
        (_, model, steps), n_idle = min(runs, key=lambda run: run[0]), 0
        for loss, model in islice(steps, max_epochs):
            best = self.best_loss
            n_idle = 0 if self.record("gradient", model, loss) < best else n_idle + 1
            if self._held and n_idle >= 3 * _PATIENCE:
                return "converged", "the validation loss stopped falling"
        if next(steps, None):
            return _unfinished(max_epochs)
        if cause := self._short_of_maximum(model):
            return "stalled", (
                f"{cause}. If the model has derivatives of your own, test them with "
                "smcref.check_derivatives; otherwise try a better start"
            )
        return "converged", "the likelihood stopped rising"

    def _short_of_maximum(self, model: Model) -> str | None:
        """Say why a model at which L-BFGS stopped is no maximum, if it is none.

        Line searches also fail at a maximum, from rounding or a kink, so only a real gain counts.
        """
        data, space = self.data, Space(model, self.data, self.objective.free)
        likelihood = partial(self.objective, data=data)
        loss, slope = space.loss(likelihood, data.n_steps, np.zeros(space.size))
        if loss == np.inf:
            return "the gradient is not finite, or could not be computed"
        least = _REAL_GAIN / data.n_steps
        for i, step in product(range(space.size), (*_PROBES, *np.negative(_PROBES))):
            # A slope of exactly zero may be one that a user's derivative left out.
            if slope[i] == 0 or abs(slope[i] * step) > least:
                with suppress(ValueError):  # such as unstable dynamics under a stationary start
                    moved = space.model(step * (np.arange(space.size) == i))
                    if self._loss(moved, data) < loss - least:
                        name = space.names[i]
                        return f"gradient steps gain nothing, though a change in {name} does"
        return None

    def _epochs(self, start: Model, adam: Adam, rng: np.random.Generator) -> Iterator[float]:
        """Take noisy steps from `start`, and give the loss after each epoch."""
        space = Space(start, self.data, self.objective.free, self.objective.joint)
        offsets = np.zeros(space.size)
        while True:
            batches, losses = self.data.shares(_BATCH_STEPS, rng), []
            for batch in batches * -(-_LEAST_UPDATES // len(batches)):
                likelihood = partial(self.objective, data=batch, seed=int(rng.integers(2**63)))
                loss, slope = space.loss(likelihood, batch.n_steps, offsets)
                losses.append(loss)
                if loss == np.inf:
                    break
                tried, offsets = offsets, adam.step(offsets, np.clip(slope, -_STEEPEST, _STEEPEST))
            if loss < np.inf:
                # The mean is over many models, so it will do only if held-out series are the judge.
                rough = float(np.mean(losses)) if self._held else None
                loss = self.record("gradient", space.model(tried), rough)
            yield loss

    def by_adam(
        self, starts: list[Model], rate: float, max_epochs: int, rng: np.random.Generator
    ) -> Outcome:
        """Try each rough start, then go on from the best. An epoch with no gain halves the rate."""
        # A start's own loss says little about where it leads, unless EM has already refined it.
        for start in starts if len(starts) > 1 and not self.objective.joint else ():
            list(islice(self._epochs(start, Adam(rate), rng), min(_TRIAL_EPOCHS, max_epochs)))
        n_idle = n_blow_ups = 0
        epochs = None
        for epoch in range(max_epochs):
            if epochs is None:
                adam = Adam(rate)
                epochs = self._epochs(self.best, adam, rng)
            best, loss = self.best_loss, next(epochs)
            if loss > best + _BLOW_UP:
                n_blow_ups += 1
                if n_blow_ups > _MOST_BLOW_UPS:
                    return "diverged", (
                        f"the loss went from {best:.4g} to {loss:.4g} a step in epoch {epoch + 1}, "
                        f"after the learning rate had been cut {_MOST_BLOW_UPS} times, to "
                        f"{rate:.3g}. Try a lower learning_rate, more particles or a better start"
                    )
                epochs, rate = None, rate / 4
            elif loss < best - 1e-4:
                n_idle = 0
            else:
                n_idle, rate = n_idle + 1, rate / 2
                adam.learning_rate = np.asarray(rate)
                if n_idle >= _PATIENCE:
                    which = "validation" if self._held else "training"
                    return "converged", f"the {which} loss stopped falling"
        return _unfinished(max_epochs)


def _unfinished(max_epochs: int) -> Outcome:
    return "unfinished", f"it had not converged after max_epochs={max_epochs}"
