"""Run a filter a few steps at a time, so that its whole history is never in memory."""

import dataclasses
from collections.abc import Callable
from typing import Any

import numpy as np

from smcref.filtering import Filter
from smcref.model import Model
from smcref.results import FilterResult
from smcref.series import Series

CHUNK_BYTES = 2**21


def filter_in_chunks(
    model: Model,
    series: Series,
    n_particles: int,
    observe: Callable[[FilterResult], None],
    **options: Any,
) -> FilterResult:
    """Show `observe` each chunk's result with its history. Returns the whole run's, without."""
    if "history" in options:
        raise TypeError("history is not an option here; particle_filter keeps every particle")
    running = Filter(model, n_particles, history=True, **options)
    n_series, n_steps = series.rows.shape[:2]
    step_bytes = n_series * running._engine.slice_bytes()
    length = max(1, int(CHUNK_BYTES // step_bytes))
    whole: dict[str, Any] = {}
    for first in range(0, n_steps, length):
        chunk = slice(first, first + length)
        inputs = series.inputs[:, chunk] if model.n_inputs else None
        run = running.update(series.unbatch(series.y[:, chunk]), inputs)
        observe(run)
        for name, values in vars(run).items():
            if np.ndim(values) > series.is_batch:  # it has a time axis
                batch = values if series.is_batch else values[None]
                if name not in whole:
                    whole[name] = np.empty((n_series, n_steps, *batch.shape[2:]), batch.dtype)
                whole[name][:, chunk] = batch
    fields: dict[str, Any] = {name: series.unbatch(values) for name, values in whole.items()}
    return dataclasses.replace(run, log_likelihood=running.log_likelihood, history=None, **fields)
