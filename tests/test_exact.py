"""The oracles against brute force, statsmodels, finite differences and each other."""

import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats
from statsmodels.tsa.regime_switching.markov_regression import MarkovRegression

import smcref
from smcref import (
    Gaussian,
    Identity,
    Linear,
    Markov,
    Model,
    NoExactAnswer,
    exact_filter,
    exact_score,
    exact_smooth,
)


def fading_probabilities(memory, u, p):
    first = 1 / (1 + np.exp(-memory - p.push * u[0]))
    return first, 1 - first


def fading_log_probability_vjp(memory, k, u, p, bar, grad):
    slope = bar * ((k == 0) - 1 / (1 + np.exp(-memory - p.push * u[0])))
    grad.push += slope * u[0]
    return slope


def fading_update_vjp(memory, k, u, p, bar, grad):
    grad.keep += bar * memory
    return bar * p.keep


# With keep = 1 different paths reach equal memories, whose derivatives differ.
FADING = smcref.CustomSwitching(
    2,
    initial_memory=0.25,
    probabilities=fading_probabilities,
    update=lambda memory, k, u, p: p.keep * memory + 0.5 - 1.25 * k,
    params={"keep": 1.0, "push": 0.6},
    n_inputs=1,
    log_probability_vjp=fading_log_probability_vjp,
    update_vjp=fading_update_vjp,
)
SWITCHING = {
    "markov": Markov([[0.7, 0.3, 0], [0.1, 0.5, 0.4], [0.25, 0.15, 0.6]], [0.6, 0, 0.4]),
    "stationary": Markov([[0.8, 0.2], [0.35, 0.65]], "stationary"),
    "polya": smcref.Polya([0.7, 1.9, 1.1]),
    "erlang": smcref.Erlang(3, 0.4, 0.1, 0.7),
    "fading": FADING,
}


def random_cov(rng, count, size, rank):
    factors = rng.normal(size=(count, size, rank)) + 2 * np.eye(size, rank)
    return 0.2 * factors @ factors.mT + 0.1 * np.eye(size) * (rank == size)


def random_linear(rng, dx, dy, switching=None, ranks=None, stationary=False):
    """A switching linear-Gaussian model with one input; stateless if dx is 0."""
    k = switching.n_regimes if switching else 1
    noise_rank, sensor_rank = ranks or (dx, dy)

    def law(size, matrix, rank):
        mean = Linear(matrix, rng.normal(size=(k, size)), rng.normal(size=(k, size, 1)))
        return Gaussian(mean, cov=random_cov(rng, k, size, rank))

    if not dx:
        return Model(switching=switching, observation=law(dy, None, dy))
    matrix = rng.normal(size=(k, dx, dx))
    return Model(
        switching=switching,
        initial=smcref.Stationary() if stationary else law(dx, None, dx),
        dynamics=law(dx, 0.9 * matrix / (0.3 + np.abs(matrix).sum(-1, keepdims=True)), noise_rank),
        observation=law(dy, rng.normal(size=(k, dy, dx)) + 2 * np.eye(dy, dx), sensor_rank),
    )


def random_data(rng, model, n_steps):
    y = rng.normal(size=(n_steps, model.observation_size))
    return np.where(rng.random(y.shape) < 0.25, np.nan, y), rng.normal(size=(n_steps, 1))


def brute_force(model, y, u):
    """Condition the joint Gaussian of each regime path: log p(y), and the smoothed laws."""
    at, dx, seen = smcref.Pointwise(model), model.state_size, ~np.isnan(y.ravel())
    weights, means, variances = [], [], []
    paths = np.array(list(itertools.product(range(model.n_regimes), repeat=len(y))))
    for path in paths:
        # Every variable is linear in the noise: column 0 is its mean, and the rest its loadings.
        noise = iter(np.split(np.eye(y.size + len(y) * dx + 1)[1:], len(y)))
        chance, memory, previous = 1.0, model.switching.initial_memory, model.n_regimes
        xs, ys = [], []

        def draw(role, x, e, k, t):
            values = at.sample(role, e.T, None if x is None else x.T, k, u[t]).T
            return values - at.sample(
                role, 0 * e.T[0], None if x is None else 0 * x.T[0], k, u[t]
            ).T * (np.arange(e.shape[1]) > 0)

        for t, k in enumerate(path):
            chance *= at.probabilities(memory, previous, u[t])[0, k]
            memory, previous, e = at.update(memory, previous, k, u[t])[0], k, next(noise)
            if dx:
                xs.append(draw("dynamics" if t else "initial", xs[-1] if t else None, e[:dx], k, t))
            ys.append(draw("observation", xs[-1] if dx else None, e[dx:], k, t))
        b = np.concatenate(ys)[seen]
        a = np.concatenate(xs) if dx else b[:0]
        cov, cross, residual = (
            b[:, 1:] @ b[:, 1:].T,
            a[:, 1:] @ b[:, 1:].T,
            y.ravel()[seen] - b[:, 0],
        )
        gain = np.linalg.solve(cov, cross.T).T
        weights.append(chance * stats.multivariate_normal.pdf(residual, cov=cov))
        means.append(a[:, 0] + gain @ residual)
        variances.append((a[:, 1:] ** 2).sum(axis=1) - (gain * cross).sum(axis=1))
    posterior = np.array(weights) / sum(weights)
    mean = posterior @ means
    variance = posterior @ (variances + (means - mean) ** 2)
    probs = np.tensordot(posterior, np.eye(model.n_regimes)[paths], 1)
    return np.log(sum(weights)), mean.reshape(len(y), dx), variance.reshape(len(y), dx), probs


