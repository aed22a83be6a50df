"""The Kalman filter's matrix products against NumPy, on shapes that tiles do not divide."""

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st
from numba import njit
from numpy.testing import assert_allclose, assert_array_equal

from smcref.exact.products import add_matmul

SIZES = st.integers(1, 45)
DENSITIES = st.sampled_from([1.0, 0.05])


@njit
def product(out, scale, left, right, flip, symmetric):
    add_matmul(out, scale, left, right, flip, symmetric)


def assert_adds(start, scale, left, right, flip, symmetric):
    """NaN on both sides of each matrix shows a read out of bounds, and 7 a write."""

    def fenced(matrix, fence):
        room = np.pad(matrix.ravel(), 400, constant_values=fence)
        return room[400:-400].reshape(matrix.shape)

    out, factors = fenced(start, 7.0), (left.T if flip else left, right)
    product(out, scale, *(fenced(factor, np.nan) for factor in factors), flip, symmetric)
    assert_allclose(out, start + scale * left @ right, 0, 1e-11)
    assert_array_equal([out.base[:400], out.base[-400:]], 7.0)


@settings(max_examples=300)
@given(SIZES, SIZES, SIZES, st.sampled_from([1.0, -1.0, 0.3]), st.booleans(), DENSITIES)
def test_add_matmul(rows, terms, columns, scale, flip, density):
    rng = np.random.default_rng(0)
    left = rng.normal(size=(rows, terms)) * (rng.random((rows, terms)) < density)
    start, right = rng.normal(size=(rows, columns)), rng.normal(size=(terms, columns))
    assert_adds(start, scale, left, right, flip, False)


@given(st.integers(28, 50), st.booleans(), DENSITIES)
def test_a_symmetric_product(size, flip, density):
    left, noise, chance = np.random.default_rng(0).random((3, size, size))
    left *= chance < density
    assert_adds(noise + noise.T, 1.0, left, (noise + noise.T) @ left.T, flip, True)
