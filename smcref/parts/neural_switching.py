"""The gated switching network of Brady and Li. With e the one-hot regime and r_-1 = 0,

    r_t = sigmoid(W1 r_t-1) * sigmoid(W2 e_t) * r_t-1  +  tanh(W3 e_t) * sigmoid(W4 e_t)
    Q(. | r) = normalise(head(W5 tanh(W6 r)))

and every W has a bias. What depends on e alone is tabulated by regime.
"""

from typing import ClassVar

import numpy as np

from smcref.arrays import Floats, Indices, as_count, check_choice
from smcref.kernels.blocks import (
    accumulate_outer,
    accumulate_vector,
    add_product,
    expand,
    fill,
    total,
)
from smcref.kernels.compiling import helper, inline, kernel
from smcref.kernels.elementary import apply_sigmoid, apply_tanh, exp_of_negative
from smcref.kernels.interface import Adjoints, Block, Record, table, take
from smcref.kernels.lanes import groups, leftovers, load, pad, repeated, store
from smcref.kernels.look_ups import (
    gather,
    gather_vector,
    padded_pairs,
    pairs_by_regime,
    pick,
    scatter_add,
)
from smcref.kernels.simd import loops_are_independent
from smcref.kernels.views import columns_from, reshaped, retyped, transposed
from smcref.parts.base import Switching
from smcref.parts.coefficients import Coefficient, constant
from smcref.parts.neural import MAX_UNITS, random_layer

# A layer's weights are followed by its bias. KEEP is sigmoid(W2 e), and WRITE the last term of r.
GATE, HIDDEN, OUTPUT, KEEP, WRITE, KEEP_AND_WRITE, IS_ABS = 0, 2, 4, 6, 7, 8, 9


@helper
def _layer(part: Record, layer: int, x: Floats, block: Block, out: Floats) -> None:
    expand(out, table(part, layer + 1), block)
    add_product(out, table(part, layer).values, x, block)


@helper
def _layer_vjp(
    part: Record, layer: int, x: Floats, block: Block, bar: Floats, x_bar: Floats, gradient: Floats
) -> None:
    accumulate_outer(gradient, table(part, layer), bar, x, block)
    accumulate_vector(gradient, table(part, layer + 1), bar, block)
    add_product(x_bar, transposed(table(part, layer).values), bar, block)


@inline
def _take_indices(block: Block) -> tuple[Indices, Block]:
    row, block = take(block, 1)
    return retyped(row, (2 * row.size,), np.uint32), block


@helper
def _subset(block: Block, members: Indices, count: int) -> Block:
    """The first `count` members, with the last repeated to fill a whole group of lanes.

    The rest of the scratch goes with them.
    """
    members = members[: pad(members, count)]
    memory, block = take(block, len(block.given))
    regimes, block = _take_indices(block)
    gather(memory, block.given, members)
    gather_vector(regimes, block.regimes, members)
    return Block(members.size, regimes, block.previous, memory, block.row, block.scratch)


@helper
def _distinct(block: Block, keys: Floats) -> tuple[Block, Indices, Indices]:
    """One particle from each run of equal keys, where those are, and each particle's run.

    Resampling leaves siblings side by side, so the layers that read only r run far less often.
    With no keys, each particle is a run.
    """
    runs, block = _take_indices(block)
    firsts, block = _take_indices(block)
    gaps = block.scratch[0]
    for n in groups(block.size - 1):
        gap = repeated(0.0 if len(keys) else 1.0)
        for i in range(len(keys)):
            gap = gap + abs(load(keys, (i, n + np.uint64(1))) - load(keys, (i, n)))
        store(gaps, (n,), gap)
    for n in leftovers(block.size - 1):
        gaps[n] = 1.0  # too few to be worth comparing
    count, firsts[0] = 0, 0
    for n in range(block.size - 1):
        runs[n], firsts[np.uint64(count + 1)] = count, n + 1
        count += gaps[n] != 0.0
    runs[block.size - 1] = count
    return _subset(block, firsts, count + 1), firsts[: count + 1], runs[: block.size]


@helper
def _gate(part: Record, block: Block) -> tuple[Floats, Block]:
    """sigmoid(W1 r)."""
    gate, block = take(block, len(block.given))
    _layer(part, GATE, block.given, block, gate)
    for i in range(len(gate)):
        apply_sigmoid(gate[i, : block.size])
    return gate, block


@helper
def _exponentiate(scores: Floats, top: Floats, size: int) -> None:
    for n in range(size):
        scores[n] = exp_of_negative(scores[n] - top[n])
    loops_are_independent()


@inline
def _is_abs(part: Record) -> bool:
    return bool(table(part, IS_ABS).values[0, 0, 0])