def laws(run):
    return run.mean, run.variance, run.regime_probs


def assert_score_is_the_slope(model, y, u, method="auto"):
    view = smcref.FlatView(model)

    def value(vector):
        return exact_filter(view.model(vector), y, inputs=u, method=method).log_likelihood

    slopes = [
        (value(view.vector + step) - value(view.vector - step)) / 2e-6
        for step in 1e-6 * np.eye(len(view.vector))
    ]
    score = exact_score(model, y, inputs=u, method=method)
    assert_allclose(view.flatten(score.gradient), slopes, rtol=1e-5, atol=1e-5)


@pytest.mark.parametrize("switching", SWITCHING)
@pytest.mark.parametrize(
    ("method", "dx"), [("forward_backward", 0), ("enumeration", 2), ("quadrature", 1)]
)
def test_every_method_under_every_switching_law(method, dx, switching):
    rng = np.random.default_rng(3)
    model = random_linear(rng, dx, 2, SWITCHING[switching])
    y, u = random_data(rng, model, 4)
    y[0, 0] = 0.4
    smoothed, filtered = (
        f(model, y, inputs=u, method=method) for f in (exact_smooth, exact_filter)
    )
    log_likelihood, *expected = brute_force(model, y, u)
    assert_allclose(smoothed.log_likelihood, log_likelihood, 0, 1e-9)
    for got, wanted in zip(laws(smoothed), expected, strict=True):
        assert_allclose(got, wanted, 0, 1e-9)
    log_likelihood, *expected = brute_force(model, y[:2], u)
    assert_allclose(filtered.log_likelihood_increments[:2].sum(), log_likelihood, 0, 1e-9)
    for got, wanted in zip(laws(filtered), expected, strict=True):
        assert_allclose(got[1], wanted[1], 0, 1e-9)
    if method != "quadrature":
        assert_score_is_the_slope(model, y, u, method)


@pytest.mark.parametrize("switching", SWITCHING)
@pytest.mark.parametrize("stationary", [False, True])
def test_quadrature_and_enumeration_give_one_score(switching, stationary):
    rng = np.random.default_rng(5)
    model = random_linear(rng, 1, 2, SWITCHING[switching], stationary=stationary)
    y, u = random_data(rng, model, 6)
    summed, integrated = (
        exact_score(model, y, inputs=u, method=m).gradient for m in ("enumeration", "quadrature")
    )
    for name, values in model.params.items():
        assert summed[name].shape == integrated[name].shape == values.shape
        assert_allclose(integrated[name], summed[name], 0, 1e-8)


# (dx, dy, rank of the state noise, rank of the observation noise)
def test_forward_backward_matches_statsmodels():
    chain = np.array([[0.8, 0.15, 0.05], [0.1, 0.7, 0.2], [0.3, 0.25, 0.45]])
    means, variances = [-1.0, 0.4, 2.5], [0.5, 1.3, 2.2]
    model = Model(
        switching=Markov(chain, "stationary"), observation=Gaussian(means, variance=variances)
    )
    y = smcref.simulate(model, n_steps=3000, seed=0).y.ravel()
    peer = MarkovRegression(y, 3, switching_variance=True)
    theirs = peer.smooth([*chain.T[:2].ravel(), *means, *variances], return_raw=True)
    filtered, smoothed = exact_filter(model, y), exact_smooth(model, y)
    assert_allclose(filtered.log_likelihood_increments, theirs.llf_obs, 0, 1e-10)
    assert_allclose(filtered.regime_probs, theirs.filtered_marginal_probabilities.T, 0, 1e-10)
    assert_allclose(smoothed.regime_probs, theirs.smoothed_marginal_probabilities.T, 0, 1e-10)


CASES = [
    ("kalman", 2, None),
    ("forward_backward", 0, "stationary"),
    ("forward_backward", 0, "fading"),
    ("enumeration", 2, "polya"),
    ("quadrature", 1, "markov"),
]


