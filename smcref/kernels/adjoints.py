"""Reverse mode: cotangents of log-weights, states and memories flow back through the genealogy."""

import numpy as np

from smcref.arrays import Floats
from smcref.kernels.blocks import fill, total
from smcref.kernels.compiling import helper, inline, kernel
from smcref.kernels.derivatives import (
    CORRECTION,
    LOG_G,
    LOG_Q,
    N_TERMS,
    Estimator,
    carried_share,
    error_slope,
    pull_back_step,
)
from smcref.kernels.edges import count_rounds, join, open_edges
from smcref.kernels.interface import take
from smcref.kernels.lanes import WIDTH, pad
from smcref.kernels.lineages import Front, add_weights, admit, clear, normalise, trace_back
from smcref.kernels.look_ups import gather, scatter_add
from smcref.kernels.loop import run_filter
from smcref.kernels.noise import step_at
from smcref.kernels.records import Data, Job, Slice, Summaries, slice_at, slice_before
from smcref.kernels.views import columns_from

# A weight far below the rounding of their sum. Such a particle is swept only for its offspring,
# which spares most of those that were proposed in the wrong regime.
_NEGLIGIBLE = 1e-18


@kernel
def filter_and_sweep(job: Job, estimator: Estimator, fronts: Front, gradient: Floats) -> None:
    """Filter each series and, while its slices are in the cache, sweep back to fill `gradient`.

    `fronts` stacks three empty fronts: two for alternate steps, and one for lagged weights.
    """
    parts, options, table, data, start, slices, out, work = job
    backward, n_carried = estimator.backward, estimator.n_states + estimator.n_memory
    last, lagged = data.steps[1] - 1, _front(fronts, 2)
    for s in range(*data.series):
        alone = Data(*data[:-2], (s, s + 1), data.steps)
        run_filter(Job(parts, options, table, alone, start, slices, out, work))
        if work.stop[0] or out.increments[s, last] == -np.inf:
            continue
        for t in range(last, -1, -1):
            step, resampled = step_at(data, s, t), out.resampled[s, t]
            old, new = slice_before(start, slices, s, t), slice_at(slices, s, t)
            front, parents = _front(fronts, t % 2), _front(fronts, 1 - t % 2)
            work.position[0], work.position[1] = data.first_series + s, t

            # Turn the cotangents of log W into those of log w, and add the objective's own.
            if estimator.lag >= 0:
                trace_back(
                    lagged,
                    t + 1 if t < last else -1,
                    t,
                    estimator.lag,
                    slices,
                    out,
                    s,
                    work.weights,
                )
                _merge(front, lagged)
            elif t == last or estimator.targets.size or not estimator.hold_proposals:
                _add_objective(estimator, new, out, s, t, work.weights, front)
            # Otherwise they sum to 1, which cancels that: only surviving lineages count.

            n_rounds, cut = (
                count_rounds(backward, step, old, work),
                estimator.truncate and resampled,
            )
            members = front.members[: pad(front.members, front.n_members[0])]
            for first in range(0, members.size, options.block_size):
                children = members[first : first + options.block_size]
                edges, block = open_edges(backward, step, new, children, work)
                weight_bar, block = take(block, 1)
                bar, block = take(block, N_TERMS + n_carried)
                parent_bar, block = take(block, n_carried)
                gather(weight_bar, front.values, children)
                gather(bar[N_TERMS:], front.values[1:], children)
                n_real = min(front.n_members[0] - first, block.size)
                for rows in (weight_bar, bar[N_TERMS:]):  # the padding has no cotangents
                    fill(columns_from(rows, n_real), 0.0, WIDTH)
                for round_ in range(n_rounds):
                    if work.stop[0]:
                        return
                    join(parts, backward, step, old, new, edges, block, round_, children, work)
                    for n in range(block.size):
                        bar[LOG_Q, n] = bar[CORRECTION, n] = weight_bar[0, n] * edges.shares[0, n]
                        # With several edges x is constant, so log G is the same on each.
                        bar[LOG_G, n] = weight_bar[0, n] if round_ == 0 else 0.0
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
                        gradient[s : s + 1],
                        work,
                    )
                    if t == 0:
                        break
                    admit(parents, edges.parents)
                    for n in range(block.size):
                        parent, log_total = edges.parents[n], out.increments[s, t - 1]
                        kept = carried_share(estimator, options, resampled, old, log_total, parent)
                        weight = kept * weight_bar[0, n] * edges.shares[0, n]
                        parents.values[0, parent] += weight
                    scatter_add(parents.values[1:], parent_bar, edges.parents)
            clear(front)


@inline
def _front(fronts: Front, i: int) -> Front:
    return Front(fronts.values[i], fronts.members[i], fronts.is_member[i], fronts.n_members[i])


@inline
def _merge(front: Front, other: Front) -> None:
    members = other.members[: other.n_members[0]]
    admit(front, members)
    for particle in members:
        front.values[0, particle] += other.values[0, particle]


@helper
def _add_objective(
    estimator: Estimator, new: Slice, out: Summaries, s: int, t: int, weights: Floats, front: Front
) -> None:
    # log W = log w - log Z and d log Z = sum of W d log w; the likelihood is the sum of log Z.
    normalise(new.log_weights, out.increments[s, t], weights)
    for n in range(weights.size):
        weights[n] = weights[n] if weights[n] > _NEGLIGIBLE else 0.0
    increment_bar = 0.0 if estimator.targets.size else 1.0
    add_weights(front, weights, increment_bar - total(front.values[0], weights.size))
    # d mean = sum of W (dx + (x - mean) d log w)
    for i in range(estimator.targets.shape[2]):
        slope, mean = error_slope(estimator, out.mean, s, t, i), out.mean[s, t, i]
        for n in range(weights.size):
            front.values[0, n] += slope * weights[n] * (new.states[i, n] - mean)
        for n in range(weights.size if estimator.n_states else 0):
            front.values[1 + i, n] += slope * weights[n]
