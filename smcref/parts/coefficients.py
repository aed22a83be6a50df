"""From unconstrained parameters to the tables that kernels read, and gradients back again."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from smcref.arrays import Floats, log_of

# Maps cotangents of a result, stacked along a leading axis, to those of one of its arguments.
PullBack = Callable[[Floats], Floats]

MAX_LOG = 350  # of a scale whose square, a variance, must be finite


@dataclass(frozen=True)
class Coefficient:
    """An array, with the way back to the parameters that it was made from."""

    values: Floats
    parents: tuple[tuple[Coefficient, PullBack], ...] = ()
    name: str | None = None  # set on a parameter itself

    def then(self, values: Floats, pull_back: PullBack) -> Coefficient:
        return Coefficient(values, ((self, pull_back),))

    @cached_property
    def sources(self) -> set[str]:
        found = {name for parent, _ in self.parents for name in parent.sources}
        return found if self.name is None else {self.name}

    def pull_back(self, bar: Floats, gradient: dict[str, Floats]) -> None:
        """Add the cotangents `bar` to the entries of `gradient` that they reach."""
        if self.name in gradient:
            gradient[self.name] += bar
        for parent, pull_back in self.parents:
            parent.pull_back(pull_back(bar), gradient)

    def reshape(self, *shape: int) -> Coefficient:
        before = self.values.shape
        return self.then(self.values.reshape(shape), lambda bar: bar.reshape(len(bar), *before))

    def broadcast(self, *shape: int) -> Coefficient:
        """Repeat along axes of length 1."""
        axes = tuple(i + 1 for i, length in enumerate(self.values.shape) if length != shape[i])
        if not axes:
            return self
        values = np.broadcast_to(self.values, shape)
        return self.then(values, lambda bar: bar.sum(axis=axes, keepdims=True))

    def exp(self) -> Coefficient:
        values = _exp(self.name, self.values)
        return self.then(values, lambda bar: bar * values)

    def log_softmax(self) -> Coefficient:
        # d log p_j / d logit_i = [i = j] - p_i
        shifted = self.values - self.values.max(axis=-1, keepdims=True)
        values = shifted - np.log(np.exp(shifted).sum(axis=-1, keepdims=True))
        return self.then(values, lambda bar: bar - np.exp(values) * bar.sum(-1, keepdims=True))


def _exp(name: str | None, logs: Floats) -> Floats:
    if (logs > MAX_LOG).any():
        raise ValueError(
            f"{name} is too large for floating point: {logs.max():.4g} is above {MAX_LOG}"
        )
    return np.exp(logs)


def constant(values: Floats) -> Coefficient:
    return Coefficient(values)


def concatenate(pieces: list[Coefficient]) -> Coefficient:
    """Join along the first axis."""
    ends = np.cumsum([len(piece.values) for piece in pieces])

    def cut(end: int, length: int) -> PullBack:
        return lambda bar: bar[:, end - length : end]

    parents = tuple((p, cut(end, len(p.values))) for p, end in zip(pieces, ends, strict=True))
    return Coefficient(np.concatenate([piece.values for piece in pieces]), parents)


def cholesky(name: str, covariances: Floats) -> Floats:
    """Lower factors of positive semi-definite matrices; a zero pivot leaves a column of zeros."""
    if covariances.ndim == 3:
        return np.stack([cholesky(f"{name}[{k}]", cov) for k, cov in enumerate(covariances)])
    # Judge on the scale of correlations, so that units do not matter.
    scale = np.sqrt(np.abs(np.diag(covariances)))
    tolerance = np.outer(scale, scale)
    if (np.abs(covariances - covariances.T) > 1e-6 * tolerance).any():
        raise ValueError(f"{name} must be symmetric, got {covariances.tolist()}")
    symmetric = covariances / 2 + covariances.T / 2
    factor, rest = np.zeros_like(symmetric), symmetric.copy()
    for j in range(len(rest)):
        if rest[j, j] > 1e-13 * tolerance[j, j]:
            factor[j:, j] = rest[j:, j] / np.sqrt(rest[j, j])
            rest -= np.outer(factor[:, j], factor[:, j])
    if (np.abs(factor @ factor.T - symmetric) > 1e-6 * tolerance).any():
        smallest = np.linalg.eigvalsh(symmetric)[0]
        raise ValueError(f"{name} must be positive semi-definite; an eigenvalue is {smallest:.3g}")
    return factor


def to_log_diagonal(factors: Floats) -> Floats:
    diagonal = np.eye(factors.shape[-1], dtype=bool)
    return np.where(diagonal, log_of(np.abs(factors)), factors)


def from_log_diagonal(packed: Coefficient, movable: np.ndarray) -> Coefficient:
    """The Cholesky factors stored in `packed`; entries that are not `movable` are zero."""
    diagonal = np.eye(packed.values.shape[-1], dtype=bool)
    values = np.where(
        diagonal, _exp(packed.name, np.where(diagonal, packed.values, 0.0)), packed.values
    )
    values = np.where(movable, values, 0.0)
    slope = np.where(diagonal, values, movable)
    return packed.then(values, lambda bar: bar * slope)
