"""`fit` reaches known maxima, tracks nearly as well as the true model, and ends cleanly."""

import math
from functools import cache

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from statsmodels.datasets import nile
from statsmodels.tsa.regime_switching.tests.test_markov_regression import fedfunds

import smcref
from smcref import Gaussian, Identity, Linear, Markov, Model, fit, simulate
from smcref.learning.training import Trainer
from smcref.models import neural_regimes
from tests.zoo import ZOO, scalar_model

pytestmark = pytest.mark.filterwarnings("error::smcref.FitWarning")
CHAIN = [[0.85, 0.1, 0.05], [0.05, 0.8, 0.15], [0.2, 0.1, 0.7]]


def three_regimes(switching=None):
    return Model(
        switching=switching or Markov(CHAIN),
        initial=Gaussian(0.5, sd=0.8),
        dynamics=Gaussian(Linear([0.8, -0.5, 0.3], [0.7, -1.5, 0.0]), sd=[0.3, 0.5, 0.2]),
        observation=Gaussian(smcref.SqrtAbs([1.0, -0.8, 1.5], [1.5, -1.0, -0.5]), sd=0.3),
    )


def tracking_error(model, data, scale=1.0):
    run = smcref.particle_filter(model, scale * data.y, 300, proposal="uniform", workers=1)
    return np.mean((run.mean / scale - data.x) ** 2)


@cache
def learned(n_regimes, scale=1.0):
    data = simulate(three_regimes(), 40, 100, seed=1)
    return fit(neural_regimes(n_regimes), scale * data.y, scale * data.x, workers=1)


@pytest.mark.parametrize("scale", [1.0, 1e-6, 1e3])
def test_nile(scale):
    start = Model(
        initial=Gaussian(0.0, variance=1e7 * scale**2),
        dynamics=Gaussian(Identity(), sd=1.0),
        observation=Gaussian(Identity(), sd=1.0),
    )
    result = fit(start, scale * nile.load().data["volume"], fixed="initial")
    assert result.exact
    assert result.log_likelihood + 100 * np.log(scale) == pytest.approx(-641.585578, abs=1e-5)
    variances = result.model.observation.variance, result.model.dynamics.variance
    assert_allclose(variances, np.array([15099, 1469.1]) * scale**2, rtol=1e-3)


@pytest.mark.parametrize(("seed", "scale"), [(0, 1.0), (1, 1.0), (2, 1e3), (3, 1e-3)])
def test_fed_funds_from_a_start_whose_regimes_are_identical(seed, scale):
    chain, y = Markov(np.full((2, 2), 0.5), "stationary"), scale * np.array(fedfunds)
    means = fit(Model(switching=chain, observation=Gaussian([0, 0], sd=1.0)), y, seed=seed)
    assert means.log_likelihood + 226 * np.log(scale) == pytest.approx(-508.635918, abs=1e-5)
    lagged = Gaussian(Linear(offset=[0, 0], input_matrix=[0, 0]), sd=1.0)
    lags = fit(Model(switching=chain, observation=lagged), y[1:], inputs=y[:-1], seed=seed)
    assert lags.log_likelihood + 225 * np.log(scale) == pytest.approx(-264.710689, abs=1e-5)


def seen_through(link, unit=1.0):
    dynamics = Gaussian(Linear(0.6, 2.0 * unit), sd=0.9 * unit)
    return Model(
        initial=smcref.Stationary(), dynamics=dynamics, observation=Gaussian(link, sd=0.5 * unit)
    )


@pytest.mark.parametrize("scale", [1e5, 1e-5])
@pytest.mark.parametrize("matrix", ["fixed", "free"])
def test_a_state_seen_through_a_matrix_may_have_any_units(matrix, scale):
    truth = seen_through(Linear(-3.0))
    y, fixed = simulate(truth, 150).y, "observation.matrix" if matrix == "fixed" else ()
    start = truth if fixed else seen_through(Linear(-3.0), scale)
    reached = fit(start, scale * y, fixed=fixed).log_likelihood + 150 * np.log(scale)
    assert reached == pytest.approx(fit(truth, y, fixed=fixed).log_likelihood, abs=1e-3)


