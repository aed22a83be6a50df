"""The regime proposal of a Markov model, tabulated once so that a draw is a look-up."""

from functools import lru_cache

import numpy as np

from smcref.arrays import log_of
from smcref.kernels.records import BUCKETS, UNSETTLED, RegimeTable
from smcref.parts.base import Switching


@lru_cache(maxsize=4)
def tabulate(switching: Switching, uniform_share: float) -> RegimeTable:
    """Tabulate ``q = (1 - share) Q + share / K``; empty unless switching is Markov."""
    markov_table = switching.markov_table()
    if markov_table is None:
        return RegimeTable(np.empty((0, 0)), np.empty((0, 0), np.uint16), np.empty((0, 0)))
    n_regimes = markov_table.shape[1]
    proposal = (1 - uniform_share) * markov_table + uniform_share / n_regimes
    cdf = proposal.cumsum(axis=1)
    cdf /= cdf[:, -1:]
    edges = np.arange(BUCKETS + 1) / BUCKETS
    first = np.array([row.searchsorted(edges[:-1], side="right") for row in cdf])
    settled = np.take_along_axis(cdf, first, axis=1) >= edges[1:]
    guide = np.where(settled, first, first + UNSETTLED).astype(np.uint16)
    return RegimeTable(cdf, guide, log_of(markov_table / np.where(proposal > 0, proposal, 1.0)))
