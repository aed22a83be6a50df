"""The Kalman oracle against statsmodels and finite differences."""

import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from statsmodels.tsa.statespace.kalman_smoother import KalmanSmoother

import smcref
from smcref import Gaussian, Identity, Linear, Model, exact_filter, exact_score, exact_smooth
from tests.test_exact import assert_score_is_the_slope, random_data, random_linear

SEEDS = st.integers(0, 2**32)
SHAPES = st.sampled_from([(1, 1, 1, 1), (3, 2, 3, 2), (3, 2, 1, 2), (2, 1, 2, 0), (2, 3, 0, 3)])


@settings(max_examples=15)
@given(SEEDS, SHAPES, st.booleans())
def test_kalman_score_survives_singular_covariances(seed, shape, stationary):
    rng = np.random.default_rng(seed)
    model = random_linear(rng, *shape[:2], ranks=shape[2:], stationary=stationary)
    assert_score_is_the_slope(model, *random_data(rng, model, 6))


@pytest.mark.parametrize("unit", [1e-100, 1e100])
def test_kalman_does_not_depend_on_units(unit):
    def variance(sd):
        laws = [Gaussian(0.0, sd=3 * sd), Gaussian(Linear(0.9), sd=sd), Gaussian(Identity(), sd=sd)]
        model = Model(**dict(zip(("initial", "dynamics", "observation"), laws, strict=True)))
        return exact_smooth(model, np.zeros(30)).variance / sd**2

    assert_allclose(variance(unit), variance(1.0), rtol=1e-10)


def test_a_variance_is_followed_until_it_overflows():
    model = Model(
        initial=Gaussian(np.zeros((1, 2)), sd=1.0),
        dynamics=Gaussian(Linear([[[0.5, 0.0], [0.0, 2.0]]]), sd=1.0),
        observation=Gaussian(Linear([[[1.0, 0.0]]]), sd=1.0),
    )
    assert_allclose(exact_filter(model, np.ones(500)).variance[-1, 1], 4.0**500 / 3)
    with pytest.raises(smcref.NoExactAnswer, match="step 512 overflows"):
        exact_filter(model, np.ones(600))


@pytest.mark.parametrize(("dx", "dy"), [(2, 1), (35, 9)])
def test_kalman_score_once_the_gain_has_settled(dx, dy):
    rng = np.random.default_rng(0)
    model = random_linear(rng, dx, dy)
    y, u = rng.normal(size=(120, dy)), rng.normal(size=120)
    y[60, 0], view = np.nan, smcref.FlatView(model)
    step = 1e-6 * rng.normal(size=len(view.vector))
    high, low = (exact_filter(view.model(view.vector + s), y, inputs=u) for s in (step, -step))
    change = 2 * step @ view.flatten(exact_score(model, y, inputs=u).gradient)
    assert_allclose(change, high.log_likelihood - low.log_likelihood, rtol=1e-6)


@given(SEEDS, SHAPES)
@example(0, (7, 9, 7, 9))
@example(0, (35, 6, 20, 6))
def test_kalman_matches_statsmodels(seed, shape):
    rng, (dx, dy) = np.random.default_rng(seed), shape[:2]
    model = random_linear(rng, dx, dy, ranks=shape[2:])
    y, u = random_data(rng, model, 150)
    y[10:140] = np.nan_to_num(y[10:140])  # long enough for the gain to settle, and then be upset
    peer = KalmanSmoother(dy, dx, nobs=len(y), selection=np.eye(dx), tolerance=0)
    peer.bind(y)
    start, motion, sensor = model.initial, model.dynamics, model.observation

    def shifts(law, u):
        return law.mean.offset.T + law.mean.input_matrix[0] @ u.T

    peer.initialize_known(shifts(start, u)[:, 0], start.cov[0])
    peer["transition"], peer["state_cov"] = motion.mean.matrix[0], motion.cov[0]
    peer["design"], peer["obs_cov"] = sensor.mean.matrix[0], sensor.cov[0]
    peer["state_intercept"] = shifts(motion, np.roll(u, -1))
    peer["obs_intercept"] = shifts(sensor, u)
    theirs = peer.smooth()
    for oracle, kind in ((exact_filter, "filtered"), (exact_smooth, "smoothed")):
        ours = oracle(model, y, inputs=u)
        assert ours.method == "kalman"
        assert_allclose(ours.log_likelihood_increments, theirs.llf_obs, 1e-9, 1e-9)
        assert_allclose(ours.mean, getattr(theirs, f"{kind}_state").T, 1e-9, 1e-9)
        assert_allclose(ours.variance, np.diagonal(getattr(theirs, f"{kind}_state_cov")), 0, 1e-9)
