"""Check the derivatives of a model's parts against finite differences."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from smcref.arrays import Floats, as_floats
from smcref.model import Model, check_model
from smcref.parameters import FlatView
from smcref.parts.base import Part
from smcref.parts.jit import ModelError
from smcref.pointwise import Pointwise, draw_noise
from smcref.series import as_inputs
from smcref.simulation import simulate_states

_N_STEPS, _N_SERIES = 6, 40
_TOLERANCE = 1e-5
_SHARP, _USABLE = 1e-7, 1e-3  # relative doubts at which a difference is final, or worth having
_REACH = 1e20  # how much larger or smaller than the first step the last may be


def check_derivatives(
    model: Model, *, y: ArrayLike | None = None, inputs: ArrayLike | None = None, seed: int = 0
) -> float:
    """Compare every derivative that a model's parts supply with central differences.

    The points are simulated from the model, in every regime.

    Parameters
    ----------
    y : (M,) or (M, dy), optional
        Typical observations; needed only if the observation law cannot be sampled.
    inputs : (T, du), optional
        Typical inputs; by default standard normals.

    Returns
    -------
    float
        The largest relative discrepancy, after allowing for the differences' own error.

    Raises
    ------
    ModelError
        If any exceeds 1e-5. The message names the function, the entry and both values.
    """
    check_model(model)
    rng = np.random.default_rng(seed)
    worst, wrong = 0.0, []
    for role, job, point in _cases(model, y, inputs, rng):
        for entry, supplied, numeric in _compare(model, role, job, point, rng):
            error = numeric.discrepancy(supplied)
            worst = max(worst, error)
            if not error <= _TOLERANCE:
                wrong.append(
                    f"{role}: the derivative of `{job}` in {entry} gives {supplied:.6g}, "
                    f"but finite differences give {numeric.value:.6g}"
                )
    if wrong:
        more = [f"and {len(wrong) - 10} more"] * (len(wrong) > 10)
        raise ModelError("\n".join(wrong[:10] + more))
    return worst


def _supplies(part: Part, job: str) -> bool:
    if part.link and not part.link.kernel("evaluate_vjp"):
        return False
    return part.kernel(f"{job}_vjp") is not None


def _cases(
    model: Model, y: ArrayLike | None, inputs: ArrayLike | None, rng: np.random.Generator
) -> Iterator[tuple[str, str, dict[str, Any]]]:
    """Each function that has a derivative, with the arguments to try it at."""
    if inputs is None and model.n_inputs:
        inputs = rng.standard_normal((_N_STEPS, model.n_inputs))
    n_steps = _N_STEPS if inputs is None else len(np.atleast_1d(inputs))
    n_series, at = max(_N_SERIES * _N_STEPS // n_steps, 1), Pointwise(model)
    count = n_series * n_steps
    u = as_inputs(model, inputs, n_series, n_steps).reshape(count, model.n_inputs)
    x, regimes, memory = simulate_states(model, n_steps, n_series, inputs, int(rng.integers(2**32)))
    x, memory = x.reshape(count, model.state_size), memory.reshape(count, model.memory_size)
    every_regime = np.arange(count) % model.n_regimes

    # The switching law reads the step before, which at first is its initial memory and regime K.
    is_first = np.arange(count) % n_steps == 0
    previous = np.where(is_first, model.n_regimes, np.roll(regimes.ravel(), 1))
    memory = np.where(is_first[:, None], model.switching.initial_memory, np.roll(memory, 1, axis=0))
    chances = at.probabilities(memory, previous, u)
    possible = (rng.random(chances.shape) * (chances > 1e-6)).argmax(axis=1)
    for job in ("log_probability", "update"):
        if _supplies(model.switching, job):
            point = {"argument": None, "given": memory, "regimes": possible, "inputs": u}
            yield "switching", job, point | {"previous": previous}

    for role, law in model.parts.items():
        point = {"given": None if role == "initial" else x, "regimes": every_regime, "inputs": u}
        noise = draw_noise(law, count, rng)
        if _supplies(law, "sample") and role != "observation":
            yield role, "sample", point | {"argument": noise}
        if _supplies(law, "log_density") and getattr(law, "has_density", False):
            if role == "observation" and y is not None:
                values = rng.choice(_observed(model, y), count)
            else:
                model.binding.load(role, "sample", "check_derivatives without y")
                values = at.apply(role, "sample", noise, **point)
            yield role, "log_density", point | {"argument": values}


def _observed(model: Model, y: ArrayLike) -> Floats:
    values, size = as_floats("y", y, allow=(np.nan,)), model.observation_size
    if np.isnan(values).all() or (size > 1 and values.shape[-1:] != (size,)):
        raise ValueError(
            f"y must hold at least one observation of {size} component(s); got {values.shape} "
            f"with {np.isnan(values).sum()} missing"
        )
    rows = values.reshape(-1, size)
    known: Floats = rows[~np.isnan(rows).all(axis=1)]
    return known


def _evaluate(model: Model, role: str, job: str, point: dict[str, Any]) -> Floats:
    if job != "log_probability":
        return Pointwise(model).apply(role, job, **point)
    chances = Pointwise(model).apply(role, "probabilities", **point)
    return np.log(np.take_along_axis(chances, point["regimes"][:, None], axis=1))


def _compare(
    model: Model, role: str, job: str, point: dict[str, Any], rng: np.random.Generator
) -> Iterator[tuple[str, float, "_Slope"]]:
    """For each entry: its name, and the supplied and numerical derivatives."""
    bar = rng.uniform(0.5, 1.5, _evaluate(model, role, job, point).shape)
    at = Pointwise(model, free=model.params)
    supplied = at.vjp(role, job, bar, **point)
    roles = {role, "dynamics"} if role == "initial" else {role}  # a stationary start reads both
    view = FlatView(model, fixed=[name for name in model.params if name.split(".")[0] not in roles])

    def move_parameter(i: int, step: float) -> Floats:
        vector = view.vector + step * (np.arange(view.vector.size) == i)
        return bar * _evaluate(view.model(vector), role, job, point)

    def move_argument(key: str, i: int, step: float) -> Floats:
        values = point[key] + step * (np.arange(point[key].shape[1]) == i)
        return bar * _evaluate(model, role, job, point | {key: values})

    is_log = job.startswith("log")
    gradient = view.flatten(at.pull_back(supplied.slots))
    for i, name in enumerate(view.names):
        origin = abs(view.vector[i])
        slope_by = partial(_central, partial(move_parameter, i), origin, is_log)
        yield name, gradient[i], _difference(slope_by, max(origin, 1.0))

    arguments = {}
    if role != "switching" or model.switching.memory_has_gradient:
        arguments["given"] = "memory" if role == "switching" else "x"
    if job == "log_density" and role == "dynamics":
        arguments["argument"] = "value"
    for key, label in arguments.items():
        for i, total in enumerate(getattr(supplied, key).sum(axis=0)):
            origin = float(np.abs(point[key][:, i]).mean())
            slope_by = partial(_central, partial(move_argument, key, i), origin, is_log)
            yield f"{label}[{i}]", total, _difference(slope_by, origin or 1.0)


class _Slope(NamedTuple):
    """A central difference, summed over the points."""

    value: float
    size: float  # the sum of the sizes of its terms
    doubt: float  # how far they may be off in all, from rounding, curvature or a kink
    is_resolved: bool  # whether it stands clear of rounding

    @property
    def blur(self) -> float:
        return self.doubt / self.size if self.size else np.inf

    def discrepancy(self, claimed: float) -> float:
        """The relative distance from `claimed`; within the doubt it stays below the tolerance."""
        return abs(claimed - self.value) / (self.size + 4 * self.doubt / _TOLERANCE + 1e-300)


def _central(moved: Callable[[float], Floats], origin: float, is_log: bool, step: float) -> _Slope:
    """The slope of ``moved(h).sum()`` at 0, where h is added to a number of size `origin`."""
    try:
        with np.errstate(all="ignore"):
            high = moved(step)
            coarse = (high - moved(-step)) / (2 * step)
            terms = (moved(step / 2) - moved(-step / 2)) / step if coarse.any() else coarse
            # A logarithm near zero still carries the rounding of a number near one.
            rounding = 1e-15 * (np.abs(high) + is_log + origin * np.abs(terms)).sum() / step
            size, doubt = np.abs(terms).sum(), np.abs(coarse - terms).sum() + rounding
    except (ValueError, ModelError):  # the step left the valid models
        doubt = np.inf
    if not np.isfinite(doubt):
        return _Slope(np.nan, 0.0, np.inf, True)
    return _Slope(terms.sum(), size, doubt, rounding < size)


def _difference(slope_by: Callable[[float], _Slope], scale: float) -> _Slope:
    """The slope by the step that gives it most sharply.

    `scale` is only a first guess, since a parameter of zero says nothing of its units. The choice
    never looks at the supplied derivative, or a step too small to matter would confirm a zero.
    """
    # Adding a power of two rounds nothing. Other steps would share one unseen error at all points.
    start = step = 2.0 ** (round(np.log2(scale)) - 17)
    best = last = first = slope_by(step)
    while best.blur > _SHARP and last.is_resolved and step > start / _REACH:
        step /= 8
        last = slope_by(step)
        if last.blur < min(best.blur, _USABLE) or best.doubt == np.inf:
            best = last
    if best is not first:
        return best
    # Larger steps help for as long as rounding, not curvature, makes the doubt.
    last, step = first, start
    while best.blur > _SHARP and step < start * _REACH:
        step *= 8 if last.size else 2**24  # what has not moved at all is far from curving
        last, before = slope_by(step), last
        if not last.doubt < before.doubt:
            break
        if last.blur < min(best.blur, _USABLE):
            best = last
    return best
