"""The Gaussian law, with independent components or a full covariance."""

import math
from collections.abc import Callable

import numpy as np
from numpy.typing import ArrayLike, NDArray

from smcref.arrays import Floats, as_floats, log_of
from smcref.kernels.blocks import (
    accumulate,
    accumulate_outer,
    add_product,
    copy,
    entry,
    expand,
    fill,
    is_missing,
)
from smcref.kernels.compiling import helper, inline, kernel
from smcref.kernels.elementary import LOG_2PI
from smcref.kernels.interface import (
    BLOCK_SIZE,
    Adjoints,
    Block,
    Record,
    Table,
    evaluate_link,
    pull_back_link,
    table,
    take,
)
from smcref.kernels.matrices import invert_cholesky, multiply, take_matrices
from smcref.kernels.simd import loops_are_independent
from smcref.kernels.views import transposed
from smcref.parts.base import Law, Link
from smcref.parts.coefficients import (
    Coefficient,
    cholesky,
    constant,
    from_log_diagonal,
    to_log_diagonal,
)
from smcref.parts.links import as_link
from smcref.parts.scalar_gaussian import (
    INVERSE,
    KERNELS,
    MAX_REGIMES,
    PEAK,
    SCALE,
    log_density,
    log_density_slopes,
)


@kernel
def diagonal_sample(part: Record, block: Block, noise: Floats, out: Floats) -> None:
    mean, block = evaluate_link(part, block)
    sd = table(part, SCALE)
    for i in range(part.size):
        for n in range(block.size):
            out[i, n] = mean[i, n] + entry(sd, block, n, i) * noise[i, n]
    loops_are_independent()


@kernel
def diagonal_sample_vjp(
    part: Record, block: Block, noise: Floats, bar: Floats, adjoints: Adjoints
) -> None:
    # x = mean + sd e
    pull_back_link(part, block, bar, adjoints)
    sd_bar = block.scratch[0]
    for i in range(part.size):
        for n in range(block.size):
            sd_bar[n] = bar[i, n] * noise[i, n]
        accumulate(adjoints.tables, table(part, SCALE), i, sd_bar, block)


@kernel
def diagonal_log_density(part: Record, block: Block, value: Floats, out: Floats) -> None:
    mean, block = evaluate_link(part, block)
    inverse, peak = table(part, INVERSE), table(part, PEAK)
    for i in range(part.size):
        if not is_missing(value, i):
            for n in range(block.size):
                shape = entry(inverse, block, n, i), entry(peak, block, n, i)
                out[0, n] += log_density(value[i, n] - mean[i, n], *shape)
    loops_are_independent()


@kernel
def diagonal_log_density_vjp(
    part: Record, block: Block, value: Floats, bar: Floats, adjoints: Adjoints
) -> None:
    mean, block = evaluate_link(part, block)
    mean_bar, block = take(block, part.size)
    inverse, block = take(block, part.size)
    expand(inverse, table(part, INVERSE), block)
    fill(mean_bar, 0.0, block.size)
    sd_bar = block.scratch[0]
    for i in range(part.size):
        if not is_missing(value, i):
            for n in range(block.size):
                by_mean, by_sd = log_density_slopes(value[i, n] - mean[i, n], inverse[i, n])
                mean_bar[i, n], sd_bar[n] = bar[0, n] * by_mean, bar[0, n] * by_sd
            for n in range(block.size):
                adjoints.argument[i, n] -= mean_bar[i, n]
            accumulate(adjoints.tables, table(part, SCALE), i, sd_bar, block)
    pull_back_link(part, block, mean_bar, adjoints)


@kernel
def full_sample(part: Record, block: Block, noise: Floats, out: Floats) -> None:
    mean, block = evaluate_link(part, block)
    copy(out, mean, block.size)
    add_product(out, table(part, SCALE).values, noise, block)


@kernel
def full_sample_vjp(
    part: Record, block: Block, noise: Floats, bar: Floats, adjoints: Adjoints
) -> None:
    # x = mean + L e
    pull_back_link(part, block, bar, adjoints)
    accumulate_outer(adjoints.tables, table(part, SCALE), bar, noise, block)


@helper
def _marginalise(factors: Floats, value: Floats, whiteners: Floats, peaks: Floats) -> None:
    """Fill the INVERSE and PEAK tables of the observed components; the rest get zeros."""
    count, size = factors.shape[:2]
    for k in range(count):
        whitener = whiteners[k]
        multiply(whitener, factors[k], transposed(factors)[k])
        for i in range(size):
            if is_missing(value, i):
                for j in range(size):
                    whitener[i, j] = whitener[j, i] = 1.0 if i == j else 0.0
        invert_cholesky(whitener)
        peaks[k, 0, 0] = 0.0
        for i in range(size):
            if is_missing(value, i):
                whitener[i, i] = 0.0
            else:
                peaks[k, 0, 0] += math.log(whitener[i, i]) - 0.5 * LOG_2PI


