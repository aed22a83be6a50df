"""Selection over (ancestor, regime) pairs, and the default's choice of proposal."""

import json

import numpy as np
import pytest
from scipy import stats

import smcref
from analysis import proposals as study
from smcref import Gaussian, Linear, Markov
from tests import reference
from tests.checks import assert_mean
from tests.figures import assert_wrote_the_figures
from tests.zoo import ZOO, scalar_model

MATRIX = np.array([[0.7, 0.3, 0.0], [0.1, 0.6, 0.3], [0.35, 0.15, 0.5]])


def selection_weights(model, y, run):
    """N w / G: what selection alone contributes to each weight, at each step."""
    history, at = run.history, smcref.Pointwise(model)
    log_g = [
        at.log_density("observation", y[t], x, history.regimes[t])
        for t, x in enumerate(history.states)
    ]
    raw = history.log_weights + run.log_likelihood_increments[:, None]
    return np.exp(raw - log_g) * history.regimes.shape[1]


def test_per_regime_is_the_interacting_multiple_model_filter():
    model = scalar_model(
        switching=Markov(MATRIX, [0.4, 0.6, 0.0]),
        dynamics=Gaussian(Linear(0.6, [-1, 0, 2]), sd=0.7),
    )
    y = smcref.simulate(model, 6, seed=1).y
    run = smcref.particle_filter(model, y, 60, proposal="per_regime", history=True)
    counts = [np.bincount(regimes, minlength=3).tolist() for regimes in run.history.regimes]
    assert counts == [[30, 30, 0]] + [[20, 20, 20]] * 5
    # Each regime's particles share its predicted probability.
    predicted = np.take_along_axis(run.regime_probs[:-1] @ MATRIX, run.history.regimes[1:], axis=1)
    np.testing.assert_allclose(selection_weights(model, y, run)[1:], 3 * predicted, rtol=1e-10)


def test_looking_ahead_knows_the_likelihood_when_there_is_no_state():
    matrix, means = np.array([[0.8, 0.2], [0.3, 0.7]]), np.array([0.0, 1.5])
    model = smcref.Model(switching=Markov(matrix), observation=Gaussian(means, sd=0.6))
    y = np.array([[0.2], [1.4], [0.7]])
    run = smcref.particle_filter(model, y, 50, history=True)
    assert run.proposal == "look_ahead"
    predicted, g = (
        np.vstack([[0.5, 0.5], run.regime_probs[:-1] @ matrix]),
        stats.norm.pdf(y, means, 0.6),
    )
    eta = 0.75 * g / (predicted * g).sum(axis=1, keepdims=True) + 0.2 / (2 * predicted) + 0.05
    expected = 1 / np.take_along_axis(eta, run.history.regimes, axis=1)
    np.testing.assert_allclose(selection_weights(model, y, run), expected, rtol=1e-10)


def misleading(x, k, u, p):
    """Points at the wrong regime when there is no noise, and is NaN there in regime 2."""
    if x == 0.0:
        return np.nan if k == 2 else 4.0 - 4.0 * k
    return 4.0 * k + 0.3 * x


def test_a_poor_guess_costs_at_most_the_floor():
    model = smcref.Model(
        switching=Markov(MATRIX),
        initial=Gaussian(0.0, sd=1.0),
        dynamics=Gaussian(0.0, sd=0.8),
        observation=Gaussian(smcref.Function(misleading), sd=0.4),
    )
    y = np.array([[0.2], [4.3], [7.9], [0.1]])
    run = smcref.particle_filter(model, y, 300, proposal="look_ahead", history=True)
    assert selection_weights(model, y, run).max() <= 20 + 1e-9

    # The states are independent, so integrating them out leaves a hidden Markov model.
    sds = np.hypot(0.4, 0.3 * np.array([1.0, 0.8, 0.8, 0.8]))
    forward = np.full(3, 1 / 3) * stats.norm.pdf(y[0], [0, 4, 8], sds[0])
    for value, sd in zip(y[1:], sds[1:], strict=True):
        forward = forward @ MATRIX * stats.norm.pdf(value, [0, 4, 8], sd)
    runs = smcref.particle_filter(model, np.tile(y, (2000, 1, 1)), 300, proposal="look_ahead")
    assert_mean(np.exp(runs.log_likelihood) / forward.sum(), 1)


