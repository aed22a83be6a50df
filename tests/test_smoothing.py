"""The particle smoothers against the exact ones, and against tracing lineages by hand."""

import itertools
import tracemalloc
from functools import cache

import numpy as np
import pytest

import smcref
from smcref import Markov
from smcref.proposals import PROPOSALS
from tests.checks import assert_mean
from tests.test_gradients import SWITCHING, Y, copies
from tests.zoo import ZOO, scalar_model

METHODS = ["backward", "lineage", "fixed_lag"]


def moments(result):
    """All that a smoother reports, as expectations: (..., T, 2 dx + K)."""
    second = result.variance + result.mean**2
    return np.concatenate([result.mean, second, result.regime_probs], axis=-1)


def assert_smooths(model, y, exact, n_particles, count, **options):
    """Weighted by Z-hat / Z, a smoothed expectation is unbiased at every N."""
    result = smcref.smooth(model, copies(y, count), n_particles, **options)
    weights = np.exp(result.log_likelihood - exact.log_likelihood)[:, None, None]
    # A regime that no particle of any run is likely to visit has no standard error.
    assert_mean(weights * (moments(result) - moments(exact)), 0, 0.01 / (n_particles * count))


@cache
def exact_of(name):
    case = ZOO[name]()
    return smcref.exact_smooth(case.model, case.y, inputs=case.inputs)


@pytest.mark.parametrize("threshold", [1.0, 0.5])
@pytest.mark.parametrize("proposal", PROPOSALS[1:])
@pytest.mark.parametrize("method", ["backward", "lineage"])
def test_smoothers_are_right_under_each_proposal(method, proposal, threshold):
    options = {"method": method, "proposal": proposal, "ess_threshold": threshold}
    assert_smooths(SWITCHING, Y, smcref.exact_smooth(SWITCHING, Y), 100, 1000, **options)


@pytest.mark.parametrize(
    ("name", "method"),
    [
        *itertools.product(["vectors", "hamilton", "volatility", "counts"], METHODS[:2]),
        *itertools.product(["urn", "singular"], METHODS[1:]),
    ],
)
def test_smoothers_are_right_with_gaps_inputs_and_state_proposals(name, method):
    case = ZOO[name]()
    options = {"method": method, "state_proposal": case.state_proposal, "inputs": case.inputs}
    assert_smooths(case.model, case.y, exact_of(name), 500, 400, resampling="soft", **options)


@pytest.mark.parametrize("lag", [0, 1, 3])
def test_fixed_lag_conditions_on_lag_more_observations(lag):
    result = smcref.smooth(SWITCHING, copies(Y, 50), 4000, method="fixed_lag", lag=lag)
    exact = [moments(smcref.exact_smooth(SWITCHING, Y[: t + lag + 1]))[t] for t in range(len(Y))]
    assert_mean(moments(result), exact)


@pytest.mark.parametrize("method", METHODS)
def test_the_squared_error_falls_like_one_over_n(method):
    exact, scaled = moments(smcref.exact_smooth(SWITCHING, Y)), []
    for size in (200, 3000):
        result = smcref.smooth(SWITCHING, copies(Y, 100), size, method=method)
        scaled.append(size * ((moments(result) - exact) ** 2).sum(axis=(1, 2)))
    assert_mean(scaled[1] - scaled[0], 0)


def test_backward_sampling_cures_the_early_steps_of_a_long_series():
    model = scalar_model()
    y = smcref.simulate(model, 500, seed=1).y
    exact = smcref.exact_smooth(model, y)

    def error(method):
        mean = smcref.smooth(model, copies(y, 10), 200, method=method).mean
        return np.mean(((mean - exact.mean) ** 2 / exact.variance)[:, :100])

    # In posterior variances: one lineage would give 1, and N independent draws 1 / N.
    assert error("backward") < 5 / 200 < 0.25 < error("lineage")


@pytest.mark.parametrize("method", ["backward", "lineage"])
def test_paths_follow_the_joint_law_of_the_regimes(method):
    """The marginals could be right with the steps joined up wrongly."""
    matrix, means, y = np.array([[0.85, 0.15], [0.4, 0.6]]), [-0.5, 0.8], [0.6, -0.3, 0.2, 1.1]
    model = smcref.Model(switching=Markov(matrix), observation=smcref.Gaussian(means, sd=0.9))
    paths = np.array(list(itertools.product([0, 1], repeat=4)))
    joint = matrix[paths[:, :-1], paths[:, 1:]].prod(axis=1) / 2
    joint *= np.prod(np.exp(-((y - np.take(means, paths)) ** 2) / 1.62), axis=1)
    batch = copies(np.array(y)[:, None], 100)
    drawn = smcref.smooth(model, batch, 2500, method=method, paths=True).regimes
    shares = [np.bincount(codes, minlength=16) / 2500 for codes in drawn @ [8, 4, 2, 1]]
    assert_mean(shares, joint / joint.sum())


def test_backward_summaries_are_those_of_the_paths():
    result = smcref.smooth(SWITCHING, Y, 2100, method="backward", paths=True)
    assert result.states.shape == (2100, 8, 1)
    np.testing.assert_allclose(result.states.mean(axis=0), result.mean)
    np.testing.assert_allclose(result.states.var(axis=0), result.variance)
    np.testing.assert_allclose(result.regimes.mean(axis=0), result.regime_probs[:, 1])
    # Blocks that shared random numbers would repeat each other's choices of parent.
    first = result.states[:, 0, 0]
    assert np.mean(first[:1040] == first[1040:2080]) < 0.01


