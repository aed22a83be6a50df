"""Built-in links: how a law's mean depends on the state x, the regime k and the inputs u."""

import math
from collections.abc import Callable
from typing import Any, ClassVar

import numpy as np
from numpy.typing import ArrayLike

from smcref.arrays import Floats, as_floats
from smcref.kernels.blocks import (
    accumulate_outer,
    accumulate_vector,
    add_product,
    broadcast,
    expand,
    fill,
)
from smcref.kernels.compiling import inline, kernel
from smcref.kernels.interface import Adjoints, Block, Record, given, table, take
from smcref.kernels.simd import loops_are_independent
from smcref.kernels.views import reshaped, transposed
from smcref.parts.base import Link, size_from
from smcref.parts.coefficients import Coefficient, constant

MATRIX, OFFSET, INPUT_MATRIX = range(3)
Feature = Callable[[Any], Any]  # of a number, or of lanes


@inline
def _inputs(part: Record, block: Block) -> tuple[Floats, Block]:
    inputs, block = take(block, table(part, INPUT_MATRIX).values.shape[2])
    broadcast(inputs, block.row[part.first_input :], block.size)
    return inputs, block


@inline
def itself(x: float) -> float:
    return x


@inline
def root(x: float) -> float:
    return math.sqrt(abs(x))


@inline
def root_slope(x: float, value: float) -> float:
    """d sqrt|x| / dx = sqrt|x| / 2x, defined as 0 at the cusp."""
    return 0.5 * value / x if x != 0.0 else 0.0


@inline
def _features(feature: Feature, block: Block) -> tuple[Floats, Block]:
    features, block = take(block, block.given.shape[0])
    for i in range(features.shape[0]):
        for n in range(block.size):
            features[i, n] = feature(block.given[i, n])
    return features, block


@inline
def _affine(feature: Feature, part: Record, block: Block, out: Floats) -> None:
    """out = A feature(x) + b + B u."""
    matrix, offset = table(part, MATRIX), table(part, OFFSET)
    count = len(matrix.values)
    if matrix.values.size == offset.values.size == count == len(offset.values):
        # One slope and one intercept a regime: the commonest link is worth a single pass.
        slopes, intercepts = reshaped(matrix.values, (count,)), reshaped(offset.values, (count,))
        for n in range(block.size):
            k = block.regimes[n] if count > 1 else np.uint32(0)
            out[0, n] = slopes[k] * feature(block.given[0, n]) + intercepts[k]
        loops_are_independent()
    else:
        features, block = _features(feature, block)
        expand(out, offset, block)
        add_product(out, matrix.values, features, block)
    inputs, block = _inputs(part, block)
    if inputs.size:
        add_product(out, table(part, INPUT_MATRIX).values, inputs, block)


@inline
def _linear_vjp(part: Record, block: Block, bar: Floats, adjoints: Adjoints) -> None:
    # f = A x + b + B u, so A' bar goes to x, bar x' to A, bar to b and bar u' to B.
    add_product(adjoints.given, transposed(table(part, MATRIX).values), bar, block)
    accumulate_outer(adjoints.tables, table(part, MATRIX), bar, block.given, block)
    accumulate_vector(adjoints.tables, table(part, OFFSET), bar, block)
    inputs, block = _inputs(part, block)
    if inputs.size:
        accumulate_outer(adjoints.tables, table(part, INPUT_MATRIX), bar, inputs, block)


@kernel
def linear(part: Record, block: Block, out: Floats) -> None:
    _affine(itself, part, block, out)


@kernel
def linear_vjp(part: Record, block: Block, bar: Floats, adjoints: Adjoints) -> None:
    _linear_vjp(part, block, bar, adjoints)


class _Affine(Link):
    """The parameters of a link that is linear in some function of the state."""

    shown: ClassVar[tuple[str, ...]] = ("matrix", "offset", "input_matrix")

    def __init__(
        self,
        matrix: ArrayLike | None = None,
        offset: ArrayLike | None = None,
        input_matrix: ArrayLike | None = None,
    ) -> None:
        terms = {"matrix": matrix, "offset": offset, "input_matrix": input_matrix}
        super().__init__(**{name: as_floats(name, v) for name, v in terms.items() if v is not None})

    @property
    def matrix(self) -> Floats | None:
        return self._params.get("matrix")

    @property
    def offset(self) -> Floats | None:
        return self._params.get("offset")

    @property
    def input_matrix(self) -> Floats | None:
        return self._params.get("input_matrix")

    @property
    def n_inputs(self) -> int:  # type: ignore[override]
        weights = self.input_matrix
        if weights is None:
            return 0
        one_a_regime = weights.shape in ((), (self.place.n_regimes,))
        return 1 if one_a_regime else int(weights.shape[-1])

    def size_hint(self, n_regimes: int, given_size: int | None) -> tuple[int, bool]:
        for values in (self.matrix, self.input_matrix):
            if values is not None:
                return (values.shape[-2], True) if values.ndim >= 2 else (1, False)
        return size_from(n_regimes, self.offset)

    def coefficients(self) -> list[Coefficient]:
        size, given_size = self.place.size, self.place.given_size
        if self.matrix is not None and given_size == 0:
            raise ValueError(f"{self.place.role}: there is no state here for a matrix to multiply")
        tables = [constant(np.zeros((1, size, columns))) for columns in (given_size, 1, 0)]
        if self.matrix is not None:
            tables[MATRIX] = self.matrices("matrix", self.parameter("matrix"), given_size)
        if self.offset is not None:
            tables[OFFSET] = self.vectors("offset", self.parameter("offset"))
        if self.input_matrix is not None:
            weights = self.parameter("input_matrix")
            tables[INPUT_MATRIX] = self.matrices("input_matrix", weights, self.n_inputs)
        return tables

    def scratch_rows(self) -> int:
        return super().scratch_rows() + self.n_inputs


