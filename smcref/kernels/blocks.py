"""Linear algebra over a block of particles, each with its own regime's coefficients.

A table shared by all regimes takes a vectorised loop; one with a matrix a regime takes a gather.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from smcref.arrays import Floats, Indices
from smcref.kernels.compiling import helper, inline, reduction
from smcref.kernels.interface import Block, Table
from smcref.kernels.lanes import add_up, groups, leftovers, load, pick, repeated, store
from smcref.kernels.simd import loops_are_independent, loops_are_long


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
def gather_vector(out: NDArray[Any], source: NDArray[Any], indices: Indices) -> None:
    """out[n] = source[indices[n]]."""
    for n in groups(indices.size):
        store(out, (n,), pick(source, indices, n))
    for n in leftovers(indices.size):
        out[n] = source[indices[n]]


@inline
def gather(out: Floats, source: Floats, indices: Indices) -> None:
    """out[:, n] = source[:, indices[n]]."""
    for i in range(out.shape[0]):
        gather_vector(out[i], source[i], indices)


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
        # Lineages keep to few regimes, so neighbours mostly add to the same entry.
        regime, run = block.regimes[0], 0.0
        for n in range(block.size):
            if block.regimes[n] != regime:
                gradient[0, np.uint64(slot + per_regime * regime)] += run
                regime, run = block.regimes[n], 0.0
            run += bar[n]
        gradient[0, np.uint64(slot + per_regime * regime)] += run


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
