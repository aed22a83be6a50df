"""The regime learning study: its gradients, its measures, and the command."""

import json
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose

import smcref
from analysis.regime_learning import __main__ as command
from analysis.regime_learning import lstm
from analysis.regime_learning.__main__ import main
from analysis.regime_learning.recipes import Recipe, train
from analysis.regime_learning.runs import Experiment, Run
from analysis.regime_learning.summary import forgetting, matching, transition_matrix
from benchmarks import workloads
from benchmarks.contestants import with_jax_training, with_smcref
from tests.figures import assert_wrote_the_figures

TRUTH = smcref.models.eight_regimes()


def test_the_training_gradient_matches_autodiff_on_the_same_noise():
    model, (y, x) = with_smcref.regime_learner(), workloads.Workload("networks", 3, 9, 1).simulate()
    noise = smcref.Noise.draw(model, 9, 40, n_series=3)
    options = {"estimator": "truncated", "objective": "mse", "proposal": "uniform", "noise": noise}
    ours = smcref.score(model, y[..., None], 40, x=x, **options)
    normals = noise.normals[..., 0].copy()
    normals[:, 0] = with_jax_training.jax.scipy.special.ndtri(noise.uniforms[:, 0, :, 0])
    uniforms = np.concatenate([noise.regime, noise.resampling[..., :1]], axis=2)
    data = tuple(array.swapaxes(0, 1)[None] for array in (y, x, normals, uniforms))
    theirs = with_jax_training.training_step(workloads.network_weights(), data)
    assert_allclose(ours.log_likelihood, theirs["log_likelihood"], rtol=1e-10)
    assert theirs["gradient"].keys() == ours.gradient.keys()
    for name, expected in theirs["gradient"].items():
        assert_allclose(ours.gradient[name].mean(axis=0), expected, 1e-8, 1e-10, err_msg=name)


def test_lstm_backpropagation_matches_finite_differences():
    rng = np.random.default_rng(0)
    weights, (y, x) = 2 * lstm.random_weights(rng, 3), rng.normal(size=(2, 4, 7))

    def error(shift):
        return np.mean((lstm.predict(weights + shift, y) - x) ** 2)

    numeric = [(error(step) - error(-step)) / 2e-6 for step in 1e-6 * np.eye(len(weights))]
    assert_allclose(lstm.error_gradient(weights, y, x), numeric, atol=1e-8)


def test_the_likelihood_term_is_the_slope_of_the_exact_likelihood():
    """With one regime its filter is exact, so this checks the sign, the scale and the noise."""
    data = smcref.simulate(TRUTH, 8, 5)
    plain, both = (Recipe("DBPF", flag, TRUTH, np.random.default_rng(0)) for flag in (False, True))
    errors, total = (r.gradient(r.start, data.y[..., 0], data.x[..., 0]) for r in (plain, both))
    step = 1e-6 * np.random.default_rng(1).normal(size=errors.size)
    high, low = (
        smcref.joint_score(plain.model(plain.start + shift), data.y, data.x).log_likelihood
        for shift in (step, -step)
    )
    assert (total - errors) @ step == pytest.approx((low - high) / 2 / data.x.size, rel=1e-6)


def test_training_keeps_the_best_epoch():
    """A constant estimate is pushed steadily past the states' mean, which is where it is best."""
    data = smcref.Simulation(*np.full((3, 10, 2, 1), 0.2))
    best, curve = train(
        np.zeros(1),
        lambda vector, y, x: -np.ones(1),
        lambda vector, y: vector + 0 * y,
        data,
        data,
        10,
        np.random.default_rng(0),
    )
    assert np.argmin(curve) == 3
    assert best == pytest.approx(0.2, abs=0.005)


def test_measures_recover_a_relabelled_model():
    data, order = smcref.simulate(TRUTH, 51, 30), [3, 0, 7, 1, 2, 6, 4, 5]
    params = {name: v[order] for name, v in TRUTH.params.items() if v.ndim}
    params["switching.logits"] = params["switching.logits"][:, order]
    shuffled = TRUTH.with_params(params)
    labels = matching(shuffled, TRUTH, data)
    assert labels == list(np.argsort(order))
    assert_allclose(
        transition_matrix(shuffled, labels, data.regimes), TRUTH.switching.transition_matrix
    )


def test_an_urn_forgets_as_one_over_the_number_of_balls():
    urn = smcref.models.eight_regimes("polya")
    gap = forgetting(urn, list(range(8)), smcref.simulate(urn, 30, 21).regimes, 10).value
    assert gap[0] > 0.1
    assert_allclose(gap, gap[0] * 18 / (18 + np.arange(21)))


def test_command_resumes_and_reports(tmp_path, capsys, monkeypatch):
    small = [
        "--laws",
        "polya",
        "--training",
        "40",
        "--test",
        "4",
        "--epochs",
        "1",
        "--particles",
        "100",
        "--workers",
        "1",
    ]
    small += ["--output", str(tmp_path), "--runs", str(tmp_path / "runs")]
    assert main([*small, "--report"]) == 1
    run, started = Experiment.run, []

    def interrupt_once(experiment, method, workers):
        started.append(method)
        if len(started) == 3:
            raise KeyboardInterrupt
        return run(experiment, method, workers)

    monkeypatch.setattr(Experiment, "run", interrupt_once)
    assert main(small) == 130
    assert main(small) == 0
    assert started[:4] == ["RSPF", "DBPF", "LSTM", "LSTM"]
    assert "0.892 0.341 4.113 0.413" in capsys.readouterr().out
    rows = json.loads((tmp_path / "regime_learning.json").read_text())["tables"]["polya"]
    assert len(rows) == 8
    assert rows["fit"]["mses"] < min(rows[name]["mses"] for name in ("LSTM", "RLDBPF", "DBPF"))
    assert_wrote_the_figures(tmp_path, "regime_learning")

    assert main([*small, "--report"]) == 0
    monkeypatch.setattr("analysis.regime_learning.runs._code_digest", lambda: "other")
    assert main([*small, "--report"]) == 1


@pytest.mark.parametrize(
    ("arguments", "folder"),
    [
        ("", "figures/partial"),
        ("--full --laws markov", "figures/partial"),
        ("--full --methods LSTM", "figures/partial"),
        ("--full --seeds 1", "figures/partial"),
        ("--full --seed 1", "figures/partial"),
        ("--full --epochs 1", "figures/partial"),
        ("--full --report", "figures/partial"),
        ("--full", "figures"),
        ("--output mine", "mine"),
    ],
)
def test_only_the_whole_study_replaces_the_published_one(arguments, folder, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(Experiment, "run", lambda *_: (Run(*np.ones((3, 2)), 1.0), None))
    monkeypatch.setattr(command, "report", lambda experiments, options: options.output)
    assert main(arguments.split()) == Path(folder)