def test_a_component_that_is_not_observed_takes_the_units_of_the_others():
    def trend(unit):
        return Model(
            initial=Gaussian([0, 0], sd=[30 * unit, 3 * unit]),
            dynamics=Gaussian(Linear([[1, 1], [0, 1]]), sd=[1.2, 0.1]),
            observation=Gaussian(Linear([[1, 0]]), sd=2.0),
        )

    y, fixed = simulate(trend(1.0), 150).y, ["initial", "*.matrix"]
    plain, large = (fit(trend(s), s * y, fixed=fixed).log_likelihood for s in (1.0, 1e5))
    assert large + 150 * np.log(1e5) == pytest.approx(plain, abs=1e-3)


@pytest.mark.parametrize("known_states", [False, True])
def test_data_may_lie_far_from_zero(known_states):
    model = seen_through(Identity())
    data = simulate(model, 150)
    near, far = (
        fit(model, data.y + shift, data.x + shift if known_states else None).log_likelihood
        for shift in (0.0, 1e5)
    )
    assert far == pytest.approx(near, abs=1e-3)


@pytest.mark.parametrize("n_regimes", [3, 5])
def test_networks_track_nearly_as_well_as_the_true_model(n_regimes):
    test = simulate(three_regimes(), 40, 200, seed=2)
    errors = [tracking_error(model, test) for model in (learned(n_regimes).model, three_regimes())]
    assert errors[0] < 1.1 * errors[1]


def test_units_do_not_matter():
    test = simulate(three_regimes(), 40, 200, seed=2)
    errors = [tracking_error(learned(3, scale).model, test, scale) for scale in (1.0, 1000.0)]
    assert errors[1] == pytest.approx(errors[0], rel=0.02)


def test_the_result_is_the_best_checkpoint_and_the_seed_fixes_it():
    data, result = simulate(three_regimes(), 40, 100, seed=1), learned(3)
    again = fit(neural_regimes(3), data.y, data.x, workers=2)
    for name, values in result.model.params.items():
        assert_array_equal(again.model.params[name], values)
    stages = [point.stage for point in result.history]
    assert list(dict.fromkeys(stages)) == ["start", "em", "gradient"]
    best = min(result.history, key=lambda point: point.validation_loss)
    assert -result.log_likelihood / data.y.size == pytest.approx(best.training_loss, abs=0.02)


def test_the_gated_network_learns_an_urn():
    """It must close most of the gap between the best Markov chain and the true law."""
    truth = three_regimes(smcref.Polya([1.0, 0.6, 1.5]))
    data, test = simulate(truth, 40, 200, seed=3), simulate(truth, 40, 200, seed=4)
    chain, gated = (
        fit(model, data.y, data.x, fixed=["initial", "dynamics", "observation"], workers=1).model
        for model in (three_regimes(), three_regimes(smcref.GatedSwitching(3)))
    )
    low, middle, high = (
        smcref.joint_score(model, test.y, test.x, fixed="*").log_likelihood
        for model in (chain, gated, truth)
    )
    assert middle > low + 0.7 * (high - low) > low + 100


def test_fixed_noise_does_not_stop_the_search_for_regimes():
    data, truth = simulate(three_regimes(), 40, 30, seed=6), three_regimes()
    blank = {name: 0 * v for name, v in truth.params.items() if name.startswith("dynamics")}
    start = truth.with_params(blank | {"dynamics.log_sd": np.full(3, -1.0)})
    start = start.with_params({"observation.matrix": [0, 0, 0], "observation.offset": [0, 0, 0]})
    model = fit(start, data.y, data.x, fixed="dynamics.log_sd", restarts=1).model
    assert_allclose(np.sort(model.dynamics.mean.matrix), [-0.5, 0.3, 0.8], atol=0.1)


