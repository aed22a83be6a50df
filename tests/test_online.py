"""One seed gives one result, however the work is split, resumed, copied or threaded."""

import copy
import gc
import pickle
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import smcref
from smcref import Filter, particle_filter
from tests.test_twin import PROPOSALS, SCHEMES
from tests.zoo import N_STEPS, ZOO, scalar_model

FIELDS = ["log_likelihood_increments", "mean", "variance", "regime_probs", "ess", "resampled"]
options = st.fixed_dictionaries(
    {
        "proposal": st.sampled_from(PROPOSALS),
        "resampling": st.sampled_from(SCHEMES),
        "ess_threshold": st.sampled_from([0, 0.5, 1]),
        "history": st.booleans(),
    }
)


def assert_same(pieces, whole, axis=0):
    for name in FIELDS:
        joined = np.concatenate([getattr(piece, name) for piece in pieces], axis=axis)
        assert_array_equal(joined, getattr(whole, name), name)


@given(options, st.sets(st.integers(1, N_STEPS - 1)), st.sampled_from(["urn", "vectors"]))
def test_any_chunking(options, cuts, name):
    case, cuts = ZOO[name](), sorted(cuts)
    whole = particle_filter(case.model, case.y, 333, inputs=case.inputs, **options)
    online = Filter(case.model, 333, **options)
    pieces = list(map(online.update, np.split(case.y, cuts), np.split(case.inputs, cuts)))
    assert_same(pieces, whole)
    assert online.n_steps == N_STEPS
    assert online.log_likelihood == pytest.approx(whole.log_likelihood, abs=1e-12)
    if options["history"]:
        for field in ("states", "regimes", "memory", "ancestors", "log_weights"):
            values = vars(whole.history)[field]
            assert_array_equal(np.concatenate([vars(p.history)[field] for p in pieces]), values)
        assert_allclose(online.particles.log_weights, whole.history.log_weights[-1], atol=1e-12)


@pytest.mark.parametrize(("name", "index"), [("urn", (slice(None), 0)), ("vectors", slice(None))])
def test_one_observation_at_a_time(name, index):
    case = ZOO[name]()
    pieces = list(map(Filter(case.model, 50).update, case.y[index], case.inputs[index]))
    assert_same(pieces, particle_filter(case.model, case.y, 50, inputs=case.inputs))


@pytest.mark.parametrize("history", [False, True])
@pytest.mark.parametrize("name", ["heavy_tails", "own_vector"])
def test_any_number_of_workers(name, history):
    model = ZOO[name]().model
    inputs = np.random.default_rng(0).normal(size=(13, 20, 1)) if model.n_inputs else None
    y = smcref.simulate(model, 20, 13, inputs=inputs).y
    runs = [
        particle_filter(model, y, 400, inputs=inputs, workers=workers, history=history)
        for workers in (1, 2, 5)
    ]
    for run in runs[1:]:
        assert_same([run], runs[0])
        if history:
            assert_array_equal(run.history.states, runs[0].history.states)


def test_a_batch_in_pieces_and_its_first_series_alone():
    model = ZOO["benchmark"]().model
    y = smcref.simulate(model, 30, 9).y
    whole, online = particle_filter(model, y, 2000), Filter(model, 2000, workers=2)
    assert_same([online.update(y[:, :17]), online.update(y[:, 17:])], whole, axis=1)
    assert_array_equal(particle_filter(model, y[0], 2000).mean, whole.mean[0])
    assert Filter(model, 2000, start=online.particles).particles.states.shape == (9, 2000, 1)
    with pytest.raises(ValueError, match="holds 9 series; y has 1"):
        online.update(y[0])


def test_callers_threads_may_share_a_model():
    model, y = scalar_model(), np.sin(np.arange(100))
    with ThreadPoolExecutor(4) as pool:
        runs = list(pool.map(lambda _: particle_filter(model, y, 500), range(8)))
    assert len({run.log_likelihood for run in runs}) == 1


@pytest.mark.parametrize("name", ["heavy_tails", "benchmark", "volatility"])
def test_a_filter_started_from_anothers_particles_continues_it(name):
    case = ZOO[name]()
    first = Filter(case.model, 60, ess_threshold=0.5)
    first.update(case.y[:3])
    second = Filter(case.model, 60, ess_threshold=0.5, start=first.particles)
    expected, found = first.update(case.y[3:]), second.update(case.y[3:])
    for field in FIELDS:
        assert_allclose(getattr(found, field), getattr(expected, field), atol=1e-12)


def test_a_dead_filter_stays_dead_and_remembers_when():
    online = Filter(scalar_model(), 10)
    with pytest.warns(smcref.ZeroWeightsWarning, match="at step 1,") as warned:
        runs = [online.update(y) for y in (0.0, 1e200, 0.0)]
    assert len(warned) == 1
    assert [run.failed_step for run in runs] == [-1, 1, 1]
    assert online.log_likelihood == -np.inf


def pickled(value):
    return pickle.loads(pickle.dumps(value))


@pytest.mark.parametrize("name", [name for name in ZOO if not name.startswith("own")])
def test_a_pickled_model_is_the_same_model(name):
    case = ZOO[name]()
    twin = pickled(case.model)
    runs = [particle_filter(m, case.y, 30, inputs=case.inputs) for m in (case.model, twin)]
    assert_same(runs[:1], runs[1])
    assert repr(twin) == repr(case.model)
    assert not any(values.flags.writeable for values in twin.params.values())


def halve(x, k, u, p):
    return p.rate * x


@pytest.mark.parametrize("duplicate", [pickled, copy.deepcopy])
def test_a_copied_filter_outlives_its_original(duplicate):
    model = scalar_model(dynamics=smcref.Gaussian(smcref.Function(halve, {"rate": 0.5}), sd=1))
    guide = smcref.Gaussian(smcref.Linear(0.3, 0.0, 0.4), sd=0.8)
    online = Filter(model, 40, state_proposal=guide, seed=None)
    online.update([0.1, 0.2])
    copied, expected = duplicate(online), online.update([0.3, -1.0])
    del online, model
    gc.collect()
    assert_same([copied.update([0.3, -1.0])], expected)


def test_with_params_gives_the_model_built_from_those_values():
    model, y = smcref.models.stochastic_volatility(), [0.3, -1.2, 0.1]
    target = ZOO["volatility"]().model
    before = particle_filter(model, y, 30)
    moved = model.with_params(target.params)
    assert_same([particle_filter(moved, y, 30)], particle_filter(target, y, 30))
    assert_same([particle_filter(model, y, 30)], before)


def test_memory_does_not_grow_with_the_series():
    model, y, size = scalar_model(), np.zeros(300), 20_000
    particle_filter(model, y[:2], 10)
    tracemalloc.start()
    particle_filter(model, y, size)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 25 * 8 * size
