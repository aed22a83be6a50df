"""What the backward-looking methods share: their requirements, and their scratch."""

import numpy as np

from smcref.arrays import log_of
from smcref.engine import Engine
from smcref.kernels.edges import TRUE_PARENT, Backward
from smcref.kernels.interface import BLOCK_SIZE
from smcref.kernels.lanes import WIDTH
from smcref.kernels.lineages import Front
from smcref.model import Model

CHUNK_BYTES = 2**22  # of slices that an observer lets the filter run ahead by


def obstacle(model: Model) -> str | None:
    """Why a particle cannot be joined to a parent other than its own, if it cannot."""
    if model.switching.markov_table() is None:
        name = type(model.switching).__name__
        return f"switching that remembers only the last regime, and {name} remembers more"
    if model.dynamics and not model.dynamics.has_density:
        return "a density for the dynamics, and theirs is singular or was not given"
    return None


def backward_for(engine: Engine, kind: int, n_moves: int) -> Backward:
    """One thread's description of the edges."""
    table = engine.model.switching.markov_table() if kind != TRUE_PARENT else None
    log_transitions = np.empty((0, 0)) if table is None else log_of(table)
    return Backward(kind, n_moves, log_transitions, np.empty((4, BLOCK_SIZE), np.uint32))


def empty_front(n_rows: int, n_particles: int, *stack: int) -> Front:
    return Front(
        np.zeros((*stack, n_rows, n_particles)),
        np.empty((*stack, n_particles + WIDTH), np.uint32),
        np.zeros((*stack, n_particles), dtype=bool),
        np.zeros((*stack, 1), np.int64),
    )


def chunk_length(engine: Engine) -> int:
    return max(1, min(256, int(CHUNK_BYTES / engine.slice_bytes())))
