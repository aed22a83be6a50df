"""Users' own functions: what works, and what each common mistake reports."""

import math

import numpy as np
import pytest
import scipy.stats
from numpy.testing import assert_allclose, assert_array_equal

import smcref
from smcref import CustomLaw, CustomSwitching, Function, Gaussian, ModelError, particle_filter
from smcref.model import MAX_SIZE
from tests.zoo import scalar_model

Y = np.array([0.3, -0.8, 1.1])
MARKOV = smcref.Markov([[0.7, 0.3], [0.4, 0.6]])


def plain_helper(x):
    return x


def calls_plain_helper(x, k, u, p):
    return plain_helper(x)


def calls_scipy(x, k, u, p):
    return scipy.stats.norm.cdf(x)


def misspells(x, k, u, p):
    return p.slpes[k] * x


def indexes_a_float(x, k, u, p):
    return x[0]


def counts_from_one(x, k, u, p):
    return p.slopes[k + 1] * x


def forgets_return(x, k, u, p):
    p.slopes[k] * x


def changes_inputs(x, k, u, p):
    u[0] += x
    return u[0]


def changes_params(x, k, u, p):
    slopes = p.slopes
    slopes[k] *= 0.5
    return slopes[k] * x


def raises(x, k, u, p):
    if x < 0:
        raise ValueError("x went negative")
    return x


def with_mean(function):
    link = Function(function, {"slopes": [0.5, -0.2]})
    return scalar_model(switching=MARKOV, dynamics=Gaussian(link, sd=0.7))


def readable_error(run, message):
    with pytest.raises(ModelError, match=message) as caught:
        run()
    assert len(str(caught.value)) < 500
    assert caught.value.__cause__ is None


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda x: x, r"must take \(x, k, u, p\), but takes \(x\)"),
        (np.sin, "must be a plain function"),
        (calls_plain_helper, r"(?s)'plain_helper'.*return plain_helper\(x\).*numba.njit"),
        (calls_scipy, r"(?s)`calls_scipy` could not be compiled.*'norm'"),
        (misspells, r"(?s)no parameter 'slpes'.*fields \(slopes\)"),
        (indexes_a_float, r"(?s)line \d+: return x\[0\].*x is a float"),
        (counts_from_one, "dynamics failed at step 1: index is out of bounds"),
        (lambda x, k, u, p: u[0], "out of bounds.*n_inputs"),
        (forgets_return, "must return a number"),
        (changes_inputs, r"(?s)readonly.*u\[0\] \+= x"),
        (raises, "dynamics failed at step 1: x went negative"),
        (lambda x, k, u, p: math.sqrt(x), "dynamics failed at step 1: it returned NaN"),
        (lambda x, k, u, p: (x, x), r"must return 1 value\(s\), not 2"),
        (lambda x, k, u, p: p.slopes, "dynamics failed at step 1: .*wrong number of components"),
        (lambda x, k, u, p: x + np.random.normal(), "its own random numbers"),
    ],
)
def test_mistakes_in_a_link(function, message):
    readable_error(lambda: particle_filter(with_mean(function), Y, 50), message)


def test_writing_to_the_parameters_is_refused_and_harms_nothing():
    model = with_mean(changes_params)
    for _ in range(2):
        readable_error(lambda: particle_filter(model, Y, 50), "dynamics failed .*it changed p")
    assert_array_equal(model.params["dynamics.slopes"], [0.5, -0.2])


@pytest.mark.parametrize(
    ("role", "functions", "message"),
    [
        ("dynamics", {"sample": lambda e, x, k, u, p: x + e}, "no n_normals or n_uniforms"),
        ("dynamics", {}, "needs `sample`"),
        ("observation", {}, "needs `log_density`"),
        ("observation", {"log_density": lambda y, x, k, u, p: np.inf}, "step 0: .*infinity"),
    ],
)
def test_mistakes_in_a_law(role, functions, message):
    readable_error(
        lambda: particle_filter(scalar_model(**{role: CustomLaw(**functions)}), Y), message
    )


