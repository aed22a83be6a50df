"""A link that is a small neural network in each regime."""

from typing import ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike

from smcref.arrays import Floats, as_count, as_floats, read_only
from smcref.kernels.compiling import inline, kernel
from smcref.kernels.elementary import apply_tanh
from smcref.kernels.interface import Adjoints, Block, Record, Table, table, take
from smcref.kernels.lanes import WIDTH, Lanes, add_up, load, repeated, store
from smcref.kernels.views import reshaped
from smcref.parts.coefficients import Coefficient
from smcref.parts.links import _Affine, linear, linear_vjp

# After the tables of the linear term. Hidden units run along the last axis, padded to a multiple
# of WIDTH, so that a particle reads its regime's weights as whole vectors.
HIDDEN_WEIGHTS, HIDDEN_BIAS, OUTPUT_WEIGHTS = range(3, 6)
MAX_UNITS = 1024


@inline
def _network(values: Floats, block: Block, n: int) -> int:
    return np.int64(block.regimes[n]) if len(values) > 1 else 0  # type: ignore[return-value]


@inline
def _hidden(part: Record, block: Block, first: int, out: Floats) -> None:
    """out[n] = tanh(W x + c), for the WIDTH units from `first`."""
    weights, bias = table(part, HIDDEN_WEIGHTS).values, table(part, HIDDEN_BIAS).values
    for i in range(len(block.given)):
        for n in range(block.size):
            k = _network(weights, block, n)
            before = load(out, (n, 0)) if i else load(bias, (k, 0, first))
            store(out, (n, 0), before + load(weights, (k, i, first)) * block.given[i, n])
    apply_tanh(reshaped(out, (out.size,)))


@inline
def _take_units(block: Block) -> tuple[Floats, Block]:
    rows, block = take(block, WIDTH)
    return reshaped(rows, (block.size, WIDTH)), block


@inline
def _add(gradient: Floats, weights: Table, k: int, row: int, first: int, bar: Lanes) -> None:
    """Add to the gradient of ``weights[k, row, first : first + WIDTH]``."""
    if weights.slot >= 0:
        _, rows, columns = weights.values.shape
        index = (weights.slot + (k * rows + row) * columns + first,)
        store(gradient, index, load(gradient, index) + bar)


@kernel
def evaluate(part: Record, block: Block, out: Floats) -> None:
    linear(part, block, out)
    hidden, block = _take_units(block)
    weights = table(part, OUTPUT_WEIGHTS).values
    for first in range(0, weights.shape[2], WIDTH):
        _hidden(part, block, first, hidden)
        for j in range(part.size):
            for n in range(block.size):
                k = _network(weights, block, n)
                out[j, n] += add_up(load(weights, (k, j, first)) * load(hidden, (n, 0)))


@inline
def _pull_back(
    part: Record, block: Block, sizes: tuple[int, int], bar: Floats, adjoints: Adjoints
) -> None:
    # With h = tanh(W x + c) and d = (1 - h^2) V' bar: bar h' goes to V, d to c, d x' to W and
    # W' d to x.
    hidden, block = _take_units(block)
    inner, bias = table(part, HIDDEN_WEIGHTS), table(part, HIDDEN_BIAS)
    outer, (n_inputs, n_outputs) = table(part, OUTPUT_WEIGHTS), sizes
    for first in range(0, outer.values.shape[2], WIDTH):
        _hidden(part, block, first, hidden)
        for n in range(block.size):
            h, k, delta = load(hidden, (n, 0)), _network(outer.values, block, n), repeated(0.0)
            gradient = adjoints.tables[n if len(adjoints.tables) > 1 else 0]
            for j in range(n_outputs):
                _add(gradient, outer, k, j, first, h * bar[j, n])
                delta = delta + load(outer.values, (k, j, first)) * bar[j, n]
            delta = delta * (1.0 - h * h)
            _add(gradient, bias, k, 0, first, delta)
            for i in range(n_inputs):
                _add(gradient, inner, k, i, first, delta * block.given[i, n])
                adjoints.given[i, n] += add_up(load(inner.values, (k, i, first)) * delta)


@kernel
def evaluate_vjp(part: Record, block: Block, bar: Floats, adjoints: Adjoints) -> None:
    linear_vjp(part, block, bar, adjoints)
    if len(block.given) == part.size == 1:  # a copy for constant sizes has no inner loops
        _pull_back(part, block, (1, 1), bar, adjoints)
    else:
        _pull_back(part, block, (len(block.given), part.size), bar, adjoints)


