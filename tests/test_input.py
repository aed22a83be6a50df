"""Input as users have it gives the same result as a clean array, or an error naming the cause."""

import warnings

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

import smcref
from smcref import (
    Filter,
    Gaussian,
    Identity,
    Linear,
    Markov,
    Model,
    Noise,
    Particles,
    particle_filter,
    simulate,
)
from tests.zoo import ZOO, scalar_model

Y = np.array([1.0, np.nan, -2.0, 3.0])
P = [[0.9, 0.1], [0.3, 0.7]]
PRIOR = "switching.log_prior_counts"
DATES = pd.date_range("2020-01-01", periods=4)


def read_only(array):
    return np.broadcast_to(array, array.shape)


@pytest.mark.parametrize(
    "y",
    [
        Y.tolist(),
        tuple(Y),
        [1, None, -2, 3],
        Y.astype(np.float32),
        Y.astype(">f8"),
        Y[:, None],
        read_only(Y),
        np.repeat(Y, 2)[::2],
        Y[::-1].copy()[::-1],
        np.ma.masked_equal([1, 99, -2, 3], 99),
        pd.Series(Y, DATES),
        pd.Series([1, None, -2, 3], dtype="Int64"),
        pd.DataFrame({"y": Y}, DATES),
    ],
    ids=lambda y: type(y).__name__,
)
def test_forms_of_one_series(y):
    clean, run = (particle_filter(scalar_model(), values, 30) for values in (Y, y))
    assert_array_equal(run.mean, clean.mean, strict=True)
    assert run.log_likelihood == clean.log_likelihood


@pytest.mark.parametrize("form", [np.ndarray.tolist, np.asfortranarray, read_only, pd.DataFrame])
def test_forms_of_vectors_and_inputs(form):
    case = ZOO["vectors"]()
    clean = particle_filter(case.model, case.y, 30, inputs=case.inputs)
    run = particle_filter(case.model, form(case.y), 30, inputs=form(case.inputs))
    assert_array_equal(run.mean, clean.mean, strict=True)


@pytest.mark.parametrize("nest", [lambda y: [y, y], lambda y: (list(y), list(y))])
def test_masks_hold_inside_a_list(nest):
    y = np.ma.masked_equal([[0.1], [-999.0], [0.3]], -999.0)
    run, clean = (particle_filter(scalar_model(), v) for v in (nest(y), [y.filled(np.nan)] * 2))
    np.testing.assert_array_equal(run.log_likelihood, clean.log_likelihood)


def companion(*coefficients):
    return np.vstack([coefficients, np.eye(len(coefficients))[:-1]])


def stationary_model(matrix):
    dynamics = Gaussian(Linear(matrix), sd=1.0)
    observation = Gaussian(smcref.Identity(), sd=1.0)
    return Model(initial=smcref.Stationary(), dynamics=dynamics, observation=observation)


def test_a_unit_root_has_no_stationary_law_however_it_rounds():
    seasons = [companion(*[-1.0] * size) for size in range(2, 13)]
    integrated = [companion(1 + rho, -rho) for rho in np.linspace(-0.9, 1, 20)]
    for matrix in integrated + seasons:
        with pytest.raises(ValueError, match="needs stable dynamics"):
            stationary_model(matrix)


def test_a_root_just_short_of_one_has_a_stationary_law():
    rho = 1 - 2.0**-48
    variances = stationary_model(np.diag([rho, 0.0])).initial.variance
    np.testing.assert_allclose(variances, [[1 / (1 - rho * rho), 1.0]], rtol=1e-6)


def test_a_model_keeps_its_own_copy_of_its_arrays():
    slopes = np.array([0.5, -0.3])
    model = scalar_model(switching=Markov(P), dynamics=Gaussian(Linear(slopes), sd=0.4))
    slopes[:] = 9
    assert_array_equal(model.params["dynamics.matrix"], [0.5, -0.3])
    with pytest.raises(ValueError, match="read-only"):
        model.params["dynamics.matrix"][0] = 9
    with pytest.raises(AttributeError, match="immutable"):
        model.dynamics = None


