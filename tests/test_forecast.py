"""Forecasts, against statsmodels, closed forms and the exact filter run over missing values."""

import itertools

import numpy as np
import pytest
from scipy import stats
from statsmodels.tsa.statespace.sarimax import SARIMAX

import smcref
from smcref import Filter, Gaussian, Linear, Markov, Model, Stationary, forecast
from tests.zoo import ZOO, scalar_model

FIELDS = ("mean", "variance", "lower", "upper")
Z = 4.5  # standard errors
N_DRAWS = 40_000
MATRIX = np.array([[0.8, 0.2], [0.35, 0.65]])


def assert_same(found, expected, index=()):
    np.testing.assert_allclose(found.regime_probs[index], expected.regime_probs, atol=1e-12)
    for name, field in itertools.product("xy", FIELDS):
        left, right = (getattr(getattr(each, name), field) for each in (found, expected))
        np.testing.assert_allclose(left[index], right, rtol=1e-9, atol=1e-12)


def test_arma_with_a_regressor_matches_statsmodels():
    rng = np.random.default_rng(0)
    y, u = rng.normal(size=30), rng.normal(size=36)
    y[[7, 29]] = np.nan
    reference = SARIMAX(y, u[:30], order=(2, 0, 1)).filter([0.7, 0.5, -0.3, 0.4, 1.7])
    expected = reference.get_forecast(6, exog=u[30:])
    shock = np.array([1.0, 0.4])
    model = Model(
        initial=Stationary(),
        dynamics=Gaussian(Linear([[0.5, 1.0], [-0.3, 0.0]]), cov=1.7 * np.outer(shock, shock)),
        observation=Gaussian(Linear([[1.0, 0.0]], input_matrix=0.7), sd=0.0),
    )
    found = forecast(model, y, 6, inputs=u[:30], future_inputs=u[30:], level=0.8)
    assert found.method == "exact"
    np.testing.assert_allclose(found.y.mean[:, 0], expected.predicted_mean, rtol=1e-8)
    np.testing.assert_allclose(found.y.variance[:, 0], expected.var_pred_mean, rtol=1e-8)
    bounds = np.column_stack([found.y.lower, found.y.upper])
    np.testing.assert_allclose(bounds, expected.conf_int(alpha=0.2), rtol=1e-8)


@pytest.mark.parametrize("n_steps", [6, 7])
def test_kalman_forecast_of_the_state_batch_and_online(n_steps):
    case = ZOO["singular"]()
    model, y = case.model, case.y[:n_steps]
    found = forecast(model, y, 4)
    gap = smcref.exact_filter(model, np.vstack([y, np.full((4, 2), np.nan)]))
    np.testing.assert_allclose(found.x.mean, gap.mean[-4:], rtol=1e-10)
    np.testing.assert_allclose(found.x.variance, gap.variance[-4:], rtol=1e-10)
    assert_same(forecast(model, [y + 1, y], 4), found, 1)
    online = Filter(model, 3, rao_blackwellise=True)
    online.update([y + 1, y])
    assert online.forecast(4).method == "exact"
    assert_same(online.forecast(4), found, 1)


def assert_is_mixture(prediction, step, weights, means, sds):
    mean = weights @ means
    assert prediction.mean[step, 0] == pytest.approx(mean, rel=1e-10)
    variance = weights @ (sds**2 + (means - mean) ** 2)
    assert prediction.variance[step, 0] == pytest.approx(variance, rel=1e-10)
    for bound, tail in ((prediction.lower, 0.025), (prediction.upper, 0.975)):
        assert weights @ stats.norm.cdf(bound[step, 0], means, sds) == pytest.approx(tail, 1e-10)


def test_hamilton_regression():
    case, u = ZOO["hamilton"](), np.random.default_rng(4).normal(size=(3, 2))
    model, law = case.model, case.model.observation
    found = forecast(model, case.y, 3, inputs=case.inputs, future_inputs=u)
    probs = smcref.exact_filter(model, case.y, inputs=case.inputs).regime_probs[-1]
    assert found.method == "exact"
    assert found.x.mean.shape == (3, 0)
    for step in range(3):
        probs = probs @ model.switching.transition_matrix
        np.testing.assert_allclose(found.regime_probs[step], probs, rtol=1e-10)
        means = law.mean.offset + law.mean.input_matrix[:, 0] @ u[step]
        assert_is_mixture(found.y, step, probs, means, law.sd)


