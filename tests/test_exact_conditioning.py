"""Kalman filters under diffuse starts and precise sensors, against exact fractions."""

import itertools
from fractions import Fraction

import numba
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.special import logsumexp, softmax

import smcref
from smcref import Gaussian, Linear, Model, exact_filter, exact_score, exact_smooth
from smcref.exact import kalman_precision as precision
from smcref.exact.kalman import LinearGaussian
from smcref.exact.kalman_precision import inverse_sqrt, reciprocal
from smcref.exact.kalman_sweeps import Forest
from tests import rational

# The dynamics and their standard deviations, then the sensor and its own.
SHAPES = {
    "two sensors": ([[0.9]], [1e-4], [[1.0], [1.3]], [1e-4, 2e-4]),
    "trend": ([[1, 1], [0, 1]], [0.2, 0.1], [[1, 0]], [0.7]),
    "noiseless trend": ([[1, 1], [0, 0.9]], [0.2, 0.1], [[1.3, 0]], [0.0]),
    "seasons": ([[1, 0, 0], [0, -1, -1], [0, 1, 0]], [0.3, 0.1, 0], [[1, 1, 0]], [0.7]),
    # No one step cancels much, but each reveals a little more of the start.
    "gradual": ([[1, 3e-3], [0, 1]], [0, 0], [[1, 0.6]], [0.9]),
}
RB = {"rao_blackwellise": True}


def linear(variance, motion, motion_sd, sensor, sensor_sd, switching=None):
    spread = variance * np.linspace(1, 2, len(motion))
    return Model(
        switching=switching,
        initial=Gaussian(np.full((1, len(motion)), 0.4), variance=spread[None]),
        dynamics=Gaussian(Linear([motion]), sd=np.atleast_2d(motion_sd)),
        observation=Gaussian(Linear([sensor]), sd=[sensor_sd]),
    )


def case(name, variance):
    y = smcref.simulate(linear(1.0, *SHAPES[name]), 5, seed=0).y.reshape(5, -1).copy()
    y[2, 0] = np.nan
    model = linear(variance, *SHAPES[name])
    return model, y, rational.tables_of(model)


def assert_moments(mean, variance, truth_mean, truth_variance, tolerance):
    assert_allclose(variance, truth_variance, tolerance, 1e-25)
    assert_allclose(mean, truth_mean, tolerance, 1e-12)


def assert_filter(run, tables, y, tolerance):
    for t in range(len(y)):
        truth = rational.posterior(tables, y[: t + 1])
        assert_moments(run.mean[t], run.variance[t], truth.mean[t], truth.variance[t], tolerance)
    assert run.log_likelihood == pytest.approx(truth.log_likelihood, abs=tolerance)


def assert_score(model, gradient, tables, y, tolerance):
    found = {(role, "factor"): gradient[f"{role}.log_sd"] for role in rational.ROLES}
    for role in rational.ROLES[1:]:
        found[role, "matrix"] = gradient[f"{role}.matrix"] * model.params[f"{role}.matrix"]
    for key, slopes in found.items():
        assert_allclose(slopes.sum(), rational.slope(tables, y, *key), tolerance, tolerance)


@pytest.mark.parametrize("variance", [1e6, 1e12, 1e20])
@pytest.mark.parametrize("name", SHAPES)
def test_a_diffuse_start_costs_no_accuracy(name, variance):
    model, y, tables = case(name, variance)
    run, truth = exact_smooth(model, y), rational.posterior(tables, y)
    assert_moments(run.mean, run.variance, truth.mean, truth.variance, 1e-9)
    assert_filter(exact_filter(model, y), tables, y, 1e-9)
    assert_score(model, exact_score(model, y).gradient, tables, y, 1e-9)


@pytest.mark.parametrize("mode", ["forward", "reverse"])
@pytest.mark.parametrize(("name", "variance"), [("two sensors", 1e7), ("trend", 1e16)])
def test_rao_blackwellised_filter_with_a_diffuse_start(name, variance, mode):
    model, y, tables = case(name, variance)
    found = smcref.score(model, y, 2, mode=mode, **RB)
    assert_filter(found.run, tables, y, 1e-9)
    assert_score(model, found.gradient, tables, y, 1e-9)


def test_enumeration_with_a_diffuse_start():
    chain, start = np.array([[0.7, 0.3], [0.4, 0.6]]), np.array([0.2, 0.8])
    motion, _, *sensor = SHAPES["trend"]
    model = linear(1e14, motion, [[0.2, 0.1], [0.9, 0.4]], *sensor, smcref.Markov(chain, start))
    y, paths = np.array([[0.3], [1.9], [2.2], [4.5]]), list(itertools.product([0, 1], repeat=4))
    truths = [rational.posterior(rational.tables_of(model), y, path) for path in paths]
    logs = [np.log(start[path[0]] * chain[path[:-1], path[1:]].prod()) for path in paths]
    logs += np.array([truth.log_likelihood for truth in truths])
    mean = np.average([truth.mean for truth in truths], 0, softmax(logs))
    variance = np.average([t.variance + (t.mean - mean) ** 2 for t in truths], 0, softmax(logs))
    run = exact_smooth(model, y)
    assert run.log_likelihood == pytest.approx(logsumexp(logs), abs=1e-9)
    assert_moments(run.mean, run.variance, mean, variance, 1e-9)


