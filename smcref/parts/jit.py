"""Compile a user's per-particle functions, and wrap them as the block functions of a part.

A user's function sees a vector of size 1 as a float, and any other as an array. It reads its
parameters from a record `p`, and adds their cotangents to a record `grad` of the same layout.
"""

import dis
import inspect
import re
import warnings
from collections.abc import Callable
from typing import Any, NamedTuple

import numba
import numpy as np
from numba import types
from numba.core.errors import NumbaWarning
from numba.extending import overload

from smcref.kernels.blocks import fill
from smcref.kernels.compiling import OPTIONS
from smcref.kernels.interface import BLOCK_SIZE, table
from smcref.kernels.views import on_stack, reshaped, retyped

UserFunction = Callable[..., Any]

# Only compiled code calls these functions, and a wrapper for Python takes long to compile.
_UNWRAPPED = OPTIONS | {"no_cpython_wrapper": True, "no_cfunc_wrapper": True}
_READ_ONLY = types.Array(types.float64, 1, "C", readonly=True)


class ModelError(Exception):
    """A function of a model could not be compiled, raised an error, or returned NaN."""


class Layout(NamedTuple):
    """The sizes that a user's function is compiled for."""

    given: int
    argument: int  # the noise, or the value whose density is taken
    out: int
    params: np.dtype[np.void]
    n_regimes: int


# The arguments of each job's function, in order.
ARGUMENTS = {
    "evaluate": "x, k, u, p",
    "evaluate_vjp": "x, k, u, p, bar, grad",
    "sample": "noise, x, k, u, p",
    "sample_vjp": "noise, x, k, u, p, bar, grad",
    "log_density": "value, x, k, u, p",
    "log_density_vjp": "value, x, k, u, p, bar, grad",
    "probabilities": "memory, u, p",
    "log_probability_vjp": "memory, k, u, p, bar, grad",
    "update": "memory, k, u, p",
    "update_vjp": "memory, k, u, p, bar, grad",
}


def compile_function(label: str, job: str, function: UserFunction, layout: Layout) -> Any:
    """Compile with bounds checks, or raise a short ModelError."""
    python = getattr(function, "py_func", function)
    names = ARGUMENTS[job].split(", ")
    if not inspect.isfunction(python):
        raise ModelError(f"{label} must be a plain function of ({ARGUMENTS[job]}), got {python!r}")
    label = f"{label} `{python.__name__}`"
    if len(inspect.signature(python).parameters) != len(names):
        raise ModelError(
            f"{label} must take ({ARGUMENTS[job]}), but takes {inspect.signature(python)}"
        )
    _check_randomness(label, job, python, layout)
    record = numba.from_dtype(layout.params)
    sizes = {"noise": layout.argument, "value": layout.argument, "bar": layout.out}
    sizes |= {"x": layout.given, "memory": layout.given}
    kinds = {name: types.float64 if n == 1 else types.float64[::1] for name, n in sizes.items()}
    kinds |= {"k": types.int64, "u": _READ_ONLY, "p": record, "grad": record}
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", NumbaWarning)
            compiled = numba.njit(boundscheck=True, forceinline=True, **_UNWRAPPED)(python)
            compiled.compile(tuple(kinds[name] for name in names))
            compiled.disable_compile()  # or a writable u would get a second compilation
    except Exception as error:  # Numba raises more than its own error types
        described = (
            f"{name} is a float" if sizes[name] == 1 else f"{name} is an array of {sizes[name]}"
            for name in names
            if name in sizes
        )
        fields = ", ".join(name for name in layout.params.names or () if name != "_")
        raise ModelError(
            f"{label} could not be compiled: {_gist(error, python)}\n"
            f"Here {', '.join(described)}, and p has the fields ({fields}). It may use arithmetic, "
            f"math, most of numpy, and helpers decorated with numba.njit."
        ) from None
    results = returned(compiled)
    pair = job == "log_density_vjp"
    if pair and not (isinstance(results, types.BaseTuple) and len(results) == 2):
        raise ModelError(f"{label} must return the pair (value_bar, x_bar), but returns {results}")
    for result in results if pair else [results]:
        if not (_is_numeric(result) or (job.endswith("vjp") and result == types.none)):
            raise ModelError(
                f"{label} must return a number, a tuple or a one-dimensional array on every path, "
                f"but returns {result}"
            )
    return compiled


def _check_randomness(label: str, job: str, function: UserFunction, layout: Layout) -> None:
    """Refuse draws that no seed controls, and noise that was never asked for."""
    code = function.__code__
    if "random" in set(code.co_names) - set(layout.params.names or ()):
        raise ModelError(
            f"{label} draws its own random numbers, which no seed controls; take them from the "
            f"`noise` of a CustomLaw with n_normals or n_uniforms"
        )
    if job == "sample" and layout.argument == 0:
        loads = [op.argval for op in dis.get_instructions(code) if "LOAD_FAST" in op.opname]
        if any(code.co_varnames[0] in np.atleast_1d(names) for names in loads):
            raise ModelError(f"{label} reads its noise, but was given no n_normals or n_uniforms")