@pytest.mark.parametrize(
    ("y", "message"),
    [
        ([], "at least one"),
        (1.0, r"y must have shape .*got \(\)"),
        (np.ones((5, 4)), r"got \(5, 4\).*y\[\.\.\., None\]"),
        ([[1, 2], [3]], "y must be a rectangular array"),
        (["1.5", "n/a"], "n/a"),
        ([0.0, np.inf], r"y\[1\] is inf"),
        ([0, 10**400], "y holds an integer past 1.8e308"),
        (None, "None"),
        ([1j], "complex"),
        (pd.Series([1j]), "complex"),
        (DATES.to_numpy(), "datetime"),
        (pd.Series(DATES), "datetime"),
        (pd.DataFrame({"date": DATES, "y": Y}), "datetime"),
    ],
)
def test_bad_observations(y, message):
    with pytest.raises(ValueError, match=message):
        particle_filter(scalar_model(), y)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"n_particles": 0}, "n_particles must be an integer from 1"),
        ({"n_particles": 2.5}, "n_particles .*got 2.5"),
        ({"proposal": "optimal"}, "proposal must be one of .*'uniform'.*got 'optimal'"),
        ({"resampling": None}, "resampling must be one of .*'systematic'"),
        ({"ess_threshold": 500}, "ess_threshold must be a number from 0 to 1, got 500"),
        ({"ess_threshold": np.nan}, "ess_threshold"),
        ({"ess_threshold": 10**400}, "ess_threshold"),
        ({"soft_alpha": -0.1}, "soft_alpha"),
        ({"uniform_share": 0.3}, 'needs proposal="mixture"'),
        ({"seed": -1}, "seed"),
        ({"seed": np.random.default_rng(0)}, r"rng\.integers"),
        ({"workers": 0}, "workers"),
        ({"inputs": Y}, "no part has an input_matrix"),
        ({"state_proposal": Gaussian(0, sd=0)}, "state_proposal.* singular"),
        ({"state_proposal": Gaussian(Linear(1, 0, [[1, 2]]), sd=1)}, "inputs are y, then"),
        ({"start": Particles(np.zeros(7))}, r"start.states must have shape \(1000,\), got \(7,\)"),
        ({"start": Particles()}, "start.states is needed"),
        ({"start": Particles(0.0, regimes=1)}, "start.regimes must be integers from 0 to 0"),
        ({"noise": Noise(*np.zeros((4, 4, 9)))}, r"noise.resampling must have shape \(4, 1000\)"),
        ({"noise": Noise(*np.ones((4, 4, 1000)))}, r"must lie in \[0, 1\)"),
    ],
)
def test_bad_options(options, message):
    with pytest.raises(ValueError, match=message):
        particle_filter(scalar_model(), Y, **options)


def two_by_two(sd):
    return Model(switching=Markov(P), observation=Gaussian([[0.0, 1.0], [2.0, 3.0]], sd=sd))


def urn():
    return smcref.Pointwise(Model(switching=smcref.Polya([1, 2]), observation=Gaussian(0, sd=1)))


def blind_network():
    return smcref.Neural(np.zeros((1, 3, 0)), np.ones((1, 3)), np.ones((1, 1, 3)))