def test_one_regime_with_known_states_is_least_squares():
    data = simulate(scalar_model(), 30, 20, seed=5)
    x, y = data.x[..., 0], data.y[..., 0].copy()
    y[3, 4:9] = np.nan
    model, seen = fit(scalar_model(), y[..., None], x).model, ~np.isnan(y)
    for law, given, value in (
        (model.dynamics, x[:, :-1].ravel(), x[:, 1:].ravel()),
        (model.observation, x[seen], y[seen]),
    ):
        line = np.polyfit(given, value, 1)
        expected = [*line, np.std(value - np.polyval(line, given))]
        assert_allclose([law.mean.matrix, law.mean.offset, law.sd], expected, atol=1e-4)


def test_a_fixed_switching_law_gets_its_regimes_in_its_own_order():
    data, truth = simulate(three_regimes(), 40, 100, seed=6), three_regimes()
    blank = {name: 0 * v for name, v in truth.params.items() if not name.startswith("switching")}
    model = fit(truth.with_params(blank), data.y, data.x, fixed="switching").model
    assert_array_equal(model.params["switching.logits"], truth.params["switching.logits"])
    assert_allclose(model.dynamics.mean.matrix, truth.dynamics.mean.matrix, atol=0.05)


@pytest.mark.parametrize("name", ["vectors", "hamilton", "counts", "heavy_tails", "own_scalar"])
def test_any_parts_fit_at_least_as_well_as_the_truth(name):
    truth, rng = ZOO[name]().model, np.random.default_rng(7)
    inputs = rng.normal(size=(25, truth.n_inputs)) if truth.n_inputs else None
    data, view = simulate(truth, 25, 20, inputs=inputs, seed=7), smcref.FlatView(truth)
    x, start = data.x if truth.state_size else None, view.model(0.7 * view.vector)
    result = fit(start, data.y, x, inputs=inputs, restarts=1, max_epochs=3000, workers=1)
    reference = smcref.joint_score(truth, data.y, x, inputs=inputs, fixed="*").log_likelihood
    assert result.log_likelihood > reference - (0 if result.exact else 3)
    assert smcref.FlatView(result.model).names == view.names  # the same structural zeros


def test_series_of_unequal_length():
    batch, lengths = simulate(scalar_model(), 40, 5, seed=8).y, [40, 1, 17, 38, 9]
    series = [y[:length, 0] for y, length in zip(batch, lengths, strict=True)]
    result = fit(scalar_model(), series, fixed=["initial", "observation"])
    scores = [smcref.exact_score(result.model, y) for y in series]
    assert result.log_likelihood == pytest.approx(sum(each.log_likelihood for each in scores))
    for name in ("dynamics.matrix", "dynamics.offset", "dynamics.log_sd"):
        assert abs(sum(each.gradient[name] for each in scores)) < 1e-3


def drift(x, k, u, p):
    return p.a * x + math.log(u[0])


def drift_vjp(x, k, u, p, bar, grad):
    grad.a += bar * x * u[1]  # right where that input is 1
    return bar * p.a


@cache
def drifting():
    """A model with a function of its own, and 60 steps from another value of its parameter."""
    link = smcref.Function(drift, {"a": 0.1}, vjp=drift_vjp, n_inputs=2)
    model = scalar_model(dynamics=Gaussian(link, sd=0.7))
    return model, simulate(model.with_params({"dynamics.a": 0.9}), 60, inputs=np.ones((60, 2)))


def test_padding_gives_a_function_only_inputs_from_the_data():
    (model, data), u = drifting(), np.ones((60, 2))
    with pytest.warns(smcref.FitWarning, match="max_epochs"):
        result = fit(model, [data.y, data.y[:57]], inputs=[u, u[:57]], restarts=0, max_epochs=0)
    assert np.isfinite(result.log_likelihood)


