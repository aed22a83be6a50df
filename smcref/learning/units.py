"""The data's own scale for each parameter, so that fitting does not depend on units."""

from collections.abc import Callable, Collection, Iterator
from functools import cached_property
from itertools import islice
from typing import NamedTuple

import numpy as np

from smcref.arrays import Floats, Integers
from smcref.learning.conditioning import Likelihood
from smcref.learning.dataset import Dataset
from smcref.learning.optimisers import lbfgs
from smcref.model import Model
from smcref.parameters import FlatView
from smcref.parts.base import Law, Part
from smcref.parts.custom import UserPart
from smcref.parts.gaussian import Gaussian
from smcref.parts.jit import ModelError
from smcref.parts.links import MATRIX, OFFSET, Linear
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
    """Of the state, the observation or the values of one law, by component."""

    known: bool  # whether the data show it
    centre: Floats
    spread: Floats

    @property
    def size(self) -> Floats:
        return np.hypot(self.centre, self.spread)


def _unknown(size: int) -> _Scale:
    return _Scale(False, np.zeros(size), np.ones(size))


def _linear_link(law: Part | None) -> Linear | None:
    link = law.link if isinstance(law, Gaussian | StudentT) else None
    return link if isinstance(link, Linear) else None


def _filled(sizes: Floats) -> Floats:
    """Sizes by component, with the geometric mean of the others in place of each zero."""
    given = sizes > 0
    return np.where(given, sizes, np.exp(np.log(sizes[given]).mean()) if given.any() else 1.0)


def _state_scale(model: Model, data: Dataset, free: Collection[str]) -> _Scale:
    """From x if it is known, or else from y, read back through a linear observation."""
    if data.x.shape[1] == model.state_size:
        return _Scale(True, *centre_and_spread(data.x))
    link = _linear_link(model.observation)
    if link is None or not link.coefficients()[MATRIX].values.any():
        return _unknown(model.state_size)
    matrix, offset = link.coefficients()[MATRIX], link.coefficients()[OFFSET]
    y_centre, y_spread = centre_and_spread(data.y)
    # A component's spread is what would account for that of the observations that read it.
    weights = matrix.values / y_spread[:, None]
    readers = np.maximum(np.count_nonzero(weights, axis=(0, 1)), 1)
    spread = 1 / _filled(np.linalg.norm(weights, axis=(0, 1)) / np.sqrt(readers))

    if not matrix.sources.isdisjoint(free):
        # A free matrix suits a state of any scale, so take 1 unless its noise also disagrees.
        noise = _filled(_noise(model.dynamics).max(axis=0))
        spread = np.median(np.broadcast_arrays(spread, noise, 1.0), axis=0)
        return _Scale(False, np.zeros_like(spread), spread)
    if not offset.sources.isdisjoint(free):  # it takes up the centre of y
        return _Scale(True, np.zeros_like(spread), spread)
    levels = (y_centre[:, None] - offset.values) / y_spread[:, None]
    weights, levels = np.broadcast_arrays(weights * spread, levels)
    centre = np.linalg.lstsq(np.concatenate(weights), levels[..., 0].ravel(), rcond=1e-3)[0]
    return _Scale(True, centre * spread, spread)


def _noise(law: Part | None) -> Floats:
    """The size of a law's noise, (K or 1, size or 1); 1 if it has no plain meaning."""
    if isinstance(law, Gaussian):
        return np.diagonal(law.factors().values, axis1=1, axis2=2)
    return law.coefficients()[0].values[..., 0] if isinstance(law, StudentT) else np.ones((1, 1))


