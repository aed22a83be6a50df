"""The filter's resamplers, on their own."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from smcref.arrays import Floats, Integers, as_floats, check_choice
from smcref.kernels.blocks import total
from smcref.kernels.compiling import kernel
from smcref.kernels.random import fill_uniforms, split
from smcref.kernels.resampling import SCHEMES, SYSTEMATIC, ResamplingSpace, draw_ancestors
from smcref.kernels.views import retyped
from smcref.kernels.weights import exponentiate, maximum
from smcref.resources import as_key

_NO_UNIFORMS = np.empty(0)


def resample(
    weights: ArrayLike | None = None,
    *,
    log_weights: ArrayLike | None = None,
    scheme: str = "systematic",
    uniforms: ArrayLike | None = None,
    seed: int | None = 0,
) -> Integers:
    """Draw N ancestor indices, so that particle i has N W_i offspring on average.

    Parameters
    ----------
    weights, log_weights : (N,)
        Give one. They need not be normalised.
    scheme : {"systematic", "stratified", "multinomial", "residual"}
    uniforms : (N,) in [0, 1), optional
        Used in place of the seed. Systematic resampling reads only the first, and takes a scalar.
    """
    if isinstance(scheme, str) and scheme == "soft":
        raise ValueError(
            "soft resampling also changes the weights, so indices alone do not describe it; "
            'resample from alpha W + (1 - alpha) / N, or give the filter resampling="soft"'
        )
    check_choice("scheme", scheme, SCHEMES)
    if (weights is None) == (log_weights is None):
        raise ValueError("give exactly one of weights and log_weights")
    given: Any = log_weights if weights is None else weights
    name, zero = ("log_weights", -np.inf) if weights is None else ("weights", 0.0)
    is_plain = type(given) is np.ndarray and given.dtype == np.float64  # the kernel checks these
    values = given.copy() if is_plain else as_floats(name, given, allow=(zero,))
    size = values.size
    if values.ndim != 1 or size == 0:
        raise ValueError(f"{name} must have shape (N,) with N >= 1, got {values.shape}")

    points, needed = _NO_UNIFORMS, 1 if scheme == "systematic" else size
    if uniforms is not None:
        points = np.atleast_1d(as_floats("uniforms", uniforms))
        if points.shape not in ((needed,), (size,)):
            raise ValueError(f"uniforms must have shape ({needed},), got {points.shape}")
        if points.min() < 0 or points.max() >= 1:
            raise ValueError("uniforms must lie in [0, 1)")
    # The kernel hashes its key, so a plain seed need not wait for `as_key` to.
    key = seed if type(seed) is int and 0 <= seed < 2**63 else int(as_key(seed, "resample")) >> 1
    ancestors, index = np.empty(size, np.int32), SCHEMES.index(scheme)
    if not _resample(index, values, zero < 0, points, key, np.empty(2 * size), ancestors):
        if as_floats(name, given, allow=(zero,)).min() < zero:
            raise ValueError(f"weights must not be negative, got {values.min()}; try log_weights=")
        raise ValueError(f"{name} are all {zero}, so there is nothing to resample")
    return ancestors


@kernel
def _resample(
    scheme: int,
    values: Floats,
    are_logs: bool,
    uniforms: Floats,
    key: int,
    scratch: Floats,
    out: Integers,
) -> bool:
    """Fill `out` and spoil `values`; or return False, if a weight is invalid or all are zero."""
    size, largest, n_valid = values.size, maximum(values), 0
    zero = -np.inf if are_logs else 0.0
    for n in range(size):
        n_valid += values[n] >= zero
    if n_valid < size or not zero < largest < np.inf:
        return False
    if are_logs:
        exponentiate(values, values)
    else:
        for n in range(size):
            values[n] /= largest
    if not uniforms.size:
        uniforms = scratch[: 1 if scheme == SYSTEMATIC else size]
        fill_uniforms(uniforms, split(np.uint64(key), 0), 0)
    space = ResamplingSpace(values, retyped(scratch[size:], (size + 1,), np.uint32))
    draw_ancestors(
        scheme, values, total(values, size), uniforms, space, retyped(out, (size,), np.uint32)
    )
    return True
