"""Elementary functions as branch-free rational functions. Unlike libm's, they vectorise."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types

from smcref.arrays import Floats
from smcref.kernels.compiling import helper, inline, intrinsic
from smcref.kernels.lanes import LanesType, at_least, at_most
from smcref.kernels.views import on_stack

Reduce = Callable[[float], tuple[float, float]]
PASS = 512  # numbers that go through both halves of a function while they are in the cache

LOG_2PI = math.log(2 * math.pi)
_LOG2_HIGH = math.floor(math.log(2) * 2**32) / 2**32  # short, so its multiples are exact
_LOG2_LOW = 1.9082149292705877e-10  # log 2 - _LOG2_HIGH
_ROUNDER = 1.5 * 2.0**52  # adding it rounds to an integer, which lands in the low bits
_SQRT_HALF_BITS = int(np.float64(math.sqrt(0.5)).view(np.int64))

# Coefficients, highest power first, cut where the error is below half an ulp.
# r ODD(r^2) / EVEN(r^2) interpolates tanh(r / 2) at Chebyshev nodes, for |r| up to log(2) / 2.
_EVEN = (0.0009917419657173956, 0.11110789540903851, 1.0)
_ODD = (3.304200739576927e-05, 0.013887281037853989, 0.5)
_ATANH = tuple(2 / i for i in range(21, 1, -2))


def _bitcast(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    return builder.bitcast(args[0], context.get_value_type(signature.return_type))


@intrinsic
def to_bits(typing_context: Any, x: Any) -> Any:
    return types.int64(types.float64), _bitcast


@intrinsic
def from_bits(typing_context: Any, bits: Any) -> Any:
    if isinstance(bits, LanesType):
        return LanesType(types.float64)(bits), _bitcast
    return types.float64(types.int64), _bitcast


@intrinsic
def _multiply_add(typing_context: Any, a: Any, b: Any, c: Any) -> Any:
    """a b + c, fused if the processor can. LLVM would not fuse a product that is used twice."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        kind = ir.FunctionType(args[0].type, [args[0].type] * 3)
        return builder.call(
            builder.module.declare_intrinsic("llvm.fmuladd", [args[0].type], kind), args
        )

    return types.float64(types.float64, types.float64, types.float64), generate


@inline
def _polynomial(x: float, coefficients: tuple[float, ...]) -> float:
    total = coefficients[0]
    for i in range(1, len(coefficients)):
        total = total * x + coefficients[i]
    return total


@inline
def reduce_exp(x: float) -> tuple[float, float]:
    """Return a power of two p and a small r with exp(x) = p exp(r), for x up to 710."""
    x = at_least(x, -709.0)
    biased = x * (1 / math.log(2)) + (_ROUNDER + 1023)
    n = biased - (_ROUNDER + 1023)
    return from_bits(to_bits(biased) << 52), x - n * _LOG2_HIGH - n * _LOG2_LOW


@inline
def _fraction(r: float) -> tuple[float, float]:
    """The numerator and denominator of exp(r) = (1 + tanh(r / 2)) / (1 - tanh(r / 2))."""
    even, odd = _polynomial(r * r, _EVEN), _polynomial(r * r, _ODD)
    return _multiply_add(r, odd, even), _multiply_add(-r, odd, even)


@inline
def finish_exp(power: float, r: float) -> float:
    top, bottom = _fraction(r)
    return power * (top / bottom)


@inline
def exp_of_negative(x: float) -> float:
    """exp(x) for x <= 0, flushed to zero below -708.7."""
    power, r = reduce_exp(x)
    return finish_exp(power, r)


@inline
def exp(x: float) -> float:
    """exp(x), flushed to zero below -708.7 and to infinity above 709.4."""
    return exp_of_negative(at_most(x, 710.0))


@inline
def _reduce_tanh(x: float) -> tuple[float, float]:
    return reduce_exp(2.0 * at_most(x, 20.0))


@inline
def _finish_tanh(power: float, r: float) -> float:
    even, odd = _polynomial(r * r, _EVEN), r * _polynomial(r * r, _ODD)
    less, more = power - 1.0, power + 1.0
    return (less * even + more * odd) / (more * even + less * odd)


@inline
def _reduce_sigmoid(x: float) -> tuple[float, float]:
    return reduce_exp(at_most(-x, 710.0))


@inline
def _finish_sigmoid(power: float, r: float) -> float:
    top, bottom = _fraction(r)
    return bottom / (bottom + power * top)


@inline
def sigmoid(x: float) -> float:
    power, r = _reduce_sigmoid(x)
    return _finish_sigmoid(power, r)


@inline
def _reduce_log(x: float) -> tuple[float, float]:
    """Return e and f with x = (1 + f) 2^e. If x is not positive and finite, e is its logarithm."""
    tiny = x < 2.0**-1000
    bits = to_bits(x * 2.0**100 if tiny else x)
    exponent = (bits - _SQRT_HALF_BITS) >> 52
    e: float = from_bits(to_bits(_ROUNDER) + exponent) - _ROUNDER - (100.0 if tiny else 0.0)
    special = -np.inf if x == 0.0 else (np.nan if x < 0.0 else x)
    return e if (x > 0.0) & (x < np.inf) else special, from_bits(bits - (exponent << 52)) - 1.0


@inline
def _finish_log(e: float, f: float) -> float:
    """log(1 + f) = 2 atanh(f / (2 + f))."""
    s = f / (2.0 + f)
    return e * _LOG2_HIGH + (f - s * (f - s * s * _polynomial(s * s, _ATANH)) + e * _LOG2_LOW)


@inline
def log(x: float) -> float:
    e, f = _reduce_log(x)
    return _finish_log(e, f)


@inline
def _in_two_passes(reduce: Reduce, finish: Callable[[float, float], float], values: Floats) -> None:
    """In one loop, the chain of operations would be too long for the processor to overlap."""
    rests = on_stack(PASS)
    for first in range(0, values.size, PASS):
        some = values[first : first + PASS]
        for n in range(some.size):
            some[n], rests[n] = reduce(some[n])
        for n in range(some.size):
            some[n] = finish(some[n], rests[n])


@helper
def apply_tanh(values: Floats) -> None:
    _in_two_passes(_reduce_tanh, _finish_tanh, values)


@helper
def apply_sigmoid(values: Floats) -> None:
    _in_two_passes(_reduce_sigmoid, _finish_sigmoid, values)


@helper
def apply_log(values: Floats) -> None:
    _in_two_passes(_reduce_log, _finish_log, values)