def test_a_function_that_fails_from_every_start_is_named():
    (model, data), u = drifting(), np.ones((60, 2))
    u[40, 0] = -1.0
    with pytest.raises(smcref.ModelError, match=r"no start has a finite likelihood.*dynamics"):
        fit(model, data.y, data.x, inputs=u, restarts=0)


@pytest.mark.parametrize("others", [[], ["observation", "*.log_sd"]])
@pytest.mark.parametrize("factor", [-1.0, 0.0])
def test_a_wrong_derivative_is_not_convergence(factor, others):
    (model, data), u = drifting(), np.tile([1.0, factor], (60, 1))
    with pytest.warns(smcref.FitWarning, match=r"stalled.*check_derivatives"):
        result = fit(model, data.y, data.x, ["initial", *others], inputs=u, restarts=0)
    assert result.status == "stalled"


def test_a_gradient_that_is_not_finite_is_not_convergence():
    def vjp(x, k, u, p, bar, grad):
        grad.a += math.nan if x > 100 else bar * x
        return bar * p.a

    link = smcref.Function(lambda x, k, u, p: p.a * x, {"a": 0.1}, vjp=vjp)
    model, x = scalar_model(dynamics=Gaussian(link, sd=0.7)), 10.0 * np.arange(20)
    with pytest.warns(smcref.FitWarning, match="stalled: the gradient is not finite"):
        fit(model, x, x, ["initial", "observation"], restarts=0)


def test_a_fit_that_starts_at_the_maximum_has_converged():
    (model, data), u = drifting(), np.ones((60, 2))
    for _ in range(3):
        result = fit(model, data.y, data.x, "initial", inputs=u, restarts=0)
        model = result.model
        assert result.status == "converged"


def test_without_validation_an_epoch_is_judged_by_its_last_model():
    data, start = simulate(three_regimes(), 60), neural_regimes(2, switching="markov")
    with pytest.warns(smcref.FitWarning, match="max_epochs"):
        result = fit(start, data.y, data.x, "initial", restarts=0, max_epochs=1)
    best = min(point.training_loss for point in result.history)
    assert best == pytest.approx(-result.log_likelihood / 60)


def test_particles_come_close_to_the_exact_maximum():
    y = simulate(smcref.models.stochastic_volatility(0.7, 0.8, 0.6), 60, 4, seed=9).y
    result = fit(smcref.models.stochastic_volatility(), y, n_particles=100, workers=1)
    assert not result.exact
    reached, truth, start = (
        smcref.exact_filter(model, y).log_likelihood.sum()
        for model in (
            result.model,
            smcref.models.stochastic_volatility(0.7, 0.8, 0.6),
            smcref.models.stochastic_volatility(),
        )
    )
    assert reached > truth - 1 > start + 10


def test_a_constant_first_state_does_not_derail_the_fit():
    truth = scalar_model(initial=Gaussian(0.0, sd=0.0))
    data = simulate(truth, 30, 30, seed=10)
    model = fit(neural_regimes(1), data.y, data.x).model
    assert tracking_error(model, data) < 1.05 * tracking_error(truth, data)


def test_ctrl_c_keeps_the_best_model_so_far(monkeypatch):
    data, tick = simulate(three_regimes(), 40, 30, seed=1), Trainer.tick

    def interrupt(trainer, stage):
        if stage == "gradient":
            raise KeyboardInterrupt
        tick(trainer, stage)

    monkeypatch.setattr(Trainer, "tick", interrupt)
    with pytest.warns(smcref.FitWarning, match="interrupted"):
        result = fit(neural_regimes(3, switching="markov"), data.y, data.x, restarts=1)
    assert result.status == "interrupted"
    assert tracking_error(result.model, data) < 1.3 * tracking_error(three_regimes(), data)