class Linear(_Affine):
    """``matrix[k] @ x + offset[k] + input_matrix[k] @ u``. A term left out is zero, and fixed.

    Parameters
    ----------
    matrix : (size, dx) or (K, size, dx); a scalar or (K,) if both sizes are 1
    offset : (size,) or (K, size); a scalar or (K,) if the size is 1
    input_matrix : (size, du) or (K, size, du); a scalar or (K,) if both sizes are 1
    """

    kernels: ClassVar = {"evaluate": linear, "evaluate_vjp": linear_vjp}


class Constant(Linear):
    """The link that a plain array stands for; its parameter takes the argument's name."""

    def __init__(self, name: str, values: ArrayLike) -> None:
        Link.__init__(self, **{name: as_floats(name, values)})
        self._name = name

    @property
    def values(self) -> Floats:
        return self._params[self._name]

    def size_hint(self, n_regimes: int, given_size: int | None) -> tuple[int, bool]:
        return size_from(n_regimes, self.values)

    def coefficients(self) -> list[Coefficient]:
        tables = super().coefficients()
        tables[OFFSET] = self.vectors(self._name, self.parameter(self._name))
        return tables

    def __repr__(self) -> str:
        return str(self.values.tolist())


class Identity(Linear):
    """The state itself. It has no parameters."""

    shown = ()

    def __init__(self) -> None:
        super().__init__()

    def size_hint(self, n_regimes: int, given_size: int | None) -> tuple[int, bool]:
        return given_size or 1, bool(given_size)

    def coefficients(self) -> list[Coefficient]:
        role, size, given_size = self.place.role, self.place.size, self.place.given_size
        if size != given_size:
            raise ValueError(f"{role}: Identity cannot map {given_size} components to {size}")
        return [constant(np.eye(size)[None]), *super().coefficients()[1:]]


class Autoregression(Linear):
    """``level + persistence * (x - level)`` in each component, with |persistence| < 1.

    The parameter is ``atanh_persistence``, so the process stays stationary after any step.
    """

    shown = ("level", "persistence")

    def __init__(self, level: ArrayLike, persistence: ArrayLike) -> None:
        rho = as_floats("persistence", persistence)
        if (np.abs(rho) >= 1).any():
            raise ValueError(f"persistence must lie strictly between -1 and 1, got {rho}")
        Link.__init__(self, level=as_floats("level", level), atanh_persistence=np.arctanh(rho))

    @property
    def level(self) -> Floats:
        return self._params["level"]

    @property
    def persistence(self) -> Floats:
        # tanh rounds to 1 from about 19, where the stationary law would cease to exist.
        return np.tanh(np.clip(self._params["atanh_persistence"], -17.0, 17.0))

    def size_hint(self, n_regimes: int, given_size: int | None) -> tuple[int, bool]:
        return size_from(n_regimes, self.level, self.persistence)

    def coefficients(self) -> list[Coefficient]:
        role, size, given_size = self.place.role, self.place.size, self.place.given_size
        if size != given_size:
            raise ValueError(f"{role}: Autoregression cannot map {given_size} components to {size}")
        slope = 1 - self.persistence**2
        rho = self.parameter("atanh_persistence").then(self.persistence, lambda bar: bar * slope)
        rho, mu = self.vectors("persistence", rho), self.vectors("level", self.parameter("level"))
        shape = np.broadcast_shapes(rho.values.shape, mu.values.shape)
        rho, mu, identity = rho.broadcast(*shape), mu.broadcast(*shape), np.eye(size)
        matrix = rho.then(rho.values * identity, lambda bar: (bar * identity).sum(-1)[..., None])
        offset = Coefficient(
            (1 - rho.values) * mu.values,
            ((mu, lambda bar: bar * (1 - rho.values)), (rho, lambda bar: -bar * mu.values)),
        )
        return [matrix, offset, super().coefficients()[INPUT_MATRIX]]


@kernel
def sqrt_abs(part: Record, block: Block, out: Floats) -> None:
    _affine(root, part, block, out)


@kernel
def sqrt_abs_vjp(part: Record, block: Block, bar: Floats, adjoints: Adjoints) -> None:
    x = block.given
    roots, block = _features(root, block)
    roots_bar, block = take(given(block, roots), x.shape[0])
    fill(roots_bar, 0.0, block.size)
    _linear_vjp(part, block, bar, Adjoints(adjoints.argument, roots_bar, adjoints.tables))
    for i in range(x.shape[0]):
        for n in range(block.size):
            adjoints.given[i, n] += roots_bar[i, n] * root_slope(x[i, n], roots[i, n])


class SqrtAbs(_Affine):
    """``matrix[k] @ sqrt|x| + offset[k] + input_matrix[k] @ u``, with the shapes of `Linear`."""

    kernels: ClassVar = {"evaluate": sqrt_abs, "evaluate_vjp": sqrt_abs_vjp}


def as_link(name: str, link: Link | ArrayLike) -> Link:
    if isinstance(link, Link):
        return link
    if isinstance(link, type):
        raise TypeError(f"{name} is the class {link.__name__}; call it, as {link.__name__}(...)")
    if callable(link):
        raise TypeError(f"{name} is a plain function; wrap it as smcref.Function(function, ...)")
    return Constant(name, link)