def returned(compiled: Any) -> Any:
    return compiled.nopython_signatures[0].return_type


def _is_numeric(kind: Any) -> bool:
    scalars = (types.Float, types.Integer, types.Boolean)
    if isinstance(kind, types.BaseTuple):
        return all(isinstance(item, scalars) for item in kind)
    if isinstance(kind, types.Array | types.List):
        return getattr(kind, "ndim", 1) == 1 and isinstance(kind.dtype, scalars)
    return isinstance(kind, scalars)


def _gist(error: Exception, function: UserFunction) -> str:
    """The cause and the user's line, out of Numba's report."""
    if isinstance(error, KeyError):
        return f"there is no parameter {error}"
    text = re.sub(r"\x1b\[[0-9;]*m", "", str(error))
    lines = [line.strip() for line in text.splitlines()]
    lines = [line for line in lines if line and not line.startswith(("Failed in", "During:"))]
    call = next((line[4:] for line in lines if line.startswith(">>> ")), None)
    cause = f"there is no compiled {call}" if call else next(iter(lines), type(error).__name__)
    cause = re.sub(r"Record\(.*?;\d+;(True|False)\)", "p", cause)[:300]
    place = re.search(r'File "[^"]*", line (\d+):', text)
    try:
        source, first = inspect.getsourcelines(function)
        number = int(place[1]) if place else -1
        return f"{cause}\n  line {number}: {source[number - first].strip()}"
    except (OSError, IndexError):  # typed at a prompt, or the fault is inside a helper
        return cause


def _add(out: Any, n: Any, value: Any) -> None:
    """out[:, n] += value, for a number, a tuple, an array or None."""


@overload(_add, jit_options={"forceinline": True, **OPTIONS})  # type: ignore[untyped-decorator]
def _add_by_type(out: Any, n: Any, value: Any) -> Any:
    def nothing(out: Any, n: Any, value: Any) -> None:
        pass

    def number(out: Any, n: Any, value: Any) -> None:
        if out.shape[0] != 1:
            raise ValueError("it returned one number where a vector is needed")
        out[0, n] += value

    def mixed_tuple(out: Any, n: Any, value: Any) -> None:
        _add(out[:1], n, value[0])
        _add(out[1:], n, value[1:])

    def sequence(out: Any, n: Any, value: Any) -> None:
        if out.shape[0] != len(value):
            raise ValueError("it returned the wrong number of components")
        for i in range(len(value)):
            out[i, n] += value[i]

    if value == types.none:
        return nothing
    if isinstance(value, types.Tuple):
        return mixed_tuple if len(value) else nothing
    return sequence if isinstance(value, types.UniTuple | types.Array | types.List) else number


def _inlined(function: UserFunction) -> Any:
    return numba.njit(forceinline=True, **_UNWRAPPED)(function)


def _pasted(function: UserFunction) -> Any:
    """Inlined before it is compiled, so that what it puts on the stack is its caller's."""
    return numba.njit(inline="always", **_UNWRAPPED)(function)


def _reader(size: int) -> Any:
    """A function that gives column n as a float, or as an array."""

    def number(values: Any, n: Any) -> Any:
        return values[0, n]

    def vector(values: Any, n: Any) -> Any:
        column = on_stack(size)
        for i in range(size):
            column[i] = values[i, n]
        return column

    return _inlined(number) if size == 1 else _pasted(vector)