def autoregression():
    """Two lags and a regressor, all of which switch."""
    slopes = np.array([[0.6, -0.2, 0.5], [1.1, -0.4, -0.3]])
    law = Gaussian(Linear(offset=[0.5, -1.0], input_matrix=slopes[:, None]), sd=[0.4, 1.2])
    y, u = np.random.default_rng(2).normal(size=(2, 16))
    inputs = np.column_stack([y[1:11], y[:10], u[2:12]])
    options = {"inputs": inputs, "future_inputs": u[12:], "lags": 2}
    return Model(switching=Markov(MATRIX), observation=law), y[2:12], options


def test_switching_autoregression_path_by_path():
    model, y, options = autoregression()
    law, found = model.observation, forecast(model, y, 4, **options)
    first = smcref.exact_filter(model, y, inputs=options["inputs"]).regime_probs[-1] @ MATRIX
    for step in range(4):
        parts = []
        for path in itertools.product(range(2), repeat=step + 1):
            # Each y is a constant, then its loadings on the shocks.
            older, latest = np.outer(y[-2:], np.eye(5)[0])
            for i, k in enumerate(path):
                a, b, c = law.mean.input_matrix[k, 0]
                older, latest = latest, a * latest + b * older + law.sd[k] * np.eye(5)[i + 1]
                latest[0] += law.mean.offset[k] + c * options["future_inputs"][i]
            weight = first[path[0]] * MATRIX[path[:-1], path[1:]].prod() if step else first[path]
            parts.append((weight, latest[0], np.linalg.norm(latest[1:])))
        assert_is_mixture(found.y, step, *np.transpose(parts))


def assert_near(found, exact, count):
    """Within the errors of `count` independent draws; a mixture's tails get a wider margin."""
    sd = np.sqrt(exact.variance)
    assert (np.abs(found.mean - exact.mean) <= Z * sd / np.sqrt(count)).all()
    assert (np.abs(found.variance / exact.variance - 1) <= Z * np.sqrt(5 / count)).all()
    for name in ("lower", "upper"):
        # A Gaussian's 2.5% quantile has a standard error of 2.7 sd / sqrt(count).
        gap = np.abs(getattr(found, name) - getattr(exact, name))
        assert (gap <= Z * 4 * sd / np.sqrt(count)).all()


def test_simulation_agrees_on_the_autoregression_and_takes_over_far_ahead():
    model, y, options = autoregression()
    exact = forecast(model, y, 4, **options)
    online = Filter(model, N_DRAWS)
    online.update(y[:-1], options["inputs"][:-1])
    online.update(y[-1], options.pop("inputs")[-1])
    options["future_inputs"] = np.resize(options["future_inputs"], 16)
    far = online.forecast(16, n_draws=N_DRAWS, **options)
    assert far.method == "simulation"
    assert_near(smcref.Prediction(*(getattr(far.y, f)[:4] for f in FIELDS)), exact.y, N_DRAWS / 3)
    with pytest.raises(smcref.NoExactAnswer, match="14 steps"):
        online.forecast(16, method="exact", **options)


def test_lags_may_drive_the_state():
    model = scalar_model(dynamics=Gaussian(Linear(0.6, -0.2, 0.3), sd=0.7))
    y, options = [0.4, 2.0, -1.0], {"inputs": [0.0, 0.4, 2.0], "lags": 1}
    exact = forecast(model, y, 5, **options)
    drawn = forecast(
        model, y, 5, method="simulation", n_draws=N_DRAWS, rao_blackwellise=True, **options
    )
    assert_near(drawn.x, exact.x, N_DRAWS)
    assert_near(drawn.y, exact.y, N_DRAWS)