@inline
def _whiten(part: Record, block: Block, value: Floats) -> tuple[Floats, Floats, Floats, Block]:
    """Return z = V (value - mean), V and the peak, where V'V is the observed precision."""
    residual, block = evaluate_link(part, block)
    whiteners, peaks = table(part, INVERSE).values, table(part, PEAK).values
    complete = True
    for i in range(part.size):
        missing = is_missing(value, i)
        complete &= not missing
        for n in range(block.size):
            residual[i, n] = 0.0 if missing else value[i, n] - residual[i, n]
    if not complete:
        whiteners, block = take_matrices(block, len(whiteners), part.size, part.size)
        peaks, block = take_matrices(block, len(peaks), 1, 1)
        _marginalise(table(part, SCALE).values, value, whiteners, peaks)
    z, block = take(block, part.size)
    fill(z, 0.0, block.size)
    add_product(z, whiteners, residual, block)
    return z, whiteners, peaks, block


@kernel
def full_log_density(part: Record, block: Block, value: Floats, out: Floats) -> None:
    z, _, peaks, block = _whiten(part, block, value)
    for n in range(block.size):
        out[0, n] += entry(Table(peaks, -1), block, n, 0)
    for i in range(part.size):
        for n in range(block.size):
            out[0, n] -= 0.5 * z[i, n] * z[i, n]


@kernel
def full_log_density_vjp(
    part: Record, block: Block, value: Floats, bar: Floats, adjoints: Adjoints
) -> None:
    # With a = V'z:  d/d mean = a = -d/d value,  d/dL = a (L'a)' - V'V L.
    size, factor = part.size, table(part, SCALE)
    z, whiteners, _, block = _whiten(part, block, value)
    a, block = take(block, size)
    mean_bar, block = take(block, size)
    fill(a, 0.0, block.size)
    add_product(a, transposed(whiteners), z, block)
    for i in range(size):
        for n in range(block.size):
            mean_bar[i, n] = bar[0, n] * a[i, n]
            adjoints.argument[i, n] -= mean_bar[i, n]
    pull_back_link(part, block, mean_bar, adjoints)
    if factor.slot < 0:
        return
    count = len(whiteners)
    products, block = take_matrices(block, count + 1, size, size)
    for k in range(count):
        multiply(products[count], whiteners[k], factor.values[k])
        multiply(products[k], transposed(whiteners)[k], products[count])
    fill(z, 0.0, block.size)
    add_product(z, transposed(factor.values), a, block)
    entry_bar = block.scratch[0]
    for i in range(size):
        for j in range(i + 1):
            for n in range(block.size):
                k = block.regimes[n] if count > 1 else 0
                entry_bar[n] = mean_bar[i, n] * z[j, n] - bar[0, n] * products[k, i, j]
            accumulate(adjoints.tables, factor, i * size + j, entry_bar, block)


_DIAGONAL: dict[str, Callable[..., None]] = {
    "sample": diagonal_sample,
    "sample_vjp": diagonal_sample_vjp,
    "log_density": diagonal_log_density,
    "log_density_vjp": diagonal_log_density_vjp,
}
_FULL: dict[str, Callable[..., None]] = {
    "sample": full_sample,
    "sample_vjp": full_sample_vjp,
    "log_density": full_log_density,
    "log_density_vjp": full_log_density_vjp,
}


