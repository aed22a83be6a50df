"""Resampling in O(N). Weights need not be normalised, and at least one is positive.

Every scheme inverts the weights' CDF: a point u in [0, 1) picks the first particle whose
cumulative weight exceeds u. A particle of weight zero is never picked.
"""

from typing import NamedTuple

import numpy as np

from smcref.arrays import Floats, Indices
from smcref.kernels.blocks import total
from smcref.kernels.compiling import helper, inline
from smcref.kernels.elementary import to_bits
from smcref.kernels.simd import loops_are_long, running_maximum
from smcref.kernels.views import retyped

SCHEMES = ("systematic", "stratified", "multinomial", "residual")
SYSTEMATIC, STRATIFIED, MULTINOMIAL, RESIDUAL = range(4)


class ResamplingSpace(NamedTuple):
    """Scratch for N weights. `cumulative` may be the weights, which it spoils."""

    cumulative: Floats  # (N,)
    guide: Indices  # (N + 1,)


def resampling_space(size: int) -> ResamplingSpace:
    return ResamplingSpace(np.empty(size), np.empty(size + 1, np.uint32))


@inline
def _last_positive(weights: Floats) -> int:
    """The particle that takes any point left over when rounding leaves the CDF short of 1."""
    last = weights.size - 1
    while weights[last] == 0.0 and last > 0:
        last -= 1
    return last


@helper
def _spread(
    weights: Floats, mass: float, uniforms: Floats, space: ResamplingSpace, out: Indices
) -> None:
    """Invert the CDF at (n + u_n) / N, with one shared u if `uniforms` holds only one.

    Each particle marks the slot of its first offspring. One with no offspring is overwritten by
    the next, and a running maximum fills the slots between marks. No branch depends on the data,
    and sums are in fixed point, where they are exact and quick.
    """
    size = np.uint64(out.size)
    shift = np.uint64(51 + 1023 - (to_bits(float(size)) >> 52))  # size << shift is below 2^52
    one = np.uint64(1) << shift
    shares = retyped(space.cumulative, weights.shape, np.uint64)
    scale = float(size * one) / mass
    all_shares = np.uint64(0)
    for i in range(weights.size):
        shares[i] = to_bits(weights[i] * scale + 2.0**52) - to_bits(2.0**52)  # rounded
        all_shares += shares[i]
    marks = space.guide[: out.size + 1]  # the last is for particles beyond every point
    for n in range(marks.size):
        marks[n] = 0

    # Rounding may leave the last point beyond the shares, or the last shares beyond the marks.
    last_point = (size - np.uint64(1)) * one + np.uint64(uniforms[-1] * one)
    last = weights.size - 1
    while all_shares <= last_point and shares[last] == 0:
        last -= 1
    while all_shares - shares[last] > last_point + one:
        all_shares -= shares[last]
        last -= 1

    # Add 1 - u to the end of a particle's stretch and round down, to count the points before it.
    if uniforms.size == 1:
        end = one - np.uint64(1) - np.uint64(uniforms[0] * one)
        for i in range(last):
            end += shares[i]
            marks[end >> shift] = i + 1
    else:
        end = np.uint64(0)
        for i in range(last):
            end += shares[i]
            stratum = min(end >> shift, size - np.uint64(1))
            before = end - stratum * one > np.uint64(np.int64(uniforms[stratum] * one))
            marks[stratum + np.uint64(before)] = i + 1
    loops_are_long()
    out[0] = marks[0]
    for n in range(max(running_maximum(marks, out), 1), out.size):
        out[n] = max(marks[n], out[n - 1])


@helper
def build_guide(weights: Floats, space: ResamplingSpace) -> None:
    """Prepare `look_up`: the CDF, and for each j / N a particle at or before its inverse."""
    cumulative, guide = space
    size, last = weights.size, _last_positive(weights)
    scale = 1.0 / total(weights, size)
    running = 0.0
    for i in range(size):
        running += weights[i]
        cumulative[i] = running * scale
        guide[i] = 0
    for i in range(last):
        bucket = np.int64(cumulative[i] * size) + 1
        if bucket < size:
            guide[bucket] = i + 1
    cumulative[last] = np.inf
    for j in range(1, size):
        guide[j] = max(guide[j], guide[j - 1])


@inline
def look_up(space: ResamplingSpace, point: float) -> int:
    """Invert the CDF in O(1) expected time, by the guide table of Chen and Asau."""
    cumulative, guide = space
    i = np.uint64(guide[np.uint64(np.int64(point * cumulative.size))])
    # Two steps without a branch settle nearly every search.
    i += np.uint64(cumulative[i] <= point)
    i += np.uint64(cumulative[i] <= point)
    while cumulative[i] <= point:
        i += np.uint64(1)
    return int(i)


@helper
def _multinomial(weights: Floats, uniforms: Floats, space: ResamplingSpace, out: Indices) -> None:
    build_guide(weights, space)
    for n in range(out.size):
        out[n] = look_up(space, uniforms[n])


@helper
def _residual(weights: Floats, uniforms: Floats, space: ResamplingSpace, out: Indices) -> None:
    """floor(N W) copies of each particle, then multinomial draws from the fractions left."""
    scale = out.size / total(weights, weights.size)
    fractions = space.cumulative
    filled = 0
    for i in range(weights.size):
        expected = weights[i] * scale
        copies = min(int(expected), out.size - filled)
        fractions[i] = expected - copies
        if filled < out.size:
            out[filled] = i  # overwritten if there is no copy; saves a branch in the usual case
        for n in range(filled + 1, filled + copies):
            out[n] = i
        filled += copies
    if filled < out.size:
        _multinomial(fractions, uniforms, space, out[filled:])


@inline
def draw_ancestors(
    scheme: int,
    weights: Floats,
    mass: float,
    uniforms: Floats,
    space: ResamplingSpace,
    out: Indices,
) -> None:
    """Fill `out` with indices into `weights`, whose sum is `mass`."""
    if scheme in (SYSTEMATIC, STRATIFIED):
        _spread(weights, mass, uniforms[: 1 if scheme == SYSTEMATIC else out.size], space, out)
    elif scheme == MULTINOMIAL:
        _multinomial(weights, uniforms, space, out)
    else:
        _residual(weights, uniforms, space, out)
