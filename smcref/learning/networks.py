"""The M-step of a `Neural` mean: weighted least squares for each regime, by Levenberg-Marquardt.

The output weights and the slopes have normal priors, whose two widths are set by the evidence
(MacKay). So a linear regime stays linear, and a curved one gains no slope that the data do not ask
for. Both matter after a rare switch, which takes a regime far from where it was trained.
"""

from collections.abc import Collection
from itertools import product

import numpy as np

from smcref.arrays import Floats
from smcref.learning.dataset import Dataset
from smcref.learning.units import centre_and_spread
from smcref.model import Model
from smcref.parts.gaussian import Gaussian
from smcref.parts.neural import Neural

_MOST_WEIGHTS = 1500  # in one network; the cost grows with the cube of this
_SLOPE_COST = 10.0  # nats; a slope extrapolates without bound, so it must be clearly needed
_HIDDEN_SD = 2.0  # how far a step expects to move a hidden unit, in its own widths


def spread_units(x: Floats, count: int, rng: np.random.Generator) -> tuple[Floats, Floats]:
    """Weights and biases of tanh units that turn where the points `x`, (n, dx), lie.

    A unit is centred on a quantile along its direction, and is as wide as the gap to the next.
    The outermost two are wide, so that a trend goes on past the data and then levels off.
    """
    directions = rng.normal(size=(count, x.shape[1]))
    directions /= np.linalg.norm(directions, axis=1, keepdims=True) * np.sign(directions[:, :1])
    along = np.sort(x[:: max(1, len(x) // 4000)] @ directions.T, axis=0)
    edges = (1 - np.cos(np.linspace(0, np.pi, count + 1))) / 2  # closer together in the tails
    reach = x.shape[1] * np.diff(edges) / 2
    middles = (edges[1:] + edges[:-1]) / 2
    low, centre, high = (
        along[(np.clip(share, 0, 1) * (len(along) - 1)).astype(int), range(count)]
        for share in (middles - reach, middles, middles + reach)
    )
    widths = np.maximum(high - low, 0.05 * x.shape[1])
    if count > 3:
        centre[0], centre[-1] = along[0, 0], along[-1, -1]
        widths[[0, -1]] = np.maximum(np.ptp(along[:, [0, -1]], axis=0) / 2, 0.05)
    return directions / widths[:, None], -centre / widths


def is_regression(model: Model, role: str, free: Collection[str]) -> bool:
    """Whether a law is a Gaussian around one wholly free network for each regime."""
    law = model.parts[role]
    if not (isinstance(law, Gaussian) and isinstance(law.mean, Neural)):
        return False
    params, lead = law.mean.params, (model.n_regimes, law.place.size)
    return (
        all(f"{role}.{name}" in free for name in params)
        and law.mean.input_matrix is None
        and all(params[name].shape[:2] == lead for name in params if "hidden" not in name)
        and "offset" in params
        and sum(values[0].size for values in params.values()) <= _MOST_WEIGHTS
    )


class _Network:
    """One regime's weighted points, standardised, and the least-squares problem that they pose."""

    def __init__(self, x: Floats, y: Floats, weights: Floats, has_matrix: bool) -> None:
        self.extended = np.column_stack([x, np.ones(len(x))])
        self.linear = self.extended if has_matrix else self.extended[:, -1:]
        self.y, self.weights = np.nan_to_num(y), weights[:, None] * ~np.isnan(y)
        self.counts = self.weights.sum(axis=0)

    def features(self, hidden: Floats) -> Floats:
        return np.column_stack([np.tanh(self.extended @ hidden.T), self.linear])

    def solve(self, hidden: Floats, ridges: Floats) -> tuple[Floats, Floats, Floats, Floats]:
        """The features, the best outer weights for them, and the penalised and plain errors."""
        features, outer = self.features(hidden), []
        for y, weights, ridge in zip(self.y.T, self.weights.T, ridges, strict=True):
            weighted = features.T * weights
            gram = weighted @ features + np.diag(ridge)
            outer.append(np.linalg.solve(gram, weighted @ y))
        slopes = np.array(outer)
        errors = (self.weights * (self.y - features @ slopes.T) ** 2).sum(axis=0) + 1e-12
        return features, slopes, errors + (ridges * slopes**2).sum(axis=1), errors

    def evidence_ridges(self, hidden: Floats) -> Floats:
        """For each output, the penalty on each feature under which the data are likeliest."""
        features, best = self.features(hidden), []
        sizes = len(hidden), self.linear.shape[1] - 1, 1
        grid = list(product(np.logspace(-3, 5, 17), np.logspace(-3, 5, 9), [1e-3]))
        ridges = np.repeat(grid, sizes, axis=1)
        has_slope = np.array([slope_ridge < 1e5 for _, slope_ridge, _ in grid])
        for y, weights, count in zip(self.y.T, self.weights.T, self.counts, strict=True):
            weighted = features.T * weights
            grams = weighted @ features + ridges[..., None] * np.eye(sum(sizes))
            cross = weighted @ y
            errors = weights @ y**2 - np.linalg.solve(grams, cross) @ cross
            volumes = np.linalg.slogdet(grams)[1] - np.log(ridges).sum(axis=1)
            costs = (count * np.log(np.maximum(errors, 1e-12)) + volumes) / 2
            best.append(ridges[np.argmin(costs + _SLOPE_COST * has_slope)])
        return np.array(best)

    def fit(self, hidden: Floats, n_iterations: int) -> tuple[Floats, Floats]:
        """Improve the hidden layer, (H, dx + 1), solving for the outer one at every trial."""
        n_units, damping = len(hidden), 1.0
        ridges = self.evidence_ridges(hidden)
        features, outer, penalised, errors = self.solve(hidden, ridges)
        for _ in range(n_iterations):
            slopes = 1 - features[:, :n_units] ** 2
            by_unit = (slopes[:, :, None] * self.extended[:, None]).reshape(len(slopes), -1)
            sizes = np.abs(hidden) + 0.5
            hessian, gradient = np.diag((_HIDDEN_SD * sizes.ravel()) ** -2.0), 0.0
            prior = hessian.copy()
            for j, precision in enumerate(self.counts / errors):
                jacobian = by_unit * np.repeat(outer[j, :n_units], hidden.shape[1])
                weighted, others = jacobian.T * self.weights[:, j], features.T * self.weights[:, j]
                gram, cross = others @ features + np.diag(ridges[j]), others @ jacobian
                # The outer weights follow the hidden ones, which takes away some curvature.
                hessian += precision * (
                    weighted @ jacobian - cross.T @ np.linalg.solve(gram, cross)
                )
                gradient += precision * weighted @ (self.y[:, j] - features @ outer[j])
            for _ in range(4):
                step = np.linalg.solve(hessian + damping * prior, gradient).reshape(hidden.shape)
                trial = self.solve(hidden + step, ridges)
                gain = self.counts @ np.log(penalised / trial[2]) / 2
                damping *= 0.3 if gain > 0 else 10.0
                if gain > 0:
                    break
            if not gain > 1.0:  # a nat is what fitting noise would give
                break
            hidden, (features, outer, penalised, errors) = hidden + step, trial
        return hidden, outer


def fit_networks(
    model: Model, role: str, data: Dataset, probs: Floats, rng: np.random.Generator | None
) -> Model:
    """Fit a law's networks to the regimes' shares of the steps. `rng` starts them afresh."""
    link, (applies, value, given) = model.parts[role].link, data.terms(role)
    assert isinstance(link, Neural)
    params, n_units = {name: v.copy() for name, v in link.params.items()}, link.hidden_bias.shape[1]
    for k, weights in enumerate(probs.T):
        steps = np.flatnonzero(applies & (weights > 1e-2))
        if len(steps) < 2:
            continue
        (x_centre, x_sd), (y_centre, y_sd) = map(centre_and_spread, (given[steps], value[steps]))
        x, y = (given[steps] - x_centre) / x_sd, (value[steps] - y_centre) / y_sd
        inner = params["hidden_weights"][k]
        start = inner * x_sd, params["hidden_bias"][k] + inner @ x_centre
        hidden = np.column_stack(spread_units(x, n_units, rng) if rng else start)
        hidden, outer = _Network(x, y, weights[steps], "matrix" in params).fit(hidden, 8)

        outer *= y_sd[:, None]
        params["hidden_weights"][k] = hidden[:, :-1] / x_sd
        params["hidden_bias"][k] = hidden[:, -1] - params["hidden_weights"][k] @ x_centre
        params["output_weights"][k] = outer[:, :n_units]
        params["offset"][k] = y_centre + outer[:, -1]
        if "matrix" in params:
            params["matrix"][k] = outer[:, n_units:-1] / x_sd
            params["offset"][k] -= params["matrix"][k] @ x_centre
    return model.with_params({f"{role}.{name}": values for name, values in params.items()})
