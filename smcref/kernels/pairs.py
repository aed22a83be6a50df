"""Selection that chooses a particle's ancestor a and regime j together.

Pairs are drawn from p(a, j), proportional to W_a Q(j | r_a) eta(a, j), and weighted by 1 / eta.
Any positive eta leaves the likelihood unbiased.

- Look-ahead (the auxiliary particle filter of Pitt and Shephard, over pairs): eta guesses at
  p(y_t | x_t-1^a, j), with a floor in case the guess is poor.
- Per regime (the interacting multiple model filter of Boers and Driessen): eta = 1 / P(k_t = j),
  so that every possible regime gets the same number of particles.
"""

import math

import numpy as np

from smcref.arrays import Floats
from smcref.kernels.blocks import broadcast, dot, fill, total
from smcref.kernels.compiling import helper, inline, reduction
from smcref.kernels.elementary import PASS, apply_log
from smcref.kernels.interface import Block, call, given, take
from smcref.kernels.look_ups import gather_vector
from smcref.kernels.noise import REGIME_STREAM, draw, draw_for_resampling
from smcref.kernels.records import (
    DYNAMICS,
    INITIAL,
    LOOK_AHEAD,
    OBSERVATION,
    SWITCHING,
    Options,
    Parts,
    Slice,
    Step,
    Workspace,
)
from smcref.kernels.resampling import draw_ancestors
from smcref.kernels.simd import loops_are_independent
from smcref.kernels.views import columns_from, reshaped
from smcref.kernels.weights import exponentiate_from, maximum

# The shares of look-ahead's pairs that are drawn per regime, so that a rare switch which y_t barely
# shows is still followed, and from W Q alone, so that no weight exceeds G / BLIND_SHARE.
REGIME_SHARE, BLIND_SHARE = 0.2, 0.05
CAUTION = 0.8  # widens the guess beyond what its curvature suggests


@inline
def select_pairs(
    parts: Parts,
    options: Options,
    step: Step,
    observed: bool,
    resample: bool,
    old: Slice,
    new: Slice,
    mass: float,
    work: Workspace,
) -> None:
    """Fill the ancestors, regimes and log-weights of `new`. `work.weights` is W times `mass`."""
    chances, eta, size = work.pairs.chances, work.pairs.eta, new.regimes.size
    flat_chances, flat_eta = reshaped(chances, (eta.size,)), reshaped(eta, (eta.size,))
    looking = options.pair_rule == LOOK_AHEAD
    fill(eta, 0.0, size)
    for first in range(0, size, options.block_size):
        count = min(options.block_size, size - first)
        memory = columns_from(old.memory, first)
        block = Block(count, work.previous, old.regimes[first:], memory, step.row, work.scratch)
        work.position[2], law = SWITCHING, parts.switching
        call(law.probabilities, (law, block, memory, columns_from(chances, first)))
        if looking and observed:
            parents = given(
                block, columns_from(old.states[: len(old.states) * (step.t > 0)], first)
            )
            _guess(parts, step, parents, columns_from(eta, first), work)
    _times_weights(chances, eta, work.weights, 1.0 / mass, -np.inf if looking else 0.0)

    scale, regime_share, blind_share = 0.0, 1.0, 0.0
    if looking:
        best, regime_share, blind_share = maximum(flat_eta), REGIME_SHARE, BLIND_SHARE
        sharpness = _sharpness(parts, step, old, best, work) if observed else 1.0
        mean = _exponentiate(flat_chances, flat_eta, best if best > -np.inf else 0.0, sharpness)
        scale = (1.0 - regime_share - blind_share) / mean if mean > 1e-300 else 0.0
    pair_mass = 0.0
    for j in range(len(eta)):
        floor = blind_share + regime_share / (len(eta) * max(total(chances[j], size), 1e-300))
        pair_mass += _finish(chances[j], eta[j], scale, floor)

    if resample or step.t == 0:
        draw_for_resampling(step, options.scheme, work.uniforms)
        pairs, space = new.ancestors, work.pairs.resampling
        draw_ancestors(options.scheme, flat_chances, pair_mass, work.uniforms, space, pairs)
        _unpack(new, flat_eta, pair_mass / size)
        for n in range(0 if step.t else size):  # the first parents are all alike
            new.ancestors[n] = n
    else:
        draw(step, REGIME_STREAM, False, 0, size, work.uniforms)
        _choose_regimes_only(chances, eta, work.uniforms, new)


@inline
def _centre_noise(parts: Parts, step: Step, block: Block) -> tuple[Floats, Block]:
    law = parts.dynamics if step.t else parts.initial
    noise, block = take(block, law.n_normals + law.n_uniforms)
    fill(noise[: law.n_normals], 0.0, block.size)
    fill(noise[law.n_normals :], 0.5, block.size)
    return noise, block


