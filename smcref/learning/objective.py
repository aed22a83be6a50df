"""What `fit` maximises, and the cheapest sound way to compute it."""

from collections.abc import Collection
from typing import Any

import numpy as np

from smcref.backward import obstacle
from smcref.exact.kalman import nonlinear_roles
from smcref.exact.oracles import exact_filter, exact_score
from smcref.filtering import particle_filter
from smcref.gradients import score
from smcref.learning.conditioning import JOINT_PARTICLES, Likelihood, joint_likelihood
from smcref.learning.dataset import Dataset
from smcref.model import Model

_PARTICLES = 200


class Objective:
    """log p(x, y) if the states are known, and otherwise log p(y).

    Attributes
    ----------
    joint : bool
        Whether only the regimes are hidden.
    exact : bool
        Whether forward-backward or the Kalman filter applies. Otherwise it takes particles.
    """

    def __init__(
        self,
        model: Model,
        data: Dataset,
        free: Collection[str],
        n_particles: int | None,
        workers: int,
    ) -> None:
        self.free, self.joint = free, data.x.shape[1] == model.state_size
        if self.joint:
            self.exact = model.switching.markov_table() is not None
        else:
            self.exact = model.n_regimes == 1 and not model.memory_size
            self.exact &= not nonlinear_roles(model)
        usual = JOINT_PARTICLES if self.joint else _PARTICLES
        self._options = {"n_particles": n_particles or usual, "workers": workers}
        # Backward draws keep the variance linear in the length of a series.
        smooths = not obstacle(model) and model.initial and model.initial.has_density
        self._estimator = "paris" if smooths else "path"

    def __call__(
        self, model: Model, data: Dataset, seed: int = 0, gradient: bool = True
    ) -> Likelihood:
        """The total over `data`. Without `gradient`, particles are spent on precision instead."""
        options: dict[str, Any] = self._options | {"seed": seed}
        free = self.free if gradient else ()
        if self.joint:
            return joint_likelihood(model, data, free, None if self.exact else options)
        fixed = model.params.keys() - set(free)
        total, sums = 0.0, {name: np.zeros_like(model.params[name]) for name in free}
        for y, u in zip(data.padded(data.y, np.nan), data.padded_inputs(), strict=True):
            inputs = u if model.n_inputs else None
            result: Any
            if self.exact and gradient:
                result = exact_score(model, y, inputs=inputs, fixed=fixed)
            elif self.exact:
                result = exact_filter(model, y, inputs=inputs)
            elif gradient:
                rule = self._estimator
                result = score(model, y, inputs=inputs, fixed=fixed, estimator=rule, **options)
            else:
                more = options | {"n_particles": 5 * options["n_particles"]}
                result = particle_filter(model, y, inputs=inputs, **more)
            total += result.log_likelihood.sum()
            for name in free:
                sums[name] += result.gradient[name].sum(axis=0)
        return Likelihood(float(total), sums)
