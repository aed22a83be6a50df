"""Linear algebra over a block of particles, each with its own regime's coefficients.

A table shared by all regimes takes a vectorised loop; one with a matrix a regime takes a gather.
"""

import numpy as np

from smcref.arrays import Floats, Indices
from smcref.kernels.compiling import helper, inline, reduction
from smcref.kernels.interface import Block, Table
from smcref.kernels.lanes import (
    HAS_AVX512,
    WIDTH,
    add_up,
    add_where,
    groups,
    leftovers,
    load,
    repeated,
    store,
)
from smcref.kernels.look_ups import gather_vector
from smcref.kernels.simd import loops_are_independent, loops_are_long, never_inline
from smcref.kernels.views import on_stack, reshaped

# The numbers of regimes whose sums fit in registers, and on the stack.
_FEW, _MANY = 8 if HAS_AVX512 else 4, 256
_FEW_SUMS, _MANY_SUMS = _FEW * WIDTH, _MANY * WIDTH


@inline
def fill(out: Floats, value: float, size: int) -> None:
    for i in range(out.shape[0]):
        for n in range(size):
            out[i, n] = value


@inline
def copy(out: Floats, source: Floats, size: int) -> None:
    for i in range(out.shape[0]):
        for n in range(size):
            out[i, n] = source[i, n]


@inline
def broadcast(out: Floats, vector: Floats, size: int) -> None:
    """out[:, n] = vector."""
    for i in range(out.shape[0]):
        fill(out[i : i + 1], vector[i], size)


@inline
def entry(table: Table, block: Block, n: int, i: int) -> float:
    """Component i of particle n's vector in a table."""
    values = table.values
    return float(values[block.regimes[n], i, 0] if len(values) > 1 else values[0, i, 0])


@inline
def is_missing(value: Floats, component: int) -> bool:
    """Whether a component is missing. It is so for a whole block or for none of it."""
    return bool(np.isnan(value[component, 0]))


@reduction
def dot(left: Floats, right: Floats, size: int) -> float:
    total = 0.0
    for n in range(size):
        total += left[n] * right[n]
    loops_are_long()
    return total


@reduction
def total(values: Floats, size: int) -> float:
    result = 0.0
    for n in range(size):
        result += values[n]
    loops_are_long()
    return result


@helper
def add_by_regime(totals: Floats, values: Floats, regimes: Indices) -> None:
    """totals[k_n] += values[n]. Neighbours add to separate sums, so none waits on another."""
    never_inline()
    in_lanes = values.size >= WIDTH * len(totals) // 2 and len(totals) <= _MANY
    if in_lanes and len(totals) <= _FEW:
        sums = reshaped(on_stack(_FEW_SUMS), (_FEW, WIDTH))
        fill(sums, 0.0, WIDTH)
        for n in groups(values.size):
            some, labels = load(values, (n,)), load(regimes, (n,))
            for k in range(_FEW):
                store(sums, (k, 0), add_where(load(sums, (k, 0)), some, labels, k))
        for k in range(_FEW):
            if k < len(totals):
                totals[k] += add_up(load(sums, (k, 0)))
    elif in_lanes:
        sums = reshaped(on_stack(_MANY_SUMS), (len(totals), WIDTH))
        fill(sums, 0.0, WIDTH)
        for n in groups(values.size):
            for i in range(WIDTH):
                sums[regimes[n + np.uint64(i)], i] += values[n + np.uint64(i)]
        for k in range(len(totals)):
            totals[k] += add_up(load(sums, (k, 0)))
    for n in range(np.uint64(values.size & -WIDTH if in_lanes else 0), np.uint64(values.size)):
        totals[regimes[n]] += values[n]


@inline
def expand(out: Floats, vector: Table, block: Block) -> None:
    """out[:, n] = vector[k_n]."""
    values, regimes = vector.values, block.regimes
    for i in range(values.shape[1]):
        if values.shape[0] == 1:
            fill(out[i : i + 1], values[0, i, 0], block.size)
        else:
            gather_vector(out[i], values[:, i, 0], regimes[: block.size])


@helper
def _add_four_rows(out: Floats, matrix: Floats, x: Floats, size: int) -> None:
    """out += matrix @ x for four rows, whose sums stay in registers."""
    begin, end = matrix.shape[1], 0  # of the columns that are not all zero
    for j in range(matrix.shape[1]):
        if matrix[0, j] or matrix[1, j] or matrix[2, j] or matrix[3, j]:
            begin, end = min(begin, j), j + 1
    for n in groups(size):
        a, b, c, d = load(out, (0, n)), load(out, (1, n)), load(out, (2, n)), load(out, (3, n))
        for j in range(np.uint64(begin), np.uint64(end)):
            v = load(x, (j, n))
            a, b = a + matrix[0, j] * v, b + matrix[1, j] * v
            c, d = c + matrix[2, j] * v, d + matrix[3, j] * v
        for i, sums in enumerate((a, b, c, d)):
            store(out, (i, n), sums)
    for n in leftovers(size):
        for j in range(np.uint64(begin), np.uint64(end)):
            for i in range(4):
                out[i, n] += matrix[i, j] * x[j, n]


