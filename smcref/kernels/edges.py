"""Edges from particles to parents: the true ones, or others that might as well have been.

Given (x_t, k_t), a parent's law is the backward kernel

    B(a | n)  proportional to  W_t-1^a  Q(k_t^n | k_t-1^a)  M(x_t^n | x_t-1^a, k_t^n).

The marginal estimator (Poyiadjis, Doucet and Singh) averages over all of it. PaRIS (Olsson and
Westerborn) and backward sampling draw from it, by independent Metropolis steps that start at the
true parent (Dau and Chopin).
"""

from typing import NamedTuple

import numpy as np

from smcref.arrays import Floats, Indices
from smcref.kernels.blocks import fill
from smcref.kernels.compiling import helper, inline
from smcref.kernels.elementary import exp_of_negative
from smcref.kernels.interface import Block, call, given, take
from smcref.kernels.look_ups import gather, gather_vector
from smcref.kernels.random import split, uniform
from smcref.kernels.records import DYNAMICS, Parts, Slice, Step, Workspace
from smcref.kernels.resampling import build_guide, look_up
from smcref.kernels.weights import exponentiate

TRUE_PARENT, SAMPLED_PARENTS, ALL_PARENTS = range(3)


class Backward(NamedTuple):
    """Which parents each particle is joined to."""

    kind: int
    n_moves: int  # Metropolis steps, for SAMPLED_PARENTS
    log_transitions: Floats  # (K + 1, K)
    indices: Indices  # (4, BLOCK_SIZE) of scratch


class Edges(NamedTuple):
    """A block of particles of step t, each joined to one of step t - 1."""

    children: Indices
    parents: Indices
    shares: Floats  # (1, ...): the weight of each edge among those of its child
    states: Floats  # the children's
    parent_states: Floats
    memo: Floats  # (2, ...): kept from one round to the next


@inline
def count_rounds(backward: Backward, step: Step, old: Slice, work: Workspace) -> int:
    """The number of edges a particle has at this step. Call it before `join`."""
    if backward.kind == TRUE_PARENT or step.t == 0:
        return 1
    if backward.kind == ALL_PARENTS:
        return old.regimes.size
    exponentiate(old.log_weights, work.weights)
    build_guide(work.weights, work.resampling)
    return 1 + backward.n_moves


@inline
def open_edges(
    backward: Backward, step: Step, new: Slice, children: Indices, work: Workspace
) -> tuple[Edges, Block]:
    """Gather what does not depend on the parents; the block holds the remaining scratch."""
    regimes, size = backward.indices[0], children.size
    gather_vector(regimes, new.regimes, children)
    block = Block(size, regimes, work.previous, work.scratch, step.row, work.scratch)
    shares, block = take(block, 1)
    memo, block = take(block, 2)
    states, block = take(block, len(new.states))
    parent_states, block = take(block, len(new.states) if step.t else 0)
    gather(states, new.states, children)
    return Edges(children, backward.indices[1, :size], shares, states, parent_states, memo), block


@inline
def join(
    parts: Parts,
    backward: Backward,
    step: Step,
    old: Slice,
    new: Slice,
    edges: Edges,
    block: Block,
    round_: int,
    labels: Indices,
    work: Workspace,
) -> None:
    """Set the parents and shares for one round, and gather the parents' states and regimes.

    `labels` tell apart the random numbers of the block's members.
    """
    kind, parents = backward.kind if step.t else TRUE_PARENT, edges.parents
    if round_ == 0:
        gather_vector(parents, new.ancestors, edges.children)
        fill(edges.shares, 1 / (1 + backward.n_moves) if kind == SAMPLED_PARENTS else 1, block.size)
    if kind != TRUE_PARENT:
        work.position[2] = DYNAMICS
        if kind == SAMPLED_PARENTS:
            key = split(step.key, -round_ - 1)  # the filter's own streams count up from 0
            _metropolis(parts, backward, old, edges, block, round_, key, labels, work)
        else:
            _share_out(parts, backward, old, new.ancestors, edges, block, round_)
    gather(edges.parent_states, old.states, parents)
    gather_vector(block.previous, old.regimes, parents)


@helper
def _log_transition(
    parts: Parts,
    backward: Backward,
    old: Slice,
    parents: Indices,
    edges: Edges,
    block: Block,
    out: Floats,
) -> None:
    """out[0] = log Q + log M, from `parents` to the children."""
    for n in range(block.size):
        out[0, n] = backward.log_transitions[old.regimes[parents[n]], block.regimes[n]]
    if len(edges.states):
        law = parts.dynamics
        gather(edges.parent_states, old.states, parents)
        call(law.log_density, (law, given(block, edges.parent_states), edges.states, out))


@helper
def _metropolis(
    parts: Parts,
    backward: Backward,
    old: Slice,
    edges: Edges,
    block: Block,
    round_: int,
    key: np.uint64,
    labels: Indices,
    work: Workspace,
) -> None:
    """Propose parents from W_t-1, and accept them with the ratio of Q M."""
    current, proposed = edges.memo[:1], edges.memo[1:]
    if round_ == 0:
        _log_transition(parts, backward, old, edges.parents, edges, block, current)
        return
    candidates, ratios = backward.indices[2, : block.size], block.scratch[0]
    for n in range(block.size):
        candidates[n] = look_up(work.resampling, uniform(key, 2 * labels[n]))
    _log_transition(parts, backward, old, candidates, edges, block, proposed)
    for n in range(block.size):
        ratios[n] = exp_of_negative(min(proposed[0, n] - current[0, n], 0.0))
    for n in range(block.size):
        accepted = uniform(key, 2 * labels[n] + 1) < ratios[n]
        edges.parents[n] = candidates[n] if accepted else edges.parents[n]
        current[0, n] = proposed[0, n] if accepted else current[0, n]


@helper
def _share_out(
    parts: Parts,
    backward: Backward,
    old: Slice,
    ancestors: Indices,
    edges: Edges,
    block: Block,
    parent: int,
) -> None:
    """Join every child to `parent`, with the share B(parent | child)."""
    largest, total, shares = edges.memo[0], edges.memo[1], edges.shares
    if parent == 0:  # a running log-sum-exp gives the normalisers, once
        for n in range(block.size):
            largest[n], total[n] = -1e300, 0.0
        for other in range(old.regimes.size):
            _log_backward(parts, backward, old, edges, block, other)
            for n in range(block.size):
                smaller = exp_of_negative(-abs(shares[0, n] - largest[n]))
                grew = shares[0, n] > largest[n]
                total[n] = total[n] * smaller + 1.0 if grew else total[n] + smaller
                largest[n] = shares[0, n] if grew else largest[n]
    _log_backward(parts, backward, old, edges, block, parent)
    for n in range(block.size):
        shares[0, n] = exp_of_negative(shares[0, n] - largest[n]) / total[n]
    for n in range(block.size):
        if shares[0, n] == 0.0:  # an impossible move may have no derivative
            edges.parents[n] = ancestors[edges.children[n]]


@inline
def _log_backward(
    parts: Parts, backward: Backward, old: Slice, edges: Edges, block: Block, parent: int
) -> None:
    for n in range(block.size):
        edges.parents[n] = parent
    _log_transition(parts, backward, old, edges.parents, edges, block, edges.shares)
    log_weight = old.log_weights[parent]
    for n in range(block.size):
        edges.shares[0, n] += log_weight
