"""The error and cost of one estimator on some series, and how such figures grow."""

import time
from collections.abc import Sequence
from itertools import cycle
from typing import Any, NamedTuple

import numpy as np

import smcref
from analysis.common import Estimate, Floats, mean_of
from smcref import genealogy


class Errors(NamedTuple):
    """Each error is summed over the entries of the gradient."""

    n_steps: int
    n_particles: int
    squared_bias: Estimate  # unbiased, so it can be negative
    variance: Estimate
    mse: Estimate
    seconds: float  # of CPU time for one gradient

    @property
    def inefficiency(self) -> Estimate:
        """MSE times seconds: for an estimator without bias, the MSE that one second buys."""
        return Estimate(self.mse.value * self.seconds, self.mse.error * self.seconds)

    @property
    def is_biased(self) -> bool:
        return bool(self.squared_bias.value > 2 * self.squared_bias.error)


class Ancestry(NamedTuple):
    """The ancestors of the last step's particles."""

    first: Estimate  # how many at step 0
    mean: Estimate  # how many, averaged over the steps
    # The sum over steps of 1 / (effective ancestors): the variance of a sum along the lineages,
    # if its terms were independent with variance 1.
    noise: Estimate


def decompose(errors: Floats) -> tuple[Estimate, Estimate, Estimate]:
    """Squared bias, variance and MSE from the errors (R, P) of R independent runs."""
    count, total = len(errors), errors.sum(axis=0)
    # Products of different runs' errors have mean bias^2. Each run is in two of a pair's places.
    products = mean_of((errors * (total - errors)).sum(axis=1) / (count - 1))
    spread = ((errors - total / count) ** 2).sum(axis=1) * count / (count - 1)
    squared_bias = Estimate(products.value, 2 * products.error)
    return squared_bias, mean_of(spread), mean_of((errors**2).sum(axis=1))


def measure_errors(
    model: smcref.Model, y: Floats, exact: Floats, n_particles: int, n_runs: int, **options: Any
) -> Errors:
    """The errors of `n_runs` runs on each series of the batch `y`, averaged over the series."""
    smcref.score(model, y[0, :2], 2, **options)  # so that loading the kernels is not timed
    start = time.process_time()
    result = smcref.score(model, np.tile(y, (n_runs, 1, 1)), n_particles, **options)
    seconds = (time.process_time() - start) / (n_runs * len(y))
    errors = smcref.FlatView(model).flatten(result.gradient).reshape(n_runs, -1) - exact.ravel()
    return Errors(y.shape[1], n_particles, *decompose(errors / np.sqrt(len(y))), seconds)


def measure_ancestry(
    model: smcref.Model, y: Floats, n_particles: int, seeds: Sequence[int], **options: Any
) -> Ancestry:
    rows = []
    for series, seed in zip(cycle(y), seeds):
        _, tree = genealogy.filter_with_tree(model, series, n_particles, seed=seed, **options)
        counts = genealogy.ancestor_counts(tree)
        rows.append((counts[0], counts.mean(), sum(1 / genealogy.effective_ancestor_counts(tree))))
    return Ancestry(*map(mean_of, np.transpose(rows)))


def stack(estimates: Sequence[Estimate]) -> Estimate:
    return Estimate(*np.transpose(estimates))


def exponent(sizes: Sequence[int], estimates: Sequence[Estimate]) -> Estimate:
    """The slope of a least-squares line on log axes, through three or more independent points.

    Its error is the larger of what the points' own errors and their scatter imply.
    """
    values, errors = stack(estimates)
    x, y = np.log(sizes) - np.log(sizes).mean(), np.log(values) - np.log(values).mean()
    weights = x / (x @ x)
    slope = weights @ y
    scatter = np.sum((y - slope * x) ** 2) / (len(x) - 2) / (x @ x)
    return Estimate(slope, np.sqrt(max(np.sum((weights * errors / values) ** 2), scatter)))


def quotient(top: Estimate, bottom: Estimate) -> Estimate:
    """The ratio of two independent estimates."""
    ratio = top.value / bottom.value
    return Estimate(ratio, ratio * np.hypot(top.error / top.value, bottom.error / bottom.value))
