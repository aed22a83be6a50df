"""The data's own scale for each parameter, so that fitting does not depend on units."""

from collections.abc import Callable, Collection, Iterator
from itertools import islice
from typing import NamedTuple

import numpy as np

from smcref.arrays import Floats
from smcref.learning.conditioning import Likelihood
from smcref.learning.dataset import Dataset
from smcref.learning.optimisers import lbfgs
from smcref.model import Model
from smcref.parameters import FlatView
from smcref.parts.base import Law
from smcref.parts.custom import UserPart
from smcref.parts.gaussian import Gaussian
from smcref.parts.jit import ModelError
from smcref.parts.links import Identity
from smcref.parts.student import StudentT

_LOCATIONS = ("mean", "location", "offset", "level")
_SPREADS = ("log_sd", "log_scale", "log_cholesky")
_LEAST_NOISE = 1e-6  # relative to the data, or a constant would have unbounded likelihood


def centre_and_spread(values: Floats) -> tuple[Floats, Floats]:
    """The mean and standard deviation of each column, without NaN. The latter is never zero."""
    seen = ~np.isnan(values)
    count = np.maximum(seen.sum(axis=0), 1)
    centre = np.where(seen, values, 0.0).sum(axis=0) / count
    spread = np.sqrt((np.where(seen, values - centre, 0.0) ** 2).sum(axis=0) / count)
    constant = spread <= 1e-12 * np.abs(centre)
    return centre, np.where(constant, np.where(centre == 0, 1.0, np.abs(centre)), spread)


class _Scale(NamedTuple):
    """Of one law, by component."""

    known: bool  # whether the data show the scale of its values
    centre: Floats
    spread: Floats
    given: Floats  # the size of the state that it reads


def _scale(model: Model, role: str, data: Dataset) -> _Scale:
    law, observation, located = model.parts[role], model.observation, Gaussian | StudentT
    shown = isinstance(observation, located) and isinstance(observation.link, Identity)
    x = data.x if data.x.size else data.y if shown else None
    values = data.y if role == "observation" else x
    given = np.ones(model.state_size) if x is None else np.hypot(*centre_and_spread(x))
    if values is None or not isinstance(law, located):
        return _Scale(False, np.zeros(law.place.size), np.ones(law.place.size), given)
    return _Scale(True, *centre_and_spread(values), given)


def _scales(model: Model, data: Dataset) -> dict[str, _Scale]:
    return {role: _scale(model, role, data) for role in model.parts if role != "switching"}


def _shaped(sizes: Floats, shape: tuple[int, ...]) -> Floats:
    """Positive sizes by component as an array of `shape`; averaged, if components share it."""
    if shape[-sizes.ndim :] != sizes.shape:
        sizes = np.exp(np.log(sizes).mean())
    return np.broadcast_to(sizes, shape)


def _unit(name: str, shape: tuple[int, ...], out: Floats, given: Floats, data: Dataset) -> Floats:
    if name in _LOCATIONS:
        return _shaped(out, shape)
    if name == "log_cholesky":
        return np.where(np.eye(shape[-1], dtype=bool), 1.0, np.broadcast_to(out[:, None], shape))
    if name == "output_weights":
        return np.broadcast_to(out[:, None], shape)
    if name == "hidden_weights":
        return _shaped(1 / given, shape)
    if name == "input_matrix":
        return _shaped(out[:, None] / np.hypot(*centre_and_spread(data.inputs)), shape)
    return _shaped(out[:, None] / given, shape) if name == "matrix" else np.ones(shape)


def _built_in(model: Model, free: Collection[str]) -> Iterator[tuple[str, str, str]]:
    """The free parameters whose names have a known meaning: full name, role and own name."""
    for full in free:
        role, _, name = full.partition(".")
        law = model.parts[role]
        owner = law.link if law.link and name in law.link.params else law
        if isinstance(law, Law) and not isinstance(owner, UserPart):
            yield full, role, name


