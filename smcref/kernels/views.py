"""Array views that own nothing, and so cost nothing to make or to drop."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.np.arrayobj import make_array, populate_array

from smcref.kernels.compiling import intrinsic


def _view(context: Any, builder: Any, kind: Any, data: Any, shape: Any, strides: Any = None) -> Any:
    """An array of type `kind` over the pointer `data`; contiguous unless strides are given."""
    array = make_array(kind)(context, builder)
    itemsize = context.get_constant(types.intp, context.get_abi_sizeof(array.data.type.pointee))
    if strides is None:
        strides = [itemsize]
        for length in reversed(shape[1:]):
            strides.insert(0, builder.mul(strides[0], length))
    data = builder.bitcast(data, array.data.type)
    populate_array(array, data, shape, strides, itemsize, meminfo=None)
    return array._getvalue()


def unowned(context: Any, builder: Any, kind: Any, value: Any) -> Any:
    """Rebuild the contiguous arrays in a value from address and shape, so no more is kept alive."""
    if isinstance(kind, types.Array):
        array = make_array(kind)(context, builder, value)
        return _view(context, builder, kind, array.data, cgutils.unpack_tuple(builder, array.shape))
    for i, member in enumerate(kind if isinstance(kind, types.BaseTuple) else ()):
        plain = unowned(context, builder, member, builder.extract_value(value, i))
        value = builder.insert_value(value, plain, i)
    return value


@intrinsic
def array_at(typing_context: Any, address: Any, shape: Any, dtype: Any) -> Any:
    """The contiguous array at an integer address."""
    kind = types.Array(dtype.dtype, len(shape), "C")

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        data = builder.inttoptr(args[0], cgutils.voidptr_t)
        return _view(context, builder, kind, data, cgutils.unpack_tuple(builder, args[1]))

    return kind(types.intp, types.UniTuple(types.intp, len(shape)), dtype), generate


@intrinsic
def on_stack(typing_context: Any, size: Any) -> Any:
    """Unset floats that last until the calling function returns. `size` must be a constant.

    LLVM knows that nothing else points to them, so it may keep them in registers.
    """
    kind = types.Array(types.float64, 1, "C")

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        with builder.goto_entry_block():
            data = builder.alloca(ir.ArrayType(ir.DoubleType(), size.literal_value))
        data.align = 64
        return _view(context, builder, kind, data, [args[0]])

    return (kind(size), generate) if isinstance(size, types.IntegerLiteral) else None


def _same_memory(array: Any, shape: Any, dtype: Any, *more: Any) -> Any:
    kind = types.Array(dtype, len(shape), "C")

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        data = make_array(array)(context, builder, args[0]).data
        return _view(context, builder, kind, data, cgutils.unpack_tuple(builder, args[1]))

    signature = kind(array, types.UniTuple(types.intp, len(shape)), *more)
    return (signature, generate) if array.layout == "C" else None


@intrinsic
def reshaped(typing_context: Any, array: Any, shape: Any) -> Any:
    """The first elements of a contiguous array, in another shape."""
    return _same_memory(array, shape, array.dtype)


@intrinsic
def retyped(typing_context: Any, array: Any, shape: Any, dtype: Any) -> Any:
    """The first bytes of a contiguous array, as elements of another type."""
    return _same_memory(array, shape, dtype.dtype, dtype)


@intrinsic
def columns_from(typing_context: Any, matrix: Any, first: Any) -> Any:
    """matrix[:, first:], typed as contiguous: it keeps its width, and its last columns are void."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        array = make_array(matrix)(context, builder, args[0])
        data, shape = builder.gep(array.data, [args[1]]), cgutils.unpack_tuple(builder, array.shape)
        return _view(context, builder, matrix, data, shape)

    return (matrix(matrix, types.intp), generate) if matrix.layout == "C" else None


@intrinsic
def transposed(typing_context: Any, matrices: Any) -> Any:
    """A matrix, or a stack of them, with the last two axes swapped."""
    kind = matrices.copy(layout="A")

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        array = make_array(matrices)(context, builder, args[0])
        shape, strides = (cgutils.unpack_tuple(builder, a) for a in (array.shape, array.strides))
        for axes in (shape, strides):
            axes[-2], axes[-1] = axes[-1], axes[-2]
        return _view(context, builder, kind, array.data, shape, strides)

    return kind(matrices), generate
