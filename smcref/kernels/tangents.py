"""Forward mode: every particle carries the tangents of its log-weight, state and memory."""

from typing import NamedTuple

import numpy as np

from smcref.arrays import Floats
from smcref.kernels.blocks import fill
from smcref.kernels.compiling import helper, inline, kernel
from smcref.kernels.derivatives import (
    LOG_G,
    N_TERMS,
    Estimator,
    carried_share,
    error_slope,
    pull_back_step,
)
from smcref.kernels.edges import Edges, count_rounds, join, open_edges
from smcref.kernels.interface import take
from smcref.kernels.lineages import Front, normalise, trace_back
from smcref.kernels.noise import step_at
from smcref.kernels.records import Job, Slice, Slices, Summaries, slice_at, slice_before
from smcref.kernels.views import reshaped


class ForwardSpace(NamedTuple):
    """P counts the slots of the gradient."""

    # (S, H, N, rows, P). The rows are log W, then x and r, then if wanted each term of log w.
    tangents: Floats
    local: Floats  # (block size, P)
    front: Front


@kernel
def carry_tangents(job: Job, estimator: Estimator, space: ForwardSpace, gradient: Floats) -> None:
    """Follow the filter through the steps that it has just taken, adding to `gradient`, (S, P)."""
    parts, options, _, data, start, slices, out, work = job
    backward, n_carried = estimator.backward, estimator.n_states + estimator.n_memory
    n_slots, n_particles, n_rows, width = space.tangents.shape[1:]
    for s in range(*data.series):
        for t in range(*data.steps):
            if out.increments[s, t] == -np.inf:
                break
            step, resampled = step_at(data, s, t), out.resampled[s, t]
            old, new = slice_before(start, slices, s, t), slice_at(slices, s, t)
            before, after = space.tangents[s, (t - 1) % n_slots], space.tangents[s, t % n_slots]
            work.position[0], work.position[1] = data.first_series + s, t
            fill(reshaped(after, (1, after.size)), 0.0, after.size)
            n_rounds, cut = (
                count_rounds(backward, step, old, work),
                estimator.truncate and resampled,
            )

            for first in range(0, n_particles, len(space.local)):
                # A particle of weight zero has no derivative, and no influence.
                living, count = backward.indices[3], 0
                for n in range(first, min(first + len(space.local), n_particles)):
                    living[count] = n
                    count += new.log_weights[n] > -np.inf
                edges, block = open_edges(backward, step, new, living[:count], work)
                bar, block = take(block, N_TERMS + n_carried)
                parent_bar, block = take(block, n_carried)
                for round_ in range(n_rounds if count else 0):
                    if work.stop[0]:
                        return
                    join(
                        parts, backward, step, old, new, edges, block, round_, edges.children, work
                    )
                    for row in range(n_rows):
                        # Pulling back a unit cotangent gives one row of each child's Jacobian.
                        _seed(bar, row, n_carried, edges, round_)
                        fill(space.local[:count], 0.0, width)
                        pull_back_step(
                            parts,
                            options,
                            estimator,
                            step,
                            cut,
                            old,
                            new,
                            edges,
                            block,
                            bar,
                            parent_bar,
                            space.local,
                            work,
                        )
                        _chain(
                            edges,
                            space.local,
                            parent_bar[: n_carried if t else 0],
                            before,
                            after,
                            row,
                        )
                    for n in range(count if t else 0):
                        parent, log_total = edges.parents[n], out.increments[s, t - 1]
                        kept = carried_share(estimator, options, resampled, old, log_total, parent)
                        _add(
                            after[edges.children[n], 0],
                            kept * edges.shares[0, n],
                            before[parent, 0],
                        )

            if estimator.lag >= 0:
                _read_off_lagged(estimator.lag, t, slices, out, s, space, work.weights, gradient[s])
            else:
                normalise(new.log_weights, out.increments[s, t], work.weights)
                _read_off(
                    estimator, new, out.mean, s, t, work.weights, after, space.local[0], gradient[s]
                )


@inline
def _add(out: Floats, scale: float, values: Floats) -> None:
    if scale != 0.0:
        for p in range(out.size):
            out[p] += scale * values[p]


@inline
def _seed(bar: Floats, row: int, n_carried: int, edges: Edges, round_: int) -> None:
    """Cotangents that pick out one row of the tangents."""
    fill(bar, 0.0, edges.children.size)
    if 0 < row <= n_carried:
        fill(bar[N_TERMS + row - 1 : N_TERMS + row], 1.0, edges.children.size)
        return
    for term in range(N_TERMS):
        if row == 0 or row == 1 + n_carried + term:
            for n in range(edges.children.size):
                # With several edges x is constant, so log G is the same on each: count it once.
                bar[term, n] = edges.shares[0, n] if term != LOG_G else 1.0 * (round_ == 0)


@helper
def _chain(
    edges: Edges, local: Floats, parent_bar: Floats, before: Floats, after: Floats, row: int
) -> None:
    """The chain rule: the direct derivative, plus that through the parent's x and r."""
    for n in range(edges.children.size):
        tangent = after[edges.children[n], row]
        _add(tangent, 1.0, local[n])
        for j in range(len(parent_bar)):
            _add(tangent, parent_bar[j, n], before[edges.parents[n], 1 + j])


@helper
def _read_off(
    estimator: Estimator,
    new: Slice,
    mean: Floats,
    s: int,
    t: int,
    weights: Floats,
    tangents: Floats,
    increment: Floats,
    gradient: Floats,
) -> None:
    """Turn d log w into d log W, and add this step's share of the objective's gradient."""
    fill(reshaped(increment, (1, increment.size)), 0.0, increment.size)
    for n in range(weights.size):
        _add(increment, weights[n], tangents[n, 0])
    for n in range(weights.size):
        _add(tangents[n, 0], -1.0, increment)
    if not estimator.targets.size:
        _add(gradient, 1.0, increment)
        return
    # d mean = sum of W (dx + (x - mean) d log W)
    for i in range(estimator.targets.shape[2]):
        slope = error_slope(estimator, mean, s, t, i)
        for n in range(weights.size):
            _add(gradient, slope * weights[n] * (new.states[i, n] - mean[s, t, i]), tangents[n, 0])
            if estimator.n_states:
                _add(gradient, slope * weights[n], tangents[n, 1 + i])


@helper
def _read_off_lagged(
    lag: int,
    t: int,
    slices: Slices,
    out: Summaries,
    s: int,
    space: ForwardSpace,
    spare: Floats,
    gradient: Floats,
) -> None:
    """Add the term of step t - lag, and at the last step all that remain."""
    front, held = space.front, -1
    latest = t if t == out.increments.shape[1] - 1 else t - lag
    for due in range(latest, max(t - lag, 0) - 1, -1):
        trace_back(front, held, due, lag, slices, out, s, spare)
        terms, held = space.tangents[s, due % space.tangents.shape[1]], due
        for particle in front.members[: front.n_members[0]]:
            _add(gradient, front.values[0, particle], terms[particle, 0])