def on_scale(
    model: Model, data: Dataset, free: Collection[str], rng: np.random.Generator | None = None
) -> Model:
    """A start whose laws have the data's centre and spread; with `rng`, a random one like it."""
    params, changed = model.params, {}
    scales = _scales(model, data)
    for full, role, name in _built_in(model, free):
        scale, values = scales[role], params[full]
        drifts = role == "dynamics" and name == "offset" and not data.x.size
        if not scale.known or drifts:
            continue
        if name in _LOCATIONS:
            fits = values.shape[-1:] == scale.centre.shape
            changed[full] = np.zeros_like(values) + (scale.centre if fits else scale.centre.mean())
        elif name == "log_cholesky":
            changed[full] = np.where(np.isfinite(values), np.diag(np.log(scale.spread)), values)
        elif name in _SPREADS:
            logs = np.log(_shaped(scale.spread, values.shape))
            changed[full] = np.where(np.isfinite(values), logs, values)
        elif name in ("matrix", "input_matrix") and data.x.shape[1] == model.state_size:
            changed[full] = np.zeros_like(values)
        elif values.any():
            unit = _unit(name, values.shape, scale.spread, scale.given, data)
            # Whatever units they came in, weights end up of the order of theirs.
            size = np.sqrt(np.mean((values / unit) ** 2))
            if name.endswith("_weights") or (name == "matrix" and role == "observation"):
                changed[full] = values * (np.clip(size, 0.2, 2.0) / size)
    start = model.with_params(changed)
    if rng is None:
        return start
    space = Space(start, data, free)
    return space.model(rng.normal(0.0, 0.5, space.size))


class Space:
    """The free parameters as a vector of offsets from a model, each in its own unit.

    With `near`, the model is already close, and its noise sets the units and not the data's spread.
    `floors` holds the least value of each free parameter that is the logarithm of a noise.
    """

    def __init__(
        self, model: Model, data: Dataset, free: Collection[str], near: bool = False
    ) -> None:
        params = model.params
        self._view = FlatView(model, params.keys() - set(free))
        units = {name: np.ones_like(values) for name, values in params.items()}
        floors = {name: np.full_like(values, -np.inf) for name, values in params.items()}
        scales = _scales(model, data)
        for full, role, name in _built_in(model, free):
            scale, law, shape = scales[role], model.parts[role], params[full].shape
            out = scale.spread
            if near and isinstance(law, Gaussian) and law.has_density:
                out = np.diagonal(law.factors().values, axis1=1, axis2=2).min(axis=0)
            units[full] = _unit(name, shape, out, scale.given, data)
            if name in _SPREADS and scale.known:
                floors[full] = np.log(_LEAST_NOISE * _shaped(scale.spread, shape))
                if name == "log_cholesky":
                    floors[full] = np.where(np.eye(shape[-1], dtype=bool), floors[full], -np.inf)
        self.floors = {name: logs for name, logs in floors.items() if np.isfinite(logs).any()}
        self._units, self.size = self._view.flatten(units), self._view.vector.size
        self._lowest = np.minimum(self._view.flatten(floors) - self._view.vector, 0.0)

    def model(self, offsets: Floats) -> Model:
        return self._view.model(self._view.vector + self._units * np.maximum(offsets, self._lowest))

    def loss(
        self, likelihood: Callable[[Model], Likelihood], n_steps: int, offsets: Floats
    ) -> tuple[float, Floats]:
        """Minus the log-likelihood a step, and its gradient; infinite if the model is not valid."""
        try:
            with np.errstate(all="ignore"):
                total, gradient = likelihood(self.model(offsets))
                slope = -self._view.flatten(gradient) * self._units / n_steps
        except (ValueError, ModelError):
            return np.inf, np.zeros(self.size)
        if not np.isfinite(total + slope.sum()):
            return np.inf, np.zeros(self.size)
        return -total / n_steps, np.where((offsets <= self._lowest) & (slope > 0), 0.0, slope)

    def maximise(
        self,
        likelihood: Callable[[Model], Likelihood],
        n_steps: int,
        n_iterations: int,
        tolerance: float,
        prior_sd: float = np.inf,
    ) -> tuple[float, Model]:
        """The loss and the model that L-BFGS reaches, under a normal prior on the offsets.

        It stops once steps gain less than `tolerance` in log-likelihood.
        """
        precision = 1 / (prior_sd**2 * n_steps)

        def penalised(offsets: Floats) -> tuple[float, Floats]:
            loss, slope = self.loss(likelihood, n_steps, offsets)
            return loss + precision * float(offsets @ offsets) / 2, slope + precision * offsets

        start = np.zeros(self.size)
        steps = list(islice(lbfgs(penalised, start, tolerance / n_steps), n_iterations))
        loss, offsets = steps[-1] if steps else (penalised(start)[0], start)
        return loss, self.model(offsets)
