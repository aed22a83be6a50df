"""The vectorisable elementary functions, in units in the last place against NumPy's."""

from functools import cache

import numba
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special

from smcref.kernels import elementary
from smcref.kernels.compiling import OPTIONS

RNG = np.random.default_rng(0)
SIZE = 200_000
SMALL = RNG.choice([-1, 1], SIZE) * 10.0 ** RNG.uniform(-300, 1, SIZE)


@cache
def compiled(name):
    """A function of each number, by its two-pass form if `name` is that of one."""
    function = getattr(elementary, name)
    if name.startswith("apply_"):

        @numba.njit(**OPTIONS)
        def apply_to_copy(values):
            out = values.copy()
            function(out)
            return out

        return apply_to_copy

    @numba.njit(**OPTIONS)
    def apply(values):
        out = np.empty_like(values)
        for n in range(values.size):
            out[n] = function(values[n])
        return out

    return apply


@pytest.mark.parametrize(
    ("name", "exact", "points", "allowed"),
    [
        ("exp", np.exp, [RNG.uniform(-708, 709, SIZE), RNG.normal(size=SIZE), SMALL], 4),
        ("log", np.log, [2.0 ** RNG.uniform(-1074, 1023, SIZE), RNG.uniform(0.5, 2, SIZE)], 2),
        ("log", np.log, [1 + SMALL[abs(SMALL) < 1]], 2),
        ("apply_tanh", np.tanh, [RNG.uniform(-25, 25, SIZE), RNG.normal(size=SIZE), SMALL], 6),
        ("sigmoid", special.expit, [RNG.uniform(-700, 50, SIZE), RNG.normal(size=SIZE)], 6),
    ],
    ids=["exp", "log", "log_near_one", "tanh", "sigmoid"],
)
def test_error_in_ulps(name, exact, points, allowed):
    points = np.concatenate(points)
    expected = exact(points)
    ulps = abs(compiled(name)(points) - expected) / np.spacing(abs(expected))
    assert ulps.max() <= allowed


@pytest.mark.parametrize(
    ("name", "pairs"),
    [
        ("exp", {0: 1, -750: 0, -1e300: 0, -np.inf: 0, 711: np.inf, np.inf: np.inf}),
        ("log", {1: 0, 0: -np.inf, np.inf: np.inf, -1: np.nan, -np.inf: np.nan}),
        ("apply_tanh", {0: 0, 30: 1, -1e300: -1, np.inf: 1, -np.inf: -1}),
        ("sigmoid", {0: 0.5, 800: 1, -800: 0, np.inf: 1, -np.inf: 0}),
    ],
)
def test_special_values(name, pairs):
    # Repeated, so that both the vector loop and its remainder see each.
    points, expected = np.tile(np.transpose([*pairs.items(), (np.nan, np.nan)]), 11)
    assert_array_equal(compiled(name)(points), expected)


@pytest.mark.parametrize("name", ["log", "sigmoid"])
def test_two_passes_give_what_one_does(name):
    points = np.append(RNG.normal(0, 5, 2 * elementary.PASS + 3), [0, np.inf, -np.inf, np.nan])
    assert_allclose(compiled(f"apply_{name}")(points), compiled(name)(points), rtol=1e-15)