@pytest.mark.parametrize(("method", "dx", "switching"), CASES)
def test_a_batch_is_its_series_and_fixed_parameters_get_zeros(method, dx, switching):
    rng = np.random.default_rng(1)
    model = random_linear(rng, dx, 2, SWITCHING.get(switching))
    y, u = map(np.array, zip(*(random_data(rng, model, 5) for _ in range(3)), strict=True))
    for oracle in (exact_filter, exact_smooth):
        batch, one = (oracle(model, y[s], inputs=u[s], method=method) for s in (slice(None), 2))
        for together, alone in zip(laws(batch), laws(one), strict=True):
            assert_allclose(together[2], alone, 0, 1e-12)
    batch = exact_score(model, y, inputs=u, method=method, fixed="*.offset")
    one = exact_score(model, y[2], inputs=u[2], method=method)
    assert batch.log_likelihood[2] == pytest.approx(one.log_likelihood, abs=1e-12)
    for name, values in one.gradient.items():
        assert_allclose(batch.gradient[name][2], values * ("offset" not in name), 0, 1e-8)


def test_score_with_a_singular_initial_covariance():
    model = Model(
        initial=Gaussian([0.0, 0.0], cov=np.diag([1.0, 0.0])),
        dynamics=Gaussian(Identity(), sd=0.0),
        observation=Gaussian(Linear([[1.0, 1.0]]), sd=1.0),
    )
    # The slope in the variance is -1/4, and the parameter is half its logarithm.
    gradient = exact_score(model, [0.0]).gradient["initial.log_cholesky"]
    assert_allclose(gradient, [[-0.5, 0], [0, 0]], 0, 1e-15)


def test_a_regime_returns_from_beyond_underflow():
    model = Model(switching=Markov(np.eye(2), [0.3, 0.7]), observation=Gaussian([0.0, 50], sd=1))
    run = exact_smooth(model, [0.0, 50.0, 50.0])
    assert run.log_likelihood == pytest.approx(np.log(0.7) + stats.norm.logpdf([50, 0, 0]).sum())
    assert_allclose(run.regime_probs, [[0, 1]] * 3, 0, 1e-12)


WINDOW = smcref.CustomLaw(log_density=lambda y, x, k, u, p: 0.0 if 0 < y < 1 else -np.inf)
KNOWN = {
    "initial": Gaussian(0.3, sd=0.7),
    "dynamics": Gaussian(Linear(0.9), sd=0.0),
    "observation": Gaussian(Linear(1.7), sd=0.0),
}


@pytest.mark.parametrize(
    ("parts", "method"),
    [
        ({"switching": SWITCHING["markov"], "observation": WINDOW}, "forward_backward"),
        ({"switching": SWITCHING["polya"], "observation": WINDOW}, "forward_backward"),
        (KNOWN, "kalman"),
        (KNOWN | {"switching": SWITCHING["stationary"]}, "enumeration"),
        (KNOWN | {"dynamics": Gaussian(Linear(0.9), sd=0.4), "observation": WINDOW}, "quadrature"),
    ],
)
def test_impossible_data_give_minus_infinity_and_spare_the_batch(parts, method):
    model, y = Model(**parts), np.array([[0.6, 3.0, 0.2], [0.6, np.nan, np.nan]])[..., None]
    filtered, smoothed, score = (f(model, y) for f in (exact_filter, exact_smooth, exact_score))
    for run in (filtered, smoothed, score):
        assert run.method == method
        assert run.log_likelihood[0] == -np.inf
        assert np.isfinite(run.log_likelihood[1])
    assert_array_equal(np.isnan(filtered.regime_probs[..., 0]), [[0, 1, 1], [0, 0, 0]])
    assert_array_equal(np.isnan(smoothed.regime_probs[..., 0]), [[1, 1, 1], [0, 0, 0]])
    assert all(np.isfinite(g).all() and not g[0].any() for g in score.gradient.values())


@given(st.floats(0.1, 10), st.floats(0.1, 10))
def test_an_observation_with_no_density_is_refused(sd, y):
    with pytest.raises(NoExactAnswer, match="step 1 is singular"):
        exact_filter(Model(**KNOWN | {"initial": Gaussian(0.3, sd=sd)}), [y, 0.9 * y])


def test_refusals_say_why():
    model = random_linear(np.random.default_rng(0), 2, 1, SWITCHING["markov"])
    y = np.zeros(10**5)
    with pytest.raises(NoExactAnswer, match=r"(?s)3 regimes over 100000 steps.*2 components"):
        exact_filter(model, y, inputs=y)
    with pytest.raises(NoExactAnswer, match="kalman needs one regime, not 3"):
        exact_filter(model, y, inputs=y, method="kalman")
    with pytest.raises(NoExactAnswer, match="Linear mean for initial and observation"):
        exact_filter(smcref.models.eight_regimes(), y, method="enumeration")
    with pytest.raises(NoExactAnswer, match=r"Polya switching .* at most 6 of the 100000 steps"):
        exact_filter(smcref.models.eight_regimes("polya"), y)
    with pytest.raises(NoExactAnswer, match="needs a density for dynamics and observation"):
        exact_filter(Model(**KNOWN), y, method="quadrature")
    with pytest.raises(ValueError, match="method must be one of 'auto'"):
        exact_filter(model, y, inputs=y, method="grid")
