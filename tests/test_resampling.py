"""The resamplers: invariants, unbiasedness, and the faults that other libraries have shipped."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from smcref import resample
from tests import twin
from tests.checks import assert_mean

SCHEMES = ["systematic", "stratified", "multinomial", "residual"]
ALMOST_ONE = np.nextafter(1.0, 0.0)
every_scheme = pytest.mark.parametrize("scheme", SCHEMES)


@st.composite
def weights_and_uniforms(draw):
    weight = st.sampled_from([0.0, 0.1, 1.0]) | st.floats(0, 1) | st.floats(0, 1e308)
    weights = draw(st.lists(weight, min_size=1, max_size=70).filter(any))
    uniform = st.sampled_from([0.0, ALMOST_ONE]) | st.floats(0, ALMOST_ONE)
    size = len(weights)
    return np.array(weights), np.array(draw(st.lists(uniform, min_size=size, max_size=size)))


def counts(weights, **options):
    return np.bincount(resample(weights, **options), minlength=len(weights))


@every_scheme
@given(weights_and_uniforms())
def test_offspring_stay_within_each_schemes_bounds(scheme, drawn):
    weights, uniforms = drawn
    found = counts(weights, scheme=scheme, uniforms=uniforms)
    scaled = weights / weights.max()
    excess = found - len(weights) * scaled / scaled.sum()
    assert found.sum() == len(found) == len(weights)
    assert not found[weights == 0].any()
    below, above = {"systematic": (1, 1), "stratified": (2, 2), "residual": (1, np.inf)}.get(
        scheme, (np.inf, np.inf)
    )
    assert -below - 1e-9 <= excess.min() and excess.max() <= above + 1e-9


@pytest.mark.parametrize("scheme", SCHEMES[:3])
@given(weights_and_uniforms())
def test_each_ancestors_interval_holds_its_point(scheme, drawn):
    weights, uniforms = drawn
    size, scaled = len(weights), weights / weights.max()
    edges = np.concatenate([[0], scaled.cumsum() / scaled.sum()])
    offsets = uniforms[0] if scheme == "systematic" else uniforms
    points = uniforms if scheme == "multinomial" else (np.arange(size) + offsets) / size
    ancestors = resample(weights, scheme=scheme, uniforms=uniforms)
    assert (edges[ancestors] <= points + 1e-12).all()
    assert (points <= edges[ancestors + 1] + 1e-12).all()


@every_scheme
@given(st.integers(1, 3000), st.floats(0.1, 30), st.floats(-1e4, 1e4), st.integers(0, 2**32))
def test_log_weights_of_any_level_match_the_twin(scheme, size, spread, level, seed):
    rng = np.random.default_rng(seed)
    log_weights, uniforms = spread * rng.normal(size=size), rng.random(size)
    found = resample(log_weights=log_weights + level, scheme=scheme, uniforms=uniforms)
    assert_array_equal(found, twin.resample(np.exp(log_weights), scheme, uniforms))


@every_scheme
@pytest.mark.parametrize("weights", [(0.7, 0.1, 0.1, 0.1), (0.75, 0.25), (0.05, 0.5, 0.17, 0.28)])
def test_mean_counts_are_proportional_to_the_weights(scheme, weights):
    samples = [counts(weights, scheme=scheme, seed=seed) for seed in range(1500)]
    assert_mean(samples, len(weights) * np.array(weights))


@every_scheme
@pytest.mark.parametrize("weights", [[0.1] * 10, [0.1] * 10 + [0.0]])
def test_cumulative_weights_that_fall_short_of_one(scheme, weights):
    assert resample(weights, scheme=scheme, uniforms=[ALMOST_ONE] * len(weights)).max() == 9


@every_scheme
def test_a_leading_zero_weight_is_skipped_at_zero(scheme):
    assert resample([0, 1], scheme=scheme, uniforms=[0, 0]).tolist() == [1, 1]


@pytest.mark.parametrize("level", [0, -1000, 1000])
def test_log_weights_need_no_normalising(level):
    assert resample(log_weights=[level, level]).tolist() == [0, 1]


@pytest.mark.parametrize("scheme", ["systematic", "stratified", "residual"])
@pytest.mark.parametrize("uniform", [0.0, 0.5, ALMOST_ONE])
@pytest.mark.parametrize("size", [49, 100_000])
def test_equal_weights_give_one_offspring_each(scheme, uniform, size):
    weights = np.full(size, 1 / size, np.float32)
    assert (counts(weights, scheme=scheme, uniforms=np.full(size, uniform)) == 1).all()


def test_the_offset_changes_with_the_seed():
    firsts = np.array([counts([0.75, 0.25], seed=seed)[0] for seed in range(1000)])
    assert_allclose(np.unique(firsts), [1, 2])
    assert_mean(firsts == 2, 0.5)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({}, "exactly one"),
        ({"weights": [1], "log_weights": [0]}, "exactly one"),
        ({"weights": []}, "N >= 1"),
        ({"weights": [[1, 2]]}, r"got \(1, 2\)"),
        ({"weights": [-1, -2]}, "try log_weights"),
        ({"weights": [0, 0]}, "nothing to resample"),
        ({"log_weights": [-np.inf, -np.inf]}, "nothing to resample"),
        ({"log_weights": [0, np.nan]}, r"log_weights\[1\] is nan"),
        ({"weights": [1, 2], "uniforms": 1.0}, r"\[0, 1\)"),
        ({"weights": [1, 2], "uniforms": 0.5, "scheme": "stratified"}, r"shape \(2,\)"),
        ({"weights": [1, 2], "scheme": "soft"}, "also changes the weights"),
    ],
)
def test_bad_arguments(arguments, message):
    with pytest.raises(ValueError, match=message):
        resample(**arguments)


@pytest.mark.parametrize("name", ["weights", "log_weights"])
@pytest.mark.parametrize("bad", [np.nan, np.inf])
def test_an_array_that_is_not_finite_is_named(name, bad):
    with pytest.raises(ValueError, match=rf"{name}\[1\] is {bad}"):
        resample(**{name: np.array([0.5, bad, 0.2])})