def run_on(name, y, **options):
    return particle_filter(ZOO[name]().model, y, **options)


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda: particle_filter(Y, scalar_model()), "model must be a smcref.Model"),
        (lambda: Noise.draw(Y, 3, 3), "model must be a smcref.Model"),
        (lambda: Filter(scalar_model()).update([[1, 2], [3]]), "y must be a rectangular"),
        (lambda: Filter(scalar_model()).particles, "no particles until"),
        (lambda: run_on("urn", Y), r"needs inputs of shape \(4, 1\)"),
        (lambda: run_on("urn", Y, inputs=[1, 2]), r"inputs must have shape \(4, 1\).*got \(2,\)"),
        (lambda: run_on("urn", Y, inputs=Y), r"inputs\[1\] is nan"),
        (lambda: run_on("counts", [[1, 2.5]]), "2.5, but Poisson observes counts"),
        (lambda: run_on("binary", [[1, -1]]), "Bernoulli observes 0 or 1"),
        (lambda: run_on("singular", np.ones((2, 5))), "observes 2 component"),
        (lambda: Filter(ZOO["urn"]().model, start=Particles(0, 0, [-3, 0, 0])), "hold counts"),
        (lambda: particle_filter(two_by_two(0), [[1, 2]]), "observation.* singular"),
        (lambda: Markov(np.transpose(P)), "may need transposing"),
        (lambda: Markov([[1.1, -0.1], [0.5, 0.5]]), "negative"),
        (lambda: Markov([0.5, 0.5]), "square"),
        (lambda: Markov(P, [1.0]), r"initial must have shape \(2,\)"),
        (lambda: scalar_model(switching=Markov(np.eye(2), "stationary")), "closed classes"),
        (lambda: smcref.learning.Adam(10**400), "learning_rate holds an integer past"),
        (lambda: smcref.Polya(3), "a count for each regime"),
        (lambda: scalar_model(switching=smcref.Polya([1e-320, 3e-320])), "0 or at least 1e-300"),
        (lambda: urn().model.with_params({PRIOR: [0, -735]}), "prior_counts must be 0 or at least"),
        (lambda: urn().model.with_params({PRIOR: [-800, -np.inf]}), "not all zero"),
        (lambda: urn().probabilities([-3, 1], 0), "memory must hold counts.*got -3"),
        (lambda: urn().update([[0, 1], [np.nan, 1]], 0, 1), "memory must hold counts.*got nan"),
        (lambda: urn().log_density("observation", [10**400], None, 0), "an integer past"),
        (
            lambda: urn().vjp("observation", "log_density", [1, 2], [0.5], None, [0, 1, 0]),
            "bar must have 1 or 3 rows.*got 2",
        ),
        (lambda: smcref.Erlang(3, [0.1, 0.2, 0.3]), "advance_prob must be a number"),
        (lambda: smcref.Erlang(3, forward_prob=1), "strictly between"),
        (lambda: smcref.Autoregression(0, 1), "strictly between -1 and 1"),
        (lambda: smcref.StudentT(0, scale=1, dof=0), "positive"),
        (lambda: Gaussian(0), "exactly one of sd, variance and cov"),
        (lambda: Gaussian(0, sd=1, variance=1), "exactly one of"),
        (lambda: Gaussian(0, variance=-1), "variance must not be negative"),
        (lambda: Gaussian(0, sd=10**400), "sd holds an integer past"),
        (lambda: smcref.forecast(scalar_model(), Y, 1, level=10**400), "level must lie"),
        (lambda: Gaussian(0, cov=[[1, 2], [2, 1]]), "an eigenvalue is -1"),
        (lambda: Gaussian(0, cov=[[1, 0.5], [0, 1]]), "symmetric"),
        (lambda: Gaussian(Identity, sd=1), r"call it, as Identity\("),
        (lambda: Gaussian(lambda x, k, u, p: x, sd=1), "smcref.Function"),
        (lambda: scalar_model(switching=P), "such as smcref.Markov"),
        (lambda: scalar_model(initial=None), "both initial and dynamics"),
        (lambda: scalar_model(initial=smcref.Uniform(1, 0)), "low must be below high"),
        (lambda: scalar_model(initial=Gaussian(Linear(1), sd=1)), "no state here"),
        (lambda: scalar_model(dynamics=smcref.Poisson()), "not as dynamics"),
        (lambda: scalar_model(initial=Gaussian([0, 0], sd=1)), r"dynamics: matrix .*\(2, 2\)"),
        (
            lambda: scalar_model(switching=Markov(P), dynamics=Gaussian(Linear([1, 2, 3]), sd=1)),
            r"dynamics: matrix .*got shape \(3,\).*2 regime",
        ),
        (
            lambda: scalar_model(initial=smcref.Stationary(), dynamics=Gaussian(Identity(), sd=1)),
            "stable dynamics",
        ),
        (lambda: ZOO["volatility"]().model.with_params({"dynamics.log_sd": 400}), "too large"),
        (lambda: scalar_model().with_params({"dynamics.sd": 1}), "there are .*dynamics.log_sd"),
        (lambda: scalar_model().with_params({"dynamics.log_sd": [1, 2]}), r"have shape \(\)"),
        (lambda: scalar_model().with_params({"dynamics.matrix": np.nan}), "must be finite"),
        (lambda: smcref.Pointwise(scalar_model(), ["dynamics.sd"]), "each name in free"),
        (lambda: smcref.models.eight_regimes(Markov(P)), "8 regimes, got 2"),
        (lambda: Model(observation=Gaussian(np.zeros(257), sd=1)), "1 to 256 components"),
        (lambda: scalar_model(switching=smcref.Polya(np.ones(4097))), "at most 4096 regimes"),
        (lambda: Model(observation=Gaussian(blind_network(), sd=1)), "no state here for Neural"),
    ],
)
def test_mistakes(mistake, message):
    with pytest.raises((ValueError, TypeError), match=message):
        mistake()


