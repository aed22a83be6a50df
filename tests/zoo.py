"""Small asymmetric models that between them use every part, each beside its twin.

``ZOO[name]()`` builds a `Case` on first use, since users' own parts compile when they are placed.
"""

from dataclasses import dataclass
from functools import cache

import numpy as np
from scipy import linalg, special, stats

import smcref
from smcref import Gaussian, Linear, Markov, Model, Stationary, StudentT
from tests import own_parts, twin

N_STEPS = 7
ZOO = {}


@dataclass
class Case:
    """A model with one simulated series; y_2 lacks its first component, and y_4 is all missing."""

    model: Model
    twin: twin.Model
    state_proposal: object = None
    twin_proposal: twin.Law | None = None

    def __post_init__(self):
        width = self.model.n_inputs
        self.inputs = np.random.default_rng(1).normal(size=(N_STEPS, width)) if width else None
        data = smcref.simulate(self.model, N_STEPS, inputs=self.inputs, seed=2)
        self.x, self.regimes, self.y = data.x, data.regimes, data.y.copy()
        self.y[2, 0] = self.y[4] = np.nan


def case(build):
    ZOO[build.__name__] = cache(build)
    return ZOO[build.__name__]


def column(*values):
    return np.array(values, float)[:, None]


def scalar_normal(mean, *sds):
    return twin.normal(mean, column(*sds)[:, None])


def times(matrices, vectors):
    return (matrices @ vectors[..., None])[..., 0]


def random_factors(rng, count, size):
    return np.tril(rng.normal(0, 0.3, (count, size, size)), -1) + np.eye(size) * rng.uniform(
        0.5, 1.2, (count, size, 1)
    )


@case
def benchmark():
    a, b = column(-0.1, -0.3, -0.5, -0.9, 0.1, 0.3, 0.5, 0.9), column(0, -2, 2, -4, 0, 2, -2, 4)
    matrix = [np.roll([0.8, 0.15, *[1 / 120] * 6], k) for k in range(8)]
    sds = [0.1**0.5] * 8
    return Case(
        smcref.models.eight_regimes("markov"),
        twin.Model(
            twin.markov(matrix, [1 / 8] * 8),
            twin.uniform(np.full((8, 1), -0.5), np.full((8, 1), 0.5)),
            scalar_normal(lambda x, k, u: a[k] * x + b[k], *sds),
            scalar_normal(lambda x, k, u: a[k] * np.sqrt(abs(x)) + b[k], *sds),
        ),
    )


@case
def urn():
    """Pólya switching, a start that depends on the regime, one input, and a state proposal."""
    prior, low, high = [0.5, 2.0, 1.2], [1.0, 2.0, 3.0], [2.0, 4.0, 3.5]
    a, b, c, e = [0.6, -0.2, 0.3], [1.5, 4.0, 2.0], [1.0, -0.5, 2.0], [0.2, -0.4, 0.1]
    return Case(
        Model(
            switching=smcref.Polya(prior),
            initial=smcref.Uniform(low, high),
            dynamics=Gaussian(Linear(a, b, 0.3), sd=[0.4, 0.6, 0.3]),
            observation=Gaussian(smcref.SqrtAbs(c, 0.1, e), variance=0.49),
        ),
        twin.Model(
            twin.polya(prior),
            twin.uniform(column(*low), column(*high)),
            scalar_normal(
                lambda x, k, u: column(*a)[k] * x + column(*b)[k] + 0.3 * u, 0.4, 0.6, 0.3
            ),
            scalar_normal(
                lambda x, k, u: column(*c)[k] * np.sqrt(abs(x)) + 0.1 + column(*e)[k] * u,
                *[0.7] * 3,
            ),
        ),
        StudentT(Linear(a, b, [[0.1, 0.25]]), scale=0.5, dof=6.0),
        twin.student(
            lambda x, k, u: column(*a)[k] * x + column(*b)[k] + 0.1 * u[0] + 0.25 * u[1],
            np.full((3, 1), 0.5),
            np.full((3, 1), 6.0),
        ),
    )


