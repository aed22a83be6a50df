"""Sparse sets of weighted particles, and their images among the ancestors."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from smcref.arrays import Floats, Indices
from smcref.kernels.blocks import fill
from smcref.kernels.compiling import helper, inline
from smcref.kernels.lanes import pad
from smcref.kernels.records import Slices, Summaries, slice_at
from smcref.kernels.views import reshaped
from smcref.kernels.weights import exponentiate_from

# Past this size, as after a wild outlier, a log-total is rounded too coarsely to normalise by.
COARSE_LOG = 1e4


class Front(NamedTuple):
    """Values on some particles of a step, zero on the rest. Row 0 is a weight.

    Going back in time lineages merge, so the members soon number far fewer than N.
    """

    values: Floats  # (rows, N)
    members: Indices  # (N + WIDTH,)
    is_member: NDArray[np.bool_]  # (N,)
    n_members: NDArray[np.int64]  # (1,)


@inline
def admit(front: Front, particles: Indices) -> None:
    count = front.n_members[0]
    for particle in particles:
        front.members[np.uint64(count)] = particle
        count += not front.is_member[particle]
        front.is_member[particle] = True
    front.n_members[0] = count


@inline
def clear(front: Front) -> None:
    members, size = front.members[: pad(front.members, front.n_members[0])], front.is_member.size
    for particle in members:
        front.is_member[particle] = False
    if members.size > size // 8:
        fill(reshaped(front.values, (1, front.values.size)), 0.0, front.values.size)
    else:
        for row in range(len(front.values)):
            for particle in members:
                front.values[row, particle] = 0.0
    front.n_members[0] = 0


@helper
def normalise(log_weights: Floats, log_total: float, weights: Floats) -> None:
    mass, _ = exponentiate_from(log_weights, log_total, weights)
    if abs(log_total) > COARSE_LOG:
        scale = 1.0 / mass
        for n in range(weights.size):
            weights[n] *= scale


@helper
def add_weights(front: Front, weights: Floats, scale: float) -> None:
    """Add scale * weights to row 0, and admit every particle of positive weight.

    It leaves the members in order, and so siblings side by side.
    """
    for n in range(weights.size):
        front.values[0, n] += scale * weights[n]
    for n in range(weights.size):
        front.is_member[n] |= weights[n] > 0.0
    count = 0
    for n in range(weights.size):
        front.members[np.uint64(count)] = n
        count += front.is_member[n]
    front.n_members[0] = count


@helper
def _to_parents(front: Front, ancestors: Indices, spare: Floats) -> None:
    """Move each member's weight to its parent."""
    count = front.n_members[0]
    for j in range(count):
        spare[j] = front.values[0, front.members[j]]
    clear(front)
    for j in range(count):
        front.members[j] = parent = ancestors[front.members[j]]
        front.values[0, parent] += spare[j]
    admit(front, front.members[:count])


@inline
def trace_back(
    front: Front, held: int, t: int, lag: int, slices: Slices, out: Summaries, s: int, spare: Floats
) -> None:
    """Weigh the particles of step t by their descendants at step t + lag, or at the last step.

    `held` is the step for which `front` was last filled, or -1; near the end, that saves work.
    """
    last = out.increments.shape[1] - 1
    step = min(t + lag, last)
    if held == t + 1 and step == last:
        step = held
    else:
        clear(front)
        normalise(slice_at(slices, s, step).log_weights, out.increments[s, step], spare)
        add_weights(front, spare, 1.0)
    for later in range(step, t, -1):
        _to_parents(front, slice_at(slices, s, later).ancestors, spare)
