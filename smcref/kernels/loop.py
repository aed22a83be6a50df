"""The particle loop: Algorithm 1 of Brady and Li, with regimes.

    select   a ~ W_t-1,  k_t ~ q(. | r_t-1^a),  r_t = R(k_t, r_t-1^a)
    move     x_t ~ m(. | x_t-1^a, k_t, y_t)
    weigh    w_t = (Q / q) (M / m) G(y_t | x_t, k_t) / N

Q is the switching law and R its memory update, M the dynamics, G the observation law, and q and m
the proposals. Unless there is a state proposal, m is M.
"""

import numpy as np

from smcref.arrays import Floats, Indices
from smcref.kernels.blocks import broadcast, fill, total
from smcref.kernels.compiling import inline, kernel
from smcref.kernels.interface import Block, call, given, take
from smcref.kernels.look_ups import gather, gather_vector
from smcref.kernels.noise import draw_state_noise, step_at
from smcref.kernels.pairs import select_pairs
from smcref.kernels.records import (
    DYNAMICS,
    INITIAL,
    NO_PAIRS,
    OBSERVATION,
    STATE_PROPOSAL,
    SWITCHING,
    Job,
    Options,
    Parts,
    RegimeTable,
    Slice,
    Step,
    Workspace,
    slice_at,
    slice_before,
)
from smcref.kernels.selection import (
    allocate_equally,
    choose_regimes,
    keep_ancestors,
    resample_ancestors,
)
from smcref.kernels.simd import never_inline
from smcref.kernels.views import columns_from, reshaped
from smcref.kernels.weights import exponentiate, moments, regime_shares


@kernel
def run_filter(job: Job) -> None:
    """Carry each series through the steps in `job.data`."""
    never_inline()
    parts, options, table, data, start, slices, out, work = job
    weights = work.weights
    for s in range(*data.series):
        old = slice_before(start, slices, s, data.steps[0])
        mass, log_total, ess = exponentiate(old.log_weights, weights)
        for i in range(*data.steps):
            if work.stop[0]:
                return
            step = step_at(data, s, i)
            new = slice_at(slices, s, i)
            work.position[0], work.position[1] = data.first_series + s, step.t

            alive, threshold = mass > 0.0, options.ess_threshold
            degenerate = threshold >= 1.0 or ess < threshold * weights.size
            out.resampled[s, i] = resample = alive and degenerate and step.t > 0
            if alive and options.pair_rule != NO_PAIRS:
                observed = n_observed(parts, step) > 0
                select_pairs(parts, options, step, observed, resample, old, new, mass, work)
            elif resample:
                resample_ancestors(options, step, old, mass, log_total, new, work)
            else:
                keep_ancestors(old, log_total if alive else 0.0, new)
            if alive:
                _extend(parts, options, table, step, old, new, work)
            else:
                _blank(new)

            mass, log_total, ess = exponentiate(new.log_weights, weights)
            out.increments[s, i], out.ess[s, i] = log_total, ess
            moments(weights, mass, new.states, out.mean[s, i], out.variance[s, i])
            regime_shares(weights, mass, new.regimes, out.regime_probs[s, i])
            if alive and not abs(mass + total(out.mean[s, i], len(new.states))) < np.inf:
                _blame(parts, step, new, mass, work)
            old = new


