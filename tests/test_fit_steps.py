"""The steps of `fit`, each on its own: in a whole fit, later steps make up for a fault in one."""

from functools import partial

import numpy as np
import pytest
from numpy.testing import assert_allclose
from tqdm import tqdm

from smcref import Gaussian, Identity, Linear, Model, Neural, Pointwise
from smcref.learning.conditioning import markov_posterior
from smcref.learning.dataset import as_dataset
from smcref.learning.networks import fit_networks
from smcref.learning.objective import Objective
from smcref.learning.training import Trainer
from smcref.learning.units import Space

MEAN = "observation.mean"


def around(mean):
    return Model(observation=Gaussian(mean, sd=1.0))


def test_a_network_recovers_a_line_plus_a_step_far_from_the_origin():
    rng = np.random.default_rng(0)
    x = rng.normal(5.0, 1.5, 400)
    curve = 0.8 * x - 1 + 2 * np.tanh(3 * (x - 5.5))
    link = Neural(
        hidden_weights=[[[1.5]]],
        hidden_bias=[[-7.5]],
        output_weights=[[[0.0]]],
        matrix=[[[0.0]]],
        offset=[[0.0]],
    )
    model = Model(
        initial=Gaussian(0.0, sd=1.0),
        dynamics=Gaussian(Identity(), sd=1.0),
        observation=Gaussian(link, sd=1.0),
    )
    data = as_dataset(model, curve + rng.normal(0, 0.05, 400), x)
    fitted = fit_networks(model, "observation", data, np.ones((400, 1)), None)
    means = Pointwise(fitted).sample("observation", [0.0], x[:, None], 0)[:, 0]
    # Least squares with 5 weights misses by about 0.05 sqrt(5 / 400) = 0.006.
    assert np.sqrt(np.mean((means - curve) ** 2)) < 0.02


def test_relabelling_a_posterior_gives_that_of_the_relabelled_problem():
    rng, order = np.random.default_rng(0), np.array([2, 0, 1])
    table, log_g = rng.dirichlet(np.ones(3), 4), rng.normal(size=(6, 3))
    data = as_dataset(around(0.0), np.zeros(6))
    moved = np.array([[table[i, j] for j in order] for i in (*order, 3)])
    expected = markov_posterior(moved, log_g[:, order], data)
    for ours, wanted in zip(
        markov_posterior(table, log_g, data).relabelled(order), expected, strict=True
    ):
        assert_allclose(ours, wanted)


def test_a_short_series_is_padded_with_its_own_last_inputs():
    model = around(Linear(input_matrix=0.5))
    inputs = [np.arange(1.0, 8.0), np.arange(11.0, 17.0), np.arange(21.0, 28.0)]
    data = as_dataset(model, inputs, inputs=inputs)
    (padded,) = data.padded_inputs()
    assert_allclose(padded[..., 0], [inputs[0], [*inputs[1], 16], inputs[2]])


def test_held_out_series_choose_the_best_model():
    models = [around(mean) for mean in (0.0, 2.0, 1.0)]
    training, held = (as_dataset(models[0], [centre - 1, centre + 1]) for centre in (1.0, 2.0))
    objective = Objective(models[0], training, [MEAN], None, 1)
    trainer = Trainer(models[0], objective, training, held, tqdm(disable=True))
    for model in models:
        trainer.record("start", model)
    assert trainer.best is models[1]


def test_a_normal_prior_gives_the_conjugate_mode():
    model, y = around(0.0), np.array([1.0, 2.0, 6.0])
    data = as_dataset(model, y)
    likelihood = partial(Objective(model, data, [MEAN], None, 1), data=data)
    _, found = Space(model, data, [MEAN]).maximise(likelihood, 3, 50, 1e-10, prior_sd=0.5)
    prior_variance = (0.5 * y.std()) ** 2  # a mean's unit is the data's spread
    assert found.params[MEAN] == pytest.approx(y.sum() / (3 + 1 / prior_variance))