class Gaussian(Law):
    """A Gaussian around `mean`. Give exactly one of `sd`, `variance` and `cov`.

    Parameters
    ----------
    mean : a link, or an array (size,) or (K, size)
    sd, variance : scalar, (size,) or (K, size); or (K,) if the size is 1
        Independent components. The parameter is ``log_sd``; a zero stays zero.
    cov : (size, size) or (K, size, size); or a scalar or (K,) if the size is 1
        May be singular. The parameter is ``log_cholesky``, the lower factor with the logarithm of
        its diagonal. A draw is ``mean + factor @ normals``.
    """

    logarithms = ("log_sd", "log_cholesky")
    spreads = ("log_sd",)
    link: Link

    def __init__(
        self,
        mean: Link | ArrayLike,
        *,
        sd: ArrayLike | None = None,
        variance: ArrayLike | None = None,
        cov: ArrayLike | None = None,
    ) -> None:
        self.link = as_link("mean", mean)
        spreads = {"sd": sd, "variance": variance, "cov": cov}
        chosen = {name: as_floats(name, v) for name, v in spreads.items() if v is not None}
        if len(chosen) != 1:
            raise ValueError(f"give exactly one of sd, variance and cov; got {list(chosen)}")
        ((name, spread),) = chosen.items()
        if name != "cov":
            if (spread < 0).any():
                raise ValueError(f"{name} must not be negative, got {spread.min()}")
            super().__init__(log_sd=log_of(spread) / (1 if name == "sd" else 2))
            return
        spread = spread[..., None, None] if spread.ndim < 2 else spread
        if spread.ndim > 3 or spread.shape[-1] != spread.shape[-2] or spread.size == 0:
            raise ValueError(f"cov must be a square matrix or a stack of them, got {spread.shape}")
        factors = cholesky("cov", spread)
        # A component with no noise keeps none, and the rank cannot grow.
        noisy, pivots = np.abs(factors).sum(-1) > 0, np.diagonal(factors, axis1=-2, axis2=-1) > 0
        self._movable = np.tril(noisy[..., :, None] & pivots[..., None, :])
        super().__init__(log_cholesky=to_log_diagonal(factors))

    @property
    def is_diagonal(self) -> bool:
        return "log_sd" in self._params

    @property
    def shown(self) -> tuple[str, ...]:  # type: ignore[override]
        return "mean", "sd" if self.is_diagonal else "cov"

    @property
    def mean(self) -> Link:
        return self.link

    @property
    def sd(self) -> Floats:
        return np.exp(self._params["log_sd"]) if self.is_diagonal else np.sqrt(self.variance)

    @property
    def variance(self) -> Floats:
        return self.sd**2 if self.is_diagonal else np.diagonal(self.cov, axis1=-2, axis2=-1)

    @property
    def cov(self) -> Floats:
        if self.is_diagonal and not hasattr(self, "place"):
            raise AttributeError("the size of cov is unknown until this law is in a Model")
        factors = self.factors().values if self.is_diagonal else self._factors().values
        product: Floats = factors @ np.swapaxes(factors, -1, -2)
        return product[0] if self.is_diagonal and len(product) == 1 else product

    @property
    def n_normals(self) -> int:  # type: ignore[override]
        return self.place.size

    @property
    def has_density(self) -> bool:
        if self.is_diagonal:
            return bool(self.sd.all())
        return bool((np.diagonal(self.factors().values, axis1=1, axis2=2) > 0).all())

    def movable(self, name: str) -> NDArray[np.bool_]:
        free = super().movable(name)
        return free & self._movable if name == "log_cholesky" else free

    def size_hint(self, n_regimes: int, given_size: int | None) -> tuple[int, bool]:
        if self.is_diagonal:
            return super().size_hint(n_regimes, given_size)
        size, certain = self.link.size_hint(n_regimes, given_size)
        return size if certain else self._movable.shape[-1], True

    def _factors(self) -> Coefficient:
        return from_log_diagonal(self.parameter("log_cholesky"), self._movable)

    def _sds(self) -> Coefficient:
        return self.vectors("sd or variance", self.parameter("log_sd").exp())

    def factors(self) -> Coefficient:
        """The Cholesky factors, (K or 1, size, size)."""
        if not self.is_diagonal:
            return self.matrices("cov", self._factors(), self.place.size)
        sds, identity = self._sds(), np.eye(self.place.size)
        return sds.then(sds.values * identity, lambda bar: (bar * identity).sum(-1)[..., None])

    def coefficients(self) -> list[Coefficient]:
        if not self.is_diagonal:
            return full_tables(self.factors())
        sds = self._sds()
        with np.errstate(divide="ignore"):
            return [sds, constant(1 / sds.values), constant(-np.log(sds.values) - LOG_2PI / 2)]

    def kernel(self, name: str) -> Callable[..., None] | None:
        return self._single_pass(name) or (_DIAGONAL if self.is_diagonal else _FULL).get(name)

    def calls_link(self, name: str) -> bool:
        return not self._single_pass(name)

    def _single_pass(self, name: str) -> Callable[..., None] | None:
        # A 1 x 1 Cholesky factor makes the same tables as a standard deviation.
        place, kernels = self.place, KERNELS.get(self.link.kernels.get("evaluate"), {})
        applies = place.size == place.given_size == 1 and place.n_regimes <= MAX_REGIMES
        return kernels.get(name) if applies and not self.link.n_inputs else None

    def scratch_rows(self) -> int:
        matrices = (2 * self.place.n_regimes + 2) * (self.place.size**2 + 1)
        return super().scratch_rows() + matrices // BLOCK_SIZE


def full_tables(factors: Coefficient) -> list[Coefficient]:
    """The tables of the full-covariance kernels. A singular factor has no usable density."""
    diagonal = np.diagonal(factors.values, axis1=1, axis2=2)
    peaks = -(log_of(diagonal) + LOG_2PI / 2).sum(axis=1).reshape(-1, 1, 1)
    inverse = np.tril(np.linalg.inv(with_unit_pivots(factors.values)))
    return [factors, constant(inverse), constant(peaks)]


def with_unit_pivots(factors: Floats) -> Floats:
    """The factors with ones in place of zero pivots, which makes them invertible."""
    padded: Floats = factors + np.eye(factors.shape[-1]) * (factors == 0)
    return padded