@inline
def _extend(
    parts: Parts,
    options: Options,
    table: RegimeTable,
    step: Step,
    old: Slice,
    new: Slice,
    work: Workspace,
) -> None:
    """Give particles whose ancestors are chosen their regimes, memories, states and weights."""
    switching, observation, role = parts.switching, parts.observation, mover(parts, step)
    law, observed, n_particles = parts[role], n_observed(parts, step) > 0, new.regimes.size
    y, scratch = work.scratch[: observation.size], work.scratch[observation.size :]
    broadcast(y, step.row, min(options.block_size, n_particles))
    if options.equal_allocation:
        allocate_equally(switching.size, step, new, work)

    for first in range(0, n_particles, options.block_size):
        ancestors = new.ancestors[first : first + options.block_size]
        size, states = ancestors.size, columns_from(new.states, first)
        log_weights = reshaped(new.log_weights[first:], (1, size))
        block = Block(size, new.regimes[first:], work.previous, states, step.row, scratch)

        # Select the regime, and update the memory.
        if switching.size > 1 or old.memory.size:
            work.position[2] = SWITCHING
            gather_vector(block.previous, old.regimes, ancestors)
            parents = with_parents(block, old.memory, ancestors)
            if options.pair_rule == NO_PAIRS:
                choose_regimes(switching, options, table, step, first, parents, log_weights[0])
            if old.memory.size:
                memory = columns_from(new.memory, first)
                call(switching.update, (switching, parents, memory, memory))
        else:
            for n in range(size):
                block.regimes[n] = 0

        # Move.
        if states.size:
            work.position[2] = role
            parents = with_parents(block, old.states[: len(states) if step.t else 0], ancestors)
            noise, parents = take(parents, law.n_normals + law.n_uniforms)
            if new.noise.size:
                noise = columns_from(new.noise[: len(noise)], first)
            draw_state_noise(step, law, first, size, noise)
            call(law.sample, (law, parents, noise, states))
            if role == STATE_PROPOSAL:
                _correct_for_proposal(parts, parents, states, log_weights, work)

        # Weigh.
        if observed:
            work.position[2] = OBSERVATION
            call(observation.log_density, (observation, block, y, log_weights))


@inline
def with_parents(block: Block, values: Floats, ancestors: Indices) -> Block:
    """The same particles, conditioned on their ancestors' columns of `values`."""
    gathered, block = take(block, len(values))
    gather(gathered, values, ancestors)
    return given(block, gathered)


@inline
def n_observed(parts: Parts, step: Step) -> int:
    count = 0
    for i in range(parts.observation.size):
        count += not np.isnan(step.row[i])
    return count


@inline
def mover(parts: Parts, step: Step) -> int:
    """The role of the law that draws x_t. A state proposal needs the whole of y_t."""
    if step.t == 0:
        return INITIAL
    proposed = parts.state_proposal.size > 0 and n_observed(parts, step) == parts.observation.size
    return STATE_PROPOSAL if proposed else DYNAMICS


@inline
def _correct_for_proposal(
    parts: Parts, block: Block, states: Floats, log_weights: Floats, work: Workspace
) -> None:
    """Add log M - log m."""
    term, block = take(block, 1)
    for role, sign in ((STATE_PROPOSAL, -1.0), (DYNAMICS, 1.0)):
        work.position[2], law = role, parts[role]
        fill(term, 0.0, block.size)
        call(law.log_density, (law, block, states, term))
        invalid = False
        for n in range(block.size):
            invalid |= not (sign * term[0, n] < np.inf and abs(states[0, n]) < np.inf)
            log_weights[0, n] += sign * term[0, n]
        if invalid:
            raise FloatingPointError("it returned NaN, or made a weight infinite")


@inline
def _blame(parts: Parts, step: Step, new: Slice, mass: float, work: Workspace) -> None:
    """A step's summaries are not finite: raise, unless that is because every weight is zero."""
    work.position[2] = mover(parts, step)
    for i in range(len(new.states)):
        for n in range(new.regimes.size):
            if not abs(new.states[i, n]) < np.inf:
                raise FloatingPointError("it returned NaN or infinity")
    if np.isnan(mass):
        work.position[2] = OBSERVATION
        raise FloatingPointError("its log-density is NaN or +infinity")


@inline
def _blank(new: Slice) -> None:
    """Every weight is zero, so there is nothing to extend."""
    for values in (new.states, new.memory, new.noise):
        fill(values, np.nan, new.regimes.size)
    for n in range(new.regimes.size):
        new.regimes[n] = 0