def block_function(job: str, user: Any, layout: Layout) -> Any:
    """Loop a compiled per-particle function over a block. Never cached on disk.

    Its arguments are on the stack and k has a known range. So LLVM can often prove that no bounds
    check fails, and then vectorise the loop.
    """
    read_given, read_argument, read_bar = map(_reader, (layout.given, layout.argument, layout.out))
    record, last_regime = layout.params, layout.n_regimes - 1
    accumulates, n_params = job == "log_density", record.itemsize // 8
    first_spare = 1 + n_params // BLOCK_SIZE  # after an unwanted grad
    n_stacked = n_params if n_params <= BLOCK_SIZE else 0
    # A function of an empty x may return anything as its cotangent.
    pass_back = _add if layout.given else _inlined(lambda out, n, value: None)

    @_inlined
    def regime(block: Any, n: Any) -> Any:
        return np.int64(min(block.regimes[n], np.uint32(last_regime)))

    @_inlined
    def inputs(part: Any, block: Any) -> Any:
        u = block.row[part.first_input :]
        return reshaped(u, u.shape)

    @_pasted
    def params(part: Any, block: Any) -> Any:
        # A copy, since a record cannot be made read-only.
        spare = on_stack(n_stacked) if n_stacked else block.scratch[first_spare]
        spare = reshaped(spare, (n_params,))
        for i in range(n_params):
            spare[i] = table(part, 0).values[0, 0, i]
        return retyped(spare, (1,), record)[0], spare

    @_inlined
    def check_unchanged(part: Any, spare: Any) -> None:
        changes = 0
        for i in range(n_params):
            changes += spare[i] != table(part, 0).values[0, 0, i]
        if changes:
            raise ValueError("it changed p, which must only be read")

    @_inlined
    def gradient(part: Any, block: Any, adjoints: Any, n: Any) -> Any:
        slot, rows = table(part, 0).slot, adjoints.tables
        place = rows[n if len(rows) > 1 else 0, slot:] if slot >= 0 else block.scratch[0]
        return retyped(place, (1,), record)[0]

    def evaluate(part: Any, block: Any, out: Any) -> None:
        u, (p, spare) = inputs(part, block), params(part, block)
        fill(out, 0.0, block.size)
        for n in range(block.size):
            _add(out, n, user(read_given(block.given, n), regime(block, n), u, p))
        check_unchanged(part, spare)

    def evaluate_vjp(part: Any, block: Any, bar: Any, adjoints: Any) -> None:
        u, (p, spare) = inputs(part, block), params(part, block)
        for n in range(block.size):
            x, k = read_given(block.given, n), regime(block, n)
            grad = gradient(part, block, adjoints, n)
            pass_back(adjoints.given, n, user(x, k, u, p, read_bar(bar, n), grad))
        check_unchanged(part, spare)

    def forward(part: Any, block: Any, argument: Any, out: Any) -> None:
        u, (p, spare) = inputs(part, block), params(part, block)
        fill(out, 0.0, 0 if accumulates else block.size)
        for n in range(block.size):
            x, k = read_given(block.given, n), regime(block, n)
            _add(out, n, user(read_argument(argument, n), x, k, u, p))
        check_unchanged(part, spare)

    def log_density_vjp(part: Any, block: Any, argument: Any, bar: Any, adjoints: Any) -> None:
        u, (p, spare) = inputs(part, block), params(part, block)
        for n in range(block.size):
            x, k = read_given(block.given, n), regime(block, n)
            value, grad = read_argument(argument, n), gradient(part, block, adjoints, n)
            value_bar, x_bar = user(value, x, k, u, p, read_bar(bar, n), grad)
            _add(adjoints.argument, n, value_bar)
            pass_back(adjoints.given, n, x_bar)
        check_unchanged(part, spare)

    def sample_vjp(part: Any, block: Any, argument: Any, bar: Any, adjoints: Any) -> None:
        u, (p, spare) = inputs(part, block), params(part, block)
        for n in range(block.size):
            x, k = read_given(block.given, n), regime(block, n)
            noise, grad = read_argument(argument, n), gradient(part, block, adjoints, n)
            pass_back(adjoints.given, n, user(noise, x, k, u, p, read_bar(bar, n), grad))
        check_unchanged(part, spare)

    def probabilities(part: Any, block: Any, unused: Any, out: Any) -> None:
        u, (p, spare) = inputs(part, block), params(part, block)
        fill(out, 0.0, block.size)
        for n in range(block.size):
            _add(out, n, user(read_given(block.given, n), u, p))
            total = 0.0
            for j in range(out.shape[0]):
                total += out[j, n] if out[j, n] >= 0.0 else np.nan
            if not abs(total - 1.0) < 1e-6:
                raise ValueError("its probabilities are negative or NaN, or do not sum to 1")
        check_unchanged(part, spare)

    def update(part: Any, block: Any, unused: Any, out: Any) -> None:
        inner(part, block, out)
        for i in range(out.shape[0]):
            for n in range(block.size):
                if not abs(out[i, n]) < np.inf:
                    raise FloatingPointError("its memory update returned NaN or infinity")

    def update_vjp(part: Any, block: Any, unused: Any, bar: Any, adjoints: Any) -> None:
        inner(part, block, bar, adjoints)

    # Switching functions of (memory, k, u, p) are links in all but their calling convention.
    inner = _inlined(evaluate if job == "update" else evaluate_vjp)
    loops: dict[str, UserFunction] = {
        "evaluate": evaluate,
        "evaluate_vjp": evaluate_vjp,
        "sample": forward,
        "sample_vjp": sample_vjp,
        "log_density": forward,
        "log_density_vjp": log_density_vjp,
        "probabilities": probabilities,
        "log_probability_vjp": update_vjp,
        "update": update,
        "update_vjp": update_vjp,
    }
    return numba.njit(**_UNWRAPPED)(loops[job])
