"""Matrix products for the Kalman filter, without allocation.

Every path adds an entry's terms in the same order, and so rounds in the same way.
"""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.np.arrayobj import make_array

from smcref.arrays import Floats
from smcref.exact.kalman_precision import by_precision, rounded
from smcref.kernels.blocks import dot
from smcref.kernels.compiling import helper, inline, intrinsic

_HALVED = 32  # from this size on, mirroring half of a symmetric product beats computing it
_SPARSE = 8  # below one entry in this many, skipping zeros beats tiles


@inline
def add_matmul(
    out: Floats, scale: float, left: Floats, right: Floats, flip: bool, symmetric: bool = False
) -> None:
    """out += scale left right, with `left` transposed if `flip`.

    `symmetric` promises that both `out` and the product are.
    """
    by_precision(out, _add_floats, _add_wide)(out, scale, left, right, flip, symmetric)


@inline
def inner(left: Floats, right: Floats) -> float:
    """The dot product of two vectors."""
    total: float = by_precision(left, dot, _dot_wide)(left, right, left.size)
    return total


@helper
def _dot_wide(left: Floats, right: Floats, size: int) -> float:
    """`dot` would reorder the sums that keep the later limbs."""
    total = 0.0
    for i in range(size):
        total += left[i] * right[i]
    return total


@helper
def _add_wide(
    out: Floats, scale: float, left: Floats, right: Floats, flip: bool, symmetric: bool
) -> None:
    _add_skipping_zeros(out, scale, left, right, flip)


@inline
def _add_floats(
    out: Floats, scale: float, left: Floats, right: Floats, flip: bool, symmetric: bool
) -> None:
    n_columns = out.shape[1]
    # In the smallest models a loop costs more than its arithmetic, and a constant width spares one.
    if n_columns == 1:
        _add_thin(1, out, scale, left, right, flip)
    elif n_columns == 2:
        _add_thin(2, out, scale, left, right, flip)
    elif n_columns == 3:
        _add_thin(3, out, scale, left, right, flip)
    elif n_columns < 8:
        _add_columns_from(0, out, scale, left, right, flip)
    else:
        _add_large(out, scale, left, right, flip, symmetric)


@inline
def _add_thin(
    width: int, out: Floats, scale: float, left: Floats, right: Floats, flip: bool
) -> None:
    for i in range(out.shape[0]):
        for j in range(width):
            total = out[i, j]
            for m in range(right.shape[0]):
                total += scale * (left[m, i] if flip else left[i, m]) * right[m, j]
            out[i, j] = total


@helper
def _add_large(
    out: Floats, scale: float, left: Floats, right: Floats, flip: bool, symmetric: bool
) -> None:
    n_rows, n_columns = out.shape
    if n_columns >= 16 and not _is_dense(left):
        _add_skipping_zeros(out, scale, left, right, flip)
        return
    halved, j = symmetric and n_rows >= _HALVED, 0
    while n_columns - j > 4:
        for i in range(j if halved else 0, n_rows, 5):
            if scale == 1.0:  # a constant sign costs no multiplication
                _add_5_by_8(out, 1.0, left, right, flip, (i, j))
            elif scale == -1.0:
                _add_5_by_8(out, -1.0, left, right, flip, (i, j))
            else:
                _add_5_by_8(out, scale, left, right, flip, (i, j))
        j += 8
    _add_columns_from(j, out, scale, left, right, flip)
    for i in range(n_rows if halved else 0):
        for j in range(i):
            out[j, i] = out[i, j]


@inline
def _add_columns_from(
    first: int, out: Floats, scale: float, left: Floats, right: Floats, flip: bool
) -> None:
    for j in range(first, out.shape[1], 4):
        for i in range(0, out.shape[0], 4):
            _add_4_by_4(out, scale, left, right, flip, (i, j))


@inline
def _add_skipping_zeros(out: Floats, scale: float, left: Floats, right: Floats, flip: bool) -> None:
    for i in range(out.shape[0]):
        for m in range(right.shape[0]):
            factor = scale * (left[m, i] if flip else left[i, m])
            if rounded(factor) != 0.0:
                for j in range(out.shape[1]):
                    out[i, j] += factor * right[m, j]


@helper
def _is_dense(matrix: Floats) -> bool:
    count = 0
    for i in range(matrix.shape[0]):
        for j in range(matrix.shape[1]):
            count += matrix[i, j] != 0.0
        if _SPARSE * count > matrix.size:
            return True
    return False


def _tile(height: int, width: int) -> Any:
    """`add_matmul` for the tile of `out` at `corner`, with its sums kept in registers.

    Numba vectorises only loops, so this is written in LLVM. A tile that overhangs repeats the last
    row, and slides back over columns that it then leaves as they were.
    """
    vector, lanes = ir.VectorType(ir.DoubleType(), width), ir.VectorType(ir.IntType(32), width)
    index, fused = cgutils.intp_t, ["contract"]

    def generate(context: Any, b: Any, signature: Any, args: Any) -> Any:
        def lesser(one: Any, other: Any) -> Any:
            return b.select(b.icmp_signed("<", one, other), one, other)

        def spread(value: Any, kind: Any) -> Any:
            single = b.insert_element(kind(None), value, index(0))
            return b.shuffle_vector(single, single, lanes(None))

        def row(matrix: Any, i: Any) -> Any:
            start = b.gep(matrix.data, [b.add(b.mul(i, n_columns), first)])
            return b.bitcast(start, vector.as_pointer())

        out, left, right = (make_array(signature.args[n])(context, b, args[n]) for n in (0, 2, 3))
        scale, flip, (top, column) = args[1], args[4], cgutils.unpack_tuple(b, args[5])
        length = b.extract_value(left.shape, 1)
        down, along = b.select(flip, index(1), length), b.select(flip, length, index(1))
        n_rows, n_columns = cgutils.unpack_tuple(b, out.shape)
        first = lesser(column, b.sub(n_columns, index(width)))
        rows = [lesser(b.add(top, index(n)), b.sub(n_rows, index(1))) for n in range(height)]
        sums = [cgutils.alloca_once_value(b, b.load(row(out, i), align=8)) for i in rows]
        with cgutils.for_range(b, b.extract_value(right.shape, 0)) as loop:
            terms = b.gep(left.data, [b.mul(loop.index, along)])
            values = b.load(row(right, loop.index), align=8)
            for i, total in zip(rows, sums, strict=True):
                factor = b.fmul(scale, b.load(b.gep(terms, [b.mul(i, down)])))
                term = b.fmul(spread(factor, vector), values, flags=fused)
                b.store(b.fadd(b.load(total), term, flags=fused), total)
        overlap = spread(b.trunc(b.sub(column, first), lanes.element), lanes)
        is_new = b.icmp_signed(">=", lanes(list(range(width))), overlap)
        for i, total in zip(rows, sums, strict=True):
            old = b.load(row(out, i), align=8)
            b.store(b.select(is_new, b.load(total), old), row(out, i), align=8)
        return context.get_dummy_value()

    @intrinsic
    def add_tile(
        _: Any, out: Any, scale: Any, left: Any, right: Any, flip: Any, corner: Any
    ) -> Any:
        pair = types.UniTuple(types.intp, 2)
        signature = types.void(out, types.float64, left, right, types.boolean, pair)
        return (signature, generate) if out.layout == left.layout == right.layout == "C" else None

    return add_tile


_add_4_by_4 = _tile(4, 4)
_add_5_by_8 = _tile(5, 8)  # its sums take 10 of AVX2's 16 registers
