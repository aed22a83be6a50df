"""Smoothing: reweigh the particles of each step by what came after."""

import numpy as np

from smcref.arrays import Floats, Indices
from smcref.kernels.blocks import fill
from smcref.kernels.compiling import inline, kernel
from smcref.kernels.edges import Backward, count_rounds, join, open_edges
from smcref.kernels.lineages import Front, normalise, trace_back
from smcref.kernels.noise import step_at
from smcref.kernels.random import fill_uniforms, split
from smcref.kernels.records import Job, Slice, Summaries, slice_at, slice_before
from smcref.kernels.resampling import build_guide, look_up
from smcref.kernels.views import reshaped
from smcref.kernels.weights import moments, regime_shares


@inline
def _summarise(
    weights: Floats, mass: float, particles: Slice, out: Summaries, s: int, t: int
) -> None:
    moments(weights, mass, particles.states, out.mean[s, t], out.variance[s, t])
    regime_shares(weights, mass, particles.regimes, out.regime_probs[s, t])


@kernel
def smooth_by_lag(job: Job, lag: int, front: Front) -> None:
    """Replace the summaries in `out` of each step whose descendants `lag` steps on are known."""
    data, slices, out, work = job.data, job.slices, job.out, job.work
    n_steps = data.rows.shape[1]
    latest = data.steps[1] - 1 if data.steps[1] == n_steps else data.steps[1] - 1 - lag
    for s in range(*data.series):
        held = -1
        for t in range(latest, max(data.steps[0] - lag, 0) - 1, -1):
            if work.stop[0] or out.increments[s, data.steps[1] - 1] == -np.inf:
                break
            trace_back(front, held, t, lag, slices, out, s, work.weights)
            _summarise(front.values[0], 1.0, slice_at(slices, s, t), out, s, t)
            held = t


@kernel
def sample_backwards(job: Job, backward: Backward, labels: Indices, paths: Indices) -> None:
    """Draw `paths`, (S, T, N) indices of particles, and put their summaries in `out`."""
    parts, options, _, data, start, slices, out, work = job
    last, n_paths, counts = data.steps[1] - 1, paths.shape[2], work.weights
    for s in range(*data.series):
        if out.increments[s, last] == -np.inf:
            continue
        normalise(slices.log_weights[s, last], out.increments[s, last], work.weights)
        build_guide(work.weights, work.resampling)
        fill_uniforms(work.uniforms, split(step_at(data, s, last).key, -1), 0)
        for n in range(n_paths):
            paths[s, last, n] = look_up(work.resampling, work.uniforms[n])

        for t in range(last, -1, -1):
            step = step_at(data, s, t)
            old, new = slice_before(start, slices, s, t), slice_at(slices, s, t)
            work.position[0], work.position[1] = data.first_series + s, t
            fill(reshaped(counts, (1, counts.size)), 0.0, counts.size)
            for particle in paths[s, t]:
                counts[particle] += 1.0
            _summarise(counts, n_paths, new, out, s, t)

            n_rounds = count_rounds(backward, step, old, work)
            for first in range(0, n_paths if t else 0, options.block_size):
                span = slice(first, first + options.block_size)
                edges, block = open_edges(backward, step, new, paths[s, t][span], work)
                for round_ in range(n_rounds):
                    if work.stop[0]:
                        return
                    join(parts, backward, step, old, new, edges, block, round_, labels[span], work)
                for n in range(block.size):
                    paths[s, t - 1, first + n] = edges.parents[n]
