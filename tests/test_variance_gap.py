import json

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from scipy import integrate, stats

import smcref
from analysis.variance_gap import Ancestor, Predictive, study, variance_gap, whole_filter
from analysis.variance_gap.__main__ import main
from analysis.variance_gap.averages import benchmark_predictive, sign_curve
from tests import reference
from tests.figures import assert_wrote_the_figures


@pytest.fixture
def run_command(tmp_path, monkeypatch):
    """The command, on a small budget. Returns its exit status and its JSON."""
    monkeypatch.setattr(study, "NOISES", (1.0,))
    monkeypatch.setattr(study, "Y", study.Y[::4])
    monkeypatch.setattr(whole_filter, "SIZES", whole_filter.SHOWN_SIZES)

    def run(*arguments):
        small = ["--samples", "5000", "--series", "10", "--workers", "1"]
        status = main([*small, "--output", str(tmp_path), *arguments])
        return status, json.loads((tmp_path / "variance_gap.json").read_text())

    return run


def test_command_passes_and_matches_the_reference(run_command, tmp_path, capsys):
    status, numbers = run_command()
    assert status == 0 and numbers["identity_holds"]
    assert "Verdict: PASS" in capsys.readouterr().out
    assert_wrote_the_figures(tmp_path, "variance_gap")
    cases = {
        (case["ancestor"]["regime"], case["ancestor"]["state"]): case
        for case in numbers["laws"]["markov"]["cases"]
    }
    for known in reference.eight_regimes("variance_gap"):
        case = cases[known["previous_regime"], known["previous_x"]]
        m = case["y"].index(known["y"])
        for name, variance in case["variance"].items():
            assert variance["exact"][m] == pytest.approx(known[f"var_{name}"], rel=1e-8)
        gap = known["var_uniform"] - known["var_bootstrap"]
        assert case["gap"]["exact"][m] == pytest.approx(gap, rel=1e-8)
    urn = numbers["laws"]["polya"]["identity"]["regime_probs"]
    np.testing.assert_allclose(urn, np.array([9, 3, 1, 1, 1, 3, 1, 1]) / 20)


def scale_uniform_weights(monkeypatch, factor):
    """Put a fault in the table of log Q - log q that the engine's step reads."""
    tabulate = smcref.engine.tabulate

    def faulty(*arguments):
        table = tabulate(*arguments)
        return table._replace(log_ratio=table.log_ratio + np.log(factor))

    monkeypatch.setattr(smcref.engine, "tabulate", faulty)


def test_command_fails_without_the_factor_k(run_command, monkeypatch, capsys):
    scale_uniform_weights(monkeypatch, 1 / 8)
    status, numbers = run_command("--switching", "markov")
    assert status == 1 and not numbers["identity_holds"]
    assert "Verdict: FAIL" in capsys.readouterr().out


def test_weights_five_percent_too_large_are_noticed(monkeypatch):
    scale_uniform_weights(monkeypatch, 1.05)
    assert not variance_gap(smcref.models.eight_regimes(), [0.0, -2.4]).holds


def between(low, high, shape):
    return arrays(float, shape, elements=st.floats(low, high))


@settings(max_examples=30)
@given(st.data(), st.integers(2, 4), st.floats(-3, 3), st.floats(-4, 4))
def test_identity_on_random_models(data, n_regimes, previous, y):
    odds = data.draw(between(0, 1, (n_regimes, n_regimes))) + 0.01 * np.eye(n_regimes)
    matrix = odds / odds.sum(axis=1, keepdims=True)
    a, b, c, d = data.draw(between(-1.5, 1.5, (4, n_regimes)))
    sd_x, sd_y = data.draw(between(0.1, 2, (2, n_regimes)))
    model = smcref.Model(
        switching=smcref.Markov(matrix),
        initial=smcref.Uniform(-1, 2),
        dynamics=smcref.Gaussian(smcref.Linear(a, b), sd=sd_x),
        observation=smcref.Gaussian(smcref.Linear(c, d), sd=sd_y),
    )
    result = variance_gap(model, y, Ancestor(previous, 1), n_samples=20_000)
    assert result.holds

    # A Gaussian density squared is another, of half the variance.
    centre, spread, probs = c * (a * previous + b) + d, (c * sd_x) ** 2, matrix[1]
    mean = probs @ stats.norm.pdf(y, centre, np.sqrt(spread + sd_y**2))
    second = stats.norm.pdf(y, centre, np.sqrt(spread + sd_y**2 / 2)) / (2 * np.pi**0.5 * sd_y)
    bootstrap, uniform = probs @ second - mean**2, n_regimes * probs**2 @ second - mean**2
    np.testing.assert_allclose(
        [result.variance["bootstrap"].exact, result.variance["uniform"].exact, result.gap.exact],
        [[bootstrap], [uniform], [uniform - bootstrap]],
        rtol=0,
        atol=1e-8 * (probs @ second) + 1e-25,
    )


