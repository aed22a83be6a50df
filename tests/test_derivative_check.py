"""`check_derivatives` names a wrong entry, and accuses no right one, in any units."""

import itertools
import math
import re
from functools import cache

import numpy as np
import pytest

import smcref
from smcref import Gaussian, Linear, Markov, Model, ModelError, StudentT
from tests.zoo import ZOO, scalar_model

UNITS = [1e-12, 1.0, 1e12]


def accused(model, **options):
    with pytest.raises(ModelError) as error:
        smcref.check_derivatives(model, **options)
    return set(re.findall(r"`(\w+)` in (.+) gives", str(error.value)))


@cache
def faulty_law():
    """A logistic law around ``gains[k] x + shift``. Each of `slips` spoils one derivative."""

    def sample(noise, x, k, u, p):
        return p.gains[k] * x + p.shift + math.exp(p.log_scale) * math.log(noise / (1 - noise))

    def log_density(y, x, k, u, p):
        z = abs(y - p.gains[k] * x - p.shift) / math.exp(p.log_scale)
        return -z - 2 * math.log1p(math.exp(-z)) - p.log_scale

    def vjp(y, x, k, u, p, bar, grad):
        scale = math.exp(p.log_scale)
        z = (y - p.gains[k] * x - p.shift) / scale
        pull = bar * math.tanh(z / 2) / scale
        grad.gains[k] += pull * x * (1 + p.slips[k])
        grad.shift += pull * (1 + p.slips[2])
        grad.log_scale += pull * z * scale - bar * (1 + p.slips[3])
        return -pull * (1 + p.slips[4]), pull * p.gains[k] * (1 + p.slips[5])

    params = {"gains": [0.7, -0.4], "shift": 0.0, "log_scale": 0.0, "slips": np.zeros(6)}
    law = smcref.CustomLaw(
        sample=sample, log_density=log_density, log_density_vjp=vjp, params=params, n_uniforms=1
    )
    return scalar_model(switching=Markov([[0.9, 0.1], [0.3, 0.7]]), dynamics=law)


def in_units(unit, slips):
    return faulty_law().with_params(
        {
            "initial.mean": 0.4 * unit,
            "initial.log_sd": np.log(unit),
            "dynamics.log_scale": np.log(0.6 * unit),
            "dynamics.slips": slips,
            "observation.offset": 0.3 * unit,
            "observation.log_sd": np.log(unit),
        }
    )


@pytest.mark.parametrize("name", ZOO)
def test_every_part_passes(name):
    assert 0 < smcref.check_derivatives(ZOO[name]().model) < 1e-5


@pytest.mark.parametrize("slips", [[-1, 0, -1, 0, 0.01, 0], [0, 0.01, 0, 0.01, 0, -1]])
@pytest.mark.parametrize("unit", UNITS)
def test_each_wrong_entry_is_named_and_no_other(unit, slips):
    """A slip of -1 leaves a derivative out."""
    parameters = [f"dynamics.{name}" for name in ("gains[0]", "gains[1]", "shift", "log_scale")]
    entries = itertools.compress([*parameters, "value[0]", "x[0]"], slips)
    assert accused(in_units(unit, slips)) == {("log_density", entry) for entry in entries}


@pytest.mark.parametrize("unit", UNITS)
def test_right_derivatives_pass_in_any_units(unit):
    built_in = Model(
        initial=StudentT(0.0, scale=unit, dof=4.0),
        dynamics=StudentT(Linear(0.7, 0.0), scale=0.5 * unit, dof=6.0),
        observation=smcref.Bernoulli(smcref.SqrtAbs(unit**-0.5, -0.3)),
    )
    assert smcref.check_derivatives(in_units(unit, np.zeros(6))) < 1e-5
    assert smcref.check_derivatives(built_in) < 1e-5