@case
def heavy_tails():
    """Erlang switching, with Student's t in every role."""
    levels, rho = np.array([[0.0, 1.0], [-1.0, 0.5], [2.0, -0.5]]), np.array([0.7, -0.4])
    scales, dofs = np.array([[0.5, 0.8], [1.0, 0.6], [0.7, 0.4]]), np.array([4.0, 7.0])
    ones = np.ones((3, 2))
    return Case(
        Model(
            switching=smcref.Erlang(3, advance_prob=0.6, jump_prob=0.1, forward_prob=0.7),
            initial=StudentT(levels, scale=0.9, dof=5.0),
            dynamics=StudentT(smcref.Autoregression(levels, rho), scale=scales, dof=dofs),
            observation=StudentT(smcref.Identity(), scale=[1.1, 0.8], dof=3 + scales),
        ),
        twin.Model(
            twin.erlang(3, 0.6, 0.1, 0.7),
            twin.student(lambda x, k, u: levels[k], 0.9 * ones, 5 * ones),
            twin.student(lambda x, k, u: levels[k] + rho * (x - levels[k]), scales, dofs * ones),
            twin.student(lambda x, k, u: x, [1.1, 0.8] * ones, 3 + scales),
        ),
    )


@case
def volatility():
    return Case(
        smcref.models.stochastic_volatility(mu=-0.7, rho=0.8, sigma=0.6),
        twin.Model(
            twin.no_switching,
            scalar_normal(lambda x, k, u: -0.7, 0.6 / np.sqrt(1 - 0.8**2)),
            scalar_normal(lambda x, k, u: -0.7 + 0.8 * (x + 0.7), 0.6),
            twin.independent(lambda x, k, u: stats.norm(0, np.exp(x / 2))),
        ),
    )


@case
def vectors():
    """K = 4, dx = 2, dy = 3, du = 2: every array switches, and each regime starts stationary."""
    rng = np.random.default_rng(3)
    matrix, start = rng.dirichlet(np.full(4, 2.0), 4), [0.1, 0.4, 0.2, 0.3]
    a, b, e, c, d, f = (
        rng.uniform(-0.5, 0.5, (4, *shape)) for shape in [(2, 2), [2], (2, 2), (3, 2), [3], (3, 2)]
    )
    q, r, wide = random_factors(rng, 4, 2), random_factors(rng, 4, 3), random_factors(rng, 4, 2)
    wide = np.linalg.cholesky(q @ q.mT + wide @ wide.mT)  # or weights would have infinite variance
    gain = rng.uniform(-0.2, 0.2, (2, 5))
    means = times(np.linalg.inv(np.eye(2) - a), b)
    covs = [linalg.solve_discrete_lyapunov(a[k], q[k] @ q[k].T) for k in range(4)]
    return Case(
        Model(
            switching=Markov(matrix, start),
            initial=Stationary(),
            dynamics=Gaussian(Linear(a, b, e), cov=q @ q.mT),
            observation=Gaussian(Linear(c, d, f), cov=r @ r.mT),
        ),
        twin.Model(
            twin.markov(matrix, start),
            twin.normal(lambda x, k, u: means[k], np.linalg.cholesky(covs)),
            twin.normal(lambda x, k, u: times(a[k], x) + b[k] + e[k] @ u, q),
            twin.normal(lambda x, k, u: times(c[k], x) + d[k] + f[k] @ u, r),
        ),
        Gaussian(Linear(a, b, gain), cov=wide @ wide.mT),
        twin.normal(lambda x, k, u: times(a[k], x) + b[k] + gain @ u, wide),
    )


@case
def singular():
    """Linear-Gaussian: a start of rank 2, and noise of rank 1, in three dimensions."""
    a = np.array([[0.5, -0.3, 0.1], [1.0, 0.0, 0.0], [0.2, 0.1, 0.6]])
    c, mean, offset = np.array([[1.0, 0.4, 0.0], [-0.3, 0.0, 0.8]]), [0.3, -0.2, 1.0], [0.1, -0.5]
    start = np.array([[0.9, 0, 0], [0.3, 0.5, 0], [-0.4, 0.2, 0]])
    q, r = np.array([[0.8, 0, 0], [0, 0, 0], [0.4, 0, 0]]), np.array([[0.9, 0], [-0.4, 0.7]])
    return Case(
        smcref.models.linear_gaussian(
            initial_mean=mean,
            initial_cov=start @ start.T,
            dynamics_matrix=a,
            dynamics_cov=q @ q.T,
            observation_matrix=c,
            observation_offset=offset,
            observation_cov=r @ r.T,
        ),
        twin.Model(
            twin.no_switching,
            twin.normal(lambda x, k, u: mean, [start]),
            twin.normal(lambda x, k, u: x @ a.T, [q]),
            twin.normal(lambda x, k, u: x @ c.T + offset, [r]),
        ),
    )


