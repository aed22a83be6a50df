"""What the processor and LLVM can do, and Numba has no words for."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.np.arrayobj import make_array

from smcref.kernels.compiling import intrinsic
from smcref.kernels.lanes import INT, WIDTH
from smcref.kernels.loop_hints import LEAN, Distinct, hint, innermost_loops


@intrinsic
def loops_are_independent(typing_context: Any) -> Any:
    """Promise that in each innermost loop above, no iteration reads another's writes.

    Like OpenMP's ``simd``: loops with look-ups can then vectorise. Results do not depend on it.
    """

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        accesses = Distinct(builder.module)
        for header, body in innermost_loops(builder.function):
            for block in body:
                for instruction in block.instructions:
                    if isinstance(instruction, ir.LoadInstr | ir.StoreInstr | ir.CallInstr):
                        instruction.set_metadata("llvm.access.group", accesses)
            hint(header, body, ["llvm.loop.parallel_accesses", accesses], *LEAN)
        return context.get_dummy_value()

    return types.none(), generate


def _hinting(*hints: list[Any]) -> Any:
    def give(typing_context: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            for header, body in innermost_loops(builder.function):
                hint(header, body, *hints)
            return context.get_dummy_value()

        return types.none(), generate

    return intrinsic(give)


# Each applies to the innermost loops above it. Any hint at all exempts a loop from LEAN, so a
# harmless one lets LLVM unroll as far as it likes.
loops_are_long = _hinting(["llvm.loop.mustprogress"])
loops_are_short = _hinting(["llvm.loop.vectorize.width", INT(1)], *LEAN)


@intrinsic
def never_inline(typing_context: Any) -> Any:
    """Keep the calling function whole, so that its loop has every register to itself."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        builder.function.attributes.add("noinline")
        return context.get_dummy_value()

    return types.none(), generate


@intrinsic
def running_maximum(typing_context: Any, values: Any, out: Any) -> Any:
    """Fill `out` with the running maximum of uint32 values, in whole vectors; return how far."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        source, array = (make_array(values)(context, builder, arg) for arg in args)
        kind = ir.VectorType(ir.IntType(32), WIDTH)
        reads, writes = (builder.bitcast(a.data, kind.as_pointer()) for a in (source, array))
        zero = kind(None)
        count = builder.udiv(array.nitems, array.nitems.type(WIDTH))

        def larger(left: Any, right: Any) -> Any:
            return builder.select(builder.icmp_unsigned(">", left, right), left, right)

        def pick(vector: Any, lanes: list[int]) -> Any:
            return builder.shuffle_vector(vector, zero, kind(lanes))

        carry = cgutils.alloca_once_value(builder, zero)
        with cgutils.for_range(builder, count) as loop:
            local = builder.load(builder.gep(reads, [loop.index]), align=1)
            for width in (1, 2, 4):  # the upper half of each group takes the lower half's maximum
                lanes = [i // width * width - 1 if i & width else i for i in range(WIDTH)]
                local = larger(local, pick(local, lanes))
            before = builder.load(carry)
            builder.store(larger(local, before), builder.gep(writes, [loop.index]), align=1)
            builder.store(larger(pick(local, [WIDTH - 1] * WIDTH), before), carry)
        return builder.mul(count, count.type(WIDTH))

    return types.intp(types.uint32[::1], types.uint32[::1]), generate


@intrinsic
def lowest_bit(typing_context: Any, flags: Any) -> Any:
    """The position of the lowest bit that is set."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.cttz(args[0], cgutils.true_bit)

    return types.int64(types.int64), generate
