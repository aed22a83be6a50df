"""Correct implementations pass, and broken adapters and bad arguments are named."""

import subprocess
import sys

import numpy as np
import pytest

import smcref
from smcref import verify
from tests.verify.plain import SCHEMES, Plain
from tests.verify.test_mutants import run_one

LINEAR = "linear_gaussian"


def exact(case, n_particles, seed):
    return {name: case.expected.get(name) for name in ("log_likelihood", "mean", "variance")}


@pytest.mark.parametrize(
    ("family", "design"),
    [
        (LINEAR, {"dtype": np.float32, "ess_threshold": 0.5}),
        ("stochastic_volatility", {"soft_alpha": 0.5}),
        ("switching_linear_gaussian", {"proposal": "uniform", "resampling": "residual"}),
        ("eight_regimes_markov", {}),
        ("eight_regimes_polya", {"proposal": "uniform", "resampling": "stratified"}),
    ],
)
def test_correct_filter_passes(family, design):
    with np.errstate(over="ignore"):  # float32 cannot hold the observation of 1e200
        report = verify.check_filter(Plain.adapter(**design), [family], features="all")
    assert report.passed, report


def test_an_exact_filter_passes_with_rounding_as_its_bound():
    report = verify.check_filter(exact, LINEAR)
    assert report
    assert report[f"{LINEAR}/basic"].measurements[0].bound < 1e-3
    assert "Not checked, since not declared: features=['missing'," in str(report)


def test_a_pass_bounds_the_bias_that_is_there():
    def adapter(case, n_particles, seed):
        noise = np.random.default_rng(seed).normal(0.02, 0.1)
        return {"log_likelihood": case.expected["log_likelihood"] + noise}

    result = run_one(verify.filter_checks(adapter, LINEAR), f"{LINEAR}/basic")
    assert result.verdict == "pass"
    assert 0.02 < result.measurements[0].bound < 0.12


@pytest.mark.parametrize(
    ("design", "words"),
    [({"widen": 0.3}, "heavy tails"), ({"seed": 1}, "is the seed used?")],
)
def test_an_inefficient_filter_is_inconclusive(design, words):
    def adapter(case, n_particles, seed):
        return Plain(case, n_particles, **{"seed": seed} | design).run()

    checks = verify.filter_checks(adapter, "stochastic_volatility", false_alarm=0.05)
    result = run_one(checks, "stochastic_volatility/small_units")
    assert result.verdict == "inconclusive"
    assert words in result.cause
    assert not verify.Report((result,)).passed


def test_a_merely_consistent_filter_can_say_so():
    def adapter(case, n_particles, seed):
        return {"log_likelihood": case.expected["log_likelihood"] + 1e-2 / n_particles}

    assert verify.check_filter(adapter, LINEAR).failures
    assert verify.check_filter(adapter, LINEAR, unbiased=False).passed


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (lambda out: 1 / 0, "raised ZeroDivisionError: division by zero (test_filters.py, line"),
        (lambda out: None, "must give a dict with 'log_likelihood', got NoneType"),
        (lambda out: {"loglik": 0.0}, "gave no 'log_likelihood'; it gave ['loglik']"),
        (
            lambda out: {"log_likelihood": 0.0, "means": 0.0},
            "gave 'means', which is not checked; is it 'mean'?",
        ),
        (lambda out: out | {"log_likelihood": np.nan}, "log_likelihood is NaN"),
        (lambda out: out | {"log_likelihood": np.zeros(8)}, "must have shape (), got (8,)"),
        (lambda out: out | {"mean": out["mean"].T}, "mean must have shape (8, 2), got (2, 8)"),
        (lambda out: out | {"mean": out["mean"] * np.inf}, "mean[0, 0] is"),
        (lambda out: out | {"mean": out["mean"] * 1e300}, "mean has overflowed"),
        (lambda out: out | {"mean": "text"}, "mean must be a rectangular array of real numbers"),
    ],
)
def test_a_broken_adapter_is_a_named_failure(change, words):
    checks = verify.filter_checks(lambda *arguments: change(exact(*arguments)), LINEAR)
    result = run_one(checks, f"{LINEAR}/basic")
    assert result.verdict == "fail"
    assert words in result.cause
    assert "n_particles=1920, seed=" in result.cause


def test_an_adapter_may_overwrite_its_case():
    def adapter(case, n_particles, seed):
        assert case.y.any() and case.params["initial_cov"].any()
        case.y[:], case.params["initial_cov"][:] = 0, 0
        return exact(case, n_particles, seed)

    assert verify.check_filter(adapter, LINEAR).passed


def test_a_check_is_reproducible_and_uses_its_seed():
    def result(seed):
        checks = verify.filter_checks(Plain.adapter(), LINEAR, seed=seed)
        return run_one(checks, f"{LINEAR}/one_step")

    assert result(1) == result(1) != result(2)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"families": ["linear"]}, "each of families must be one of 'linear_gaussian'"),
        ({"families": []}, "families is empty"),
        ({"features": ["gaps"]}, "each of features must be one of 'missing'"),
        ({"false_alarm": 0}, "false_alarm must be a probability"),
        ({"false_alarm": 10**400}, "false_alarm must be a probability"),
        ({"effort": 0.5}, "effort must be an integer"),
        ({"seed": -1}, "seed must be an integer"),
        ({"adapter": None}, "adapter must be a function of"),
    ],
)
def test_bad_arguments_are_refused(options, words):
    with pytest.raises((TypeError, ValueError), match=words):
        verify.check_filter(**{"adapter": exact, "families": LINEAR} | options)


@pytest.mark.parametrize("scheme", SCHEMES)
def test_smcref_passes_its_own_resampler_checks(scheme):
    def adapter(log_weights, uniforms):
        return smcref.resample(log_weights=log_weights, scheme=scheme, uniforms=uniforms)

    options = {"log_weights": True, "uniforms": True, "scheme": scheme}
    dtype = np.float32 if scheme == "systematic" else np.float64
    for check in verify.resampler_checks(adapter, dtype=dtype, **options):
        if scheme == "systematic" or check.name.endswith(("zeros", "uniform")):
            assert check.run().verdict == "pass"


def test_verify_loads_on_first_use_and_without_test_libraries():
    code = """
import sys, smcref
assert "smcref.verify" not in sys.modules
assert smcref.verify.check_filter
assert not {"pytest", "hypothesis"} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", code], check=True)