@helper
def _head(part: Record, block: Block) -> tuple[Floats, Floats, Floats, Block]:
    """Return h = tanh(W6 r); z, which is W5 h or its exponential; and 1 / sum |z|."""
    hidden, block = take(block, len(block.given))
    z, block = take(block, part.size)
    rows, block = take(block, 1)
    scale, size = rows[0], block.size
    _layer(part, HIDDEN, block.given, block, hidden)
    for i in range(len(hidden)):
        apply_tanh(hidden[i, :size])
    _layer(part, OUTPUT, hidden, block, z)
    if not _is_abs(part):
        fill(rows, -np.inf, size)
        for j in range(part.size):
            for n in range(size):
                scale[n] = z[j, n] if z[j, n] > scale[n] else scale[n]
        for j in range(part.size):
            _exponentiate(z[j], scale, size)
    fill(rows, 0.0, size)
    for j in range(part.size):
        for n in range(size):
            scale[n] += abs(z[j, n])
    for n in range(size):
        scale[n] = 1.0 / scale[n]
    return hidden, z, scale, block


@kernel
def probabilities(part: Record, block: Block, unused: Floats, out: Floats) -> None:
    few, _, runs = _distinct(block, block.given)
    _, z, scale, few = _head(part, few)
    for j in range(part.size):
        for m in range(few.size):
            z[j, m] = abs(z[j, m]) * scale[m]
    if not total(scale, few.size) < np.inf:
        raise FloatingPointError("its outputs are all zero, or not finite")
    gather(out, z, runs)


@kernel
def log_probability_vjp(
    part: Record, block: Block, families: Floats, bar: Floats, adjoints: Adjoints
) -> None:
    # d log Q(k) / d (W5 h)_j is [j = k] - Q(j) for softmax, and [j = k] / z_k - sign(z_j) / sum |z|
    # for abs. Siblings' cotangents are summed there, and go through the layers as one.
    few, firsts, runs = _distinct(block, families)
    hidden, z, scale, few = _head(part, few)
    bars, few = take(few, 1 + part.size + 2 * len(hidden))
    fill(bars, 0.0, few.size)
    family_bar, z_bar = bars[0], bars[1 : 1 + part.size]
    hidden_bar, memory_bar = bars[1 + part.size : -len(hidden)], bars[-len(hidden) :]
    is_abs = _is_abs(part)
    for n in range(block.size):
        z_bar[block.regimes[n], runs[n]] += bar[0, n]
    for j in range(part.size):
        for m in range(few.size):
            family_bar[m] += z_bar[j, m]
    for j in range(part.size):
        for m in range(few.size):
            own = z_bar[j, m] / (z[j, m] if is_abs & (z_bar[j, m] != 0.0) else 1.0)
            z_bar[j, m] = own - family_bar[m] * (np.sign(z[j, m]) if is_abs else z[j, m]) * scale[m]

    _layer_vjp(part, OUTPUT, hidden, few, z_bar, hidden_bar, adjoints.tables)
    for i in range(len(hidden)):
        for m in range(few.size):
            hidden_bar[i, m] *= 1.0 - hidden[i, m] * hidden[i, m]
    _layer_vjp(part, HIDDEN, few.given, few, hidden_bar, memory_bar, adjoints.tables)
    scatter_add(adjoints.given, memory_bar, firsts)


@kernel
def update(part: Record, block: Block, unused: Floats, out: Floats) -> None:
    few, _, runs = _distinct(block, block.given)
    gated, few = _gate(part, few)
    for i in range(len(gated)):
        pairs = table(part, KEEP_AND_WRITE).values[i]
        pairs = reshaped(pairs, (len(pairs), 2))
        for m in range(few.size):
            gated[i, m] *= few.given[i, m]
        for n in groups(block.size):
            keep, write = pairs_by_regime(pairs, block.regimes, n)
            store(out, (i, n), pick(gated[i], runs, n) * keep + write)
        for n in leftovers(block.size):
            k = block.regimes[n]
            out[i, n] = gated[i, runs[n]] * pairs[k, 0] + pairs[k, 1]


@inline
def _reached(bar: Floats, block: Block, everyone: bool) -> tuple[Block, Indices]:
    """The particles whose cotangent is not zero: after a resampling, those with offspring."""
    members, block = _take_indices(block)
    sizes, count = block.scratch[0], 0
    fill(block.scratch[:1], 1.0 * everyone, block.size)
    for i in range(len(block.given)):
        for n in range(block.size):
            sizes[n] += abs(bar[i, n])
    for n in range(block.size):
        members[np.uint64(count)] = n
        count += sizes[n] != 0.0
    return _subset(block, members, count), members[:count]


