"""The commonest law in a single pass: a scalar Gaussian around ``slope[k] f(x) + intercept[k]``.

`Gaussian` picks these kernels where they apply. They give what its own and its link's would,
and the formulas of the density stand here for both.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from smcref.arrays import Floats
from smcref.kernels.blocks import entry, is_missing
from smcref.kernels.compiling import inline, kernel
from smcref.kernels.interface import BLOCK_SIZE, Adjoints, Block, Record, Table, link_of, table
from smcref.kernels.lanes import Lanes, groups, leftovers, load, repeated, store
from smcref.kernels.look_ups import pairs_by_regime
from smcref.kernels.simd import loops_are_short
from smcref.kernels.views import reshaped
from smcref.parts.links import MATRIX, OFFSET, Feature, itself, linear, root, root_slope, sqrt_abs

# The standard deviations or the Cholesky factor L, its inverse, and the log-density at the mean.
SCALE, INVERSE, PEAK = range(3)
Pairs = tuple[Floats, tuple[Lanes, Lanes]]
MAX_REGIMES = BLOCK_SIZE // 2  # beyond it, pairs outgrow a row of scratch, and these do not apply


@inline
def log_density(residual: Any, inverse: Any, peak: Any) -> Any:
    z = residual * inverse
    return peak - 0.5 * z * z


@inline
def log_density_slopes(residual: float, inverse: float) -> tuple[float, float]:
    """With z = residual / sd:  d/d mean = z / sd = -d/d value,  d/d sd = (z^2 - 1) / sd."""
    z = residual * inverse
    return z * inverse, (z * z - 1.0) * inverse


@inline
def _side_by_side(left: Table, right: Table, row: Floats) -> Pairs:
    """Two tables of scalars as one of pairs, in a row of scratch; then the first pair as lanes."""
    pairs = reshaped(row, (max(len(left.values), len(right.values)), 2))
    for k in range(len(pairs)):
        pairs[k, 0] = left.values[k if len(left.values) > 1 else 0, 0, 0]
        pairs[k, 1] = right.values[k if len(right.values) > 1 else 0, 0, 0]
    loops_are_short()
    return pairs, (repeated(pairs[0, 0]), repeated(pairs[0, 1]))


@inline
def _group_of(pairs: Pairs, block: Block, n: int) -> tuple[Lanes, Lanes]:
    by_regime, shared = pairs
    return pairs_by_regime(by_regime, block.regimes, n) if len(by_regime) > 1 else shared


@inline
def _mean(feature: Feature, part: Record, block: Block, n: int) -> float:
    slope, intercept = table(link_of(part), MATRIX), table(link_of(part), OFFSET)
    return float(
        entry(slope, block, n, 0) * feature(block.given[0, n]) + entry(intercept, block, n, 0)
    )


@inline
def _sample(feature: Feature, part: Record, block: Block, noise: Floats, out: Floats) -> None:
    link, sd = link_of(part), table(part, SCALE)
    lines = _side_by_side(table(link, MATRIX), table(link, OFFSET), block.scratch[0])
    sds = _side_by_side(sd, sd, block.scratch[1])
    for n in groups(block.size):
        slope, intercept = _group_of(lines, block, n)
        mean = slope * feature(load(block.given, (0, n))) + intercept
        store(out, (0, n), mean + _group_of(sds, block, n)[0] * load(noise, (0, n)))
    for n in leftovers(block.size):
        out[0, n] = _mean(feature, part, block, n) + entry(sd, block, n, 0) * noise[0, n]


@inline
def _weigh(feature: Feature, part: Record, block: Block, value: Floats, out: Floats) -> None:
    if is_missing(value, 0):
        return
    link, inverse, peak = link_of(part), table(part, INVERSE), table(part, PEAK)
    lines = _side_by_side(table(link, MATRIX), table(link, OFFSET), block.scratch[0])
    shapes = _side_by_side(inverse, peak, block.scratch[1])
    for n in groups(block.size):
        slope, intercept = _group_of(lines, block, n)
        residual = load(value, (0, n)) - (slope * feature(load(block.given, (0, n))) + intercept)
        store(out, (0, n), load(out, (0, n)) + log_density(residual, *_group_of(shapes, block, n)))
    for n in leftovers(block.size):
        residual = value[0, n] - _mean(feature, part, block, n)
        out[0, n] += log_density(residual, entry(inverse, block, n, 0), entry(peak, block, n, 0))


@inline
def _add(gradient: Floats, coefficient: Table, block: Block, n: int, bar: float) -> None:
    if coefficient.slot >= 0:
        k = block.regimes[n] if len(coefficient.values) > 1 else np.uint32(0)
        gradient[np.uint64(n if len(gradient) > 1 else 0), np.uint64(coefficient.slot + k)] += bar


@inline
def _pull_back(
    is_root: bool,
    is_density: bool,
    part: Record,
    block: Block,
    argument: Floats,
    bar: Floats,
    adjoints: Adjoints,
) -> None:
    """The derivative of a draw, whose `argument` is its noise, or of a value's log-density."""
    slope, intercept = table(link_of(part), MATRIX), table(link_of(part), OFFSET)
    sd, inverse, x = table(part, SCALE), table(part, INVERSE), block.given[0]
    for n in range(0 if is_density and is_missing(argument, 0) else block.size):
        f, a = root(x[n]) if is_root else x[n], entry(slope, block, n, 0)
        by_mean, by_sd = 1.0, argument[0, n]
        if is_density:
            residual = argument[0, n] - (a * f + entry(intercept, block, n, 0))
            by_mean, by_sd = log_density_slopes(residual, entry(inverse, block, n, 0))
            adjoints.argument[0, n] -= bar[0, n] * by_mean
        mean_bar = bar[0, n] * by_mean
        _add(adjoints.tables, sd, block, n, bar[0, n] * by_sd)
        _add(adjoints.tables, slope, block, n, mean_bar * f)
        _add(adjoints.tables, intercept, block, n, mean_bar)
        adjoints.given[0, n] += mean_bar * a * (root_slope(x[n], f) if is_root else 1.0)


@kernel
def linear_sample(part: Record, block: Block, noise: Floats, out: Floats) -> None:
    _sample(itself, part, block, noise, out)


@kernel
def linear_log_density(part: Record, block: Block, value: Floats, out: Floats) -> None:
    _weigh(itself, part, block, value, out)


@kernel
def linear_sample_vjp(
    part: Record, block: Block, noise: Floats, bar: Floats, adjoints: Adjoints
) -> None:
    _pull_back(False, False, part, block, noise, bar, adjoints)


@kernel
def linear_log_density_vjp(
    part: Record, block: Block, value: Floats, bar: Floats, adjoints: Adjoints
) -> None:
    _pull_back(False, True, part, block, value, bar, adjoints)


@kernel
def root_log_density(part: Record, block: Block, value: Floats, out: Floats) -> None:
    _weigh(root, part, block, value, out)


@kernel
def root_log_density_vjp(
    part: Record, block: Block, value: Floats, bar: Floats, adjoints: Adjoints
) -> None:
    _pull_back(True, True, part, block, value, bar, adjoints)


# By the link's `evaluate` kernel, then by job.
KERNELS: dict[Any, dict[str, Callable[..., None]]] = {
    linear: {
        "sample": linear_sample,
        "sample_vjp": linear_sample_vjp,
        "log_density": linear_log_density,
        "log_density_vjp": linear_log_density_vjp,
    },
    sqrt_abs: {"log_density": root_log_density, "log_density_vjp": root_log_density_vjp},
}