def test_a_gain_magnifies_the_rounding_of_its_pivot():
    motion = [[1, -0.003, 0.0056], [0, 1, 0.0012], [0, 0, 1]]
    model = linear(1.0, motion, [0, 0.006, 0.008], [[1, -1.46, 1.06]], [0.03])
    model = model.with_params({"initial.log_sd": np.log([[2e5, 4.5e4, 750]])})
    y = np.array([[-7.95], [-7.96]])
    assert_filter(exact_filter(model, y), rational.tables_of(model), y, 1e-9)


def test_smoothing_data_that_lie_far_from_the_start():
    model, y, tables = case("trend", 1.0)
    truth = rational.posterior(tables, y + 1e7)
    assert_allclose(exact_smooth(model, y + 1e7).variance, truth.variance, 1e-9)


def test_forecast_with_a_diffuse_start():
    model, y, tables = case("trend", 1e18)
    truth = rational.posterior(tables, np.vstack([y, [np.nan]]))
    ahead = smcref.forecast(model, y, 1).x
    assert_moments(ahead.mean[0], ahead.variance[0], truth.mean[-1], truth.variance[-1], 1e-9)


def test_what_no_precision_can_give_is_refused():
    with pytest.raises(smcref.NoExactAnswer, match=r"filter loses a variance .* step 0"):
        exact_filter(*case("two sensors", 1e70)[:2])
    with pytest.raises(smcref.NoExactAnswer, match=r"smoother loses a variance .* step 0"):
        exact_smooth(*case("trend", 1e40)[:2])
    with pytest.raises(smcref.ModelError, match=r"step 1.*too diffuse"):
        smcref.particle_filter(*case("seasons", 1e16)[:2], 2, **RB)


def test_variances_that_vanish_are_not_refused():
    y = np.ones(1200)
    decaying = exact_smooth(linear(2.0, [[0.7]], [0.0], [[1.3]], [0.6]), y)
    assert decaying.variance[-1] < 1e-300
    explosive = exact_smooth(linear(2.0, [[1.7]], [0.0], [[1.3]], [0.6]), y)
    assert explosive.variance[0] < 1e-30
    # The second component is the difference of two copies of one normal.
    copies = Model(
        initial=Gaussian([0.0, 0.0], cov=np.full((2, 2), 0.3)),
        dynamics=Gaussian(Linear([[0.9, 0.0], [0.7, -0.7]]), sd=[0.4, 0.0]),
        observation=Gaussian(Linear([[1.0, 0.5]]), sd=0.6),
    )
    assert exact_smooth(copies, y[:3]).variance[1, 1] == 0
    assert smcref.particle_filter(copies, y[:3], 2, **RB).variance[1, 1] == 0


@pytest.mark.parametrize(
    "shape",
    [SHAPES["seasons"], ([[0.6, 0, 0], [1, 0, 0], [0, 1, 0]], [0.8, 0, 0], [[1, 0.4, 0.2]], [0.0])],
    ids=["seasons", "noiseless ARMA"],
)
def test_ordinary_models_stay_in_floats(shape):
    tables, steps = LinearGaussian(linear(10.0, *shape)), np.arange(500)
    forest = Forest(steps - 1, 0 * steps, steps, np.ones((500, 1)))
    assert tables.filter(forest, keep_covs=False)[1].n_limbs == 1


@numba.njit(fastmath={"contract"})
def arithmetic(x, out):
    for i in range(len(out)):
        out[i, 0], out[i, 1] = x[i, 0], x[i, 1]
        a, b = reciprocal(out[i, 0]), inverse_sqrt(out[i, 1])
        out[i, 0], out[i, 1], out[i, 2], out[i, 3] = a, b, a * b, a - b


@pytest.mark.parametrize("n_limbs", [2, 4])
def test_wide_numbers_keep_their_digits(n_limbs):
    x = np.exp(10 * np.random.default_rng(0).normal(size=(100, 2)))
    x[::2, 1] = x[::2, 0] ** 2  # so that the leading limbs cancel
    out, limit = precision.zeros_in(n_limbs)((100, 4)), Fraction(2 * precision.EPSILON**n_limbs)
    arithmetic(x, out)
    limbs = np.asarray(out)[..., None].view(float)
    (a, b, product, difference), x = rational.exact(limbs).sum(axis=2).T, rational.exact(x)
    for error in (a * x[:, 0] - 1, (b * b * x[:, 1] - 1) / 2, product / (a * b) - 1):
        assert abs(error).max() < limit
    assert (abs(difference - (a - b)) < limit * (a + b)).all()
    assert_allclose(precision.to_floats(out)[:, 3], difference.astype(float), precision.EPSILON)
