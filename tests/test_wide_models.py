"""Models wider than the zoo's take other paths through the block products."""

import numpy as np
import pytest
from scipy import stats

import smcref


@pytest.mark.parametrize("n_regimes", [1, 3])
@pytest.mark.parametrize("size", [4, 9])
def test_draws_densities_and_derivatives(size, n_regimes):
    rng = np.random.default_rng(size)
    matrices = rng.uniform(-1, 1, (n_regimes, size, size)) / size
    factors = np.tril(rng.normal(0, 0.2, matrices.shape), -1) + np.diag(rng.uniform(0.5, 1, size))
    law = smcref.Gaussian(smcref.Linear(matrices), cov=factors @ factors.mT)
    model = smcref.Model(
        switching=smcref.Polya(np.ones(n_regimes)),
        initial=smcref.Gaussian(np.zeros((1, size)), sd=1.2),
        dynamics=law,
        observation=smcref.Volatility(),
    )
    x, noise = rng.normal(size=(2, 50, size))
    k, at = rng.integers(n_regimes, size=50), smcref.Pointwise(model)

    draws = at.sample("dynamics", noise, x, k)
    expected = matrices[k] @ x[..., None] + factors[k] @ noise[..., None]
    np.testing.assert_allclose(draws, expected[..., 0], atol=1e-13)
    log_determinants = np.linalg.slogdet(factors)[1]
    expected = stats.norm.logpdf(noise).sum(axis=1) - log_determinants[k]
    np.testing.assert_allclose(at.log_density("dynamics", draws, x, k), expected, rtol=1e-12)
    assert smcref.check_derivatives(model) < 1e-5


@pytest.mark.parametrize("n_regimes", [1, 3])
def test_reverse_mode_sums_what_forward_mode_keeps_apart(n_regimes):
    rng, size = np.random.default_rng(n_regimes), 5
    link = smcref.Linear(rng.uniform(-0.3, 0.3, (size, size)), rng.normal(size=(n_regimes, size)))
    model = smcref.Model(
        switching=smcref.Polya(np.ones(n_regimes)),
        initial=smcref.Gaussian(np.zeros((1, size)), sd=1.2),
        dynamics=smcref.Gaussian(link, sd=0.7),
        observation=smcref.Volatility(),
    )
    y = smcref.simulate(model, 4).y
    forward, reverse = (smcref.score(model, y, 21, mode=mode) for mode in ("forward", "reverse"))
    for name, values in forward.gradient.items():
        np.testing.assert_allclose(reverse.gradient[name], values, atol=1e-11, err_msg=name)


@pytest.mark.parametrize("n_particles", [5, 43, 1203])
@pytest.mark.parametrize("n_regimes", [2, 4, 5, 8, 9, 256, 257])
def test_look_ups_and_sums_by_regime_on_either_side_of_each_threshold(n_regimes, n_particles):
    rng = np.random.default_rng(n_regimes)
    slopes, offsets, sds = rng.uniform(0.5, 1, (3, n_regimes))
    model = smcref.Model(
        switching=smcref.Markov(np.full((n_regimes, n_regimes), 1 / n_regimes)),
        initial=smcref.Gaussian(0.0, sd=1.0),
        dynamics=smcref.Gaussian(smcref.Linear(0.5), sd=1.0),
        observation=smcref.Gaussian(smcref.Linear(slopes, offsets), sd=sds),
    )
    run = smcref.particle_filter(model, [0.3], n_particles, proposal="bootstrap", history=True)
    x, k = run.history.states[0, :, 0], run.history.regimes[0]
    weights = stats.norm.pdf(0.3, slopes[k] * x + offsets[k], sds[k])
    expected = np.bincount(k, weights, n_regimes) / weights.sum()
    np.testing.assert_allclose(run.regime_probs[0], expected, rtol=1e-12)


@pytest.mark.parametrize("head", ["softmax", "abs"])
@pytest.mark.parametrize("n_regimes", [3, 9])
def test_siblings_share_one_pass_back_through_the_switching_network(n_regimes, head):
    model = smcref.Model(
        switching=smcref.GatedSwitching(n_regimes, 4, head=head),
        observation=smcref.Gaussian(np.arange(n_regimes, dtype=float), sd=0.6),
    )
    y, options = smcref.simulate(model, 6).y, {"proposal": "uniform"}
    forward, reverse = (
        smcref.score(model, y, 150, mode=mode, **options) for mode in ("forward", "reverse")
    )
    for name, values in forward.gradient.items():
        np.testing.assert_allclose(reverse.gradient[name], values, atol=1e-10, err_msg=name)
