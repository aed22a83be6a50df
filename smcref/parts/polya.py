"""Pólya urn switching: a regime grows likelier each time it occurs."""

from typing import ClassVar

import numpy as np
from numpy.typing import ArrayLike

from smcref.arrays import Floats, as_floats, log_of
from smcref.kernels.blocks import accumulate, copy, total
from smcref.kernels.compiling import inline, kernel
from smcref.kernels.interface import Adjoints, Block, Record, table, take
from smcref.parts.base import Switching
from smcref.parts.coefficients import Coefficient

_LEAST_COUNT = 1e-300  # the kernels take reciprocals, which must be finite


@inline
def _reciprocal_totals(prior: Floats, block: Block, out: Floats) -> None:
    counts, prior_total = block.given, total(prior, prior.size)
    for n in range(block.size):
        out[n] = prior_total
    for j in range(prior.size):
        for n in range(block.size):
            out[n] += counts[j, n]
    for n in range(block.size):
        out[n] = 1.0 / out[n]


@kernel
def probabilities(part: Record, block: Block, unused: Floats, out: Floats) -> None:
    prior, counts, scale = table(part, 0).values[0, 0], block.given, block.scratch[0]
    _reciprocal_totals(prior, block, scale)
    for j in range(part.size):
        balls = prior[j]
        for n in range(block.size):
            out[j, n] = (balls + counts[j, n]) * scale[n]


@kernel
def log_probability_vjp(
    part: Record, block: Block, unused: Floats, bar: Floats, adjoints: Adjoints
) -> None:
    # d log Q(k) / d prior_j = [j = k] / (prior_k + count_k) - 1 / (all balls in the urn)
    prior, counts = table(part, 0).values[0, 0], block.given
    rows, block = take(block, 2)
    scale, prior_bar = rows[0], rows[1]
    _reciprocal_totals(prior, block, scale)
    for j in range(part.size):
        balls = prior[j]
        for n in range(block.size):
            own = 1.0 / (balls + counts[j, n]) if block.regimes[n] == j else 0.0
            prior_bar[n] = bar[0, n] * (own - scale[n])
        accumulate(adjoints.tables, table(part, 0), j, prior_bar, block)


@kernel
def update(part: Record, block: Block, unused: Floats, out: Floats) -> None:
    copy(out, block.given, block.size)
    for n in range(block.size):
        out[block.regimes[n], n] += 1.0


class Polya(Switching):
    """``Q(k_t = j) = (prior_counts[j] + visits to j before t) / (sum(prior_counts) + t)``.

    Parameters
    ----------
    prior_counts : (K,)
        The urn's first contents. The parameter is ``log_prior_counts``. The memory is the K
        numbers of visits.
    """

    kernels: ClassVar = {
        "probabilities": probabilities,
        "log_probability_vjp": log_probability_vjp,
        "update": update,
    }
    shown = ("prior_counts",)
    logarithms = ("log_prior_counts",)
    memory_is_counts = True

    def __init__(self, prior_counts: ArrayLike) -> None:
        counts = as_floats("prior_counts", prior_counts)
        if counts.ndim != 1 or (counts < 0).any() or not counts.any():
            raise ValueError(
                f"prior_counts must hold a count for each regime, none negative and not all zero, "
                f"such as numpy.ones(K); got {counts}"
            )
        super().__init__(log_prior_counts=log_of(counts))
        self.n_regimes, self.initial_memory = counts.size, np.zeros(counts.size)

    @property
    def prior_counts(self) -> Floats:
        return np.exp(self._params["log_prior_counts"])

    def coefficients(self) -> list[Coefficient]:
        prior = self.parameter("log_prior_counts").exp()
        positive = prior.values[prior.values > 0]
        if not positive.size or positive.min() < _LEAST_COUNT:
            raise ValueError(
                f"switching: prior_counts must be 0 or at least {_LEAST_COUNT}, and not all zero; "
                f"got {prior.values}"
            )
        return [prior.reshape(1, 1, -1)]
