"""On the same noise, the engine and the NumPy twin make the same particles."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import smcref
from smcref.kernels.interface import BLOCK_SIZE
from tests import twin
from tests.zoo import N_STEPS, ZOO

PROPOSALS = ["bootstrap", "uniform", "equal", "mixture"]
SCHEMES = ["systematic", "stratified", "multinomial", "residual", "soft"]


def compare(name, n_particles=41, guided=False, **options):
    case = ZOO[name]()
    ours, theirs = (case.state_proposal, case.twin_proposal) if guided else (None, None)
    noise = smcref.Noise.draw(case.model, N_STEPS, n_particles, state_proposal=ours, seed=5)
    expected = twin.particle_filter(
        case.twin, case.y, noise, case.inputs, state_proposal=theirs, **options
    )
    options |= {"inputs": case.inputs, "noise": noise, "state_proposal": ours}
    for history in (True, False):
        run = smcref.particle_filter(case.model, case.y, n_particles, history=history, **options)
        found = vars(run) | (vars(run.history) if history else {})
        for field, values in vars(expected).items():
            if history or field in found:
                assert_allclose(found[field], values, rtol=1e-10, atol=1e-10, err_msg=field)
        assert abs(run.log_likelihood - expected.log_likelihood_increments.sum()) < 1e-10
    return run


@pytest.mark.parametrize("proposal", PROPOSALS)
@pytest.mark.parametrize("name", ZOO)
def test_every_part_under_every_proposal(name, proposal):
    compare(name, proposal=proposal)


@pytest.mark.parametrize("threshold", [0.0, 0.4, 1.0])
@pytest.mark.parametrize("resampling", SCHEMES)
@pytest.mark.parametrize("proposal", PROPOSALS)
@pytest.mark.parametrize("name", ["urn", "vectors"])
def test_every_scheme_and_threshold(name, proposal, resampling, threshold):
    run = compare(name, proposal=proposal, resampling=resampling, ess_threshold=threshold)
    if threshold == 0.4:
        assert 0 < run.resampled.sum() < N_STEPS - 1


@pytest.mark.parametrize("proposal", PROPOSALS)
@pytest.mark.parametrize("name", ["urn", "vectors", "own_vector"])
def test_state_proposals(name, proposal):
    compare(name, guided=True, proposal=proposal, ess_threshold=0.7)


@pytest.mark.parametrize("resampling", SCHEMES)
@pytest.mark.parametrize("name", ["hamilton", "heavy_tails"])
def test_other_mixing_shares(name, resampling):
    compare(name, proposal="mixture", uniform_share=0.2, resampling=resampling, soft_alpha=0.8)


@pytest.mark.parametrize("name", ZOO)
@pytest.mark.parametrize("n_particles", [1, 2, 1024, 2 * BLOCK_SIZE + 3])
def test_sizes_around_a_block(name, n_particles):
    compare(name, n_particles, proposal="bootstrap")


@pytest.mark.parametrize("resampling", SCHEMES)
@pytest.mark.parametrize("proposal", PROPOSALS)
def test_options_across_blocks(proposal, resampling):
    compare("urn", BLOCK_SIZE + 9, guided=True, proposal=proposal, resampling=resampling)


def test_each_series_of_a_batch_reads_its_own_noise_and_inputs():
    case, rng = ZOO["vectors"](), np.random.default_rng(0)
    y, inputs = case.y + rng.normal(size=(3, 1, 3)), rng.normal(size=(3, N_STEPS, 2))
    noise = smcref.Noise.draw(case.model, N_STEPS, 30, n_series=3)
    run = smcref.particle_filter(case.model, y, 30, inputs=inputs, noise=noise, proposal="uniform")
    for s in range(3):
        own = smcref.Noise(*(array[s] for array in vars(noise).values()))
        expected = twin.particle_filter(case.twin, y[s], own, inputs[s], proposal="uniform")
        assert_allclose(run.mean[s], expected.mean, rtol=0, atol=1e-10)
