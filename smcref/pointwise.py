"""A model's densities, samplers and their derivatives, at points of your choice."""

from collections.abc import Collection
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from smcref.arrays import Floats, Indices, Integers, as_floats, check_choice
from smcref.binding import Binding
from smcref.kernels.interface import Adjoints
from smcref.kernels.pointwise import Points, apply_at_points
from smcref.model import Model, check_model
from smcref.parts.base import Part
from smcref.parts.jit import ModelError


class Cotangents(NamedTuple):
    """What `Pointwise.vjp` returns."""

    argument: Floats  # (M, size of the argument)
    given: Floats  # (M, size of given)
    slots: Floats  # summed over points; add these up, then call `Pointwise.pull_back`


class Pointwise:
    """Evaluate the functions of a model's parts at M points, with no particle code involved.

    `given` is (M, d): x_t-1 for "dynamics", x_t for "observation", r_t-1 for "switching", and None
    for "initial". `regimes` and `previous` are (M,); a previous regime of K marks the first step.
    `inputs` is (du,) or (M, du). Anything may leave out M to be shared by all points. The
    parameters named in `free` are those that `vjp` differentiates.
    """

    def __init__(self, model: Model, free: Collection[str] = ()) -> None:
        check_model(model)
        for name in free:
            check_choice("each name in free", name, model.params)
        self.model, self._free = model, tuple(free)
        self._binding = Binding(model.parts, free, like=model.binding) if free else model.binding

    def __reduce__(self) -> tuple[Any, ...]:
        return Pointwise, (self.model, self._free)  # a copy must not share addresses

    def log_density(
        self,
        role: str,
        value: ArrayLike,
        given: ArrayLike | None,
        regimes: ArrayLike,
        inputs: ArrayLike | None = None,
    ) -> Floats:
        """log p(value | given, regime), (M,). `value` is (M, size), with NaN where missing."""
        if not getattr(self.model.parts.get(role), "has_density", True):
            raise ValueError(f"{role} has no density: its noise is singular, or none was given")
        return self.apply(role, "log_density", value, given, regimes, inputs)[:, 0]

    def sample(
        self,
        role: str,
        noise: ArrayLike,
        given: ArrayLike | None,
        regimes: ArrayLike,
        inputs: ArrayLike | None = None,
    ) -> Floats:
        """The draws (M, size) that a law makes from `noise`: its normals, then its uniforms."""
        return self.apply(role, "sample", noise, given, regimes, inputs)

    def draw(
        self,
        role: str,
        given: ArrayLike | None,
        regimes: Integers,
        rng: np.random.Generator,
        inputs: ArrayLike | None = None,
    ) -> Floats:
        """`sample`, on fresh noise for each of the M `regimes`."""
        check_choice("role", role, self.model.parts)
        noise = draw_noise(self.model.parts[role], len(regimes), rng)
        return self.sample(role, noise, given, regimes, inputs)

    def probabilities(
        self, memory: ArrayLike | None, previous: ArrayLike, inputs: ArrayLike | None = None
    ) -> Floats:
        """Q(. | r_t-1), (M, K)."""
        probs = self.apply("switching", "probabilities", None, memory, 0, inputs, previous)
        if not ((probs >= 0).all() and (np.abs(probs.sum(axis=1) - 1) < 1e-6).all()):
            raise ModelError("switching: its probabilities are not a distribution")
        return probs

    def update(
        self,
        memory: ArrayLike | None,
        previous: ArrayLike,
        regimes: ArrayLike,
        inputs: ArrayLike | None = None,
    ) -> Floats:
        """R(k_t, r_t-1), (M, dr)."""
        return self.apply("switching", "update", None, memory, regimes, inputs, previous)

    def apply(
        self,
        role: str,
        job: str,
        argument: ArrayLike | None,
        given: ArrayLike | None,
        regimes: ArrayLike,
        inputs: ArrayLike | None = None,
        previous: ArrayLike = 0,
    ) -> Floats:
        """The result (M, d) of one of the four functions above, chosen by name."""
        points, width = self._points(role, job, argument, given, regimes, inputs, previous)
        out, unused = np.empty((len(points.regimes), width)), np.empty((0, 0))
        if width:
            self._call(role, job, points, out, Adjoints(unused, unused, unused))
        return out

    def vjp(
        self,
        role: str,
        job: str,
        bar: ArrayLike,
        argument: ArrayLike | None,
        given: ArrayLike | None,
        regimes: ArrayLike,
        inputs: ArrayLike | None = None,
        previous: ArrayLike = 0,
    ) -> Cotangents:
        """The gradient of ``sum(bar * f)``, with `bar` shaped as the result of f.

        `job` names f: "log_density", "sample", "update", or "log_probability" for log Q of
        `regimes`. Leave out points of density zero, where there is no derivative.
        """
        points, width = self._points(role, job, argument, given, regimes, inputs, previous)
        count = len(points.regimes)
        bar = _floats("bar", bar)
        bar = _rows("bar", bar[:, None] if width == 1 == bar.ndim else bar, width)
        if len(bar) not in (1, count):
            raise ValueError(f"bar must have 1 or {count} rows, one for each point; got {len(bar)}")
        slots = np.zeros((1, self._binding.n_slots))
        adjoints = Adjoints(np.zeros_like(points.argument), np.zeros_like(points.given), slots)
        if width:
            self._call(role, f"{job}_vjp", points, _spread(bar, count), adjoints)
        return Cotangents(adjoints.argument, adjoints.given, slots[0])

    @property
    def n_slots(self) -> int:
        return self._binding.n_slots

    @property
    def roles_with_slots(self) -> set[str]:
        """The roles whose parts depend on a free parameter."""
        return self._binding.roles_with_slots

    def pull_back(self, slots: Floats) -> dict[str, Floats]:
        """Turn `Cotangents.slots`, (..., n_slots), into a gradient keyed as `model.params`."""
        return self._binding.pull_back(slots)

    def _points(
        self,
        role: str,
        job: str,
        argument: ArrayLike | None,
        given: ArrayLike | None,
        regimes: ArrayLike,
        inputs: ArrayLike | None,
        previous: ArrayLike,
    ) -> tuple[Points, int]:
        """The checked points, and the width of the job's result."""
        model, parts = self.model, self._binding.parts
        check_choice("role", role, parts)
        part = parts[role]
        size, given_size = part.place.size, part.place.given_size
        widths = (
            {"probabilities": (0, size), "log_probability": (0, 1), "update": (0, given_size)}
            if role == "switching"
            else {"sample": (part.n_normals + part.n_uniforms, size), "log_density": (size, 1)}
        )
        check_choice("job", job, widths)
        arrays = (
            _indices("regimes", regimes, model.n_regimes),
            _indices("previous", previous, model.n_regimes + 1),
            _rows("given", given, given_size),
            _rows("the argument", argument, widths[job][0]),
        )
        if role == "switching" and model.switching.memory_is_counts:
            _check_counts(arrays[2])
        inputs = _rows("inputs", inputs, model.n_inputs)
        lengths = {len(array) for array in (*arrays, inputs)} - {1}
        if len(lengths) > 1:
            raise ValueError(f"the arguments disagree on the number of points: {sorted(lengths)}")
        rows = np.zeros((len(inputs), model.observation_size + model.n_inputs))
        rows[:, model.observation_size :] = inputs
        k, before, conditions, values = (_spread(a, max(lengths, default=1)) for a in arrays)
        return Points(k, before, conditions, rows, values), widths[job][1]

    def _call(self, role: str, job: str, points: Points, values: Floats, bars: Adjoints) -> None:
        binding = self._binding
        address, record = binding.load(role, job, "this call"), binding.record(role)
        arguments = (points, values, job.endswith("_vjp"), bars, binding.scratch())
        try:
            apply_at_points(address, record, *arguments)
        except Exception as error:
            raise ModelError(f"{role} failed in `{job}`: {error}") from error


