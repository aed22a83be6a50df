"""How the model-blind kernels call a model's parts.

A part reaches the kernels as a record that holds the addresses of its compiled functions and of
its coefficient tables. One compiled loop therefore serves every model, and pays for an indirect
call once per block of particles. Matrices in a block are (rows, BLOCK_SIZE), one column a particle.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numba
import numpy as np
from numba import types

from smcref.arrays import Floats, Indices
from smcref.kernels.compiling import inline, intrinsic
from smcref.kernels.views import array_at, unowned

BLOCK_SIZE = 1040  # not a power of two, or rows would share cache sets
MAX_TABLES = 16

Record = Any  # one element of PART


class Block(NamedTuple):
    """Up to BLOCK_SIZE particles at one step."""

    size: int
    regimes: Indices  # k_t
    previous: Indices  # k_t-1, or K at the first step
    given: Floats  # what the part conditions on: x_t-1, x_t or r_t-1
    row: Floats  # y_t, then the step's inputs
    scratch: Floats


class Table(NamedTuple):
    """A coefficient of a part: one matrix a regime, or one for all."""

    values: Floats  # (K or 1, rows, columns)
    slot: int  # where its gradient starts, or -1 if it is constant


class Adjoints(NamedTuple):
    """What a vector-Jacobian product adds to."""

    argument: Floats  # of the value whose density was taken
    given: Floats
    tables: Floats  # (1, slots) for the block's total, or (BLOCK_SIZE, slots) for each particle's


_MATRIX = types.float64[:, ::1]
_INDICES = types.uint32[::1]
_BLOCK = types.NamedTuple(
    (types.int64, _INDICES, _INDICES, _MATRIX, types.float64[::1], _MATRIX), Block
)
_ADJOINTS = types.NamedUniTuple(_MATRIX, 3, Adjoints)

# The functions that a part may have, and what follows (part, block) in a call to each.
_FORWARD = (_MATRIX, _MATRIX)  # argument, out
_BACKWARD = (_MATRIX, _MATRIX, _ADJOINTS)  # argument, cotangent of out, adjoints
_ARGUMENTS = {
    "evaluate": (_MATRIX,),  # a link: out = f(given)
    "evaluate_vjp": (_MATRIX, _ADJOINTS),
    "sample": _FORWARD,  # a law: out = a draw made from the noise in argument
    "sample_vjp": _BACKWARD,
    "log_density": _FORWARD,  # a law: out[0] += log p(argument | given)
    "log_density_vjp": _BACKWARD,
    "probabilities": _FORWARD,  # switching: out[j] = Q(j | r_t-1); no argument
    # Of log Q(k_t | r_t-1) alone. The argument is empty, or a row that labels each particle's
    # parent; then any one of some siblings may take the memory's cotangent for them all.
    "log_probability_vjp": _BACKWARD,
    "update": _FORWARD,  # switching: out = R(k_t, r_t-1); no argument
    "update_vjp": _BACKWARD,
}

PART = np.dtype(
    [(name, np.int64) for name in _ARGUMENTS]
    + [
        ("link", np.int64),  # address of the record of a law's link
        ("size", np.int64),  # of its output; for switching, K
        ("n_normals", np.int64),
        ("n_uniforms", np.int64),
        ("first_input", np.int64),  # where its inputs start in a block's row
        ("tables", np.int64, (MAX_TABLES, 5)),  # address, slot and shape of each
    ]
)
_PART = numba.from_dtype(PART)


def address_of(function: Any, name: str) -> int:
    """Compile a part's function for the role `name`, and return where its code is."""
    arguments = (_PART, _BLOCK, *_ARGUMENTS[name])
    function.compile(types.none(*arguments))
    compiled = function.overloads[arguments]
    return int(compiled.library.get_pointer_to_function(compiled.fndesc.llvm_func_name))


def caller(name: str) -> Callable[..., Any]:
    """An intrinsic ``call(address, (part, block, ...))`` that lets exceptions through."""
    arguments = (_PART, _BLOCK, *_ARGUMENTS[name])

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        convention = context.call_conv
        pointer_type = convention.get_function_type(types.none, arguments).as_pointer()
        plain = unowned(context, builder, types.Tuple(arguments), args[1])
        values = [builder.extract_value(plain, i) for i in range(len(arguments))]
        function = builder.inttoptr(args[0], pointer_type)
        status, _ = convention.call_function(builder, function, types.none, arguments, values)
        with builder.if_then(status.is_error, likely=False):
            convention.return_status_propagate(builder, status)
        return context.get_dummy_value()

    def call(typing_context: Any, address: Any, values: Any) -> Any:
        return types.none(types.int64, types.Tuple(arguments)), generate

    return intrinsic(call)


call_link, call_link_vjp = caller("evaluate"), caller("evaluate_vjp")
call, call_vjp = caller("sample"), caller("sample_vjp")


@inline
def table(part: Record, index: int) -> Table:
    entry = part.tables[index]
    shape = (entry[2], entry[3], entry[4])
    return Table(array_at(entry[0], shape, np.float64), entry[1])


@inline
def link_of(part: Record) -> Record:
    return array_at(part.link, (1,), PART)[0]


@inline
def take(block: Block, rows: int) -> tuple[Floats, Block]:
    """Claim rows of scratch; return them, and the block with what is left."""
    size, regimes, previous, given, row, scratch = block
    return scratch[:rows], Block(size, regimes, previous, given, row, scratch[rows:])


@inline
def given(block: Block, values: Floats) -> Block:
    """The same particles, conditioned on `values`."""
    return Block(block.size, block.regimes, block.previous, values, block.row, block.scratch)


@inline
def evaluate_link(part: Record, block: Block) -> tuple[Floats, Block]:
    """Evaluate a law's link into scratch; return its values, and the block with what is left."""
    values, block = take(block, part.size)
    link = link_of(part)
    call_link(link.evaluate, (link, block, values))
    return values, block


@inline
def pull_back_link(part: Record, block: Block, bar: Floats, adjoints: Adjoints) -> None:
    link = link_of(part)
    call_link_vjp(link.evaluate_vjp, (link, block, bar, adjoints))
