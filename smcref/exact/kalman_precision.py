"""Numbers with more digits than float64, so that one Kalman step compiles at every precision.

A wide number is the unevaluated sum of a few float64 limbs, largest first. In compiled code it has
+, - and *, mixes with floats, and is `rounded` for all else. The rounding error of a float64 sum or
product is itself a float64, so the limbs of a result are found by keeping those errors.
"""

import math
import operator
from collections.abc import Callable
from functools import reduce
from itertools import zip_longest
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.typeconv import Conversion
from numba.core.typing.templates import AbstractTemplate, infer_global
from numba.extending import lower_builtin, lower_cast, models, register_model, typeof_impl

from smcref.arrays import Floats
from smcref.kernels.compiling import inline, intrinsic

EPSILON = 2.0**-52  # of one limb; n limbs have EPSILON**n
_DOUBLE = ir.DoubleType()
Limbs = list[Any]  # LLVM doubles


class Wide(types.Type):  # type: ignore[misc]
    """Numba's type for a wide number. In compiled code, an instance serves as a dtype."""

    def __init__(self, n_limbs: int) -> None:
        self.n_limbs = n_limbs
        super().__init__(f"wide{n_limbs}")

    def can_convert_from(self, context: Any, other: Any) -> Any:
        return Conversion.safe if other == types.float64 else None

    def unify(self, context: Any, other: Any) -> Any:
        return self if other == types.float64 else None


class _WideArray(np.ndarray):
    """Each element is the bytes of a wide number."""


def zeros_in(n_limbs: int) -> Callable[[tuple[int, ...]], Floats]:
    """`np.zeros` for numbers with this many limbs, which only kernels can compute with."""
    if n_limbs == 1:
        return np.zeros
    return lambda shape: np.zeros(shape, f"V{8 * n_limbs}").view(_WideArray)


def to_floats(array: Floats) -> Floats:
    """An array from `zeros_in`, rounded to float64."""
    if not isinstance(array, _WideArray):
        return array
    return np.asarray(array)[..., None].view(np.float64)[..., 0].copy()


@register_model(Wide)
class _Model(models.UniTupleModel):  # type: ignore[misc]
    def __init__(self, manager: Any, kind: Wide) -> None:
        super().__init__(manager, types.UniTuple(types.float64, kind.n_limbs))


typeof_impl.register(Wide)(lambda kind, _: types.DType(kind))
typeof_impl.register(_WideArray)(lambda a, _: types.Array(Wide(a.itemsize // 8), a.ndim, "C"))


@lower_cast(types.Float, Wide)  # type: ignore[untyped-decorator]
def _widen(context: Any, b: Any, source: Any, target: Wide, value: Any) -> Any:
    return cgutils.pack_array(b, [value] + [_DOUBLE(0.0)] * (target.n_limbs - 1))


def _sweep(b: Any, terms: Limbs) -> Limbs:
    """The same sum exactly: its rounded value, then the error of each addition."""
    total, errors = terms[-1], list[Any]()
    for term in reversed(terms[:-1]):
        before, total = total, b.fadd(term, total)
        share = b.fsub(total, term)
        errors.insert(0, b.fadd(b.fsub(term, b.fsub(total, share)), b.fsub(before, share)))
    return [total, *errors]


def _leading(b: Any, orders: list[Limbs]) -> Limbs:
    """A limb for each order of terms, each about 1e-16 of the one before."""
    limbs, errors = [], list[Any]()
    for order in orders[:-1]:
        total, *errors = _sweep(b, order + errors)
        limbs.append(total)
    limbs.append(reduce(b.fadd, orders[-1] + errors))
    return limbs


def _add(b: Any, left: Limbs, right: Limbs) -> Limbs:
    pairs = zip_longest(left, right)
    limbs = _leading(b, [[term for term in pair if term is not None] for pair in pairs])
    for _ in limbs[1:]:  # where leading limbs cancelled, later ones must move up
        limbs = _sweep(b, limbs)
    return limbs


def _subtract(b: Any, left: Limbs, right: Limbs) -> Limbs:
    return _add(b, left, [b.fneg(limb) for limb in right])


def _multiply(b: Any, left: Limbs, right: Limbs) -> Limbs:
    n_limbs = max(len(left), len(right))
    orders: list[Limbs] = [[] for _ in range(n_limbs + 1)]
    for i, one in enumerate(left):
        for j, other in enumerate(right[: n_limbs - i]):
            product = b.fma(one, other, _DOUBLE(0.0))  # an fmul could be fused into the next sum
            orders[i + j].append(product)
            orders[i + j + 1].append(b.fma(one, other, b.fneg(product)))
    return _sweep(b, _leading(b, orders[:-1]))


def _define(symbol: Any, arithmetic: Callable[[Any, Limbs, Limbs], Limbs]) -> None:
    class Typing(AbstractTemplate):  # type: ignore[misc]
        def generic(self, args: Any, keywords: Any) -> Any:
            kinds = set(args) - {types.float64}
            kind = kinds.pop() if len(kinds) == 1 else None
            return kind(*args) if isinstance(kind, Wide) else None

    def generate(context: Any, caller: Any, signature: Any, args: Any) -> Any:
        # As a function of its own it is optimised once, and not at every use.
        name = "_".join(["smcref", arithmetic.__name__, *map(str, signature.args)])
        shape = ir.FunctionType(
            context.get_value_type(signature.return_type), [arg.type for arg in args]
        )
        function = cgutils.get_or_insert_function(caller.module, shape, name)
        if function.is_declaration:
            function.linkage, b = "linkonce_odr", ir.IRBuilder(function.append_basic_block())
            limbs = (
                [a] if a.type == _DOUBLE else cgutils.unpack_tuple(b, a) for a in function.args
            )
            b.ret(cgutils.pack_array(b, arithmetic(b, *limbs)))
        return caller.call(function, args)

    infer_global(symbol)(Typing)
    for pair in [(Wide, Wide), (Wide, types.Float), (types.Float, Wide)]:
        lower_builtin(symbol, *pair)(generate)


for _name, _arithmetic in {"add": _add, "sub": _subtract, "mul": _multiply}.items():
    _define(getattr(operator, _name), _arithmetic)
    _define(getattr(operator, "i" + _name), _arithmetic)


@intrinsic
def rounded(typing_context: Any, number: Any) -> Any:
    """A float or a wide number, as a float."""

    def generate(context: Any, b: Any, signature: Any, args: Any) -> Any:
        return b.extract_value(args[0], 0) if isinstance(number, Wide) else args[0]

    return types.float64(number), generate


@intrinsic
def limbs_of(typing_context: Any, value: Any) -> Any:
    """The number of limbs in a number, a dtype, or the elements of an array."""
    count = getattr(getattr(value, "dtype", value), "n_limbs", 1)
    return types.intp(value), lambda context, *_: context.get_constant(types.intp, count)


@intrinsic
def by_precision(typing_context: Any, array: Any, plain: Any, wide: Any) -> Any:
    """The helper that suits the elements of `array`. The other is not compiled."""
    chosen = wide if isinstance(array.dtype, Wide) else plain
    return chosen(array, plain, wide), lambda context, *_: context.get_dummy_value()


@inline
def reciprocal(x: float) -> float:
    result: float = 1.0 / rounded(x)
    for _ in range(limbs_of(x) - 1):  # Newton's method
        result += result * (1.0 - x * result)
    return result


@inline
def inverse_sqrt(x: float) -> float:
    result: float = 1.0 / math.sqrt(rounded(x))
    for _ in range(limbs_of(x) - 1):
        result += 0.5 * result * (1.0 - x * result * result)
    return result