def draw_noise(law: Part, count: int, rng: np.random.Generator) -> Floats:
    """What `count` draws of a law are made from: its normals, then its uniforms."""
    normals = rng.standard_normal((count, law.n_normals))
    return np.hstack([normals, rng.random((count, law.n_uniforms))])


def _floats(name: str, values: ArrayLike) -> Floats:
    """Float arrays pass without a copy, and no value is refused for being NaN or infinite."""
    if type(values) is np.ndarray and values.dtype == np.float64:
        return values
    return as_floats(name, values, allow=(np.nan, np.inf, -np.inf))


def _check_counts(memory: Floats) -> None:
    for extreme in (memory.min(initial=0.0), memory.max(initial=0.0)):
        if not 0 <= extreme < np.inf:
            raise ValueError(f"memory must hold counts 0, 1, 2, ... for this law, got {extreme}")


def _rows(name: str, values: ArrayLike | None, width: int) -> Floats:
    array = np.atleast_2d(_floats(name, np.empty(0) if values is None else values))
    if array.ndim != 2 or array.shape[1] != width:
        raise ValueError(f"{name} must have shape ({width},) or (M, {width}), got {array.shape}")
    return array


def _indices(name: str, values: ArrayLike, limit: int) -> Indices:
    array = np.atleast_1d(values)
    if array.ndim > 1 or array.dtype.kind not in "iu" or ((array < 0) | (array >= limit)).any():
        raise ValueError(f"{name} must be integers from 0 to {limit - 1}, got {array}")
    return array.astype(np.uint32)


def _spread(array: np.ndarray, count: int) -> np.ndarray:
    """The array with `count` rows, contiguous and writeable, as the kernel is compiled for."""
    usable = len(array) == count and array.flags.c_contiguous and array.flags.writeable
    return array if usable else np.repeat(array, 1 if len(array) == count else count, axis=0)
