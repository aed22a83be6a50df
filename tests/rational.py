"""A linear-Gaussian model as one joint Gaussian, in exact fractions. It shares no recursion."""

import math
from fractions import Fraction
from typing import NamedTuple

import numpy as np

exact = np.vectorize(Fraction, otypes=[object])
ROLES = ("initial", "dynamics", "observation")


class Posterior(NamedTuple):
    log_likelihood: float
    mean: np.ndarray  # (T, dx), given all of y
    variance: np.ndarray
    determinant: Fraction  # of the covariance of y
    distance: Fraction  # Mahalanobis, squared


def tables_of(model):
    """Each role's matrix, offset and Cholesky factor, for every regime."""
    tables = {}
    for role in ROLES:
        law = model.parts[role]
        matrix, offset, _ = law.link.coefficients()
        for name, table in {"matrix": matrix, "offset": offset, "factor": law.factors()}.items():
            shape = model.n_regimes, *table.values.shape[1:]
            tables[role, name] = exact(np.broadcast_to(table.values, shape))
    return tables


def posterior(tables, y, regimes=None):
    """Write x and y as offsets plus loadings on independent normals, and eliminate y."""
    (n_steps, dy), dx = y.shape, tables["initial", "factor"].shape[1]
    states, observations, used = [], [], 1

    def draw(role, k, given):
        nonlocal used
        factor = tables[role, "factor"][k]
        rows = np.zeros((len(factor), 1 + n_steps * (dx + dy)), object)
        rows[:, :1], rows[:, used : used + len(factor)] = tables[role, "offset"][k], factor
        used += len(factor)
        return rows if given is None else rows + tables[role, "matrix"][k] @ given

    for t, k in enumerate(regimes or [0] * n_steps):
        states.append(draw("dynamics", k, states[-1]) if t else draw("initial", k, None))
        observations.append(draw("observation", k, states[-1]))
    seen = ~np.isnan(y.ravel())
    x, z = np.concatenate(states), np.concatenate(observations)[seen]
    residual = exact(y.ravel()[seen]) - z[:, 0]
    system = np.column_stack([z[:, 1:] @ np.concatenate([z, x])[:, 1:].T, residual])
    mean, variance = x[:, 0], (x[:, 1:] ** 2).sum(axis=1)
    determinant, distance = Fraction(1), Fraction(0)
    for i, row in enumerate(system):
        system[i + 1 :] -= np.outer(system[i + 1 :, i] / row[i], row)
        cross = row[len(z) : -1]
        mean, variance = mean + cross * row[-1] / row[i], variance - cross**2 / row[i]
        determinant, distance = determinant * row[i], distance + row[-1] ** 2 / row[i]
    log_determinant = math.log(determinant.numerator) - math.log(determinant.denominator)
    total = -(log_determinant + distance + len(z) * math.log(2 * math.pi)) / 2
    moments = (m.astype(float).reshape(n_steps, dx) for m in (mean, variance))
    return Posterior(total, *moments, determinant, distance)


def slope(tables, y, role, name):
    """The derivative of the log-likelihood in the logarithm of a scale on one table."""
    step = Fraction(1, 2**200)
    here = posterior(tables, y)
    there = posterior(tables | {(role, name): tables[role, name] * (1 + step)}, y)
    change = there.determinant / here.determinant - 1 + there.distance - here.distance
    return float(-change / (2 * step))
