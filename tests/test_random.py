"""The seeded random numbers: their bits, their laws, and their independence inside a filter."""

import numba
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal
from scipy import stats

import smcref
from smcref.kernels import random
from tests.checks import FALSE_ALARM, assert_frequencies, assert_law, assert_mean

WORD = 2**64
keys, indices = st.integers(0, WORD - 1), st.integers(0, 2**40)


def splitmix64(seed, index):
    z = (seed + 0x9E3779B97F4A7C15 * (index + 1)) % WORD
    z = (z ^ z >> 30) * 0xBF58476D1CE4E5B9 % WORD
    z = (z ^ z >> 27) * 0x94D049BB133111EB % WORD
    return z ^ z >> 31


def sfc64(state, count):
    generator = np.random.SFC64()
    generator.state = generator.state | {"state": {"state": np.array([*state, 0], np.uint64)}}
    return generator.random_raw(count)


@numba.njit
def words(key, first, size):
    out = np.empty(size, np.uint64)
    random.fill_words(out, key, first)
    return random.split(key, first), out


@numba.njit
def draws(key, first, size):
    uniforms, normals = np.empty(size), np.empty(size)
    random.fill_uniforms(uniforms, key, first)
    random.fill_normals(normals, key, first)
    return uniforms, normals


@given(keys, indices)
def test_bits_match_big_integer_arithmetic_and_numpy(key, run):
    assert splitmix64(0, 0) == 0xE220A8397B1DCDAF  # the generator's well-known first output
    subkey, drawn = words(np.uint64(key), 256 * run, 256)
    assert subkey == splitmix64(key, 256 * run)
    for lane in range(8):
        state = [splitmix64(key, 24 * run + 8 * i + lane) for i in range(3)]
        assert_array_equal(drawn[lane::8], sfc64(state, 32))


@given(keys, indices, st.integers(0, 999))
def test_a_draw_depends_only_on_its_key_and_index(key, group, cut):
    key, first, skip = np.uint64(key), 8 * group, cut // 8 * 8
    whole = np.array(draws(key, first, 1000))
    assert_array_equal(draws(key, first, cut), whole[:, :cut])
    assert_array_equal(draws(key, first + skip, 1000 - skip), whole[:, skip:])


def test_the_layers_of_the_ziggurat_have_equal_areas():
    edges, tail = random._EDGES, random._EDGES[1]
    heights = stats.norm.pdf(edges)
    lowest = tail * heights[1] + stats.norm.sf(tail)
    np.testing.assert_allclose(edges[1:-1] * np.diff(heights[1:]), lowest, rtol=1e-8)


def test_uniforms_and_normals_out_to_the_tails():
    edges, counts, tails = np.linspace(-5, 5, 501), 0, []
    for index in range(20):
        uniforms, normals = draws(np.uint64(splitmix64(1, index)), 0, 10**6)
        assert 0 < uniforms.min() < uniforms.max() < 1
        counts += np.histogram(normals, 500, (-5, 5))[0]
        tails += list(abs(normals[abs(normals) > 3.5]))
    assert_frequencies(counts, np.diff(stats.norm.cdf(edges)))
    for edge in (3.5, 4.25):
        beyond = np.compress(np.array(tails) > edge, tails)
        assert stats.binomtest(beyond.size, 2 * 10**7, 2 * stats.norm.sf(edge)).pvalue > FALSE_ALARM
        assert_law(beyond, stats.truncnorm(edge, np.inf))
    assert_law(uniforms, stats.uniform())


@pytest.fixture(scope="module")
def streams():
    """A filter's draws as uniforms, (series, step, particle, stream), read from its history."""
    size, levels = 1024, 16
    model = smcref.Model(
        switching=smcref.Markov(np.full((levels, levels), 1 / levels)),
        initial=smcref.Uniform([0.0, 0.0], 1.0),
        dynamics=smcref.Gaussian([0.0, 0.0], sd=1.0),
        observation=smcref.Gaussian(0.0, sd=1.0),
    )
    y = np.full((20, 21, 1), np.nan)
    history = smcref.particle_filter(
        model, y, size, proposal="bootstrap", resampling="multinomial", history=True
    ).history
    states = np.concatenate([history.states[:, :1], stats.norm.cdf(history.states[:, 1:])], axis=1)
    ancestors = history.ancestors / size
    ancestors[:, 0] = np.random.default_rng(0).random((20, size))  # step 0 draws none
    return np.concatenate([states, np.stack([history.regimes / levels, ancestors], -1)], axis=-1)


def assert_independent(left, right):
    cells = (16 * left).astype(int) * 16 + (16 * right).astype(int)
    assert_frequencies(np.bincount(cells.ravel(), minlength=256), np.ones(256))


def test_a_particles_draws_are_independent(streams):
    for first, second in zip(*np.triu_indices(4, 1), strict=True):
        assert_independent(streams[..., first], streams[..., second])
        assert_independent(streams[:, :1, :, first], streams[:, :1, :, second])


@pytest.mark.parametrize(
    ("axis", "lag"), [(0, 1), (1, 1), (2, 1), (2, 2), (2, 4), (2, 8), (2, 256)]
)
def test_series_steps_and_particles_are_independent(streams, axis, lag):
    along = np.moveaxis(streams, axis, 0)
    pairs = along[: len(along) // (2 * lag) * 2 * lag].reshape(-1, 2, lag, *along.shape[1:])
    for first in range(4):
        for second in range(4):
            assert_independent(pairs[:, 0, ..., first], pairs[:, 1, ..., second])


def test_no_state_draw_is_used_twice(streams):
    assert np.unique(streams[..., :2]).size == streams[..., :2].size


@pytest.mark.parametrize(
    "law",
    [smcref.Markov([[1, 0], [1, 0]], [1 - 4e-6, 4e-6]), smcref.Polya([1 - 4e-6, 4e-6])],
    ids=["markov", "polya"],
)
def test_a_regime_rarer_than_sixteen_bits_resolve(law):
    model = smcref.Model(switching=law, observation=smcref.Gaussian(0.0, sd=1.0))
    run = smcref.particle_filter(model, np.zeros((300, 1, 1)), 100_000, proposal="bootstrap")
    assert_mean(run.regime_probs[:, 0, 1], 4e-6)