@case
def hamilton():
    """No continuous state; a stationary chain with a forbidden move; a regression on two inputs."""
    matrix = np.array([[0.7, 0.3, 0.0], [0.1, 0.6, 0.3], [0.35, 0.15, 0.5]])
    means, slopes = [-1.0, 0.5, 2.0], np.array([[[0.3, -0.2]], [[0.0, 0.6]], [[-0.5, 0.1]]])
    return Case(
        Model(
            switching=Markov(matrix, "stationary"),
            observation=Gaussian(Linear(offset=means, input_matrix=slopes), sd=[0.8, 1.3, 1.0]),
        ),
        twin.Model(
            twin.markov(matrix, np.linalg.matrix_power(matrix, 200)[0]),
            None,
            None,
            scalar_normal(lambda x, k, u: column(*means)[k] + slopes[k] @ u, 0.8, 1.3, 1.0),
        ),
    )


@case
def counts():
    """Two Poisson counts of a scalar random walk."""
    matrix, loadings, offsets = [[0.9, 0.1], [0.4, 0.6]], column(0.8, -0.5), [[0.2, 1], [1.1, 0]]
    offsets = np.array(offsets)
    return Case(
        Model(
            switching=Markov(matrix),
            initial=Gaussian([0.4, -0.3], variance=[0.25, 0.64]),
            dynamics=Gaussian(smcref.Identity(), sd=[0.2, 0.5]),
            observation=smcref.Poisson(Linear(loadings, offsets)),
        ),
        twin.Model(
            twin.markov(matrix, [0.5, 0.5]),
            scalar_normal(lambda x, k, u: column(0.4, -0.3)[k], 0.5, 0.8),
            scalar_normal(lambda x, k, u: x, 0.2, 0.5),
            twin.independent(lambda x, k, u: stats.poisson(np.exp(x @ loadings.T + offsets[k]))),
        ),
    )


@case
def binary():
    """Two Bernoulli outcomes of a diagonal autoregression, one component of which has no noise."""
    level, rho = np.array([0.5, -1.0]), np.array([0.8, -0.6])
    return Case(
        Model(
            initial=Gaussian([0.2, 1.0], sd=[1.0, 0.6]),
            dynamics=Gaussian(smcref.Autoregression(level, rho), sd=[0.9, 0.0]),
            observation=smcref.Bernoulli(),
        ),
        twin.Model(
            twin.no_switching,
            twin.normal(lambda x, k, u: [0.2, 1.0], [np.diag([1.0, 0.6])]),
            twin.normal(lambda x, k, u: level + rho * (x - level), [np.diag([0.9, 0.0])]),
            twin.independent(lambda x, k, u: stats.bernoulli(special.expit(x))),
        ),
    )


@case
def own_scalar():
    """A user's link in the dynamics, and a user's observation law."""
    matrix, slopes = [[0.75, 0.25], [0.4, 0.6]], [1.3, -0.7]
    return Case(
        Model(
            switching=Markov(matrix, [0.3, 0.7]),
            initial=Gaussian(0.3, sd=0.8),
            dynamics=Gaussian(own_parts.wave(slopes, drift=0.4), sd=0.5),
            observation=own_parts.logistic(gain=1.2, scales=[0.4, 0.7]),
        ),
        twin.Model(
            twin.markov(matrix, [0.3, 0.7]),
            scalar_normal(lambda x, k, u: 0.3, 0.8, 0.8),
            scalar_normal(lambda x, k, u: column(*slopes)[k] * np.sin(x) + 0.4 * u, 0.5, 0.5),
            twin.independent(lambda x, k, u: stats.logistic(1.2 * x, column(0.4, 0.7)[k])),
        ),
    )


