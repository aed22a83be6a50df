"""Moments of the likelihood over one move of a scalar state, by adaptive quadrature."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

import smcref
from analysis.common import Floats

POWERS = 4  # the variance of a sample variance needs the fourth moment
NEGLIGIBLE = 1e-30  # smaller likelihoods are not resolved
_NODES, _WEIGHTS = np.polynomial.legendre.leggauss(12)
_FIRST_PANELS, _MAX_PANELS, _MAX_DEPTH = 32, 20_000, 60
_Y_BLOCK = 32  # observations that share their panels


class LikelihoodMoments(NamedTuple):
    """For M observations and K regimes, with G = G(y | x, k) and x ~ M(. | previous state, k)."""

    moments: Floats  # (4, M, K): E[G], E[G^2], E[G^3] and E[G^4]
    peak: Floats  # (M, K): the largest G at any node


def likelihood_moments(
    model: smcref.Model,
    y: Floats,
    previous_state: float,
    inputs: Floats | None = None,
    tolerance: float = 1e-11,
) -> LikelihoodMoments:
    """Integrate over x for each row of `y`, (M, dy), with no particle code involved."""
    laws = smcref.Pointwise(model)
    moments = np.empty((POWERS, len(y), model.n_regimes))
    peak = np.zeros(moments.shape[1:])
    for regime in range(model.n_regimes):
        move = _Move(laws, previous_state, regime, inputs)
        for first in range(0, len(y), _Y_BLOCK):
            block = slice(first, first + _Y_BLOCK)
            moments[:, block, regime], peak[block, regime] = move.moments(y[block], tolerance)
    return LikelihoodMoments(moments, peak)


class _Move:
    """One regime's move, in a variable u with x = centre + scale sinh(u), to tame heavy tails."""

    def __init__(
        self, laws: smcref.Pointwise, previous_state: float, regime: int, inputs: Floats | None
    ) -> None:
        self.laws, self.given, self.regime, self.inputs = laws, [previous_state], regime, inputs
        # Draws only place the nodes; the integral does not depend on them.
        regimes, generator = np.full(1000, regime), np.random.default_rng(0)
        draws = laws.draw("dynamics", self.given, regimes, generator, inputs)
        low, self.centre, high = np.quantile(draws, [0.25, 0.5, 0.75])
        self.scale = high - low

        u = np.linspace(-40, 40, 801)
        reached = np.flatnonzero(self.density(u)[1] > 1e-40)
        edges = u[np.clip([reached[0] - 1, reached[-1] + 1], 0, u.size - 1)]
        self.edges = np.linspace(edges[0], edges[1], _FIRST_PANELS + 1)

    def density(self, u: Floats) -> tuple[Floats, Floats]:
        """The states (n, 1) at `u`, and the density of u."""
        x = (self.centre + self.scale * np.sinh(u))[:, None]
        log_density = self.laws.log_density("dynamics", x, self.given, self.regime, self.inputs)
        return x, np.exp(log_density) * self.scale * np.cosh(u)

    def moments(self, y: Floats, tolerance: float) -> tuple[Floats, Floats]:
        peak = np.zeros(len(y))

        def integrand(u: Floats) -> Floats:
            x, density = self.density(u)
            pairs = np.repeat(y, u.size, axis=0), np.tile(x, (len(y), 1))
            log_g = self.laws.log_density("observation", *pairs, self.regime, self.inputs)
            # Far tails are cut off before their powers become subnormal, which is slow.
            g = np.exp(np.maximum(log_g, -100.0)).reshape(len(y), u.size)
            np.maximum(peak, g.max(axis=1), out=peak)
            values = np.empty((POWERS, *g.shape))
            for power in range(POWERS):
                density = np.multiply(density, g, out=values[power])
            return values

        return _integrate(integrand, self.edges, tolerance), peak


def _integrate(integrand: Callable[[Floats], Floats], edges: Floats, tolerance: float) -> Floats:
    """Gauss-Legendre, halving each panel until that changes no integral by `tolerance` of itself.

    `integrand` maps n points to (..., n) positive values. Halving finds cusps and edges unaided.
    """

    def rule(left: Floats, width: float) -> Floats:
        values = integrand((left[:, None] + width * (_NODES + 1) / 2).ravel())
        return values.reshape(*values.shape[:-1], left.size, _NODES.size) @ (width * _WEIGHTS / 2)

    left, width = edges[:-1], edges[1] - edges[0]
    coarse = rule(left, width)
    total: Floats = np.zeros(coarse.shape[:-1])
    for _ in range(_MAX_DEPTH):
        width /= 2
        halves = np.stack([left, left + width], axis=1)
        parts = rule(halves.ravel(), width).reshape(*coarse.shape, 2)
        fine = parts[..., 0] + parts[..., 1]
        allowed = tolerance * (total + fine.sum(axis=-1)) + NEGLIGIBLE**POWERS
        rough = (np.abs(fine - coarse) > allowed[..., None]).reshape(-1, left.size).any(axis=0)
        total += fine[..., ~rough].sum(axis=-1)
        if not rough.any():
            return total
        left, coarse = halves[rough].ravel(), parts[..., rough, :].reshape(*total.shape, -1)
        if left.size > _MAX_PANELS:
            break
    raise ArithmeticError("the quadrature did not converge; the weights may have infinite moments")
