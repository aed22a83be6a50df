import json

import numpy as np
import pytest

from analysis.common import Estimate
from analysis.gradient_variance.__main__ import main
from analysis.gradient_variance.measures import decompose, exponent
from tests.checks import assert_mean
from tests.figures import assert_wrote_the_figures


def test_the_decomposition_is_unbiased_and_its_errors_are_calibrated():
    bias, sds = np.array([1.0, -2.0, 0.5]), np.array([0.5, 1.5, 1.0])
    studies = np.random.default_rng(0).normal(bias, sds, (2000, 40, 3))
    values, errors = np.transpose([decompose(runs) for runs in studies], (2, 0, 1))
    assert_mean(values, [bias @ bias, sds @ sds, bias @ bias + sds @ sds])
    np.testing.assert_allclose(errors.mean(axis=0), values.std(axis=0), rtol=0.1)


def test_an_exponents_error_covers_noise_and_a_bent_curve():
    sizes = np.array([10, 40, 160])
    straight = exponent(sizes, [Estimate(value, 0.1 * value) for value in 3 * sizes**1.5])
    assert straight == pytest.approx((1.5, 0.1 / np.sqrt(2) / np.log(4)))
    bent = exponent(sizes, [Estimate(value, 1e-6) for value in (1, 16, 16)])
    assert bent == pytest.approx((1, 1 / np.sqrt(3)))


def test_command_tells_biased_estimators_from_noisy_ones(tmp_path, capsys):
    small = ["--particles", "120", "--steps", "128", "--runs", "30", "--workers", "1"]
    assert main([*small, "--output", str(tmp_path)]) == 0
    assert "Which estimator to use" in capsys.readouterr().out
    assert_wrote_the_figures(tmp_path, "gradient_variance")

    numbers = json.loads((tmp_path / "gradient_variance.json").read_text())
    assert len(numbers["by_length"]) == 8
    for name, points in numbers["by_length"].items():
        bias = Estimate(**points[-1]["squared_bias"])
        if name in ("path", "fisher", "paris", "frozen", "truncated"):
            assert (bias.value > 3 * bias.error) == (name in ("frozen", "truncated"))
    ratio = Estimate(**numbers["equal_n_ratio"])
    assert ratio.value - 3 * ratio.error > 1
    assert numbers["length_exponents"]["ancestors at step 0"]["value"] < 0
