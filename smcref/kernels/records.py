"""What the particle loop reads and writes.

S counts series, T steps, H kept slices, N particles and K regimes.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from smcref.arrays import Floats, Indices
from smcref.kernels.compiling import inline
from smcref.kernels.interface import Record
from smcref.kernels.resampling import ResamplingSpace

ROLES = ("switching", "initial", "dynamics", "observation", "state_proposal")
SWITCHING, INITIAL, DYNAMICS, OBSERVATION, STATE_PROPOSAL = range(5)
NO_PAIRS, LOOK_AHEAD, PER_REGIME = range(3)
BUCKETS, UNSETTLED = 2048, 2**15


class Parts(NamedTuple):
    switching: Record
    initial: Record
    dynamics: Record
    observation: Record
    state_proposal: Record  # of size 0 if there is none


class Options(NamedTuple):
    scheme: int
    ess_threshold: float
    soft_alpha: float  # resample from alpha W + (1 - alpha) / N
    uniform_share: float  # propose regimes from (1 - share) Q + share / K
    equal_allocation: bool
    pair_rule: int  # how to choose ancestors and regimes together, if at all
    block_size: int  # a multiple of 32 below BLOCK_SIZE; results do not depend on it


class RegimeTable(NamedTuple):
    """The regime proposal q, tabulated by previous regime. Empty unless switching is Markov."""

    cdf: Floats  # (K + 1, K)
    # (K + 1, BUCKETS): the first regime in a bucket of [0, 1), plus UNSETTLED if there are more
    guide: NDArray[np.uint16]
    log_ratio: Floats  # (K + 1, K): log Q - log q


class Data(NamedTuple):
    rows: Floats  # (S, T, dy + du)
    noise: Floats  # (S, T, streams, N) if the caller supplies it, else empty
    key: np.uint64
    first_series: int  # position of these series in the whole batch
    first_step: int  # the time t of row 0
    series: tuple[int, int]  # the ranges of series and of steps to work on
    steps: tuple[int, int]


class Slices(NamedTuple):
    """The particles of H steps; step t is kept in slot t mod H. If S is 1, series take turns."""

    states: Floats  # (S, H, dx, N)
    memory: Floats  # (S, H, dr, N)
    noise: Floats  # (S, H, dn, N): what made each state; dn = 0 unless gradients need it
    regimes: Indices  # (S, H, N)
    ancestors: Indices  # (S, H, N)
    log_weights: Floats  # (S, H, N): their exponentials sum to the likelihood increment


class Slice(NamedTuple):
    """The particles of one series at one step."""

    states: Floats
    memory: Floats
    noise: Floats
    regimes: Indices
    ancestors: Indices
    log_weights: Floats


class Summaries(NamedTuple):
    increments: Floats  # (S, T)
    mean: Floats  # (S, T, dx)
    variance: Floats  # (S, T, dx)
    regime_probs: Floats  # (S, T, K)
    ess: Floats  # (S, T)
    resampled: NDArray[np.bool_]  # (S, T)


class PairSpace(NamedTuple):
    """Scratch for selecting among (ancestor, regime) pairs; empty if that is not done."""

    chances: Floats  # (K, N)
    eta: Floats  # (K, N)
    resampling: ResamplingSpace


class Workspace(NamedTuple):
    """One thread's scratch."""

    weights: Floats  # (N,)
    uniforms: Floats  # (N,)
    resampling: ResamplingSpace
    pairs: PairSpace
    previous: Indices  # (BLOCK_SIZE,)
    scratch: Floats  # (rows, BLOCK_SIZE)
    position: NDArray[np.int64]  # series, step and role, to name in an error
    stop: NDArray[np.bool_]  # set from outside to abandon the run


class Job(NamedTuple):
    """What the loop works on, and so the first argument of every kernel that follows it."""

    parts: Parts
    options: Options
    table: RegimeTable
    data: Data
    start: Slices  # the parents of row 0
    slices: Slices
    out: Summaries
    work: Workspace


class Step(NamedTuple):
    """One step of one series."""

    t: int
    row: Floats  # y_t, then the inputs
    key: np.uint64
    noise: Floats  # (streams, N) if the caller supplies it, else empty


@inline
def slice_at(slices: Slices, series: int, step: int) -> Slice:
    n_series, n_slots = slices.regimes.shape[:2]
    series, slot = min(series, n_series - 1), step % n_slots
    return Slice(
        slices.states[series, slot],
        slices.memory[series, slot],
        slices.noise[series, slot],
        slices.regimes[series, slot],
        slices.ancestors[series, slot],
        slices.log_weights[series, slot],
    )


@inline
def slice_before(start: Slices, slices: Slices, series: int, step: int) -> Slice:
    """The parents of `step`; those of step 0 are the one slice of `start`."""
    return slice_at(slices, series, step - 1) if step else slice_at(start, series, 0)
