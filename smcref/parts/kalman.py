"""A Kalman filter dressed as a law, so that the particle loop can carry one for each regime path.

Its "state" is the mean m_t, the lower triangle of the covariance P_t, and the log-density
g_t = log p(y_t | k_0..t, y_0..t-1). A "draw" is one Kalman step: it reads y_t and takes no noise.
"""

from typing import ClassVar

import numpy as np

from smcref.arrays import Floats
from smcref.exact.kalman_step import (
    Affine,
    variance_floors,
)
from smcref.kernels.interface import BLOCK_SIZE
from smcref.parts.base import Law
from smcref.parts.coefficients import Coefficient, constant
from smcref.parts.gaussian import Gaussian
from smcref.parts.kalman_kernels import (
    CARRIED_RESOLUTION,
    MOTION,
    SENSOR,
    evidence,
    evidence_vjp,
    packed_size,
    step,
    step_vjp,
)


class KalmanStep(Law):
    """Predict by `motion`, a placed initial law or dynamics, then condition on y by `sensor`.

    It shows the parameters of `motion` as its own, so gradients keep the original model's keys.
    """

    kernels: ClassVar = {"sample": step, "sample_vjp": step_vjp}

    def __init__(self, motion: Gaussian, sensor: Gaussian) -> None:
        super().__init__(**motion.params)
        self.motion, self.sensor = motion, sensor
        self.n_inputs = max(motion.link.n_inputs, sensor.link.n_inputs)

    @property
    def has_density(self) -> bool:
        return False

    def size_hint(self, n_regimes: int, given_size: int | None) -> tuple[int, bool]:
        return packed_size(self.motion.place.size), True

    def coefficients(self) -> list[Coefficient]:
        size = self.motion.place.size
        laws = self.motion, self.sensor
        tables = [each for law in laws for each in affine_tables(law, size)]
        factors = [law.factors().values for law in laws]
        state_noise = factors[0] * bool(self.motion.place.given_size)  # an initial law has none
        floors = variance_floors(tables[0].values, state_noise, not self.sensor.has_density)
        uppers = [np.broadcast_to(f.mT, (self.place.n_regimes, *f.shape[1:])) for f in factors]
        information = _information(
            *(Affine._make(t.values for t in tables[i : i + 4]) for i in (MOTION, SENSOR))
        )
        return tables + [
            constant(t) for t in (*uppers, floors[None, None], information[None, None])
        ]

    def scratch_rows(self) -> int:
        width = self.motion.place.size + self.sensor.place.size + self.n_inputs
        return 24 + (self.place.n_regimes + 48) * width**2 // BLOCK_SIZE


class Evidence(Law):
    """Weigh a particle by the g that its Kalman step has found."""

    kernels: ClassVar = {"log_density": evidence, "log_density_vjp": evidence_vjp}

    def __init__(self, sensor: Gaussian) -> None:
        super().__init__(**sensor.params)
        self._size = sensor.place.size

    def size_hint(self, n_regimes: int, given_size: int | None) -> tuple[int, bool]:
        return self._size, True

    def coefficients(self) -> list[Coefficient]:
        return []


@np.errstate(over="ignore", invalid="ignore")  # explosive dynamics
def _information(motion: Affine, sensor: Affine) -> Floats:
    """Roughly the precision that 1 + 2 dx observations give each component, in any regime."""
    seen = [sensor.matrix]  # C A^t
    for _ in range(2 * motion.matrix.shape[1]):
        seen.append(seen[-1] @ motion.matrix)
    loadings = np.array(seen)
    shocks = loadings[:-1] @ motion.cov @ loadings[:-1].mT
    noise = np.concatenate([sensor.cov[None], shocks]).cumsum(axis=0)
    variances = np.diagonal(noise, axis1=2, axis2=3)[..., None]
    # A component of y with no noise at all is left out, and the ridge serves for combinations.
    ridge = np.where(variances > 0, CARRIED_RESOLUTION * variances, 1.0) * np.eye(noise.shape[2])
    loadings *= variances > 0
    precisions = loadings * np.linalg.solve(noise + ridge, loadings)
    return np.asarray(np.abs(np.nansum(precisions, axis=(0, 2))).max(axis=0))


def affine_tables(law: Gaussian, state_size: int) -> list[Coefficient]:
    """The fields of an `Affine`, each with a matrix for every regime."""
    matrix, offset, input_matrix = law.link.coefficients()
    if not law.place.given_size:
        matrix = constant(np.zeros((1, law.place.size, state_size)))
    factors = law.factors()
    lower = factors.values
    cov = factors.then(lower @ lower.mT, lambda bar: (bar + bar.mT) @ lower)
    tables = (matrix, offset, input_matrix, cov)
    return [t.broadcast(law.place.n_regimes, *t.values.shape[1:]) for t in tables]
