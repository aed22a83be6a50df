"""Rao-Blackwellisation: a switching linear-Gaussian model with its state integrated out.

Given the regimes, x is Gaussian. So a particle need sample only the regimes, and can carry a Kalman
mean and covariance in place of x. That is again a model, which the one particle loop can filter.
"""

from functools import lru_cache
from typing import cast

import numpy as np
from numpy.typing import ArrayLike

from smcref.arrays import Floats, as_floats
from smcref.exact.kalman import nonlinear_roles
from smcref.model import MAX_SIZE, Model
from smcref.parts.gaussian import Gaussian
from smcref.parts.kalman import Evidence, KalmanStep
from smcref.parts.kalman_kernels import packed_size

MAX_STATE_SIZE = max(size for size in range(MAX_SIZE) if packed_size(size) <= MAX_SIZE)


def obstacle(model: Model) -> str | None:
    """Why the state of a model cannot be integrated out, if it cannot."""
    if not model.state_size:
        return "a continuous state, and this model has none to integrate out"
    if nonlinear := nonlinear_roles(model):
        return f"a Gaussian with a Linear mean for {' and '.join(nonlinear)}"
    if model.state_size > MAX_STATE_SIZE:
        return f"a state of at most {MAX_STATE_SIZE} components, not {model.state_size}"
    return None


@lru_cache(maxsize=4)
def integrate_out(model: Model) -> Model:
    """The model whose state is the Kalman filter of `model`. It has the same `params`."""
    if reason := obstacle(model):
        raise ValueError(f"rao_blackwellise=True needs {reason}")
    initial, dynamics, sensor = (
        cast(Gaussian, law) for law in (model.initial, model.dynamics, model.observation)
    )
    return Model(
        switching=model.switching,
        initial=KalmanStep(initial, sensor),
        dynamics=KalmanStep(dynamics, sensor),
        observation=Evidence(sensor),
    )


def integrated_size(model: Model) -> int:
    """dx of the original model, if `model` came from `integrate_out`; otherwise 0."""
    return model.dynamics.motion.place.size if isinstance(model.dynamics, KalmanStep) else 0


def _cov_columns(size: int) -> np.ndarray:
    """Where each entry of the covariance lies in a packed state."""
    row, column = np.sort(np.indices((size, size)), axis=0)[::-1]
    return np.asarray(size + row * (row + 1) // 2 + column)


def state_moments(model: Model, mean: Floats, variance: Floats) -> tuple[Floats, Floats]:
    """The mean and variance of x, from those of the particles' states."""
    if not (size := integrated_size(model)):
        return mean, variance
    # Var x = Var m + E P
    within = mean[..., _cov_columns(size).diagonal()]
    return mean[..., :size].copy(), variance[..., :size] + np.maximum(within, 0.0)


def unpack(model: Model, states: Floats) -> tuple[Floats, Floats | None]:
    """Particles' states as points (..., dx) and, if they are Gaussians, their covariances."""
    size = integrated_size(model)
    return (states[..., :size], states[..., _cov_columns(size)]) if size else (states, None)


def pack(model: Model, means: Floats, covariances: ArrayLike | None) -> Floats:
    """The inverse of `unpack`, for a filter's start: checked points (S or 1, N, dx)."""
    if not (size := integrated_size(model)):
        if covariances is not None:
            raise ValueError("start has covariances, so the filter needs rao_blackwellise=True")
        return means
    given = np.zeros((size, size)) if covariances is None else covariances
    covs, shape = as_floats("start.covariances", given), (*means.shape, size)
    if covs.shape not in (shape, shape[1:], shape[2:]):
        raise ValueError(
            f"start.covariances must have shape {shape[1:]} or {shape[2:]}, got {covs.shape}"
        )
    # A filter's own covariances are off by rounding, and some are nothing but rounding.
    slack = 1e-8 * np.abs(covs).max() + 1e-14 * np.abs(means).max() ** 2
    if np.abs(covs - covs.mT).max() > slack or np.linalg.eigvalsh(covs).min() < -slack:
        raise ValueError("start.covariances must be symmetric and positive semi-definite")
    states = np.zeros((*shape[:2], packed_size(size)))
    states[..., :size], states[..., _cov_columns(size)] = means, covs
    return states