@helper
def _add_four_columns(out: Floats, rows: Floats, x: Floats, regimes: Indices) -> None:
    """out[n] += rows[k_n] @ x[:, n] for four columns, in one pass over `out`."""
    for n in range(regimes.size):
        k = regimes[n]
        low = rows[k, 0] * x[0, n] + rows[k, 1] * x[1, n]
        out[n] += low + rows[k, 2] * x[2, n] + rows[k, 3] * x[3, n]
    loops_are_independent()


@inline
def _add_column(out: Floats, by_regime: Floats, x: Floats, block: Block) -> None:
    """out[n] += by_regime[k_n] x[n]."""
    if by_regime.size > 1:
        for n in range(block.size):
            out[n] += by_regime[block.regimes[n]] * x[n]
    elif by_regime[0] != 0.0:
        shared = by_regime[0]
        for n in range(block.size):
            out[n] += shared * x[n]
    loops_are_independent()


@inline
def add_product(out: Floats, matrices: Floats, x: Floats, block: Block) -> None:
    """out[:, n] += matrices[k_n] @ x[:, n]."""
    count, rows, columns = matrices.shape
    rows_done, columns_done = (rows // 4 * 4, 0) if count == 1 else (0, columns // 4 * 4)
    for i in range(0, rows_done, 4):
        _add_four_rows(out[i:], matrices[0, i:], x, block.size)
    for i in range(rows_done, rows):
        for j in range(0, columns_done, 4):
            _add_four_columns(out[i], matrices[:, i, j:], x[j:], block.regimes[: block.size])
        for j in range(columns_done, columns):
            _add_column(out[i], matrices[:, i, j], x[j], block)


@inline
def accumulate(gradient: Floats, table: Table, position: int, bar: Floats, block: Block) -> None:
    """Add bar[n] to the gradient of one entry of the matrix that particle n used."""
    if table.slot < 0 or block.size == 0:
        return
    count, rows, columns = table.values.shape
    slot = table.slot + position
    per_regime = rows * columns if count > 1 else 0
    if len(gradient) > 1:
        for n in range(block.size):
            gradient[n, np.uint64(slot + per_regime * block.regimes[n])] += bar[n]
    elif count == 1:
        gradient[0, slot] += total(bar, block.size)
    else:
        entries = gradient[0, slot : slot + count * per_regime : per_regime]
        add_by_regime(entries, bar[: block.size], block.regimes)


@inline
def accumulate_vector(gradient: Floats, vector: Table, bar: Floats, block: Block) -> None:
    """The adjoint of `expand`."""
    count, rows = vector.values.shape[:2]
    if count == 1 or rows < 4 or len(gradient) > 1:
        for i in range(rows):
            accumulate(gradient, vector, i, bar[i], block)
    elif vector.slot >= 0:  # with this many rows, no addition waits on the last particle's
        for n in range(block.size):
            entries = gradient[0, vector.slot + rows * block.regimes[n] :]
            for i in range(rows):
                entries[i] += bar[i, n]


@helper
def _add_four_dots(out: Floats, left: Floats, right: Floats, size: int) -> None:
    """out[j] += left . right[j], for four rows."""
    a = b = c = d = repeated(0.0)
    for n in groups(size):
        v = load(left, (n,))
        a, b = a + v * load(right, (0, n)), b + v * load(right, (1, n))
        c, d = c + v * load(right, (2, n)), d + v * load(right, (3, n))
    for j, sums in enumerate((a, b, c, d)):
        out[j] += add_up(sums)
    for n in leftovers(size):
        for j in range(4):
            out[j] += left[n] * right[j, n]


@inline
def accumulate_outer(gradient: Floats, matrix: Table, bar: Floats, x: Floats, block: Block) -> None:
    """The adjoint of `add_product` in its matrix: add bar[:, n] x[:, n]'. Uses a row of scratch."""
    if matrix.slot < 0:
        return
    count, rows, columns = matrix.values.shape
    product, done = block.scratch[0], columns // 4 * 4 if count == len(gradient) == 1 else 0
    for i in range(rows):
        for j in range(0, done, 4):
            _add_four_dots(gradient[0, matrix.slot + i * columns + j :], bar[i], x[j:], block.size)
        for j in range(done, columns):
            for n in range(block.size):
                product[n] = bar[i, n] * x[j, n]
            accumulate(gradient, matrix, i * columns + j, product, block)
