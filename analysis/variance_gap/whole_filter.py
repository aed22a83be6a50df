"""What the regime proposal does to the resampled particles, and to the filter's error."""

from functools import partial
from typing import Any, NamedTuple

import numpy as np

import smcref
from analysis.common import Estimate, Floats, mean_of, ratio_of, seeds
from analysis.runner import Runner
from analysis.variance_gap.one_step import PROPOSALS, raw_weights

N_STEPS = 51
SIZES = (50, 100, 200, 500, 1000, 2000)
SHOWN_SIZES = (200, 2000)  # the talk's sizes for training and for testing
MEASURES = ("variance of weights", "variance of resampled x", "distinct survivors")


class WholeFilter(NamedTuple):
    sizes: tuple[int, ...]
    mse: dict[str, Estimate]  # by proposal, each over `sizes`
    mse_ratio: Estimate  # uniform over bootstrap, paired by series
    resampled_ratio: dict[int, Estimate]  # the same by N, each over MEASURES


def whole_filter(model: smcref.Model, n_series: int, seed: int, runner: Runner) -> WholeFilter:
    """Filter the same simulated series under each proposal."""
    streams = seeds(seed)
    data = smcref.simulate(model, N_STEPS, n_series, seed=next(streams))

    def options(proposal: str) -> dict[str, Any]:
        return {"proposal": proposal, "seed": next(streams), "workers": runner.workers}

    names = (*PROPOSALS, "mixture")
    filters = {
        (name, size): partial(_squared_errors, model, data, size, **options(name))
        for name in names
        for size in SIZES
    }
    found = runner.run("whole filter", filters)
    errors = {name: np.column_stack([found[name, size] for size in SIZES]) for name in names}

    clouds = {}
    for size in SHOWN_SIZES:
        # Large clouds are less noisy, so fewer series do.
        y = data.y[: max(10, n_series * SHOWN_SIZES[0] // size)]
        for name in PROPOSALS:
            clouds[name, size] = partial(_resampled, model, y, size, **options(name))
    found = runner.run("resampled particles", clouds)
    resampled = {n: ratio_of(found["uniform", n], found["bootstrap", n]) for n in SHOWN_SIZES}
    mse = {name: mean_of(values) for name, values in errors.items()}
    return WholeFilter(SIZES, mse, ratio_of(errors["uniform"], errors["bootstrap"]), resampled)


def _squared_errors(
    model: smcref.Model, data: smcref.Simulation, size: int, **options: Any
) -> Floats:
    """The filtering mean's, for each series."""
    mean = smcref.particle_filter(model, data.y, size, **options).mean
    errors: Floats = ((mean - data.x) ** 2).mean(axis=(1, 2))
    return errors


def _resampled(model: smcref.Model, y: Floats, size: int, **options: Any) -> Floats:
    """MEASURES for each series, (S, 3), averaged over the filter's own resampling steps."""
    running = smcref.Filter(model, size, history=True, **options)
    run, measures = running.update(y[:, :1]), []
    for t in range(1, y.shape[1]):
        before, run = run, running.update(y[:, t : t + 1])
        assert before.history is not None and run.history is not None
        parents = run.history.ancestors[:, 0]
        states = np.take_along_axis(before.history.states[:, 0, :, 0], parents, axis=1)
        survived = np.zeros(parents.shape, dtype=bool)
        np.put_along_axis(survived, parents, True, axis=1)
        weights = raw_weights(before)[:, 0]
        measures.append([weights.var(axis=1), states.var(axis=1), survived.sum(axis=1)])
    averages: Floats = np.mean(measures, axis=0).T
    return averages
