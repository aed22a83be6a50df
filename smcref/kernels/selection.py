"""Selection: each new particle's ancestor a and regime k, and the log-weight that corrects for
how they were chosen, log(W_a Q(k | r_a)) - log(N p(a) q(k | r_a))."""

from typing import Any

import numpy as np

from smcref.arrays import Floats
from smcref.kernels.blocks import fill
from smcref.kernels.compiling import helper, inline
from smcref.kernels.elementary import apply_log, log
from smcref.kernels.interface import Block, Record, call, take
from smcref.kernels.lanes import groups, leftovers, store
from smcref.kernels.look_ups import gather_vector, pick
from smcref.kernels.noise import (
    REGIME_STREAM,
    draw,
    draw_for_resampling,
    draw_leading_bits,
    finish_uniform,
)
from smcref.kernels.records import BUCKETS, UNSETTLED, Options, RegimeTable, Slice, Step, Workspace
from smcref.kernels.resampling import ResamplingSpace, draw_ancestors
from smcref.kernels.simd import lowest_bit, never_inline
from smcref.kernels.views import reshaped, retyped


@inline
def keep_ancestors(old: Slice, log_total: float, new: Slice) -> None:
    """Each particle continues itself, and carries its normalised weight."""
    for n in range(new.ancestors.size):
        new.ancestors[n] = n
        new.log_weights[n] = old.log_weights[n] - log_total


@inline
def resample_ancestors(
    options: Options,
    step: Step,
    old: Slice,
    mass: float,
    log_total: float,
    new: Slice,
    work: Workspace,
) -> None:
    """Draw from p = alpha W + (1 - alpha) / N. `work.weights` holds W times `mass`."""
    weights, alpha, size = work.weights, options.soft_alpha, new.ancestors.size
    draw_for_resampling(step, options.scheme, work.uniforms)
    if alpha < 1.0:
        for n in range(size):
            weights[n] = alpha * size / mass * weights[n] + (1.0 - alpha)  # N p
        mass = size
    # The new weights serve as scratch until they are set, which keeps less in the cache.
    space = ResamplingSpace(new.log_weights, work.resampling.guide)
    draw_ancestors(options.scheme, weights, mass, work.uniforms, space, new.ancestors)
    if alpha < 1.0:
        corrections = work.uniforms
        for n in range(size):
            corrections[n] = old.log_weights[n] - log_total - log(weights[n])
        gather_vector(new.log_weights, corrections, new.ancestors)
    else:
        fill(reshaped(new.log_weights, (1, size)), -log(float(size)), size)


@inline
def allocate_equally(n_regimes: int, step: Step, new: Slice, work: Workspace) -> None:
    """Deal the regimes in turn from a random one, then shuffle (Fisher-Yates).

    Without the shuffle, regimes would be correlated with the sorted ancestors.
    """
    regimes, uniforms = new.regimes, work.uniforms
    draw(step, REGIME_STREAM, False, 0, regimes.size, uniforms)
    regime = int(uniforms[0] * n_regimes)
    for n in range(regimes.size):
        regimes[n] = regime
        regime = regime + 1 if regime + 1 < n_regimes else 0
    for n in range(1, regimes.size):
        other = np.uint64(np.int64(uniforms[n] * (n + 1)))
        regimes[n], regimes[other] = regimes[other], regimes[n]


@inline
def _settle(table: RegimeTable, step: Step, first: int, block: Block, bits: Any, n: Any) -> None:
    """Particle n's bucket has several regimes, so finish its uniform and search them."""
    k, point = block.regimes[n] - UNSETTLED, finish_uniform(step, REGIME_STREAM, first + n, bits[n])
    while table.cdf[block.previous[n], k] <= point:
        k += 1
    block.regimes[n] = k


@helper
def _invert_table(table: RegimeTable, step: Step, first: int, block: Block) -> None:
    never_inline()
    bits = retyped(block.scratch, (block.size,), np.uint16)
    draw_leading_bits(step, REGIME_STREAM, first, bits)
    guide, regimes = reshaped(table.guide, (table.guide.size,)), block.regimes
    for n in range(block.size):
        regimes[n] = block.previous[n] * BUCKETS + bits[n] // (2**16 // BUCKETS)
    for n in groups(block.size):
        guesses = pick(guide, regimes, n)
        store(regimes, (n,), guesses)
        unsettled = guesses >= UNSETTLED
        while unsettled:
            _settle(table, step, first, block, bits, np.int64(n) + lowest_bit(unsettled))
            unsettled &= unsettled - 1
    for m in leftovers(block.size):
        regimes[m] = guide[regimes[m]]
        if regimes[m] >= UNSETTLED:
            _settle(table, step, first, block, bits, np.int64(m))


@inline
def _invert_mixture(probabilities: Floats, share: float, uniforms: Floats, block: Block) -> None:
    """Count the regimes whose cumulative q lies at or below the point."""
    n_regimes, size = probabilities.shape[0], block.size
    cumulative, count = block.scratch[0], block.scratch[1]
    fill(block.scratch[:2], 0.0, size)
    for j in range(n_regimes):
        for n in range(size):
            cumulative[n] += (1.0 - share) * probabilities[j, n] + share / n_regimes
    for n in range(size):
        uniforms[n] *= cumulative[n]  # so that rounding cannot pick a last regime of q = 0
        cumulative[n] = 0.0
    for j in range(n_regimes - 1):
        for n in range(size):
            cumulative[n] += (1.0 - share) * probabilities[j, n] + share / n_regimes
            count[n] += 1.0 if cumulative[n] <= uniforms[n] else 0.0
    for n in range(size):
        block.regimes[n] = np.int32(count[n])


@inline
def choose_regimes(
    switching: Record,
    options: Options,
    table: RegimeTable,
    step: Step,
    first: int,
    block: Block,
    log_weights: Floats,
) -> None:
    """Draw k from q = (1 - share) Q + share / K, and add log Q(k) - log q(k) to the weights."""
    n_regimes, share, size = switching.size, options.uniform_share, block.size
    if table.cdf.size:
        if not options.equal_allocation:
            _invert_table(table, step, first, block)
        for n in range(size if share else 0):
            log_weights[n] += table.log_ratio[block.previous[n], block.regimes[n]]
        return

    probabilities, block = take(block, n_regimes)
    rows, block = take(block, 1)
    uniforms = chosen = rows[0]
    call(switching.probabilities, (switching, block, rows, probabilities))
    if not options.equal_allocation:
        draw(step, REGIME_STREAM, False, first, size, uniforms)
        if share == 1.0:
            for n in range(size):
                block.regimes[n] = np.int32(uniforms[n] * n_regimes)
        else:
            _invert_mixture(probabilities, share, uniforms, block)
    if share:
        for n in range(size):
            chosen[n] = probabilities[block.regimes[n], n]
        for n in range(size):
            chosen[n] /= (1.0 - share) * chosen[n] + share / n_regimes
        apply_log(chosen[:size])
        for n in range(size):
            log_weights[n] += chosen[n]
