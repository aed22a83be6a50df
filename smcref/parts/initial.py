"""Initial laws that are not plain Gaussians."""

from typing import ClassVar

import numpy as np
from numpy.typing import ArrayLike

from smcref.arrays import Floats, as_floats, read_only
from smcref.kernels.blocks import expand
from smcref.kernels.compiling import kernel
from smcref.kernels.interface import Adjoints, Block, Record, table, take
from smcref.parts.base import Law, Link, Part, size_from
from smcref.parts.coefficients import Coefficient, cholesky, constant
from smcref.parts.gaussian import Gaussian, with_unit_pivots
from smcref.parts.links import Linear

LOW, HIGH = range(2)


@kernel
def uniform_sample(part: Record, block: Block, noise: Floats, out: Floats) -> None:
    high, block = take(block, part.size)
    expand(out, table(part, LOW), block)
    expand(high, table(part, HIGH), block)
    for i in range(part.size):
        for n in range(block.size):
            out[i, n] += (high[i, n] - out[i, n]) * noise[i, n]


@kernel
def uniform_log_density(part: Record, block: Block, value: Floats, out: Floats) -> None:
    low, block = take(block, part.size)
    high, block = take(block, part.size)
    expand(low, table(part, LOW), block)
    expand(high, table(part, HIGH), block)
    for i in range(part.size):
        for n in range(block.size):
            inside = low[i, n] <= value[i, n] <= high[i, n]
            out[0, n] -= np.log(high[i, n] - low[i, n]) if inside else np.inf


@kernel
def zero_vjp(part: Record, block: Block, argument: Floats, bar: Floats, adjoints: Adjoints) -> None:
    """The derivative of a function that depends on nothing differentiable."""


class Uniform(Law):
    """x_0 uniform on a box. The bounds are constants, since a parameter may not move a support.

    Parameters
    ----------
    low, high : scalar, (size,) or (K, size); or (K,) if the size is 1
    """

    kernels: ClassVar = {
        "sample": uniform_sample,
        "sample_vjp": zero_vjp,
        "log_density": uniform_log_density,
        "log_density_vjp": zero_vjp,
    }
    roles = ("initial",)
    shown = ("low", "high")

    def __init__(self, low: ArrayLike, high: ArrayLike) -> None:
        super().__init__()
        self.low, self.high = read_only(as_floats("low", low)), read_only(as_floats("high", high))

    @property
    def n_uniforms(self) -> int:  # type: ignore[override]
        return self.place.size

    def size_hint(self, n_regimes: int, given_size: int | None) -> tuple[int, bool]:
        return size_from(n_regimes, self.low, self.high)

    def coefficients(self) -> list[Coefficient]:
        low, high = (self.vectors(name, constant(getattr(self, name))) for name in self.shown)
        if (low.values >= high.values).any():
            raise ValueError(f"initial: low must be below high, got {self.low} and {self.high}")
        return [low, high]


class _StationaryMean(Linear):
    def __init__(self, mean: Coefficient) -> None:
        super().__init__()
        self._mean = mean

    def coefficients(self) -> list[Coefficient]:
        matrix, _, input_matrix = super().coefficients()
        return [matrix, self._mean, input_matrix]


class Stationary(Gaussian):
    """x_0 from the stationary law of regime k_0's linear-Gaussian dynamics, with inputs at zero.

    It has no parameters of its own: its gradient adds to that of the dynamics.
    """

    roles = ("initial",)
    shown = ()
    _stationary_factors: Coefficient

    def __init__(self) -> None:
        Part.__init__(self)
        self.link: Link = Linear()

    def size_hint(self, n_regimes: int, given_size: int | None) -> tuple[int, bool]:
        return 1, False

    def following(self, dynamics: Law) -> "Stationary":
        """The start for these dynamics."""
        if not (isinstance(dynamics, Gaussian) and isinstance(dynamics.mean, Linear)):
            raise ValueError("initial=Stationary() needs Gaussian dynamics with a Linear mean")
        matrix, offset, _ = dynamics.mean.coefficients()
        _check_stable(matrix.values)
        terms = (matrix, offset, dynamics.factors())
        count = max(len(term.values) for term in terms)
        matrix, offset, noise = (t.broadcast(count, *t.values.shape[1:]) for t in terms)
        start = Stationary()
        start.link = _StationaryMean(_stationary_mean(matrix, offset))
        start._stationary_factors = _stationary_factors(matrix, noise)
        return start

    def _factors(self) -> Coefficient:
        return self._stationary_factors


def _check_stable(matrices: Floats) -> None:
    for matrix in matrices:
        radius = np.abs(np.linalg.eigvals(matrix)).max()
        # Unless the eigenvalues stand on the diagonal, rounding can bring a unit root below 1.
        is_triangular = not (np.tril(matrix, -1).any() and np.triu(matrix, 1).any())
        if radius >= (1.0 if is_triangular else 1.0 - 1e-9):
            raise ValueError(
                f"initial=Stationary() needs stable dynamics, but dynamics.matrix has an "
                f"eigenvalue of modulus {radius:.6g}; give a Gaussian initial law"
            )


def _stationary_mean(matrix: Coefficient, offset: Coefficient) -> Coefficient:
    # m = (I - A)^-1 b, so v = (I - A)^-T bar goes to b, and v m' to A.
    inverse = np.linalg.inv(np.eye(matrix.values.shape[1]) - matrix.values)
    mean = inverse @ offset.values
    return Coefficient(
        mean,
        (
            (offset, lambda bar: inverse.mT @ bar),
            (matrix, lambda bar: inverse.mT @ bar @ mean.mT),
        ),
    )


def _lyapunov(matrix: Floats, source: Floats) -> Floats:
    """Solve S = A S A' + source by doubling the sum over j of A^j source A'^j."""
    for _ in range(70):  # 2^70 terms exhaust any root that can be told from 1
        if not matrix.any():
            return source
        source = source + matrix @ source @ matrix.mT
        matrix = np.where(np.abs(matrix) > 1e-100, matrix, 0.0)
        matrix = matrix @ matrix
    return np.full_like(source, np.inf)


def _stationary_factors(matrix: Coefficient, noise: Coefficient) -> Coefficient:
    # S = A S A' + L L'. If Y = A' Y A + (cotangent of S), then 2 Y A S goes to A and 2 Y L to L.
    a, noise_factor = matrix.values, noise.values
    with np.errstate(over="ignore", invalid="ignore"):
        cov = _lyapunov(a, noise_factor @ noise_factor.mT)
    if not np.isfinite(cov).all():
        raise ValueError("initial=Stationary() has a covariance too large for floating point")
    factors = cholesky("the stationary covariance", cov)
    padded = with_unit_pivots(factors)
    inverse, size = np.linalg.inv(padded), a.shape[1]
    pivots = np.diagonal(factors, axis1=1, axis2=2)[:, None, :] > 0

    def adjoint(bar: Floats) -> Floats:
        # dC = C Phi(C^-1 dS C^-T), where Phi keeps the lower triangle and halves the diagonal.
        inner = (padded.mT @ (bar * pivots)) * (np.tri(size) - np.eye(size) / 2)
        cov_bar = inverse.mT @ inner @ inverse
        return _lyapunov(a.mT, cov_bar + cov_bar.mT)

    return Coefficient(
        factors,
        (
            (matrix, lambda bar: adjoint(bar) @ a @ cov),
            (noise, lambda bar: adjoint(bar) @ noise_factor),
        ),
    )