@inline
def _move_and_weigh(
    parts: Parts, step: Step, block: Block, noise: Floats, y: Floats, out: Floats, work: Workspace
) -> None:
    work.position[2] = role = DYNAMICS if step.t else INITIAL
    law, observation = parts[role], parts.observation
    states, block = take(block, law.size)
    if law.size:
        call(law.sample, (law, block, noise, states))
    work.position[2] = OBSERVATION
    call(observation.log_density, (observation, given(block, states), y, out))


@inline
def _guess(parts: Parts, step: Step, block: Block, out: Floats, work: Workspace) -> None:
    """out[j] += log G(y | x, j), where x is each parent's move in regime j with no noise."""
    noise, block = _centre_noise(parts, step, block)
    y, block = take(block, parts.observation.size)
    broadcast(y, step.row, block.size)
    for j in range(len(out)):
        for n in range(block.size):
            block.regimes[n] = j
        _move_and_weigh(parts, step, block, noise, y, out[j : j + 1], work)


@helper
def _times_weights(
    chances: Floats, guesses: Floats, weights: Floats, scale: float, void: float
) -> None:
    """Turn Q into W Q, and replace by `void` any guess that is invalid or has no chance."""
    for j in range(len(chances)):
        for n in range(weights.size):
            chances[j, n] = chance = chances[j, n] * weights[n] * scale
            # Adding, where a plain choice would do, keeps LLVM from a slow masked store.
            guess = guesses[j, n]
            guesses[j, n] = (guess if (chance > 0.0) & (guess < np.inf) else void) + 0.0
    loops_are_independent()


@inline
def _sharpness(parts: Parts, step: Step, old: Slice, best: float, work: Workspace) -> float:
    """The power of G that widens it to allow for the noise of the move.

    If log G has curvature -h in a unit of noise, averaging over the noise divides it by 1 + h. This
    measures h at the best pair, by second differences.
    """
    law, guesses = parts.dynamics if step.t else parts.initial, work.pairs.eta
    n_noises = law.n_normals + law.n_uniforms
    if n_noises == 0 or best == -np.inf:
        return 1.0
    regime = parent = 0
    while maximum(guesses[regime]) != best:
        regime += 1
    while guesses[regime, parent] != best:
        parent += 1

    block = Block(2 * n_noises, work.previous, work.previous, guesses, step.row, work.scratch)
    parents, block = take(block, law.size if step.t else 0)
    y, block = take(block, parts.observation.size)
    values, block = take(block, 1)
    noise, block = _centre_noise(parts, step, given(block, parents))
    broadcast(parents, old.states[:, parent], block.size)
    broadcast(y, step.row, block.size)
    fill(values, -best, block.size)
    for i in range(n_noises):
        sd = 1.0 if i < law.n_normals else math.sqrt(1 / 12)
        noise[i, 2 * i] += sd
        noise[i, 2 * i + 1] -= sd
        block.regimes[2 * i] = block.regimes[2 * i + 1] = regime
    _move_and_weigh(parts, step, block, noise, y, values, work)
    curvature = abs(total(values[0], block.size)) / min(n_noises, parts.observation.size)
    return CAUTION / (1.0 + curvature) if curvature < 1e12 else 1e-12


@helper
def _exponentiate(chances: Floats, guesses: Floats, best: float, sharpness: float) -> float:
    """Turn guesses at log G into G to the power `sharpness`, and return their mean under W Q."""
    mean = 0.0
    for first in range(0, guesses.size, PASS):
        some = guesses[first : first + PASS]
        for i in range(some.size):
            some[i] = sharpness * (some[i] - best)
        exponentiate_from(some, 0.0, some)
        mean += dot(chances[first:], some, some.size)
    return mean


@reduction
def _finish(chances: Floats, eta: Floats, scale: float, floor: float) -> float:
    """Scale and lift eta, turn W Q into W Q eta, and return the sum of that."""
    mass = 0.0
    for n in range(chances.size):
        eta[n] = scale * eta[n] + floor
        chances[n] *= eta[n]
        mass += chances[n]
    return mass


@inline
def _unpack(new: Slice, eta: Floats, scale: float) -> None:
    """`new.ancestors` holds indices j N + a of pairs."""
    size = new.ancestors.size
    gather_vector(new.log_weights, eta, new.ancestors)
    for n in range(size):
        new.log_weights[n] = scale / new.log_weights[n]
    apply_log(new.log_weights)
    for n in range(size):
        regime = np.int32((np.int32(new.ancestors[n]) + 0.5) * (1.0 / size))
        new.regimes[n] = regime
        new.ancestors[n] -= regime * size


@inline
def _choose_regimes_only(chances: Floats, eta: Floats, uniforms: Floats, new: Slice) -> None:
    """With no resampling, each particle draws its regime from p(j | a)."""
    for n in range(uniforms.size):
        mass = 0.0
        for j in range(len(chances)):
            mass += chances[j, n]
        regime, cumulative = 0, 0.0
        for j in range(len(chances) - 1):
            cumulative += chances[j, n]
            regime += cumulative <= uniforms[n] * mass
        new.ancestors[n], new.regimes[n] = n, regime
        new.log_weights[n] = math.log(mass / eta[regime, n]) if mass > 0.0 else -np.inf
