"""A step's noise, drawn from its key or read from what the caller supplied.

Noise comes in numbered streams of one number a particle: resampling, the regime, then normals and
uniforms for the state. The state's streams alternate, so that their numbers do not depend on how
many of each kind a model needs.
"""

import numpy as np
from numpy.typing import NDArray

from smcref.arrays import Floats
from smcref.kernels.compiling import inline
from smcref.kernels.interface import Record
from smcref.kernels.lanes import WIDTH
from smcref.kernels.random import fill_normals, fill_uniforms, fill_words, split, uniform
from smcref.kernels.records import Data, Step
from smcref.kernels.resampling import SYSTEMATIC
from smcref.kernels.views import retyped

RESAMPLING_STREAM, REGIME_STREAM, FIRST_NORMAL_STREAM, FIRST_UNIFORM_STREAM = range(4)


@inline
def step_at(data: Data, series: int, step: int) -> Step:
    t = data.first_step + step
    key = split(split(data.key, data.first_series + series), t)
    return Step(t, data.rows[series, step], key, data.noise[series, step])


@inline
def draw(step: Step, stream: int, normal: bool, first: int, size: int, out: Floats) -> None:
    """Fill out[:size] with a stream's numbers for the particles from `first` onwards."""
    if step.noise.size:
        supplied = step.noise[stream, first:]
        for n in range(size):
            out[n] = supplied[n]
    elif normal:
        fill_normals(out[:size], split(step.key, stream), first)
    else:
        fill_uniforms(out[:size], split(step.key, stream), first)


@inline
def draw_for_resampling(step: Step, scheme: int, out: Floats) -> None:
    """A uniform for each particle, or just the one that systematic resampling reads."""
    if scheme == SYSTEMATIC and not step.noise.size:
        out[0] = uniform(step.key, RESAMPLING_STREAM)
    else:
        draw(step, RESAMPLING_STREAM, False, 0, 1 if scheme == SYSTEMATIC else out.size, out)


@inline
def draw_state_noise(step: Step, law: Record, first: int, size: int, out: Floats) -> None:
    """Fill the rows of `out` with the normals, then the uniforms, that `law` samples from."""
    for i in range(law.n_normals):
        draw(step, FIRST_NORMAL_STREAM + 2 * i, True, first, size, out[i])
    for i in range(law.n_uniforms):
        draw(step, FIRST_UNIFORM_STREAM + 2 * i, False, first, size, out[law.n_normals + i])


@inline
def draw_leading_bits(step: Step, stream: int, first: int, out: NDArray[np.uint16]) -> None:
    """The first 16 bits of a stream's uniforms, which settle most discrete draws.

    It writes whole groups of words, so `out` must be a view of something longer.
    """
    if step.noise.size:
        for n in range(out.size):
            out[n] = int(step.noise[stream, first + n] * 2.0**16)
    else:
        words = retyped(out, ((out.size + 4 * WIDTH - 1) // (4 * WIDTH) * WIDTH,), np.uint64)
        fill_words(words, split(step.key, stream), first // 4)


@inline
def finish_uniform(step: Step, stream: int, index: int, leading_bits: int) -> float:
    """The whole of a uniform that `draw_leading_bits` began."""
    if step.noise.size:
        return float(step.noise[stream, index])
    rest = uniform(split(step.key, stream), -1 - index)  # the seeds of the words count up from 0
    return min((leading_bits + rest) * 2.0**-16, 1.0 - 2.0**-53)