@case
def own_vector():
    """A user's switching law whose memory has a gradient, and a user's dynamics of two noises."""
    pulls, c = np.array([0.7, -0.5]), np.array([[1.0, 0.3], [-0.4, 0.8], [0.2, 0.5]])

    def switching(path, inputs):
        ages = np.arange(len(path))[::-1]
        traces = np.array([0.5, 0]) * 0.6 ** len(path) + np.bincount(path, 0.6**ages, 2)
        return special.softmax([0, 0.9 * (traces[1] - traces[0]) + 0.4 * inputs[-1, 0]])

    def centre(x, k):
        return np.column_stack([pulls[k] * np.tanh(x[:, 1]), 0.5 * x[:, 0]])

    def sample(normals, uniforms, x, k, u):
        shocks = [0.8 * normals[:, 0], 0.3 * stats.logistic.ppf(uniforms[:, 0])]
        return centre(x, k) + np.column_stack(shocks)

    def log_density(value, x, k, u):
        first, second = (value - centre(x, k)).T
        return stats.norm.logpdf(first, 0, 0.8) + stats.logistic.logpdf(second, 0, 0.3)

    return Case(
        Model(
            switching=own_parts.habit(decay=0.6, strength=0.9, push=0.4),
            initial=smcref.Uniform([[-1.0, 0.0]], [[0.5, 2.0]]),
            dynamics=own_parts.swirl(pulls, scales=[0.8, 0.3]),
            observation=Gaussian(Linear(c), sd=[0.9, 0.7, 1.2]),
        ),
        twin.Model(
            switching,
            twin.uniform(np.array([[-1.0, 0.0]] * 2), np.array([[0.5, 2.0]] * 2)),
            twin.Law(sample, log_density),
            twin.normal(lambda x, k, u: x @ c.T, [np.diag([0.9, 0.7, 1.2])] * 2),
        ),
        Gaussian([0.1, -0.1], cov=[[1.0, 0.0], [0.0, 0.64]]),
        twin.normal(lambda x, k, u: [0.1, -0.1], [np.diag([1.0, 0.8])] * 2),
    )


def network(p, role):
    """The twin of a `Neural` mean, from a model's parameters."""

    def mean(x, k, u):
        def own(name):
            values = p[f"{role}.{name}"]
            return values[k % len(values)]

        hidden = np.tanh(times(own("hidden_weights"), x) + own("hidden_bias"))
        linear = times(own("matrix"), x) if f"{role}.matrix" in p else 0
        return times(own("output_weights"), hidden) + linear + own("offset")

    return mean


def gated(p, head):
    """The twin of `GatedSwitching`."""

    def layer(name, values):
        return p[f"switching.{name}_weights"] @ values + p[f"switching.{name}_bias"]

    def probabilities(path, inputs):
        r = np.zeros(len(p["switching.hidden_bias"]))
        for e in np.eye(len(p["switching.output_bias"]))[path]:
            r = r * special.expit(layer("memory_gate", r)) * special.expit(layer("regime_gate", e))
            r += np.tanh(layer("candidate", e)) * special.expit(layer("input_gate", e))
        z = head(layer("output", np.tanh(layer("hidden", r))))
        return z / z.sum()

    return probabilities


@case
def neural():
    """The gated network, dx = 2, dy = 3, and more hidden units than fit in one vector."""
    switching = smcref.GatedSwitching(3, memory_size=4)
    model = smcref.models.neural_regimes(
        3, state_size=2, observation_size=3, n_hidden=11, switching=switching
    )
    view = smcref.FlatView(model)
    model = view.model(view.vector + np.random.default_rng(4).normal(0, 0.3, view.vector.size))
    p = model.params
    factors = {
        role: [np.diag(row) for row in np.exp(p[f"{role}.log_sd"])]
        for role in ("initial", "dynamics", "observation")
    }
    return Case(
        model,
        twin.Model(
            gated(p, np.exp),
            twin.normal(lambda x, k, u: p["initial.mean"], factors["initial"] * 3),
            twin.normal(network(p, "dynamics"), factors["dynamics"]),
            twin.normal(network(p, "observation"), factors["observation"]),
        ),
    )


@case
def neural_abs():
    """The paper's head, no linear terms, and one observation network for both regimes."""
    model = Model(
        switching=smcref.GatedSwitching(2, head="abs", seed=1),
        initial=Gaussian(0.3, sd=0.8),
        dynamics=Gaussian(smcref.Neural.random(2, n_hidden=3, linear_term=False, seed=2), sd=0.6),
        observation=Gaussian(smcref.Neural.random(1, linear_term=False, seed=3), sd=0.4),
    )
    return Case(
        model,
        twin.Model(
            gated(model.params, np.abs),
            scalar_normal(lambda x, k, u: 0.3, 0.8, 0.8),
            scalar_normal(network(model.params, "dynamics"), 0.6, 0.6),
            scalar_normal(network(model.params, "observation"), 0.4, 0.4),
        ),
    )


def scalar_model(**parts):
    """A scalar linear-Gaussian model, with any of its parts replaced."""
    defaults = {
        "initial": Gaussian(0.4, sd=1.3),
        "dynamics": Gaussian(Linear(0.6, -0.2), sd=0.7),
        "observation": Gaussian(Linear(1.2, 0.3), sd=0.9),
    }
    return Model(**defaults | parts)