@pytest.mark.parametrize(
    "request_",
    [
        lambda model: particle_filter(model, np.zeros(10**4), 10**8, history=True),
        lambda model: Filter(model, 10**9).update(np.zeros((1000, 1, 1))),
        lambda model: simulate(model, 10**9, 10**4),
        lambda model: Noise.draw(model, 10**6, 10**6),
    ],
)
def test_a_request_too_big_for_memory_is_refused_with_its_size(request_):
    with pytest.raises(MemoryError, match=r"needs [\d,.]+ GB"):
        request_(scalar_model())


def test_spreads_that_fit_regimes_and_components_alike_warn_once():
    with pytest.warns(UserWarning, match="read as one for each component"):
        model = two_by_two([0.5, 2.0])
    with warnings.catch_warnings(action="error"):
        model.with_params(model.params)
        by_component, by_regime = two_by_two([[0.5, 2.0]]), two_by_two([[0.5], [2.0]])
    for short, full in [
        (model, [[0.5, 2.0], [0.5, 2.0]]),
        (by_component, [[0.5, 2.0], [0.5, 2.0]]),
        (by_regime, [[0.5, 0.5], [2.0, 2.0]]),
    ]:
        assert_array_equal(simulate(short, 20).y, simulate(two_by_two(full), 20).y)


@pytest.mark.parametrize(
    ("observation", "size", "n_inputs"),
    [
        (Gaussian([0, 1], sd=[1, 2]), 1, 0),
        (Gaussian([0, 1], cov=[1, 2]), 1, 0),
        (Gaussian([[0, 1]], sd=1), 2, 0),
        (Gaussian([0, 1], cov=np.eye(2)), 2, 0),
        (Gaussian([0, 1, 2], sd=[[1], [2]]), 3, 0),
        (Gaussian(Linear(input_matrix=[1, 2]), sd=1), 1, 1),
        (Gaussian(Linear(input_matrix=[[1, 2]]), sd=1), 1, 2),
        (Gaussian(Linear(input_matrix=np.ones((2, 1, 3))), sd=1), 1, 3),
    ],
)
def test_how_shapes_are_read_with_two_regimes(observation, size, n_inputs):
    model = Model(switching=Markov(P), observation=observation)
    assert (model.observation_size, model.n_inputs) == (size, n_inputs)