def _scales(model: Model, data: Dataset, free: Collection[str]) -> tuple[dict[str, _Scale], _Scale]:
    """The scale of each law's values, and that of the state."""
    state, seen = _state_scale(model, data, free), _Scale(True, *centre_and_spread(data.y))
    scales = {
        role: (seen if role == "observation" else state)
        if isinstance(law, Gaussian | StudentT)
        else _unknown(law.place.size)
        for role, law in model.parts.items()
        if role != "switching"
    }
    return scales, state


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
    (scales, state), joint = _scales(model, data, free), data.x.shape[1] == model.state_size
    for full, role, name in _built_in(model, free):
        scale, values, centre = scales[role], params[full], scales[role].centre
        if not scale.known:
            continue
        if full == "dynamics.offset" and not joint:
            # The matrix keeps its values, so the offset must hold the state at its centre.
            if (link := _linear_link(model.dynamics)) is None:
                continue
            centre = centre - link.coefficients()[MATRIX].values.mean(axis=0) @ centre
        if name in _LOCATIONS:
            fits = values.shape[-1:] == centre.shape
            changed[full] = np.zeros_like(values) + (centre if fits else centre.mean())
        elif name == "log_cholesky":
            changed[full] = np.where(np.isfinite(values), np.diag(np.log(scale.spread)), values)
        elif name in _SPREADS:
            logs = np.log(_shaped(scale.spread, values.shape))
            changed[full] = np.where(np.isfinite(values), logs, values)
        elif name == "input_matrix" or (name == "matrix" and joint):
            changed[full] = np.zeros_like(values)
        elif values.any():
            unit = _unit(name, values.shape, scale.spread, state.size, data)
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
    A line turns about the centre of what it reads: far from zero, its slope and offset would
    otherwise trade off along a valley too narrow to follow.
    `floors` holds the least value of each free parameter that is the logarithm of a noise.
    """

    def __init__(
        self, model: Model, data: Dataset, free: Collection[str], near: bool = False
    ) -> None:
        params = model.params
        self._view = FlatView(model, params.keys() - set(free))
        units = {name: np.ones_like(values) for name, values in params.items()}
        floors = {name: np.full_like(values, -np.inf) for name, values in params.items()}
        scales, state = _scales(model, data, free)
        regressors = {
            "matrix": state,
            "input_matrix": _Scale(True, *centre_and_spread(data.inputs)),
        }
        self._pivots: list[tuple[Integers, Integers, Floats]] = []
        for full, role, name in _built_in(model, free):
            scale, law, shape = scales[role], model.parts[role], params[full].shape
            out = scale.spread
            if near and isinstance(law, Gaussian) and law.has_density:
                out = _noise(law).min(axis=0)
            units[full] = _unit(name, shape, out, state.size, data)
            if name in regressors and _linear_link(law):
                _, centre, spread = regressors[name]
                rows, slopes = self._entries(f"{role}.offset"), self._entries(full)
                if len(rows) * len(centre) == len(slopes):  # each row has a free offset of its own
                    self._pivots.append((rows, slopes.reshape(len(rows), -1), centre))
                    units[full] = _shaped(out[:, None] / spread, shape)
            if name in _SPREADS and scale.known:
                floors[full] = np.log(_LEAST_NOISE * _shaped(scale.spread, shape))
                if name == "log_cholesky":
                    floors[full] = np.where(np.eye(shape[-1], dtype=bool), floors[full], -np.inf)
        self.floors = {name: logs for name, logs in floors.items() if np.isfinite(logs).any()}
        self._units, self.size = self._view.flatten(units), self._view.vector.size
        self._lowest = np.minimum(self._view.flatten(floors) - self._view.vector, 0.0)

    @cached_property
    def names(self) -> list[str]:
        return self._view.names

    def _entries(self, name: str) -> Integers:
        return np.flatnonzero([entry.partition("[")[0] == name for entry in self.names])

    def model(self, offsets: Floats) -> Model:
        change = self._units * np.maximum(offsets, self._lowest)
        for rows, slopes, centre in self._pivots:
            change[rows] -= change[slopes] @ centre
        return self._view.model(self._view.vector + change)

    def loss(
        self, likelihood: Callable[[Model], Likelihood], n_steps: int, offsets: Floats
    ) -> tuple[float, Floats]:
        """Minus the log-likelihood a step, and its gradient; infinite if the model is not valid."""
        try:
            with np.errstate(all="ignore"):
                total, gradient = likelihood(self.model(offsets))
                flat = self._view.flatten(gradient)
                for rows, slopes, centre in self._pivots:
                    flat[slopes] -= np.outer(flat[rows], centre)
                slope = -flat * self._units / n_steps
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
