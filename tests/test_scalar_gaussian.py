"""The single-pass kernels for a scalar Gaussian give what the general ones do."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import smcref
from smcref.parts import gaussian, scalar_gaussian

SLOPES, OFFSETS, SPREADS = [0.8, -0.4, 0.3], [0.5, -1.0, 0.1], [0.6, 1.1, 0.9]
MATRIX = [[0.7, 0.2, 0.1], [0.3, 0.5, 0.2], [0.1, 0.1, 0.8]]
Y = [0.3, -1.2, np.nan, 0.9, 2.0]
ARGUMENTS = {
    "all switch": (SLOPES, OFFSETS, {"sd": SPREADS}),
    "one slope": (0.6, OFFSETS, {"cov": SPREADS}),
    "one offset": (SLOPES, -0.2, {"cov": 0.7}),
    "no offset": (0.6, None, {"sd": 0.7}),
}


def build(link, slopes, offsets, spread):
    return smcref.Model(
        switching=smcref.Markov(MATRIX),
        initial=smcref.Gaussian(0.2, sd=1.3),
        dynamics=smcref.Gaussian(smcref.Linear(slopes, offsets), **spread),
        observation=smcref.Gaussian(link(slopes, offsets), **spread),
    )


@pytest.mark.parametrize(("estimator", "mode"), [("path", "reverse"), ("fisher", "forward")])
@pytest.mark.parametrize("link", [smcref.Linear, smcref.SqrtAbs])
@pytest.mark.parametrize("case", ARGUMENTS)
def test_same_run_and_gradient(case, link, estimator, mode, monkeypatch):
    def score(calls_link):
        model = build(link, *ARGUMENTS[case])
        assert model.observation.calls_link("log_density") == calls_link
        return smcref.score(model, Y, 27, estimator=estimator, mode=mode, proposal="bootstrap")

    quick = score(calls_link=False)
    monkeypatch.setattr(gaussian, "KERNELS", {})
    general = score(calls_link=True)
    assert_allclose(quick.run.mean, general.run.mean, rtol=1e-12)
    assert_allclose(quick.log_likelihood, general.log_likelihood, rtol=1e-12)
    for name, values in general.gradient.items():
        assert_allclose(quick.gradient[name], values, rtol=1e-10, atol=1e-12, err_msg=name)


@pytest.mark.parametrize("extra", [0, 1])
def test_the_most_regimes_that_they_take(extra):
    rng, count = np.random.default_rng(0), scalar_gaussian.MAX_REGIMES + extra
    slopes, offsets, sds = rng.uniform(0.5, 1.5, (3, count))
    law = smcref.Gaussian(smcref.Linear(slopes, offsets), sd=sds)
    model = smcref.Model(
        switching=smcref.Polya(np.ones(count)),
        initial=smcref.Gaussian(0.0, sd=1.0),
        dynamics=law,
        observation=law,
    )
    x, noise = rng.normal(size=(2, count, 1))
    draws = smcref.Pointwise(model).sample("dynamics", noise, x, np.arange(count))
    assert_allclose(draws[:, 0], slopes * x[:, 0] + offsets + sds * noise[:, 0], atol=1e-14)