@pytest.mark.parametrize(
    ("probabilities", "message"),
    [
        (lambda r, u, p: (0.5, 0.6), "switching failed at step 0: .*sum to 1"),
        (lambda r, u, p: (1.5, -0.5), "switching failed at step 0: .*negative"),
        (lambda r, u, p: (0.2, 0.3, 0.5), r"must return 2 value\(s\), not 3"),
    ],
)
def test_mistakes_in_a_switching_law(probabilities, message):
    law = CustomSwitching(
        2, initial_memory=0, probabilities=probabilities, update=lambda r, k, u, p: k
    )
    readable_error(lambda: particle_filter(scalar_model(switching=law), Y), message)


@pytest.mark.parametrize("bad", [np.nan, np.inf])
def test_a_memory_that_is_not_finite(bad):
    law = CustomSwitching(
        2, initial_memory=0, probabilities=lambda r, u, p: (0.4, 0.6), update=lambda r, k, u, p: bad
    )
    readable_error(lambda: particle_filter(scalar_model(switching=law), Y), "switching .*step 0")


def test_a_nan_state_is_caught_where_nothing_is_observed():
    model = with_mean(lambda x, k, u, p: math.log(x))
    for run in (
        lambda: particle_filter(model, [np.nan] * 3),
        lambda: smcref.simulate(model, 3, 50),
    ):
        readable_error(run, "dynamics failed at step [12].*NaN")


def test_nan_names_the_part_the_step_and_the_series():
    law = CustomLaw(log_density=lambda y, x, k, u, p: math.log(y))
    model, y = scalar_model(observation=law), np.ones((40, 30, 1))
    y[23, 17] = -1
    for workers in (1, 2):
        with pytest.raises(ModelError, match=r"observation failed at step 17 of series 23: .*NaN"):
            particle_filter(model, y, 200, workers=workers)
    readable_error(lambda: smcref.simulate(model, 3), "simulate needs `sample`")

    online = smcref.Filter(model, 20)
    online.update(1.0)
    before = online.particles
    readable_error(lambda: online.update([1.0, -1.0]), "step 2")
    assert online.n_steps == 1
    assert_array_equal(online.particles.states, before.states)


def test_the_largest_state_with_many_parameters_matches_the_built_in_link():
    slopes = np.linspace(-0.9, 0.9, 2 * MAX_SIZE).reshape(2, MAX_SIZE)
    own = Function(lambda x, k, u, p: p.slopes[k] * x, {"slopes": slopes})
    runs = []
    for link in (own, smcref.Autoregression(0.0, slopes)):
        model = smcref.Model(
            switching=MARKOV,
            initial=Gaussian(np.ones(MAX_SIZE), sd=0.5),
            dynamics=Gaussian(link, sd=0.3),
            observation=Gaussian(smcref.Linear(slopes[:1] / 10), sd=0.8),
        )
        runs.append(particle_filter(model, Y, 300))
    assert_allclose(runs[0].mean, runs[1].mean, atol=1e-12)


def test_an_initial_law_may_return_zero_for_the_state_that_it_lacks():
    def shifted(noise, x, k, u, p):
        return p.centre + noise

    def shifted_vjp(noise, x, k, u, p, bar, grad):
        grad.centre += bar
        return 0.0

    own = smcref.CustomLaw(
        sample=shifted, sample_vjp=shifted_vjp, params={"centre": 0.4}, n_normals=1
    )
    noisy = smcref.Gaussian(smcref.Identity(), sd=1.0)
    ours, built_in = (
        smcref.score(smcref.Model(initial=law, dynamics=noisy, observation=noisy), [0.1, 1.0])
        for law in (own, smcref.Gaussian(0.4, sd=1.0))
    )
    assert ours.gradient["initial.centre"] == pytest.approx(built_in.gradient["initial.mean"])


def test_a_memory_may_be_updated_in_place():
    def update(visits, k, u, p):
        visits[k] += 1
        return visits

    urn = CustomSwitching(
        3,
        initial_memory=np.zeros(3),
        probabilities=lambda visits, u, p: (p.prior + visits) / (p.prior + visits).sum(),
        update=update,
        params={"prior": [0.5, 2.0, 1.0]},
    )
    own, built_in = (
        particle_filter(scalar_model(switching=law), Y, 100, history=True).history
        for law in (urn, smcref.Polya([0.5, 2.0, 1.0]))
    )
    assert_array_equal(own.memory, built_in.memory)
