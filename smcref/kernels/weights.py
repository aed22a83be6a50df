"""From log-weights to weights, and the summaries of a weighted sample."""

import math

import numpy as np

from smcref.arrays import Floats, Indices
from smcref.kernels.blocks import add_by_regime
from smcref.kernels.compiling import helper, inline, reduction
from smcref.kernels.elementary import PASS, finish_exp, reduce_exp
from smcref.kernels.lanes import WIDTH, at_least, groups, leftovers, load, repeated
from smcref.kernels.simd import loops_are_independent, loops_are_long
from smcref.kernels.views import on_stack


@helper
def maximum(values: Floats) -> float:
    """NaN is passed over. LLVM vectorises a maximum only if it is promised that there is none."""
    lanes, largest = repeated(-np.inf), -np.inf
    for n in groups(values.size):
        lanes = at_least(lanes, load(values, (n,)))
    for n in leftovers(values.size):
        largest = at_least(largest, values[n])
    for i in range(WIDTH):
        largest = at_least(largest, lanes[i])
    return largest


@reduction
def _finish(weights: Floats, rests: Floats) -> tuple[float, float]:
    mass = squares = 0.0
    for n in range(weights.size):
        weights[n] = weight = finish_exp(weights[n], rests[n])
        mass += weight
        squares += weight * weight
    loops_are_independent()
    return mass, squares


@inline
def exponentiate_from(log_weights: Floats, shift: float, weights: Floats) -> tuple[float, float]:
    """weights = exp(log_weights - shift); return their sum and sum of squares.

    It takes two passes, as in `elementary`, and makes the sums in the second.
    """
    rests, mass, squares = on_stack(PASS), 0.0, 0.0
    for first in range(0, weights.size, PASS):
        logs, some = log_weights[first:], weights[first : first + PASS]
        for n in range(some.size):
            some[n], rests[n] = reduce_exp(logs[n] - shift)
        sums = _finish(some, rests)
        mass, squares = mass + sums[0], squares + sums[1]
    loops_are_independent()
    return mass, squares


@inline
def exponentiate(log_weights: Floats, weights: Floats) -> tuple[float, float, float]:
    """Fill `weights`, scaled so that the largest is 1.

    Returns their sum, the log of the sum before scaling, and the effective sample size. If all are
    zero, that is (0, -inf, 0); if a log-weight is NaN or +inf, the sum is NaN.
    """
    largest = maximum(log_weights)
    shift = largest if largest > -np.inf else 0.0
    mass, squares = exponentiate_from(log_weights, shift, weights)
    return mass, shift + math.log(mass), mass * mass / squares if mass else 0.0


@reduction
def _weighted_powers(weights: Floats, values: Floats, centre: float) -> tuple[float, float]:
    first = second = 0.0
    for n in range(weights.size):
        deviation = values[n] - centre
        first += weights[n] * deviation
        second += weights[n] * deviation * deviation
    loops_are_long()
    return first, second


@inline
def moments(weights: Floats, mass: float, states: Floats, mean: Floats, variance: Floats) -> None:
    """One pass around a particle of large weight; a second only if that would lose digits."""
    heavy, usual = 0, 0.5 * mass / weights.size
    while weights[heavy] < usual:
        heavy += 1
    for i in range(mean.size):
        mean[i] = states[i, heavy]
        for _ in range(2):
            first, second = _weighted_powers(weights, states[i], mean[i])
            shift = first / mass
            mean[i], variance[i] = mean[i] + shift, abs(second / mass - shift * shift)
            if shift * shift <= 100.0 * variance[i]:
                break


@inline
def regime_shares(weights: Floats, mass: float, regimes: Indices, out: Floats) -> None:
    """out[k] = the share of the weight in regime k."""
    for k in range(out.size):
        out[k] = 0.0 if out.size > 1 else mass
    if out.size > 1:
        add_by_regime(out, weights, regimes)
    for k in range(out.size):
        out[k] /= mass
