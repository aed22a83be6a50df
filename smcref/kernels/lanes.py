"""Eight numbers as one value, for loops that LLVM would vectorise badly or not at all.

Lanes take the operators at the end of this file, with other lanes or with a number. So one helper
can serve both a loop's whole groups and its last few numbers.
A comparison gives an integer with one bit a lane, and ``lanes[i]`` is one element.
"""

import math
import operator
from collections.abc import Iterable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.registry import cpu_target
from numba.extending import lower_builtin, models, register_model, type_callable
from numba.np.arrayobj import make_array

from smcref.arrays import Indices
from smcref.kernels.compiling import inline, intrinsic

WIDTH = 8
HAS_AVX512 = "+avx512vl" in cpu_target.target_context.codegen().magic_tuple()[2]
INT = ir.IntType(32)

Lanes = Any


class LanesType(types.Type):  # type: ignore[misc]
    def __init__(self, dtype: Any) -> None:
        self.dtype = dtype
        super().__init__(f"lanes({dtype})")


@register_model(LanesType)
class _Model(models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, manager: Any, kind: LanesType) -> None:
        element = manager.lookup(kind.dtype).get_value_type()
        super().__init__(manager, kind, ir.VectorType(element, WIDTH))


@inline
def groups(size: int) -> Iterable[Any]:
    """Where each whole group of WIDTH begins, for size >= 0. Unsigned indices are quicker."""
    return range(np.uint64(0), np.uint64(size & -WIDTH), np.uint64(WIDTH))


@inline
def leftovers(size: int) -> Iterable[Any]:
    """The positions after the last whole group."""
    return range(np.uint64(size & -WIDTH), np.uint64(size))


@inline
def pad(members: Indices, count: int) -> int:
    """Repeat the last of `count` members to fill a whole group, and return the new count.

    Loops over them then have no slow remainder. There must be room for WIDTH more.
    """
    for n in range(WIDTH if count else 0):
        members[np.uint64(count + n)] = members[count - 1]
    return (count + WIDTH - 1) & -WIDTH


def shuffle(builder: Any, left: Any, right: Any, lanes: Any) -> Any:
    return builder.shuffle_vector(left, right, ir.VectorType(INT, len(lanes))(list(lanes)))


def repeat(builder: Any, number: Any) -> Any:
    first = builder.insert_element(ir.VectorType(number.type, WIDTH)(None), number, INT(0))
    return shuffle(builder, first, first, [0] * WIDTH)


def address(context: Any, builder: Any, kind: Any, value: Any, index: list[Any]) -> Any:
    array, check = make_array(kind)(context, builder, value), context.enable_boundscheck
    return cgutils.get_item_pointer(context, builder, kind, array, index, boundscheck=check)