def test_looking_ahead_beats_the_bootstrap_with_a_fifth_of_the_particles():
    case, model = reference.eight_regimes("markov")[0], smcref.models.eight_regimes()
    batch = np.tile(np.reshape(case["y"], (-1, 1)), (300, 1, 1))
    runs = (
        smcref.particle_filter(model, batch, 400),
        smcref.particle_filter(model, batch, 2000, proposal="bootstrap"),
    )
    ours, textbook = ((run.log_likelihood - case["log_likelihood"]) ** 2 for run in runs)
    assert ours.mean() + 4 * stats.sem(ours) < (textbook.mean() - 4 * stats.sem(textbook)) / 5


@pytest.mark.parametrize("estimator", ["path", "fisher", "paris"])
@pytest.mark.parametrize("proposal", ["look_ahead", "per_regime"])
def test_gradients_are_unbiased_in_the_likelihood(proposal, estimator):
    case = ZOO["vectors"]()
    y, inputs, view = case.y[:4], case.inputs[:4], smcref.FlatView(case.model)
    exact = smcref.exact_score(case.model, y, inputs=inputs)
    options = {"proposal": proposal, "estimator": estimator, "ess_threshold": 0.7}
    runs = smcref.score(case.model, np.tile(y, (3000, 1, 1)), 60, inputs=inputs, **options)
    errors = view.flatten(runs.gradient) - view.flatten(exact.gradient)
    directions = np.random.default_rng(0).normal(size=(errors.shape[1], 6))
    assert_mean(
        np.exp(runs.log_likelihood - exact.log_likelihood)[:, None] * errors @ directions, 0
    )


def test_auto_chooses_by_how_much_an_observation_says_about_its_regime():
    def chosen(model, **options):
        return smcref.particle_filter(model, [0.3, 0.1], 10, **options).proposal

    def with_offsets(offsets):
        return scalar_model(
            switching=Markov(MATRIX), observation=Gaussian(Linear(1.0, offsets), sd=0.9)
        )

    distinct = with_offsets([0, 5, 10])
    assert chosen(distinct) == chosen(smcref.models.eight_regimes("polya")) == "look_ahead"
    assert chosen(with_offsets([0, 0.2, 0.4])) == chosen(scalar_model()) == "bootstrap"
    assert chosen(scalar_model(switching=Markov([[0.999, 0.001], [0.4, 0.6]]))) == "mixture"
    assert chosen(distinct, resampling="soft") == "bootstrap"
    assert chosen(distinct, noise=smcref.Noise.draw(distinct, 2, 10)) == "bootstrap"
    assert smcref.score(distinct, [0.3, 0.1], 10, estimator="frozen").run.proposal == "bootstrap"


def test_what_cannot_be_combined_is_refused():
    model = smcref.models.eight_regimes()
    with pytest.raises(ValueError, match="cannot be soft"):
        smcref.particle_filter(model, [0.0], proposal="look_ahead", resampling="soft")
    with pytest.raises(ValueError, match='use "path" or "fisher"'):
        smcref.score(model, [0.0], proposal="per_regime", estimator="frozen")
    with pytest.raises(ValueError, match="name the proposal"):
        smcref.Filter(model, 5).update(0.0, noise=smcref.Noise.draw(model, 1, 5))


def test_the_study_reports_what_it_measured(tmp_path, monkeypatch, capsys):
    models = dict(list(study.other_models().items())[2::7])
    monkeypatch.setattr(study, "other_models", lambda: models)
    monkeypatch.setattr(study, "N_STEPS", 20)
    assert study.main(["--series", "6", "--runs", "2", "--output", str(tmp_path)]) == 0
    results = json.loads((tmp_path / "proposals.json").read_text())
    assert [row[0] for row in results["other_models"].values()] == ["bootstrap", "look_ahead"]
    # The sizes depend on timings, but no speed could make up for a missed switch.
    rarest = results["curves"]["1 in 10,000, given a switch"]
    assert rarest["bootstrap"][0][2]["value"] > 100 * rarest["look_ahead"][-1][2]["value"]
    assert "look-ahead beats" in capsys.readouterr().out
    assert (tmp_path / "proposals.png").stat().st_size > 10_000
    assert_wrote_the_figures(tmp_path, "proposals")