def test_divergence_is_reported_and_the_start_kept():
    y, start = simulate(three_regimes(), 20, 5).y, three_regimes()
    with pytest.warns(smcref.FitWarning, match="diverged.*lower learning_rate"):
        result = fit(start, y, learning_rate=1e4, restarts=0, n_particles=30)
    assert result.status == "diverged"
    assert result.model is start


Z = np.random.default_rng(0).normal(size=30)
TWO_MEANS = Model(
    switching=Markov([[0.9, 0.1], [0.2, 0.8]]), observation=Gaussian([0, 1], sd=[1, 2])
)


@pytest.mark.parametrize(
    ("model", "y", "x", "fixed", "name"),
    [
        (scalar_model(), 2 * Z + 1, Z, "initial", "observation.log_sd"),
        (scalar_model(), Z, np.ones(30), "initial", "dynamics.log_sd"),
        (TWO_MEANS, np.append(Z, np.full(10, 5.0)), None, (), "observation.log_sd"),
        (scalar_model(), Z[::-1], Z, (), "initial.log_sd"),  # one series has one x_0
    ],
)
def test_noise_that_shrinks_to_nothing_is_not_convergence(model, y, x, fixed, name):
    with pytest.warns(smcref.FitWarning, match=f"degenerate: {name}"):
        assert fit(model, y, x, fixed, restarts=1).status == "degenerate"


def test_a_true_maximum_at_no_noise_is_convergence():
    walk = Gaussian(Identity(), sd=1.0)
    level = Model(
        initial=Gaussian(0, sd=9), dynamics=walk, observation=Gaussian(Identity(), sd=1e-9)
    )
    assert fit(level, Z.cumsum().cumsum(), fixed="initial", restarts=0).status == "converged"


def test_constant_data_can_be_fitted_with_fixed_noise():
    model = fit(Model(observation=Gaussian(0, sd=1)), [3.0, 3.0], fixed="*.log_sd").model
    assert model.params["observation.mean"] == pytest.approx(3.0)


def test_running_out_of_epochs_is_reported_and_progress_shown(capsys):
    with pytest.warns(smcref.FitWarning, match="max_epochs=2"):
        fit(scalar_model(), simulate(scalar_model(), 50).y, max_epochs=2, progress=True)
    assert "rounds" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"x": np.zeros(4)}, r"x must have shape \(5, 1\)"),
        ({"y": [np.ones(3), np.ones(2)], "x": [np.ones(3)]}, "list of 2 series, so x must"),
        ({"y": [np.ones(3), np.ones(2)], "x": [np.ones(3)] * 2}, "series 1: x must have shape"),
        ({"y": np.full(5, np.nan)}, "all of y is missing"),
        ({"y": [3.0]}, "y never varies.*observation.log_sd"),
        ({"y": [0.1, np.nan, 0.1, 0.1]}, "y never varies"),
        ({"y": [0.0, 1e200, 2.0]}, r"y holds 1e\+200.*NaN"),
        ({"x": [0.0, 1.0, -1e200, 2.0, 3.0]}, r"x holds -1e\+200"),
        ({"fixed": "*"}, "nothing to fit"),
        ({"validation": 0.2}, "leaves none to train on"),
        ({"learning_rate": 0}, "learning_rate must be a positive number"),
        ({"restarts": -1}, "restarts must be an integer"),
        (
            {"model": scalar_model(initial=smcref.Uniform(0, 1)), "x": np.arange(5.0) + 2},
            "likelihood zero",
        ),
        (
            {"model": scalar_model(dynamics=Gaussian(Identity(), sd=0.0)), "x": np.ones(5)},
            "dynamics has no density",
        ),
    ],
)
def test_bad_input_is_explained(arguments, message):
    with pytest.raises(ValueError, match=message):
        fit(**{"model": scalar_model(), "y": np.arange(5.0)} | arguments)