def test_error_bars_are_calibrated():
    repeats = 200
    y = np.repeat([0.0, 2.4], repeats)
    z = variance_gap(smcref.models.eight_regimes(), y, n_samples=5000).gap.z.reshape(2, repeats)
    assert (np.abs(z.mean(axis=1)) < 4 / np.sqrt(repeats)).all()
    assert (np.abs(z.std(axis=1) - 1) < 4 / np.sqrt(2 * repeats)).all()


def test_heavy_tailed_dynamics_with_inputs():
    model = smcref.Model(
        switching=smcref.Markov([[0.9, 0.1], [0.3, 0.7]]),
        initial=smcref.Uniform(-1, 2),
        dynamics=smcref.StudentT(
            smcref.Linear(0.7, [0.2, -1.0], input_matrix=[0.5]), scale=0.6, dof=2.5
        ),
        observation=smcref.Gaussian(smcref.Linear(1.3, 0.0), sd=0.4),
    )
    result = variance_gap(model, 3.0, Ancestor(1.0, 0), inputs=[-2.0])

    def second(centre):
        def integrand(x):
            return stats.t.pdf(x, 2.5, centre, 0.6) * stats.norm.pdf(3.0, 1.3 * x, 0.4) ** 2

        return integrate.quad(integrand, -2, 7, epsabs=1e-13)[0]

    assert result.holds
    assert result.gap.exact[0] == pytest.approx(0.72 * second(-0.1) - 0.08 * second(-1.3), rel=1e-8)


def test_average_gap_on_the_benchmark():
    predictive = benchmark_predictive(0.1)
    average = predictive.average_gap(Ancestor().regime_probs(smcref.models.eight_regimes()))
    assert average[:2] == pytest.approx((3.198, 3.171), abs=5e-4)
    assert predictive.average_gap(np.full(8, 1 / 8)) == (0, 0, 0)


def test_average_gap_is_negative_if_the_rare_regime_is_sharper():
    curve = sign_curve(10.0, 5000, seed=0)
    # With both noises of sd s, integrating the three Gaussians gives C = 1 / (s^2 sqrt(28) pi).
    constants = 1 / (np.array([0.5, 0.05]) ** 2 * np.sqrt(28) * np.pi)
    np.testing.assert_allclose(curve.constants, constants, rtol=1e-3)
    assert curve.zeros == pytest.approx([1 / 2, 10 / 11], rel=1e-3)
    exact, sampled = curve.counterexample
    assert exact == pytest.approx(0.6 * constants @ [0.64, -0.04], rel=1e-3)
    assert abs(sampled.value - exact) < 4 * sampled.error < -exact


def test_unsuitable_arguments_are_refused():
    model = smcref.models.eight_regimes()
    stateless = smcref.Model(observation=smcref.Gaussian(0.5, sd=2.0))
    with pytest.raises(ValueError, match="scalar state"):
        variance_gap(stateless, 0.0)
    with pytest.raises(ValueError, match=r"y must have shape \(M, 1\)"):
        variance_gap(model, np.zeros((3, 2)))
    with pytest.raises(ValueError, match="y must be finite"):
        variance_gap(model, [0.0, np.nan])
    with pytest.raises(ValueError, match="wider or finer"):
        Predictive(model, np.linspace(-1, 1, 20))
