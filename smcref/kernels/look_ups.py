"""``values[indices]``, a group of lanes at a time. Left to itself, LLVM gathers badly."""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numpy.typing import NDArray

from smcref.arrays import Floats, Indices
from smcref.kernels.compiling import inline, intrinsic
from smcref.kernels.lanes import (
    HAS_AVX512,
    INT,
    WIDTH,
    Lanes,
    LanesType,
    address,
    groups,
    leftovers,
    load,
    shuffle,
    store,
)
from smcref.kernels.views import reshaped


@intrinsic
def pick(typing_context: Any, values: Any, indices: Any, first: Any) -> Any:
    """``values[indices[first : first + WIDTH]]``, for contiguous uint32 indices."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        lanes, word = context.get_value_type(signature.return_type)(None), ir.IntType(64)
        for i in range(0, WIDTH, 2):  # loads are the bottleneck, so two indices come in one
            place = address(context, builder, indices, args[1], [builder.add(args[2], word(i))])
            both = builder.load(builder.bitcast(place, word.as_pointer()), align=1)
            halves = builder.and_(both, word(2**32 - 1)), builder.lshr(both, word(32))
            for j, position in enumerate(halves):
                value = builder.load(address(context, builder, values, args[0], [position]))
                lanes = builder.insert_element(lanes, value, INT(i + j))
        return lanes

    signature = LanesType(values.dtype)(values, indices, types.intp)
    return (signature, generate) if (indices.dtype, indices.layout) == (types.uint32, "C") else None


@intrinsic
def pick_pairs(typing_context: Any, pairs: Any, indices: Any, first: Any, mask: Any) -> Any:
    """Two picks for the price of one, at each j in ``indices[first : first + WIDTH] & mask``.

    They are ``pairs[j, 0]`` and ``pairs[j, 1]``; for a vector, ``pairs[j]`` and ``pairs[j + 1]``.
    """

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        pair, rows = ir.VectorType(ir.DoubleType(), 2), []
        for i in range(WIDTH):
            place = [builder.add(args[2], args[2].type(i))]
            position = builder.load(address(context, builder, indices, args[1], place))
            position = context.cast(builder, position, indices.dtype, types.uint64)
            index = [builder.and_(position, args[3]), position.type(0)][: pairs.ndim]
            row = address(context, builder, pairs, args[0], index)
            rows.append(builder.load(builder.bitcast(row, pair.as_pointer()), align=8))
        while len(rows) > 1:
            both = range(2 * rows[0].type.count)
            rows = [shuffle(builder, rows[i], rows[i + 1], both) for i in range(0, len(rows), 2)]
        columns = [shuffle(builder, rows[0], rows[0], range(i, 2 * WIDTH, 2)) for i in range(2)]
        return context.make_tuple(builder, signature.return_type, columns)

    columns = types.UniTuple(LanesType(types.float64), 2)
    return columns(pairs, indices, types.intp, types.int64), generate


@intrinsic
def _permute(typing_context: Any, low: Any, high: Any, offsets: Any) -> Any:
    """Choose among two groups of floats laid end to end. It needs AVX-512."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        places = builder.zext(args[2], ir.VectorType(ir.IntType(64), WIDTH))
        kind = ir.FunctionType(args[0].type, [args[0].type, places.type, args[0].type])
        name = "llvm.x86.avx512.vpermi2var.pd.512"
        function = cgutils.get_or_insert_function(builder.module, kind, name)
        return builder.call(function, [args[0], places, args[1]])

    return low(low, high, LanesType(types.uint32)), generate


def padded_pairs(pairs: Floats) -> Floats:
    """A stack of (K, 2) tables, lengthened for `pairs_by_regime`."""
    count, n_regimes, _ = pairs.shape
    return np.concatenate([pairs, np.zeros((count, max(WIDTH - n_regimes, 0), 2))], axis=1)


@inline
def pairs_by_regime(pairs: Floats, regimes: Indices, n: int) -> tuple[Lanes, Lanes]:
    """Both columns of ``pairs[regimes[n : n + WIDTH]]``, for a (K, 2) table.

    It may read WIDTH rows whatever K is, so the table must lie in scratch or be padded.
    """
    if HAS_AVX512 and len(pairs) <= WIDTH:
        halves, left = reshaped(pairs, (2, WIDTH)), load(regimes, (n,)) * 2
        low, high = load(halves, (0, 0)), load(halves, (1, 0))
        return _permute(low, high, left), _permute(low, high, left + 1)
    both: tuple[Lanes, Lanes] = pick_pairs(pairs, regimes, n, -1)
    return both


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
def scatter_add(out: Floats, values: Floats, indices: Indices) -> None:
    """The adjoint of `gather`: out[:, indices[n]] += values[:, n]."""
    for i in range(len(values)):
        for n in range(indices.size):
            out[i, indices[n]] += values[i, n]