@pytest.mark.parametrize(("name", "integrate"), [("vectors", True), ("urn", False)])
def test_simulation_agrees_with_the_exact_filter_over_a_gap(name, integrate):
    case = ZOO[name]()
    model, y, u = case.model, case.y[:4], case.inputs
    options = {"n_particles": N_DRAWS, "n_draws": N_DRAWS, "rao_blackwellise": integrate}
    found = forecast(model, y, 3, inputs=u[:4], future_inputs=u[4:], **options)
    gap = smcref.exact_filter(model, np.vstack([y, np.full_like(y[:3], np.nan)]), inputs=u)
    count = N_DRAWS / 5  # allows for the filter's error as well
    assert (np.abs(found.x.mean - gap.mean[4:]) < Z * np.sqrt(gap.variance[4:] / count)).all()
    np.testing.assert_allclose(found.x.variance, gap.variance[4:], rtol=Z * np.sqrt(5 / count))
    np.testing.assert_allclose(found.regime_probs, gap.regime_probs[4:], atol=Z / 2 / count**0.5)


def test_intervals_cover_what_happens():
    model, n_series = smcref.models.stochastic_volatility(-0.7, 0.9, 0.6), 400
    data = smcref.simulate(model, 12, n_series, seed=3)
    found = forecast(model, data.y[:, :10], 2, level=0.7, n_particles=300, n_draws=500, workers=1)
    for prediction, truth in ((found.x, data.x[:, 10:]), (found.y, data.y[:, 10:])):
        inside = ((prediction.lower < truth) & (truth < prediction.upper)).mean(axis=0)
        np.testing.assert_allclose(inside, 0.7, atol=Z * np.sqrt(0.21 / n_series))


def test_a_forecast_is_repeatable_and_leaves_the_filter_alone():
    case = ZOO["counts"]()
    online = Filter(case.model, 200, seed=5)
    online.update(case.y[:4])
    found = online.forecast(2, n_draws=300, seed=5)
    assert_same(found, forecast(case.model, case.y[:4], 2, n_particles=200, n_draws=300, seed=5))
    assert (found.y.upper == np.round(found.y.upper)).all()
    assert (online.forecast(2, n_draws=300, seed=6).x.mean != found.x.mean).all()
    whole = smcref.particle_filter(case.model, case.y, 200, seed=5)
    np.testing.assert_array_equal(online.update(case.y[4:]).mean, whole.mean[4:])


def test_a_piece_of_a_batch_gets_the_draws_that_it_would_in_the_whole():
    model = smcref.models.eight_regimes()
    y = smcref.simulate(model, 5, 2).y
    running = Filter(model, first_series=1)
    running.update(y[1:])
    for piece in (forecast(model, y[1:], 2, first_series=1.0), running.forecast(2)):
        np.testing.assert_array_equal(piece.y.mean[0], forecast(model, y, 2).y.mean[1])


def test_an_impossible_series_gets_nan_and_spares_the_rest():
    model, y = scalar_model(), np.array([[[0.3]], [[1e200]]])
    with pytest.warns(smcref.ZeroWeightsWarning):
        drawn = forecast(model, y, 2, method="simulation", n_draws=50)
    for found in (drawn, forecast(model, y, 2)):
        assert np.isfinite(found.y.upper[0]).all()
        assert np.isnan(found.y.upper[1]).all()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"n_steps": 0}, "n_steps must be"),
        ({"level": 95}, "level must lie"),
        ({"future_inputs": None}, r"future_inputs of shape \(4, 1\)"),
        ({"future_inputs": np.zeros((4, 3))}, "leaves out the lags"),
        ({"lags": 4}, "reads 3 input"),
        ({"inputs": np.ones((10, 3))}, "input 0 of step 1 is 1, not"),
        ({"y": [np.nan] * 10}, "it is missing"),
        ({"proposal": "best"}, "proposal must be"),
    ],
)
def test_bad_requests(change, message):
    model, y, options = autoregression()
    with pytest.raises(ValueError, match=message):
        forecast(model, **{"y": y, "n_steps": 4} | options | change)


def test_exact_is_refused_with_a_reason():
    with pytest.raises(smcref.NoExactAnswer, match="Linear mean for observation"):
        forecast(smcref.models.stochastic_volatility(), [0.1], 2, method="exact")
    online = Filter(scalar_model(), 10)
    with pytest.raises(ValueError, match="first update"):
        online.forecast(1)
    online.update(0.3)
    with pytest.raises(smcref.NoExactAnswer, match="rao_blackwellise"):
        online.forecast(1, method="exact")