def _group(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    """A pointer to ``args[0][args[1]]`` and the numbers after it; the index is a tuple."""
    kind, index_kinds = signature.args[:2]
    values = zip(cgutils.unpack_tuple(builder, args[1]), index_kinds, strict=True)
    *outer, inner = [context.cast(builder, value, source, types.intp) for value, source in values]
    last = builder.add(inner, inner.type(WIDTH - 1))
    address(context, builder, kind, args[0], [*outer, last])  # only to check bounds
    first = address(context, builder, kind, args[0], [*outer, inner])
    return builder.bitcast(first, context.get_value_type(LanesType(kind.dtype)).as_pointer())


@intrinsic
def load(typing_context: Any, array: Any, index: Any) -> Any:
    """``array[index]`` and the seven numbers after it. `index` is a tuple."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.load(_group(context, builder, signature, args), align=1)

    return LanesType(array.dtype)(array, index), generate


@intrinsic
def repeated(typing_context: Any, number: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return repeat(builder, args[0])

    return LanesType(number)(number), generate


@intrinsic
def store(typing_context: Any, array: Any, index: Any, lanes: Any) -> Any:
    """The reverse of `load`. Unsigned integers may be shorter than the array's."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        kind = context.get_value_type(LanesType(array.dtype))
        values = args[2] if lanes.dtype == array.dtype else builder.zext(args[2], kind)
        builder.store(values, _group(context, builder, signature, args), align=1)
        return context.get_dummy_value()

    return types.none(array, index, lanes), generate


def _bound(comparison: str) -> Any:
    def bounded(typing_context: Any, x: Any, limit: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            value, edge = args[0], args[1] if limit == x else repeat(builder, args[1])
            return builder.select(builder.fcmp_ordered(comparison, value, edge), edge, value)

        return x(x, limit), generate

    return intrinsic(bounded)


# at_least(x, limit) and at_most(x, limit), for floats or lanes. A NaN limit leaves x as it is.
at_least, at_most = _bound("<"), _bound(">")


@intrinsic
def add_where(typing_context: Any, total: Any, term: Any, labels: Any, label: Any) -> Any:
    """total + term in the lanes whose uint32 label is `label`, and total in the others."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        chosen = builder.icmp_unsigned("==", args[2], repeat(builder, args[3]))
        return builder.select(chosen, builder.fadd(args[0], args[1]), args[0])

    return total(total, term, labels, types.uint32), generate


@intrinsic
def add_up(typing_context: Any, lanes: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        vector = args[0]
        for half in (4, 2, 1):
            halves = (range(half), range(half, 2 * half))
            vector = builder.fadd(*(shuffle(builder, vector, vector, lanes) for lanes in halves))
        return builder.extract_element(vector, INT(0))

    return types.float64(LanesType(types.float64)), generate


def _define(symbol: Any, emit: Any, result: Any = None) -> None:
    """Give lanes an operator. ``emit(builder, is_float, *vectors)`` writes its instructions."""

    def type_of(*kinds: Any) -> Any:
        found = [kind for kind in kinds if isinstance(kind, LanesType)]
        return (result or found[0]) if len(set(found)) == 1 else None

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        kind = next(kind for kind in signature.args if isinstance(kind, LanesType))
        vectors = [
            value if own == kind else repeat(builder, context.cast(builder, value, own, kind.dtype))
            for value, own in zip(args, signature.args, strict=True)
        ]
        return emit(builder, kind.dtype == types.float64, *vectors)

    if symbol in (abs, math.sqrt):
        type_callable(symbol)(lambda context: lambda x: type_of(x))
        lower_builtin(symbol, LanesType)(generate)
        return
    type_callable(symbol)(lambda context: lambda left, right: type_of(left, right))
    for kinds in ((LanesType, LanesType), (LanesType, types.Number), (types.Number, LanesType)):
        lower_builtin(symbol, *kinds)(generate)


def _arithmetic(name: str) -> Any:
    def emit(builder: Any, is_float: bool, left: Any, right: Any) -> Any:
        if is_float:
            return getattr(builder, "f" + name)(left, right, flags=["contract"])
        return getattr(builder, name)(left, right)

    return emit


def _function(name: str) -> Any:
    def emit(builder: Any, is_float: bool, x: Any) -> Any:
        kind = ir.FunctionType(x.type, [x.type])
        function = cgutils.get_or_insert_function(builder.module, kind, f"llvm.{name}.v{WIDTH}f64")
        return builder.call(function, [x])

    return emit


def _compare(builder: Any, is_float: bool, left: Any, right: Any) -> Any:
    compare = builder.fcmp_ordered if is_float else builder.icmp_unsigned
    flags = builder.bitcast(compare(">=", left, right), ir.IntType(WIDTH))
    return builder.zext(flags, ir.IntType(64))


for _symbol, _name in {
    operator.add: "add",
    operator.sub: "sub",
    operator.mul: "mul",
    operator.xor: "xor",
    operator.or_: "or_",
    operator.lshift: "shl",
    operator.rshift: "lshr",
}.items():
    _define(_symbol, _arithmetic(_name))
_define(abs, _function("fabs"))
_define(math.sqrt, _function("sqrt"))
_define(operator.ge, _compare, types.int64)


@type_callable(operator.getitem)  # type: ignore[untyped-decorator]
def _type_element(context: Any) -> Any:
    return lambda lanes, i: lanes.dtype if isinstance(lanes, LanesType) else None


@lower_builtin(operator.getitem, LanesType, types.Integer)  # type: ignore[untyped-decorator]
def _element(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    return builder.extract_element(*args)
