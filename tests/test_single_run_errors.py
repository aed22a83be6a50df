import json

import numpy as np
import pytest

import smcref
from analysis import error_coverage
from smcref import genealogy
from tests import reference
from tests.figures import assert_wrote_the_figures

MODEL = smcref.models.eight_regimes()
CASE = reference.eight_regimes("markov")[0]


def copies(y, count):
    return np.tile(y[:, None], (count, 1, 1))


@pytest.mark.parametrize("proposal", ["bootstrap", "mixture"])
def test_intervals_cover_the_exact_values(proposal):
    repeats, y = 400, CASE["y"]
    run, errors = genealogy.filter_with_errors(
        MODEL, copies(y, repeats), 3000, proposal=proposal, workers=1
    )
    misses = (
        np.abs(run.log_likelihood - CASE["log_likelihood"]) / errors.log_likelihood_margin[:, -1],
        np.abs(run.mean[:, -1, 0] - CASE["mean"][-1]) / errors.mean_margin[:, -1, 0],
    )
    for miss in misses:
        assert np.mean(miss < 1) == pytest.approx(0.95, abs=3.5 * np.sqrt(0.95 * 0.05 / repeats))


def test_estimates_are_the_sums_over_pairs_with_different_founders(monkeypatch):
    monkeypatch.setattr(genealogy.chunks, "CHUNK_BYTES", 20_000)
    model = smcref.models.linear_gaussian(
        initial_mean=[0.3, -1.0],
        initial_cov=[[1.5, 0.2], [0.2, 0.7]],
        dynamics_matrix=[[0.8, 0.1], [-0.3, 0.5]],
        dynamics_cov=[[0.4, -0.1], [-0.1, 0.9]],
        observation_matrix=[[1.2, 0.4]],
        observation_cov=0.7,
    )
    y, size = smcref.simulate(model, 5).y, 300
    run = smcref.particle_filter(
        model, y, size, proposal="bootstrap", resampling="multinomial", history=True
    )
    history, founders = run.history, genealogy.trace_lineages(run.history)[0]
    errors = genealogy.standard_errors(
        history.ancestors, 3 * history.weights, history.states, resampling="multinomial"
    )
    apart = (founders[:, None] != founders) * (size / (size - 1)) ** len(y)
    w = history.weights[-1]
    deviations = w[:, None] * (history.states[-1] - run.mean[-1])
    assert errors.log_likelihood[-1] ** 2 == pytest.approx(1 - w @ apart @ w)
    np.testing.assert_allclose(errors.mean[-1] ** 2, -np.diag(deviations.T @ apart @ deviations))
    np.testing.assert_allclose(errors.founders[-1], genealogy.effective_ancestor_counts(history)[0])
    for chunked, whole in zip(genealogy.filter_with_errors(model, y, size)[1], errors, strict=True):
        np.testing.assert_allclose(chunked, whole)


def test_too_few_founders_give_nan_and_a_warning():
    with pytest.warns(UserWarning, match="fewer than 10 effective founders"):
        errors = genealogy.filter_with_errors(MODEL, smcref.simulate(MODEL, 100).y, 300)[1]
    assert np.isfinite([errors.log_likelihood[0], errors.mean[0, 0]]).all()
    assert np.isnan([errors.log_likelihood[-1], errors.mean_margin[-1, 0]]).all()


@pytest.mark.parametrize(
    "option",
    [
        {"resampling": "systematic"},
        {"proposal": "equal"},
        {"ess_threshold": 0.5},
        {"soft_alpha": 0.5},
        {"start": smcref.Particles(0.0, 0)},
    ],
)
def test_options_outside_the_proofs_are_refused(option):
    with pytest.raises(ValueError, match=f"hold only for {next(iter(option))}"):
        genealogy.filter_with_errors(MODEL, CASE["y"], **option)


def test_arrays_outside_the_proofs_are_refused():
    options = {"resampling": "multinomial", "ess_threshold": 0.05, "history": True}
    history = smcref.particle_filter(MODEL, CASE["y"], 100, **options).history
    with pytest.raises(ValueError, match="did not resample"):
        genealogy.standard_errors(history, resampling="multinomial")
    with pytest.raises(ValueError, match="hold only for resampling"):
        genealogy.standard_errors(history, resampling="stratified")


def test_coverage_study(tmp_path, monkeypatch):
    model = error_coverage.build_cases()["linear-Gaussian"].model
    monkeypatch.setattr(
        error_coverage, "build_cases", lambda: {"a": error_coverage.Case(model, 5, 500)}
    )
    assert error_coverage.main(["--series", "60", "--workers", "1", "--output", str(tmp_path)]) == 0
    assert_wrote_the_figures(tmp_path, "error_coverage")
    numbers = json.loads((tmp_path / "error_coverage.json").read_text())["a"]
    for name in ("log_likelihood", "mean"):
        assert numbers[name]["value"] == pytest.approx(0.95, abs=3.5 * np.sqrt(0.95 * 0.05 / 600))