AWKWARD = {
    "far from zero": lambda: scalar_model(
        initial=Gaussian(1e7, sd=0.01),
        dynamics=StudentT(Linear(1.0, 0.0), scale=0.01, dof=5.0),
        observation=StudentT(Linear(1.0, 0.0), scale=0.02, dof=3.0),
    ),
    "nearly a unit root": lambda: scalar_model(
        initial=smcref.Stationary(), dynamics=Gaussian(Linear(1 - 1e-6, 0.1), sd=0.3)
    ),
    "rare switches": lambda: scalar_model(switching=Markov([[1, 1e-13], [1e-4, 1 - 1e-4]])),
    "saturated": lambda: scalar_model(observation=smcref.Bernoulli(Linear(0.5, -35.0))),
    "nearly Gaussian": lambda: scalar_model(observation=StudentT(Linear(1.0), scale=1, dof=1e7)),
    "at the cusp": lambda: scalar_model(
        initial=Gaussian(0.0, sd=0.0), observation=Gaussian(smcref.SqrtAbs(0.8), sd=0.4)
    ),
}


@pytest.mark.parametrize("name", AWKWARD)
def test_right_derivatives_pass_where_differences_are_hard(name):
    assert smcref.check_derivatives(AWKWARD[name]()) < 1e-5


def test_wrong_derivatives_of_a_switching_law_are_named():
    def probabilities(trace, u, p):
        return 1 / (1 + math.exp(p.gain * trace)), 1 / (1 + math.exp(-p.gain * trace))

    def log_probability_vjp(trace, k, u, p, bar, grad):
        logit_bar = bar * (k - 1 / (1 + math.exp(-p.gain * trace)))
        grad.gain += logit_bar * trace
        return -logit_bar * p.gain  # the sign is wrong

    def update_vjp(trace, k, u, p, bar, grad):
        grad.decay += bar  # the factor `trace` is missing
        return bar * p.decay

    law = smcref.CustomSwitching(
        2,
        initial_memory=0.3,
        probabilities=probabilities,
        log_probability_vjp=log_probability_vjp,
        update=lambda trace, k, u, p: p.decay * trace + k,
        update_vjp=update_vjp,
        params={"gain": 0.8, "decay": 0.6},
    )
    expected = {("log_probability", "memory[0]"), ("update", "switching.decay")}
    assert accused(scalar_model(switching=law)) == expected


def test_a_derivative_that_only_the_first_regime_needs_is_checked():
    def probabilities(memory, u, p):
        second = 1 / (1 + math.exp(-(p.first if memory < 0 else p.later)))
        return 1 - second, second

    def forgets_the_first(memory, k, u, p, bar, grad):
        if memory >= 0:
            grad.later += bar * (k - 1 / (1 + math.exp(-p.later)))
        return 0.0

    law = smcref.CustomSwitching(
        2,
        initial_memory=-1.0,
        probabilities=probabilities,
        update=lambda memory, k, u, p: float(k),
        params={"first": 0.3, "later": -0.4},
        log_probability_vjp=forgets_the_first,
    )
    with pytest.raises(ModelError, match=r"switching\.first") as error:
        smcref.check_derivatives(Model(switching=law, observation=Gaussian([0.0, 2.0], sd=1.0)))
    assert "later" not in str(error.value)


def test_a_law_that_cannot_be_sampled_is_checked_at_given_observations():
    def vjp(y, x, k, u, p, bar, grad):
        return -bar * (y - x), math.nan

    law = smcref.CustomLaw(log_density=lambda y, x, k, u, p: -((y - x) ** 2), log_density_vjp=vjp)
    model = scalar_model(observation=law)
    with pytest.raises(ModelError, match="without y needs `sample`"):
        smcref.check_derivatives(model)
    assert accused(model, y=[0.3, np.nan, -1.0]) == {("log_density", "x[0]")}
    with pytest.raises(ValueError, match="y must"):
        smcref.check_derivatives(model, y=[np.nan])
    with pytest.raises(ModelError, match=r"not finite.*check_derivatives"):
        smcref.score(model, [0.3, -1.0], 10)
