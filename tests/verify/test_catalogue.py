"""The shipped cases agree with their designs, and their answers with the exact filter."""

import numpy as np
import pytest

import smcref
from smcref import verify
from smcref.verify.catalogue import DESIGNS

CASES = {case.name: case for case in verify.load_cases("all", "all")}


def test_the_file_is_up_to_date():
    designs = {f"{family}/{d.name}": d for family, make in DESIGNS.items() for d in make()}
    assert list(designs) == list(CASES)
    for name, design in designs.items():
        case = CASES[name]
        for field in ("about", "kind", "feature", "n_particles"):
            assert getattr(case, field) == getattr(design, field)
        assert (len(case.y), "gradient" in case.expected) == (design.n_steps, design.gradient)
        assert case.params.keys() == design.params.keys()
        for key, values in design.params.items():
            # One design goes through NumPy's exp and log, whose last bits vary with the processor.
            values = np.array(values, float)
            np.testing.assert_allclose(case.params[key], values, rtol=2e-15, strict=True)


def test_editing_a_loaded_case_leaves_the_catalogue_alone():
    case = verify.load_cases()[0]
    before = case.expected["mean"].copy()
    case.expected["mean"] += 1
    np.testing.assert_array_equal(verify.load_cases()[0].expected["mean"], before)


@pytest.mark.parametrize("name", [name for name in CASES if CASES[name].kind != "impossible"])
def test_expected_values_are_exact(name):
    case = CASES[name]
    # Exact answers for the urn are slow, so only one of its long cases is checked to the end.
    slow = case.family == "eight_regimes_polya" and not name.endswith("reinforced")
    y = case.y[:3] if slow else case.y
    exact = smcref.exact_filter(case.model, y)
    if len(y) == len(case.y):
        assert case.expected["log_likelihood"] == pytest.approx(exact.log_likelihood, abs=1e-6)
    for key in ("mean", "variance", "regime_probs"):
        expected = case.expected[key][: len(y)]
        np.testing.assert_allclose(expected, getattr(exact, key), rtol=1e-6, atol=1e-8)


@pytest.mark.parametrize("name", [name for name in CASES if "gradient" in CASES[name].expected])
def test_expected_gradient_gives_the_slope_along_any_valid_move(name):
    case, rng, moves = CASES[name], np.random.default_rng(0), {}
    for key in case.expected["gradient"]:
        value = case.params[key]
        move = value * rng.normal(size=value.shape)
        if key.endswith("_cov"):
            move = move + move.mT
        elif key in ("transition_matrix", "initial_probs"):
            move -= value * move.sum(axis=-1, keepdims=True)
        moves[key] = move

    def log_likelihood(step):
        params = case.params | {key: case.params[key] + step * m for key, m in moves.items()}
        return smcref.exact_filter(verify.FAMILIES[case.family](params), case.y).log_likelihood

    slope = sum((case.expected["gradient"][key] * move).sum() for key, move in moves.items())
    assert slope == pytest.approx((log_likelihood(1e-4) - log_likelihood(-1e-4)) / 2e-4, abs=1e-4)
