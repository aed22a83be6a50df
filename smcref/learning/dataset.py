"""Series of any lengths, laid end to end, and padded into batches for the filters."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from smcref.arrays import Floats, Integers, as_floats
from smcref.model import Model, check_model
from smcref.series import as_series, as_states

_LENGTH_RATIO = 1.25  # between the longest and shortest series of a batch, which bounds padding


@dataclass(frozen=True)
class Dataset:
    """M steps in all, from S series."""

    y: Floats  # (M, dy)
    inputs: Floats  # (M, du)
    x: Floats  # (M, dx), or (M, 0) if the states are unknown
    before: Floats  # x_t-1, shaped as x; arbitrary at a first step
    first: NDArray[np.bool_]  # (M,): whether t is 0
    lengths: Integers  # (S,)

    @property
    def n_steps(self) -> int:
        return len(self.y)

    @cached_property
    def _starts(self) -> Integers:
        return np.cumsum(self.lengths) - self.lengths

    def steps_of(self, series: Integers) -> Integers:
        lengths = self.lengths[series]
        shifts = self._starts[series] - (np.cumsum(lengths) - lengths)
        steps: Integers = np.repeat(shifts, lengths) + np.arange(lengths.sum())
        return steps

    def select(self, series: Integers) -> "Dataset":
        steps, lengths = self.steps_of(series), self.lengths[series]
        y, inputs, x, before = (each[steps] for each in (self.y, self.inputs, self.x, self.before))
        return Dataset(y, inputs, x, before, self.first[steps], lengths)

    def in_pieces(self, longest: int) -> "Dataset":
        """The same steps, with longer series cut up. Each step still knows the state before it."""
        pieces = [np.diff([*range(0, length, longest), length]) for length in self.lengths]
        return replace(self, lengths=np.concatenate(pieces))

    def shares(self, n_steps: int, rng: np.random.Generator) -> list["Dataset"]:
        """Deal the series at random into datasets of at least about `n_steps` steps."""
        order = rng.permutation(len(self.lengths))
        count = min(max(self.n_steps // n_steps, 1), len(order))
        return [self.select(series) for series in np.array_split(order, count)]

    @cached_property
    def batches(self) -> list[Integers]:
        """For each set of series of like length, the (S, T) indices of its steps; M past an end."""
        sizes, batches = (np.log(self.lengths) / np.log(_LENGTH_RATIO)).astype(int), []
        for size in np.unique(sizes):
            lengths, starts = self.lengths[sizes == size, None], self._starts[sizes == size, None]
            t = np.arange(lengths.max())
            batches.append(np.where(t < lengths, starts + t, self.n_steps))
        return batches

    def padded(self, values: NDArray[Any], filler: float) -> Iterator[NDArray[Any]]:
        """Values (M, ...) as one (S, T, ...) array a batch."""
        extended = np.concatenate([values, np.full((1, *values.shape[1:]), filler, values.dtype)])
        return (extended[steps] for steps in self.batches)

    def padded_inputs(self) -> Iterator[Floats]:
        """Each series goes on with its last inputs, as a user's function may refuse any others."""
        for steps in self.batches:
            yield self.inputs[np.maximum.accumulate(np.where(steps < self.n_steps, steps, 0), 1)]

    def unpadded(self, arrays: Sequence[NDArray[Any]]) -> NDArray[Any]:
        """The inverse of `padded`."""
        values = np.empty((self.n_steps + 1, *arrays[0].shape[2:]), arrays[0].dtype)
        for steps, array in zip(self.batches, arrays, strict=True):
            values[steps] = array
        return values[:-1]

    def terms(self, role: str) -> tuple[NDArray[np.bool_], Floats, Floats]:
        """The steps at which a law applies, (M,); and at every step its value and its condition."""
        if role == "observation":
            return np.asarray(~np.isnan(self.y).all(axis=1)), self.y, self.x
        if role == "dynamics":
            return ~self.first, self.x, self.before
        return self.first, self.x, self.x[:, :0]


def _is_list_of_series(y: Any, size: int) -> bool:
    """A list of rows has items of shape (size,) or (), and a list of series has others."""
    return isinstance(y, list | tuple) and any(
        as_floats(f"y[{s}]", item, allow=(np.nan,)).shape not in ((), (size,))
        for s, item in enumerate(y)
    )


def _one_each(name: str, values: Any, count: int) -> Sequence[Any]:
    if values is None:
        return [None] * count
    if not hasattr(values, "__len__") or len(values) != count:
        raise ValueError(f"y is a list of {count} series, so {name} must be a list of as many")
    return list(values)


def _as_columns(model: Model, y: Any, x: Any, inputs: Any) -> tuple[Floats, Floats, Floats]:
    series = as_series(model, y, inputs)
    return series.y, series.inputs, series.y[..., :0] if x is None else as_states(model, x, series)


def as_dataset(model: Model, y: Any, x: Any = None, inputs: Any = None) -> Dataset:
    """Check one series, a batch, or a list of series of any lengths."""
    check_model(model)
    if _is_list_of_series(y, model.observation_size):
        groups = []
        each = zip(y, _one_each("x", x, len(y)), _one_each("inputs", inputs, len(y)), strict=True)
        for s, arrays in enumerate(each):
            try:
                groups.append(_as_columns(model, *arrays))
            except ValueError as error:
                raise ValueError(f"series {s}: {error}") from None
    else:
        groups = [_as_columns(model, y, x, inputs)]
    lengths = np.concatenate([np.full(len(group[0]), group[0].shape[1]) for group in groups])
    y, inputs, x = (
        np.concatenate([a.reshape(a.shape[0] * a.shape[1], a.shape[2]) for a in arrays])
        for arrays in zip(*groups, strict=True)
    )
    first = np.zeros(len(y), dtype=bool)
    first[np.cumsum(lengths) - lengths] = True
    return Dataset(y, inputs, x, np.roll(x, 1, axis=0), first, lengths)