def random_layer(rng: np.random.Generator, *shape: int) -> tuple[Floats, Floats]:
    """Weights (..., outputs, inputs) and biases, uniform within 1 / sqrt(inputs) of zero."""
    bound = shape[-1] ** -0.5
    return rng.uniform(-bound, bound, shape), rng.uniform(-bound, bound, shape[:-1])


def _padded(source: Coefficient) -> Coefficient:
    n_units = source.values.shape[2]
    values = np.zeros((*source.values.shape[:2], n_units + -n_units % WIDTH))
    values[..., :n_units] = source.values
    return source.then(values, lambda bar: bar[..., :n_units])


class Neural(_Affine):
    """``output_weights[k] @ tanh(hidden_weights[k] @ x + hidden_bias[k])``, plus a `Linear` term.

    `Neural.random` makes an untrained one.

    Parameters
    ----------
    hidden_weights : (K, H, dx)
    hidden_bias : (K, H)
    output_weights : (K, size, H)
        K may be 1 in all three, for a network that the regimes share.
    matrix, offset, input_matrix : optional
        As for `Linear`. With a matrix the link extrapolates along a line, and not a constant.
    """

    kernels: ClassVar = {"evaluate": evaluate, "evaluate_vjp": evaluate_vjp}
    shown = ("hidden_weights", "hidden_bias", "output_weights", *_Affine.shown)
    hidden_weights = property(lambda self: self._params["hidden_weights"])
    hidden_bias = property(lambda self: self._params["hidden_bias"])
    output_weights = property(lambda self: self._params["output_weights"])

    def __init__(
        self,
        hidden_weights: ArrayLike,
        hidden_bias: ArrayLike,
        output_weights: ArrayLike,
        matrix: ArrayLike | None = None,
        offset: ArrayLike | None = None,
        input_matrix: ArrayLike | None = None,
    ) -> None:
        super().__init__(matrix, offset, input_matrix)
        layers = hidden_weights, hidden_bias, output_weights
        for name, values in zip(self.shown, layers, strict=False):
            self._params[name] = read_only(as_floats(name, values))
        inner, bias, outer = shapes = [self._params[name].shape for name in self.shown[:3]]
        if len(inner) != 3 or len(outer) != 3 or not inner[:2] == bias == outer[::2]:
            raise ValueError(
                "hidden_weights, hidden_bias and output_weights must have shapes (K, H, dx), "
                f"(K, H) and (K, size, H); got {', '.join(map(str, shapes))}"
            )
        as_count("the number of hidden units", bias[1], 1, MAX_UNITS)

    @classmethod
    def random(
        cls,
        n_regimes: int,
        state_size: int = 1,
        size: int = 1,
        *,
        n_hidden: int = 8,
        linear_term: bool = True,
        seed: int | np.random.Generator | None = 0,
    ) -> Self:
        """A network for each regime, from `state_size` numbers to `size`, with random weights."""
        count, size = as_count("n_regimes", n_regimes), as_count("size", size)
        state_size, rng = as_count("state_size", state_size), np.random.default_rng(seed)
        n_hidden = as_count("n_hidden", n_hidden, 1, MAX_UNITS)
        hidden = random_layer(rng, count, n_hidden, state_size)
        output_weights, offset = random_layer(rng, count, size, n_hidden)
        matrix = np.zeros((count, size, state_size)) if linear_term else None
        return cls(*hidden, output_weights, matrix, offset)

    def size_hint(self, n_regimes: int, given_size: int | None) -> tuple[int, bool]:
        return self.output_weights.shape[1], True

    def coefficients(self) -> list[Coefficient]:
        place, (count, n_units, width) = self.place, self.hidden_weights.shape
        size = self.output_weights.shape[1]
        if place.given_size == 0:
            raise ValueError(f"{place.role}: there is no state here for Neural to read")
        if count not in (1, place.n_regimes) or (width, size) != (place.given_size, place.size):
            raise ValueError(
                f"{place.role}: Neural has {count} network(s) from {width} to {size} number(s), "
                f"but the model needs {place.n_regimes} or 1, from {place.given_size} to "
                f"{place.size}"
            )
        weights = self.parameter("hidden_weights")
        layers = (
            weights.then(weights.values.mT, lambda bar: bar.mT),
            self.parameter("hidden_bias").reshape(count, 1, n_units),
            self.parameter("output_weights"),
        )
        return [*super().coefficients(), *map(_padded, layers)]

    def scratch_rows(self) -> int:
        return super().scratch_rows() + WIDTH