@pytest.mark.parametrize("method", ["lineage", "fixed_lag"])
@pytest.mark.parametrize(
    ("n_steps", "size", "lag"),
    [(1, 1, 2), (1, 9, 0), (6, 1, 2), (5, 2100, 2), (256, 7, 1), (513, 7, 5), (600, 7, 300)],
)
def test_lineage_smoothers_match_tracing_the_history(method, n_steps, size, lag):
    y = smcref.simulate(SWITCHING, n_steps, 2, seed=2).y
    options = {"proposal": "mixture", "ess_threshold": 0.7, "seed": 3}
    result = smcref.smooth(SWITCHING, y, size, method=method, lag=lag, **options)
    run = smcref.particle_filter(SWITCHING, y, size, history=True, **options)
    np.testing.assert_allclose(result.log_likelihood, run.log_likelihood, 1e-12)

    history, steps = run.history, np.arange(n_steps)
    later = np.minimum(steps + (lag if method == "fixed_lag" else n_steps), n_steps - 1)
    weights = np.exp(history.log_weights[1, later])
    indices = np.tile(np.arange(size), (n_steps, 1))
    for step in steps[:0:-1]:
        passing = (steps < step) & (step <= later)
        indices[passing] = history.ancestors[1, step][indices[passing]]
    x, k = (
        history.states[1, steps[:, None], indices, 0],
        history.regimes[1, steps[:, None], indices],
    )
    expected = [(weights * values).sum(axis=1) for values in (x, x * x, k == 0, k == 1)]
    np.testing.assert_allclose(moments(result)[1], np.transpose(expected), 1e-9, 1e-12)


@pytest.mark.parametrize(("n_steps", "size"), [(1, 1), (6, 1), (1, 5)])
def test_backward_sampling_with_one_step_or_one_particle(n_steps, size):
    result = smcref.smooth(SWITCHING, Y[:n_steps], size, method="backward", paths=True)
    history = smcref.particle_filter(SWITCHING, Y[:n_steps], size, history=True).history
    assert (result.states[:, :, None, 0] == history.states[..., 0]).any(axis=2).all()


@pytest.mark.parametrize("proposal", ["bootstrap", "uniform"])
@pytest.mark.parametrize("method", METHODS)
def test_known_fault_zeros_in_the_transition_matrix(method, proposal):
    model = scalar_model(switching=Markov(np.eye(2), [1, 0]))
    result = smcref.smooth(model, Y, 200, method=method, lag=2, proposal=proposal)
    np.testing.assert_allclose(result.regime_probs, [[1, 0]] * len(Y), 1e-12)


def test_no_path_makes_a_forbidden_move():
    case = ZOO["hamilton"]()
    options = {"inputs": case.inputs, "proposal": "uniform", "ess_threshold": 0.2, "paths": True}
    regimes = smcref.smooth(case.model, case.y, 3000, backward_steps=5, **options).regimes
    moves = set(zip(regimes[:, :-1].flat, regimes[:, 1:].flat, strict=True))
    assert moves == set(itertools.product(range(3), repeat=2)) - {(0, 2)}


@pytest.mark.parametrize("method", METHODS)
def test_a_result_depends_on_neither_workers_nor_the_rest_of_the_batch(method):
    y = smcref.simulate(SWITCHING, 300, 5, seed=4).y.copy()

    def smooth(y, workers):
        return moments(smcref.smooth(SWITCHING, y, 50, method=method, seed=5, workers=workers))

    together = smooth(y, 1)
    np.testing.assert_array_equal(smooth(y, 2), together)
    np.testing.assert_array_equal(smooth(y[0], 1), together[0])
    y[0, 0] = y[2, 270] = 1e200
    with pytest.warns(smcref.ZeroWeightsWarning, match="step 270 of series 2"):
        harmed = smooth(y, 1)
    assert np.isnan(harmed[[0, 2]]).all()
    np.testing.assert_array_equal(harmed[[1, 3, 4]], together[[1, 3, 4]])


def test_a_dead_series_has_no_paths():
    with pytest.warns(smcref.ZeroWeightsWarning):
        result = smcref.smooth(SWITCHING, [0.0, 1e200, 0.0], 10, paths=True)
    assert result.log_likelihood == -np.inf
    assert np.isnan(result.states).all()
    assert (result.regimes == -1).all()


def test_fixed_lag_memory_does_not_grow_with_the_length():
    peaks = []
    for n_steps in (10, 400, 1200):  # the first run loads the kernels
        tracemalloc.start()
        smcref.smooth(SWITCHING, np.zeros(n_steps), 300, method="fixed_lag")
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[2] - peaks[1] < 800 * 150  # the data and the summaries, but no particles


@pytest.mark.parametrize(
    ("name", "method"), [("counts", "backward"), ("urn", "lineage"), ("singular", "lineage")]
)
def test_auto_samples_backwards_where_that_applies(name, method):
    case = ZOO[name]()
    assert smcref.smooth(case.model, case.y, 10, inputs=case.inputs).method == method


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("urn", {"method": "backward"}, 'Polya remembers more; use "lineage" or "fixed_lag"'),
        ("singular", {"method": "backward"}, 'a density for the dynamics.*use "lineage"'),
        ("counts", {"method": "fixed_lag", "paths": True}, 'use "backward" or "lineage"'),
        ("counts", {"method": "forward"}, "method must be.*backward"),
        ("counts", {"lag": -1}, "lag must"),
        ("counts", {"backward_steps": 0}, "backward_steps must"),
    ],
)
def test_refusals_name_what_applies(name, options, message):
    case = ZOO[name]()
    with pytest.raises(ValueError, match=message):
        smcref.smooth(case.model, case.y, 10, inputs=case.inputs, **options)
