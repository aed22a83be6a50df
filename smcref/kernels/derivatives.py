"""The derivative of one step, stated once for both modes. docs/derivations.md derives it.

A step maps a parent (log W, x, r) and the parameters to a child:

    x_t = F(x_t-1, k_t, noise)      r_t = R(k_t, r_t-1)
    log w_t = log W_t-1 - log p(a)  +  log Q  +  log G  +  correction,

where the correction is -log q(k_t) + log M - log m. The estimators differ only in what they hold
constant.
"""

import math
from typing import NamedTuple

import numpy as np

from smcref.arrays import Floats
from smcref.kernels.blocks import broadcast, fill
from smcref.kernels.compiling import inline
from smcref.kernels.edges import Backward, Edges
from smcref.kernels.interface import Adjoints, Block, Record, call, call_vjp, given, take
from smcref.kernels.look_ups import gather
from smcref.kernels.loop import mover, n_observed, with_parents
from smcref.kernels.records import (
    DYNAMICS,
    INITIAL,
    OBSERVATION,
    STATE_PROPOSAL,
    SWITCHING,
    Options,
    Parts,
    Slice,
    Step,
    Workspace,
)

# A child's cotangents: one row for each term of its weight, then those of x, then those of r.
LOG_Q, LOG_G, CORRECTION, N_TERMS = range(4)


class Estimator(NamedTuple):
    hold_proposals: bool  # p(a) and q(k) are constants, so that weights carry along lineages
    hold_states: bool  # x is a constant, and log M is differentiated in place of F
    truncate: bool  # after a resampling, the move starts from a constant parent
    lag: int  # a term is weighed by the lineages this much later; -1 for the last step
    n_states: int  # rows of x that have tangents: dx or 0
    n_memory: int  # rows of r that have tangents: dr or 0
    backward: Backward
    targets: Floats  # (S, T, dx) if the objective is the mean squared error, else empty


@inline
def carried_share(
    estimator: Estimator,
    options: Options,
    resampled: bool,
    old: Slice,
    log_total: float,
    parent: int,
) -> float:
    """d log w_t / d log W_t-1: how much of its parent's weight tangent a child keeps."""
    if estimator.lag >= 0:
        return 0.0
    if estimator.hold_proposals or not resampled:
        return 1.0
    if estimator.truncate or options.soft_alpha == 1.0:
        return 0.0
    # p = alpha W + (1 - alpha) / N, so d(log W - log p) = (1 - alpha W / p) d log W.
    flat = (1.0 - options.soft_alpha) / old.regimes.size
    return flat / (options.soft_alpha * math.exp(old.log_weights[parent] - log_total) + flat)


@inline
def pull_back_step(
    parts: Parts,
    options: Options,
    estimator: Estimator,
    step: Step,
    cut: bool,
    old: Slice,
    new: Slice,
    edges: Edges,
    block: Block,
    bar: Floats,
    parent_bar: Floats,
    gradient: Floats,
    work: Workspace,
) -> None:
    """Carry the children's cotangents `bar` to their parents' x and r, and to the parameters.

    Fills `parent_bar`, adds to `gradient`, and spoils `bar`. With `cut`, nothing reaches a parent
    through the move or the memory update.
    """
    size, n_states = block.size, estimator.n_states
    unused, block = take(block, max(parts.observation.size, len(new.states), len(new.memory)))
    x_bar = bar[N_TERMS : N_TERMS + n_states] if n_states else unused
    parent_x_bar = parent_bar[:n_states] if n_states and not cut else unused
    parent_r_bar = parent_bar[n_states:] if estimator.n_memory else unused
    # Rows that nobody reads still start at zero, since subnormal numbers are slow.
    fill(unused, 0.0, size)
    fill(parent_bar, 0.0, size)
    children, x = given(block, edges.states), edges.states

    # Weigh.
    law = parts.observation
    if law.log_density_vjp and n_observed(parts, step) and _any(bar[LOG_G : LOG_G + 1], size):
        work.position[2] = OBSERVATION
        y, rest = take(children, law.size)
        broadcast(y, step.row, size)
        adjoints = Adjoints(unused[: law.size], x_bar[: len(x)], gradient)
        call_vjp(law.log_density_vjp, (law, rest, y, bar[LOG_G : LOG_G + 1], adjoints))

    # Move.
    parents, role = given(block, edges.parent_states), mover(parts, step)
    adjoints = Adjoints(x_bar[: len(x)], parent_x_bar[: len(edges.parent_states)], gradient)
    correction_bar = bar[CORRECTION : CORRECTION + 1]
    if estimator.hold_states or role == STATE_PROPOSAL:
        work.position[2] = prior = DYNAMICS if step.t else INITIAL
        _pull_back_density(parts[prior], parents, x, correction_bar, 1.0, adjoints)
    if n_states:
        work.position[2], law = role, parts[role]
        if role == STATE_PROPOSAL:
            _pull_back_density(law, parents, x, correction_bar, -1.0, adjoints)
        noise, rest = take(parents, law.n_normals + law.n_uniforms)
        gather(noise, new.noise, edges.children)
        call_vjp(law.sample_vjp, (law, rest, noise, x_bar, adjoints))

    # Select.
    law = parts.switching
    if law.log_probability_vjp:
        work.position[2] = SWITCHING
        parents = with_parents(block, old.memory, edges.parents)
        if estimator.n_memory:
            adjoints = Adjoints(
                unused, (unused if cut else parent_r_bar)[: len(old.memory)], gradient
            )
            call_vjp(law.update_vjp, (law, parents, unused, bar[N_TERMS + n_states :], adjoints))
        if not estimator.hold_proposals:
            _pull_back_proposal(law, options.uniform_share, parents, bar)
        if _any(bar[LOG_Q : LOG_Q + 1], size):
            adjoints = Adjoints(unused, parent_r_bar[: len(old.memory)], gradient)
            families, parents = take(parents, 1 if estimator.n_memory and len(gradient) == 1 else 0)
            for n in range(size if len(families) else 0):
                families[0, n] = edges.parents[n]
            call_vjp(law.log_probability_vjp, (law, parents, families, bar[:1], adjoints))


@inline
def _any(values: Floats, size: int) -> bool:
    n = 0
    while n < size and values[0, n] == 0.0:
        n += 1
    return n < size


@inline
def _pull_back_density(
    law: Record, block: Block, value: Floats, bar: Floats, sign: float, adjoints: Adjoints
) -> None:
    if law.log_density_vjp and _any(bar, block.size):
        signed, block = take(block, 1)
        for n in range(block.size):
            signed[0, n] = sign * bar[0, n]
        call_vjp(law.log_density_vjp, (law, block, value, signed, adjoints))


@inline
def _pull_back_proposal(switching: Record, share: float, block: Block, bar: Floats) -> None:
    """q = (1 - share) Q + share / K, so d log q = ((1 - share) Q / q) d log Q."""
    probabilities, block = take(block, switching.size)
    mixed = 0.0 < share < 1.0
    if mixed:
        call(switching.probabilities, (switching, block, probabilities, probabilities))
    for n in range(block.size if share < 1.0 else 0):
        own = (1.0 - share) * (probabilities[block.regimes[n], n] if mixed else np.float64(1.0))
        bar[LOG_Q, n] -= bar[CORRECTION, n] * own / (own + share / switching.size)


@inline
def error_slope(estimator: Estimator, mean: Floats, s: int, t: int, i: int) -> float:
    """The derivative of the mean squared error in component i of the filtering mean."""
    targets = estimator.targets
    return float(2.0 * (mean[s, t, i] - targets[s, t, i]) / targets[s].size)