@kernel
def update_vjp(part: Record, block: Block, unused: Floats, bar: Floats, adjoints: Adjoints) -> None:
    # r' = g keep r + write, so bar goes to write, bar g r to keep, bar g keep to r, and
    # bar keep r g (1 - g) to W1 r.
    gradient, n_rows = adjoints.tables, len(block.given)
    few, members = _reached(bar, block, len(gradient) > 1)
    if not few.size:  # as at the last step; a block must hold a particle
        return
    few_bar, few = take(few, n_rows)
    memory_bar, few = take(few, n_rows)
    gate, few = _gate(part, few)
    gather(few_bar, bar, members)
    fill(columns_from(few_bar, members.size), 0.0, few.size - members.size)
    accumulate_vector(gradient, table(part, WRITE), few_bar, few)
    expand(memory_bar, table(part, KEEP), few)
    for i in range(n_rows):
        for m in range(few.size):
            memory_bar[i, m] *= few_bar[i, m] * gate[i, m]
        for m in range(few.size):
            few_bar[i, m] *= gate[i, m] * few.given[i, m]
        for m in range(few.size):
            gate[i, m] = memory_bar[i, m] * few.given[i, m] * (1.0 - gate[i, m])
    accumulate_vector(gradient, table(part, KEEP), few_bar, few)
    _layer_vjp(part, GATE, few.given, few, gate, memory_bar, gradient)
    scatter_add(adjoints.given, memory_bar, members)


class GatedSwitching(Switching):
    """A recurrent network that learns how the next regime depends on all earlier ones.

    It starts with random weights. The parameters are ``<layer>_weights``, (outputs, inputs), and
    ``<layer>_bias``, for the layers that docs/learning.md calls W1 to W6: ``memory_gate``,
    ``regime_gate``, ``candidate``, ``input_gate``, ``output`` and ``hidden``.

    Parameters
    ----------
    n_regimes : int
    memory_size : int, optional
        The length of r, and the width of the hidden layer; by default `n_regimes`.
    head : {"softmax", "abs"}
        How outputs become probabilities. "abs" is the paper's, and trains less well.
    """

    kernels: ClassVar = {
        "probabilities": probabilities,
        "log_probability_vjp": log_probability_vjp,
        "update": update,
        "update_vjp": update_vjp,
    }
    shown = ("n_regimes", "memory_size", "head")

    def __init__(
        self,
        n_regimes: int,
        memory_size: int | None = None,
        *,
        head: str = "softmax",
        seed: int | np.random.Generator | None = 0,
    ) -> None:
        check_choice("head", head, ("softmax", "abs"))
        self.n_regimes = count = as_count("n_regimes", n_regimes, 1, MAX_UNITS)
        size = count if memory_size is None else as_count("memory_size", memory_size, 1, MAX_UNITS)
        self.memory_size, self.head, self.initial_memory = size, head, np.zeros(size)
        shapes = {
            "memory_gate": (size, size),
            "regime_gate": (size, count),
            "candidate": (size, count),
            "input_gate": (size, count),
            "output": (count, size),
            "hidden": (size, size),
        }
        rng, params = np.random.default_rng(seed), {}
        for name, shape in shapes.items():
            params[f"{name}_weights"], params[f"{name}_bias"] = random_layer(rng, *shape)
        super().__init__(**params)

    @property
    def memory_has_gradient(self) -> bool:
        return True

    def _by_regime(self, layer: str, squash: bool) -> Coefficient:
        """tanh(W e + b) for each one-hot e, or with `squash` its sigmoid; (K, dr, 1)."""
        weights, bias = self.parameter(f"{layer}_weights"), self.parameter(f"{layer}_bias")
        z = weights.values.T + bias.values
        values = np.exp(-np.logaddexp(0, -z)) if squash else np.tanh(z)
        slope = values * (1 - values) if squash else 1 - values**2
        parents = (weights, lambda bar: (bar * slope).mT), (bias, lambda bar: (bar * slope).sum(1))
        return Coefficient(values, parents).reshape(*z.shape, 1)

    def coefficients(self) -> list[Coefficient]:
        tables = []
        for layer in ("memory_gate", "hidden", "output"):
            weights, bias = self.parameter(f"{layer}_weights"), self.parameter(f"{layer}_bias")
            tables += [weights.reshape(1, *weights.values.shape), bias.reshape(1, -1, 1)]
        value, gate = self._by_regime("candidate", False), self._by_regime("input_gate", True)
        write = Coefficient(
            value.values * gate.values,
            ((value, lambda bar: bar * gate.values), (gate, lambda bar: bar * value.values)),
        )
        is_abs = constant(np.full((1, 1, 1), float(self.head == "abs")))
        keep = self._by_regime("regime_gate", True)
        both = np.concatenate([keep.values, write.values], axis=2).swapaxes(0, 1)
        return [*tables, keep, write, constant(padded_pairs(both)), is_abs]

    def scratch_rows(self) -> int:
        return super().scratch_rows() + 4 * self.memory_size
