"""Random numbers with no state: draw i of a stream is a pure function of its key and i.

Series, steps and uses each get their own stream, so a result cannot depend on threads, on blocks
or on what was drawn before. Keys come from SplitMix64 (Steele, Lea and Flood), bulk draws from
SFC64 (Doty-Humphrey), and normals from the ziggurat method (Marsaglia and Tsang).
"""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from smcref.arrays import Floats
from smcref.kernels.compiling import helper, inline
from smcref.kernels.elementary import exp_of_negative, from_bits
from smcref.kernels.lanes import WIDTH, Lanes, groups, leftovers, load, repeated, store
from smcref.kernels.look_ups import pick_pairs
from smcref.kernels.simd import lowest_bit, never_inline
from smcref.kernels.views import retyped

RUN = 256  # draws that come from one seeding of the generators
_GOLDEN = np.uint64(0x9E3779B97F4A7C15)
_OFFSETS = np.arange(WIDTH, dtype=np.uint64)
_LAYERS = 2048
_TAIL = 4.216370409511898  # where the lowest layer's tail begins, for that many layers


def _layer_edges() -> Floats:
    """Right edges of equal-area layers under exp(-x^2 / 2), from the lowest to 0 at the top."""
    height = math.exp(-(_TAIL**2) / 2)
    area = _TAIL * height + math.sqrt(math.pi / 2) * math.erfc(_TAIL / math.sqrt(2))
    edges = [area / height, _TAIL]
    while len(edges) < _LAYERS:
        height += area / edges[-1]
        edges.append(math.sqrt(-2 * math.log(height)))
    return np.array([*edges, 0.0])


_EDGES = _layer_edges()
_HEIGHTS = np.exp(-(_EDGES**2) / 2)

Generators = tuple[Lanes, Lanes, Lanes, Lanes]


@inline
def _mix(z: Any) -> Any:
    z = (z ^ (z >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    z = (z ^ (z >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return z ^ (z >> np.uint64(31))


@inline
def split(key: np.uint64, index: int) -> np.uint64:
    """The key of substream `index`."""
    result: np.uint64 = _mix(key + _GOLDEN * np.uint64(index + 1))
    return result


@inline
def _split_lanes(key: np.uint64, first: int) -> Lanes:
    """WIDTH consecutive keys."""
    return _mix(load(_OFFSETS, (0,)) * _GOLDEN + (key + _GOLDEN * np.uint64(first + 1)))


@inline
def _centred(word: Any) -> Any:
    """The top 52 bits as a number in [-1, 1)."""
    return from_bits(word >> np.uint64(12) | np.uint64(0x4000000000000000)) - 3.0


@inline
def _as_uniform(word: np.uint64) -> float:
    result: float = 0.5 * _centred(word) + (0.5 + 2.0**-53)
    return result


@inline
def uniform(key: np.uint64, index: int) -> float:
    """A lone draw, strictly between 0 and 1. Do not also fill from the same key."""
    return _as_uniform(split(key, index))


@inline
def _advance(state: Generators) -> tuple[Lanes, Generators]:
    a, b, c, counter = state
    words = a + b + counter
    return words, (b ^ (b >> 11), c + (c << 3), ((c << 24) | (c >> 40)) + words, counter + 1)


@helper
def _fill_run(out: NDArray[np.uint64], key: np.uint64, first: int) -> None:
    never_inline()
    seeds = 3 * WIDTH * (first // RUN)
    a, b = _split_lanes(key, seeds), _split_lanes(key, seeds + WIDTH)
    state = a, b, _split_lanes(key, seeds + 2 * WIDTH), repeated(np.uint64(0))
    for _ in range(first % RUN // WIDTH):
        _, state = _advance(state)
    for n in groups(out.size):
        words, state = _advance(state)
        store(out, (n,), words)
    words, _ = _advance(state)
    for n in leftovers(out.size):
        out[n] = words[n % WIDTH]


@inline
def fill_words(out: NDArray[np.uint64], key: np.uint64, first: int) -> None:
    """Draws from `first`, a multiple of WIDTH. Each run is dealt in turn by fresh generators."""
    n = 0
    while n < out.size:
        end = n + RUN - (first + n) % RUN
        _fill_run(out[n:end], key, first + n)
        n = end


@helper
def fill_uniforms(out: Floats, key: np.uint64, first: int) -> None:
    """Draws strictly between 0 and 1."""
    words = retyped(out, out.shape, np.uint64)
    fill_words(words, key, first)
    for n in range(out.size):
        out[n] = _as_uniform(words[n])


@inline
def _candidate(word: np.uint64) -> tuple[np.uint64, float, bool]:
    """A layer, a point across it, and whether that is in its core, wholly under the curve."""
    layer = word & np.uint64(_LAYERS - 1)
    x = _centred(word) * _EDGES[layer]
    return layer, x, abs(x) < _EDGES[layer + np.uint64(1)]


@helper
def _beyond_tail(key: np.uint64) -> float:
    never_inline()
    index = 0
    while True:
        excess = -math.log(uniform(key, index)) / _TAIL
        if -2.0 * math.log(uniform(key, index + 1)) > excess * excess:
            return _TAIL + excess
        index += 2


@inline
def _as_normal(word: np.uint64) -> float:
    layer, x, settled = _candidate(word)
    while not settled:
        if layer == 0:
            return math.copysign(_beyond_tail(word), x)
        low, high = _HEIGHTS[layer], _HEIGHTS[layer + np.uint64(1)]
        accepted = low + uniform(word, 0) * (high - low) < exp_of_negative(-0.5 * x * x)
        # Acceptance is a coin toss, so drawing again in any case is cheaper than a branch.
        word = split(word, 1)
        layer, again, in_core = _candidate(word)
        x, settled = (again, x)[int(accepted)], accepted | in_core
    return x


@helper
def fill_normals(out: Floats, key: np.uint64, first: int) -> None:
    """`_as_normal` of each draw. All but one in 440 fall in their layer's core, and go in lanes."""
    never_inline()
    words = retyped(out, out.shape, np.uint64)
    fill_words(words, key, first)
    for n in groups(out.size):
        group = load(words, (n,))
        widths, cores = pick_pairs(_EDGES, words, n, _LAYERS - 1)
        x = _centred(group) * widths
        store(out, (n,), x)
        outside = abs(x) >= cores
        while outside:
            out[n + lowest_bit(outside)] = _as_normal(group[lowest_bit(outside)])
            outside &= outside - 1
    for n in leftovers(out.size):
        out[n] = _as_normal(words[n])
