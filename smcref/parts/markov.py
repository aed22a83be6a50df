"""Markov switching, and no switching at all."""

from functools import lru_cache
from typing import ClassVar

import numpy as np
from numpy.typing import ArrayLike

from smcref.arrays import Floats, as_probabilities, check_choice, log_of
from smcref.kernels.compiling import kernel
from smcref.kernels.interface import Adjoints, Block, Record, table
from smcref.kernels.look_ups import gather
from smcref.parts.base import Switching
from smcref.parts.coefficients import Coefficient, concatenate, constant

# Indexed by previous regime, with K for the first step: log Q by row, and Q by column.
LOG_TRANSITIONS, TRANSITIONS = range(2)


@kernel
def probabilities(part: Record, block: Block, unused: Floats, out: Floats) -> None:
    gather(out, table(part, TRANSITIONS).values[0], block.previous[: block.size])


@kernel
def log_probability_vjp(
    part: Record, block: Block, unused: Floats, bar: Floats, adjoints: Adjoints
) -> None:
    slot, gradient = table(part, LOG_TRANSITIONS).slot, adjoints.tables
    if slot >= 0:
        per_particle = 1 if gradient.shape[0] > 1 else 0
        for n in range(block.size):
            entry = np.uint64(slot + block.previous[n] * part.size + block.regimes[n])
            gradient[n * per_particle, entry] += bar[0, n]


class Markov(Switching):
    """A Markov chain over K regimes.

    Parameters
    ----------
    transition_matrix : (K, K)
        Entry [i, j] is the probability of moving from i to j. The parameter is ``logits``; a zero
        stays zero.
    initial : "uniform", "stationary" or (K,)
        The law of k_0. Probabilities become the parameter ``initial_logits``.
    """

    kernels: ClassVar = {"probabilities": probabilities, "log_probability_vjp": log_probability_vjp}
    shown: ClassVar[tuple[str, ...]] = ("transition_matrix", "initial")
    logarithms = ("logits", "initial_logits")

    def __init__(self, transition_matrix: ArrayLike, initial: str | ArrayLike = "uniform") -> None:
        matrix = as_probabilities("transition_matrix", transition_matrix)
        self.n_regimes = len(matrix)
        if matrix.shape != (self.n_regimes, self.n_regimes):
            raise ValueError(f"transition_matrix must be square, got shape {matrix.shape}")
        self._start, initial_logits = None, None
        if isinstance(initial, str):
            check_choice("initial", initial, ("uniform", "stationary"))
            self._start = initial
        else:
            initial_logits = log_of(as_probabilities("initial", initial))
            if initial_logits.shape != (self.n_regimes,):
                raise ValueError(
                    f"initial must have shape ({self.n_regimes},), got {initial_logits.shape}"
                )
        super().__init__(logits=log_of(matrix), initial_logits=initial_logits)

    @property
    def transition_matrix(self) -> Floats:
        return self.markov_table()[:-1]

    @property
    def initial_probs(self) -> Floats:
        start: Floats = self.markov_table()[-1]
        return start

    @property
    def initial(self) -> str | Floats:
        return self._start or self.initial_probs

    def markov_table(self) -> Floats:
        return np.exp(self.log_table().values)

    @lru_cache(maxsize=8)  # noqa: B019  (parts are immutable, and these are small)
    def log_table(self) -> Coefficient:
        """The logarithm of `markov_table`."""
        for name, logits in self._params.items():
            if not np.isfinite(logits).any(axis=-1).all():
                raise ValueError(f"switching.{name} has a row that is all -inf")
        log_matrix = self.parameter("logits").log_softmax()
        if self._start == "stationary":
            start = _log_stationary(log_matrix.exp())
        elif self._start == "uniform":
            start = constant(np.full(self.n_regimes, -np.log(self.n_regimes)))
        else:
            start = self.parameter("initial_logits").log_softmax()
        return concatenate([log_matrix, start.reshape(1, -1)])

    def coefficients(self) -> list[Coefficient]:
        logs = self.log_table()
        return [logs.reshape(1, -1, self.n_regimes), constant(np.exp(logs.values).T[None])]


class NoSwitching(Markov):
    """One regime: an ordinary state-space model. `Model` puts it in place of None."""

    shown = ()

    def __init__(self) -> None:
        Switching.__init__(self)
        self.n_regimes, self._start = 1, "uniform"

    def log_table(self) -> Coefficient:  # type: ignore[override]
        return constant(np.zeros((2, 1)))


def _log_stationary(matrix: Coefficient) -> Coefficient:
    # d pi = pi dP Z, with Z = (I - P + 1 pi)^-1 the fundamental matrix.
    p, size = matrix.values, len(matrix.values)
    reach = (p > 0) | np.eye(size, dtype=bool)
    for _ in range(size.bit_length()):
        reach = reach.astype(float) @ reach > 0
    recurrent = reach.all(axis=0)
    if not recurrent.any():
        raise ValueError(
            'initial="stationary" needs a chain with one stationary law, but transition_matrix has '
            "several closed classes; give the initial probabilities"
        )
    pi = np.zeros(size)
    pi[recurrent] = _stationary_of_irreducible(p[np.ix_(recurrent, recurrent)])

    def pull_back(bar: Floats) -> Floats:
        pi_bar = bar / np.where(pi > 0, pi, np.inf)
        # Rows of P keep their sums, so only its off-diagonal part need be known accurately.
        leaving = p - np.diag(np.diag(p))
        solved = np.linalg.solve(np.diag(leaving.sum(axis=1)) - leaving + pi, pi_bar.T).T
        return pi[:, None] * solved[:, None, :]

    return matrix.then(log_of(pi), pull_back)


def _stationary_of_irreducible(p: Floats) -> Floats:
    """State reduction (Grassmann, Taksar and Heyman): no subtraction, so rare switches are safe."""
    p = p.copy()
    for last in range(len(p) - 1, 0, -1):
        p[:last, last] /= p[last, :last].sum()
        p[:last, :last] += np.outer(p[:last, last], p[last, :last])
    pi = np.ones(len(p))
    for k in range(1, len(p)):
        pi[k] = pi[:k] @ p[:k, k]
    return pi / float(pi.sum())
